"""Real FFTs inside kernels. This is the only module that uses rocket-fft."""

from typing import Self

import numpy as np
import rocket_fft  # noqa: F401  It makes numpy.fft callable from compiled code.

from streamfit.runtime.layout import Layout, Matrix, Vector, scratch


class RealTransform(Layout, schema_name="real_transform"):
    """A workspace that transforms several rows of an even length N in one call, with SIMD.

    Outside the workspace a spectrum is two arrays, of its N/2 + 1 real and imaginary parts. Loops
    over those vectorize without shuffles.
    """

    frames: Matrix = scratch()
    # Real and imaginary parts alternate.
    spectra: Matrix = scratch()

    @classmethod
    def create(cls, row_count: int, length: int) -> Self:
        return cls(frames=np.zeros((row_count, length)), spectra=np.zeros((row_count, length + 2)))

    def transform_frames(self, row_count: int) -> None:
        """Transform the first `row_count` frames into the spectra."""
        np.fft.rfft(self.frames[:row_count], out=self.spectra[:row_count].view(np.complex128))

    def invert_spectra(self, row_count: int) -> None:
        """Transform the first `row_count` spectra into the frames."""
        np.fft.irfft(self.spectra[:row_count].view(np.complex128), out=self.frames[:row_count])

    def read_spectrum(self, row: int, real: Vector, imag: Vector) -> None:
        source = self.spectra[row]
        for k in range(len(real)):
            real[k], imag[k] = source[2 * k], source[2 * k + 1]

    def write_spectrum(self, row: int, real: Vector, imag: Vector) -> None:
        target = self.spectra[row]
        for k in range(len(real)):
            target[2 * k], target[2 * k + 1] = real[k], imag[k]

    def get_bin(self, row: int, k: int) -> complex:
        return complex(self.spectra[row, 2 * k], self.spectra[row, 2 * k + 1])

    def set_bin(self, row: int, k: int, value: complex) -> None:
        self.spectra[row, 2 * k], self.spectra[row, 2 * k + 1] = value.real, value.imag
