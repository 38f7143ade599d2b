"""The readers of Parquet files and spreadsheets."""

import csv
import dataclasses
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import python_calamine

from streamfit.cli.errors import InputError, require_extra
from streamfit.cli.io.formats import FileFormat
from streamfit.cli.io.reader import TextReader
from streamfit.cli.io.records import join_columns
from streamfit.cli.io.source import LineSource
from streamfit.cli.io.table import CellBatch, TableReader, check_column_count, check_numeric_count
from streamfit.cli.options import IOOptions

# About as many cells as a block of text has.
_BATCH_CELLS = 1 << 18


class ParquetReader(TableReader):
    """Its cells keep their Arrow types, and its rows are those cells as CSV."""

    file_format = FileFormat.PARQUET
    _line_label = "row"

    def __init__(self, options: IOOptions) -> None:
        self._options = options
        self.position = 0
        options.file.stat()
        try:
            self._file = pq.ParquetFile(options.file)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{options.file} cannot be read as Parquet: {error}") from None
        schema, self.size = self._file.schema_arrow, self._file.metadata.num_rows
        check_column_count(len(schema))
        check_numeric_count(sum(map(pa.types.is_floating, schema.types)), options)
        self._batches = self._file.iter_batches(_BATCH_CELLS // len(schema), use_threads=False)
        empty_batch = self._convert_batch(pa.RecordBatch.from_pylist([], schema))
        head = next(self._read_batches(), None) or empty_batch
        # pandas stores an unnamed index under such a name.
        names = ["" if name.startswith("__index_level_") else name for name in schema.names]
        self._set_head(names, head, options.decimal)
        self.columns = schema.names

    def _read_batches(self) -> Iterator[CellBatch]:
        try:
            yield from map(self._convert_batch, self._batches)
        except (pa.ArrowException, OSError) as error:
            location = f"{self._options.file} cannot be read after row {self.position:,}"
            raise InputError(f"{location}: {error}") from None

    def _convert_batch(self, batch: Any) -> CellBatch:
        row_numbers = range(self.position + 1, self.position + 1 + len(batch))
        self.position += len(batch)
        return CellBatch(join_columns(batch.columns, ","), batch.columns, row_numbers, {})

    def close(self) -> None:
        self._file.close()


class ExcelReader(TextReader):
    """Reads one sheet as CSV, so that its title, units and totals rows are found as in text."""

    file_format = FileFormat.EXCEL
    _line_label = "row"

    def __init__(self, options: IOOptions, named_columns: Sequence[str]) -> None:
        require_extra("python_calamine", "excel", f"reading {options.file}")
        self._sheet_name, rows = _read_sheet(options.file, options.sheet)
        text = io.StringIO()
        csv.writer(text).writerows(map(_format_cell, row) for row in rows)
        source = LineSource(options.file, "utf-8", text.getvalue().encode())
        super().__init__(dataclasses.replace(options, separator=","), named_columns, source)

    def describe_format(self) -> dict[str, object]:
        fields = super().describe_format()
        del fields["encoding"], fields["separator"]
        return fields | {"sheet": self._sheet_name}


def _read_sheet(path: Path, name: str | None) -> tuple[str, list[list[Any]]]:
    """Return the name and the rows of a sheet: by default, the first one that has a number."""
    try:
        with path.open("rb") as file, python_calamine.load_workbook(file) as workbook:
            if name is not None and name not in workbook.sheet_names:
                raise InputError(f"--sheet: {name!r} is not among {workbook.sheet_names!r:.200}")
            for sheet_name in [name] if name else workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False)
                if any(isinstance(cell, float | int) for cell in itertools.chain(*rows)):
                    break
            return sheet_name, rows
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read as a spreadsheet: {error}") from None


def _format_cell(value: Any) -> str:
    # A spreadsheet stores integers as floats.
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
