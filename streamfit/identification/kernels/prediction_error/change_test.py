"""The test for a change of the plant within a segment.

Local fits always improve on a plant that is only nonlinear. Its errors are smooth, though, so the
test counts effective samples, of which such a plant has few.
"""

import math
from typing import NamedTuple

from streamfit.identification.kernels.prediction_error.gauss_newton import (
    NEGLIGIBLE_ERROR_RATIO,
    Evaluation,
    get_errors,
    simulate_segment,
    summarize_errors,
)
from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.refit import (
    Workspace,
    fit_segment,
    improve_fit,
)
from streamfit.identification.kernels.prediction_error.window import SampleWindow, Segment
from streamfit.numerics.vectors import compute_sum, copy_vector, create_filled, dot
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# The constants below are tuned on benchmarks/accuracy/identification.py.

# A change needs a likelihood-ratio statistic above this, plus the next for each coefficient.
_CHANGE_THRESHOLD = 18.0
_CHANGE_THRESHOLD_PER_TERM = 2.0
# A nonlinear plant's local fits often have significantly smaller one-step errors, but rarely by
# this ratio of variances.
_MIN_ONE_STEP_RATIO = 4.0
# One side of a change needs this many rows. Any smooth plant is linear over a few.
MIN_STATIONARY_ROWS = 200.0
# The new side needs this many effective samples for each coefficient, to outlast the excursions of
# a model's error.
_MIN_EFFECTIVE_ROWS_PER_TERM = 6.0
_MIN_EFFECTIVE_ROWS = 20.0
# A fit that rejects most of at least this many readings that a local fit accepts is obsolete.
_MIN_REJECTED_RUN_ROWS = 64.0
# A change is located to within this many rows.
_LOCATION_STRIDE_ROWS = 8


class Comparison(NamedTuple):
    """The errors of the pooled fit and of a local fit, on the rows that the local one learns."""

    row_count: float
    pooled_variance: float
    local_variance: float
    # Of the local errors.
    effective_share: float


@kernel
def get_change_threshold(predictor: Predictor) -> float:
    return _CHANGE_THRESHOLD + _CHANGE_THRESHOLD_PER_TERM * compute_sum(predictor.fit.is_selected)


@kernel
def locate_change(
    predictor: Predictor,
    evaluation: Evaluation,
    inverse: Matrix,
    margin: int,
    prior_row_count: float,
) -> int:
    """Return the row offset at which the cumulated score peaks significantly, or −1.

    The statistic is sᵀ H⁻¹ s / (σ² t (1 − t)), for the sum s of w ψ ε over the last share t of the
    rows (Andrews, 1993). It only proposes a test, so serial correlation discounts it only in part.
    """
    batch, errors, p = evaluation.batch, get_errors(evaluation), len(inverse)
    n, score = len(errors), create_filled(p, 0.0)
    threshold = get_change_threshold(predictor) * predictor.fit.mean_weight
    threshold /= math.sqrt(summarize_errors(errors, evaluation.weights, 0.0)[1])
    best, best_statistic = -1, threshold * predictor.get_noise_sd() ** 2
    for i in range(n - 1, margin - 1, -1):
        for t in range(p):
            score[t] += evaluation.weights[i] * errors[i] * batch[t, i]
        if n - i >= margin and (n - i) % _LOCATION_STRIDE_ROWS == 0:
            statistic, share = 0.0, (n - i) / (n + prior_row_count)
            for t in range(p):
                statistic += score[t] * dot(inverse[t], score, p) if inverse[t, t] else 0.0
            statistic /= share * (1.0 - share)
            if statistic > best_statistic:
                best, best_statistic = i, statistic
    return best


@kernel
def standardize_errors(evaluation: Evaluation) -> Vector:
    errors = copy_vector(get_errors(evaluation))
    for i in range(len(errors)):
        errors[i] /= math.sqrt(evaluation.variance_ratios[i])
    return errors


@kernel
def compare_errors(
    predictor: Predictor, pooled_errors: Vector, local_errors: Vector, weights: Vector
) -> Comparison:
    min_sd, row_count = NEGLIGIBLE_ERROR_RATIO * predictor.get_noise_sd(), 0.0
    for i in range(len(weights)):
        row_count += weights[i] > 0.0
    variance, share = summarize_errors(local_errors, weights, min_sd)
    return Comparison(
        row_count, summarize_errors(pooled_errors, weights, min_sd)[0], variance, share
    )


@kernel
def is_significant(
    predictor: Predictor, old: Comparison, new: Comparison, prior_row_count: float
) -> bool:
    """Apply Chow's test as a likelihood ratio, with effective numbers of samples."""
    term_count = compute_sum(predictor.fit.is_selected)
    longer = old if old.row_count > new.row_count else new
    min_row_count = max(_MIN_EFFECTIVE_ROWS_PER_TERM * term_count, _MIN_EFFECTIVE_ROWS)
    if new.row_count * longer.effective_share < min_row_count:
        return False
    reduction = old.row_count * (old.pooled_variance - old.local_variance)
    reduction += new.row_count * (new.pooled_variance - new.local_variance)
    row_count = old.row_count + new.row_count + prior_row_count
    ratio = max(reduction, 0.0) / (row_count * max(old.local_variance, new.local_variance))
    statistic = min(old.effective_share, new.effective_share) * row_count * math.log1p(ratio)
    return get_change_threshold(predictor) < statistic < math.inf


@kernel
def has_changed(
    predictor: Predictor,
    window: SampleWindow,
    sides: tuple[Segment, Segment],
    pooled: Evaluation,
    workspace: Workspace,
    prior_row_count: float,
) -> bool:
    """Return whether separate fits of two adjacent segments are better than the current fit.

    The current fit is moved to `pooled_fit`, and that of the second segment to `local_fit`.
    """
    before, after = sides
    fit, split = predictor.fit, after.start - before.start
    whole = Segment(
        before.output, before.start, after.stop, before.is_suspect, before.level, 0.0, 0.0
    )
    free_run, one_step = simulate_segment(predictor, window, whole), standardize_errors(pooled)
    workspace.pooled_fit.copy_from(fit)
    if split > after.stop - after.start:
        local, _ = improve_fit(predictor, window, before, workspace.empty_prior, 0)
    else:
        local, _ = fit_segment(
            predictor, window, before, workspace.empty_prior, workspace.warm_fit, True
        )
    old_free_run = compare_errors(
        predictor, free_run[:split], simulate_segment(predictor, window, before), local.weights
    )
    old = compare_errors(predictor, one_step[:split], standardize_errors(local), local.weights)
    fit.copy_from(workspace.pooled_fit)
    local, _ = fit_segment(
        predictor, window, after, workspace.empty_prior, workspace.warm_fit, True
    )
    workspace.local_fit.copy_from(fit)
    new_free_run = compare_errors(
        predictor, free_run[split:], simulate_segment(predictor, window, after), local.weights
    )
    new = compare_errors(predictor, one_step[split:], standardize_errors(local), local.weights)
    fit.copy_from(workspace.pooled_fit)
    rejected_count = 0
    for i in range(len(local.weights)):
        rejected_count += local.weights[i] > 0.0 and pooled.weights[split + i] == 0.0
    is_large = new.pooled_variance > _MIN_ONE_STEP_RATIO * max(
        old.local_variance, new.local_variance
    )
    return (
        _MIN_REJECTED_RUN_ROWS <= new.row_count < 2.0 * rejected_count
        or is_significant(predictor, old_free_run, new_free_run, prior_row_count)
        or (is_large and is_significant(predictor, old, new, prior_row_count))
    )
