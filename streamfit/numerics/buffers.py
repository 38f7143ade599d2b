"""Ring buffers of the most recent rows of a stream."""

from typing import Self

import numpy as np

from streamfit.numerics.vectors import copy_into
from streamfit.runtime.layout import Layout, Matrix, Vector, stored


class RowBuffer(Layout, schema_name="row_buffer"):
    """A ring buffer of rows and their sample weights. Age 0 is the newest row."""

    rows: Matrix = stored("rows")
    weights: Vector = stored("weights")
    count: int = stored("count", valid=lambda self: range(len(self.weights) + 1))
    newest_slot: int = stored("newest_slot", valid=lambda self: range(len(self.weights)))

    @classmethod
    def create(cls, capacity: int, width: int) -> Self:
        return cls(rows=np.zeros((capacity, width)), weights=np.zeros(capacity))

    def get_capacity(self) -> int:
        return len(self.weights)

    def get_slot(self, age: int) -> int:
        slot = self.newest_slot - age
        return slot if slot >= 0 else slot + len(self.weights)

    def push(self, row: Vector, weight: float) -> None:
        self.newest_slot = self.newest_slot + 1 if self.newest_slot + 1 < len(self.weights) else 0
        self.count = min(self.count + 1, len(self.weights))
        copy_into(self.rows[self.newest_slot], row, len(row))
        self.weights[self.newest_slot] = weight


class DelayLines(Layout, schema_name="delay_lines"):
    """One tapped delay line for each channel, initialized to zero."""

    # Each value is stored twice, one length apart, so that the lags are always contiguous.
    values: Matrix = stored("values")
    head: int = stored("head", valid=lambda self: range(max(self.get_length(), 1)))

    @classmethod
    def create(cls, channel_count: int, length: int) -> Self:
        return cls(values=np.zeros((channel_count, 2 * length)))

    def get_length(self) -> int:
        return int(self.values.shape[1] // 2)

    def advance(self) -> None:
        """Shift all lines by one sample. The caller must then `set_newest` on each channel."""
        self.head = self.head - 1 if self.head > 0 else self.get_length() - 1

    def set_newest(self, channel: int, value: float) -> None:
        values, head = self.values, self.head
        values[channel, head] = values[channel, head + self.get_length()] = value

    def get_lags(self, channel: int) -> Vector:
        """Return a view of a channel's lags, with lag 0 first."""
        return self.values[channel][self.head : self.head + self.get_length()]  # type: ignore[no-any-return]
