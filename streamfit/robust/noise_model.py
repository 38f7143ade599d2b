"""The noise model that every regressor and NMCA shares.

For the residual r of a linear fit, and a base standard deviation σ that the learner supplies:

    rₜ = ρ rₜ₋₁ + uₜ                          serial correlation
    sd(uₜ) = σ (1 + c lₜ) (1 + b (fₜ − 1))     heteroscedasticity

lₜ is the standardized prediction, and fₜ a short average of past |u| relative to its expectation.
ρ, c and b are `ShrunkSlope` estimates, so they are 0 for independent residuals of one variance.
A quantized or held target bounds the standard deviation from below, and a conformal factor widens
it for heavy tails. Row weights, outlier flags, change detection and intervals all use the result.
"""

import math
from typing import NamedTuple, Self

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, ShrunkSlope, update_average
from streamfit.robust.change_detection import MISFIT_REFERENCE, ChangeDetector
from streamfit.robust.conformal import CALIBRATION_Z, update_conformal_factor
from streamfit.robust.held_target import HeldTarget
from streamfit.robust.quantization import SD_PER_STEP, LevelSpacing, QuantizationEstimator
from streamfit.robust.scale import NoiseScale
from streamfit.robust.weights import (
    FULL_WEIGHT_SD,
    OUTLIER_THRESHOLD_SD,
    ZERO_WEIGHT_SD,
    compute_robust_weight,
)
from streamfit.runtime.layout import Layout, stored

# Derived: E min(|z|, 1.96) for z ~ N(0, 1).
_MEAN_ABSOLUTE_Z = 0.779
# This bound keeps scattered outliers from raising the conformal factor without limit. Tuned on
# benchmarks/accuracy/recorded.py.
_MAX_CALIBRATION = 1.5
# The memory of fₜ. Tuned on benchmarks/accuracy/recorded.py.
_VOLATILITY_MEMORY_ROWS = 4.0
# The bound on each heteroscedastic factor. Tuned on benchmarks/accuracy/recorded.py.
_MIN_SD_FACTOR = 0.4
# Numerical safeguard: it keeps 1 − ρ² positive.
_MAX_AUTOCORRELATION = 0.995
# Numerical safeguard: the fourth powers of standardized residuals stay finite.
_MAX_RESIDUAL_SD = 1e6


class Assessment(NamedTuple):
    """A row's residual as the noise model sees it."""

    # NaN for a hyperplane.
    target: float
    residual: float
    # The residual less its forecast: the error of the prediction.
    error: float
    # lₜ, the base standard deviation σ, and that of `error` before and after calibration.
    level: float
    base_sd: float
    sd: float
    spread: float
    # The absolute standardized innovation, before and after calibration.
    raw_score: float
    score: float


class NoiseModel(Layout, schema_name="noise_model"):
    # Whether predictions include ρ rₜ₋₁. If not, σ is the standard deviation of r instead of u.
    has_forecast: bool = stored("has_forecast")
    autocorrelation: ShrunkSlope = stored("autocorrelation")
    # The last accepted residual, propagated over the rejected rows since then, and the variance
    # that those rows add to the next innovation, in units of var(u).
    expected_residual: float = stored("expected_residual")
    propagation_variance: float = stored("propagation_variance")
    # The last residual, accepted or not.
    last_residual: float = stored("last_residual")
    level_slope: ShrunkSlope = stored("level_slope")
    volatility_slope: ShrunkSlope = stored("volatility_slope")
    volatility: float = stored("volatility")
    calibration: float = stored("calibration")
    quantization: QuantizationEstimator = stored("quantization")
    level_spacing: LevelSpacing = stored("level_spacing")
    held_target: HeldTarget = stored("held_target")
    mean_sample_weight: float = stored("mean_sample_weight")

    @classmethod
    def create(cls, has_forecast: bool) -> Self:
        return cls(
            has_forecast=has_forecast,
            autocorrelation=ShrunkSlope(),
            level_slope=ShrunkSlope(),
            volatility_slope=ShrunkSlope(),
            volatility=1.0,
            calibration=1.0,
            quantization=QuantizationEstimator(),
            level_spacing=LevelSpacing(),
            held_target=HeldTarget.create(),
        )

    def restart(self) -> None:
        """Forget the last residuals after a refit. The slopes describe the stream, and stay."""
        self.expected_residual, self.last_residual, self.propagation_variance = 0.0, 0.0, 0.0
        self.volatility = 1.0

    def clear_distance_levels(self) -> None:
        """Discard the levels of a replaced hyperplane's distances. Those of a target stay."""
        if math.isnan(self.held_target.previous_value):
            self.level_spacing.votes = 0.0

    def get_autocorrelation(self) -> float:
        return min(max(self.autocorrelation.value, -_MAX_AUTOCORRELATION), _MAX_AUTOCORRELATION)

    def get_forecast(self) -> float:
        """Return the part of the next residual that predictions include."""
        return self.get_autocorrelation() * self.expected_residual if self.has_forecast else 0.0

    def compute_innovation_ratio(self) -> float:
        """Return sd(u) / σ."""
        return 1.0 if self.has_forecast else math.sqrt(1.0 - self.get_autocorrelation() ** 2)

    def compute_residual_variance_ratio(self) -> float:
        """Return var(r) / σ²."""
        return 1.0 / (1.0 - self.get_autocorrelation() ** 2) if self.has_forecast else 1.0

    def get_target_step(self) -> float:
        """Return the quantization step. A held target is as imprecise as one with a large step."""
        step = max(self.quantization.get_step(), self.level_spacing.get_step())
        return max(step, self.held_target.get_min_scale() / SD_PER_STEP)

    def compute_level_factor(self, level: float) -> float:
        return max(1.0 + self.level_slope.value * level, _MIN_SD_FACTOR)

    def compute_volatility_factor(self) -> float:
        slope = min(max(self.volatility_slope.value, 0.0), 1.0)
        return max(1.0 + slope * (self.volatility - 1.0), _MIN_SD_FACTOR)

    def normalize_sample_weight(self, weight: float) -> float:
        """Update the mean sample weight, and return the positive `weight` divided by it."""
        if weight != self.mean_sample_weight:
            rate = 1.0 / STATISTICS_MEMORY_ROWS if self.mean_sample_weight > 0.0 else 1.0
            self.mean_sample_weight = update_average(self.mean_sample_weight, weight, rate)
        return weight / self.mean_sample_weight

    def assess_row(
        self,
        target: float,
        residual: float,
        level: float,
        base_sd: float,
        min_sd: float,
        extra_error_sd: float,
    ) -> Assessment:
        """Standardize a residual, without changing the model.

        A row is judged by the smaller of two innovations. The first assumes that any rejected rows
        before it were additive outliers, and the second that the last residual was real (an
        innovation outlier; Fox, 1972). They differ only if the residuals are correlated, and then
        a jump costs one row. A repeated target does not confirm the row before it.
        """
        level = min(max(level, -FULL_WEIGHT_SD), FULL_WEIGHT_SD)
        factor = self.compute_level_factor(level) * self.compute_volatility_factor()
        one_step_sd = max(base_sd * factor, min_sd)
        one_step_variance, extra_variance = one_step_sd**2, extra_error_sd**2
        sd = one_step_sd * math.sqrt(1.0 + self.propagation_variance * self.has_forecast)
        error = residual - self.get_forecast()
        squared_score = error * error / (sd * sd + extra_variance)
        rho = self.get_autocorrelation()
        if rho != 0.0 and not self.held_target.is_repeated(target):
            variance = one_step_variance * (1.0 if self.has_forecast else 1.0 - rho * rho)
            innovation = residual - rho * self.last_residual
            squared_score = min(squared_score, innovation**2 / (variance + extra_variance))
        raw_score = math.sqrt(squared_score)
        calibration = max(self.calibration, 1.0)
        spread, score = sd * calibration, raw_score / calibration
        return Assessment(target, residual, error, level, base_sd, sd, spread, raw_score, score)

    def update(
        self,
        row: Assessment,
        new_residual: float,
        weight: float,
        scale: NoiseScale,
        detector: ChangeDetector,
    ) -> bool:
        """Learn from an assessed row. Return whether it is evidence about the fit.

        `new_residual` is the row's residual after the fit has learned it, and `weight` its sample
        weight relative to the mean.
        """
        is_rejected, weight = row.score > FULL_WEIGHT_SD, min(weight, 1.0)
        target_has_changed = row.target != self.held_target.previous_value
        is_evidence = not self.held_target.is_uninformative(row.target, is_rejected)
        if is_evidence and row.base_sd < math.inf:
            # A residual measures the noise only as far as the fit itself is certain there.
            noise_weight = weight * min(scale.compute_adjusted_scale() / row.base_sd, 1.0) ** 2
            if (
                noise_weight > 0.0
                and row.raw_score < ZERO_WEIGHT_SD
                and not detector.is_in_warning_zone()
            ):
                self.update_estimates(row, noise_weight, scale)
            if row.sd <= scale.min_scale:
                detector.overdispersion.clear()
            detector.observe(row.error, row.raw_score, weight)
        elif (
            not is_evidence and target_has_changed and not is_rejected and row.sd > scale.min_scale
        ):
            # The return to the point mass ends a run, so isolated outliers do not accumulate.
            detector.misfit.update(-weight * MISFIT_REFERENCE)
        self.skip_row()
        rejection = 1.0 - compute_robust_weight(row.score)
        self.expected_residual = new_residual - rejection * (new_residual - self.expected_residual)
        self.propagation_variance *= rejection
        self.last_residual = new_residual
        if not math.isnan(row.target):
            self.held_target.observe(row.target, row.error)
            self.quantization.observe(row.target, row.error)
            self.level_spacing.observe(row.target, row.error)
        elif self.level_spacing.get_step() == 0.0:
            # Quantized columns in an exact relation put the distances themselves on a few levels.
            # Learning all levels blurs them, so the step is kept until the plane is replaced.
            self.level_spacing.observe(row.residual, row.residual)
        return is_evidence

    def skip_row(self) -> None:
        """Propagate the expected residual over a row whose residual is unknown."""
        rho = self.get_autocorrelation()
        self.expected_residual *= rho
        self.propagation_variance = rho * rho * (1.0 + self.propagation_variance)

    def update_estimates(self, row: Assessment, weight: float, scale: NoiseScale) -> None:
        """Update ρ, c, b, σ and the conformal factor with an inlier."""
        z = abs(row.error) / row.sd
        if self.last_residual == self.expected_residual:
            unit = max(row.sd, (abs(self.last_residual) + abs(row.residual)) / _MAX_RESIDUAL_SD)
            self.autocorrelation.update(self.last_residual / unit, row.residual / unit, weight)
        # The magnitude is winsorized, so that moderate outliers cannot pose as a noisy regime.
        magnitude = min(z, CALIBRATION_Z) * row.sd / (_MEAN_ABSOLUTE_Z * row.base_sd)
        relative_magnitude = magnitude / self.compute_level_factor(row.level)
        self.level_slope.update(row.level, magnitude - 1.0, weight)
        self.volatility_slope.update(self.volatility - 1.0, relative_magnitude - 1.0, weight)
        rate = weight / _VOLATILITY_MEMORY_ROWS
        self.volatility = update_average(self.volatility, relative_magnitude, rate)
        if row.raw_score < OUTLIER_THRESHOLD_SD:
            is_miss = z > CALIBRATION_Z * self.calibration
            self.calibration = update_conformal_factor(
                self.calibration, is_miss, weight, _MAX_CALIBRATION
            )
        scale.update(z * scale.compute_adjusted_scale(), z, weight)
