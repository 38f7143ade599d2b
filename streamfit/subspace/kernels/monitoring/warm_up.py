"""The first fit, from buffered rows that may contain outliers and missing readings."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.order_statistics import MAD_TO_SD, select_rank
from streamfit.numerics.vectors import allocate_matrix, create_filled
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored
from streamfit.runtime.state import is_present
from streamfit.subspace.kernels.monitoring.sensor_history import SensorHistory
from streamfit.subspace.kernels.monitoring.sensor_model import RIDGE_VARIANCE_RATIO, SensorModel

# The first fit takes 50 + 2 d rows. With 2 d rows a residual keeps half of its degrees of freedom.
_MIN_WARM_UP_ROWS = 50
_WARM_UP_ROWS_PER_SENSOR = 2
# A sensor needs this many readings to join the model.
_MIN_SENSOR_READINGS = 25
# Each pass screens the readings and takes one EM step. With a fraction f of them missing, an EM
# step multiplies the error of the covariance by about f.
_PASS_COUNT = 6


@kernel
def estimate_center_and_sd(values: Vector, min_sd: float) -> tuple[float, float]:
    """Return the median and max(scaled MAD, `min_sd`) of the values that are not NaN."""
    present, count = create_filled(len(values), 0.0), 0
    for i in range(len(values)):
        if is_present(values[i]):
            present[count] = values[i]
            count += 1
    if not count:
        return 0.0, min_sd
    median = select_rank(present[:count], count // 2)
    for i in range(count):
        present[i] = abs(present[i] - median)
    return median, max(MAD_TO_SD * select_rank(present[:count], count // 2), min_sd)


class WarmUpBuffer(Layout, schema_name="warm_up_buffer"):
    """The first rows, and later the first readings of each sensor that joins the model."""

    # A line for each sensor, with NaN for a missing or rejected reading.
    readings: Matrix = stored("readings")
    row_count: int = stored("row_count", valid=lambda buffer: range(buffer.get_capacity()))
    reading_counts: Vector = stored("reading_counts", valid=lambda _: range(_MIN_SENSOR_READINGS))
    # Whether each sensor is part of the model.
    is_active: Vector = stored("is_active", valid=lambda _: range(2))

    @classmethod
    def create(cls, sensor_count: int) -> Self:
        capacity = _MIN_WARM_UP_ROWS + _WARM_UP_ROWS_PER_SENSOR * sensor_count
        zeros = np.zeros(sensor_count)
        readings = np.full((sensor_count, capacity), math.nan)
        return cls(readings=readings, reading_counts=zeros, is_active=zeros)

    def get_capacity(self) -> int:
        return int(self.readings.shape[1])

    def push_row(self, row: Vector) -> bool:
        """Buffer a row, and return whether the buffer is now full."""
        for j in range(len(row)):
            self.readings[j, self.row_count] = row[j] if is_present(row[j]) else math.nan
        self.row_count = (self.row_count + 1) % self.get_capacity()
        return self.row_count == 0

    def read_row(self, index: int, row: Vector, is_observed: Vector) -> None:
        for j in range(len(row)):
            row[j] = self.readings[j, index]
            is_observed[j] = self.is_active[j] * is_present(row[j])

    def activate_sensor(self, model: SensorModel, sensor: int, count: int, step: float) -> None:
        """Add a sensor to the model as independent, from its first `count` buffered readings."""
        center, sd = estimate_center_and_sd(self.readings[sensor][:count], step)
        model.flush_pending_rows()
        for j in range(len(model.mean)):
            model.covariance[sensor, j] = model.covariance[j, sensor] = 0.0
        model.mean[sensor], model.covariance[sensor, sensor] = center, sd * sd
        self.is_active[sensor] = 1.0

    def push_inactive_readings(
        self, model: SensorModel, history: SensorHistory, row: Vector
    ) -> bool:
        """Buffer the readings of inactive sensors. Return whether any sensor became active."""
        is_changed = False
        for j in range(len(row)):
            if not self.is_active[j] and is_present(row[j]):
                count = int(self.reading_counts[j]) + 1
                self.readings[j, count - 1] = row[j]
                self.reading_counts[j] = count % _MIN_SENSOR_READINGS
                if count == _MIN_SENSOR_READINGS:
                    self.activate_sensor(model, j, count, history.get_resolution(j))
                    is_changed = True
        return is_changed

    def fit_model(self, model: SensorModel, history: SensorHistory) -> None:
        """Alternate between rejecting single readings by their residuals, and EM steps.

        The first model has independent sensors, so the first pass rejects marginal outliers, and
        later passes reject readings that violate the relations.
        """
        sensor_count, capacity = self.readings.shape
        for j in range(sensor_count):
            count = 0
            for i in range(capacity):
                count += is_present(self.readings[j, i])
            if count >= _MIN_SENSOR_READINGS:
                self.activate_sensor(model, j, capacity, history.get_resolution(j))
        row, is_observed = create_filled(sensor_count, 0.0), create_filled(sensor_count, 0.0)
        for _ in range(_PASS_COUNT):
            model.refresh_precision()
            self.reject_outliers(model, history, row, is_observed)
            model.weight_sum = 0.0
            for i in range(capacity):
                self.read_row(i, row, is_observed)
                model.compute_residuals(row, is_observed)
                model.update_moments(is_observed, 1.0, math.inf)

    def reject_outliers(
        self, model: SensorModel, history: SensorHistory, row: Vector, is_observed: Vector
    ) -> None:
        """Remove each reading whose residual is far from the median residual of its sensor."""
        sensor_count, capacity = self.readings.shape
        residuals = allocate_matrix(sensor_count, capacity)
        for i in range(capacity):
            self.read_row(i, row, is_observed)
            model.compute_residuals(row, is_observed)
            for j in range(sensor_count):
                # A residual is rescaled to the variance that it has in a complete row.
                variance = model.residual_variance[j]
                factor = math.sqrt(model.complete_variance[j] / variance) if variance else 1.0
                residuals[j, i] = factor * model.residual[j] if is_observed[j] else math.nan
        for j in range(sensor_count):
            min_sd = math.sqrt(RIDGE_VARIANCE_RATIO) * model.scale[j]
            min_sd = max(min_sd, history.get_resolution(j))
            center, sd = estimate_center_and_sd(residuals[j], min_sd)
            for i in range(capacity):
                if abs(residuals[j, i] - center) > OUTLIER_THRESHOLD_SD * sd:
                    self.readings[j, i] = math.nan
