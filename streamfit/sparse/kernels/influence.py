"""Park and Konishi's outlier measures (equations 12 to 15), and the selection of rows to keep."""

import math

from streamfit.numerics.least_squares import (
    compute_gram,
    compute_leverages,
    factor_cholesky,
    solve_lower,
    solve_regression,
)
from streamfit.numerics.order_statistics import select_rank, sort_together
from streamfit.numerics.vectors import copy_vector, create_filled, dot, fill_vector
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

MEASURES = ("residual", "studentized", "cook", "dffits")
_RESIDUAL, _STUDENTIZED, _COOK, _DFFITS = range(len(MEASURES))

# The conventional cutoffs for a studentized residual and for Cook's distance.
_T_CUTOFF = 2.5
_COOK_CUTOFF = 1.0
# Park and Konishi, section 4: s is searched down to n minus 125% of the rows beyond the cutoff.
_MAX_TRIM_RATIO = 1.25
# γ per row is searched in factors of 10 between these. Tuned on benchmarks/accuracy/papers.py.
_MIN_RIDGE_PER_ROW = 1e-7
_MAX_RIDGE_PER_ROW = 10.0
# Rounding guard: keeps 1 − h positive.
_MAX_LEVERAGE = 1.0 - 1e-6


@kernel
def compute_ridge_gcv(gram: Matrix, ridge: float) -> float:
    """Return the generalized cross-validation score RSS / (n − tr H)² of a ridge regression."""
    m, lower = len(gram), factor_cholesky(gram, ridge)
    plane, column = solve_regression(lower), create_filled(m, 0.0)
    squared_error, model_dof = 0.0, m - 1.0
    for j in range(m):
        squared_error += plane[j] * dot(gram[j], plane, m)
    for j in range(1, m - 1):
        fill_vector(column, 0.0)
        column[j] = 1.0
        solve_lower(lower, column, m - 1)
        model_dof -= ridge * dot(column, column, m - 1)
    residual_dof = gram[0, 0] - model_dof
    return (
        float(max(squared_error, 0.0) / (residual_dof * residual_dof))
        if residual_dof > 1.0
        else math.inf
    )


@kernel
def select_ridge(gram: Matrix, previous: float) -> float:
    """Return γ of (12), per row, by GCV. If `previous` > 0, search only it and its neighbors."""
    ridge, max_ridge = _MIN_RIDGE_PER_ROW, _MAX_RIDGE_PER_ROW
    if previous > 0.0:
        ridge, max_ridge = max(previous / 10.0, ridge), min(previous * 10.0, max_ridge)
    best_ridge, best_score = max_ridge, math.inf
    while ridge < 2.0 * max_ridge:
        score = compute_ridge_gcv(gram, ridge * gram[0, 0])
        if score < best_score:
            best_ridge, best_score = ridge, score
        ridge *= 10.0
    return best_ridge


@kernel
def compute_penalized_leverages(batch: Matrix, gamma: float) -> Vector:
    """Return the diagonal of the penalized hat matrix (12)."""
    leverages = compute_leverages(batch, factor_cholesky(compute_gram(batch, batch[0]), gamma))
    for i in range(len(leverages)):
        leverages[i] = min(leverages[i], _MAX_LEVERAGE)
    return leverages


@kernel
def compute_outlier_measure(
    measure: int, residual: float, h: float, m: int, residual_dof: float
) -> float:
    """Return one row's measure, from its residual over σ̂ and its leverage `h`, for `m` terms."""
    t = abs(residual) / math.sqrt(1.0 - h)  # (13)
    if measure == _RESIDUAL:
        return abs(residual)
    if measure == _STUDENTIZED:
        return t
    if measure == _COOK:
        return t * t / m * h / (1.0 - h)  # (14)
    # Leaving out an outlier does not change the robust σ̂, which never included it.
    variance_ratio = (
        (residual_dof - t * t) / (residual_dof - 1.0) if t < _T_CUTOFF < residual_dof**0.5 else 1.0
    )
    return math.sqrt(h / (1.0 - h)) * t / math.sqrt(variance_ratio)  # (15)


@kernel
def compute_cutoff(measure: int, m: int, n: int) -> float:
    """Return the conventional cutoff of `measure`, for `m` terms and `n` rows."""
    if measure == _COOK:
        return _COOK_CUTOFF
    return 2.0 * math.sqrt(m / n) if measure == _DFFITS else _T_CUTOFF


@kernel
def select_kept_rows(measures: Vector, scores: Vector, cutoff: float, kept: Vector) -> None:
    """Set `kept` for the s rows of smallest measure, with s chosen by an information criterion.

    `scores` are the absolute errors in standard deviations. Keeping a row costs its squared score,
    and trimming it costs 2 log n. A score above `OUTLIER_THRESHOLD_SD` is always trimmed: Cook's
    distance and DFFITS can rank a low-leverage outlier below a high-leverage inlier.
    """
    n, large_measure_count, large_score_count = len(measures), 0, 0
    for i in range(n):
        large_measure_count += measures[i] > cutoff
        large_score_count += scores[i] > _T_CUTOFF
    max_trimmed = min(
        math.ceil(_MAX_TRIM_RATIO * max(large_measure_count, large_score_count)), (n - 1) // 2
    )
    bound = select_rank(copy_vector(measures), n - 1 - max_trimmed)
    trim_penalty = max(2.0 * math.log(n), _T_CUTOFF**2)
    sort_keys, gains, count = create_filled(max_trimmed, 0.0), create_filled(max_trimmed, 0.0), 0
    for i in range(n):
        if measures[i] > bound and scores[i] <= OUTLIER_THRESHOLD_SD:
            sort_keys[count], gains[count] = -measures[i], scores[i] ** 2 - trim_penalty
            count += 1
    sort_together(sort_keys[:count], gains)
    trim_threshold, total_gain, max_gain = math.inf, 0.0, 0.0
    for index in range(count):
        total_gain += gains[index]
        if total_gain > max_gain:
            trim_threshold, max_gain = -sort_keys[index], total_gain
    for i in range(n):
        kept[i] = measures[i] < trim_threshold and scores[i] <= OUTLIER_THRESHOLD_SD
