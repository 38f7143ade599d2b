"""Detection of a constant offset in a signal, such as the midpoint of an unsigned ADC."""

import math

from streamfit.numerics.smoothing import update_average
from streamfit.runtime.layout import Layout, stored
from streamfit.runtime.state import is_present

# The constants are tuned on benchmarks/accuracy/signals.py.
# The offset is tested after each of the first samples, and then after blocks of doubling length.
_STARTUP_SAMPLES = 16.0
_MAX_BLOCK_SAMPLES = 256.0
_MEMORY_SAMPLES = 65_536.0
# The mean is an offset above this many SDs of the block means.
_THRESHOLD_SD = 3.0
# The offset moves only if that shrinks the last block's mean to this fraction, which a glitch does
# not.
_MIN_IMPROVEMENT_FRACTION = 0.5


class OffsetTracker(Layout, schema_name="offset_tracker"):
    """`offset` is 0, or the signal's mean if that is far outside the range of its block means.

    It is piecewise constant. A running mean would remove the lowest frequencies of the signal.
    """

    offset: float = stored("offset")
    # The statistics of the finished blocks.
    count: float = stored("count")
    mean: float = stored("mean")
    between_variance: float = stored("between_variance")
    within_variance: float = stored("within_variance")
    # The sums of the current block, relative to its first sample.
    block_count: float = stored("block_count")
    block_origin: float = stored("block_origin")
    block_sum: float = stored("block_sum")
    block_square_sum: float = stored("block_square_sum")

    def is_starting(self) -> bool:
        return self.count < _STARTUP_SAMPLES

    def observe_sample(self, value: float) -> float:
        """Add a sample, and return the change of `offset`."""
        if not is_present(value):
            return 0.0
        self.block_origin = self.block_origin if self.block_count > 0.0 else value
        deviation = value - self.block_origin
        self.block_count += 1.0
        self.block_sum += deviation
        self.block_square_sum += deviation * deviation
        if self.is_starting() or self.block_count >= min(self.count, _MAX_BLOCK_SAMPLES):
            return self.update_offset()
        return 0.0

    def update_offset(self) -> float:
        count, previous_offset = self.block_count, self.offset
        block_mean = self.block_origin + self.block_sum / count
        block_variance = max(self.block_square_sum / count - (self.block_sum / count) ** 2, 0.0)
        if self.is_starting():
            is_offset = abs(block_mean) > _THRESHOLD_SD * math.sqrt(block_variance)
            self.offset = block_mean if is_offset else 0.0
            if count >= _STARTUP_SAMPLES:
                self.finish_block(block_mean, block_variance)
            return self.offset - previous_offset
        self.finish_block(block_mean, block_variance)
        # The second term covers the few blocks of a young stream.
        sd = math.sqrt(self.between_variance + self.within_variance * _STARTUP_SAMPLES / self.count)
        target = self.mean if abs(self.mean) > _THRESHOLD_SD * sd else 0.0
        is_closer = abs(block_mean - target) < _MIN_IMPROVEMENT_FRACTION * abs(
            block_mean - self.offset
        )
        if is_closer and (target == 0.0 or abs(target - self.offset) > sd):
            self.offset = target
        return self.offset - previous_offset

    def finish_block(self, block_mean: float, block_variance: float) -> None:
        self.count = min(self.count + self.block_count, _MEMORY_SAMPLES)
        rate, deviation = self.block_count / self.count, block_mean - self.mean
        self.mean += rate * deviation
        self.between_variance = (1.0 - rate) * (self.between_variance + rate * deviation**2)
        self.within_variance = update_average(self.within_variance, block_variance, rate)
        self.block_count, self.block_sum, self.block_square_sum = 0.0, 0.0, 0.0
