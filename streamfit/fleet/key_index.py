"""The map from keys to states, and the insertions and evictions that a block will cause."""

import collections
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamfit.fleet.kernels import get_lru_simulator
from streamfit.fleet.keys import Key
from streamfit.runtime.layout import Indices

NO_STATE = -1


class Schedule(NamedTuple):
    """A block's rows by residency: the period from a key's insertion to its eviction."""

    # The residency of each row.
    residency_ids: Indices
    # By residency: its key's index in `keys`, and its state index or NO_STATE.
    codes: Indices
    state_indices: Indices
    # The residencies that continue after the block, in the order that `KeyIndex` will have them.
    surviving_ids: Indices
    # The residencies that began before the block and end within it.
    evicted_ids: Indices
    keys: list[Key]

    def get_keys(self, residency_ids: Indices) -> Iterable[Key]:
        return map(self.keys.__getitem__, self.codes[residency_ids].tolist())


class KeyIndex:
    """The state index of each key: in insertion order, or with `max_keys` in LRU order."""

    def __init__(self, max_keys: int | None) -> None:
        self.max_keys = max_keys
        self.state_indices: dict[Key, int] = {} if max_keys is None else collections.OrderedDict()

    def mark_used(self, keys: Iterable[Key]) -> None:
        if isinstance(self.state_indices, collections.OrderedDict):
            collections.deque(map(self.state_indices.move_to_end, keys), maxlen=0)

    def is_full(self) -> bool:
        return len(self.state_indices) == self.max_keys

    def plan_prediction(self, keys: list[Key], codes: Indices) -> Schedule:
        """Return the schedule for rows that insert and evict nothing."""
        all_codes, no_ids = np.arange(len(keys)), np.empty(0, np.int64)
        return Schedule(codes, all_codes, self._get_state_indices(keys), no_ids, no_ids, keys)

    def plan_learning(self, keys: list[Key], codes: Indices) -> Schedule:
        """Return the schedule for learning rows, as if they arrived one at a time."""
        schedule = self.plan_prediction(keys, codes)
        if self.max_keys is None:
            return schedule._replace(surviving_ids=schedule.codes)
        free_count = self.max_keys - len(self.state_indices)
        if np.count_nonzero(schedule.state_indices == NO_STATE) <= free_count:
            return schedule._replace(surviving_ids=_sort_by_last_row(codes, len(keys)))
        return self._plan_evictions(keys, codes, free_count)

    def _plan_evictions(self, keys: list[Key], codes: Indices, free_count: int) -> Schedule:
        # Each row removes at most one key from the LRU end, so no later key can be evicted.
        lru_keys = list(itertools.islice(self.state_indices, len(codes)))
        key_codes = collections.defaultdict(
            itertools.count(len(keys)).__next__, zip(keys, itertools.count())
        )
        lru_codes = np.fromiter(map(key_codes.__getitem__, lru_keys), np.int64, len(lru_keys))
        keys = list(key_codes)
        state_indices, initial_ids = self._get_state_indices(keys), np.arange(len(keys))
        current_ids, residency_ids = (
            np.where(state_indices == NO_STATE, -1, initial_ids),
            np.empty_like(codes),
        )
        residency_count = get_lru_simulator()(
            np.concatenate([lru_codes, codes]),
            len(lru_codes),
            free_count,
            current_ids,
            residency_ids,
        )
        residency_codes = np.resize(initial_ids, residency_count)
        residency_codes[residency_ids] = codes
        active_ids = _sort_by_last_row(residency_ids, residency_count)
        return Schedule(
            residency_ids,
            residency_codes,
            np.concatenate([state_indices, np.full(residency_count - len(keys), NO_STATE)]),
            surviving_ids=active_ids[current_ids[residency_codes[active_ids]] == active_ids],
            evicted_ids=initial_ids[(state_indices != NO_STATE) & (current_ids != initial_ids)],
            keys=keys,
        )

    def _get_state_indices(self, keys: list[Key]) -> Indices:
        state_indices = map(self.state_indices.get, keys, itertools.repeat(NO_STATE))
        return np.fromiter(state_indices, np.int64, len(keys))


def _sort_by_last_row(residency_ids: Indices, residency_count: int) -> Indices:
    """Return the residencies that have rows, sorted by their last row."""
    last_rows = np.full(residency_count, -1)
    np.maximum.at(last_rows, residency_ids, np.arange(len(residency_ids)))
    return residency_ids.take(np.sort(last_rows[last_rows >= 0]))
