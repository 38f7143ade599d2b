"""The sensors that are known to be faulty: the stuck ones, and those excluded after an episode.

The model treats their readings as missing. The other sensors are therefore still monitored, learned
and reconstructed, and a second fault is not masked by the first.
"""

import math
from typing import Self

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import fill_vector
from streamfit.runtime.layout import Layout, Vector, scratch, stored
from streamfit.subspace.kernels.monitoring.baselines import SMOOTHING_RATE
from streamfit.subspace.kernels.monitoring.control_charts import (
    MAX_EWMA_SCORE,
    MAX_INPUT_SCORE,
    MAX_NOISE_INPUT_RATIO,
    MAX_SCORE,
    ControlCharts,
)
from streamfit.subspace.kernels.monitoring.control_limits import (
    NOISE_CHART,
    SHIFT_CHART,
    SPIKE_CHART,
)
from streamfit.subspace.kernels.monitoring.episode import (
    CONFIRMATION_ROWS,
    EVIDENCE_RATE,
    MAX_HOLD_ROWS,
)
from streamfit.subspace.kernels.monitoring.sensor_history import SensorHistory
from streamfit.subspace.kernels.monitoring.sensor_model import SensorModel

# It ranks a sensor that has only just become stuck after every confirmed fault.
_UNCONFIRMED_AGE_ROWS = 1e15


class IsolatedFaults(Layout, schema_name="isolated_faults"):
    """An excluded sensor continues its residual charts here, and returns when they are normal."""

    # The number of normal rows that would end each exclusion. It is 0 for any other sensor.
    hold_row_counts: Vector = stored("hold_row_counts")
    row_counts: Vector = stored("row_counts")
    excluded_count: int = stored("excluded_count", valid=lambda self: range(len(self.scores) + 1))
    previous_residual: Vector = stored("previous_residual")
    # The averages of r and Δr², which `accept_faults` needs.
    mean_residual: Vector = stored("mean_residual")
    mean_squared_change: Vector = stored("mean_squared_change")

    # Each faulty sensor's score, or 0, and the largest one.
    scores: Vector = scratch()
    max_score: float = scratch()
    # The rows since the fault of each sensor with a score was confirmed.
    ages: Vector = scratch()
    # The residual of each excluded sensor, or NaN if it is missing or stuck.
    residual: Vector = scratch()

    @classmethod
    def create(cls, sensor_count: int) -> Self:
        return create_with_zero_vectors(cls, sensor_count)

    def mask_readings(
        self, row: Vector, model: SensorModel, history: SensorHistory, is_observed: Vector
    ) -> None:
        """Score the stuck sensors, and clear `is_observed` for them and for the excluded ones."""
        fill_vector(self.scores, 0.0)
        self.max_score, repeat_count = 0.0, 0
        for j in range(len(row)):
            repeat_count += row[j] == history.previous[j]
        for j in range(len(row) if repeat_count else 0):
            score = history.compute_stuck_score(j, row[j])
            if score > 1.0 and model.scale[j]:
                is_observed[j] = 0.0
                age = (score - 1.0) * history.repeat_limit[j] - CONFIRMATION_ROWS
                self.record_score(j, score, age if age >= 0.0 else _UNCONFIRMED_AGE_ROWS - age)
        for j in range(len(row) if self.excluded_count else 0):
            is_charted = self.hold_row_counts[j] and is_observed[j]
            self.residual[j] = row[j] - model.mean[j] if is_charted else math.nan
            is_observed[j] *= not is_charted

    def record_score(self, sensor: int, score: float, age: float) -> None:
        self.scores[sensor], self.ages[sensor] = score, age
        self.max_score = max(self.max_score, score)

    def evaluate_excluded(self, model: SensorModel, charts: ControlCharts) -> None:
        """Score the excluded sensors against the conditional means of the evaluated row."""
        for j in range(len(self.scores) if self.excluded_count else 0):
            if not math.isnan(self.residual[j]):
                self.residual[j] -= model.deviation[j]
                added_variance = max(model.residual_variance[j] - model.complete_variance[j], 0.0)
                score = self.evaluate_sensor_charts(charts, j, added_variance)
                self.record_score(j, min(score, MAX_SCORE), self.row_counts[j])

    def evaluate_sensor_charts(self, charts: ControlCharts, j: int, added_variance: float) -> float:
        """Return the largest score of the spike, shift and noise charts, clipped for `j` alone."""
        limits, baselines, residual = charts.limits, charts.baselines, self.residual[j]
        spike_limit = limits.get_limit(SPIKE_CHART, j)
        spike_limit *= math.sqrt(charts.total_variance[j] + added_variance)
        shift_variance = baselines.get_shift_variance(j) + charts.tolerance[j] + added_variance
        shift_limit = limits.get_limit(SHIFT_CHART, j) * math.sqrt(shift_variance)
        max_input, max_ewma = MAX_INPUT_SCORE * spike_limit, MAX_EWMA_SCORE * shift_limit
        ewma_input = min(max(residual, -max_input), max_input)
        ewma = update_average(charts.residual_ewma[j], ewma_input, SMOOTHING_RATE)
        charts.next_residual_ewma[j] = min(max(ewma, -max_ewma), max_ewma)
        noise_limit = limits.get_limit(NOISE_CHART, j) ** 2
        ratio = (residual - self.previous_residual[j]) ** 2
        ratio /= baselines.get_change_variance(j) + 2.0 * added_variance
        ratio = min(ratio, MAX_NOISE_INPUT_RATIO * noise_limit)
        charts.next_noise_ratio[j] = update_average(charts.noise_ratio[j], ratio, SMOOTHING_RATE)
        noise_score = math.sqrt(charts.next_noise_ratio[j] / noise_limit)
        return float(max(abs(residual) / spike_limit, abs(ewma) / shift_limit, noise_score))

    def find_newest_fault(self) -> int:
        """Return the sensor whose fault is the most recent of those that alarm, or else of all."""
        newest, min_score = -1, 1.0 if self.max_score > 1.0 else 0.0
        for j in range(len(self.scores) if self.max_score else 0):
            if self.scores[j] > min_score and (newest < 0 or self.ages[j] < self.ages[newest]):
                newest = j
        return newest

    def exclude_sensor(self, sensor: int, residual: float) -> None:
        self.hold_row_counts[sensor], self.row_counts[sensor] = MAX_HOLD_ROWS, 0.0
        self.previous_residual[sensor] = self.mean_residual[sensor] = residual
        self.mean_squared_change[sensor] = 0.0
        self.excluded_count += 1

    def advance_state(self, charts: ControlCharts) -> None:
        """Commit the evaluated row. It must be called after the charts advance."""
        for j in range(len(self.scores) if self.excluded_count else 0):
            residual, square = self.residual[j], (self.residual[j] - self.previous_residual[j]) ** 2
            self.row_counts[j] += 1.0
            if math.isnan(residual):
                continue
            rate, squares = max(1.0 / self.row_counts[j], EVIDENCE_RATE), self.mean_squared_change
            self.mean_residual[j] = update_average(self.mean_residual[j], residual, rate)
            squares[j] = update_average(squares[j], square, rate)
            self.previous_residual[j] = residual
            hold_row_count = self.hold_row_counts[j] + (1.0 if self.scores[j] > 1.0 else -1.0)
            self.hold_row_counts[j] = min(hold_row_count, MAX_HOLD_ROWS)
            if not hold_row_count:
                self.excluded_count -= 1
                # Every residual changes when a sensor returns.
                fill_vector(charts.has_previous, 0.0)

    def accept_faults(self, model: SensorModel, charts: ControlCharts) -> None:
        """Make each excluded sensor's level and noise normal."""
        for j in range(len(self.scores)):
            if self.hold_row_counts[j]:
                model.mean[j] += self.mean_residual[j]
                model.add_noise(j, charts.baselines.raise_noise(j, self.mean_squared_change[j]))
        fill_vector(self.hold_row_counts, 0.0)
        self.excluded_count = 0
