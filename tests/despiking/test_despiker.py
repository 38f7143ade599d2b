import copy
import datetime
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from river import compose

from streamfit import Despiker, RobustRLS
from tests.scenarios.despiking import add_step_and_spikes, despike_aligned, load_speech

SAMPLE_COUNT = 2000
INDICES = np.arange(SAMPLE_COUNT)
NOISE = np.random.default_rng(7).normal(size=SAMPLE_COUNT)


SIGNALS = {
    "noise": NOISE,
    "offset": 1e9 + NOISE,
    "walk": NOISE.cumsum(),
    "constant": np.full(SAMPLE_COUNT, 20.0),
    "sine": 50 * np.sin(INDICES / 20),
    "steep ramp": 30 * INDICES + NOISE,
    "counts": np.round(0.3 * NOISE),
    "tenths": 20 + np.round(0.25 * NOISE) / 10,
    "large counts": 1000 + np.round(NOISE),
}


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("name", SIGNALS)
def test_spikes_and_missing_values_are_replaced_and_inliers_are_unchanged(name, delay):
    true_values = SIGNALS[name]
    values, corrupted = true_values.copy(), [100, 500, 501, 900, 1300, 1301, SAMPLE_COUNT - 1]
    values[corrupted] += [50, 1e12, -70, np.nan, np.inf, 1e300, -40]
    cleaned, flagged = despike_aligned(values, delay=delay)
    assert flagged[corrupted].all()
    assert flagged.sum() <= len(corrupted) + 2
    np.testing.assert_array_equal(cleaned[~flagged], values[~flagged])
    assert np.abs(cleaned - true_values).max() < 6


@pytest.mark.parametrize(("delay", "max_replaced"), [(0, 2), (2, 0)])
@pytest.mark.parametrize(
    "change", [100.0 * (INDICES >= 1000), 30.0 * np.clip(INDICES - 1000, 0, None)]
)
def test_step_or_ramp_loses_at_most_two_samples_and_none_with_delay(change, delay, max_replaced):
    assert despike_aligned(change + NOISE, delay=delay)[1][990:1100].sum() <= max_replaced


@pytest.mark.parametrize("initial_sd", [0.0, 0.1, 10.0])
def test_only_the_spike_is_flagged_after_a_change_of_noise_level(initial_sd):
    values = NOISE * np.where(INDICES < 1000, initial_sd, 1.0)
    values[1500] = 10
    assert np.flatnonzero(despike_aligned(values)[1][1100:]).tolist() == [400]


def test_width_sets_the_longest_spike():
    values = NOISE + 50 * ((INDICES >= 500) & (INDICES < 505)) + 50 * (INDICES >= 1000)
    assert np.flatnonzero(despike_aligned(values, width=5, delay=5)[1][20:]).tolist() == [
        *range(480, 485)
    ]


def test_initial_spike_does_not_mask_later_ones_and_is_removed_with_delay():
    values = np.r_[1e6, NOISE[:99]]
    values[20] = 20
    assert np.flatnonzero(despike_aligned(values)[1]).tolist() == [20]
    cleaned, flagged = despike_aligned(values, delay=4)
    assert np.flatnonzero(flagged).tolist() == [0, 20]
    assert np.abs(cleaned).max() < 4


def test_result_is_invariant_to_units_and_spike_amplitude():
    cases = (1.0, 100), (1.0, 1e12), (1e-9, 100), (1e9, 100)
    results = [
        despike_aligned(unit * (NOISE + amplitude * (INDICES % 100 == 50)))
        for unit, amplitude in cases
    ]
    for (cleaned, flagged), (unit, _) in zip(results, cases, strict=True):
        np.testing.assert_array_equal(flagged, results[0][1])
        np.testing.assert_allclose(cleaned / unit, results[0][0], atol=1e-9)


@given(boundaries=st.lists(st.integers(0, 200), max_size=6), delay=st.integers(0, 5))
def test_block_boundaries_and_copies_do_not_change_the_result(boundaries, delay):
    values = (NOISE + 30 * (INDICES % 17 == 0) + 40 * (INDICES > 90))[:200]
    times = np.abs(NOISE[:200]).cumsum()
    despiker, blocks = Despiker(delay=delay), []
    for start, stop in itertools.pairwise([0, *sorted(boundaries), 200]):
        despiker = copy.deepcopy(despiker)
        blocks.append(despiker.process(values[start:stop], times[start:stop]).value)
        despiker.flush()
    expected = Despiker(delay=delay).process(values, times).value
    np.testing.assert_array_equal(np.concatenate(blocks), expected)


TICKS = np.random.default_rng(1).integers(1, 20, 300).cumsum()
TIMESTAMPS = np.datetime64("2026-03-01", "ns") + TICKS


@pytest.mark.parametrize(
    "times",
    [
        TICKS / 7,
        TIMESTAMPS,
        TIMESTAMPS.view(np.int64),
        TIMESTAMPS - TIMESTAMPS[0],
        pd.Series(TIMESTAMPS).dt.tz_localize("Europe/Paris"),
        list(pd.DatetimeIndex(TIMESTAMPS, tz="UTC")),
        pl.Series(TIMESTAMPS),
        [datetime.datetime(2026, 3, 1) + datetime.timedelta(microseconds=int(k)) for k in TICKS],
    ],
)
def test_irregular_timestamps_of_any_type_recover_a_ramp(times):
    true_values = 3.0 * TICKS
    values = true_values + 8 * (INDICES[:300] % 50 == 49)
    cleaned, flagged = despike_aligned(values, times)
    assert np.flatnonzero(flagged).tolist() == [49, 99, 149, 199, 249, 299]
    np.testing.assert_allclose(cleaned, true_values, atol=1e-6)


def test_missing_repeated_or_earlier_timestamps_count_as_one_interval():
    times = np.r_[INDICES[:700], INDICES[699], INDICES[100:1399]].astype(float)
    times[50] = np.nan
    values = INDICES + NOISE + 50 * (INDICES % 100 == 99)
    np.testing.assert_array_equal(despike_aligned(values, times)[0], despike_aligned(values)[0])


def test_pipeline_output_matches_process_for_each_feature():
    frame = pd.DataFrame({"b": NOISE + 50 * (INDICES % 40 == 39), "a": INDICES + NOISE[::-1]})[:150]
    frame.loc[70, "a"] = np.nan
    learned = []
    pipeline = Despiker() | compose.FuncTransformer(lambda x: learned.append(x) or x)
    pipeline |= compose.Discard()
    transformed = []
    for x in frame.to_dict("records"):
        transformed.append(pipeline[0].transform_one(x))
        pipeline.learn_one(x)
    expected = np.column_stack([Despiker().process(frame[name]).value for name in frame])
    for actual in pd.DataFrame(transformed), pd.DataFrame(learned), Despiker().process(frame).value:
        np.testing.assert_array_equal(actual, expected)


def test_invalid_input_raises_before_the_state_changes():
    for options in {"delay": -1}, {"delay": 10**9}, {"threshold": 0}, {"width": 0}:
        with pytest.raises(ValueError, match=next(iter(options))):
            Despiker(**options)
    despiker = Despiker()
    assert despiker.process_one(1.5, t=0) == 1.5
    with pytest.raises(TypeError, match="feature 'a'"):
        despiker.learn_one({"a": "text"})
    with pytest.raises(TypeError, match="earlier times were numbers"):
        despiker.process([1.0], TIMESTAMPS[:1])
    with pytest.raises(ValueError, match="one time for each"):
        despiker.process([1.0], [1, 2])
    assert despiker.n_seen == 1


def test_recurring_steps_much_smaller_than_the_spikes_are_passed():
    true_values = NOISE + 12 * (INDICES // 50 % 2)
    is_spike = INDICES % 50 == 20
    flagged = despike_aligned(true_values + 100 * is_spike)[1]
    assert flagged[is_spike].all()
    assert not flagged[500:][~is_spike[500:]].any()


@pytest.mark.parametrize("start", [6, 500])
@pytest.mark.parametrize("dropout", [[0.0, 0.0], [-200.0, -199.5]])
def test_both_samples_of_a_first_dropout_are_replaced(start, dropout):
    values = 400 + NOISE
    values[start : start + 2] = dropout
    assert np.abs(Despiker().process(values).value - 400).max() < 5


def test_recurring_dropouts_to_one_value_are_still_replaced():
    is_dropout = (INDICES % 50 >= 48) | (INDICES % 200 == 125)
    assert Despiker().process(np.where(is_dropout, 0.0, 400 + NOISE)).outlier[is_dropout].all()


def test_one_step_does_not_let_a_smaller_spike_pass():
    values = NOISE + 100 * (INDICES >= 200) + 60 * (INDICES == 300)
    assert Despiker().process(values).outlier[300]


def test_frequent_level_is_signal_and_larger_spikes_are_not():
    is_spike = INDICES % 100 == 99
    levels = np.random.default_rng(0).choice([0.0, 66.0], SAMPLE_COUNT, p=[0.2, 0.8])
    flagged = Despiker().process(levels + NOISE + 1000 * is_spike).outlier
    assert flagged[is_spike].all()
    assert flagged[~is_spike].mean() < 0.005


def test_recurring_pulse_shape_is_signal_and_larger_spikes_are_not():
    pulses = np.convolve(INDICES % 100 == 20, [30, 120, 200, 90, -40, -10])[:SAMPLE_COUNT]
    is_spike = INDICES % 100 == 70
    flagged = Despiker().process(pulses + NOISE + 1000 * is_spike).outlier
    assert flagged[is_spike].all()
    assert not flagged[500:][~is_spike[500:]].any()


def test_spike_smaller_than_an_oscillation_is_replaced():
    true_values = 100 * np.sin(1.3 * INDICES) + 0.1 * NOISE
    is_spike = (INDICES % 100 == 99) & (INDICES > 500)
    cleaned = Despiker().process(true_values + 300 * is_spike).value
    assert np.abs(cleaned - true_values)[500:].max() < 25


@given(seed=st.integers(0, 10**6), delay=st.integers(0, 3))
@example(seed=26282, delay=1)
def test_replacements_of_bursty_counts_are_within_the_range_of_accepted_values(seed, delay):
    rng = np.random.default_rng(seed)
    counts = rng.lognormal(5, 2, 400).round() * (
        np.convolve(rng.random(400) < 0.1, [1] * 3)[2:] > 0
    )
    counts[rng.integers(1, 400, 20)] = np.nan
    cleaned, flagged = despike_aligned(counts, delay=delay)
    assert cleaned.min() >= 0
    assert cleaned.max() <= counts[~flagged].max()


@pytest.mark.parametrize("disturbance", [np.nan, 0.0, 1e90])
def test_spikes_are_replaced_again_after_a_block_of_invalid_input(disturbance):
    is_spike = INDICES % 100 == 50
    values = 100 + NOISE + 1000 * is_spike
    values[400:700] = disturbance
    cleaned = Despiker().process(values).value
    assert np.isfinite(cleaned).all()
    assert np.abs(cleaned[900:] - 100).max() < 5


def test_pipeline_with_a_delay_pairs_each_row_with_its_own_target():
    pipeline, x = Despiker(delay=2) | RobustRLS(), NOISE[:300]
    for value, reading in zip(x, x + 50 * (INDICES[:300] % 40 == 39), strict=True):
        pipeline.learn_one({"x": reading}, 3 * value)
    assert pipeline[1].weights["x"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("delay", [0, 3])
def test_transform_many_is_aligned_before_and_after_learning_the_block(frame_class, delay):
    frame = frame_class({"b": NOISE + 50 * (INDICES % 40 == 39), "a": INDICES + NOISE[::-1]})
    expected, despiker = Despiker().process(frame).value, Despiker(delay=delay)
    for block in slice(0, 100), slice(100, 300):
        before = despiker.transform_many(frame[block])
        assert despiker.n_seen == block.start
        despiker.learn_many(frame[block])
        for actual in before, despiker.transform_many(frame[block]):
            assert type(actual) is frame_class
            assert list(actual.columns) == ["b", "a"]
            np.testing.assert_array_equal(actual.to_numpy(), expected[block])


def test_second_sample_of_a_first_flank_passes_without_look_ahead():
    values = NOISE[:100] + np.r_[np.zeros(50), 20, 60, 100, np.full(47, 140)]
    assert Despiker().process(values).outlier.nonzero()[0].tolist() == [50]


def test_spikes_in_pauses_are_replaced_although_speech_has_jumps_of_their_size(public_data):
    _, values, is_spike = add_step_and_spikes(load_speech("single_talk_2", 1), 100, 0.0, 0.003)
    cleaned = Despiker().process(values)
    is_in_pause = is_spike & (cleaned.spread < 0.02 * values.std())
    assert cleaned.outlier[is_in_pause].mean() > 0.98


def test_pipeline_learns_and_predicts_blocks():
    frame = pd.DataFrame({"x": NOISE + 50 * (INDICES % 40 == 39)})
    pipeline = Despiker() | RobustRLS()
    pipeline.learn_many(frame[:1000], pd.Series(3 * NOISE[:1000]))
    predictions = pipeline.predict_many(frame[1000:])
    assert predictions.index.equals(frame.index[1000:])
    assert np.abs(predictions - 3 * NOISE[1000:]).max() < 15
