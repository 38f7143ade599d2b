"""A search for the least trimmed squares (LTS) subset that excludes a cluster of leverage points.

A random elemental subset avoids a fraction ε of the rows with probability (1 − ε)ᵈ, and one
leverage point in a start attracts its fit. The starts here are deterministic, as in DetMCD (Hubert,
Rousseeuw and Verdonck, 2012). Each is the half of the rows on one side of a projection:

| Projection | Separates |
|---|---|
| The leverage, upper half only | A tight cluster in any direction |
| The most bimodal variable | A cluster that is displaced along one variable |
| The first principal axes of the correlation matrix | A cluster that is displaced along many |

The k rows of a tight cluster are replicates of one point, and each has a leverage near 1 / k. With
a few rows for each coefficient, a plane through that point can have the smallest LTS objective. So
rows of unusually low leverage also get a lower weight in the search.
"""

import math

from streamfit.numerics.least_squares import (
    compute_gram,
    compute_leverages,
    compute_residuals,
    factor_cholesky,
)
from streamfit.numerics.order_statistics import select_rank
from streamfit.numerics.vectors import (
    add_multiple,
    allocate_matrix,
    compute_sum,
    copy_into,
    copy_vector,
    create_filled,
    dot,
    multiply_vectors,
    scale_vector,
    weighted_dot,
)
from streamfit.robust.lts import (
    LTSProblem,
    compute_outlyingness,
    compute_subset_size,
    concentrate_subset,
    mark_one_side,
    run_concentration_step,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# The constants of this module are tuned on benchmarks/accuracy/leverage.py.
_PRINCIPAL_AXIS_COUNT = 2
_POWER_ITERATION_COUNT = 8
# Standardized values are clipped to this magnitude, so that spikes do not determine a projection.
_MAX_PROJECTED_SD = 6.0
# A row has its full weight from this fraction of the median leverage.
_FULL_WEIGHT_LEVERAGE_RATIO = 0.5
# A start is first concentrated to this fraction of its excess rows, to drop its vertical outliers.
_START_RETENTION_FRACTION = 0.7


@kernel
def exclude_clusters(problem: LTSProblem, subset: Vector) -> None:
    """Replace an LTS `subset` in place if a start that avoids a cluster leads to a better one."""
    n, outlyingness = len(subset), compute_outlyingness(problem.batch)
    clipped = _clip_and_standardize(problem)
    gram = compute_gram(clipped, problem.weights)
    leverages = compute_leverages(clipped, factor_cholesky(gram, 0.0))
    weights = _downweight_replicates(problem.weights, leverages)
    search = LTSProblem(problem.batch, weights, problem.metric, problem.ridge)
    size, half_weight = compute_subset_size(search), compute_sum(problem.weights) / 2.0
    best, candidate = copy_vector(subset), copy_vector(subset)
    best_objective = run_concentration_step(search, outlyingness, size, best)
    projections, has_improved = leverages, False
    for start in range(3 + 2 * min(_PRINCIPAL_AXIS_COUNT, len(gram) - 2)):
        if start == 1:
            copy_into(projections, clipped[_find_bimodal_variable(clipped, problem.weights)], n)
        elif start % 2 == 1:
            compute_residuals(clipped, _extract_principal_axis(gram), projections)
        sign = 1.0 if start % 2 == 1 else -1.0
        mark_one_side(projections, sign, problem.weights, half_weight, candidate)
        _trim_start(problem, outlyingness, half_weight, candidate)
        objective = run_concentration_step(search, outlyingness, size, candidate)
        objective = run_concentration_step(search, outlyingness, size, candidate)
        if objective < best_objective:
            best_objective, has_improved = objective, True
            copy_into(best, candidate, n)
    if has_improved:
        concentrate_subset(search, outlyingness, size, best, best_objective)
        copy_into(subset, best, n)


@kernel
def _clip_and_standardize(problem: LTSProblem) -> Matrix:
    """Return the clipped batch, with a weighted mean of 0 and variance of 1 for each variable."""
    (m, n), weights = problem.batch.shape, problem.weights
    clipped, total_weight = allocate_matrix(m, n), compute_sum(weights)
    for j in range(m):
        variable = clipped[j]
        for i in range(n):
            variable[i] = min(max(problem.batch[j, i], -_MAX_PROJECTED_SD), _MAX_PROJECTED_SD)
        if j > 0:
            add_multiple(variable, -dot(variable, weights, n) / total_weight, clipped[0], n)
            variance = weighted_dot(variable, variable, weights, n) / total_weight
            scale_vector(variable, 1.0 / math.sqrt(variance) if variance > 0.0 else 0.0, n)
    return clipped


@kernel
def _downweight_replicates(weights: Vector, leverages: Vector) -> Vector:
    limit = _FULL_WEIGHT_LEVERAGE_RATIO * select_rank(copy_vector(leverages), len(weights) // 2)
    reduced = copy_vector(weights)
    for i in range(len(weights)):
        reduced[i] *= min(leverages[i] / limit, 1.0)
    return reduced


@kernel
def _find_bimodal_variable(clipped: Matrix, weights: Vector) -> int:
    """Return the variable with the smallest kurtosis − skewness², among those of many values.

    That difference is at least 1, with equality for a two-point distribution (Pearson, 1916). An
    indicator column attains it, but its two groups both belong to the fit.
    """
    (m, n), total_weight = clipped.shape, compute_sum(weights)
    best_index, best_difference = m - 1, math.inf
    for j in range(1, m):
        squares = multiply_vectors(clipped[j], clipped[j])
        kurtosis = weighted_dot(squares, squares, weights, n) / total_weight
        difference = kurtosis - (weighted_dot(squares, clipped[j], weights, n) / total_weight) ** 2
        if 1.0 + 1e-6 < difference < best_difference:
            best_index, best_difference = j, difference
    return int(best_index)


@kernel
def _extract_principal_axis(gram: Matrix) -> Vector:
    """Return the first eigenvector of `gram` by power iteration, and deflate `gram` by it."""
    m, start_index, max_norm, eigenvalue = len(gram), 1, 0.0, 0.0
    for j in range(1, m):
        norm = dot(gram[j], gram[j], m)
        if norm > max_norm:
            start_index, max_norm = j, norm
    axis, product = copy_vector(gram[start_index]), create_filled(m, 0.0)
    for _ in range(_POWER_ITERATION_COUNT):
        for j in range(1, m):
            product[j] = dot(gram[j], axis, m)
        eigenvalue = math.sqrt(dot(product, product, m))
        for j in range(m):
            axis[j] = product[j] / eigenvalue if eigenvalue > 0.0 else 0.0
    for j in range(1, m):
        add_multiple(gram[j], -eigenvalue * axis[j], axis, m)
    return axis


@kernel
def _trim_start(problem: LTSProblem, outlyingness: Vector, size: float, start: Vector) -> None:
    """Run a concentration step on a `start` of weight `size`, with no row from outside it."""
    barriers, m = copy_vector(outlyingness), len(problem.batch)
    for i in range(len(start)):
        barriers[i] = barriers[i] if start[i] else math.inf
    trimmed_size = min(m + _START_RETENTION_FRACTION * (size - m), size)
    run_concentration_step(problem, barriers, trimmed_size, start)
