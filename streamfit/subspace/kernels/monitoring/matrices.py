"""Products and inverses of dense matrices. Four rows share each pass, to save loads and stores."""

from streamfit.numerics.vectors import add_multiple, create_filled, dot, fill_vector, scale_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

BLOCK_ROWS = 4


@kernel
def multiply_matrix(matrix: Matrix, vector: Vector, product: Vector) -> None:
    size = len(vector)
    for block in range(size // BLOCK_ROWS):
        i = BLOCK_ROWS * block
        a, b, c, d = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        p, q, r, s = 0.0, 0.0, 0.0, 0.0
        for j in range(size):
            p, q = p + a[j] * vector[j], q + b[j] * vector[j]
            r, s = r + c[j] * vector[j], s + d[j] * vector[j]
        product[i], product[i + 1], product[i + 2], product[i + 3] = p, q, r, s
    for i in range(size - size % BLOCK_ROWS, size):
        product[i] = dot(matrix[i], vector, size)


@kernel
def add_outer_products(matrix: Matrix, decay: float, vectors: Matrix, weights: Vector) -> None:
    """Set the lower triangle of `matrix` to `decay` `matrix` + Σ wₖ vₖ vₖᵀ, for four vectors."""
    size = len(matrix)
    a, b, c, d = vectors[0], vectors[1], vectors[2], vectors[3]
    for i in range(size):
        p, q, r, s = weights[0] * a[i], weights[1] * b[i], weights[2] * c[i], weights[3] * d[i]
        row = matrix[i]
        # Whole blocks avoid a scalar remainder loop, and write a few entries above the diagonal.
        for j in range(min((i // BLOCK_ROWS + 1) * BLOCK_ROWS, size)):
            row[j] = decay * row[j] + p * a[j] + q * b[j] + r * c[j] + s * d[j]


@kernel
def invert_block(matrix: Matrix, is_excluded: Vector) -> None:
    """Run Gauss-Jordan elimination in place on the rows M that are not excluded.

    For a positive definite block A_MM, the rows [A_MM, A_MO] become [A_MM⁻¹, A_MM⁻¹ A_MO].
    """
    size = len(matrix)
    for pivot in range(size):
        if is_excluded[pivot]:
            continue
        pivot_row = matrix[pivot]
        inverse = 1.0 / pivot_row[pivot]
        pivot_row[pivot] = 1.0
        scale_vector(pivot_row, inverse, size)
        for i in range(size):
            if i != pivot and not is_excluded[i]:
                factor, matrix[i, pivot] = matrix[i, pivot], 0.0
                add_multiple(matrix[i], -factor, pivot_row, size)


@kernel
def _eliminate_block(matrix: Matrix, first: int) -> None:
    """Eliminate four columns from the other rows, after `invert_block` on their pivot rows."""
    a, b, c, d = matrix[first], matrix[first + 1], matrix[first + 2], matrix[first + 3]
    for i in range(len(matrix)):
        if not first <= i < first + BLOCK_ROWS:
            row = matrix[i]
            p, q, r, s = row[first], row[first + 1], row[first + 2], row[first + 3]
            row[first] = row[first + 1] = row[first + 2] = row[first + 3] = 0.0
            for j in range(len(row)):
                row[j] -= p * a[j] + q * b[j] + r * c[j] + s * d[j]


@kernel
def invert_matrix(matrix: Matrix) -> None:
    """Invert a positive definite matrix in place, by block Gauss-Jordan elimination."""
    size = len(matrix)
    is_excluded, blocked_size = create_filled(size, 1.0), size - size % BLOCK_ROWS
    for first in range(0, blocked_size, BLOCK_ROWS):
        fill_vector(is_excluded[first : first + BLOCK_ROWS], 0.0)
        invert_block(matrix, is_excluded)
        fill_vector(is_excluded, 1.0)
        _eliminate_block(matrix, first)
    fill_vector(is_excluded[blocked_size:], 0.0)
    invert_block(matrix, is_excluded)
    factors = create_filled(size, 0.0)
    for i in range(blocked_size):
        for pivot in range(blocked_size, size):
            factors[pivot], matrix[i, pivot] = matrix[i, pivot], 0.0
        for pivot in range(blocked_size, size):
            add_multiple(matrix[i], -factors[pivot], matrix[pivot], size)
