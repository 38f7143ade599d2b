import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamfit.numerics.ud_factor import UDFactor
from tests.scenarios.sparse import simulate_correlated_batch


@given(st.integers(0, 2**32 - 1))
def test_factor_without_forgetting_equals_inverse_scatter_matrix(seed):
    rows = simulate_correlated_batch(seed)[2].T
    weights, n = np.random.default_rng(seed).uniform(0.5, 2, len(rows)), rows.shape[1]
    factor, residuals, gain = UDFactor.create(n), np.zeros(n), np.zeros(n)
    for row, weight in zip(rows, weights, strict=True):
        factor.orthogonalize(row, residuals, n)
        factor.update(residuals, weight, 0.0, gain, n)
    inverse = factor.rows.T / factor.pivots @ factor.rows
    np.testing.assert_allclose(inverse @ (rows.T * weights @ rows), np.eye(n), atol=1e-6)
