"""The state of a plant model that is fitted by the prediction-error method."""

import math
from collections.abc import Sequence
from typing import Self

from streamfit.identification.kernels.prediction_error.output_estimator import OutputEstimator
from streamfit.identification.kernels.prediction_error.structure import Structure
from streamfit.identification.kernels.prediction_error.window import WINDOW_ROWS, SampleWindow
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.runtime.state import (
    FLAGS,
    ModelState,
    are_all_present,
    get_skip_flags,
    is_present,
    write_result,
)

# A longer window is needed only by a model with hundreds of terms.
_MIN_WINDOW_ROWS_PER_TERM = 8


class PredictionErrorState(ModelState, schema_name="prediction_error"):
    """A row is the inputs and then the outputs. Each output has its own estimator."""

    estimators: list[OutputEstimator] = stored("estimators")
    window: SampleWindow = stored("window")

    @classmethod
    def create(cls, structures: Sequence[Structure], input_count: int) -> Self:
        """`structures` has one entry for each output."""
        output_count = len(structures)
        signal_count = structures[0].signal_count
        max_lag = int(structures[0].lags.max(initial=0))
        row_count = max(WINDOW_ROWS, _MIN_WINDOW_ROWS_PER_TERM * len(structures[0].channels))
        return cls(
            estimators=[
                OutputEstimator.create(structure, output, output_count)
                for output, structure in enumerate(structures)
            ],
            window=SampleWindow.create(input_count, signal_count, output_count, max_lag, row_count),
        )

    def predict_row(self, row: Vector, weight: float, out: Matrix) -> None:
        """Write the predictions only. The inputs occupy the window's free row meanwhile."""
        window = self.window
        for j in range(window.get_input_count()):
            window.values[j, window.count] = window.get_input(j, row[j])
        for i in range(len(self.estimators)):
            write_result(out, i, (self.estimators[i].predict(window), math.nan, math.nan, 0))
        for j in range(window.get_input_count()):
            window.values[j, window.count] = 0.0

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        window, input_count, all_flags = self.window, self.window.get_input_count(), 0
        window.write_inputs(row)
        input_flags = 0 if are_all_present(row[:input_count]) else get_skip_flags(row[:input_count])
        for i in range(len(self.estimators)):
            j = input_count + i
            write_result(out, i, self.estimators[i].learn_reading(window, row[j], weight))
            flags = (
                input_flags if is_present(row[j]) else input_flags | get_skip_flags(row[j : j + 1])
            )
            out[i, FLAGS] = int(out[i, FLAGS]) | flags
        window.count += 1
        for i in range(len(self.estimators)):
            flags = int(out[i, FLAGS]) | self.estimators[i].refit_if_due(window)
            out[i, FLAGS] = flags
            all_flags |= flags
        if window.count == window.get_capacity():
            window.discard_oldest_rows()
            for i in range(len(self.estimators)):
                estimator = self.estimators[i]
                estimator.predictor.fit.starts_at_rest = False
                estimator.segment_rows = min(estimator.segment_rows, window.count - window.max_lag)
        self.update_counters(all_flags)
