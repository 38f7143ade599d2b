"""The variances of the charted quantities on normal rows, and the tolerances that follow.

A residual r is split into its EWMA m and the remainder r − m, and so is the deviation δ. The
variances are learned from out-of-sample values, so they include serial correlation and model error.
"""

from typing import Self

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Vector, scratch, stored

# The EWMA's λ. Lucas and Saccucci (1990) recommend 0.1 for shifts of about one SD.
SMOOTHING_RATE = 0.1
# Derived: Var(EWMA) / Var(x) for independent x.
EWMA_VARIANCE_RATIO = SMOOTHING_RATE / (2.0 - SMOOTHING_RATE)
# The constant c of `compute_drift_variance`, tuned on the SKAB benchmark. It is larger for a
# residual, which also inherits the drift of the other sensors through the regression.
_RESIDUAL_DRIFT_ROWS = 12000.0
_DEVIATION_DRIFT_ROWS = 2400.0
# The drift variance is at most this multiple of the slow variance, so that it cannot overflow.
_MAX_DRIFT_RATIO = 1e8


@kernel
def compute_drift_variance(slow_variance: float, fast_variance: float, row_ratio: float) -> float:
    """Return the variance that a slow component may still add: v (c v / (n f))².

    `row_ratio` is c / n, for n rows. The ratio v / f of slow to fast variance grows with the
    correlation time τ, so v / (n f) is proportional to τ / n. It stays constant for a random walk,
    whose past range does not bound its future level, and tends to 0 for a stationary signal.
    """
    ratio = row_ratio * (slow_variance / fast_variance)
    return slow_variance * min(ratio * ratio, _MAX_DRIFT_RATIO)


class Baselines(Layout, schema_name="baselines"):
    # The effective number of readings of each sensor in the averages.
    reading_count: Vector = stored("reading_count")
    # Mean squares of m, r − m, Δr, EWMA(δ), δ − EWMA(δ) and Δx.
    slow_residual: Vector = stored("slow_residual")
    fast_residual: Vector = stored("fast_residual")
    residual_change: Vector = stored("residual_change")
    slow_deviation: Vector = stored("slow_deviation")
    fast_deviation: Vector = stored("fast_deviation")
    reading_change: Vector = stored("reading_change")
    # From `refresh_tolerances`: the variance of rounding, the drift variances, and the residual
    # variance for each unit of the other sensors' squared Mahalanobis distance.
    min_variance: Vector = stored("min_variance")
    residual_drift: Vector = stored("residual_drift")
    deviation_drift: Vector = stored("deviation_drift")
    leverage_variance: Vector = stored("leverage_variance")
    # Each sensor's averaging rate for the current row.
    rates: Vector = scratch()

    @classmethod
    def create(cls, sensor_count: int) -> Self:
        return create_with_zero_vectors(cls, sensor_count)

    def count_readings(self, is_observed: Vector, weight: float, memory: float) -> None:
        """Set `rates`. An exponential window of `memory` rows has 2 `memory` effective rows.

        The rate is 2 / n, which discounts the large errors of the first, inaccurate models.
        """
        counts = self.reading_count
        for j in range(len(counts)):
            sensor_weight = weight * is_observed[j]
            counts[j] = min(counts[j] + sensor_weight, 2.0 * memory)
            self.rates[j] = sensor_weight / max(counts[j] / 2.0, 1.0)

    def get_shift_variance(self, sensor: int) -> float:
        min_variance = EWMA_VARIANCE_RATIO * self.min_variance[sensor]
        return float(max(self.slow_residual[sensor], min_variance))

    def get_change_variance(self, sensor: int) -> float:
        return float(max(self.residual_change[sensor], 2.0 * self.min_variance[sensor]))

    def raise_noise(self, sensor: int, mean_squared_change: float) -> float:
        """Add the white noise that raises the mean of Δr² to this value. Return its variance."""
        variance = max(mean_squared_change - self.residual_change[sensor], 0.0) / 2.0
        self.residual_change[sensor] += 2.0 * variance
        self.fast_residual[sensor] += variance
        self.fast_deviation[sensor] += variance
        self.slow_residual[sensor] += EWMA_VARIANCE_RATIO * variance
        return float(variance)

    def refresh_tolerances(self, sensor: int, min_variance: float) -> None:
        count, slow = max(self.reading_count[sensor], 1.0), self.slow_residual[sensor]
        own_fast = max(self.fast_deviation[sensor], min_variance)
        self.min_variance[sensor] = min_variance
        # A residual's drift is compared with the sensor's own fast variance, not the residual's. A
        # sensor that the others explain then keeps a narrow tolerance.
        self.residual_drift[sensor] = compute_drift_variance(
            slow, own_fast, _RESIDUAL_DRIFT_ROWS / count
        )
        self.deviation_drift[sensor] = compute_drift_variance(
            self.slow_deviation[sensor], own_fast, _DEVIATION_DRIFT_ROWS / count
        )
        # A regression's prediction variance is (long-run residual variance) × distance² / n. For an
        # AR(1) residual, the long-run variance is about (2 / λ) Var(m) (1 + Var(m) / Var(r − m)).
        # Half of it is used, since the baselines already contain the error at ordinary distances.
        ratio = min(slow / max(self.fast_residual[sensor], min_variance), count)
        self.leverage_variance[sensor] = slow * (1.0 + ratio) / (SMOOTHING_RATE * count)
