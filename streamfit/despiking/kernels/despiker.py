"""The despiker's state: one channel for each signal, on a shared time axis."""

import math
from typing import Self

import numpy as np

from streamfit.despiking.kernels.channel import Channel
from streamfit.numerics.smoothing import update_average
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.runtime.state import ModelState, is_present, write_result

# Heuristic values: the memory of the mean interval, and the multiple of it at which an interval is
# clipped, so that one outage does not inflate the mean.
_INTERVAL_MEMORY_SAMPLES = 32.0
_INTERVAL_CLIP_RATIO = 4.0
# Numerical guards, as multiples of the mean interval. A shorter interval would be lost in
# rounding, and a longer one would make later intervals so.
_MIN_INTERVAL_RATIO = 1e-6
_MAX_INTERVAL_RATIO = 1e9
# Derived: a few times the float64 epsilon. A smaller increment could leave `time` unchanged.
_MIN_RELATIVE_INCREMENT = 1e-15

# The number of values of `timestamps.TimeKind`.
_CLOCK_KIND_COUNT = 3


class DespikerState(ModelState, schema_name="despiker"):
    """A row is a time, or NaN for evenly spaced samples, followed by a value for each signal.

    A signal's prediction is its cleaned value, and its error is the input minus that value.
    The result is that of the sample `delay` rows back or, with a `weight` of 0, of this row.
    """

    channels: list[Channel] = stored("channels")
    # The last row and its cleaned values, for a pipeline that transforms after it learns.
    last_row: Vector = stored("last_row")
    last_outputs: Vector = stored("last_outputs")
    # The integer nanoseconds or ticks that the caller subtracts from times, and their `TimeKind`.
    epoch: int = stored("epoch")
    clock_kind: int = stored("clock_kind", valid=lambda self: range(_CLOCK_KIND_COUNT))
    # A strictly increasing time, in multiples of `time_unit`, which is the first interval.
    time: float = stored("time")
    time_unit: float = stored("time_unit")
    mean_sample_interval: float = stored("mean_sample_interval")
    interval_count: float = stored("interval_count")

    @classmethod
    def create(cls, channel: Channel, channel_count: int) -> Self:
        row = np.full(channel_count + 1, math.nan)
        channels = [channel] * channel_count
        return cls(channels=channels, last_row=row, last_outputs=row[1:], mean_sample_interval=1.0)

    def advance_time(self, timestamp: float) -> None:
        """Advance `time`: by the mean interval if `timestamp` is missing, repeated or earlier."""
        interval, mean = timestamp - self.last_row[0], self.mean_sample_interval
        if is_present(interval) and interval > 0.0:
            self.time_unit = self.time_unit if self.time_unit > 0.0 else interval
            interval = max(interval / self.time_unit, _MIN_INTERVAL_RATIO * mean)
            interval = min(interval, _MAX_INTERVAL_RATIO * mean)
            self.interval_count = min(self.interval_count + 1.0, _INTERVAL_MEMORY_SAMPLES)
            clipped = min(interval, _INTERVAL_CLIP_RATIO * mean)
            self.mean_sample_interval = update_average(mean, clipped, 1.0 / self.interval_count)
        else:
            interval = mean
        self.time += max(interval, _MIN_RELATIVE_INCREMENT * self.time)
        self.last_row[0] = timestamp

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        self.advance_time(row[0])
        flags = 0
        for j in range(len(self.channels)):
            channel = self.channels[j]
            channel.bank.mean_sample_interval = self.mean_sample_interval
            channel.process_sample(self.time, row[j + 1])
            queue = channel.queue
            outcome = queue.emit_sample(
                queue.count - len(queue.samples), channel.count_final_samples()
            )
            newest = queue.get_newest_outcome()
            write_result(out, j, outcome if weight > 0.0 else newest)
            self.last_row[j + 1], self.last_outputs[j] = row[j + 1], newest[0]
            flags |= outcome[3]
        self.update_counters(flags)
