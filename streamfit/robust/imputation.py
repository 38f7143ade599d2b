"""Estimates of missing inputs, from an AR(1) model of each input and their common factor."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.numerics.vectors import create_filled
from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.robust.common_factor import CommonFactor
from streamfit.robust.feature_statistics import HIGH_SQUARED_Z_SCORE, FeatureStatistics
from streamfit.robust.weights import FULL_WEIGHT_SD
from streamfit.runtime.layout import Layout, Vector, stored
from streamfit.runtime.state import is_absent, is_present

# A feature that is absent within its first rows is sparse, like a word in a bag of words. Derived:
# a key that is present in half of the rows passes this test with a probability of 0.4%.
_MIN_DENSE_ROWS = 8.0
_SPARSE = -1.0


class Imputer(Layout, schema_name="imputer"):
    """An input is missing if it is not finite, a dense feature's absent key, or stuck.

    A stuck input repeats a remote value that the fit rejects: a dropout code, or a light that is
    off. It says nothing about its weight, so its rows get an intercept of their own (the
    missing-indicator method), and the other weights are learned as usual.
    """

    # Each input's last reading, or NaN before the first, and the number of rows since then.
    last_values: Vector = stored("last_values")
    gap_lengths: Vector = stored("gap_lengths")
    # Half of the mean squared difference between consecutive readings: (1 − φ) variance.
    semivariances: Vector = stored("semivariances")
    # The number of readings, or `_SPARSE` once the input has been 0.
    dense_counts: Vector = stored("dense_counts")
    # The value at which each input is stuck, or NaN.
    stuck_values: Vector = stored("stuck_values")
    stuck_offset: float = stored("stuck_offset")
    stuck_rows: float = stored("stuck_rows")
    row_count: float = stored("row_count")
    # It learns only while inputs go missing.
    common_factor: CommonFactor = stored("common_factor")

    @classmethod
    def create(cls, input_count: int) -> Self:
        unknown = np.full(input_count, math.nan)
        return create_with_zero_vectors(
            cls,
            input_count,
            last_values=unknown,
            stuck_values=unknown,
            common_factor=CommonFactor.create(input_count),
        )

    def mark_new_inputs(self, old_input_count: int) -> None:
        """Record that the inputs from this index on have been 0 so far."""
        for j in range(old_input_count, len(self.last_values)):
            self.last_values[j], self.dense_counts[j] = 0.0, _SPARSE

    def is_dense(self, j: int, statistics: FeatureStatistics) -> bool:
        return bool(self.dense_counts[j] > 0.0 and statistics.variance[j] > 0.0)

    def is_missing(self, j: int, value: float, statistics: FeatureStatistics) -> bool:
        if is_absent(value) and self.is_dense(j, statistics):
            return True
        return not is_present(value) or value == self.stuck_values[j]

    def count_missing(self, row: Vector, statistics: FeatureStatistics) -> int:
        stuck_values, dense_counts, count = self.stuck_values, self.dense_counts, 0
        # This first pass vectorizes. It overcounts only an exact 0 in a dense feature.
        for j in range(len(stuck_values)):
            is_dense_zero = (row[j] == 0.0) & (dense_counts[j] > 0.0)
            count += (not is_present(row[j])) | (row[j] == stuck_values[j]) | is_dense_zero
        if count > 0:
            count = 0
            for j in range(len(stuck_values)):
                count += self.is_missing(j, row[j], statistics)
        return count

    def compute_autocorrelation(self, j: int, statistics: FeatureStatistics) -> float:
        variance = statistics.variance[j]
        if not variance > 0.0 or self.row_count == 0.0:
            return 0.0
        correlation = float(1.0 - self.semivariances[j] / variance)
        # Within three standard errors of 0, the inputs are independent and the center is best.
        return correlation if correlation * math.sqrt(self.row_count) > FULL_WEIGHT_SD else 0.0

    def estimate_input(self, j: int, statistics: FeatureStatistics) -> tuple[float, float]:
        """Return the mean and SD of input `j`, k rows after its last reading x.

        For the center c and autocorrelation φ, they are c + φᵏ (x − c) and σ √(1 − φ²ᵏ).
        """
        center = statistics.center[j]
        if math.isnan(self.last_values[j]):
            return center, 0.0
        decay = self.compute_autocorrelation(j, statistics) ** (self.gap_lengths[j] + 1.0)
        sd = math.sqrt(statistics.variance[j] * (1.0 - decay * decay))
        return center + decay * (self.last_values[j] - center), sd

    def compute_innovations(self, row: Vector, statistics: FeatureStatistics) -> Vector:
        """Return each input's standardized and clipped AR(1) innovation, or 0 if it has none."""
        innovations = create_filled(len(self.last_values), 0.0)
        for j in range(len(innovations)):
            if self.gap_lengths[j] == 0.0 and not self.is_missing(j, row[j], statistics):
                mean, sd = self.estimate_input(j, statistics)
                z = (row[j] - mean) / sd if sd > 0.0 else 0.0
                innovations[j] = min(max(z, -FULL_WEIGHT_SD), FULL_WEIGHT_SD)
        return innovations

    def estimate_conditionally(
        self, j: int, statistics: FeatureStatistics, score: float
    ) -> tuple[float, float]:
        """Like `estimate_input`, but given the common factor's `score` of the present inputs.

        That explains a part of this row's innovation only, and none of the earlier ones in a gap.
        """
        mean, sd = self.estimate_input(j, statistics)
        if self.common_factor.compute_correlation(j) == 0.0 or sd == 0.0:
            return mean, sd
        autocorrelation = self.compute_autocorrelation(j, statistics)
        innovation_sd = math.sqrt(statistics.variance[j] * (1.0 - autocorrelation**2))
        explained_sd = innovation_sd * self.common_factor.compute_correlation(j)
        mean += innovation_sd * self.common_factor.predict_innovation(j, score)
        return mean, math.sqrt(max(sd * sd - explained_sd * explained_sd, 0.0))

    def count_stuck(self, row: Vector) -> int:
        count = 0
        for j in range(len(self.stuck_values)):
            count += row[j] == self.stuck_values[j]
        return count

    def get_offset(self, row: Vector) -> float:
        """Return the extra intercept of a row with a stuck input, or else 0."""
        return self.stuck_offset if self.count_stuck(row) > 0 else 0.0

    def update(self, row: Vector, statistics: FeatureStatistics, can_be_missing: bool) -> None:
        """Learn the readings in a row. Without `can_be_missing`, the loop has no branch."""
        self.row_count = min(self.row_count + 1.0, STATISTICS_MEMORY_ROWS)
        rate, variance = 1.0 / self.row_count, statistics.variance
        if not can_be_missing:
            for j in range(len(self.last_values)):
                self.add_reading(j, row[j], variance[j], rate)
            return
        self.common_factor.update(self.compute_innovations(row, statistics))
        for j in range(len(self.last_values)):
            if is_absent(row[j]) and self.dense_counts[j] < _MIN_DENSE_ROWS:
                self.dense_counts[j] = _SPARSE
            if self.is_missing(j, row[j], statistics):
                self.gap_lengths[j] += 1.0
            else:
                self.add_reading(j, row[j], variance[j], rate * (self.gap_lengths[j] == 0.0))
                self.gap_lengths[j], self.stuck_values[j] = 0.0, math.nan

    def add_reading(self, j: int, value: float, variance: float, rate: float) -> None:
        square, limit = (value - self.last_values[j]) ** 2, HIGH_SQUARED_Z_SCORE * variance
        half_square = (square if square < limit else limit) / 2.0
        self.semivariances[j] = update_average(self.semivariances[j], half_square, rate)
        is_dense = (value != 0.0) & (self.dense_counts[j] >= 0.0)
        self.dense_counts[j] = self.dense_counts[j] + 1.0 if is_dense else _SPARSE
        self.last_values[j] = value

    def is_repeated_and_remote(self, j: int, value: float, statistics: FeatureStatistics) -> bool:
        is_remote = statistics.compute_squared_z_score(j, value) > HIGH_SQUARED_Z_SCORE
        return is_remote and value == float(self.last_values[j])

    def mark_stuck(self, row: Vector, statistics: FeatureStatistics) -> None:
        """Mark each input that repeats a remote value."""
        for j in range(len(self.last_values)):
            if self.is_repeated_and_remote(j, row[j], statistics):
                self.stuck_values[j], self.last_values[j] = row[j], statistics.center[j]
        self.stuck_offset, self.stuck_rows = 0.0, 0.0

    def update_offset(self, error: float) -> None:
        self.stuck_rows = min(self.stuck_rows + 1.0, RECENT_ERROR_COUNT)
        self.stuck_offset += error / self.stuck_rows
