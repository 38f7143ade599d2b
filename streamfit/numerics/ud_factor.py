"""The U-D factorization of the inverse of an exponentially weighted scatter matrix.

For rows z, the inverse of S = Σ w z zᵀ is Σⱼ uⱼ uⱼᵀ / dⱼ. The last nonzero entry of uⱼ is a 1 at
index j, and uⱼ·z is the residual of column j regressed on the earlier columns. The pivot dⱼ is the
weighted sum of squares of those orthogonal residuals. If the target is the last column, its u holds
the negated least-squares weights.

Pivots are sums of squares, so S cannot become indefinite (Bierman's U-D form, updated with
Gentleman's square-root-free recurrence). A zero pivot is exact: that column has so far been
linearly dependent on the earlier ones.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import add_multiple, copy_into, dot, fill_vector
from streamfit.runtime.jit import disjoint_kernel, kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# Directional forgetting: a pivot decreases by at most this multiple of its `excitation`. The bound
# is inactive under persistent excitation, and otherwise prevents covariance wind-up. Tuned on
# benchmarks/accuracy/regression.py.
_MAX_FORGETTING_RATIO = 8.0
# The memory of `excitation`. Tuned on benchmarks/accuracy/regression.py.
_EXCITATION_MEMORY_ROWS = 32.0
# Derived: a 256-bit vector register holds four float64 values.
_SIMD_LANE_COUNT = 4


@kernel
def _pad_length(length: int, n: int) -> int:
    """Round `length` up to a whole number of SIMD registers, and at most to `n`.

    Processing the trailing zeros of a row is faster than a scalar remainder loop.
    """
    return min((length + _SIMD_LANE_COUNT - 1) & -_SIMD_LANE_COUNT, n)


# The next two functions take the rows of a lower triangular matrix four at a time, because the
# overhead of a short loop exceeds its arithmetic. The last n mod 4 rows follow one at a time.
@disjoint_kernel
def _multiply_lower(rows: Matrix, vector: Vector, out: Vector, n: int) -> None:
    for j in range(0, n - 3, 4):
        a, b, c, d = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        a_sum, b_sum, c_sum, d_sum = 0.0, 0.0, 0.0, 0.0
        for i in range(j + 4):
            a_sum, b_sum = a_sum + a[i] * vector[i], b_sum + b[i] * vector[i]
            c_sum, d_sum = c_sum + c[i] * vector[i], d_sum + d[i] * vector[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = a_sum, b_sum, c_sum, d_sum
    for j in range(n & -4, n):
        out[j] = dot(rows[j], vector, j + 1)


@disjoint_kernel
def _add_transposed_product(rows: Matrix, coefficients: Vector, out: Vector, n: int) -> None:
    for j in range(0, n - 3, 4):
        a, b, c, d = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        p, q, r, s = coefficients[j], coefficients[j + 1], coefficients[j + 2], coefficients[j + 3]
        for i in range(j + 4):
            out[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for j in range(n & -4, n):
        add_multiple(out, coefficients[j], rows[j], j + 1)


class UDFactor(Layout, schema_name="ud_factor"):
    # Row j is uⱼ.
    rows: Matrix = stored("rows")
    pivots: Vector = stored("pivots")
    # A moving average of each pivot's increment per row.
    excitation: Vector = stored("excitation")

    @classmethod
    def create(cls, n: int) -> Self:
        return cls(rows=np.eye(n), pivots=np.zeros(n), excitation=np.zeros(n))

    def clear(self) -> None:
        for j in range(len(self.pivots)):
            fill_vector(self.rows[j], 0.0)
            self.rows[j, j] = 1.0
        fill_vector(self.pivots, 0.0)
        fill_vector(self.excitation, 0.0)

    def copy_from(self, other: UDFactor, n: int) -> None:
        for j in range(n):
            copy_into(self.rows[j], other.rows[j], j + 1)
        copy_into(self.pivots, other.pivots, n)
        copy_into(self.excitation, other.excitation, n)

    def orthogonalize(self, z: Vector, residuals: Vector, n: int) -> None:
        """Write the orthogonal residuals uⱼ·z for j < `n`."""
        _multiply_lower(self.rows, z, residuals, n)

    def add_combination(self, coefficients: Vector, out: Vector, n: int) -> None:
        """Add Σⱼ coefficientsⱼ uⱼ to `out`."""
        _add_transposed_product(self.rows, coefficients, out, n)

    def update(
        self, residuals: Vector, weight: float, forgetting: float, gain: Vector, n: int
    ) -> None:
        """Add a row, given its orthogonal `residuals`. Write the last column's RLS `gain`."""
        fill_vector(gain[:n], 0.0)
        inverse_weight, is_odd = 1.0 / weight, n % 2
        if is_odd:
            gain[0], inverse_weight = self.update_pivot(
                0, residuals[0], inverse_weight, forgetting, n
            )
        # Each pass updates two columns, because storing and reloading `gain` is the bottleneck.
        for j in range(is_odd, n, 2):
            u, u_residual = self.rows[j], residuals[j]
            v, v_residual = self.rows[j + 1], residuals[j + 1]
            u_gain, inverse_weight = self.update_pivot(j, u_residual, inverse_weight, forgetting, n)
            v_gain, inverse_weight = self.update_pivot(
                j + 1, v_residual, inverse_weight, forgetting, n
            )
            for i in range(_pad_length(j + 2, n)):
                u_entry = u[i] - u_residual * gain[i]
                partial_gain = gain[i] + u_gain * u_entry
                v_entry = v[i] - v_residual * partial_gain
                u[i], v[i], gain[i] = u_entry, v_entry, partial_gain + v_gain * v_entry

    def update_pivot(
        self, j: int, residual: float, inverse_weight: float, forgetting: float, n: int
    ) -> tuple[float, float]:
        """Update pivot `j`. Return the coefficient of uⱼ in the gain and the next inverse weight.

        `inverse_weight` is the reciprocal of the row's weight in Gentleman's recurrence after the
        earlier columns. It is updated by addition only, so no division depends on another.
        """
        pivots, excitation, square = self.pivots, self.excitation, residual * residual
        retained = pivots[j] - min(forgetting * pivots[j], _MAX_FORGETTING_RATIO * excitation[j])
        increment = square / inverse_weight
        pivots[j] = retained + increment
        excitation[j] = update_average(excitation[j], increment, 1.0 / _EXCITATION_MEMORY_ROWS)
        if increment > 0.0 and j < n - 1:
            leverage_term = square / retained if retained > 0.0 else math.inf
            return residual / (inverse_weight * retained + square), inverse_weight + leverage_term
        return 0.0, inverse_weight

    def is_unexcited(self, j: int, count: float) -> bool:
        """Whether direction `j`'s recent excitation is far below its mean over `count` rows."""
        return bool(_MAX_FORGETTING_RATIO * self.excitation[j] * count <= self.pivots[j])
