"""The history of one output, in several versions while a rejected reading is among the lags.

A rejected reading is either a spike or a real change, and only later readings discriminate: after a
spike they agree with the imputed prediction, and after a real change with the reading.
"""

import math
import sys
from typing import Self

import numpy as np

from streamfit.identification.kernels.output_statistics import HISTORY_ROWS, OutputStatistics
from streamfit.numerics.buffers import DelayLines
from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS
from streamfit.numerics.vectors import compute_sum, copy_into, fill_vector
from streamfit.robust.change_detection import BURST_CUSUM_THRESHOLD
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD, compute_taper
from streamfit.runtime.layout import Layout, Vector, stored

# CLEANED has predictions in place of rejected readings, and MEASURED has the readings. PERTURBED is
# CLEANED with each imputed value offset by its standard error, which gives the sensitivity of a
# prediction to the imputation.
CLEANED, MEASURED, PERTURBED = range(3)
_VERSION_COUNT = 3

# The constants below are tuned on benchmarks/accuracy/identification.py and on the scenarios of
# tests/identification/test_faults.py.

# After this many consecutive rejections the learner gets the MEASURED lags even if they predict
# worse, because it can identify new dynamics only from measured rows.
_PERSISTENT_REJECTION_ROWS = 3
# Minimum height of an isolated peak over `mean_curvature`, which is about 1 SD for white noise.
_PEAK_CURVATURE_RATIO = 6.0
# Maximum deviation of the output from `steady_level`, over `mean_curvature`, in a steady state.
_STEADY_CURVATURE_RATIO = 3.0
# That deviation is measured on the mean of this many values.
_STEADY_MEAN_ROWS = 4
# The rows of a steady state that are learned: enough to estimate its level and start a learner.
_STEADY_LEARNING_ROWS = 32
_STEADY_LEARNING_ROWS_PER_TERM = 3
# A row's weight falls from 1 to 0 between these imputation errors, in units of `spread`. An
# accurate imputation causes no bias, so its rows keep their full weight.
_IMPUTATION_FULL_WEIGHT_SD = 2.5
_IMPUTATION_ZERO_WEIGHT_SD = 5.0
# A sensor fault starts abruptly, with a jump above all three of these multiples: of the mean step,
# of the usual prediction error, and of the output's range.
_MIN_JUMP_STEP_RATIO = 4.0
_MIN_JUMP_ERROR_RATIO = 10.0
_MIN_JUMP_RANGE_RATIO = 0.125
# The error of a sensor offset stays within this fraction of the jump. That of a real response of
# the plant would keep changing.
_OFFSET_TOLERANCE_RATIO = 0.4
# A fault has ended when the error is below this fraction of the jump.
_FAULT_END_RATIO = 0.05


class OutputHistory(Layout, schema_name="output_history"):
    """One delay line for each version, and the state of spike, burst and steady-state tests."""

    lag_count: int = stored(
        "lag_count", from_options=True, valid=lambda self: range(self.lag_count, self.lag_count + 1)
    )
    lines: DelayLines = stored("lines")
    statistics: OutputStatistics = stored("statistics")
    # The smaller spread of the last two inliers, because leverage may inflate one. It is 0 before
    # the first inlier.
    spread: float = stored("spread")
    last_spread: float = stored("last_spread")
    # The version to predict from.
    version: int = stored("version", valid=lambda self: range(_VERSION_COUNT))
    # The number of further rows that have an imputed value among their lags.
    imputed_lag_rows: int = stored("imputed_lag_rows")
    # The number of consecutive rejections, and the first error among them that was a jump, or 0.
    rejection_streak: int = stored("rejection_streak")
    jump_error: float = stored("jump_error")
    # The rows of this burst that repeated the previous reading.
    stuck_rows: int = stored("stuck_rows")
    # Whether the MEASURED lags failed to predict the previous reading of this burst.
    was_unexplained: bool = stored("was_unexplained")
    # The error of the newest reading if it was accepted as a spike candidate, and otherwise 0.
    pending_error: float = stored("pending_error")
    # Its row, if learning is deferred until the next reading confirms it. If not, the weight is 0.
    pending_row: Vector = stored("pending_row")
    pending_weight: float = stored("pending_weight")
    pending_extra_error_sd: float = stored("pending_extra_error_sd")
    # The length and the mean output of the current steady state.
    steady_rows: int = stored("steady_rows", valid=lambda self: range(sys.maxsize))
    steady_level: float = stored("steady_level")

    @classmethod
    def create(cls, lag_count: int, term_count: int) -> Self:
        lines = DelayLines.create(_VERSION_COUNT, max(lag_count, HISTORY_ROWS))
        return cls(
            lag_count=lag_count,
            lines=lines,
            statistics=OutputStatistics(),
            pending_row=np.zeros(term_count + 1),
        )

    def get_lags(self, version: int) -> Vector:
        return self.lines.get_lags(version)

    def get_newest(self) -> float:
        return float(self.get_lags(CLEANED)[0])

    def push_output(self, cleaned: float, measured: float, perturbed: float) -> None:
        self.lines.advance()
        self.set_newest(cleaned, measured, perturbed)

    def set_newest(self, cleaned: float, measured: float, perturbed: float) -> None:
        lines = self.lines
        lines.set_newest(CLEANED, cleaned)
        lines.set_newest(MEASURED, measured)
        lines.set_newest(PERTURBED, perturbed)

    def copy_version(self, version: int, source: int) -> None:
        values = self.lines.values
        copy_into(values[version], values[source], values.shape[1])

    def initialize_level(self, reading: float) -> None:
        """Fill every version with `reading`, as if the output had been constant until now."""
        self.statistics.low = self.statistics.high = reading
        for version in range(_VERSION_COUNT):
            fill_vector(self.lines.values[version], reading)

    def has_unconfirmed_lags(self) -> bool:
        return self.pending_error != 0.0 or self.imputed_lag_rows > 0

    def update_steady_state(self, are_inputs_constant: bool) -> bool:
        """Count a row. Return whether the steady state has lasted too long to learn the row.

        The lags of such a row vary only by sensor noise. Many such rows would outweigh a step
        response, and bias the autoregressive coefficients toward 0 (errors in variables).
        """
        if not are_inputs_constant:
            self.steady_rows = 0
            return False
        recent_mean = compute_sum(self.get_lags(CLEANED)[:_STEADY_MEAN_ROWS]) / _STEADY_MEAN_ROWS
        offset = recent_mean - self.steady_level
        if (
            self.rejection_streak > 1
            or abs(offset) > _STEADY_CURVATURE_RATIO * self.statistics.mean_curvature
        ):
            self.steady_rows = 0
        self.steady_rows += 1
        max_rows = _STEADY_LEARNING_ROWS + _STEADY_LEARNING_ROWS_PER_TERM * len(self.pending_row)
        if self.steady_rows > max_rows:
            return True
        self.steady_level += offset / self.steady_rows
        return False

    def select_version(
        self, reading: float, cleaned: float, measured: float, threshold: float
    ) -> int:
        """Return the version to learn from, given the predictions `cleaned` and `measured`."""
        if self.rejection_streak == 0:
            return CLEANED
        if self.compute_peak_height(MEASURED, reading) > 0.0:
            # A poor model can fit a spike by chance, and would then learn to ignore its lags.
            self.lines.set_newest(MEASURED, self.get_newest())
            return CLEANED
        error = abs(reading - cleaned)
        # After `lag_count` + 1 rows, a spike that began the streak has left the lags.
        is_persistent = (
            self.rejection_streak >= max(_PERSISTENT_REJECTION_ROWS, self.lag_count + 1)
            and not self.is_within_burst_timeout()
        )
        # A prediction far outside the output's range is not better, even if its error is smaller.
        max_error = self.compute_range_margin() + abs(reading - self.get_newest())
        is_better = abs(reading - measured) < min(error, max_error)
        return MEASURED if is_better or (is_persistent and error > threshold) else CLEANED

    def compute_imputation_weight(self, imputation_error: float) -> float:
        """Return the weight of a row whose imputed lags add `imputation_error` to its prediction.

        The taper applies to the maximum of that error and the errors of the lags themselves,
        because a wrong model may underestimate its sensitivity to them.
        """
        cleaned, perturbed = self.get_lags(CLEANED), self.get_lags(PERTURBED)
        error = abs(imputation_error)
        for lag in range(self.lag_count):
            error = max(error, abs(perturbed[lag] - cleaned[lag]))
        return (
            compute_taper(
                error / self.spread, _IMPUTATION_FULL_WEIGHT_SD, _IMPUTATION_ZERO_WEIGHT_SD
            )
            if self.spread
            else 0.0
        )

    def commit_version(self, version: int) -> None:
        """Keep the version that an accepted reading has confirmed, and discard the other."""
        if version == MEASURED:
            self.copy_version(CLEANED, MEASURED)
            self.copy_version(PERTURBED, MEASURED)
            self.imputed_lag_rows = 0
        elif self.rejection_streak > 0:
            self.copy_version(MEASURED, CLEANED)

    def compute_extra_error_sd(self, reading: float, prediction: float) -> float:
        """Return the model error to expect on this row, in addition to the noise.

        The step is min(predicted, observed), because a spike increases only one of the two.
        """
        lags = self.get_lags(CLEANED)
        step = min(abs(prediction - lags[0]), abs(reading - lags[0]))
        return self.statistics.compute_extra_error_sd(
            step if self.version == CLEANED else 0.0, abs(lags[0] - lags[1])
        )

    def compute_error_threshold(self, extra_error_sd: float) -> float:
        """Return the largest error of an inlier, on a row with typical leverage."""
        return OUTLIER_THRESHOLD_SD * math.sqrt(
            self.spread * self.spread + extra_error_sd * extra_error_sd
        )

    def is_spike_candidate(self, error: float) -> bool:
        """Return whether `error` is large relative to either `spread` or the mean curvature."""
        half_peak_threshold = _PEAK_CURVATURE_RATIO / 2.0 * self.statistics.mean_curvature
        is_small = abs(error) <= min(OUTLIER_THRESHOLD_SD * self.spread, half_peak_threshold)
        return self.spread > half_peak_threshold or not is_small

    def update_spread(self, spread: float) -> None:
        if spread < math.inf:
            self.spread = min(spread, self.last_spread) if self.last_spread else spread
            self.last_spread = spread

    def accept_reading(self, reading: float, error: float, is_spike_candidate: bool) -> None:
        statistics = self.statistics
        if statistics.count == 0:
            self.initialize_level(reading)
        # The statistics lag by one reading, because the newest may still prove to be a spike.
        statistics.update(self.get_lags(CLEANED))
        if not is_spike_candidate and self.imputed_lag_rows == 0:
            statistics.update_mean_error(error, self.spread)
        self.push_output(reading, reading, reading)
        self.imputed_lag_rows = max(self.imputed_lag_rows - 1, 0)
        self.version, self.rejection_streak, self.jump_error, self.stuck_rows = CLEANED, 0, 0.0, 0
        self.pending_error, self.was_unexplained = error if is_spike_candidate else 0.0, False

    def reject_reading(
        self,
        reading: float,
        cleaned: float,
        measured: float,
        imputation_error: float,
        spread: float,
    ) -> None:
        """Impute a rejected reading, given the prediction from each version, and detect a jump."""
        statistics, error = self.statistics, reading - cleaned
        if self.jump_error == 0.0 and statistics.count > HISTORY_ROWS:
            min_jump = max(
                _MIN_JUMP_STEP_RATIO * statistics.mean_step,
                _MIN_JUMP_RANGE_RATIO * statistics.get_range(),
            )
            min_jump = max(
                min_jump, _MIN_JUMP_ERROR_RATIO * max(self.spread, abs(self.pending_error))
            )
            self.jump_error = error if min(abs(error), abs(reading - measured)) > min_jump else 0.0
        self.rejection_streak += 1
        self.impute_reading(cleaned, reading, imputation_error, spread)

    def impute_reading(
        self, prediction: float, measured: float, imputation_error: float, spread: float
    ) -> None:
        """Append the clipped `prediction` as the newest value.

        Its standard error combines `spread`, from the noise and the model, with `imputation_error`,
        from its own imputed lags.
        """
        cleaned = self.clip_prediction(prediction)
        error = min(
            math.hypot(imputation_error, max(spread, self.spread)), self.compute_range_margin()
        )
        self.push_output(cleaned, measured, cleaned + math.copysign(error, imputation_error))
        self.imputed_lag_rows, self.pending_error = self.lag_count, 0.0

    def compute_range_margin(self) -> float:
        """Return the allowed excursion beyond the observed range, which lacks the newest step."""
        lags = self.get_lags(CLEANED)
        return float(
            self.statistics.get_range() + abs(lags[0] - lags[1]) * (self.imputed_lag_rows == 0)
        )

    def clip_prediction(self, prediction: float) -> float:
        """Clip a prediction to the observed range and a margin, so that it cannot diverge."""
        statistics, newest, margin = self.statistics, self.get_newest(), self.compute_range_margin()
        if self.spread == 0.0 or not math.isfinite(prediction):
            return newest
        return min(
            max(prediction, min(statistics.low - margin, newest)),
            max(statistics.high + margin, newest),
        )

    def is_within_burst_timeout(self) -> bool:
        """Return whether a jump is recent enough to be treated as a sensor fault."""
        return (
            self.jump_error != 0.0
            and self.rejection_streak - self.stuck_rows < BURST_CUSUM_THRESHOLD
        )

    def detect_burst(
        self, reading: float, error: float, measured_error: float, threshold: float
    ) -> bool:
        """Return whether a fault continues as a stuck value, an offset or unexplained readings.

        The learner must not get such rows. A slow plant predicts an offset well from lags that have
        the same offset, and outlying lags have enough leverage to mask any error.
        """
        jump_size = abs(self.jump_error)
        if jump_size == 0.0 or abs(error) <= max(threshold, _FAULT_END_RATIO * jump_size):
            return False
        if reading == self.get_lags(MEASURED)[0]:
            self.stuck_rows += 1
            return self.rejection_streak < STATISTICS_MEMORY_ROWS
        is_offset = abs(error - self.jump_error) < _OFFSET_TOLERANCE_RATIO * jump_size
        is_unexplained = not abs(measured_error) <= self.compute_error_threshold(self.spread)
        # One of many random readings can fit by chance, so ending a burst takes two in a row.
        is_unconfirmed = is_unexplained or self.was_unexplained
        self.was_unexplained = is_unexplained
        return self.is_within_burst_timeout() and (is_offset or is_unconfirmed)

    def could_be_spike(self, reading: float, error: float) -> bool:
        """Return whether both the newest value and the next `reading` had outlying errors.

        A value that is closer than its prediction to the mean of its neighbors is not a spike.
        """
        deviation = self.get_newest() - (reading + self.get_lags(CLEANED)[1]) / 2.0
        is_less_smooth = abs(deviation) > abs(deviation - self.pending_error)
        return bool(
            is_less_smooth
            and 0.0 < self.compute_error_threshold(0.0) < min(abs(self.pending_error), error)
        )

    def compute_peak_height(self, version: int, reading: float) -> float:
        """Return |newest − mean of its neighbors| for an isolated peak, and otherwise 0."""
        lags = self.get_lags(version)
        height = abs(lags[0] - (reading + lags[1]) / 2.0)
        is_isolated = height > max(
            _PEAK_CURVATURE_RATIO * self.statistics.mean_curvature, abs(reading - lags[1])
        )
        return float(height) if is_isolated else 0.0

    def remove_isolated_peak(self, reading: float) -> bool:
        """Interpolate over an unpredicted isolated peak. Return whether there was one."""
        newest, previous = self.get_newest(), self.get_lags(CLEANED)[1]
        is_first_peak = abs(previous - newest) > _PEAK_CURVATURE_RATIO * abs(reading - newest)
        if self.statistics.count == 2 and is_first_peak:
            # The first reading has neighbors on one side only.
            self.initialize_level(newest)
            self.replace_newest(newest)
            return True
        unpredicted_size = max(abs(self.pending_error), 2.0 * self.spread)
        if 0.0 < self.compute_peak_height(CLEANED, reading) < 2.0 * unpredicted_size:
            self.replace_newest((reading + previous) / 2.0)
            return True
        return False

    def replace_newest(self, value: float) -> None:
        """Replace the newest value in every version."""
        self.set_newest(value, value, value)
        self.pending_error = 0.0
