"""Estimates of each input's delay, which need no model orders."""

from collections.abc import Sequence

import numpy as np
lazy from scipy import signal

from streamfit.base.conversion import Array

# Delays up to this share of the record are searched, and up to this many samples.
_MAX_DELAY_SHARE = 1 / 3
_MAX_DELAY_SAMPLES = 2000
# The poles of the low-pass filters that the regression is repeated with. Sensor noise on a slow
# plant hides the delay from an unfiltered one.
_PREFILTER_POLES = (0.0, 0.8, 0.97)
# The lags of each output in that regression, which has one of each input.
_OUTPUT_LAG_COUNT = 2
# The rounds of the search over one input at a time.
_ROUND_COUNT = 2


def estimate_delays(
    inputs: Array, outputs: Array, choices: Sequence[int] | None
) -> list[tuple[int, ...]]:
    """Return a few likely tuples of delays, for outputs whose spikes are NaN.

    Each minimizes the error of a low-order ARX regression over all delays, for one prefilter.
    """
    if not inputs.shape[1]:
        return [()]
    max_delay = min(int(_MAX_DELAY_SHARE * len(inputs)), _MAX_DELAY_SAMPLES)
    delays = np.array(choices or range(max_delay + 1))
    rows = np.arange(len(outputs))
    outputs = np.column_stack(
        [np.interp(rows, rows[np.isfinite(y)], y[np.isfinite(y)]) for y in outputs.T]
    )
    estimates = {(int(delays[min(1, len(delays) - 1)]),) * inputs.shape[1]: None}
    for pole in _PREFILTER_POLES:
        u, y = (signal.lfilter([1.0], [1.0, -pole], x - x[0], axis=0) for x in (inputs, outputs))
        estimates[_search_delays(u, y, delays)] = None
    return list(estimates)


def _delay_signal(values: Array, delay: int) -> Array:
    return np.append(np.zeros(delay), values)[: len(values)]


def _search_delays(inputs: Array, outputs: Array, delays: Array) -> tuple[int, ...]:
    """Minimize the product of the outputs' residual variances, over one delay at a time."""
    lags = [_delay_signal(y, lag + 1) for y in outputs.T for lag in range(_OUTPUT_LAG_COUNT)]
    best: dict[int, int] = {}
    for j in list(range(inputs.shape[1])) * (_ROUND_COUNT if inputs.shape[1] > 1 else 1):
        others = [_delay_signal(inputs[:, i], delay) for i, delay in best.items() if i != j]
        basis = np.linalg.qr(np.column_stack([np.ones(len(inputs)), *lags, *others]))[0]
        residuals = outputs - basis @ (basis.T @ outputs)
        # The products of the input at every delay with the residuals and with the basis.
        u, max_delay = inputs[:, j], int(delays.max())
        lines = np.pad(np.hstack([residuals, basis]), ((0, max_delay), (0, 0)))
        products = signal.fftconvolve(lines, u[::-1, None], "valid", axes=0)[delays]
        products, projections = np.split(products, [outputs.shape[1]], axis=1)
        energies = np.append(0.0, np.cumsum(u * u))[np.maximum(len(u) - delays, 0)]
        energies = np.maximum(energies - np.sum(projections**2, axis=1), 1e-9 * energies.max())
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(products**2 / energies[:, None] / np.sum(residuals**2, axis=0))
        best[j] = int(delays[np.argmin(np.prod(1.0 - shares, axis=1))])
    return tuple(best[j] for j in range(inputs.shape[1]))
