"""The one-step predictor of a model, with its gradient and its test for outliers.

It is a Kalman filter on the state of `Structure`, and an extended one if there are products. While
every reading is accepted the state is known exactly, and the filter is the usual recursion
C ε = D (A y − B/F u). A covariance is propagated only from an unknown initial state, a missing or
rejected output, or a held input, until it has decayed (Jones, 1980).
"""

from typing import Self

import numpy as np

from streamfit.identification.kernels.prediction_error.structure import Fit, Structure
from streamfit.identification.kernels.prediction_error.window import SampleWindow
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import add_multiple, copy_into, copy_vector, dot, fill_vector
from streamfit.robust.quantization import compute_min_sd
from streamfit.robust.weights import FULL_WEIGHT_SD, OUTLIER_THRESHOLD_SD, compute_robust_weight
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored
from streamfit.runtime.state import is_present

# Numerical safeguards, in units of the innovation variance. The initial variance is bounded so that
# rounding leaves less than the negligible one, and a filter beyond the last bound has diverged.
_NEGLIGIBLE_VARIANCE = 1e-4
_MAX_INITIAL_VARIANCE = 1e10
_MAX_VARIANCE = 1e14
# Derived: the noise floor relative to the output's SD, at which the initial variance is attained.
_MIN_NOISE_RATIO = _MAX_INITIAL_VARIANCE**-0.5

# The constants below are tuned on benchmarks/accuracy/identification.py. Those named _SD are in
# units of the output's standard deviation.

# A large error is confirmed by a next one that is at least this fraction of it.
_CONFIRMATION_RATIO = 0.5
# It is also real within this multiple of the recent errors, which have this memory.
_MAX_VOLATILITY_RATIO = 3.0
_VOLATILITY_MEMORY_ROWS = 4.0
# So is one within this many noise SDs for each typical step that the output is predicted to take.
_MAX_SCORE_PER_STEP = 3.0
# The influence of a real error declines beyond this many noise SDs.
_REDESCENT_SCORE = 6.0
# A jump of the error by more than this is a sensor fault, and not an error of the model.
_MAX_MODEL_JUMP_SD = 0.5
# A prediction with this standard deviation cannot test a reading.
_UNINFORMATIVE_SD = 0.5
# A prediction this far from both the reading and the previous one has diverged.
_DIVERGENCE_SD = 10.0


class Predictor(Layout, schema_name="polynomial_predictor"):
    """The joint vector is the state, then the new value of each channel, then the innovation."""

    structure: Structure = stored("structure")
    fit: Fit = stored("fit")
    # The joint vector, its derivative by the coefficients, and its covariance over the noise's.
    mean: Vector = stored("mean")
    sensitivity: Matrix = stored("sensitivity")
    covariance: Matrix = stored("covariance")
    is_uncertain: bool = stored("is_uncertain")
    # The last reading's error, and the last accepted reading with its error.
    last_error: float = stored("last_error")
    accepted_reading: float = stored("accepted_reading")
    accepted_error: float = stored("accepted_error")
    # A short average of the accepted absolute errors.
    volatility: float = stored("volatility")
    quantization_step: float = stored("quantization_step")
    # The current terms, and the derivatives of the prediction by them and by the coefficients.
    terms: Vector = scratch()
    slopes: Vector = scratch()
    gradient: Vector = scratch()
    # The covariance of the joint vector with the output.
    gain: Vector = scratch()
    # The products that `simulate` computes.
    active_products: Vector = scratch()
    active_count: int = scratch()

    @classmethod
    def create(cls, structure: Structure) -> Self:
        term_count = len(structure.channels)
        size = len(structure.sources) + structure.get_channel_count() + 1
        return cls(
            structure=structure,
            fit=Fit.create(structure),
            mean=np.zeros(size),
            sensitivity=np.zeros((size, term_count)),
            covariance=np.zeros((size, size)),
            terms=np.zeros(term_count),
            slopes=np.zeros(term_count),
            gradient=np.zeros(term_count),
            gain=np.zeros(size),
            active_products=np.zeros(len(structure.parents)),
        )

    def get_noise_sd(self) -> float:
        """Return the innovation's SD, bounded below by rounding and quantization."""
        fit = self.fit
        min_sd = compute_min_sd(fit.output_origin, 0.0, self.quantization_step)
        return max(fit.noise_sd, _MIN_NOISE_RATIO * fit.output_sd, min_sd)

    def predict_linear_part(self, window: SampleWindow, k: int) -> float:
        """Write the variables and the constant of row `k`, and return their weighted sum."""
        structure, fit, terms, mean = self.structure, self.fit, self.terms, self.mean
        state_size, signals, lags = len(structure.sources), structure.signals, structure.lags
        constant_index, total = structure.get_constant_index(), 0.0
        # The terms are few, so one branching loop is quicker than a vectorized one for each kind.
        for t in range(constant_index + 1):
            if t < state_size:
                term = mean[t]
            elif t < constant_index:
                signal, row = int(signals[t - state_size]), k - int(lags[t - state_size])
                term = window.values[signal, row] - fit.origins[signal]
            else:
                term = 1.0
            terms[t] = term
            total += fit.coefficients[t] * term
        return total

    def predict(self, window: SampleWindow, k: int) -> float:
        """Write the terms of row `k`, and return the predicted output."""
        structure, fit, total = self.structure, self.fit, self.predict_linear_part(window, k)
        first = structure.get_constant_index() + 1
        for t in range(len(structure.parents)):
            total += fit.coefficients[first + t] * structure.compute_product(self.terms, t)
        return fit.output_origin + total

    def compute_channels(self, term_count: int) -> None:
        structure, mean, coefficients = self.structure, self.mean, self.fit.coefficients
        state_size = len(structure.sources)
        for i in range(state_size, len(mean)):
            mean[i] = 0.0
        for t in range(term_count):
            mean[state_size + int(structure.channels[t])] += coefficients[t] * self.terms[t]

    def shift_mean(self) -> None:
        sources, mean = self.structure.sources, self.mean
        for i in range(len(sources) - 1, -1, -1):
            mean[i] = mean[int(sources[i])]

    def prepare_simulation(self) -> None:
        """List the products that have a coefficient or are a factor of one, last first."""
        structure, is_needed = self.structure, copy_vector(self.fit.coefficients)
        first, self.active_count = structure.get_constant_index() + 1, 0
        for t in range(len(structure.parents) - 1, -1, -1):
            if is_needed[first + t]:
                is_needed[int(structure.parents[t])], self.active_products[self.active_count] = (
                    1.0,
                    t,
                )
                self.active_count += 1

    def simulate(self, window: SampleWindow, k: int) -> float:
        """After `prepare_simulation`, predict row `k` and advance the mean without a reading."""
        structure, fit, total = self.structure, self.fit, self.predict_linear_part(window, k)
        first, product_sum = structure.get_constant_index() + 1, 0.0
        for i in range(self.active_count - 1, -1, -1):
            t = int(self.active_products[i])
            product_sum += fit.coefficients[first + t] * structure.compute_product(self.terms, t)
        self.compute_channels(first)
        self.mean[len(structure.sources)] += product_sum
        self.shift_mean()
        return fit.output_origin + (total + product_sum)

    def propagate_state(self, window: SampleWindow, k: int) -> float:
        """After `predict`, write `gradient` and return the error's variance over the noise's."""
        structure = self.structure
        signals, lags = structure.signals, structure.lags
        self.compute_channels(len(self.terms))
        for j in range(len(signals)):
            self.is_uncertain |= window.variances[int(signals[j]), k - int(lags[j])] > 0.0
        if structure.is_regression() and not self.is_uncertain:
            copy_into(self.gradient, self.terms, len(self.terms))
            return 1.0
        self.propagate_sensitivity()
        return self.propagate_covariance(window, k) if self.is_uncertain else 1.0

    def propagate_sensitivity(self) -> None:
        structure, terms, slopes = self.structure, self.terms, self.slopes
        sensitivity, channels, gradient = self.sensitivity, structure.channels, self.gradient
        state_size, p = len(structure.sources), len(terms)
        # Reverse-mode differentiation of the products.
        copy_into(slopes, self.fit.coefficients, p)
        for t in range(len(structure.parents) - 1, -1, -1):
            parent, factor = int(structure.parents[t]), int(structure.factors[t])
            slope = slopes[structure.get_constant_index() + 1 + t]
            slopes[parent] += slope * terms[factor]
            slopes[factor] += slope * terms[parent]
        for t in range(p):
            gradient[t] = terms[t]
            for c in range(state_size, len(sensitivity)):
                sensitivity[c, t] = terms[t] if c == state_size + channels[t] else 0.0
        for v in range(state_size):
            c = state_size + int(channels[v])
            for t in range(p):
                increment = slopes[v] * sensitivity[v, t]
                sensitivity[c, t] += increment
                gradient[t] += increment

    def propagate_covariance(self, window: SampleWindow, k: int) -> float:
        """Extend the state's covariance to the joint vector, and write `gain`."""
        structure, covariance, slopes = self.structure, self.covariance, self.slopes
        state_size, channels, innovation = (
            len(structure.sources),
            structure.channels,
            len(self.mean) - 1,
        )
        for c in range(state_size, innovation + 1):
            for i in range(innovation + 1):
                covariance[c, i] = 0.0
        for v in range(state_size):
            for i in range(state_size):
                covariance[state_size + int(channels[v]), i] += slopes[v] * covariance[v, i]
        for c in range(state_size, innovation + 1):
            for v in range(state_size):
                covariance[v, c] = covariance[c, v]
                covariance[c, state_size + int(channels[v])] += slopes[v] * covariance[c, v]
        for j in range(len(structure.signals)):
            variance = window.variances[int(structure.signals[j]), k - int(structure.lags[j])]
            if variance > 0.0:
                c, slope = state_size + int(channels[state_size + j]), slopes[state_size + j]
                variance *= (slope / self.get_noise_sd()) ** 2
                covariance[c, c] += min(variance, _MAX_INITIAL_VARIANCE)
        for i in range(innovation - 1, innovation + 1):
            covariance[i, innovation - 1] += 1.0
            covariance[i, innovation] += 1.0
        variance_ratio = 0.0
        for i in range(innovation + 1):
            self.gain[i] = 0.0
            for c in range(state_size, innovation):
                self.gain[i] += covariance[i, c]
            variance_ratio += self.gain[i] if state_size <= i < innovation else 0.0
        return max(variance_ratio, 1.0)

    def compute_weight(self, reading: float, error: float, sd: float, is_suspect: bool) -> float:
        """Return the robust weight of a present reading, which is 0 for an outlier.

        A plant is never in the model class, so a large error can be real. Such an error persists,
        or comes with others or with a fast response, and it does not begin with a jump as large as
        the output. It gets Huber's weight, whose influence then declines for extreme scores.
        """
        score, output_sd = abs(error) / sd, self.fit.output_sd
        if is_suspect and sd >= _UNINFORMATIVE_SD * output_sd:
            return 0.0
        if score <= OUTLIER_THRESHOLD_SD:
            return compute_robust_weight(score)
        ratio = self.last_error / error
        is_persistent = _CONFIRMATION_RATIO**2 < ratio < 1.0 / _CONFIRMATION_RATIO
        is_gradual = abs(error - self.accepted_error) < _MAX_MODEL_JUMP_SD * output_sd
        step = abs(reading - error - self.accepted_reading)
        is_expected = (
            abs(error) < _MAX_VOLATILITY_RATIO * self.volatility
            or score * self.fit.step_sd < _MAX_SCORE_PER_STEP * step
        )
        if not (is_gradual and (is_persistent or is_expected)):
            return 0.0
        return FULL_WEIGHT_SD / score * min(_REDESCENT_SCORE / score, 1.0)

    def has_diverged(self, reading: float, prediction: float, variance_ratio: float) -> bool:
        """Return whether the state has been corrupted, by an input spike or an unstable gap."""
        if not (is_present(prediction) and variance_ratio < _MAX_VARIANCE):
            return True
        sd = max(self.fit.output_sd, self.get_noise_sd(), abs(reading - self.accepted_reading))
        return is_present(reading) and abs(reading - prediction) > _DIVERGENCE_SD * sd

    def update(
        self, reading: float, error: float, variance_ratio: float, is_accepted: bool
    ) -> None:
        """After `propagate_state`, correct the state by an accepted reading, and advance it."""
        structure, mean, sensitivity = self.structure, self.mean, self.sensitivity
        sources, size, p = structure.sources, len(mean), len(self.terms)
        self.last_error = error if is_present(reading) else self.last_error
        if is_accepted:
            self.accepted_reading, self.accepted_error = reading, error
            magnitude = abs(error) / variance_ratio
            self.volatility = update_average(
                self.volatility, magnitude, 1.0 / _VOLATILITY_MEMORY_ROWS
            )
        if self.is_uncertain:
            self.update_covariance(error, variance_ratio, is_accepted)
        elif is_accepted:
            mean[size - 2] += error
            mean[size - 1] = error
            if structure.is_regression():
                self.shift_mean()
                return
            for t in range(p):
                sensitivity[size - 2, t] -= self.gradient[t]
                sensitivity[size - 1, t] = -self.gradient[t]
        else:
            self.start_covariance()
        for i in range(len(sources) - 1, -1, -1):
            for t in range(p):
                sensitivity[i, t] = sensitivity[int(sources[i]), t]
        self.shift_mean()

    def start_covariance(self) -> None:
        """Give a known state the covariance of one unobserved innovation."""
        structure, size = self.structure, len(self.mean)
        sources = structure.sources
        if structure.is_regression():
            copy_into(self.sensitivity[size - 2], self.gradient, len(self.gradient))
        for i in range(len(sources)):
            for j in range(len(sources)):
                self.covariance[i, j] = min(sources[i], sources[j]) >= size - 2
            self.is_uncertain |= sources[i] >= size - 2

    def update_covariance(self, error: float, variance_ratio: float, is_accepted: bool) -> None:
        sources, covariance, gain = self.structure.sources, self.covariance, self.gain
        precision = 1.0 / variance_ratio if is_accepted else 0.0
        if is_accepted:
            for i in range(len(gain)):
                self.mean[i] += gain[i] * precision * error
                for t in range(len(self.gradient)):
                    self.sensitivity[i, t] -= gain[i] * precision * self.gradient[t]
        trace = 0.0
        for i in range(len(sources) - 1, -1, -1):
            row = int(sources[i])
            for j in range(len(sources) - 1, -1, -1):
                column = int(sources[j])
                covariance[i, j] = covariance[row, column] - gain[row] * gain[column] * precision
            trace += abs(covariance[i, i])
        # Rounding errors would otherwise grow in the antisymmetric part.
        for i in range(len(sources)):
            for j in range(i):
                covariance[j, i] = covariance[i, j]
        self.is_uncertain = trace > _NEGLIGIBLE_VARIANCE
        if not self.is_uncertain:
            for i in range(len(sources)):
                fill_vector(covariance[i], 0.0)

    def apply_step(self, step: Vector, length: float) -> None:
        """Add `length` × `step` to the coefficients if they stay stable, and adjust the state."""
        structure, coefficients, p = self.structure, self.fit.coefficients, len(step)
        if structure.is_regression() and not self.is_uncertain:
            add_multiple(coefficients, length, step, p)
            return
        trial = self.terms
        for t in range(p):
            trial[t] = coefficients[t] + length * step[t]
        if structure.is_stable(trial, self.slopes):
            copy_into(coefficients, trial, p)
            for i in range(len(structure.sources)):
                self.mean[i] += length * dot(self.sensitivity[i], step, p)
