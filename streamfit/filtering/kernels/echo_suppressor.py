"""The residual echo suppressor: a spectral gain max(1 − β R / |E|², floor) on the linear output E.

The residual echo's power R is a learned fraction, in each bin, of the echo estimate's decaying
power. β is large while R and the noise explain E, and small while the near end speaks. Frames have
an asymmetric window with a short overlap, which is all the latency that the suppressor adds.

Constants are tuned on benchmarks/accuracy/echo.py. Rates are per block.
"""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.fft import RealTransform
from streamfit.filtering.kernels.scalars import MIN_POWER, clip_value, compute_power
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import compute_sum, copy_into, fill_vector
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored

# The decay of the echo's power, which covers reverberation.
_ECHO_DECAY_RATE = 0.08
# The share of the mean echo power that distortion spreads to every bin.
_DISTORTION_SHARE = 0.03
_ERROR_POWER_RATE = 0.6
# The noise floor is a running minimum that rises by this fraction per block.
_NOISE_RISE_RATE = 0.003
_NOISE_FALL_RATE = 0.1
# The rates of the residual fraction, and the largest observation over its current value.
_SINGLE_TALK_LEARNING_RATE = 0.07
_DOUBLE_TALK_LEARNING_RATE = 0.002
_MAX_OBSERVATION_RATIO = 4.0
_MIN_RESIDUAL_FRACTION = 1e-5
# The near end is active if the error is this many times R plus the noise, and for a while after.
_NEAR_END_THRESHOLD = 5.0
# The share of the echo's power that is added to R there, for bursts of distortion at its peaks.
_BURST_SHARE = 0.003
_NEAR_END_DECAY_RATE = 0.02
# β without and with near-end speech.
_SINGLE_TALK_OVERESTIMATION = 150.0
_DOUBLE_TALK_OVERESTIMATION = 0.5
# The output's least power, over the noise floor.
_OUTPUT_FLOOR_RATIO = 0.02

_ERROR, _ECHO = range(2)


class Suppressor(Layout, schema_name="echo_suppressor"):
    # The last two blocks of the linear output and of the echo estimate.
    frames: Matrix = stored("frames")
    analysis_window: Vector = stored("analysis_window", from_options=True)
    # For the frame's last block and the overlap before it.
    synthesis_window: Vector = stored("synthesis_window", from_options=True)
    overlap: Vector = stored("overlap")
    error_powers: Vector = stored("error_powers")
    echo_powers: Vector = stored("echo_powers")
    noise_powers: Vector = stored("noise_powers")
    residual_fractions: Vector = stored("residual_fractions")
    # From 0 in single talk to 1 while the near end speaks.
    near_end_activity: float = stored("near_end_activity")
    transform: RealTransform = scratch()
    # The echo's power with its distortion, of which R is a fraction.
    excitations: Vector = scratch()

    @classmethod
    def create(cls, block_length: int, overlap_length: int) -> Self:
        def create_rise(length: int) -> Vector:
            return np.sin(0.5 * math.pi * (np.arange(length) + 0.5) / length)

        flat_length, bins = block_length - overlap_length, np.zeros(block_length + 1)
        rise = create_rise(overlap_length)
        return cls(
            frames=np.zeros((2, 2 * block_length)),
            analysis_window=np.r_[create_rise(flat_length) ** 2, np.ones(block_length), rise[::-1]],
            synthesis_window=np.r_[rise**2, np.ones(flat_length), rise[::-1]],
            overlap=np.zeros(overlap_length),
            error_powers=bins,
            echo_powers=bins,
            noise_powers=bins,
            residual_fractions=bins + 1.0,
            transform=RealTransform.create(2, 2 * block_length),
            excitations=bins,
        )

    def clear_levels(self) -> None:
        fill_vector(self.error_powers, 0.0)
        fill_vector(self.echo_powers, 0.0)
        fill_vector(self.noise_powers, 0.0)

    def reset_leakage(self) -> None:
        """Expect a residual as strong as the echo estimate, as from an untrained filter."""
        fill_vector(self.residual_fractions, 1.0)

    def add_residual(self, microphone: Vector, estimate: Vector, removed: Vector) -> None:
        """Add the residual echo to `removed`, a block that is delayed by the overlap."""
        length, transform, overlap = len(microphone), self.transform, self.overlap
        for row in range(2):
            frame, windowed = self.frames[row], transform.frames[row]
            block = frame[length:]
            copy_into(frame, block, length)
            for i in range(length):
                block[i] = microphone[i] - estimate[i] if row == _ERROR else estimate[i]
            for i in range(len(frame)):
                windowed[i] = frame[i] * self.analysis_window[i]
        transform.transform_frames(2)
        self.update_powers()
        self.update_activity()
        self.extract_residual()
        self.update_residual_fractions()
        transform.invert_spectra(1)
        residual = transform.frames[_ERROR][length - len(overlap) :]
        for i in range(length):
            removed[i] += residual[i] * self.synthesis_window[i]
        for i in range(len(overlap)):
            removed[i] += overlap[i]
            overlap[i] = residual[length + i] * self.synthesis_window[length + i]

    def update_powers(self) -> None:
        errors, echoes, noises = self.error_powers, self.echo_powers, self.noise_powers
        for k in range(len(errors)):
            error_power = compute_power(self.transform.get_bin(_ERROR, k))
            echo_power = compute_power(self.transform.get_bin(_ECHO, k))
            errors[k] = update_average(errors[k], error_power, _ERROR_POWER_RATE)
            echoes[k] = max(echo_power, update_average(echoes[k], echo_power, _ECHO_DECAY_RATE))
        for k in range(len(errors)):
            falling = update_average(noises[k], errors[k], _NOISE_FALL_RATE)
            rising = (1.0 + _NOISE_RISE_RATE) * noises[k]
            noises[k] = min(falling, rising) if noises[k] > 0.0 else errors[k]
        distortion = _DISTORTION_SHARE * compute_sum(echoes) / len(echoes)
        for k in range(len(errors)):
            self.excitations[k] = echoes[k] + distortion

    def update_activity(self) -> None:
        expected = compute_sum(self.noise_powers) + MIN_POWER
        for k in range(len(self.excitations)):
            expected += (self.residual_fractions[k] + _BURST_SHARE) * self.excitations[k]
        ratio = compute_sum(self.error_powers) / expected
        activity = clip_value(ratio / _NEAR_END_THRESHOLD - 1.0, 0.0, 1.0)
        self.near_end_activity = max(activity, self.near_end_activity - _NEAR_END_DECAY_RATE)

    def extract_residual(self) -> None:
        """Multiply the error spectrum by 1 − gain."""
        ratio = _DOUBLE_TALK_OVERESTIMATION / _SINGLE_TALK_OVERESTIMATION
        overestimation = _SINGLE_TALK_OVERESTIMATION * ratio**self.near_end_activity
        for k in range(len(self.excitations)):
            inverse = 1.0 / (self.error_powers[k] + MIN_POWER)
            residual = overestimation * self.residual_fractions[k] * self.excitations[k]
            floor = math.sqrt(min(_OUTPUT_FLOOR_RATIO * self.noise_powers[k] * inverse, 1.0))
            fraction = min(residual * inverse, 1.0 - floor)
            self.transform.set_bin(_ERROR, k, self.transform.get_bin(_ERROR, k) * fraction)

    def update_residual_fractions(self) -> None:
        """Average the clipped ratio of error to echo, where the residual is above the noise."""
        rate = update_average(
            _SINGLE_TALK_LEARNING_RATE, _DOUBLE_TALK_LEARNING_RATE, self.near_end_activity
        )
        fractions, excitations = self.residual_fractions, self.excitations
        for k in range(len(fractions)):
            residual = fractions[k] * excitations[k]
            inverse = 1.0 / (residual + self.noise_powers[k] + MIN_POWER)
            ratio = min(self.error_powers[k] * inverse, _MAX_OBSERVATION_RATIO)
            factor = 1.0 + rate * residual * inverse * (ratio - 1.0)
            fractions[k] = clip_value(fractions[k] * factor, _MIN_RESIDUAL_FRACTION, 1.0)
