"""The batch fit of a segment: iteratively reweighted Levenberg-Marquardt steps."""

import math
from typing import NamedTuple

from streamfit.identification.kernels.prediction_error.initial_state import (
    restart_predictor,
    start_segment,
)
from streamfit.identification.kernels.prediction_error.pole_prior import (
    PolePrior,
    compute_pole_cost,
    compute_pole_gram,
    count_denominators,
)
from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.quadratic import (
    MIN_DAMPING,
    QuadraticPrior,
    add_matrix,
    compute_step,
    invert_information,
)
from streamfit.identification.kernels.prediction_error.window import SampleWindow, Segment
from streamfit.numerics.autocorrelation import compute_serial_inflation
from streamfit.numerics.least_squares import compute_gram
from streamfit.numerics.vectors import (
    allocate_matrix,
    compute_sum,
    copy_into,
    copy_vector,
    create_filled,
    dot,
    fill_vector,
    weighted_dot,
)
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector
from streamfit.runtime.state import is_present

# Numerical safeguard: errors below this fraction of the output's SD are not worth a step.
_MIN_RELATIVE_NOISE_SD = 1e-7

# The constants below are tuned on benchmarks/accuracy/identification.py.

_MAX_ITERATION_COUNT = 12
_MAX_TRIAL_COUNT = 4
# The damping is multiplied by this after a failed step, and divided by it after a successful one.
_DAMPING_RATIO = 100.0
_MIN_RETRY_DAMPING = 1e-6
# The fit has converged when a step would save less than one noise variance plus this much a row.
_TOLERANCE_PER_ROW = 2e-3
# The rows are weighted again if the noise level has changed by more than this factor.
_MAX_SCALE_RATIO = 1.4
# Errors below this share of the noise level, with its floor, count as equal.
NEGLIGIBLE_ERROR_RATIO = 0.3
# The number of batch means that estimate a long-run variance.
_BATCH_COUNT = 8


class Evaluation(NamedTuple):
    """The result of running the predictor over a segment, with an entry for each row."""

    # A line for each term's gradient, and a last one for the errors. A missing reading's is 0.
    batch: Matrix
    predictions: Vector
    variance_ratios: Vector
    robust_weights: Vector
    # The robust weight times the sample weight, divided by the variance ratio.
    weights: Vector


@kernel
def evaluate_segment(predictor: Predictor, window: SampleWindow, segment: Segment) -> Evaluation:
    """Run the predictor from an unknown initial state, and leave it after the last row."""
    p, n = len(predictor.terms), segment.stop - segment.start
    batch, predictions, ratios = (
        allocate_matrix(p + 1, n),
        create_filled(n, 0.0),
        create_filled(n, 1.0),
    )
    robust_weights, weights = create_filled(n, 0.0), create_filled(n, 0.0)
    readings, sample_weights = window.readings[segment.output], window.weights[segment.output]
    noise_sd = predictor.get_noise_sd()
    start_segment(predictor, window, segment)
    for i in range(n):
        k = segment.start + i
        reading, prediction, robust_weight = readings[k], predictor.predict(window, k), 0.0
        ratio = predictor.propagate_state(window, k)
        if is_present(reading):
            sd = noise_sd if ratio == 1.0 else noise_sd * math.sqrt(ratio)
            is_suspect = i < len(segment.is_suspect) and segment.is_suspect[i] > 0.0
            robust_weight = predictor.compute_weight(reading, reading - prediction, sd, is_suspect)
        has_diverged = robust_weight == 0.0 and predictor.has_diverged(reading, prediction, ratio)
        if not is_present(prediction):
            prediction, ratio = predictor.accepted_reading, 1.0
        for t in range(p):
            batch[t, i] = predictor.gradient[t] if robust_weight > 0.0 else 0.0
        batch[p, i] = reading - prediction if is_present(reading) else 0.0
        predictions[i], ratios[i], robust_weights[i] = prediction, ratio, robust_weight
        weights[i] = robust_weight * sample_weights[k] / ratio
        if has_diverged:
            restart_predictor(predictor, window, k, predictor.accepted_reading)
        else:
            predictor.update(reading, batch[p, i], ratio, robust_weight > 0.0)
    return Evaluation(batch, predictions, ratios, robust_weights, weights)


@kernel
def get_errors(evaluation: Evaluation) -> Vector:
    return evaluation.batch[len(evaluation.batch) - 1]  # type: ignore[no-any-return]


@kernel
def count_learned_rows(evaluation: Evaluation, start: int, stop: int) -> float:
    """Return the effective number of rows with a positive weight between two row offsets."""
    count = 0.0
    for i in range(start, stop):
        count += evaluation.robust_weights[i] if evaluation.weights[i] > 0.0 else 0.0
    return count


@kernel
def compute_partial_gram(
    evaluation: Evaluation, is_included: Vector, start: int, stop: int
) -> Matrix:
    """Return the Gram matrix of the row offsets `start` to `stop`, with 0 for excluded terms."""
    p, m = len(is_included), int(compute_sum(is_included)) + 1
    if m == p + 1 and stop - start == len(evaluation.weights):
        return compute_gram(evaluation.batch, evaluation.weights)
    lines, terms, gram = (
        allocate_matrix(m, stop - start),
        create_filled(m, 0.0),
        allocate_matrix(p + 1, p + 1),
    )
    count = 0
    for t in range(p + 1):
        fill_vector(gram[t], 0.0)
        if t == p or is_included[t]:
            copy_into(lines[count], evaluation.batch[t][start:stop], stop - start)
            terms[count], count = t, count + 1
    block = compute_gram(lines, evaluation.weights[start:stop])
    for i in range(m):
        for j in range(m):
            gram[int(terms[i]), int(terms[j])] = block[i, j]
    return gram


@kernel
def create_pole_prior(
    predictor: Predictor, evaluation: Evaluation, prior: QuadraticPrior, variance: float
) -> PolePrior:
    """Return the prior for a cost in which an error has this `variance`."""
    share, row_count = 0.0, len(evaluation.weights) + prior.row_count
    if count_denominators(predictor.structure) > 1:
        share = summarize_errors(get_errors(evaluation), evaluation.weights, 0.0)[1]
    return PolePrior(variance / share if share > 0.0 else 0.0, row_count)


@kernel
def update_scales(
    predictor: Predictor, evaluation: Evaluation, prior: QuadraticPrior, parameter_count: float
) -> bool:
    """Estimate the SDs of the noise and the output. Return whether that changes the weights."""
    fit, errors, old_sd = predictor.fit, get_errors(evaluation), predictor.get_noise_sd()
    count, weight_sum, total, squares, step_squares, previous = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(len(errors)):
        if evaluation.weights[i] > 0.0:
            weight = evaluation.robust_weights[i]
            deviation = evaluation.predictions[i] + errors[i] - predictor.accepted_reading
            step_squares += (deviation - previous) ** 2 if count > 0.0 else 0.0
            previous = deviation
            count, total = count + weight, total + weight * deviation
            squares += weight * deviation * deviation
            weight_sum += evaluation.weights[i] * evaluation.variance_ratios[i]
    if count <= parameter_count + 1.0:
        return False
    fit.mean_weight = weight_sum / count
    cost = weighted_dot(errors, errors, evaluation.weights, len(errors)) / fit.mean_weight
    fit.noise_sd = math.sqrt(cost / (count - parameter_count))
    output_sd = math.sqrt(max(squares / count - (total / count) ** 2, 0.0))
    fit.output_sd, fit.step_sd = max(output_sd, prior.output_sd), math.sqrt(step_squares / count)
    return not old_sd / _MAX_SCALE_RATIO < predictor.get_noise_sd() < old_sd * _MAX_SCALE_RATIO


@kernel
def get_tolerance(predictor: Predictor, row_count: int) -> float:
    """Return the reduction of the cost below which a step is negligible."""
    fit = predictor.fit
    noise_sd = max(fit.noise_sd, _MIN_RELATIVE_NOISE_SD * fit.output_sd)
    return (1.0 + _TOLERANCE_PER_ROW * row_count) * fit.mean_weight * noise_sd**2


@kernel
def minimize_cost(
    predictor: Predictor, window: SampleWindow, segment: Segment, prior: QuadraticPrior
) -> tuple[Evaluation, Matrix]:
    """Improve the predictor's fit. Return its evaluation, and its Gram matrix with the prior."""
    fit, p, damping = predictor.fit, len(predictor.terms), MIN_DAMPING
    parameter_count = compute_sum(fit.is_selected) + len(predictor.structure.sources)
    evaluation, iteration = evaluate_segment(predictor, window, segment), 0
    while True:
        is_rescaled = update_scales(predictor, evaluation, prior, parameter_count)
        if is_rescaled:
            evaluation = evaluate_segment(predictor, window, segment)
        gram = compute_partial_gram(evaluation, fit.is_selected, 0, len(evaluation.weights))
        prior.add_to(gram, fit.coefficients)
        poles = create_pole_prior(predictor, evaluation, prior, fit.mean_weight * fit.noise_sd**2)
        if poles.variance:
            add_matrix(gram, 1.0, compute_pole_gram(predictor.structure, fit.coefficients, poles))
        step = compute_step(invert_information(predictor, gram, damping), gram)
        is_converged = not dot(step, gram[p], p) > get_tolerance(predictor, len(evaluation.weights))
        if iteration == _MAX_ITERATION_COUNT or (is_converged and not is_rescaled):
            return evaluation, gram
        iteration += 1
        if not is_converged:
            evaluation, damping = search_step(
                predictor, window, segment, prior, poles, evaluation, gram, damping
            )
            if damping == math.inf:
                return evaluation, gram


@kernel
def search_step(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    prior: QuadraticPrior,
    poles: PolePrior,
    evaluation: Evaluation,
    gram: Matrix,
    damping: float,
) -> tuple[Evaluation, float]:
    """Take a step that lowers the cost at the current weights, and return the next damping.

    If there is none, the coefficients stay and the damping is infinite.
    """
    coefficients, p = predictor.fit.coefficients, len(predictor.terms)
    start, length = copy_vector(coefficients), 1.0
    for _ in range(_MAX_TRIAL_COUNT):
        step = compute_step(invert_information(predictor, gram, damping), gram)
        for t in range(p):
            coefficients[t] = start[t] + length * step[t]
        predictor.structure.stabilize_roots(coefficients, predictor.slopes)
        trial = evaluate_segment(predictor, window, segment)
        errors = get_errors(trial)
        cost = weighted_dot(errors, errors, evaluation.weights, len(errors))
        cost += compute_pole_cost(predictor.structure, coefficients, poles)
        if cost + prior.compute_cost(coefficients) < gram[p, p]:
            return trial, max(damping / _DAMPING_RATIO, MIN_DAMPING)
        damping, length = max(damping * math.sqrt(_DAMPING_RATIO), _MIN_RETRY_DAMPING), length / 3.0
    copy_into(coefficients, start, p)
    return evaluate_segment(predictor, window, segment), math.inf


@kernel
def compute_robust_cost(
    evaluation: Evaluation, window: SampleWindow, segment: Segment, noise_sd: float
) -> float:
    """Return −2 log-likelihood at the fit's own noise level, up to a constant.

    Suspects are left out. Any other error counts up to the output's SD, or up to the threshold of
    an outlier at `noise_sd`, so a fit cannot gain by rejecting what it fails to explain.
    """
    errors, count, squares, log_ratios = get_errors(evaluation), 0.0, 0.0, 0.0
    max_square = max(OUTLIER_THRESHOLD_SD * noise_sd, segment.sd) ** 2
    readings, weights = window.readings[segment.output], window.weights[segment.output]
    for i in range(len(errors)):
        k, ratio = segment.start + i, evaluation.variance_ratios[i]
        if weights[k] > 0.0 and is_present(readings[k]) and not segment.is_suspect[i]:
            square = errors[i] ** 2 / ratio
            count, squares = count + 1.0, squares + (square if square < max_square else max_square)
            log_ratios += math.log(ratio) if ratio > 1.0 else 0.0
    variance = squares / max(count, 1.0) / max_square + _MIN_RELATIVE_NOISE_SD**2
    return count * math.log(variance) + log_ratios


@kernel
def simulate_segment(predictor: Predictor, window: SampleWindow, segment: Segment) -> Vector:
    """Return the errors of a free run from the state that the first rows determine."""
    errors = create_filled(segment.stop - segment.start, 0.0)
    readings = window.readings[segment.output]
    remaining_rows = 2 * len(predictor.structure.sources) + 1
    start_segment(predictor, window, segment)
    predictor.prepare_simulation()
    for i in range(len(errors)):
        k = segment.start + i
        if remaining_rows > 0:
            error = readings[k] - predictor.predict(window, k)
            is_suspect = i < len(segment.is_suspect) and segment.is_suspect[i] > 0.0
            is_accepted = is_present(readings[k]) and not is_suspect
            predictor.update(readings[k], error, predictor.propagate_state(window, k), is_accepted)
            remaining_rows -= is_accepted
        else:
            errors[i] = readings[k] - predictor.simulate(window, k)
    return errors


@kernel
def summarize_errors(errors: Vector, weights: Vector, min_sd: float) -> tuple[float, float]:
    """Return the mean square of the errors that have weight, and their effective sample share.

    The share is the variance over the long-run variance, which is the larger of two estimates.
    That of an AR(1) process misses a slow error under white noise, and that of batch means is
    bounded by the length of a batch. White noise of `min_sd` is added, to mask rounding errors.
    """
    count, squares, differences, batch_squares, previous = 0.0, 0.0, 0.0, 0.0, 0.0
    for batch in range(_BATCH_COUNT):
        total = 0.0
        for i in range(
            batch * len(errors) // _BATCH_COUNT, (batch + 1) * len(errors) // _BATCH_COUNT
        ):
            if weights[i] > 0.0:
                count, total, squares = count + 1.0, total + errors[i], squares + errors[i] ** 2
                differences, previous = differences + (errors[i] - previous) ** 2, errors[i]
        batch_squares += total * total
    floor = count * min_sd**2
    squares, differences = squares + floor, differences + 2.0 * floor
    if not 0.0 < squares < math.inf:
        return math.inf, 0.0
    inflation = compute_serial_inflation(squares, squares - differences / 2.0)
    return squares / count, 1.0 / max(inflation, (batch_squares + floor) / squares, 1.0)
