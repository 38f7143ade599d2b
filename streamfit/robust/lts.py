"""Least trimmed squares (LTS) on a standardized batch, by concentration steps.

The method is FAST-LTS (Rousseeuw and Van Driessen, 2006), with weights: a row of weight w ≤ 1
counts as w rows, in every fit and in the size of a subset. A subset is an indicator vector. An
empty `metric` selects regression, and any other an orthogonal fit under that metric.
"""

import math
from typing import NamedTuple

from streamfit.numerics.least_squares import (
    compute_gram,
    compute_minor_component,
    compute_residuals,
    factor_cholesky,
    solve_regression,
)
from streamfit.numerics.order_statistics import select_by_weight, select_rank
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import (
    compute_sum,
    copy_into,
    copy_vector,
    create_filled,
    fill_vector,
    multiply_vectors,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# Concentration stops after this many steps, or when the objective retains this fraction of its
# value. Tuned on benchmarks/accuracy/regression.py.
_MAX_CONCENTRATION_STEPS = 10
_CONVERGENCE_RATIO = 0.98
# Derived: the initial subset, the most central rows, and the two one-sided subsets.
_DETERMINISTIC_START_COUNT = 4
# A search with fewer random starts also omits the one-sided subsets, for speed. Tuned on
# benchmarks/speed/regression.py.
_MIN_STARTS_FOR_ONE_SIDED = 2
# A search with this many random starts iterates each to convergence, if its objective is within
# this ratio of the best. Tuned on benchmarks/accuracy/papers.py.
_MIN_STARTS_FOR_REFINEMENT = 20
_REFINEMENT_OBJECTIVE_RATIO = 1.5
# A row with a larger standardized value is excluded from the subset, because it could fit itself
# exactly by driving a weight to 0. Tuned on benchmarks/accuracy/regression.py.
MAX_OUTLYINGNESS_SD = 1e3


class LTSProblem(NamedTuple):
    batch: Matrix
    # In (0, 1].
    weights: Vector
    metric: Vector
    ridge: float


@kernel
def normalize_weights(sample_weights: Vector, m: int) -> Vector:
    """Return the weights of an `LTSProblem` with `m` variables: the 2 m largest become 1.

    Otherwise a few rows could be the majority, and any plane through them an exact fit.
    """
    n, weights = len(sample_weights), copy_vector(sample_weights)
    limit = select_rank(weights, max(n - 2 * m, 0))
    for i in range(n):
        weights[i] = sample_weights[i] / limit if sample_weights[i] < limit else 1.0
    return weights


@kernel
def compute_subset_size(problem: LTSProblem) -> float:
    """Return h = ⌊(n + m) / 2⌋ for the total weight n, which maximizes the breakdown point."""
    return (compute_sum(problem.weights) + len(problem.batch)) // 2.0


@kernel
def fit_subset(problem: LTSProblem, subset: Vector, residuals: Vector) -> Matrix:
    """Fit the rows of `subset` and write every row's residual. Return the Cholesky factor."""
    weights = multiply_vectors(subset, problem.weights)
    lower = factor_cholesky(compute_gram(problem.batch, weights), problem.ridge)
    plane = (
        compute_minor_component(lower, problem.metric)
        if len(problem.metric)
        else solve_regression(lower)
    )
    compute_residuals(problem.batch, plane, residuals)
    return lower


@kernel
def mark_lowest(values: Vector, weights: Vector, size: float, subset: Vector) -> float:
    """Mark the lowest values, up to a total weight of `size`. Return their weighted sum.

    The last row that is marked enters the sum only with the weight that completes `size`.
    """
    n = len(values)
    copy_into(subset, values, n)
    bound = select_by_weight(subset, copy_vector(weights), size)
    remaining_weight, total = size, 0.0
    for i in range(n):
        is_lower = values[i] < bound
        subset[i] = is_lower
        remaining_weight -= weights[i] if is_lower else 0.0
        total += weights[i] * values[i] if is_lower else 0.0
    total += remaining_weight * bound
    for i in range(n - 1, -1, -1):
        if values[i] == bound and remaining_weight > 0.0:
            subset[i], remaining_weight = 1.0, remaining_weight - weights[i]
    return total


@kernel
def mark_one_side(
    projections: Vector, sign: float, weights: Vector, size: float, subset: Vector
) -> None:
    """Mark the lowest `projections` if `sign` is 1, and the highest if it is −1."""
    signs = create_filled(len(subset), sign)
    mark_lowest(multiply_vectors(projections, signs), weights, size, subset)


@kernel
def compute_outlyingness(batch: Matrix) -> Vector:
    """Return each row's largest absolute standardized value."""
    m, n = batch.shape
    largest = create_filled(n, 0.0)
    for j in range(1, m):
        for i in range(n):
            largest[i] = max(largest[i], abs(batch[j, i]))
    return largest


@kernel
def run_concentration_step(
    problem: LTSProblem, outlyingness: Vector, size: float, subset: Vector
) -> float:
    """Fit `subset`, replace it by the `size` smallest residuals, and return the LTS objective."""
    residuals = create_filled(len(subset), 0.0)
    fit_subset(problem, subset, residuals)
    for i in range(len(subset)):
        if outlyingness[i] > MAX_OUTLYINGNESS_SD:
            residuals[i] = max(abs(residuals[i]), outlyingness[i])
    return mark_lowest(multiply_vectors(residuals, residuals), problem.weights, size, subset)


@kernel
def find_lts_subset(
    problem: LTSProblem,
    size: float,
    initial_subset: Vector,
    random_start_count: int,
    generator: LehmerGenerator,
) -> Vector:
    """Return the subset of total weight `size` with the smallest residual sum of squares found.

    The starts are the smallest residuals of the fit of `initial_subset`, the most central rows, the
    rows on either side of that fit, and `random_start_count` random elemental subsets.
    """
    m, n = problem.batch.shape
    outlyingness = compute_outlyingness(problem.batch)
    subset = copy_vector(initial_subset)
    best = copy_vector(initial_subset)
    best_objective = math.inf
    residuals = create_filled(n, 0.0)
    fit_subset(problem, initial_subset, residuals)
    for start in range(_DETERMINISTIC_START_COUNT + random_start_count):
        if start == 0:
            mark_lowest(multiply_vectors(residuals, residuals), problem.weights, size, subset)
        elif start == 1:
            mark_lowest(outlyingness, problem.weights, size, subset)
        elif start < _DETERMINISTIC_START_COUNT:
            if random_start_count < _MIN_STARTS_FOR_ONE_SIDED:
                continue
            mark_one_side(residuals, 1.0 if start == 2 else -1.0, problem.weights, size, subset)
        else:
            _draw_subset(min(m - 1, int(size)), generator, subset)
            run_concentration_step(problem, outlyingness, size, subset)
        objective = run_concentration_step(problem, outlyingness, size, subset)
        if (
            random_start_count >= _MIN_STARTS_FOR_REFINEMENT
            and objective < _REFINEMENT_OBJECTIVE_RATIO * best_objective
        ):
            objective = concentrate_subset(problem, outlyingness, size, subset, objective)
        if objective < best_objective:
            best_objective = objective
            copy_into(best, subset, n)
    concentrate_subset(problem, outlyingness, size, best, best_objective)
    return best


@kernel
def _draw_subset(size: int, generator: LehmerGenerator, subset: Vector) -> None:
    """Mark `size` random rows, by Floyd's sampling algorithm."""
    fill_vector(subset, 0.0)
    for i in range(len(subset) - size, len(subset)):
        index = generator.draw_integer(i + 1)
        subset[i if subset[index] else index] = 1.0


@kernel
def concentrate_subset(
    problem: LTSProblem, outlyingness: Vector, size: float, subset: Vector, objective: float
) -> float:
    """Run concentration steps until `objective` stops decreasing, and return its last value."""
    for _ in range(_MAX_CONCENTRATION_STEPS):
        previous_objective = objective
        objective = run_concentration_step(problem, outlyingness, size, subset)
        if objective >= _CONVERGENCE_RATIO * previous_objective:
            break
    return objective
