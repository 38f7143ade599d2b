"""Gram-Schmidt decorrelation of the reference channels, which NLMS needs to converge on them."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.vectors import add_multiple, dot
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# The cost per sample is quadratic, so any further channels are not mixed.
_MAX_CHANNELS = 32
# Tuned on benchmarks/accuracy/signals.py: two channels are decorrelated if their squared
# correlation exceeds this value plus the second over the number of samples.
_MIN_SQUARED_CORRELATION = 0.05
_SIGNIFICANCE_FACTOR = 16.0
# Applied to the covariances once a period, as for the whitening filters.
_FORGETTING_FACTOR = 0.75
# Numerical guard: a smaller part of a channel is the rounding error of a duplicate.
_MIN_RESIDUAL_FRACTION = 1e-10


class ChannelMixer(Layout, schema_name="channel_mixer"):
    """The filter works on v = M u, for a unit lower triangular M = `matrix`."""

    matrix: Matrix = stored("matrix")
    # Σ v vᵀ and its sample count, with exponential forgetting.
    covariances: Matrix = stored("covariances")
    effective_count: float = stored("effective_count")

    @classmethod
    def create(cls, channel_count: int) -> Self:
        count = min(channel_count, _MAX_CHANNELS)
        return cls(matrix=np.eye(count), covariances=np.zeros((count, count)))

    def mix_values(self, values: Vector) -> None:
        """Replace u by M u. A missing value makes only the channels that use it missing."""
        matrix = self.matrix
        for j in range(len(matrix) - 1, 0, -1):
            for i in range(j):
                values[j] += matrix[j, i] * values[i] if matrix[j, i] != 0.0 else 0.0

    def start_period(self, count: int) -> None:
        self.effective_count = _FORGETTING_FACTOR * self.effective_count + count

    def add_products(self, i: int, j: int, first: Vector, second: Vector, count: int) -> None:
        covariance = _FORGETTING_FACTOR * self.covariances[i, j] + dot(first, second, count)
        self.covariances[i, j] = self.covariances[j, i] = covariance

    def decorrelate_pair(self, i: int, j: int) -> tuple[float, float]:
        """Subtract β times channel `i` from `j`. Return β, or 0, and the power fraction left."""
        covariances, size = self.covariances, len(self.matrix)
        norm = math.sqrt(covariances[i, i]) * math.sqrt(covariances[j, j])
        explained = (covariances[i, j] / norm) ** 2
        threshold = _MIN_SQUARED_CORRELATION + _SIGNIFICANCE_FACTOR / self.effective_count
        if not threshold < explained < 1.0 - _MIN_RESIDUAL_FRACTION:
            return 0.0, 1.0
        coefficient = covariances[i, j] / covariances[i, i]
        add_multiple(self.matrix[j], -coefficient, self.matrix[i], size)
        add_multiple(covariances[j], -coefficient, covariances[i], size)
        for k in range(size):
            covariances[k, j] = covariances[j, k]
        return coefficient, 1.0 - explained
