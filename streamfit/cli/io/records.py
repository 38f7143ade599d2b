"""Splitting of text into rows and cells, with the line number of each row."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from streamfit.cli.errors import InputError

# An Arrow array of strings.
type Strings = Any
_STRING_TYPE = pa.string()


class Records(NamedTuple):
    """Verbatim rows and their first line numbers. A quoted line break does not end a row."""

    rows: Strings
    line_numbers: NDArray[np.int64]

    def slice_rows(self, start: int, stop: int | None = None) -> Records:
        return Records(self.rows[start:stop], self.line_numbers[start:stop])


class RecordSplitter:
    """Incrementally splits the text of one table into records, and drops blank rows."""

    def __init__(self, separator: str, first_line_number: int) -> None:
        self._separator, self._next_line_number = separator, first_line_number
        self._partial_record = ""
        self.blank_row_count = 0

    def split_text(self, text: str, is_last: bool) -> Records:
        text = self._partial_record + text
        lines = pc.split_pattern(pa.array([text]), "\n").flatten()[:-1]
        if '"' in text and (pc.count_substring(lines, '"').to_numpy() % 2).any():
            bounds = self._find_record_bounds(lines.to_pylist(), is_last)
            self._partial_record = "".join(line + "\n" for line in lines[bounds[-1] :].to_pylist())
            rows = pc.binary_join(pa.ListArray.from_arrays(bounds, lines), "\n")
        else:
            rows, bounds = lines, np.arange(len(lines) + 1)
        line_numbers = self._next_line_number + bounds[:-1]
        self._next_line_number += int(bounds[-1])
        is_blank = pc.match_substring_regex(rows, rf"^[\s{re.escape(self._separator)}]*$")
        if not is_blank.true_count:
            return Records(rows, line_numbers)
        self.blank_row_count += is_blank.true_count
        return Records(rows.filter(pc.invert(is_blank)), line_numbers[~to_numpy_mask(is_blank)])

    def _find_record_bounds(self, lines: list[str], is_last: bool) -> NDArray[np.int64]:
        # The appended empty line is a separate record, unless a quoted cell is unterminated.
        reader = csv.reader([*lines, ""], delimiter=self._separator, skipinitialspace=True)
        bounds = [0]
        try:
            for _ in reader:
                bounds.append(reader.line_num)
            bounds.pop()
        except csv.Error:
            is_last = True
        if is_last and bounds[-1] < len(lines):
            raise InputError(
                f"line {self._next_line_number + bounds[-1]:,} opens a quote that is never closed"
            )
        return np.array(bounds)


def split_cells(row: str, separator: str) -> list[str]:
    text = row.replace("\t", " ").strip() if separator == " " else row
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))


def convert_to_text(cells: Any) -> Strings:
    """Return an Arrow array of any type as strings, with "" for null and JSON for nested values."""
    try:
        text = cells if cells.type == _STRING_TYPE else cells.cast(_STRING_TYPE)
    except pa.ArrowException:
        values = cells.to_pylist()
        text = pa.array([v if v is None else json.dumps(v, default=str) for v in values], "string")
    return text.fill_null("") if text.null_count else text


def quote_cells(cells: Strings, separator: str) -> Strings:
    needs_quotes = pc.match_substring_regex(cells, f'["\r\n{re.escape(separator)}]')
    if not needs_quotes.true_count:
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, cells)


def join_columns(columns: Iterable[Any], separator: str) -> Strings:
    """Return the rows of delimited text for Arrow arrays of any type."""
    quoted = (quote_cells(convert_to_text(cells), separator) for cells in columns)
    return pc.binary_join_element_wise(*quoted, separator)


def to_numpy_mask(booleans: Any) -> NDArray[np.bool_]:
    return np.asarray(booleans.to_numpy(zero_copy_only=False))


def join_rows(rows: Strings) -> Any:
    """Return the rows as one Arrow buffer of newline-terminated lines."""
    terminated = pa.concat_arrays([rows, pa.array([""])])
    return pc.binary_join(pa.ListArray.from_arrays([0, len(terminated)], terminated), "\n")[
        0
    ].as_buffer()


def join_cells(cells: list[str], separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(cells)
    return text.getvalue()[:-1]


def parse_rows(rows: Strings, separator: str, column_count: int) -> tuple[list[Strings], list[int]]:
    """Return each column's cells, and the indices of the rows omitted for a wrong cell count."""
    if separator == " ":
        rows = pc.binary_join(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(rows)), " ")
    text = join_rows(rows)
    if separator != " " and b' "' in (data := text.to_pybytes()):
        # Arrow takes a quote after a space literally, as in: 1, "2.5"
        cells = csv.reader(io.StringIO(data.decode()), delimiter=separator, skipinitialspace=True)
        text = join_rows(pa.array([join_cells(row, separator) for row in cells]))
    ragged_indices: list[int] = []

    def skip_ragged_row(row: Any) -> str:
        ragged_indices.append(row.number - 1)
        return "skip"

    names = [str(j) for j in range(column_count)]
    table = pyarrow.csv.read_csv(
        text,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_ragged_row
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    if len(table) + len(ragged_indices) != len(rows):
        raise InputError('a row has an unbalanced " that joins it to the next')
    batches = table.combine_chunks().to_batches()
    return batches[0].columns if batches else [rows[:0]] * column_count, ragged_indices


def repair_ragged_rows(
    rows: Strings, ragged_indices: list[int], separator: str, column_count: int, min_cell_count: int
) -> tuple[Strings, dict[int, int]]:
    """Return the rows with `column_count` cells each, and {index: cell count} of the invalid ones.

    A ragged row is valid if it has at least `min_cell_count` cells and its excess cells are empty.
    Non-empty excess cells are joined into the last cell.
    """
    repaired, invalid_cell_counts = rows.to_pylist(), {}
    for index in ragged_indices:
        cells = split_cells(repaired[index], separator)
        if len(cells) < min_cell_count or any(cells[column_count:]):
            invalid_cell_counts[index] = len(cells)
        if any(cells[column_count:]):
            cells[column_count - 1] = separator.join(cells[column_count - 1 :])
        padding = "nan" if separator == " " else ""
        repaired[index] = join_cells((cells + [padding] * column_count)[:column_count], separator)
    return pa.array(repaired), invalid_cell_counts
