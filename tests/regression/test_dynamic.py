"""`DynamicRegressor`: its horizon, the despiking of its lags, its interface and its accuracy."""

import math
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from river import evaluate, metrics
from scipy.signal import lfilter
from scipy.stats import gmean

from streamfit import (
    ARX,
    AdaptiveFilter,
    DynamicRegressor,
    LTSLasso,
    NMCARegressor,
    RobustNLMS,
    RobustRLS,
)
from tests.scenarios import ordinary, recorded

NOISE_SD = 0.1
ROW_COUNT = 1200
EVENT_ROW = 800
WEIGHTS = [1.5, -2.0, 0.5]
NAMES = ["a", "b", "c"]
KINDS = ["static", "correlated noise", "first-order plant", "random walk"]


def simulate_stream(kind="first-order plant", seed=0):
    """Return a stream whose best one-step error has the SD `NOISE_SD`."""
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(ROW_COUNT, 3)), rng.normal(0, NOISE_SD, ROW_COUNT)
    return {
        "static": (X, X @ WEIGHTS + noise),
        "correlated noise": (X, X @ WEIGHTS + lfilter([1], [1, -0.95], noise)),
        "first-order plant": (X, lfilter([1], [1, -0.9], X @ WEIGHTS + noise)),
        "random walk": (X[:, :0], noise.cumsum()),
    }[kind]


def simulate_faulty_stream():
    """Return a plant with spikes, missing readings and a jump."""
    (X, y), rng = simulate_stream(), np.random.default_rng(1)
    y[EVENT_ROW:] += 30
    y += 40 * (rng.random(ROW_COUNT) < 0.05)
    y[rng.random(ROW_COUNT) < 0.05] = math.nan
    X[rng.random(X.shape) < 0.02] = math.nan
    return X, y


def convert_to_samples(X):
    return [dict(zip(NAMES, row, strict=False)) for row in X.tolist()]


def compute_rms(values):
    return math.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("kind", KINDS)
def test_error_is_close_to_the_noise_and_intervals_cover_95_percent(kind):
    result = DynamicRegressor().process(*simulate_stream(kind))
    assert compute_rms(result.error[200:]) < 1.07 * NOISE_SD
    assert 0.93 < (result.score[200:] < 1.96).mean() < 0.97
    assert result.outlier[200:].sum() <= 1
    assert not result.drift[200:].any()


@pytest.mark.parametrize("horizon", [1, 2, 7])
@pytest.mark.parametrize("new_target", ["nearby", "spike", "jump", "missing"])
def test_prediction_depends_on_no_target_newer_than_the_horizon(horizon, new_target):
    X, y = simulate_faulty_stream()
    expected = DynamicRegressor(horizon).process(X, y)
    after_spike = np.flatnonzero(expected.outlier)[5] + 1
    for row in 0, 1, 9, after_spike, 400, EVENT_ROW, EVENT_ROW + 1, EVENT_ROW + 2:
        changed = y.copy()
        offset = {"nearby": 0.05, "spike": -70.0, "jump": 70.0, "missing": math.nan}[new_target]
        changed[row : None if new_target == "jump" else row + 1] += offset
        result, stop = DynamicRegressor(horizon).process(X, changed), row + horizon
        np.testing.assert_array_equal(result.prediction[:stop], expected.prediction[:stop])
        np.testing.assert_array_equal(result.spread[:stop], expected.spread[:stop])


@pytest.mark.parametrize("horizon", [1, 2, 7])
def test_prediction_uses_the_target_at_the_horizon(horizon):
    X, y = simulate_stream("random walk")
    expected = DynamicRegressor(horizon).process(X, y).prediction
    y[EVENT_ROW] += 0.05
    predictions = DynamicRegressor(horizon).process(X, y).prediction
    assert (predictions - expected)[EVENT_ROW + horizon] == pytest.approx(0.05, rel=0.3)


@pytest.mark.parametrize("horizon", [3, 10])
def test_longer_horizon_has_the_theoretical_error_and_coverage_despite_spikes(horizon):
    X, y = simulate_stream("random walk")
    is_spike = np.arange(ROW_COUNT) % 25 == 24
    # These spikes are 8 SDs of a one-step error, but within 3 SDs of a 10-step error.
    result = DynamicRegressor(horizon).process(X, y + 0.8 * is_spike)
    errors = (y - result.prediction)[200:]
    assert compute_rms(errors) < 1.1 * compute_rms((y[horizon:] - y[:-horizon])[200 - horizon :])
    assert 0.92 < (np.abs(errors) < 1.96 * result.spread[200:]).mean() < 0.98
    assert result.outlier[200:][is_spike[200:]].mean() > 0.9


@pytest.mark.parametrize("horizon", [1, 4])
def test_dicts_and_frames_give_the_same_predictions_spreads_and_flags(horizon):
    (X, y), model, rows = simulate_faulty_stream(), DynamicRegressor(horizon), []
    for x, target in zip(convert_to_samples(X), y, strict=True):
        row = [model.predict_one(x), model.score_one(x, target), model.is_outlier(x, target)]
        model.learn_one(x, target)
        rows.append([*row, model.outlier_detected])
    result = DynamicRegressor(horizon).process(pd.DataFrame(X, columns=NAMES)[NAMES[::-1]], y)
    predictions, scores, expected_flags, flags = np.transpose(rows)
    np.testing.assert_array_equal(predictions, result.prediction)
    np.testing.assert_allclose(scores[200:], result.score[200:], rtol=1e-6)
    np.testing.assert_array_equal(flags, result.outlier)
    np.testing.assert_array_equal(expected_flags, result.outlier)


@pytest.mark.parametrize("horizon", [1, 2, 6])
def test_delayed_targets_in_river_give_the_predictions_of_process(horizon):
    X, y = simulate_stream("correlated noise")
    y[::30] += 20
    model = DynamicRegressor(horizon, delayed_targets=True)
    expected = DynamicRegressor(horizon).process(X, y).prediction
    np.testing.assert_array_equal(model.clone().process(X, y).prediction, expected)
    dataset = list(zip(convert_to_samples(X), y.tolist(), strict=True))
    error = evaluate.progressive_val_score(dataset, model, metrics.MAE(), delay=horizon)
    assert error.get() == pytest.approx(np.abs(y - expected).mean(), rel=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "offsets", [[2.0], [-1e12], [30.0, 45.0], [30.0, -30.0, 30.0], [math.nan] * 3], ids=str
)
def test_spikes_and_gaps_stay_out_of_the_lags(kind, offsets):
    X, y = simulate_stream(kind)
    corrupted, rows = y.copy(), slice(EVENT_ROW, EVENT_ROW + len(offsets))
    corrupted[rows] += offsets
    result = DynamicRegressor().process(X, corrupted)
    assert (result.outlier | result.skipped)[rows].all()
    assert np.abs(result.prediction - y)[EVENT_ROW:].max() < 4.5 * NOISE_SD


@pytest.mark.parametrize("kind", KINDS)
def test_dropout_code_is_not_followed(kind):
    X, y = simulate_stream(kind)
    corrupted, rows = y.copy(), slice(EVENT_ROW, EVENT_ROW + 60)
    corrupted[rows] = -200.0
    result = DynamicRegressor().process(X, corrupted)
    assert result.outlier[rows].all()
    assert np.abs(result.prediction - y)[EVENT_ROW:].max() < 10 * NOISE_SD


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("value", [50.0, 1e12, math.nan])
def test_corrupt_input_stays_out_of_the_lags(kind, value):
    X, y = simulate_stream(kind)
    X[EVENT_ROW, 2] = value
    result = DynamicRegressor().process(X, y)
    assert (result.outlier | result.skipped)[EVENT_ROW]
    # The next row lacks one lagged input, whose weight is at most 0.5.
    assert abs(result.error[EVENT_ROW + 1]) < 1.5
    assert np.abs(result.error[EVENT_ROW + 2 :]).max() < 4.5 * NOISE_SD


@pytest.mark.parametrize("kind", ["static", "correlated noise", "random walk"])
@pytest.mark.parametrize("size", [3.0, -1000.0])
def test_jump_is_followed_after_two_rows(kind, size):
    X, y = simulate_stream(kind)
    y[EVENT_ROW:] += size
    result = DynamicRegressor().process(X, y)
    assert np.abs(result.error[EVENT_ROW + 2 :]).max() < 6 * NOISE_SD
    assert result.outlier[EVENT_ROW:].sum() <= 2


def test_frequent_jumps_are_followed_after_one_row_and_a_larger_spike_is_not():
    X, y = simulate_stream("random walk")
    rows = np.arange(ROW_COUNT)
    y += 3.0 * (rows // 50 % 2)
    spiked = y + 60.0 * (rows == 1020)
    result = DynamicRegressor().process(X, spiked)
    errors = np.abs(result.prediction - y)
    assert errors[401::50].max() < 0.5 * 3.0
    assert errors[(rows > 400) & (rows % 50 > 1)].max() < 6 * NOISE_SD
    assert np.flatnonzero(result.outlier[400:]).tolist() == [620]


@pytest.mark.parametrize("kind", ["offset", "noise"])
def test_recurring_bursts_on_a_static_stream_are_not_followed(kind):
    (X, y), rng = simulate_stream("static"), np.random.default_rng(1)
    is_burst = (np.arange(ROW_COUNT) % 130 < 15) & (np.arange(ROW_COUNT) > 200)
    offsets = 5.0 if kind == "offset" else rng.normal(0, 10, ROW_COUNT)
    predictions = DynamicRegressor().process(X, y + is_burst * offsets).prediction
    assert compute_rms((predictions - X @ WEIGHTS)[700:]) < 0.5 * NOISE_SD


def test_recurring_excursions_of_a_random_walk_are_followed():
    X, y = simulate_stream("random walk")
    phases = np.arange(ROW_COUNT) % 130
    errors = DynamicRegressor().process(X, y + 5.0 * (phases < 15)).error
    assert np.abs(errors[200:][phases[200:] % 15 > 1]).max() < 6 * NOISE_SD


def test_ramp_is_followed():
    X, y = simulate_stream("random walk")
    y[EVENT_ROW:] += 2.0 * np.arange(ROW_COUNT - EVENT_ROW)
    assert np.abs(DynamicRegressor().process(X, y).error[EVENT_ROW + 8 :]).max() < 3.0


def test_frequent_outliers_of_one_size_are_not_taken_for_jumps():
    X, y = simulate_stream("static")
    is_outlier = np.random.default_rng(1).random(ROW_COUNT) < 0.3
    predictions = DynamicRegressor().process(X, y + 5.0 * is_outlier).prediction
    assert compute_rms((predictions - X @ WEIGHTS)[400:]) < NOISE_SD


@pytest.mark.parametrize("rows", [[0], [0, 1, 2], [1, 4, 7, 9]], ids=str)
@pytest.mark.parametrize("size", [50, 1e12])
def test_spikes_in_the_first_rows_leave_the_error_near_the_noise(rows, size):
    X, y = simulate_stream()
    y[rows] += size
    assert compute_rms(DynamicRegressor().process(X, y).error[300:]) < 1.5 * NOISE_SD


def test_plant_is_simulated_through_a_long_gap_with_wider_intervals():
    X, y = simulate_stream()
    result = DynamicRegressor().process(X, np.where(np.arange(ROW_COUNT) < EVENT_ROW, y, math.nan))
    free_run_sd = NOISE_SD / math.sqrt(1 - 0.9**2)
    assert compute_rms((result.prediction - y)[EVENT_ROW:]) < 1.3 * free_run_sd
    assert result.spread[-1] == pytest.approx(free_run_sd, rel=0.3)


def test_rows_of_weight_zero_advance_the_lags_and_are_not_learned():
    (X, y), model = simulate_stream(), DynamicRegressor()
    model.learn_many(X[:EVENT_ROW], y[:EVENT_ROW])
    weights, forecast_weights = model.weights, model.forecast_weights
    result = model.process(X[EVENT_ROW:], y[EVENT_ROW:], w=0.0)
    assert compute_rms(result.error) < 1.1 * NOISE_SD
    assert model.weights == pytest.approx(weights, rel=1e-9)
    assert model.forecast_weights == forecast_weights


def test_common_factor_of_the_sample_weights_changes_nothing():
    (X, y), w = simulate_stream(), np.random.default_rng(0).uniform(0.5, 2, ROW_COUNT)
    first, second = (DynamicRegressor().process(X, y, factor * w) for factor in (1, 1024))
    np.testing.assert_allclose(first.prediction[100:], second.prediction[100:], atol=1e-3)


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0.0), (1e9, 0.0), (1.0, 1e6)])
def test_predictions_are_equivariant_to_units_and_offsets(factor, offset):
    X, y = simulate_faulty_stream()
    expected = DynamicRegressor().process(X, y).prediction
    predictions = DynamicRegressor().process(X / factor + offset, y * factor + offset).prediction
    assert np.median(np.abs((predictions - offset) / factor - expected)[100:]) < 0.01 * NOISE_SD


@pytest.mark.parametrize("horizon", [1, 3])
def test_extreme_values_keep_the_outputs_finite(horizon):
    (X, y), rng, model = simulate_stream(), np.random.default_rng(0), DynamicRegressor(horizon)
    for values in X, y:
        values[100:300] = 0
        values[400:500] *= 1e-200
        values[700:760] *= 1e95
        corrupted = rng.random(values.shape) < 0.03
        values[corrupted] = rng.choice([np.nan, np.inf, 1e300, 1e99, -1e12], corrupted.sum())
    result = model.process(X, y)
    assert np.isfinite(result.prediction).all()
    assert np.isfinite([model.intercept, model.scale, *model.weights.values()]).all()
    assert not np.isnan(result.spread).any()


@pytest.mark.parametrize("horizon", [1, 3])
def test_new_feature_is_learned(horizon):
    (X, y), model = simulate_stream("correlated noise"), DynamicRegressor(horizon)
    y[:300] -= WEIGHTS[2] * X[:300, 2]
    frame = pd.DataFrame(X, columns=NAMES)
    model.learn_many(frame[NAMES[:2]][:300], y[:300])
    expected = model.predict_one({"a": 1.0, "b": 2.0})
    first = model.process(pd.DataFrame({"a": [1.0], "b": [2.0], "c": [0.0]}), [math.nan])
    assert first.prediction[0] == pytest.approx(expected)
    model.learn_many(frame[300:], y[300:])
    assert list(model.weights.values()) == pytest.approx(WEIGHTS, abs=0.05)
    assert model.n_seen == ROW_COUNT + 1


def test_weights_and_intercept_reproduce_the_prediction_without_changing_the_state():
    (X, y), model = simulate_stream(), DynamicRegressor()
    model.learn_many(X + 50, y)
    before, x = pickle.dumps(model), {0: 51.0, 1: 48.5, 2: 50.0}
    terms = [model.weights[name] * value for name, value in x.items()]
    assert model.predict_one(x) == pytest.approx(model.intercept + sum(terms))
    interval = model.predict_one(x, with_interval=True)
    assert interval.upper - interval.lower == pytest.approx(2 * 1.96 * model.scale, rel=0.2)
    assert "Intercept" in model.debug_one(x)
    assert model.forecast_weights["arx"] == 1.0
    model.score_many(X, y)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "regressor",
    [
        RobustRLS(memory=300, initial_weights=WEIGHTS),
        RobustNLMS(),
        NMCARegressor(noise=[0, 0, 0, 1]),
        LTSLasso(window_size=200),
    ],
    ids=lambda model: type(model).__name__,
)
def test_any_regressor_learns_the_dynamics(regressor):
    X, y = simulate_stream()
    result = DynamicRegressor(model=regressor).process(X, y)
    static_error = regressor.clone().process(X, y).error
    assert compute_rms(result.error[-300:]) < min(3 * NOISE_SD, compute_rms(static_error[-300:]))


def test_basis_functions_apply_to_the_inputs_only():
    _, y = simulate_stream("random walk")
    x = np.random.default_rng(1).uniform(-3, 3, (ROW_COUNT, 1))
    model = DynamicRegressor(model=LTSLasso(n_basis=10, window_size=200))
    result = model.process(x, y + 5 * np.cos(x[:, 0]))
    assert compute_rms(result.error[-500:]) < 3 * NOISE_SD


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 0},
        {"horizon": 2.0},
        {"horizon": 10**6},
        {"model": "rls"},
        {"model": DynamicRegressor()},
        {"delayed_targets": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_invalid_option_raises_with_its_name(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        DynamicRegressor(**options)


def test_too_many_features_raise_with_the_limit():
    with pytest.raises(ValueError, match="at most 510 features"):
        DynamicRegressor().process(np.ones((1, 511)), [1.0])


@pytest.mark.parametrize("kind", ordinary.KINDS)
def test_ordinary_stream_is_rarely_flagged_and_about_as_accurate_as_the_static_fit(kind):
    X, y = ordinary.KINDS[kind](np.random.default_rng(0))
    result, static = DynamicRegressor().process(X, y), RobustRLS().process(X, y)
    assert result.outlier.mean() < 0.02
    assert np.abs(result.error[50:]).mean() < 1.15 * np.abs(static.error[50:]).mean()


@pytest.mark.parametrize(("is_spiked", "max_mean_ratio"), [(False, 0.95), (True, 0.5)])
def test_recorded_streams_beat_the_best_tuned_peer(public_data, is_spiked, max_mean_ratio):
    ratios, coverages = [], []
    for name in recorded.STREAMS:
        stream = recorded.load_stream(name)
        stream = recorded.add_spikes(stream) if is_spiked else stream
        result = DynamicRegressor().process(stream.X, stream.y)
        best_peer_error = min(recorded.compute_peer_errors(stream))
        ratios.append(stream.compute_mae(result.prediction) / best_peer_error)
        coverages.append((result.score[~stream.is_spike] < 1.96).mean())
    assert gmean(ratios) < max_mean_ratio
    assert max(ratios) < 1.2
    assert 0.92 < min(coverages) <= max(coverages) < 0.97


@pytest.mark.parametrize("create_owner", [ARX, partial(AdaptiveFilter, 4), DynamicRegressor])
def test_dynamic_regressor_as_a_nested_model_is_refused(create_owner):
    with pytest.raises(TypeError, match="regressor without lags"):
        create_owner(model=DynamicRegressor())
