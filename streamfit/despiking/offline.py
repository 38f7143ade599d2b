"""Despiking of a whole array, with look-ahead."""

import math
from typing import Any

import numpy as np

from streamfit.base.conversion import Array, as_table
from streamfit.base.timestamps import Clock, as_times
from streamfit.despiking.despiker import Despiked, Despiker
from streamfit.despiking.kernels.channel import get_max_run_length
from streamfit.despiking.kernels.jump_histogram import MEMORY_SAMPLES
from streamfit.despiking.kernels.startup import STARTUP_SAMPLES
from streamfit.runtime.state import (
    ERROR,
    FLAGS,
    MAX_READING,
    OUTLIER,
    PREDICTION,
    RESULT_COUNT,
    SKIPPED,
    SPREAD,
)

# The length of the reversed pass that classifies the first samples. It exceeds the forecast's
# memory several times.
_REVERSED_SAMPLES = 256


def despike(
    values: Any, t: Any = None, *, threshold: float = 4.0, width: int | None = None
) -> Despiked:
    """Replace the spikes and gaps of a whole recording. The result lines up with the input.

    Each sample is classified with the samples after it, so steps and peaks are preserved. A
    replaced sample is interpolated linearly, or at an end it takes the nearest accepted value.

    Parameters
    ----------
    values
        A signal, or an array or frame with a signal in each column.
    t
        The time of each sample, as numbers or datetimes, if they are not evenly spaced.
    threshold, width
        As for `Despiker`.

    Examples
    --------
    >>> import streamfit
    >>> cleaned = streamfit.despike([85.0, 20.1, 20.0, 20.2, None, 20.0, 20.1, 0.0])
    >>> cleaned.outlier.nonzero()[0].tolist()
    [0, 4, 7]
    >>> cleaned.value.round(1).tolist()
    [20.1, 20.1, 20.0, 20.2, 20.1, 20.0, 20.1, 20.1]

    """
    prototype = Despiker(threshold=threshold, width=width)
    prototype = prototype.clone({"delay": max(get_max_run_length(width), STARTUP_SAMPLES)})
    signals = as_table(values, "values").values
    if not signals.shape[1]:
        raise ValueError("values must have at least one column")
    times = _build_time_axis(as_times(t, len(signals), Clock())[0])
    table = np.empty((RESULT_COUNT, *signals.shape))
    for column, signal in enumerate(signals.T):
        table[:, :, column] = _despike_signal(prototype, signal, times)
    return Despiked(table)


def _build_time_axis(timestamps: Array) -> Array:
    """Return increasing times. A missing, repeated or earlier one counts as the median interval."""
    intervals = np.diff(timestamps, prepend=math.nan)
    is_valid = (intervals > 0.0) & (intervals <= MAX_READING)
    unit = np.median(intervals[is_valid]) if is_valid.any() else 1.0
    return np.cumsum(np.where(is_valid, intervals / unit, 1.0))


def _despike_signal(prototype: Despiker, signal: Array, times: Array) -> Array:
    """Return the result columns of one signal."""
    table = np.empty((RESULT_COUNT, len(signal)))
    table[PREDICTION], table[SPREAD], table[FLAGS] = math.nan, math.inf, OUTLIER | SKIPPED
    # Gaps are removed, so that they do not use up the look-ahead.
    present = np.flatnonzero(np.abs(signal) <= MAX_READING)
    if len(present):
        table[:, present] = _classify_samples(prototype, signal[present], times[present])
    is_replaced = table[FLAGS].astype(int) & OUTLIER > 0
    if not is_replaced.all():
        interpolated = np.interp(times[is_replaced], times[~is_replaced], signal[~is_replaced])
        table[PREDICTION, is_replaced] = interpolated
    table[ERROR] = signal - table[PREDICTION]
    return table


def _classify_samples(prototype: Despiker, signal: Array, times: Array) -> Array:
    """Learn what recurs in a first pass, and classify in a second.

    The first samples have no past, so a third pass classifies them in reversed time.
    """
    trained = prototype.clone()
    trained.process(signal[:MEMORY_SAMPLES], times[:MEMORY_SAMPLES])
    table = _run_pass(trained, signal, times)
    if len(signal) >= 2 * STARTUP_SAMPLES:
        start = slice(_REVERSED_SAMPLES, None, -1)
        reversed_table = _run_pass(trained, signal[start], -times[start])
        table[:, :STARTUP_SAMPLES] = reversed_table[:, ::-1][:, :STARTUP_SAMPLES]
    return table


def _run_pass(trained: Despiker, signal: Array, times: Array) -> Array:
    """Return the aligned results of a new despiker with the recurrence statistics of `trained`."""
    despiker = trained.clone()
    # The first sample names the signal, which creates the state that is kept.
    first = despiker.process(signal[:1], times[:1])
    channel, trained_channel = despiker._state.channels[0], trained._state.channels[0]
    channel.jumps.memory[:] = trained_channel.jumps.memory
    channel.levels.memory[:] = trained_channel.levels.memory
    parts = first, despiker.process(signal[1:], times[1:]), despiker.flush()
    return np.hstack([part._table[:, :, 0] for part in parts])[:, despiker.delay :]
