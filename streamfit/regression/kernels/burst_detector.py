"""Recognizes a stream whose apparent jumps are bursts of outliers.

The start of a burst is indistinguishable from a jump, but its end is not: the static fit holds
again without having changed. That only counts where the residuals are independent. If they are
serially correlated, an excursion that returns is ordinary, and must be followed.
"""

from typing import Self

import numpy as np

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.numerics.vectors import copy_into
from streamfit.regression.kernels.forecast_combination import (
    DIFFERENCE,
    FORECAST_COUNT,
    PERSISTENCE,
    STATIC,
    ForecastCombination,
)
from streamfit.runtime.layout import Layout, Vector, stored
from streamfit.runtime.state import CHANGE, OUTLIER

# The memory of `dependence`. Derived: that of the losses, since single rows can swing the weights.
_DEPENDENCE_MEMORY_ROWS = 50.0
# The residuals are independent below this `dependence`. Tuned on benchmarks/accuracy/recorded.py.
_MAX_DEPENDENCE = 0.05
# How long a burst makes later runs suspect. Derived: four times the memory of the statistics.
_BURST_TIMEOUT_ROWS = int(4 * STATISTICS_MEMORY_ROWS)


class BurstDetector(Layout, schema_name="burst_detector"):
    # The combination's losses and weights before the jump that the static learner still rejects.
    losses: Vector = stored("losses")
    weights: Vector = stored("weights")
    has_pending_jump: bool = stored("has_pending_jump")
    timeout_rows: int = stored("timeout_rows")
    # A moving average of the weight of the two forecasts that repeat the last residual, as a
    # fraction of their weight plus the static fit's.
    dependence: float = stored("dependence")

    @classmethod
    def create(cls) -> Self:
        zeros = np.zeros(FORECAST_COUNT)
        return cls(losses=zeros, weights=zeros, dependence=1.0)

    def expects_bursts(self) -> bool:
        """Whether to leave a run of large errors to the learners' own change detection."""
        return self.timeout_rows > 0 and self.dependence < _MAX_DEPENDENCE

    def update_dependence(self, weights: Vector) -> None:
        repeating_weight = weights[PERSISTENCE] + weights[DIFFERENCE]
        total = repeating_weight + weights[STATIC]
        fraction = repeating_weight / total if total > 0.0 else 1.0
        self.dependence = update_average(self.dependence, fraction, 1.0 / _DEPENDENCE_MEMORY_ROWS)

    def observe(
        self, combination: ForecastCombination, static_flags: int, is_jump: bool, run_length: int
    ) -> None:
        """Add a row before `combination` scores it. The end of a burst restores its weights."""
        self.timeout_rows = max(self.timeout_rows - 1, 0)
        if not self.has_pending_jump:
            self.update_dependence(combination.weights)
        if static_flags & CHANGE:
            self.has_pending_jump, self.timeout_rows = False, 0
        elif self.has_pending_jump:
            if not static_flags & OUTLIER:
                copy_into(combination.losses, self.losses, FORECAST_COUNT)
                copy_into(combination.weights, self.weights, FORECAST_COUNT)
                self.has_pending_jump, self.timeout_rows = False, _BURST_TIMEOUT_ROWS
        elif is_jump and static_flags & OUTLIER and self.dependence < _MAX_DEPENDENCE:
            copy_into(self.losses, combination.losses, FORECAST_COUNT)
            copy_into(self.weights, combination.weights, FORECAST_COUNT)
            self.has_pending_jump = True
        elif run_length > 2 and self.timeout_rows > 0:
            self.timeout_rows = _BURST_TIMEOUT_ROWS
