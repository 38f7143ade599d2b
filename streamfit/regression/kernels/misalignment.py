"""A gradient-correlation test for misalignment between a filter's weights and the true ones.

With the optimal step size, errors are unpredictable from the past. With too small a step the
weights keep moving in one direction, so the errors correlate with the output of the mean update
direction. Noise and double talk increase the errors, but cause no such correlation.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.autocorrelation import compute_serial_inflation
from streamfit.numerics.vectors import fill_vector
from streamfit.runtime.layout import Layout, Vector, stored

# Correlations are accumulated in blocks of this length. Tuned on benchmarks/accuracy/signals.py.
BLOCK_ROWS = 32
# The test's memories. Short ones detect an abrupt change, and long ones a slow drift. Tuned on
# benchmarks/accuracy/signals.py.
_MEMORY_BLOCKS = 3.0, 12.0, 48.0, 192.0, 768.0
# Thresholds on the squared z-score of the correlation. The cost of a false positive grows with the
# resulting increase of the step size, so the threshold grows with its logarithm. Tuned on
# benchmarks/accuracy/signals.py.
_MIN_CHI_SQUARE_THRESHOLD = 6.0
_CHI_SQUARE_PER_LOG_INCREASE = 4.0
_MAX_CHI_SQUARE_THRESHOLD = 36.0
_OVERSHOOT_CHI_SQUARE_THRESHOLD = 8.0
# The bound on the lag-one autocorrelation of the products. Tuned on benchmarks/accuracy/signals.py.
_MAX_AUTOCORRELATION = 0.9
# A tone's contribution to the correlation has much heavier tails than a normal variable. Tuned on
# benchmarks/accuracy/signals.py.
_TONE_VARIANCE_FACTOR = 4.0


class MisalignmentTest(Layout, schema_name="misalignment_test"):
    # Sums over the current block. A product is an error times the output of the mean update
    # direction.
    product_sum: float = stored("product_sum")
    squared_product_sum: float = stored("squared_product_sum")
    lagged_product_sum: float = stored("lagged_product_sum")
    last_product: float = stored("last_product")
    squared_error_sum: float = stored("squared_error_sum")
    squared_output_sum: float = stored("squared_output_sum")
    # For each memory, exponentially weighted sums of the blocks' correlations, variances and
    # weights.
    correlations: Vector = stored("correlations")
    variances: Vector = stored("variances")
    weight_sums: Vector = stored("weight_sums")
    # Set by a filter: the fraction of the error power in tones that the reference does not contain.
    unexplained_tone_fraction: float = stored("unexplained_tone_fraction")
    # The number of blocks for which one input sample stays in the regressor.
    span_blocks: float = stored("span_blocks")

    @classmethod
    def create(cls, span_rows: int) -> Self:
        zeros = np.zeros(len(_MEMORY_BLOCKS))
        return cls(
            correlations=zeros,
            variances=zeros,
            weight_sums=zeros,
            span_blocks=max(span_rows / BLOCK_ROWS, 1.0),
        )

    def observe(self, error: float, direction_output: float) -> None:
        product = error * direction_output
        self.product_sum += product
        self.squared_product_sum += product * product
        self.lagged_product_sum += product * self.last_product
        self.last_product = product
        self.squared_error_sum += error * error
        self.squared_output_sum += direction_output * direction_output

    def finish_block(self) -> None:
        energy = self.squared_error_sum * self.squared_output_sum
        if 0.0 < energy < math.inf:
            # Serial correlation reduces the effective number of products.
            mean_term = self.product_sum * self.product_sum / BLOCK_ROWS
            scatter = self.squared_product_sum - mean_term
            autocorrelation = (
                (self.lagged_product_sum - mean_term) / scatter if scatter > 0.0 else 0.0
            )
            autocorrelation = min(max(autocorrelation, 0.0), _MAX_AUTOCORRELATION)
            inflation = compute_serial_inflation(1.0, autocorrelation)
            # A tone correlates spuriously with the direction's output over the whole span.
            block_weight = inflation / (
                inflation
                + _TONE_VARIANCE_FACTOR
                * self.span_blocks
                * BLOCK_ROWS
                * self.unexplained_tone_fraction
            )
            variance = block_weight * self.squared_product_sum / energy * inflation
            correlation = block_weight * self.product_sum / math.sqrt(energy)
            for k in range(len(_MEMORY_BLOCKS)):
                decay = 1.0 - 1.0 / _MEMORY_BLOCKS[k]
                self.correlations[k] = decay * self.correlations[k] + correlation
                self.variances[k] = decay * decay * self.variances[k] + variance
                self.weight_sums[k] = decay * self.weight_sums[k] + block_weight
        self.product_sum, self.squared_product_sum, self.lagged_product_sum = 0.0, 0.0, 0.0
        self.last_product, self.squared_error_sum, self.squared_output_sum = 0.0, 0.0, 0.0

    def clear(self) -> None:
        fill_vector(self.correlations, 0.0)
        fill_vector(self.variances, 0.0)
        fill_vector(self.weight_sums, 0.0)

    def estimate_misalignment(
        self, step: float, direction_noise: float, max_plausible: float
    ) -> float:
        """Return the fraction of the error power that is significantly due to misalignment, or 0.

        The mean update direction is itself noisy: of a fraction r it explains only r² / (r +
        `direction_noise`), where `direction_noise` is the number of weights divided by the number
        of rows averaged. A fraction above `max_plausible` is tested as if each span were one
        observation.
        """
        largest = 0.0
        for k in range(len(_MEMORY_BLOCKS)):
            correlation = self.correlations[k]
            if correlation > 0.0 and correlation**2 > _MIN_CHI_SQUARE_THRESHOLD * self.variances[k]:
                explained = (correlation / self.weight_sums[k]) ** 2
                fraction = explained / 2.0 + math.sqrt(
                    explained * (explained / 4.0 + direction_noise)
                )
                threshold = _MIN_CHI_SQUARE_THRESHOLD + _CHI_SQUARE_PER_LOG_INCREASE * math.log(
                    1.0 + fraction / step
                )
                threshold = min(threshold, _MAX_CHI_SQUARE_THRESHOLD) * (
                    1.0 + self.span_blocks if fraction > max_plausible else 1.0
                )
                if correlation**2 > threshold * self.variances[k]:
                    largest = max(largest, fraction)
        return largest

    def is_overshooting(self) -> bool:
        """Whether the correlation is significantly negative, which indicates too large a step."""
        for k in range(len(_MEMORY_BLOCKS)):
            correlation = self.correlations[k]
            if (
                correlation < 0.0
                and correlation**2 > _OVERSHOOT_CHI_SQUARE_THRESHOLD * self.variances[k]
            ):
                return True
        return False
