"""A validated block of rows, in the form that `Fleet` and Spark pass to any model."""

import abc
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from streamfit.base.conversion import UNIT_WEIGHTS, Array, Table, as_weights
from streamfit.base.features import Features
from streamfit.base.result import Result
from streamfit.base.timestamps import Timestamps
from streamfit.runtime.layout import Indices


class BatchSignature(NamedTuple):
    """The arguments that a model's `process` takes after its inputs."""

    targets: Literal["none", "one", "many"]
    has_weights: bool = True
    # The state then has the integer fields `clock_kind` and `epoch` of a `Clock`.
    has_times: bool = False


class ColumnMap(NamedTuple):
    """How the columns of a batch map onto states with the same features."""

    # The features that those states must have before they process the batch.
    features: Features
    # The batch's column for each of the state's inputs and targets, or -1 if it has none.
    sources: Indices
    target_sources: Indices
    # The state's output for each column of the result.
    output_indices: Indices


class Batch(abc.ABC):
    """The result of `Estimator.prepare_batch`."""

    result_class: ClassVar[type[Result]] = Result
    timestamps: Timestamps | None = None

    def __init__(self, inputs: Array, targets: Array, w: Any = None) -> None:
        self.inputs, self.targets = inputs, targets
        self.weights = UNIT_WEIGHTS if w is None else as_weights(w, len(targets))

    @abc.abstractmethod
    def map_columns(self, features: Features) -> ColumnMap:
        """Return the map for states that have had `features` so far."""

    def create_result(self, table: Array) -> Result:
        """Wrap the table that the states have filled."""
        return self.result_class(table)


class RowBatch(Batch):
    """Rows of named features, with one column of targets or none."""

    def __init__(self, table: Table, targets: Array, w: Any = None) -> None:
        super().__init__(table.values, targets, w)
        self._table = table

    def map_columns(self, features: Features) -> ColumnMap:
        return self._map_features(
            features.match_positions(self._table.names).add_table_columns(self._table)
        )

    def map_known_columns(self, features: Features) -> ColumnMap:
        """Return the map that ignores the columns that are not in `features`."""
        renamed = features.match_positions(self._table.names)
        return self._map_features(renamed)._replace(features=features)

    def _map_features(self, features: Features) -> ColumnMap:
        sources = features.find_source_columns(self._table)
        return ColumnMap(features, sources, np.arange(self.targets.shape[1]), np.arange(1))


def invert_target_sources(target_sources: Indices) -> Indices:
    """Return the `output_indices` that put results in the order of the batch's target columns."""
    return np.argsort(target_sources)[np.count_nonzero(target_sources < 0) :]
