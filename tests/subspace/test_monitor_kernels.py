"""The monitor's kernels against NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamfit.subspace.kernels.monitoring.control_charts import find_maximum
from streamfit.subspace.kernels.monitoring.control_limits import (
    CHART_COUNT,
    NOISE_CHART,
    SPIKE_CHART,
    ControlLimits,
)
from streamfit.subspace.kernels.monitoring.matrices import invert_matrix
from streamfit.subspace.kernels.monitoring.sensor_model import SensorModel

SENSOR_COUNT = 7


def fit_model(X):
    model, is_observed = SensorModel.create(X.shape[1]), np.ones(X.shape[1])
    for row in X:
        model.compute_residuals(row, is_observed)
        model.update_moments(is_observed, 1.0, np.inf)
    model.refresh_precision()
    return model


@given(st.lists(st.booleans(), min_size=SENSOR_COUNT, max_size=SENSOR_COUNT))
def test_residuals_and_imputed_values_equal_gaussian_conditionals(is_observed):
    rng, is_observed = np.random.default_rng(0), np.array(is_observed)
    X = rng.normal(size=(40, 12)) @ rng.normal(size=(12, SENSOR_COUNT)) * 10.0 ** np.arange(7) + 5
    model, covariance = fit_model(X[1:]), np.cov(X[1:].T, bias=True)
    np.testing.assert_allclose(np.tril(model.covariance), np.tril(covariance))
    deviation = X[0] - X[1:].mean(axis=0)
    model.compute_residuals(np.where(is_observed, X[0], np.nan), is_observed.astype(float))
    for j in range(SENSOR_COUNT):
        others = is_observed & (np.arange(SENSOR_COUNT) != j)
        weights = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, j])
        variance = covariance[j, j] - weights @ covariance[others, j]
        assert model.residual_variance[j] == pytest.approx(variance, rel=1e-3)
        assert model.deviation[j] - model.residual[j] == pytest.approx(
            weights @ deviation[others], abs=1e-3 * variance**0.5
        )


def test_missing_readings_do_not_shrink_the_covariance():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 3000)
    model = fit_model(X[:100])
    for index, row in enumerate(X[100:]):
        is_observed = np.array([1.0, index % 2])
        model.compute_residuals(row, is_observed)
        model.update_moments(is_observed, 1.0, np.inf)
        model.refresh_precision()
    np.testing.assert_allclose(np.tril(model.covariance), np.tril(np.cov(X.T)), atol=0.08)


@given(st.integers(0, 13), st.integers(0, 99))
def test_block_elimination_gives_the_inverse(size, seed):
    factor = np.random.default_rng(seed).normal(size=(size, size + 2))
    matrix = factor @ factor.T
    expected = np.linalg.inv(matrix)
    invert_matrix(matrix)
    np.testing.assert_allclose(matrix, expected, atol=1e-8)


def test_added_noise_gives_the_residual_variances_of_a_refresh():
    model = fit_model(np.random.default_rng(0).normal(size=(30, 5)).cumsum(axis=1))
    model.add_noise(2, 3.0)
    actual = model.complete_variance.copy()
    model.refresh_precision()
    np.testing.assert_allclose(actual, model.complete_variance, rtol=1e-4)


def test_gaussian_limits_equal_scipy_quantiles():
    limits, tail = ControlLimits.create(8, 0.01).gaussian_limits, 0.01 / CHART_COUNT / 8
    assert limits[SPIKE_CHART] == pytest.approx(stats.norm.isf(tail / 2))
    degrees_of_freedom = 19 / 1.5
    expected = stats.chi2.isf(tail, degrees_of_freedom) / degrees_of_freedom
    assert limits[NOISE_CHART] ** 2 == pytest.approx(expected, rel=0.01)


@given(st.lists(st.floats(0, 1e6), max_size=13))
def test_find_maximum_equals_max(values):
    assert find_maximum(np.array(values)) == max(values, default=0.0)
