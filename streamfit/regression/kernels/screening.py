"""RLS as an M-estimator: each row is weighted by its standardized innovation and its leverage."""

import math

import numpy as np

from streamfit.numerics.autocorrelation import compute_serial_inflation
from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.vectors import create_filled
from streamfit.regression.kernels.rls import UNBOUNDED_LEVERAGE, RLSTracker
from streamfit.robust.change_detection import ChangeDetector
from streamfit.robust.feature_statistics import FeatureStatistics
from streamfit.robust.learner import RobustLearnerState
from streamfit.robust.leverage import LeverageWeight
from streamfit.robust.noise_model import Assessment, NoiseModel
from streamfit.robust.scale import NoiseScale
from streamfit.robust.weights import compute_robust_weight, get_outlier_flag
from streamfit.runtime.layout import Vector, stored
from streamfit.runtime.state import CHANGE


class ReweightedState(RobustLearnerState, schema_name="reweighted_state"):
    """An `RLSTracker` whose rows are weighted under a `NoiseModel`."""

    tracker: RLSTracker = stored("tracker")
    noise: NoiseScale = stored("noise")
    noise_model: NoiseModel = stored("noise_model")
    leverage_weight: LeverageWeight = stored("leverage_weight")
    change_detector: ChangeDetector = stored("change_detector")
    # The last rows that were evidence about the fit, accepted or not.
    window: RowBuffer = stored("window")

    @property
    def plane(self) -> Vector:
        fit = self.tracker.fit
        slopes = fit.plane[1 : fit.size]
        offset = fit.plane[0] - slopes @ fit.origin[: fit.size - 1]
        offset -= self.noise_model.get_forecast()
        return np.append(offset, slopes) * self.tracker.get_output_unit()

    @property
    def noise_sd(self) -> float:
        sd = math.sqrt(self.noise.variance) * self.tracker.get_output_unit()
        return sd * self.noise_model.compute_volatility_factor()

    @property
    def effective_memory(self) -> float:
        experts, count = self.tracker.experts, self.tracker.fit.count
        return min(experts.effective_memory, count) if experts.are_enabled() else count

    @property
    def standard_errors(self) -> Vector:
        """The standard error of each weight, in column order.

        Residuals and an input with autocorrelations ρ and φ multiply its variance by
        (1 + ρφ) / (1 − ρφ).
        """
        fit, n = self.tracker.fit, self.tracker.fit.size - 1
        if self.noise.degrees_of_freedom == 0.0:
            return np.full(n - 1, math.inf)
        squares = fit.factor.rows[1:n, 1:n] ** 2
        with np.errstate(divide="ignore", invalid="ignore"):
            diagonal = np.where(squares > 0.0, squares / fit.factor.pivots[1:n, None], 0.0).sum(0)
        variance = self.noise.variance * self.noise_model.compute_residual_variance_ratio()
        variance *= (
            self.tracker.experts.variance_inflation * fit.squared_weight_sum / fit.weight_sum
        )
        rho, statistics = self.noise_model.get_autocorrelation(), self.tracker.statistics
        for j in range(n - 1):
            product = rho * self.imputer.compute_autocorrelation(j, statistics)
            diagonal[j] *= compute_serial_inflation(1.0, product)
        return np.asarray(np.sqrt(max(variance, self.noise.min_scale**2) * diagonal))

    def get_statistics(self) -> FeatureStatistics:
        return self.tracker.statistics

    def get_noise_model(self) -> NoiseModel:
        return self.noise_model

    def get_window(self) -> RowBuffer:
        return self.window

    def predict_complete(self, row: Vector) -> float:
        tracker = self.tracker
        prediction = tracker.predict(row) + self.noise_model.get_forecast()
        if math.isfinite(prediction):
            return prediction
        # The fit has overflowed, and the next refit replaces it.
        return tracker.get_signal_level_and_sd()[0] if tracker.has_target() else 0.0

    def assess_residual(self, row: Vector, leverage: float, extra_error_sd: float) -> Assessment:
        tracker, noise = self.tracker, self.noise
        residual, target, level = tracker.fit.compute_residual(row), math.nan, 0.0
        if tracker.has_target():
            target = row[tracker.get_input_count()]
            prediction = target - residual + self.noise_model.get_forecast()
            level = tracker.statistics.standardize_value(tracker.get_input_count(), prediction)
        sd_factor = math.sqrt(1.0 + tracker.compute_relative_variance(leverage))
        base_sd = noise.compute_adjusted_scale() * sd_factor
        if not (base_sd < math.inf and math.isfinite(residual + level)):
            # There is no scale yet, the row is in a new direction, or the fit has overflowed.
            base_sd, level = math.inf, 0.0
        return self.noise_model.assess_row(
            target, residual, level, base_sd, noise.min_scale, extra_error_sd
        )

    def assess_complete(self, row: Vector, extra_error_sd: float) -> tuple[float, int]:
        tracker, n = self.tracker, self.tracker.fit.size
        leverage = tracker.compute_row_leverage(row, create_filled(n, 0.0), create_filled(n, 0.0))
        assessment = self.assess_residual(row, leverage, extra_error_sd)
        return assessment.spread * tracker.get_output_unit(), get_outlier_flag(assessment.score)

    def handle_change(self, row: Vector, assessment: Assessment, weight: float) -> bool:
        """Test for a change after a row of this relative weight. Return whether one occurred."""
        raise NotImplementedError

    def update_state(self, row: Vector, weight: float, extra_error_sd: float) -> tuple[float, int]:
        tracker, noise_model = self.tracker, self.noise_model
        tracker.prepare_row(row)
        assessment = self.assess_residual(row, tracker.leverage, extra_error_sd)
        spread = assessment.spread * tracker.get_output_unit()
        flags = get_outlier_flag(assessment.score)
        self.apply_weighted_update(row, weight, assessment, extra_error_sd)
        relative_weight = min(noise_model.normalize_sample_weight(weight), 1.0)
        is_evidence = noise_model.update(
            assessment,
            tracker.fit.compute_residual(row),
            relative_weight,
            self.noise,
            self.change_detector,
        )
        level, signal_sd = tracker.get_signal_level_and_sd()
        self.noise.set_min_scale(level, signal_sd, noise_model.get_target_step())
        if not is_evidence:
            return spread, flags
        # A run of rejections cannot be attributed to any one column.
        if flags and not self.change_detector.is_in_warning_zone():
            tracker.record_rejection(row, self.window)
        self.window.push(row, weight)
        return spread, flags | CHANGE * self.handle_change(row, assessment, relative_weight)

    def apply_weighted_update(
        self, row: Vector, weight: float, assessment: Assessment, extra_error_sd: float
    ) -> None:
        """Update the tracker with the prepared row."""
        tracker = self.tracker
        robust_weight = self.leverage_weight.update(
            tracker.statistics.compute_max_squared_z_score(row, tracker.get_input_count()),
            weight * tracker.leverage if tracker.leverage < UNBOUNDED_LEVERAGE else 0.0,
            compute_robust_weight(assessment.score),
        )
        if robust_weight > 0.0:
            noise_model = self.noise_model
            rho = noise_model.get_autocorrelation() * noise_model.has_forecast
            tracker.update(row, weight, robust_weight, assessment.sd, rho)
