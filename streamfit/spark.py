"""A model for each key of a Spark frame, streaming or static. Needs `streamfit[spark]`."""

import copy
import dataclasses
import functools
import importlib
import io
import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from pyspark.sql import functions as sql
lazy from pyspark.sql import types

from streamfit import checkpoint
from streamfit.base.conversion import Table
from streamfit.checkpoint.archive import read_checkpoint
from streamfit.checkpoint.json_codec import encode_value
from streamfit.fleet.fleet import check_batch_support
from streamfit.validation import check_real

# The Spark type of a result column, by the kind of its NumPy dtype.
_SPARK_TYPES = frozendict(f="double", b="boolean", O="string")
# A gap above this multiple of the median gap may be a clock fault. Derived: between random
# (Poisson) arrivals, its probability is 2⁻²⁰.
_MAX_GAP_RATIO = 20
# The number of later times that confirm such a gap.
_RECENT_TIME_COUNT = 16
# Models count nanoseconds in 64 bits, up to the year 2262. They get a later time as missing.
_MAX_MICROSECONDS = (2**63 - 1) // 1000
_MIN_IDLE_TIMEOUT_SECONDS = 0.001
_MAX_IDLE_TIMEOUT_SECONDS = 1e10
# Each row is passed to Python and back as JSON text, because pandas would round long integers in a
# column with nulls, convert NaN to null, and merge the hour that a DST change repeats.
_LOSSLESS_JSON_OPTIONS = {
    "timeZone": "UTC",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
    "mode": "FAILFAST",
    # The parser sets the column of this name to null, and Spark's readers use the default name.
    "columnNameOfCorruptRecord": "_streamfit_corrupt_record",
}


def process(
    frame: Any,
    model: Any,
    *,
    key: str,
    time: str,
    features: str | Sequence[str] = (),
    target: str | Sequence[str] = (),
    prefix: str = "",
    idle_timeout: float | None = None,
) -> Any:
    """Process each key's rows in time order with a separate model, and add the result columns.

    A row is late if its time is missing, or before the latest that its key learned in an earlier
    micro-batch. It is output with null results and `late` set, and is counted in `n_late`. A time
    far ahead of the key's other times counts as the latest only once later rows confirm it.

    Parameters
    ----------
    frame
        A Spark frame. If it is streaming, so is the result: write it in append mode.
    model
        Any model that `Fleet` takes. Only its options are used. A model with a delay needs a
        static frame, and each of its results is on the row that it belongs to.
    key, time
        The names of the key column and the time column. Times are numbers, dates or timestamps.
    features
        The columns of the features, of a plant's inputs, or of the signals to despike.
    target
        The column of the target, or those of a plant's outputs.
    prefix
        The prefix of the name of each new column.
    idle_timeout
        The seconds of processing time after a key's last row at which its model is dropped. The
        key starts untrained if it returns. By default, models are kept.

    """
    try:
        importlib.import_module("pyspark.sql")
    except ImportError as error:
        raise ImportError("streamfit.spark needs Spark: pip install 'streamfit[spark]'") from error

    check_batch_support(model)
    if frame.isStreaming and getattr(model, "latency", 0):
        raise ValueError(
            f"a streaming frame needs a model without a delay, but this {type(model).__name__} has "
            f"one of {model.latency} rows: the last rows of an idle key would never be output"
        )
    if idle_timeout is not None:
        check_real(
            "idle_timeout", idle_timeout, _MIN_IDLE_TIMEOUT_SECONDS, _MAX_IDLE_TIMEOUT_SECONDS
        )
    sort_time, is_datetime = _convert_time(
        _get_column(frame, time), frame.schema[time].dataType, time
    )
    job = _Job(model.clone(), _convert_names(features), _convert_names(target), is_datetime)
    job.check_columns()
    result_types = job.get_result_types()
    result_names = [prefix + name for name in result_types]
    if duplicates := set(map(str.lower, frame.columns)) & set(map(str.lower, result_names)):
        raise ValueError(f"the frame already has a column {min(duplicates)!r}: give a prefix")
    grouped = frame.select(
        _get_column(frame, key).alias("key"),
        sql.to_json(sql.struct("*"), _LOSSLESS_JSON_OPTIONS).alias("row"),
        sort_time.isNotNull().alias("has_time"),
        sql.coalesce(sort_time, sql.lit(0)).alias("time"),
        *(
            _cast_to_double(frame, name).alias(f"v{j}")
            for j, name in enumerate(job.features + job.targets)
        ),
    ).groupBy("key")
    schema = ", ".join(
        ["row string", *(f"r{j} {data_type}" for j, data_type in enumerate(result_types.values()))]
    )
    if frame.isStreaming:
        results = grouped.applyInPandasWithState(
            lambda key, chunks, state: _process_micro_batch(job, chunks, state, idle_timeout),
            schema,
            "checkpoint binary",
            "append",
            "NoTimeout" if idle_timeout is None else "ProcessingTimeTimeout",
        )
    else:
        results = grouped.applyInPandas(lambda key, rows: job.process_rows(rows, None)[0], schema)
    parsed = results.withColumn("row", sql.from_json("row", frame.schema, _LOSSLESS_JSON_OPTIONS))
    return parsed.select(
        "row.*", *(parsed[f"r{j}"].alias(name) for j, name in enumerate(result_names))
    )


def _convert_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _get_column(frame: Any, name: str) -> Any:
    if name not in frame.columns:
        raise ValueError(f"the frame has no column {name!r}: it has {frame.columns!r:.200}")
    return frame["`" + name.replace("`", "``") + "`"]


def _cast_to_double(frame: Any, name: str) -> Any:
    column, data_type = _get_column(frame, name), frame.schema[name].dataType
    if not isinstance(data_type, types.NumericType | types.BooleanType):
        raise TypeError(f"column {name!r} must hold numbers, not {data_type.simpleString()}")
    return column.cast("double")


def _convert_time(column: Any, data_type: Any, name: str) -> tuple[Any, bool]:
    """Return a time column as numbers or nulls, and whether they are microseconds since 1970."""
    if isinstance(data_type, types.TimestampType):
        return sql.unix_micros(column), True
    if isinstance(data_type, types.TimestampNTZType | types.DateType):
        epoch = sql.lit("1970-01-01").cast("timestamp_ntz")
        return sql.timestamp_diff("MICROSECOND", epoch, column.cast("timestamp_ntz")), True
    if isinstance(data_type, types.IntegralType):
        return column.cast("long"), False
    if isinstance(data_type, types.NumericType):
        number = column.cast("double")
        return sql.when(sql.abs(number) < np.inf, number), False
    raise TypeError(
        f"column {name!r} must hold numbers or timestamps, not {data_type.simpleString()}"
    )


def _scatter_column(values: Any, is_on_time: Any) -> Any:
    """Return a pandas array with nulls for the late rows, in which NaN remains a number."""
    padded = np.zeros(len(is_on_time), values.dtype)
    padded[is_on_time] = values
    if values.dtype.kind == "O":
        padded[~is_on_time] = None
        return pd.array(padded, "string")
    if values.dtype.kind == "f":
        return pd.arrays.FloatingArray(padded, ~is_on_time)
    return padded if len(values) == len(padded) else pd.arrays.BooleanArray(padded, ~is_on_time)


def _sort_rows(times: Any, texts: Any) -> Any:
    """Return the order of rows by time. JSON text breaks ties, so that a replay is exact."""
    order = np.argsort(times, kind="stable")
    sorted_times = times[order]
    if (sorted_times[1:] != sorted_times[:-1]).all():
        return order
    order = texts.argsort()
    return order[np.argsort(times[order], kind="stable")]


class _KeyState(NamedTuple):
    """The state of one key between micro-batches."""

    model: Any
    # The latest confirmed time. An earlier row is late.
    latest_time: float | None = None
    n_late: int = 0
    # The last distinct times that were learned, in ascending order.
    recent_times: Sequence[float] = ()


def _advance_times(state: _KeyState, times: Any) -> _KeyState:
    """Add sorted `times`, and move `latest_time` up to the first gap that may be a clock fault."""
    if not len(times):
        return state
    # A stored time after `times[0]` was unconfirmed, and is now refuted.
    earlier_times = [time for time in state.recent_times if time < times[0]]
    recent = [*earlier_times, *np.unique(times)[-_RECENT_TIME_COUNT - 1 :].tolist()]
    recent = recent[-_RECENT_TIME_COUNT - 1 :]
    gaps = [later - earlier for earlier, later in itertools.pairwise(recent)]
    if not gaps:
        return state._replace(recent_times=recent)
    # One gap has no other to be compared with.
    max_gap = _MAX_GAP_RATIO * statistics.median_low(gaps) if len(gaps) > 1 else 0
    index = next((index for index, gap in enumerate(gaps) if gap > max_gap), len(gaps))
    latest_time = max(recent[index], -math.inf if state.latest_time is None else state.latest_time)
    return state._replace(latest_time=latest_time, recent_times=recent)


@dataclasses.dataclass
class _Job:
    prototype: Any
    features: list[str]
    targets: list[str]
    is_datetime: bool

    @functools.cached_property
    def _untrained_model(self) -> Any:
        """A model that already has the job's features. A copy costs far less than a new state."""
        model, values = self.prototype.clone(), np.zeros((1, len(self.features + self.targets)))
        batch = model.prepare_batch(*self._create_tables(values))
        model._features = batch.map_columns(model._features).features
        model._state = model._create_checked_state(model._features)
        return model

    def check_columns(self) -> None:
        """Check the columns against `batch_signature` on the driver, before any worker runs."""
        name, targets = type(self.prototype).__name__, self.prototype.batch_signature.targets
        if targets == "none":
            if self.targets or not self.features:
                raise ValueError(f"{name} needs features, and takes no target")
        elif not self.targets or (targets == "one" and len(self.targets) > 1):
            raise ValueError(f"{name} needs a target column, not {self.targets}")
        for names in self.features, self.targets:
            if len(set(names)) < len(names):
                raise ValueError(f"a column is named twice in {names}")

    def _compute_columns(self, model: Any, values: Any, times: Any) -> dict[str, Any]:
        """Process the rows, and return the result columns by name, without the model's latency."""
        # A model with several outputs has one for each target, or with no target for each feature.
        output_names = self.targets or self.features
        columns = dict(self._call_model(model, values, times).get_columns(output_names))
        if (latency := getattr(model, "latency", 0)) and len(values):
            for name, pending in model.flush().get_columns(output_names).items():
                columns[name] = np.concatenate([columns[name], pending])[latency:]
        return columns

    def get_result_types(self) -> dict[str, str]:
        """Return the Spark type of each added column. A trial row also validates the options."""
        values = np.zeros((1, len(self.features + self.targets)))
        columns = self._compute_columns(self.prototype.clone(), values, [0])
        result_types = {name: _SPARK_TYPES[item.dtype.kind] for name, item in columns.items()}
        return result_types | {"late": "boolean", "n_late": "long"}

    def _create_tables(self, values: Any) -> list[Any]:
        """Return the arguments X and y of `process`, as the model's `batch_signature` declares."""
        targets, feature_count = self.prototype.batch_signature.targets, len(self.features)
        X, y = (
            Table(values[:, :feature_count], tuple(self.features), None),
            values[:, feature_count:],
        )
        if targets == "none":
            return [X]
        return [X, Table(y, tuple(self.targets), None) if targets == "many" else y]

    def _call_model(self, model: Any, values: Any, times: Any) -> Any:
        signature, arguments = model.batch_signature, self._create_tables(values)
        if signature.has_times:
            t = np.asarray(times)
            if self.is_datetime:
                is_valid = np.abs(t) <= _MAX_MICROSECONDS
                t = np.where(is_valid, t.astype("M8[us]"), np.datetime64("NaT", "us"))
            return model.process(*arguments, t=t)
        return model.process(*arguments)

    def process_rows(self, rows: Any, previous_state: _KeyState | None) -> tuple[Any, _KeyState]:
        """Process a key's rows of one micro-batch."""
        state = previous_state or _KeyState(copy.deepcopy(self._untrained_model))
        model, latest_time, n_late, _ = state
        texts, times = rows["row"].array, rows["time"].to_numpy()
        order = _sort_rows(times, texts)
        times, is_on_time = times[order], rows["has_time"].to_numpy(bool)[order]
        if latest_time is not None:
            is_on_time &= times >= latest_time
        value_names = [f"v{j}" for j in range(len(self.features + self.targets))]
        values = np.column_stack([rows[name].to_numpy(float) for name in value_names])
        outputs = self._compute_columns(model, values[order[is_on_time]], times[is_on_time])
        n_late += int(np.count_nonzero(~is_on_time))
        columns = [_scatter_column(column, is_on_time) for column in outputs.values()]
        columns += [~is_on_time, np.full(len(rows), n_late)]
        state = _advance_times(state._replace(n_late=n_late), times[is_on_time])
        results = {"row": texts.take(order)} | {f"r{j}": item for j, item in enumerate(columns)}
        return pd.DataFrame(results, copy=False), state

    def _get_column_roles(self) -> list[Any]:
        return [self.features, self.targets, self.is_datetime]

    def encode_state(self, key_state: _KeyState) -> bytes:
        note = {
            "columns": self._get_column_roles(),
            "latest": key_state.latest_time,
            "n_late": key_state.n_late,
            "recent": key_state.recent_times,
        }
        return checkpoint.dumps(key_state.model, note)

    def restore_state(self, data: bytes) -> _KeyState:
        untrained = copy.deepcopy(self._untrained_model)
        model, note = read_checkpoint(io.BytesIO(data), "the key's state", untrained)
        is_same_model = model is untrained or encode_value(model) == encode_value(untrained)
        if note["columns"] != self._get_column_roles() or not is_same_model:
            raise ValueError(
                "the query's checkpoint has another model or other columns: "
                "restore those, or give a new checkpointLocation"
            )
        # Release 0.1.0 stored the latest time only.
        recent_times = note.get("recent", [] if note["latest"] is None else [note["latest"]])
        return _KeyState(model, note["latest"], note["n_late"], recent_times)


def _process_micro_batch(
    job: _Job, chunks: Iterable[Any], state: Any, idle_timeout: float | None
) -> Iterator[Any]:
    if state.hasTimedOut:
        state.remove()
        return
    # Spark splits a key's rows into unordered chunks, so all are needed before any is learned.
    first, *others = chunks
    rows = pd.concat([first, *others]) if others else first
    results, key_state = job.process_rows(
        rows, job.restore_state(state.get[0]) if state.exists else None
    )
    state.update((job.encode_state(key_state),))
    if idle_timeout is not None:
        state.setTimeoutDuration(math.ceil(1000 * idle_timeout))
    yield results
