"""Weighted least squares on a batch, through its Gram matrix.

A batch is an m × n matrix of m variables and n observations. The first variable is the constant 1
and the last is the target. Each variable is contiguous, so that every loop vectorizes. A plane is a
coefficient vector v with residuals vᵀ·batch.
"""

import math

from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.vectors import (
    add_multiple,
    allocate_matrix,
    compute_sum,
    copy_into,
    create_filled,
    dot,
    fill_vector,
    scale_vector,
    weighted_dot,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# Numerical safeguard: standardized values are clipped to this magnitude, so no product overflows.
_MAX_STANDARDIZED_VALUE = 1e12
# Numerical safeguard: a variable with a smaller standard deviation is treated as constant.
_MIN_SD = 1e-150
# Standardization needs only an approximate scale, so medians use a subsample of this size. Tuned on
# benchmarks/speed/regression.py.
_MEDIAN_SAMPLE_ROWS = 61
# Numerical safeguard: relative diagonal loading, so that a duplicated or constant variable can be
# factored.
_RELATIVE_JITTER = 1e-13
# Steps of inverse iteration for the minor component. Tuned on benchmarks/accuracy/papers.py.
_INVERSE_ITERATION_COUNT = 12


@kernel
def standardize_batch(batch: Matrix, first_robust_index: int) -> tuple[Vector, Vector]:
    """Center and scale each variable in place. Return the centers and the scales.

    Variables from `first_robust_index` on use the median and the MAD. Earlier ones use the mean and
    the standard deviation.
    """
    m, n = batch.shape
    centers, scales = create_filled(m, 0.0), create_filled(m, 1.0)
    sample = create_filled(min(n, _MEDIAN_SAMPLE_ROWS), 0.0)
    for j in range(1, m):
        variable = batch[j]
        if j < first_robust_index:
            center, sd = _compute_mean_and_sd(variable)
        else:
            for i in range(len(sample)):
                sample[i] = variable[i * n // len(sample)]
            center, sd = compute_median_and_sd(sample)
            if sd == 0.0 and n > len(sample):
                center, sd = compute_median_and_sd(variable)
        reciprocal = 1.0 / sd if sd > _MIN_SD else 0.0
        for i in range(n):
            variable[i] = min(
                max((variable[i] - center) * reciprocal, -_MAX_STANDARDIZED_VALUE),
                _MAX_STANDARDIZED_VALUE,
            )
        centers[j], scales[j] = center, sd * (reciprocal > 0.0)
    return centers, scales


@kernel
def _compute_mean_and_sd(values: Vector) -> tuple[float, float]:
    mean, squared_deviation_sum = compute_sum(values) / len(values), 0.0
    for i in range(len(values)):
        squared_deviation_sum += (values[i] - mean) ** 2
    sd = math.sqrt(squared_deviation_sum / len(values))
    return mean, sd if sd > _RELATIVE_JITTER * abs(mean) else 0.0


@kernel
def compute_gram(batch: Matrix, weights: Vector) -> Matrix:
    """Return batch · diag(`weights`) · batchᵀ."""
    m, n = batch.shape
    gram = allocate_matrix(m, m)
    # 2 × 2 blocks need fewer than half of the loads. If m is odd, the last variable is repeated.
    for top in range(0, m, 2):
        for left in range(0, top + 1, 2):
            bottom, right = min(top + 1, m - 1), min(left + 1, m - 1)
            a, b, c, d = batch[top], batch[bottom], batch[left], batch[right]
            ac, ad, bc, bd = 0.0, 0.0, 0.0, 0.0
            for i in range(n):
                wa, wb = weights[i] * a[i], weights[i] * b[i]
                ac, ad, bc, bd = ac + wa * c[i], ad + wa * d[i], bc + wb * c[i], bd + wb * d[i]
            gram[top, left] = gram[left, top] = ac
            gram[top, right] = gram[right, top] = ad
            gram[bottom, left] = gram[left, bottom] = bc
            gram[bottom, right] = gram[right, bottom] = bd
    return gram


@kernel
def factor_cholesky(gram: Matrix, ridge: float) -> Matrix:
    """Return the lower Cholesky factor of `gram` + `ridge` I. The constant is not penalized."""
    m = len(gram)
    lower = allocate_matrix(m, m)
    # Column by column (Crout's order), so that no entry waits for the one before it.
    for k in range(m):
        jitter = _RELATIVE_JITTER * (gram[k, k] + gram[0, 0])
        pivot = gram[k, k] - dot(lower[k], lower[k], k) + (ridge if k > 0 else 0.0)
        lower[k, k] = math.sqrt(max(pivot, 0.0) + jitter)
        reciprocal = 1.0 / lower[k, k]
        for j in range(k + 1, m):
            lower[j, k] = (gram[j, k] - dot(lower[j], lower[k], k)) * reciprocal
    return lower


@kernel
def solve_lower(lower: Matrix, vector: Vector, m: int) -> None:
    """Solve L x = `vector` in place, where L is the leading m × m block of `lower`."""
    for j in range(m):
        vector[j] = (vector[j] - dot(lower[j], vector, j)) / lower[j, j]


@kernel
def solve_upper(lower: Matrix, vector: Vector, m: int) -> None:
    """Solve Lᵀ x = `vector` in place, where L is the leading m × m block of `lower`."""
    for j in range(m - 1, -1, -1):
        vector[j] /= lower[j, j]
        add_multiple(vector, -vector[j], lower[j], j)


@kernel
def solve_regression(lower: Matrix) -> Vector:
    """Return the least-squares plane (−β, 1) of the last variable on the others."""
    m = len(lower)
    plane = create_filled(m, 0.0)
    add_multiple(plane, -1.0, lower[m - 1], m - 1)
    solve_upper(lower, plane, m - 1)
    plane[m - 1] = 1.0
    return plane


@kernel
def compute_minor_component(lower: Matrix, metric: Vector) -> Vector:
    """Minimize vᵀ L Lᵀ v subject to vᵀ diag(`metric`) v = 1, by inverse iteration."""
    m = len(lower)
    plane = create_filled(m, 0.0)
    for j in range(m):
        # Irrational ratios keep the initial vector from being orthogonal to the solution in
        # practice.
        plane[j] = math.sqrt(j / metric[j]) if metric[j] > 0.0 else 0.0
    for _ in range(_INVERSE_ITERATION_COUNT):
        for j in range(m):
            plane[j] *= metric[j]
        solve_lower(lower, plane, m)
        solve_upper(lower, plane, m)
        scale_vector(plane, 1.0 / math.sqrt(weighted_dot(plane, plane, metric, m)), m)
    return plane


@kernel
def compute_residuals(batch: Matrix, plane: Vector, residuals: Vector) -> None:
    fill_vector(residuals, 0.0)
    for j in range(len(batch)):
        if plane[j] != 0.0:
            add_multiple(residuals, plane[j], batch[j], len(residuals))


@kernel
def compute_leverages(batch: Matrix, lower: Matrix) -> Vector:
    """Return xᵀ (L Lᵀ)⁻¹ x for each observation's inputs x: the diagonal of the hat matrix."""
    m, n = batch.shape
    whitened, leverages = allocate_matrix(m - 1, n), create_filled(n, 0.0)
    for j in range(m - 1):
        variable = whitened[j]
        copy_into(variable, batch[j], n)
        for k in range(j):
            add_multiple(variable, -lower[j, k], whitened[k], n)
        reciprocal = 1.0 / lower[j, j]
        for i in range(n):
            variable[i] *= reciprocal
            leverages[i] += variable[i] * variable[i]
    return leverages
