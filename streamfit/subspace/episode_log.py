"""The grouping of alarms into episodes."""

import collections
from collections.abc import Hashable
from typing import Any, NamedTuple

# Alarms that are farther apart belong to different episodes: the time constant of the charts.
_MAX_ALARM_INTERVAL_ROWS = 10
# A second fault takes over after this many consecutive alarms, if the first had as many. It is two
# time constants of the charts, within which the isolation of one fault can still change.
_MIN_FAULT_ALARMS = 20


class AlarmEpisode(NamedTuple):
    """Alarms that are close together."""

    # The indices of the first and the last row that alarm.
    start: int
    end: int
    # The sensor that most of its alarms isolate.
    sensor: Hashable
    alarm_count: int
    max_score: float


# Pickles name the public path.
AlarmEpisode.__module__ = "streamfit"


class EpisodeLog:
    """The episodes of a stream of alarms. The last one may still change."""

    def __init__(self) -> None:
        self.episodes: list[AlarmEpisode] = []
        # The labels of each episode's first and last alarm.
        self.labels: list[tuple[Any, Any]] = []
        self._sensor_counts = collections.Counter[Hashable]()
        # The last consecutive alarms that isolate one sensor other than their episode's, and that
        # episode and its labels before them.
        self._run: list[tuple[int, Hashable, float, Any]] = []
        self._before_run: tuple[AlarmEpisode, tuple[Any, Any]]

    def add_alarm(self, row: int, sensor: Hashable, score: float, label: Any = None) -> None:
        alarm = row, sensor, score, label
        if not self.episodes or row - self.episodes[-1].end > _MAX_ALARM_INTERVAL_ROWS:
            self._start_episode([alarm])
            return
        leading_sensor = self.episodes[-1].sensor
        if self._run and self._run[0][1] != sensor:
            self._run = []
        is_established = self._sensor_counts[leading_sensor] >= _MIN_FAULT_ALARMS
        if self._run or (is_established and sensor != leading_sensor):
            if not self._run:
                self._before_run = self.episodes[-1], self.labels[-1]
            self._run.append(alarm)
        self._extend_episode(*alarm)
        if len(self._run) == _MIN_FAULT_ALARMS:
            self.episodes[-1], self.labels[-1] = self._before_run
            self._start_episode(self._run)

    def _start_episode(self, alarms: list[tuple[int, Hashable, float, Any]]) -> None:
        row, sensor, score, label = alarms[0]
        self.episodes.append(AlarmEpisode(row, row, sensor, 0, score))
        self.labels.append((label, label))
        self._sensor_counts.clear()
        self._run = []
        for alarm in alarms:
            self._extend_episode(*alarm)

    def _extend_episode(self, row: int, sensor: Hashable, score: float, label: Any) -> None:
        start, _, leading_sensor, alarm_count, max_score = self.episodes[-1]
        self._sensor_counts[sensor] += 1
        sensor = max(leading_sensor, sensor, key=self._sensor_counts.__getitem__)
        self.episodes[-1] = AlarmEpisode(start, row, sensor, alarm_count + 1, max(max_score, score))
        self.labels[-1] = self.labels[-1][0], label
