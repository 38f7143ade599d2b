"""A fleet's keys and states, and the operations that keep them consistent."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from streamfit.base.batches import ColumnMap, RowBatch
from streamfit.base.estimator import Estimator
from streamfit.base.features import Features
from streamfit.base.learner import Learner
from streamfit.checkpoint.protocol import SavedBlock, StateBlock
from streamfit.fleet import clocks
from streamfit.fleet.execution import BatchRun, ResidencyGroup, group_residencies
from streamfit.fleet.key_index import NO_STATE, KeyIndex, Schedule
from streamfit.fleet.keys import Key, convert_key
from streamfit.fleet.state_pool import StatePool, get_pool_id, group_by_label
from streamfit.runtime.layout import Indices

# States are saved and loaded in blocks of this size, so that a fleet is never in memory twice.
_BLOCK_BYTES = 2**23


def _get_pool_key(features: Features) -> Hashable:
    return features.names, features.columns


class Store:
    """The key index and the state pools.

    A key is inserted only after its state is initialized, and is removed before its memory is
    reused. So even an interrupt cannot leave a key with an invalid state.
    """

    def __init__(self, prototype: Estimator[Any], max_keys: int | None) -> None:
        self.prototype, self.key_index, self.n_evicted = prototype, KeyIndex(max_keys), 0
        self._pools: dict[int, StatePool] = {}
        self._pools_by_features: dict[Hashable, StatePool] = {}
        self._pool_ids = itertools.count()
        self._initial_pool = StatePool(next(self._pool_ids), prototype, prototype._features)
        self._cleanup_candidates: set[StatePool] = set()
        # The views of the keys that single samples have used.
        self.model_views: dict[Key, Any] = {}
        self._last_sample_features = prototype._features

    def get_or_create_pool(self, features: Features) -> StatePool:
        pool_key = _get_pool_key(features)
        if pool_key not in self._pools_by_features:
            pool = StatePool(next(self._pool_ids), self.prototype, features)
            self._pools[pool.pool_id] = self._pools_by_features[pool_key] = pool
            self._cleanup_candidates.add(pool)
        return self._pools_by_features[pool_key]

    def remove_empty_pools(self) -> None:
        """Free the pools that have no keys, so that transient feature sets do not leak memory."""
        while self._cleanup_candidates:
            pool = self._cleanup_candidates.pop()
            if pool.is_empty():
                del self._pools_by_features[_get_pool_key(pool.features)], self._pools[pool.pool_id]

    def get_model_view(self, state_index: int) -> Any:
        """Return a model that updates a stored state in place."""
        pool = self._pools[get_pool_id(state_index)]
        return pool.wrap_state(pool.get_state(state_index))

    def find_model(self, key: Key, sample: Any) -> Any:
        """Return a stored key's view, or else an untrained model that is not stored."""
        if (state_index := self.key_index.state_indices.get(key)) is not None:
            model = self.model_views[key] = self.get_model_view(state_index)
            return model
        features = self.prototype._features
        if (
            isinstance(self.prototype, Learner)
            and isinstance(sample, Mapping)
            and not features.names
        ):
            # Copying a pool's template state is much faster than building a state.
            if tuple(sample) != self._last_sample_features.names:
                self._last_sample_features = features.add_names(sample)
            features = self._last_sample_features
        pool = self._pools_by_features.get(_get_pool_key(features), self._initial_pool)
        return pool.wrap_state(pool.template.from_memory(pool.template.memory.copy()))

    def put_model(self, key: Key, model: Estimator[Any]) -> None:
        """Store a copy of a model's state. If the store is full, a new key evicts the LRU key."""
        self.model_views.pop(key, None)
        state_indices, pool = self.key_index.state_indices, self.get_or_create_pool(model._features)
        (state_index,) = pool.allocate(1)
        pool.get_state(state_index).memory[:] = model._state.memory
        if key not in state_indices and self.key_index.is_full():
            self.remove_key(next(iter(state_indices)))
            self.n_evicted += 1
        previous_index, state_indices[key] = state_indices.get(key), state_index
        if previous_index is not None:
            self._release_state(previous_index)

    def remove_key(self, key: Key) -> None:
        self.model_views.pop(key, None)
        self._release_state(self.key_index.state_indices.pop(key))

    def _release_state(self, state_index: int) -> None:
        pool = self._pools[get_pool_id(state_index)]
        pool.release(state_index)
        self._cleanup_candidates.add(pool)

    def learn_batch(self, schedule: Schedule, run: BatchRun) -> None:
        batch, state_indices = run.batch, schedule.state_indices
        mapped_groups = [
            (group, batch.map_columns(self._get_features(group)))
            for group in group_residencies(schedule)
        ]
        for group, column_map in mapped_groups:
            is_subset = column_map.features is self._get_features(group)
            self._check_sources(schedule, group, column_map, is_subset)
        pools = [self.get_or_create_pool(column_map.features) for _, column_map in mapped_groups]
        if batch.timestamps is not None:
            batch.inputs, residency_clocks = clocks.read_times(
                batch.timestamps, schedule, self._pools
            )
        # Validation is complete, and no state has changed yet.
        for (group, column_map), pool in zip(mapped_groups, pools, strict=True):
            if group.pool_id == NO_STATE:
                self._insert_new_keys(schedule, run, group, pool, column_map)
                continue
            if group.pool_id != pool.pool_id:
                self._add_features(schedule, group.residency_ids, column_map.features)
            run.process_group(group, pool, column_map, state_indices[group.residency_ids])
        if batch.timestamps is not None:
            clocks.store_clocks(residency_clocks, state_indices, self._pools)
        if self.key_index.max_keys is not None:
            self.key_index.mark_used(schedule.get_keys(schedule.surviving_ids))

    def _get_features(self, group: ResidencyGroup) -> Features:
        is_new = group.pool_id == NO_STATE
        return self.prototype._features if is_new else self._pools[group.pool_id].features

    def _check_sources(
        self,
        schedule: Schedule,
        group: ResidencyGroup,
        column_map: ColumnMap,
        is_learning_subset: bool = False,
    ) -> None:
        """Let each of the group's models refuse a batch that lacks some of its features."""
        if group.pool_id != NO_STATE and (column_map.sources < 0).any():
            for state_index in schedule.state_indices[group.residency_ids].tolist():
                self.get_model_view(state_index)._check_sources(
                    column_map.sources, is_learning_subset
                )

    def _add_features(self, schedule: Schedule, residency_ids: Indices, features: Features) -> None:
        for residency_id, key in zip(residency_ids, schedule.get_keys(residency_ids), strict=True):
            model = self.get_model_view(self.key_index.state_indices[key])
            model._add_features(features)
            self.put_model(key, model)
            schedule.state_indices[residency_id] = self.key_index.state_indices[key]

    def _insert_new_keys(
        self,
        schedule: Schedule,
        run: BatchRun,
        group: ResidencyGroup,
        pool: StatePool,
        column_map: ColumnMap,
    ) -> None:
        """Evict the scheduled keys, then process the new residencies and insert the survivors."""
        state_indices = schedule.state_indices
        inserted_ids = schedule.surviving_ids[state_indices[schedule.surviving_ids] == NO_STATE]
        for key in schedule.get_keys(schedule.evicted_ids):
            self.remove_key(key)
        state_indices[schedule.evicted_ids] = NO_STATE
        self.n_evicted += len(schedule.evicted_ids) + len(group.residency_ids) - len(inserted_ids)
        state_indices[inserted_ids] = allocated = pool.allocate(len(inserted_ids))
        run.process_group(group, pool, column_map, state_indices[group.residency_ids])
        self.key_index.state_indices.update(
            zip(schedule.get_keys(inserted_ids), allocated, strict=True)
        )

    def predict_batch(self, schedule: Schedule, run: BatchRun, batch: RowBatch) -> None:
        for group in group_residencies(schedule):
            features = self._get_features(group)
            has_no_features = group.pool_id == NO_STATE and not features.names
            column_map = (
                batch.map_columns(features)
                if has_no_features
                else batch.map_known_columns(features)
            )
            self._check_sources(schedule, group, column_map)
            run.process_group(
                group,
                self.get_or_create_pool(column_map.features),
                column_map,
                schedule.state_indices[group.residency_ids],
            )

    def export_blocks(self) -> Iterator[StateBlock]:
        state_indices = np.fromiter(self.key_index.state_indices.values(), np.int64)
        for pool_id, positions in group_by_label(get_pool_id(state_indices)):
            pool = self._pools[pool_id]
            block_size = max(_BLOCK_BYTES // pool.template.memory.nbytes, 1)
            for block_positions in np.split(
                positions, range(block_size, len(positions), block_size)
            ):
                states = pool.read(state_indices[block_positions])
                names, columns = pool.features.names, pool.features.columns
                yield StateBlock(names, columns, block_positions.tolist(), pool.template, states)

    def import_blocks(self, keys: list[Key], blocks: Iterable[SavedBlock], n_evicted: int) -> None:
        """Fill an empty store from another's keys and the result of its `export_blocks`."""
        state_indices = np.full(len(keys), NO_STATE)
        for block in blocks:
            pool = self.get_or_create_pool(Features(block.names, block.columns))
            state_indices[block.positions] = pool.allocate(len(block.positions))
            pool.write(state_indices[block.positions], block.decode_states(pool.template))
        if NO_STATE in state_indices or len(keys) > (self.key_index.max_keys or len(keys)):
            raise ValueError("the fleet's keys and states do not match")
        self.key_index.state_indices.update(
            zip(map(convert_key, keys), state_indices.tolist(), strict=True)
        )
        self.n_evicted = n_evicted
