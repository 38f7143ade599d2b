"""A batch fit of a first-order plant with dead time, for tuning a controller."""

import dataclasses
import math
from typing import Any

import numpy as np
lazy from scipy import ndimage, optimize, signal

from streamfit.base.conversion import Array, as_signal
from streamfit.identification.input_spikes import list_input_hypotheses
from streamfit.identification.kernels.prediction_error.replay import find_suspects
from streamfit.identification.signals import fill_forward
from streamfit.identification.uncertainty import Evaluation
from streamfit.numerics.order_statistics import MAD_TO_SD
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.state import MAX_READING
from streamfit.validation import check_positive

_MIN_SAMPLES = 20
# The grid of the first search has this many time constants, between these numbers of samples and
# of record lengths.
_GRID_SIZE = 40
_MIN_TIME_CONSTANT_SAMPLES = 0.05
_MAX_TIME_CONSTANT_RECORDS = 10.0
# The rounds of fitting and of marking the spikes again.
_ROUND_COUNT = 3
# An error is a spike only if it also differs this much from its neighbors', as a share of itself.
_MIN_ISOLATION_RATIO = 0.5
_NEIGHBOR_SAMPLES = 41
# The gain must exceed its standard error by this factor.
_MIN_SIGNIFICANCE = 5.0
# Numerical safeguard: errors below this share of the output's SD are rounding.
_MIN_RELATIVE_SD = 1e-7


@dataclasses.dataclass(frozen=True)
class FOPDTFit:
    """The plant `gain` · exp(−`dead_time` s) / (`time_constant` s + 1), in the unit of `dt`."""

    __module__ = "streamfit"

    gain: float
    time_constant: float
    dead_time: float
    # By the names of the three fields above.
    standard_errors: dict[str, float]
    # The steady output is `offset` + `gain` u.
    offset: float
    # The SD of the errors, and 100 (1 − that / the output's SD). Spikes are excluded.
    scale: float
    fit: float
    dt: float

    def simulate(self, u: Any) -> Array:
        """Return the response to `u`, which is held between samples, from the steady state."""
        u = fill_forward(as_signal(u, "u")[:, None], "u")[:, 0]
        response = _compute_response(u, self.time_constant / self.dt, self.dead_time / self.dt)
        return np.asarray(self.offset + self.gain * (u[:1] + response))


def fit_fopdt(u: Any, y: Any, dt: float = 1.0) -> FOPDTFit:
    """Fit a gain, a time constant and a dead time to a record that starts in a steady state.

    It minimizes the free-run error without gaps, and without spikes in either signal.
    The input can be a step or any
    other signal, and is held between samples `dt` apart. The dead time can be a fraction of a
    sample, and excludes the one sample that the hold adds: it is `nk` − 1 for an `OE` model.
    Raises `ValueError` if the record does not determine the model.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> t = np.arange(600.0)
    >>> y = 20 + 3 * (1 - np.exp(-np.maximum(t - 112, 0) / 60))
    >>> y += np.random.default_rng(0).normal(0, 0.02, 600) + 9 * (t % 40 == 7)
    >>> plant = streamfit.fit_fopdt(t >= 100, y)
    >>> round(plant.gain, 1), round(plant.time_constant), round(plant.dead_time)
    (3.0, 60, 12)

    """
    dt, y = check_positive("dt", dt), as_signal(y, "y")
    inputs = fill_forward(as_signal(u, "u", len(y))[:, None], "u")
    is_used = (np.abs(y) <= MAX_READING) & ~find_suspects(y[:, None])[:, 0]
    _check_record(inputs[:, 0], y[is_used])
    hypotheses = [line for line in list_input_hypotheses(inputs) if np.ptp(line[:-1])]
    fit = min((_fit_record(u[:, 0], y, is_used, dt) for u in hypotheses), key=lambda f: f.scale)
    if not abs(fit.gain) > _MIN_SIGNIFICANCE * fit.standard_errors["gain"]:
        raise ValueError(
            "the model is not identifiable: y has no significant response to u, or the record ends "
            "long before it settles"
        )
    return fit


def _fit_record(u: Array, y: Array, is_used: Any, dt: float) -> FOPDTFit:
    is_present = np.abs(y) <= MAX_READING
    center, sd = y[is_used].mean(), y[is_used].std()
    y, unit = np.where(is_present, (y - center) / sd, 0.0), np.ptp(u)
    parameters = _search_grid(u / unit, y, is_used)
    for _ in range(_ROUND_COUNT):
        solution = _minimize_errors(u / unit, y, is_used, parameters)
        parameters, residuals = solution.x, np.full(len(y), math.nan)
        residuals[is_used], gradients = solution.fun, np.zeros((len(parameters), len(y)))
        gradients[:, is_used] = solution.jac.T
        is_used = is_present & ~_find_spikes(y - _predict_outputs(u / unit, parameters), is_used)
    noise_sd = math.sqrt(np.nansum(residuals**2) / (len(solution.fun) - len(parameters)))
    evaluation = Evaluation(
        gradients, residuals, np.zeros((4, 4)), noise_sd, max(noise_sd, _MIN_RELATIVE_SD)
    )
    gain, time_constant, dead_time, level = parameters.tolist()
    errors = np.sqrt(np.diag(evaluation.compute_covariance()))[:3]
    names, units = ("gain", "time_constant", "dead_time"), (sd / unit, dt, dt)
    return FOPDTFit(
        gain=float(gain * sd / unit),
        time_constant=time_constant * dt,
        dead_time=dead_time * dt,
        standard_errors=dict(zip(names, (errors * units).tolist(), strict=True)),
        offset=float(center + sd * (level - gain * u[0] / unit)),
        scale=float(noise_sd * sd),
        fit=float(100.0 * (1.0 - noise_sd / y[is_used].std())),
        dt=dt,
    )


def _check_record(u: Array, readings: Array) -> None:
    if len(readings) < _MIN_SAMPLES:
        raise ValueError(
            f"too few samples: y has {len(readings)} valid, and {_MIN_SAMPLES} are needed"
        )
    if not np.ptp(u[:-1]):
        raise ValueError("u is constant: the record must include the samples before the step")
    if not np.ptp(readings):
        raise ValueError("y is constant, so it has no response to fit")


def _compute_response(u: Array, time_constant: float, dead_time: float) -> Array:
    """Return the exact response of unit gain to `u` − `u[0]`. Both times are in samples."""
    pole, whole_samples = math.exp(-1.0 / time_constant), int(dead_time)
    remainder = math.exp((dead_time - whole_samples - 1.0) / time_constant)
    response = signal.lfilter([0.0, 1.0 - remainder, remainder - pole], [1.0, -pole], u - u[:1])
    return np.append(np.zeros(whole_samples), response)[: len(u)]


def _predict_outputs(u: Array, parameters: Array) -> Array:
    gain, time_constant, dead_time, level = parameters
    return np.asarray(level + gain * _compute_response(u, time_constant, dead_time))


def _search_grid(u: Array, y: Array, is_used: Any) -> Array:
    """Return the least-squares parameters over a grid of time constants and every whole delay."""
    count, best_reduction, best = is_used.sum(), -1.0, np.zeros(4)
    mean, max_time_constant = y[is_used].mean(), _MAX_TIME_CONSTANT_RECORDS * len(y)

    def compute_correlation(weights: Array, values: Array) -> Array:
        return np.asarray(signal.correlate(weights, values)[len(y) - 1 :])

    for time_constant in np.geomspace(
        2 * _MIN_TIME_CONSTANT_SAMPLES, max_time_constant / 2, _GRID_SIZE
    ):
        response = _compute_response(u, time_constant, 0.0)
        totals, squares = (
            compute_correlation(1.0 * is_used, values) for values in (response, response**2)
        )
        variations = np.maximum(squares - totals**2 / count, 1e-9 * squares.max())
        products = compute_correlation(is_used * (y - mean), response)
        delay = int(np.argmax(products**2 / variations))
        if (reduction := products[delay] ** 2 / variations[delay]) > best_reduction:
            gain, best_reduction = products[delay] / variations[delay], reduction
            best = np.array([gain, time_constant, delay + 0.1, mean - gain * totals[delay] / count])
    return best


def _minimize_errors(u: Array, y: Array, is_used: Any, start: Array) -> Any:
    lower = -math.inf, _MIN_TIME_CONSTANT_SAMPLES, 0.0, -math.inf
    upper = math.inf, _MAX_TIME_CONSTANT_RECORDS * len(y), len(y), math.inf
    return optimize.least_squares(
        lambda parameters: (_predict_outputs(u, parameters) - y)[is_used],
        start,
        bounds=(lower, upper),
        x_scale="jac",
    )


def _find_spikes(errors: Array, is_used: Any) -> Any:
    """Mark the large errors that their neighbors do not share, as they do an error of the model."""
    sd = max(MAD_TO_SD * float(np.median(np.abs(errors[is_used]))), _MIN_RELATIVE_SD)
    rows = np.arange(len(errors))
    trend = ndimage.median_filter(
        np.interp(rows, rows[is_used], errors[is_used]), _NEIGHBOR_SAMPLES
    )
    is_isolated = np.abs(errors - trend) > _MIN_ISOLATION_RATIO * np.abs(errors)
    return is_isolated & (np.abs(errors) > OUTLIER_THRESHOLD_SD * sd)
