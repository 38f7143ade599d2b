"""Conversion between states and records: arrays by stored key, independent of memory offsets."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfit.runtime.fields import SCALAR_KINDS, Field, Kind, Storage
from streamfit.runtime.layout import (
    Indices,
    Layout,
    Matrix,
    Vector,
    get_descriptor,
    get_scalar_dtype,
)

type Arrays = dict[str, NDArray[Any]]
# The same arrays as the fields of one structured array.
type Records = NDArray[np.void]


class FieldView(NamedTuple):
    """One scalar or array field across several states."""

    # The dotted path of stored keys, or `None` for a scratch field and any field inside one.
    key: str | None
    field: Field
    # The layout that declares the field, as part of the template.
    owner: Layout
    # A writable view. Its first axis runs over the states, and each enclosing list adds an axis.
    values: NDArray[Any]


def _view_field(template: Layout, states: Matrix, field: Field) -> NDArray[Any]:
    if field.kind in SCALAR_KINDS:
        return states[..., field.slot].view(get_scalar_dtype(field))
    offset, *shape = get_descriptor(template.memory, field)
    return states[..., offset : offset + math.prod(shape)].reshape(*states.shape[:-1], *shape)


def iterate_fields(
    template: Layout, states: Matrix, path: tuple[str | None, ...] = ()
) -> Iterator[FieldView]:
    """Yield each scalar and array of `states`, whose rows have the shapes of `template`."""
    for name, field in template.fields.items():
        field_path = (*path, field.storage.key)
        values = _view_field(template, states, field)
        if field.layout_class is None:
            key = None if None in field_path else ".".join(filter(None, field_path))
            yield FieldView(key, field, template, values)
        else:
            nested = getattr(template, name)
            nested = nested[0] if field.kind is Kind.LIST else nested
            yield from iterate_fields(nested, values, field_path)


def get_stored_arrays(template: Layout, states: Matrix) -> Arrays:
    """Return a writable view of each stored field, by key."""
    return {view.key: view.values for view in iterate_fields(template, states) if view.key}


class _NestedLayout(NamedTuple):
    """A layout inside a state: its class, and the range of its words."""

    layout_class: type[Layout]
    words: slice

    def view_state(self, memory: Vector) -> Any:
        return self.layout_class.from_memory(memory[self.words])


class _RecordMap(NamedTuple):
    """How the words of states with the same shapes map onto records."""

    dtype: np.dtype[np.void]
    # The state's word for each word of a record.
    stored_indices: Indices
    # The words that hold offsets and shapes, which identify the states that this map applies to.
    descriptor_indices: Indices
    descriptors: Indices
    # The key, declaration, declaring layout and words of each field that has a `valid` range.
    checked_fields: list[tuple[str, Storage, _NestedLayout, Indices]]
    # The layouts that define `is_consistent`, innermost first.
    checked_layouts: list[_NestedLayout]


def _locate_layout(layout: Layout, root: Layout) -> _NestedLayout:
    start = (layout.memory.ctypes.data - root.memory.ctypes.data) // root.memory.itemsize
    return _NestedLayout(type(layout), slice(start, start + len(layout.memory)))


def _iterate_stored_layouts(layout: Layout) -> Iterator[Layout]:
    for name, field in layout.fields.items():
        if field.layout_class and field.storage.key is not None:
            nested = getattr(layout, name)
            for item in nested if field.kind is Kind.LIST else [nested]:
                yield from _iterate_stored_layouts(item)
    yield layout


def _create_record_map(template: Layout) -> _RecordMap:
    word_indices = np.arange(len(template.memory))
    dtype, stored_indices, checked_fields = [], [word_indices[:0]], []
    is_descriptor = np.ones(len(word_indices), bool)
    for key, field, owner, values in iterate_fields(template, word_indices.view(np.float64)[None]):
        indices = values.view(np.int64).ravel()
        is_descriptor[indices] = False
        if key:
            dtype.append((key, values.dtype.newbyteorder("<"), values.shape[1:]))
            stored_indices.append(indices)
            if field.storage.valid:
                checked_fields.append(
                    (key, field.storage, _locate_layout(owner, template), indices)
                )
    return _RecordMap(
        np.dtype(dtype),
        np.concatenate(stored_indices),
        word_indices[is_descriptor],
        template.memory.view(np.int64)[is_descriptor],
        checked_fields,
        [
            _locate_layout(layout, template)
            for layout in _iterate_stored_layouts(template)
            if layout.is_consistent is not Layout.is_consistent
        ],
    )


# The last map of each state class. Spark converts a state of one shape for each key.
_record_maps: dict[type, tuple[int, _RecordMap]] = {}


def _get_record_map(template: Layout) -> _RecordMap:
    words = template.memory.view(np.int64)
    size, record_map = _record_maps.get(type(template), (-1, None))
    if (
        record_map is None
        or size != len(words)
        or (words[record_map.descriptor_indices] != record_map.descriptors).any()
    ):
        record_map = _create_record_map(template)
        _record_maps[type(template)] = len(words), record_map
    return record_map


def encode_records(template: Layout, states: Matrix) -> Records:
    """Return a little-endian structured array with one record for each state."""
    record_map = _get_record_map(template)
    words = states.view(np.int64).take(record_map.stored_indices, axis=1).astype("<i8", copy=False)
    return words.view(record_map.dtype)[:, 0]


def split_records(records: Records) -> Arrays:
    return {key: records[key] for key in records.dtype.names or ()}


def _join_arrays(arrays: Arrays, dtype: np.dtype[np.void], count: int) -> Records:
    records = np.empty(count, dtype)
    fields = split_records(records)
    if mismatches := fields.keys() ^ arrays.keys():
        key = min(mismatches)
        raise ValueError(f"the array {key!r} is {'missing' if key in fields else 'unknown'}")
    for key, expected in fields.items():
        actual = arrays[key]
        if actual.shape != expected.shape or not np.can_cast(actual.dtype, expected.dtype, "equiv"):
            raise ValueError(
                f"the array {key!r} is {actual.dtype} {actual.shape}, "
                f"where the options call for {expected.dtype} {expected.shape}"
            )
        expected[...] = actual
    return records


def restore_arrays(template: Layout, states: Matrix, saved: Arrays | Records) -> None:
    """Copy `saved` into untrained `states`. Raise `ValueError` on a wrong key, shape or value."""
    record_map = _get_record_map(template)
    if isinstance(saved, dict) or saved.dtype != record_map.dtype or saved.shape != (len(states),):
        arrays = saved if isinstance(saved, dict) else split_records(saved)
        saved = _join_arrays(arrays, record_map.dtype, len(states))
    for key, storage, owner, indices in record_map.checked_fields:
        values = saved[key].reshape(len(states), len(indices))
        _check_range(key, values, storage.valid(owner.view_state(template.memory)))  # type: ignore[misc]
        if storage.from_options:
            _check_option_value(key, values, template.memory[indices].view(values.dtype))
    states.view(np.int64)[:, record_map.stored_indices] = saved[:, None].view("<i8")
    for layout in record_map.checked_layouts:
        if not all(layout.layout_class.is_consistent(layout.view_state(row)) for row in states):
            name = layout.layout_class.schema_name
            raise ValueError(f"the arrays of {name!r} contradict each other")


def _check_option_value(key: str, values: NDArray[Any], expected: NDArray[Any]) -> None:
    """Compare indices and counts. Other values can round differently, or be set by a kernel."""
    if (differs := values != expected).any():
        raise ValueError(
            f"the array {key!r} has the value {values[differs][0]}, "
            f"where the options call for {expected[np.nonzero(differs)[1][0]]}"
        )


def _check_range(key: str, values: NDArray[Any], valid: range) -> None:
    is_valid = (values >= valid.start) & (values < valid.stop)
    if not is_valid.all():
        raise ValueError(
            f"the array {key!r} has the value {values[~is_valid][0]}, "
            f"outside its range of {valid.start} to {valid.stop - 1}"
        )
