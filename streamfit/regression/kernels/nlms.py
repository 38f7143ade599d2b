"""Robust NLMS on rows of raw features, which it centers and whitens internally."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS
from streamfit.numerics.vectors import add_multiple, compute_sum, copy_into, create_filled, dot
from streamfit.regression.kernels.candidate_fit import compute_window_capacity
from streamfit.regression.kernels.decorrelation import Decorrelator
from streamfit.regression.kernels.nlms_refit import fit_errors, is_far_better
from streamfit.regression.kernels.refit import select_variance
from streamfit.regression.kernels.step_size_control import StepSizeController
from streamfit.robust.feature_statistics import (
    MAX_CONFIRMATION_COUNT,
    MIN_SQUARED_Z_SCORE,
    FeatureStatistics,
)
from streamfit.robust.learner import RobustLearnerState
from streamfit.robust.noise_model import Assessment, NoiseModel
from streamfit.robust.resize import copy_into_wider_state
from streamfit.robust.weights import (
    ZERO_WEIGHT_SD,
    compute_robust_weight,
    compute_taper,
    get_outlier_flag,
)
from streamfit.runtime.layout import Vector, scratch, stored
from streamfit.runtime.state import CHANGE

# The start-up refits all rows each time their number doubles, up to this count. Tuned on
# benchmarks/accuracy/regression.py.
_STARTUP_ROWS = 32
# Feature statistics from fewer rows are unconfirmed. Tuned on benchmarks/accuracy/regression.py.
_MIN_CONFIRMATION_ROWS = 8
# The weights are reset if their error SD exceeds this multiple of the target's SD. Tuned on
# benchmarks/accuracy/regression.py.
_DIVERGENCE_SD_RATIO = 1.6
# The leverage weight falls between these z-scores of a feature. A high-leverage row can be a fault
# whose error is small only because the weight is still near 0, so its leverage is limited to that
# of a typical row. A longer run of such rows is not downweighted. Tuned on
# benchmarks/accuracy/regression.py.
_FULL_WEIGHT_Z_SCORE = math.sqrt(MIN_SQUARED_Z_SCORE)
_MIN_WEIGHT_Z_SCORE = 4.5
_MAX_DOWNWEIGHTED_RUN_ROWS = 8
# Numerical safeguard: it keeps every leverage weight above 0.
_MAX_SQUARED_Z_SCORE = 1e300
# Up to this many features, an LTS fit of the window checks the weights each time the row count
# doubles. It bounds the O(d²) memory of that window and the O(d³) time of one check.
_MAX_CHECKED_FEATURES = 64
# Numerical tolerance: a deviation below this fraction of a feature's value is rounding error.
_RELATIVE_TOLERANCE = 1e-14
# The lower bound on the decorrelator's memory. Tuned on benchmarks/accuracy/regression.py.
_MIN_COVARIANCE_MEMORY_ROWS = 32.0


class NLMSState(RobustLearnerState, schema_name="nlms_state"):
    """Robust NLMS. The first weight is the prediction at the features' running centers."""

    controller: StepSizeController = stored("controller")
    decorrelator: Decorrelator = stored("decorrelator")
    statistics: FeatureStatistics = stored("statistics")
    noise_model: NoiseModel = stored("noise_model")
    window: RowBuffer = stored("window")
    high_leverage_run_length: int = stored("high_leverage_run_length")
    generator: LehmerGenerator = stored("generator")
    # The value of `n_seen` from which the next LTS check is due.
    next_check_row: int = stored("next_check_row")
    # Each of these has an entry for the constant, followed by one for each feature.
    initial: Vector = stored("initial_weights")
    origin: Vector = stored("origin")
    centered: Vector = scratch()
    orthogonal_residuals: Vector = scratch()
    coefficients: Vector = scratch()
    direction: Vector = scratch()

    @classmethod
    def create(cls, initial: Vector) -> Self:
        """Return an untrained state. `initial` is the intercept followed by the weights."""
        n = len(initial)
        is_checked = n - 1 <= _MAX_CHECKED_FEATURES
        return create_with_zero_vectors(
            cls,
            n,
            controller=StepSizeController.create(initial, has_level=True, span=1),
            decorrelator=Decorrelator.create(n - 1),
            statistics=FeatureStatistics.create(n),
            noise_model=NoiseModel.create(True),
            **cls.create_shared_fields(n, True),
            window=RowBuffer.create(compute_window_capacity(n) if is_checked else _STARTUP_ROWS, n),
            generator=LehmerGenerator.create(0),
            initial=initial,
        )

    @property
    def plane(self) -> Vector:
        weights = self.controller.weights
        offset = weights @ self.origin - weights[0] - self.noise_model.get_forecast()
        return np.concatenate([[offset], -weights[1:], [1.0]])

    @property
    def noise_sd(self) -> float:
        sd = math.sqrt(self.controller.noise.variance)
        return sd * self.noise_model.compute_volatility_factor()

    @staticmethod
    def copy_learned_state(new: NLMSState, old: NLMSState) -> None:  # type: ignore[override]
        for name in new.fields:
            if isinstance(getattr(old, name), int):
                setattr(new, name, getattr(old, name))
        copy_into_wider_state(new.controller, old.controller, has_target=False)
        for name in "noise_model", "generator":
            getattr(new, name).memory[:] = getattr(old, name).memory
        new.copy_shared_fields(new, old)
        copy_into_wider_state(new.statistics, old.statistics, has_target=True)
        window = RowBuffer.create(new.window.get_capacity(), len(old.origin))
        for slot in map(old.window.get_slot, reversed(range(old.window.count))):
            window.push(old.window.rows[slot], old.window.weights[slot])
        copy_into_wider_state(new.window, window, has_target=True)
        new.origin[: len(old.origin)] = old.origin
        new.decorrelator.row_count = old.decorrelator.row_count
        for new_group, old_group in zip(
            new.decorrelator.groups, old.decorrelator.groups, strict=False
        ):
            new_group.memory[:] = old_group.memory

    def get_statistics(self) -> FeatureStatistics:
        return self.statistics

    def get_noise_model(self) -> NoiseModel:
        return self.noise_model

    def get_window(self) -> RowBuffer:
        return self.window

    def shift_input(self, j: int, offset: float) -> None:
        self.origin[j + 1] += offset

    def predict_complete(self, row: Vector) -> float:
        return self.compute_fitted_value(row) + self.noise_model.get_forecast()

    def compute_fitted_value(self, row: Vector) -> float:
        weights, origin = self.controller.weights, self.origin
        prediction = weights[0]
        for j in range(len(weights) - 1):
            prediction += weights[j + 1] * (row[j] - origin[j + 1])
        return float(prediction)

    def prepare_row(
        self, row: Vector, centered: Vector, orthogonal_residuals: Vector, coefficients: Vector
    ) -> tuple[float, float]:
        """Center and whiten a row. Return its energy, and the part from unconfirmed features."""
        origin = self.origin
        centered[0] = 1.0
        for j in range(len(row) - 1):
            deviation = row[j] - origin[j + 1]
            is_significant = abs(deviation) > _RELATIVE_TOLERANCE * abs(row[j])
            centered[j + 1] = deviation if is_significant else 0.0
        energy, exempt_energy = self.decorrelator.whiten_row(
            centered[1:], self.statistics, orthogonal_residuals[1:], coefficients[1:]
        )
        return 1.0 + energy, exempt_energy

    def assess_residual(
        self, row: Vector, centered: Vector, error_variance: float, extra_error_sd: float
    ) -> Assessment:
        controller, n = self.controller, len(row)
        target, prediction = row[n - 1], dot(controller.weights, centered, n)
        level, base_sd = (
            self.statistics.standardize_value(n - 1, prediction),
            math.sqrt(error_variance),
        )
        return self.noise_model.assess_row(
            target, target - prediction, level, base_sd, controller.noise.min_scale, extra_error_sd
        )

    def assess_complete(self, row: Vector, extra_error_sd: float) -> tuple[float, int]:
        if self.window.count < 2:
            return math.inf, 0
        n, scale = len(row), self.controller.noise.compute_adjusted_scale()
        centered = create_filled(n, 0.0)
        energy, exempt_energy = self.prepare_row(
            row, centered, create_filled(n, 0.0), create_filled(n, 0.0)
        )
        variance = self.controller.compute_variances(scale, energy, exempt_energy)[1]
        assessment = self.assess_residual(row, centered, variance, extra_error_sd)
        return assessment.spread, get_outlier_flag(assessment.score)

    def update_state(self, row: Vector, weight: float, extra_error_sd: float) -> tuple[float, int]:
        window, spread, flags, is_evidence = self.window, math.inf, 0, True
        weight = self.noise_model.normalize_sample_weight(weight)
        if window.count >= 2:
            spread, flags, is_evidence = self.apply_weighted_update(row, weight, extra_error_sd)
        if is_evidence:
            is_starting = window.count < _STARTUP_ROWS
            window.push(row, weight)
            has_doubled = is_starting and window.count & (window.count - 1) == 0
            if has_doubled or (flags & CHANGE and self.has_diverged()):
                self.restart_from_window()
            elif self.n_seen >= self.next_check_row and window.count == window.get_capacity():
                self.next_check_row = 2 * self.n_seen
                if len(row) - 1 <= _MAX_CHECKED_FEATURES:
                    self.check_weights()
        return spread, flags

    def apply_weighted_update(
        self, row: Vector, weight: float, extra_error_sd: float
    ) -> tuple[float, int, bool]:
        """Learn a row. Return its spread and flags, and whether it is evidence about the fit."""
        controller, centered, n = self.controller, self.centered, len(row)
        energy, exempt_energy = self.prepare_row(
            row, centered, self.orthogonal_residuals, self.coefficients
        )
        noise_variance, error_variance = controller.compute_variances(
            controller.noise.compute_adjusted_scale(), energy, exempt_energy
        )
        assessment = self.assess_residual(row, centered, error_variance, extra_error_sd)
        error, flags = assessment.error, get_outlier_flag(assessment.score)
        controller.gain, controller.robust_weight = 0.0, compute_robust_weight(assessment.score)
        leverage_weight = self.update_leverage_weight(row)
        if controller.robust_weight > 0.0:
            row_weight, extra_variance = weight * leverage_weight, extra_error_sd * extra_error_sd
            controller.set_gain(
                error, energy, exempt_energy, row_weight, noise_variance + extra_variance
            )
            z = error / math.sqrt(error_variance + extra_variance)
            z = min(max(z, -ZERO_WEIGHT_SD), ZERO_WEIGHT_SD)
            direction_output = dot(controller.mean_update_direction, centered, n)
            controller.test_misalignment(z, direction_output, row_weight)
            self.direction[0] = 1.0
            self.decorrelator.compute_direction(self.coefficients[1:], self.direction[1:])
            controller.update_weights(0, self.direction)
            self.update_statistics(row, controller.robust_weight * leverage_weight)
        new_residual = assessment.residual - controller.gain * energy
        is_evidence = self.noise_model.update(
            assessment, new_residual, weight, controller.noise, controller.change_detector
        )
        if flags and is_evidence:
            for j in range(n - 1):
                # A weight that is rejected whenever it matters was learned from an outlier.
                if self.statistics.record_rejection(j, row[j]):
                    self.decorrelator.reset_flags[j] = 1.0
        if controller.noise.degrees_of_freedom < STATISTICS_MEMORY_ROWS:
            # The scale of a converging fit has a short memory of its own. Its falling errors are
            # no evidence that the noise is volatile.
            self.noise_model.volatility = 1.0
        if controller.finish_row(min(energy, energy - exempt_energy + n)):
            self.noise_model.restart()
            flags |= CHANGE
        return assessment.spread, flags, is_evidence

    def update_leverage_weight(self, row: Vector) -> float:
        """Count the run of high-leverage rows, and return this row's leverage weight."""
        statistics, previous = self.statistics, self.window.rows[self.window.newest_slot]
        squared_z_score = statistics.compute_max_squared_z_score(row, len(row) - 1)
        if squared_z_score > MIN_SQUARED_Z_SCORE:
            # A feature that leaves an exact 0 is sparse, and all its informative rows are remote.
            squared_z_score = MIN_SQUARED_Z_SCORE
            for j in range(len(row) - 1):
                if previous[j] != 0.0:
                    squared_z_score = max(
                        squared_z_score, statistics.compute_squared_z_score(j, row[j])
                    )
        self.high_leverage_run_length = (
            self.high_leverage_run_length + 1 if squared_z_score > MIN_SQUARED_Z_SCORE else 0
        )
        if not 0 < self.high_leverage_run_length <= _MAX_DOWNWEIGHTED_RUN_ROWS:
            return 1.0
        return max(
            compute_taper(math.sqrt(squared_z_score), _FULL_WEIGHT_Z_SCORE, _MIN_WEIGHT_Z_SCORE),
            1.0 / min(squared_z_score, _MAX_SQUARED_Z_SCORE),
        )

    def update_statistics(self, row: Vector, robust_weight: float) -> None:
        """Update the covariances and centers, and shift the intercept to preserve predictions."""
        controller, center, origin = self.controller, self.statistics.center, self.origin
        self.statistics.update(row, robust_weight)
        memory = max(controller.compute_effective_memory(), _MIN_COVARIANCE_MEMORY_ROWS)
        rank = self.decorrelator.update_covariance(
            self.orthogonal_residuals[1:],
            self.coefficients[1:],
            robust_weight,
            memory,
            self.generator,
        )
        self.decorrelator.clear_reset_flags(self.statistics)
        controller.parameter_count = 1.0 + rank
        intercept_shift, block_start_shift, direction_shift = 0.0, 0.0, 0.0
        for j in range(len(row) - 1):
            shift, origin[j + 1] = center[j] - origin[j + 1], center[j]
            intercept_shift += shift * controller.weights[j + 1]
            block_start_shift += shift * controller.block_start_weights[j + 1]
            direction_shift += shift * controller.mean_update_direction[j + 1]
        controller.weights[0] += intercept_shift
        controller.block_start_weights[0] += block_start_shift
        controller.mean_update_direction[0] += direction_shift
        self.update_min_scale()

    def update_min_scale(self) -> None:
        statistics, target = self.statistics, len(self.origin) - 1
        sd = math.sqrt(statistics.variance[target])
        self.controller.noise.set_min_scale(
            statistics.center[target], sd, self.noise_model.get_target_step()
        )

    def compute_column_median_and_sd(self, j: int) -> tuple[float, float]:
        window = self.window
        values = create_filled(min(window.count, _STARTUP_ROWS), 0.0)
        for age in range(len(values)):
            values[age] = window.rows[window.get_slot(age), j]
        return compute_median_and_sd(values)

    def has_diverged(self) -> bool:
        _, sd = self.compute_column_median_and_sd(len(self.origin) - 1)
        return self.controller.noise.compute_adjusted_scale() > _DIVERGENCE_SD_RATIO * sd > 0.0

    def check_weights(self) -> None:
        """Adopt the LTS fit of the window if it is far better than the current weights."""
        window, statistics, controller = self.window, self.statistics, self.controller
        n, errors = len(self.origin), create_filled(window.count, 0.0)
        for i in range(window.count):
            row = window.rows[window.get_slot(window.count - 1 - i)]
            errors[i] = row[n - 1] - self.compute_fitted_value(row)
        fit, corrections = fit_errors(window, errors, controller.noise.min_scale, self.generator)
        if not is_far_better(fit, errors, self.noise_model.compute_innovation_ratio()):
            return
        controller.weights[0] = self.compute_fitted_value(fit.centers[1:])
        add_multiple(controller.weights, 1.0, corrections, n)
        copy_into(self.origin[1:], fit.centers[1:], n - 1)
        for j in range(n):
            statistics.center[j] = fit.centers[j + 1]
            statistics.variance[j] = select_variance(window, fit, j, statistics.variance[j])
        inlier_count = compute_sum(fit.kept)
        self.decorrelator.restart(statistics.variance[: n - 1], inlier_count)
        controller.restart_scale(fit.sd, float(n))
        controller.covariance_scale = controller.compute_covariance_scale(n / inlier_count)
        controller.warm_up_rows = 0
        self.noise_model.restart()

    def restart_from_window(self) -> None:
        """Reset the centers and scales to the window's medians and MADs, and replay its rows."""
        window, statistics, controller = self.window, self.statistics, self.controller
        count, n = min(window.count, _STARTUP_ROWS), len(self.origin)
        for j in range(n):
            center, sd = self.compute_column_median_and_sd(j)
            statistics.center[j], statistics.variance[j] = center, sd * sd
            statistics.confirmation_count[j] = (
                MAX_CONFIRMATION_COUNT if sd * sd > 0.0 and count >= _MIN_CONFIRMATION_ROWS else 0.0
            )
        statistics.count = count
        self.decorrelator.restart(statistics.variance[: n - 1], math.sqrt(count))
        copy_into(self.origin[1:], statistics.center, n - 1)
        copy_into(controller.weights, self.initial, n)
        controller.weights[0] = 0.0
        errors = create_filled(count, 0.0)
        for age in range(count):
            row = window.rows[window.get_slot(age)]
            errors[age] = row[n - 1] - self.compute_fitted_value(row)
        controller.weights[0], sd = compute_median_and_sd(errors)
        self.update_min_scale()
        controller.start(sd, n, n + count)
        self.noise_model.restart()
        if count >= 2:
            for age in range(count - 1, -1, -1):
                # The medians already include these rows, so a run of high leverage is no evidence
                # of a shift.
                slot, self.high_leverage_run_length = window.get_slot(age), 0
                self.apply_weighted_update(window.rows[slot], window.weights[slot], 0.0)
