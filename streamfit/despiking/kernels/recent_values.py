"""The last accepted values of a signal, which bound its replacements."""

import math
import sys
from typing import Self

import numpy as np

from streamfit.runtime.layout import Layout, Vector, stored

# Heuristic: the mean of white noise is outside the range of this many samples in under 1% of cases.
_CAPACITY = 8


class RecentValues(Layout, schema_name="recent_values"):
    values: Vector = stored("values")
    count: int = stored("count", valid=lambda self: range(sys.maxsize))

    @classmethod
    def create(cls) -> Self:
        return cls(values=np.zeros(_CAPACITY))

    def push_value(self, value: float) -> None:
        self.values[self.count % _CAPACITY] = value
        self.count += 1

    def clip_forecast(self, forecast: float, trend: float) -> float:
        """Return `forecast` within the range of the values, or NaN if there are none.

        On a ramp the range also includes the values to come, so `forecast` is not clipped if all
        values are monotonic in the direction of a nonzero `trend`.
        """
        if self.count == 0:
            return math.nan
        low, high, is_ramp = math.inf, -math.inf, trend != 0.0 and self.count >= _CAPACITY
        for age in range(min(self.count, _CAPACITY)):
            value = self.values[(self.count - 1 - age) % _CAPACITY]
            is_ramp &= value < low if trend > 0.0 else value > high
            low, high = min(low, value), max(high, value)
        return forecast if is_ramp else min(max(forecast, low), high)
