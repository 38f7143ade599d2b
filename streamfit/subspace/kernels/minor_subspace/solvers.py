"""The recursive and the gradient solver for a minor subspace."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.vectors import add_multiple, copy_into, dot, fill_vector, scale_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.subspace.kernels.learning_rule import (
    HUBER_THRESHOLD_SD,
    LEARNING_FUNCTIONS,
    LINEAR,
    evaluate_learning_function,
)
from streamfit.subspace.kernels.minor_subspace.spectrum import (
    compute_eigenvalue_sum,
    rotate_pivot,
    select_component_count,
)
from streamfit.subspace.kernels.minor_subspace.state import MinorSubspaceState

# The fraction of a typical row's residual that one step removes. Averaging makes a constant step
# efficient (Polyak and Juditsky, 1992). Tuned on benchmarks/accuracy/subspace.py.
_NORMALIZED_STEP = 0.3


class JacobiSubspace(MinorSubspaceState, schema_name="jacobi_subspace"):
    """The screened covariance in its own eigenbasis, which d rotations a row keep diagonal."""

    covariance: Matrix = stored("covariance")

    @classmethod
    def create(cls, gains: Vector, count: int, memory: float, seed: int) -> Self:
        identity = np.eye(len(gains))
        return cls.create_state(gains, count, memory, seed, identity, covariance=0.0 * identity)

    def start_solver(self, basis: Matrix, spectrum: Matrix) -> None:
        for j in range(len(basis)):
            copy_into(self.basis[j], basis[j], len(basis))
            copy_into(self.covariance[j], spectrum[j], len(basis))

    def update_solver(self, rate: float, weight: float) -> None:
        size, count, y = len(self.basis), self.component_count, self.coordinates
        # The gradient is in the original coordinates, which the rotations do not change.
        fill_vector(self.residual, 0.0)
        fill_vector(self.position, 0.0)
        for m in range(count):
            factor = weight * y[m] / math.sqrt(self.noise_variance)
            add_multiple(self.residual, factor, self.basis[m], size)
        for m in range(count, size):
            y[m] = dot(self.basis[m], self.deviation, size)
            variance = max(self.covariance[m, m], self.noise_variance, rate * y[m] ** 2)
            add_multiple(self.position, y[m] / math.sqrt(variance), self.basis[m], size)
        for i in range(size):
            covariances = self.covariance[i]
            for j in range(size):
                covariances[j] = (1.0 - rate) * (covariances[j] + rate * (y[i] * y[j]))
        pivot = abs(self.row_count) % size
        rotate_pivot(self.covariance, self.basis, pivot)
        if not self.fixed_count and pivot == 0:
            self.update_component_count()

    def update_component_count(self) -> None:
        count = select_component_count(self.covariance, self.component_count, self.constant_count)
        if count != self.component_count:
            self.component_count = count
            self.set_noise_variance(compute_eigenvalue_sum(self.covariance, count) / count)


@kernel
def orthonormalize_rows(matrix: Matrix) -> None:
    """Apply modified Gram-Schmidt, in O(k² d)."""
    size = matrix.shape[1]
    for i in range(len(matrix)):
        for m in range(i):
            add_multiple(matrix[i], -dot(matrix[i], matrix[m], size), matrix[m], size)
        scale_vector(matrix[i], 1.0 / math.sqrt(dot(matrix[i], matrix[i], size)), size)


class GradientSubspace(MinorSubspaceState, schema_name="gradient_subspace"):
    """Rule (95) for k units: W ← W − α g(y) (x − Wᵀ y)ᵀ with y = W x, and g acting on ‖y‖.

    `basis` is the average of W over the memory.
    """

    units: Matrix = stored("units")
    function_index: int = stored(
        "function_index", from_options=True, valid=lambda _: range(len(LEARNING_FUNCTIONS))
    )

    @classmethod
    def create(cls, gains: Vector, count: int, memory: float, seed: int, function: str) -> Self:
        size, index = len(gains), LEARNING_FUNCTIONS.index(function)
        basis = np.eye(min(count or size, size), size)
        return cls.create_state(
            gains, count, memory, seed, basis, units=basis, function_index=index
        )

    def start_solver(self, basis: Matrix, spectrum: Matrix) -> None:
        for m in range(len(self.basis)):
            copy_into(self.basis[m], basis[m], len(basis))
            copy_into(self.units[m], basis[m], len(basis))

    def is_screened(self) -> bool:
        return self.function_index != LINEAR

    def update_solver(self, rate: float, weight: float) -> None:
        size, count, x = len(self.center), self.component_count, self.deviation
        units, basis, position = self.units[:count], self.basis[:count], self.position
        fill_vector(self.residual, 0.0)
        copy_into(position, x, size)
        # The coordinates under `basis` go to the lag test, and those under W take their place.
        y = self.coordinates
        for m in range(count):
            self.residual[m] = weight * y[m] / math.sqrt(self.noise_variance)
            y[m] = dot(units[m], x, size)
            add_multiple(position, -y[m], units[m], size)
        distance = math.sqrt(dot(y, y, count) / (count * self.noise_variance)) / HUBER_THRESHOLD_SD
        if distance > 0.0:
            influence = evaluate_learning_function(self.function_index, distance, 1.0)
            weight *= min(influence / distance, 1.0)
        variance = max(self.total_variance, self.noise_variance)
        # The second bound keeps a step from overshooting the row.
        step = (
            _NORMALIZED_STEP * weight / max(variance, _NORMALIZED_STEP * weight * dot(x, x, size))
        )
        for m in range(count):
            add_multiple(units[m], -step * y[m], position, size)
        orthonormalize_rows(units)
        for m in range(count):
            for j in range(size):
                basis[m, j] += rate * (units[m, j] - basis[m, j])
        orthonormalize_rows(basis)
        scale_vector(position, math.sqrt(max(size - count, 1) / variance), size)
