"""The sample clock of a plant's log: its interval, its gaps and its irregular rows."""

import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.cli.types import Array

# The interval is the median of this many first ones. Gaps among them are counted as irregular.
_INITIAL_INTERVAL_COUNT = 15
# An interval is regular if it is within this share of a sample of a whole number of them.
_JITTER_TOLERANCE = 0.25
# A log with a larger share of irregular intervals has no sample rate.
_MAX_IRREGULAR_SHARE = 0.1
# A longer gap counts as this many samples, after which the plant's state is unknown anyway.
_MAX_GAP_SAMPLES = 2048


class SampleClock:
    """Counts the samples that are missing before each row. `state` is JSON, changed in place."""

    def __init__(self, state: dict[str, Any]) -> None:
        defaults: dict[str, Any] = {"last_time": None, "intervals": [], "count": 0, "duration": 0.0}
        state |= defaults | dict.fromkeys(["gaps", "missing", "irregular", "samples"], 0) | state
        self._state = state

    def get_interval(self) -> float | None:
        """Return the mean of the regular intervals, or the median of the first ones."""
        state = self._state
        if state["samples"]:
            return float(state["duration"] / state["samples"])
        return statistics.median(state["intervals"]) if state["intervals"] else None

    def count_missing_samples(self, times: Array) -> NDArray[np.int64]:
        """Add the times of a block. A row without a time is taken to be on time."""
        state, is_timed = self._state, np.isfinite(times)
        previous = np.nan if state["last_time"] is None else state["last_time"]
        intervals = np.diff(times, prepend=previous)
        state["last_time"] = float(times[-1]) if is_timed[-1] else None
        (rows,) = np.nonzero(np.isfinite(intervals))
        first_rows, rows = np.split(rows, [_INITIAL_INTERVAL_COUNT - len(state["intervals"])])
        state["intervals"] += intervals[first_rows].tolist()
        missing = np.zeros(len(times), np.int64)
        if len(first_rows) and len(state["intervals"]) == _INITIAL_INTERVAL_COUNT:
            self._classify_intervals(np.array(state["intervals"]), can_fill=False)
        if len(rows):
            missing[rows] = self._classify_intervals(intervals[rows], can_fill=True)
        return missing

    def _classify_intervals(self, intervals: Array, *, can_fill: bool) -> NDArray[np.int64]:
        state, interval = self._state, statistics.median(self._state["intervals"])
        ratios = intervals / interval if interval > 0.0 else np.zeros(len(intervals))
        samples = np.rint(ratios).clip(1, None if can_fill else 1)
        is_regular = np.abs(ratios - samples) <= _JITTER_TOLERANCE
        missing: NDArray[np.int64] = (samples - 1).clip(max=_MAX_GAP_SAMPLES).astype(np.int64)
        state["count"] += len(intervals)
        state["irregular"] += int(np.sum(~is_regular))
        state["gaps"] += int(np.count_nonzero(missing))
        state["missing"] += int(np.sum(samples - 1))
        state["samples"] += int(samples[is_regular].sum())
        state["duration"] += float(intervals[is_regular].sum())
        return missing

    def describe_sampling(self) -> dict[str, Any]:
        state = self._state
        return {
            "interval": self.get_interval(),
            "gaps": state["gaps"],
            "missing_samples": state["missing"],
            "irregular_intervals": state["irregular"],
        }

    def find_problem(self) -> str | None:
        irregular, count = self._state["irregular"], self._state["count"]
        if irregular <= _MAX_IRREGULAR_SHARE * count:
            return None
        return (
            f"the sample rate is irregular: {irregular:,} of {count:,} intervals are no multiple "
            f"of {statistics.median(self._state['intervals']):.6g}. Resample the log first"
        )
