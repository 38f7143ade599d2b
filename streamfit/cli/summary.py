"""The summary of a run, as text or JSON."""

import collections
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.base.result import Result
from streamfit.cli.job import Job
from streamfit.cli.types import Block
from streamfit.histogram import BinCounts, compute_median

# Limits of the text summary. The JSON summary is complete.
_MAX_LISTED_ITEMS = 12
_MAX_LISTED_KEYS = 5


class RunStatistics:
    """Counts and errors over the rows of this run. A row with several signals counts once."""

    def __init__(self) -> None:
        self.row_count = self.outlier_count = self.skipped_count = self.change_count = 0
        self._error_bins = BinCounts()
        self._missing_counts = collections.Counter[str]()

    def add_result(self, block: Block, result: Result) -> None:
        for name, values in block.numbers.items():
            self._missing_counts[name] += len(values) - int(np.isfinite(values).sum())
        self.row_count += len(result)
        self.outlier_count += _count_flagged_rows(result.outlier & ~result.skipped)
        self.skipped_count += _count_flagged_rows(result.skipped)
        self.change_count += _count_flagged_rows(result.drift)
        self._error_bins.add_errors(result.error[np.isfinite(result.error)])

    def list_mostly_empty_columns(self) -> list[str]:
        return [name for name, count in self._missing_counts.items() if 2 * count > self.row_count]

    def compute_median_error(self) -> float:
        bins = self._error_bins.list_bins()
        return compute_median(bins) if bins else math.nan


def _count_flagged_rows(flags: NDArray[np.bool_]) -> int:
    return int(flags.reshape(len(flags), -1).any(axis=1).sum())


def build_summary(
    job: Job, statistics: RunStatistics, columns: Sequence[str], *, all_keys: bool
) -> dict[str, Any]:
    """`all_keys` describes every model of a fleet, not only those with the most outliers."""
    estimator = job.model.model if job.is_fleet else job.model
    used_columns = {name for names in job.roles.values() for name in names}
    fields: dict[str, Any] = {
        "model": type(estimator).__name__,
        **job.roles,
        "unused": [name for name in columns if name not in used_columns],
        "mostly_empty": statistics.list_mostly_empty_columns(),
        "rows": statistics.row_count,
        "outliers": statistics.outlier_count,
        "skipped": statistics.skipped_count,
        "changes": statistics.change_count,
        **job.describe_run(),
    }
    if job.has_prediction_error and len(job.get_signal_names()) == 1:
        fields["median_absolute_error"] = statistics.compute_median_error()
    if not job.is_fleet:
        return fields | job.describe_model(job.model)
    table = job.model.table()
    keys = table["key"][np.argsort(-np.nan_to_num(table["outlier_rate"]), kind="stable")].tolist()
    models = ((key, job.model[key]) for key in (keys if all_keys else keys[:_MAX_LISTED_KEYS]))
    return fields | {
        "keys": len(keys),
        "models" if all_keys else "highest_outlier_rates": {
            key: {"rows": model.n_seen, "outliers": model.n_outliers, **job.describe_model(model)}
            for key, model in models
        },
    }


def format_json(fields: Mapping[str, Any]) -> str:
    return json.dumps(_convert_to_json_types(fields))


def _convert_to_json_types(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json_types, value))
    if isinstance(value, complex):
        return [value.real, value.imag]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_text(fields: Mapping[Any, Any], indent: str = "") -> str:
    labels = {
        key: (_format_value(key) or "(empty)") if indent else key.replace("_", " ")
        for key in fields
    }
    label_width, lines = max(map(len, labels.values())), []
    for key, value in fields.items():
        if isinstance(value, Mapping):
            lines += [indent + labels[key], format_text(value, indent + "  ")] if value else []
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            lines += [indent + labels[key], *(f"{indent}  {_format_record(v)}" for v in value)]
        elif text := _format_value(value):
            lines.append(f"{indent}{labels[key]:{label_width}}  {text}")
    return "\n".join(lines)


def _format_record(record: Mapping[str, Any]) -> str:
    return "  ".join(f"{key.replace('_', ' ')} {_format_value(v)}" for key, v in record.items())


def _format_value(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [
            f"[{_format_value(item)}]" if isinstance(item, list) else _format_value(item)
            for item in value[:_MAX_LISTED_ITEMS]
        ]
        suffix = f", ... ({len(value):,} in all)" if len(value) > _MAX_LISTED_ITEMS else ""
        return ", ".join(items) + suffix
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float | complex):
        return f"{value if value.imag else value.real:.6g}"
    if isinstance(value, int):
        return f"{value:,}"
    # A name from the input must not send control characters to the terminal.
    return value if value.isprintable() else repr(value)
