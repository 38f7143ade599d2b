"""Robust running location and scale of each column, with a count that validates them."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.numerics.vectors import copy_into
from streamfit.robust.weights import FULL_WEIGHT_SD, OUTLIER_THRESHOLD_SD, ZERO_WEIGHT_SD
from streamfit.runtime.jit import disjoint_kernel, kernel
from streamfit.runtime.layout import Layout, Vector, stored

# A squared deviation below this fraction of the variance does not update it, so that the variance
# does not decay while a column is idle. Tuned on benchmarks/accuracy/regression.py.
_IDLE_VARIANCE_RATIO = 1e-2
# Derived: 2⁵ − 1, reached after five confirmations. It exceeds the rejections of one burst (28).
MAX_CONFIRMATION_COUNT = 31.0
# The three-sigma rule. Callers treat all rows with a smaller squared z-score alike.
MIN_SQUARED_Z_SCORE = FULL_WEIGHT_SD**2
# An input is remote where a residual would be an outlier.
HIGH_SQUARED_Z_SCORE = OUTLIER_THRESHOLD_SD**2


@kernel
def is_confirmed(confirmation_count: float) -> bool:
    return confirmation_count > MAX_CONFIRMATION_COUNT / 2


@disjoint_kernel
def _update_columns(
    centers: Vector, variances: Vector, confirmation_counts: Vector, row: Vector, rate: float
) -> None:
    # Each condition selects between computed values, so that the loop vectorizes.
    for j in range(len(row)):
        variance, count = variances[j], confirmation_counts[j]
        limit = ZERO_WEIGHT_SD * math.sqrt(variance)
        limit = limit if is_confirmed(count) else math.inf
        deviation = min(max(row[j] - centers[j], -limit), limit)
        square = deviation * deviation
        centers[j] += rate * deviation
        count += (count + 1.0) * (square > variance)
        confirmation_counts[j] = min(count, MAX_CONFIRMATION_COUNT)
        is_active = square > _IDLE_VARIANCE_RATIO * variance
        variances[j] = update_average(variance, square, rate * is_active)


class FeatureStatistics(Layout, schema_name="feature_statistics"):
    center: Vector = stored("center")
    variance: Vector = stored("variance")
    # For a row in which the column is beyond one SD: c ← 2c + 1 if the row is accepted, and c ← c −
    # 1 if it is rejected.
    confirmation_count: Vector = stored("confirmation_count")
    count: float = stored("count")

    @classmethod
    def create(cls, n: int) -> Self:
        return cls(center=np.zeros(n), variance=np.zeros(n), confirmation_count=np.zeros(n))

    def restart(self, j: int, values: Vector) -> None:
        self.center[j], sd = compute_median_and_sd(values)
        self.variance[j], self.confirmation_count[j] = sd * sd, MAX_CONFIRMATION_COUNT * (sd > 0.0)

    def is_confirmed(self, j: int) -> bool:
        return is_confirmed(self.confirmation_count[j])

    def compute_squared_z_score(self, j: int, value: float) -> float:
        """Return (value − center)² / variance for column `j`, or 0 if it is unconfirmed."""
        if not self.is_confirmed(j):
            return 0.0
        return float((value - self.center[j]) ** 2 / self.variance[j])

    def compute_max_squared_z_score(self, row: Vector, n: int) -> float:
        """Return the maximum of `MIN_SQUARED_Z_SCORE` and the first `n` squared z-scores."""
        center, variance, largest = self.center, self.variance, MIN_SQUARED_Z_SCORE
        remote_count = 0
        # This first pass vectorizes.
        for j in range(n):
            remote_count += (row[j] - center[j]) ** 2 > MIN_SQUARED_Z_SCORE * variance[j]
        for j in range(n if remote_count else 0):
            if (row[j] - center[j]) ** 2 > largest * variance[j]:
                largest = max(largest, self.compute_squared_z_score(j, row[j]))
        return largest

    def update(self, row: Vector, weight: float) -> None:
        """Add a row. A confirmed column's deviation is winsorized at `ZERO_WEIGHT_SD`."""
        if self.count == 0.0:
            copy_into(self.center, row, len(row))
        self.count = min(self.count + weight, STATISTICS_MEMORY_ROWS)
        rate = weight / self.count
        _update_columns(self.center, self.variance, self.confirmation_count, row, rate)

    def standardize_value(self, j: int, value: float) -> float:
        variance = self.variance[j]
        return (value - self.center[j]) / math.sqrt(variance) if variance > 0.0 else 0.0

    def is_beyond_one_sd(self, j: int, value: float) -> bool:
        return bool((value - self.center[j]) ** 2 > self.variance[j])

    def record_rejection(self, j: int, value: float) -> bool:
        """Count a rejected value. Return whether it is beyond one SD and the count is now 0."""
        if not self.is_beyond_one_sd(j, value):
            return False
        self.confirmation_count[j] = max(self.confirmation_count[j] - 1.0, 0.0)
        return bool(self.confirmation_count[j] <= 0.0)
