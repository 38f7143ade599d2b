"""Separates the spikes of one signal from its real changes.

A sample far from the forecast is a spike candidate. Candidates do not update the forecast. They
are spikes if the signal returns, and a real change if it does not. A causal filter must produce
its output before that is known, so it passes a candidate whose size or level recurs in the signal.
"""

import math
from typing import Self

import numpy as np

from streamfit.despiking.kernels import startup
from streamfit.despiking.kernels.alpha_beta import AlphaBetaBank
from streamfit.despiking.kernels.candidates import CandidateRun, SpikeCandidate
from streamfit.despiking.kernels.jump_histogram import JumpHistogram
from streamfit.despiking.kernels.level_table import LevelTable
from streamfit.despiking.kernels.output_queue import OutputQueue
from streamfit.despiking.kernels.recent_values import RecentValues
from streamfit.despiking.kernels.startup import MIN_TEST_SAMPLES, STARTUP_SAMPLES
from streamfit.numerics.order_statistics import MAD_TO_SD
from streamfit.runtime.layout import Layout, Vector, scratch, stored
from streamfit.runtime.state import CHANGE, OUTLIER, SKIPPED, is_present

# All constants are tuned on benchmarks/accuracy/despiking.py.
_DEFAULT_WIDTH_SAMPLES = 2
# A run that exceeds `width` by this many candidates means that the noise has increased.
_MAX_EXTRA_CANDIDATES = 3
# This many candidates after the first raise the scale, so that it can follow the noise.
_MAX_SCALE_UPDATES = 4
# A scale this far above a new level is the rounding error of an earlier one, such as 3.4e38.
_STALE_SCALE_RATIO = 1e6
# The cost of passing a spike, relative to the cost of replacing a sample of the signal.
_MISSED_SPIKE_COST = 1.1
# Values within this fraction of a candidate's residual are one level.
_LEVEL_TOLERANCE_FRACTION = 0.1
# A candidate repeats the previous one if it continues it to within this fraction of the residual.
_REPEAT_FRACTION = 0.3
# The signal has not returned if its error exceeds both this fraction of the candidate's residual
# and this many SDs.
_RETURN_FRACTION = 0.35
_RETURN_THRESHOLD_SD = 1.9
# A sample continues a candidate if its continuation error is within this fraction of the residual.
_LOOSE_CONTINUATION_FRACTION = 0.6
_STRICT_CONTINUATION_FRACTION = 0.1
# A change that reverts within this time was a dropout, and its end is not a spike.
_REVERT_TIMEOUT_SAMPLES = 8.0


def get_max_run_length(width: int | None) -> int:
    """Return the number of later samples after which a candidate's class is final."""
    return (width or _DEFAULT_WIDTH_SAMPLES) + _MAX_EXTRA_CANDIDATES


class Channel(Layout, schema_name="despiker_channel"):
    """Despikes one signal."""

    threshold: float = stored("threshold")
    width: int = stored("width", valid=lambda self: range(self.width, self.width + 1))
    # Whether a candidate that recurs passes before the run is longer than `width`.
    uses_classifier: bool = stored("uses_classifier")
    bank: AlphaBetaBank = stored("bank")
    queue: OutputQueue = stored("queue")
    # During start-up, the run holds all samples.
    run: CandidateRun = stored(inline=True)
    has_started: bool = stored("has_started")
    # Until `revert_deadline`, a return to the level before the last change is accepted at once.
    previous_level: float = stored("previous_level")
    revert_deadline: float = stored("revert_deadline")
    jumps: JumpHistogram = stored("jumps")
    levels: LevelTable = stored("levels")
    recent: RecentValues = stored("recent")
    work_array: Vector = scratch()

    @classmethod
    def create(cls, threshold: float, width: int | None, delay: int) -> Self:
        return cls(
            threshold=threshold,
            width=width or _DEFAULT_WIDTH_SAMPLES,
            uses_classifier=width is None,
            bank=AlphaBetaBank.create(),
            queue=OutputQueue.create(delay),
            run=CandidateRun.create(max(STARTUP_SAMPLES, get_max_run_length(width) + 1)),
            jumps=JumpHistogram.create(),
            levels=LevelTable.create(),
            recent=RecentValues.create(),
            work_array=np.zeros(STARTUP_SAMPLES),
        )

    def process_sample(self, time: float, value: float) -> None:
        """Classify a sample, and push it onto `queue`."""
        bank = self.bank
        spread = bank.compute_spread(time - bank.time)
        limit, residual = self.threshold * spread, value - bank.compute_forecast(time)
        self.levels.sample_count += is_present(value)
        if not is_present(value):
            flags = OUTLIER | SKIPPED
        elif not self.has_started:
            flags = self.process_startup_sample(time, value)
            spread = bank.compute_spread(0.0) if self.run.count >= MIN_TEST_SAMPLES else math.inf
        elif abs(residual) <= limit or bank.has_other_explanation(time, value, limit):
            if self.run.count > 0:
                self.resolve_candidates(residual, spread)
            self.jumps.record_signal(abs(residual), bank.sd)
            bank.update_filters(time, value, residual, spread)
            flags = 0
        elif time < self.revert_deadline and abs(value - self.previous_level) < limit:
            self.jumps.record_signal(abs(value - bank.value), bank.sd)
            bank.set_level(time, value)
            bank.set_slope(0.0)
            bank.update_lattice(time, value)
            self.run.count, self.revert_deadline, flags = 0, 0.0, CHANGE
        else:
            flags = self.process_candidate(time, value, residual, spread)
        replacement = self.compute_replacement(time) if flags & OUTLIER else value
        if not flags & OUTLIER and (self.run.count == 0 or not self.has_started):
            self.recent.push_value(value)
        self.queue.push_sample(time, value, replacement, spread, flags)

    def count_final_samples(self) -> int:
        """Return the number of samples before the open run of candidates, if there is one."""
        is_open = self.has_started and self.run.count > 0
        return self.run.candidates[0].index if is_open else self.queue.count

    def compute_replacement(self, time: float) -> float:
        """Return the last candidate that was passed, or else the clipped forecast."""
        last_passed = self.run.find_last_passed()
        if last_passed >= 0:
            return self.run.candidates[last_passed].value
        return self.compute_clipped_forecast(time)

    def compute_clipped_forecast(self, time: float) -> float:
        trend = self.bank.compute_significant_trend(self.threshold)
        return self.recent.clip_forecast(self.bank.compute_replacement(time), trend)

    def process_candidate(self, time: float, value: float, residual: float, spread: float) -> int:
        """Extend the run of candidates, or end it as a change. Return the sample's flags."""
        run, count = self.run, self.run.count
        run.origin_time, run.origin_value = self.bank.time, self.bank.value
        last_passed = run.find_last_passed()
        run.append_candidate(self.queue.count, time, value, residual)
        is_passed = self.uses_classifier and self.classify_newest(last_passed, spread)
        run.candidates[count].was_passed = is_passed
        if count >= self.width and (
            (is_passed and last_passed >= 0) or self.is_change_confirmed(spread)
        ):
            self.accept_change(spread)
            return CHANGE
        if 0 < count <= _MAX_SCALE_UPDATES or is_passed:
            self.bank.update_scale(abs(residual), spread)
        return 0 if is_passed else OUTLIER

    def classify_newest(self, last_passed: int, spread: float) -> bool:
        """Return whether passing the newest candidate costs less than replacing it, on average."""
        run, jumps, k, limit = self.run, self.jumps, self.run.count - 1, self.threshold * spread
        candidate, size = run.candidates[k], run.compute_jump(k, last_passed)
        tolerance = _LEVEL_TOLERANCE_FRACTION * abs(candidate.residual)
        candidate.is_level = self.levels.record_visit(candidate.value, tolerance)
        if candidate.is_level or size <= limit:
            return True
        is_active = jumps.is_active if k == 0 else last_passed == k - 1 or run.is_onset(k - 1)
        if jumps.compute_signal_odds(size, is_active, limit) > _MISSED_SPIKE_COST:
            return True
        # Until spikes of this size have occurred, the flank of a first peak is more likely.
        is_flank = self.is_reverting(candidate) or (k > 0 and run.is_accelerating(k))
        if is_flank and not jumps.has_seen_spikes(size):
            return True
        if k == 0:
            return False
        amplitude = abs(run.candidates[k - 1].residual)
        error = run.compute_continuation_error(k - 1, k)
        candidate.is_repeat = error < min(limit, _REPEAT_FRACTION * amplitude)
        return candidate.is_repeat and jumps.is_likely_step(amplitude, error, spread)

    def is_reverting(self, candidate: SpikeCandidate) -> bool:
        """Return whether `candidate` is on the way back to the level before a recent change."""
        before, after = self.previous_level, self.bank.value
        is_between = min(before, after) < candidate.value < max(before, after)
        return is_between and candidate.time < self.revert_deadline

    def is_change_confirmed(self, spread: float) -> bool:
        """Return whether the newest candidate continues at least `width` earlier ones."""
        run, newest = self.run, self.run.count - 1
        if newest >= self.width + _MAX_EXTRA_CANDIDATES:
            return True
        residual, consistent_count, is_continued = run.candidates[newest].residual, 0, False
        is_strict = newest == self.width and self.jumps.has_frequent_spikes(abs(residual))
        for k in range(newest):
            amplitude = run.candidates[k].residual
            limit = max(self.threshold * spread, _STRICT_CONTINUATION_FRACTION * abs(amplitude))
            loose_limit = max(limit, _LOOSE_CONTINUATION_FRACTION * abs(amplitude))
            error = run.compute_continuation_error(k, newest)
            consistent_count += error <= limit if is_strict else amplitude * residual > 0.0
            is_continued |= error <= (loose_limit if k == newest - 1 else limit)
        return is_continued and consistent_count >= self.width

    def resolve_candidates(self, remaining_error: float, spread: float) -> None:
        """End the run at an inlier with this residual. Record and reclassify each candidate."""
        run, bank, jumps, last_signal = self.run, self.bank, self.jumps, -1
        for k in range(run.count):
            candidate, size = run.candidates[k], run.compute_jump(k, last_signal)
            amplitude = abs(candidate.residual)
            # A transient that decays slowly is part of the signal.
            min_error = max(_RETURN_FRACTION * amplitude, _RETURN_THRESHOLD_SD * spread)
            is_decay = remaining_error * math.copysign(1.0, candidate.residual) > min_error
            has_returned = not (is_decay or candidate.is_level)
            return_fraction = max(abs(remaining_error), spread) / amplitude
            odds = jumps.compute_signal_odds(size, jumps.is_active, self.threshold * spread)
            odds *= jumps.compute_return_probability(return_fraction)
            is_spike = has_returned and not (self.uses_classifier and odds >= 1.0)
            # The label does not depend on the counts, or an error would reinforce itself.
            jumps.record_jump(size, has_returned and not run.is_onset(k))
            jumps.is_active |= not is_spike
            jumps.level_pulse_count += candidate.is_level
            jumps.change_count += is_decay
            if candidate.is_repeat:
                jumps.record_repeat(amplitude, True)
            replacement = self.compute_clipped_forecast(candidate.time)
            self.queue.reclassify_sample(candidate.index, is_spike, replacement)
            if is_spike:
                bank.last_spike_change = candidate.value - bank.value
            else:
                last_signal = k
                bank.update_lattice(candidate.time, candidate.value)
                bank.error_envelope = max(bank.error_envelope, size)
        run.count = 0

    def accept_change(self, spread: float) -> None:
        """End the run by moving the filters to the newest candidate's level and slope."""
        run, bank, limit = self.run, self.bank, self.threshold * spread
        newest, interval = run.candidates[run.count - 1], bank.mean_sample_interval
        self.jumps.change_count += 1.0
        last_signal = self.accept_candidates(limit)
        previous_time, previous_value, innovation = bank.time, bank.value, abs(newest.residual)
        if last_signal >= 0:
            previous = run.candidates[last_signal]
            previous_time, previous_value = previous.time, previous.value
            innovation = abs(newest.residual - previous.residual)
        if run.count > self.width + _MAX_EXTRA_CANDIDATES:
            min_distance = math.inf
            for k in range(run.count - 1):
                min_distance = min(min_distance, abs(newest.value - run.candidates[k].value))
            sd = max(bank.sd, min_distance)
            bank.reset_filters(newest.time, newest.value, 0.0, sd, MIN_TEST_SAMPLES)
        elif bank.sd > _STALE_SCALE_RATIO * abs(newest.value) > 0.0:
            innovation = abs(newest.value - previous_value)
            bank.reset_filters(newest.time, newest.value, 0.0, innovation, MIN_TEST_SAMPLES)
        elif innovation > limit:
            elapsed = max(newest.time - previous_time, interval)
            bank.set_slope((newest.value - previous_value) / elapsed)
        bank.error_envelope = max(bank.error_envelope, innovation)
        self.previous_level = newest.value - newest.residual
        self.revert_deadline = newest.time + _REVERT_TIMEOUT_SAMPLES * interval
        bank.set_level(newest.time, newest.value)
        run.count = 0

    def accept_candidates(self, limit: float) -> int:
        """Accept the candidates between the forecast and the newest. Return the last such index."""
        run, bank, jumps, last_signal = self.run, self.bank, self.jumps, -1
        newest = run.candidates[run.count - 1]
        margin = max(limit, _LOOSE_CONTINUATION_FRACTION * abs(newest.residual))
        midpoint = newest.value - newest.residual / 2.0
        for k in range(run.count):
            candidate, size = run.candidates[k], run.compute_jump(k, last_signal)
            is_between = abs(candidate.value - midpoint) <= abs(newest.residual) / 2.0 + margin
            if not (candidate.was_passed or is_between):
                jumps.record_jump(size, True)
                continue
            jumps.record_signal(size, bank.sd)
            bank.update_lattice(candidate.time, candidate.value)
            if k < run.count - 1:
                if candidate.is_repeat:
                    jumps.record_repeat(abs(candidate.residual), False)
                self.queue.reclassify_sample(candidate.index, False, math.nan)
                bank.update_quantization(candidate.value)
                last_signal = k
        return last_signal

    def process_startup_sample(self, time: float, value: float) -> int:
        """Fit a line to all samples so far, and reclassify each. Return the new sample's flags."""
        run, bank, samples = self.run, self.bank, self.run.candidates
        run.append_candidate(self.queue.count, time, value, 0.0)
        count, is_spike = run.count, False
        level, slope, sd = startup.fit_median_line(run, self.work_array)
        bank.reset_filters(time, level, slope, sd, count / 2.0)
        self.jumps.median_jump = sd / MAD_TO_SD
        limit = (
            self.threshold * startup.compute_small_sample_factor(count) * bank.compute_spread(0.0)
        )
        for k in range(count):
            samples[k].residual = samples[k].value - bank.compute_forecast(samples[k].time)
        # Three samples can outvote only the first, which is a typical power-on value.
        for k in range(count if count >= MIN_TEST_SAMPLES else count == MIN_TEST_SAMPLES - 1):
            sample = samples[k]
            is_spike = startup.is_isolated(run, k, limit, self.width)
            is_spike &= not bank.is_quantization_step(sample.value)
            if k < count - 1:
                self.queue.reclassify_sample(sample.index, is_spike, sample.value - sample.residual)
                is_spike = False
        if is_spike:
            is_spike = not (self.uses_classifier and self.levels.record_visit(value, limit))
        else:
            bank.update_quantization(value)
            if count > MIN_TEST_SAMPLES:
                bank.update_lattice(time, value)
        if count == STARTUP_SAMPLES:
            self.has_started, run.count = True, 0
            if not is_spike:
                bank.set_level(time, value)
        return OUTLIER if is_spike else 0
