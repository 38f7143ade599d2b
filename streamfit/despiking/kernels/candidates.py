"""A run of consecutive samples that are far from the forecast, and are not yet classified."""

from typing import Self

from streamfit.runtime.layout import Layout, stored

# Tuned on benchmarks/accuracy/despiking.py.
# A candidate is the onset of the next one, if that is this many times larger.
_ONSET_RATIO = 6.0
# Derived: the second residual of a ramp is twice the first, and that of a parabola four times.
_MIN_FLANK_RATIO = 2.0
_MAX_FLANK_RATIO = 4.0


class SpikeCandidate(Layout, schema_name="spike_candidate"):
    # The sample's index in the stream.
    index: int = stored("index")
    time: float = stored("time")
    value: float = stored("value")
    # `value` minus its forecast.
    residual: float = stored("residual")
    # Whether `value` is a level that recurs, and whether it continues the previous candidate.
    is_level: bool = stored("is_level")
    is_repeat: bool = stored("is_repeat")
    was_passed: bool = stored("was_passed")


class CandidateRun(Layout, schema_name="candidate_run"):
    candidates: list[SpikeCandidate] = stored("candidates")
    count: int = stored("candidate_count", valid=lambda self: range(len(self.candidates)))
    # The last accepted sample before the run.
    origin_time: float = stored("origin_time")
    origin_value: float = stored("origin_value")

    @classmethod
    def create(cls, capacity: int) -> Self:
        return cls(candidates=[SpikeCandidate()] * capacity)

    def append_candidate(self, index: int, time: float, value: float, residual: float) -> None:
        candidate = self.candidates[self.count]
        candidate.index, candidate.time = index, time
        candidate.value, candidate.residual = value, residual
        candidate.is_level, candidate.is_repeat, candidate.was_passed = False, False, False
        self.count += 1

    def find_last_passed(self) -> int:
        """Return the index of the last candidate that was passed, or −1."""
        for k in range(self.count - 1, -1, -1):
            if self.candidates[k].was_passed:
                return k
        return -1

    def compute_continuation_error(self, k: int, later: int) -> float:
        """Return the distance of candidate `later` from `k`, continued as a step or as a ramp."""
        candidate, sample = self.candidates[k], self.candidates[later]
        previous_time = self.candidates[k - 1].time if k > 0 else self.origin_time
        previous_value = self.candidates[k - 1].value if k > 0 else self.origin_value
        slope = (candidate.value - previous_value) / (candidate.time - previous_time)
        ramp_error = sample.value - candidate.value - slope * (sample.time - candidate.time)
        return min(abs(sample.residual - candidate.residual), abs(ramp_error))

    def compute_jump(self, k: int, last_signal: int) -> float:
        """Return candidate `k`'s distance from the forecast, or from candidate `last_signal`."""
        size = abs(self.candidates[k].residual)
        if last_signal < 0:
            return size
        return min(size, self.compute_continuation_error(last_signal, k))

    def is_accelerating(self, k: int) -> bool:
        """Return whether candidate `k` goes on from the previous one, as the flank of a peak."""
        ratio = self.candidates[k].residual / self.candidates[k - 1].residual
        return _MIN_FLANK_RATIO < ratio < _MAX_FLANK_RATIO

    def is_onset(self, k: int) -> bool:
        """Return whether candidate `k` is followed by a much larger one."""
        size = _ONSET_RATIO * abs(self.candidates[k].residual)
        return k + 1 < self.count and size < abs(self.candidates[k + 1].residual)
