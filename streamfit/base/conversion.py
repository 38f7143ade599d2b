"""Conversion of numbers, arrays and frames to float64, with NaN for a missing reading."""

import decimal
import math
import numbers
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray
lazy import narwhals.stable.v2 as nw
lazy import pyarrow as pa

Array = NDArray[np.float64]

MAX_SAMPLE_WEIGHT = 1e30
# The drivers give every row the weight 1 for this value.
UNIT_WEIGHTS = np.empty(0)

_FLOAT_DTYPE = np.dtype(np.float64)
_REAL_KINDS = "biuf"


def as_number(value: Any, label: str) -> float:
    """Convert one reading. `label` names it in an error message."""
    if isinstance(value, numbers.Real | decimal.Decimal | np.bool_) and not isinstance(
        value, np.timedelta64
    ):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    # pandas' NA is recognized by name, so that pandas need not be imported.
    if value is None or value is np.ma.masked or type(value).__name__ == "NAType":
        return math.nan
    raise TypeError(f"{label} must be a real number, not {type(value).__name__} ({value!r:.40})")


def is_float_array(values: Any) -> TypeGuard[Array]:
    """Return whether `values` is a plain, aligned float64 array, which needs no conversion."""
    return type(values) is np.ndarray and values.dtype is _FLOAT_DTYPE and values.flags.aligned


def as_array(values: Any, label: str) -> Array:
    """Convert to an aligned float64 array of any shape. Such an array is not copied."""
    if is_float_array(values):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), math.nan, as_array(values.data, label))
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of {label} differ in length") from None
    if array.dtype.kind in _REAL_KINDS:
        return np.require(array, _FLOAT_DTYPE, "A")
    if isinstance(values, list | tuple):
        # One string makes NumPy convert all entries, and the error would name the wrong column.
        array = np.asarray(values, dtype=object)
    numeric = np.empty(array.shape)
    for index, value in np.ndenumerate(array):
        column = f"column {index[1]} of {label}" if array.ndim == 2 else label
        numeric[index] = as_number(value, column)
    return numeric


def as_signal(values: Any, label: str, length: int | None = None) -> Array:
    """Convert a sequence, a series or a single column to a vector."""
    array = as_array(values, label)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{label} must have one value a row, but its shape is {array.shape}")
    if length is not None and len(array) != length:
        raise ValueError(f"{label} has {len(array)} values for {length} rows")
    return array


def as_weights(weights: Any, length: int) -> Array:
    """Convert one sample weight, or one for each row, to a validated vector."""
    array = as_array(weights, "w")
    array = np.full(length, array) if array.ndim == 0 else as_signal(array, "w", length)
    if not ((array >= 0.0) & (array <= MAX_SAMPLE_WEIGHT)).all():
        raise ValueError(f"sample weights w must be from 0 up to {MAX_SAMPLE_WEIGHT:g}")
    return array


class Table(NamedTuple):
    """The result of `as_table`."""

    values: Array
    # An array's columns have no names.
    names: tuple[Hashable, ...] | None
    # The narwhals frame, or `None` for an array.
    frame: Any

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)


def as_table(table: Any, label: str = "X") -> Table:
    """Convert a frame or an array to a matrix of samples. A vector becomes one column."""
    if isinstance(table, Table):
        return table
    if not isinstance(table, np.ndarray | list | tuple):
        if isinstance(table, Mapping):
            raise TypeError(f"{label} must be a frame or an array; a dict is for the _one methods")
        # narwhals takes Arrow tables only. The class name is tested to avoid importing pyarrow.
        if type(table).__name__ == "RecordBatch":
            table = pa.table(table)
        frame = nw.from_native(table, pass_through=True, allow_series=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError(f"{label} is a lazy frame: collect it first")
        if isinstance(frame, nw.DataFrame):
            return Table(_convert_frame(frame), tuple(frame.columns), frame)
    values = as_array(table, label)
    if values.ndim not in (1, 2):
        raise ValueError(f"{label} must have rows and columns, but its shape is {values.shape}")
    return Table(values if values.ndim == 2 else values[:, None], None, None)


def _convert_frame(frame: Any) -> Array:
    if not frame.columns:
        return np.empty((len(frame), 0))
    if all(dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.dtypes()):
        values = frame.to_numpy()
        if values.dtype.kind in _REAL_KINDS:
            return as_array(values, "X")
    columns = [
        as_array(column.to_numpy(), f"feature {column.name!r}") for column in frame.iter_columns()
    ]
    return np.array(columns).T


def wrap_like(table: Table, values: Array) -> Any:
    """Return a vector as a series, or a matrix as a frame, in the library that `table` is from."""
    if table.frame is None:
        return values

    backend, index = table.frame.implementation, nw.maybe_get_index(table.frame)
    if values.ndim == 1:
        native = nw.new_series("prediction", values, backend=backend).to_native()
    else:
        columns = dict(zip(table.frame.columns, values.T, strict=True))
        native = nw.from_dict(columns, backend=backend).to_native()
    return native if index is None else native.set_axis(index)
