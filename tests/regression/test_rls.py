"""RobustRLS against least squares, and the uncertainty estimates of the robust regressors."""

import math

import numpy as np
import pytest
import statsmodels.api as sm

from streamfit import LTSLasso, NMCARegressor, RobustRLS, streams
from tests.scenarios.uncertainty import (
    REGRESSOR_CLASSES,
    Z_95,
    compute_interval_and_flag_scores,
    compute_weight_coverage,
    simulate_contaminated_stream,
)

for_each_regressor = pytest.mark.parametrize("model_class", REGRESSOR_CLASSES)


def simulate_bounded_noise(row_count=2000, seed=0):
    """Return a stream whose uniform noise is too small for any row to be downweighted."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3)) + rng.uniform(-1, 1, (row_count, 1))
    return X, X @ [1.5, -2.0, 0.5] + 1 + rng.uniform(-0.1, 0.1, row_count)


def get_coefficients(model):
    return [model.intercept, *model.weights.values()]


def test_infinite_memory_matches_ols_coefficients_and_standard_errors():
    X, y = simulate_bounded_noise()
    model, expected = RobustRLS(memory=math.inf), sm.OLS(y, sm.add_constant(X)).fit()
    model.learn_many(X, y)
    np.testing.assert_allclose(get_coefficients(model), expected.params, atol=2e-4)
    np.testing.assert_allclose(list(model.standard_errors.values()), expected.bse[1:], rtol=0.1)


def test_fixed_memory_matches_exponentially_weighted_least_squares():
    X, y = simulate_bounded_noise()
    model = RobustRLS(memory=50)
    model.learn_many(X, y)
    expected = sm.WLS(y, sm.add_constant(X), 0.98 ** np.arange(len(y))[::-1]).fit()
    np.testing.assert_allclose(get_coefficients(model), expected.params, atol=1e-9)


def test_sample_weights_give_weighted_least_squares():
    X, y = simulate_bounded_noise()
    w = np.random.default_rng(1).choice([0.0, 1.0, 5.0], len(y))
    model = RobustRLS(memory=math.inf)
    model.learn_many(X, y + 0.05 * (w == 5) + 100 * (w == 0), 1e6 * w)
    expected = sm.WLS(y + 0.05 * (w == 5), sm.add_constant(X), w).fit()
    np.testing.assert_allclose(get_coefficients(model), expected.params, atol=5e-4)


@pytest.mark.parametrize("w", [-1.0, math.nan, math.inf, "1"])
def test_invalid_sample_weight_raises_error(w):
    with pytest.raises((TypeError, ValueError), match="w "):
        RobustRLS().learn_one({"a": 1.0}, 1.0, w)


def test_automatic_memory_is_long_if_stationary_and_short_under_drift():
    stationary, drifting = RobustRLS(), RobustRLS()
    for model, drift in (stationary, 0.0), (drifting, 0.5):
        data = streams.Hyperplane(6000, drift=drift, drift_kind="walk").arrays()
        model.learn_many(data.X, data.y)
    assert stationary.effective_memory > 1000 > 100 > drifting.effective_memory


@pytest.mark.parametrize("model_class", [RobustRLS, NMCARegressor])
def test_initial_weight_is_kept_only_for_unidentified_feature(model_class):
    model = model_class(initial_weights={"a": 2.0, "constant": 5.0}, initial_intercept=1.0)
    assert model.predict_one({"a": 3.0}) == 7.0
    for a in range(50):
        model.learn_one({"a": a % 7}, -(a % 7))
    assert model.weights == pytest.approx({"a": -1.0, "constant": 5.0})
    assert model.standard_errors["constant"] == math.inf


@for_each_regressor
def test_contaminated_stream_gives_nominal_coverage_and_accurate_flags(model_class):
    coverage, width, precision, recall = compute_interval_and_flag_scores(model_class, range(3))
    assert 0.93 < coverage < 0.97
    assert width < 1.2
    assert min(precision, recall) > 0.98


@for_each_regressor
def test_standard_errors_under_contamination_cover_true_weights(model_class):
    assert 0.9 < compute_weight_coverage(model_class, range(40)) <= 0.995


@pytest.mark.parametrize("model_class", [RobustRLS, LTSLasso])
def test_single_sample_interval_score_and_flag_match_process(model_class):
    X, _, y, _ = simulate_contaminated_stream(0, 0.2, row_count=400)
    model, expected = model_class(), model_class().process(X, y)
    model.learn_many(X[:300], y[:300])
    for row in range(300, 400):
        x = dict(enumerate(X[row]))
        interval = model.predict_one(x, with_interval=True)
        assert interval.width == pytest.approx(2 * Z_95 * expected.spread[row])
        assert model.score_one(x, y[row]) == pytest.approx(expected.score[row])
        assert model.is_outlier(x, y[row]) == expected.outlier[row]
        model.learn_one(x, y[row])


@for_each_regressor
def test_stationary_stream_reports_no_change(model_class):
    X, _, y, _ = simulate_contaminated_stream(1, 0.2, row_count=100_000)
    assert not model_class().process(X, y).drift[200:].any()


def test_startup_outliers_do_not_mask_outliers_after_200_rows():
    missed_counts = []
    for seed in range(100):
        X, _, y, outlier = simulate_contaminated_stream(seed, 0.2, row_count=1000)
        missed_counts.append((outlier & ~RobustRLS().process(X, y).outlier)[200:].sum())
    assert np.mean(missed_counts) < 1
