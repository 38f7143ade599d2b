import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from streamfit.numerics.least_squares import (
    compute_gram,
    compute_minor_component,
    factor_cholesky,
    solve_regression,
)
from tests.scenarios.sparse import simulate_correlated_batch


@given(st.integers(0, 2**32 - 1))
def test_weighted_regression_matches_statsmodels(seed):
    X, y, batch = simulate_correlated_batch(seed)
    weights = np.random.default_rng(seed).random(len(y))
    plane = solve_regression(factor_cholesky(compute_gram(batch, weights), 0.0))
    expected = sm.WLS(y, sm.add_constant(X), weights).fit().params
    np.testing.assert_allclose(-plane[:-1], expected, atol=1e-8)


def test_minor_component_equals_last_singular_vector():
    _, _, batch = simulate_correlated_batch(0, n=200)
    lower = factor_cholesky(compute_gram(batch, batch[0]), 0.0)
    plane = compute_minor_component(lower, np.append(0.0, np.ones(5)))
    expected = np.linalg.svd(batch[1:].T - batch[1:].mean(axis=1))[2][-1]
    assert abs(plane[1:] @ expected) == pytest.approx(1.0)
