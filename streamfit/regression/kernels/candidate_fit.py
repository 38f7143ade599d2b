"""High-breakdown fits of the most recent rows, for the start-up and for changes."""

import math
from typing import NamedTuple

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.least_squares import standardize_batch
from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import (
    allocate_matrix,
    compute_sum,
    create_filled,
    fill_vector,
)
from streamfit.regression.kernels.rls import RLSTracker
from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.robust.lts import LTSProblem, compute_subset_size, find_lts_subset, normalize_weights
from streamfit.robust.lts_clusters import exclude_clusters
from streamfit.robust.lts_reweighting import reweight_subset
from streamfit.robust.quantization import compute_min_sd
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# An LTS fit needs at least this many more rows than coefficients. Tuned on
# benchmarks/accuracy/regression.py.
MIN_EXCESS_ROWS = 3
# Random starts rarely draw an outlier-free subset in many dimensions, so their number is the budget
# divided by the squared dimension, within these bounds. Tuned on benchmarks/accuracy/regression.py.
_MIN_RANDOM_STARTS = 2
_MAX_RANDOM_STARTS = 8
_RANDOM_START_BUDGET = 600
# The rows beyond the start-up length that the window keeps, at most. They raise the breakdown point
# of a refit from 33% toward 50%, and their bound limits its cost.
_MAX_EXTRA_WINDOW_ROWS = 128


class CandidateFit(NamedTuple):
    """A robust fit of the last rows. `kept` marks its inliers, from the oldest to the newest."""

    kept: Vector
    sd: float
    # Of the inliers. The first entry of these two belongs to the constant.
    centers: Vector
    scales: Vector


@kernel
def compute_recent_residuals(tracker: RLSTracker, window: RowBuffer, n: int) -> Vector:
    residuals = create_filled(n, 0.0)
    for i in range(n):
        residuals[i] = tracker.fit.compute_residual(window.rows[window.get_slot(n - 1 - i)])
    return residuals


@kernel
def mark_inliers(residuals: Vector, center: float, sd: float) -> Vector:
    kept = create_filled(len(residuals), 0.0)
    for i in range(len(residuals)):
        kept[i] = abs(residuals[i] - center) <= OUTLIER_THRESHOLD_SD * sd
    return kept


@kernel
def compute_startup_rows(coefficient_count: int) -> int:
    return max(RECENT_ERROR_COUNT, 3 * coefficient_count + 8)


@kernel
def compute_window_capacity(coefficient_count: int) -> int:
    extra_rows = min(3 * coefficient_count, _MAX_EXTRA_WINDOW_ROWS)
    return compute_startup_rows(coefficient_count) + extra_rows


@kernel
def build_recent_batch(window: RowBuffer, n: int, m: int) -> tuple[Matrix, Vector]:
    """Return the last `n` rows as a batch of `m` variables, and their weights for LTS."""
    batch, weights = allocate_matrix(m, n), create_filled(n, 0.0)
    fill_vector(batch[0], 1.0)
    for i in range(n):
        slot = window.get_slot(n - 1 - i)
        weights[i] = window.weights[slot]
        for j in range(1, m):
            batch[j, i] = window.rows[slot, j - 1]
    return batch, normalize_weights(weights, m)


@kernel
def compute_inlier_statistics(window: RowBuffer, kept: Vector, m: int) -> tuple[Vector, Vector]:
    """Return the robust centers and scales of the last rows that `kept` marks."""
    n, inlier_count = len(kept), 0
    batch = allocate_matrix(m, int(compute_sum(kept)))
    for i in range(n):
        if kept[i]:
            for j in range(1, m):
                batch[j, inlier_count] = window.rows[window.get_slot(n - 1 - i), j - 1]
            inlier_count += 1
    return standardize_batch(batch, 1)


@kernel
def find_inliers(
    problem: LTSProblem, min_sd: float, generator: LehmerGenerator, is_provisional: bool
) -> tuple[Vector, float]:
    """Return the inliers of the reweighted LTS fit of recent rows, and their residual SD."""
    m, n = problem.batch.shape
    random_start_count = min(
        max(_RANDOM_START_BUDGET // (m * m), _MIN_RANDOM_STARTS), _MAX_RANDOM_STARTS
    )
    can_exclude_clusters = n >= compute_startup_rows(m - 1)
    if can_exclude_clusters:
        random_start_count = _MIN_RANDOM_STARTS
    elif is_provisional:
        # This fit is replaced when the row count doubles, and few rows have few subsets.
        random_start_count = min(random_start_count, (n - (n + m) // 2) // 2)
    size, all_rows = compute_subset_size(problem), create_filled(n, 1.0)
    kept = find_lts_subset(problem, size, all_rows, random_start_count, generator)
    if can_exclude_clusters:
        exclude_clusters(problem, kept)
    return kept, reweight_subset(problem, kept, min_sd)


@kernel
def fit_candidate(
    tracker: RLSTracker,
    window: RowBuffer,
    n: int,
    quantization_step: float,
    generator: LehmerGenerator,
    is_provisional: bool,
) -> CandidateFit:
    """Return the reweighted LTS fit of the last `n` rows.

    With too few rows for LTS, the inliers are those near the median residual of the current fit.
    """
    m = tracker.fit.size
    batch, weights = build_recent_batch(window, n, m)
    centers, scales = standardize_batch(batch, 1)
    if n < m - 1 + MIN_EXCESS_ROWS:
        residuals = compute_recent_residuals(tracker, window, n)
        center, sd = compute_median_and_sd(residuals)
        return CandidateFit(
            mark_inliers(residuals, center, sd * (1.0 + 4.0 / n)), sd, centers, scales
        )
    unit, metric = scales[m - 1], create_filled(0, 0.0)
    if not tracker.has_target():
        unit, metric = _standardize_metric(tracker.select_metric(window, n), scales)
    if unit == 0.0:
        return CandidateFit(create_filled(n, 1.0), 0.0, centers, scales)
    problem = LTSProblem(batch, weights, metric, 0.0)
    min_sd = compute_min_sd(0.0, unit, quantization_step) / unit
    kept, sd = find_inliers(problem, min_sd, generator, is_provisional)
    if 0.0 < compute_sum(kept) < n:
        centers, scales = compute_inlier_statistics(window, kept, m)
    return CandidateFit(kept, unit * sd, centers, scales)


@kernel
def _standardize_metric(metric: Vector, scales: Vector) -> tuple[float, Vector]:
    """Return a unit of distance, and the metric for standardized columns in that unit."""
    m, unit = len(scales), 0.0
    for j in range(1, m):
        if metric[j] > 0.0:
            unit = max(unit, scales[j] / math.sqrt(metric[j]))
    standardized_metric = create_filled(m, 0.0)
    for j in range(1, m):
        standardized_metric[j] = (
            metric[j] * (unit / scales[j]) ** 2 if scales[j] > 0.0 else metric[j] > 0.0
        )
    return unit, standardized_metric
