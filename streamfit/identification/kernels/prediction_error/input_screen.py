"""Spikes in the inputs.

An input reading far from its neighbors is a suspect. It is a real pulse if the output responds to
it, and a sensor fault otherwise. A fault is masked: it is held like a missing reading.
"""

import math
from typing import NamedTuple

from streamfit.identification.kernels.prediction_error.gauss_newton import (
    evaluate_segment,
    get_errors,
)
from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.quadratic import QuadraticPrior
from streamfit.identification.kernels.prediction_error.refit import (
    Workspace,
    compute_total_cost,
    fit_segment,
)
from streamfit.identification.kernels.prediction_error.structure import Structure
from streamfit.identification.kernels.prediction_error.window import (
    SCREEN_BLOCK_ROWS,
    SampleWindow,
    Segment,
    screen_readings,
)
from streamfit.numerics.vectors import allocate_matrix, copy_vector, create_filled, fill_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# Derived: the screen compares a reading with its own block and the two adjacent ones.
SCREEN_CONTEXT_ROWS = 3 * SCREEN_BLOCK_ROWS

# The constants below are tuned on benchmarks/accuracy/identification.py.

# A peak is a suspect if it is higher than this many mean steps of the input.
_PEAK_STEP_RATIO = 3.5
# A decision on a suspect changes only by a likelihood-ratio statistic above this.
_DECISION_THRESHOLD = 6.0
# The response to a suspect is tested on this many rows after its last lag.
_RESPONSE_ROWS = 16
# The errors in that test follow Student's t with this many degrees of freedom.
_DEGREES_OF_FREEDOM = 4.0
# Suspects with more than this share of an input's variation can have biased the current fit.
MAX_VARIATION_SHARE = 0.1
# A suspect explains a rejected output if masking it leaves less than this share of the error.
_MAX_REMAINING_ERROR_SHARE = 0.5

# The columns of `InputSuspects.table`. The variance is that of the replacement's error.
_INPUT, _ROW, _READING, _REPLACEMENT, _VARIANCE = range(5)


class InputSuspects(NamedTuple):
    table: Matrix
    # 1 for each suspect that is masked.
    decisions: Vector
    # The largest share of an input's sum of squared deviations that its suspects have.
    variation_share: float


@kernel
def mark_peaks(readings: Vector, is_suspect: Vector) -> None:
    """Also mark each reading far beyond both its neighbors, as a slow input shows a small spike."""
    total = 0.0
    for i in range(1, len(readings)):
        total += 0.0 if is_suspect[i] or is_suspect[i - 1] else abs(readings[i] - readings[i - 1])
    min_height = _PEAK_STEP_RATIO * total / len(readings)
    for i in range(1, len(readings) - 1):
        low, high = min(readings[i - 1], readings[i + 1]), max(readings[i - 1], readings[i + 1])
        if not low - min_height <= readings[i] <= high + min_height:
            is_suspect[i] = 1.0


@kernel
def find_input_suspects(window: SampleWindow, start: int, stop: int) -> InputSuspects:
    """Screen the inputs of the rows `start` to `stop`, and unmask each that is no suspect now."""
    input_count, n = window.get_input_count(), stop - start
    table, decisions = allocate_matrix(input_count * n, 5), create_filled(input_count * n, 0.0)
    readings, count, max_share = create_filled(n, 0.0), 0, 0.0
    for j in range(input_count):
        for i in range(n):
            readings[i] = window.values[j, start + i] + window.spikes[j, start + i]
        screen, first = screen_readings(readings, j, start), count
        mark_peaks(readings, screen.is_suspect)
        held, step_squares, suspect_squares = screen.level, 0.0, 0.0
        for i in range(n):
            is_masked = window.spikes[j, start + i] != 0.0
            if screen.is_suspect[i]:
                table[count, _INPUT], table[count, _ROW] = j, start + i
                table[count, _READING], table[count, _REPLACEMENT] = readings[i], held
                decisions[count] = is_masked
                suspect_squares, count = suspect_squares + (readings[i] - held) ** 2, count + 1
            else:
                step_squares, held = step_squares + (readings[i] - held) ** 2, readings[i]
                if is_masked:
                    window.replace_input(j, start + i, held, held, 0.0)
        for s in range(first, count):
            table[s, _VARIANCE] = step_squares / n
        if suspect_squares > 0.0:
            max_share = max(max_share, suspect_squares / (suspect_squares + n * screen.sd**2))
    return InputSuspects(table, decisions[:count], max_share)


@kernel
def apply_decisions(window: SampleWindow, table: Matrix, decisions: Vector) -> None:
    for s in range(len(decisions)):
        value = table[s, _REPLACEMENT if decisions[s] else _READING]
        j, k, variance = int(table[s, _INPUT]), int(table[s, _ROW]), table[s, _VARIANCE]
        window.replace_input(j, k, table[s, _READING], value, decisions[s] * variance)


@kernel
def find_response_rows(structure: Structure, segment: Segment, suspect: Vector) -> tuple[int, int]:
    """Return the range of row offsets in which the response to a suspect is tested."""
    n = segment.stop - segment.start
    first, last = n, 0
    for t in range(len(structure.signals)):
        if structure.signals[t] == suspect[_INPUT]:
            offset = int(suspect[_ROW] + structure.lags[t]) - segment.start
            first, last = min(first, offset), max(last, offset)
    return max(first, 0), min(last + 1 + _RESPONSE_ROWS, n)


@kernel
def compare_hypotheses(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    prior: QuadraticPrior,
    workspace: Workspace,
    suspects: InputSuspects,
    has_fit: bool,
) -> bool:
    """Fit with all and with none of the suspects masked.

    Keep the fit and the decisions of a significantly likelier one, and return whether there is one.
    The outputs that can be responses to a suspect are no longer suspects themselves.
    """
    fit, masked_fit, count = predictor.fit, workspace.local_fit, len(suspects.decisions)
    for s in range(count):
        start, stop = find_response_rows(predictor.structure, segment, suspects.table[s])
        fill_vector(segment.is_suspect[start:stop], 0.0)
    workspace.pooled_fit.copy_from(fit)
    apply_decisions(window, suspects.table, create_filled(count, 1.0))
    masked = fit_segment(predictor, window, segment, prior, workspace.warm_fit, has_fit)[0]
    masked_fit.copy_from(fit)
    fit.copy_from(workspace.pooled_fit)
    apply_decisions(window, suspects.table, create_filled(count, 0.0))
    unmasked = fit_segment(predictor, window, segment, prior, workspace.warm_fit, has_fit)[0]
    sd = predictor.get_noise_sd()
    saving = compute_total_cost(predictor, fit, unmasked, window, segment, prior, sd)
    saving -= compute_total_cost(predictor, masked_fit, masked, window, segment, prior, sd)
    is_decided = abs(saving) > _DECISION_THRESHOLD
    for s in range(count if is_decided else 0):
        suspects.decisions[s] = saving > 0.0
    if not saving < -_DECISION_THRESHOLD:
        fit.copy_from(masked_fit if is_decided else workspace.pooled_fit)
    apply_decisions(window, suspects.table, suspects.decisions)
    return is_decided


@kernel
def compute_row_costs(predictor: Predictor, window: SampleWindow, segment: Segment) -> Vector:
    """Return −2 log-likelihood of each row's reading, up to a constant."""
    evaluation, noise_sd = evaluate_segment(predictor, window, segment), predictor.get_noise_sd()
    costs = get_errors(evaluation)
    for i in range(len(costs)):
        if costs[i] != 0.0:
            ratio = evaluation.variance_ratios[i]
            square = (costs[i] / noise_sd) ** 2 / (ratio * _DEGREES_OF_FREEDOM)
            costs[i] = (_DEGREES_OF_FREEDOM + 1.0) * math.log(1.0 + square) + math.log(ratio)
    return costs


@kernel
def classify_suspects(
    predictor: Predictor, window: SampleWindow, segment: Segment, suspects: InputSuspects
) -> None:
    """Mask or unmask each suspect, by the likelihood of the outputs that follow it."""
    table, decisions, structure = suspects.table, suspects.decisions, predictor.structure
    apply_decisions(window, table, create_filled(len(decisions), 1.0))
    masked_costs = compute_row_costs(predictor, window, segment)
    apply_decisions(window, table, create_filled(len(decisions), 0.0))
    costs = compute_row_costs(predictor, window, segment)
    for s in range(len(decisions)):
        start, stop = find_response_rows(structure, segment, table[s])
        saving = 0.0
        for i in range(start, stop):
            saving += costs[i] - masked_costs[i]
        if abs(saving) > _DECISION_THRESHOLD:
            decisions[s] = saving > 0.0
    apply_decisions(window, table, decisions)


@kernel
def try_mask_lags(predictor: Predictor, window: SampleWindow, reading: float, error: float) -> bool:
    """Mask the suspects among the newest row's lags, if that explains its rejected reading."""
    k, structure = window.count, predictor.structure
    # A spike in an input makes the prediction jump, and one in the output makes the reading jump.
    if not abs(reading - error - predictor.accepted_reading) > _MAX_REMAINING_ERROR_SHARE * abs(
        error
    ):
        return False
    suspects = find_input_suspects(window, max(k - window.max_lag - SCREEN_CONTEXT_ROWS, 0), k + 1)
    table, decisions = suspects.table, copy_vector(suspects.decisions)
    for s in range(len(decisions)):
        for t in range(len(structure.signals)):
            if structure.signals[t] == table[s, _INPUT] and structure.lags[t] == k - table[s, _ROW]:
                decisions[s] = 1.0
    apply_decisions(window, table, decisions)
    if abs(reading - predictor.predict(window, k)) < _MAX_REMAINING_ERROR_SHARE * abs(error):
        return True
    apply_decisions(window, table, suspects.decisions)
    predictor.predict(window, k)
    return False
