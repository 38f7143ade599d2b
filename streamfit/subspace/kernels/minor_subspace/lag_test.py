"""A test of whether a fit lags behind a drifting subspace."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.vectors import fill_vector
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# The threshold on the statistic, which is about standard normal without drift. Tuned on
# benchmarks/accuracy/subspace.py.
_LAG_THRESHOLD_SD = 1.8


class LagTest(Layout, schema_name="subspace_lag_test"):
    """The gradients g = residual ⊗ position are uncorrelated unless the fit lags.

    With H the discounted sum of the earlier gradients and c = ⟨g, H⟩, the statistic is
    Σ c / √(Σ c²). It needs neither the noise level nor the number of degrees of freedom.
    """

    gradient_sum: Matrix = stored("gradient_sum")
    product_sum: float = stored("product_sum")
    squared_product_sum: float = stored("squared_product_sum")

    @classmethod
    def create(cls, residual_size: int, position_size: int) -> Self:
        return cls(gradient_sum=np.zeros((residual_size, position_size)))

    def detect_lag(self, residual: Vector, position: Vector, decay: float) -> bool:
        """Add a gradient, and return whether the statistic exceeds its threshold."""
        product = 0.0
        for i in range(len(self.gradient_sum)):
            sums, row_product = self.gradient_sum[i], 0.0
            for j in range(len(sums)):
                row_product += sums[j] * position[j]
                sums[j] = decay * sums[j] + residual[i] * position[j]
            product += residual[i] * row_product
        self.product_sum = decay * self.product_sum + product
        self.squared_product_sum = decay * decay * self.squared_product_sum + product * product
        return self.product_sum > _LAG_THRESHOLD_SD * math.sqrt(self.squared_product_sum)

    def reset_state(self) -> None:
        for i in range(len(self.gradient_sum)):
            fill_vector(self.gradient_sum[i], 0.0)
        self.product_sum, self.squared_product_sum = 0.0, 0.0
