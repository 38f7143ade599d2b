"""A weighted mean of four forecasts of the target y, from the inputs x and lags of age h.

- `STATIC` is f(xₖ), a regression on the current inputs.
- `ARX` is yₖ₋ₕ + g(yₖ₋ₕ, Δyₖ₋ₕ, Δyₖ₋ₕ₋₁, xₖ, xₖ₋ₕ), for a second regression g.
- `PERSISTENCE` is yⱼ, for the last row j ≤ k − h whose target was not imputed.
- `DIFFERENCE` is yⱼ + f(xₖ) − f(xⱼ).

A forecast's weight is a negative power of its discounted absolute error, as in the discounted
combinations of Bates and Granger (1969). The last two follow a level shift without learning it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_vector
from streamfit.regression.kernels.lags import (
    ADJUSTED_READING,
    IMPUTATION_VARIANCE,
    IMPUTED_ROWS,
    LAST_READING,
    TARGET_LAG_COUNT,
    correct_imputed_targets,
    get_lagged_input,
    has_targets,
)
from streamfit.robust.conformal import CALIBRATION_Z, update_conformal_factor
from streamfit.robust.learner import RobustLearnerState
from streamfit.robust.quantization import SD_PER_STEP
from streamfit.robust.weights import ZERO_WEIGHT_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Vector, stored
from streamfit.runtime.state import MAX_READING

STATIC, ARX, PERSISTENCE, DIFFERENCE = range(4)
FORECAST_COUNT = 4

# The memory of the losses. Tuned on benchmarks/accuracy/recorded.py.
_LOSS_MEMORY_ROWS = 50.0
# A weight is the loss to the power −2ⁿ, for this n. Tuned on benchmarks/accuracy/recorded.py.
_WEIGHT_SQUARING_COUNT = 4
# A loss is at most this multiple of the least one, where its weight is 0. A forecast that has
# recovered thus regains its weight within the memory. Tuned on benchmarks/accuracy/recorded.py.
_MAX_LOSS_RATIO = 2.0
_WEIGHT_AT_MAX_LOSS = _MAX_LOSS_RATIO ** -(2**_WEIGHT_SQUARING_COUNT)
# Numerical safeguard: the bound of the conformal factor.
_MAX_CALIBRATION = 20.0

type Forecasts = tuple[float, float, float, float]


class LearnerOutcome(NamedTuple):
    """The two learners' spreads for a row, and their flags."""

    static_spread: float
    arx_spread: float
    static_flags: int
    arx_flags: int


@kernel
def count_arx_columns(input_count: int) -> int:
    """Return the length of a row of the ARX learner, with its target."""
    return TARGET_LAG_COUNT + 2 * input_count + 1


@kernel
def write_arx_row(row: Vector, lags: Vector, arx_row: Vector) -> None:
    """Write the ARX learner's row. Each input is beside its lag, so that new inputs come last."""
    input_count = len(row) - 1
    arx_row[0] = lags[0] + 0.0
    for i in range(1, TARGET_LAG_COUNT):
        arx_row[i] = lags[i - 1] - lags[i]
    for j in range(input_count):
        arx_row[TARGET_LAG_COUNT + 2 * j] = row[j]
        arx_row[TARGET_LAG_COUNT + 2 * j + 1] = get_lagged_input(lags, j, row[j])
    arx_row[len(arx_row) - 1] = row[input_count] - lags[0]


class ForecastCombination(Layout, schema_name="forecast_combination"):
    static: RobustLearnerState = stored("static")
    arx: RobustLearnerState = stored("arx")
    losses: Vector = stored("losses")
    weights: Vector = stored("weights")
    # The conformal factor of the spread.
    calibration: float = stored("calibration")

    @classmethod
    def create(cls, static: RobustLearnerState, arx: RobustLearnerState, is_one_step: bool) -> Self:
        # A learner's forecast of its residual is for the next row, so beyond that it is not used.
        # The ARX residuals are white for h = 1. For h > 1 they overlap, and the learner needs that
        # forecast to select its memory.
        static.get_noise_model().has_forecast &= is_one_step
        arx.get_noise_model().has_forecast &= not is_one_step
        return cls.specialize(static=type(static), arx=type(arx))(
            static=static,
            arx=arx,
            losses=np.zeros(FORECAST_COUNT),
            weights=np.full(FORECAST_COUNT, 1.0 / FORECAST_COUNT),
            calibration=1.0,
        )

    @staticmethod
    def copy_learned_state(new: ForecastCombination, old: ForecastCombination) -> None:
        for new_learner, learner in (new.static, old.static), (new.arx, old.arx):
            if learner.n_seen:
                new_learner.copy_learned_state(new_learner, learner)
        new.losses[:], new.weights[:], new.calibration = old.losses, old.weights, old.calibration

    def is_held(self, row: Vector, lags: Vector) -> bool:
        """Whether most rows are logged several times, and this one repeats the lagged inputs."""
        repeats = self.static.repeat_detector
        if repeats.repeat_rate <= 0.5 + repeats.return_rate:
            return False
        changed_count = 0
        for j in range(len(row) - 1):
            changed_count += row[j] != get_lagged_input(lags, j, row[j])
        return changed_count == 0

    def compute_forecasts(self, row: Vector, lags: Vector) -> Forecasts:
        static, input_count = self.static, len(row) - 1
        fit = static.predict(row)
        if not has_targets(lags):
            return fit, fit, fit, fit
        last = float(lags[0])
        if self.is_held(row, lags):
            return last, last, last, last
        work_row = np.empty(count_arx_columns(input_count))
        write_arx_row(row, lags, work_row)
        change = self.arx.predict(work_row) - self.arx.get_noise_model().get_forecast()
        for j in range(input_count):
            work_row[j] = work_row[TARGET_LAG_COUNT + 2 * j + 1]
        fit_change = fit - static.predict_complete(work_row[: input_count + 1])
        # Lags that are almost collinear can give huge weights to a deviation from that relation.
        max_change = ZERO_WEIGHT_SD * self.compute_target_sd(row) + abs(fit - last)
        change = 0.0 if math.isnan(change) else min(max(change, -max_change), max_change)
        return fit, last + change, lags[LAST_READING], lags[ADJUSTED_READING] + fit_change

    def compute_target_sd(self, row: Vector) -> float:
        return math.sqrt(self.static.get_statistics().variance[len(row) - 1])

    def combine_forecasts(self, forecasts: Forecasts) -> float:
        """Return the weighted mean, which is exact if the forecasts are equal."""
        offset = 0.0
        for i in range(FORECAST_COUNT):
            offset += self.weights[i] * (forecasts[i] - forecasts[PERSISTENCE])
        return forecasts[PERSISTENCE] + offset

    def predict(self, row: Vector, lags: Vector) -> float:
        return self.combine_forecasts(self.compute_forecasts(row, lags))

    def assess_row(self, row: Vector, lags: Vector) -> LearnerOutcome:
        """Return what `learn_row` would, without changing the state."""
        static_spread, static_flags = self.static.assess_row(row, 0.0)
        arx_spread, arx_flags = math.inf, 0
        if has_targets(lags):
            arx_row = np.empty(count_arx_columns(len(row) - 1))
            write_arx_row(row, lags, arx_row)
            arx_spread, arx_flags = self.arx.assess_row(arx_row, 0.0)
        return LearnerOutcome(static_spread, arx_spread, static_flags, arx_flags)

    def learn_row(
        self, row: Vector, lags: Vector, weight: float, is_dropout_code: bool, arx_row: Vector
    ) -> LearnerOutcome:
        """Update both learners, which reject outliers themselves. `arx_row` is overwritten.

        The ARX learner cannot recognize a repeated target in its differences, so it skips those.
        """
        is_level_repeated = self.is_held(row, lags) or is_dropout_code
        arx_weight = 0.0 if is_level_repeated else weight
        _, _, static_spread, static_flags = self.static.learn_row(row, weight, 0.0)
        arx_spread, arx_flags = math.inf, 0
        if has_targets(lags):
            write_arx_row(row, lags, arx_row)
            _, _, arx_spread, arx_flags = self.arx.learn_row(arx_row, arx_weight, 0.0)
        return LearnerOutcome(static_spread, arx_spread, static_flags, arx_flags)

    def compute_extra_variance(self, row: Vector, lags: Vector, forecasts: Forecasts) -> float:
        """Return the variance that the learners do not know of.

        It is the weighted variance of the forecasts, plus the effect of the imputed targets, which
        is at most the variance of a difference of two targets.
        """
        prediction, variance = self.combine_forecasts(forecasts), 0.0
        for i in range(FORECAST_COUNT):
            variance += self.weights[i] * min(abs(forecasts[i] - prediction), MAX_READING) ** 2
        if lags[IMPUTATION_VARIANCE] > 0.0:
            perturbed, error = copy_vector(lags), math.sqrt(lags[IMPUTATION_VARIANCE])
            correct_imputed_targets(perturbed, error, lags[IMPUTED_ROWS])
            max_change = math.sqrt(2.0) * self.compute_target_sd(row)
            variance += min(abs(self.predict(row, perturbed) - prediction), max_change) ** 2
        return variance

    def compute_spread(self, outcome: LearnerOutcome, extra_variance: float) -> float:
        """Return √((c s)² + `extra_variance`), for the conformal factor c.

        s is the weighted harmonic mean of the learners' spreads, so one of them can be infinite.
        """
        arx_variance_ratio = self.arx.get_noise_model().compute_residual_variance_ratio()
        arx_spread = outcome.arx_spread * math.sqrt(arx_variance_ratio)
        precision = 1.0 / outcome.static_spread
        if arx_spread < math.inf:
            precision = update_average(1.0 / arx_spread, precision, self.weights[STATIC])
        if precision == 0.0:
            return math.inf
        # Imputed lags hide the levels of a quantized target from the ARX learner.
        noise_model = self.static.get_noise_model()
        step = max(noise_model.quantization.get_step(), noise_model.level_spacing.get_step())
        min_spread = max(self.calibration, 1.0) * SD_PER_STEP * step
        spread = max(self.calibration / precision, min_spread)
        return math.sqrt(spread * spread + extra_variance)

    def assess_spread(self, row: Vector, lags: Vector, forecasts: Forecasts) -> float:
        """Return a row's spread, without changing the state."""
        outcome = self.assess_row(row, lags)
        return self.compute_spread(outcome, self.compute_extra_variance(row, lags, forecasts))

    def update_weights(
        self, forecasts: Forecasts, target: float, spread: float, weight: float, retention: float
    ) -> None:
        """Multiply the losses by `retention`, and add a row of relative `weight` ≤ 1."""
        losses, weights, min_loss = self.losses, self.weights, math.inf
        for i in range(FORECAST_COUNT):
            losses[i] *= retention * (1.0 - weight / _LOSS_MEMORY_ROWS)
            losses[i] += weight * abs(target - forecasts[i])
            min_loss = min(min_loss, losses[i])
        # An outlier from before there was a spread must not outweigh all later rows.
        bounded_loss, total = min(min_loss, _LOSS_MEMORY_ROWS * ZERO_WEIGHT_SD * spread), 0.0
        for i in range(FORECAST_COUNT):
            ratio = max(min_loss / losses[i], 1.0 / _MAX_LOSS_RATIO) if losses[i] > 0.0 else 1.0
            losses[i] = bounded_loss / ratio
            for _ in range(_WEIGHT_SQUARING_COUNT):
                ratio *= ratio
            weights[i] = max(ratio - _WEIGHT_AT_MAX_LOSS, 0.0)
            total += weights[i]
        for i in range(FORECAST_COUNT):
            weights[i] /= total

    def update_calibration(self, error: float, spread: float, weight: float) -> None:
        if spread < math.inf:
            is_miss = abs(error) > CALIBRATION_Z * spread
            self.calibration = update_conformal_factor(
                self.calibration, is_miss, weight, _MAX_CALIBRATION
            )

    def compute_relative_weight(self, weight: float) -> float:
        """Return a sample weight over the mean one, and at most 1."""
        mean_weight = self.static.get_noise_model().mean_sample_weight
        return weight / max(weight, mean_weight) if weight > 0.0 else 0.0
