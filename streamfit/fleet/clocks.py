"""Timestamps for models with `BatchSignature.has_times`. Each key has its own epoch."""

import numpy as np

from streamfit.base.conversion import Array
from streamfit.base.timestamps import Clock, TimeKind, Timestamps, reconcile_clock
from streamfit.fleet.key_index import NO_STATE, Schedule
from streamfit.fleet.state_pool import StatePool, get_pool_id, group_by_label
from streamfit.runtime.layout import Indices

_CLOCK_FIELDS = ("clock_kind", "epoch")


def read_times(
    timestamps: Timestamps, schedule: Schedule, pools: dict[int, StatePool]
) -> tuple[Array, Indices]:
    """Return each row's time since its residency's epoch, and the clocks after the block."""
    state_indices, is_present = schedule.state_indices, timestamps.is_present
    clocks = np.zeros((len(_CLOCK_FIELDS), len(state_indices), 1), np.int64)
    for pool, ids in _group_by_pool(state_indices, pools):
        for column, words in zip(clocks, _get_clock_words(pool), strict=True):
            column[ids] = pool.read(state_indices[ids], words).view(np.int64)
    kinds, epochs = clocks[:, :, 0]
    first_rows = np.full(len(kinds), len(is_present))
    np.minimum.at(first_rows, schedule.residency_ids[is_present], np.flatnonzero(is_present))
    has_time = first_rows < len(is_present)
    for kind in np.unique(kinds[has_time]):
        reconcile_clock(Clock(kind), timestamps.kind, 0)
    is_new = has_time & (kinds == TimeKind.UNKNOWN)
    kinds[is_new], epochs[is_new] = timestamps.kind, timestamps.get_epoch(first_rows[is_new])
    return timestamps.subtract_epoch(epochs[schedule.residency_ids])[:, None], clocks


def store_clocks(clocks: Indices, state_indices: Indices, pools: dict[int, StatePool]) -> None:
    """Write the clocks from `read_times` to the residencies that have a state."""
    for pool, ids in _group_by_pool(state_indices, pools):
        for column, words in zip(clocks, _get_clock_words(pool), strict=True):
            pool.write(state_indices[ids], column[ids].view(np.float64), words)


def _get_clock_words(pool: StatePool) -> list[slice]:
    """Return the position of each clock field in the memory of the pool's state class."""
    slots = (pool.template.fields[name].slot for name in _CLOCK_FIELDS)
    return [slice(slot, slot + 1) for slot in slots]


def _group_by_pool(
    state_indices: Indices, pools: dict[int, StatePool]
) -> list[tuple[StatePool, Indices]]:
    groups = group_by_label(get_pool_id(state_indices))
    return [(pools[pool_id], ids) for pool_id, ids in groups if pool_id != NO_STATE]
