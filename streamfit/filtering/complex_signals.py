"""Conversion between complex signals and the pairs of real columns that a state processes."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.base.conversion import Array, Table
from streamfit.base.result import Result
from streamfit.runtime.state import ERROR, PREDICTION

# A complex channel is stored as the two features (name, part). These strings are permanent.
_PARTS = "complex.real", "complex.imag"


class ComplexResult(Result):
    """A `Result` with a complex `prediction` and `error`. `spread` is that of the magnitude."""

    __module__ = "streamfit"
    __slots__ = ()

    def _get_column(self, index: int) -> NDArray[Any]:
        parts: Array = self._table[index]
        return parts.view(np.complex128)[:, 0] if index in (PREDICTION, ERROR) else parts[:, 0]


def is_complex(values: Any) -> bool:
    try:
        return bool(np.iscomplexobj(values))
    except ValueError:
        # The conversion to a real table names the ragged input.
        return False


def name_parts(channels: Iterable[Hashable]) -> tuple[Hashable, ...]:
    return tuple((channel, part) for channel in channels for part in _PARTS)


def has_complex_channels(names: tuple[Hashable, ...]) -> bool:
    return bool(names) and isinstance(names[0], tuple) and names[0][-1:] == _PARTS[:1]


def split_signals(u: Any, d: Any, known_names: tuple[Any, ...]) -> tuple[Table, Array]:
    """Return `u` and `d` with two columns for each signal. An array takes `known_names`."""
    references, desired = _split_parts(u, "u"), _split_parts(d, "d")
    if desired.shape[1] != len(_PARTS):
        raise ValueError(f"d must have one value a row, but its shape is {np.shape(d)}")
    if len(desired) != len(references):
        raise ValueError(f"d has {len(desired)} values for {len(references)} rows")
    channel_count, known_channels = references.shape[1] // 2, [name[0] for name in known_names[::2]]
    if known_channels and channel_count != len(known_channels):
        raise ValueError(
            f"u has {channel_count} channels, but the filter has {len(known_channels)}"
        )
    channels = getattr(u, "columns", known_channels or range(channel_count))
    return Table(references, name_parts(channels), None), desired


def _split_parts(values: Any, label: str) -> Array:
    try:
        array = np.ma.filled(np.asanyarray(values).astype(np.complex128), np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{label} must hold complex numbers: {error}") from None
    if array.ndim not in (1, 2):
        raise ValueError(f"{label} must have rows and columns, but its shape is {array.shape}")
    return np.ascontiguousarray(array if array.ndim == 2 else array[:, None]).view(np.float64)
