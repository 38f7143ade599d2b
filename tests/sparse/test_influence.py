"""The kernels, run uncompiled, against NumPy and statsmodels."""

import numpy as np
import statsmodels.api as sm

from streamfit.sparse.kernels.influence import (
    MEASURES,
    compute_outlier_measure,
    compute_penalized_leverages,
)
from tests.scenarios.sparse import simulate_correlated_batch


def test_penalized_leverages_equal_hat_matrix_diagonal():
    _, _, batch = simulate_correlated_batch(1)
    design = batch[:-1].T
    hat = design @ np.linalg.solve(design.T @ design + np.diag([0, 3, 3, 3, 3]), design.T)
    np.testing.assert_allclose(compute_penalized_leverages(batch, 3.0), np.diag(hat))


def test_outlier_measures_match_statsmodels():
    X, y, _ = simulate_correlated_batch(2)
    fit = sm.OLS(y, sm.add_constant(X)).fit()
    influence, residuals = fit.get_influence(), fit.resid / np.sqrt(fit.scale)
    is_inlier = np.abs(influence.resid_studentized_internal) < 2.5
    expected = {
        "residual": residuals,
        "studentized": influence.resid_studentized_internal,
        "cook": influence.cooks_distance[0],
        "dffits": influence.dffits[0],
    }
    for measure, name in enumerate(MEASURES):
        rows = zip(residuals, influence.hat_matrix_diag, strict=True)
        actual = np.array(
            [compute_outlier_measure(measure, r, h, 5, fit.df_resid) for r, h in rows]
        )
        np.testing.assert_allclose(actual[is_inlier], np.abs(expected[name])[is_inlier])
