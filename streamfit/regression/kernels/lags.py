"""The lags that a dynamic regression predicts from, with no spike or gap in them.

A lag vector is the last `TARGET_LAG_COUNT` targets (newest first), the four entries named
below, and then two values for each input: its last reading, and its last reading that was not
remote. The next row selects between those two.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.vectors import copy_into, copy_vector
from streamfit.robust.feature_statistics import HIGH_SQUARED_Z_SCORE, FeatureStatistics
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Vector, stored

# Tuned on benchmarks/accuracy/recorded.py.
TARGET_LAG_COUNT = 3
# The number of consecutive targets that were imputed, and the newest one's error variance.
IMPUTED_ROWS = TARGET_LAG_COUNT
IMPUTATION_VARIANCE = TARGET_LAG_COUNT + 1
# The last target that was not imputed, and the same plus the change in the static fit since then.
LAST_READING = TARGET_LAG_COUNT + 2
ADJUSTED_READING = TARGET_LAG_COUNT + 3
# The entries before the first input's.
TARGET_ENTRY_COUNT = TARGET_LAG_COUNT + 4


def create_lag_vector(input_count: int) -> Vector:
    """Return the lags before the first row. The targets are NaN until one is read."""
    lags = np.zeros(TARGET_ENTRY_COUNT + 2 * input_count)
    lags[:TARGET_LAG_COUNT] = math.nan
    return lags


@kernel
def has_targets(lags: Vector) -> bool:
    return not math.isnan(lags[0])


@kernel
def get_lagged_input(lags: Vector, j: int, current_value: float) -> float:
    """Return the lag of input `j`. A remote one is a spike unless `current_value` is near it."""
    reading, inlier = lags[TARGET_ENTRY_COUNT + 2 * j], lags[TARGET_ENTRY_COUNT + 2 * j + 1]
    return float(reading if abs(current_value - reading) < abs(current_value - inlier) else inlier)


@kernel
def push_inputs(lags: Vector, row: Vector, statistics: FeatureStatistics) -> None:
    """Store the inputs of a row that has no missing one."""
    center, variance = statistics.center, statistics.variance
    for j in range(len(row) - 1):
        is_remote = (row[j] - center[j]) ** 2 > HIGH_SQUARED_Z_SCORE * variance[j]
        lags[TARGET_ENTRY_COUNT + 2 * j] = row[j] + 0.0
        if not (is_remote and statistics.is_confirmed(j)):
            lags[TARGET_ENTRY_COUNT + 2 * j + 1] = row[j] + 0.0


@kernel
def correct_imputed_targets(lags: Vector, error: float, span_rows: float) -> None:
    """Add error × (g − i) / `span_rows` to lag i, for the g newest targets, which are imputed.

    That is the expected error of each, if they are a random walk that is off by `error` after
    `span_rows` steps.
    """
    for i in range(TARGET_LAG_COUNT):
        lags[i] += error * max(lags[IMPUTED_ROWS] - i, 0.0) / span_rows


@kernel
def _shift_targets(lags: Vector, target: float) -> None:
    for i in range(TARGET_LAG_COUNT - 1, 0, -1):
        lags[i] = target if math.isnan(lags[i - 1]) else lags[i - 1]
    lags[0] = target


@kernel
def push_measured_target(lags: Vector, target: float, error: float) -> None:
    """Add a reading. Its prediction `error` also revises the imputed targets before it."""
    if lags[IMPUTED_ROWS] > 0.0:
        correct_imputed_targets(lags, error, lags[IMPUTED_ROWS] + 1.0)
    _shift_targets(lags, target)
    lags[IMPUTED_ROWS], lags[IMPUTATION_VARIANCE] = 0.0, 0.0
    lags[LAST_READING], lags[ADJUSTED_READING] = target, target


@kernel
def push_imputed_target(lags: Vector, prediction: float, spread: float, fit_change: float) -> None:
    _shift_targets(lags, prediction)
    lags[IMPUTED_ROWS] += 1.0
    lags[ADJUSTED_READING] += fit_change
    lags[IMPUTATION_VARIANCE] = spread * spread if spread < math.inf else 0.0


class LagHistory(Layout, schema_name="lag_history"):
    """The lags under both hypotheses about the current run of large errors."""

    # The lags in use.
    values: Vector = stored("values")
    # The target entries if the run is a jump, and if it consists of spikes.
    as_jump: Vector = stored("as_jump")
    as_spikes: Vector = stored("as_spikes")

    @classmethod
    def create(cls, input_count: int) -> Self:
        targets = create_lag_vector(0)
        return cls(values=create_lag_vector(input_count), as_jump=targets, as_spikes=targets)

    def select_hypothesis(self, is_jump: bool) -> None:
        copy_into(self.values, self.as_jump if is_jump else self.as_spikes, TARGET_ENTRY_COUNT)

    def copy_lags(self, is_jump: bool) -> Vector:
        """Return a copy of the lags under one hypothesis."""
        lags = copy_vector(self.values)
        copy_into(lags, self.as_jump if is_jump else self.as_spikes, TARGET_ENTRY_COUNT)
        return lags

    def start_run(self) -> None:
        copy_into(self.as_jump, self.values, TARGET_ENTRY_COUNT)
        copy_into(self.as_spikes, self.values, TARGET_ENTRY_COUNT)
