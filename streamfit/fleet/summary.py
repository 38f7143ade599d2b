"""The table of counters and fitted values, with one row for each key."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.fleet.keys import Key

_COUNTERS = "n_seen", "n_skipped", "n_outliers", "n_changes"


def build_summary_table(keys: list[Key], models: Iterable[Any]) -> dict[str, NDArray[Any]]:
    counts = {name: np.zeros(len(keys), np.int64) for name in _COUNTERS}
    summaries: dict[str, NDArray[Any]] = {}
    for row, model in enumerate(models):
        for name, column in counts.items():
            column[row] = getattr(model, name)
        for name, value in model.get_summary().items():
            if name not in summaries:
                summaries[name] = np.full(len(keys), math.nan)
            summaries[name][row] = value
    outlier_rate = counts["n_outliers"] / np.maximum(counts["n_seen"], 1)
    key_column = np.array(keys, np.int64 if _are_all_int64(keys) else object)
    return {"key": key_column, **counts, "outlier_rate": outlier_rate, **summaries}


def _are_all_int64(keys: list[Key]) -> bool:
    """Other keys need dtype object: NumPy would round large integers and pad strings."""
    return all(isinstance(key, int) and abs(key) < 2**63 for key in keys)
