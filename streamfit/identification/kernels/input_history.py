"""The input history of a plant model: lags, missing readings and changes of value."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamfit.numerics.buffers import DelayLines
from streamfit.numerics.vectors import fill_vector
from streamfit.runtime.layout import Layout, Vector, stored
from streamfit.runtime.state import is_present


def _get_value_range(values: Vector) -> range:
    return range(int(min(values, default=0)), int(max(values, default=0)) + 1)


class InputHistory(Layout, schema_name="input_history"):
    """Input `j` is column `j` of a row, and has `nb[j]` lags from `nk[j]` on."""

    nb: Vector = stored("nb", from_options=True, valid=lambda self: _get_value_range(self.nb))
    nk: Vector = stored("nk", from_options=True, valid=lambda self: _get_value_range(self.nk))
    # A missing input is held at its last value here, and marked with a 1 in `gaps`.
    lines: DelayLines = stored("lines")
    gaps: DelayLines = stored("gaps")
    has_started: bool = stored("has_started")
    # The number of further rows for which `gaps` contains a 1.
    gap_rows: int = stored("gap_rows")
    # The number of rows in which an input changed, and of rows since the last such row.
    change_count: int = stored("change_count")
    constant_rows: int = stored("constant_rows")

    @classmethod
    def create(cls, nb: Sequence[int], nk: Sequence[int], length: int) -> Self:
        lines = DelayLines.create(len(nb), length)
        return cls(nb=nb, nk=nk, lines=lines, gaps=lines)

    @staticmethod
    def copy_learned_state(new: InputHistory, old: InputHistory) -> None:
        """Copy `old` into an untrained history, as if the added inputs had always been 0."""
        for name in "has_started", "gap_rows", "change_count":
            setattr(new, name, getattr(old, name))
        for lines, source in (new.lines, old.lines), (new.gaps, old.gaps):
            for j in range(len(old.nb)):
                lags = np.pad(
                    source.get_lags(j), (0, lines.get_length() - source.get_length()), "edge"
                )
                lines.values[j] = np.tile(lags, 2)

    def write_lags(self, row: Vector, lags: Vector, index: int) -> None:
        """Write this row's input lags to `lags`, starting at `index`."""
        for j in range(len(self.nb)):
            past_values, first_lag = self.lines.get_lags(j), int(self.nk[j])
            for lag in range(first_lag, first_lag + int(self.nb[j])):
                is_current = lag == 0 and is_present(row[j])
                lags[index] = row[j] if is_current else past_values[max(lag - 1, 0)]
                index += 1

    def has_missing_lag(self, row: Vector) -> bool:
        """Return whether one of this row's input lags is a held value of a missing reading."""
        for j in range(len(self.nb)):
            first_lag = int(self.nk[j])
            if first_lag == 0 and self.nb[j] > 0 and not is_present(row[j]):
                return True
            if self.gap_rows > 0:
                for lag in range(max(first_lag, 1), first_lag + int(self.nb[j])):
                    if self.gaps.get_lags(j)[lag - 1]:
                        return True
        return False

    def update_change_count(self, row: Vector) -> None:
        """Count the row as changed or constant. With no inputs, every row counts as changed."""
        has_input, has_changed = False, False
        for j in range(len(self.nb)):
            if self.nb[j] > 0:
                has_input = True
                has_changed |= is_present(row[j]) and row[j] != self.lines.get_lags(j)[0]
        if self.has_started and (has_changed or not has_input):
            self.change_count, self.constant_rows = self.change_count + 1, 0
        else:
            self.constant_rows += 1

    def are_constant(self) -> bool:
        """Return whether no input has changed within the length of the delay lines."""
        return self.constant_rows > self.lines.get_length()

    def push_row(self, row: Vector) -> None:
        lines, gaps = self.lines, self.gaps
        lines.advance()
        gaps.advance()
        self.gap_rows = max(self.gap_rows - 1, 0)
        for j in range(len(self.nb)):
            is_gap = not is_present(row[j])
            if is_gap:
                self.gap_rows = gaps.get_length()
            elif not self.has_started:
                fill_vector(lines.values[j], row[j])
            lines.set_newest(j, lines.values[j, lines.head + 1] if is_gap else row[j])
            gaps.set_newest(j, 1.0 if is_gap else 0.0)
        self.has_started = True
