"""Resolution of column options, such as `--target`, to the columns of the input."""

import collections
import difflib
import re
from collections.abc import Sequence
from typing import Any

from streamfit.cli.errors import InputError, format_option
from streamfit.cli.io.dialect import is_position, normalize_name
from streamfit.cli.job import Job
from streamfit.cli.types import BlockReader, Roles

# The prefixes of the columns that the commands append. A table has such a group from an earlier
# run if all of its columns are there with one suffix: "", a signal's name, "_2" and so on.
_RESULT_GROUPS = (
    ("prediction", "error", "outlier"),
    ("prediction", "cleaned", "outlier"),
    ("cleaned", "outlier"),
    ("cleaned", "hum"),
    ("score", "alarm", "sensor"),
)
# As in "Time (sec)", "timestamp" or "time_ms".
_TIME_NAME_PATTERN = re.compile(
    r"(time|timestamp|datetime|date|epoch)[ _]?([mµun]?s|sec|seconds|min|h|\(.*\)|\[.*\])?",
    re.IGNORECASE,
)
_RUN_SUFFIX_PATTERN = re.compile(r"_\d+$")


def resolve_roles(
    job_class: type[Job], requested: Roles, ignored: list[str], reader: BlockReader, model: Any
) -> Roles:
    """Return each role's columns. An omitted default role gets the remaining numeric columns."""
    columns = reader.columns
    index = _ColumnIndex(columns)
    roles = {
        role: [index.find_column(name, role) for name in names] for role, names in requested.items()
    }
    used = collections.Counter(name for names in roles.values() for name in names)
    if duplicate := next((name for name, count in used.items() if count > 1), None):
        raise InputError(f"the column {duplicate!r} is given twice")
    role = job_class.default_role
    excluded = {*used, *(index.find_column(name, "ignore") for name in ignored)}
    if role not in roles:
        results = _find_result_columns(columns)
        sources = {_find_source_column(name, reader) for name in results.intersection(used)}
        excluded |= results | set(filter(None, sources))
        if not job_class.allows_time_in_default_role:
            excluded |= set(filter(_TIME_NAME_PATTERN.fullmatch, columns))
        numeric = reader.find_numeric_columns([name for name in columns if name not in excluded])
        roles[role] = [index.find_column(name, role) for name in numeric]
    if not roles[role] and job_class.requires_default_role(model):
        raise InputError(
            f"no numeric column is left for {format_option(role)} among {columns!r:.200}: "
            f"give {format_option(role)}, or check --separator"
        )
    return roles


def _find_result_columns(columns: Sequence[str]) -> set[str]:
    """Return the columns that earlier runs appended, which would reveal the target."""
    names, results = set(columns), set[str]()
    for group in _RESULT_GROUPS:
        for suffix in (n.removeprefix(group[0]) for n in columns if n.startswith(group[0])):
            if (members := {prefix + suffix for prefix in group}) <= names:
                results |= members
    for name in columns:
        prefix, _, sensor = name.partition("_")
        if prefix in ("filled", "contribution") and "sensor" in results and sensor in names:
            results.add(name)
        if name.startswith("calibrated_"):
            axis = name.removeprefix("calibrated_")
            base_name = axis if axis in names else _RUN_SUFFIX_PATTERN.sub("", axis)
            if base_name in names:
                results |= {name, *(p + axis[len(base_name) :] for p in ("error", "outlier"))}
    return results


def _find_source_column(result_name: str, reader: BlockReader) -> str | None:
    """Return the column of which `result_name` is a cleaned, calibrated or filled copy."""
    prefix, _, signal_name = result_name.partition("_")
    if prefix not in ("cleaned", "calibrated", "filled"):
        return None
    for name in signal_name, _RUN_SUFFIX_PATTERN.sub("", signal_name):
        if name in reader.columns:
            return name
    return reader.find_source_column(result_name)


class _ColumnIndex:
    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._by_normalized_name = collections.defaultdict[str, list[str]](list)
        for column in columns:
            self._by_normalized_name[normalize_name(column)].append(column)

    def find_column(self, name: str, role: str) -> str:
        """Match `name` exactly, then case-insensitively, then as a 1-based position."""
        option, columns = format_option(role), self._columns
        matches = self._by_normalized_name[normalize_name(name)]
        matches = [column for column in matches if column == name.strip()] or matches
        if not matches and is_position(name):
            position = int(name.removeprefix("column"))
            matches = [c for c in columns if c in columns[position - 1 : position]]
        if len(matches) > 1:
            raise InputError(f"{option}: several columns are named {matches[0]!r}; rename one")
        if matches:
            return matches[0]
        if similar := difflib.get_close_matches(name, columns, 1):
            raise InputError(f"{option}: there is no column {name!r}. Did you mean {similar[0]!r}?")
        raise InputError(
            f"{option}: there is no column {name!r} among {repr(list(columns))[1:-1]:.200}. "
            "If these are not the file's columns, give --separator, --skip-rows or --header"
        )
