"""A Gaussian model of the sensors, and each sensor's residual given the others.

With the deviation δ = x − mean and the precision matrix P, the residual of sensor j is
rⱼ = (P δ)ⱼ / Pⱼⱼ and has the variance 1 / Pⱼⱼ. P weights each principal direction by its inverse
variance, so the minor components dominate and their number need not be chosen.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.vectors import (
    add_multiple,
    copy_into,
    copy_vector,
    dot,
    fill_vector,
    scale_vector,
)
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored
from streamfit.subspace.kernels.monitoring.matrices import (
    BLOCK_ROWS,
    add_outer_products,
    invert_block,
    invert_matrix,
    multiply_matrix,
)

# Added to the diagonal of the correlation matrix, so that exact relations can be inverted. It is
# equivalent to a noise of 0.1% of each sensor's SD.
RIDGE_VARIANCE_RATIO = 1e-6
# Standardized deviations are clipped here, so that no quadratic form overflows.
_MAX_DEVIATION_SD = 1e9
# The precision is recomputed when this fraction of the model's weight is new, or earlier.
_REFRESH_WEIGHT_FRACTION = 1 / 8
# The longest refresh interval is max(16, 2 d) rows, which amortizes the O(d³) cost to O(d²).
_REFRESH_INTERVAL_ROWS = 16
_REFRESH_ROWS_PER_SENSOR = 2


class SensorModel(Layout, schema_name="sensor_model"):
    """An exponentially weighted mean and covariance, with EM updates for missing readings."""

    weight_sum: float = stored("weight_sum")
    mean: Vector = stored("mean")
    # The lower triangle of S = `pending_decay` `covariance` + Σ wₖ δₖ δₖᵀ, over the pending rows.
    covariance: Matrix = stored("covariance")
    pending_deviations: Matrix = stored("pending_deviations")
    pending_weights: Vector = stored("pending_weights")
    pending_decay: float = stored("pending_decay")
    pending_count: int = stored("pending_count", valid=lambda _: range(BLOCK_ROWS))
    # The SDs, their inverses (0 for a constant) and the inverse correlation at the last refresh.
    scale: Vector = stored("scale")
    inverse_scale: Vector = stored("inverse_scale")
    precision: Matrix = stored("precision")
    # 1 / Pⱼⱼ in the sensor's units: the residual variance when no reading is missing.
    complete_variance: Vector = stored("complete_variance")
    rows_since_refresh: int = stored("rows_since_refresh")

    # The results of `compute_residuals`. An unobserved sensor has its conditional mean as
    # `deviation`, a residual of 0, and its conditional variance.
    deviation: Vector = scratch()
    standardized: Vector = scratch()
    residual: Vector = scratch()
    residual_variance: Vector = scratch()
    squared_distance: float = scratch()
    unobserved_count: int = scratch()
    # The rows of `precision` for the unobserved sensors, after `invert_block`.
    conditional: Matrix = scratch()

    @classmethod
    def create(cls, sensor_count: int) -> Self:
        vector, matrix = np.zeros(sensor_count), np.zeros((sensor_count, sensor_count))
        return cls(
            mean=vector,
            covariance=matrix,
            pending_deviations=np.zeros((BLOCK_ROWS, sensor_count)),
            pending_weights=np.zeros(BLOCK_ROWS),
            pending_decay=1.0,
            scale=vector,
            inverse_scale=vector,
            precision=np.eye(sensor_count),
            complete_variance=vector,
            deviation=vector,
            standardized=vector,
            residual=vector,
            residual_variance=vector,
            conditional=matrix,
        )

    def compute_residuals(self, row: Vector, is_observed: Vector) -> None:
        """Condition on the observed readings. The others are not read."""
        size, standardized, unobserved_count = len(row), self.standardized, 0
        for j in range(size):
            self.deviation[j] = row[j] - self.mean[j] if is_observed[j] else 0.0
            z_score = self.deviation[j] * self.inverse_scale[j]
            standardized[j] = min(max(z_score, -_MAX_DEVIATION_SD), _MAX_DEVIATION_SD)
            unobserved_count += not is_observed[j]
        self.unobserved_count = unobserved_count
        copy_into(self.residual_variance, self.complete_variance, size)
        if unobserved_count:
            self.impute_unobserved(is_observed)
        # The residual vector holds P δ at first.
        multiply_matrix(self.precision, standardized, self.residual)
        self.squared_distance = dot(self.residual, standardized, size)
        for j in range(size):
            residual = self.residual[j] * self.inverse_scale[j] * self.residual_variance[j]
            self.residual[j] = (residual if self.scale[j] else self.deviation[j]) * is_observed[j]

    def impute_unobserved(self, is_observed: Vector) -> None:
        """Set δ_M = −P_MM⁻¹ P_MO δ_O, and use the Schur complement of P_MM for the variances."""
        size, conditional = len(is_observed), self.conditional
        diagonal = self.residual
        for j in range(size):
            diagonal[j] = self.precision[j, j]
            if not is_observed[j]:
                copy_into(conditional[j], self.precision[j], size)
        invert_block(conditional, is_observed)
        for m in range(size):
            if not is_observed[m]:
                self.deviation[m] = -dot(conditional[m], self.standardized, size) * self.scale[m]
                for j in range(size):
                    diagonal[j] -= self.precision[m, j] * conditional[m, j]
        for j in range(size):
            if is_observed[j]:
                self.residual_variance[j] = self.scale[j] ** 2 / diagonal[j]
            else:
                self.residual_variance[j] = self.scale[j] ** 2 * conditional[j, j]
                self.standardized[j] = self.deviation[j] * self.inverse_scale[j]

    def update_moments(self, is_observed: Vector, weight: float, memory: float) -> None:
        """Add the row of the last `compute_residuals`: S ← (1 − a)(S + a δ δᵀ) + a Cov(δ_M)."""
        size, deviation = len(is_observed), self.deviation
        self.weight_sum = min(self.weight_sum + weight, memory)
        self.rows_since_refresh += 1
        rate = weight / self.weight_sum
        decay = 1.0 - rate
        add_multiple(self.mean, rate, deviation, size)
        copy_into(self.pending_deviations[self.pending_count], deviation, size)
        self.pending_weights[self.pending_count] = rate
        scale_vector(self.pending_weights, decay, BLOCK_ROWS)
        self.pending_decay, self.pending_count = decay * self.pending_decay, self.pending_count + 1
        if self.pending_count == BLOCK_ROWS or not decay:
            self.flush_pending_rows()
        rate /= self.pending_decay
        for i in range(size if self.unobserved_count else 0):
            if not is_observed[i]:
                for j in range(i + 1):
                    if not is_observed[j]:
                        # The ridge is not part of the data, and must not accumulate.
                        correlation = self.conditional[i, j] - RIDGE_VARIANCE_RATIO * (i == j)
                        self.covariance[i, j] += rate * correlation * self.scale[i] * self.scale[j]

    def flush_pending_rows(self) -> None:
        weights = self.pending_weights
        add_outer_products(self.covariance, self.pending_decay, self.pending_deviations, weights)
        fill_vector(weights, 0.0)
        self.pending_decay, self.pending_count = 1.0, 0

    def add_noise(self, sensor: int, variance: float) -> None:
        """Add independent noise to a sensor, and update the precision (Sherman and Morrison)."""
        self.covariance[sensor, sensor] += variance / self.pending_decay
        column, ratio = (
            copy_vector(self.precision[sensor]),
            variance * self.inverse_scale[sensor] ** 2,
        )
        factor = ratio / (1.0 + ratio * column[sensor])
        for j in range(len(column)):
            add_multiple(self.precision[j], -factor * column[j], column, len(column))
            self.complete_variance[j] = self.scale[j] ** 2 / self.precision[j, j]

    def is_refresh_due(self) -> bool:
        interval = max(_REFRESH_INTERVAL_ROWS, _REFRESH_ROWS_PER_SENSOR * len(self.mean))
        return self.rows_since_refresh >= min(interval, _REFRESH_WEIGHT_FRACTION * self.weight_sum)

    def refresh_precision(self) -> None:
        size, inverse_scale = len(self.mean), self.inverse_scale
        self.flush_pending_rows()
        for j in range(size):
            self.scale[j] = math.sqrt(max(self.covariance[j, j], 0.0))
            inverse_scale[j] = 1.0 / self.scale[j] if self.scale[j] else 0.0
        for i in range(size):
            for j in range(i):
                correlation = self.covariance[i, j] * inverse_scale[i] * inverse_scale[j]
                self.precision[i, j] = self.precision[j, i] = correlation
            self.precision[i, i] = 1.0 + RIDGE_VARIANCE_RATIO
        invert_matrix(self.precision)
        for j in range(size):
            self.complete_variance[j] = self.scale[j] ** 2 / self.precision[j, j]
        self.rows_since_refresh = 0
