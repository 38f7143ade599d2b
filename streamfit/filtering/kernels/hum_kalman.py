"""The Kalman filters of a hum tracker: one for each amplitude, and one for the common phase.

Constants are tuned on benchmarks/accuracy/hum.py unless stated. Rates and variances are per hop.
"""

import math

from streamfit.filtering.kernels.scalars import clip_innovation, clip_value
from streamfit.numerics.smoothing import update_average
from streamfit.runtime.layout import Layout, scratch, stored

# The largest relative deviation from the nominal frequency: 1.5 Hz at 50 Hz.
_MAX_FREQUENCY_DEVIATION = 0.03
# The prior SD of the phase advance in radians: 0.2 Hz at 50 Hz.
_INITIAL_ADVANCE_SD = 0.05
# The variance of the advance's random walk adapts between these bounds.
_MIN_ADVANCE_NOISE = 1e-10
_MAX_ADVANCE_NOISE = 1e-4
_INITIAL_ADVANCE_NOISE = 1e-7
_ADVANCE_NOISE_ADAPTATION_RATE = 0.5
_PHASE_BIAS_RATE = 0.2
# The least variance of that random walk while no hum is detected.
_UNLOCKED_ADVANCE_NOISE = 1e-6
# The variance of an amplitude's random walk, relative to its square, adapts between these bounds.
_MIN_AMPLITUDE_NOISE = 1e-7
_MAX_AMPLITUDE_NOISE = 1e-3
_AMPLITUDE_NOISE_ADAPTATION_RATE = 1.5
# The mean of the normalized innovations. Beyond the threshold, the amplitude has changed.
_AMPLITUDE_BIAS_RATE = 0.05
_AMPLITUDE_BIAS_THRESHOLD = 0.12
_AMPLITUDE_BIAS_GAIN = 0.2
# The noise variance is a weighted sum of the last three innovation powers and the noise floor.
_NEWEST_POWER_WEIGHT = 0.45
_OLDER_POWER_WEIGHT = 0.1
_NOISE_FLOOR_WEIGHT = 0.25
_NOISE_FLOOR_RATE = 0.04
# How fast the running minimum of the noise variance can rise.
_MIN_NOISE_GROWTH_FACTOR = 1.5
# The floor and the minimum are at most 80 dB below the noise variance.
MIN_FLOOR_RATIO = 1e-8
# The bounds and the drift of the CUSUM of a harmonic's log-likelihood ratio.
_MAX_CUSUM_INCREMENT = 2.0
_CUSUM_DRIFT = 0.02
_MAX_CUSUM = 30.0


class Harmonic(Layout, schema_name="hum_harmonic"):
    """The error statistics of one complex amplitude."""

    # 0 until a frame has initialized the amplitude.
    variance: float = stored("variance")
    noise_floor: float = stored("noise_floor")
    min_noise_variance: float = stored("min_noise_variance")
    amplitude_noise: float = stored("amplitude_noise")
    last_innovation_power: float = stored("last_innovation_power")
    older_innovation_power: float = stored("older_innovation_power")
    last_signal_power: float = stored("last_signal_power")
    bias_real: float = stored("bias_real")
    bias_imag: float = stored("bias_imag")
    last_angle: float = stored("last_angle")
    cusum: float = stored("cusum")
    noise_variance: float = scratch()

    def update_noise(self, innovation_power: float) -> None:
        """Set `noise_variance` for this frame. The floor is a harmonic mean over frames."""
        older_powers = self.last_innovation_power + self.older_innovation_power
        self.noise_variance = (
            _NEWEST_POWER_WEIGHT * innovation_power
            + _OLDER_POWER_WEIGHT * older_powers
            + _NOISE_FLOOR_WEIGHT * self.noise_floor
        )
        lower_bound = MIN_FLOOR_RATIO * self.noise_variance
        grown_minimum = _MIN_NOISE_GROWTH_FACTOR * self.min_noise_variance
        self.min_noise_variance = clip_value(grown_minimum, lower_bound, self.noise_variance)
        self.noise_floor = max(self.noise_floor, lower_bound)
        floor_ratio = self.noise_floor / self.noise_variance
        self.noise_floor /= update_average(1.0, floor_ratio, _NOISE_FLOOR_RATE)
        self.older_innovation_power = self.last_innovation_power
        self.last_innovation_power = innovation_power

    def reset_estimate(self, signal_power: float) -> None:
        self.variance = self.noise_floor = self.min_noise_variance = signal_power
        self.amplitude_noise = _MIN_AMPLITUDE_NOISE
        self.last_innovation_power = self.older_innovation_power = 0.0
        self.bias_real = self.bias_imag = self.cusum = 0.0

    def update_cusum(self, signal_power: float, innovation_power: float, leakage: float) -> None:
        """Add the Student t log-likelihood ratio of the predicted amplitude against 0."""
        floor = self.noise_floor + leakage
        ratio = (signal_power + floor) / (innovation_power + floor)
        increment = min(2.0 * math.log(ratio), _MAX_CUSUM_INCREMENT) - _CUSUM_DRIFT
        self.cusum = clip_value(self.cusum + increment, 0.0, _MAX_CUSUM)

    def update_variance(self, innovation: complex, amplitude_power: float) -> float:
        """Return the Kalman gain. Innovations with a significant mean increase the variance."""
        normalized = innovation / math.sqrt(self.variance + self.noise_variance)
        correlation = normalized.real * self.bias_real + normalized.imag * self.bias_imag
        noise = self.amplitude_noise * math.exp(_AMPLITUDE_NOISE_ADAPTATION_RATE * correlation)
        self.amplitude_noise = clip_value(noise, _MIN_AMPLITUDE_NOISE, _MAX_AMPLITUDE_NOISE)
        self.bias_real = update_average(self.bias_real, normalized.real, _AMPLITUDE_BIAS_RATE)
        self.bias_imag = update_average(self.bias_imag, normalized.imag, _AMPLITUDE_BIAS_RATE)
        excess = max(self.bias_real**2 + self.bias_imag**2 - _AMPLITUDE_BIAS_THRESHOLD, 0.0)
        self.variance += _AMPLITUDE_BIAS_GAIN * excess * self.min_noise_variance
        self.variance += self.amplitude_noise * amplitude_power
        gain = self.variance / (self.variance + self.noise_variance)
        self.variance = gain * self.noise_variance
        return gain


class PhaseLoop(Layout, schema_name="hum_phase_loop"):
    """A Kalman filter for the fundamental's phase and its advance per hop, in radians."""

    nominal_advance: float = stored("nominal_advance", from_options=True)
    phase: float = stored("phase")
    advance: float = stored("advance")
    phase_variance: float = stored("phase_variance")
    covariance: float = stored("covariance")
    advance_variance: float = stored("advance_variance")
    advance_noise: float = stored("advance_noise")
    bias: float = stored("bias")

    def update_phase(self, score: float, information: float) -> float:
        """Apply the measurement score / information of the phase error. Return the correction."""
        inverse = 1.0 / (1.0 + self.phase_variance * information)
        if information > 0.0:
            # Successive innovations correlate positively if the process noise is too small.
            normalized = clip_innovation(score * math.sqrt(inverse / information))
            factor = math.exp(_ADVANCE_NOISE_ADAPTATION_RATE * normalized * self.bias)
            noise = self.advance_noise * factor
            self.advance_noise = clip_value(noise, _MIN_ADVANCE_NOISE, _MAX_ADVANCE_NOISE)
            self.bias = update_average(self.bias, normalized, _PHASE_BIAS_RATE)
        correction = self.phase_variance * inverse * score
        self.phase = (self.phase + self.advance + correction) % math.tau
        self.set_deviation(self.get_deviation() + self.covariance * inverse * score)
        self.advance_variance -= self.covariance**2 * inverse * information
        self.covariance *= inverse
        self.phase_variance *= inverse
        self.phase_variance += 2.0 * self.covariance + self.advance_variance
        self.covariance += self.advance_variance
        self.advance_variance += self.advance_noise
        return correction

    def get_deviation(self) -> float:
        return self.advance - self.nominal_advance

    def set_deviation(self, deviation: float) -> None:
        limit = _MAX_FREQUENCY_DEVIATION * self.nominal_advance
        self.advance = self.nominal_advance + clip_value(deviation, -limit, limit)

    def set_frequency(self, deviation: float) -> None:
        """Set the frequency of a loop that has no lock, and keep the loop ready to lock."""
        self.set_deviation(deviation)
        self.advance_noise = max(self.advance_noise, _UNLOCKED_ADVANCE_NOISE)
        if self.advance_variance > _INITIAL_ADVANCE_SD**2:
            self.reset_variances()

    def reset_variances(self) -> None:
        self.phase_variance = self.covariance = self.bias = 0.0
        self.advance_variance = _INITIAL_ADVANCE_SD**2
        self.advance_noise = _INITIAL_ADVANCE_NOISE
