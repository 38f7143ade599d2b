"""Exponentially weighted estimates: a mean, and a slope through the origin."""

from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, stored

# The memory of every running statistic of a stream. Tuned on benchmarks/accuracy/regression.py.
STATISTICS_MEMORY_ROWS = 256.0
# Derived: a slope is significant from two standard errors.
_MIN_SQUARED_T_STATISTIC = 4.0


@kernel
def update_average(average: float, value: float, rate: float) -> float:
    """Return average + rate (value − average). A `rate` of 1/n gives a memory of n samples."""
    return average + rate * (value - average)


class ShrunkSlope(Layout, schema_name="shrunk_slope"):
    """The least-squares slope of y on x, times max(1 − 4/t², 0) for its t statistic.

    This non-negative garrote (Breiman, 1995) is exactly 0 for most independent x and y, so a model
    pays nothing for an effect that its stream does not have. x and y must be of order 1: one
    pseudo-observation at (1, 0) keeps the slope 0 for rounding errors.
    """

    count: float = stored("count")
    mean_xx: float = stored("mean_xx")
    mean_xy: float = stored("mean_xy")
    mean_yy: float = stored("mean_yy")
    value: float = stored("value")

    def update(self, x: float, y: float, weight: float) -> None:
        count = self.count = min(self.count + weight, STATISTICS_MEMORY_ROWS)
        rate = weight / count
        xx = self.mean_xx = update_average(self.mean_xx, x * x, rate)
        xy = self.mean_xy = update_average(self.mean_xy, x * y, rate)
        yy = self.mean_yy = update_average(self.mean_yy, y * y, rate)
        xx += 1.0 / count
        # t² = ν xy² / (xx yy − xy²). ν = count − 4 allows for Student's heavier tails.
        freedom = count - _MIN_SQUARED_T_STATISTIC
        signal, noise = freedom * xy * xy, _MIN_SQUARED_T_STATISTIC * (xx * yy - xy * xy)
        self.value = xy * (signal - noise) / (xx * signal) if signal > max(noise, 0.0) else 0.0
