"""`memory="auto"`: a Bayesian mixture of the base fit and experts with shorter memories.

An expert with memory M is RLS with the base fit's inverse scatter matrix multiplied by N / M, where
N is the base fit's count. Sharing that matrix makes each expert O(d). Some experts also estimate
the velocity of the weights, which removes the lag error under smooth drift.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.ud_factor import UDFactor
from streamfit.numerics.vectors import (
    add_multiple,
    compute_sum,
    copy_into,
    dot,
    fill_vector,
    scale_vector,
    weighted_dot,
)
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# Each expert's memory, in rows per column. The first three also estimate a velocity. Tuned on
# benchmarks/accuracy/regression.py.
_MEMORIES_PER_COLUMN = (6.0, 20.0, 70.0, 1.5, 4.0, 12.0, 40.0, 150.0)
_EXPERT_COUNT = len(_MEMORIES_PER_COLUMN)
_VELOCITY_EXPERT_COUNT = 3
# The base fit's index in the vectors that have an entry for it.
_BASE_FIT_INDEX = _EXPERT_COUNT

# The period of the mixture update. Tuned on benchmarks/speed/regression.py.
_MIXING_PERIOD_ROWS = 4
# The fixed-share prior: the probability per period that the best expert changes, and the base fit's
# prior weight. Tuned on benchmarks/accuracy/regression.py.
_SWITCH_PROBABILITY = 2e-3
_BASE_FIT_PRIOR_PROBABILITY = 0.5
# The bound on one row's squared standardized error. Derived: the square of `ZERO_WEIGHT_SD`.
_MAX_LOSS = 25.0
# Losses are bounded, so without this limit an expert with huge weights would have the smallest
# loss. Tuned on benchmarks/accuracy/regression.py.
_MIN_LOSS_MULTIPLIER = 0.5
# A velocity's decay time, as a multiple of its expert's memory. Tuned on
# benchmarks/accuracy/regression.py.
_VELOCITY_MEMORY_RATIO = 16.0
# The base fit's memory as a multiple of the mixture's, and its bound. Tuned on
# benchmarks/accuracy/regression.py.
_BASE_MEMORY_RATIO = 8.0
_MAX_MEMORY_ROWS = 1e6


class Experts(Layout, schema_name="experts"):
    weights: Matrix = stored("weights")
    velocities: Matrix = stored("velocities")
    # The last entry of each of these three belongs to the base fit.
    mixture_weights: Vector = stored("mixture_weights")
    losses: Vector = stored("losses")
    last_errors: Vector = stored("last_errors")
    loss_multipliers: Vector = stored("loss_multipliers")
    rows_since_mixing: int = stored("rows_since_mixing")
    # The mixture's effective memory, in rows.
    effective_memory: float = stored("effective_memory")
    # The mixture's prediction variance divided by the base fit's, at the same input.
    variance_inflation: float = stored("variance_inflation")

    @classmethod
    def create(cls, n: int, enabled: bool) -> Self:
        return cls(
            weights=np.zeros((_EXPERT_COUNT * enabled, n)),
            velocities=np.zeros((_VELOCITY_EXPERT_COUNT * enabled, n)),
            mixture_weights=np.zeros((_EXPERT_COUNT + 1) * enabled),
            losses=np.zeros((_EXPERT_COUNT + 1) * enabled),
            last_errors=np.zeros((_EXPERT_COUNT + 1) * enabled),
            loss_multipliers=np.ones((_EXPERT_COUNT + 1) * enabled),
            variance_inflation=1.0,
        )

    def are_enabled(self) -> bool:
        return len(self.mixture_weights) > 0

    def restart(self, weights: Vector, count: float, n: int) -> None:
        for k in range(len(self.weights)):
            copy_into(self.weights[k], weights, n)
        for k in range(len(self.velocities)):
            fill_vector(self.velocities[k], 0.0)
        fill_vector(self.losses, 0.0)
        fill_vector(self.last_errors, 0.0)
        fill_vector(self.loss_multipliers, 1.0)
        fill_vector(self.mixture_weights, (1.0 - _BASE_FIT_PRIOR_PROBABILITY) / _EXPERT_COUNT)
        if self.are_enabled():
            self.mixture_weights[_BASE_FIT_INDEX] = _BASE_FIT_PRIOR_PROBABILITY
        self.rows_since_mixing, self.effective_memory, self.variance_inflation = 0, count, 1.0

    def compute_base_memory(self, n: int) -> float:
        min_memory = _MEMORIES_PER_COLUMN[_EXPERT_COUNT - 2] * n
        return min(max(_BASE_MEMORY_RATIO * self.effective_memory, min_memory), _MAX_MEMORY_ROWS)

    def update(
        self,
        z: Vector,
        gain: Vector,
        leverage: float,
        count: float,
        base_error: float,
        precision: float,
        rho: float,
        n: int,
    ) -> float:
        """Accumulate each expert's loss and update it. Return the mixture's step along `gain`.

        `gain` and `leverage` are those of the base fit for this row. `precision` is the row's
        weight divided by the variance of its innovation. An expert's innovation is its error less
        `rho` times its a posteriori error on the previous row.
        """
        mixture_weights, losses = self.mixture_weights, self.losses
        last_errors = self.last_errors
        innovation = base_error - rho * last_errors[_BASE_FIT_INDEX]
        losses[_BASE_FIT_INDEX] += min(innovation * innovation * precision, _MAX_LOSS)
        last_errors[_BASE_FIT_INDEX] = base_error / (1.0 + leverage)
        mixture_step = -mixture_weights[_BASE_FIT_INDEX] * base_error
        for k in range(_EXPERT_COUNT):
            memory = _MEMORIES_PER_COLUMN[k] * n
            error = dot(self.weights[k], z, n)
            innovation = error - rho * last_errors[k]
            losses[k] += min(innovation * innovation * precision, _MAX_LOSS)
            base_memory = max(count, memory)
            scaled_error = error / (memory + base_memory * leverage)
            step = -scaled_error * base_memory * (1.0 + leverage)
            last_errors[k] = scaled_error * memory
            add_multiple(self.weights[k], step, gain, n)
            mixture_step += mixture_weights[k] * step
            if k < _VELOCITY_EXPERT_COUNT and count > memory:
                # In a rarely excited direction, the error has accumulated over more rows.
                elapsed_rows = max(memory, count * leverage)
                add_multiple(self.velocities[k], step / (2.0 * elapsed_rows), gain, n)
        self.rows_since_mixing += 1
        return float(mixture_step)

    def is_mixing_due(self) -> bool:
        return self.rows_since_mixing >= _MIXING_PERIOD_ROWS

    def extrapolate_weights(self, factor: UDFactor, count: float, n: int) -> None:
        """Advance the weights by their velocities, except in unexcited directions.

        No data would correct an extrapolation in such a direction.
        """
        for j in range(n - 2, -1, -1):
            if factor.is_unexcited(j, count):
                # Project along uⱼ, which leaves predictions in the excited directions unchanged.
                for k in range(_VELOCITY_EXPERT_COUNT):
                    add_multiple(self.velocities[k], -self.velocities[k, j], factor.rows[j], j + 1)
        for k in range(_VELOCITY_EXPERT_COUNT):
            add_multiple(self.weights[k], _MIXING_PERIOD_ROWS, self.velocities[k], n)
            scale_vector(
                self.velocities[k],
                1.0 - _MIXING_PERIOD_ROWS / (_VELOCITY_MEMORY_RATIO * _MEMORIES_PER_COLUMN[k] * n),
                n,
            )

    def set_loss_multipliers(
        self, base_fit: Vector, mixture: Vector, metric: Vector, n: int
    ) -> None:
        """Set the factors that convert squared residuals to squared distances under `metric`.

        Otherwise weights attenuated by input noise would have a smaller loss than total least
        squares.
        """
        squared_norm = weighted_dot(mixture, mixture, metric, n)
        for k in range(_EXPERT_COUNT + 1):
            weights = base_fit if k == _BASE_FIT_INDEX else self.weights[k]
            expert_squared_norm = weighted_dot(weights, weights, metric, n)
            multiplier = squared_norm / expert_squared_norm if expert_squared_norm > 0.0 else 1.0
            self.loss_multipliers[k] = max(multiplier, _MIN_LOSS_MULTIPLIER)

    def update_mixture(self, base_fit: Vector, count: float, out: Vector, n: int) -> None:
        """Update the mixture weights by Bayes' rule, and write the mixture's plane to `out`."""
        mixture_weights, losses = self.mixture_weights, self.losses
        min_loss = math.inf
        for k in range(_EXPERT_COUNT + 1):
            losses[k] *= self.loss_multipliers[k]
            min_loss = min(min_loss, losses[k])
        for k in range(_EXPERT_COUNT + 1):
            mixture_weights[k] *= math.exp((min_loss - losses[k]) / 2.0)
            if k < _VELOCITY_EXPERT_COUNT and losses[k] - min_loss > _MAX_LOSS:
                # The expert has diverged. Even its minimum mixture weight would bias the plane.
                copy_into(self.weights[k], out, n)
                fill_vector(self.velocities[k], 0.0)
            losses[k] = 0.0
        scale_vector(
            mixture_weights,
            (1.0 - _SWITCH_PROBABILITY) / compute_sum(mixture_weights),
            _EXPERT_COUNT + 1,
        )
        mixture_weights[_BASE_FIT_INDEX] += _SWITCH_PROBABILITY * _BASE_FIT_PRIOR_PROBABILITY
        copy_into(out, base_fit, n)
        scale_vector(out, mixture_weights[_BASE_FIT_INDEX], n)
        effective_memory, excess_variance = mixture_weights[_BASE_FIT_INDEX] * count, 0.0
        for k in range(_EXPERT_COUNT):
            mixture_weights[k] += (
                _SWITCH_PROBABILITY * (1.0 - _BASE_FIT_PRIOR_PROBABILITY) / _EXPERT_COUNT
            )
            add_multiple(out, mixture_weights[k], self.weights[k], n)
            memory = min(_MEMORIES_PER_COLUMN[k] * n, count)
            effective_memory += mixture_weights[k] * memory
            excess_variance += mixture_weights[k] * (count / memory - 1.0)
        # Exponential forgetting with memory M has the variance of 2M equal rows.
        self.variance_inflation = 1.0 + excess_variance / 2.0
        self.rows_since_mixing, self.effective_memory = 0, effective_memory
