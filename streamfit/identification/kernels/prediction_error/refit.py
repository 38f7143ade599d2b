"""The refit of a segment, from its current fit and from none."""

from typing import Self

from streamfit.identification.kernels.prediction_error.gauss_newton import (
    NEGLIGIBLE_ERROR_RATIO,
    Evaluation,
    compute_robust_cost,
    create_pole_prior,
    evaluate_segment,
    get_errors,
    minimize_cost,
    summarize_errors,
)
from streamfit.identification.kernels.prediction_error.initial_fit import (
    initialize_fit,
    set_origins,
)
from streamfit.identification.kernels.prediction_error.pole_prior import compute_pole_cost
from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.quadratic import QuadraticPrior
from streamfit.identification.kernels.prediction_error.structure import Fit
from streamfit.identification.kernels.prediction_error.term_selection import select_terms
from streamfit.identification.kernels.prediction_error.window import SampleWindow, Segment
from streamfit.robust.weights import FULL_WEIGHT_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, scratch

# A fit of the products starts from the weights of a linear fit, and so takes two rounds.
# Tuned on benchmarks/accuracy/identification.py.
_SELECTION_ROUND_COUNT = 2
# A start at rest is refuted by a likelihood-ratio statistic above this. Tuned on the same.
_REST_THRESHOLD = 20.0


class Workspace(Layout, schema_name="refit_workspace"):
    """Fits that are set aside during a refit."""

    warm_fit: Fit = scratch()
    pooled_fit: Fit = scratch()
    local_fit: Fit = scratch()
    empty_prior: QuadraticPrior = scratch()

    @classmethod
    def create(cls, fit: Fit) -> Self:
        prior = QuadraticPrior.create(len(fit.coefficients))
        return cls(warm_fit=fit, pooled_fit=fit, local_fit=fit, empty_prior=prior)


@kernel
def improve_fit(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    prior: QuadraticPrior,
    round_count: int,
) -> tuple[Evaluation, Matrix]:
    """Minimize the cost, and select the terms of a NARX model again `round_count` times."""
    evaluation, gram = minimize_cost(predictor, window, segment, prior)
    for _ in range(round_count if len(predictor.structure.parents) else 0):
        select_terms(predictor, window, segment, evaluation, prior)
        evaluation, gram = minimize_cost(predictor, window, segment, prior)
    return evaluation, gram


@kernel
def compute_total_cost(
    predictor: Predictor,
    fit: Fit,
    evaluation: Evaluation,
    window: SampleWindow,
    segment: Segment,
    prior: QuadraticPrior,
    noise_sd: float,
) -> float:
    prior_cost = prior.compute_cost(fit.coefficients) / (fit.mean_weight * noise_sd**2)
    poles = create_pole_prior(predictor, evaluation, prior, 1.0)
    prior_cost += compute_pole_cost(predictor.structure, fit.coefficients, poles)
    return compute_robust_cost(evaluation, window, segment, noise_sd) + prior_cost


@kernel
def fit_segment(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    prior: QuadraticPrior,
    warm_fit: Fit,
    has_warm_start: bool,
) -> tuple[Evaluation, Matrix]:
    """Fit from the current coefficients and from none, and keep the likelier result.

    A warm start can be in a local minimum, or can have absorbed outliers. One with products is not
    compared, because a likelihood would always prefer the larger selection.
    """
    fit = predictor.fit
    fit.starts_at_rest = False
    is_compared = has_warm_start and (len(predictor.structure.parents) == 0 or prior.row_count > 0)
    if not is_compared:
        return restart_fit(predictor, window, segment, prior)
    warm_evaluation, warm_gram = improve_fit(predictor, window, segment, prior, 1)
    warm_fit.copy_from(fit)
    warm_sd = predictor.get_noise_sd()
    evaluation, gram = restart_fit(predictor, window, segment, prior)
    common_sd = max(predictor.get_noise_sd(), warm_sd)
    warm_cost = compute_total_cost(
        predictor, warm_fit, warm_evaluation, window, segment, prior, common_sd
    )
    cost = compute_total_cost(predictor, fit, evaluation, window, segment, prior, common_sd)
    # A tie goes to the new fit, whose origins are those of all the rows.
    if cost <= warm_cost + 1.0:
        return evaluation, gram
    fit.copy_from(warm_fit)
    return evaluate_segment(predictor, window, segment), warm_gram


@kernel
def try_start_at_rest(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    workspace: Workspace,
    evaluation: Evaluation,
    gram: Matrix,
) -> tuple[Evaluation, Matrix]:
    """Fit again from a steady state, and keep that unless it is significantly worse.

    A free initial state of a slow plant absorbs errors of the model, at the cost of a wrong offset
    and wrong gains. The likelihood-ratio test counts effective samples.
    """
    fit, prior, free_fit = predictor.fit, workspace.empty_prior, workspace.warm_fit
    free_fit.copy_from(fit)
    noise_sd = predictor.get_noise_sd()
    share = summarize_errors(
        get_errors(evaluation), evaluation.weights, NEGLIGIBLE_ERROR_RATIO * noise_sd
    )[1]
    free_cost = compute_robust_cost(evaluation, window, segment, noise_sd)
    fit.starts_at_rest = True
    widen_noise(fit, segment)
    rest_evaluation, rest_gram = improve_fit(predictor, window, segment, prior, 0)
    excess = compute_robust_cost(rest_evaluation, window, segment, noise_sd) - free_cost
    if share * excess < _REST_THRESHOLD:
        return rest_evaluation, rest_gram
    fit.copy_from(free_fit)
    return evaluate_segment(predictor, window, segment), gram


@kernel
def widen_noise(fit: Fit, segment: Segment) -> None:
    """Raise the noise level so that the next evaluation accepts readings at a wrong offset."""
    sd = FULL_WEIGHT_SD * (segment.sd + fit.output_sd)
    fit.noise_sd = abs(segment.center - fit.output_origin) + sd


@kernel
def restart_fit(
    predictor: Predictor, window: SampleWindow, segment: Segment, prior: QuadraticPrior
) -> tuple[Evaluation, Matrix]:
    if prior.row_count == 0.0:
        set_origins(predictor, window, segment)
    initialize_fit(predictor, window, segment)
    return improve_fit(predictor, window, segment, prior, _SELECTION_ROUND_COUNT)
