"""Targets that repeat exactly: a held sample, a point mass such as 0, or a stuck sensor."""

import math
from typing import Self

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.robust.weights import FULL_WEIGHT_SD
from streamfit.runtime.layout import Layout, stored


class HeldTarget(Layout, schema_name="held_target"):
    """Classifies repeated targets by how many of the distinct values repeat.

    If most values repeat, the target is sampled and held. Its error then grows during each hold, up
    to that of a new sample, which bounds the noise scale from below. Otherwise the last value that
    repeated is a point mass, whose rows say nothing about the noise of the others.
    """

    # True until a second value repeats or two new values follow each other. Until then, the point
    # mass is the whole signal, and any other value is an outlier.
    is_constant: bool = stored("is_constant")
    previous_value: float = stored("previous_value")
    repeated_value: float = stored("repeated_value")
    # The absolute error of `previous_value` when it first appeared, or NaN once it has repeated.
    first_error: float = stored("first_error")
    # The fraction of the distinct values that repeated, and the mean of their `first_error`.
    hold_rate: float = stored("hold_rate")
    value_count: float = stored("value_count")
    mean_first_error: float = stored("mean_first_error")
    held_count: float = stored("held_count")
    # The rows at the point mass that were rejected since the last accepted row.
    rejected_rows: int = stored("rejected_rows")

    @classmethod
    def create(cls) -> Self:
        return cls(
            is_constant=True, previous_value=math.nan, repeated_value=math.nan, first_error=math.nan
        )

    def is_repeated(self, target: float) -> bool:
        return target == self.previous_value or target == self.repeated_value

    def is_sample_and_hold(self) -> bool:
        return self.hold_rate > 0.5

    def has_left_point_mass(self) -> bool:
        """Whether a target that began with a repeated value now varies from row to row."""
        has_point_mass = not math.isnan(self.repeated_value)
        return not self.is_constant and has_point_mass and not math.isnan(self.first_error)

    def get_min_scale(self) -> float:
        return self.mean_first_error if self.is_sample_and_hold() else 0.0

    def observe(self, target: float, error: float) -> None:
        self.is_constant &= math.isnan(self.first_error) or target == self.repeated_value
        if target != self.previous_value:
            is_first = math.isnan(self.previous_value)
            self.record_value(False)
            self.previous_value, self.first_error = target, math.nan if is_first else abs(error)
        else:
            self.record_value(True)
            self.repeated_value, self.first_error = target, math.nan

    def record_value(self, is_held: bool) -> None:
        """Count `previous_value`, once it is known whether it repeats."""
        if math.isnan(self.first_error):
            return
        self.value_count = min(self.value_count + 1.0, RECENT_ERROR_COUNT)
        self.hold_rate = update_average(self.hold_rate, is_held, 1.0 / self.value_count)
        if is_held and self.previous_value != self.repeated_value:
            self.held_count = min(self.held_count + 1.0, RECENT_ERROR_COUNT)
            error, mean = self.first_error, self.mean_first_error
            error = min(error, FULL_WEIGHT_SD * mean) if mean > 0.0 else error
            self.mean_first_error = update_average(mean, error, 1.0 / self.held_count)

    def is_uninformative(self, target: float, is_rejected: bool) -> bool:
        """Count a row. Return whether it is at the point mass, and no evidence of a change.

        A rejected point mass is a dropout code such as −200 until it has lasted for the memory of
        the statistics, and is then evidence like any other value. A fit of few distinct values can
        be a fit of spikes, so there it is evidence at once.
        """
        if not self.is_repeated(target) or self.is_sample_and_hold():
            self.rejected_rows *= is_rejected
            return False
        self.rejected_rows = self.rejected_rows + 1 if is_rejected else 0
        timeout_rows = STATISTICS_MEMORY_ROWS if self.value_count >= RECENT_ERROR_COUNT else 0.0
        return not self.is_constant and self.rejected_rows <= timeout_rows
