"""Quantized and constant columns, on which a subset of the rows can fit a plane exactly."""

import math
from typing import NamedTuple

from streamfit.numerics.vectors import create_filled
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector
from streamfit.subspace.kernels.minor_subspace.spectrum import diagonalize_covariance
from streamfit.subspace.kernels.minor_subspace.subset_starts import compute_quantile

# A column enters an axis from this fraction of the mean squared loading. Smaller loadings are
# estimation errors. Tuned on river's Shuttle data.
_MIN_SQUARED_LOADING_RATIO = 0.1
# Derived: a subset that keeps half of the rows off a column's mode keeps about half its variance.
_MIN_VARIANCE_RATIO = 0.5


class DiscreteColumns(NamedTuple):
    # The quantization steps, with 0 for a continuous column.
    steps: Vector
    # For a column with one value in half of the rows: a lower bound on its variance in a subset.
    # Otherwise the rows with that value would be the best subset.
    min_variances: Vector
    constant_count: int


@kernel
def _find_step_and_mode(values: Vector) -> tuple[float, float]:
    """Return the smallest difference between two values that both repeat, or 0, and the mode."""
    levels, level_count = create_filled(len(values), 0.0), 0
    step, mode, max_tie_count = math.inf, values[0], 0
    for i in range(len(values)):
        tie_count = 0
        for other in range(i):
            tie_count += values[other] == values[i]
        if tie_count > max_tie_count:
            mode, max_tie_count = values[i], tie_count
        if tie_count == 1:
            for level in range(level_count):
                step = min(step, abs(levels[level] - values[i]))
            levels[level_count] = values[i]
            level_count += 1
    return step if level_count > 1 else 0.0, mode


@kernel
def describe_columns(rows: Matrix) -> DiscreteColumns:
    row_count, size = rows.shape
    steps, min_variances = create_filled(size, 0.0), create_filled(size, 0.0)
    column, constant_count = create_filled(row_count, 0.0), 0
    for j in range(size):
        for i in range(row_count):
            column[i] = rows[i, j]
        steps[j], mode = _find_step_and_mode(column)
        other_count = 0
        for i in range(row_count):
            column[other_count] = (rows[i, j] - mode) ** 2
            other_count += rows[i, j] != mode
        constant_count += other_count == 0
        if 0 < 2 * other_count <= row_count:
            fraction = other_count / row_count
            variance = fraction * (1.0 - fraction) * compute_quantile(column[:other_count], 0.5)
            min_variances[j] = _MIN_VARIANCE_RATIO * variance
    return DiscreteColumns(steps, min_variances, constant_count)


@kernel
def bound_eigenvalues(spectrum: Matrix, basis: Matrix, steps: Vector) -> None:
    """Raise each eigenvalue to (δ / 2)², and sort the axes again.

    δ = min |vⱼ| stepⱼ, over the columns that enter the axis v, is the spacing of the distances
    along v. A relation that is exact in most rows would otherwise reject its own rounding errors.
    """
    for m in range(len(basis)):
        axis, spacing = basis[m], math.inf
        for j in range(len(axis)):
            if len(axis) * axis[j] ** 2 >= _MIN_SQUARED_LOADING_RATIO:
                spacing = min(spacing, abs(axis[j]) * steps[j])
        spectrum[m, m] = max(spectrum[m, m], (spacing / 2.0) ** 2)
    diagonalize_covariance(spectrum, basis)
