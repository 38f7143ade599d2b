"""Validation of keys, and their encoding as consecutive integers."""

import collections
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfit.fleet.kernels import get_row_encoder
from streamfit.runtime.layout import Indices

type Key = str | int

# Derived from the significand's width: from here on, two integers can round to the same float.
_MAX_EXACT_FLOAT64 = 2**53
_MAX_EXACT_FLOAT32 = 2**24


def convert_key(key: Any) -> Key:
    if type(key) is str or type(key) is int:
        return key
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, numbers.Integral | np.bool_) and not isinstance(key, np.timedelta64):
        return int(key)
    # A frame's integer column often arrives as floats.
    max_exact = _MAX_EXACT_FLOAT32 if isinstance(key, np.float32) else _MAX_EXACT_FLOAT64
    if isinstance(key, float | np.float32) and key.is_integer() and abs(float(key)) < max_exact:
        return int(key)
    raise TypeError(f"a key must be a string or an integer, not {type(key).__name__} ({key!r:.40})")


def encode_keys(keys: Any, row_count: int) -> tuple[list[Key], Indices]:
    """Return the distinct keys in order of appearance, and each row's index into them."""
    if isinstance(keys, str | bytes) or not hasattr(keys, "__len__"):
        raise TypeError(f"keys must be a sequence with a key for each row, not {keys!r:.40}")
    if not isinstance(keys, Sequence):
        keys = _convert_to_vector(keys)
    if len(keys) != row_count:
        raise ValueError(f"keys has {len(keys)} values for {row_count} rows")
    if isinstance(keys, np.ndarray) and keys.dtype.kind in "iuU" and row_count:
        return _encode_array(keys)
    key_codes: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(key_codes.__getitem__, keys), np.int64, row_count)
    distinct_keys = list(key_codes)
    if not {str, int}.issuperset(map(type, distinct_keys)):
        distinct_keys = list(map(convert_key, distinct_keys))
    return distinct_keys, codes


def _convert_to_vector(keys: Any) -> Any:
    if isinstance(keys, np.ma.MaskedArray) and np.ma.getmaskarray(keys).any():
        raise TypeError("a key must be a string or an integer, and some are masked")
    array = np.asarray(keys)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"keys must have one value per row, but its shape is {array.shape}")
    return array


def _encode_array(keys: Any) -> tuple[list[Key], Indices]:
    keys = np.require(keys, np.int32 if keys.itemsize < 4 else None, ["C", "A"])
    codes, first_rows = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    count = get_row_encoder()(keys.view(np.uint32).reshape(len(keys), -1), codes, first_rows)
    return keys[first_rows[:count]].tolist(), codes
