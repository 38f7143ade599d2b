"""Online removal of spikes and missing values from a signal."""

import copy
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from river import base

from streamfit.base.batches import Batch, BatchSignature, ColumnMap, invert_target_sources
from streamfit.base.conversion import UNIT_WEIGHTS, Array, Table, as_number, as_table, wrap_like
from streamfit.base.estimator import Estimator, merge_summaries
from streamfit.base.features import Features, convert_sample
from streamfit.base.learner import Sample
from streamfit.base.locking import lock_free, locked
from streamfit.base.result import Result
from streamfit.base.timestamps import Clock, as_times, read_timestamps
from streamfit.despiking.kernels.channel import Channel
from streamfit.despiking.kernels.despiker import DespikerState
from streamfit.runtime.drivers import get_short_block_driver, run_block, run_sample, run_short_block
from streamfit.runtime.state import OUTLIER, PREDICTION, RESULT_COUNT, SKIPPED
from streamfit.validation import check_integer, check_positive

# Size limits.
_MAX_DELAY_SAMPLES = 1024
_MAX_WIDTH_SAMPLES = 256
# The time is the only input column of the state.
_TIME_SOURCES = np.zeros(1, dtype=np.int64)
_TIME_COLUMNS = ("t",)
_UNTIMED_SAMPLE = {"t": math.nan}
# One NaN, repeated without memory for a block of any length.
_UNTIMED_ROWS = np.broadcast_to(math.nan, (2**40, 1))


class Despiked(Result):
    """A `Result` whose `value` is the cleaned signal, and whose `error` is input − `value`.

    `outlier` marks every sample that was replaced, and `skipped` those that were missing.
    """

    __module__ = "streamfit"
    __slots__ = ()

    @property
    def value(self) -> Array:
        return self.prediction


class SignalBatch(Batch):
    """Signals as the targets, with the time as the only input."""

    result_class = Despiked

    def __init__(self, values: Any, t: Any) -> None:
        self._table = as_table(values, "values")
        row_count, column_count = self._table.values.shape
        if not column_count:
            raise ValueError("values must have at least one column")
        super().__init__(np.broadcast_to(math.nan, (row_count, 1)), self._table.values)
        self.timestamps = None if t is None else read_timestamps(t, row_count)

    def map_columns(self, features: Features) -> ColumnMap:
        features = features.add_table_columns(self._table)
        sources = features.find_source_columns(self._table)
        return ColumnMap(features, np.arange(1), sources, invert_target_sources(sources))


class _LearnedBlock(NamedTuple):
    """The input and output of the last `learn_many`, and the value of `n_seen` after it."""

    n_seen: int
    rows: Array
    outputs: Array


class Despiker(Estimator[DespikerState], base.Transformer):
    """Replaces spikes and gaps in a signal, and passes every other sample unchanged.

    It follows steps, ramps and changes of the noise level, and learns the jumps and levels that
    recur in the signal. As a river transformer it cleans each feature as a separate signal.
    `despike` cleans a whole array.

    Parameters
    ----------
    delay
        The latency of `process` in samples. Output `i` corresponds to input `i - delay`, the
        first `delay` outputs are NaN, and `flush` gives the last ones. With a delay of `width` or
        more, steps are preserved and spikes are replaced by interpolation. `transform_one` and
        `transform_many` always return the rows that they are given, without look-ahead.
    threshold
        The forecast error, in standard deviations, above which a sample is a spike candidate.
    width
        The longest run of candidates that is a spike. By default this is 2, and a candidate
        passes at once if its size or its level recurs. With an integer, every candidate is
        replaced until the run is longer than `width`.

    Examples
    --------
    >>> import streamfit
    >>> signal = [20.0, 20.1, 20.1, 20.0, 20.1, 20.0, 85.0, 20.1, None, 20.0]
    >>> cleaned = streamfit.Despiker().process(signal)
    >>> cleaned.outlier.nonzero()[0].tolist()
    [6, 8]
    >>> cleaned.value.round().tolist()
    [20.0, 20.0, 20.0, 20.0, 20.0, 20.0, 20.0, 20.0, 20.0, 20.0]

    """

    batch_signature = BatchSignature("none", has_weights=False, has_times=True)
    _state_attributes = frozenset({"_features", "_state", "_learned_block"})
    # A pipeline calls `transform_many` on the block that it has just passed to `learn_many`.
    _learned_block: _LearnedBlock | None = None

    def __init__(self, *, delay: int = 0, threshold: float = 4.0, width: int | None = None) -> None:
        self.delay = delay
        self.threshold = threshold
        self.width = width
        self.reset()

    def _unit_test_skips(self) -> set[str]:
        # That check treats the rows of a block as alternatives for the next sample. They are
        # consecutive samples here, or `transform_many` would flatten every trend.
        return {"check_transform_many_matches_transform_one"}

    def reset(self) -> None:
        super().reset()
        self._learned_block = None

    @property
    def latency(self) -> int:
        """The number of samples by which the results of `process` lag its input."""
        return self.delay

    def _create_state(self, features: Features) -> DespikerState:
        channel = Channel.create(
            check_positive("threshold", self.threshold),
            None
            if self.width is None
            else check_integer("width", self.width, 1, _MAX_WIDTH_SAMPLES),
            check_integer("delay", self.delay, 0, _MAX_DELAY_SAMPLES),
        )
        return DespikerState.create(channel, len(features) or 1)

    def _extend_state(self, features: Features) -> DespikerState:
        """Return the state, or a copy with an untrained channel for each new feature."""
        old, old_count = self._state, len(self._features)
        if len(features) == old_count:
            return old
        new = self._create_checked_state(features)
        for channel in new.channels:
            # A new signal counts as missing until now, which aligns the delayed outputs.
            for _ in range(min(old.n_seen, self.delay)):
                channel.queue.push_sample(0.0, math.nan, math.nan, math.inf, OUTLIER | SKIPPED)
        return old.replace(
            channels=old.channels[:old_count] + new.channels[old_count:],
            last_row=np.append(old.last_row[: old_count + 1], new.last_row[old_count + 1 :]),
            last_outputs=np.append(old.last_outputs[:old_count], new.last_outputs[old_count:]),
        )

    def _add_features(self, features: Features) -> None:
        self._features, self._state = features, self._extend_state(features)

    def _compile(self) -> None:
        super()._compile()
        get_short_block_driver()

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        return SignalBatch(X, t)

    def get_summary(self) -> dict[str, float]:
        channels = zip(self._features.columns, self._state.channels, strict=False)
        return merge_summaries({name: {"scale": channel.bank.sd} for name, channel in channels})

    def _convert_times(self, t: Any, length: int) -> tuple[Array, Clock]:
        return as_times(t, length, Clock(self._state.clock_kind, self._state.epoch))

    def _process_rows(
        self, features: Features, values: Array, times: Array, clock: Clock, is_delayed: bool = True
    ) -> Array:
        """Clean validated `values`, whose columns are in the order of the state."""
        self._add_features(features)
        self._state.clock_kind, self._state.epoch = clock
        return _run_rows(self._state, times, values, is_delayed)

    @lock_free
    def process(self, values: Any, t: Any = None) -> Despiked:
        """Clean a block. Blocks of any size give the same result.

        Parameters
        ----------
        values
            A signal, or an array or frame with a signal in each column.
        t
            The time of each sample, as numbers or datetimes, if they are not evenly spaced.

        """
        state = self._state
        if t is None and len(self._features.columns) == 1 and type(values) is np.ndarray:
            times = _UNTIMED_ROWS[: values.size]
            if (
                results := run_short_block(state, times, 1, _TIME_SOURCES, values, True)
            ) is not None:
                return Despiked(results)
        return self._process(values, t)

    @locked
    def _process(self, values: Any, t: Any) -> Despiked:
        table = as_table(values, "values")
        features, ordered = self._arrange_columns(table)
        times, clock = self._convert_times(t, len(ordered))
        if not len(ordered):
            return Despiked(np.empty((RESULT_COUNT, *table.values.shape)))
        results = self._process_rows(features, ordered, times, clock)
        if ordered is table.values:
            return Despiked(results)
        return Despiked(results[:, :, _find_output_indices(features, table.names)])

    def _arrange_columns(self, table: Table) -> tuple[Features, Array]:
        """Return the features with those of `table` added, and its values in their order."""
        column_count = table.values.shape[1]
        if not column_count:
            raise ValueError("values must have at least one column")
        features = self._features.add_table_columns(table)
        sources = features.find_source_columns(table)
        if sources.tolist() == list(range(column_count)):
            return features, table.values
        return features, np.where(sources >= 0, table.values[:, sources], math.nan)

    @lock_free
    def process_one(self, value: float | None, t: Any = None) -> float:
        """Clean one sample of one signal. `outlier_detected` says whether it was replaced."""
        reading = value if isinstance(value, float) else as_number(value, "value")
        state = self._state
        if (
            t is None
            and len(self._features.columns) == 1
            and (outcome := run_sample(state, "step", _UNTIMED_SAMPLE, _TIME_COLUMNS, reading))
        ):
            return outcome[PREDICTION]
        return float(self.process([reading], None if t is None else [t]).value[0])

    def flush(self) -> Despiked:
        """Return the `delay` pending outputs, as classified so far. The state is not modified."""
        # Missing samples push the pending ones out of the queue, and change no classification.
        rows = np.full((self.delay, len(self._state.last_row)), math.nan)
        results = _run_rows(copy.deepcopy(self._state), rows[:, 0], rows[:, 1:], True)
        return Despiked(results[:, :, _find_output_indices(self._features, None) or [0]])

    def learn_one(self, x: Sample, t: Any = None) -> None:
        """Process the next sample of each feature. An absent feature is a missing value."""
        values = convert_sample(x)
        features = self._features.add_names(values)
        times, clock = self._convert_times(None if t is None else [t], 1)
        if features.names:
            self._process_rows(features, _build_row(features, values), times, clock)

    def transform_one(self, x: Sample, t: Any = None) -> Sample:
        """Return `x` cleaned, whether it is the sample just learned or the next one."""
        values = convert_sample(x)
        if not values:
            return {}
        features = self._features.add_names(values)
        state, row = self._extend_state(features), _build_row(features, values)
        times, _ = self._convert_times(None if t is None else [t], 1)
        is_same_time = t is None or times[0] == state.last_row[0]
        if is_same_time and np.array_equal(row[0], state.last_row[1:], equal_nan=True):
            cleaned = state.last_outputs
        else:
            cleaned = _run_rows(copy.deepcopy(state), times, row, False)[PREDICTION, 0]
        outputs = dict(zip(features.columns, cleaned.tolist(), strict=True))
        return {
            name: x[name] if outputs[name] == value or math.isnan(outputs[name]) else outputs[name]
            for name, value in values.items()
        }

    def learn_many(self, X: Any, t: Any = None) -> None:
        """Process the next samples of each column. An absent column has missing values."""
        features, values = self._arrange_columns(as_table(X))
        times, clock = self._convert_times(t, len(values))
        if len(values):
            results = self._process_rows(features, values, times, clock, False)
            rows = np.c_[times, values]
            self._learned_block = _LearnedBlock(self.n_seen, rows, results[PREDICTION])

    def transform_many(self, X: Any, t: Any = None) -> Any:
        """Return consecutive rows cleaned, whether they are the block just learned or the next."""
        table, learned = as_table(X), self._learned_block
        features, values = self._arrange_columns(table)
        rows = np.c_[self._convert_times(t, len(values))[0], values]
        compared = slice(t is None, None)
        if (
            learned is not None
            and learned.n_seen == self.n_seen
            and np.array_equal(learned.rows[:, compared], rows[:, compared], equal_nan=True)
        ):
            outputs = learned.outputs
        else:
            state = copy.deepcopy(self._extend_state(features))
            outputs = _run_rows(state, rows[:, 0], values, False)[PREDICTION]
        outputs = outputs[:, _find_output_indices(features, table.names)]
        is_vector = table.frame is None and np.ndim(X) == 1
        return outputs[:, 0] if is_vector else wrap_like(table, outputs)


def _build_row(features: Features, values: dict[Hashable, float]) -> Array:
    return np.array([[values.get(name, math.nan) for name in features.columns]])


def _find_output_indices(features: Features, names: tuple[Hashable, ...] | None) -> list[int]:
    """Return the state's index of each named column, or of each column of an array."""
    return [features.columns.index(name) for name in names or features.names]


def _run_rows(state: DespikerState, times: Array, values: Array, is_delayed: bool) -> Array:
    weights = UNIT_WEIGHTS if is_delayed else np.zeros(len(values))
    results: Array = run_block(state, "step", times[:, None], _TIME_SOURCES, values, weights)
    return results
