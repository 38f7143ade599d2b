"""Upgrades of ARX and NARX.

In format 1 the default model nested a `RobustRLS`. It now has a prediction-error state, whose
coefficients are that regressor's and whose prior is that regressor's scatter matrix.
"""

import collections
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.checkpoint.migrations.operations import RecordEditor

type Array = NDArray[Any]

# Numerical safeguard: the share of the diagonal that is added to invert a singular matrix.
_DAMPING = 1e-10


def upgrade_arx(record: RecordEditor) -> None:
    if not record.is_expected("estimators"):
        return
    record.add("estimators")
    record.add("window")
    for state in range(len(record["na"])):
        if record["n_seen"][state]:
            _convert_state(record, state)
    for path in "learners", "output_histories", "input_history", "na", "terms", "excluded_rows":
        record.drop(path)


def _read_lags(values: Array, head: int, count: int) -> Array:
    """Return the last `count` values of a delay line, newest first."""
    return np.asarray(values[head + np.minimum(np.arange(count), len(values) // 2 - 1)])


def _convert_state(record: RecordEditor, state: int) -> None:
    na, max_lag = int(record["na"][state]), int(record["window.max_lag"][state])
    inputs, outputs = record.select("input_history"), record.select("output_histories")
    length = max(na, max_lag, 1)
    input_lags = [
        _read_lags(values, inputs["lines.head"][state], length)
        for values in inputs["lines.values"][state]
    ]
    output_lags = [
        _read_lags(values[version], head, length)
        for values, version, head in zip(
            *(outputs[key][state] for key in ("lines.values", "version", "lines.head")), strict=True
        )
    ]
    for line, lags in zip(record["window.values"][state], input_lags + output_lags, strict=False):
        line[:max_lag] = lags[:max_lag][::-1]
    record["window.count"][state], record["window.reading_counts"][state] = max_lag, 1.0
    # The signal of each lag, numbered as in the window: the inputs, and then the outputs.
    counts = inputs["nb"][state].astype(int)
    signals = np.append(
        len(counts) + np.arange(len(output_lags)).repeat(na), np.arange(len(counts)).repeat(counts)
    )
    products: list[tuple[int, ...]] = []
    terms = record.select("terms")
    for parent, lag in zip(terms["parents"][state], terms["variables"][state], strict=True):
        products.append((*(products[int(parent)] if parent >= 0 else ()), int(lag)))
    for output, lags in enumerate(output_lags):
        index, predictor = (state, output), record.select("estimators.predictor")
        predictor["accepted_reading"][index] = lags[0]
        if record["learners.n_seen"][index]:
            _convert_fit(record, index, products, signals, len(counts) + output)
            predictor["mean"][index][:na] = lags[:na] - predictor["fit.output_origin"][index]


def _build_centering_matrix(
    old_terms: list[tuple[int, ...]], new_terms: list[tuple[int, ...]], origins: Array
) -> Array:
    """Return M such that the new terms, of the lags less `origins`, are M × the old ones."""
    columns = {term: column for column, term in enumerate(old_terms)}
    matrix = np.zeros((len(new_terms), len(old_terms)))
    for row, term in enumerate(new_terms):
        for is_kept in itertools.product((True, False), repeat=len(term)):
            dropped = [lag for lag, keep in zip(term, is_kept, strict=True) if not keep]
            column = columns[tuple(itertools.compress(term, is_kept))]
            matrix[row, column] += np.prod(-origins[dropped])
    return matrix


def _convert_fit(
    record: RecordEditor,
    index: tuple[int, int],
    products: list[tuple[int, ...]],
    signals: Array,
    own_signal: int,
) -> None:
    tracker, estimator = record.select("learners.tracker"), record.select("estimators")
    fit, centers = estimator.select("predictor.fit"), tracker["statistics.center"][index]
    origins: dict[int, float] = collections.defaultdict(float)
    origins |= {signal: centers[products.index((lag,))] for lag, signal in enumerate(signals)}
    origins[own_signal] = centers[-1]
    lags = sorted(range(len(signals)), key=lambda lag: signals[lag] != own_signal)
    new_terms = [*((lag,) for lag in lags), (), *(term for term in products if len(term) > 1)]
    matrix = _build_centering_matrix(
        [(), *products], new_terms, np.array([origins[signal] for signal in signals])
    )
    # The regressor's own vector is (1, terms − origin, output − origin).
    origin, plane = tracker["fit.origin"][index], tracker["fit.plane"][index]
    matrix[:, 0] += matrix[:, 1:] @ origin[:-1]
    weights = -plane[:-1]
    weights[0] += origin[-1] - centers[-1]
    factor = matrix @ np.linalg.inv(tracker["fit.factor.rows"][index][:-1, :-1])
    information = factor * tracker["fit.factor.pivots"][index][:-1] @ factor.T
    scales = np.where(np.diag(information) > 0.0, np.diag(information), np.inf) ** -0.5
    scaled = information * np.outer(scales, scales) + _DAMPING * np.eye(len(scales))
    estimator["inverse"][index] = np.linalg.inv(scaled) * np.outer(scales, scales)
    estimator["prior.gram"][index][:-1, :-1] = information
    estimator["prior.center"][index] = fit["coefficients"][index] = np.linalg.solve(
        matrix.T, weights
    )
    row_count = max(tracker["fit.count"][index], 1.0)
    estimator["row_count"][index] = estimator["prior.row_count"][index] = row_count
    estimator["is_fitted"][index] = fit["is_selected"][index] = 1
    fit["origins"][index] = [origins[signal] for signal in range(fit["origins"].shape[-1])]
    fit["output_origin"][index] = centers[-1]
    fit["mean_weight"][index] = tracker["fit.weight_sum"][index] / row_count or 1.0
    fit["noise_sd"][index] = np.sqrt(record["learners.noise.variance"][index])
    fit["output_sd"][index] = fit["step_sd"][index] = np.sqrt(
        tracker["statistics.variance"][index][-1]
    )
    estimator["prior.output_sd"][index] = fit["output_sd"][index]


UPGRADES = {"arx": upgrade_arx}
