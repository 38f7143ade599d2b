"""An input of the echo canceller: its offset, its missing samples and its history."""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.scalars import clip_value
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_into, dot, fill_vector
from streamfit.runtime.layout import Layout, Vector, stored

# The memory of the offset is 2 s. Derived: the high-pass error at 100 Hz is then below −60 dB.
_OFFSET_MEMORY_BLOCKS = 200
# An offset further than this many peak-to-peak ranges from a block's mean has stepped.
_MAX_OFFSET_ERROR_RANGES = 10.0
# A block that peaks 80 dB above all recent ones is corrupt: 16-bit audio spans 90 dB in all.
_MAX_PEAK_RATIO = 1e4
_PEAK_DECAY_FACTOR = 0.999


class SampleHistory(Layout, schema_name="sample_history"):
    """A ring of samples, which starts full of zeros."""

    samples: Vector = stored("samples")
    next_index: int = stored("next_index", valid=lambda self: range(len(self.samples)))

    def append_sample(self, sample: float) -> None:
        self.samples[self.next_index] = sample
        self.next_index = self.next_index + 1 if self.next_index + 1 < len(self.samples) else 0

    def get_sample(self, age: int) -> float:
        return float(self.samples[(self.next_index - 1 - age) % len(self.samples)])

    def append_block(self, block: Vector) -> None:
        head_length = min(len(block), len(self.samples) - self.next_index)
        copy_into(self.samples[self.next_index :], block, head_length)
        copy_into(self.samples, block[head_length:], len(block) - head_length)
        self.next_index = (self.next_index + len(block)) % len(self.samples)

    def read_samples(self, target: Vector, age: int) -> None:
        """Fill `target` with the samples that end `age` before the newest. Future ones are 0."""
        future_count = min(max(-age, 0), len(target))
        count = len(target) - future_count
        start = (self.next_index - max(age, 0) - count) % len(self.samples)
        head_length = min(count, len(self.samples) - start)
        copy_into(target, self.samples[start:], head_length)
        copy_into(target[head_length:], self.samples, count - head_length)
        fill_vector(target[count:], 0.0)


class InputChannel(Layout, schema_name="echo_input"):
    # The samples of the current block as given, with NaN for a missing one.
    block: Vector = stored("block")
    # Blocks without the offset. A missing sample, or a corrupt block, is exactly 0.
    history: SampleHistory = stored("history")
    # The energy of each block, or 0 if it is incomplete, corrupt or constant.
    energies: SampleHistory = stored("energies")
    offset: float = stored("offset")
    offset_block_count: int = stored(
        "offset_block_count", valid=lambda self: range(_OFFSET_MEMORY_BLOCKS + 1)
    )
    peak: float = stored("peak")

    @classmethod
    def create(cls, block_length: int, block_count: int) -> Self:
        return cls(
            block=np.zeros(block_length),
            history=SampleHistory(samples=np.zeros(block_count * block_length)),
            energies=SampleHistory(samples=np.zeros(block_count)),
        )

    def finish_block(self, centered: Vector) -> None:
        """Write the block less its offset to `centered`, and append it to the history."""
        count, mean, lowest, highest = self.measure_block()
        half_range = 0.5 * (highest - lowest) if count else 0.0
        is_corrupt = half_range > _MAX_PEAK_RATIO * self.peak > 0.0
        peak = _MAX_PEAK_RATIO * self.peak if is_corrupt else half_range
        self.peak = max(_PEAK_DECAY_FACTOR * self.peak, peak)
        if count > 0 and not is_corrupt:
            self.update_offset(clip_value(mean, lowest, highest), 2.0 * half_range)
        block, offset = self.block, self.offset
        for i in range(len(block)):
            centered[i] = 0.0 if is_corrupt or math.isnan(block[i]) else block[i] - offset
        self.history.append_block(centered)
        is_usable = count == len(block) and half_range > 0.0
        self.energies.append_sample(dot(centered, centered, len(block)) if is_usable else 0.0)

    def compute_energy(self, first_age: int, block_count: int) -> float:
        total = 0.0
        for age in range(first_age, first_age + block_count):
            total += self.energies.get_sample(age)
        return total

    def measure_block(self) -> tuple[int, float, float, float]:
        """Return the count, mean, minimum and maximum of the samples that are present."""
        count, total, lowest, highest = 0, 0.0, math.inf, -math.inf
        for i in range(len(self.block)):
            sample = self.block[i]
            if not math.isnan(sample):
                count, total = count + 1, total + sample
                lowest, highest = min(lowest, sample), max(highest, sample)
        return count, total / max(count, 1), lowest, highest

    def update_offset(self, mean: float, sample_range: float) -> None:
        if sample_range == 0.0:
            self.offset = mean
        elif abs(mean - self.offset) > _MAX_OFFSET_ERROR_RANGES * sample_range:
            self.offset, self.offset_block_count = mean, 0
        self.offset_block_count = min(self.offset_block_count + 1, _OFFSET_MEMORY_BLOCKS)
        self.offset = update_average(self.offset, mean, 1.0 / self.offset_block_count)
