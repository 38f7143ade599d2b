"""A first fit that needs no earlier one: least squares, then Steiglitz-McBride iterations."""

from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.window import SampleWindow, Segment
from streamfit.numerics.least_squares import compute_gram, factor_cholesky, solve_regression
from streamfit.numerics.order_statistics import select_rank
from streamfit.numerics.vectors import allocate_matrix, copy_vector, create_filled, fill_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector
from streamfit.runtime.state import is_present

# The constants below are tuned on benchmarks/accuracy/identification.py.

_PREFILTER_ITERATION_COUNT = 4
# The weight of a row with an interpolated output. Such rows decide only if no row is complete.
_INTERPOLATED_WEIGHT = 1e-3
# An input's origin is midway between the quantiles at this fraction from each end.
_ORIGIN_QUANTILE = 0.1
# Numerical safeguard: the ridge on standardized terms.
_RIDGE = 1e-9


@kernel
def set_origins(predictor: Predictor, window: SampleWindow, segment: Segment) -> None:
    """Center the signals. A constant input becomes exactly 0, and so is known to be unexcited."""
    predictor.fit.output_origin = segment.center
    for signal in range(len(window.values)):
        values = copy_vector(window.values[signal][segment.start : segment.stop])
        rank = int(_ORIGIN_QUANTILE * len(values))
        low, high = select_rank(values, rank), select_rank(values, len(values) - 1 - rank)
        predictor.fit.origins[signal] = (low + high) / 2.0


@kernel
def interpolate_readings(window: SampleWindow, segment: Segment) -> tuple[Vector, Vector]:
    """Return the outputs with gaps and suspects interpolated, and a 1 for each measured one."""
    values = copy_vector(window.readings[segment.output][segment.start : segment.stop])
    is_measured, last = create_filled(len(values), 0.0), -1
    for i in range(len(values)):
        if is_present(values[i]) and not segment.is_suspect[i]:
            slope = (values[i] - values[last]) / (i - last) if last >= 0 else 0.0
            for j in range(last + 1, i):
                values[j] = values[i] - slope * (i - j)
            is_measured[i], last = 1.0, i
    fill_vector(values[last + 1 :], values[last] if last >= 0 else 0.0)
    return values, is_measured


@kernel
def build_batch(
    predictor: Predictor, window: SampleWindow, segment: Segment, order: int
) -> tuple[Matrix, Vector]:
    """Return the lines (1, `order` output lags, exogenous lags, output), and the row weights."""
    structure, fit = predictor.structure, predictor.fit
    values, is_measured = interpolate_readings(window, segment)
    n, target = max(len(values) - order, 0), order + len(structure.signals) + 1
    batch, weights = allocate_matrix(target + 1, n), create_filled(n, 0.0)
    for i in range(n):
        k, is_complete = segment.start + order + i, True
        batch[0, i] = 1.0
        for lag in range(order + 1):
            batch[lag if lag else target, i] = values[order + i - lag] - fit.output_origin
            is_complete &= is_measured[order + i - lag] > 0.0
        for j in range(len(structure.signals)):
            signal = int(structure.signals[j])
            value = window.values[signal, k - int(structure.lags[j])]
            batch[order + 1 + j, i] = value - fit.origins[signal]
        weights[i] = window.weights[segment.output, k] * (
            1.0 if is_complete else _INTERPOLATED_WEIGHT
        )
    return batch, weights


@kernel
def solve_batch(batch: Matrix, weights: Vector) -> Vector:
    """Return the least-squares coefficients of the last line on the others."""
    gram, m = compute_gram(batch, weights), len(batch)
    scales = create_filled(m, 0.0)
    for i in range(m):
        scales[i] = gram[i, i] ** -0.5 if gram[i, i] > 0.0 else 0.0
    for i in range(m):
        for j in range(m):
            gram[i, j] *= scales[i] * scales[j]
    gram[0, 0] = 1.0
    plane = solve_regression(factor_cholesky(gram, _RIDGE))
    for i in range(m - 1):
        plane[i] *= -scales[i] / scales[m - 1] if scales[m - 1] > 0.0 else 0.0
    return plane


@kernel
def filter_batch(batch: Matrix, feedback: Vector) -> Matrix:
    """Return each line filtered by 1 / (1 − Σ `feedback[i]` q⁻ⁱ⁻¹)."""
    m, n = batch.shape
    filtered = allocate_matrix(m, n)
    for i in range(n):
        for line in range(m):
            value = batch[line, i]
            for lag in range(min(len(feedback), i)):
                value += feedback[lag] * filtered[line, i - 1 - lag]
            filtered[line, i] = value
    return filtered


@kernel
def initialize_fit(predictor: Predictor, window: SampleWindow, segment: Segment) -> None:
    """Fit a linear model with one denominator for all inputs, and no noise model."""
    structure, fit = predictor.structure, predictor.fit
    coefficients, longest = fit.coefficients, 0
    input_channel_count = max(structure.get_channel_count() - 1, 1)
    for c in range(input_channel_count):
        longest = c if structure.get_block_size(c) > structure.get_block_size(longest) else longest
    order, start = structure.get_block_size(longest), int(structure.block_starts[longest])
    batch, weights = build_batch(predictor, window, segment, order)
    solution, feedback = solve_batch(batch, weights), coefficients[start : start + order]
    fill_vector(coefficients, 0.0)
    iteration_count = _PREFILTER_ITERATION_COUNT if structure.get_channel_count() > 1 else 0
    for iteration in range(iteration_count + 1):
        if iteration > 0:
            solution = solve_batch(filter_batch(batch, feedback), create_filled(len(weights), 1.0))
        for i in range(order):
            feedback[i] = solution[1 + i]
        structure.stabilize_roots(coefficients, predictor.slopes)
    for c in range(input_channel_count):
        size = structure.get_block_size(c)
        for i in range(order if c != longest and size > 0 else 0):
            # A shorter denominator becomes a first-order one with the same gain.
            coefficients[int(structure.block_starts[c]) + (i if size == order else 0)] += feedback[
                i
            ]
    structure.stabilize_roots(coefficients, predictor.slopes)
    for j in range(len(structure.signals)):
        coefficients[len(structure.sources) + j] = solution[1 + order + j]
    coefficients[structure.get_constant_index()] = solution[0]
    fill_vector(fit.is_selected, 1.0)
    fill_vector(fit.is_selected[structure.get_constant_index() + 1 :], 0.0)
    # The first evaluation then rejects the suspects, and hardly any other reading.
    fit.noise_sd = fit.output_sd = fit.step_sd = segment.sd
