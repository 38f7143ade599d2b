"""The levels that a signal visits too often for spikes, such as those of a quantized load."""

import math
from typing import Self

import numpy as np

from streamfit.runtime.layout import Layout, Vector, stored

# Derived: the two hypotheses are Poisson rates of 0.22 and 0.033 visits per sample. A visit adds
# the logarithm of their ratio, and each sample subtracts their difference. They break even at 10%.
_VISIT_LOG_ODDS = 1.9
_SAMPLE_LOG_ODDS = 0.19
# The constants below are tuned on benchmarks/accuracy/despiking.py.
_LEVEL_COUNT = 8
_THRESHOLD_LOG_ODDS = 4.0
# The bounds let a level change its class.
_MIN_LOG_ODDS = -8.0
_MAX_LOG_ODDS = 30.0


class LevelTable(Layout, schema_name="level_table"):
    """Wald's sequential probability ratio test, for each of the most recently visited levels."""

    levels: Vector = stored("levels")
    log_odds: Vector = stored("log_odds")
    # The number of samples so far, and its value at each level's last visit.
    sample_count: int = stored("sample_count")
    visit_indices: Vector = stored("visit_indices")

    @classmethod
    def create(cls) -> Self:
        zeros = np.zeros(_LEVEL_COUNT)
        return cls(levels=zeros + math.inf, log_odds=zeros, visit_indices=zeros)

    def record_visit(self, value: float, tolerance: float) -> bool:
        """Count a jump to `value`, and return whether that level belongs to the signal."""
        oldest = 0
        for k in range(_LEVEL_COUNT):
            if abs(value - self.levels[k]) <= tolerance:
                elapsed = self.sample_count - self.visit_indices[k]
                # Consecutive samples at a level are one visit.
                increment = _VISIT_LOG_ODDS if elapsed > 1.0 else _SAMPLE_LOG_ODDS
                decayed = max(self.log_odds[k] - _SAMPLE_LOG_ODDS * elapsed, _MIN_LOG_ODDS)
                self.log_odds[k] = min(decayed + increment, _MAX_LOG_ODDS)
                self.visit_indices[k] = self.sample_count
                return bool(self.log_odds[k] > _THRESHOLD_LOG_ODDS)
            oldest = k if self.visit_indices[k] < self.visit_indices[oldest] else oldest
        self.levels[oldest], self.log_odds[oldest] = value, _VISIT_LOG_ODDS
        self.visit_indices[oldest] = self.sample_count
        return False
