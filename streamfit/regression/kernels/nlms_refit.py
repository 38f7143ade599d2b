"""A high-breakdown check of NLMS, which cannot by itself leave a fit through leverage points."""

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.least_squares import solve_regression, standardize_batch
from streamfit.numerics.order_statistics import MAD_TO_SD, select_rank
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import compute_sum, copy_into, create_filled, dot
from streamfit.regression.kernels.candidate_fit import (
    CandidateFit,
    build_recent_batch,
    compute_inlier_statistics,
    find_inliers,
)
from streamfit.regression.kernels.refit import compute_change_log_odds
from streamfit.robust.change_detection import CHANGE_SCALE_RATIO, LOG_ODDS_THRESHOLD
from streamfit.robust.lts import LTSProblem, fit_subset
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector

# Numerical safeguard: a ridge that leaves the weights of collinear features unchanged.
_RIDGE_PER_ROW = 1e-7


@kernel
def fit_errors(
    window: RowBuffer, errors: Vector, min_sd: float, generator: LehmerGenerator
) -> tuple[CandidateFit, Vector]:
    """Regress the `errors` of the last rows, oldest first, on their features by reweighted LTS.

    Return the fit and its coefficients, whose first entry is the fitted error at the fit's centers.
    """
    n, m = len(errors), window.rows.shape[1] + 1
    batch, weights = build_recent_batch(window, n, m)
    copy_into(batch[m - 1], errors, n)
    centers, scales = standardize_batch(batch, 1)
    unit = max(scales[m - 1], min_sd)
    problem = LTSProblem(batch, weights, create_filled(0, 0.0), _RIDGE_PER_ROW * n)
    kept, sd = find_inliers(problem, min_sd / unit, generator, False)
    coefficients = solve_regression(fit_subset(problem, kept, create_filled(n, 0.0)))[: m - 1]
    if compute_sum(kept) == 0.0:
        return CandidateFit(kept, unit, centers, scales), coefficients
    inlier_centers, inlier_scales = compute_inlier_statistics(window, kept, m)
    for j in range(m - 1):
        coefficients[j] *= -scales[m - 1] / scales[j] if scales[j] > 0.0 else 0.0
    coefficients[0] += (
        centers[m - 1]
        + dot(coefficients, inlier_centers, m - 1)
        - dot(coefficients, centers, m - 1)
    )
    return CandidateFit(kept, max(unit * sd, min_sd), inlier_centers, inlier_scales), coefficients


@kernel
def is_far_better(candidate: CandidateFit, errors: Vector, innovation_ratio: float) -> bool:
    """Return whether the candidate's SD is significantly below that of the errors' innovations."""
    magnitudes = create_filled(len(errors), 0.0)
    for i in range(len(errors)):
        magnitudes[i] = abs(errors[i])
    sd = innovation_ratio * MAD_TO_SD * select_rank(magnitudes, len(errors) // 2)
    log_odds = compute_change_log_odds(candidate, errors, len(candidate.centers) - 1, 0.0)
    return bool(CHANGE_SCALE_RATIO * candidate.sd < sd and log_odds > LOG_ODDS_THRESHOLD)
