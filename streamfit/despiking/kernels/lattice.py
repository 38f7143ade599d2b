"""An adaptive autoregressive forecast, for signals that oscillate or curve."""

import math
from typing import Self

import numpy as np

from streamfit.runtime.layout import Layout, Vector, scratch, stored

# Tuned on benchmarks/accuracy/despiking.py.
_ORDER = 4
_FORGETTING_FACTOR = 0.985
# The longest gap that is bridged by forecasts.
MAX_STEP_COUNT = 8
# Numerical guard against division by zero and subnormal sums.
_MIN_POWER = 1e-290


class LatticePredictor(Layout, schema_name="lattice_predictor"):
    """The gradient adaptive lattice with Burg's coefficients, on the signal's first differences.

    Stage m maps the forward and backward errors (f, b) to (f − k b, b − k f), where
    k = 2 Σ f b / Σ (f² + b²) with exponential forgetting. As |k| ≤ 1, the model is stable.
    """

    value: float = stored("value")
    # The one-step forecast: `value` + Σ k b.
    forecast: float = stored("forecast")
    backward_errors: Vector = stored("backward_errors")
    reflections: Vector = stored("reflections")
    cross_powers: Vector = stored("cross_powers")
    powers: Vector = stored("powers")
    work_array: Vector = scratch()
    gap_values: Vector = scratch()

    @classmethod
    def create(cls) -> Self:
        vectors = "backward_errors", "reflections", "cross_powers", "powers", "work_array"
        zeros = dict.fromkeys(vectors, np.zeros(_ORDER))
        return cls(value=math.nan, forecast=math.nan, gap_values=np.zeros(MAX_STEP_COUNT), **zeros)

    def learn_sample(self, value: float) -> None:
        errors, reflections = self.backward_errors, self.reflections
        cross_powers, powers = self.cross_powers, self.powers
        forward = 0.0 if math.isnan(self.value) else value - self.value
        backward, forecast = forward, value
        for m in range(_ORDER):
            delayed, reflection = errors[m], reflections[m]
            power = forward * forward + delayed * delayed + _MIN_POWER
            cross_powers[m] = _FORGETTING_FACTOR * cross_powers[m] + 2.0 * forward * delayed
            powers[m] = _FORGETTING_FACTOR * powers[m] + power
            errors[m], reflections[m] = backward, cross_powers[m] / powers[m]
            forecast += reflections[m] * backward
            forward, backward = forward - reflection * delayed, delayed - reflection * forward
        self.value, self.forecast = value, forecast

    def compute_error_growth(self, horizon: float) -> float:
        """Return the error at `horizon` over the one-step error: linear, or quadratic if smooth."""
        return float(horizon ** (1.0 + max(self.reflections[0], 0.0) ** 4))

    def fill_gap(self, value: float, step_count: int) -> None:
        """Learn the skipped samples, as forecasts that are corrected to end at `value`."""
        if math.isnan(self.value):
            return
        error = value - self.compute_forecast(step_count)
        for k in range(1, step_count):
            correction = error * self.compute_error_growth(k / step_count)
            self.gap_values[k] = self.compute_forecast(k) + correction
        for k in range(1, step_count):
            self.learn_sample(self.gap_values[k])

    def compute_forecast(self, step_count: int) -> float:
        """Return the forecast `step_count` samples ahead, with zero innovations in between."""
        if step_count <= 1:
            return self.forecast
        errors, reflections = self.work_array, self.reflections
        for m in range(_ORDER):
            errors[m] = self.backward_errors[m]
        forecast, difference = self.forecast, self.forecast - self.value
        for _ in range(step_count - 1):
            forward, backward, difference = difference, difference, 0.0
            for m in range(_ORDER):
                delayed, reflection, errors[m] = errors[m], reflections[m], backward
                difference += reflection * backward
                forward, backward = forward - reflection * delayed, delayed - reflection * forward
            forecast += difference
        return forecast
