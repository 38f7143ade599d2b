"""The kernels, run uncompiled, against scikit-learn and the optimality conditions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import ElasticNet, lars_path

from streamfit.numerics.least_squares import compute_gram
from streamfit.sparse.kernels import lars
from tests.scenarios.sparse import simulate_correlated_batch

SEEDS = st.integers(0, 2**32 - 1)


def simulate_standardized(seed, **shape):
    X, y, batch = simulate_correlated_batch(seed, **shape)
    moments = lars.compute_moments(compute_gram(batch, batch[0]), len(y))
    return stats.zscore(X), stats.zscore(y), moments


@given(SEEDS, st.sampled_from([0.003, 0.05, 0.4]), st.sampled_from([1.0, 0.6, 0.1]))
def test_elastic_net_matches_scikit_learn(seed, alpha, l1_ratio):
    X, y, moments = simulate_standardized(seed, p=7)
    expected = ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5).fit(X, y).coef_
    weights = lars.solve_elastic_net(moments, alpha, l1_ratio, lars.FIXED, 7).weights
    np.testing.assert_allclose(weights, expected, atol=1e-7)


@given(SEEDS)
def test_lasso_with_more_terms_than_rows_meets_kkt_conditions(seed):
    X, y, moments = simulate_standardized(seed, n=12, p=30)
    weights = lars.solve_lars(moments, 0.0, 0.02, lars.FIXED, 30).weights
    correlations = X.T @ (y - X @ weights) / len(y)
    np.testing.assert_allclose(
        correlations[weights != 0], 0.02 * np.sign(weights[weights != 0]), 1e-6
    )
    assert np.abs(correlations).max() < 0.02 + 1e-8


@given(SEEDS)
def test_gcv_selects_best_knot_of_scikit_learn_path(seed):
    X, y, moments = simulate_standardized(seed, p=6)
    path = lars_path(X, y, method="lasso")[2].T
    path[np.abs(path) < 1e-12] = 0.0
    gcv = ((y - path @ X.T) ** 2).sum(axis=1) / (len(y) - 1 - np.count_nonzero(path, axis=1)) ** 2
    weights = lars.solve_lars(moments, 0.0, 0.0, lars.GCV, 6).weights
    np.testing.assert_allclose(weights, path[gcv.argmin()], atol=1e-8)
