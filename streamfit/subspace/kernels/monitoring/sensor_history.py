"""What each sensor's consecutive readings show: its resolution, and whether it is stuck."""

import math
from typing import Self

import numpy as np

from streamfit.runtime.layout import Layout, Vector, stored
from streamfit.runtime.state import is_present

# A sensor is stuck after 6 + 30 a repeats, where a is the mean repeat count of its normal rows.
# Independent repeats exceed 30 a with a probability near exp(−30). The margin covers the longer
# runs of a quantized signal that rests on one level (tuned on SKAB's flow meter).
_MIN_STUCK_ROWS = 6.0
_STUCK_REPEAT_MULTIPLE = 30.0
# A sensor with a higher mean repeat count is a setpoint or a switch, and is never stuck.
MAX_MEAN_REPEAT_ROWS = 20.0
# One spike on a constant makes two changes, and must not define the resolution.
_MIN_CHANGE_COUNT = 3.0
# Jitter in the last digits hides the step from the smallest change. So the changes also vote on a
# candidate step: a match adds one vote, a jitter removes a tenth and any other change a half.
# Tuned on SKAB's flow meter.
_STEP_TOLERANCE_RATIO = 0.1
_JITTER_VOTES = 0.1
_MISMATCH_VOTES = 0.5
_MIN_STEP_VOTES = 4.0
_MAX_STEP_VOTES = 16.0
# Only a sensor with this mean repeat count has such a step. On another, equal changes are spikes.
_MIN_QUANTIZED_REPEAT_ROWS = 0.2


class SensorHistory(Layout, schema_name="sensor_history"):
    # The last reading that was present, or NaN.
    previous: Vector = stored("previous")
    repeat_count: Vector = stored("repeat_count")
    mean_repeat_count: Vector = stored("mean_repeat_count")
    # It is fixed during a run of repeats, so that a run cannot raise its own limit.
    repeat_limit: Vector = stored("repeat_limit")
    # The smallest change between consecutive readings, and the number of changes.
    min_change: Vector = stored("min_change")
    change_count: Vector = stored("change_count")
    candidate_step: Vector = stored("candidate_step")
    step_votes: Vector = stored("step_votes")

    @classmethod
    def create(cls, sensor_count: int) -> Self:
        zeros = np.zeros(sensor_count)
        return cls(
            previous=zeros + math.nan,
            repeat_count=zeros,
            mean_repeat_count=zeros,
            repeat_limit=zeros + math.inf,
            min_change=zeros + math.inf,
            change_count=zeros,
            candidate_step=zeros,
            step_votes=zeros,
        )

    def get_resolution(self, sensor: int) -> float:
        """Return the quantization step, or 0 while it is unknown."""
        is_quantized = self.mean_repeat_count[sensor] >= _MIN_QUANTIZED_REPEAT_ROWS
        if is_quantized and self.step_votes[sensor] >= _MIN_STEP_VOTES:
            return float(self.candidate_step[sensor])
        is_known = self.change_count[sensor] >= _MIN_CHANGE_COUNT
        return float(self.min_change[sensor]) if is_known else 0.0

    def update_repeat_limit(self, sensor: int) -> None:
        mean = self.mean_repeat_count[sensor]
        limit = _MIN_STUCK_ROWS + _STUCK_REPEAT_MULTIPLE * mean
        self.repeat_limit[sensor] = limit if mean <= MAX_MEAN_REPEAT_ROWS else math.inf

    def compute_stuck_score(self, sensor: int, reading: float) -> float:
        """Return the repeat count that `reading` would give, relative to its limit."""
        if reading != self.previous[sensor]:
            return 0.0
        return float((self.repeat_count[sensor] + 1.0) / self.repeat_limit[sensor])

    def count_row_repeats(self, row: Vector) -> float:
        """Return the number of consecutive rows for which no sensor has changed."""
        count = math.inf
        for j in range(len(row)):
            if is_present(row[j]):
                count = min(count, self.repeat_count[j])
        return count

    def push_row(self, row: Vector, is_adapting: bool) -> None:
        for j in range(len(row)):
            if not is_present(row[j]):
                continue
            change, self.previous[j] = abs(row[j] - self.previous[j]), row[j]
            if change == 0.0:
                if self.repeat_count[j] == 0.0:
                    self.update_repeat_limit(j)
                self.repeat_count[j] += 1.0
                continue
            if is_adapting and change > 0.0:
                self.min_change[j] = min(self.min_change[j], change)
                self.change_count[j] += 1.0
                if self.mean_repeat_count[j] >= _MIN_QUANTIZED_REPEAT_ROWS:
                    self.update_step_votes(j, change)
                if self.repeat_count[j] > _MIN_STUCK_ROWS:
                    self.calibrate_repeat_limit(j)
            self.repeat_count[j] = 0.0

    def update_step_votes(self, sensor: int, change: float) -> None:
        step, votes = self.candidate_step[sensor], self.step_votes[sensor]
        tolerance = _STEP_TOLERANCE_RATIO * step
        if abs(change - step) <= tolerance:
            votes = min(votes + 1.0, _MAX_STEP_VOTES)
        else:
            votes -= _JITTER_VOTES if change <= tolerance else _MISMATCH_VOTES
        is_candidate_jitter = votes < _MIN_STEP_VOTES and step <= _STEP_TOLERANCE_RATIO * change
        if votes <= 0.0 or is_candidate_jitter:
            self.candidate_step[sensor], votes = change, 1.0
        self.step_votes[sensor] = votes

    def calibrate_repeat_limit(self, sensor: int) -> None:
        """Double the limit after a run that exceeded it and then ended, as at a daily rest."""
        limit = self.repeat_limit[sensor]
        if self.repeat_count[sensor] > limit:
            self.mean_repeat_count[sensor] += limit / _STUCK_REPEAT_MULTIPLE

    def update_repeat_means(self, rates: Vector) -> None:
        means = self.mean_repeat_count
        for j in range(len(rates)):
            means[j] += rates[j] * (self.repeat_count[j] - means[j])
