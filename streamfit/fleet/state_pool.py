"""Paged storage for the states of a fleet."""

import bisect
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamfit.base.estimator import Estimator
from streamfit.base.features import Features
from streamfit.runtime.layout import Indices, Matrix
from streamfit.runtime.state import ModelState

# A new page adds at least this fraction of the capacity, which bounds both the number of pages and
# the unused memory.
_MIN_GROWTH_FRACTION = 1 / 32
# A state index is `pool_id << _SLOT_BITS | slot`.
_SLOT_BITS = 40


def get_pool_id(state_index: Any) -> Any:
    """Return the pool ID of a state index, or of each in an array."""
    return state_index >> _SLOT_BITS


def _get_slot(state_index: Any) -> Any:
    return state_index & ((1 << _SLOT_BITS) - 1)


class StatePool:
    """The states of the keys that have the same features.

    They are the rows of pages that are never reallocated, so growth copies nothing and compiled
    code can access a state by its address.
    """

    def __init__(self, pool_id: int, prototype: Estimator[Any], features: Features) -> None:
        self.pool_id, self.features = pool_id, features
        self.template: ModelState = prototype._create_checked_state(features)
        self._prototype = prototype
        self._pages: list[Matrix] = []
        self._first_slots: list[int] = []
        self._addresses = np.empty(0, np.int64)
        self._free_indices: list[int] = []

    def is_empty(self) -> bool:
        return len(self._free_indices) == len(self._addresses)

    def allocate(self, count: int) -> list[int]:
        """Return the indices of `count` uninitialized states, which the caller must fill."""
        if count > len(self._free_indices):
            self._add_page(
                max(
                    count - len(self._free_indices),
                    int(_MIN_GROWTH_FRACTION * len(self._addresses)),
                )
            )
        remaining_count = len(self._free_indices) - count
        state_indices, self._free_indices[remaining_count:] = (
            self._free_indices[remaining_count:],
            [],
        )
        return state_indices[::-1]

    def release(self, state_index: int) -> None:
        self._free_indices.append(state_index)

    def _add_page(self, size: int) -> None:
        page, first_slot = np.empty((size, len(self.template.memory))), len(self._addresses)
        self._pages.append(page)
        self._first_slots.append(first_slot)
        addresses = page.ctypes.data + page.strides[0] * np.arange(size)
        self._addresses = np.concatenate([self._addresses, addresses])
        state_index = self.pool_id << _SLOT_BITS | first_slot
        self._free_indices[:0] = reversed(range(state_index, state_index + size))

    def get_addresses(self, state_indices: Indices) -> Indices:
        addresses: Indices = self._addresses[_get_slot(state_indices)]
        return addresses

    def get_state(self, state_index: int) -> ModelState:
        """Return a view of the state, not a copy."""
        slot = _get_slot(state_index)
        page = bisect.bisect(self._first_slots, slot) - 1
        return self.template.from_memory(self._pages[page][slot - self._first_slots[page]])

    def wrap_state(self, state: ModelState) -> Any:
        """Return a model that updates `state` in place, until it gets a new feature."""
        model = object.__new__(type(self._prototype))
        vars(model).update(vars(self._prototype), _features=self.features, _state=state)
        return model

    def read(self, state_indices: Indices, words: slice = slice(None)) -> Matrix:
        states = np.empty((len(state_indices), len(self.template.memory[words])))
        for page, rows, positions in self._group_by_page(state_indices):
            states[positions] = page[rows, words]
        return states

    def write(self, state_indices: Indices, states: Matrix, words: slice = slice(None)) -> None:
        for page, rows, positions in self._group_by_page(state_indices):
            page[rows, words] = states[positions]

    def _group_by_page(self, state_indices: Indices) -> Iterator[tuple[Matrix, Indices, Indices]]:
        slots = _get_slot(state_indices)
        for page, positions in group_by_label(
            np.searchsorted(self._first_slots, slots, "right") - 1
        ):
            yield self._pages[page], slots[positions] - self._first_slots[page], positions


def group_by_label(labels: Indices) -> list[tuple[int, Indices]]:
    """Return each label, in ascending order, with the positions that have it."""
    if not len(labels):
        return []
    order = np.argsort(labels, kind="stable")
    sorted_labels = labels[order]
    boundaries = (np.flatnonzero(sorted_labels[1:] != sorted_labels[:-1]) + 1).tolist()
    spans = zip([0, *boundaries], [*boundaries, len(order)], strict=True)
    return [(int(sorted_labels[start]), order[start:end]) for start, end in spans]
