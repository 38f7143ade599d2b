"""The LTS-lasso over a sliding window: the handling of each row.

A robust RLS over the selected terms screens each new row, learns the inliers and detects changes.
`RefreshState` periodically revises the kept rows and the terms.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.vectors import compute_sum, copy_into
from streamfit.regression.kernels.change_handling import ChangeAwareState
from streamfit.regression.kernels.rls import RLSTracker
from streamfit.robust.feature_statistics import HIGH_SQUARED_Z_SCORE, FeatureStatistics
from streamfit.robust.repeated_rows import have_same_inputs
from streamfit.robust.resize import copy_into_wider_state
from streamfit.runtime.layout import Vector, stored
from streamfit.runtime.state import CHANGE, OUTLIER
from streamfit.sparse.kernels import lars
from streamfit.sparse.kernels.lts_lasso import LTSLassoState
from streamfit.sparse.kernels.refresh import RefreshState

# The constants of this module are tuned on benchmarks/accuracy/regression.py.
# After a change, the old terms and the previous fit stay this long, in case it was only a burst.
_REFRESH_DELAY_ROWS = 16
# Consecutive rows with the same inputs that enter the window. More would evict informative rows.
_MAX_REPEATED_ROWS = 8
# Basis functions are nearly collinear: without a ridge, a few rows would change the weights widely.
_BASIS_RIDGE_ROWS = 0.02
# Derived: the shortest run at a new input level whose median outvotes one outlier.
_MIN_NEW_LEVEL_ROWS = 3
# Derived: the middle of the grid of γ, so that no refresh has to search all of it.
_INITIAL_GAMMA_PER_ROW = 1e-3


class SlidingWindowState(RefreshState, schema_name="sliding_window_lasso"):
    repeated_row_count: int = stored("repeated_row_count")
    # Consecutive rejected rows that have a remote value in an input whose weight is untested.
    new_level_row_count: int = stored("new_level_row_count")
    # The length of that run at which the next refresh starts.
    next_level_refresh: int = stored("next_level_refresh")

    @classmethod
    def create(cls, batch: LTSLassoState, window_size: int, refresh_every: int, seed: int) -> Self:
        width, term_capacity = len(batch.centers) + 1, min(len(batch.coefficients) - 1, window_size)
        metric = np.append(np.zeros(term_capacity), 1.0)
        tracker = RLSTracker.create(metric, math.inf if batch.criterion == lars.FIXED else None)
        rls = ChangeAwareState.create(tracker, np.zeros(term_capacity + 2), seed)
        rls.next_startup_refit, rls.ridge = 0, _BASIS_RIDGE_ROWS * bool(batch.basis.get_size())
        rls.tracker.fit.size, rls.tracker.fit.plane[1] = 2, 1.0
        return cls(
            **cls.create_shared_fields(width, True),
            batch=batch.replace(gamma_per_row=_INITIAL_GAMMA_PER_ROW),
            window=RowBuffer.create(window_size, width),
            **{
                name: np.zeros(window_size)
                for name in ("measures", "inliers", "kept", "was_flagged")
            },
            statistics=FeatureStatistics.create(width),
            rls=rls,
            selected=np.zeros(term_capacity),
            retention_rows=np.zeros(len(batch.coefficients) - 1),
            term_buffer=np.zeros(term_capacity + 1),
            refresh_every=refresh_every,
            rows_until_refresh=1,
            next_level_refresh=_MIN_NEW_LEVEL_ROWS,
            min_prediction=-math.inf,
            max_prediction=math.inf,
        )

    @staticmethod
    def copy_learned_state(new: SlidingWindowState, old: SlidingWindowState) -> None:  # type: ignore[override]
        copy_into_wider_state(new, old, has_target=False)
        new.statistics.memory[:] = FeatureStatistics.create(len(new.statistics.center)).memory
        copy_into_wider_state(new.statistics, old.statistics, has_target=True)
        copy_into_wider_state(new.window, old.window, has_target=True)
        new.copy_shared_fields(new, old)
        new.rls.tracker.metric[:] = (
            np.arange(len(new.rls.tracker.metric)) == new.get_selected_count() + 1
        )

    def restart_startup(self) -> None:
        self.is_warm, self.rows_until_refresh, self.remaining_steps = False, 1, 0

    def update_state(self, row: Vector, weight: float, extra_error_sd: float) -> tuple[float, int]:
        rls = self.rls
        newest_slot, could_roll_back = rls.window.newest_slot, rls.previous_fit.rows_left > 0
        spread, flags = rls.update_state(
            self.expand_terms(row, self.term_buffer), weight, extra_error_sd
        )
        is_outlier = flags & OUTLIER != 0
        # `rls` leaves out rows at a point mass. They have no noise, and would outvote the others.
        if rls.window.newest_slot != newest_slot:
            self.record_row(row, weight, is_outlier)
            if flags & CHANGE:
                self.handle_change(could_roll_back and rls.change_age == 0)
            if self.remaining_steps > 0 or self.rows_until_refresh <= 0:
                self.advance_refresh()
        if is_outlier and not self.batch.basis.get_size():
            self.unconfirm_untested_inputs(row)
        return spread, flags

    def record_row(self, row: Vector, weight: float, is_outlier: bool) -> None:
        """Request a search if the row needs one, and append it unless it is repeated too often."""
        if self.batch.basis.get_size():
            self.needs_search |= not self.batch.basis.is_in_range(row)
        else:
            self.track_new_level(row, is_outlier)
        previous, variance = self.window.rows[self.window.newest_slot], self.statistics.variance
        is_repeated = have_same_inputs(row, previous, variance) and compute_sum(variance[:-1]) > 0.0
        self.repeated_row_count = self.repeated_row_count + 1 if is_repeated else 0
        if self.repeated_row_count <= _MAX_REPEATED_ROWS:
            self.append_row(row, weight, is_outlier)

    def is_remote(self, j: int, value: float) -> bool:
        squared_deviation = (value - self.statistics.center[j]) ** 2
        return bool(squared_deviation > HIGH_SQUARED_Z_SCORE * self.statistics.variance[j])

    def is_weight_tested(self, k: int) -> bool:
        """Return whether the start-up is over, and selected term `k` varied in accepted rows."""
        return self.is_warm and self.rls.tracker.statistics.is_confirmed(k)

    def unconfirm_untested_inputs(self, row: Vector) -> None:
        """Treat a repeated remote value as a new level, unless a tested weight says it is stuck."""
        for j in range(len(row) - 1):
            if self.imputer.is_repeated_and_remote(j, row[j], self.statistics):
                is_tested = False
                for k in range(self.get_selected_count()):
                    is_tested |= self.selected[k] == j and self.is_weight_tested(k)
                self.statistics.confirmation_count[j] *= is_tested

    def has_untested_remote_input(self, row: Vector) -> bool:
        """Return whether `row` has remote inputs, and none of them has a tested weight."""
        for k in range(self.get_selected_count()):
            j = int(self.selected[k])
            if self.is_weight_tested(k) and self.is_remote(j, row[j]):
                return False
        remote_count = 0
        for j in range(len(row) - 1):
            remote_count += self.is_remote(j, row[j])
        return remote_count > 0

    def track_new_level(self, row: Vector, is_outlier: bool) -> None:
        """Request a search if an untested weight can explain why `row` was rejected.

        That weight is 0 for a setpoint that was constant in the window, or comes from the first row
        at the new level, which can be an outlier. Each time a run of such rows doubles, a refresh
        starts at once.
        """
        if not (is_outlier and self.has_untested_remote_input(row)):
            self.next_level_refresh, self.new_level_row_count = _MIN_NEW_LEVEL_ROWS, 0
            return
        self.needs_search, self.new_level_row_count = True, self.new_level_row_count + 1
        if self.new_level_row_count < self.next_level_refresh or not self.is_warm:
            return
        self.next_level_refresh, self.rows_until_refresh = 2 * self.new_level_row_count, 0

    def append_row(self, row: Vector, weight: float, is_outlier: bool) -> None:
        self.window.push(row, weight)
        slot = self.window.newest_slot
        self.measures[slot], self.inliers[slot] = math.nan, not is_outlier
        self.kept[slot], self.was_flagged[slot] = not is_outlier, is_outlier
        if not is_outlier:
            self.statistics.update(row, 1.0)
            copy_into(self.batch.centers, self.statistics.center, len(row) - 1)
        self.rows_until_refresh -= 1
        self.rows_since_rebuild += 1

    def handle_change(self, is_rollback: bool) -> None:
        """Drop the rows from before a change, or restore them if `is_rollback`."""
        window, self.remaining_steps = self.window, 0
        self.min_prediction, self.max_prediction = -math.inf, math.inf
        if is_rollback:
            window.count = min(window.count + self.dropped_row_count, window.get_capacity())
            self.dropped_row_count = 0
            self.rows_until_refresh = self.refresh_every
            self.is_warm = True
            return
        count = min(window.count, max(self.rls.change_age - self.repeated_row_count, 1))
        self.dropped_row_count += window.count - count
        window.count, self.rows_until_refresh = count, _REFRESH_DELAY_ROWS
        for age in range(count):
            slot = window.get_slot(age)
            self.inliers[slot], self.kept[slot], self.was_flagged[slot] = 1.0, 1.0, 0.0
        self.is_warm = False
