"""Clock-drift compensation: a fractional delay of the far end, steered by a Kalman filter.

An echo that is δ samples later than its estimate Y leaves the error E ≈ −iωδY. The weighted
regression of E on −iωY measures δ in each block, and a Kalman filter with the states delay and
drift follows it. Constants are tuned on benchmarks/accuracy/echo.py unless stated.
"""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.echo_input import SampleHistory
from streamfit.filtering.kernels.scalars import MIN_POWER, clip_innovation, clip_value
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import add_multiple, fill_vector
from streamfit.runtime.layout import Layout, Vector, scratch, stored

# The windowed sinc reads this many samples on each side.
INTERPOLATOR_RADIUS = 8
# Audio clocks are specified to about 100 ppm each. Larger drifts are not followed.
_MAX_DRIFT = 1e-3
# A smaller drift at a bound of the delay is noise.
_MIN_SATURATING_DRIFT = 1e-5
_INITIAL_DRIFT_SD = 2e-4
# The SDs of the random walks per block: of the delay in blocks, and of the drift.
_DELAY_NOISE_SD = 6e-6
_DRIFT_NOISE_SD = 1e-7
# The regression's errors are correlated across bins and blocks, which multiplies its variance.
_MEASUREMENT_VARIANCE_FACTOR = 2.5
# Innovations of one sign mean a wrong drift. Their mean square beyond the threshold, in units of
# their variance, increases the drift's random walk with this SD.
_BIAS_RATE = 0.03
_BIAS_THRESHOLD = 0.1
_BIAS_DRIFT_SD = 5e-6


class ClockTracker(Layout, schema_name="echo_clock_tracker"):
    # The far end's delay in samples, and its growth in samples per block.
    delay: float = stored("delay")
    drift: float = stored("drift")
    max_delay: float = stored("max_delay", from_options=True)
    delay_variance: float = stored("delay_variance")
    covariance: float = stored("covariance")
    drift_variance: float = stored("drift_variance")
    bias: float = stored("bias")
    # A clear drift has taken the delay to 0, where the clock cannot follow it.
    is_saturated: bool = stored("is_saturated")
    # One block, with the interpolator's margins.
    segment: Vector = scratch()

    @classmethod
    def create(cls, block_length: int, max_delay: int) -> Self:
        return cls(max_delay=max_delay, segment=np.zeros(block_length + 2 * INTERPOLATOR_RADIUS))

    def get_block_length(self) -> int:
        return len(self.segment) - 2 * INTERPOLATOR_RADIUS

    def reset_delay(self, delay: float) -> None:
        self.delay, self.is_saturated = clip_value(delay, 0.0, self.max_delay), False
        self.drift = self.delay_variance = self.covariance = self.bias = 0.0
        self.drift_variance = (_INITIAL_DRIFT_SD * self.get_block_length()) ** 2

    def restore_drift(self, drift: float, drift_variance: float, block_count: int) -> None:
        """Adopt a known drift, and take the delay back by `block_count` blocks."""
        self.delay = clip_value(self.delay - drift * block_count, 0.0, self.max_delay)
        self.drift, self.drift_variance = drift, drift_variance

    def read_block(self, history: SampleHistory, age: int, block: Vector) -> None:
        """Write the block that ends `age` + `delay` samples ago, by Hann-windowed sinc."""
        whole_delay = int(self.delay)
        fraction = self.delay - whole_delay
        history.read_samples(self.segment, age + whole_delay - INTERPOLATOR_RADIUS)
        fill_vector(block, 0.0)
        # sin(π t) has one magnitude at all taps, and alternating signs.
        sine = math.sin(math.pi * fraction) * (-1.0) ** INTERPOLATOR_RADIUS
        for j in range(2 * INTERPOLATOR_RADIUS):
            angle = math.pi * (j - INTERPOLATOR_RADIUS + fraction)
            sinc = sine / angle if abs(angle) > 1e-6 else 1.0
            window = 0.5 + 0.5 * math.cos(angle / INTERPOLATOR_RADIUS)
            add_multiple(block, sinc * window, self.segment[j:], len(block))
            sine = -sine

    def update_delay(self, score: float, information: float) -> None:
        """Apply the measurement δ = score / information."""
        inverse = 1.0 / (self.delay_variance * information + _MEASUREMENT_VARIANCE_FACTOR)
        max_drift = _MAX_DRIFT * self.get_block_length()
        self.delay = clip_value(
            self.delay + self.delay_variance * inverse * score, 0.0, self.max_delay
        )
        self.drift = clip_value(
            self.drift + self.covariance * inverse * score, -max_drift, max_drift
        )
        self.drift_variance -= self.covariance**2 * inverse * information
        self.covariance *= _MEASUREMENT_VARIANCE_FACTOR * inverse
        self.delay_variance *= _MEASUREMENT_VARIANCE_FACTOR * inverse
        innovation = clip_innovation(score * math.sqrt(inverse / (information + MIN_POWER)))
        self.bias = update_average(self.bias, innovation, _BIAS_RATE)
        excess = max(self.bias**2 - _BIAS_THRESHOLD, 0.0)
        self.drift_variance += excess * (_BIAS_DRIFT_SD * self.get_block_length()) ** 2

    def predict_delay(self) -> None:
        """Predict the next block. The delay stays within the history, and cannot be negative."""
        block_length, delay = self.get_block_length(), self.delay + self.drift
        self.delay = min(delay, self.max_delay) if delay > 0.0 else 0.0
        if self.delay != delay:
            # Against a bound the loop is open, and the drift would wind up.
            self.is_saturated |= self.drift < -_MIN_SATURATING_DRIFT * block_length
            self.drift = 0.0
        self.delay_variance += 2.0 * self.covariance + self.drift_variance
        self.delay_variance += (_DELAY_NOISE_SD * block_length) ** 2
        self.covariance += self.drift_variance
        self.drift_variance += (_DRIFT_NOISE_SD * block_length) ** 2


def delay_response(response: Vector, delay: float) -> Vector:
    """Return an impulse response after the clock's interpolator, from lag 0."""
    whole_delay, fraction = divmod(delay, 1.0)
    times = np.arange(-INTERPOLATOR_RADIUS + 1, INTERPOLATOR_RADIUS + 1) - fraction
    taps = np.sinc(times) * np.cos(0.5 * math.pi * times / INTERPOLATOR_RADIUS) ** 2
    return np.convolve(np.pad(response, (int(whole_delay), 0)), taps)[INTERPOLATOR_RADIUS - 1 :]
