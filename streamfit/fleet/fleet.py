"""A model for each key of one interleaved stream."""

import copy
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit import registry
from streamfit.base.batches import Batch, RowBatch
from streamfit.base.conversion import as_table, wrap_like
from streamfit.base.learner import Learner
from streamfit.base.options import Configurable, are_options_equal
from streamfit.base.result import Result
from streamfit.checkpoint.protocol import SavedBlock, StateBlock
from streamfit.fleet import kernels
from streamfit.fleet.execution import BatchRun
from streamfit.fleet.keys import Key, convert_key, encode_keys
from streamfit.fleet.store import Store
from streamfit.fleet.summary import build_summary_table
from streamfit.runtime.state import RESULT_COUNT
from streamfit.validation import check_integer

_MAX_THREADS = 1024


class Fleet(Configurable):
    """One model for each key. Each key's results are bitwise equal to those of a separate model.

    Keys are strings or integers. A key is inserted with its first row, and has its own features.

    Parameters
    ----------
    model
        Any estimator with a `batch_signature`. Only its options are used.
    max_keys
        The maximum number of keys. Beyond that, each new key evicts the least recently used key,
        which starts untrained if it returns.
    threads
        The number of threads that process a block. The results do not depend on it.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> x = np.random.default_rng(0).normal(size=600)
    >>> sensors = np.tile(["north", "south", "west"], 200)
    >>> fleet = streamfit.Fleet(streamfit.RobustRLS())
    >>> fleet.process(sensors, x, x * np.tile([1, 2, 3], 200))
    Result(600 rows, 0 outliers, 0 skipped)
    >>> round(fleet["south"].weights[0], 6)
    2.0
    >>> fleet.table()["weight_0"].round(6).tolist()
    [1.0, 2.0, 3.0]

    """

    _state_attributes = frozenset({"_lock", "_store"})
    _mutable_options = frozenset({"threads"})

    def __init__(self, model: Any, *, max_keys: int | None = None, threads: int = 1) -> None:
        check_batch_support(model)
        self.model = model
        self.max_keys = max_keys
        self.threads = threads
        check_integer("threads", threads, 1, _MAX_THREADS)
        # Compiled code runs without the GIL, on memory that another caller could otherwise free.
        self._lock = threading.RLock()
        self.reset()

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": registry.MODELS[0].load_class()()}

    def reset(self) -> None:
        """Drop every key, and keep the options."""
        max_keys = (
            None if self.max_keys is None else check_integer("max_keys", self.max_keys, 1, 2**62)
        )
        with self._lock:
            self._store = Store(self.model.clone(), max_keys)

    def _is_trained(self) -> bool:
        return len(self) > 0 or self.n_evicted > 0

    def _adapt_state(self, candidate: Fleet) -> bool:
        return are_options_equal(candidate.model, self.model)

    def _compile(self) -> None:
        self._store.prototype._compile()
        kernels.get_row_encoder()
        kernels.get_lru_simulator()
        kernels.get_row_sorter()
        kernels.get_fleet_driver()

    @property
    def n_evicted(self) -> int:
        """How many times a key has been evicted to keep within `max_keys`."""
        return self._store.n_evicted

    def process(self, keys: Any, X: Any, y: Any = None, w: Any = None, *, t: Any = None) -> Result:
        """Give each row to its key's model, which predicts it and then learns it.

        The results are in the order of the input. Blocks of any size give the same ones.

        Parameters
        ----------
        keys
            A key for each row: a list, an array or a series.
        X
            The features, or whatever else the model's `process` takes first.
        y, w
            The targets and the sample weights, for the models that take them.
        t
            The times, for the models that take them.

        """
        batch = self._store.prototype.prepare_batch(X, y, w, t)
        rows, run = encode_keys(keys, len(batch.targets)), self._create_run("step", batch)
        if len(batch.targets):
            with self._lock:
                try:
                    self._store.learn_batch(self._store.key_index.plan_learning(*rows), run)
                finally:
                    self._store.remove_empty_pools()
        return batch.create_result(run.table)

    def learn_many(self, keys: Any, X: Any, y: Any = None, w: Any = None, *, t: Any = None) -> None:
        """`process`, without the results."""
        self.process(keys, X, y, w, t=t)

    def predict_many(self, keys: Any, X: Any) -> Any:
        """Predict each row without learning. An unknown key gets an untrained model's result."""
        model = self._store.prototype
        if not isinstance(model, Learner):
            raise TypeError(f"{type(model).__name__} cannot predict a block without learning it")
        table = as_table(X)
        batch = RowBatch(
            table, np.broadcast_to(math.nan, (len(table.values), int(model._supervised)))
        )
        rows, run = encode_keys(keys, len(table.values)), self._create_run("predict_row", batch)
        if len(table.values):
            with self._lock:
                try:
                    self._store.predict_batch(
                        self._store.key_index.plan_prediction(*rows), run, batch
                    )
                finally:
                    self._store.remove_empty_pools()
        return wrap_like(table, Result(run.table).prediction.copy())

    def _create_run(self, method: str, batch: Batch) -> BatchRun:
        row_count, output_count = batch.targets.shape
        return BatchRun(
            method, batch, np.empty((RESULT_COUNT, row_count, output_count or 1)), int(self.threads)
        )

    def learn_one(self, key: Key, x: Any, *args: Any, **kwargs: Any) -> None:
        """Call the `learn_one` of the key's model. The other `_one` methods work likewise."""
        self._call_learning_method("learn_one", key, x, args, kwargs)

    def process_one(self, key: Key, value: Any, *args: Any, **kwargs: Any) -> Any:
        return self._call_learning_method("process_one", key, value, args, kwargs)

    def predict_one(self, key: Key, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """An unknown key gets an untrained model's prediction, and is not inserted."""
        return self._call_query_method("predict_one", key, x, args, kwargs)

    def score_one(self, key: Key, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self._call_query_method("score_one", key, x, args, kwargs)

    def is_outlier(self, key: Key, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self._call_query_method("is_outlier", key, x, args, kwargs)

    def transform_one(self, key: Key, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self._call_query_method("transform_one", key, x, args, kwargs)

    def _call_query_method(self, method: str, key: Key, x: Any, args: Any, kwargs: Any) -> Any:
        key = convert_key(key)
        with self._lock:
            if (model := self._store.model_views.get(key)) is None:
                model = self._store.find_model(key, x)
            return getattr(model, method)(x, *args, **kwargs)

    def _call_learning_method(self, method: str, key: Key, x: Any, args: Any, kwargs: Any) -> Any:
        key = convert_key(key)
        with self._lock:
            store = self._store
            if (model := store.model_views.get(key)) is None:
                model = store.find_model(key, x)
            state = model._state
            try:
                result = getattr(model, method)(x, *args, **kwargs)
            except BaseException:
                # The view can already have a state with new features, which is not stored.
                store.model_views.pop(key, None)
                raise
            if model._state is not state or key not in store.model_views:
                store.put_model(key, model)
                store.remove_empty_pools()
            if self.max_keys is not None:
                store.key_index.mark_used((key,))
        return result

    def __len__(self) -> int:
        return len(self._store.key_index.state_indices)

    def __contains__(self, key: object) -> bool:
        return key in self._store.key_index.state_indices

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def keys(self) -> list[Key]:
        """Return the keys in insertion order, or with `max_keys` least recently used first."""
        with self._lock:
            return list(self._store.key_index.state_indices)

    def __getitem__(self, key: Key) -> Any:
        """Return a copy of a key's model. Training the copy does not change the fleet."""
        with self._lock:
            return copy.deepcopy(
                self._store.get_model_view(self._store.key_index.state_indices[key])
            )

    def __setitem__(self, key: Key, model: Any) -> None:
        """Store a copy of the state of `model`, which must have the fleet's options."""
        key, prototype = convert_key(key), self._store.prototype
        if not are_options_equal(model, prototype):
            raise ValueError(
                f"the model must be a {type(prototype).__name__} with the fleet's options"
            )
        with self._lock:
            self._store.put_model(key, model)
            self._store.key_index.mark_used((key,))
            self._store.remove_empty_pools()

    def __delitem__(self, key: Key) -> None:
        with self._lock:
            self._store.remove_key(key)
            self._store.remove_empty_pools()

    def drop(self, *keys: Key) -> None:
        """Remove these keys. Unlike `del fleet[key]`, this ignores unknown ones."""
        converted_keys = [convert_key(key) for key in keys]
        with self._lock:
            for key in converted_keys:
                if key in self:
                    self._store.remove_key(key)
            self._store.remove_empty_pools()

    def table(self) -> dict[str, NDArray[Any]]:
        """Return columns with a row for each key: counts, outlier rate, scale and weights.

        A data frame's constructor accepts the result. A weight that a key lacks is NaN.
        """
        with self._lock:
            state_indices = self._store.key_index.state_indices
            return build_summary_table(
                list(state_indices), map(self._store.get_model_view, state_indices.values())
            )

    def export_state(self, write_block: Callable[[StateBlock], None]) -> dict[str, Any]:
        with self._lock:
            for block in self._store.export_blocks():
                write_block(block)
            return {"keys": self.keys(), "n_evicted": self.n_evicted}

    def import_state(self, blocks: Iterable[SavedBlock], metadata: dict[str, Any]) -> None:
        Fleet.__init__(self, self.model, max_keys=self.max_keys, threads=self.threads)
        self._store.import_blocks(metadata["keys"], blocks, int(metadata["n_evicted"]))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Any:
        # A lock and the addresses of the pages cannot be copied, so a copy is a pickle round trip.
        return self._copy_through_records({} if memo is None else memo)

    __copy__ = __deepcopy__


def check_batch_support(model: Any) -> None:
    if getattr(model, "batch_signature", None) is None or isinstance(model, type):
        raise TypeError(
            f"model must be a streamfit estimator that can run in a fleet, not {model!r:.60}"
        )
