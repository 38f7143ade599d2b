"""Jacobi's eigenvalue method, and the choice of the number of minor components."""

import math

from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix

# Eigenvalues below this fraction of the largest are rounding errors.
MIN_EIGENVALUE_RATIO = 1e-14
MIN_VARIANCE = 1e-280
# An off-diagonal entry below this fraction of its diagonal entries' geometric mean is zero.
_MIN_CORRELATION = 1e-9
# Convergence is quadratic, and takes fewer passes than this in practice.
_MAX_PASSES = 12
# The minor subspace ends at the lowest gap of the logarithmic spectrum that is this fraction of
# the widest. A current choice is kept within the margin. Tuned on benchmarks/accuracy/subspace.py.
_MIN_GAP_RATIO = 0.6
_GAP_RATIO_MARGIN = 0.1


@kernel
def _rotate_rows(matrix: Matrix, i: int, j: int, cosine: float, sine: float) -> None:
    first, second = matrix[i], matrix[j]
    for m in range(len(first)):
        a, b = first[m], second[m]
        first[m], second[m] = cosine * a - sine * b, sine * a + cosine * b


@kernel
def rotate_pivot(covariance: Matrix, basis: Matrix, pivot: int) -> int:
    """Apply a Jacobi rotation between `pivot` and each other axis, in O(d²). Return their number.

    `covariance` is in the coordinates of the rows of `basis`. Each rotation zeroes one entry, and
    puts the smaller variance first (Golub and Van Loan, section 8.5).
    """
    rotation_count = 0
    for other in range(len(basis)):
        i, j = min(pivot, other), max(pivot, other)
        a, b, c = covariance[i, i], covariance[j, j], covariance[i, j]
        min_entry = _MIN_CORRELATION * math.sqrt(abs(a)) * math.sqrt(abs(b))
        if i == j or (a <= b and abs(c) <= min_entry):
            continue
        tangent = 0.0
        if c != 0.0:
            ratio = (b - a) / (2.0 * c)
            tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.hypot(1.0, ratio))
        cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
        sine, a, b = tangent * cosine, a - tangent * c, b + tangent * c
        if a > b:
            cosine, sine, a, b = -sine, cosine, b, a
        _rotate_rows(basis, i, j, cosine, sine)
        _rotate_rows(covariance, i, j, cosine, sine)
        covariance[i, i], covariance[j, j], covariance[i, j], covariance[j, i] = a, b, 0.0, 0.0
        for m in range(len(basis)):
            covariance[m, i], covariance[m, j] = covariance[i, m], covariance[j, m]
        rotation_count += 1
    return rotation_count


@kernel
def diagonalize_covariance(covariance: Matrix, basis: Matrix) -> None:
    """Rotate `basis` to the eigenvectors, in ascending order of eigenvalue."""
    for _ in range(_MAX_PASSES):
        rotation_count = 0
        for pivot in range(len(basis)):
            rotation_count += rotate_pivot(covariance, basis, pivot)
        if not rotation_count:
            break


@kernel
def compute_log_eigenvalue(covariance: Matrix, index: int) -> float:
    last = len(covariance) - 1
    floor = max(MIN_EIGENVALUE_RATIO * covariance[last, last], MIN_VARIANCE)
    return math.log(max(covariance[index, index], floor))


@kernel
def _compute_gap(covariance: Matrix, count: int) -> float:
    return compute_log_eigenvalue(covariance, count) - compute_log_eigenvalue(covariance, count - 1)


@kernel
def compute_eigenvalue_sum(covariance: Matrix, count: int) -> float:
    """Return the sum of the `count` smallest eigenvalues."""
    total = 0.0
    for m in range(count):
        total += covariance[m, m]
    return total


@kernel
def select_component_count(covariance: Matrix, current_count: int, constant_count: int) -> int:
    """Return the number of eigenvalues below the lowest wide gap. `current_count` may be 0.

    The gap above the zero eigenvalues of constant columns would hide the relations of the others.
    """
    size, max_gap = len(covariance), 0.0
    first = constant_count + 1 if constant_count + 1 < size else 1
    for count in range(first, size):
        max_gap = max(max_gap, _compute_gap(covariance, count))
    for count in range(first, size):
        ratio = _MIN_GAP_RATIO
        if current_count:
            ratio += -_GAP_RATIO_MARGIN if count == current_count else _GAP_RATIO_MARGIN
        if _compute_gap(covariance, count) >= ratio * max_gap:
            return count
    return 1
