"""The compiled loops of a fleet: key encoding, LRU eviction, and processing rows by state.

A residency is the period from a key's insertion to its eviction. A key that is inserted again
starts a new residency.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from streamfit.runtime import jit
from streamfit.runtime.drivers import Address
from streamfit.runtime.layout import Indices, Matrix, Vector
from streamfit.runtime.numba_internals import call_method, view_address
from streamfit.runtime.state import ABSENT, RESULT_COUNT

# Derived: 2⁶⁴ divided by the golden ratio.
_FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# A key's rows are far apart in memory. Gathering this many in one loop overlaps the cache misses.
# Tuned on benchmarks/speed/fleet.py.
_TILE_ROWS = 128


@jit.kernel
def _find_bucket(words: Any, i: int, buckets: Indices) -> int:
    """Return the bucket of an earlier row equal to row `i`, or an empty one (linear probing)."""
    digest = np.uint64(0)
    for j in range(words.shape[1]):
        digest = (
            digest ^ (digest >> np.uint64(29)) ^ np.uint64(words[i, j])
        ) * _FIBONACCI_HASH_MULTIPLIER
    bucket = np.int64(digest >> np.uint64(32)) & (len(buckets) - 1)
    while buckets[bucket] >= 0:
        difference_count = 0
        for j in range(words.shape[1]):
            difference_count += words[i, j] != words[buckets[bucket], j]
        if not difference_count:
            break
        bucket = (bucket + 1) & (len(buckets) - 1)
    return bucket  # type: ignore[return-value]


def _encode_rows(words: Any, codes: Indices, first_rows: Indices) -> int:
    buckets, count = np.full(64, -1), 0
    for i in range(len(words)):
        bucket = _find_bucket(words, i, buckets)
        if buckets[bucket] >= 0:
            codes[i] = codes[buckets[bucket]]
            continue
        buckets[bucket], codes[i], first_rows[count] = i, count, i
        count += 1
        if 2 * count > len(buckets):
            buckets = np.full(4 * len(buckets), -1)
            for first_row in first_rows[:count]:
                buckets[_find_bucket(words, first_row, buckets)] = first_row
    return count


@functools.cache
def get_row_encoder() -> Callable[..., Any]:
    """Return `encode(words, codes, first_rows)`, which returns the number of distinct rows.

    Codes are assigned in order of first appearance. It writes each row's code to `codes`, and each
    code's first row to `first_rows`.
    """
    return jit.compile_entry(_encode_rows, jit.WORD_MATRIX, jit.INDICES, jit.INDICES)


def _simulate_lru(
    accesses: Indices,
    previous_count: int,
    free_count: int,
    current_ids: Indices,
    residency_ids: Indices,
) -> int:
    last_access, lru_position, residency_count = np.full(len(current_ids), -1), 0, len(current_ids)
    for i in range(len(accesses)):
        key = accesses[i]
        if current_ids[key] < 0:
            if free_count:
                free_count -= 1
            else:
                while last_access[accesses[lru_position]] != lru_position:
                    lru_position += 1
                current_ids[accesses[lru_position]] = -1
                lru_position += 1
            current_ids[key] = residency_count
            residency_count += 1
        last_access[key] = i
        if i >= previous_count:
            residency_ids[i - previous_count] = current_ids[key]
    return residency_count


@functools.cache
def get_lru_simulator() -> Callable[..., Any]:
    """Return `simulate(accesses, previous_count, free_count, current_ids, residency_ids)`.

    It evicts the least recently used key for each new key, once `free_count` slots are used.
    `accesses` has the codes of the `previous_count` least recently used keys, oldest first, and
    then those of the rows. `current_ids` has each code's residency ID or -1, and is updated in
    place. New IDs start at `len(current_ids)`. It writes each row's ID to `residency_ids`, and
    returns the first unused ID.
    """
    indices = jit.INDICES
    return jit.compile_entry(_simulate_lru, indices, jit.INTEGER, jit.INTEGER, indices, indices)


def _sort_rows(residency_ids: Indices, ends: Indices, order: Indices) -> None:
    for i in range(len(residency_ids) - 1, -1, -1):
        ends[residency_ids[i]] -= 1
        order[ends[residency_ids[i]]] = i


@functools.cache
def get_row_sorter() -> Callable[..., Any]:
    """Return `sort(residency_ids, ends, order)`, a stable counting sort.

    It overwrites `ends` with the start offsets.
    """
    return jit.compile_entry(_sort_rows, jit.INDICES, jit.INDICES, jit.INDICES)


@jit.kernel
def _gather_tile(
    values: Matrix,
    columns: Indices,
    fill_value: float,
    rows: Indices,
    tile: Matrix,
    first_column: int,
) -> None:
    for k in range(len(rows)):
        for j in range(len(columns)):
            tile[k, first_column + j] = (
                values[rows[k], columns[j]] + 0.0 if columns[j] >= 0 else fill_value
            )


def _process_residencies(
    address: Address,
    template: Vector,
    are_new: bool,
    state_addresses: Indices,
    ends: Indices,
    order: Indices,
    inputs: Matrix,
    sources: Indices,
    targets: Matrix,
    target_sources: Indices,
    weights: Vector,
    output_indices: Indices,
    table: Any,
) -> None:
    tile = np.empty((_TILE_ROWS, len(sources) + len(target_sources)))
    tile_results = np.empty((_TILE_ROWS, max(len(target_sources), 1), RESULT_COUNT))
    scratch = np.empty(len(template))
    state, residency_id, end = scratch, -1, 0
    for tile_start in range(0, len(order), _TILE_ROWS):
        rows = order[tile_start : tile_start + _TILE_ROWS]
        _gather_tile(inputs, sources, ABSENT, rows, tile, 0)
        _gather_tile(targets, target_sources, np.nan, rows, tile, len(sources))
        for k in range(len(rows)):
            if tile_start + k == end:
                residency_id += 1
                end = ends[residency_id]
                state = (
                    view_address(state_addresses[residency_id], len(template))
                    if state_addresses[residency_id]
                    else scratch
                )
                for j in range(len(template) if are_new else 0):
                    state[j] = template[j]
            call_method(
                address, state, tile[k], weights[rows[k]] if len(weights) else 1.0, tile_results[k]
            )
        for result in range(RESULT_COUNT):
            for k in range(len(rows)):
                for column in range(len(output_indices)):
                    table[result, rows[k], column] = tile_results[k, output_indices[column], result]


@functools.cache
def get_fleet_driver() -> Callable[..., Any]:
    """Return the loop that runs a method over rows grouped by residency, loading each state once.

    `order` lists the rows. Each residency has at least one, up to its entry in `ends`. An entry of
    0 in `state_addresses` denotes a temporary state. If `are_new`, each state starts as a copy of
    `template`. `output_indices` gives the state's output for each column of `table`.
    """
    state_types = jit.VECTOR, jit.BOOLEAN, jit.INDICES, jit.INDICES, jit.INDICES
    data_types = jit.ANY_MATRIX, jit.INDICES, jit.ANY_MATRIX, jit.INDICES, jit.ANY_VECTOR
    return jit.compile_entry(
        _process_residencies, jit.INTEGER, *state_types, *data_types, jit.INDICES, jit.TABLE
    )
