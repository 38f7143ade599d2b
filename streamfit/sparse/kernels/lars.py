"""The lasso and the elastic net, by least angle regression on a correlation matrix.

With features and target scaled to unit variance, the objective is scikit-learn's:
‖y − Xw‖² / 2n + α ρ ‖w‖₁ + α (1 − ρ) ‖w‖² / 2, where ρ is `l1_ratio`.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit.numerics.least_squares import solve_lower, solve_upper
from streamfit.numerics.vectors import (
    add_multiple,
    allocate_matrix,
    copy_into,
    create_filled,
    dot,
    fill_vector,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Indices, Matrix, Vector

# Criteria that select a point on the path. FIXED takes the given penalty, and RELAXED_BIC scores
# each active set by its unpenalized refit.
CRITERION_COUNT = 4
FIXED, GCV, BIC, RELAXED_BIC = range(CRITERION_COUNT)

# Rounding guard: a term is collinear with the active terms if they leave less than this fraction
# of its variance unexplained.
_COLLINEARITY_THRESHOLD = 1e-11
# Rounding guard: keeps the criterion finite for a perfect or a saturated fit.
_MIN_LOG_ARGUMENT = 1e-14
# The elastic net's geometric grid of α. Its last value is 2⁻¹⁵ of its first.
_ALPHA_GRID_SIZE = 16
_ALPHA_GRID_RATIO = 0.5
# The grid starts at 1 / `l1_ratio`, where all weights are 0. This keeps that finite for a ridge.
_MIN_L1_RATIO = 1e-2


class Moments(NamedTuple):
    """Weighted moments of the features and then the target."""

    correlations: Matrix
    means: Vector
    sds: Vector
    # Kish's effective sample size, (Σw)² / Σw².
    effective_row_count: float


class Solution(NamedTuple):
    weights: Vector
    alpha: float
    # The criterion's value: lower is better.
    cost: float


@kernel
def compute_moments(gram: Matrix, row_count: float) -> Moments:
    """Return the moments from a Gram matrix whose first row and column belong to the constant."""
    m, weight_sum = len(gram) - 1, gram[0, 0]
    correlations, means, sds = allocate_matrix(m, m), create_filled(m, 0.0), create_filled(m, 0.0)
    for j in range(m):
        means[j] = gram[0, j + 1] / weight_sum
        variance = gram[j + 1, j + 1] / weight_sum - means[j] ** 2
        sds[j] = math.sqrt(variance) if variance > _COLLINEARITY_THRESHOLD * means[j] ** 2 else 0.0
    for j in range(m):
        for k in range(m):
            covariance = gram[j + 1, k + 1] / weight_sum - means[j] * means[k]
            correlations[j, k] = covariance / (sds[j] * sds[k]) if sds[j] * sds[k] > 0.0 else 0.0
    return Moments(correlations, means, sds, row_count)


@kernel
def compute_criterion(
    criterion: int, unexplained: float, degrees_of_freedom: float, moments: Moments
) -> float:
    """Return GCV or the extended BIC, as n log(`unexplained`) plus a complexity penalty.

    `unexplained` is the residual variance as a fraction of the target's variance.
    """
    n, p = moments.effective_row_count, len(moments.means) - 1
    deviance = n * math.log(max(unexplained, _MIN_LOG_ARGUMENT))
    if criterion == GCV:
        return deviance - 2.0 * n * math.log(
            max(1.0 - (degrees_of_freedom + 1.0) / n, _MIN_LOG_ARGUMENT)
        )
    # The extended BIC penalizes more for many candidate terms, or few residual degrees of freedom.
    term_penalty = math.log(n) + 2.0 * math.log(max(p / math.sqrt(n), 1.0))
    return deviance + term_penalty * degrees_of_freedom * (n + 1.0) / max(
        n - degrees_of_freedom / 2.0, 1.0
    )


@kernel
def _extend_cholesky(lower: Matrix, gram: Matrix, active: Indices, size: int, ridge: float) -> bool:
    """Extend the Cholesky factor by term `active[size]`. Return False if it is collinear."""
    factor_row, j = lower[size], active[size]
    for k in range(size):
        factor_row[k] = gram[j, active[k]]
    solve_lower(lower, factor_row, size)
    pivot = gram[j, j] + ridge - dot(factor_row, factor_row, size)
    factor_row[size] = math.sqrt(max(pivot, _COLLINEARITY_THRESHOLD))
    return bool(pivot > _COLLINEARITY_THRESHOLD)


@kernel
def _find_next_knot(
    correlations: Vector, slopes: Vector, is_excluded: Vector, penalty: float, step: float
) -> tuple[float, int]:
    """Return the decrease in `penalty`, at most `step`, at which an inactive term enters.

    Term j enters when |cⱼ − γ aⱼ| = penalty − γ, for c = `correlations` (with the residual) and a =
    `slopes`. The second result is that term, or -1.
    """
    entering = -1
    for j in range(len(correlations)):
        for sign in (1.0, -1.0):
            relative_slope = 1.0 - sign * slopes[j]
            if not is_excluded[j] and relative_slope > _COLLINEARITY_THRESHOLD:
                distance = max(penalty - sign * correlations[j], 0.0) / relative_slope
                if distance < step:
                    step, entering = distance, j
    return step, entering


@kernel
def solve_lars(
    moments: Moments, ridge: float, min_penalty: float, criterion: int, max_terms: int
) -> Solution:
    """Follow the lasso path to the L1 penalty `min_penalty` or to `max_terms` active terms.

    Return the knot that minimizes `criterion`, or the last one for `FIXED`. This is least angle
    regression with the lasso modification (Efron, Hastie, Johnstone and Tibshirani, 2004).
    """
    gram, p = moments.correlations, len(moments.means) - 1
    w, best_weights = create_filled(p, 0.0), create_filled(p, 0.0)
    correlations, slopes = create_filled(p, 0.0), create_filled(p, 0.0)
    # 1 for a term that cannot enter, because it is active or collinear with the active terms.
    is_excluded = create_filled(p, 0.0)
    direction, lower = create_filled(p, 0.0), allocate_matrix(p, p)
    active, size = np.empty(p + 1, np.int64), 0
    copy_into(correlations, gram[p], p)
    penalty = min_penalty
    for j in range(p):
        penalty = max(penalty, abs(correlations[j]))
    best_penalty, best_cost = penalty, compute_criterion(criterion, 1.0, 0.0, moments)
    entering = _find_next_knot(correlations, slopes, is_excluded, penalty, penalty - min_penalty)[1]
    for _ in range(8 * p + 8):
        if entering >= 0:
            if size >= max_terms:
                break
            active[size], is_excluded[entering] = entering, 1.0
            size += _extend_cholesky(lower, gram, active, size, ridge)
        _compute_equiangular_direction(
            lower, gram, active[:size], correlations, ridge, direction, slopes
        )
        step, entering = _find_next_knot(
            correlations, slopes, is_excluded, penalty, penalty - min_penalty
        )
        leaving = -1
        for k in range(size):
            if 0.0 < -w[active[k]] / direction[k] < step:
                step, entering, leaving = -w[active[k]] / direction[k], -1, k
        for k in range(size):
            w[active[k]] = 0.0 if k == leaving else w[active[k]] + step * direction[k]
        add_multiple(correlations, -step, slopes, p)
        penalty -= step
        if leaving >= 0:
            size = _remove_active_term(lower, gram, active, size, leaving, ridge, is_excluded)
        unexplained = 1.0 - dot(w, gram[p], p) - dot(w, correlations, p)
        if criterion == RELAXED_BIC:
            unexplained = _compute_refit_unexplained_fraction(
                lower, gram[p], active[:size], direction
            )
        cost = compute_criterion(criterion, unexplained, size, moments)
        if criterion == FIXED or cost < best_cost:
            best_penalty, best_cost = penalty, cost
            copy_into(best_weights, w, p)
        if entering < 0 and leaving < 0:
            break
    return Solution(best_weights, best_penalty, best_cost)


@kernel
def _compute_equiangular_direction(
    lower: Matrix,
    gram: Matrix,
    active: Indices,
    correlations: Vector,
    ridge: float,
    direction: Vector,
    slopes: Vector,
) -> None:
    """Solve (G_AA + ridge I) `direction` = sign(c_A), for the active set A.

    Along that direction, each term's correlation c with the residual decreases at its `slopes`
    entry.
    """
    size = len(active)
    for k in range(size):
        direction[k] = math.copysign(1.0, correlations[active[k]])
    solve_lower(lower, direction, size)
    solve_upper(lower, direction, size)
    fill_vector(slopes, 0.0)
    for k in range(size):
        add_multiple(slopes, direction[k], gram[active[k]], len(slopes))
        slopes[active[k]] += ridge * direction[k]


@kernel
def _remove_active_term(
    lower: Matrix,
    gram: Matrix,
    active: Indices,
    size: int,
    k: int,
    ridge: float,
    is_excluded: Vector,
) -> int:
    """Remove `active[k]`, refactor the terms after it, and return the new size."""
    is_excluded[active[k]] = 0.0
    for index in range(k, size - 1):
        active[index] = active[index + 1]
        _extend_cholesky(lower, gram, active, index, ridge)
    return size - 1


@kernel
def _compute_refit_unexplained_fraction(
    lower: Matrix, target_correlations: Vector, active: Indices, work: Vector
) -> float:
    """Return 1 − R² of the least-squares fit on the active terms."""
    for k in range(len(active)):
        work[k] = target_correlations[active[k]]
    solve_lower(lower, work, len(active))
    return 1.0 - dot(work, work, len(active))


@kernel
def _compute_elastic_net_criterion(
    moments: Moments, w: Vector, ridge: float, criterion: int
) -> float:
    """Return the criterion, with the degrees of freedom tr(I − ridge (G_AA + ridge I)⁻¹)."""
    gram, p = moments.correlations, len(w)
    active, lower, size = np.empty(p + 1, np.int64), allocate_matrix(p, p), 0
    unexplained, degrees_of_freedom, column = 1.0, 0.0, create_filled(p, 0.0)
    for j in range(p):
        if w[j] != 0.0:
            active[size] = j
            size += _extend_cholesky(lower, gram, active, size, ridge)
            unexplained += w[j] * (dot(gram[j], w, p) - 2.0 * gram[p, j])
    for k in range(size):
        fill_vector(column, 0.0)
        column[k] = 1.0
        solve_lower(lower, column, size)
        degrees_of_freedom += 1.0 - ridge * dot(column, column, size)
    return compute_criterion(criterion, unexplained, degrees_of_freedom, moments)


@kernel
def solve_elastic_net(
    moments: Moments, alpha: float, l1_ratio: float, criterion: int, max_terms: int
) -> Solution:
    """Return the fit at `alpha` if `criterion` is `FIXED`, and otherwise at the best α."""
    p = len(moments.means) - 1
    if l1_ratio == 1.0:
        return solve_lars(moments, 0.0, alpha if criterion == FIXED else 0.0, criterion, max_terms)
    best = Solution(create_filled(p, 0.0), alpha, math.inf)
    if criterion != FIXED:
        alpha = 1.0 / max(l1_ratio, _MIN_L1_RATIO)
    for _ in range(1 if criterion == FIXED else _ALPHA_GRID_SIZE):
        ridge = alpha * (1.0 - l1_ratio)
        w = solve_lars(moments, ridge, alpha * l1_ratio, FIXED, p).weights
        cost = _compute_elastic_net_criterion(moments, w, ridge, criterion)
        if cost < best.cost:
            best = Solution(w, alpha, cost)
        alpha *= _ALPHA_GRID_RATIO
    return best
