"""The state of `DynamicRegressor`: a one-step filter, and a direct forecast of a longer horizon.

The filter sees each row at once. It flags the row and despikes the lags, because a spike is far
more visible in a one-step error. For a horizon h > 1, a second `ForecastCombination` makes the
predictions. It learns row k − h + 1 after it has predicted row k, and its lags for row k are the
filter's as they were after row k − h. No newer target can therefore reach a prediction.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.smoothing import update_average
from streamfit.regression.kernels.burst_detector import BurstDetector
from streamfit.regression.kernels.forecast_combination import (
    FORECAST_COUNT,
    ForecastCombination,
    count_arx_columns,
)
from streamfit.regression.kernels.jump_classifier import JumpClassifier
from streamfit.regression.kernels.lags import LagHistory, create_lag_vector, has_targets
from streamfit.regression.kernels.one_step_filter import OneStepFilter
from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.robust.resize import copy_into_wider_state
from streamfit.runtime.fields import SCALAR_KINDS
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.runtime.state import (
    OUTLIER,
    Outcome,
    is_present,
    write_result,
)

# The columns of `outcomes` after the forecasts.
_PREDICTION, _SPREAD = FORECAST_COUNT, FORECAST_COUNT + 1


class DynamicState(OneStepFilter, schema_name="dynamic_state"):
    """`combinations` has up to three items, of which the last serves `predict_row`.

    The first is the filter's. For h > 1 the second learns each row h − 1 rows late. A third exists
    if the caller delays the targets: it is the second as it will be h − 1 rows from now.
    """

    # The last h rows, without the targets of outliers, and what was predicted for each.
    rows: RowBuffer = stored("rows")
    outcomes: RowBuffer = stored("outcomes")
    # The filter's lags after each of the last 2h rows.
    past_lags: RowBuffer = stored("past_lags")
    # A moving average of the reciprocal spread, in which a row with a huge spread is harmless.
    mean_precision: float = stored("mean_precision")

    @classmethod
    def create(
        cls, combinations: Sequence[ForecastCombination], input_count: int, horizon: int
    ) -> Self:
        lags = create_lag_vector(input_count)
        past_lags = RowBuffer.create(2 * horizon, len(lags))
        past_lags.rows[:] = lags
        return cls.specialize(combinations=type(combinations[0]))(
            combinations=combinations,
            history=LagHistory.create(input_count),
            classifier=JumpClassifier.create(),
            burst_detector=BurstDetector.create(),
            arx_row=np.zeros(count_arx_columns(input_count)),
            rows=RowBuffer.create(horizon, input_count + 1),
            outcomes=RowBuffer.create(horizon, FORECAST_COUNT + 2),
            past_lags=past_lags,
        )

    @staticmethod
    def copy_learned_state(new: DynamicState, old: DynamicState) -> None:  # type: ignore[override]
        for name, field in old.fields.items():
            if field.kind in SCALAR_KINDS:
                setattr(new, name, getattr(old, name))
        for pair in zip(new.combinations, old.combinations, strict=True):
            ForecastCombination.copy_learned_state(*pair)
        copy_into_wider_state(new.rows, old.rows, has_target=True)
        for name in "history", "classifier", "burst_detector", "outcomes", "past_lags":
            copy_into_wider_state(getattr(new, name), getattr(old, name), has_target=False)

    @property
    def centers(self) -> Vector:
        return self.predicting_combination.static.centers

    @property
    def noise_sd(self) -> float:
        return 1.0 / self.mean_precision if self.mean_precision > 0.0 else 0.0

    @property
    def predicting_combination(self) -> ForecastCombination:
        return self.combinations[-1]

    def get_past_lags(self, age: int) -> Vector:
        return self.past_lags.rows[self.past_lags.get_slot(age)]  # type: ignore[no-any-return]

    def get_prediction_lags(self) -> Vector:
        """Return the lags of `predict_row`. Targets that the caller delays are old enough."""
        if len(self.combinations) == 1:
            return self.history.values
        is_delayed_here = len(self.combinations) == 2
        return self.get_past_lags(self.rows.get_capacity() - 1 if is_delayed_here else 0)

    def predict(self, row: Vector) -> float:
        combination = self.combinations[len(self.combinations) - 1]
        return combination.predict(row, self.get_prediction_lags())

    def score_row(self, row: Vector, weight: float, out: Matrix) -> None:
        prediction, error, spread, flags = self.assess_one_step(row)
        if len(self.combinations) > 1:
            combination = self.combinations[len(self.combinations) - 1]
            lags = self.get_prediction_lags()
            forecasts = combination.compute_forecasts(row, lags)
            prediction = combination.combine_forecasts(forecasts)
            error = row[len(row) - 1] - prediction
            spread = combination.assess_spread(row, lags, forecasts)
        write_result(out, 0, (prediction, error, spread, flags))

    def learn_row(self, row: Vector, weight: float, extra_error_sd: float) -> Outcome:
        prediction, error, spread, flags = self.learn_one_step(row, weight)
        if len(self.combinations) > 1:
            prediction, spread = self.enqueue_row(row, weight, flags & OUTLIER != 0)
            error = row[len(row) - 1] - prediction
            for i in range(1, len(self.combinations)):
                age = self.rows.get_capacity() - 1 if i == 1 else 0
                if age < self.rows.count:
                    self.learn_queued_row(self.combinations[i], age)
        rate = 1.0 / RECENT_ERROR_COUNT if self.mean_precision > 0.0 else 1.0
        self.mean_precision = update_average(self.mean_precision, 1.0 / spread, rate)
        self.update_counters(flags)
        return prediction, error, spread, flags

    def enqueue_row(self, row: Vector, weight: float, is_outlier: bool) -> tuple[float, float]:
        """Store a row that the filter has just seen. Return its prediction and spread."""
        combination, rows = self.combinations[1], self.rows
        lags = self.get_past_lags(rows.get_capacity() - 1)
        forecasts, outcome = combination.compute_forecasts(row, lags), np.empty(FORECAST_COUNT + 2)
        for i in range(FORECAST_COUNT):
            outcome[i] = forecasts[i]
        prediction = outcome[_PREDICTION] = combination.combine_forecasts(forecasts)
        spread = outcome[_SPREAD] = combination.assess_spread(row, lags, forecasts)
        self.outcomes.push(outcome, weight)
        self.past_lags.push(self.history.values, weight)
        rows.push(row, weight)
        if is_outlier:
            rows.rows[rows.newest_slot, len(row) - 1] = math.nan
        return prediction, spread

    def learn_queued_row(self, combination: ForecastCombination, age: int) -> None:
        """Learn a row. Its loss and coverage are those of the prediction that was returned."""
        slot = self.rows.get_slot(age)
        row, weight = self.rows.rows[slot], self.rows.weights[slot]
        outcome = self.outcomes.rows[self.outcomes.get_slot(age)]
        lags, target = self.get_past_lags(age + self.rows.get_capacity()), row[len(row) - 1]
        combination.learn_row(row, lags, weight, False, self.arx_row)
        if is_present(target) and has_targets(lags) and weight > 0.0:
            weight, spread = combination.compute_relative_weight(weight), outcome[_SPREAD]
            forecasts = outcome[0], outcome[1], outcome[2], outcome[3]
            combination.update_weights(forecasts, target, spread, weight, 1.0)
            combination.update_calibration(target - outcome[_PREDICTION], spread, weight)
