"""A high-breakdown fit of an affine subspace to a few rows: least trimmed orthogonal squares.

It alternates between the principal axes of a subset and the rows nearest to its subspace (Maronna,
Principal components and orthogonal regression based on robust scales, Technometrics 47, 2005).
"""

import math
from typing import NamedTuple

from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import (
    add_multiple,
    allocate_matrix,
    compute_sum,
    copy_into,
    copy_vector,
    create_filled,
    dot,
    fill_vector,
)
from streamfit.robust.weights import compute_robust_weight
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector
from streamfit.subspace.kernels.minor_subspace.discrete_columns import (
    DiscreteColumns,
    bound_eigenvalues,
)
from streamfit.subspace.kernels.minor_subspace.spectrum import (
    MIN_EIGENVALUE_RATIO,
    MIN_VARIANCE,
    compute_eigenvalue_sum,
    compute_log_eigenvalue,
    diagonalize_covariance,
    select_component_count,
)
from streamfit.subspace.kernels.minor_subspace.subset_starts import (
    compute_centrality,
    compute_median_distances,
    compute_outlyingness,
    compute_quantile,
    whiten_rows,
)

# The fit uses this fraction of the rows, so it tolerates 40% outliers.
KEPT_FRACTION = 0.6
# Rousseeuw and Van Driessen (1999) find that a few concentration steps rank the starts.
_CONCENTRATION_STEPS = 3
_REWEIGHTING_STEPS = 2
# The starts are all rows, and those that are nearest the median, least outlying or least central.
_ALL_ROWS_START, _MEDIAN_START, _OUTLYINGNESS_START, _CENTRALITY_START = range(4)
_FIXED_START_COUNT = 4
# Random subsets are free of outliers often enough only in a few dimensions.
_RANDOM_START_COUNT = 16
_MAX_RANDOM_START_FEATURES = 16


class SubspaceProblem(NamedTuple):
    rows: Matrix
    columns: DiscreteColumns
    # 0 selects the number of components from the spectrum.
    fixed_count: int


@kernel
def compute_chi_square_ratio(z_score: float, degrees_of_freedom: int) -> float:
    """Return the quantile of χ²/ν at a normal quantile (Wilson and Hilferty)."""
    variance = 2.0 / (9.0 * degrees_of_freedom)
    return (1.0 - variance + z_score * math.sqrt(variance)) ** 3


@kernel
def compute_z_score(chi_square_ratio: float, degrees_of_freedom: int) -> float:
    """The inverse of `compute_chi_square_ratio`."""
    variance = 2.0 / (9.0 * degrees_of_freedom)
    return float(chi_square_ratio ** (1 / 3) - 1.0 + variance) / math.sqrt(variance)


@kernel
def compute_distances(rows: Matrix, center: Vector, components: Matrix, distances: Vector) -> None:
    """Compute each row's squared distance from the subspace that is normal to `components`."""
    size, deviation = len(center), copy_vector(center)
    for i in range(len(rows)):
        for j in range(size):
            deviation[j] = rows[i, j] - center[j]
        distances[i] = 0.0
        for m in range(len(components)):
            distances[i] += dot(components[m], deviation, size) ** 2


@kernel
def _fit_axes(
    problem: SubspaceProblem, weights: Vector, center: Vector, basis: Matrix, spectrum: Matrix
) -> int:
    """Compute the weighted mean, and the eigenvectors and diagonal form of the covariance.

    Return the number of minor components.
    """
    rows, size, weight_sum = problem.rows, len(center), compute_sum(weights)
    fill_vector(center, 0.0)
    for i in range(len(rows)):
        add_multiple(center, weights[i] / weight_sum, rows[i], size)
    for j in range(size):
        fill_vector(spectrum[j], 0.0)
        fill_vector(basis[j], 0.0)
        basis[j, j] = 1.0
    deviation = copy_vector(center)
    for i in range(len(rows)):
        for j in range(size):
            deviation[j] = rows[i, j] - center[j]
        for j in range(size if weights[i] else 0):
            add_multiple(spectrum[j], weights[i] / weight_sum * deviation[j], deviation, size)
    columns = problem.columns
    for j in range(size):
        spectrum[j, j] = max(spectrum[j, j], columns.min_variances[j])
    diagonalize_covariance(spectrum, basis)
    bound_eigenvalues(spectrum, basis, columns.steps)
    return problem.fixed_count or select_component_count(spectrum, 0, columns.constant_count)


@kernel
def _keep_nearest(distances: Vector, weights: Vector) -> None:
    limit = compute_quantile(distances, KEPT_FRACTION)
    for i in range(len(distances)):
        weights[i] = distances[i] <= limit


@kernel
def _select_start(
    rows: Matrix, whitened: Matrix, start: int, generator: LehmerGenerator, weights: Vector
) -> None:
    row_count, size = rows.shape
    fill_vector(weights, 1.0 if start == _ALL_ROWS_START else 0.0)
    if start >= _FIXED_START_COUNT:
        for _ in range(size + 2):
            weights[generator.draw_integer(row_count)] = 1.0
    elif start != _ALL_ROWS_START:
        ranks = create_filled(row_count, 0.0)
        if start == _MEDIAN_START:
            compute_median_distances(rows, ranks)
        elif start == _OUTLYINGNESS_START:
            compute_outlyingness(whitened, ranks)
        else:
            compute_centrality(whitened, ranks)
        _keep_nearest(ranks, weights)


@kernel
def _find_best_subset(problem: SubspaceProblem, generator: LehmerGenerator) -> Vector:
    """Return a weight of 0 or 1 for each row.

    Two starts can select different counts k, so they are compared by the product of their k
    smallest eigenvalues, for the larger k. The whole determinant would favor a subset that contains
    a tight cluster of outliers.
    """
    rows, (row_count, size) = problem.rows, problem.rows.shape
    center, distances = create_filled(size, 0.0), create_filled(row_count, 0.0)
    basis, spectrum = allocate_matrix(size, size), allocate_matrix(size, size)
    weights, best_weights = create_filled(row_count, 0.0), create_filled(row_count, 1.0)
    best_log_eigenvalues, best_count = create_filled(size, math.inf), 0
    count = _fit_axes(problem, best_weights, center, basis, spectrum)
    whitened = whiten_rows(rows, center, basis, spectrum)
    for start in range(
        _FIXED_START_COUNT + _RANDOM_START_COUNT * (size <= _MAX_RANDOM_START_FEATURES)
    ):
        _select_start(rows, whitened, start, generator, weights)
        for step in range(_CONCENTRATION_STEPS + 1):
            if step:
                compute_distances(rows, center, basis[:count], distances)
                _keep_nearest(distances, weights)
            count = _fit_axes(problem, weights, center, basis, spectrum)
        log_ratio = 0.0
        for j in range(max(count, best_count)):
            log_ratio += compute_log_eigenvalue(spectrum, j) - best_log_eigenvalues[j]
        if log_ratio < 0.0:
            best_count = count
            for j in range(size):
                best_log_eigenvalues[j] = compute_log_eigenvalue(spectrum, j)
            copy_into(best_weights, weights, row_count)
    return best_weights


@kernel
def fit_trimmed_subspace(
    problem: SubspaceProblem, sample_weights: Vector, generator: LehmerGenerator
) -> tuple[Vector, Matrix, Matrix, int, float]:
    """Return the center, basis, diagonal covariance, component count and number of inliers."""
    rows, (row_count, size) = problem.rows, problem.rows.shape
    center, distances = create_filled(size, 0.0), create_filled(row_count, 0.0)
    basis, spectrum = allocate_matrix(size, size), allocate_matrix(size, size)
    weights, count, inlier_count = _find_best_subset(problem, generator), 0, 0.0
    for step in range(_REWEIGHTING_STEPS + 1):
        if step:
            compute_distances(rows, center, basis[:count], distances)
            # The median residual is mostly in-sample, which lacks d − k degrees of freedom.
            scale = compute_quantile(distances, 0.5) / compute_chi_square_ratio(0.0, count)
            scale *= 1.0 + (size - count + 1) / (KEPT_FRACTION * row_count)
            # The eigenvalues are bounded below for quantized columns.
            scale = max(scale, compute_eigenvalue_sum(spectrum, count), MIN_VARIANCE)
            scale = max(scale, MIN_EIGENVALUE_RATIO * spectrum[size - 1, size - 1])
            inlier_count = 0.0
            for i in range(row_count):
                robust_weight = compute_robust_weight(compute_z_score(distances[i] / scale, count))
                weights[i] = robust_weight * sample_weights[i]
                inlier_count += robust_weight
        count = _fit_axes(problem, weights, center, basis, spectrum)
    return center, basis, spectrum, count, inlier_count
