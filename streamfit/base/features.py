"""The mapping between feature names and the columns of a model's state."""

import math
import numbers
import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamfit.base.conversion import Array, Table, as_number
from streamfit.runtime.layout import Indices
from streamfit.runtime.state import ABSENT
from streamfit.validation import check_real

# The name of each reserved column of a state. Checkpoints store it, so it is permanent.
SPARE_COLUMN = "\0spare"


def _get_natural_sort_key(name: Hashable) -> tuple[str, list[Any]]:
    """Return a sort key under which "x2" comes before "x10", for names of any type."""
    parts = re.split(r"([0-9]{1,18})", str(name))
    return type(name).__name__, [[int(p) if i % 2 else p for i, p in enumerate(parts)], str(name)]


class Features:
    """The names of a model's features. It is immutable: adding names returns a new instance.

    `names` are in the order first given, which is how arrays are read. `columns` are in the order
    of the state. Names added together are sorted there, so results do not depend on key order.
    `columns` can end with spare ones, which are always absent until new names take them.
    """

    def __init__(self, names: Sequence[Hashable] = (), columns: Sequence[Hashable] = ()) -> None:
        self.names, self.columns = tuple(names), tuple(columns)
        self._name_set = frozenset(self.names)
        self._are_positions = bool(self.names) and self.names == tuple(range(len(self.names)))
        # The column of an array for each column of the state.
        self.array_sources = self._find_indices(self.names)

    def __deepcopy__(self, memo: Any) -> Features:
        return self

    def __len__(self) -> int:
        return len(self.columns)

    def is_equal_to(self, other: Features) -> bool:
        return (self.names, self.columns) == (other.names, other.columns)

    def add_names(self, names: Iterable[Hashable]) -> Features:
        new_names = [name for name in names if name not in self._name_set]
        if not new_names:
            return self
        columns, start = list(self.columns), len(self.names)
        columns[start : start + len(new_names)] = sorted(new_names, key=_get_natural_sort_key)
        return Features([*self.names, *new_names], columns)

    def reserve_columns(self, count: int) -> Features:
        """Return these features with spare columns, up to `count` columns in all."""
        return Features(self.names, [*self.columns, *[SPARE_COLUMN] * (count - len(self))])

    def match_positions(self, names: Collection[Hashable] | None) -> Features:
        """Return these features renamed to `names`, if they are an array's columns 0, 1 and so on.

        That needs one name for each column, and no integer among them. Otherwise return `self`.
        """
        if not self._are_positions or names is None or len(names) != len(self.names):
            return self
        if any(isinstance(name, numbers.Integral) for name in names):
            return self
        new_names = dict(zip(self.names, names, strict=True))
        return Features(list(names), [new_names.get(name, name) for name in self.columns])

    def add_table_columns(self, table: Table) -> Features:
        if table.names is not None:
            return self.add_names(table.names)
        return self if self.names else self.add_names(range(table.values.shape[1]))

    def select_values(self, x: Mapping[Any, float]) -> dict[Hashable, float]:
        """Return `x` without the keys that are not features."""
        return {name: value for name, value in x.items() if name in self._name_set}

    def to_vector(self, x: Mapping[Any, float]) -> Array:
        """Return the values in state order, as the drivers read them."""
        return np.array([x[name] + 0.0 if name in x else ABSENT for name in self.columns])

    def find_source_columns(self, table: Table) -> Indices:
        """Return the index in `table` of each column of the state, or -1 if it is absent."""
        if table.names is not None:
            return self._find_indices(table.names)
        if self.names and table.values.shape[1] != len(self.names):
            raise ValueError(
                f"X has {table.values.shape[1]} columns, but the model has "
                f"{len(self.names)} features: {list(self.names)!r:.200}"
            )
        return self.array_sources

    def _find_indices(self, names: Sequence[Hashable]) -> Indices:
        indices = {name: index for index, name in enumerate(names)}
        return np.array([indices.get(name, -1) for name in self.columns], dtype=np.int64)

    def to_dict(self, values: Iterable[float]) -> dict[Hashable, float]:
        """Convert values in state order to a dict in the order first given."""
        by_name = dict(zip(self.columns, values, strict=False))
        # Adding zero turns -0.0 into 0.0.
        return {name: float(by_name[name]) + 0.0 for name in self.names}

    def expand_option(self, option: Any, label: str, default: float) -> list[float]:
        """Convert a per-feature option, given as a dict or a sequence, to a list in state order."""
        if option is None or not self.names:
            return [default] * len(self)
        if not isinstance(option, Mapping):
            if len(option) != len(self):
                raise ValueError(f"{label} has {len(option)} values for {len(self)} features")
            option = dict(zip(self.names, option, strict=True))
        return [float(option.get(name, default)) for name in self.columns]


def convert_sample(x: Any) -> dict[Hashable, float]:
    """Convert every value of a sample to a float, or raise an error that names the feature."""
    if not isinstance(x, Mapping):
        raise TypeError(f"x must be a dict of features, not {type(x).__name__}")
    return {name: as_number(value, f"feature {name!r}") for name, value in x.items()}


def check_per_feature(option: Any, label: str, least: float = -math.inf) -> None:
    """Validate an option that `Features.expand_option` will read."""
    if option is None:
        return
    if isinstance(option, str) or not isinstance(option, Mapping | Sequence | np.ndarray):
        raise TypeError(f"{label} must be a dict or a sequence of numbers, not {option!r}")
    for name, value in option.items() if isinstance(option, Mapping) else enumerate(option):
        check_real(f"{label}[{name!r}]", value, least, 1e100)
