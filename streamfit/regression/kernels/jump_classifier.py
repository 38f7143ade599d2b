"""Decides whether a run of large prediction errors is a jump of the target or a run of spikes.

One large error cannot tell, so it is a spike unless earlier ones of its size were jumps. A longer
run is a jump once it is improbable as a coincidence of the spikes that the stream has had.
"""

import math
import sys
from typing import Self

import numpy as np

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS
from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.runtime.layout import Layout, Vector, stored

# The probability per row, at most, that independent spikes are taken for a jump.
_FALSE_JUMP_PROBABILITY = 1e-4
# Derived: it bounds the estimated rate of spikes at about one half.
_MAX_ISOLATED_RATE = 0.19
# The vote that a first large error needs, in past jumps of its size. Tuned on
# benchmarks/accuracy/recorded.py.
_MIN_JUMP_VOTE = 0.5


class JumpClassifier(Layout, schema_name="jump_classifier"):
    # Rings of the recent runs, indexed by `run_count` modulo their length: the first error, the
    # row's number, and the `gain` of `record_run`.
    errors: Vector = stored("errors")
    row_numbers: Vector = stored("row_numbers")
    gains: Vector = stored("gains")
    run_count: int = stored("run_count", valid=lambda self: range(sys.maxsize))

    @classmethod
    def create(cls) -> Self:
        zeros = np.zeros(RECENT_ERROR_COUNT)
        return cls(errors=zeros, row_numbers=zeros, gains=zeros)

    def record_run(self, error: float, gain: float, row_number: int) -> None:
        """Add a run. Taking its first `error` for a jump reduced the next by `gain` × |`error`|."""
        slot = self.run_count % RECENT_ERROR_COUNT
        self.errors[slot], self.gains[slot], self.row_numbers[slot] = error, gain, row_number
        self.run_count += 1

    def is_first_error_a_jump(self, error: float) -> bool:
        """Vote by the past gains, each weighted by the squared ratio ≤ 1 of the two errors."""
        vote, size = 0.0, abs(error)
        for slot in range(min(self.run_count, RECENT_ERROR_COUNT)):
            past_size = abs(self.errors[slot])
            vote += self.gains[slot] * (min(size, past_size) / max(size, past_size)) ** 2
        return vote > _MIN_JUMP_VOTE

    def is_run_a_jump(self, length: int, error: float, tolerance: float, row_number: int) -> bool:
        """Whether p^`length` ≤ `_FALSE_JUMP_PROBABILITY`.

        p is the rate of spikes that have the sign of `error` and are within `tolerance` of it. The
        rings give the rate r = p (1 − p)² of isolated ones, so p ≈ r / (1 − 2r)² up to p = 1/3.
        """
        count, span_rows = 0.0, 1.0
        for slot in range(min(self.run_count, RECENT_ERROR_COUNT)):
            past_error, age = self.errors[slot], row_number - self.row_numbers[slot]
            if age <= STATISTICS_MEMORY_ROWS:
                is_similar = past_error * error > 0.0 and abs(past_error - error) <= tolerance
                count += is_similar and self.gains[slot] < 0.0
            span_rows = max(span_rows, age)
        if self.run_count < RECENT_ERROR_COUNT:
            span_rows = float(row_number)
        isolated_rate = min(count / min(span_rows, STATISTICS_MEMORY_ROWS), _MAX_ISOLATED_RATE)
        rate = isolated_rate / (1.0 - 2.0 * isolated_rate) ** 2
        return math.pow(rate, length) <= _FALSE_JUMP_PROBABILITY
