"""Rows that repeat the previous one: a logger that holds its values, bagging, or an idle plant."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.numerics.vectors import copy_into
from streamfit.robust.change_detection import BURST_CUSUM_THRESHOLD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Vector, stored

# Numerical tolerance: a column has not changed if it moved by less than 1e-5 of its SD.
UNCHANGED_VARIANCE_RATIO = 1e-10


@kernel
def is_unchanged(value: float, previous_value: float, variance: float) -> bool:
    if math.isnan(value):
        return math.isnan(previous_value)
    return (value - previous_value) ** 2 <= UNCHANGED_VARIANCE_RATIO * variance


@kernel
def have_same_inputs(row: Vector, previous_row: Vector, variance: Vector) -> bool:
    """Whether all columns but the last are unchanged."""
    for j in range(len(row) - 1):  # noqa: SIM110 (numba compiles no generator)
        if not is_unchanged(row[j], previous_row[j], variance[j]):
            return False
    return True


class RepeatDetector(Layout, schema_name="repeat_detector"):
    """Finds copies of a row, which are one observation however often they are logged.

    Discrete data also repeat by chance, and those rows are independent observations. They are told
    apart by the pattern A B A, which is as frequent as A A by chance and absent from copies.
    """

    # The last row that was not a copy, and how many consecutive rows have repeated it.
    previous_row: Vector = stored("previous_row")
    run_length: int = stored("run_length")
    # The last other target that occurred under the same inputs as `previous_row`, or NaN.
    unconfirmed_target: float = stored("unconfirmed_target")
    # Checksums of the last two distinct inputs.
    last_checksum: float = stored("last_checksum")
    earlier_checksum: float = stored("earlier_checksum")
    # The frequencies of A A and of A B A, among `count` distinct inputs.
    repeat_rate: float = stored("repeat_rate")
    return_rate: float = stored("return_rate")
    count: float = stored("count")

    @classmethod
    def create(cls, width: int) -> Self:
        return cls(
            previous_row=np.full(width, math.inf),
            unconfirmed_target=math.nan,
            last_checksum=math.nan,
            earlier_checksum=math.nan,
        )

    def is_idle(self, row: Vector, variance: Vector) -> bool:
        """Whether inputs that once varied have repeated for longer than a burst, and still do."""
        is_long = self.run_length >= BURST_CUSUM_THRESHOLD and self.count > 1.0
        return is_long and have_same_inputs(row, self.previous_row, variance)

    def detect_copy(self, row: Vector, variance: Vector) -> bool:
        """Count a row, and return whether it is a copy of the previous one."""
        previous_row, last = self.previous_row, len(row) - 1
        if not have_same_inputs(row, previous_row, variance):
            self.record_new_inputs(row)
        elif is_unchanged(row[last], previous_row[last], variance[last]):
            self.run_length += 1
            if self.run_length >= BURST_CUSUM_THRESHOLD:
                return self.is_idle(row, variance)
            if self.count <= 1.0:
                # Without inputs that vary, only the first row can be told from a chance repeat.
                return math.isnan(self.unconfirmed_target)
            return self.return_rate <= self.repeat_rate / 2.0
        elif self.repeat_rate > 0.5 + self.return_rate and row[last] != self.unconfirmed_target:
            # Where rows come in copies, a new target that has no copy is a corrupted one.
            self.unconfirmed_target = row[last]
            return True
        elif math.isfinite(previous_row[last]):
            self.unconfirmed_target = previous_row[last]
        copy_into(previous_row, row, len(row))
        self.run_length = 0
        return False

    def record_new_inputs(self, row: Vector) -> None:
        checksum = 0.0
        for j in range(len(row) - 1):
            checksum += row[j] * (j + math.pi)
        self.count = min(self.count + 1.0, STATISTICS_MEMORY_ROWS)
        rate, is_return = 1.0 / self.count, checksum == self.earlier_checksum
        self.repeat_rate = update_average(self.repeat_rate, self.run_length > 0, rate)
        self.return_rate = update_average(self.return_rate, is_return, rate)
        self.earlier_checksum, self.last_checksum = self.last_checksum, checksum
