"""The recursive prediction-error update of one output, between its refits."""

import math
from typing import Self

import numpy as np

from streamfit.identification.kernels.prediction_error.initial_state import (
    restart_predictor,
)
from streamfit.identification.kernels.prediction_error.input_screen import try_mask_lags
from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.quadratic import (
    QuadraticPrior,
)
from streamfit.identification.kernels.prediction_error.refit import (
    Workspace,
)
from streamfit.identification.kernels.prediction_error.steady_state import SteadyStateDetector
from streamfit.identification.kernels.prediction_error.structure import Structure, stored_option
from streamfit.identification.kernels.prediction_error.window import (
    SampleWindow,
)
from streamfit.numerics.vectors import compute_sum, dot
from streamfit.robust.quantization import QuantizationEstimator
from streamfit.robust.weights import FULL_WEIGHT_SD
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored
from streamfit.runtime.state import OUTLIER, Outcome, is_present

# Derived: a tail quantile of Student's t with ν degrees of freedom is about 1 + 2/ν normal ones.
_STUDENT_T_COEFFICIENT = 2.0

# The constants below are tuned on benchmarks/accuracy/identification.py.

# The CUSUM adds z² less this, with z² at most `FULL_WEIGHT_SD`².
_CUSUM_DRIFT = 2.0
# A rejected reading that repeats is a stuck sensor, and counts as missing for this many rows.
_STUCK_TIMEOUT_ROWS = 256
# The tolerance of a steady state, in standard deviations of the noise.
_STEADY_TOLERANCE_SD = 1.5


class RecursiveEstimator(Layout):
    """The state of one output, and its update by one row."""

    output: int = stored("output", from_options=True, valid=lambda self: range(self.output_count))
    output_count: int = stored_option("output_count")
    predictor: Predictor = stored("predictor")
    prior: QuadraticPrior = stored("prior")
    # The inverse of the information matrix, and the number of rows behind it.
    inverse: Matrix = stored("inverse")
    row_count: float = stored("row_count")
    is_fitted: bool = stored("is_fitted")
    # The number of rows in the window that are refitted: those since the last change.
    segment_rows: int = stored("segment_rows")
    # Since the last refit: the rows, and the growth of the log-determinant of the information.
    rows_since_refit: int = stored("rows_since_refit")
    growth_since_refit: float = stored("growth_since_refit")
    growth_since_restart: float = stored("growth_since_restart")
    # The product of F(1) over the inputs at the last refit.
    refit_denominator: float = stored("refit_denominator")
    # The CUSUM of squared standardized errors, and its rows since it was 0.
    cusum: float = stored("cusum")
    cusum_rows: int = stored("cusum_rows")
    # The CUSUM at the last alarm that was no change. It is halved with each half window.
    tested_cusum: float = stored("tested_cusum")
    last_reading: float = stored("last_reading")
    rejected_rows: int = stored("rejected_rows")
    quantization: QuantizationEstimator = stored("quantization")
    steady_state: SteadyStateDetector = stored("steady_state")
    # The inverse information times the gradient.
    direction: Vector = scratch()
    workspace: Workspace = scratch()

    @classmethod
    def create(cls, structure: Structure, output: int, output_count: int) -> Self:
        predictor, p = Predictor.create(structure), len(structure.channels)
        return cls(
            output=output,
            output_count=output_count,
            predictor=predictor,
            prior=QuadraticPrior.create(p),
            inverse=np.zeros((p, p)),
            quantization=QuantizationEstimator(),
            steady_state=SteadyStateDetector(),
            direction=np.zeros(p),
            workspace=Workspace.create(predictor.fit),
        )

    def predict(self, window: SampleWindow) -> float:
        """Predict row `window.count`. Without a usable fit, that is the last accepted reading."""
        prediction = (
            self.predictor.predict(window, max(window.count, window.max_lag))
            if self.is_fitted
            else math.nan
        )
        return prediction if is_present(prediction) else self.predictor.accepted_reading

    def learn_reading(self, window: SampleWindow, reading: float, weight: float) -> Outcome:
        """Predict row `window.count`, then record and learn its reading."""
        predictor, k = self.predictor, window.count
        prediction, spread, flags = self.predict(window), math.inf, 0
        window.readings[self.output, k], window.weights[self.output, k] = reading, weight
        self.segment_rows += k >= window.max_lag
        self.rows_since_refit += 1
        if self.is_fitted and k >= window.max_lag:
            spread, flags = self.update_fit(window, reading, prediction, weight)
        else:
            predictor.accepted_reading = reading if is_present(reading) else prediction
            window.write_output(self.output, k, predictor.accepted_reading, 0.0)
            self.row_count += is_present(reading) and weight > 0.0 and k >= window.max_lag
        return prediction, reading - prediction, spread, flags

    def update_fit(
        self, window: SampleWindow, reading: float, prediction: float, weight: float
    ) -> tuple[float, int]:
        """Screen a reading, and apply the recursive update. Return its spread and flags."""
        predictor, k, error = self.predictor, window.count, reading - prediction
        ratio = predictor.propagate_state(window, k)
        leverage, noise_sd = self.compute_leverage(), predictor.get_noise_sd()
        degrees_of_freedom = max(
            self.row_count
            - len(predictor.structure.sources)
            - compute_sum(predictor.fit.is_selected),
            1.0,
        )
        spread = noise_sd * math.sqrt(ratio + leverage * predictor.fit.mean_weight)
        spread *= 1.0 + _STUDENT_T_COEFFICIENT / degrees_of_freedom
        robust_weight, flags = 0.0, 0
        # A spike in an input has enough leverage to excuse any error. A newly excited input has no
        # coefficient yet, so the error is its response.
        tested_reading = reading if leverage < math.inf else math.nan
        has_diverged = predictor.has_diverged(tested_reading, prediction, ratio)
        if is_present(reading):
            robust_weight = (
                0.0 if has_diverged else predictor.compute_weight(reading, error, spread, False)
            )
            flags = 0 if robust_weight > 0.0 else OUTLIER
            self.monitor_reading(window, reading, error, abs(error) / spread, flags == OUTLIER)
        is_accepted = robust_weight > 0.0
        if flags == OUTLIER and try_mask_lags(predictor, window, reading, error):
            prediction = predictor.predict(window, k)
            ratio, error = predictor.propagate_state(window, k), reading - prediction
            has_diverged, is_accepted = False, True
        if has_diverged or not is_present(predictor.mean[len(predictor.structure.sources)]):
            restart_predictor(predictor, window, k, predictor.accepted_reading)
            window.write_output(
                self.output, k, predictor.accepted_reading, predictor.fit.output_sd**2
            )
            return spread if spread >= 0.0 else math.inf, flags
        value = reading if is_accepted else prediction
        window.write_output(self.output, k, value, 0.0 if is_accepted else ratio * noise_sd**2)
        if self.is_steady(window, value):
            weight = window.weights[self.output, k] = 0.0
        predictor.update(reading, error, ratio, is_accepted)
        if robust_weight * weight > 0.0:
            self.row_count += robust_weight
            self.update_coefficients(error, robust_weight * weight / ratio, leverage)
        return spread, flags

    def compute_leverage(self) -> float:
        """Write `direction` and return ψᵀ H⁻¹ ψ, which is infinite for a newly excited input."""
        predictor, inverse, direction = self.predictor, self.inverse, self.direction
        gradient, leverage, state_size = predictor.gradient, 0.0, len(predictor.structure.sources)
        for t in range(len(gradient)):
            direction[t] = dot(inverse[t], gradient, len(gradient)) if inverse[t, t] else 0.0
            leverage += direction[t] * gradient[t]
        for t in range(state_size, predictor.structure.get_constant_index()):
            if inverse[t, t] == 0.0 and gradient[t] != 0.0:
                return math.inf
        return max(leverage, 0.0)

    def update_coefficients(self, error: float, weight: float, leverage: float) -> None:
        """Apply one Gauss-Newton step, by the matrix inversion lemma (Ljung, equation 11.44)."""
        growth = weight * leverage
        growth = math.log1p(growth)
        self.growth_since_refit += growth
        self.growth_since_restart += growth
        if leverage < math.inf:
            gain, inverse, direction = (
                weight / (1.0 + weight * leverage),
                self.inverse,
                self.direction,
            )
            for i in range(len(direction)):
                for j in range(len(direction) if direction[i] else 0):
                    inverse[i, j] -= gain * (direction[i] * direction[j])
            self.predictor.apply_step(direction, gain * error)

    def is_steady(self, window: SampleWindow, value: float) -> bool:
        predictor = self.predictor
        structure = predictor.structure
        if not (structure.is_regression() and len(structure.sources) and window.get_input_count()):
            return False
        return self.steady_state.update(
            value,
            window.constant_rows > window.max_lag,
            _STEADY_TOLERANCE_SD * predictor.get_noise_sd(),
            structure.get_constant_index(),
        )

    def monitor_reading(
        self, window: SampleWindow, reading: float, error: float, score: float, is_rejected: bool
    ) -> None:
        """Update the quantization step and the CUSUM, which ignores isolated and stuck readings."""
        is_stuck = is_rejected and reading == self.last_reading
        self.rejected_rows = self.rejected_rows + 1 if is_rejected else 0
        self.last_reading = reading
        if is_stuck and self.rejected_rows < _STUCK_TIMEOUT_ROWS:
            window.readings[self.output, window.count] = math.nan
            return
        self.quantization.observe(reading, error)
        self.predictor.quantization_step = self.quantization.get_step()
        if self.cusum == 0.0:
            self.cusum_rows = 0
        if self.rejected_rows != 1 or self.cusum > FULL_WEIGHT_SD**2:
            score = FULL_WEIGHT_SD if is_rejected else min(score, FULL_WEIGHT_SD)
            self.cusum = max(self.cusum + score * score - _CUSUM_DRIFT, 0.0)
