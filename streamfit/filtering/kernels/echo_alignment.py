"""The control of the linear canceller: when to start it, at which delay, and when to restart it.

The filters start when the delay estimator finds an echo, and then replay the recent history, a few
blocks in each call. After a jump of the delay they resume from a snapshot, shifted by the jump.
Constants are tuned on benchmarks/accuracy/echo.py unless stated. A block is about 10 ms.
"""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.echo_clock import INTERPOLATOR_RADIUS
from streamfit.filtering.kernels.echo_delay import TEMPLATE_RADIUS, DelayEstimator
from streamfit.filtering.kernels.echo_input import InputChannel
from streamfit.filtering.kernels.echo_kalman import PathEstimate
from streamfit.filtering.kernels.echo_linear import FAST, SLOW, LinearCanceller
from streamfit.filtering.kernels.echo_output import EchoFit
from streamfit.numerics.vectors import copy_into, fill_vector
from streamfit.runtime.layout import Layout, Vector, stored

# Blocks between delay estimates: while echo remains, and while it is cancelled.
_SEARCH_INTERVAL_BLOCKS = 10
_LOCKED_INTERVAL_BLOCKS = 50
_CORRELATION_RATE = 0.012
# A peak over the correlation's RMS: enough to try the filters there, and to prove an echo.
_CANDIDATE_THRESHOLD = 5.0
_DETECTION_THRESHOLD = 12.0
# The same ratio for a match with the snapshot's correlation.
_MATCH_THRESHOLD = 6.0
# Two peaks agree within this many lags.
_PEAK_TOLERANCE_LAGS = 2
# The delay has jumped if the correlation at the known lag is below this fraction of the peak.
_JUMP_PEAK_FRACTION = 0.6
# The SD of a jump's estimate, in lags.
_JUMP_SD_LAGS = 0.2
# The filter starts this many blocks before the echo's onset.
_ONSET_MARGIN_BLOCKS = 0.6
# A peak within this many blocks of the first tap needs no realignment.
_COVERED_BLOCKS = 6
_MAX_REPLAY_BLOCKS = 100
# The weights that one call may replay. Derived: about 0.5 ms of work.
_MAX_REPLAYED_WEIGHTS = 80_000
# The rates of the slow filter's fit over 0.1 s and over 1 s.
_RECENT_FIT_RATE = 0.1
_SUSTAINED_FIT_RATE = 0.01
# The echo is cancelled below this ratio of residual to microphone energy.
_CANCELLED_RESIDUAL_RATIO = 0.25
# The slow filter is confirmed once it sustains this ratio, and has failed above the next.
_CONFIRMED_RESIDUAL_RATIO = 0.85
_FAILED_RESIDUAL_RATIO = 1.3
# A trial must reach this ratio instead. On unrelated speech, the filter reaches 0.84 by chance.
_TRIAL_RESIDUAL_RATIO = 0.7
# It is ineffective once this many estimates have found an echo while it exceeded this ratio.
_MAX_INEFFECTIVE_COUNT = 12
_INEFFECTIVE_RESIDUAL_RATIO = 0.9
# Derived: between estimates, a peak with no new evidence decays to 0.89 of its height.
_RENEWED_PEAK_RATIO = 0.95
# A filter whose least-squares gain is above this is not discarded.
_MIN_VALID_GAIN = 0.6
# A filter is confirmed no sooner than this after a restart, and a trial ends at the timeout.
_MIN_TRIAL_BLOCKS = 50
_TRIAL_TIMEOUT_BLOCKS = 200


class Snapshot(Layout, schema_name="echo_snapshot"):
    """The slow filter and the correlation, when the echo was last cancelled."""

    is_valid: bool = stored("is_valid")
    path: PathEstimate = stored("path")
    drift: float = stored("drift")
    drift_variance: float = stored("drift_variance")
    # The correlation around its peak, and the samples from the filter's first tap to that peak.
    template: Vector = stored("template")
    peak_offset: float = stored("peak_offset")


class AlignedCanceller(Layout, schema_name="echo_aligned_canceller"):
    far_end: InputChannel = stored("far_end")
    microphone: InputChannel = stored("microphone")
    estimator: DelayEstimator = stored("estimator")
    linear: LinearCanceller = stored("linear")
    snapshot: Snapshot = stored("snapshot")
    recent_fit: EchoFit = stored("recent_fit")
    sustained_fit: EchoFit = stored("sustained_fit")
    # The filters also run on trial before an echo is detected, for echoes with no clear peak.
    is_running: bool = stored("is_running")
    is_detected: bool = stored("is_detected")
    # The slow filter has reduced the echo since its restart, and has not failed since.
    is_confirmed: bool = stored("is_confirmed")
    ineffective_count: int = stored("ineffective_count")
    # The samples from the filter's first tap to the correlation's peak.
    peak_offset: float = stored("peak_offset")
    # The previous estimate's peak.
    candidate_lag: int = stored("candidate_lag")
    last_peak: float = stored("last_peak")
    blocks_since_estimate: int = stored("blocks_since_estimate")
    blocks_since_restart: int = stored("blocks_since_restart")
    # The blocks that the filters have yet to process, and how many of those only refill spectra.
    pending_block_count: int = stored(
        "pending_block_count", valid=lambda self: range(len(self.microphone.energies.samples))
    )
    refill_block_count: int = stored("refill_block_count")
    restart_count: int = stored("restart_count")

    @classmethod
    def create(
        cls, sample_rate: float, block_length: int, partition_count: int, max_delay: int
    ) -> Self:
        """`max_delay` is in samples."""
        replay_count = _MAX_REPLAY_BLOCKS + partition_count + 3
        delay_count = (max_delay + INTERPOLATOR_RADIUS) // block_length + 1
        return cls(
            far_end=InputChannel.create(block_length, replay_count + delay_count),
            microphone=InputChannel.create(block_length, replay_count),
            estimator=DelayEstimator.create(sample_rate, max_delay),
            linear=LinearCanceller.create(block_length, partition_count, max_delay),
            snapshot=Snapshot(
                path=PathEstimate.create(partition_count, block_length + 1),
                template=np.zeros(2 * TEMPLATE_RADIUS + 1),
            ),
            recent_fit=EchoFit(),
            sustained_fit=EchoFit(),
            blocks_since_estimate=-_SEARCH_INTERVAL_BLOCKS,
            candidate_lag=-TEMPLATE_RADIUS,
        )

    def process_block(self) -> bool:
        """Take both inputs' blocks. Return whether `linear.estimate` holds an echo to subtract."""
        linear = self.linear
        self.far_end.finish_block(linear.microphone)
        self.estimator.far_end.push_block(linear.microphone)
        self.microphone.finish_block(linear.microphone)
        self.estimator.microphone.push_block(linear.microphone)
        self.blocks_since_estimate += 1
        self.blocks_since_restart += 1
        self.pending_block_count += self.is_running
        residual_ratio = self.recent_fit.compute_residual_ratio()
        self.update_confirmation(residual_ratio)
        is_cancelled = self.is_confirmed and residual_ratio < _CANCELLED_RESIDUAL_RATIO
        interval = _LOCKED_INTERVAL_BLOCKS if is_cancelled else _SEARCH_INTERVAL_BLOCKS
        if self.blocks_since_estimate >= interval and self.pending_block_count <= 1:
            self.update_alignment(residual_ratio)
        block_budget = max(_MAX_REPLAYED_WEIGHTS // self.snapshot.path.variances.size, 2)
        for _ in range(min(self.pending_block_count, block_budget)):
            self.pending_block_count -= 1
            self.run_filters(self.pending_block_count)
        return self.is_running and self.is_detected and self.pending_block_count == 0

    def run_filters(self, block_age: int) -> None:
        linear = self.linear
        age = block_age * len(linear.microphone)
        linear.push_far_end(self.far_end.history, age)
        if self.refill_block_count > 0 and block_age > 0:
            self.refill_block_count -= 1
            return
        self.microphone.history.read_samples(linear.microphone, age)
        is_learned = self.microphone.energies.get_sample(block_age) > 0.0
        linear.process_block(is_learned)
        if is_learned:
            self.recent_fit.update_energies(
                linear.microphone, linear.slow_estimate, _RECENT_FIT_RATE
            )
            self.sustained_fit.update_energies(
                linear.microphone, linear.slow_estimate, _SUSTAINED_FIT_RATE
            )

    def update_confirmation(self, residual_ratio: float) -> None:
        if self.is_confirmed and residual_ratio > _FAILED_RESIDUAL_RATIO:
            # The path or the delay has changed, so the averages describe a past echo.
            self.is_confirmed, self.blocks_since_restart = False, 0
            self.sustained_fit.clear_energies()
            fill_vector(self.estimator.correlation, 0.0)
        elif self.blocks_since_restart >= _MIN_TRIAL_BLOCKS and residual_ratio < 1.0:
            max_ratio = _CONFIRMED_RESIDUAL_RATIO if self.is_detected else _TRIAL_RESIDUAL_RATIO
            self.is_confirmed |= self.sustained_fit.compute_residual_ratio() < max_ratio
            self.is_detected |= self.is_confirmed

    def update_alignment(self, residual_ratio: float) -> None:
        estimator = self.estimator
        estimator.update_correlation(1.0 - (1.0 - _CORRELATION_RATE) ** self.blocks_since_estimate)
        self.blocks_since_estimate = 0
        lag, peak = estimator.find_peak(0, int(self.linear.clock.max_delay) // self.get_factor())
        significance = peak / estimator.compute_noise_rms()
        is_repeated = abs(lag - self.candidate_lag) <= _PEAK_TOLERANCE_LAGS
        is_candidate = significance > _CANDIDATE_THRESHOLD and is_repeated
        self.candidate_lag = lag
        self.update_ineffective_count(is_candidate, peak, residual_ratio)
        if not self.is_detected:
            self.search_echo(lag, peak, significance if is_candidate else 0.0)
        elif is_candidate and self.can_restore_headroom(lag, peak):
            self.start_at_peak(lag, peak, _MAX_REPLAY_BLOCKS)
            self.snapshot.is_valid = False
        elif self.is_confirmed and residual_ratio < _CANCELLED_RESIDUAL_RATIO:
            if is_candidate and self.is_covered(lag):
                self.peak_offset = self.convert_lag(lag) - self.linear.clock.delay
            self.save_snapshot()
        elif not self.follow_jump() and is_candidate:
            self.correct_alignment(lag, peak)

    def update_ineffective_count(self, is_candidate: bool, peak: float, ratio: float) -> None:
        """Count the estimates with new evidence of an echo that the slow filter does not reduce."""
        # While the far end is silent, an old peak stays significant, but it decays.
        is_renewed = peak > _RENEWED_PEAK_RATIO * self.last_peak
        self.last_peak = peak
        if is_candidate and ratio > _INEFFECTIVE_RESIDUAL_RATIO:
            self.ineffective_count = max(self.ineffective_count + (1 if is_renewed else -1), 0)
        else:
            self.ineffective_count = 0

    def search_echo(self, lag: int, peak: float, significance: float) -> None:
        """Start at a clear peak. Otherwise try the filters: tones and diffuse echoes have none."""
        timeout = _TRIAL_TIMEOUT_BLOCKS if self.is_running else _MIN_TRIAL_BLOCKS
        has_expired = self.blocks_since_restart >= timeout
        is_clear = significance > _DETECTION_THRESHOLD
        if is_clear or (significance > 0.0 and (has_expired or not self.is_covered(lag))):
            self.start_at_peak(lag, peak, _MAX_REPLAY_BLOCKS)
            self.is_detected = is_clear and self.is_running
        elif has_expired:
            self.restart_filters(0.0, 0)

    def correct_alignment(self, lag: int, peak: float) -> None:
        """Respond to an echo that the correlation shows and the filters do not cancel."""
        known_lag = self.get_known_lag()
        _, known_peak = self.estimator.find_peak(known_lag - 1, known_lag + 1)
        is_ineffective = self.ineffective_count >= _MAX_INEFFECTIVE_COUNT
        # A changed path that the filters still cover is theirs to follow.
        has_moved = known_peak < _JUMP_PEAK_FRACTION * peak and not self.is_covered(lag)
        # No weights can follow an echo that now begins before the first tap.
        onset = (self.estimator.find_onset(lag, peak) + _PEAK_TOLERANCE_LAGS) * self.get_factor()
        has_moved |= onset < self.linear.clock.delay
        if has_moved and (is_ineffective or not self.is_confirmed):
            self.start_at_peak(lag, peak, self.count_blocks_since_failure())
        elif is_ineffective and self.sustained_fit.compute_gain() < _MIN_VALID_GAIN:
            self.start_at_peak(lag, peak, _MAX_REPLAY_BLOCKS)
        elif is_ineffective:
            self.linear.filters[FAST].reset_variances(self.measure_power_gain())
            self.ineffective_count = 0

    def can_restore_headroom(self, lag: int, peak: float) -> bool:
        """Return whether the clock is stuck at 0, although the echo begins over a block later."""
        if not self.linear.clock.is_saturated:
            return False
        return self.estimator.find_onset(lag, peak) * self.get_factor() > len(self.linear.estimate)

    def count_blocks_since_failure(self) -> int:
        """Return how many blocks a restart can replay without reaching back before a change."""
        return min(self.blocks_since_restart, _MAX_REPLAY_BLOCKS)

    def get_factor(self) -> int:
        """Return the samples in one lag of the correlation."""
        return self.estimator.far_end.factor

    def convert_lag(self, lag: float) -> float:
        """Return a lag's present delay in samples. The averaged correlation trails a drift."""
        return lag * self.get_factor() + self.linear.clock.drift / _CORRELATION_RATE

    def get_known_lag(self) -> int:
        """Return the lag at which the filters expect the correlation's peak."""
        clock, factor = self.linear.clock, self.get_factor()
        lag = round((clock.delay + self.peak_offset - self.convert_lag(0.0)) / factor)
        return max(min(lag, int(clock.max_delay) // factor), 0)

    def is_covered(self, lag: int) -> bool:
        """Return whether the filters run, with this lag among their first partitions."""
        block_offset = (lag * self.get_factor() - self.linear.clock.delay) / len(
            self.linear.estimate
        )
        return self.is_running and 0.0 <= block_offset < _COVERED_BLOCKS

    def save_snapshot(self) -> None:
        snapshot, clock, lag = self.snapshot, self.linear.clock, self.get_known_lag()
        snapshot.is_valid = True
        snapshot.drift, snapshot.drift_variance = clock.drift, clock.drift_variance
        snapshot.peak_offset = self.convert_lag(lag) - clock.delay
        snapshot.path.copy_from(self.linear.filters[SLOW].path)
        copy_into(snapshot.template, self.estimator.get_neighborhood(lag), len(snapshot.template))

    def start_at_peak(self, lag: int, peak: float, replay_count: int) -> None:
        factor = self.get_factor()
        onset = self.estimator.find_onset(lag, peak) * factor
        # A short delay is shared between the filter and the clock, which cannot go below 0.
        margin = min(_ONSET_MARGIN_BLOCKS * len(self.linear.microphone), 0.5 * onset + factor)
        self.restart_filters(float(math.floor(onset - margin)), replay_count)
        self.peak_offset = lag * factor - self.linear.clock.delay

    def follow_jump(self) -> bool:
        """Resume from the snapshot if its correlation recurs at another lag. Return whether so."""
        snapshot, factor = self.snapshot, self.get_factor()
        if self.is_confirmed or not snapshot.is_valid:
            return False
        lag, significance = self.estimator.match_template(snapshot.template)
        delay = lag * factor - snapshot.peak_offset
        if significance < _MATCH_THRESHOLD or delay < -factor:
            return False
        if abs(delay - self.linear.clock.delay) < _PEAK_TOLERANCE_LAGS * factor:
            return False
        self.restart_filters(delay, self.count_blocks_since_failure())
        self.linear.clock.delay_variance = (_JUMP_SD_LAGS * factor) ** 2
        self.peak_offset = snapshot.peak_offset
        self.linear.filters[SLOW].path.copy_from(snapshot.path)
        return True

    def measure_power_gain(self) -> float:
        """Return the microphone's recent energy over the delayed far end's, or 0 for silence."""
        delay_blocks = int(self.linear.clock.delay) // len(self.linear.microphone)
        far_energy = self.far_end.compute_energy(delay_blocks, _MAX_REPLAY_BLOCKS)
        energy = self.microphone.compute_energy(0, _MAX_REPLAY_BLOCKS)
        return energy / far_energy if far_energy > 0.0 else 0.0

    def restart_filters(self, delay: float, replay_count: int) -> None:
        """Start both filters from 0, `replay_count` blocks ago. `delay` is the present one."""
        linear = self.linear
        self.refill_block_count = len(linear.far_end.real) + 1
        block_count = self.refill_block_count + replay_count + 1
        linear.clock.reset_delay(delay)
        if self.snapshot.is_valid:
            linear.clock.restore_drift(
                self.snapshot.drift, self.snapshot.drift_variance, block_count
            )
        power_gain = self.measure_power_gain()
        for j in range(len(linear.filters)):
            linear.filters[j].path.clear_weights()
            linear.filters[j].reset_variances(power_gain)
        self.clear_levels()
        self.is_running = power_gain > 0.0
        self.pending_block_count = block_count if self.is_running else 0
        self.is_detected &= self.is_running
        self.is_confirmed, self.blocks_since_restart, self.ineffective_count = False, 0, 0
        self.restart_count += 1

    def clear_levels(self) -> None:
        self.linear.clear_levels()
        self.recent_fit.clear_energies()
        self.sustained_fit.clear_energies()
