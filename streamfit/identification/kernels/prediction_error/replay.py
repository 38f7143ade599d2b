"""Runs of a fitted model over a window of other data, without learning."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.state import PredictionErrorState
from streamfit.identification.kernels.prediction_error.window import SampleWindow, screen_readings
from streamfit.numerics.vectors import allocate_matrix, copy_into
from streamfit.runtime import jit
from streamfit.runtime.layout import Matrix, Vector
from streamfit.runtime.lowering import view_layout
from streamfit.runtime.state import is_present

# The first axis of the results. The gradient of each term follows `WEIGHT`, if there is room.
PREDICTION, VARIANCE, WEIGHT, GRADIENT = range(4)
# The treatment of a reading, which the window holds as its sample weight. 0 ignores it.
TEST, ACCEPT = 1.0, 2.0

_STATE_TYPE = PredictionErrorState.type_name


@jit.kernel
def filter_row(
    predictor: Predictor, window: SampleWindow, output: int, k: int, results: Any
) -> None:
    """Predict a row, and correct the state by its reading."""
    reading, prediction = window.readings[output, k], predictor.predict(window, k)
    ratio, weight = predictor.propagate_state(window, k), 0.0
    variance = ratio * predictor.get_noise_sd() ** 2
    if is_present(reading) and is_present(prediction) and window.weights[output, k] > 0.0:
        weight = 1.0
        if window.weights[output, k] == TEST:
            weight = predictor.compute_weight(
                reading, reading - prediction, math.sqrt(variance), False
            )
    results[PREDICTION, k, output], results[VARIANCE, k, output] = prediction, variance
    results[WEIGHT, k, output] = weight
    for t in range(len(results) - GRADIENT):
        results[GRADIENT + t, k, output] = predictor.gradient[t]
    predictor.update(reading, reading - prediction, ratio, weight > 0.0)
    window.write_output(output, k, reading if weight else prediction, 0.0 if weight else variance)


@jit.kernel
def simulate_rows(state: PredictionErrorState, start: int, stop: int, outputs: Matrix) -> None:
    """Write a free run of the rows `start` to `stop`."""
    for k in range(start, stop):
        for i in range(len(state.estimators)):
            outputs[k, i] = state.estimators[i].predictor.simulate(state.window, k)
            state.window.write_output(i, k, outputs[k, i], 0.0)


@jit.kernel
def replay_window(
    state: PredictionErrorState, start: int, stop: int, horizon: int, results: Any, outputs: Matrix
) -> None:
    """Filter the rows `start` to `stop`, and simulate the remaining ones into `outputs`.

    With a positive `horizon`, `outputs` gets the predictions from that many rows before instead.
    """
    estimators, window, row_count = state.estimators, state.window, len(outputs)
    means = allocate_matrix(len(estimators), len(estimators[0].predictor.mean))
    for i in range(len(estimators)):
        estimators[i].predictor.prepare_simulation()
    for k in range(start, stop):
        if 0 < horizon <= row_count - k:
            for i in range(len(estimators)):
                copy_into(means[i], estimators[i].predictor.mean, means.shape[1])
            # The filter has not reached these rows of the results, so they serve as a buffer.
            simulate_rows(state, k, k + horizon, results[PREDICTION])
            copy_into(outputs[k + horizon - 1], results[PREDICTION][k + horizon - 1], len(means))
            for i in range(len(estimators)):
                copy_into(estimators[i].predictor.mean, means[i], means.shape[1])
        for i in range(len(estimators)):
            filter_row(estimators[i].predictor, window, i, k, results)
    simulate_rows(state, stop, row_count, outputs)


def _replay_rows(
    memory: Vector, start: int, stop: int, horizon: int, results: Any, outputs: Matrix
) -> None:
    replay_window(view_layout(_STATE_TYPE, memory), start, stop, horizon, results, outputs)


@functools.cache
def get_replay_function() -> Callable[..., Any]:
    """Return `replay_window` compiled. It takes `state.memory` first."""
    arguments = jit.VECTOR, jit.INTEGER, jit.INTEGER, jit.INTEGER, jit.TABLE, jit.MATRIX
    return jit.compile_entry(_replay_rows, *arguments)


def _find_suspects(readings: Vector) -> Vector:
    return screen_readings(readings, 0, 0).is_suspect


@functools.cache
def get_screen_function() -> Callable[..., Any]:
    return jit.compile_entry(_find_suspects, jit.VECTOR)


def find_suspects(outputs: Matrix) -> NDArray[np.bool_]:
    """Return whether each reading is far from its neighbors in the same column."""
    return np.column_stack([get_screen_function()(line.copy()) for line in outputs.T]) > 0.0
