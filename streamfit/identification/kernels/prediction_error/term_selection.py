"""Selection of a NARX model's terms by the error of a free run.

Forward regression (Chen, Billings and Luo, 1989) orders the terms by their reduction of the
one-step error: once after all linear terms, and once without the output's own lags, which can be
unstable by themselves. A one-step error hides instability, so the leading terms of one sequence are
chosen by simulation, among the models that also stay bounded on larger and on mirrored inputs. The
linear input terms always stay, so that the test for a change sees each input.
"""

import math

from streamfit.identification.kernels.prediction_error.gauss_newton import (
    NEGLIGIBLE_ERROR_RATIO,
    Evaluation,
    compute_partial_gram,
    count_learned_rows,
    simulate_segment,
    summarize_errors,
)
from streamfit.identification.kernels.prediction_error.initial_state import (
    restart_predictor,
)
from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.quadratic import (
    MIN_DAMPING,
    QuadraticPrior,
    add_matrix,
    compute_step,
    invert_information,
    recenter_gram,
)
from streamfit.identification.kernels.prediction_error.structure import Structure
from streamfit.identification.kernels.prediction_error.window import SampleWindow, Segment
from streamfit.numerics.least_squares import compute_gram
from streamfit.numerics.vectors import (
    add_multiple,
    allocate_matrix,
    compute_sum,
    copy_into,
    copy_vector,
    create_filled,
    fill_vector,
    scale_vector,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# The constants below are tuned on benchmarks/accuracy/identification.py.

# A term must reduce the one-step cost by this many noise variances.
_MIN_SIGNIFICANCE = 4.0
_MIN_ROWS_PER_TERM = 8.0
# The ratio between consecutive numbers of added terms that are simulated.
_SIZE_RATIO = 1.25
# The score is the mean of the log variances of a free run on the fitted rows and on this many
# held-out folds, plus the next two terms.
_FOLD_COUNT = 3
# The weight of the log one-step variance, which decides for a chaotic plant or one with no input.
_ONE_STEP_WEIGHT = 0.25
# The penalty for each term and effective sample.
_COMPLEXITY_PENALTY = 0.5
# A candidate's one-step variance is at most this multiple of the linear model's, unless its error
# is below this share of the output's SD. So an unstable plant keeps the lags that predict it.
_MAX_ONE_STEP_RATIO = 2.0
_SMALL_ERROR_SD = 0.1
# A model must stay within this multiple of the output's peak when its inputs are scaled by ± this
# gain. The peak is at least this many SDs, in case the window is quiet.
_MAX_STRESS_PEAK_RATIO = 2.5
_MIN_PEAK_SD = 2.0
_STRESS_GAIN = 1.25


@kernel
def order_terms(gram: Matrix, first_forced: int, constant_index: int, row_count: float) -> Vector:
    """Return the terms `first_forced` to `constant_index`, and then the significant other ones.

    Those are in the order of forward regression. `gram` is overwritten.
    """
    p, forced_count = len(gram) - 1, constant_index + 1 - first_forced
    order, initial, count = create_filled(p, 0.0), create_filled(p, 0.0), 0
    for t in range(p):
        initial[t] = gram[t, t]
    while count < max(min(p, int(row_count / _MIN_ROWS_PER_TERM)), forced_count):
        best, best_reduction = first_forced + count, 0.0
        if count >= forced_count:
            for t in range(p):
                if gram[t, t] > MIN_DAMPING * initial[t]:
                    reduction = gram[t, p] ** 2 / gram[t, t]
                    if reduction > best_reduction:
                        best, best_reduction = t, reduction
            if not best_reduction * row_count > _MIN_SIGNIFICANCE * abs(gram[p, p]):
                break
        order[count], count = best, count + 1
        pivot = copy_vector(gram[best])
        if pivot[best] > MIN_DAMPING * initial[best]:
            for t in range(p + 1):
                add_multiple(gram[t], -pivot[t] / pivot[best], pivot, p + 1)
    return order[:count]


@kernel
def list_candidates(structure: Structure, gram_at_zero: Matrix, row_count: float) -> Matrix:
    """Return a line of `is_selected` for each candidate. The first has the linear terms."""
    p, count, constant_index = len(gram_at_zero) - 1, 0, structure.get_constant_index()
    candidates = allocate_matrix(2 * p, p)
    for first_forced in 0, len(structure.sources):
        gram = recenter_gram(gram_at_zero, create_filled(p, 0.0))
        order = order_terms(gram, first_forced, constant_index, row_count)
        forced_count, size = constant_index + 1 - first_forced, 0
        while True:
            fill_vector(candidates[count], 0.0)
            for i in range(forced_count + size):
                candidates[count, int(order[i])] = 1.0
            count += 1
            if forced_count + size == len(order):
                break
            size = min(max(size + 1, int(size * _SIZE_RATIO)), len(order) - forced_count)
    return candidates[:count]


@kernel
def is_bounded(
    predictor: Predictor, window: SampleWindow, segment: Segment, gain: float, max_deviation: float
) -> bool:
    """Return whether a free run stays bounded with the centered inputs multiplied by `gain`."""
    structure, fit = predictor.structure, predictor.fit
    original, factors = copy_vector(fit.coefficients), create_filled(len(fit.coefficients), 1.0)
    fill_vector(factors[len(structure.sources) : structure.get_constant_index()], gain)
    for t in range(len(structure.parents)):
        structure.compute_product(factors, t)
    for t in range(len(factors)):
        fit.coefficients[t] *= factors[t]
    restart_predictor(predictor, window, segment.start, fit.output_origin)
    predictor.prepare_simulation()
    is_within_bound = True
    for k in range(segment.start, segment.stop):
        is_within_bound &= abs(predictor.simulate(window, k) - fit.output_origin) <= max_deviation
    copy_into(fit.coefficients, original, len(original))
    return is_within_bound


@kernel
def solve_selection(predictor: Predictor, is_selected: Vector, gram_at_zero: Matrix) -> None:
    """Select these terms, and set their least-squares coefficients."""
    copy_into(predictor.fit.is_selected, is_selected, len(is_selected))
    solution = compute_step(invert_information(predictor, gram_at_zero, MIN_DAMPING), gram_at_zero)
    copy_into(predictor.fit.coefficients, solution, len(solution))


@kernel
def simulate_held_out_rows(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    evaluation: Evaluation,
    gram_at_zero: Matrix,
    candidates: Matrix,
) -> Matrix:
    """Return each candidate's free-run errors on each fold, when it is fitted to all other rows."""
    n, to_zero = len(evaluation.weights), copy_vector(predictor.fit.coefficients)
    errors = allocate_matrix(len(candidates), n)
    is_rejected, is_used = create_filled(n, 0.0), create_filled(len(to_zero), 0.0)
    scale_vector(to_zero, -1.0, len(to_zero))
    for i in range(n):
        is_rejected[i] = evaluation.robust_weights[i] == 0.0
    for t in range(len(is_used)):
        for c in range(len(candidates)):
            is_used[t] = max(is_used[t], candidates[c, t], to_zero[t] != 0.0)
    for fold in range(_FOLD_COUNT):
        start, stop = fold * n // _FOLD_COUNT, (fold + 1) * n // _FOLD_COUNT
        gram = recenter_gram(gram_at_zero, create_filled(len(to_zero), 0.0))
        fold_gram = compute_partial_gram(evaluation, is_used, start, stop)
        add_matrix(gram, -1.0, recenter_gram(fold_gram, to_zero))
        first_row, level = segment.start + start, evaluation.predictions[start]
        held_out = Segment(
            segment.output, first_row, segment.start + stop, is_rejected[start:], level, 0.0, 0.0
        )
        for c in range(len(candidates)):
            solve_selection(predictor, candidates[c], gram)
            fold_errors = simulate_segment(predictor, window, held_out)
            copy_into(errors[c][start:], fold_errors, stop - start)
    return errors


@kernel
def score_candidates(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    evaluation: Evaluation,
    grams: tuple[Matrix, Matrix],
    candidates: Matrix,
    row_count: float,
) -> Vector:
    """Return the penalized log errors. `grams` are at zero, with and without the prior."""
    fit, weights, p = predictor.fit, evaluation.weights, len(predictor.terms)
    held_out = simulate_held_out_rows(predictor, window, segment, evaluation, grams[0], candidates)
    scores, min_sd = create_filled(len(candidates), math.inf), predictor.get_noise_sd()
    min_sd, weight_sum, max_one_step = NEGLIGIBLE_ERROR_RATIO * min_sd, compute_sum(weights), 0.0
    for c in range(len(candidates)):
        solve_selection(predictor, candidates[c], grams[0])
        cost = recenter_gram(grams[1], fit.coefficients)[p, p]
        one_step = max(cost, 0.0) / weight_sum + min_sd**2
        if c == 0:
            max_one_step = max(
                _MAX_ONE_STEP_RATIO * one_step, (_SMALL_ERROR_SD * fit.output_sd) ** 2
            )
        if one_step <= max_one_step:
            errors = simulate_segment(predictor, window, segment)
            variance, share = summarize_errors(errors, weights, min_sd)
            held_out_variance = summarize_errors(held_out[c], weights, min_sd)[0]
            effective_count = max(share * row_count, math.sqrt(row_count), 1.0)
            scores[c] = (
                (math.log(variance) + math.log(held_out_variance)) / 2.0
                + _ONE_STEP_WEIGHT * math.log(one_step)
                + _COMPLEXITY_PENALTY * compute_sum(candidates[c]) / effective_count
            )
    return scores


@kernel
def select_terms(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    evaluation: Evaluation,
    prior: QuadraticPrior,
) -> None:
    """Set the selection and the coefficients of the fit, which `evaluation` belongs to."""
    fit, p, n = predictor.fit, len(predictor.terms), len(evaluation.weights)
    to_zero, row_count = copy_vector(fit.coefficients), count_learned_rows(evaluation, 0, n)
    scale_vector(to_zero, -1.0, p)
    window_gram = recenter_gram(compute_gram(evaluation.batch, evaluation.weights), to_zero)
    gram = recenter_gram(window_gram, create_filled(p, 0.0))
    prior.add_to(gram, create_filled(p, 0.0))
    row_count += prior.row_count
    candidates = list_candidates(predictor.structure, gram, row_count)
    scores = score_candidates(
        predictor, window, segment, evaluation, (gram, window_gram), candidates, row_count
    )
    peak = _MIN_PEAK_SD * fit.output_sd
    for i in range(n):
        if evaluation.weights[i] > 0.0:
            reading = window.readings[segment.output, segment.start + i]
            peak = max(peak, abs(reading - fit.output_origin))
    while True:
        best = 0
        for c in range(len(scores)):
            best = c if scores[c] < scores[best] else best
        solve_selection(predictor, candidates[best], gram)
        if not scores[best] < math.inf or (
            is_bounded(predictor, window, segment, _STRESS_GAIN, _MAX_STRESS_PEAK_RATIO * peak)
            and is_bounded(predictor, window, segment, -_STRESS_GAIN, _MAX_STRESS_PEAK_RATIO * peak)
        ):
            return
        scores[best] = math.inf
