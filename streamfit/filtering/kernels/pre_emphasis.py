"""First-order whitening of an adaptive filter's error.

Filtering both the reference and the desired signal with 1 − a z⁻¹ leaves the path between them
unchanged. With a equal to the error's lag-1 autocorrelation this is generalized least squares
(Cochrane-Orcutt), which identifies a weak hum or echo under a strong low-frequency signal.
"""

import math
import sys
from typing import Self

import numpy as np

from streamfit.numerics.smoothing import update_average
from streamfit.runtime.layout import Layout, stored
from streamfit.runtime.state import OUTLIER, is_present

# Tuned on benchmarks/accuracy/signals.py, like each constant here that has no derivation.
# The filter spreads each impulse over two samples, which costs more than a smaller a gains.
_MIN_COEFFICIENT = 0.4
_MAX_COEFFICIENT = 0.999
# Derived: for white errors the estimate of a has an SD of (π/2) / √period. This is about 3 π/2.
_SIGNIFICANCE_FACTOR = 5.0
# Samples between updates of a. The period doubles from the initial one up to `max_period`.
_INITIAL_PERIOD_SAMPLES = 16
DEFAULT_PERIOD_SAMPLES = 256
_MAGNITUDE_MEMORY_SAMPLES = 256.0
_MIN_OFFSET_MEMORY_SAMPLES = 32.0


class PreEmphasisFilter(Layout, schema_name="pre_emphasis"):
    """The filter 1 − a z⁻¹, and the error statistics that set a = `coefficient`."""

    coefficient: float = stored("coefficient")
    period: int = stored(
        "period", valid=lambda self: range(_INITIAL_PERIOD_SAMPLES, self.max_period + 1)
    )
    max_period: int = stored(
        "max_period", valid=lambda self: range(self.max_period, self.max_period + 1)
    )
    samples_in_period: int = stored("samples_in_period", valid=lambda self: range(sys.maxsize))
    # Σ sign(e[k] e[k − 1]) over this period.
    sign_product_sum: float = stored("sign_product_sum")
    # The mean error. It is subtracted first, so that a DC offset does not count as correlation.
    offset: float = stored("offset")
    offset_memory: float = stored("offset_memory")
    # Σ sign(e[k]) over this period.
    sign_sum: float = stored("sign_sum")
    previous_desired: float = stored("previous_desired")
    previous_error: float = stored("previous_error")
    # The inliers' mean absolute error, before and after pre-emphasis.
    error_magnitude: float = stored("error_magnitude")
    emphasized_magnitude: float = stored("emphasized_magnitude")

    @classmethod
    def create(cls, max_period: int) -> Self:
        return cls(period=_INITIAL_PERIOD_SAMPLES, max_period=max_period, offset_memory=math.inf)

    def filter_sample(self, value: float, previous: float) -> float:
        return value - self.coefficient * previous if self.coefficient != 0.0 else value

    def compute_scale_ratio(self) -> float:
        """Return the scale of the error divided by the scale of the pre-emphasized error."""
        if self.coefficient == 0.0 or self.emphasized_magnitude == 0.0:
            return 1.0
        return self.error_magnitude / self.emphasized_magnitude

    def update_statistics(self, desired: float, error: float, flags: int, has_scale: bool) -> int:
        """Add a sample. Return `flags`, without an OUTLIER that the previous impulse caused."""
        error -= self.offset
        emphasized = self.filter_sample(error, self.previous_error)
        if is_present(error) and is_present(self.previous_error):
            self.sign_product_sum += np.sign(error * self.previous_error)
            follows_impulse = abs(error) < abs(self.coefficient * self.previous_error) / 2.0
            self.sign_sum += np.sign(error)
            if has_scale and not flags & OUTLIER:
                self.offset += error / self.offset_memory
                rate = 1.0 / _MAGNITUDE_MEMORY_SAMPLES
                self.error_magnitude = update_average(self.error_magnitude, abs(error), rate)
                self.emphasized_magnitude = update_average(
                    self.emphasized_magnitude, abs(emphasized), rate
                )
            elif follows_impulse:
                flags &= ~OUTLIER
        self.previous_desired, self.previous_error = desired, error
        self.samples_in_period += 1
        return flags

    def is_period_complete(self) -> bool:
        return self.samples_in_period >= self.period

    def start_period(self, offset_memory: float) -> None:
        """Set a = sin(π/2 · mean sign product), the arcsine law for Gaussian errors.

        An a that is not significant becomes 0.
        """
        if abs(self.sign_sum) > self.period / 2:
            offset_memory = 0.0
        self.offset_memory, self.sign_sum = max(offset_memory, _MIN_OFFSET_MEMORY_SAMPLES), 0.0
        correlation = math.sin(math.pi / 2.0 * self.sign_product_sum / self.period)
        threshold = max(_MIN_COEFFICIENT, _SIGNIFICANCE_FACTOR / math.sqrt(self.period))
        self.coefficient = min(correlation, _MAX_COEFFICIENT) if correlation > threshold else 0.0
        self.period = min(2 * self.period, self.max_period)
        self.samples_in_period, self.sign_product_sum = 0, 0.0
