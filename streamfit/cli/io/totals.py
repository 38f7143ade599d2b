"""Recognition of the rows of totals that a spreadsheet has below its data."""

import collections
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.cli.types import Array, Block

_LABEL_PATTERN = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|gesamtergebnis"
    r"|average|avg|mean|median|mittelwert|moyenne|min|minimum|max|maximum|count|std|stdev)\s*:?",
    re.IGNORECASE,
)
_MAX_TOTALS_ROWS = 8
# A reading can equal the sum of the earlier ones by chance, unless they are this many and
# it exceeds them all by this ratio.
_MIN_SUMMED_VALUES = 10
_MIN_SUM_RATIO = 2.0
# Readings and their sum are both printed with limited precision.
_SUM_RELATIVE_TOLERANCE = 1e-6


class _ColumnSum:
    total = max_magnitude = 0.0
    nonzero_count = 0

    def add_values(self, values: Array) -> None:
        values = values[np.isfinite(values)]
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += float(values.sum())
        self.max_magnitude = float(np.abs(values).max(initial=self.max_magnitude))
        self.nonzero_count += int(np.count_nonzero(values))


class TotalsDetector:
    """Finds rows that are totals if no data follows them. It must see every block, in order."""

    def __init__(self) -> None:
        self._previous_block: Block | None = None
        self._data_labels: set[str] = set()
        self._columns = collections.defaultdict[str, _ColumnSum](_ColumnSum)

    def count_trailing_totals(self, block: Block) -> int:
        """Return how many last rows have a label such as "Total", or hold the column sums."""
        count, max_count = 0, min(block.row_count, _MAX_TOTALS_ROWS)
        while count < max_count and self._has_label(block, block.row_count - 1 - count):
            count += 1
        ends_with_sums = self._update_sums(block)
        self._previous_block = block
        return count or int(ends_with_sums)

    def _has_label(self, block: Block, index: int) -> bool:
        """A label that its column has more than once is a category, such as a key of `--by`."""
        blocks = [block, self._previous_block] if self._previous_block else [block]
        for j, cells in enumerate(block.cells):
            label = cells[index].as_py() if pa.types.is_string(cells.type) else None
            if label and label not in self._data_labels and _LABEL_PATTERN.fullmatch(label.strip()):
                if sum(pc.equal(other.cells[j], label).true_count for other in blocks) == 1:
                    return True
                self._data_labels.add(label)
        return False

    def _update_sums(self, block: Block) -> bool:
        """Add the block, and return whether each number in its last row is its column's sum."""
        is_sum, is_extreme = [], False
        for name, values in block.numbers.items():
            column, last = self._columns[name], float(values[-1])
            column.add_values(values[:-1])
            if last and math.isfinite(last):
                is_close = math.isclose(last, column.total, rel_tol=_SUM_RELATIVE_TOLERANCE)
                is_sum.append(is_close and column.nonzero_count >= _MIN_SUMMED_VALUES)
                is_extreme |= abs(last) > _MIN_SUM_RATIO * column.max_magnitude
            column.add_values(values[-1:])
        return is_extreme and all(is_sum)
