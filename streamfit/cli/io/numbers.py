"""Parsing of a column into numbers, including those with units and thousands separators."""

import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from streamfit.cli.errors import InputError
from streamfit.cli.io.records import Strings, convert_to_text, to_numpy_mask
from streamfit.cli.types import Array

MISSING_STRINGS = frozenset([*pyarrow.csv.ConvertOptions().null_values, "None", "na", "NAN"])
_BOOLEANS = frozendict(true=1.0, false=0.0, yes=1.0, no=0.0, on=1.0, off=0.0)

# The patterns below are valid for both `re` and Arrow's RE2.
_SPACE = "[ \u00a0\u202f]"
_CURRENCY = "[$€£¥₹]"
_SYMBOL = f"[%‰]|{_CURRENCY}|°[CF]?"
_BASE_UNIT = (
    "[GMkhcmµμun]?(?:m[23²³]?|s[2²]?|g|V|A|Wh?|Ah|Hz|Pa|Nm?|J|T|K|B|bar|[lL]|Ω|ohm)"
    "|[CF]|h|min|sec|rad|deg[CF]?|rpm|pp[mb]|dB[mA]?|psi|mph|lx|lb|ft|USD|EUR|GBP"
)
UNIT_PATTERN = f"{_SYMBOL}|(?:{_BASE_UNIT})(?:/(?:{_BASE_UNIT}))?"
_PLAIN_PATTERN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_ANY_DIGITS = rf"(?:\d{{1,3}}(?:(?:{_SPACE}|[,.'’])\d{{3}})+|\d+)(?:[.,]\d*)?|[.,]\d+"


def _build_number_pattern(digits: str, unit: str) -> str:
    return (
        rf"(?P<sign>[-+−(]?)(?:(?P<currency>{_CURRENCY}){_SPACE}?(?P<inner_sign>[-−(]?))?"
        rf"(?P<digits>{digits})(?P<exponent>[eE][-+]?\d+)?(?P<minus>-?)"
        rf"(?:{_SPACE}?(?P<unit>{unit}))?(?P<bracket>\)?)"
    )


# Any notation of a number, whether or not the file's decimal mark allows it. It excludes units
# that are letters, since "10m" is also a plausible column name.
NUMBER_LIKE_PATTERN = re.compile(
    _build_number_pattern(_ANY_DIGITS, _SYMBOL) + "|[-+]?(?i:inf|nan)|(?i:true|false)"
)
# A column of these is never classified as text.
READING_PATTERN = (
    f"^(?:{_build_number_pattern(_ANY_DIGITS, UNIT_PATTERN)}"
    f"|[-+]?(?i:inf|infinity)|(?i:{'|'.join(_BOOLEANS)}))$"
)

# The values, with NaN where missing or invalid, and the mask of the invalid cells.
type ParsedColumn = tuple[Array, NDArray[np.bool_]]


@functools.cache
def _compile_number_pattern(decimal: str | None) -> re.Pattern[str]:
    """While the decimal mark is unknown, neither a comma nor a point separates thousands."""
    mark, separators = re.escape(decimal or "."), {".": ",", ",": ".", None: ""}[decimal]
    digits = rf"(?:[1-9]\d{{0,2}}(?:[ '’{separators}]\d{{3}})+|\d+)(?:{mark}\d*)?|{mark}\d+"
    return re.compile(_build_number_pattern(digits, UNIT_PATTERN), re.ASCII)


def parse_formatted_number(cell: str, decimal: str | None) -> tuple[float, str] | None:
    """Return the value and the unit of a cell such as "($1,200.50)", "45%" or "True"."""
    text = unicodedata.normalize("NFKC", cell).strip()
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()], ""
    if not (match := _compile_number_pattern(decimal).fullmatch(text)):
        return None
    signs = match["sign"] + (match["inner_sign"] or "") + match["minus"]
    if len(signs) > 1 or (signs == "(") != bool(match["bracket"]):
        return None
    whole, _, fraction = match["digits"].partition(decimal or ".")
    value = float(f"{re.sub(r'\D', '', whole)}.{fraction}{match['exponent'] or ''}")
    return value if signs in ("", "+") else -value, match["currency"] or match["unit"] or ""


def detect_decimal_mark(columns: Sequence[Strings], separator: str) -> str | None:
    """Return the mark that more cells prove, or `None` if no cell does. 1,234 proves neither."""
    cells, counts = pa.concat_arrays(columns), {}
    for mark, other in ".,", ",.":
        digits = (
            rf"\d*[{mark}](\d\d?|\d{{4,}})|(0?|\d{{4,}})[{mark}]\d+|\d+[{mark}]\d+[eE][-+]?\d+"
            rf"|\d{{1,3}}(({_SPACE}|['’{other}])\d{{3}})+[{mark}]\d+"
        )
        counts[mark] = _count_matches(cells, digits)
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    if separator != ";":
        return None
    if _count_matches(cells, r"\d+,\d{3}"):
        return ","
    for column in columns:
        # 998 and 1.002 are adjacent values if the point separates thousands.
        is_grouped = pc.match_substring_regex(column, r"^\s*-?[1-9]\d?\.\d{3}\s*$")
        if (
            is_grouped.true_count
            and pc.match_substring_regex(column, r"^\s*-?\d{3}\s*$").true_count
        ):
            raise InputError(
                f"{column.filter(is_grouped)[0].as_py()!r} may have a decimal or a thousands "
                "point: give --decimal . or --decimal ,"
            )
    return None


def _count_matches(cells: Strings, digits: str) -> int:
    pattern = rf"^\s*{_build_number_pattern(digits, UNIT_PATTERN)}\s*$"
    return int(pc.match_substring_regex(cells, pattern).true_count)


class NumberParser:
    """Parses the blocks of a table in order. A column has the unit of its first nonzero number."""

    def __init__(self, decimal: str | None, missing: Sequence[str]) -> None:
        self._decimal = decimal
        # A numeric sentinel matches by value: -200 also matches -200.0.
        sentinels = pc.replace_substring(pa.array(missing, pa.string()), ",", ".")
        self._sentinels, is_string = _parse_plain_numbers(sentinels)
        self._missing_strings = pa.array(
            [*MISSING_STRINGS, *itertools.compress(missing, is_string)]
        )
        self._units: dict[str, str] = {}

    def nullify_missing(self, cells: Any) -> Strings:
        cells = pc.utf8_trim_whitespace(convert_to_text(cells))
        return pc.if_else(pc.is_in(cells, self._missing_strings), None, cells)

    def parse_numbers(self, name: str, cells: Any) -> ParsedColumn:
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            values, is_invalid = _cast_to_float(cells), np.zeros(len(cells), bool)
        else:
            values, is_invalid = self.parse_plain_numbers(convert_to_text(cells))
        values = np.where(np.isin(values, self._sentinels), np.nan, values)
        if is_invalid.any() or self._units.get(name) != "":
            self._parse_formatted_numbers(name, cells, values, is_invalid)
        return values, is_invalid

    def parse_plain_numbers(self, cells: Strings) -> ParsedColumn:
        """Parse numbers that have no unit and no thousands separator. Sentinels are kept."""
        if self._decimal == ",":
            cells = pc.replace_substring(self.nullify_missing(cells), ".", "?")
            cells = pc.replace_substring(cells, ",", ".")
        try:
            return _cast_to_float(cells), np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            return _parse_plain_numbers(self.nullify_missing(cells))

    def _parse_formatted_numbers(
        self, name: str, cells: Any, values: Array, is_invalid: NDArray[np.bool_]
    ) -> None:
        """Parse the invalid cells again, in place. Then invalidate those with another unit."""
        units = np.full(len(values), "", object)
        indices = np.flatnonzero(is_invalid)
        texts = convert_to_text(cells.take(indices)).to_pylist()
        parsed = {text: parse_formatted_number(text, self._decimal) for text in set(texts)}
        if texts:
            is_invalid[indices] = [parsed[text] is None for text in texts]
            pairs = (parsed[text] or (math.nan, "") for text in texts)
            values[indices], units[indices] = zip(*pairs, strict=True)
            values[np.isin(values, self._sentinels)] = np.nan
        is_nonzero = np.isfinite(values) & (values != 0.0)
        if is_nonzero.any():
            is_invalid |= is_nonzero & (
                units != self._units.setdefault(name, units[is_nonzero.argmax()])
            )
            values[is_invalid] = np.nan

    def describe_invalid_cell(self, name: str, cell: str) -> str:
        """Return why `parse_numbers` rejected a cell, and the remedy."""
        if parsed := parse_formatted_number(cell, self._decimal):
            unit, column_unit = (repr(u) if u else "none" for u in (parsed[1], self._units[name]))
            return f"has the unit {unit}, where earlier rows have {column_unit}: use one unit"
        marks = [mark for mark in ".," if parse_formatted_number(cell, mark)]
        if len(marks) == 2:
            return "may have a decimal or a thousands comma: give --decimal , or --decimal ."
        if marks:
            return f"needs the decimal mark {marks[0]!r}: if all rows have it, give --decimal"
        return "is not a number: name it with --missing, or give --skip-bad-rows"


def _cast_to_float(cells: Any) -> Array:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parse_plain_numbers(cells: Strings) -> ParsedColumn:
    is_number = pc.match_substring_regex(cells, _PLAIN_PATTERN)
    values = _cast_to_float(pc.if_else(is_number, cells, None))
    return values, ~to_numpy_mask(is_number.fill_null(True))
