"""A bank of alpha-beta filters and a lattice that forecast a signal, and the error's scale."""

import math
from typing import Self

import numpy as np

from streamfit.despiking.kernels.lattice import MAX_STEP_COUNT, LatticePredictor
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import fill_vector
from streamfit.robust.quantization import QuantizationEstimator, compute_min_sd
from streamfit.runtime.layout import Layout, Vector, stored

# Derived: approximately 1 / E[min(|z|, 2.5)] for z ~ N(0, 1). It depends on `_SCALE_CLIP_SD`.
_MEAN_ABSOLUTE_TO_SD = 1.26

# The constants below are tuned on benchmarks/accuracy/despiking.py.
# The filters' gains, from those for a noisy level to those for a smooth curve.
_ALPHAS = 0.1, 0.4, 1.0, 0.25, 0.6, 1.0, 1.0
_BETAS = 0.0, 0.0, 0.0, 0.03, 0.2, 0.3, 0.9
# The filter that is selected after a restart, without and with a significant slope.
_INITIAL_LEVEL_INDEX = 1
_INITIAL_TREND_INDEX = 4
_MEMORY_SAMPLES = 48.0
# Errors are clipped here for the scale, so that it does not depend on a spike's amplitude.
_SCALE_CLIP_SD = 2.5
# The filters' losses are clipped higher, or all poor filters would tie.
_LOSS_CLIP_SD = 5.0
# The lattice is selected if its loss is below this fraction of the best filter's, as it is less
# robust to a step. After a restart its loss is this multiple of theirs.
_LATTICE_LOSS_FRACTION = 0.85
_INITIAL_LATTICE_LOSS_RATIO = 1.2
# Real changes cluster in time, so the spread is at least this fraction of `error_envelope`.
_ENVELOPE_FRACTION = 0.27
_ENVELOPE_DECAY_FACTOR = 0.65
# Scales the quantization floor, so that a change of two quantization steps is an inlier.
_QUANTIZATION_STEP_FACTOR = 1.5
# A value that is an integer multiple of a change, within this range, suggests quantization.
_MIN_QUANTIZATION_STEPS = 16.0
_MAX_QUANTIZATION_STEPS = 1e7
_INTEGER_TOLERANCE = 1e-3
# A replacement extrapolates the trend this far, and is constant after that.
_MAX_EXTRAPOLATION_SAMPLES = 8.0


class AlphaBetaBank(Layout, schema_name="alpha_beta_bank"):
    """Forecasts with the filter that has the smallest mean clipped absolute error."""

    levels: Vector = stored("levels")
    slopes: Vector = stored("slopes")
    losses: Vector = stored("losses")
    best_index: int = stored("best_index", valid=lambda self: range(len(_ALPHAS)))
    lattice: LatticePredictor = stored("lattice")
    lattice_loss: float = stored("lattice_loss")
    # The time of the lattice's last sample.
    lattice_time: float = stored("lattice_time")
    uses_lattice: bool = stored("uses_lattice")
    # The last accepted sample.
    time: float = stored("time")
    value: float = stored("value")
    mean_sample_interval: float = stored("mean_sample_interval")
    # The SD of the one-step forecast error, and the number of samples behind it.
    sd: float = stored("sd")
    effective_count: float = stored("effective_count")
    # The peak absolute forecast error, with exponential decay.
    error_envelope: float = stored("error_envelope")
    quantization: QuantizationEstimator = stored("quantization")
    # The smallest nonzero change between accepted samples.
    min_change: float = stored("min_change")
    # The last spike minus the accepted sample before it.
    last_spike_change: float = stored("last_spike_change")

    @classmethod
    def create(cls) -> Self:
        zeros = np.zeros(len(_ALPHAS))
        return cls(
            levels=zeros,
            slopes=zeros,
            losses=zeros,
            lattice=LatticePredictor.create(),
            mean_sample_interval=1.0,
            quantization=QuantizationEstimator(previous_value=math.nan),
            min_change=math.inf,
        )

    def set_level(self, time: float, value: float) -> None:
        fill_vector(self.levels, value)
        self.time, self.value = time, value

    def set_slope(self, slope: float) -> None:
        for k in range(len(_BETAS)):
            self.slopes[k] = slope if _BETAS[k] > 0.0 else 0.0

    def reset_filters(
        self, time: float, value: float, slope: float, sd: float, effective_count: float
    ) -> None:
        self.set_level(time, value)
        self.set_slope(slope)
        fill_vector(self.losses, sd)
        self.lattice_loss, self.uses_lattice = _INITIAL_LATTICE_LOSS_RATIO * sd, False
        self.sd, self.effective_count = sd, effective_count
        has_trend = abs(slope) * self.mean_sample_interval > sd
        self.best_index = _INITIAL_TREND_INDEX if has_trend else _INITIAL_LEVEL_INDEX

    def count_lattice_steps(self, time: float) -> int:
        elapsed, interval = time - self.lattice_time, self.mean_sample_interval
        if elapsed < 1.5 * interval:
            return 1
        return int(min(elapsed / interval + 0.5, MAX_STEP_COUNT))

    def update_lattice(self, time: float, value: float) -> None:
        step_count = self.count_lattice_steps(time)
        if step_count > 1:
            self.lattice.fill_gap(value, step_count)
        self.lattice.learn_sample(value)
        self.lattice_time = time

    def compute_forecast(self, time: float) -> float:
        if self.uses_lattice:
            return self.lattice.compute_forecast(self.count_lattice_steps(time))
        best = self.best_index
        return float(self.levels[best] + self.slopes[best] * (time - self.time))

    def compute_significant_trend(self, threshold: float) -> float:
        """Return the change per sample, or 0 if it is within `threshold` SDs of the error."""
        trend = float(self.slopes[self.best_index]) * self.mean_sample_interval
        return trend if abs(trend) > threshold * self.compute_spread(0.0) else 0.0

    def compute_replacement(self, time: float) -> float:
        max_time = self.time + _MAX_EXTRAPOLATION_SAMPLES * self.mean_sample_interval
        return self.compute_forecast(min(time, max_time))

    def compute_spread(self, elapsed: float) -> float:
        """Return the SD of an inlier's forecast error, `elapsed` after the last accepted sample."""
        trend_change = abs(self.slopes[self.best_index]) * self.mean_sample_interval
        horizon = max(elapsed / self.mean_sample_interval, 1.0)
        step = _QUANTIZATION_STEP_FACTOR * self.quantization.get_step()
        min_sd = compute_min_sd(self.value, trend_change, step)
        # A random walk's error grows as √horizon, and the error from a wrong slope as horizon.
        growth = horizon if _BETAS[self.best_index] > 0.0 else math.sqrt(horizon)
        if self.uses_lattice and horizon > 1.0:
            growth = self.lattice.compute_error_growth(horizon)
        return max(max(self.sd, _ENVELOPE_FRACTION * self.error_envelope) * growth, min_sd)

    def has_other_explanation(self, time: float, value: float, limit: float) -> bool:
        """Return whether `value` is an inlier, although it is over `limit` from the forecast.

        It is if the trend has stopped, if it continues the last slope of a volatile signal, if it
        lies between the level and the forecast after a long gap, or if it is one quantization step.
        """
        elapsed, level_error = time - self.time, value - self.levels[self.best_index]
        ramp_error = value - self.value - self.slopes[len(_BETAS) - 1] * elapsed
        is_volatile = _ENVELOPE_FRACTION * self.error_envelope > self.sd
        if abs(level_error) <= limit or (is_volatile and abs(ramp_error) <= limit):
            return True
        follows_gap = elapsed > _MAX_EXTRAPOLATION_SAMPLES * self.mean_sample_interval
        is_between = (value - self.compute_forecast(time)) * level_error < 0.0
        return (follows_gap and is_between) or self.is_quantization_step(value)

    def is_quantization_step(self, value: float) -> bool:
        """Return whether `value` looks like a one-step change of a constant, quantized signal."""
        change = value - self.value
        magnitude = abs(change)
        steps = abs(self.value) / magnitude
        is_multiple = (
            abs(steps - np.rint(steps)) < _INTEGER_TOLERANCE and steps <= _MAX_QUANTIZATION_STEPS
        )
        if not is_multiple or magnitude > (1.0 + _INTEGER_TOLERANCE) * self.min_change:
            return False
        mismatch = min(abs(magnitude - self.min_change), abs(change + self.last_spike_change))
        is_known_step = mismatch < _INTEGER_TOLERANCE * magnitude
        return is_known_step or magnitude == 1.0 or steps >= _MIN_QUANTIZATION_STEPS

    def update_quantization(self, value: float) -> None:
        quantization = self.quantization
        if math.isnan(quantization.previous_value):
            quantization.previous_value = value
        elif value != quantization.previous_value:
            self.min_change = min(self.min_change, abs(value - quantization.previous_value))
            quantization.observe(value)

    def update_scale(self, absolute_error: float, spread: float) -> None:
        self.effective_count = min(self.effective_count + 1.0, _MEMORY_SAMPLES)
        sample_sd = _MEAN_ABSOLUTE_TO_SD * min(absolute_error, _SCALE_CLIP_SD * spread)
        self.sd = update_average(self.sd, sample_sd, 1.0 / self.effective_count)

    def update_filters(self, time: float, value: float, residual: float, spread: float) -> None:
        """Learn an inlier. For each filter's error e: level = forecast + α e, slope += β e / Δt."""
        levels, slopes, losses = self.levels, self.slopes, self.losses
        elapsed = time - self.time
        horizon = max(elapsed / self.mean_sample_interval, 1.0)
        one_step_error = abs(residual) / math.sqrt(horizon)
        self.update_scale(one_step_error, spread)
        self.error_envelope = max(one_step_error, _ENVELOPE_DECAY_FACTOR * self.error_envelope)
        # Δt has a lower bound, because two samples close in time give a noisy slope.
        inverse_interval, best = 1.0 / max(elapsed, self.mean_sample_interval), 0
        rate = 1.0 / self.effective_count
        for k in range(len(_ALPHAS)):
            error = value - levels[k] - slopes[k] * elapsed
            levels[k] = value - (1.0 - _ALPHAS[k]) * error
            slopes[k] += _BETAS[k] * error * inverse_interval
            losses[k] = update_average(losses[k], min(abs(error), _LOSS_CLIP_SD * spread), rate)
            best = k if losses[k] < losses[best] else best
        error = value - self.lattice.compute_forecast(self.count_lattice_steps(time))
        loss = min(_LOSS_CLIP_SD * spread, abs(error))
        self.lattice_loss = update_average(self.lattice_loss, loss, rate)
        self.uses_lattice = self.lattice_loss < _LATTICE_LOSS_FRACTION * losses[best]
        self.update_lattice(time, value)
        self.best_index, self.time, self.value = best, time, value
        self.update_quantization(value)
