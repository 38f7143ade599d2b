"""The linear echo estimate: a slow and a fast Kalman filter, in a convex combination.

Both filters learn from pre-emphasized signals, which reduces the leakage from strong low
frequencies. Constants are tuned on benchmarks/accuracy/echo.py. Rates are per block.
"""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.echo_clock import ClockTracker
from streamfit.filtering.kernels.echo_input import SampleHistory
from streamfit.filtering.kernels.echo_kalman import FarEndSpectra, KalmanFilter
from streamfit.filtering.kernels.fft import RealTransform
from streamfit.filtering.kernels.scalars import MIN_POWER, clip_value, compute_power
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_into, fill_vector
from streamfit.runtime.layout import Layout, Vector, scratch, stored

# The corner frequency of the pre-emphasis, in radians per block: 80 Hz.
_PRE_EMPHASIS_CORNER = 2.0
# The error power Ψ follows a rise quickly, to stop adaptation when the near end starts.
_ERROR_POWER_RISE_RATE = 0.12
_ERROR_POWER_FALL_RATE = 0.17
_MIXTURE_RATE = 0.1
# The slow filter moves toward the fast one at this rate, times the squared relative advantage.
_TRANSFER_RATE = 0.2
_MIN_TRANSFER_FRACTION = 2e-3
# The first partitions change most, and are constrained more often.
_LEADING_PARTITION_COUNT = 4

# The rows of the transform, and the indices of the filters.
SLOW, FAST, _MICROPHONE, _CONSTRAINT = range(4)
# Derived: rocket-fft transforms four rows together in little more than the time of one.
_ROW_COUNT = 4


class Mixture(Layout, schema_name="echo_mixture"):
    """Averages over blocks, of the slow filter's error e and the estimates' difference Δ."""

    error_energy: float = stored("error_energy")
    cross_energy: float = stored("cross_energy")
    difference_energy: float = stored("difference_energy")
    # The fast filter's weight λ in [0, 1], which minimizes the energy of e − λΔ.
    fast_weight: float = stored("fast_weight")

    def update_weight(self, microphone: Vector, slow: Vector, fast: Vector) -> None:
        error_energy = cross_energy = difference_energy = 0.0
        for i in range(len(microphone)):
            error, difference = microphone[i] - slow[i], fast[i] - slow[i]
            error_energy += error * error
            cross_energy += error * difference
            difference_energy += difference * difference
        rate = _MIXTURE_RATE
        self.error_energy = update_average(self.error_energy, error_energy, rate)
        self.cross_energy = update_average(self.cross_energy, cross_energy, rate)
        self.difference_energy = update_average(self.difference_energy, difference_energy, rate)
        self.fast_weight = clip_value(
            self.cross_energy / (self.difference_energy + MIN_POWER), 0.0, 1.0
        )

    def compute_fast_advantage(self) -> float:
        """Return 1 − (the fast filter's error energy over the slow one's), or 0 if negative."""
        advantage = 2.0 * self.cross_energy - self.difference_energy
        return max(advantage / (self.error_energy + MIN_POWER), 0.0)


class LinearCanceller(Layout, schema_name="echo_linear_canceller"):
    clock: ClockTracker = stored("clock")
    far_end: FarEndSpectra = stored("far_end")
    filters: list[KalmanFilter] = stored("filters")
    mixture: Mixture = stored("mixture")
    error_powers: Vector = stored("error_powers")
    # The previous block of the delayed far end, after pre-emphasis.
    last_far_block: Vector = stored("last_far_block")
    # The states of the pre-emphasis filters, and of each estimate's de-emphasis.
    last_far_sample: float = stored("last_far_sample")
    last_microphone_sample: float = stored("last_microphone_sample")
    last_estimates: Vector = stored("last_estimates")
    block_count: int = stored("block_count")
    transform: RealTransform = scratch()
    # The current block of the microphone, and of each filter's echo estimate.
    microphone: Vector = scratch()
    slow_estimate: Vector = scratch()
    estimate: Vector = scratch()

    @classmethod
    def create(cls, block_length: int, partition_count: int, max_delay: int) -> Self:
        bin_count, block = block_length + 1, np.zeros(block_length)
        spectra = np.zeros((partition_count, bin_count))
        return cls(
            clock=ClockTracker.create(block_length, max_delay),
            far_end=FarEndSpectra(real=spectra, imag=spectra),
            filters=[
                KalmanFilter.create(partition_count, bin_count, is_fast=index == FAST)
                for index in (SLOW, FAST)
            ],
            mixture=Mixture(),
            error_powers=np.zeros(bin_count),
            last_far_block=block,
            last_estimates=np.zeros(2),
            transform=RealTransform.create(_ROW_COUNT, 2 * block_length),
            microphone=block,
            slow_estimate=block,
            estimate=block,
        )

    @property
    def impulse_response(self) -> Vector:
        """The combined filter's taps, which follow the clock's delay."""
        slow, fast = (kalman.path.real + 1j * kalman.path.imag for kalman in self.filters)
        responses = np.fft.irfft(slow + self.mixture.fast_weight * (fast - slow))
        return responses[:, : len(self.microphone)].ravel()

    def get_pre_emphasis(self) -> float:
        """Return a in the filter 1 − a z⁻¹."""
        return math.exp(-_PRE_EMPHASIS_CORNER / len(self.microphone))

    def clear_levels(self) -> None:
        """Discard every average that is in the signals' units."""
        mixture = self.mixture
        mixture.error_energy = mixture.cross_energy = mixture.difference_energy = 0.0
        fill_vector(self.error_powers, 0.0)
        fill_vector(self.last_estimates, 0.0)

    def push_far_end(self, history: SampleHistory, age: int) -> None:
        """Add the spectrum of the frame whose newest block ends `age` samples ago."""
        length, coefficient = len(self.microphone), self.get_pre_emphasis()
        frame, block, emphasized = self.transform.frames[0], self.estimate, self.last_far_block
        self.clock.read_block(history, age, block)
        copy_into(frame, emphasized, length)
        emphasized[0] = block[0] - coefficient * self.last_far_sample
        for i in range(length - 1):
            emphasized[i + 1] = block[i + 1] - coefficient * block[i]
        self.last_far_sample = block[length - 1]
        copy_into(frame[length:], emphasized, length)
        self.transform.transform_frames(1)
        self.far_end.advance_ring()
        real, imag = self.far_end.get_spectrum(0)
        self.transform.read_spectrum(0, real, imag)
        self.clock.predict_delay()

    def process_block(self, is_learned: bool) -> None:
        """Write the echo in `microphone` to `estimate`, and then adapt if `is_learned`."""
        self.predict_echoes()
        mixture, slow, estimate = self.mixture, self.slow_estimate, self.estimate
        first_weight = mixture.fast_weight
        if is_learned:
            mixture.update_weight(self.microphone, slow, estimate)
            self.update_filters()
        weight_step = (mixture.fast_weight - first_weight) / len(estimate)
        for i in range(len(estimate)):
            estimate[i] = slow[i] + (first_weight + weight_step * (i + 1)) * (estimate[i] - slow[i])

    def predict_echoes(self) -> None:
        """Write both estimates, and put the pre-emphasized errors in the frames' second halves."""
        transform, length = self.transform, len(self.microphone)
        for j in range(len(self.filters)):
            self.filters[j].predict_echo(self.far_end)
            transform.write_spectrum(j, self.filters[j].real, self.filters[j].imag)
        fill_vector(transform.spectra[_MICROPHONE], 0.0)
        real, imag = self.get_constrained_partition()
        transform.write_spectrum(_CONSTRAINT, real, imag)
        transform.invert_spectra(_ROW_COUNT)
        slow, fast = transform.frames[SLOW][length:], transform.frames[FAST][length:]
        microphone, coefficient = transform.frames[_MICROPHONE][length:], self.get_pre_emphasis()
        last_slow, last_fast = self.last_estimates[SLOW], self.last_estimates[FAST]
        last_sample = self.last_microphone_sample
        for i in range(length):
            self.slow_estimate[i] = last_slow = slow[i] + coefficient * last_slow
            self.estimate[i] = last_fast = fast[i] + coefficient * last_fast
            microphone[i] = self.microphone[i] - coefficient * last_sample
            last_sample = self.microphone[i]
            slow[i], fast[i] = microphone[i] - slow[i], microphone[i] - fast[i]
        self.last_estimates[SLOW], self.last_estimates[FAST] = last_slow, last_fast
        self.last_microphone_sample = last_sample

    def update_filters(self) -> None:
        transform, slow, fast = self.transform, self.filters[SLOW], self.filters[FAST]
        for j in range(len(self.filters)):
            fill_vector(transform.frames[j][: len(self.microphone)], 0.0)
        fill_vector(transform.frames[_CONSTRAINT][len(self.microphone) :], 0.0)
        transform.transform_frames(_ROW_COUNT)
        real, imag = self.get_constrained_partition()
        transform.read_spectrum(_CONSTRAINT, real, imag)
        self.block_count += 1
        for j in range(len(self.filters)):
            transform.read_spectrum(j, self.filters[j].real, self.filters[j].imag)
        self.update_error_powers()
        for j in range(len(self.filters)):
            self.filters[j].update_path(self.far_end, self.error_powers)
        self.update_clock()
        fraction = min(_TRANSFER_RATE * self.mixture.compute_fast_advantage() ** 2, 1.0)
        if fraction > _MIN_TRANSFER_FRACTION:
            slow.path.move_weights_toward(fast.path, fraction)

    def update_error_powers(self) -> None:
        slow_real, slow_imag = self.filters[SLOW].real, self.filters[SLOW].imag
        fast_real, fast_imag = self.filters[FAST].real, self.filters[FAST].imag
        powers, weight = self.error_powers, self.mixture.fast_weight
        for k in range(len(powers)):
            real = update_average(slow_real[k], fast_real[k], weight)
            imag = update_average(slow_imag[k], fast_imag[k], weight)
            power = real * real + imag * imag
            rate = _ERROR_POWER_RISE_RATE if power > powers[k] else _ERROR_POWER_FALL_RATE
            powers[k] = update_average(powers[k], power, rate)

    def update_clock(self) -> None:
        """Regress the slow filter's error on −iωY, with the weights 1 / S."""
        precisions, spacing = self.filters[SLOW].precisions, math.pi / len(self.microphone)
        score = information = 0.0
        for k in range(len(precisions)):
            error = self.transform.get_bin(SLOW, k)
            echo = self.transform.get_bin(_MICROPHONE, k) - error
            score += precisions[k] * k * (error.real * echo.imag - error.imag * echo.real)
            information += precisions[k] * k * k * compute_power(echo)
        self.clock.update_delay(spacing * score, spacing * spacing * information)

    def get_constrained_partition(self) -> tuple[Vector, Vector]:
        """Return the weights whose impulse response this block truncates to the block's length.

        The filters alternate, and so do the first partitions and all partitions.
        """
        path, turn = self.filters[self.block_count % 2].path, self.block_count // 2
        cycle = len(path.real) if turn % 2 else min(_LEADING_PARTITION_COUNT, len(path.real))
        partition = turn // 2 % cycle
        return path.real[partition], path.imag[partition]
