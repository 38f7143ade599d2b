"""The gradient solver: Oja and Wang's learning rule (95), O(d) a row."""

import math
from typing import Any, Self

import numpy as np

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import (
    copy_into,
    create_filled,
    dot,
    fill_vector,
    scale_vector,
    weighted_dot,
)
from streamfit.robust.change_detection import BURST_CUSUM_THRESHOLD, ChangeDetector
from streamfit.robust.feature_statistics import FeatureStatistics
from streamfit.robust.learner import RobustLearnerState
from streamfit.robust.leverage import LeverageWeight
from streamfit.robust.noise_model import Assessment, NoiseModel
from streamfit.robust.resize import copy_into_wider_state
from streamfit.robust.scale import NoiseScale
from streamfit.robust.weights import compute_robust_weight, get_outlier_flag
from streamfit.runtime.layout import Vector, scratch, stored
from streamfit.runtime.state import CHANGE
from streamfit.subspace.kernels.learning_rule import (
    HUBER_THRESHOLD_SD,
    LEARNING_FUNCTIONS,
    LINEAR,
    apply_oja_wang_rule,
    evaluate_learning_function,
)

# The length of the start-up, and the period at which the gains are updated. Tuned on
# benchmarks/accuracy/regression.py.
STARTUP_ROWS = 16
# The memory of the column variances. Tuned on benchmarks/accuracy/regression.py.
_VARIANCE_MEMORY_ROWS = 256.0
# The three-sigma rule: the sensitivity is stable for rows up to this standardized mean square.
_MAX_MEAN_SQUARE = 9.0
# Bounds on d times the automatic step size, the learning rate of its logarithm, and the bound on
# the gradient correlation that drives it. Tuned on benchmarks/accuracy/regression.py.
_MIN_NORMALIZED_STEP = 1e-4
_MAX_NORMALIZED_STEP = 0.5
_STEP_ADAPTATION_RATE = 0.03
_MAX_GRADIENT_CORRELATION = 3.0
# Numerical safeguard: a plane nearly parallel to the target's axis has unbounded weights.
_MIN_TARGET_COEFFICIENT = 1e-6
# Numerical safeguard: a step is undone if ‖w‖² exceeds this value or falls below its reciprocal.
_MAX_SQUARED_NORM = 1e6
# Numerical safeguard: a column with a smaller variance is not rescaled.
_MIN_VARIANCE = 1e-200


class OjaWangState(RobustLearnerState, schema_name="oja_wang_state"):
    """The neural unit of rule (95). Inputs are centered and scaled unless `is_unnormalized`."""

    w: Vector = stored("weights")
    statistics: FeatureStatistics = stored("statistics")
    # Each column's relative noise variance, and 1 where that is positive.
    metric: Vector = stored("metric", from_options=True)
    noise_mask: Vector = stored("noise_mask")
    # The unit's input is x = (row − center) × gains.
    gains: Vector = stored("gains")
    x: Vector = scratch()
    # The sensitivity of w to the step size, for Benveniste's step-size adaptation.
    sensitivity: Vector = stored("sensitivity")
    step_size: float = stored("step_size")
    count: float = stored("count")
    # In the units of the data.
    noise: NoiseScale = stored("noise")
    noise_model: NoiseModel = stored("noise_model")
    change_detector: ChangeDetector = stored("change_detector")
    leverage_weight: LeverageWeight = stored("leverage_weight")
    window: RowBuffer = stored("window")
    has_target: bool = stored("has_target")
    is_unnormalized: bool = stored("is_unnormalized")
    function_index: int = stored(
        "function_index", valid=lambda self: range(len(LEARNING_FUNCTIONS))
    )
    # Each of these is chosen automatically if it is 0.
    rate: float = stored("rate")
    beta: float = stored("beta")
    fixed_memory: float = stored("fixed_memory")

    @classmethod
    def create(cls, metric: Vector, w: Vector, **options: Any) -> Self:
        n = len(w)
        options.setdefault("window", RowBuffer.create(STARTUP_ROWS, n))
        return create_with_zero_vectors(
            cls,
            n,
            w=w,
            metric=metric,
            noise_mask=metric > 0.0,
            gains=np.ones(n),
            statistics=FeatureStatistics.create(n),
            noise=NoiseScale(),
            noise_model=NoiseModel.create(False),
            # The published rule learns complete rows only.
            is_embedded=options["is_unnormalized"],
            **cls.create_shared_fields(n, bool(options["has_target"])),
            change_detector=ChangeDetector.create(),
            leverage_weight=LeverageWeight(),
            **options,
        )

    @property
    def plane(self) -> Vector:
        slopes = self.w * self.gains * self.compute_output_unit()
        if self.has_target:
            slopes[-1] = 1.0
        return np.append(-slopes @ self.statistics.center, slopes)

    @property
    def noise_sd(self) -> float:
        sd = math.sqrt(self.noise.variance)
        return sd * self.noise_model.compute_volatility_factor()

    @staticmethod
    def copy_learned_state(new: OjaWangState, old: OjaWangState) -> None:  # type: ignore[override]
        copy_into_wider_state(new, old, new.has_target)
        new.copy_shared_fields(new, old)
        features = slice(len(old.w) - new.has_target, len(new.w) - new.has_target)
        new.w[features] = 0.0

    def compute_output_unit(self) -> float:
        """Return the factor that converts y to a distance, or to a residual of the target."""
        w, gains, n = self.w, self.gains, len(self.w)
        if self.has_target:
            target_coefficient = math.copysign(
                max(abs(w[n - 1]), _MIN_TARGET_COEFFICIENT), w[n - 1]
            )
            return float(1.0 / (target_coefficient * gains[n - 1]))
        squared_norm = 0.0
        for j in range(n):
            squared_norm += (w[j] * gains[j]) ** 2
        return 1.0 / math.sqrt(squared_norm) if squared_norm > 0.0 else 1.0

    def get_statistics(self) -> FeatureStatistics:
        return self.statistics

    def get_noise_model(self) -> NoiseModel:
        return self.noise_model

    def get_window(self) -> RowBuffer:
        return self.window

    def predict_complete(self, row: Vector) -> float:
        w, gains, center = self.w, self.gains, self.statistics.center
        y, n = 0.0, len(row) - self.has_target
        for j in range(n):
            y += w[j] * gains[j] * (row[j] - center[j])
        y *= self.compute_output_unit()
        return float(center[n] - y if self.has_target else y)

    def assess_residual(self, row: Vector, residual: float, extra_error_sd: float) -> Assessment:
        target, level, noise = math.nan, 0.0, self.noise
        if self.has_target:
            target = row[len(row) - 1]
            level = self.statistics.standardize_value(len(row) - 1, target - residual)
        return self.noise_model.assess_row(
            target, residual, level, noise.compute_adjusted_scale(), noise.min_scale, extra_error_sd
        )

    def assess_complete(self, row: Vector, extra_error_sd: float) -> tuple[float, int]:
        residual = self.compute_error(row, self.predict_complete(row))
        assessment = self.assess_residual(row, residual, extra_error_sd)
        return assessment.spread, get_outlier_flag(assessment.score)

    def update_min_scale(self, unit: float) -> None:
        signal_sd = 0.0 if self.is_unnormalized else unit
        self.noise.set_min_scale(0.0, signal_sd, self.noise_model.get_target_step())

    def update_state(self, row: Vector, weight: float, extra_error_sd: float) -> tuple[float, int]:
        x, center, gains, n = self.x, self.statistics.center, self.gains, len(row)
        for j in range(n):
            x[j] = (row[j] - center[j]) * gains[j]
        y, unit = dot(self.w, x, n), self.compute_output_unit()
        assessment = self.assess_residual(row, y * unit, extra_error_sd)
        flags, is_starting = get_outlier_flag(assessment.score), self.window.count < STARTUP_ROWS
        if self.is_unnormalized:
            self.apply_rule(y, weight * self.rate, self.beta)
        elif not is_starting:
            robust_weight = self.compute_row_weight(row, weight, assessment.score)
            if robust_weight > 0.0:
                self.take_normalized_step(row, y, weight, robust_weight, assessment.sd / abs(unit))
        relative_weight = self.noise_model.normalize_sample_weight(weight)
        if not self.noise_model.update(
            assessment, assessment.residual, relative_weight, self.noise, self.change_detector
        ):
            return assessment.spread, flags
        self.window.push(row, weight)
        self.update_min_scale(abs(unit))
        if self.change_detector.misfit.value >= BURST_CUSUM_THRESHOLD:
            flags |= CHANGE
            self.handle_change()
        elif is_starting:
            self.restart_from_window()
        else:
            self.check_fit()
        return assessment.spread, flags

    def is_screened(self) -> bool:
        return self.function_index != LINEAR and not self.is_unnormalized

    def compute_row_weight(self, row: Vector, weight: float, score: float) -> float:
        """tanh bounds the residual but not the input, so leverage points need their own weight."""
        if not self.is_screened():
            return 1.0
        n = len(row)
        return self.leverage_weight.update(
            self.statistics.compute_max_squared_z_score(row, n - self.has_target),
            weight * self.step_size * dot(self.x, self.x, n),
            compute_robust_weight(score),
        )

    def handle_change(self) -> None:
        self.restart_from_window()

    def check_fit(self) -> None:
        """Compare the plane with a fit of the window. Without a target, this does nothing."""

    def apply_rule(self, y: float, rate: float, beta: float) -> None:
        w, n, previous_unit = self.w, len(self.w), self.compute_output_unit()
        previous_w = self.sensitivity if self.is_unnormalized else w
        if self.is_unnormalized:
            copy_into(previous_w, w, n)
        apply_oja_wang_rule(
            w,
            self.x,
            self.noise_mask,
            rate,
            evaluate_learning_function(self.function_index, y, beta),
            y,
        )
        squared_norm = weighted_dot(w, w, self.noise_mask, n)
        if not self.is_unnormalized:
            scale_vector(w, 1.0 / math.sqrt(squared_norm), n)
        elif not 1.0 / _MAX_SQUARED_NORM < squared_norm < _MAX_SQUARED_NORM:
            # The published rule diverges if the rate is too high for the units of the data.
            copy_into(w, previous_w, n)
        # The noise is that of y, whose size in the data's units changes as the plane rotates.
        self.noise.variance *= (self.compute_output_unit() / previous_unit) ** 2

    def take_normalized_step(
        self, row: Vector, y: float, weight: float, robust_weight: float, sd: float
    ) -> None:
        """Apply rule (95), with β and the rate derived from the noise SD and the row's norm."""
        x, n = self.x, len(row)
        mean_square = dot(x, x, n) / n
        beta = self.beta if self.beta > 0.0 else 1.0 / (HUBER_THRESHOLD_SD * sd)
        self.count += robust_weight
        if self.fixed_memory == 0.0:
            self.adapt_step_size(
                y, robust_weight * min(max(y / sd, -HUBER_THRESHOLD_SD), HUBER_THRESHOLD_SD)
            )
        else:
            self.step_size = max(
                1.0 / self.fixed_memory, 1.0 / (n / _MAX_NORMALIZED_STEP + self.count / n)
            )
        step = self.rate * beta if self.rate > 0.0 else self.step_size
        step = min(
            weight * robust_weight * step, _MAX_NORMALIZED_STEP / (n * max(mean_square, 1.0))
        )
        self.apply_rule(y, min(step / beta, _MAX_NORMALIZED_STEP), beta)
        center_rate = robust_weight * max(self.step_size, 1.0 / self.count)
        variance_rate = robust_weight / min(self.count, _VARIANCE_MEMORY_ROWS)
        for j in range(n):
            deviation = row[j] - self.statistics.center[j]
            self.statistics.center[j] = update_average(
                self.statistics.center[j], row[j], center_rate
            )
            self.statistics.variance[j] = update_average(
                self.statistics.variance[j], deviation * deviation, variance_rate
            )
        if self.change_detector.row_count % STARTUP_ROWS == 0:
            self.update_gains()

    def adapt_step_size(self, y: float, influence: float) -> None:
        """Increase the step size if successive gradients correlate, and decrease it otherwise."""
        x, w, sensitivity, n, step = self.x, self.w, self.sensitivity, len(self.x), self.step_size
        # Only the component of a row within the plane rotates the plane.
        projection = dot(x, sensitivity, n) - y * weighted_dot(w, sensitivity, self.noise_mask, n)
        correlation = influence * projection * math.sqrt(2.0 * step / n)
        coefficient = influence - min(step, 1.0 / (_MAX_MEAN_SQUARE * n)) * projection
        for j in range(n):
            sensitivity[j] += coefficient * (x[j] - y * w[j] * self.noise_mask[j])
        step *= 1.0 + _STEP_ADAPTATION_RATE * min(
            max(correlation, -_MAX_GRADIENT_CORRELATION), _MAX_GRADIENT_CORRELATION
        )
        self.step_size = min(max(step, _MIN_NORMALIZED_STEP / n), _MAX_NORMALIZED_STEP / n)

    def update_gains(self) -> None:
        """Update the gains from the variances, and rescale w so that the plane is unchanged.

        Noisy columns share one scale, because separate scales would change the distance metric.
        """
        w, gains, n = self.w, self.gains, len(self.w)
        common_variance = 0.0
        for j in range(n):
            common_variance += (
                self.statistics.variance[j] / self.metric[j] / n if self.noise_mask[j] else 0.0
            )
        if not common_variance > _MIN_VARIANCE:
            return
        for j in range(n):
            variance = (
                common_variance * self.metric[j]
                if self.noise_mask[j]
                else self.statistics.variance[j]
            )
            if variance > _MIN_VARIANCE:
                w[j] *= gains[j] * math.sqrt(variance)
                gains[j] = 1.0 / math.sqrt(variance)
        scale_vector(w, 1.0 / math.sqrt(weighted_dot(w, w, self.noise_mask, n)), n)

    def restart_from_window(self) -> None:
        """Re-estimate the centers, the gains and the noise scale from the last rows."""
        window, n, count = self.window, len(self.w), min(self.window.count, STARTUP_ROWS)
        values = create_filled(count, 0.0)
        if not self.is_unnormalized:
            for j in range(n):
                for age in range(count):
                    values[age] = window.rows[window.get_slot(age), j]
                self.statistics.restart(j, values)
            self.update_gains()
        fill_vector(values, 0.0)
        for age in range(count):
            for j in range(n):
                deviation = window.rows[window.get_slot(age), j] - self.statistics.center[j]
                values[age] += self.w[j] * self.gains[j] * deviation
        offset, sd = compute_median_and_sd(values)
        unit = abs(self.compute_output_unit())
        self.restart_adaptation(unit * math.sqrt(offset * offset + sd * sd), count)
        self.change_detector.clear()

    def restart_adaptation(self, sd: float, row_count: float) -> None:
        self.noise.restart(sd, row_count // 3)
        self.noise_model.restart()
        self.update_min_scale(abs(self.compute_output_unit()))
        self.count, self.step_size = row_count, _MAX_NORMALIZED_STEP / len(self.w)
        fill_vector(self.sensitivity, 0.0)
