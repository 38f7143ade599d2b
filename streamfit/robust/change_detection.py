"""Change detection by a bank of CUSUM tests (Page, 1954) on standardized errors z.

- `misfit` adds min(z²/4 − 1.4, 1). It detects new weights, a new level or more noise.
- `overdispersion` adds 1 if |z| < 0.385, and otherwise −0.73. It detects less noise, and outliers
  that inflate the scale.

Each increment is a scaled log-likelihood ratio, clipped at 1 so that a CUSUM counts rows and no
single outlier is strong evidence. If E[exp(θ increment)] ≤ 1 without a change, a CUSUM reaches h
at most once in exp(θ h) rows on average (Lorden, 1971). With normal inliers and up to 35%
independent outliers, θ = 0.66 for `misfit` and θ = 0.6 for `overdispersion`. So either reaches
`BURST_CUSUM_THRESHOLD` less than once in 10⁷ rows.
"""

import math
import sys
from typing import Self

import numpy as np

from streamfit.numerics.order_statistics import estimate_shorth
from streamfit.runtime.layout import Layout, Vector, stored

# A run of outliers up to this length is a burst. Tuned on benchmarks/accuracy/regression.py.
BURST_CUSUM_THRESHOLD = 28
# A level shift or more noise is indistinguishable from a burst, so it must outlast two consecutive
# ones. Tuned on benchmarks/accuracy/regression.py.
CHANGE_CUSUM_THRESHOLD = 48
# A new level or scale is a change if it differs by this factor of the scale. Tuned on
# benchmarks/accuracy/uncertainty.py.
CHANGE_SCALE_RATIO = 2.0
# A fit of recent rows replaces the current one from these log odds: about 8,000 to 1. Tuned on
# benchmarks/accuracy/uncertainty.py.
LOG_ODDS_THRESHOLD = 9.0
# Derived: the mean `misfit` increment of an inlier is −1.15, so the drift is negative for any
# outlier rate below one half, and positive once the noise is four times the scale.
MISFIT_REFERENCE = 1.4
# The noise model does not adapt above this `misfit`. Tuned on benchmarks/accuracy/uncertainty.py.
_WARNING_CUSUM_THRESHOLD = 4.0
# Derived: P(|z| < 0.385) = 0.3 for z ~ N(0, 1).
_SMALL_ERROR_SD = 0.385
# Derived: log(0.7 / 0.45) / log(0.55 / 0.3), for a probability of 0.55 at half of the scale.
_SMALL_ERROR_DECREMENT = 0.73
# The number of recent errors from which a scale is estimated again. Derived: the next power of two
# above a burst.
RECENT_ERROR_COUNT = 32


class Cusum(Layout, schema_name="cusum"):
    """S ← max(S + increment, 0)."""

    value: float = stored("value")
    # The rows since `value` was last 0: the maximum-likelihood age of the change.
    run_length: int = stored("run_length", valid=lambda self: range(sys.maxsize))

    def update(self, increment: float) -> None:
        self.value = max(self.value + increment, 0.0)
        self.run_length = self.run_length + 1 if self.value > 0.0 else 0

    def clear(self) -> None:
        self.value, self.run_length = 0.0, 0


class ChangeDetector(Layout, schema_name="change_detector"):
    misfit: Cusum = stored("misfit")
    overdispersion: Cusum = stored("overdispersion")
    # A ring buffer, indexed by `row_count` modulo its length.
    residuals: Vector = stored("residuals")
    row_count: int = stored("row_count", valid=lambda self: range(sys.maxsize))
    next_check_row: int = stored("next_check_row")

    @classmethod
    def create(cls) -> Self:
        return cls(misfit=Cusum(), overdispersion=Cusum(), residuals=np.zeros(RECENT_ERROR_COUNT))

    def clear(self) -> None:
        self.misfit.clear()
        self.overdispersion.clear()
        self.row_count, self.next_check_row = 0, 0

    def observe(self, error: float, score: float, weight: float) -> None:
        """Add an error whose absolute standardized value is `score`, as `weight` ≤ 1 rows."""
        self.misfit.update(weight * min(score * score / 4.0 - MISFIT_REFERENCE, 1.0))
        self.overdispersion.update(
            weight if score < _SMALL_ERROR_SD else -weight * _SMALL_ERROR_DECREMENT
        )
        self.residuals[self.row_count % RECENT_ERROR_COUNT] = error
        self.row_count += 1

    def schedule_masking_check(self, min_rows: int) -> bool:
        """Return whether to test for outliers that the fit has absorbed and that inflate the scale.

        That is when `overdispersion` is high. A biased fit has no small errors, so it is also each
        time the row count doubles.
        """
        if self.overdispersion.value >= BURST_CUSUM_THRESHOLD:
            self.overdispersion.clear()
            return True
        if self.row_count < max(self.next_check_row, min_rows):
            return False
        self.next_check_row = 2 * self.row_count + min_rows
        return True

    def is_in_warning_zone(self) -> bool:
        """Whether a run of large errors is in progress."""
        return self.misfit.value >= _WARNING_CUSUM_THRESHOLD

    def estimate_offset_and_sd(self) -> tuple[float, float]:
        """Return the shorth estimates of the recent errors' mean and standard deviation."""
        return estimate_shorth(self.residuals[: min(self.row_count, RECENT_ERROR_COUNT)])

    def estimate_rms(self) -> float:
        offset, sd = self.estimate_offset_and_sd()
        return math.sqrt(offset * offset + sd * sd)
