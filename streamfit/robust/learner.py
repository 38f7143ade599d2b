"""The handling of missing inputs and repeated rows, which every robust learner shares."""

import math
from typing import Any

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.vectors import copy_vector
from streamfit.robust.change_detection import BURST_CUSUM_THRESHOLD
from streamfit.robust.feature_statistics import FeatureStatistics
from streamfit.robust.imputation import Imputer
from streamfit.robust.noise_model import NoiseModel
from streamfit.robust.repeated_rows import RepeatDetector
from streamfit.robust.resize import copy_into_wider_state
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.runtime.state import (
    CHANGE,
    OUTLIER,
    LearnerState,
    Outcome,
    are_all_present,
    get_skip_flags,
    is_present,
    write_result,
)

# The error of an imputation is computed for this many inputs, and extrapolated to the rest, so
# that its cost stays O(d).
_MAX_PERTURBED_INPUTS = 16
# Incomplete rows are learned from the third on, while they are over 1 in this many rows. Rarer
# ones hold too little information to matter, and leave no trace. Tuned on tests/robust.
_GAP_TIMEOUT_ROWS = 100
_MAX_GAP_TIMEOUT_ROWS = 4 * _GAP_TIMEOUT_ROWS


class RobustLearnerState(LearnerState, schema_name="robust_learner"):
    """Turns any row into a complete one with a weight. A subclass only sees complete rows."""

    imputer: Imputer = stored("imputer")
    repeat_detector: RepeatDetector = stored("repeat_detector")
    # A leaky bucket: each incomplete row adds `_GAP_TIMEOUT_ROWS`, and each complete row takes 1.
    gap_timeout_rows: int = stored("gap_timeout_rows")
    # Set by a filter or a plant model, which handles gaps and serial correlation itself.
    is_embedded: bool = stored("is_embedded")

    @staticmethod
    def create_shared_fields(width: int, has_target: bool) -> dict[str, Any]:
        """Return this class's fields for rows with `width` columns."""
        imputer = Imputer.create(width - has_target)
        return {"imputer": imputer, "repeat_detector": RepeatDetector.create(width)}

    @staticmethod
    def copy_shared_fields(new: RobustLearnerState, old: RobustLearnerState) -> None:
        """Copy this class's fields into a wider state. Call it after copying the others."""
        width, old_count = len(new.repeat_detector.previous_row), len(old.imputer.last_values)
        has_target = len(new.imputer.last_values) < width
        for name, value in new.create_shared_fields(width, has_target).items():
            getattr(new, name).memory[:] = value.memory
        copy_into_wider_state(new.imputer, old.imputer, has_target=False)
        copy_into_wider_state(new.repeat_detector, old.repeat_detector, has_target)
        new.repeat_detector.previous_row[old_count : width - has_target] = 0.0
        new.imputer.mark_new_inputs(old_count)

    @staticmethod
    def mark_embedded(state: RobustLearnerState) -> None:  # type: ignore[override]
        state.is_embedded, state.get_noise_model().has_forecast = True, False

    @property
    def centers(self) -> Vector:
        return self.get_statistics().center

    def get_statistics(self) -> FeatureStatistics:
        """Return the running statistics of every column of a row."""
        raise NotImplementedError

    def get_noise_model(self) -> NoiseModel:
        raise NotImplementedError

    def predict_complete(self, row: Vector) -> float:
        """Return the prediction for a row with no missing input."""
        raise NotImplementedError

    def assess_complete(self, row: Vector, extra_error_sd: float) -> tuple[float, int]:
        """Return the spread and flags that `update_state` would, without changing the state."""
        raise NotImplementedError

    def get_window(self) -> RowBuffer:
        """Return the recent rows that the learner keeps."""
        raise NotImplementedError

    def shift_input(self, j: int, offset: float) -> None:
        """Add `offset` to input `j` of all past rows, in any state besides the two above."""

    def restart_startup(self) -> None:
        """Begin the start-up again, now that the window has been shortened."""

    def is_supervised(self) -> bool:
        return len(self.imputer.last_values) < len(self.repeat_detector.previous_row)

    def compute_error(self, row: Vector, prediction: float) -> float:
        return float(row[len(row) - 1]) - prediction if self.is_supervised() else prediction

    def is_dense(self, j: int) -> bool:
        return self.imputer.is_dense(j, self.get_statistics())

    def impute_row(self, row: Vector) -> Vector:
        """Return a copy with each missing input estimated, and any stuck input's offset removed."""
        imputer, statistics, completed = self.imputer, self.get_statistics(), copy_vector(row)
        score = imputer.common_factor.compute_score(imputer.compute_innovations(row, statistics))
        for j in range(len(imputer.last_values)):
            if imputer.is_missing(j, row[j], statistics):
                completed[j] = imputer.estimate_conditionally(j, statistics, score)[0]
        if self.is_supervised():
            completed[len(row) - 1] -= imputer.get_offset(row)
        return completed

    def compute_imputation_sd(self, row: Vector, completed: Vector) -> float:
        """Return the prediction's SD due to imputation, which is at most the target's own."""
        imputer, statistics = self.imputer, self.get_statistics()
        prediction, variance, count = self.predict_complete(completed), 0.0, 0
        for j in range(len(imputer.last_values)):
            if imputer.is_missing(j, row[j], statistics):
                count += 1
                if count <= _MAX_PERTURBED_INPUTS:
                    value = completed[j]
                    completed[j] += imputer.estimate_conditionally(j, statistics, 0.0)[1]
                    variance += (self.predict_complete(completed) - prediction) ** 2
                    completed[j] = value
        variance *= max(count / _MAX_PERTURBED_INPUTS, 1.0)
        if self.is_supervised():
            variance = min(variance, statistics.variance[len(row) - 1])
        return math.sqrt(variance)

    def has_missing_input(self, row: Vector) -> bool:
        return self.imputer.count_missing(row, self.get_statistics()) > 0

    def predict(self, row: Vector) -> float:
        return self.predict_checked(row, self.has_missing_input(row))

    def predict_checked(self, row: Vector, has_missing_input: bool) -> float:
        repeats, statistics = self.repeat_detector, self.get_statistics()
        if has_missing_input:
            return self.predict_complete(self.impute_row(row)) + self.imputer.get_offset(row)
        if repeats.is_idle(row, statistics.variance) and self.is_supervised():
            # An idle stream keeps its target, whatever the fit says. The fit waits for new rows.
            return float(repeats.previous_row[len(row) - 1])
        return self.predict_complete(row)

    def assess_row(self, row: Vector, extra_error_sd: float) -> tuple[float, int]:
        """Return the spread and flags of any row, without changing the state."""
        has_target = is_present(row[len(row) - 1])
        if has_target and not self.has_missing_input(row):
            return self.assess_complete(row, extra_error_sd)
        completed = self.impute_row(row)
        imputation_sd = self.compute_imputation_sd(row, completed)
        if self.is_supervised() and not has_target:
            completed[len(row) - 1] = self.predict_complete(completed)
        spread, flags = self.assess_complete(completed, imputation_sd)
        return math.sqrt(spread * spread + imputation_sd * imputation_sd), flags

    def compute_spread(self, row: Vector) -> float:
        return self.assess_row(row, 0.0)[0]

    def score_row(self, row: Vector, weight: float, out: Matrix) -> None:
        prediction, (spread, flags) = self.predict(row), self.assess_row(row, 0.0)
        flags |= get_skip_flags(row) & OUTLIER
        write_result(out, 0, (prediction, self.compute_error(row, prediction), spread, flags))

    def learn_row(self, row: Vector, weight: float, extra_error_sd: float) -> Outcome:
        statistics, has_missing_input = self.get_statistics(), self.has_missing_input(row)
        prediction = self.predict_checked(row, has_missing_input)
        error, has_last_column = self.compute_error(row, prediction), is_present(row[len(row) - 1])
        if self.is_embedded and not are_all_present(row):
            spread, flags = math.inf, get_skip_flags(row)
        elif weight == 0.0:
            spread, flags = self.assess_row(row, extra_error_sd)
            flags |= 0 if are_all_present(row) else get_skip_flags(row)
        elif has_last_column and self.repeat_detector.detect_copy(row, statistics.variance):
            spread, flags = self.assess_copy(row, extra_error_sd)
        elif self.is_embedded:
            spread, flags = self.update_state(row, weight, extra_error_sd)
        elif has_last_column and not has_missing_input:
            self.gap_timeout_rows = max(self.gap_timeout_rows - 1, 0)
            spread, flags = self.learn_readings(row, row, weight, 0.0)
        else:
            spread, flags = self.learn_incomplete(row, weight, error)
        self.update_counters(flags)
        return prediction, error, spread, flags

    def assess_copy(self, row: Vector, extra_error_sd: float) -> tuple[float, int]:
        """Return a copy's spread and flags. A rejected row that goes idle is a new level."""
        repeats = self.repeat_detector
        spread, flags = self.assess_row(row, extra_error_sd)
        is_idle = repeats.is_idle(row, self.get_statistics().variance) and self.is_supervised()
        if is_idle and row[len(row) - 1] != repeats.unconfirmed_target:
            flags = CHANGE if flags and repeats.run_length == BURST_CUSUM_THRESHOLD else 0
        return spread, flags

    def learn_readings(
        self, row: Vector, completed: Vector, weight: float, imputation_sd: float
    ) -> tuple[float, int]:
        """Learn `completed`, and update the model of the inputs from the readings in `row`."""
        imputer, statistics = self.imputer, self.get_statistics()
        held_target = self.get_noise_model().held_target
        if self.gap_timeout_rows > 0:
            self.adopt_first_values(row)
        was_constant = held_target.is_constant
        spread, flags = self.update_state(completed, weight, imputation_sd)
        if was_constant and held_target.has_left_point_mass():
            # The rows so far had no noise, and would outvote the others in a high-breakdown fit.
            self.get_window().count = min(self.get_window().count, 2)
            self.restart_startup()
        if flags & self.last_flags & OUTLIER and self.has_stuck_input(completed):
            imputer.mark_stuck(completed, statistics)
            self.gap_timeout_rows = _MAX_GAP_TIMEOUT_ROWS
        imputer.update(row, statistics, self.gap_timeout_rows > 0)
        return spread, flags

    def has_stuck_input(self, row: Vector) -> bool:
        """Return whether a row fits better with its repeated remote inputs at their centers.

        If it does not, they are at a new level, such as a setpoint, and the target is the outlier.
        """
        if not self.is_supervised():
            return False
        statistics, centered, target = self.get_statistics(), copy_vector(row), row[len(row) - 1]
        for j in range(len(row) - 1):
            if self.imputer.is_repeated_and_remote(j, row[j], statistics):
                centered[j] = statistics.center[j]
        error = target - self.predict_complete(row)
        return bool(abs(target - self.predict_complete(centered)) < abs(error))

    def adopt_first_values(self, row: Vector) -> None:
        """Replace the 0 that was imputed for an input in all past rows by its first reading."""
        imputer, center, rows = self.imputer, self.get_statistics().center, self.get_window().rows
        for j in range(len(imputer.last_values)):
            is_first = math.isnan(imputer.last_values[j]) and is_present(row[j])
            if is_first and imputer.row_count > 0.0:
                self.shift_input(j, row[j] - center[j])
                center[j] = row[j]
                for slot in range(len(rows)):
                    rows[slot, j] = row[j]

    def learn_incomplete(self, row: Vector, weight: float, error: float) -> tuple[float, int]:
        """Learn a row with missing inputs at the weight σ² / (σ² + imputation variance)."""
        imputer, skip_flags = self.imputer, get_skip_flags(row)
        is_isolated = self.gap_timeout_rows <= _GAP_TIMEOUT_ROWS
        self.gap_timeout_rows = min(
            self.gap_timeout_rows + _GAP_TIMEOUT_ROWS, _MAX_GAP_TIMEOUT_ROWS
        )
        has_target = self.is_supervised() and is_present(row[len(row) - 1])
        if is_isolated or not has_target or skip_flags & OUTLIER:
            spread, flags = self.assess_row(row, 0.0)
            if not is_isolated:
                self.get_noise_model().skip_row()
                self.adopt_first_values(row)
                imputer.update(row, self.get_statistics(), True)
            return spread, flags | skip_flags
        is_stuck = imputer.count_stuck(row) > 0
        is_new_target = not self.get_noise_model().held_target.is_repeated(row[len(row) - 1])
        if is_stuck and is_new_target and imputer.stuck_rows == 0.0:
            imputer.update_offset(error)
            error = 0.0
        completed = self.impute_row(row)
        imputation_sd = self.compute_imputation_sd(row, completed)
        noise_sd = self.assess_complete(completed, 0.0)[0]
        weight /= 1.0 + (imputation_sd / noise_sd) ** 2
        spread, flags = self.learn_readings(row, completed, weight, imputation_sd)
        if is_stuck and is_new_target and not flags & OUTLIER:
            imputer.update_offset(error)
        return math.sqrt(spread * spread + imputation_sd * imputation_sd), flags
