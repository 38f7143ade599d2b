"""Five control charts for each sensor. A chart's score is its largest statistic over its limit."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_into, dot
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored
from streamfit.subspace.kernels.monitoring.baselines import (
    EWMA_VARIANCE_RATIO,
    SMOOTHING_RATE,
    Baselines,
)
from streamfit.subspace.kernels.monitoring.control_limits import (
    CHART_COUNT,
    LEVEL_CHART,
    NOISE_CHART,
    RANGE_CHART,
    SHIFT_CHART,
    SPIKE_CHART,
    ControlLimits,
    find_max_index,
)
from streamfit.subspace.kernels.monitoring.sensor_model import SensorModel

# Scores are clipped here, so that a change of a constant sensor has a finite score.
MAX_SCORE = 1e6
# Squared statistics that enter an average are clipped here, which prevents overflow.
MAX_SQUARED_STATISTIC = 1e200
# A sensor is charted once its baselines have this many readings.
MIN_BASELINE_ROWS = 30.0
# Anti-windup, so that an alarm ends soon after a fault of any size. An EWMA's input and state are
# clipped at these scores. From the second it takes log 2 / λ = 7 rows to return to the limit.
MAX_INPUT_SCORE = 1.5
MAX_EWMA_SCORE = 2.0
# The noise chart's input is clipped at this multiple of its limit on the variance.
MAX_NOISE_INPUT_RATIO = 3.0
# The input of the shift chart's baseline is clipped here, so that a growing fault does not widen
# its own limit. Tuned on the air-quality benchmark.
_MAX_BASELINE_INPUT_SD = 5.0
# The clipping starts at this many readings, when the baseline is reliable.
_MIN_CLIPPING_ROWS = 128.0


@kernel
def find_maximum(values: Vector) -> float:
    """Return the largest of some non-negative values."""
    # Four independent maxima hide the latency of the comparison.
    size, a, b, c, d = len(values), 0.0, 0.0, 0.0, 0.0
    for j in range(size % 4):
        a = max(a, values[j])
    for block in range(size // 4):
        j = size % 4 + 4 * block
        a, b = max(a, values[j]), max(b, values[j + 1])
        c, d = max(c, values[j + 2]), max(d, values[j + 3])
    return max(max(a, b), max(c, d))


class ControlCharts(Layout, schema_name="control_charts"):
    """`evaluate_row` writes only scratch fields, and `advance_state` then commits them."""

    baselines: Baselines = stored("baselines")
    limits: ControlLimits = stored("limits")
    residual_ewma: Vector = stored("residual_ewma")
    deviation_ewma: Vector = stored("deviation_ewma")
    # The EWMA of Δr² / Var(Δr).
    noise_ratio: Vector = stored("noise_ratio")
    # The last residual, and whether it is from the previous row.
    previous_residual: Vector = stored("previous_residual")
    has_previous: Vector = stored("has_previous")
    # The residual variance that missing readings of other sensors have recently added.
    missing_variance: Vector = stored("missing_variance")
    # The number of consecutive rows above the limit of the spike chart.
    spike_row_count: int = stored("spike_row_count")

    # Squared statistics by chart and sensor, and the score of each chart.
    statistics: Matrix = scratch()
    scores: Vector = scratch()
    is_charted: Vector = scratch()
    # The variance for drift, extrapolation and missing readings, and a residual's total variance.
    tolerance: Vector = scratch()
    total_variance: Vector = scratch()
    # Δr² / Var(Δr), and its maximum.
    change_ratio: Vector = scratch()
    max_change_ratio: float = scratch()
    # The first row above the spike limit. It enters no EWMA, so one outlier causes one alarm.
    is_spike: bool = scratch()
    next_residual_ewma: Vector = scratch()
    next_deviation_ewma: Vector = scratch()
    next_noise_ratio: Vector = scratch()
    next_missing_variance: Vector = scratch()
    discounted_rates: Vector = scratch()

    @classmethod
    def create(cls, sensor_count: int, false_alarm_rate: float) -> Self:
        return create_with_zero_vectors(
            cls,
            sensor_count,
            baselines=Baselines.create(sensor_count),
            limits=ControlLimits.create(sensor_count, false_alarm_rate),
            noise_ratio=np.ones(sensor_count),
            statistics=np.zeros((CHART_COUNT, sensor_count)),
            scores=np.zeros(CHART_COUNT),
        )

    def evaluate_row(self, model: SensorModel, is_observed: Vector, is_enabled: bool) -> None:
        """Compute `scores` from the model's residuals. Without `is_enabled` they are 0."""
        counts = self.baselines.reading_count
        for j in range(len(is_observed)):
            is_ready = is_enabled & (counts[j] >= MIN_BASELINE_ROWS)
            self.is_charted[j] = is_observed[j] * is_ready
        self.compute_tolerances(model, is_observed)
        self.evaluate_shewhart_charts(model)
        self.is_spike = self.scores[SPIKE_CHART] > 1.0 and self.spike_row_count == 0
        rate = 0.0 if self.is_spike else SMOOTHING_RATE
        self.evaluate_ewma_chart(SHIFT_CHART, model.residual, is_observed, rate)
        self.evaluate_ewma_chart(LEVEL_CHART, model.deviation, is_observed, rate)
        self.evaluate_noise_chart(model, rate)

    def compute_score(self, chart: int) -> float:
        statistics, weights = self.statistics[chart], self.limits.weights[chart]
        for j in range(len(statistics)):
            statistics[j] *= weights[j]
        score = math.sqrt(find_maximum(statistics)) / float(self.limits.gaussian_limits[chart])
        self.scores[chart] = score = min(score, MAX_SCORE)
        return score

    def compute_tolerances(self, model: SensorModel, is_observed: Vector) -> None:
        size, baselines, standardized = len(is_observed), self.baselines, model.standardized
        marginal_distance = dot(standardized, standardized, size)
        for j in range(size):
            added = (model.residual_variance[j] - model.complete_variance[j]) * is_observed[j]
            missing = max(added, (1.0 - SMOOTHING_RATE) * self.missing_variance[j])
            self.next_missing_variance[j] = missing if missing > baselines.min_variance[j] else 0.0
        for j in range(size):
            variance = max(model.residual_variance[j], baselines.min_variance[j])
            # The other sensors' distance. It counts only as far as they have left their own
            # ranges, or two faulty sensors would each excuse the other as extrapolation.
            distance = min(
                model.squared_distance - model.residual[j] ** 2 / variance,
                marginal_distance - standardized[j] ** 2,
            )
            self.tolerance[j] = baselines.leverage_variance[j] * max(distance, 0.0)
        for j in range(size):
            self.tolerance[j] += baselines.residual_drift[j] + self.next_missing_variance[j]

    def evaluate_shewhart_charts(self, model: SensorModel) -> None:
        baselines, is_charted = self.baselines, self.is_charted
        spike, out_of_range = self.statistics[SPIKE_CHART], self.statistics[RANGE_CHART]
        for j in range(len(is_charted)):
            variance = baselines.slow_residual[j] + baselines.fast_residual[j]
            variance = max(variance, model.complete_variance[j], baselines.min_variance[j])
            self.total_variance[j] = variance + self.tolerance[j]
        for j in range(len(is_charted)):
            spike[j] = is_charted[j] * model.residual[j] ** 2 / self.total_variance[j]
        for j in range(len(is_charted)):
            variance = baselines.slow_deviation[j] + baselines.fast_deviation[j]
            variance = max(variance, baselines.min_variance[j]) + baselines.deviation_drift[j]
            out_of_range[j] = is_charted[j] * model.deviation[j] ** 2 / variance
        self.compute_score(SPIKE_CHART)
        self.compute_score(RANGE_CHART)

    def evaluate_ewma_chart(
        self, chart: int, values: Vector, is_observed: Vector, rate: float
    ) -> None:
        """Evaluate the shift chart on the residuals, or the level chart on the deviations."""
        baselines, size, statistics = self.baselines, len(values), self.statistics[chart]
        if chart == SHIFT_CHART:
            previous, ewma = self.residual_ewma, self.next_residual_ewma
            slow, tolerance, input_chart = baselines.slow_residual, self.tolerance, SPIKE_CHART
        else:
            previous, ewma, input_chart = self.deviation_ewma, self.next_deviation_ewma, RANGE_CHART
            slow, tolerance = baselines.slow_deviation, baselines.deviation_drift
        # One factor for all sensors preserves the direction of a fault.
        factor = MAX_INPUT_SCORE / max(self.scores[input_chart], MAX_INPUT_SCORE)
        for j in range(size):
            ewma[j] = update_average(previous[j], factor * values[j], rate * is_observed[j])
        for j in range(size):
            variance = max(slow[j], EWMA_VARIANCE_RATIO * baselines.min_variance[j]) + tolerance[j]
            statistics[j] = self.is_charted[j] * ewma[j] ** 2 / variance
        score = self.compute_score(chart)
        if score > MAX_EWMA_SCORE:
            for j in range(size):
                ewma[j] *= MAX_EWMA_SCORE / score if is_observed[j] else 1.0

    def evaluate_noise_chart(self, model: SensorModel, rate: float) -> None:
        baselines, ratio, size = self.baselines, self.change_ratio, len(self.is_charted)
        for j in range(size):
            variance = baselines.get_change_variance(j) + 2.0 * self.next_missing_variance[j]
            change = (model.residual[j] - self.previous_residual[j]) * self.has_previous[j]
            ratio[j] = min(self.is_charted[j] * change**2 / variance, MAX_SQUARED_STATISTIC)
        self.max_change_ratio = find_maximum(ratio)
        max_input = MAX_NOISE_INPUT_RATIO * self.limits.gaussian_limits[NOISE_CHART] ** 2
        if self.max_change_ratio > max_input / 2.0:
            max_input /= self.limits.weights[NOISE_CHART, find_max_index(ratio)]
        input_factor = max_input / max(self.max_change_ratio, max_input)
        noise = self.statistics[NOISE_CHART]
        for j in range(size):
            sensor_rate = rate * self.is_charted[j] * self.has_previous[j]
            average = update_average(self.noise_ratio[j], input_factor * ratio[j], sensor_rate)
            self.next_noise_ratio[j], noise[j] = average, average * self.is_charted[j]
        self.compute_score(NOISE_CHART)

    def discount_rates(self, model: SensorModel) -> Vector:
        """Return lower rates for the residuals that missing readings of other sensors inflate.

        `tolerance` covers that variance. In the baselines it would outlast the gap.
        """
        baselines, rates = self.baselines, self.discounted_rates
        for j in range(len(rates)):
            is_reliable = baselines.reading_count[j] > _MIN_CLIPPING_ROWS and model.scale[j] > 0.0
            ratio = model.complete_variance[j] / model.residual_variance[j] if is_reliable else 1.0
            rates[j] = baselines.rates[j] * min(ratio, 1.0) ** 2
        return rates

    def update_baselines(self, model: SensorModel, is_provisional: bool) -> None:
        """Average the evaluated row into the baselines, at their `rates`."""
        baselines, ewma = self.baselines, self.next_residual_ewma
        rates = self.discount_rates(model) if model.unobserved_count else baselines.rates
        slow, fast = baselines.slow_residual, baselines.fast_residual
        for j in range(len(rates)):
            limit = _MAX_BASELINE_INPUT_SD**2 * max(slow[j], baselines.min_variance[j])
            is_clipped = (not is_provisional) & (baselines.reading_count[j] > _MIN_CLIPPING_ROWS)
            square = min(ewma[j] ** 2, limit) if is_clipped else ewma[j] ** 2
            slow[j] = update_average(slow[j], square, rates[j])
        changes = baselines.residual_change
        for j in range(len(rates)):
            fast[j] = update_average(fast[j], (model.residual[j] - ewma[j]) ** 2, rates[j])
        for j in range(len(rates)):
            square = (model.residual[j] - self.previous_residual[j]) ** 2
            changes[j] = update_average(changes[j], square, rates[j] * self.has_previous[j])
        slow, fast, rates = baselines.slow_deviation, baselines.fast_deviation, baselines.rates
        for j in range(len(rates)):
            level = self.next_deviation_ewma[j]
            slow[j] = update_average(slow[j], level**2, rates[j])
            fast[j] = update_average(fast[j], (model.deviation[j] - level) ** 2, rates[j])

    def advance_state(self, model: SensorModel, is_observed: Vector) -> None:
        size = len(is_observed)
        self.spike_row_count = self.spike_row_count + 1 if self.scores[SPIKE_CHART] > 1.0 else 0
        copy_into(self.residual_ewma, self.next_residual_ewma, size)
        copy_into(self.deviation_ewma, self.next_deviation_ewma, size)
        copy_into(self.noise_ratio, self.next_noise_ratio, size)
        copy_into(self.missing_variance, self.next_missing_variance, size)
        if not self.is_spike:
            copy_into(self.previous_residual, model.residual, size)
            copy_into(self.has_previous, is_observed, size)

    def reset_smoothing(self, sensor: int) -> None:
        self.residual_ewma[sensor] = self.deviation_ewma[sensor] = self.has_previous[sensor] = 0.0
        self.noise_ratio[sensor], self.spike_row_count = 1.0, 0
