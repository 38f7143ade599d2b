"""Processing of a block's rows by their states, on one or more threads."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from streamfit.base.batches import Batch, ColumnMap
from streamfit.base.conversion import Array
from streamfit.fleet.kernels import get_fleet_driver, get_row_sorter
from streamfit.fleet.key_index import NO_STATE, Schedule
from streamfit.fleet.state_pool import StatePool, get_pool_id, group_by_label
from streamfit.runtime.drivers import get_method_address
from streamfit.runtime.layout import Indices

# Starting a thread takes longer than processing fewer rows than this.
_MIN_ROWS_PER_THREAD = 1000
# The cost of a row differs between keys, and several chunks per thread balance the load.
_CHUNKS_PER_THREAD = 8


class ResidencyGroup(NamedTuple):
    """The residencies of a block that start in the same pool, or that are new."""

    # NO_STATE for new residencies.
    pool_id: int
    residency_ids: Indices
    # Their row indices, grouped by residency, and the end offset of each residency's rows.
    rows: Indices
    ends: Indices


def group_residencies(schedule: Schedule) -> list[ResidencyGroup]:
    """Group by pool. New residencies come last, so that they can reuse evicted states' memory."""
    counts = np.bincount(schedule.residency_ids, minlength=len(schedule.state_indices))
    active_ids = np.flatnonzero(counts)
    pools = group_by_label(get_pool_id(schedule.state_indices[active_ids]))
    ids_by_pool = [(pool_id, active_ids[positions]) for pool_id, positions in reversed(pools)]
    sorted_ids = np.concatenate([residency_ids for _, residency_ids in ids_by_pool])
    cursors, order = np.empty_like(counts), np.empty_like(schedule.residency_ids)
    cursors[sorted_ids] = np.cumsum(counts[sorted_ids])
    get_row_sorter()(schedule.residency_ids, cursors, order)
    groups = []
    for pool_id, residency_ids in ids_by_pool:
        ends, start = np.cumsum(counts[residency_ids]), cursors[residency_ids[0]]
        groups.append(ResidencyGroup(pool_id, residency_ids, order[start : start + ends[-1]], ends))
    return groups


class BatchRun(NamedTuple):
    """One method applied to one batch. The results are written to `table`."""

    method: str
    batch: Batch
    table: Array
    threads: int

    def process_group(
        self, group: ResidencyGroup, pool: StatePool, column_map: ColumnMap, state_indices: Indices
    ) -> None:
        """Process a group's rows. A new residency with NO_STATE gets a temporary state."""
        address = get_method_address(pool.template, self.method)
        driver, batch = get_fleet_driver(), self.batch
        state_addresses = np.zeros(len(state_indices), np.int64)
        has_state = state_indices != NO_STATE
        state_addresses[has_state] = pool.get_addresses(state_indices[has_state])
        template, are_new = pool.template.memory, group.pool_id == NO_STATE
        data = (
            batch.inputs,
            column_map.sources,
            batch.targets,
            column_map.target_sources,
            batch.weights,
        )

        def process_chunk(span: tuple[int, int]) -> None:
            first, last = span
            start, ends = group.ends[first - 1] if first else 0, group.ends[first:last]
            chunk = state_addresses[first:last], ends - start, group.rows[start : ends[-1]]
            driver(address, template, are_new, *chunk, *data, column_map.output_indices, self.table)

        threads = min(self.threads, len(group.rows) // _MIN_ROWS_PER_THREAD, len(state_indices))
        if threads < 2:
            process_chunk((0, len(state_indices)))
            return
        row_boundaries = np.linspace(0, len(group.rows), threads * _CHUNKS_PER_THREAD + 1)
        boundaries = np.unique(np.searchsorted(group.ends, row_boundaries, "right")).tolist()
        # The threads end with the call, so a forked process never inherits a broken executor.
        with ThreadPoolExecutor(threads) as executor:
            list(executor.map(process_chunk, itertools.pairwise(boundaries)))
