"""The forecast of each sensor's residual, which corrects its conditional mean."""

from typing import Self

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import add_multiple
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Vector, scratch, stored
from streamfit.subspace.kernels.monitoring.baselines import Baselines
from streamfit.subspace.kernels.monitoring.sensor_model import SensorModel

# The averaging rate of a residual's offset, and its decay for each row without a reading. Tuned on
# the reconstruction benchmark, as are the next two.
_OFFSET_RATE = 0.02
_OFFSET_DECAY_RATE = 0.003
# The LMS step size of the response coefficients.
_RESPONSE_STEP = 0.005
# The averaging rate of the smoothed estimate.
_SMOOTHING_RATE = 0.2
# The three-sigma rule. It bounds the extrapolation of the quadratic term, and keeps LMS stable.
_MAX_ESTIMATE_SD = 3.0


@kernel
def _compute_estimate(model: SensorModel, sensor: int) -> float:
    """Return a sensor's conditional mean as a clipped z-score."""
    z_score = model.standardized[sensor] - model.residual[sensor] * model.inverse_scale[sensor]
    return float(min(max(z_score, -_MAX_ESTIMATE_SD), _MAX_ESTIMATE_SD))


class ResidualForecast(Layout, schema_name="residual_forecast"):
    """A residual is a slow offset, an AR(1) transient and the response to the estimate z.

    The response a z + b (z² − 1) / 2 + 2 c (z − EWMA(z)) is a sensor's own gain, curvature and lag,
    which the static linear model lacks.
    """

    offset: Vector = stored("offset")
    transient: Vector = stored("transient")
    # The AR(1) coefficient, 1 − Var(Δr) / (2 Var(r)).
    autocorrelation: Vector = stored("autocorrelation")
    gain: Vector = stored("gain")
    curvature: Vector = stored("curvature")
    lag: Vector = stored("lag")
    smoothed_estimate: Vector = stored("smoothed_estimate")

    estimates: Vector = scratch()
    # The residual less the offset and the response, or 0 without a normal reading.
    errors: Vector = scratch()

    @classmethod
    def create(cls, sensor_count: int) -> Self:
        return create_with_zero_vectors(cls, sensor_count)

    def refresh_autocorrelation(self, baselines: Baselines, sensor: int) -> None:
        variance = baselines.slow_residual[sensor] + baselines.fast_residual[sensor]
        variance = max(variance, baselines.min_variance[sensor])
        ratio = baselines.residual_change[sensor] / (2.0 * variance)
        self.autocorrelation[sensor] = max(1.0 - ratio, 0.0)

    def compute_level(self, j: int, z: float) -> float:
        """Return the offset plus the response."""
        response = self.gain[j] * z + self.curvature[j] * (z * z - 1.0) / 2.0
        response += 2.0 * self.lag[j] * (z - self.smoothed_estimate[j])
        return float(self.offset[j] + response)

    def predict_residual(self, model: SensorModel, sensor: int) -> float:
        level = self.compute_level(sensor, _compute_estimate(model, sensor))
        return float(level + self.autocorrelation[sensor] * self.transient[sensor])

    def push_residuals(self, model: SensorModel, is_observed: Vector, is_normal: bool) -> None:
        """Advance by one row. The residuals of a row that is not normal count as missing."""
        size, z, errors = len(is_observed), self.estimates, self.errors
        for j in range(size):
            z[j] = _compute_estimate(model, j)
        for j in range(size):
            error = model.residual[j] - self.compute_level(j, z[j])
            errors[j] = error * (is_observed[j] * is_normal)
        add_multiple(self.offset, _OFFSET_RATE, errors, size)
        for j in range(size):
            is_missing = 1.0 - is_observed[j] * is_normal
            self.offset[j] *= 1.0 - _OFFSET_DECAY_RATE * is_missing
            self.transient[j] = errors[j] + is_missing * self.autocorrelation[j] * self.transient[j]
        for j in range(size):
            smoothed = self.smoothed_estimate[j]
            self.smoothed_estimate[j] = update_average(smoothed, z[j], _SMOOTHING_RATE)

    def update_response(self) -> None:
        """Take an LMS step on the row of the last `push_residuals`."""
        z, errors = self.estimates, self.errors
        for j in range(len(z)):
            self.gain[j] += _RESPONSE_STEP * errors[j] * z[j]
            self.curvature[j] += _RESPONSE_STEP * errors[j] * (z[j] * z[j] - 1.0) / 2.0
        for j in range(len(z)):
            self.lag[j] += _RESPONSE_STEP * errors[j] * 2.0 * (z[j] - self.smoothed_estimate[j])
