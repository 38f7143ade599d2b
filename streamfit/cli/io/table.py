"""The part of reading that all table formats share: from cells to validated blocks of numbers."""

import abc
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.cli.errors import InputError
from streamfit.cli.io.dialect import Dialect
from streamfit.cli.io.formats import TEXT_FORMATS, FileFormat, get_format
from streamfit.cli.io.numbers import READING_PATTERN, NumberParser
from streamfit.cli.io.records import Strings, convert_to_text, to_numpy_mask
from streamfit.cli.io.times import TimeParser
from streamfit.cli.io.totals import TotalsDetector
from streamfit.cli.io.typed_writers import ExcelWriter, JsonLinesWriter, ParquetWriter
from streamfit.cli.io.writer import InputTable, TextWriter
from streamfit.cli.options import IOOptions
from streamfit.cli.types import Block, BlockWriter, ColumnSelection, Destination

MAX_COLUMNS = 16_384
_MAX_SAMPLE_VALUES = 200
# Results of earlier runs are numeric columns too, so only this multiple proves too many features.
_MAX_COLUMNS_PER_FEATURE = 8
_LEADING_ZERO_PATTERN = r"^0\d+$"
_WRITERS: Mapping[FileFormat, Callable[..., BlockWriter]] = frozendict(
    {
        FileFormat.DELIMITED: TextWriter,
        FileFormat.JSON_LINES: JsonLinesWriter,
        FileFormat.PARQUET: ParquetWriter,
        FileFormat.EXCEL: ExcelWriter,
    }
)

# By row index, the rest of a message that starts with "line N".
type RowErrors = dict[int, str]


class CellBatch(NamedTuple):
    """Consecutive rows, as text and as an Arrow array for each column."""

    rows: Strings
    cells: list[Any]
    line_numbers: Any
    errors: RowErrors
    # The rows whose cells cannot be assigned to columns.
    malformed_indices: Sequence[int] = ()


class _ParsedBatch(NamedTuple):
    block: Block
    line_numbers: Any
    errors: RowErrors

    def slice_rows(self, start: int, stop: int) -> _ParsedBatch:
        errors = {i - start: text for i, text in self.errors.items() if start <= i < stop}
        block = self.block.slice_rows(start, stop)
        return _ParsedBatch(block, self.line_numbers[start:stop], errors)


class TableReader(abc.ABC):
    """A subclass opens its input and calls `_set_head` in its constructor."""

    file_format: FileFormat
    is_live = False
    size: int
    dialect = Dialect()
    # What an error message calls a position in the input.
    _line_label = "line"
    _options: IOOptions
    _totals_row_count = 0

    def _set_head(self, names: Sequence[str], head: CellBatch, decimal: str | None) -> None:
        """`head` has the first data rows. A name is empty if the header has none for a column."""
        self.columns = [name or f"column{j + 1}" for j, name in enumerate(names)]
        self._names = names
        self._head = head
        self._parser = NumberParser(decimal, self._options.missing)
        self._empty_columns: list[str] = []

    @abc.abstractmethod
    def _read_batches(self) -> Iterator[CellBatch | None]:
        """Yield the rows after the head, or `None` while a pipe is idle."""

    def find_numeric_columns(self, candidates: Sequence[str]) -> list[str]:
        """Return the named candidates in which at least half of the first values are numbers.

        A column with a leading zero, such as 007, holds identifiers and is excluded.
        """
        if not len(self._head.rows):
            return list(candidates)
        # One array for all columns keeps the number of Arrow calls independent of their count.
        text = self._parser.nullify_missing(
            pa.concat_arrays(list(map(convert_to_text, self._head.cells)))
        )

        def reshape_mask(booleans: Any) -> Any:
            return to_numpy_mask(booleans.fill_null(False)).reshape(len(self.columns), -1)

        is_sampled = reshape_mask(text.is_valid())
        is_sampled = is_sampled & (is_sampled.cumsum(axis=1) <= _MAX_SAMPLE_VALUES)
        number_counts, identifier_counts = (
            (reshape_mask(pc.match_substring_regex(text, pattern)) & is_sampled).sum(axis=1)
            for pattern in (READING_PATTERN, _LEADING_ZERO_PATTERN)
        )
        sample_counts = is_sampled.sum(axis=1)
        is_numeric = (2 * number_counts >= sample_counts) & (identifier_counts == 0)
        candidate_set = set(candidates)
        indices = [j for j, name in enumerate(self._names) if name and name in candidate_set]
        self._empty_columns = [self.columns[j] for j in indices if not sample_counts[j]]
        return [self.columns[j] for j in indices if sample_counts[j] and is_numeric[j]]

    def find_source_column(self, name: str) -> str | None:
        """Return the column that equals the column `name` in most of the first rows."""
        parser = NumberParser(self.dialect.decimal, ())
        values = {
            column: parser.parse_numbers(column, cells[:_MAX_SAMPLE_VALUES])[0]
            for column, cells in zip(self.columns, self._head.cells, strict=True)
        }
        reference = values.pop(name)
        counts = {column: int((other == reference).sum()) for column, other in values.items()}
        best = max(counts, key=counts.__getitem__, default=None)
        return best if best and 2 * counts[best] > len(reference) else None

    def _get_output_format(self) -> FileFormat:
        default = self.file_format if self.file_format in TEXT_FORMATS else FileFormat.DELIMITED
        return get_format(self._options.output) or default

    def open_writer(self, output_names: Sequence[str], destination: Destination) -> BlockWriter:
        if (output_format := self._get_output_format()) not in _WRITERS:
            raise InputError(f"--output {self._options.output}: a table cannot be written as WAV")
        table = InputTable(self.file_format, self.columns, self.dialect, self._head.cells)
        return _WRITERS[output_format](self._options, destination, table, output_names)

    def read_blocks(self, selection: ColumnSelection) -> Iterator[Block | None]:
        """Yield data rows, or `None` while a pipe is idle. Raise at a malformed row."""
        skip_count = self._options.start_row - 1
        for batch in self._read_data_batches(selection):
            row_count = batch.block.row_count if batch else 0
            if batch is None or skip_count >= row_count:
                skip_count -= row_count
                yield None
                continue
            if skip_count:
                batch, skip_count = batch.slice_rows(skip_count, row_count), 0
            if not batch.errors:
                yield batch.block
                continue
            if index := min(batch.errors):
                yield batch.block.slice_rows(0, index)
            location = f"{self._line_label} {batch.line_numbers[index]:,}"
            raise InputError(f"{location} {batch.errors[index]}")

    def _read_data_batches(self, selection: ColumnSelection) -> Iterator[_ParsedBatch | None]:
        """Yield parsed rows. Possible totals wait for a later data row, or else are omitted."""
        time_parser = TimeParser(self._parser, selection.time_format)
        detector = TotalsDetector()
        pending: list[_ParsedBatch] = []
        for cell_batch in itertools.chain([self._head], self._read_batches()):
            if cell_batch is None or not (row_count := len(cell_batch.rows)):
                yield None
                continue
            batch = self._parse_batch(cell_batch, selection, time_parser)
            data_count = row_count - detector.count_trailing_totals(batch.block)
            if data_count:
                yield from pending
                pending = []
                yield batch if data_count == row_count else batch.slice_rows(0, data_count)
            if data_count < row_count:
                pending.append(batch.slice_rows(data_count, row_count))
        self._totals_row_count = sum(batch.block.row_count for batch in pending)

    def _parse_batch(
        self, batch: CellBatch, selection: ColumnSelection, time_parser: TimeParser
    ) -> _ParsedBatch:
        cells_by_name = dict(zip(self.columns, batch.cells, strict=True))
        errors, numbers = dict(batch.errors), {}
        # Only the first error is reported, but `--start-row` can skip any number of them.
        max_error_count = None if self._options.start_row > 1 else 1
        for name in selection.numeric_columns:
            cells, is_time = cells_by_name[name], name == selection.time_column
            parser = time_parser if is_time else self._parser
            parse_cells = time_parser.parse_times if is_time else self._parser.parse_numbers
            numbers[name], is_invalid = parse_cells(name, cells)
            numbers[name][list(batch.malformed_indices)] = np.nan
            if self._options.skip_bad_rows:
                continue
            for index in np.flatnonzero(is_invalid)[:max_error_count].tolist():
                cell = convert_to_text(cells[index : index + 1])[0].as_py().strip()
                cause = parser.describe_invalid_cell(name, cell)
                errors.setdefault(index, f"has {cell[:40]!r} in column {name!r}, which {cause}")
        if self._options.skip_bad_rows:
            errors.clear()
        errors |= self._check_empty_columns(cells_by_name)
        keys = None
        if selection.key_column is not None:
            keys = pc.utf8_trim_whitespace(convert_to_text(cells_by_name[selection.key_column]))
        time_cells = cells_by_name[selection.time_column] if selection.time_column else None
        block = Block(numbers, keys, batch.rows, batch.cells, time_cells)
        return _ParsedBatch(block, batch.line_numbers, errors)

    def _check_empty_columns(self, cells_by_name: dict[str, Any]) -> RowErrors:
        """Return the errors for numbers in columns that were excluded as empty."""
        errors = {}
        for name in self._empty_columns:
            is_number = np.isfinite(self._parser.parse_numbers(name, cells_by_name[name])[0])
            if is_number.any():
                errors[int(is_number.argmax())] = (
                    f"has a number in column {name!r}, which was excluded as empty: "
                    "name the columns to use, or give it to --ignore"
                )
        return errors

    def describe_format(self) -> dict[str, object]:
        return {"format": str(self.file_format), "totals_rows": self._totals_row_count}


def check_numeric_count(count: int, options: IOOptions) -> None:
    """Refuse a table that is far too wide for the model, before the time to parse it is spent."""
    if options.max_features and count > _MAX_COLUMNS_PER_FEATURE * options.max_features:
        raise InputError(
            f"the table has {count:,} numeric columns, and the model takes at most "
            f"{options.max_features:,}: name the columns to use"
        )


def check_column_count(count: int) -> None:
    if not 0 < count <= MAX_COLUMNS:
        raise InputError(f"the table has {count:,} columns, and must have 1 to {MAX_COLUMNS:,}")
