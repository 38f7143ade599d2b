"""The evidence for a candidate fit, and its adoption by a tracker."""

import math

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.vectors import (
    compute_sum,
    copy_into,
    copy_vector,
)
from streamfit.regression.kernels.candidate_fit import CandidateFit
from streamfit.regression.kernels.rls import RLSTracker
from streamfit.robust.feature_statistics import MAX_CONFIRMATION_COUNT, FeatureStatistics
from streamfit.robust.weights import FULL_WEIGHT_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector

# In a refit, a column is idle if its SD is below this fraction of its running SD. Its weight is
# then kept by a prior worth a fraction of a row. Tuned on benchmarks/accuracy/regression.py.
_IDLE_SD_RATIO = 1e-2
_IDLE_PRIOR_ROWS = 1e-2
# From this fraction of contaminated rows, three in a row would soon cause a rollback. Tuned on
# benchmarks/accuracy/leverage.py.
_MIN_INTERLEAVED_FRACTION = 0.1


@kernel
def compute_log_odds(
    candidate: CandidateFit, null_sd: float, coefficient_count: int, min_sd: float
) -> float:
    """Return the log odds of `candidate` against a model with residual SD `null_sd`.

    For k inliers among n rows and p coefficients, with the ratio bounded below by 1:

        (k − p) log(null_sd / max(candidate.sd, min_sd)) − log C(n, k)
    """
    n, inlier_count = len(candidate.kept), int(compute_sum(candidate.kept))
    log_sd_ratio = math.log(max(null_sd / max(candidate.sd, min_sd), 1.0))
    log_odds_sum = max(inlier_count - coefficient_count, 0) * log_sd_ratio
    for i in range(n - inlier_count):
        log_odds_sum -= math.log((n - i) / (i + 1))
    return log_odds_sum


@kernel
def compute_change_log_odds(
    candidate: CandidateFit, residuals: Vector, coefficient_count: int, sd: float
) -> float:
    """Return the log odds that new weights, rather than a burst, explain the `residuals`.

    A burst is the current fit plus an offset and noise of any variance. `sd` is the noise SD before
    the change.
    """
    inlier_residuals, count = copy_vector(residuals), 0
    for i in range(len(residuals)):
        inlier_residuals[count] = residuals[i]
        count += candidate.kept[i] > 0.0
    return compute_log_odds(
        candidate,
        compute_median_and_sd(inlier_residuals[: max(count, 1)])[1],
        coefficient_count,
        sd,
    )


@kernel
def has_interleaved_rows(inliers: Vector, residuals: Vector, sd: float) -> bool:
    """Return whether many outliers of a new fit agree with the current plane, whose SD is `sd`.

    The current plane then passes through persistent contamination, and is no earlier regime.
    """
    count, has_started = 0, False
    for i in range(len(residuals)):
        has_started |= inliers[i] > 0.0
        count += has_started and not inliers[i] and abs(residuals[i]) < FULL_WEIGHT_SD * sd
    return count >= max(_MIN_INTERLEAVED_FRACTION * len(residuals), 2.0)


@kernel
def replay_rows(tracker: RLSTracker, window: RowBuffer, kept: Vector) -> None:
    """Add the last rows that `kept` marks to the base fit, and restart the experts."""
    n, width = len(kept), tracker.fit.size - 1
    for i in range(n):
        if kept[i]:
            slot = window.get_slot(n - 1 - i)
            tracker.orthogonalize_row(
                window.rows[slot][:width], tracker.z, tracker.orthogonal_residuals
            )
            tracker.update_base_fit(window.weights[slot], 1.0)
    tracker.restart_experts()


@kernel
def adopt_candidate(
    tracker: RLSTracker, window: RowBuffer, candidate: CandidateFit, ridge: float
) -> None:
    """Replace the fit by least squares on the candidate's inliers.

    Unidentified weights keep their values, and a prior worth `ridge` rows shrinks the others toward
    their old values.
    """
    fit, statistics, m = tracker.fit, tracker.statistics, tracker.fit.size
    mean_weight = window.weights[window.newest_slot]
    fit.factor.clear()
    copy_into(tracker.get_metric(), tracker.select_metric(window, len(candidate.kept)), m)
    if tracker.has_target():
        copy_into(fit.factor.rows[m - 1], fit.plane, m)
    prior_rows = _compute_prior_rows(statistics, candidate, m - 2)
    for j in range(m - 1):
        variance = candidate.scales[j + 1] ** 2
        running_variance = statistics.variance[j] * statistics.is_confirmed(j)
        is_idle = variance < _IDLE_SD_RATIO**2 * running_variance
        prior = (
            _IDLE_PRIOR_ROWS * running_variance
            if is_idle
            else ridge * variance + prior_rows * running_variance
        )
        statistics.variance[j] = (
            select_variance(window, candidate, j, running_variance)
            if j < tracker.get_input_count() and not is_idle
            else max(variance, running_variance)
        )
        if j < tracker.get_input_count() and tracker.has_target():
            fit.factor.pivots[j + 1] = prior * mean_weight
        fit.origin[j] = statistics.center[j] = candidate.centers[j + 1]
        statistics.confirmation_count[j] = (
            _count_confirmations(window, candidate, j) if not is_idle else MAX_CONFIRMATION_COUNT
        )
    fit.count, fit.weight_sum, fit.squared_weight_sum = 0.0, 0.0, 0.0
    statistics.count = compute_sum(candidate.kept)
    tracker.experts.effective_memory = math.inf
    replay_rows(tracker, window, candidate.kept)


@kernel
def select_variance(
    window: RowBuffer, candidate: CandidateFit, j: int, running_variance: float
) -> float:
    """Return the larger of column `j`'s `running_variance` and its variance among the inliers.

    If an outlier is a leverage point in this column, return the latter: an earlier fit may have
    accepted such rows, and they would then determine the running variance.
    """
    n, center, sd = len(candidate.kept), candidate.centers[j + 1], candidate.scales[j + 1]
    for i in range(n):
        deviation = abs(window.rows[window.get_slot(n - 1 - i), j] - center)
        if not candidate.kept[i] and deviation > FULL_WEIGHT_SD * sd > 0.0:
            return float(sd * sd)
    return float(max(sd * sd, running_variance))


@kernel
def _compute_prior_rows(
    statistics: FeatureStatistics, candidate: CandidateFit, target: int
) -> float:
    """Return the strength, in rows, of a prior that limits each weight to the target's range.

    It affects only a column that is nearly constant in the candidate's few rows.
    """
    variance = max(statistics.variance[target], candidate.scales[target + 1] ** 2)
    return min(candidate.sd**2 / variance, 1.0) if variance > 0.0 else 0.0


@kernel
def _count_confirmations(window: RowBuffer, candidate: CandidateFit, j: int) -> float:
    """Return column `j`'s confirmation count from the inliers that differ from its center."""
    n, confirmation_count = len(candidate.kept), 0.0
    for i in range(n):
        if (
            candidate.kept[i]
            and window.rows[window.get_slot(n - 1 - i), j] != candidate.centers[j + 1]
        ):
            confirmation_count = min(2.0 * confirmation_count + 1.0, MAX_CONFIRMATION_COUNT)
    return confirmation_count
