"""The `streamfit monitor` command."""

import collections
import itertools
from typing import Any

import click
import numpy as np
lazy from matplotlib.figure import Figure

import streamfit
from streamfit.cli import options
from streamfit.cli.errors import InputError
from streamfit.cli.job import Job
from streamfit.cli.types import Block, BlockResult, ColumnSelection, Roles
lazy from streamfit import plot
lazy from streamfit.cli.pipeline import run_job
lazy from streamfit.cli.trace import Trace
lazy from streamfit.subspace.episode_log import EpisodeLog
lazy from streamfit.subspace.monitor_result import MonitorResult

# A display limit: the figure is about 1,000 pixels wide.
_MAX_FIGURE_BINS = 4000


class PeakTrace:
    """Each sensor's largest contribution in bins of rows. The bins double as the run grows."""

    def __init__(self, sensor_count: int) -> None:
        self.peaks = np.empty((0, sensor_count))
        self.first_rows = np.empty(0, np.int64)
        self._bin_rows = 1

    def add_rows(self, row_numbers: Any, contributions: Any) -> None:
        row_numbers = np.append(self.first_rows, row_numbers)
        while row_numbers[-1] - row_numbers[0] >= _MAX_FIGURE_BINS * self._bin_rows:
            self._bin_rows *= 2
        starts = np.flatnonzero(np.diff(row_numbers // self._bin_rows, prepend=-1))
        self.peaks = np.maximum.reduceat(np.vstack([self.peaks, contributions]), starts)
        self.first_rows = row_numbers[starts]


class MonitorJob(Job):
    """Row numbers start at 1, and continue over the runs that share a `--state`."""

    command = "monitor"
    role_names = ("columns", "time", "by")
    default_role = "columns"
    has_prediction_error = False
    needs_all_rows = True

    def __init__(
        self,
        model: Any,
        roles: Roles,
        metadata: dict[str, Any],
        *,
        fill: bool,
        contributions: bool,
        freeze_after: int | None,
        accept_after: tuple[int, ...],
        time_format: str | None,
    ) -> None:
        super().__init__(model, roles, metadata)
        if self.is_fleet and (freeze_after is not None or accept_after):
            raise InputError("--freeze-after and --accept-after cannot be used with --by")
        if time_format:
            metadata["time_format"] = time_format
        self._prefixes = ["filled"] * fill + ["contribution"] * contributions
        self._freeze_after, self._accept_after = freeze_after, accept_after
        self._peak_trace = PeakTrace(len(roles["columns"]))
        # By key: its episodes in its own row indices, and the number of its rows.
        self._logs = collections.defaultdict[Any, EpisodeLog](EpisodeLog)
        self._key_row_counts = collections.Counter[Any]()

    @classmethod
    def create_model(cls, **options: Any) -> Any:
        return streamfit.ProcessMonitor(**options)

    def get_signal_names(self) -> list[str]:
        return self.roles["columns"]

    def get_column_selection(self) -> ColumnSelection:
        return super().get_column_selection()._replace(time_format=self.metadata.get("time_format"))

    def get_output_names(self) -> list[str]:
        pairs = itertools.product(self._prefixes, self.get_signal_names())
        return ["score", "alarm", "sensor", *map("_".join, pairs)]

    def process_block(self, block: Block) -> BlockResult:
        previous_count = self.metadata.get("row_count", 0)
        result = self._call_in_segments(block, previous_count)
        self.metadata["row_count"] = previous_count + block.row_count
        row_numbers = previous_count + 1 + np.arange(block.row_count)
        self._record_alarms(block, result, row_numbers)
        self._peak_trace.add_rows(row_numbers, result.contributions)
        arrays = (result.value if p == "filled" else result.contributions for p in self._prefixes)
        columns = [column for array in arrays for column in array.T]
        return BlockResult(block, result, [result.score, result.outlier, result.sensor, *columns])

    def _call_in_segments(self, block: Block, previous_count: int) -> MonitorResult:
        """Process a block, split at the rows of `--freeze-after` and `--accept-after`."""
        names, results = self.get_signal_names(), []
        indices = (row - previous_count for row in (self._freeze_after or 0, *self._accept_after))
        splits = {index for index in indices if 0 < index < block.row_count}
        for start, stop in itertools.pairwise(sorted({0, *splits, block.row_count})):
            segment, row_count = block.slice_rows(start, stop), previous_count + start
            if row_count in self._accept_after:
                self.model.accept_state()
            is_frozen = self._freeze_after is not None and row_count >= self._freeze_after
            keywords = {"adapt": False} if is_frozen else {}
            results.append(self.call_model(segment, segment.select_columns(names), **keywords))
        return MonitorResult.concatenate(results)

    def _record_alarms(self, block: Block, result: MonitorResult, row_numbers: Any) -> None:
        keys = block.keys.to_pylist() if self.is_fleet else [None] * block.row_count
        times = block.time_cells
        scores, sensors, counted_rows = result.score, result.sensor, 0
        for index in np.flatnonzero(scores > 1).tolist():
            self._key_row_counts.update(keys[counted_rows:index])
            key, counted_rows = keys[index], index
            label = int(row_numbers[index]), None if times is None else str(times[index]).strip()
            row = self._key_row_counts[key]
            self._logs[key].add_alarm(row, sensors[index], float(scores[index]), label)
        self._key_row_counts.update(keys[counted_rows:])

    def describe_run(self) -> dict[str, Any]:
        episodes = []
        for key, log in self._logs.items():
            for episode, (first, last) in zip(log.episodes, log.labels, strict=True):
                fields = {"key": key} if self.is_fleet else {}
                fields |= {"start": first[0], "end": last[0]}
                if self.get_column("time"):
                    fields |= {"start_time": first[1], "end_time": last[1]}
                counts = {"alarms": episode.alarm_count, "max_score": round(episode.max_score, 2)}
                episodes.append(fields | {"sensor": episode.sensor} | counts)
        return {"episodes": sorted(episodes, key=lambda fields: fields["start"])}

    def describe_model(self, model: Any) -> dict[str, Any]:
        rows_needed = {"rows_needed": model.n_rows_needed} if model.n_rows_needed else {}
        return {"status": model.status, **rows_needed}

    def draw_figure(self, figure: Figure, trace: Trace) -> None:
        names, peak_trace = self.get_signal_names(), self._peak_trace
        figure.set_size_inches(10, 4 + 0.12 * min(len(names), 60))
        result = MonitorResult.from_contributions(peak_trace.peaks, names)
        plot.monitor(result, t=peak_trace.first_rows, figure=figure).axes[1].set_xlabel("row")


@click.command()
@options.create_column_option("--columns", "The sensors.  [default: all numeric columns]")
@options.ignore_option
@options.by_option
@options.create_column_option(
    "--time", "Numbers or dates, for the episodes in the summary.", multiple_columns=False
)
@click.option("--time-format", metavar="FORMAT", help="Such as %d/%m/%Y.  [default: ISO 8601]")
@click.option("--false-alarm-rate", type=float, help="For normal rows.  [default: 0.01]")
@click.option("--memory", type=options.parse_number_or_auto, metavar="ROWS", help="[default: auto]")
@click.option("--fill", is_flag=True, help="Add each sensor with missing readings reconstructed.")
@click.option("--contributions", is_flag=True, help="Add each sensor's contribution.")
@click.option(
    "--freeze-after", type=click.IntRange(min=0), metavar="ROW", help="Learn no later row."
)
@click.option(
    "--accept-after",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="ROW",
    help="Accept the state that alarms at this row as normal. Repeatable.",
)
@options.shared_options
def monitor(**parameters: Any) -> None:
    """Detect faults among related sensors, and isolate the sensor.

    Adds score, alarm and sensor. The summary lists the alarm episodes.
    """
    names = "fill", "contributions", "freeze_after", "accept_after", "time_format"
    job_options = {name: parameters.pop(name) for name in names}
    run_job(MonitorJob, parameters, **job_options)
