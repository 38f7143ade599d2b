"""The transfer functions of a linear model A y = Σ (B / F) u + (C / D) e."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import signal

from streamfit.base.conversion import Array
from streamfit.identification.signals import get_given_order
from streamfit.identification.terms import Specification, Term

# The maximum state dimension. Poles and state-space forms take cubic time and quadratic memory.
MAX_STATES = 4096

type Complex = NDArray[np.complex128]


class Polynomials(NamedTuple):
    """Coefficients by ascending powers of 1/q, with signals in the order that they were given."""

    # Shaped (outputs, outputs, powers).
    A: Array
    # Shaped (outputs, inputs, powers).
    B: Array
    F: Array
    # Shaped (outputs, 1, powers).
    C: Array
    D: Array

    def compute_poles(self) -> Complex:
        poles: list[Any] = [np.linalg.eigvals(_build_companion(self.A, self.A.shape[2] - 1))]
        poles += [np.roots(np.trim_zeros(f, "b")) for f in self.F.reshape(-1, self.F.shape[2])]
        return _sort_by_magnitude(np.concatenate(poles))

    def compute_zeros(self) -> list[list[Complex]]:
        A, B = self.A, self.B
        return [
            [_compute_path_zeros(A, B[:, j], i) for j in range(B.shape[1])] for i in range(len(A))
        ]

    def compute_gain(self) -> Array:
        numerator = self.B.sum(axis=2) / self.F.sum(axis=2)
        try:
            return np.linalg.solve(self.A.sum(axis=2), numerator)
        except np.linalg.LinAlgError:
            return np.copysign(math.inf, numerator)

    def select_paths(self) -> Polynomials:
        """Return the model itself, or without an input, one whose inputs are the innovations."""
        if self.B.size:
            return self
        identity = np.eye(len(self.A))[:, :, None]
        return self._replace(B=identity * self.C, F=np.tile(self.D, (1, len(self.A), 1)))

    def compute_frequency_response(self, frequencies: Array) -> Complex:
        """Return A⁻¹ B / F, shaped (frequencies, outputs, inputs), in cycles per sample."""
        unit_delay = np.exp(-2j * np.pi * frequencies)
        A, B, F = (np.polynomial.polynomial.polyval(unit_delay, p.T).T for p in self[:3])
        return np.asarray(np.linalg.solve(A, B / F))

    def compute_step_response(self, sample_count: int) -> Array:
        """Return the responses to a unit step at sample 0, shaped (samples, outputs, inputs)."""
        A, responses = self.A, np.zeros((sample_count, *self.B.shape[:2]))
        for i, j in np.ndindex(self.B.shape[:2]):
            responses[:, i, j] = signal.lfilter(self.B[i, j], self.F[i, j], np.ones(sample_count))
        if len(A) == 1:
            return np.asarray(signal.lfilter([1.0], A[0, 0], responses, axis=0))
        for k in range(sample_count):
            for lag in range(1, min(k + 1, A.shape[2])):
                responses[k] -= A[:, :, lag] @ responses[k - lag]
        return responses

    def merge_denominators(self) -> tuple[Array, Array]:
        """Return A and B of the same response, with each output's F multiplied into both."""
        if self.F.shape[2] == 1:
            return self.A, self.B
        A, B = [], []
        for a_row, b_row, f_row in zip(self.A, self.B, self.F, strict=True):
            A.append([functools.reduce(np.convolve, f_row, a) for a in a_row])
            B.append(
                [
                    functools.reduce(np.convolve, np.delete(f_row, j, 0), b)
                    for j, b in enumerate(b_row)
                ]
            )
        return np.array(A), np.array(B)

    def build_dlti(self, dt: float) -> signal.dlti:
        A, B = self.select_paths().merge_denominators()
        output_count = len(A)
        order = max(A.shape[2], B.shape[2], 2) - 1
        A, B = (np.pad(p, ((0, 0), (0, 0), (0, order + 1 - p.shape[2]))) for p in (A, B))
        if B.shape[:2] == (1, 1):
            numerator = np.trim_zeros(B[0, 0], "f") if B.any() else [0.0]
            # The constructor would drop coefficients below 1e-14, whatever the units.
            system = signal.dlti([1.0], A[0, 0], dt=dt)
            system.num = numerator
            return system
        feedthrough = B[:, :, 0]
        input_matrix = np.vstack(
            [B[:, :, d] - A[:, :, d] @ feedthrough for d in range(1, order + 1)]
        )
        return signal.dlti(
            _build_companion(A, order),
            input_matrix,
            np.eye(output_count, output_count * order),
            feedthrough,
            dt=dt,
        )


def build_polynomials(
    specification: Specification, weights: Sequence[dict[Term, float]]
) -> Polynomials:
    """Arrange the weights of each output, which are in the order of the state."""
    signals, nb, nk = specification.signals, specification.nb, specification.nk
    output_count = specification.output_count
    shapes = {
        "A": (output_count, specification.na + 1),
        "B": (len(nb), int(max(np.add(nb, nk), default=0))),
        "F": (len(nb), max(specification.nf or [0]) + 1),
        "C": (1, specification.nc + 1),
        "D": (1, specification.nd + 1),
    }
    arrays = {letter: np.zeros((output_count, *shape)) for letter, shape in shapes.items()}
    arrays["A"][:, :, 0] = np.eye(output_count)
    arrays["F"][:, :, 0] = arrays["C"][:, :, 0] = arrays["D"][:, :, 0] = 1.0
    for output, output_weights in enumerate(weights):
        for term in filter(None, output_weights):
            ((letter, source, lag),) = term
            arrays[letter][output, source, lag] += output_weights[term] * (
                1 if letter in "BC" else -1
            )
    inputs, outputs = get_given_order(signals.inputs), get_given_order(signals.outputs)
    columns = {"A": outputs, "B": inputs, "F": inputs, "C": [0], "D": [0]}
    return Polynomials(**{name: arrays[name][outputs][:, columns[name]] for name in arrays})


def _build_companion(A: Array, order: int) -> Array:
    """Return the state matrix of the observer canonical form."""
    output_count = len(A)
    if output_count * order > MAX_STATES:
        raise ValueError(
            f"the model has {output_count * order:,} states, and the maximum is {MAX_STATES:,}"
        )
    matrix = np.eye(output_count * order, k=output_count)
    if order:
        matrix[:, :output_count] = -A[:, :, 1:].transpose(2, 0, 1).reshape(-1, output_count)
    return matrix


def _compute_path_zeros(A: Array, column: Array, output: int) -> Complex:
    """Return the zeros from one input to `output`, by Cramer's rule.

    They are the roots of det A with that input's `column` of B in place of column `output`. The
    determinant is evaluated on the unit circle and interpolated by an inverse FFT.
    """
    column = np.trim_zeros(column, axis=1)
    if len(A) == 1 or not column.size:
        return _sort_by_magnitude(np.roots(column[0]))
    degree = (len(A) - 1) * (A.shape[2] - 1) + column.shape[1] - 1
    spectra = np.fft.fft(A, degree + 1, axis=2)
    spectra[:, output] = np.fft.fft(column, degree + 1, axis=1)
    determinant = np.fft.ifft(np.linalg.det(spectra.transpose(2, 0, 1))).real
    return _sort_by_magnitude(np.roots(determinant))


def _sort_by_magnitude(roots: NDArray[Any]) -> Complex:
    return roots[np.lexsort((-roots.imag, -np.abs(roots)))].astype(complex)
