"""Parsing of a time column into seconds since the Unix epoch."""

import datetime
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.cli.io.numbers import NumberParser, ParsedColumn
from streamfit.cli.io.records import Strings, to_numpy_mask
from streamfit.cli.types import Array

# Dates outside these years are placeholders, such as 0001-01-01 and 9999-12-31.
_MIN_YEAR = 1678
_MAX_YEAR = 2261
_MIN_SECONDS = datetime.datetime(_MIN_YEAR, 1, 1, tzinfo=datetime.UTC).timestamp()
_MAX_SECONDS = datetime.datetime(_MAX_YEAR + 1, 1, 1, tzinfo=datetime.UTC).timestamp()

_DATE_PATTERN = r"\d{4}-\d\d-\d\d"
_CLOCK_PATTERN = r"[ T]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,9})?)?"
_ZONED = "an ISO 8601 time with a UTC offset"
_LOCAL = "an ISO 8601 time without a UTC offset"
_NUMBER = "a number"
_NOTATION_PATTERNS = frozendict(
    {
        _LOCAL: rf"^{_DATE_PATTERN}({_CLOCK_PATTERN})?$",
        _ZONED: rf"^{_DATE_PATTERN}{_CLOCK_PATTERN}(Z|[-+]\d\d(:?\d\d)?)$",
        _NUMBER: r"^[-+]?\d*([ ,.]\d{3})*([,.]?\d+|\d\.)([eE][-+]?\d+)?\s?[a-z]*$",
    }
)


class TimeParser:
    """Without a format, the most frequent notation of the first block applies to every row."""

    def __init__(self, number_parser: NumberParser, time_format: str | None) -> None:
        self._number_parser = number_parser
        self._format = time_format
        self._notation: str | None = None

    def parse_times(self, name: str, cells: Any) -> ParsedColumn:
        """Parse dates as seconds since the Unix epoch, and numbers without conversion."""
        text = self._number_parser.nullify_missing(cells)
        if self._format:
            seconds = _parse_with_format(text, self._format)
        else:
            self._notation = self._notation or _detect_notation(text)
            if self._notation in (None, _NUMBER):
                return self._number_parser.parse_numbers(name, cells)
            seconds = _parse_iso_times(text, self._notation)
        is_valid = (seconds >= _MIN_SECONDS) & (seconds < _MAX_SECONDS)
        return np.where(is_valid, seconds, np.nan), ~is_valid & to_numpy_mask(text.is_valid())

    def describe_invalid_cell(self, name: str, cell: str) -> str:
        """Return why `parse_times` rejected a cell, and the remedy."""
        remedy = "name it with --missing, or give --skip-bad-rows"
        if self._notation == _NUMBER:
            return self._number_parser.describe_invalid_cell(name, cell)
        if self._format or self._notation:
            expected = self._notation or f"a time of the format {self._format!r}"
            return f"is not {expected}, in the years {_MIN_YEAR} to {_MAX_YEAR}: {remedy}"
        return "is not an ISO 8601 time or a number: give --time-format, such as '%d/%m/%Y %H:%M'"


def _detect_notation(text: Strings) -> str | None:
    counts = {
        notation: pc.match_substring_regex(text, pattern).true_count
        for notation, pattern in _NOTATION_PATTERNS.items()
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _parse_iso_times(text: Strings, notation: str) -> Array:
    text = pc.if_else(pc.match_substring_regex(text, _NOTATION_PATTERNS[notation]), text, None)
    zone = "UTC" if notation == _ZONED else None
    try:
        timestamps = text.cast(pa.timestamp("ns", zone))
    except pa.ArrowInvalid:
        # Arrow rejects the whole array for one impossible date.
        return _parse_each_cell(text, datetime.datetime.fromisoformat)
    return _convert_to_seconds(timestamps.cast(pa.timestamp("us", zone), safe=False))


def _parse_with_format(text: Strings, time_format: str) -> Array:
    if "%f" not in time_format:
        return _convert_to_seconds(pc.strptime(text, time_format, "us", error_is_null=True))
    # Arrow has no directive for fractional seconds, and Python's reads at most six digits.
    text = pc.replace_substring_regex(text, r"([.,]\d{6})\d+", r"\1")
    return _parse_each_cell(text, lambda cell: datetime.datetime.strptime(cell, time_format))


def _parse_each_cell(text: Strings, parse: Callable[[str], datetime.datetime]) -> Array:
    @functools.cache
    def parse_cell(cell: str | None) -> float:
        try:
            time = parse(cell or "")
        except ValueError:
            return np.nan
        return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()

    return np.array(list(map(parse_cell, text.to_pylist())))


def _convert_to_seconds(timestamps: Any) -> Array:
    return np.asarray(timestamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6)
