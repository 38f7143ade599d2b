"""The partitioned-block frequency-domain Kalman filter, with a diagonal covariance.

The method is that of Kuech, Mabande and Enzner (ICASSP 2014). With far-end spectra Xₘ, weights Wₘ,
variances Pₘ, the error spectrum E and its power Ψ, each bin of partition m follows

    Y = Σₘ Xₘ Wₘ,   S = Σₘ |Xₘ|² Pₘ + c Ψ,
    Wₘ += Pₘ Xₘ* E / S,   Pₘ = (1 − ½ |Xₘ|² Pₘ / S) Pₘ + Qₘ.

Near-end speech raises Ψ and so slows adaptation: there is no double-talk detector. Qₘ is
proportional to the weights' power, so partitions beyond the end of the echo path stop adapting.

Constants are tuned on benchmarks/accuracy/echo.py unless stated. Rates are per block.
"""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.scalars import MIN_POWER
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import copy_into, fill_vector
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored

# Q over the weights' power.
_SLOW_PROCESS_NOISE = 1e-5
_FAST_PROCESS_NOISE = 5e-3
# The shares in Q of the partition's mean power and of the prior, beside 1 for the bin's own power.
_PARTITION_NOISE_SHARE = 1.0
_PRIOR_NOISE_SHARE = 0.01
# The factor c. It is 2 if Ψ is the near end's power alone, but Ψ includes the residual echo.
_SLOW_ERROR_POWER_FACTOR = 0.6
_FAST_ERROR_POWER_FACTOR = 0.8
# The share of a bin's misalignment that the rectangular window leaks into each neighbor.
_SPECTRAL_LEAKAGE = 0.06
# Derived: a block observes half of a frame.
_OBSERVED_FRACTION = 0.5
# Bounds the variances while the far end is silent.
_VARIANCE_DECAY_RATE = 1e-3
# The first partition's prior variance over the power gain, and its logarithmic decay by partition.
_PRIOR_VARIANCE_FACTOR = 0.5
_SLOW_PRIOR_DECAY_RATE = 0.25
_FAST_PRIOR_DECAY_RATE = 0.35


class FarEndSpectra(Layout, schema_name="far_end_spectra"):
    """A ring of the spectra of the last frames. Age 0 is the newest."""

    real: Matrix = stored("real")
    imag: Matrix = stored("imag")
    newest_row: int = stored("newest_row", valid=lambda self: range(len(self.real)))

    def advance_ring(self) -> None:
        self.newest_row = (self.newest_row if self.newest_row else len(self.real)) - 1

    def get_spectrum(self, age: int) -> tuple[Vector, Vector]:
        row = self.newest_row + age
        row = row if row < len(self.real) else row - len(self.real)
        return self.real[row], self.imag[row]


class PathEstimate(Layout, schema_name="echo_path_estimate"):
    """W and P, with a row for each partition."""

    # In one matrix the two parts would seem to overlap, and LLVM would not vectorize the update.
    real: Matrix = stored("real")
    imag: Matrix = stored("imag")
    variances: Matrix = stored("variances")

    @classmethod
    def create(cls, partition_count: int, bin_count: int) -> Self:
        zeros = np.zeros((partition_count, bin_count))
        return cls(real=zeros, imag=zeros, variances=zeros)

    def copy_from(self, source: PathEstimate) -> None:
        bin_count = self.real.shape[1]
        for m in range(len(self.real)):
            copy_into(self.real[m], source.real[m], bin_count)
            copy_into(self.imag[m], source.imag[m], bin_count)
            copy_into(self.variances[m], source.variances[m], bin_count)

    def clear_weights(self) -> None:
        for m in range(len(self.real)):
            fill_vector(self.real[m], 0.0)
            fill_vector(self.imag[m], 0.0)

    def move_weights_toward(self, source: PathEstimate, fraction: float) -> None:
        for m in range(len(self.real)):
            for k in range(self.real.shape[1]):
                self.real[m, k] = update_average(self.real[m, k], source.real[m, k], fraction)
                self.imag[m, k] = update_average(self.imag[m, k], source.imag[m, k], fraction)


class KalmanFilter(Layout, schema_name="echo_kalman_filter"):
    is_fast: bool = stored("is_fast", from_options=True)
    path: PathEstimate = stored("path")
    prior_variances: Vector = stored("prior_variances")
    # The mean of |W|² in each partition.
    partition_powers: Vector = stored("partition_powers")
    # A work spectrum, which holds Y, then E, then E / S.
    real: Vector = scratch()
    imag: Vector = scratch()
    # Σ |X|² P, and 1 / S.
    misalignments: Vector = scratch()
    precisions: Vector = scratch()

    @classmethod
    def create(cls, partition_count: int, bin_count: int, *, is_fast: bool) -> Self:
        return cls(
            is_fast=is_fast,
            path=PathEstimate.create(partition_count, bin_count),
            prior_variances=np.zeros(partition_count),
            partition_powers=np.zeros(partition_count),
            real=np.zeros(bin_count),
            imag=np.zeros(bin_count),
            misalignments=np.zeros(bin_count),
            precisions=np.zeros(bin_count),
        )

    def reset_variances(self, power_gain: float) -> None:
        """Set P to the prior of a decaying path. `power_gain` is microphone over far end."""
        decay_rate = _FAST_PRIOR_DECAY_RATE if self.is_fast else _SLOW_PRIOR_DECAY_RATE
        for m in range(len(self.prior_variances)):
            variance = _PRIOR_VARIANCE_FACTOR * power_gain * math.exp(-decay_rate * m)
            self.prior_variances[m], self.partition_powers[m] = variance, 0.0
            fill_vector(self.path.variances[m], variance)

    def predict_echo(self, far_end: FarEndSpectra) -> None:
        """Write Y to the work spectrum, and Σ |X|² P to `misalignments`."""
        misalignments = self.misalignments
        fill_vector(self.real, 0.0)
        fill_vector(self.imag, 0.0)
        fill_vector(misalignments, 0.0)
        y_real, y_imag = self.real, self.imag
        for m in range(len(self.prior_variances)):
            x_real, x_imag = far_end.get_spectrum(m)
            w_real, w_imag = self.path.real[m], self.path.imag[m]
            variances = self.path.variances[m]
            for k in range(len(variances)):
                xr, xi, wr, wi = x_real[k], x_imag[k], w_real[k], w_imag[k]
                y_real[k] += xr * wr - xi * wi
                y_imag[k] += xr * wi + xi * wr
                misalignments[k] += variances[k] * (xr * xr + xi * xi)

    def normalize_error(self, error_powers: Vector) -> None:
        """Write 1 / S to `precisions`, and turn the E in the work spectrum into E / S."""
        factor = _FAST_ERROR_POWER_FACTOR if self.is_fast else _SLOW_ERROR_POWER_FACTOR
        misalignments, precisions = self.misalignments, self.precisions
        real, imag = self.real, self.imag
        last = len(precisions) - 1
        precisions[0], precisions[last] = misalignments[1], misalignments[last - 1]
        for k in range(last - 1):
            precisions[k + 1] = misalignments[k] + misalignments[k + 2]
        for k in range(len(precisions)):
            misalignment = misalignments[k] + _SPECTRAL_LEAKAGE * precisions[k]
            precisions[k] = 1.0 / (misalignment + factor * error_powers[k] + MIN_POWER)
            real[k] *= precisions[k]
            imag[k] *= precisions[k]

    def update_path(self, far_end: FarEndSpectra, error_powers: Vector) -> None:
        """Update W and P from the error spectrum E, which must be in the work spectrum."""
        self.normalize_error(error_powers)
        e_real, e_imag = self.real, self.imag
        precisions, retention = self.precisions, 1.0 - _VARIANCE_DECAY_RATE
        observed = retention * _OBSERVED_FRACTION
        process_noise = _FAST_PROCESS_NOISE if self.is_fast else _SLOW_PROCESS_NOISE
        for m in range(len(self.prior_variances)):
            x_real, x_imag = far_end.get_spectrum(m)
            w_real, w_imag = self.path.real[m], self.path.imag[m]
            variances, total_power = self.path.variances[m], 0.0
            shared_power = _PARTITION_NOISE_SHARE * self.partition_powers[m]
            shared_power += _PRIOR_NOISE_SHARE * self.prior_variances[m]
            for k in range(len(variances)):
                xr, xi, variance = x_real[k], x_imag[k], variances[k]
                wr = w_real[k] + variance * (xr * e_real[k] + xi * e_imag[k])
                wi = w_imag[k] + variance * (xr * e_imag[k] - xi * e_real[k])
                power = wr * wr + wi * wi
                share = variance * (xr * xr + xi * xi) * precisions[k]
                variance *= retention - observed * share
                w_real[k], w_imag[k] = wr, wi
                variances[k] = variance + process_noise * (power + shared_power)
                total_power += power
            self.partition_powers[m] = total_power / len(variances)
