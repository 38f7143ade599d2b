"""A block-diagonal approximation of the features' inverse covariance matrix, at O(d) a row."""

from typing import Self

import numpy as np

from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.ud_factor import UDFactor
from streamfit.numerics.vectors import copy_into, dot, fill_vector
from streamfit.regression.kernels.rls import NEGLIGIBLE_VARIANCE_RATIO
from streamfit.robust.feature_statistics import FeatureStatistics, is_confirmed
from streamfit.runtime.jit import disjoint_kernel
from streamfit.runtime.layout import Layout, Vector, scratch, stored

# Features per block. A row costs about this many operations for each feature. Tuned on
# benchmarks/speed/regression.py.
_GROUP_SIZE = 16
# Numerical safeguard: the energy of a direction that has never been excited. Its weight then
# absorbs the whole error.
_MAX_DIRECTION_ENERGY = 1e12
# A group's covariance is estimated from at least this many rows. Derived: four for each feature.
_MIN_SAMPLED_ROWS = 4 * _GROUP_SIZE
# Derived: three times the mean, which a normal row exceeds less than once in 10⁴.
_HIGH_GROUP_ENERGY = 3.0 * _GROUP_SIZE


@disjoint_kernel
def _divide_by_pivots(
    centered: Vector,
    variances: Vector,
    confirmation_counts: Vector,
    reset_flags: Vector,
    residuals: Vector,
    coefficients: Vector,
) -> tuple[float, float]:
    """Finish `whiten_row`, for `coefficients` that hold the pivots. The loop has no branch."""
    energy, exempt_energy = 0.0, 0.0
    for j in range(len(centered)):
        residual, pivot, square = residuals[j], coefficients[j], centered[j] ** 2
        is_significant = residual**2 > NEGLIGIBLE_VARIANCE_RATIO * (variances[j] + square)
        is_reset = (reset_flags[j] != 0.0) & (square > variances[j])
        power = max(pivot * (not is_reset), residual**2 / _MAX_DIRECTION_ENERGY)
        residual *= is_significant
        coefficient = residual / (power if is_significant else 1.0)
        residuals[j], coefficients[j] = residual, coefficient
        energy += residual * coefficient
        exempt_energy += residual * coefficient * (not is_confirmed(confirmation_counts[j]))
    return energy, exempt_energy


class Decorrelator(Layout, schema_name="decorrelator"):
    # The pivots of these factors are means over the rows, not sums.
    groups: list[UDFactor] = stored("groups")
    row_count: float = stored("row_count")
    gain: Vector = scratch()
    # 1 for a feature whose weight is reinitialized by the next row in which it is beyond one SD.
    reset_flags: Vector = stored("reset_flags")

    @classmethod
    def create(cls, n: int) -> Self:
        groups = [UDFactor.create(_GROUP_SIZE)] * (n // _GROUP_SIZE + 1)
        return cls(groups=groups, gain=np.zeros(_GROUP_SIZE), reset_flags=np.zeros(n))

    def restart(self, variances: Vector, row_count: float) -> None:
        for group_index in range(len(self.groups)):
            self.groups[group_index].clear()
        for j in range(len(variances)):
            self.groups[j // _GROUP_SIZE].pivots[j % _GROUP_SIZE] = variances[j]
        self.row_count = row_count
        fill_vector(self.reset_flags, 0.0)

    def whiten_row(
        self,
        centered: Vector,
        statistics: FeatureStatistics,
        residuals: Vector,
        coefficients: Vector,
    ) -> tuple[float, float]:
        """Write a row's orthogonal `residuals`, and as `coefficients` each one over its variance.

        Return the row's energy xᵀ M x, and the part of it from unconfirmed features, which are
        exempt from the bound on leverage.
        """
        n = len(centered)
        for start in range(0, n, _GROUP_SIZE):
            group, size = self.groups[start // _GROUP_SIZE], min(_GROUP_SIZE, n - start)
            group.orthogonalize(centered[start:], residuals[start:], size)
            copy_into(coefficients[start:], group.pivots, size)
        return _divide_by_pivots(
            centered,
            statistics.variance,
            statistics.confirmation_count,
            self.reset_flags,
            residuals,
            coefficients,
        )

    def compute_direction(self, coefficients: Vector, direction: Vector) -> None:
        """Write the update direction M x, given the `coefficients` from `whiten_row`."""
        fill_vector(direction, 0.0)
        for start in range(0, len(direction), _GROUP_SIZE):
            size = min(_GROUP_SIZE, len(direction) - start)
            self.groups[start // _GROUP_SIZE].add_combination(
                coefficients[start:], direction[start:], size
            )

    def update_covariance(
        self,
        residuals: Vector,
        coefficients: Vector,
        weight: float,
        memory: float,
        generator: LehmerGenerator,
    ) -> int:
        """Add a row, given the results of `whiten_row`. Return the rank of the covariance matrix.

        Among many groups with a long memory, each learns an ordinary row with the probability 1/k
        at k times the weight, and every row of high energy. That is importance sampling.
        """
        self.row_count = min(self.row_count + weight, memory)
        stride = max(min(int(self.row_count / _MIN_SAMPLED_ROWS), len(self.groups)), 1)
        countdown, rank = generator.draw_integer(stride) if stride > 1 else 0, 0
        for start in range(0, len(residuals), _GROUP_SIZE):
            group = self.groups[start // _GROUP_SIZE]
            size = min(_GROUP_SIZE, len(residuals) - start)
            energy = dot(residuals[start:], coefficients[start:], size)
            is_remote = energy > _HIGH_GROUP_ENERGY
            if is_remote or countdown == 0:
                rate = weight / self.row_count * (1 if is_remote else stride)
                group.update(residuals[start:], rate, rate, self.gain, size)
            countdown = countdown - 1 if countdown > 0 else stride - 1
            for j in range(size):
                rank += group.pivots[j] > 0.0
        return rank

    def clear_reset_flags(self, statistics: FeatureStatistics) -> None:
        """Clear the flag of each feature that has been confirmed since it was set."""
        flags, counts = self.reset_flags, statistics.confirmation_count
        for j in range(len(flags)):
            flags[j] *= counts[j] <= 0.0
