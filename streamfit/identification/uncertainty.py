"""Residual correlations, and the covariance of prediction-error estimates."""

import math
import statistics
from typing import NamedTuple

import numpy as np
lazy from scipy import linalg, signal, special

from streamfit.base.conversion import Array
from streamfit.validation import check_real

# The number of lags in a test of whiteness, as in MATLAB's `resid`.
CORRELATION_LAG_COUNT = 25
# The probability that a test rejects a correct model.
TEST_SIZE = 0.001
# The order of the autoregression that models colored residuals is at most this.
_MAX_NOISE_ORDER = 10
_MIN_SAMPLES_PER_LAG = 5
# Numerical safeguard: a standardized information matrix with a smaller eigenvalue is singular.
MIN_EIGENVALUE = 1e-12


class Band(NamedTuple):
    """An estimate, and the ends of its confidence or prediction interval."""

    value: Array
    lower: Array
    upper: Array


# Pickles name the public path.
Band.__module__ = "streamfit"


def create_band(value: Array, sd: Array, level: float) -> Band:
    if not 0.0 < check_real("level", level) < 1.0:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    half_width = statistics.NormalDist().inv_cdf((1.0 + level) / 2.0) * sd
    return Band(value, value - half_width, value + half_width)


def compute_correlations(first: Array, second: Array, max_lag: int) -> Array:
    """Return the correlation of `first[k]` with `second[k − lag]`, for lags from −`max_lag` up.

    NaN marks a missing value. A constant signal has no correlation.
    """
    normalized = []
    for values in first, second:
        deviations = np.nan_to_num(values - np.nanmean(values))
        normalized.append(deviations / (np.linalg.norm(deviations) or 1.0))
    return np.asarray(signal.correlate(np.pad(normalized[0], max_lag), normalized[1], "valid"))


def is_white(autocorrelations: Array, sample_count: int) -> bool:
    """Apply the Ljung-Box test to the autocorrelations from lag 1."""
    lags = np.arange(1, len(autocorrelations) + 1)
    statistic = np.sum(autocorrelations**2 / np.maximum(sample_count - lags, 1))
    probability = special.chdtrc(len(lags), sample_count * (sample_count + 2) * statistic)
    return not probability < TEST_SIZE


class Evaluation(NamedTuple):
    """A fit's gradients and residuals on its window, scaled so that each row has unit weight."""

    gradients: Array
    # NaN for a row that is not learned.
    residuals: Array
    prior_information: Array
    noise_sd: float
    # The same, bounded below by rounding and quantization.
    floored_noise_sd: float

    def count_rows(self) -> int:
        return int(np.isfinite(self.residuals).sum())

    def compute_autocorrelations(self) -> Array:
        lag_count = max(min(CORRELATION_LAG_COUNT, self.count_rows() // _MIN_SAMPLES_PER_LAG), 1)
        return compute_correlations(self.residuals, self.residuals, lag_count)[lag_count + 1 :]

    def has_white_residuals(self) -> bool:
        is_rounding = self.noise_sd < 0.1 * self.floored_noise_sd
        return is_rounding or is_white(self.compute_autocorrelations(), self.count_rows())

    def _decompose_information(self) -> tuple[Array, Array]:
        """Return eigenvalues λ and vectors V such that V diag(1 / λ) Vᵀ is the inverse."""
        information = self.gradients @ self.gradients.T + self.prior_information
        is_used = np.diag(information) > 0.0
        scales = np.diag(information)[is_used] ** -0.5
        values, vectors = np.linalg.eigh(
            information[np.ix_(is_used, is_used)] * np.outer(scales, scales)
        )
        all_vectors = np.zeros((len(information), len(values)))
        all_vectors[is_used] = vectors * scales[:, None]
        return values, all_vectors

    def is_singular(self) -> bool:
        return bool(self._decompose_information()[0].min(initial=1.0) < MIN_EIGENVALUE)

    def compute_covariance(self) -> Array:
        """Return the sandwich estimate H⁻¹ S H⁻¹ (Ljung, equation 9.42).

        If the residuals are colored, S filters the gradients by an autoregressive model of them.
        The prior's rows are taken to be as colored as the window's.
        """
        values, vectors = self._decompose_information()
        inverse = (vectors / np.maximum(values, MIN_EIGENVALUE)) @ vectors.T
        if not self.count_rows() or self.has_white_residuals():
            return np.asarray(self.noise_sd**2 * inverse)
        correlations = self.compute_autocorrelations()[:_MAX_NOISE_ORDER]
        feedback = linalg.solve_toeplitz(np.append(1.0, correlations[:-1]), correlations)
        gain = math.sqrt(max(1.0 - feedback @ correlations, 0.0))
        filtered = signal.lfilter([gain], np.append(1.0, -feedback), self.gradients[:, ::-1])
        colored, white = filtered @ filtered.T, self.gradients @ self.gradients.T
        inflation = np.sum(inverse * colored) / np.sum(inverse * white)
        middle = colored + inflation * self.prior_information
        return np.asarray(self.noise_sd**2 * inverse @ middle @ inverse)

    def is_significant(self, indices: list[int], coefficients: Array) -> bool:
        """Return whether these coefficients together explain more than noise would.

        The statistic is the information in their direction, with all others held fixed.
        """
        information = self.gradients @ self.gradients.T + self.prior_information
        values = coefficients[indices]
        statistic = (
            values @ information[np.ix_(indices, indices)] @ values / self.floored_noise_sd**2
        )
        return bool(special.chdtrc(np.count_nonzero(values) + 1, statistic) < TEST_SIZE)
