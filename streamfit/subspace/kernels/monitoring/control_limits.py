"""The limits of the control charts, and their calibration to the false alarm rate."""

import math
import statistics
from typing import Self

import numpy as np

from streamfit.numerics.vectors import compute_sum, fill_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored
from streamfit.subspace.kernels.monitoring.baselines import EWMA_VARIANCE_RATIO

# The charts: a residual, its EWMA, the EWMA of its squared changes, a reading, and its EWMA.
SPIKE_CHART, SHIFT_CHART, NOISE_CHART, RANGE_CHART, LEVEL_CHART = range(5)
CHART_COUNT = 5

# Derived: the χ² degrees of freedom of the noise chart. Consecutive differences of independent
# values have the correlation −1/2, which multiplies the variance of their mean square by 3/2.
_NOISE_DEGREES_OF_FREEDOM = 1.0 / (1.5 * EWMA_VARIANCE_RATIO)
# The Robbins-Monro steps of a limit's logarithm for each row above it: for all sensors of the
# chart, and for the one that exceeded it. Tuned on the air-quality benchmark, as is the number of
# rows of one episode that count.
_CHART_STEP = 0.015
_SENSOR_STEP = 0.05
_MAX_EXCEEDANCE_ROWS = 20.0
# Without exceedances, the limits are lowered at this interval.
_CALIBRATION_INTERVAL_ROWS = 64
# A row above this score is an outlier under any plausible limit, and does not move the limit. An
# episode with more than this many such rows is a true alarm, and moves no limit.
_MAX_CALIBRATION_SCORE = 2.0
_MAX_OUTLIER_ROWS = 20
# The bounds of a calibrated limit relative to the Gaussian one, in SDs.
_MIN_LIMIT_RATIO = 0.8
_MAX_LIMIT_RATIO = 4.0


@kernel
def find_max_index(values: Vector) -> int:
    index = 0
    for j in range(len(values)):
        index = j if values[j] > values[index] else index
    return index


class ControlLimits(Layout, schema_name="control_limits"):
    """Bonferroni limits for Gaussian data, each times a ratio that tracks the actual quantile."""

    chart_alarm_rate: float = stored("chart_alarm_rate", from_options=True)
    gaussian_limits: Vector = stored("gaussian_limits", from_options=True)
    # 1 / ratio² by chart and sensor, which multiplies the squared statistic.
    weights: Matrix = stored("weights")
    # Since the last calibration: the rows above each limit, and the rows outside episodes.
    exceedance_counts: Matrix = stored("exceedance_counts")
    normal_row_count: int = stored("normal_row_count")
    outlier_row_count: int = stored("outlier_row_count")
    has_exceedances: bool = stored("has_exceedances")

    @classmethod
    def create(cls, sensor_count: int, false_alarm_rate: float) -> Self:
        chart_alarm_rate = false_alarm_rate / CHART_COUNT
        tail_probability = chart_alarm_rate / max(sensor_count, 1)
        compute_quantile = statistics.NormalDist().inv_cdf
        limits = np.full(CHART_COUNT, -compute_quantile(tail_probability / 2))
        # The Wilson-Hilferty approximation of the χ² quantile, as a ratio of SDs.
        variance = 2.0 / (9.0 * _NOISE_DEGREES_OF_FREEDOM)
        cube_root = 1.0 - variance - compute_quantile(tail_probability) * math.sqrt(variance)
        limits[NOISE_CHART] = cube_root**1.5
        return cls(
            chart_alarm_rate=chart_alarm_rate,
            gaussian_limits=limits,
            weights=np.ones((CHART_COUNT, sensor_count)),
            exceedance_counts=np.zeros((CHART_COUNT, sensor_count)),
        )

    def get_limit(self, chart: int, sensor: int) -> float:
        return float(self.gaussian_limits[chart]) / math.sqrt(self.weights[chart, sensor])

    def record_row(
        self, scores: Vector, statistics: Matrix, fault_score: float, is_episode_active: bool
    ) -> None:
        """Count a row. An episode counts only once it ends, so a fault cannot raise its limit.

        `fault_score` is that of the sensors that are excluded from `scores`.
        """
        is_outlier = fault_score >= _MAX_CALIBRATION_SCORE
        for chart in range(CHART_COUNT if is_episode_active else 0):
            counts = self.exceedance_counts[chart]
            is_outlier |= scores[chart] >= _MAX_CALIBRATION_SCORE
            is_marginal = 1.0 < scores[chart] < _MAX_CALIBRATION_SCORE
            if is_marginal and compute_sum(counts) < _MAX_EXCEEDANCE_ROWS:
                counts[find_max_index(statistics[chart])] += 1.0
                self.has_exceedances = True
        self.outlier_row_count += is_outlier
        if not is_episode_active:
            if self.outlier_row_count > _MAX_OUTLIER_ROWS:
                self.discard_counts()
            self.normal_row_count, self.outlier_row_count = self.normal_row_count + 1, 0
            if self.has_exceedances or self.normal_row_count >= _CALIBRATION_INTERVAL_ROWS:
                self.calibrate_limits()

    def calibrate_limits(self) -> None:
        """Apply log ratio += step (exceedances − expected), for each chart and for each sensor."""
        expected_count = self.chart_alarm_rate * self.normal_row_count
        for chart in range(CHART_COUNT):
            counts, weights = self.exceedance_counts[chart], self.weights[chart]
            shared_step = _CHART_STEP * (compute_sum(counts) - expected_count)
            shared_step -= _SENSOR_STEP * expected_count / len(counts)
            shared_factor = math.exp(-2.0 * shared_step)
            for j in range(len(counts)):
                factor = math.exp(-2.0 * _SENSOR_STEP * counts[j]) if counts[j] else 1.0
                weight = weights[j] * shared_factor * factor
                weights[j] = min(max(weight, _MAX_LIMIT_RATIO**-2), _MIN_LIMIT_RATIO**-2)
        self.discard_counts()

    def discard_counts(self) -> None:
        for chart in range(CHART_COUNT):
            fill_vector(self.exceedance_counts[chart], 0.0)
        self.normal_row_count, self.has_exceedances = 0, False
