"""The result of `process`."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.base.conversion import Array
from streamfit.runtime.state import CHANGE, ERROR, FLAGS, OUTLIER, PREDICTION, SKIPPED, SPREAD


class Result:
    """Each row's outcome, as arrays in the order of the input.

    With several outputs, each array has a column for each.
    """

    __module__ = "streamfit"
    __slots__ = ("_table",)

    def __init__(self, table: Array) -> None:
        """`table` is a driver's output, of shape (result columns, rows, outputs)."""
        self._table = table

    def _get_column(self, index: int) -> Array:
        return self._table[index, :, 0] if self._table.shape[2] == 1 else self._table[index]

    def _get_flag(self, bit: int) -> NDArray[np.bool_]:
        return (self._get_column(FLAGS).astype(np.uint8) & bit).astype(np.bool_)

    @property
    def prediction(self) -> Array:
        """The prediction made before the row was learned."""
        return self._get_column(PREDICTION)

    @property
    def error(self) -> Array:
        """The target minus the prediction. It is not finite where the target is missing."""
        return self._get_column(ERROR)

    @property
    def spread(self) -> Array:
        """The standard deviation of an inlier's error. Infinite where there is no estimate."""
        return self._get_column(SPREAD)

    @property
    def score(self) -> Array:
        """The absolute error in units of `spread`."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.abs(self.error) / self.spread

    @property
    def outlier(self) -> NDArray[np.bool_]:
        return self._get_flag(OUTLIER)

    @property
    def skipped(self) -> NDArray[np.bool_]:
        """Rows with a missing reading, which were not learned."""
        return self._get_flag(SKIPPED)

    @property
    def drift(self) -> NDArray[np.bool_]:
        """Rows at which a change was confirmed."""
        return self._get_flag(CHANGE)

    def get_columns(self, output_names: Sequence[Hashable]) -> dict[str, NDArray[Any]]:
        """Return the results as table columns. With several outputs, each name ends in _OUTPUT."""
        fields = "prediction", "error", "spread", "outlier", "skipped", "drift"
        if self._table.shape[2] == 1:
            return {field: getattr(self, field) for field in fields}
        return {
            f"{field}_{name}": column
            for field in fields
            for name, column in zip(output_names, getattr(self, field).T, strict=True)
        }

    def __len__(self) -> int:
        return int(self._table.shape[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._table,)

    def __repr__(self) -> str:
        counts = f"{self.outlier.sum():,} outliers, {self.skipped.sum():,} skipped"
        return f"{type(self).__name__}({len(self):,} rows, {counts})"
