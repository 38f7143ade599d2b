"""The readers of text: delimited text and JSON Lines. Both keep each row verbatim."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamfit.cli.errors import InputError
from streamfit.cli.io import records
from streamfit.cli.io.dialect import (
    Dialect,
    TableStart,
    detect_separator,
    find_table_start,
    take_sample,
)
from streamfit.cli.io.formats import FileFormat
from streamfit.cli.io.numbers import NUMBER_LIKE_PATTERN, detect_decimal_mark
from streamfit.cli.io.records import Records, RecordSplitter, Strings, split_cells
from streamfit.cli.io.source import UNDECODABLE, LineSource
from streamfit.cli.io.table import (
    CellBatch,
    RowErrors,
    TableReader,
    check_column_count,
    check_numeric_count,
)
from streamfit.cli.options import SEPARATORS, IOOptions

# The number of lines without a number after which an input is not a table.
_MAX_TITLE_LINES = 200
_LINE_PATTERN = re.compile(r"^.*\S.*$", re.MULTILINE)
_REPLACEMENT_CHARACTER = "\ufffd"


class _LineReader(TableReader):
    """Its constructor blocks until the first data row arrives, and never waits for a later one."""

    def __init__(self, options: IOOptions, source: LineSource) -> None:
        self._options = options
        self._source = source
        self.is_live, self.size = source.is_live, source.size

    @property
    def position(self) -> int:
        return self._source.position

    def close(self) -> None:
        self._source.close()

    def _replace_undecodable(self, rows: Strings) -> tuple[Strings, RowErrors]:
        """Return the rows with U+FFFD for invalid bytes, and an error for each such row."""
        indices = pc.indices_nonzero(pc.match_substring(rows, UNDECODABLE)).to_pylist()
        message = (
            f"has a byte that is not {self._source.encoding} text: "
            "give --encoding, such as cp1252, or --skip-bad-rows"
        )
        rows = pc.replace_substring(rows, UNDECODABLE, _REPLACEMENT_CHARACTER)
        return rows, dict.fromkeys(indices, message)


class TextReader(_LineReader):
    file_format = FileFormat.DELIMITED

    def __init__(
        self, options: IOOptions, named_columns: Sequence[str], source: LineSource, text: str = ""
    ) -> None:
        """`text` has the lines that were already read from `source`."""
        super().__init__(options, source)
        while (parsed_head := self._find_head(text, named_columns)) is None:
            if source.is_at_eof:
                raise InputError("the input is empty")
            text += source.read_nonempty_lines()
        self._start, head = parsed_head
        header = None
        if self._start.header_index is None:
            cell_count = len(
                split_cells(head.rows[self._start.data_index].as_py(), self._separator)
            )
            names = [f"column{j + 1}" for j in range(cell_count)]
        else:
            header_row = head.slice_rows(self._start.header_index, self._start.header_index + 1)
            (header,), errors = self._replace_undecodable(header_row.rows)
            if errors and not options.skip_bad_rows:
                raise InputError(f"line {header_row.line_numbers[0]:,} {errors[0]}")
            header = header.as_py()
            names = [cell.strip() for cell in split_cells(header, self._separator)]
        check_column_count(len(names))
        self._column_count = len(names)
        first_cells = split_cells(
            header or head.rows[self._start.data_index].as_py(), self._separator
        )
        self._min_cell_count = max(
            (j + 1 for j, c in enumerate(first_cells) if c.strip()), default=1
        )
        batch = self._split_records(head.slice_rows(self._start.data_index), UNDECODABLE in text)
        decimal = options.decimal or _detect_decimal_mark(batch.cells, self._separator, text)
        self.dialect = Dialect(self._separator, decimal or ".", source.encoding or "utf-8", header)
        self._set_head(names, batch, decimal)

    def _find_head(
        self, text: str, named_columns: Sequence[str]
    ) -> tuple[TableStart, Records] | None:
        """Return the start of the table and all records of `text`, or `None` to read more text."""
        options, is_at_eof = self._options, self._source.is_at_eof
        text = "".join(text.split("\n", options.skip_rows)[options.skip_rows :])
        lines = take_sample(match[0] for match in _LINE_PATTERN.finditer(text))
        if not lines:
            return None
        if "\0" in lines[0]:
            raise InputError("the input is not a table of text; if it is UTF-16, give --encoding")
        try:
            self._separator = options.separator or detect_separator(lines)
            cells = split_cells(lines[-1], self._separator)
            check_numeric_count(sum(map(bool, map(NUMBER_LIKE_PATTERN.fullmatch, cells))), options)
            self._splitter = RecordSplitter(self._separator, options.skip_rows + 1)
            head = self._splitter.split_text(text, is_at_eof)
            sample = take_sample(row.as_py() for row in head.rows)
            rows = [split_cells(row, self._separator) for row in sample]
        except csv.Error as error:
            raise InputError(f"the first rows cannot be read: {error}") from None
        start = find_table_start(rows, self._separator, named_columns, options) if rows else None
        if start and (start.data_index < len(rows) or (is_at_eof and len(rows) == len(head.rows))):
            return start, head
        if rows and (is_at_eof or len(head.rows) >= _MAX_TITLE_LINES):
            raise InputError(
                f"there are no numbers in the first {len(rows)} rows: "
                "give --separator, --skip-rows or --header"
            )
        return None

    def _read_batches(self) -> Iterator[CellBatch | None]:
        while not self._source.is_at_eof:
            text = self._source.read_lines()
            batch = self._splitter.split_text(text, self._source.is_at_eof)
            yield self._split_records(batch, UNDECODABLE in text) if len(batch.rows) else None

    def _split_records(self, batch: Records, has_undecodable: bool) -> CellBatch:
        separator, column_count = self._separator, self._column_count
        rows, errors = (
            self._replace_undecodable(batch.rows) if has_undecodable else (batch.rows, {})
        )
        if not len(rows):
            return CellBatch(rows, [rows] * column_count, [], {})
        cells, ragged_indices = records.parse_rows(rows, separator, column_count)
        cell_counts: dict[int, int] = {}
        if ragged_indices:
            rows, cell_counts = records.repair_ragged_rows(
                rows, ragged_indices, separator, column_count, self._min_cell_count
            )
            cells = records.parse_rows(rows, separator, column_count)[0]
        for index, count in cell_counts.items():
            errors[index] = (
                f"has {count} cells, not {column_count}: check --separator, or give --skip-bad-rows"
            )
        return CellBatch(rows, cells, batch.line_numbers, errors, list(cell_counts))

    def describe_format(self) -> dict[str, object]:
        names = {mark: name for name, mark in SEPARATORS.items()}
        header_index, data_index = self._start
        return super().describe_format() | {
            "encoding": self.dialect.encoding,
            "separator": names.get(self._separator, self._separator),
            "decimal": "comma" if self.dialect.decimal == "," else "point",
            "header": header_index is not None,
            "title_rows": data_index if header_index is None else header_index,
            "units_rows": 0 if header_index is None else data_index - header_index - 1,
            "blank_rows": self._splitter.blank_row_count,
        }


def _detect_decimal_mark(columns: list[Strings], separator: str, text: str) -> str | None:
    if separator == "," and '"' not in text:
        # No cell has a comma, so a search for points is enough.
        return "." if re.search(r"\.\d", text) else None
    return detect_decimal_mark(columns, separator)


class JsonLinesReader(_LineReader):
    """Reads an object from each line. The columns are the keys in the first block."""

    file_format = FileFormat.JSON_LINES

    def __init__(self, options: IOOptions, source: LineSource, text: str) -> None:
        super().__init__(options, source)
        self._next_line_number = 1
        # Numbers stay text, so that one parser serves every format.
        self._decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
        self._keys: dict[str, None] = {}
        head = self._split_lines(text)
        if not self._keys:
            raise InputError(
                "the first lines have no JSON object" if text else "the input is empty"
            )
        check_column_count(len(self._keys))
        self._set_head(list(self._keys), head, options.decimal)

    def _read_batches(self) -> Iterator[CellBatch | None]:
        while not self._source.is_at_eof:
            text = self._source.read_lines()
            yield self._split_lines(text) if text else None

    def _split_lines(self, text: str) -> CellBatch:
        all_lines = text.split("\n")[:-1]
        numbered_lines = enumerate(all_lines, self._next_line_number)
        lines = {number: line.strip() for number, line in numbered_lines if line.strip()}
        self._next_line_number += len(all_lines)
        rows, errors = self._replace_undecodable(pa.array(lines.values(), pa.string()))
        texts = rows.to_pylist()
        objects = list(map(self._decode_object, texts))
        self._keys = self._keys or {key: None for row in objects for key in row or ()}
        keeps_all_keys = self._get_output_format() is FileFormat.JSON_LINES
        for index, row in enumerate(objects):
            if row is None:
                errors.setdefault(index, "is not a JSON object: give --skip-bad-rows")
                texts[index], objects[index] = json.dumps({"unparsed": texts[index]}), {}
            elif not keeps_all_keys and not row.keys() <= self._keys.keys():
                errors[index] = (
                    f"has the key {min(row.keys() - self._keys.keys())!r}, for which the output "
                    "has no column: write JSON Lines, or give --skip-bad-rows"
                )
        cells = [_collect_cells(key, objects, texts) for key in self._keys]
        return CellBatch(pa.array(texts, pa.string()), cells, list(lines), errors)

    def _decode_object(self, line: str) -> Any:
        try:
            value = self._decoder.decode(line)
        except ValueError, RecursionError:
            return None
        return value if isinstance(value, dict) else None


def _collect_cells(key: str, objects: list[Any], lines: list[str]) -> Strings:
    """Return the text of one key's values: "" if absent or null, and JSON if nested."""
    values = [row.get(key) for row in objects]
    for index, value in enumerate(values):
        if type(value) is not str:
            is_nested = isinstance(value, dict | list)
            value = json.loads(lines[index])[key] if is_nested else value
            values[index] = "" if value is None else json.dumps(value)
    return pa.array(values, pa.string())
