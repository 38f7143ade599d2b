"""What all adaptive FIR filters share. A row is a sample of each reference, then the desired one.

A sample weight of 0 freezes the adaptation. The prediction is the FIR output for the references
without their offsets, so an offset in the desired signal stays in the error.
"""

import math
from typing import Any

import numpy as np

from streamfit.filtering.kernels.offsets import OffsetTracker
from streamfit.filtering.kernels.output_guard import OutputGuard
from streamfit.filtering.kernels.pre_emphasis import PreEmphasisFilter
from streamfit.runtime.layout import Matrix, Vector, scratch, stored
from streamfit.runtime.state import ModelState, is_present, write_result


class FilterState(ModelState, schema_name="filter"):
    guard: OutputGuard = stored("guard")
    # One for each column of a row.
    offsets: list[OffsetTracker] = stored("offsets")
    # The row without its offsets, and the change of each offset at this row.
    centered: Vector = scratch()
    shifts: Vector = scratch()

    @staticmethod
    def create_shared_fields(column_count: int, initial_weights: Vector) -> dict[str, Any]:
        zeros = np.zeros(column_count)
        return {
            "guard": OutputGuard.create(initial_weights),
            "offsets": [OffsetTracker()] * column_count,
            "centered": zeros,
            "shifts": zeros,
        }

    @property
    def impulse_response(self) -> Any:
        """The taps of each channel in turn, newest first."""
        raise NotImplementedError

    @property
    def noise_sd(self) -> float:
        raise NotImplementedError

    def compute_holdout_prediction(self) -> float:
        """Return the output of the guard's `holdout_weights` for the current lags."""
        raise NotImplementedError

    def copy_holdout_weights(self) -> None:
        raise NotImplementedError

    def test_prediction(self, value: float, prediction: float) -> None:
        """Give the guard a desired `value` without its offset, and the `prediction` for it."""
        holdout_prediction = self.compute_holdout_prediction() if self.guard.is_held_out else 0.0
        if self.guard.add_sample(value, prediction, holdout_prediction):
            self.copy_holdout_weights()

    def center_row(self, row: Vector, reference_count: int, weight: float) -> bool:
        """Fill `centered` and `shifts`, and return whether a reference's offset has changed.

        The desired signal's offset is only an initial estimate, which the adaptation refines.
        """
        has_shifted = False
        for j in range(len(row)):
            tracker, is_reference = self.offsets[j], j < reference_count
            is_tracked = weight > 0.0 and (is_reference or tracker.is_starting())
            self.shifts[j] = tracker.observe_sample(row[j]) if is_tracked else 0.0
            self.centered[j] = row[j] - tracker.offset if is_present(row[j]) else row[j]
            has_shifted |= is_reference and self.shifts[j] != 0.0
        return has_shifted

    def has_provisional_offsets(self) -> bool:
        for j in range(len(self.offsets)):
            if self.offsets[j].is_starting() and self.offsets[j].offset != 0.0:
                return True
        return False

    def compensate_shift(self, column: int, output_change: float) -> None:
        """Keep the centered error of a desired column, as its prediction falls by a constant."""
        if not self.offsets[column].is_starting():
            self.offsets[column].offset += output_change
            self.centered[column] -= output_change
            self.shifts[column] = output_change


class RealFilter(FilterState, schema_name="real_filter"):
    pre_emphasis: PreEmphasisFilter = stored("pre_emphasis")
    # The guard measures energies from this offset, which no error of the weights can move.
    baseline: OffsetTracker = stored("baseline")

    def finish_row(
        self, out: Matrix, desired: float, weight: float, outcome: tuple[float, float, int]
    ) -> None:
        """Guard and write a prediction with its spread and flags. A frozen one is not guarded."""
        emphasis, (prediction, spread, flags) = self.pre_emphasis, outcome
        centered = self.centered[len(self.centered) - 1]
        spread *= emphasis.compute_scale_ratio()
        is_accepted = self.guard.is_open or weight == 0.0
        if is_present(desired) and weight > 0.0:
            self.baseline.observe_sample(desired)
            deviation = desired - self.baseline.offset
            is_accepted = self.guard.accept_prediction(deviation**2, (deviation - prediction) ** 2)
            self.test_prediction(deviation, prediction)
            # One error of any size would dominate the statistics of `pre_emphasis` indefinitely.
            prediction = prediction if self.guard.is_plausible(prediction) else 0.0
        flags = emphasis.update_statistics(
            centered, centered - prediction, flags, spread < math.inf
        )
        self.update_counters(flags)
        prediction = prediction if is_accepted else 0.0
        write_result(out, 0, (prediction, desired - prediction, spread, flags))
