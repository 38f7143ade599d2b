"""Mallows weights, which bound the influence of rows that are remote within the subspace."""

import math
from typing import Self

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.order_statistics import MAD_TO_SD, compute_median_and_sd
from streamfit.numerics.vectors import create_filled
from streamfit.robust.feature_statistics import HIGH_SQUARED_Z_SCORE
from streamfit.runtime.layout import Layout, Matrix, Vector, stored
from streamfit.subspace.kernels.minor_subspace.subset_starts import compute_quantile

# The step of the running medians, in SDs. They follow a move of 20 SDs within about 100 rows.
_MEDIAN_STEP_SD = 0.02


class ColumnRanges(Layout, schema_name="column_ranges"):
    """Each column's running median and scaled MAD, which a minority of rows cannot inflate.

    A value that repeats the previous row's is ignored, so a discrete column keeps a positive scale.
    """

    medians: Vector = stored("medians")
    scales: Vector = stored("scales")

    @classmethod
    def create(cls, size: int) -> Self:
        return create_with_zero_vectors(cls, size)

    def restart_from_rows(self, rows: Matrix) -> None:
        """A scale is at least the column's median change, which is 0.95 SD for normal values."""
        values, changes = create_filled(len(rows), 0.0), create_filled(len(rows), 0.0)
        for j in range(len(self.medians)):
            change_count = 0
            for i in range(len(rows)):
                values[i], changes[change_count] = rows[i, j], abs(rows[i, j] - rows[i - 1, j])
                change_count += changes[change_count] > 0.0
            self.medians[j], sd = compute_median_and_sd(values)
            median_change = compute_quantile(changes[:change_count], 0.5) if change_count else 0.0
            self.scales[j] = max(sd, median_change)

    def compute_weight(self, row: Vector, previous: Vector) -> float:
        """Return min(1, 4 / z)⁴ for the largest z-score, so that w z² falls with the distance."""
        max_square = HIGH_SQUARED_Z_SCORE
        for j in range(len(row)):
            square, variance = (row[j] - self.medians[j]) ** 2, self.scales[j] ** 2
            if square > max_square * variance > 0.0 and row[j] != previous[j]:
                max_square = square / variance
        return (HIGH_SQUARED_Z_SCORE / max_square) ** 2

    def update_ranges(self, row: Vector, previous: Vector) -> None:
        """Take a stochastic gradient step on each median."""
        for j in range(len(row)):
            deviation, step = row[j] - self.medians[j], _MEDIAN_STEP_SD * (row[j] != previous[j])
            scale = self.scales[j] or abs(row[j] - previous[j])
            self.medians[j] += math.copysign(step * scale, deviation)
            self.scales[j] = scale * (1.0 + math.copysign(step, MAD_TO_SD * abs(deviation) - scale))
