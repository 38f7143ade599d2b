import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from river import datasets
from scipy import stats

from streamfit import streams

GROSS_ERROR_CLASSES = [
    streams.Spikes,
    streams.Bursts,
    streams.Leverage,
    streams.Dropouts,
    streams.StuckSensor,
]
CONTAMINATIONS = [*GROSS_ERROR_CLASSES, streams.HeavyTails, streams.ColouredNoise]


def stack_columns(data):
    return np.column_stack([data.X, data.y])


def find_changed_rows(before, after):
    return ~np.isclose(
        stack_columns(before), stack_columns(after), rtol=0, atol=0, equal_nan=True
    ).all(axis=1)


def compute_run_lengths(mask):
    return [len(list(run)) for is_set, run in itertools.groupby(mask) if is_set]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(GROSS_ERROR_CLASSES),
    st.sampled_from([streams.Hyperplane, streams.SensorArray]),
    st.integers(1, 300),
    st.floats(0, 1),
    st.integers(0, 99),
)
def test_the_mask_is_exactly_the_changed_rows(contaminate, simulate, n_samples, rate, seed):
    source = simulate(n_samples, seed=seed)
    before, after = source.arrays(), contaminate(source, rate, seed=seed).arrays()
    assert_array_equal(after.outlier, find_changed_rows(before, after))
    assert after.outlier.sum() >= round(rate * n_samples) - 1
    assert_array_equal(after.X_clean, before.X_clean)
    assert_array_equal(after.y_clean, before.y_clean)


@pytest.mark.parametrize("contaminate", CONTAMINATIONS)
def test_contamination_is_scale_equivariant(contaminate):
    rows = list(streams.Hyperplane(300))
    tiny = [({name: 1e-20 * value for name, value in x.items()}, 1e-20 * y) for x, y in rows]
    assert_allclose(
        stack_columns(contaminate(tiny).arrays()), 1e-20 * stack_columns(contaminate(rows).arrays())
    )


@pytest.mark.parametrize("contaminate", CONTAMINATIONS)
def test_repeated_passes_over_an_iterator_source_are_identical(contaminate):
    stream = contaminate(datasets.TrumpApproval().take(200))
    first = stream.arrays()
    expected = stack_columns(first)
    first.X[:] = first.X_clean[:] = first.y_clean[:] = 0
    assert_array_equal(stack_columns(stream.arrays()), expected)
    assert stream.arrays().y_clean[0] == 43.75505


def test_dates_text_and_absent_keys_pass_through():
    flow = datasets.WaterFlow()
    spiked = streams.Spikes(flow, seed=1)
    assert [x for x, _ in spiked] == [x for x, _ in flow]
    differs = [a != b for (_, a), (_, b) in zip(spiked, flow, strict=True)]
    assert_array_equal(differs, spiked.arrays().outlier)
    ragged = [({"a": 1.0, "site": "north"}, 1.0), ({"a": 2.0, "b": None}, 2.0)]
    with_dropouts = streams.Dropouts(ragged, rate=1, value=-200, on=["a"])
    assert [x for x, _ in with_dropouts] == [{"a": -200, "site": "north"}, {"a": -200, "b": None}]


def test_stacked_layers_with_one_seed_are_independent():
    once = streams.Spikes(streams.Hyperplane(), 0.2)
    assert streams.Spikes(once, 0.2).arrays().outlier.mean() == pytest.approx(0.36, abs=0.02)


@pytest.mark.parametrize("one_sided", [False, True])
def test_spikes_have_the_requested_magnitudes_and_signs(one_sided):
    data = streams.Spikes(streams.Hyperplane(noise=0), size=8, one_sided=one_sided).arrays()
    scale = stats.median_abs_deviation(data.y_clean, scale="normal")
    offsets = (data.y - data.y_clean)[data.outlier] / scale
    assert [abs(offsets).min(), abs(offsets).max()] == pytest.approx([4, 12], abs=0.1)
    assert np.mean(offsets > 0) == pytest.approx(1 if one_sided else 0.5, abs=0.08)


def test_constant_column_gets_nonzero_spikes():
    data = streams.Spikes([({}, 0.0)] * 100).arrays()
    assert np.count_nonzero(data.y) == 10


def test_bursts_have_the_stated_lengths():
    mask = streams.Bursts(streams.Hyperplane(20_000), 0.2, length=(10, 20)).arrays().outlier
    assert set(compute_run_lengths(mask)) == set(range(10, 21))
    assert mask.mean() == pytest.approx(0.2, abs=0.001)


def test_heavy_tails_follow_students_t():
    data = streams.HeavyTails(streams.Hyperplane(noise=0), 0.5, degrees_of_freedom=3).arrays()
    draws = (data.y - data.y_clean) / stats.median_abs_deviation(data.y_clean, scale="normal") / 0.5
    assert stats.kstest(draws, stats.t(3).cdf).pvalue > 0.01
    assert_array_equal(data.outlier, abs(draws) > 5)


def test_a_stuck_sensor_repeats_its_last_reading():
    data = streams.StuckSensor(streams.Hyperplane(), on=["x2"]).arrays()
    assert_array_equal(np.diff(data.X[:, 2]) == 0, data.outlier[1:])
