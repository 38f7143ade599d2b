"""One-step prediction, which also decides what each row contributes to the lags."""

import math
from typing import NamedTuple

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS
from streamfit.numerics.vectors import copy_vector
from streamfit.regression.kernels.burst_detector import BurstDetector
from streamfit.regression.kernels.forecast_combination import (
    ARX,
    DIFFERENCE,
    FORECAST_COUNT,
    STATIC,
    ForecastCombination,
    Forecasts,
    LearnerOutcome,
)
from streamfit.regression.kernels.jump_classifier import JumpClassifier
from streamfit.regression.kernels.lags import (
    ADJUSTED_READING,
    LagHistory,
    has_targets,
    push_imputed_target,
    push_inputs,
    push_measured_target,
)
from streamfit.robust.change_detection import CHANGE_CUSUM_THRESHOLD
from streamfit.robust.feature_statistics import HIGH_SQUARED_Z_SCORE
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD, ZERO_WEIGHT_SD
from streamfit.runtime.layout import Vector, scratch, stored
from streamfit.runtime.state import (
    CHANGE,
    OUTLIER,
    SKIPPED,
    LearnerState,
    Outcome,
    get_skip_flags,
    is_present,
)

# A hypothesis explains a row if it reduces the error to this fraction. Tuned on
# benchmarks/accuracy/recorded.py.
_EXPLAINED_ERROR_RATIO = 0.2
# A forecast with this weight has about 1.5 times the loss of the best one. A poor forecast gets a
# smaller one by chance. Tuned on tests/conformance/test_faults.py.
_MIN_PRECISE_WEIGHT = 1e-3
# The classes of a target.
_INLIER, _SPIKE, _JUMP, _BAD_INPUT, _MISSING = range(5)
# The factor on the losses at a confirmed jump, which can change the best forecast. Tuned on
# benchmarks/accuracy/recorded.py.
_LOSS_RETENTION_AT_JUMP = 0.5
# Both learners can report one change. Derived: twice the rows that each needs for a level shift.
_CHANGE_HOLDOFF_ROWS = 2 * CHANGE_CUSUM_THRESHOLD


class Predictions(NamedTuple):
    """A row's predictions, from before it was learned."""

    forecasts: Forecasts
    combined: float
    extra_variance: float
    has_remote_input: bool
    # The next four treat the row's remote inputs as missing.
    screened: float
    fit_change: float
    # If the current run of large errors consists of spikes, and if it is a jump.
    after_spikes: float
    after_jump: float


class Classification(NamedTuple):
    kind: int
    # The number of consecutive large errors up to this row that agree with one jump.
    run_length: int


class OneStepFilter(LearnerState, schema_name="one_step_filter"):
    """A spike or a missing target enters the lags as its prediction, and a jump as it was read."""

    # This class uses the first only.
    combinations: list[ForecastCombination] = stored("combinations")
    history: LagHistory = stored("history")
    classifier: JumpClassifier = stored("classifier")
    burst_detector: BurstDetector = stored("burst_detector")
    # The run of large errors: its length, its last target and error, and whether the lags hold it.
    run_length: int = stored("run_length")
    run_target: float = stored("run_target")
    run_error: float = stored("run_error")
    is_run_a_jump: bool = stored("is_run_a_jump")
    # The number of rows with a target.
    row_count: int = stored("row_count")
    change_holdoff_rows: int = stored("change_holdoff_rows")
    arx_row: Vector = scratch()

    def is_remote(self, j: int, value: float) -> bool:
        statistics = self.combinations[0].static.get_statistics()
        return statistics.compute_squared_z_score(j, value) > HIGH_SQUARED_Z_SCORE

    def compute_predictions(self, row: Vector) -> Predictions:
        combination, lags = self.combinations[0], self.history.values
        forecasts = combination.compute_forecasts(row, lags)
        combined = combination.combine_forecasts(forecasts)
        variance = combination.compute_extra_variance(row, lags, forecasts)
        screened_forecasts, statistics = forecasts, combination.static.get_statistics()
        is_remote = statistics.compute_max_squared_z_score(row, len(row) - 1) > HIGH_SQUARED_Z_SCORE
        if is_remote:
            row = copy_vector(row)
            for j in range(len(row) - 1):
                row[j] = math.nan if self.is_remote(j, row[j]) else row[j]
            screened_forecasts = combination.compute_forecasts(row, lags)
        after_spikes = after_jump = screened = combination.combine_forecasts(screened_forecasts)
        fit_change = screened_forecasts[DIFFERENCE] - lags[ADJUSTED_READING]
        if self.run_length > 0:
            alternative = combination.predict(row, self.history.copy_lags(not self.is_run_a_jump))
            after_spikes = alternative if self.is_run_a_jump else screened
            after_jump = screened if self.is_run_a_jump else alternative
        return Predictions(
            forecasts, combined, variance, is_remote, screened, fit_change, after_spikes, after_jump
        )

    def is_dropout_code(self, row: Vector) -> bool:
        """Whether a target that does not hold its values repeats a remote one, such as −200."""
        target, held_target = (
            row[len(row) - 1],
            self.combinations[0].static.get_noise_model().held_target,
        )
        return (
            self.run_length > 0
            and target == self.run_target
            and self.is_remote(len(row) - 1, target)
            and not held_target.is_sample_and_hold()
            and self.run_length < STATISTICS_MEMORY_ROWS
        )

    def classify_target(
        self, row: Vector, predictions: Predictions, outcome: LearnerOutcome, spread: float
    ) -> Classification:
        is_white = self.combinations[0].static.get_noise_model().get_autocorrelation() == 0.0
        if is_white and outcome.static_flags & outcome.arx_flags & OUTLIER:
            # The conformal factor can have grown to cover frequent spikes, and would then stay so.
            spread = min(spread, max(outcome.static_spread, outcome.arx_spread))
        target, tolerance = row[len(row) - 1], OUTLIER_THRESHOLD_SD * spread
        if not is_present(target):
            return Classification(_MISSING, 0)
        if not has_targets(self.history.values):
            return Classification(_INLIER, 0)
        error = target - predictions.screened
        if self.is_bad_leverage(row, predictions, outcome):
            # The leverage inflates `spread`, so the target is judged by its own variation.
            tolerance = OUTLIER_THRESHOLD_SD * self.combinations[0].compute_target_sd(row)
            if abs(error) <= tolerance:
                return Classification(_BAD_INPUT, 0)
        elif abs(target - predictions.combined) <= tolerance:
            return Classification(_INLIER, 0)
        elif abs(error) <= tolerance:
            return Classification(_BAD_INPUT, 0)
        elif self.is_explained(target, predictions, outcome, tolerance):
            return Classification(_INLIER, 0)
        max_explained_error = max(tolerance, _EXPLAINED_ERROR_RATIO * abs(error))
        if abs(target - predictions.after_spikes) <= max_explained_error:
            return Classification(_INLIER, 0)
        return self.classify_large_error(row, predictions, tolerance)

    def is_bad_leverage(
        self, row: Vector, predictions: Predictions, outcome: LearnerOutcome
    ) -> bool:
        """Whether both learners reject a row with a remote input, outside of an excursion."""
        if not (
            predictions.has_remote_input and outcome.static_flags & outcome.arx_flags & OUTLIER
        ):
            return False
        is_excursion = self.run_length > 0 or self.is_remote(len(row) - 1, self.history.values[0])
        return not is_excursion or self.is_dropout_code(row)

    def is_explained(
        self, target: float, predictions: Predictions, outcome: LearnerOutcome, tolerance: float
    ) -> bool:
        """Whether a precise forecast is within `tolerance` of the target.

        The weights can be out of date, but a poor forecast would match a spike by chance.
        """
        is_explained = False
        for i in range(FORECAST_COUNT):
            is_precise = (
                self.combinations[0].weights[i] > _MIN_PRECISE_WEIGHT
                or (i == STATIC and outcome.static_spread <= tolerance)
                or (i == ARX and outcome.arx_spread <= tolerance)
            )
            is_explained |= is_precise and abs(target - predictions.forecasts[i]) <= tolerance
        return is_explained

    def classify_large_error(
        self, row: Vector, predictions: Predictions, tolerance: float
    ) -> Classification:
        """A jump's second row must match its first within `tolerance`, and later ones less so.

        A ramp is thus followed too, and any run of one sign by its seventh row.
        """
        target = row[len(row) - 1]
        error = target - predictions.screened
        slack = _EXPLAINED_ERROR_RATIO * (self.run_length - 1) * abs(error)
        tolerance = max(tolerance, slack)
        mismatch = min(abs(target - predictions.after_jump), abs(error - self.run_error))
        is_consistent = mismatch <= tolerance
        can_be_jump = not self.burst_detector.expects_bursts()
        if self.run_length == 0 or not (is_consistent or error * self.run_error > 0.0):
            is_jump = can_be_jump and self.classifier.is_first_error_a_jump(error)
            return Classification(_JUMP if is_jump else _SPIKE, 1)
        length = self.run_length + 1
        is_jump = self.is_run_a_jump or (
            is_consistent
            and self.classifier.is_run_a_jump(length, error, tolerance, self.row_count)
        )
        is_jump &= can_be_jump and not self.is_dropout_code(row)
        return Classification(_JUMP if is_jump else _SPIKE, length)

    def compute_flags(self, row: Vector, kind: int) -> int:
        if kind == _MISSING:
            return get_skip_flags(row)
        return OUTLIER if kind in (_SPIKE, _BAD_INPUT) else 0

    def assess_one_step(self, row: Vector) -> Outcome:
        """Return what `learn_one_step` would, without changing the state."""
        combination, predictions = self.combinations[0], self.compute_predictions(row)
        outcome = combination.assess_row(row, self.history.values)
        spread = combination.compute_spread(outcome, predictions.extra_variance)
        kind = self.classify_target(row, predictions, outcome, spread).kind
        flags = (self.compute_flags(row, kind) | get_skip_flags(row)) & OUTLIER
        return predictions.combined, row[len(row) - 1] - predictions.combined, spread, flags

    def learn_one_step(self, row: Vector, weight: float) -> Outcome:
        """Predict a row, learn it, and add it to the lags. A `weight` of 0 only does the last."""
        combination, lags, target = self.combinations[0], self.history.values, row[len(row) - 1]
        predictions, static = self.compute_predictions(row), combination.static
        is_informative = has_targets(lags) and not combination.is_held(row, lags)
        completed = static.impute_row(row) if static.has_missing_input(row) else row
        outcome = combination.learn_row(row, lags, weight, self.is_dropout_code(row), self.arx_row)
        spread = combination.compute_spread(outcome, predictions.extra_variance)
        kind, run_length = self.classify_target(row, predictions, outcome, spread)
        if is_informative and weight > 0.0 and kind != _MISSING:
            is_jump = kind == _JUMP
            self.burst_detector.observe(combination, outcome.static_flags, is_jump, run_length)
            if kind in (_INLIER, _JUMP):
                self.update_combination(row, predictions, spread, weight, run_length)
        self.push_target(row, predictions, spread, Classification(kind, run_length))
        push_inputs(lags, completed, static.get_statistics())
        flags = self.compute_flags(row, kind) | self.report_change(outcome)
        if outcome.static_flags & SKIPPED:
            flags |= get_skip_flags(row)
        return predictions.combined, target - predictions.combined, spread, flags

    def update_combination(
        self, row: Vector, predictions: Predictions, spread: float, weight: float, run_length: int
    ) -> None:
        """Score the forecasts. After a run, they are those from the lags that proved right."""
        combination, target = self.combinations[0], row[len(row) - 1]
        weight, error = combination.compute_relative_weight(weight), target - predictions.combined
        combination.update_calibration(error, spread, weight)
        # Neither an unconfirmed jump nor a corrupt input says anything about the forecasts.
        is_input_corrupt = abs(target - predictions.screened) < _EXPLAINED_ERROR_RATIO * abs(error)
        if run_length == 1 or is_input_corrupt:
            return
        forecasts, is_jump = predictions.forecasts, run_length > 1
        if self.run_length > 0:
            lags = self.history.copy_lags(is_jump or self.was_run_a_jump(target, predictions))
            forecasts = combination.compute_forecasts(row, lags)
        retention = _LOSS_RETENTION_AT_JUMP if is_jump else 1.0
        combination.update_weights(forecasts, target, spread, weight, retention)

    def report_change(self, outcome: LearnerOutcome) -> int:
        self.change_holdoff_rows = max(self.change_holdoff_rows - 1, 0)
        if self.change_holdoff_rows > 0 or not (outcome.static_flags | outcome.arx_flags) & CHANGE:
            return 0
        self.change_holdoff_rows = _CHANGE_HOLDOFF_ROWS
        return CHANGE

    def push_target(
        self, row: Vector, predictions: Predictions, spread: float, classification: Classification
    ) -> None:
        history, target, (kind, run_length) = self.history, row[len(row) - 1], classification
        if kind == _MISSING:
            if has_targets(history.values):
                self.push_missing_target(row, predictions, spread)
            return
        self.row_count += 1
        error = target - (predictions.combined if kind == _INLIER else predictions.screened)
        if self.run_length == 1:
            gain = (
                -1.0 if self.is_dropout_code(row) else self.compute_jump_gain(target, predictions)
            )
            self.classifier.record_run(self.run_error, gain, self.row_count)
        if run_length == 0:
            if self.run_length > 0:
                history.select_hypothesis(self.was_run_a_jump(target, predictions))
                error = target - predictions.after_spikes
            push_measured_target(history.values, target, error)
        else:
            if self.run_length == 0 or (run_length == 1 and self.is_run_a_jump):
                history.start_run()
            estimate = predictions.after_spikes if run_length > 1 else predictions.screened
            self.push_estimate(history.as_spikes, row, estimate, spread, predictions.fit_change)
            push_measured_target(history.as_jump, target, 0.0)
            history.select_hypothesis(kind == _JUMP)
            self.run_target, self.run_error = target, error
        self.run_length, self.is_run_a_jump = run_length, kind == _JUMP

    def compute_jump_gain(self, target: float, predictions: Predictions) -> float:
        """Return 1 if the last large error persists on this row, down to −1 if it is gone."""
        error = target - predictions.after_spikes
        return (abs(error) - abs(error - self.run_error)) / abs(self.run_error)

    def was_run_a_jump(self, target: float, predictions: Predictions) -> bool:
        """Decide in hindsight, from the first row after a run."""
        if self.is_run_a_jump:
            return abs(target - predictions.after_jump) <= abs(target - predictions.after_spikes)
        return self.compute_jump_gain(target, predictions) > 0.0

    def push_missing_target(self, row: Vector, predictions: Predictions, spread: float) -> None:
        history, fit_change = self.history, predictions.fit_change
        if self.run_length == 0:
            self.push_estimate(history.values, row, predictions.screened, spread, fit_change)
            return
        self.push_estimate(history.as_spikes, row, predictions.after_spikes, spread, fit_change)
        self.push_estimate(history.as_jump, row, predictions.after_jump, spread, fit_change)
        history.select_hypothesis(self.is_run_a_jump)

    def push_estimate(
        self, lags: Vector, row: Vector, estimate: float, spread: float, fit_change: float
    ) -> None:
        """Add an imputed target to `lags`. It is bounded, because a free run can be unstable."""
        combination = self.combinations[0]
        center = combination.static.get_statistics().center[len(row) - 1]
        radius = max(ZERO_WEIGHT_SD * combination.compute_target_sd(row), abs(lags[0] - center))
        estimate = min(max(estimate, center - radius), center + radius)
        push_imputed_target(lags, estimate, spread, fit_change)
