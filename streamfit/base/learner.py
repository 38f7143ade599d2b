"""The base class of learners, which accept dicts, frames and arrays."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, cast

import numpy as np

from streamfit.base.conversion import (
    MAX_SAMPLE_WEIGHT,
    UNIT_WEIGHTS,
    Array,
    Table,
    as_number,
    as_signal,
    as_table,
    as_weights,
    wrap_like,
)
from streamfit.base.estimator import Estimator
from streamfit.base.features import Features, convert_sample
from streamfit.base.locking import locked
from streamfit.base.result import Result
from streamfit.runtime.drivers import get_short_block_driver, run_sample, run_short_block
from streamfit.runtime.layout import Indices
from streamfit.runtime.state import OUTLIER, RESULT_COUNT, LearnerState, Outcome

Sample = dict[Hashable, Any]

# Before this many rows, a frame of known columns is learned even if it lacks a dense one.
# river's check_learn_many_matches_learn_one requires that of its first 60 rows.
MIN_SCHEMA_ROWS = 60
# A narrower state is copied in less time than its Python objects take to build.
_MIN_RESERVING_COLUMNS = 64
# Spare columns take time on every row, so the steps are small.
_COLUMN_GROWTH_RATIO = 1.0625


class Learner(Estimator[LearnerState]):
    """A model of rows with named features. A subclass implements `_create_state`."""

    _compiled_methods = ("step", "predict_row", "score_row")
    # Whether dicts with new keys widen the state in geometric steps, for an amortized cost.
    _reserves_columns = False

    def _add_features(self, features: Features) -> None:
        if features is self._features:
            return
        if self._state.n_seen and len(features) == len(self._features):
            # Only the names differ. A fleet detects the change by the state's identity.
            state = self._state.from_memory(self._state.memory)
        else:
            state = self._create_checked_state(features)
            if self._state.n_seen:
                state.copy_learned_state(state, self._state)
        self._features, self._state = features, state

    def _check_sources(self, sources: Indices, is_learning_subset: bool = False) -> None:
        source_list = sources.tolist()
        if -1 not in source_list or (is_learning_subset and self.n_seen < MIN_SCHEMA_ROWS):
            return
        columns = enumerate(self._features.columns)
        if names := [name for j, name in columns if source_list[j] < 0 and self._state.is_dense(j)]:
            raise ValueError(
                f"X lacks the features {names!r:.200}: give a column of NaN for missing readings"
            )

    def _find_sources(self, table: Table) -> Indices:
        """Return the column of `table` for each feature, in a call that does not learn."""
        sources = self._features.match_positions(table.names).find_source_columns(table)
        self._check_sources(sources)
        return sources

    def _select_values(self, values: dict[Hashable, float]) -> dict[Hashable, float]:
        """Return a sample's values by feature, in a call that does not learn.

        Raise if the sample is empty or has other keys, and has none of the dense features.
        """
        features, is_dense = self._features, self._state.is_dense
        if features.match_positions(values) is not features:
            return dict(zip(features.names, values.values(), strict=True))
        selected = features.select_values(values)
        if 0 < len(selected) == len(values) or len(selected) == len(features):
            return selected
        if any(name in selected and is_dense(j) for j, name in enumerate(features.columns)):
            return selected
        if names := [name for j, name in enumerate(features.columns) if is_dense(j)]:
            raise ValueError(
                f"x has none of the features {names!r:.200}, only the keys {list(values)!r:.200}"
            )
        return selected

    @property
    def scale(self) -> float:
        """The standard deviation of the inliers' errors. It is 0 until there is an estimate."""
        return self._state.noise_sd

    def _learn_one(self, x: Sample, y: float | None, w: float) -> None:
        if type(w) is not float or not 0.0 <= w <= MAX_SAMPLE_WEIGHT:
            w = float(as_weights(as_number(w, "w"), 1)[0])
        if run_sample(self._state, "step", x, self._features.columns, y, w) is None:
            self._learn_converted(convert_sample(x), y, w)

    @locked
    def _learn_converted(self, values: Sample, y: float | None, w: float) -> None:
        features = self._features.match_positions(values).add_names(values)
        if self._reserves_columns and len(features) > len(self._features) >= _MIN_RESERVING_COLUMNS:
            count = math.ceil(_COLUMN_GROWTH_RATIO * len(self._features))
            features = features.reserve_columns(min(count, self.max_features))
        self._add_features(features)
        features = self._features
        run_sample(self._state, "step", features.select_values(values), features.columns, y, w)

    def _evaluate_one(self, method: str, x: Sample, y: float | None) -> Outcome:
        """Run `predict_row` or `score_row` on a sample."""
        outcome = run_sample(self._state, method, x, self._features.columns, y)
        if outcome and x:
            return outcome
        return self._evaluate_converted(method, convert_sample(x), y)

    @locked
    def _evaluate_converted(self, method: str, values: Sample, y: float | None) -> Outcome:
        if values and self._is_uninitialized():
            untrained = self._clone_with_features(self._features.add_names(values))
            return untrained._evaluate_one(method, values, y)
        selected = self._select_values(values)
        return cast(Outcome, run_sample(self._state, method, selected, self._features.columns, y))

    def _score_one(self, x: Sample, y: float | None) -> float:
        _, error, spread, _ = self._evaluate_one("score_row", x, y)
        return abs(error) / spread

    def _is_outlier(self, x: Sample, y: float | None) -> bool:
        *_, flags = self._evaluate_one("score_row", x, y)
        return bool(flags & OUTLIER)

    def _compile(self) -> None:
        super()._compile()
        get_short_block_driver()

    def _process_rows(self, X: Any, y: Any, w: Any, has_target: bool) -> Result:
        """Implement `process`. A short block of arrays needs no conversion and no lock."""
        state, features = self._state, self._features
        if w is None:
            column_count, sources = len(features.names), features.array_sources
            results = run_short_block(state, X, column_count, sources, y, has_target)
            if results is not None:
                return Result(results)
        table = as_table(X)
        targets = convert_targets(table, y) if has_target else table.values[:, :0]
        return self._process(table, targets, w)

    @locked
    def _process(self, table: Table, targets: Array, w: Any) -> Result:
        weights = UNIT_WEIGHTS if w is None else as_weights(w, len(targets))
        if not len(targets):
            return Result(np.empty((RESULT_COUNT, 0, 1)))
        features = self._features.match_positions(table.names).add_table_columns(table)
        sources = features.find_source_columns(table)
        self._check_sources(sources, features is self._features)
        self._add_features(features)
        return Result(self._run_block("step", table.values, sources, targets, weights))

    def _evaluate_many(self, method: str, table: Table, targets: Array | None = None) -> Result:
        if targets is None:
            targets = np.broadcast_to(math.nan, (len(table.values), int(self._supervised)))
        if table.values.shape[1] and self._is_uninitialized():
            untrained = self._clone_with_features(self._features.add_table_columns(table))
            return untrained._evaluate_many(method, table, targets)
        return Result(self._run_block(method, table.values, self._find_sources(table), targets))

    def _is_uninitialized(self) -> bool:
        return not self._features.names and not self.n_seen

    def _clone_with_features(self, features: Features) -> Learner:
        """Return an untrained copy with these features, to which positional options then apply."""
        untrained = self.clone()
        untrained._add_features(features)
        return untrained

    def predict_many(self, X: Any) -> Any:
        """Predict each row: a series for a frame, and an array for an array."""
        table = as_table(X)
        return wrap_like(table, self._evaluate_many("predict_row", table).prediction.copy())


def get_named_features(option: Any) -> Features:
    """Return the features that a per-feature option names, if it is a dict."""
    return Features().add_names(option) if isinstance(option, Mapping) else Features()


def convert_targets(table: Table, y: Any) -> Array:
    return as_signal(y, "y", len(table.values))[:, None]
