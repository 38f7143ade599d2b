"""The base class of every model: options, feature names and one compiled state."""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamfit.base.batches import Batch, BatchSignature
from streamfit.base.conversion import UNIT_WEIGHTS, Array
from streamfit.base.features import Features
from streamfit.base.locking import lock_public_members, locked, transfer_lock
from streamfit.base.options import Configurable
from streamfit.checkpoint.protocol import SavedBlock
from streamfit.runtime import drivers
from streamfit.runtime.layout import Indices
from streamfit.runtime.state import CHANGE, OUTLIER, ModelState


class Estimator[State: ModelState](Configurable, base.Estimator):
    """A river estimator whose whole fitted state is `_state`.

    The shapes in the state follow from the options and `_features` alone, so those three are all
    that a checkpoint or a fleet needs to know of a model.
    """

    max_features: ClassVar[int] = 1024
    # `None` for a model that `Fleet` and Spark cannot run.
    batch_signature: ClassVar[BatchSignature | None] = None
    _compiled_methods: ClassVar[tuple[str, ...]] = ("step",)

    _state: State
    _features: Features

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        lock_public_members(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_state":
            transfer_lock(vars(self).get(name), value)
        super().__setattr__(name, value)

    __deepcopy__ = locked(Configurable.__deepcopy__)
    __reduce__ = locked(Configurable.__reduce__)
    export_state = locked(Configurable.export_state)
    _set_options = locked(Configurable._set_options)

    @abc.abstractmethod
    def _create_state(self, features: Features) -> State:
        """Return an untrained state for these features."""

    def _get_initial_features(self) -> Features:
        """Return the features that the options already name."""
        return Features()

    @locked
    def reset(self) -> None:
        """Discard the fitted state, and keep the options."""
        self._features = self._get_initial_features()
        self._state = self._create_checked_state(self._features)

    def _is_trained(self) -> bool:
        return self.n_seen > 0

    def _adapt_state(self, candidate: Self) -> bool:
        """Copy the words in which the two untrained states differ, if their shapes are equal."""
        old, new = (model._create_state(self._features) for model in (self, candidate))
        if type(old) is not type(new) or len(old.memory) != len(new.memory):
            return False
        differs = old.memory.view(np.int64) != new.memory.view(np.int64)
        self._state.memory[differs] = new.memory[differs]
        return True

    def _create_checked_state(self, features: Features) -> State:
        """Return an untrained state, or raise if there are more than `max_features` features."""
        if len(features) > self.max_features:
            raise ValueError(
                f"{type(self).__name__} takes at most {self.max_features:,} features, "
                f"not {len(features):,}"
            )
        return self._create_state(features)

    def _add_features(self, features: Features) -> None:
        """Move the fitted state into one for `features`, a superset of the current ones."""
        raise NotImplementedError

    def _check_sources(self, sources: Indices, is_learning_subset: bool = False) -> None:
        """Raise if a block must have a column for a feature whose source is negative.

        `is_learning_subset` says that the block will be learned, and has no new column.
        """

    @property
    def n_seen(self) -> int:
        """The number of rows passed to the learning methods."""
        return self._state.n_seen

    @property
    def n_skipped(self) -> int:
        """The number of rows that had a missing reading, and were not learned."""
        return self._state.n_skipped

    @property
    def n_outliers(self) -> int:
        """The number of rows flagged as outliers."""
        return self._state.n_outliers

    @property
    def n_changes(self) -> int:
        """The number of confirmed changes."""
        return self._state.n_changes

    @property
    def outlier_detected(self) -> bool:
        """Whether the last row learned was an outlier."""
        return bool(self._state.last_flags & OUTLIER)

    @property
    def drift_detected(self) -> bool:
        """Whether the last row learned confirmed a change, as in river's drift detectors."""
        return bool(self._state.last_flags & CHANGE)

    def prepare_batch(self, X: Any, y: Any = None, w: Any = None, t: Any = None) -> Batch:
        """Validate the arguments of `process` for a fleet, without changing the model."""
        name, signature = type(self).__name__, self.batch_signature
        if signature is None:
            raise TypeError(f"{name} cannot run in a fleet")
        if signature.targets != "none" and y is None:
            raise TypeError(f"{name} needs the targets y")
        hint = ": give times as t=" if signature.has_times else ""
        for parameter, value, is_accepted in (
            ("y", y, signature.targets != "none"),
            ("w", w, signature.has_weights),
            ("t", t, signature.has_times),
        ):
            if value is not None and not is_accepted:
                raise TypeError(f"{name} takes no {parameter}{hint}")
        return self._create_batch(X, y, w, t)

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        """Convert arguments that agree with `batch_signature`."""
        raise NotImplementedError

    def get_summary(self) -> dict[str, float]:
        """Return the fitted values by name: the model's columns in `Fleet.table`."""
        return {}

    @locked
    def import_state(self, blocks: Iterable[SavedBlock], metadata: dict[str, Any]) -> None:
        (block,) = blocks
        features = Features(block.names, block.columns)
        is_template = (
            "_state" in vars(self) and not self.n_seen and self._features.is_equal_to(features)
        )
        template = self._state if is_template else self._create_checked_state(features)
        (memory,) = block.decode_states(template)
        self._features, self._state = features, template.from_memory(memory)

    def _compile(self) -> None:
        """Compile every kernel that this model's methods can call."""
        for method in self._compiled_methods:
            drivers.get_method_address(self._state, method)
        drivers.get_sample_driver()
        drivers.get_block_driver()

    def _run_block(
        self,
        method: str,
        inputs: Array,
        sources: Indices,
        targets: Array,
        weights: Array = UNIT_WEIGHTS,
    ) -> Array:
        """Run a method of the state over validated rows. Return the table of a `Result`."""
        table: Array = drivers.run_block(self._state, method, inputs, sources, targets, weights)
        return table


def merge_summaries(summaries: dict[Any, dict[str, float]]) -> dict[str, float]:
    """Merge the summaries of several signals, with the signal's name as each column's prefix."""
    return {
        name if len(summaries) == 1 else f"{signal}_{name}": value
        for signal, summary in summaries.items()
        for name, value in summary.items()
    }
