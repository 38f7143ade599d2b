"""A decimated record of a run, in bounded memory, for `--plot`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from streamfit.base.result import Result
from streamfit.cli.errors import InputError
from streamfit.cli.types import Array, Block, BlockResult
from streamfit.runtime.state import PREDICTION, RESULT_COUNT
lazy from streamfit import plot

# Display limits: a figure about 1,000 pixels wide resolves no more.
_MAX_ROWS = 8000
_MAX_EVENTS = 1000
_MAX_SNAPSHOTS = 400

# The columns of a sample. Its input values follow, then `RESULT_COUNT` results for each signal.
_ROW_NUMBER_COLUMN = 0
# The 1-based number of the row among the events, or NaN if it is not one.
_EVENT_NUMBER_COLUMN = 1
_FIRST_INPUT_COLUMN = 2


class Trace:
    """Rows, events (outliers and changes) and weight snapshots, each sampled with its own stride.

    A stride doubles whenever its sample count would exceed the limit. The trace records the input
    columns that are signals, or all `numeric_columns` if no signal is an input column.
    """

    MAX_SIGNALS = 6

    def __init__(
        self,
        path: Path,
        signal_names: Sequence[str],
        numeric_columns: Sequence[str],
        get_weights: Callable[[], Mapping[Any, float] | None],
    ) -> None:
        self._path = path
        self._get_weights = get_weights
        self._figure = plot.create_file_figure()
        if path.suffix[1:].lower() not in self._figure.canvas.get_supported_filetypes():
            raise InputError(f"--plot {path}: give a name that ends in .png, .svg or .pdf")
        signals = [name for name in signal_names[: self.MAX_SIGNALS] if name in numeric_columns]
        self._input_names = signals or list(numeric_columns)
        self._samples: Array | None = None
        self._row_count = self._event_count = 0
        self._row_stride = self._event_stride = self._snapshot_stride = 1
        # (row number, weights after that row)
        self.snapshots: list[tuple[int, Mapping[Any, float]]] = []

    def split_block(self, block: Block) -> Iterator[Block]:
        """Yield segments that end at snapshot rows, and record the weights after each."""
        if self._get_weights() is None:
            yield block
            return
        while len(self.snapshots) + block.row_count // self._snapshot_stride > _MAX_SNAPSHOTS:
            self._snapshot_stride *= 2
            self.snapshots = [s for s in self.snapshots if s[0] % self._snapshot_stride == 0]
        while block.row_count:
            length = self._snapshot_stride - self._row_count % self._snapshot_stride
            yield block.slice_rows(0, length)
            block = block.slice_rows(length)
            if self._row_count % self._snapshot_stride == 0:
                self.snapshots.append((self._row_count, self._get_weights() or {}))

    def add_rows(self, processed: BlockResult) -> None:
        row_count = processed.block.row_count
        table = processed.result._table[:, :, : self.MAX_SIGNALS]
        flags = processed.result.outlier | processed.result.drift
        is_event = flags.reshape(row_count, -1)[:, : self.MAX_SIGNALS].any(axis=1)
        row_numbers = self._row_count + 1 + np.arange(row_count)
        event_numbers = np.where(is_event, self._event_count + is_event.cumsum(), np.nan)
        inputs = [processed.block.numbers[name] for name in self._input_names]
        results = table.transpose(1, 2, 0).reshape(row_count, -1)
        samples = np.column_stack([row_numbers, event_numbers, *inputs, results])
        self._row_count += row_count
        self._event_count += int(is_event.sum())
        while self._row_count > _MAX_ROWS * self._row_stride:
            self._row_stride *= 2
        while self._event_count > _MAX_EVENTS * self._event_stride:
            self._event_stride *= 2
        if self._samples is not None:
            samples = np.vstack([self._samples, samples])
        is_sampled_row = samples[:, _ROW_NUMBER_COLUMN] % self._row_stride == 0
        is_sampled_event = samples[:, _EVENT_NUMBER_COLUMN] % self._event_stride == 0
        self._samples = samples[is_sampled_row | is_sampled_event]

    def _slice_columns(self, start: int, count: int = 1) -> Array:
        assert self._samples is not None
        return self._samples[:, start : start + count].T

    @property
    def row_numbers(self) -> Array:
        return self._slice_columns(_ROW_NUMBER_COLUMN).ravel()

    def get_column(self, name: str) -> Array:
        return self._slice_columns(_FIRST_INPUT_COLUMN + self._input_names.index(name)).ravel()

    def get_result(self, signal_index: int, *, zero_prediction: bool = False) -> Result:
        """Return one signal's results. `zero_prediction` centers the band for a residual plot."""
        start = _FIRST_INPUT_COLUMN + len(self._input_names) + signal_index * RESULT_COUNT
        table = self._slice_columns(start, RESULT_COUNT)[:, :, None].copy()
        if zero_prediction:
            table[PREDICTION] = 0.0
        return Result(table)

    def draw_cleaning(self, axes: Any, name: str, cleaned: Array) -> None:
        """Draw an input column, and over it its cleaned values."""
        axes.plot(self.row_numbers, self.get_column(name), "0.7", linewidth=0.6, label="before")
        axes.plot(self.row_numbers, cleaned, linewidth=0.6, label="cleaned")
        axes.set_xlabel("sample")
        axes.set_ylabel(name, parse_math=False)
        axes.legend(loc="upper right")

    def save_figure(self, draw_figure: Callable[[Figure, Trace], None]) -> None:
        if self._samples is not None:
            draw_figure(self._figure, self)
        self._figure.savefig(self._path, dpi=110)
