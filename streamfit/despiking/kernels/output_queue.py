"""A fixed-lag output queue, in which a sample's classification can still be revised."""

import math
import sys
from typing import Self

from streamfit.runtime.layout import Layout, stored
from streamfit.runtime.state import OUTLIER, Outcome, is_present


class PendingSample(Layout, schema_name="pending_sample"):
    time: float = stored("time")
    value: float = stored("value")
    replacement: float = stored("replacement")
    spread: float = stored("spread")
    flags: int = stored("flags")


class OutputQueue(Layout, schema_name="output_queue"):
    """A ring buffer of `delay` + 1 samples, addressed by their index in the stream."""

    samples: list[PendingSample] = stored("samples")
    count: int = stored("count", valid=lambda self: range(sys.maxsize))
    # The last inlier that was emitted.
    inlier_time: float = stored("inlier_time")
    inlier_value: float = stored("inlier_value")

    @classmethod
    def create(cls, delay: int) -> Self:
        return cls(samples=[PendingSample()] * (delay + 1), inlier_value=math.nan)

    def get_sample(self, index: int) -> PendingSample:
        return self.samples[index % len(self.samples) if len(self.samples) > 1 else 0]

    def push_sample(
        self, time: float, value: float, replacement: float, spread: float, flags: int
    ) -> None:
        sample = self.get_sample(self.count)
        sample.time, sample.value, sample.replacement = time, value, replacement
        sample.spread, sample.flags = spread, flags
        self.count += 1

    def reclassify_sample(self, index: int, is_spike: bool, replacement: float) -> None:
        """Change a sample's OUTLIER flag and replacement, unless it has been emitted."""
        if self.count - index < len(self.samples):
            sample = self.get_sample(index)
            sample.flags = sample.flags | OUTLIER if is_spike else sample.flags & ~OUTLIER
            sample.replacement = replacement

    def get_newest_outcome(self) -> Outcome:
        """Return the result that the newest sample has without look-ahead."""
        sample = self.get_sample(self.count - 1)
        value = sample.replacement if sample.flags & OUTLIER else sample.value
        return value, sample.value - value, sample.spread, sample.flags

    def emit_sample(self, index: int, final_count: int) -> Outcome:
        """Return a sample's cleaned value, the input minus that value, its spread and its flags.

        An outlier is interpolated linearly if the queue holds a later inlier before the index
        `final_count`, from which samples can still be reclassified.
        """
        if index < 0:
            return math.nan, math.nan, math.inf, 0
        sample = self.get_sample(index)
        if not sample.flags & OUTLIER:
            self.inlier_time, self.inlier_value = sample.time, sample.value
            return sample.value, 0.0, sample.spread, sample.flags
        value = sample.replacement
        for later_index in range(index + 1, min(final_count, self.count)):
            later = self.get_sample(later_index)
            if not later.flags & OUTLIER:
                fraction = (sample.time - self.inlier_time) / (later.time - self.inlier_time)
                interpolated = self.inlier_value + fraction * (later.value - self.inlier_value)
                value = interpolated if is_present(interpolated) else later.value
                break
        return value, sample.value - value, sample.spread, sample.flags
