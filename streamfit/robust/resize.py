"""Copying a state into a wider one, when a stream adds features."""

import numpy as np

from streamfit.numerics.buffers import RowBuffer
from streamfit.runtime.layout import Indices, Layout


def copy_into_wider_state(new: Layout, old: Layout, has_target: bool) -> None:
    """Copy each field of `old` into `new`. Added entries come last, but before the target's."""
    for name, field in new.fields.items():
        new_value, old_value = getattr(new, name), getattr(old, name)
        if isinstance(new_value, Layout):
            copy_into_wider_state(new_value, old_value, has_target)
        elif not isinstance(new_value, np.ndarray):
            setattr(new, name, old_value)
        elif not field.storage.from_options:
            sizes = zip(old_value.shape, new_value.shape, strict=True)
            new_value[
                np.ix_(
                    *(_map_indices(old_size, new_size, has_target) for old_size, new_size in sizes)
                )
            ] = old_value
    if isinstance(new, RowBuffer) and isinstance(old, RowBuffer):
        _copy_row_buffer(new, old, has_target)


def _map_indices(old_size: int, new_size: int, has_target: bool) -> Indices:
    """Return the new index of each old entry."""
    indices = np.arange(old_size)
    if has_target:
        indices[-1:] = new_size - 1
    return indices


def _copy_row_buffer(new: RowBuffer, old: RowBuffer, has_target: bool) -> None:
    """Copy the rows. A larger ring is refilled from slot 0, so that it has no gap."""
    slots = np.arange(old.get_capacity())
    if new.get_capacity() != old.get_capacity():
        slots, new.newest_slot = np.roll(slots, -old.newest_slot - 1), old.get_capacity() - 1
    new.rows[:] = 0.0
    columns = _map_indices(old.rows.shape[1], new.rows.shape[1], has_target)
    new.rows[: len(slots), columns] = old.rows[slots]
    new.weights[: len(slots)] = old.weights[slots]
