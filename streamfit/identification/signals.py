"""The names of a plant's inputs and outputs, and conversion of data to their order.

A model's `Features` name each signal as `("u", name)` or `("y", name)`, with the inputs first.
"""

import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamfit.base.batches import Batch, ColumnMap, invert_target_sources
from streamfit.base.conversion import Array, Table, as_array, as_table
from streamfit.base.features import Features, convert_sample
from streamfit.runtime.state import MAX_READING


class Signals(NamedTuple):
    inputs: Features
    outputs: Features

    def to_features(self) -> Features:
        sides = ("u", self.inputs), ("y", self.outputs)
        return Features(
            [(side, name) for side, part in sides for name in part.names],
            [(side, name) for side, part in sides for name in part.columns],
        )

    def add_signals(self, u: Table, y: Table) -> Signals:
        """Return these signals with any new inputs. The first data determine the outputs."""
        if self.outputs.names:
            return Signals(self.inputs.add_names(u.names or ()), self.outputs)
        if not y.values.shape[1]:
            raise ValueError("y must have at least one column")
        return Signals(
            Features().add_names(_get_signal_names(u, "u")),
            Features().add_names(_get_signal_names(y, "y")),
        )

    def arrange_inputs(self, u: Table) -> Array:
        """Return `u` in the order of the state. An input absent from a dict or frame is 0."""
        return _arrange_columns(self.inputs, u, "u", 0.0)

    def arrange_outputs(self, y: Table) -> Array:
        """Return `y` in the order of the state. An output absent from a dict or frame is NaN."""
        if unknown := [name for name in y.names or () if name not in self.outputs.names]:
            raise ValueError(f"y has {unknown[0]!r}, but the outputs are {self.outputs.names}")
        return _arrange_columns(self.outputs, y, "y", np.nan)


@functools.lru_cache(maxsize=256)
def split_signals(features: Features) -> Signals:
    def select_signals(expected_tag: str) -> Features:
        tagged: Any = features.names, features.columns
        return Features(*([name for tag, name in names if tag == expected_tag] for names in tagged))

    return Signals(select_signals("u"), select_signals("y"))


def get_given_order(features: Features) -> list[int]:
    """Return each signal's index in the state, in the order that they were first given."""
    return [features.columns.index(name) for name in features.names]


def _get_signal_names(table: Table, prefix: str) -> tuple[Hashable, ...]:
    if table.names is not None:
        return table.names
    column_count = table.values.shape[1]
    return (
        (prefix,) if column_count == 1 else tuple(f"{prefix}{j + 1}" for j in range(column_count))
    )


def _arrange_columns(signals: Features, table: Table, parameter: str, fill_value: float) -> Array:
    values = table.values
    if table.names is None and values.shape[1] != len(signals):
        raise ValueError(
            f"{parameter} has {values.shape[1]} columns, but the model has {len(signals)}: "
            f"{list(signals.names)!r:.200}"
        )
    sources = signals.find_source_columns(table)
    if sources.tolist() == list(range(values.shape[1])):
        return values
    return np.column_stack([values, np.full(len(values), fill_value)])[:, sources]


def convert_block(data: Any, parameter: str, row_count: int = 0) -> Table:
    """Convert many samples. `None` becomes `row_count` rows with no columns."""
    return (
        Table(np.empty((row_count, 0)), None, None) if data is None else as_table(data, parameter)
    )


def convert_record(u: Any, y: Any) -> tuple[Table, Table]:
    """Convert inputs and outputs, and check that their lengths are equal."""
    outputs = as_table(y, "y")
    inputs = convert_block(u, "u", len(outputs.values))
    if len(inputs.values) != len(outputs.values):
        raise ValueError(f"u has {len(inputs.values)} samples, but y has {len(outputs.values)}")
    return inputs, outputs


def convert_signal_sample(data: Any, parameter: str, signal_count: int) -> Table:
    """Convert a number, sequence or dict. `None` is a missing reading of each signal."""
    if isinstance(data, Mapping):
        values = convert_sample(data)
        return Table(np.array([list(values.values())]), tuple(values), None)
    array = np.full(signal_count, np.nan) if data is None else as_array(data, parameter)
    if array.ndim > 1:
        raise ValueError(f"{parameter} must be one sample, but its shape is {array.shape}")
    return Table(array.reshape(1, -1), None, None)


def fill_forward(values: Array, parameter: str) -> Array:
    """Replace each missing reading by the previous one, or at the start by the first present."""
    is_present = np.abs(values) <= MAX_READING
    if is_present.all():
        return values
    if not is_present.any(axis=0).all():
        raise ValueError(f"{parameter} has a signal whose readings are all missing")
    rows = np.where(is_present, np.arange(len(values))[:, None], is_present.argmax(axis=0))
    return np.take_along_axis(values, np.maximum.accumulate(rows), axis=0)


class SignalBatch(Batch):
    """A plant's inputs `u` and outputs `y`."""

    def __init__(self, u: Any, y: Any, w: Any) -> None:
        self._u, self._y = convert_record(u, y)
        super().__init__(self._u.values, self._y.values, w)

    def map_columns(self, features: Features) -> ColumnMap:
        u, y = (Table(table.values[:0], table.names, None) for table in (self._u, self._y))
        signals = split_signals(features).add_signals(u, y)
        # With no rows, these two calls only validate the columns.
        signals.arrange_inputs(u)
        signals.arrange_outputs(y)
        inputs, outputs = (
            signals.inputs.find_source_columns(u),
            signals.outputs.find_source_columns(y),
        )
        return ColumnMap(signals.to_features(), inputs, outputs, invert_target_sources(outputs))
