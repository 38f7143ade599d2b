import math
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks

from streamfit import RobustNLMS

ROW_COUNT = 6000
EVENT_ROW = 2000
NOISE_SD = 0.1
WEIGHTS = np.array([1.5, -2.0, 0.5])


def simulate_stream(seed=0, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    return X, X @ WEIGHTS + 1 + NOISE_SD * rng.normal(size=row_count), rng


def compute_rms(values):
    return math.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("check", [*checks.yield_checks(RobustNLMS())], ids=lambda c: c.__name__)
def test_default_model_passes_river_checks(check):
    check(RobustNLMS())


@pytest.mark.parametrize(
    ("feature_count", "common_factor_sd"), [(1, 0), (5, 10), (16, 3), (40, 0.5)]
)
def test_correlated_features_converge_to_least_squares(feature_count, common_factor_sd):
    rng = np.random.default_rng(feature_count)
    X, weights = (
        rng.normal(size=(ROW_COUNT, feature_count))
        + common_factor_sd * rng.normal(size=(ROW_COUNT, 1)),
        rng.normal(size=feature_count),
    )
    y = X @ weights + 1 + NOISE_SD * rng.normal(size=ROW_COUNT)
    model = RobustNLMS()
    model.learn_many(X, y)
    design = np.c_[X, np.ones(ROW_COUNT)]
    fitted = design @ np.linalg.lstsq(design, y)[0]
    assert compute_rms(model.predict_many(X) - fitted) < 2 * NOISE_SD * math.sqrt(
        (feature_count + 1) / ROW_COUNT
    )
    assert model.scale == pytest.approx(NOISE_SD, rel=0.2)
    assert model.step_size < 0.1
    np.testing.assert_allclose(
        X @ [*model.weights.values()] + model.intercept, model.predict_many(X)
    )


def test_dicts_frames_and_arrays_give_identical_predictions():
    X, y, _ = simulate_stream(row_count=300)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    expected = RobustNLMS().process(X, y).prediction
    model, row_predictions = RobustNLMS(), []
    for x, target in zip(frame[:100].to_dict("records"), y, strict=False):
        row_predictions.append(model.predict_one(x))
        model.learn_one(x, target)
    frame_predictions = pickle.loads(pickle.dumps(model)).process(frame[100:], y[100:]).prediction
    np.testing.assert_array_equal(np.r_[row_predictions, frame_predictions], expected)


@pytest.mark.parametrize("column", [0, 3])
@pytest.mark.parametrize("missing_value", [math.nan, math.inf, 1e300])
def test_row_with_missing_value_is_skipped_without_effect(missing_value, column):
    X, y, _ = simulate_stream(row_count=300)
    rows = np.c_[X, y]
    corrupted = np.insert(rows, 150, np.where(np.arange(4) == column, missing_value, 1.0), axis=0)
    model, expected = RobustNLMS(), RobustNLMS()
    assert np.isfinite(model.process(corrupted[:, :3], corrupted[:, 3]).prediction).all()
    expected.learn_many(X, y)
    assert (model.weights, model.n_skipped) == (expected.weights, 1)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_rescaled_units_give_rescaled_predictions(unit):
    X, y, _ = simulate_stream()
    expected = RobustNLMS().process(X, y).prediction
    scaled = RobustNLMS().process(X * [unit, 1 / unit, 1], y * unit).prediction
    np.testing.assert_allclose(scaled[100:] / unit, expected[100:], atol=1e-3)


FEATURE_FAULTS = {
    "constant": lambda X, rng: X[:, 2].fill(7.1),
    "duplicate": lambda X, rng: np.copyto(X[:, 2], X[:, 1]),
    "frozen": lambda X, rng: X[EVENT_ROW:5000, 0].fill(0.3),
    "constant at first": lambda X, rng: X[:EVENT_ROW, 0].fill(3.0),
    "rare": lambda X, rng: np.copyto(
        X[:, 1], (rng.random(ROW_COUNT) < 0.03) & (np.arange(ROW_COUNT) > EVENT_ROW)
    ),
    "level shift": lambda X, rng: np.add(X[EVENT_ROW:, 0], 100, out=X[EVENT_ROW:, 0]),
    "near zero": lambda X, rng: np.multiply(X[EVENT_ROW:5000], 1e-7, out=X[EVENT_ROW:5000]),
    "near zero at first": lambda X, rng: np.multiply(X[:EVENT_ROW], 1e-7, out=X[:EVENT_ROW]),
}


@pytest.mark.parametrize("seed", [11, 12, 13])
@pytest.mark.parametrize("fault", FEATURE_FAULTS)
def test_degenerate_feature_keeps_rmse_below_half_noise_sd(fault, seed):
    X, _, rng = simulate_stream(seed)
    FEATURE_FAULTS[fault](X, rng)
    y_true = X @ WEIGHTS + 1
    X_with_timestamp = np.c_[X, 1.7e12 + 1000 * np.arange(ROW_COUNT)]
    result = RobustNLMS().process(X_with_timestamp, y_true + NOISE_SD * rng.normal(size=ROW_COUNT))
    assert compute_rms((result.prediction - y_true)[-1000:]) < NOISE_SD / 2


@pytest.mark.parametrize("seed", [11, 12, 13])
@pytest.mark.parametrize(
    "fault", ["initial outliers", "initial leverage", "one-sided", "leverage", "bursts", "idle"]
)
def test_contamination_keeps_rmse_below_half_noise_sd(fault, seed):
    X, y, rng = simulate_stream(seed)
    X_clean = X.copy()
    if fault == "initial outliers":
        y[[0, 3, 4]], X[1, 0] = 1e6, 1e6
    elif fault == "initial leverage":
        X[:10, 0] += 1e12
    elif fault == "one-sided":
        y += (rng.random(ROW_COUNT) < 0.35) * rng.uniform(5, 15, ROW_COUNT)
    elif fault == "leverage":
        rows = np.flatnonzero(rng.random(ROW_COUNT) < 0.15)
        X[rows, rng.integers(3, size=len(rows))] += 10
    elif fault == "bursts":
        y[np.arange(ROW_COUNT) % 300 >= 280] += 10
    else:
        X[EVENT_ROW:], y[EVENT_ROW:] = 0.0, 0.0
    model = RobustNLMS()
    model.learn_many(X, y)
    assert compute_rms(model.predict_many(X_clean) - X_clean @ WEIGHTS - 1) < NOISE_SD / 2
    assert fault != "bursts" or model.n_changes == 0


@pytest.mark.parametrize(
    ("gain", "shift", "noise_factor"), [(1, 50, 1), (-1, 0, 1), (1, 0, 10), (1, 0, 0.1)]
)
def test_change_is_tracked_and_reported_within_200_rows(gain, shift, noise_factor):
    X, y, _ = simulate_stream(5)
    y_true = X @ WEIGHTS + 1
    errors = y - y_true
    y_true[EVENT_ROW:], errors[EVENT_ROW:] = (
        gain * y_true[EVENT_ROW:] + shift,
        noise_factor * errors[EVENT_ROW:],
    )
    result = RobustNLMS().process(X, y_true + errors)
    assert compute_rms((result.prediction - y_true)[EVENT_ROW + 400 :]) < NOISE_SD / 2
    assert EVENT_ROW < result.drift.argmax() < EVENT_ROW + 200


@pytest.mark.parametrize("is_quantized", [False, True])
def test_exact_or_quantized_target_flags_only_the_spike(is_quantized):
    X, _, _ = simulate_stream()
    y = np.round((X @ WEIGHTS) / 8) if is_quantized else X @ WEIGHTS
    y[5000] += 20
    assert np.flatnonzero(RobustNLMS().process(X, y).outlier[200:]).tolist() == [4800]


def test_added_features_preserve_learned_weights():
    X, y, rng = simulate_stream()
    new_columns = rng.normal(size=(ROW_COUNT, 16))
    model = RobustNLMS()
    model.learn_many(pd.DataFrame(X[:EVENT_ROW]), y[:EVENT_ROW])
    previous_weights = model.weights
    model.learn_one(dict.fromkeys(range(19), 0.0), None)
    assert model.weights == previous_weights | dict.fromkeys(range(3, 19), 0.0)
    model.learn_many(
        pd.DataFrame(np.c_[X, new_columns][EVENT_ROW:]), (y + 4 * new_columns[:, 15])[EVENT_ROW:]
    )
    np.testing.assert_allclose([*model.weights.values()], [*WEIGHTS, *[0] * 15, 4], atol=0.02)


def test_constant_sample_weight_has_no_effect_and_zero_weight_learns_nothing():
    X, y, _ = simulate_stream(row_count=500)
    expected = RobustNLMS().process(X, y).prediction
    np.testing.assert_array_equal(RobustNLMS().process(X, y, 1e6).prediction, expected)
    model = RobustNLMS(initial_weights=[1, 2, 3], initial_intercept=4)
    model.learn_many(X, y, 0.0)
    assert model.predict_one({0: 1, 1: 1, 2: 1}) == 10


def test_many_correlated_features_with_a_rare_one_converge_under_sampled_covariance_updates():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 96)) + 3 * rng.normal(size=(20_000, 6)).repeat(16, axis=1)
    is_on = rng.random(len(X)) < 0.01
    X[:, 40] = is_on
    y_true = X @ rng.normal(size=96)
    predictions = RobustNLMS().process(X, y_true + rng.normal(0, 0.1, len(X))).prediction
    errors = (predictions - y_true)[-5000:]
    assert max(errors.std(), np.abs(errors[is_on[-5000:]]).mean()) < 0.05
