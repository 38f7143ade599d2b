"""Decides for each sample whether a filter's prediction is subtracted, so that it does no harm.

Three conditions must hold.

1. The reference explains the signal. A filter that adapts fast also cancels part of any
   predictable signal, such as speech with no echo. So this is tested on held-out samples:
   a copy of the weights stays frozen for one or more blocks, and must predict them.
2. The actual prediction has recently been better than none.
3. The output stays within an energy budget: over any interval,
   Σ output² ≤ `_MAX_ENERGY_RATIO` Σ input² + the budget at its start.

The first two are CUSUMs of `compute_log_likelihood_ratio`, updated once a block.
"""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.scalars import MIN_POWER, clip_value
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import dot
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Vector, scratch, stored
from streamfit.runtime.state import is_present

# Derived: 0.5 dB, which leaves as much of a limit of 1 dB for the initial budget.
_MAX_ENERGY_RATIO = 1.12
# The constants below are tuned on benchmarks/accuracy/signals.py.
# The largest budget, in samples of the input's power. It covers double talk in which the near end
# and the echo cancel each other for a while.
_MAX_BUDGET_SAMPLES = 128.0
_INPUT_MEMORY_SAMPLES = 32.0
# The path has vanished if the error's energy exceeds the sum of these multiples of the output's
# recent peak and of the input's energy.
_SURPRISE_PEAK_RATIO = 9.0
_SURPRISE_INPUT_RATIO = 100.0
_PEAK_DECAY_FACTOR = 0.996
# A prediction above this multiple of the input's RMS level comes from weights that have diverged.
_MAX_PREDICTION_RATIO = 100.0
# The length of a block doubles between these bounds.
_MIN_BLOCK_SAMPLES = 16
_MAX_BLOCK_SAMPLES = 64
# The autocorrelation of the errors up to this lag reduces their effective number.
_MAX_LAG_SAMPLES = 8
# The value at which each CUSUM accepts its condition, and its maximum. It rejects at 0.
_HOLDOUT_CUSUM_THRESHOLD = 64.0
_LIVE_CUSUM_THRESHOLD = 16.0
_MAX_CUSUM = 512.0
# Subtracted from `live_cusum` for each sample that the budget refuses, which ends rapid switching.
_REFUSAL_PENALTY = 4.0
# Above half of `_MAX_CUSUM`, only one block in this many samples is held out, to save time.
_HOLDOUT_PERIOD_SAMPLES = 512


@kernel
def compute_log_likelihood_ratio(inputs: Vector, errors: Vector, residuals: Vector) -> float:
    """Return n log(Σ |d̃| / Σ |ẽ|) / (1 + 2 Σ r[k]²), for the inputs d and the errors e.

    The tilde is the filter 1 − a z⁻¹, for the lag-1 autocorrelation a of e. The numerator compares
    Laplace models of the two signals, which impulses affect less than Gaussian ones. The
    denominator is Bartlett's factor for the autocorrelation r that remains in ẽ.
    """
    n, later_errors, later_inputs = len(errors) - 1, errors[1:], inputs[1:]
    coefficient = dot(errors, later_errors, n) / (dot(errors, errors, n + 1) + MIN_POWER)
    input_sum, error_sum = MIN_POWER, MIN_POWER
    for j in range(n):
        residuals[j] = later_errors[j] - coefficient * errors[j]
        input_sum += abs(later_inputs[j] - coefficient * inputs[j])
        error_sum += abs(residuals[j])
    inflation, inverse_energy = 1.0, 1.0 / (dot(residuals, residuals, n) + MIN_POWER)
    for lag in range(1, min(_MAX_LAG_SAMPLES, n) + 1):
        inflation += 2.0 * (dot(residuals, residuals[lag:], n - lag) * inverse_energy) ** 2
    return n * (math.log(input_sum) - math.log(error_sum)) / inflation


class OutputGuard(Layout, schema_name="output_guard"):
    # Whether condition 1 holds, and whether 2 holds as well.
    is_validated: bool = stored("is_validated")
    is_open: bool = stored("is_open")
    holdout_cusum: float = stored("holdout_cusum")
    live_cusum: float = stored("live_cusum")
    # The samples of the current block.
    inputs: Vector = stored("inputs")
    live_errors: Vector = stored("live_errors")
    holdout_errors: Vector = stored("holdout_errors")
    residuals: Vector = scratch()
    block_index: int = stored("block_index", valid=lambda self: range(_MAX_BLOCK_SAMPLES))
    block_length: int = stored(
        "block_length", valid=lambda self: range(_MIN_BLOCK_SAMPLES, _MAX_BLOCK_SAMPLES + 1)
    )
    # A copy of the filter's weights, and its age in samples.
    holdout_weights: Vector = stored("holdout_weights")
    holdout_age: int = stored("holdout_age")
    # Whether the filter must compute the errors of `holdout_weights` in this block.
    is_held_out: bool = stored("is_held_out")
    budget: float = stored("budget")
    input_power: float = stored("input_power")
    output_peak: float = stored("output_peak")

    @classmethod
    def create(cls, weights: Vector) -> Self:
        """Return a guard that is open if the initial `weights` are not all 0."""
        is_trusted, block = bool(weights.any()), np.zeros(_MAX_BLOCK_SAMPLES)
        return cls(
            is_validated=is_trusted,
            is_open=is_trusted,
            holdout_cusum=_MAX_CUSUM * is_trusted,
            live_cusum=_MAX_CUSUM * is_trusted,
            block_length=_MIN_BLOCK_SAMPLES,
            holdout_weights=weights,
            **dict.fromkeys(("inputs", "live_errors", "holdout_errors", "residuals"), block),
        )

    def add_sample(self, value: float, prediction: float, holdout_prediction: float) -> bool:
        """Add an input and its predictions. Return whether to renew `holdout_weights` now."""
        if not is_present(abs(value) + abs(prediction) + abs(holdout_prediction)):
            return False
        index = np.uint64(self.block_index)
        self.inputs[index], self.live_errors[index] = value, value - prediction
        self.holdout_errors[index] = value - holdout_prediction
        self.block_index += 1
        return self.block_index >= self.block_length and self.finish_block()

    def finish_block(self) -> bool:
        length = self.block_index
        self.live_cusum = self.update_cusum(self.live_cusum, self.live_errors[:length])
        if self.is_held_out:
            self.holdout_cusum = self.update_cusum(self.holdout_cusum, self.holdout_errors[:length])
        self.is_validated = self.holdout_cusum > _HOLDOUT_CUSUM_THRESHOLD * (not self.is_validated)
        is_useful = self.live_cusum > _LIVE_CUSUM_THRESHOLD * (not self.is_open)
        self.is_open = self.is_validated and is_useful
        self.block_index, self.block_length = 0, min(2 * length, _MAX_BLOCK_SAMPLES)
        is_certain = self.holdout_cusum > _MAX_CUSUM / 2.0
        age = self.holdout_age + length
        # n weights resolve tones for about n samples, so only older ones stop fitting by chance.
        is_renewed = age >= max(len(self.holdout_weights), _HOLDOUT_PERIOD_SAMPLES * is_certain)
        self.holdout_age, self.is_held_out = 0 if is_renewed else age, is_renewed or not is_certain
        return is_renewed

    def update_cusum(self, cusum: float, errors: Vector) -> float:
        increment = compute_log_likelihood_ratio(self.inputs, errors, self.residuals)
        return clip_value(cusum + increment, 0.0, _MAX_CUSUM)

    def is_plausible(self, prediction: float) -> bool:
        return prediction * prediction <= _MAX_PREDICTION_RATIO**2 * self.input_power

    def accept_prediction(self, input_energy: float, error_energy: float) -> bool:
        """Return whether to output the error, and not the input. Charge that to the budget."""
        rate = 1.0 / _INPUT_MEMORY_SAMPLES
        self.input_power = update_average(self.input_power, input_energy + MIN_POWER, rate)
        max_budget = _MAX_BUDGET_SAMPLES / _MAX_CUSUM * self.live_cusum * self.input_power
        budget = min(self.budget, max_budget) + _MAX_ENERGY_RATIO * input_energy
        limit = _SURPRISE_PEAK_RATIO * self.output_peak + _SURPRISE_INPUT_RATIO * input_energy
        is_accepted = self.is_open and error_energy <= min(budget, limit)
        if is_accepted:
            self.budget = budget - error_energy
        else:
            self.budget = 0.0
            self.live_cusum -= _REFUSAL_PENALTY * self.is_open
            self.is_open &= self.live_cusum > 0.0
        # A harmful sample must not raise the limit for the next one.
        output_energy = min(error_energy, input_energy) if is_accepted else input_energy
        self.output_peak = max(output_energy, _PEAK_DECAY_FACTOR * self.output_peak, MIN_POWER)
        return is_accepted
