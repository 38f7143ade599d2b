"""An alarm episode: whether it is a fault, and which sensor explains it."""

import math
from typing import Self

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_into, fill_vector
from streamfit.runtime.layout import Layout, Vector, scratch, stored
from streamfit.subspace.kernels.monitoring.baselines import SMOOTHING_RATE
from streamfit.subspace.kernels.monitoring.control_charts import (
    MAX_EWMA_SCORE,
    MAX_SQUARED_STATISTIC,
    ControlCharts,
    find_maximum,
)
from streamfit.subspace.kernels.monitoring.control_limits import (
    NOISE_CHART,
    SHIFT_CHART,
    SPIKE_CHART,
)
from streamfit.subspace.kernels.monitoring.sensor_model import SensorModel

# An episode ends after as many normal rows as it had alarms, up to two time constants of the EWMA.
MAX_HOLD_ROWS = 20
# An episode is a fault once a residual chart exceeds this score, or a residual jumps by this many
# SDs of its changes. Drift reaches the limit gradually. Tuned on the air-quality benchmark.
_FAULT_SCORE = 1.5
_FAULT_JUMP_SD = 8.0
# A smaller jump is no evidence for isolation. Tuned on the isolation benchmark.
_MIN_JUMP_SD = 6.0
# The averaging rate of the evidence within an episode. Tuned on the isolation benchmark.
EVIDENCE_RATE = 0.03
# One row's evidence is clipped at this multiple of the largest so far, so that one gross outlier
# does not replace the isolated sensor.
_MAX_EVIDENCE_RATIO = 8.0
# The fraction of a sensor's drift variance that discounts its evidence. Tuned on the isolation
# benchmark and on SKAB's valve faults.
_DRIFT_EVIDENCE_RATIO = 0.05
# A fault is confirmed after this many rows. Tuned on the isolation benchmark.
CONFIRMATION_ROWS = 16
# A sensor explains a row if it saturates a chart, its evidence leads by this margin (twice a
# log-likelihood ratio), and the others' squared Mahalanobis distance is within this many SDs of a
# χ² variable. Tuned on the isolation benchmark.
_MIN_EVIDENCE_MARGIN = 4.0
_MAX_REMAINING_DISTANCE_SD = 15.0


class Episode(Layout, schema_name="episode"):
    """`evaluate_row` writes only scratch fields, and `advance_state` then commits them."""

    # The number of normal rows that would end the episode. It is 0 between episodes.
    hold_row_count: int = stored("hold_row_count")
    row_count: int = stored("row_count")
    is_fault: bool = stored("is_fault")
    # The alarms of a fault that one sensor explains, less the others.
    explained_row_count: int = stored("explained_row_count")
    # The average of rⱼ² / Var(rⱼ): Alcala and Qin's reconstruction-based contribution.
    evidence: Vector = stored("evidence")
    # The largest Δxⱼ² / Var(Δxⱼ) at a jump of the residuals. Two closely related sensors explain a
    # bias almost equally well, but only one of them has jumped. It decays between episodes.
    onset_evidence: Vector = stored("onset_evidence")
    # The averages of δ and Δr² over the episode, which `accept_state` needs.
    mean_deviation: Vector = stored("mean_deviation")
    mean_squared_change: Vector = stored("mean_squared_change")

    residual_score: float = scratch()
    next_is_fault: bool = scratch()
    next_evidence: Vector = scratch()
    next_onset_evidence: Vector = scratch()

    @classmethod
    def create(cls, sensor_count: int) -> Self:
        return create_with_zero_vectors(cls, sensor_count)

    def evaluate_row(self, model: SensorModel, charts: ControlCharts, changes: Vector) -> None:
        """Classify the row that `charts` has evaluated. `changes` holds each sensor's Δx."""
        scores, baselines = charts.scores, charts.baselines
        self.residual_score = max(scores[SPIKE_CHART], scores[SHIFT_CHART], scores[NOISE_CHART])
        is_jump = self.residual_score > 1.0 and charts.max_change_ratio > _FAULT_JUMP_SD**2
        self.next_is_fault = self.is_fault or is_jump or self.residual_score > _FAULT_SCORE
        onsets, retention = self.next_onset_evidence, 1.0 - SMOOTHING_RATE * (not self.row_count)
        for j in range(len(changes)):
            onsets[j] = retention * self.onset_evidence[j]
        for j in range(len(changes) if charts.max_change_ratio > _MIN_JUMP_SD**2 else 0):
            variance = max(baselines.reading_change[j], 2.0 * baselines.min_variance[j])
            onsets[j] = max(onsets[j], min(changes[j] ** 2 / variance, charts.change_ratio[j]))
        self.accumulate_evidence(model, charts, is_jump and not self.is_fault)

    def accumulate_evidence(
        self, model: SensorModel, charts: ControlCharts, is_onset: bool
    ) -> None:
        evidence, baselines, size = self.next_evidence, charts.baselines, len(self.evidence)
        for j in range(size):
            variance = max(model.residual_variance[j], baselines.min_variance[j])
            # A sensor that drifts by itself has large residuals that are no evidence of a fault.
            drift = min(baselines.residual_drift[j], baselines.deviation_drift[j])
            unexplained_fraction = model.complete_variance[j] * model.inverse_scale[j] ** 2
            variance = max(variance, _DRIFT_EVIDENCE_RATIO * drift * unexplained_fraction**2)
            ratio = charts.is_charted[j] * model.residual[j] ** 2 / variance
            evidence[j] = min(ratio, MAX_SQUARED_STATISTIC)
        if is_onset or (charts.is_spike and not self.hold_row_count):
            return
        rate, factor = SMOOTHING_RATE, 1.0
        if self.hold_row_count:
            rate = max(EVIDENCE_RATE, min(SMOOTHING_RATE, 1.0 / self.row_count))
            limit = _MAX_EVIDENCE_RATIO * max(find_maximum(self.evidence), 1.0)
            factor = limit / max(find_maximum(evidence), limit)
        for j in range(size):
            evidence[j] = update_average(self.evidence[j], factor * evidence[j], rate)

    def advance_state(self, model: SensorModel, charts: ControlCharts, is_alarm: bool) -> None:
        """Commit the evaluated row. It must be called before the charts advance."""
        size, was_active = len(self.evidence), self.hold_row_count > 0
        hold_row_count = self.hold_row_count + (1 if is_alarm else -1)
        self.hold_row_count = min(max(hold_row_count, 0), MAX_HOLD_ROWS)
        copy_into(self.evidence, self.next_evidence, size)
        copy_into(self.onset_evidence, self.next_onset_evidence, size)
        if not self.hold_row_count:
            if was_active:
                self.reset_state()
            return
        self.is_fault, self.row_count = self.next_is_fault, self.row_count + 1
        rate = max(1.0 / self.row_count, EVIDENCE_RATE)
        deviations, squares = self.mean_deviation, self.mean_squared_change
        for j in range(size):
            deviations[j] = update_average(deviations[j], model.deviation[j], rate)
            change = (model.residual[j] - charts.previous_residual[j]) * charts.has_previous[j]
            # The jump at the onset is part of the new level, not of the new noise.
            square = change**2 * charts.is_charted[j] if self.row_count > 2 else 0.0
            squares[j] = update_average(squares[j], square, rate)

    def get_evidence(self, sensor: int) -> float:
        """A jump counts only as far as the sensor's residual has remained large."""
        evidence = self.next_evidence[sensor]
        return float(evidence + min(self.next_onset_evidence[sensor], evidence))

    def confirm_sensor(
        self, model: SensorModel, row: Vector, is_observed: Vector, sensor: int
    ) -> bool:
        """Count an alarm, and return whether `sensor` alone has explained enough of them.

        This evaluates `model` without `sensor`. A process fault disturbs many relations, so that
        no sensor explains it.
        """
        rival_evidence = 0.0
        for j in range(len(row)):
            rival_evidence = max(rival_evidence, self.get_evidence(j) * (j != sensor))
        is_observed[sensor] = 0.0
        model.compute_residuals(row, is_observed)
        count = len(row) - model.unobserved_count
        max_distance = count + _MAX_REMAINING_DISTANCE_SD * math.sqrt(2.0 * count)
        is_explained = model.squared_distance < max_distance and (
            self.get_evidence(sensor) >= rival_evidence + _MIN_EVIDENCE_MARGIN
        )
        is_explained &= self.residual_score > MAX_EWMA_SCORE
        self.explained_row_count = max(self.explained_row_count + (1 if is_explained else -1), 0)
        return self.explained_row_count >= CONFIRMATION_ROWS

    def reset_state(self) -> None:
        self.explained_row_count = 0
        self.hold_row_count, self.row_count, self.is_fault = 0, 0, False
        for vector in self.evidence, self.onset_evidence, self.mean_deviation:
            fill_vector(vector, 0.0)
        fill_vector(self.mean_squared_change, 0.0)
