"""Fault detection, isolation and reconstruction for related sensors."""

import copy
import math
from collections.abc import Hashable
from typing import Any, Literal, Self

import numpy as np
from river import base

from streamfit.base.batches import Batch, BatchSignature, ColumnMap, invert_target_sources
from streamfit.base.conversion import UNIT_WEIGHTS, Array, as_table
from streamfit.base.estimator import Estimator
from streamfit.base.features import Features, convert_sample
from streamfit.base.learner import Sample
from streamfit.base.locking import lock_free, locked
from streamfit.runtime.drivers import run_sample
from streamfit.runtime.layout import Indices
from streamfit.runtime.serialization import iterate_fields
from streamfit.runtime.state import PREDICTION, RESULT_COUNT
from streamfit.subspace.kernels.monitoring.monitor import MonitorState
from streamfit.subspace.monitor_result import Diagnosis, MonitorResult
from streamfit.validation import check_memory, check_real

# The automatic memory is max(1000, 10 d) rows. Tuned on the reconstruction benchmark.
_AUTO_MEMORY_ROWS = 1000.0
_AUTO_MEMORY_ROWS_PER_SENSOR = 10.0
_MIN_FALSE_ALARM_RATE = 1e-9
_MAX_FALSE_ALARM_RATE = 0.2
# The sensors are the state's targets, because the drivers allocate an output for each target.
_NO_SOURCES: Indices = np.empty(0, np.int64)


class SensorBatch(Batch):
    """Rows of sensor readings. With `requires_all`, a frame must have every known sensor."""

    def __init__(self, X: Any, requires_all: bool = True) -> None:
        self._requires_all = requires_all
        self._table = as_table(X)
        values = self._table.values
        if not values.shape[1]:
            raise ValueError("X must have at least one column")
        super().__init__(values[:, :0], values)
        self._sensor_names = self._table.names or tuple(range(values.shape[1]))

    def map_columns(self, features: Features) -> ColumnMap:
        features = features.add_table_columns(self._table)
        sources = features.find_source_columns(self._table)
        if self._requires_all and (sources < 0).any():
            raise ValueError(
                f"X has no column for the sensor {features.columns[sources.argmin()]!r}: "
                "give its missing readings as NaN"
            )
        self._sensor_names = self._table.names or features.names
        return ColumnMap(features, _NO_SOURCES, sources, invert_target_sources(sources))

    def create_result(self, table: Array) -> MonitorResult:
        return MonitorResult(table, self._sensor_names)


class ProcessMonitor(Estimator[MonitorState], base.AnomalyDetector):
    """Detects a fault among related sensors, isolates the sensor and reconstructs its reading.

    Each sensor is predicted from the others, and its residual is charted for spikes, shifts and
    noise. Rows must be in time order. Sensors may have any units, and may be serially correlated,
    quantized, constant or missing. The model follows slow drift and new operating points, and does
    not learn a fault until `accept_state` is called. While one sensor is faulty, the others are
    still monitored and learned.

    Parameters
    ----------
    false_alarm_rate
        The fraction of normal rows that may alarm, from 1e-9 to 0.2.
    memory
        How many normal rows the model remembers: a number, `math.inf`, or `"auto"` for
        max(1000, 10 d) with d sensors. It is at least 178 + 2 d.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1100, 1)) * [1, 20, -3, 5] + rng.normal(0, 0.1, (1100, 4))
    >>> X[1000:, 2] += 2.0
    >>> monitor = streamfit.ProcessMonitor()
    >>> monitor.learn_many(X[:1000])
    >>> result = monitor.process(X[1000:])
    >>> bool(result.outlier.all()), set(result.sensor), round(result.error[:, 2].mean().item(), 1)
    (True, {2}, 2.0)

    References
    ----------
    D. M. Hawkins, Multivariate quality control based on regression-adjusted variables,
    Technometrics 33 (1991).
    C. F. Alcala and S. J. Qin, Reconstruction-based contribution for process monitoring,
    Automatica 45 (2009).

    """

    max_features = 512
    batch_signature = BatchSignature("none", has_weights=False)
    _compiled_methods = ("step", "predict_row", "score_row")
    _mutable_options = frozenset({"false_alarm_rate", "memory"})

    def __init__(self, false_alarm_rate: float = 0.01, *, memory: float | str = "auto") -> None:
        self.false_alarm_rate = false_alarm_rate
        self.memory = memory
        self.reset()

    def _create_state(self, features: Features) -> MonitorState:
        rate = check_real(
            "false_alarm_rate", self.false_alarm_rate, _MIN_FALSE_ALARM_RATE, _MAX_FALSE_ALARM_RATE
        )
        memory = check_memory(self.memory) or max(
            _AUTO_MEMORY_ROWS, _AUTO_MEMORY_ROWS_PER_SENSOR * len(features)
        )
        return MonitorState.create(len(features), rate, memory)

    def _adapt_state(self, candidate: Self) -> bool:
        self._state.is_evaluated = False
        return super()._adapt_state(candidate)

    def _add_features(self, features: Features) -> None:
        if features is self._features:
            return
        old, new = self._state, self._create_checked_state(features)
        old_views, new_views = (iterate_fields(state, state.memory[None]) for state in (old, new))
        for old_view, new_view in zip(old_views, new_views, strict=True):
            if old_view.key and not old_view.field.storage.from_options:
                new_view.values[*map(slice, old_view.values.shape)] = old_view.values
        new.refresh_tolerances()
        self._features, self._state = features, new

    @property
    def status(self) -> Literal["warming_up", "normal", "alarm"]:
        """The state after the last row. The warm-up takes 50 + 2 d rows, and never alarms."""
        if not self._state.is_fitted:
            return "warming_up"
        return "alarm" if self.outlier_detected else "normal"

    @property
    def n_rows_needed(self) -> int:
        """How many more rows the warm-up needs."""
        buffer = self._state.warm_up
        return 0 if self._state.is_fitted else buffer.get_capacity() - buffer.row_count

    @property
    def isolated_sensor(self) -> Hashable | None:
        """The name of the sensor that the last row's alarm isolated, or `None` with no alarm."""
        index = self._state.isolated_sensor
        return self._features.columns[index] if index >= 0 else None

    def accept_state(self) -> None:
        """Accept the state that is causing the current alarm as normal, and end the alarm."""
        self._state.accept_state()

    @lock_free
    def learn_one(self, x: Sample) -> None:
        """Process the next sample. An absent key is a missing reading."""
        state, columns = self._state, self._features.columns
        # The driver reads an absent key as 0, so it only gets samples with every key.
        is_complete = type(x) is dict and len(x) == len(columns)
        if not (is_complete and run_sample(state, "step", x, columns, None)):
            self._learn_converted(convert_sample(x))

    @locked
    def _learn_converted(self, values: Sample) -> None:
        self._add_features(self._features.add_names(values))
        run_sample(self._state, "step", self._complete_sample(values), self._features.columns, None)

    @lock_free
    def score_one(self, x: Sample) -> float:
        """Return the score that `x` would have as the next sample. Above 1 is an alarm."""
        state, columns = self._state, self._features.columns
        is_complete = type(x) is dict and len(x) == len(columns)
        if is_complete and (outcome := run_sample(state, "score_row", x, columns, None)):
            return outcome[PREDICTION]
        return self._score_converted(convert_sample(x))

    @locked
    def _score_converted(self, values: Sample) -> float:
        return self.score_one(self._complete_sample(values))

    def is_outlier(self, x: Sample) -> bool:
        """Return whether `x` would alarm as the next sample."""
        return self.score_one(x) > 1.0

    def diagnose_one(self, x: Sample) -> Diagnosis:
        """Return everything that `process` would for `x` as the next sample, without learning."""
        values = convert_sample(x)
        if not (features := self._features).names:
            return Diagnosis(0.0, False, None, {}, {}, values)
        row = np.array([list(self._complete_sample(values).values())])
        table = self._run_block("predict_row", row[:, :0], _NO_SOURCES, row)
        result = MonitorResult(table, features.columns)
        return Diagnosis(
            float(result.score[0]),
            bool(result.outlier[0]),
            result.sensor[0],
            features.to_dict(result.contributions[0]),
            features.to_dict(result.prediction[0]),
            values | features.to_dict(result.value[0]),
        )

    def _complete_sample(self, values: dict[Hashable, float]) -> dict[Hashable, float]:
        return {name: values.get(name, math.nan) for name in self._features.columns}

    def learn_many(self, X: Any) -> None:
        """Process the rows of a frame or an array, in order. They need not be free of outliers."""
        self.process(X)

    def process(self, X: Any, adapt: bool = True) -> MonitorResult:
        """Score each row, and then learn it unless it is part of a fault.

        Parameters
        ----------
        X
            A frame or an array with a column for each sensor. NaN is a missing reading.
        adapt
            Whether to learn. A frozen model keeps its relations and limits, and its lags and
            moving averages still advance.

        """
        if not isinstance(adapt, bool | np.bool_):
            raise TypeError(f"adapt must be True or False, not {adapt!r}")
        names, is_matrix = self._features.names, type(X) is np.ndarray and X.dtype == np.float64
        # An array in the order of the state needs no conversion.
        if (
            is_matrix
            and X.shape[1:] == (len(names),)
            and X.size
            and names == self._features.columns
        ):
            return MonitorResult(self._process_readings(X, adapt), names)
        # The set of sensors may still change during the warm-up, as river's checks require.
        batch = SensorBatch(X, requires_all=self._state.is_fitted)
        columns = batch.map_columns(self._features)
        if not len(batch.targets):
            return batch.create_result(np.empty((RESULT_COUNT, *batch.targets.shape)))
        self._add_features(columns.features)
        readings, sources = batch.targets, columns.target_sources
        if np.array_equal(sources, np.arange(len(sources))):
            return batch.create_result(self._process_readings(readings, adapt))
        readings = np.where(sources >= 0, readings[:, sources], math.nan)
        table = self._process_readings(readings, adapt)
        return batch.create_result(table[:, :, columns.output_indices])

    def _process_readings(self, readings: Array, adapt: bool) -> Array:
        weights = UNIT_WEIGHTS if adapt else np.zeros(len(readings))
        return self._run_block("step", readings[:, :0], _NO_SOURCES, readings, weights)

    def score_many(self, X: Any) -> Array:
        """Return the scores of `process(X, adapt=False)`, and leave the state unchanged."""
        return copy.deepcopy(self).process(X, adapt=False).score

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        return SensorBatch(X)

    def get_summary(self) -> dict[str, float]:
        noise_sds = self._features.to_dict(np.sqrt(self._state.model.complete_variance))
        return {
            "ready": float(self._state.is_fitted),
            "alarm": float(self.outlier_detected),
            **{f"scale_{name}": sd for name, sd in noise_sds.items()},
        }
