"""The writers of formats whose values have types: Parquet, JSON Lines and Excel."""

import datetime
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy import pyarrow.parquet as pq
lazy import xlsxwriter

from streamfit.cli.errors import InputError, require_extra
from streamfit.cli.io.formats import FileFormat, get_extension
from streamfit.cli.io.numbers import NumberParser
from streamfit.cli.io.records import Strings, convert_to_text
from streamfit.cli.io.writer import InputTable, LineSink, convert_output_column, make_names_unique
from streamfit.cli.options import IOOptions
from streamfit.cli.types import Block, Destination

# As a float, such a cell would lose its leading zeros or its last digits.
_IDENTIFIER_PATTERN = r"^\s*(0\d+|-?\d{16,})\s*$"
_MAX_SHEET_ROWS = 1 << 20
_MAX_SHEET_COLUMNS = 1 << 14
# A constant creation time makes the bytes of a workbook reproducible.
_WORKBOOK_CREATION_TIME = datetime.datetime(2000, 1, 1)


class _TypedWriter:
    """A text column becomes numeric if all of its first cells are plain numbers or missing."""

    def __init__(self, options: IOOptions, table: InputTable, output_names: Sequence[str]) -> None:
        self._options = options
        self._names = [*table.columns, *make_names_unique(output_names, table.columns)]
        self._parser = NumberParser(table.dialect.decimal, options.missing)
        is_text = table.file_format is not FileFormat.PARQUET
        self._is_numeric = [is_text and self._has_only_numbers(c) for c in table.head_cells]

    def _has_only_numbers(self, cells: Strings) -> bool:
        values, is_invalid = self._parser.parse_plain_numbers(cells)
        has_identifier = pc.match_substring_regex(cells, _IDENTIFIER_PATTERN).true_count
        return not (is_invalid.any() or has_identifier or np.isnan(values).all())

    def _list_rows(self, block: Block, output_columns: Sequence[NDArray[Any]]) -> Any:
        """Return each row's Python values. Text in a numeric column stays text."""
        columns = []
        for cells, is_numeric in zip(block.cells, self._is_numeric, strict=True):
            if is_numeric:
                values, is_invalid = self._parser.parse_plain_numbers(cells)
                columns.append(convert_output_column(values).to_pylist())
                for index in np.flatnonzero(is_invalid):
                    columns[-1][index] = cells[index].as_py()
            elif pa.types.is_floating(cells.type):
                columns.append(
                    [v if v is None or math.isfinite(v) else None for v in cells.tolist()]
                )
            else:
                is_native = pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)
                columns.append((cells if is_native else convert_to_text(cells)).to_pylist())
        columns += [convert_output_column(values).to_pylist() for values in output_columns]
        return zip(*columns, strict=True)


class ParquetWriter(_TypedWriter):
    def __init__(
        self,
        options: IOOptions,
        destination: Destination,
        table: InputTable,
        output_names: Sequence[str],
    ) -> None:
        super().__init__(options, table, output_names)
        self._path, self._head_cells = destination.path, table.head_cells
        self._writer: Any = None

    def write(self, block: Block, output_columns: Sequence[NDArray[Any]]) -> None:
        columns = [self._convert_cells(j, cells, block) for j, cells in enumerate(block.cells)]
        table = pa.table([*columns, *map(convert_output_column, output_columns)], self._names)
        self._writer = self._writer or pq.ParquetWriter(self._path, table.schema)
        self._writer.write_table(table)

    def _convert_cells(self, index: int, cells: Any, block: Block) -> Any:
        if not self._is_numeric[index]:
            return cells
        name, (values, is_invalid) = self._names[index], self._parser.parse_plain_numbers(cells)
        if name in block.numbers:
            values = np.where(is_invalid, block.numbers[name], values)
        elif is_invalid.any() and not self._options.skip_bad_rows:
            # An `InputError` would save a state that has learned the unwritten rows.
            raise ValueError(
                f"the Parquet column {name!r} is numeric, and cannot hold "
                f"{cells[is_invalid.argmax()].as_py()[:40]!r}: name it with --missing, "
                "give --skip-bad-rows, or write CSV"
            )
        return pa.array(values, from_pandas=True)

    def close(self) -> None:
        if self._writer is None:
            cells = [column[:0] for column in self._head_cells]
            self.write(Block({}, cells=cells), [np.empty(0)] * (len(self._names) - len(cells)))
        self._writer.close()


class JsonLinesWriter(_TypedWriter):
    """Adds keys to the input's objects, or converts the rows of another format to objects."""

    def __init__(
        self,
        options: IOOptions,
        destination: Destination,
        table: InputTable,
        output_names: Sequence[str],
    ) -> None:
        super().__init__(options, table, output_names)
        self._copies_rows = table.file_format is FileFormat.JSON_LINES
        self._output_names = self._names[len(table.columns) :]
        self._encoder = json.JSONEncoder(ensure_ascii=False)
        self._sink = LineSink(options, destination, "utf-8")

    def write(self, block: Block, output_columns: Sequence[NDArray[Any]]) -> None:
        if not self._copies_rows:
            rows = self._list_rows(block, output_columns)
            self._sink.write_lines(self._encode_objects(self._names, rows))
            return
        columns = (convert_output_column(values).to_pylist() for values in output_columns)
        appended = self._encode_objects(self._output_names, zip(*columns, strict=True))
        # '{"a": 1}' and '{"b": 2}' become '{"a": 1, "b": 2}'.
        starts = pc.replace_substring_regex(block.rows, r"\s*\}$", ", ")
        starts = pc.replace_substring_regex(starts, r"^\{, $", "{")
        ends = pc.utf8_slice_codeunits(appended, 1)
        self._sink.write_lines(pc.binary_join_element_wise(starts, ends, ""))

    def _encode_objects(self, names: Sequence[str], rows: Any) -> Strings:
        return pa.array([self._encoder.encode(dict(zip(names, row, strict=True))) for row in rows])

    def close(self) -> None:
        self._sink.close()


class ExcelWriter(_TypedWriter):
    def __init__(
        self,
        options: IOOptions,
        destination: Destination,
        table: InputTable,
        output_names: Sequence[str],
    ) -> None:
        super().__init__(options, table, output_names)
        if get_extension(options.output) != ".xlsx":
            raise InputError(f"--output {options.output}: a spreadsheet is written as .xlsx only")
        if len(self._names) > _MAX_SHEET_COLUMNS:
            raise InputError(f"a sheet holds {_MAX_SHEET_COLUMNS:,} columns: write CSV or Parquet")
        require_extra("xlsxwriter", "excel", f"writing {options.output}")
        self._workbook = xlsxwriter.Workbook(
            destination.path,
            {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False},
        )
        self._workbook.set_properties({"created": _WORKBOOK_CREATION_TIME})
        self._sheet = self._workbook.add_worksheet()
        # The generic `write` would store text of the form {=...} as a formula.
        self._sheet.add_write_handler(str, _write_text_cell)
        self._sheet.write_row(0, 0, self._names)
        self._row_count = 1

    def write(self, block: Block, output_columns: Sequence[NDArray[Any]]) -> None:
        if self._row_count + block.row_count > _MAX_SHEET_ROWS:
            raise ValueError(f"a sheet holds {_MAX_SHEET_ROWS:,} rows: write CSV or Parquet")
        for row in self._list_rows(block, output_columns):
            self._sheet.write_row(self._row_count, 0, row)
            self._row_count += 1

    def close(self) -> None:
        try:
            self._workbook.close()
        except xlsxwriter.exceptions.XlsxFileError as error:
            raise OSError(f"{self._options.output} cannot be written: {error}") from None


def _write_text_cell(sheet: Any, row: int, column: int, text: str, *_: Any) -> int:
    if text:
        sheet.write_string(row, column, text)
    return 0
