"""Running statistics of an output, and the model error that they predict."""

import sys

from streamfit.numerics.order_statistics import select_rank
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_vector
from streamfit.runtime.layout import Layout, Vector, stored

# Derived: E|z| / median|z| = 0.7979 / 0.6745 for z ~ N(0, 1).
_MEAN_TO_MEDIAN_RATIO = 1.18

# The constants below are tuned on benchmarks/accuracy/identification.py.

# The number of past values that `update` needs.
HISTORY_ROWS = 16
# After this many readings `mean_error` is stable enough to bound a new error.
_STARTUP_ROWS = 48
# The memories of the moving averages.
_STEP_MEMORY_ROWS = 8.0
_CURVATURE_MEMORY_ROWS = 32.0
_LONG_MEMORY_ROWS = 1024.0

# The structure of a real plant is never in the model class, and the resulting error grows with the
# output's rate of change. The ratio of the two is the observed one times this margin.
_ERROR_RATIO_MARGIN = 1.25
# The bounds of that ratio.
_MIN_ERROR_RATIO = 0.02
_MAX_ERROR_RATIO = 0.8
# The observed ratio is not used until the output's total variation exceeds this many current mean
# steps. It does not during the first step of a step test.
_MIN_VARIATION_STEPS = 32.0
# An error is clipped to this multiple of `mean_step` before it is averaged.
_MAX_ERROR_TO_STEP_RATIO = 2.0
# After start-up it is also clipped to this multiple of the usual error.
_MAX_ERROR_TO_MEAN_RATIO = 3.0


class OutputStatistics(Layout, schema_name="output_statistics"):
    """Running statistics of an output's accepted readings."""

    count: int = stored("count", valid=lambda self: range(sys.maxsize))
    low: float = stored("low")
    high: float = stored("high")
    # Moving averages of |y[k] − y[k−1]|, with a short and a long memory.
    mean_step: float = stored("mean_step")
    long_term_mean_step: float = stored("long_term_mean_step")
    # The moving average of |y[k−1] − (y[k] + y[k−2]) / 2|, half the second difference.
    mean_curvature: float = stored("mean_curvature")
    # The moving average of the clipped absolute prediction error.
    mean_error: float = stored("mean_error")

    def get_range(self) -> float:
        return self.high - self.low

    def update(self, lags: Vector) -> None:
        """Add `lags[0]`, the newest of at least `HISTORY_ROWS` values."""
        self.count += 1
        self.low, self.high = min(self.low, lags[0]), max(self.high, lags[0])
        step = abs(lags[0] - lags[1])
        self.mean_step = update_average(self.mean_step, step, 1.0 / _STEP_MEMORY_ROWS)
        rate = 1.0 / min(self.count, _LONG_MEMORY_ROWS)
        self.long_term_mean_step = update_average(self.long_term_mean_step, self.mean_step, rate)
        curvature = abs(lags[1] - (lags[0] + lags[2]) / 2.0)
        # The first three second differences include padding from before the first reading.
        rate = 1.0 / min(max(self.count - 3, 1), _CURVATURE_MEMORY_ROWS)
        self.mean_curvature = update_average(self.mean_curvature, curvature, rate)
        if self.count == HISTORY_ROWS // 2 or self.count == HISTORY_ROWS:
            self.reinitialize_from_medians(lags[: self.count])

    def reinitialize_from_medians(self, lags: Vector) -> None:
        """Replace the means by scaled medians, because the first readings were not screened."""
        work, n = copy_vector(lags), len(lags)
        self.low = self.high = select_rank(work, n // 2)
        for k in range(n - 1):
            work[k] = abs(lags[k] - lags[k + 1])
        median_step = select_rank(work[: n - 1], (n - 1) // 2)
        self.mean_step = self.long_term_mean_step = _MEAN_TO_MEDIAN_RATIO * median_step
        for k in range(n - 2):
            work[k] = abs(lags[k + 1] - (lags[k] + lags[k + 2]) / 2.0)
        self.mean_curvature = _MEAN_TO_MEDIAN_RATIO * select_rank(work[: n - 2], (n - 2) // 2)
        self.mean_error = min(self.mean_error, self.mean_step)

    def update_mean_error(self, error: float, spread: float) -> None:
        size = min(abs(error), _MAX_ERROR_TO_STEP_RATIO * self.mean_step)
        if self.count > _STARTUP_ROWS:
            size = min(size, _MAX_ERROR_TO_MEAN_RATIO * max(self.mean_error, spread))
        rate = 1.0 / min(self.count, _LONG_MEMORY_ROWS)
        self.mean_error = update_average(self.mean_error, size, rate)

    def compute_extra_error_sd(self, step: float, last_step: float) -> float:
        """Return the error to expect, in addition to the noise, when the output changes by `step`.

        That is r (`step` + max(`mean_step`, `last_step`)), where r is the ratio of `mean_error` to
        `long_term_mean_step`, with a margin and within its bounds.
        """
        change, long_term_step = step + max(self.mean_step, last_step), self.long_term_mean_step
        total_variation = long_term_step * min(self.count, _LONG_MEMORY_ROWS)
        ratio = _MAX_ERROR_RATIO
        if _MIN_VARIATION_STEPS * self.mean_step < total_variation:
            ratio = _ERROR_RATIO_MARGIN * self.mean_error / long_term_step
        min_error_sd = _MIN_ERROR_RATIO * (change + long_term_step)
        return max(min(ratio, _MAX_ERROR_RATIO) * change, min_error_sd)
