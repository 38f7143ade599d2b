"""A high-breakdown start-up and change handling, so that reweighted RLS cannot lock out.

An M-estimator with a wrong fit rejects every row and never recovers. So the recent rows are tested
against three alternatives in turn: new weights by least trimmed squares (LTS), a new level, and a
new noise scale. The test runs as the CUSUMs of `ChangeDetector` rise. It also runs each time the
row count doubles, because outliers that the start-up absorbed have small residuals.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.order_statistics import estimate_shorth
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import compute_sum, copy_into, fill_vector
from streamfit.regression.kernels.candidate_fit import (
    MIN_EXCESS_ROWS,
    CandidateFit,
    compute_recent_residuals,
    compute_startup_rows,
    compute_window_capacity,
    fit_candidate,
    mark_inliers,
)
from streamfit.regression.kernels.previous_fit import PreviousFit
from streamfit.regression.kernels.refit import (
    adopt_candidate,
    compute_change_log_odds,
    has_interleaved_rows,
    replay_rows,
)
from streamfit.regression.kernels.rls import RLSTracker
from streamfit.regression.kernels.screening import ReweightedState
from streamfit.robust.change_detection import (
    BURST_CUSUM_THRESHOLD,
    CHANGE_CUSUM_THRESHOLD,
    CHANGE_SCALE_RATIO,
    LOG_ODDS_THRESHOLD,
    RECENT_ERROR_COUNT,
    ChangeDetector,
)
from streamfit.robust.leverage import LeverageWeight
from streamfit.robust.noise_model import Assessment, NoiseModel
from streamfit.robust.resize import copy_into_wider_state
from streamfit.robust.scale import NoiseScale
from streamfit.runtime.layout import Vector, stored

# After a level shift, past rows are discounted to this multiple of the new rows' weight. Until it
# has this multiple of a window, even a fit with an infinite memory can be replaced. Tuned on
# benchmarks/accuracy/regression.py.
_HISTORY_RATIO = 4.0


class ChangeAwareState(ReweightedState, schema_name="change_aware_state"):
    """A `ReweightedState` with LTS refits, change classification and rollback."""

    previous_fit: PreviousFit = stored("previous_fit")
    generator: LehmerGenerator = stored("generator")
    # The plane that applies until the data identify the weights.
    initial_plane: Vector = stored("initial_plane")
    # The strength, in rows, of the prior that shrinks a refit toward the previous weights.
    ridge: float = stored("ridge")
    # The window count at which the next start-up refit runs, or 0 after the start-up.
    next_startup_refit: int = stored("next_startup_refit")
    # The `misfit` CUSUM at which the next test runs.
    next_test_cusum: float = stored("next_test_cusum")
    # The number of rows in the new regime when the last change was detected.
    change_age: int = stored("change_age", valid=lambda self: range(self.window.get_capacity() + 1))

    @classmethod
    def create(cls, tracker: RLSTracker, initial_plane: Vector, seed: int) -> Self:
        n = tracker.fit.size
        tracker.fit.plane[:] = initial_plane
        return cls.specialize(tracker=type(tracker))(
            **cls.create_shared_fields(n - 1, tracker.has_target()),
            tracker=tracker,
            noise=NoiseScale(),
            noise_model=NoiseModel.create(tracker.has_target() and tracker.experts.are_enabled()),
            leverage_weight=LeverageWeight(),
            change_detector=ChangeDetector.create(),
            window=RowBuffer.create(compute_window_capacity(n - 1), n - 1),
            previous_fit=PreviousFit.create(n),
            generator=LehmerGenerator.create(seed),
            initial_plane=np.array(initial_plane),
            next_startup_refit=1,
        )

    @staticmethod
    def copy_learned_state(new: ChangeAwareState, old: ChangeAwareState) -> None:  # type: ignore[override]
        copy_into_wider_state(new, old, new.tracker.has_target())
        new.copy_shared_fields(new, old)
        new.tracker.fit.size = new.previous_fit.fit.size = len(new.tracker.z)

    def shift_input(self, j: int, offset: float) -> None:
        self.tracker.fit.origin[j] += offset
        self.previous_fit.fit.origin[j] += offset

    def restart_startup(self) -> None:
        self.next_startup_refit = 1

    def handle_change(self, row: Vector, assessment: Assessment, weight: float) -> bool:
        if self.next_startup_refit > 0:
            self.continue_startup()
            return False
        if assessment.base_sd == math.inf:
            return self.count_unassessed_row()
        if self.previous_fit.update_rollback_test(row, assessment.raw_score, assessment.sd, weight):
            self.roll_back_fit()
            return True
        return self.detect_change()

    def count_unassessed_row(self) -> bool:
        """Count a row with an infinite prediction variance as misfit, and restart after a run.

        A new direction gives one such row. A run means that the factor has overflowed, as inputs
        that grow by many orders of magnitude can make it.
        """
        misfit = self.change_detector.misfit
        misfit.update(1.0)
        if misfit.value < max(CHANGE_CUSUM_THRESHOLD, self.window.get_capacity()):
            return False
        self.next_startup_refit, self.previous_fit.rows_left = 1, 0
        self.change_age = self.window.count
        self.continue_startup()
        self.next_startup_refit = 0
        return True

    def fit_recent_rows(self, n: int) -> CandidateFit:
        is_provisional = self.next_startup_refit > 0
        step = self.noise_model.get_target_step()
        return fit_candidate(self.tracker, self.window, n, step, self.generator, is_provisional)

    def continue_startup(self) -> None:
        """Refit all rows so far each time their number doubles, up to the start-up length."""
        tracker, n, m = self.tracker, self.window.count, self.tracker.fit.size
        if n < self.next_startup_refit:
            return
        startup_rows = compute_startup_rows(m - 1)
        self.next_startup_refit = 0 if n >= startup_rows else startup_rows
        while self.next_startup_refit // 2 > n:
            self.next_startup_refit //= 2
        is_underdetermined = n < m - 1 + MIN_EXCESS_ROWS
        copy_into(tracker.fit.plane, self.initial_plane, m)
        fill_vector(tracker.statistics.confirmation_count, 0.0)
        candidate = self.fit_recent_rows(n)
        ridge = self.estimate_startup_ridge(candidate) if is_underdetermined else 0.0
        adopt_candidate(tracker, self.window, candidate, ridge)
        excess_rows = 1.0 if is_underdetermined else max(compute_sum(candidate.kept) - (m - 1), 1.0)
        self.restart_noise(candidate.sd, excess_rows if n > 2 else 0.0)

    def estimate_startup_ridge(self, candidate: CandidateFit) -> float:
        """Return a prior of one row for a few noisy rows, and less the better they fit a plane.

        The prior is the residual SD of their least-squares fit over the target's SD.
        """
        tracker, m = self.tracker, self.tracker.fit.size
        excess_rows, target_sd = compute_sum(candidate.kept) - (m - 1), candidate.scales[m - 1]
        if excess_rows < 1.0 or target_sd == 0.0 or not tracker.has_target():
            return 1.0
        adopt_candidate(tracker, self.window, candidate, 0.0)
        variance = tracker.fit.factor.pivots[m - 1] / tracker.fit.weight_sum
        copy_into(tracker.fit.plane, self.initial_plane, m)
        return min(math.sqrt(variance * len(candidate.kept) / excess_rows) / float(target_sd), 1.0)

    def restart_noise(self, sd: float, degrees_of_freedom: float) -> None:
        self.noise.restart(sd, degrees_of_freedom)
        self.noise_model.restart()
        self.change_detector.clear()

    def detect_change(self) -> bool:
        """Run the test that is due, if any. Return whether the model changed."""
        detector, coefficient_count = self.change_detector, self.tracker.fit.size - 1
        misfit, startup_rows = detector.misfit, compute_startup_rows(coefficient_count)
        if misfit.run_length == 0:
            self.next_test_cusum = min(coefficient_count + MIN_EXCESS_ROWS, CHANGE_CUSUM_THRESHOLD)
        if misfit.value >= max(self.next_test_cusum, 1.0):
            self.next_test_cusum = misfit.value + max(1.0, misfit.value // 10) - 0.5
            is_final = misfit.value >= max(CHANGE_CUSUM_THRESHOLD, startup_rows)
            has_changed = self.test_misfit(min(misfit.run_length, self.window.count), is_final)
            if is_final:
                misfit.clear()
            return has_changed
        run_length = detector.overdispersion.run_length
        is_overdispersed = detector.overdispersion.value >= BURST_CUSUM_THRESHOLD
        if not detector.schedule_masking_check(startup_rows):
            return False
        if not is_overdispersed:
            return self.test_masking(self.window.count)
        n = min(max(run_length, startup_rows), self.window.count)
        return self.test_masking(n) or self.test_scale()

    def test_misfit(self, n: int, is_final: bool) -> bool:
        """Explain a run of `n` rows with large errors. If not `is_final`, it can be a burst."""
        misfit, scale = self.change_detector.misfit.value, self.noise.compute_adjusted_scale()
        residuals = compute_recent_residuals(self.tracker, self.window, n)
        offset, sd = estimate_shorth(residuals)
        rms = math.sqrt(offset * offset + sd * sd)
        self.change_age = n
        if not self.can_replace_fit(rms):
            return is_final and self.test_scale()
        max_sd = rms / CHANGE_SCALE_RATIO
        if misfit < BURST_CUSUM_THRESHOLD:
            # While a burst is possible, the new noise must be close to the old.
            max_sd = min(max_sd, CHANGE_SCALE_RATIO * scale)
        if (is_final or not self.previous_fit.has_rollback_evidence()) and self.test_weights(
            residuals, self.noise.min_scale if is_final else scale, max_sd, is_final, True
        ):
            return True
        is_persistent = misfit >= CHANGE_CUSUM_THRESHOLD and sd < CHANGE_SCALE_RATIO * scale
        if (is_final or is_persistent) and self.test_level(residuals, math.inf, is_final):
            return True
        return is_final and self.test_scale()

    def test_masking(self, n: int) -> bool:
        """Adopt a fit of the last `n` rows if its residuals are far below the innovations' SD."""
        if not self.can_replace_fit(0.0):
            return False
        innovation_sd = (
            self.noise.compute_adjusted_scale() * self.noise_model.compute_innovation_ratio()
        )
        max_sd = innovation_sd / CHANGE_SCALE_RATIO
        if max_sd <= self.noise.min_scale:
            return False
        residuals = compute_recent_residuals(self.tracker, self.window, n)
        self.change_age = n
        # A constant fits half of a two-valued target exactly, but must not replace a useful fit.
        signal_sd = self.tracker.get_signal_level_and_sd()[1]
        can_be_constant = CHANGE_SCALE_RATIO * innovation_sd >= signal_sd
        if self.test_weights(residuals, self.noise.min_scale, max_sd, True, can_be_constant):
            return True
        return self.test_level(residuals, max_sd, True)

    def test_weights(
        self, residuals: Vector, min_sd: float, max_sd: float, is_final: bool, can_be_constant: bool
    ) -> bool:
        """Adopt an LTS fit of the last rows if its log odds suffice and its SD is < `max_sd`."""
        n, coefficient_count = len(residuals), self.tracker.fit.size - 1
        if n < coefficient_count + MIN_EXCESS_ROWS:
            return False
        candidate = self.fit_recent_rows(n)
        is_constant = self.tracker.has_target() and candidate.scales[coefficient_count] == 0.0
        if candidate.sd >= max_sd or (is_constant and not can_be_constant):
            return False
        if (
            compute_change_log_odds(candidate, residuals, coefficient_count, min_sd)
            <= LOG_ODDS_THRESHOLD
        ):
            return False
        self.save_previous_fit(candidate.kept, residuals)
        adopt_candidate(self.tracker, self.window, candidate, self.ridge)
        self.noise_model.clear_distance_levels()
        self.finish_change(candidate.sd, compute_sum(candidate.kept) - coefficient_count, is_final)
        return True

    def test_level(self, residuals: Vector, max_sd: float, is_final: bool) -> bool:
        """Shift the level if the last rows share an offset, around which their SD is < `max_sd`."""
        tracker = self.tracker
        offset, sd = estimate_shorth(residuals)
        sd = max(sd, self.noise.min_scale)
        if abs(offset) <= CHANGE_SCALE_RATIO * sd or sd >= max_sd:
            return False
        inliers = mark_inliers(residuals, offset, sd)
        self.save_previous_fit(inliers, residuals)
        tracker.shift_level(offset)
        if not tracker.has_infinite_memory():
            discount = _HISTORY_RATIO * len(inliers) / tracker.fit.count
            tracker.fit.discount_history(min(discount, 1.0))
        replay_rows(tracker, self.window, inliers)
        self.finish_change(sd, compute_sum(inliers), is_final)
        return True

    def save_previous_fit(self, inliers: Vector, residuals: Vector) -> None:
        """Keep the current fit for a rollback from the fit of `inliers`, if it was a regime."""
        self.previous_fit.save_fit(self.tracker.fit, self.noise)
        if has_interleaved_rows(inliers, residuals, self.noise.compute_adjusted_scale()):
            self.previous_fit.rows_left = 0

    def test_scale(self) -> bool:
        """Restart the scale if the recent errors differ from it by `CHANGE_SCALE_RATIO`."""
        scale = self.noise.compute_adjusted_scale()
        rms = max(self.change_detector.estimate_rms(), self.noise.min_scale)
        if scale / CHANGE_SCALE_RATIO < rms < scale * CHANGE_SCALE_RATIO:
            return False
        self.change_age = min(RECENT_ERROR_COUNT, self.window.count)
        self.previous_fit.save_fit(self.tracker.fit, self.noise)
        self.finish_change(rms, RECENT_ERROR_COUNT / 2.0, True)
        return True

    def can_replace_fit(self, rms: float) -> bool:
        """Whether a fit whose recent residuals have this `rms` can be replaced.

        With an infinite memory, that requires a recent start or a fit worse than a constant.
        """
        tracker = self.tracker
        is_young = tracker.fit.count < _HISTORY_RATIO * self.window.get_capacity()
        is_useless = rms > tracker.get_signal_level_and_sd()[1]
        return not tracker.has_infinite_memory() or is_young or is_useless

    def finish_change(self, sd: float, degrees_of_freedom: float, is_final: bool) -> None:
        """Restart the noise at `sd`, or at its old scale if a short run is consistent with that."""
        old_sd = math.sqrt(self.noise.variance)
        if not is_final and sd < CHANGE_SCALE_RATIO * old_sd:
            sd, degrees_of_freedom = old_sd, RECENT_ERROR_COUNT
        if sd * CHANGE_SCALE_RATIO < math.sqrt(self.previous_fit.noise.variance):
            # The previous fit is so much wider that it would explain every outlier better.
            self.previous_fit.rows_left = 0
        self.restart_noise(sd, degrees_of_freedom)

    def roll_back_fit(self) -> None:
        previous_fit, fit = self.previous_fit, self.tracker.fit
        fit.copy_from(previous_fit.fit)
        self.tracker.solve_base_fit()
        self.tracker.experts.restart(fit.plane, fit.count, fit.size)
        old_noise = previous_fit.noise
        self.restart_noise(math.sqrt(old_noise.variance), old_noise.degrees_of_freedom)
        previous_fit.rows_left, self.change_age = 0, 0
