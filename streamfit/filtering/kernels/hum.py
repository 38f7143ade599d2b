"""The state of `HumCanceller`: for each signal, one tracker for each candidate frequency."""

import math

from streamfit.filtering.kernels.hum_tracker import HumTracker
from streamfit.runtime.layout import Layout, Matrix, Vector, stored
from streamfit.runtime.state import SKIPPED, ModelState, Outcome, is_present, write_result

# At low sample rates, a signal is constant only after four repeats.
_MIN_HOP_LENGTH = 16


class HumChannel(Layout, schema_name="hum_channel"):
    trackers: list[HumTracker] = stored("trackers")
    # NaN if the previous sample was missing.
    last_sample: float = stored("last_sample")
    last_output: float = stored("last_output")
    # The length of the current run of equal samples, less 1.
    repeat_count: int = stored("repeat_count")

    def find_detected_tracker(self) -> int:
        """Return the index of the tracker with the highest detection score, or -1 without hum."""
        index, max_score = -1, 0.0
        for j in range(len(self.trackers)):
            if self.trackers[j].detection_score > max_score:
                index, max_score = j, self.trackers[j].detection_score
        return index

    def process_sample(self, sample: float) -> Outcome:
        """Return the cleaned sample as the prediction, and the hum as the error."""
        sample = sample if is_present(sample) else math.nan
        difference, self.last_sample = sample - self.last_sample, sample
        self.repeat_count = self.repeat_count + 1 if difference == 0.0 else 0
        # A signal that is constant for half a period is muted or saturated, and shows no hum.
        is_constant = 4 * self.repeat_count >= max(self.trackers[0].hop_length, _MIN_HOP_LENGTH)
        detected_index, hum = self.find_detected_tracker(), 0.0
        for j in range(len(self.trackers)):
            estimate = self.trackers[j].process_sample(math.nan if is_constant else difference)
            if j == detected_index and not is_constant:
                hum = estimate
        if math.isnan(sample):
            return self.last_output, 0.0, math.inf, SKIPPED
        self.last_output = sample - hum
        return self.last_output, hum, math.inf, 0


class HumState(ModelState, schema_name="hum_canceller"):
    """A row has one sample of each signal."""

    channels: list[HumChannel] = stored("channels")

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        flags = 0
        for j in range(len(self.channels)):
            outcome = self.channels[j].process_sample(row[j])
            write_result(out, j, outcome)
            flags |= outcome[3]
        self.update_counters(flags)
