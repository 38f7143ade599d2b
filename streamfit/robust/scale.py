"""A recursive, robust estimate of the noise standard deviation."""

import math

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.robust.quantization import compute_min_sd
from streamfit.robust.weights import compute_taper
from streamfit.runtime.layout import Layout, stored

# The variance update's weight w falls linearly from 1 to 0 between these values of |z|. They are
# below the fit's cutoffs, so that small outliers do not inflate the variance. Tuned on
# benchmarks/accuracy/uncertainty.py.
_VARIANCE_FULL_WEIGHT_SD = 2.5
_VARIANCE_ZERO_WEIGHT_SD = 3.5
# Derived: E[w z²] / E[w] for z ~ N(0, 1).
_VARIANCE_CONSISTENCY_FACTOR = 0.9666
# Derived: a tail quantile of Student's t with ν degrees of freedom is about 1 + (z² + 1) / 4ν times
# the normal quantile z, which is 1 + 2/ν near z = 2.6.
_STUDENT_T_COEFFICIENT = 2.0


class NoiseScale(Layout, schema_name="noise_scale"):
    """The standard deviation of the inliers' residuals."""

    variance: float = stored("variance")
    # The degrees of freedom of `variance`, or 0 if there is no estimate yet.
    degrees_of_freedom: float = stored("degrees_of_freedom")
    min_scale: float = stored("min_scale")

    def restart(self, sd: float, degrees_of_freedom: float) -> None:
        self.variance = sd * sd
        self.degrees_of_freedom = min(degrees_of_freedom, STATISTICS_MEMORY_ROWS)

    def copy_from(self, other: NoiseScale) -> None:
        self.variance, self.degrees_of_freedom = other.variance, other.degrees_of_freedom
        self.min_scale = other.min_scale

    def set_min_scale(self, level: float, signal_sd: float, step: float) -> None:
        """Bound the scale below, so that rounding and quantization errors are never outliers."""
        self.min_scale = compute_min_sd(level, signal_sd, step)

    def compute_adjusted_scale(self) -> float:
        """Return max(σ (1 + 2/ν), `min_scale`) for ν = `degrees_of_freedom`, or inf if ν = 0."""
        if self.degrees_of_freedom <= 0.0:
            return math.inf
        student_t_factor = 1.0 + _STUDENT_T_COEFFICIENT / self.degrees_of_freedom
        return max(math.sqrt(self.variance) * student_t_factor, self.min_scale)

    def update(self, error: float, score: float, weight: float) -> None:
        """Add a residual `error`, weighted by its absolute standardized value `score`."""
        weight *= compute_taper(score, _VARIANCE_FULL_WEIGHT_SD, _VARIANCE_ZERO_WEIGHT_SD)
        if weight > 0.0:
            self.degrees_of_freedom = min(self.degrees_of_freedom + weight, STATISTICS_MEMORY_ROWS)
            sample_variance = error * error / _VARIANCE_CONSISTENCY_FACTOR
            self.variance = update_average(
                self.variance, sample_variance, weight / self.degrees_of_freedom
            )
