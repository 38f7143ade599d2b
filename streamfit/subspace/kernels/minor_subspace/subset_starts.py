"""Measures that rank the rows of a window. Each gives a starting subset for the trimmed fit."""

import math

from streamfit.numerics.order_statistics import compute_median_and_sd, select_rank
from streamfit.numerics.vectors import allocate_matrix, copy_vector, create_filled, dot, fill_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector
from streamfit.subspace.kernels.minor_subspace.spectrum import compute_log_eigenvalue


@kernel
def compute_quantile(values: Vector, fraction: float) -> float:
    return select_rank(copy_vector(values), int(fraction * len(values)))


@kernel
def compute_column_medians(rows: Matrix, medians: Vector) -> None:
    column = create_filled(len(rows), 0.0)
    for j in range(len(medians)):
        for i in range(len(rows)):
            column[i] = rows[i, j]
        medians[j] = compute_quantile(column, 0.5)


@kernel
def compute_median_distances(rows: Matrix, distances: Vector) -> None:
    medians = create_filled(rows.shape[1], 0.0)
    compute_column_medians(rows, medians)
    for i in range(len(rows)):
        distances[i] = 0.0
        for j in range(len(medians)):
            distances[i] += (rows[i, j] - medians[j]) ** 2


@kernel
def whiten_rows(rows: Matrix, center: Vector, basis: Matrix, spectrum: Matrix) -> Matrix:
    row_count, size = rows.shape
    whitened = allocate_matrix(row_count, size)
    for m in range(size):
        offset = dot(basis[m], center, size)
        inverse_sd = math.exp(-0.5 * compute_log_eigenvalue(spectrum, m))
        for i in range(row_count):
            whitened[i, m] = (dot(basis[m], rows[i], size) - offset) * inverse_sd
    return whitened


@kernel
def compute_outlyingness(whitened: Matrix, outlyingness: Vector) -> None:
    """Compute the Stahel-Donoho outlyingness, along the direction of each whitened row."""
    row_count, size = whitened.shape
    projections = create_filled(row_count, 0.0)
    fill_vector(outlyingness, 0.0)
    for direction in range(row_count):
        for i in range(row_count):
            projections[i] = dot(whitened[i], whitened[direction], size)
        median, sd = compute_median_and_sd(projections)
        for i in range(row_count if sd > 0.0 else 0):
            # A row is always extreme in its own direction.
            if i != direction:
                outlyingness[i] = max(outlyingness[i], abs(projections[i] - median) / sd)


@kernel
def compute_centrality(whitened: Matrix, centrality: Vector) -> None:
    """Compute each row's negated squared Mahalanobis distance.

    The n rows of a tight cluster are replicates of one point, with a leverage near 1 / n each. In
    many dimensions they are therefore the most central rows.
    """
    for i in range(len(whitened)):
        centrality[i] = -dot(whitened[i], whitened[i], whitened.shape[1])
