"""The separator and the header of delimited text: from the options, or from the first lines."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streamfit.cli.errors import InputError
from streamfit.cli.io.numbers import MISSING_STRINGS, NUMBER_LIKE_PATTERN, UNIT_PATTERN
from streamfit.cli.io.records import split_cells
from streamfit.cli.options import IOOptions

_MAX_SAMPLE_LINES = 200
# A sample of long lines ends two lines after this size.
_MAX_SAMPLE_CHARACTERS = 1 << 15
_MAX_SCORED_CELLS = 200
# In order of preference: in a line that also has another separator, a comma is a decimal mark.
_SEPARATORS = ";\t|,"
_UNIT_CELL_PATTERN = re.compile(rf"{UNIT_PATTERN}|-|\(.*\)|\[.*\]|\S+/\S+|(?i:units?|deg.*|°.*)")


class Dialect(NamedTuple):
    # A space matches any sequence of whitespace.
    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    # The verbatim row of names, if the input has one.
    header: str | None = None


class TableStart(NamedTuple):
    """Indices among the non-blank rows. Title rows precede the header, and units rows follow it."""

    header_index: int | None
    data_index: int


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def is_position(name: str) -> bool:
    return re.fullmatch(r"(column)?[0-9]{1,9}", name) is not None


def take_sample(lines: Iterable[str]) -> list[str]:
    """Return the first lines, enough to detect a dialect."""
    sample = list(itertools.islice(lines, _MAX_SAMPLE_LINES))
    sizes = itertools.accumulate(map(len, sample))
    return sample[: sum(size < _MAX_SAMPLE_CHARACTERS for size in sizes) + 3]


def _is_number(cell: str) -> bool:
    return NUMBER_LIKE_PATTERN.fullmatch(cell.strip()) is not None


def _get_modal_length(rows: Sequence[list[str]]) -> int:
    return collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that gives the most lines one cell count, and then the most numbers."""
    scores = {separator: _score_separator(lines, separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    # Spaces also occur in titles and text, so they must reveal more numbers.
    if _score_separator(lines, " ")[2] > scores[best][2]:
        return " "
    return best if scores[best][1] else ","


def _score_separator(lines: Sequence[str], separator: str) -> tuple[bool, int, float]:
    """Return whether there are numbers, the lines with the modal cell count, and a number score.

    The score sums each such line's fraction of numeric cells.
    """
    if not any(separator in line for line in lines):
        return False, 0, 0.0
    rows = [split_cells(line, separator) for line in lines]
    length = _get_modal_length(rows)
    if length < 2:
        return False, 0, 0.0
    rows = [row[:_MAX_SCORED_CELLS] for row in rows if len(row) == length]
    # A cell that ends in a comma was cut from a comma-separated line.
    count = sum(_is_number(cell) and not cell.endswith(",") for row in rows for cell in row)
    return count > 0, len(rows), count / len(rows[0])


def find_table_start(
    rows: Sequence[list[str]], separator: str, named_columns: Iterable[str], options: IOOptions
) -> TableStart | None:
    """Return where the table starts in its first `rows`, or `None` if that needs more rows.

    The header is the row with `named_columns`, or else the row above the numbers and their units.
    """
    if options.header is False:
        return TableStart(None, 0)
    header_index = 0 if options.header else _find_named_row(rows, named_columns)
    if header_index is not None:
        data_rows = (
            i for i in range(header_index + 1, len(rows)) if _has_reading(rows[i], options)
        )
        start = TableStart(header_index, next(data_rows, len(rows)))
    elif (data_index := _find_data_index(rows, options)) is not None:
        start = TableStart(_find_header_above(rows, data_index, separator), data_index)
    else:
        return None
    for row in rows[: start.data_index if start.header_index is None else start.header_index]:
        if len(row) > 1 and all(map(_is_number, row)):
            raise InputError(
                "there are rows of numbers above the table: give --skip-rows or --no-header"
            )
    return start


def _find_named_row(rows: Sequence[list[str]], named_columns: Iterable[str]) -> int | None:
    names = {normalize_name(name) for name in named_columns if not is_position(name)}
    matches = (i for i, row in enumerate(rows) if names and names <= set(map(normalize_name, row)))
    return next(matches, None)


def _is_missing(cell: str, options: IOOptions) -> bool:
    return cell.strip() in MISSING_STRINGS or cell.strip() in options.missing


def _has_reading(row: list[str], options: IOOptions) -> bool:
    """Return whether a row below the header is data, and not units or a description."""
    cells = [cell.strip() for cell in row if cell.strip()]
    return any(cell[0].isdigit() and "/" not in cell[:2] for cell in cells) or any(
        _is_number(cell) or _is_missing(cell, options) for cell in cells
    )


def _find_data_index(rows: Sequence[list[str]], options: IOOptions) -> int | None:
    """Return the first of the consecutive rows of readings around the first complete one."""
    length = _get_modal_length(rows)
    masks = [list(map(_is_number, row[:length])) if len(row) >= length else [] for row in rows]
    numeric_rows = [mask for mask in masks if any(mask)]
    if not numeric_rows:
        return None
    is_numeric = [2 * sum(column) > len(numeric_rows) for column in zip(*numeric_rows, strict=True)]

    def is_valid(index: int) -> bool:
        cells = itertools.compress(zip(rows[index], masks[index], strict=False), is_numeric)
        return all(is_number or _is_missing(cell, options) for cell, is_number in cells)

    indices = [index for index, mask in enumerate(masks) if any(mask)]
    index = next((i for i in indices if all(itertools.compress(masks[i], is_numeric))), indices[0])
    while index and masks[index - 1]:
        has_gaps = is_valid(index - 1) and _has_reading(rows[index - 1], options)
        if not (has_gaps or any(itertools.compress(masks[index - 1], is_numeric))):
            break
        index -= 1
    return index


def _find_header_above(rows: Sequence[list[str]], data_index: int, separator: str) -> int | None:
    """Return the index of the header, or `None` if only title rows precede the data."""
    length = _get_modal_length(rows) - (not rows[data_index][-1])
    first_index = data_index
    while first_index and len(rows[first_index - 1]) >= length:
        first_index -= 1
    for index in range(first_index + 1, data_index):
        if _is_units_row(rows[index], rows[index - 1]):
            return index - 1
    if first_index < data_index:
        return data_index - 1
    if data_index and _is_short_header(rows[data_index - 1], rows[data_index:], separator):
        raise InputError(
            f"the row {' '.join(rows[data_index - 1])[:40]!r} is not a header for the "
            f"{length} columns below it: give --skip-rows, --separator or --no-header"
        )
    return None


def _is_units_row(row: list[str], names: list[str]) -> bool:
    pairs = [(unit.strip(), name.strip()) for unit, name in zip(row, names, strict=False) if unit]
    unit_count = sum(bool(_UNIT_CELL_PATTERN.fullmatch(unit)) for unit, _ in pairs)
    return len({name for _, name in pairs if name}) == len(pairs) <= 2 * unit_count


def _is_short_header(row: list[str], data: Sequence[list[str]], separator: str) -> bool:
    """Return whether `row` may name columns that were split at decimal commas, or all but one."""
    length = len(data[0])
    if separator == "," and length <= 2 * len(row):
        return not any("." in cell for cells in data for cell in cells) or len(row) == length - 1
    return separator != " " and 1 < len(row) == length - 1
