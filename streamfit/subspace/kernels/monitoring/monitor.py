"""The state of a process monitor: it scores a row, isolates a sensor and decides what to learn."""

import math
from typing import Self

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_into, create_filled, fill_vector
from streamfit.runtime.layout import Matrix, Vector, scratch, stored
from streamfit.runtime.state import OUTLIER, SKIPPED, ModelState, is_present, write_result
from streamfit.subspace.kernels.monitoring.control_charts import (
    MAX_SQUARED_STATISTIC,
    ControlCharts,
    find_maximum,
)
from streamfit.subspace.kernels.monitoring.control_limits import (
    LEVEL_CHART,
    RANGE_CHART,
    SPIKE_CHART,
    find_max_index,
)
from streamfit.subspace.kernels.monitoring.episode import CONFIRMATION_ROWS, Episode
from streamfit.subspace.kernels.monitoring.isolated_faults import IsolatedFaults
from streamfit.subspace.kernels.monitoring.reconstruction import ResidualForecast
from streamfit.subspace.kernels.monitoring.sensor_history import MAX_MEAN_REPEAT_ROWS, SensorHistory
from streamfit.subspace.kernels.monitoring.sensor_model import RIDGE_VARIANCE_RATIO, SensorModel
from streamfit.subspace.kernels.monitoring.warm_up import WarmUpBuffer

# The columns of a sensor's output row. The first three are NaN, NaN and infinite when unknown.
EXPECTED, READING, RESIDUAL_SD, CONTRIBUTION = range(4)

# For this many rows after the warm-up, a persistent alarm more likely shows an unrepresentative
# warm-up than a fault, and is learned.
_PROVISIONAL_ROWS = 128
# An alarm is persistent after this many rows above the spike limit. With 20% independent outliers,
# 0.16% of rows end such a run.
_PERSISTENT_ROWS = 4
# Up to this many repeats of a whole row are a logger's hold, and do not count toward the warm-up.
_MAX_HELD_ROWS = 32
# The SD of arithmetic error relative to a sensor's level, and the variance floor of a constant 0.
_LEVEL_PRECISION = 1e-14
_MIN_VARIANCE = 1e-200
# Derived: the variance of a rounding error, in squared steps.
_ROUNDING_VARIANCE_RATIO = 1 / 12
# The isolated sensor's contribution exceeds the others by at least this factor.
_ISOLATED_CONTRIBUTION_RATIO = 1.01


class MonitorState(ModelState, schema_name="monitor"):
    """A row is the sensors' readings. A weight of 0 freezes everything that is learned."""

    memory_rows: float = stored("memory", from_options=True)
    is_fitted: bool = stored("is_fitted")
    # The sensor that the last row's alarm isolated, or −1.
    isolated_sensor: int = stored(
        "isolated_sensor", valid=lambda state: range(-1, len(state.contributions))
    )
    history: SensorHistory = stored("history")
    warm_up: WarmUpBuffer = stored("warm_up")
    model: SensorModel = stored("model")
    charts: ControlCharts = stored("charts")
    episode: Episode = stored("episode")
    faults: IsolatedFaults = stored("faults")
    forecast: ResidualForecast = stored("forecast")

    # Whether each reading is present, belongs to the model and has no isolated fault.
    is_observed: Vector = scratch()
    reading_changes: Vector = scratch()
    contributions: Vector = scratch()
    chart_score: float = scratch()
    # Whether the scratch fields are the evaluation of `evaluated_row` under the current state. It
    # saves the second evaluation when `learn_one` follows `score_one`, and changes no result.
    is_evaluated: bool = scratch()
    evaluated_row: Vector = scratch()

    @classmethod
    def create(cls, sensor_count: int, false_alarm_rate: float, memory_rows: float) -> Self:
        warm_up = WarmUpBuffer.create(sensor_count)
        return create_with_zero_vectors(
            cls,
            sensor_count,
            memory_rows=max(memory_rows, warm_up.get_capacity() + _PROVISIONAL_ROWS),
            isolated_sensor=-1,
            history=SensorHistory.create(sensor_count),
            warm_up=warm_up,
            model=SensorModel.create(sensor_count),
            charts=ControlCharts.create(sensor_count, false_alarm_rate),
            episode=Episode.create(sensor_count),
            faults=IsolatedFaults.create(sensor_count),
            forecast=ResidualForecast.create(sensor_count),
        )

    def score_row(self, row: Vector, weight: float, out: Matrix) -> None:
        """Write the score as the prediction of one output, and change no stored field."""
        write_result(out, 0, (self.evaluate_row(row), 0.0, 0.0, 0))
        copy_into(self.evaluated_row, row, len(row))
        self.is_evaluated = True

    def predict_row(self, row: Vector, weight: float, out: Matrix) -> None:
        """Write each sensor's output row, and change no stored field."""
        self.write_sensor_rows(row, self.isolate_sensor(self.evaluate_row(row)), out)

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        """Evaluate and learn a row. The outputs are written only if `out` has one a sensor."""
        difference_count = 0
        for j in range(len(row)):
            difference_count += row[j] != self.evaluated_row[j]
        if difference_count or not self.is_evaluated:
            self.evaluate_row(row)
        score, self.is_evaluated = max(self.chart_score, self.faults.max_score), False
        has_outputs = len(out) == len(row)
        sensor = self.isolate_sensor(score) if has_outputs or score > 1.0 else -1
        if has_outputs:
            self.write_sensor_rows(row, sensor, out)
        else:
            write_result(out, 0, (score, 0.0, 0.0, 0))
        self.history.push_row(row, weight > 0.0)
        is_empty = self.is_fitted and self.model.unobserved_count == len(row) and not score
        if self.is_fitted:
            self.advance_state(row, sensor, weight > 0.0)
        elif weight > 0.0:
            self.advance_warm_up(row)
        self.isolated_sensor = sensor
        self.update_counters(OUTLIER if score > 1.0 else SKIPPED * is_empty)

    def evaluate_row(self, row: Vector) -> float:
        """Return the score of a row. It is 0 during the warm-up."""
        self.chart_score, self.faults.max_score, self.is_evaluated = 0.0, 0.0, False
        if not self.is_fitted:
            return 0.0
        history, faults = self.history, self.faults
        for j in range(len(row)):
            change = row[j] - history.previous[j]
            self.reading_changes[j] = change if is_present(change) else 0.0
            self.is_observed[j] = self.warm_up.is_active[j] * is_present(row[j])
        faults.mask_readings(row, self.model, history, self.is_observed)
        self.model.compute_residuals(row, self.is_observed)
        self.charts.evaluate_row(self.model, self.is_observed, self.is_fitted)
        self.episode.evaluate_row(self.model, self.charts, self.reading_changes)
        scores = self.charts.scores
        self.chart_score = max(
            self.episode.residual_score, scores[RANGE_CHART], scores[LEVEL_CHART]
        )
        faults.evaluate_excluded(self.model, self.charts)
        return max(self.chart_score, faults.max_score)

    def compute_chart_contributions(self) -> None:
        """Compute contributions whose maximum is `chart_score`."""
        contributions, statistics = self.contributions, self.charts.statistics
        is_range_alarm = self.chart_score > 1.0 >= self.episode.residual_score
        for j in range(len(contributions)):
            evidence = self.episode.get_evidence(j)
            if is_range_alarm:
                evidence = max(statistics[RANGE_CHART, j], statistics[LEVEL_CHART, j])
            contributions[j] = min(evidence * self.charts.is_charted[j], MAX_SQUARED_STATISTIC)
        max_evidence = max(find_maximum(contributions), _MIN_VARIANCE)
        for j in range(len(contributions)):
            contributions[j] = self.chart_score * math.sqrt(contributions[j] / max_evidence)

    def isolate_sensor(self, score: float) -> int:
        """Compute contributions whose maximum is `score`. Return the isolated sensor, or −1.

        Of several faults, the one that was confirmed last is isolated.
        """
        contributions, episode, faults = self.contributions, self.episode, self.faults
        if not self.is_fitted:
            fill_vector(contributions, 0.0)
            return -1
        self.compute_chart_contributions()
        sensor, newest = find_max_index(contributions), faults.find_newest_fault()
        if newest >= 0:
            is_newer = episode.is_fault and episode.hold_row_count >= CONFIRMATION_ROWS
            is_newer &= episode.row_count - CONFIRMATION_ROWS < faults.ages[newest]
            if self.chart_score <= 1.0 or (faults.max_score > 1.0 and not is_newer):
                sensor = newest
            for j in range(len(contributions)):
                contribution = max(contributions[j], faults.scores[j])
                contributions[j] = min(contribution, score / _ISOLATED_CONTRIBUTION_RATIO)
        contributions[sensor] = score
        return sensor if score > 1.0 else -1

    def write_sensor_rows(self, row: Vector, isolated_sensor: int, out: Matrix) -> None:
        """Write the outputs. The isolated sensor takes no part in the expected values."""
        model, is_observed = self.model, self.is_observed
        is_excluded = isolated_sensor >= 0 and is_observed[isolated_sensor] > 0.0
        if is_excluded:
            is_observed[isolated_sensor] = 0.0
            model.compute_residuals(row, is_observed)
        for j in range(len(row)):
            out[j, READING] = row[j] if is_present(row[j]) else math.nan
            out[j, CONTRIBUTION] = self.contributions[j]
            if self.is_fitted and self.warm_up.is_active[j]:
                conditional_mean = model.mean[j] + model.deviation[j] - model.residual[j]
                out[j, EXPECTED] = conditional_mean + self.forecast.predict_residual(model, j)
                out[j, RESIDUAL_SD] = math.sqrt(model.residual_variance[j])
            else:
                out[j, EXPECTED], out[j, RESIDUAL_SD] = self.history.previous[j], math.inf
        if is_excluded:
            is_observed[isolated_sensor] = 1.0
            model.compute_residuals(row, is_observed)

    def is_provisional(self) -> bool:
        return self.model.weight_sum < self.warm_up.get_capacity() + _PROVISIONAL_ROWS

    def compute_learning_weight(self, sensor: int) -> float:
        """Return 0 for a row of a fault, and otherwise Huber's weight min(1, 1 / score²).

        An alarm that is not a fault is drift that has just reached the limit, or a new operating
        point, at which the sensors leave their ranges but keep their relations.
        """
        charts = self.charts
        if self.episode.is_fault:
            is_new_sensor = sensor >= 0 and (
                charts.baselines.reading_count[sensor] < _PROVISIONAL_ROWS
            )
            is_outlier = (
                charts.scores[SPIKE_CHART] > 1.0 and charts.spike_row_count + 1 < _PERSISTENT_ROWS
            )
            if is_outlier or not (self.is_provisional() or is_new_sensor):
                return 0.0
            # A sensor that was constant has no scale that could bound the weight.
            if sensor >= 0 and not self.model.scale[sensor]:
                return 1.0
        return 1.0 / max(self.chart_score, 1.0) ** 2

    def advance_state(self, row: Vector, sensor: int, is_adapting: bool) -> None:
        model, charts, episode, faults = self.model, self.charts, self.episode, self.faults
        if self.faults.max_score and self.chart_score > 1.0:
            self.compute_chart_contributions()
            sensor = find_max_index(self.contributions)
        weight, is_alarm = 0.0, self.chart_score > 1.0
        if model.unobserved_count < len(row):
            episode.advance_state(model, charts, is_alarm)
            weight = self.compute_learning_weight(sensor if is_alarm else -1)
            if is_adapting:
                is_active = episode.hold_row_count > 0 or faults.excluded_count > 0
                charts.limits.record_row(
                    charts.scores, charts.statistics, faults.max_score, is_active
                )
        if weight and is_adapting:
            self.update_baselines(weight)
            self.history.update_repeat_means(charts.baselines.rates)
            model.update_moments(self.is_observed, weight, self.memory_rows)
        charts.advance_state(model, self.is_observed)
        self.forecast.push_residuals(model, self.is_observed, not episode.is_fault)
        if is_adapting:
            self.forecast.update_response()
        faults.advance_state(charts)
        if is_alarm and not weight and self.is_observed[sensor]:
            self.try_exclusion(row, sensor)
        if is_adapting:
            has_new_sensor = model.unobserved_count > 0 and self.warm_up.push_inactive_readings(
                model, self.history, row
            )
            if has_new_sensor or model.is_refresh_due():
                self.refresh_model()

    def try_exclusion(self, row: Vector, sensor: int) -> None:
        """End the episode if `sensor` explains it, and continue its charts in `faults`."""
        residual = self.model.residual[sensor]
        if self.episode.confirm_sensor(self.model, row, self.is_observed, sensor):
            self.faults.exclude_sensor(sensor, residual)
            self.episode.reset_state()
            for j in range(len(row)):
                if not self.faults.hold_row_counts[j]:
                    self.charts.reset_smoothing(j)

    def update_baselines(self, weight: float) -> None:
        baselines = self.charts.baselines
        baselines.count_readings(self.is_observed, weight, self.memory_rows)
        self.charts.update_baselines(self.model, self.is_provisional())
        squares = baselines.reading_change
        # The change from an outlier in the previous row is not learned.
        for j in range(0 if self.charts.spike_row_count else len(squares)):
            square = self.reading_changes[j] ** 2
            squares[j] = update_average(squares[j], square, baselines.rates[j])

    def refresh_model(self) -> None:
        self.model.refresh_precision()
        self.refresh_tolerances()

    def refresh_tolerances(self) -> None:
        model, baselines = self.model, self.charts.baselines
        for j in range(len(model.mean)):
            min_variance = (
                _ROUNDING_VARIANCE_RATIO * self.history.get_resolution(j) ** 2
                + RIDGE_VARIANCE_RATIO * model.scale[j] ** 2
                + (_LEVEL_PRECISION * model.mean[j]) ** 2
            )
            baselines.refresh_tolerances(j, max(min_variance, _MIN_VARIANCE))
            self.forecast.refresh_autocorrelation(baselines, j)

    def advance_warm_up(self, row: Vector) -> None:
        history, repeat_count = self.history, self.history.count_row_repeats(row)
        if repeat_count == math.inf:
            return
        rates = self.charts.baselines.rates
        fill_vector(rates, 1.0 / (self.n_seen + 1))
        history.update_repeat_means(rates)
        if not 0 < repeat_count <= _MAX_HELD_ROWS and self.warm_up.push_row(row):
            self.warm_up.fit_model(self.model, history)
            self.refresh_model()
            self.replay_warm_up()
            for j in range(len(row)):
                history.update_repeat_limit(j)
            self.refresh_model()
            self.is_fitted = True

    def replay_warm_up(self) -> None:
        """Initialize the baselines from the screened rows of the warm-up."""
        model, charts, is_observed = self.model, self.charts, self.is_observed
        row, readings = create_filled(len(is_observed), 0.0), self.warm_up.readings
        for i in range(self.warm_up.get_capacity()):
            self.warm_up.read_row(i, row, is_observed)
            for j in range(len(row)):
                change = row[j] - readings[j, max(i - 1, 0)]
                self.reading_changes[j] = change if is_present(change) else 0.0
            model.compute_residuals(row, is_observed)
            charts.evaluate_row(model, is_observed, self.is_fitted)
            self.update_baselines(1.0)
            charts.advance_state(model, is_observed)
            self.forecast.push_residuals(model, is_observed, True)

    def accept_state(self) -> None:
        """Make the current episode's level and noise, and each stuck sensor's value, normal."""
        model, episode, history = self.model, self.episode, self.history
        baselines = self.charts.baselines
        if episode.hold_row_count or self.faults.excluded_count:
            self.faults.accept_faults(model, self.charts)
            for j in range(len(model.mean)):
                model.mean[j] += episode.mean_deviation[j]
                baselines.raise_noise(j, episode.mean_squared_change[j])
                self.charts.reset_smoothing(j)
            # The relations may have changed too, so the model is provisional again.
            model.weight_sum = min(model.weight_sum, self.warm_up.get_capacity())
            for vector in self.forecast.offset, self.forecast.transient:
                fill_vector(vector, 0.0)
            self.charts.limits.discard_counts()
            episode.reset_state()
        for j in range(len(model.mean)):
            if model.scale[j] and history.repeat_count[j] > history.repeat_limit[j]:
                # The sensor joins the model again from its next readings, as a constant.
                history.repeat_count[j], history.mean_repeat_count[j] = 0.0, MAX_MEAN_REPEAT_ROWS
                history.change_count[j], baselines.reading_count[j] = 0.0, 0.0
                self.warm_up.is_active[j] = 0.0
        self.isolated_sensor, self.last_flags, self.is_evaluated = -1, 0, False
