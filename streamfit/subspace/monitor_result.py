"""What `ProcessMonitor` returns."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamfit.base.conversion import Array
from streamfit.base.result import Result
from streamfit.runtime.state import RESULT_COUNT
from streamfit.subspace.episode_log import AlarmEpisode, EpisodeLog
from streamfit.subspace.kernels.monitoring.monitor import (
    CONTRIBUTION,
    EXPECTED,
    READING,
    RESIDUAL_SD,
)


class Diagnosis(NamedTuple):
    """The result for one sample, with the meanings of `MonitorResult`."""

    score: float
    outlier: bool
    sensor: Hashable | None
    contributions: dict[Hashable, float]
    prediction: dict[Hashable, float]
    value: dict[Hashable, float]


class MonitorResult(Result):
    """Each row's score and alarm, and each sensor's contribution and expected value.

    `contributions`, `value`, `prediction`, `error` and `spread` have a column for each of
    `sensor_names`, in the order of the input. The other arrays have one value a row.
    """

    __module__ = "streamfit"
    __slots__ = ("sensor_names",)

    def __init__(self, table: Array, sensor_names: Sequence[Hashable]) -> None:
        super().__init__(table)
        self.sensor_names = tuple(sensor_names)

    @classmethod
    def concatenate(cls, results: Sequence[MonitorResult]) -> Self:
        """Join the results of consecutive calls with the same columns."""
        table = np.concatenate([result._table for result in results], axis=1)
        return cls(table, results[0].sensor_names)

    @classmethod
    def from_contributions(cls, contributions: Array, sensor_names: Sequence[Hashable]) -> Self:
        """Return a result with scores, alarms and isolated sensors, and no readings."""
        table = np.full((RESULT_COUNT, *contributions.shape), np.nan)
        table[CONTRIBUTION] = contributions
        return cls(table, sensor_names)

    @property
    def contributions(self) -> Array:
        """Each sensor's evidence of a fault. A row's largest contribution equals its score."""
        return self._table[CONTRIBUTION]  # type: ignore[no-any-return]

    @property
    def score(self) -> Array:
        """The largest chart statistic relative to its limit. It is 0 during the warm-up."""
        return self.contributions.max(axis=1, initial=0.0)

    @property
    def outlier(self) -> NDArray[np.bool_]:
        """The alarm: whether the score is above 1."""
        return self.score > 1.0

    @property
    def sensor(self) -> NDArray[np.object_]:
        """The name of the isolated sensor, or `None` for a row without an alarm."""
        names = np.fromiter((*self.sensor_names, None), object)
        return names[np.where(self.outlier, self.contributions.argmax(axis=1), -1)]

    @property
    def prediction(self) -> Array:
        """What each sensor should read, given the others except the isolated one.

        It is the previous reading during the warm-up, and NaN before a sensor's first reading.
        """
        return self._table[EXPECTED]  # type: ignore[no-any-return]

    @property
    def value(self) -> Array:
        """The readings, with `prediction` in place of the missing ones."""
        readings = self._table[READING]
        return np.where(np.isnan(readings), self.prediction, readings)

    @property
    def error(self) -> Array:
        """The reading minus `prediction`, or NaN for a missing reading."""
        return self._table[READING] - self.prediction  # type: ignore[no-any-return]

    @property
    def spread(self) -> Array:
        """The model's SD of `error`. It is infinite during the warm-up."""
        return self._table[RESIDUAL_SD]  # type: ignore[no-any-return]

    @property
    def ready(self) -> NDArray[np.bool_]:
        """Whether the row was monitored. It is false during the warm-up."""
        return np.isfinite(self.spread).any(axis=1)

    @property
    def skipped(self) -> NDArray[np.bool_]:
        """Rows with no reading at all."""
        return np.isnan(self._table[READING]).all(axis=1)  # type: ignore[no-any-return]

    @property
    def drift(self) -> NDArray[np.bool_]:
        """Always false: the monitor follows drift continuously."""
        return np.zeros(len(self), np.bool_)

    def find_episodes(self) -> list[AlarmEpisode]:
        """Group the alarms into episodes.

        An episode ends after 10 rows without an alarm, or when a second fault takes over.
        """
        log = EpisodeLog()
        rows = np.flatnonzero(self.outlier)
        for row, sensor, score in zip(rows, self.sensor[rows], self.score[rows], strict=True):
            log.add_alarm(int(row), sensor, float(score))
        return log.episodes

    def get_columns(self, output_names: Sequence[Hashable]) -> dict[str, NDArray[Any]]:
        """Return the results as table columns, with `output_names` for the sensors."""
        columns = {"score": self.score, "alarm": self.outlier, "sensor": self.sensor}
        for field, values in ("contribution", self.contributions), ("value", self.value):
            for name, column in zip(output_names, values.T, strict=True):
                columns[f"{field}_{name}"] = column
        return columns

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._table, self.sensor_names)


# Pickles name the public path.
Diagnosis.__module__ = "streamfit"
