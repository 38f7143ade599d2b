"""Conversion of timestamps to floats, relative to an epoch so that no precision is lost."""

import datetime
import enum
import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfit.base.conversion import Array, as_signal

_NOT_A_TIME = np.iinfo(np.int64).min
# Derived: float64 represents every integer up to this exactly.
_MAX_EXACT_INTEGER = 2**53
_UNIX_EPOCH = datetime.datetime(1970, 1, 1)


class TimeKind(enum.IntEnum):
    UNKNOWN = 0
    NUMBERS = 1
    DATETIMES = 2


class Clock(NamedTuple):
    """The time kind and the epoch of a stream, both set by its first timestamp."""

    kind: int = TimeKind.UNKNOWN
    epoch: int = 0


def as_times(times: Any, length: int, clock: Clock) -> tuple[Array, Clock]:
    """Convert numbers, datetimes or durations to floats since the epoch. A missing time is NaN."""
    if times is None:
        return np.full(length, math.nan), clock
    timestamps = read_timestamps(times, length)
    if timestamps.is_present.any():
        epoch = int(timestamps.get_epoch(timestamps.is_present.argmax()))
        clock = reconcile_clock(clock, timestamps.kind, epoch)
    return timestamps.subtract_epoch(clock.epoch), clock


class Timestamps(NamedTuple):
    """Times before the epoch is subtracted: integers, nanoseconds or floats."""

    values: NDArray[Any]
    kind: TimeKind
    is_present: NDArray[np.bool_]

    def get_epoch(self, rows: Any) -> NDArray[np.int64]:
        """Return the epoch of a stream whose first timestamp is at each index in `rows`."""
        first = self.values[rows]
        if self.values.dtype.kind == "f":
            return np.zeros_like(first, np.int64)
        return np.where(np.abs(first) > _MAX_EXACT_INTEGER, first, 0)

    def subtract_epoch(self, epoch: Any) -> Array:
        return np.where(self.is_present, self.values - epoch, math.nan)


def read_timestamps(times: Any, length: int) -> Timestamps:
    if getattr(getattr(times, "dtype", None), "tz", None) is not None:
        times = times.to_numpy("datetime64[ns]")
    array = np.asarray(times)
    if array.ndim != 1 or len(array) != length:
        raise ValueError(f"t must have one time for each of {length} rows, not shape {array.shape}")
    ticks, kind = _convert_to_ticks(array)
    if ticks is None:
        floats = as_signal(times, "t")
        return Timestamps(floats, kind, np.isfinite(floats))
    return Timestamps(ticks, kind, ticks != _NOT_A_TIME)


def reconcile_clock(clock: Clock, kind: TimeKind, epoch: int) -> Clock:
    if clock.kind not in (TimeKind.UNKNOWN, kind):
        earlier = TimeKind(clock.kind).name.lower()
        raise TypeError(f"t has {kind.name.lower()}, but the earlier times were {earlier}")
    return clock if clock.kind else Clock(kind, epoch)


def _convert_to_ticks(array: NDArray[Any]) -> tuple[NDArray[np.int64] | None, TimeKind]:
    """Return integers or nanoseconds, or `None` for other numbers, and the time kind."""
    if array.dtype.kind in "mM":
        return array.astype(f"{array.dtype.kind}8[ns]").view(np.int64), TimeKind.DATETIMES
    if array.dtype.kind in "iu":
        return array.astype(np.int64), TimeKind.NUMBERS
    if array.dtype.kind in "US":
        raise TypeError("t must hold numbers or datetimes, not text")
    if array.dtype.kind == "O":
        present_times = [time for time in array if time is not None]
        if present_times and all(isinstance(time, numbers.Integral) for time in present_times):
            return np.array([_NOT_A_TIME if t is None else t for t in array]), TimeKind.NUMBERS
        if any(
            isinstance(t, datetime.date | datetime.timedelta | np.datetime64) for t in present_times
        ):
            return np.array(
                [_convert_to_nanoseconds(time) for time in array], np.int64
            ), TimeKind.DATETIMES
    return None, TimeKind.NUMBERS


def _convert_to_nanoseconds(time: Any) -> int:
    if time is None or time != time:
        return _NOT_A_TIME
    if hasattr(time, "to_numpy"):
        # pandas' scalars have nanoseconds, which Python's do not.
        time = time.to_numpy()
    elif isinstance(time, datetime.datetime):
        time = time.replace(tzinfo=None) - _UNIX_EPOCH - (time.utcoffset() or datetime.timedelta())
    if isinstance(time, datetime.timedelta | np.timedelta64):
        return int(np.timedelta64(time, "ns").astype(np.int64))
    if isinstance(time, datetime.date | np.datetime64):
        return int(np.array(time, "datetime64[ns]").astype(np.int64))
    raise TypeError(f"t mixes datetimes with {type(time).__name__} ({time!r:.40})")
