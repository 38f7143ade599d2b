"""The writer of delimited text: the input's rows and the appended columns, in the same dialect."""

import codecs
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamfit.cli.io.dialect import Dialect, normalize_name
from streamfit.cli.io.formats import FileFormat, get_codec, get_extension
from streamfit.cli.io.records import (
    Strings,
    convert_to_text,
    join_cells,
    join_columns,
    join_rows,
    quote_cells,
    split_cells,
)
from streamfit.cli.options import IOOptions
from streamfit.cli.types import Block, Destination

# A spreadsheet evaluates a cell with this prefix. Numbers and telephone numbers need no escaping.
_FORMULA_PATTERN = r"^\s*[-+=@]."
_NUMERIC_PATTERN = r"(?i)^\s*[-+]([\d\s.,:/()$€£¥₹-]*(e[-+]?\d+)?%?|inf|infinity|nan)\s*$"


class InputTable(NamedTuple):
    """What a writer needs to know of the input."""

    file_format: FileFormat
    columns: Sequence[str]
    dialect: Dialect
    # The first rows of each column.
    head_cells: Sequence[Any]


class LineSink:
    """Encodes and compresses lines. Uncompressed lines are flushed at once."""

    def __init__(self, options: IOOptions, destination: Destination, encoding: str) -> None:
        self._file: Any = click.open_file(
            destination.path or "-", "ab" if destination.is_append else "wb"
        )
        self._codec = get_codec(options.output)
        if self._codec:
            self._file = pa.CompressedOutputStream(self._file, self._codec)
        self._encoder = None
        if codecs.lookup(encoding).name != "utf-8":
            self._encoder = codecs.getincrementalencoder(encoding)("replace")
            if destination.is_append:
                # This discards the byte-order mark.
                self._encoder.encode("")

    def write_lines(self, lines: Strings) -> None:
        text = join_rows(lines)
        data = memoryview(self._encoder.encode(str(text, "utf-8")) if self._encoder else text)
        # A signal can cause a partial write to a pipe.
        while data:
            data = data[self._file.write(data) :]
        if not self._codec:
            self._file.flush()

    def close(self) -> None:
        self._file.__exit__(None, None, None)


class TextWriter:
    def __init__(
        self,
        options: IOOptions,
        destination: Destination,
        table: InputTable,
        output_names: Sequence[str],
    ) -> None:
        self._separator = _choose_separator(options, table.dialect)
        self._decimal = table.dialect.decimal
        self._verbatim, self._columns = options.verbatim, table.columns
        self._copies_rows = (
            table.file_format is not FileFormat.JSON_LINES
            and self._separator == table.dialect.separator
        )
        self._sink = LineSink(options, destination, table.dialect.encoding)
        if destination.is_append:
            return
        header = self._copies_rows and table.dialect.header
        header = header or join_cells(list(table.columns), self._separator)
        names = [pa.array([name]) for name in split_cells(header, self._separator)]
        appended_header = join_cells(
            make_names_unique(output_names, table.columns), self._separator
        )
        self._write_rows(
            self._escape_formulas(pa.array([header]), names, range(len(names))), appended_header
        )

    def write(self, block: Block, output_columns: Sequence[NDArray[Any]]) -> None:
        # Checking only the columns that can hold text saves most of the time.
        numeric_columns = {
            name for name, values in block.numbers.items() if not np.isnan(values).any()
        }
        text_indices = [j for j, name in enumerate(self._columns) if name not in numeric_columns]
        rows = block.rows if self._copies_rows else join_columns(block.cells, self._separator)
        rows = self._escape_formulas(rows, block.cells, text_indices)
        self._write_rows(rows, *map(self._format_column, output_columns))

    def close(self) -> None:
        self._sink.close()

    def _write_rows(self, *parts: Any) -> None:
        self._sink.write_lines(pc.binary_join_element_wise(*parts, self._separator))

    def _format_column(self, values: NDArray[Any]) -> Strings:
        text = convert_output_column(values).cast(pa.string())
        is_number = values.dtype.kind in "biuf"
        if is_number and self._decimal == ",":
            text = pc.replace_substring(text, ".", ",")
        if not is_number or self._decimal == self._separator:
            text = quote_cells(text, self._separator)
        return text.fill_null("nan" if self._separator == " " else "")

    def _escape_formulas(
        self, rows: Strings, cells: Sequence[Any], column_indices: Sequence[int]
    ) -> Strings:
        """Return `rows` with an apostrophe before each cell that a spreadsheet would evaluate."""
        escaped, formula_masks = list(cells), []
        for j in () if self._verbatim else column_indices:
            text = convert_to_text(cells[j])
            if (is_formula := _match_formulas(text)).true_count:
                escaped[j] = pc.if_else(
                    is_formula, pc.binary_join_element_wise("'", text, ""), text
                )
                formula_masks.append(is_formula)
        if not formula_masks:
            return rows
        rebuilt = join_columns(escaped, self._separator)
        return pc.if_else(functools.reduce(pc.or_, formula_masks), rebuilt, rows)


def _choose_separator(options: IOOptions, dialect: Dialect) -> str:
    """Return the input's separator, unless the output is named .tsv or only the input is."""
    extensions = get_extension(options.file), get_extension(options.output)
    if extensions[1] == ".tsv":
        return "\t"
    return "," if extensions == (".tsv", ".csv") else dialect.separator


def convert_output_column(values: NDArray[Any]) -> Any:
    """Return an Arrow array, with flags as 0 and 1, and null for a number that is not finite."""
    if values.dtype == np.bool_:
        return pa.array(values.astype(np.int8))
    if values.dtype.kind in "iuf":
        return pa.array(values, mask=~np.isfinite(values))
    return pa.array(values, pa.string())


def make_names_unique(names: Sequence[str], input_columns: Sequence[str]) -> list[str]:
    """Return `names` with the first suffix ("", "_2", ...) at which none is an input column."""
    existing, suffix, count = set(map(normalize_name, input_columns)), "", 1
    while any(normalize_name(name + suffix) in existing for name in names):
        count += 1
        suffix = f"_{count}"
    return [name + suffix for name in names]


def _match_formulas(cells: Strings) -> Any:
    return pc.and_not(
        pc.match_substring_regex(cells, _FORMULA_PATTERN),
        pc.match_substring_regex(cells, _NUMERIC_PATTERN),
    )
