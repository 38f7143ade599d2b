"""The echo's delay by GCC-PHAT (Knapp and Carter, 1976), on signals decimated to about 4 kHz.

Lags are in decimated samples. Constants are tuned on benchmarks/accuracy/echo.py unless stated.
"""

import math
from typing import Self

import numpy as np
import scipy.fft

from streamfit.filtering.kernels.echo_input import SampleHistory
from streamfit.filtering.kernels.fft import RealTransform
from streamfit.filtering.kernels.scalars import MIN_POWER, clip_value, compute_power
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import dot, fill_vector
from streamfit.runtime.layout import Layout, Vector, scratch, stored

_DECIMATED_RATE_HZ = 4000
# The microphone's Hann frame: 256 ms.
_FRAME_LENGTH = 1024
# Enough lags to measure the noise of the correlation, however short `max_delay` is.
_MIN_LAG_COUNT = 1024
# Negative lags are included, so that a peak at 0 has neighbors: 16 ms.
TEMPLATE_RADIUS = 64
# The rate of the level that normalizes each signal. Without it, the loudest syllable in a frame
# would decide the correlation, and its noise would depend on the lag.
_LEVEL_RATE = 0.005
# Clipping keeps two simultaneous onsets from looking like an echo.
_MAX_NORMALIZED_SAMPLE = 2.0
# An earlier arrival has this fraction of the peak, and precedes it by at most 48 ms.
_ARRIVAL_PEAK_FRACTION = 0.5
_ARRIVAL_SEARCH_LAGS = 192
# A diffuse onset begins where 8 ms of the correlation fall below both of these RMS values.
_ONSET_WINDOW_LAGS = 32
_ONSET_NOISE_FACTOR = 1.3
_ONSET_PEAK_FRACTION = 0.12
# An arrival exceeds this many RMS values of the correlation.
_ARRIVAL_NOISE_FACTOR = 4.5

_FAR_END, _MICROPHONE = range(2)


class Decimator(Layout, schema_name="echo_decimator"):
    """Differences of successive sums of `factor` samples, over their recent mean magnitude."""

    factor: int = stored("factor", valid=lambda self: range(self.factor, self.factor + 1))
    count: int = stored("count", valid=lambda self: range(self.factor))
    total: float = stored("total")
    last_total: float = stored("last_total")
    level: float = stored("level")
    history: SampleHistory = stored("history")

    def push_block(self, block: Vector) -> None:
        count, total = self.count, self.total
        for i in range(len(block)):
            count, total = count + 1, total + block[i]
            if count >= self.factor:
                difference = total - self.last_total
                self.level = update_average(self.level, abs(difference), _LEVEL_RATE)
                normalized = difference / (self.level + MIN_POWER)
                self.history.append_sample(
                    clip_value(normalized, -_MAX_NORMALIZED_SAMPLE, _MAX_NORMALIZED_SAMPLE)
                )
                self.last_total, count, total = total, 0, 0.0
        self.count, self.total = count, total


class DelayEstimator(Layout, schema_name="echo_delay_estimator"):
    far_end: Decimator = stored("far_end")
    microphone: Decimator = stored("microphone")
    window: Vector = stored("window", from_options=True)
    # The average GCC-PHAT. Index i is the lag i − TEMPLATE_RADIUS.
    correlation: Vector = stored("correlation")
    transform: RealTransform = scratch()

    @classmethod
    def create(cls, sample_rate: float, max_delay: int) -> Self:
        factor = round(sample_rate / _DECIMATED_RATE_HZ)
        lag_count = max(max_delay // factor, _MIN_LAG_COUNT) + 1 + 2 * TEMPLATE_RADIUS
        length = 2 * scipy.fft.next_fast_len((lag_count + _FRAME_LENGTH + 1) // 2, real=True)
        decimator = Decimator(factor=factor, history=SampleHistory(samples=np.zeros(length)))
        return cls(
            far_end=decimator,
            microphone=decimator,
            window=np.hanning(_FRAME_LENGTH),
            correlation=np.zeros(lag_count),
            transform=RealTransform.create(2, length),
        )

    def update_correlation(self, rate: float) -> None:
        """Average the newest frame's GCC-PHAT into `correlation`."""
        transform = self.transform
        far_end, microphone = transform.frames[_FAR_END], transform.frames[_MICROPHONE]
        self.far_end.history.read_samples(far_end, 0)
        # Placing the microphone's frame first puts the lag 0 at the index TEMPLATE_RADIUS.
        fill_vector(microphone, 0.0)
        frame = microphone[:_FRAME_LENGTH]
        self.microphone.history.read_samples(frame, 0)
        for i in range(_FRAME_LENGTH):
            frame[i] *= self.window[i]
        for i in range(TEMPLATE_RADIUS):
            taper = self.window[i * (_FRAME_LENGTH // 2 // TEMPLATE_RADIUS)]
            far_end[i] *= taper
            far_end[len(far_end) - 1 - i] *= taper
        transform.transform_frames(2)
        for k in range(len(far_end) // 2 + 1):
            cross = transform.get_bin(_MICROPHONE, k) * transform.get_bin(_FAR_END, k).conjugate()
            transform.set_bin(0, k, cross * (1.0 / math.sqrt(compute_power(cross) + MIN_POWER)))
        transform.invert_spectra(1)
        # The microphone's frame is at the start and belongs at the end, which adds to every lag.
        lags, correlation = transform.frames[0][_FRAME_LENGTH - TEMPLATE_RADIUS :], self.correlation
        for i in range(len(correlation)):
            correlation[i] += rate * (lags[i] - correlation[i])

    def find_peak(self, first_lag: int, last_lag: int) -> tuple[int, float]:
        """Return the lag and the magnitude of the largest correlation within inclusive bounds."""
        max_lag = len(self.correlation) - 2 * TEMPLATE_RADIUS - 1
        peak_lag, peak = 0, 0.0
        for lag in range(max(first_lag, 0), min(last_lag, max_lag) + 1):
            magnitude = abs(self.correlation[lag + TEMPLATE_RADIUS])
            if magnitude > peak:
                peak_lag, peak = lag, magnitude
        return peak_lag, peak

    def compute_rms(self, start: int, count: int) -> float:
        values = self.correlation[start:]
        return math.sqrt(dot(values, values, count) / count)

    def compute_noise_rms(self) -> float:
        return self.compute_rms(0, len(self.correlation)) + MIN_POWER

    def find_onset(self, peak_lag: int, peak: float) -> int:
        """Return the lag at which the echo begins: the strongest arrival need not be the first."""
        noise, onset = self.compute_noise_rms(), peak_lag
        first_lag = max(peak_lag - _ARRIVAL_SEARCH_LAGS, 0)
        threshold = max(_ARRIVAL_PEAK_FRACTION * peak, _ARRIVAL_NOISE_FACTOR * noise)
        for lag in range(peak_lag, first_lag - 1, -1):
            if abs(self.correlation[lag + TEMPLATE_RADIUS]) > threshold:
                onset = lag
        threshold = max(_ONSET_PEAK_FRACTION * peak, _ONSET_NOISE_FACTOR * noise)
        start = TEMPLATE_RADIUS - _ONSET_WINDOW_LAGS
        while onset > first_lag and self.compute_rms(start + onset, _ONSET_WINDOW_LAGS) > threshold:
            onset -= 1
        return onset

    def get_neighborhood(self, lag: int) -> Vector:
        """Return the correlation within TEMPLATE_RADIUS of `lag`."""
        return self.correlation[lag : lag + 2 * TEMPLATE_RADIUS + 1]

    def match_template(self, template: Vector) -> tuple[float, float]:
        """Return the fractional lag whose neighborhood best matches an earlier one.

        The second result is the matched filter's output over its SD for noise.
        """
        length, best_lag, best = len(template), 0, 0.0
        for lag in range(len(self.correlation) - length + 1):
            product = dot(template, self.get_neighborhood(lag), length)
            if product > best:
                best_lag, best = lag, product
        values = self.get_neighborhood(best_lag)
        before = dot(template[1:], values, length - 1)
        after = dot(template, values[1:], length - 1)
        # The peak is a sampled sinc, whose larger neighbor over the peak is δ / (1 − δ).
        neighbor = max(before, after, 0.0)
        fraction = min(neighbor / (neighbor + best + MIN_POWER), 0.5)
        noise_sd = self.compute_noise_rms() * math.sqrt(dot(template, template, length))
        return best_lag + (fraction if after > before else -fraction), best / (noise_sd + MIN_POWER)
