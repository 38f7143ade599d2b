"""A delay line that maintains R⁻¹x for its lags x, at a cost that is independent of its length.

If the signal is autoregressive of order p, the inverse of its correlation matrix R is banded, and
R⁻¹x changes in only p + 1 entries at each end when the line shifts (Moustakides and Theodoridis'
fast Newton filters). The window slides toward index 0 of a buffer, and is moved back and
recomputed once a period.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.vectors import add_multiple, dot, fill_vector
from streamfit.runtime.layout import Layout, Vector, stored
from streamfit.runtime.state import is_present

# Tuned on benchmarks/accuracy/signals.py, except where a comment says "numerical guard".
_MAX_ORDER = 6
# Added to the spectrum, as a fraction of its mean. It bounds the gain in bands with no signal.
_WHITE_NOISE_FRACTION = 1e-2
# Numerical guard: a reflection coefficient of 1 would make R singular.
_MAX_REFLECTION_COEFFICIENT = 0.999
# Applied to the correlations once a period.
_FORGETTING_FACTOR = 0.75
# Correlations with this many times the current power are discarded, so that one glitch does not
# determine the spectrum indefinitely.
_RESET_POWER_RATIO = 1e3
# Numerical guard: an `energy` below this fraction of `max_energy` is mostly rounding error.
_CANCELLATION_RATIO = 1e-9


class WhitenedLine(Layout, schema_name="whitened_line"):
    """One reference channel. Lag j of each buffer is at index `head` + j."""

    taps: int = stored("taps", valid=lambda self: range(self.taps, self.taps + 1))
    order: int = stored("order", valid=lambda self: range(self.order, self.order + 1))
    head: int = stored("head", valid=lambda self: range(_MAX_ORDER, self.head + 1))
    # Samples since the last update of `correlations`.
    pending_count: int = stored("pending_count", valid=lambda self: range(self.head - _MAX_ORDER))
    raw: Vector = stored("raw")
    # 1 where a sample was missing.
    missing_mask: Vector = stored("missing_mask")
    # x, which is `raw` filtered by 1 − `pre_emphasis` z⁻¹, and `gain` R⁻¹x.
    emphasized: Vector = stored("emphasized")
    whitened: Vector = stored("whitened")
    pre_emphasis: float = stored("pre_emphasis")
    gain: float = stored("gain")
    # `gain` xᵀR⁻¹x, and its maximum since the window was last recomputed.
    energy: float = stored("energy")
    max_energy: float = stored("max_energy")
    # Lagged products of `raw` and their sample count, with exponential forgetting.
    correlations: Vector = stored("correlations")
    effective_count: float = stored("effective_count")
    # The prediction-error filter, whose first coefficient is 1. It and the buffers are padded for
    # `_MAX_ORDER`, so that the loops over it have a fixed length and unroll.
    predictor: Vector = stored("predictor")
    # The largest power that has lasted for two periods, and the power of the previous period.
    sustained_power: float = stored("sustained_power")
    previous_power: float = stored("previous_power")

    @classmethod
    def create(cls, taps: int, period: int) -> Self:
        order = min(_MAX_ORDER, taps - 1)
        buffer = np.zeros(_MAX_ORDER + period + 2 * taps + _MAX_ORDER + 2)
        return cls(
            taps=taps,
            order=order,
            head=_MAX_ORDER + period,
            gain=1.0,
            correlations=np.zeros(order + 2),
            predictor=np.eye(_MAX_ORDER + 1)[0],
            **dict.fromkeys(("raw", "missing_mask", "emphasized", "whitened"), buffer),
        )

    @staticmethod
    def can_push_samples(line: WhitenedLine, sample_count: int, max_period: int) -> bool:
        """Return whether the buffers hold the pending samples, and `sample_count` more."""
        return sample_count <= line.head - _MAX_ORDER <= max_period - line.pending_count

    def push_sample(self, value: float) -> None:
        """Shift `value` in. A missing value is replaced by its linear prediction."""
        is_missing = not is_present(value)
        if is_missing:
            past = self.emphasized[self.head :]
            previous = self.raw[self.head]
            value = self.pre_emphasis * previous - dot(self.predictor[1:], past, self.order)
        self.head -= 1
        self.pending_count += 1
        self.raw[self.head], self.missing_mask[self.head] = value, is_missing
        self.shift_window(self.head)
        if self.energy < _CANCELLATION_RATIO * self.max_energy:
            self.recompute_window()

    def shift_window(self, index: int) -> None:
        """Add the sample at `index` to the whitened window, and remove the oldest one.

        R⁻¹x gains `predictor` times the forward prediction error at its newest end, and loses the
        reversed `predictor` times the backward prediction error at its oldest end.
        """
        predictor, raw = self.predictor, self.raw
        emphasized, whitened = self.emphasized, self.whitened
        # Unsigned indices avoid the check for a negative index.
        newest, oldest = np.uint64(index), np.uint64(index + self.taps)
        emphasized[newest] = raw[newest] - self.pre_emphasis * raw[newest + np.uint64(1)]
        whitened[newest] = 0.0
        forward_error, backward_error = 0.0, 0.0
        for k in range(_MAX_ORDER + 1):
            forward_error += predictor[k] * emphasized[newest + np.uint64(k)]
            backward_error += predictor[k] * emphasized[oldest - np.uint64(k)]
        scaled_forward, scaled_backward = self.gain * forward_error, self.gain * backward_error
        for k in range(_MAX_ORDER + 1):
            coefficient = predictor[k]
            whitened[newest + np.uint64(k)] += scaled_forward * coefficient
            whitened[oldest - np.uint64(k)] -= scaled_backward * coefficient
        self.energy += scaled_forward * forward_error - scaled_backward * backward_error
        self.max_energy = max(self.max_energy, self.energy)

    def recompute_window(self) -> None:
        """Recompute R⁻¹x by shifting the window's samples into a zeroed line."""
        fill_vector(self.emphasized[self.head :][: 2 * self.taps + 1], 0.0)
        fill_vector(self.whitened[self.head :][: 2 * self.taps + 1], 0.0)
        self.energy, self.max_energy = 0.0, 0.0
        for lag in range(self.taps - 1, -1, -1):
            self.shift_window(self.head + lag)

    def subtract_constant(self, constant: float, sample_count: int) -> None:
        """Subtract `constant` from the newest `sample_count` samples."""
        for index in range(self.head, min(self.head + sample_count, len(self.raw))):
            self.raw[index] -= constant
        self.recompute_window()

    def subtract_line(self, factor: float, other_raw: Vector, power_fraction: float) -> None:
        """Subtract a multiple of another line, which leaves `power_fraction` of the power."""
        add_multiple(self.raw, -factor, other_raw, len(self.raw))
        fill_vector(self.correlations, 0.0)
        self.effective_count = 0.0
        self.sustained_power *= power_fraction
        self.previous_power *= power_fraction

    def update_correlations(self) -> None:
        """Add the `pending_count` newest samples to `correlations`."""
        recent, correlations, count = self.raw[self.head :], self.correlations, self.pending_count
        power = dot(recent, recent, count) / count
        is_stale = 0.0 < _RESET_POWER_RATIO * power * self.effective_count < correlations[0]
        forgetting = 0.0 if is_stale else _FORGETTING_FACTOR
        for k in range(len(correlations)):
            correlations[k] = forgetting * correlations[k] + dot(recent, recent[k:], count)
        self.effective_count = forgetting * self.effective_count + count
        sustained = min(power, self.previous_power) if self.sustained_power > 0.0 else power
        self.sustained_power = max(self.sustained_power, sustained)
        self.previous_power, self.pending_count = power, 0

    def compute_emphasized_correlation(self, lag: int) -> float:
        """Return (1 + a²) r[k] − a (r[k − 1] + r[k + 1]) for a = `pre_emphasis` and k = `lag`."""
        r, a = self.correlations, self.pre_emphasis
        return float((1.0 + a * a) * r[lag] - a * (r[abs(lag - 1)] + r[lag + 1]))

    def fit_predictor(self) -> None:
        """Run the Levinson-Durbin recursion, up to the last order with a positive definite R."""
        predictor = self.predictor
        fill_vector(predictor[1:], 0.0)
        # The diagonal loading must also cover the edge effects of a short sample.
        loading = _WHITE_NOISE_FRACTION + 1.0 / self.effective_count
        error_power = self.compute_emphasized_correlation(0) * (1.0 + loading)
        for m in range(1, self.order + 1):
            covariance = 0.0
            for k in range(m):
                covariance += predictor[k] * self.compute_emphasized_correlation(m - k)
            if not abs(covariance) < _MAX_REFLECTION_COEFFICIENT * error_power:
                return
            reflection = -covariance / error_power
            for k in range(m // 2 + 1):
                low, high = predictor[k], predictor[m - k]
                predictor[k], predictor[m - k] = low + reflection * high, high + reflection * low
            error_power *= 1.0 - reflection * reflection

    def start_period(self, pre_emphasis: float, gain: float, period: int) -> None:
        """Refit the whitening filter, and move the window back by up to `period` samples."""
        raw, mask, head = self.raw, self.missing_mask, _MAX_ORDER + period
        for lag in range(self.taps + self.order + 1, -1, -1):
            raw[head + lag], mask[head + lag] = raw[self.head + lag], mask[self.head + lag]
        self.head, self.pre_emphasis, self.gain = head, pre_emphasis, gain
        self.fit_predictor()
        self.recompute_window()

    def compute_imputation_sd(self, weights: Vector) -> float:
        """Return the SD of the output error that the imputed samples in the window cause."""
        mask, squared_norm = self.missing_mask[self.head :], 0.0
        for j in range(self.taps):
            squared_norm += (mask[j] + self.pre_emphasis**2 * mask[j + 1]) * weights[j] * weights[j]
        return math.sqrt(squared_norm * max(self.energy, 0.0) / (self.gain * self.taps))
