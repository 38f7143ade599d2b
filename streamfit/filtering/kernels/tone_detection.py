"""Detection of tones from the autocorrelation at long lags, where that of noise is zero."""

from typing import Self

import numpy as np

from streamfit.numerics.vectors import copy_into, dot, fill_vector
from streamfit.runtime.layout import Layout, Vector, stored

# Tuned on benchmarks/accuracy/signals.py, down to `_MIN_BLOCKS`. The lags start one block back, and
# span the pitch period of speech at telephone sample rates.
_BLOCK_SAMPLES = 32
_LAG_COUNT = 128
_FORGETTING_FACTOR = 0.9
_MIN_BLOCKS = 4
_HISTORY_SAMPLES = _BLOCK_SAMPLES + _LAG_COUNT
# Derived: a sinusoid's autocorrelation is a cosine, whose mean square is 1/2.
PURE_TONE_TONALITY = 0.5
# Numerical guard against division by zero.
_MIN_POWER = 1e-300
# Derived: 4 times the mean squared sample autocorrelation of white noise.
_NOISE_TONALITY = 4.0 * (1.0 - _FORGETTING_FACTOR) / (1.0 + _FORGETTING_FACTOR) / _BLOCK_SAMPLES


class ToneDetector(Layout, schema_name="tone_detector"):
    # The history, oldest first, followed by the current block.
    values: Vector = stored("values")
    previous_value: float = stored("previous_value")
    block_index: int = stored("block_index", valid=lambda self: range(_BLOCK_SAMPLES))
    block_count: int = stored("block_count")
    # Sums over the blocks, with exponential forgetting.
    correlations: Vector = stored("correlations")
    power: float = stored("power")

    @classmethod
    def create(cls) -> Self:
        values = np.zeros(_HISTORY_SAMPLES + _BLOCK_SAMPLES)
        return cls(values=values, correlations=np.zeros(_LAG_COUNT))

    def reset_correlations(self) -> None:
        fill_vector(self.correlations, 0.0)
        self.power, self.block_count = 0.0, 0

    def has_estimate(self) -> bool:
        return self.block_count >= _MIN_BLOCKS

    def push_sample(self, value: float, is_emphasized: bool) -> bool:
        """Add `value`, and return whether it completes a block."""
        # Differencing whitens low-pass noise, which could be mistaken for a tone.
        whitened = value if is_emphasized else value - self.previous_value
        self.values[_HISTORY_SAMPLES + self.block_index] = whitened
        self.previous_value, self.block_index = value, self.block_index + 1
        if self.block_index == _BLOCK_SAMPLES:
            self.block_count += 1
            self.update_correlations()
        return self.block_index == 0

    def update_correlations(self) -> None:
        values, correlations, block = self.values, self.correlations, self.values[_HISTORY_SAMPLES:]
        for lag in range(0, _LAG_COUNT, 4):
            # Four sums of a constant length stay in registers, and share the loads of `block`.
            first = second = third = fourth = 0.0
            for i in range(_BLOCK_SAMPLES):
                sample, index = block[i], np.uint64(lag + i + 1)
                first += sample * values[index]
                second += sample * values[index + np.uint64(1)]
                third += sample * values[index + np.uint64(2)]
                fourth += sample * values[index + np.uint64(3)]
            for k, total in enumerate((first, second, third, fourth)):
                correlations[lag + k] = _FORGETTING_FACTOR * correlations[lag + k] + total
        self.power = _FORGETTING_FACTOR * self.power + dot(block, block, _BLOCK_SAMPLES)
        self.block_index = 0
        copy_into(values, values[_BLOCK_SAMPLES:], _HISTORY_SAMPLES)

    def compute_tonality(self) -> float:
        """Return the mean squared autocorrelation above the noise floor: 1/2m for m equal tones."""
        square_sum, inverse_power = 0.0, 1.0 / max(self.power, _MIN_POWER)
        for k in range(_LAG_COUNT):
            square_sum += (self.correlations[k] * inverse_power) ** 2
        return min(max(square_sum / _LAG_COUNT - _NOISE_TONALITY, 0.0), 1.0)
