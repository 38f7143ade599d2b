"""The polynomials, roots and responses of a linear plant model, and its export."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import signal

from streamfit.base.conversion import Array, as_signal
from streamfit.identification.dynamic import DynamicModel
from streamfit.identification.signals import get_given_order
from streamfit.identification.terms import list_terms
from streamfit.identification.transfer import Complex, Polynomials, build_polynomials
from streamfit.identification.uncertainty import Band, create_band
from streamfit.validation import check_integer, check_positive

MAX_RESPONSE_SAMPLES = 1_000_000
# The step of the finite differences of the delta method, in standard errors.
_DIFFERENCE_STEP_SD = 1e-3
# A default step response lasts this many time constants of the slowest pole, within two bounds.
_SETTLING_TIME_CONSTANTS = 6.0
_MIN_DEFAULT_SAMPLES = 20
_MAX_DEFAULT_SAMPLES = 10_000
_DEFAULT_FREQUENCY_COUNT = 512


class Bode(NamedTuple):
    """A frequency response, as the ratio of amplitudes and the phase in degrees."""

    frequencies: Array
    magnitude: Band
    phase: Band


class LinearModel(DynamicModel):
    """A model A y = Σ (B / F) u + (C / D) e with a constant. Polynomials are in powers of 1/q."""

    def _get_polynomials(self) -> Polynomials:
        self._require_training()
        runner = self._runner
        weights = [runner.get_weights(i) for i in range(runner.specification.output_count)]
        return build_polynomials(runner.specification, weights)

    def _get_polynomial_array(self, letter: str) -> Array:
        """Return a polynomial as a vector, or several with an axis for outputs and for signals."""
        array: Array = getattr(self._get_polynomials(), letter)
        if letter in "CD":
            return array[0, 0] if len(array) == 1 else array[:, 0]
        return array.ravel() if len(array) == 1 and array.shape[1] <= 1 else array

    @property
    def A(self) -> Array:
        """`[1, a1, ..., a_na]` as in MATLAB. With several outputs, `A[i, j]` is a polynomial."""
        return self._get_polynomial_array("A")

    @property
    def B(self) -> Array:
        """`nk` zeros and then `b1, ..., b_nb`. With more signals, `B[output, input]` is one."""
        return self._get_polynomial_array("B")

    @property
    def C(self) -> Array:
        """The numerator of the noise model. With several outputs, `C[output]` is a polynomial."""
        return self._get_polynomial_array("C")

    @property
    def D(self) -> Array:
        """The denominator of the noise model, shaped like `C`."""
        return self._get_polynomial_array("D")

    @property
    def F(self) -> Array:
        """The denominator of each input's response, shaped like `B`."""
        return self._get_polynomial_array("F")

    @property
    def poles(self) -> Complex:
        """The roots of A and F, slowest first. Those that a delay adds at 0 are left out."""
        return self._get_polynomials().compute_poles()

    def compute_continuous_poles(self, dt: float = 1.0) -> Complex:
        """Return log(`poles`) / `dt`. A real pole s has the time constant −1 / s."""
        poles = self.poles
        return np.asarray(np.log(poles[poles != 0.0]) / check_positive("dt", dt))

    @property
    def zeros(self) -> Any:
        """The roots of B. With more signals, `zeros[output][input]` has those of that path."""
        zeros = self._get_polynomials().compute_zeros()
        if len(zeros) == 1 and len(zeros[0]) <= 1:
            return zeros[0][0] if zeros[0] else np.empty(0, complex)
        return zeros

    @property
    def gain(self) -> Any:
        """The steady-state gain: a number, or an array of outputs by inputs.

        It is NaN for an input that has been constant.
        """
        gain = self._get_polynomials().compute_gain()
        inputs = get_given_order(self._signals.inputs)
        gain[:, np.isin(inputs, self._runner.list_constant_inputs())] = math.nan
        return gain.item() if gain.size == 1 else gain

    @property
    def is_stable(self) -> bool:
        """Whether every pole is inside the unit circle."""
        return bool((np.abs(self.poles) < 1.0).all())

    def to_dlti(self, dt: float = 1.0) -> signal.dlti:
        """The model for `scipy.signal`, with `dt` between samples and without its constant.

        It is a transfer function for one input and one output, and otherwise a state-space
        system. With no input, it is the response to the noise.
        """
        return self._get_polynomials().build_dlti(check_positive("dt", dt))

    def to_control(self, dt: float = 1.0) -> Any:
        """The same system as `to_dlti`, for python-control, with the names of its signals."""
        try:
            import control
        except ImportError:
            raise ImportError('to_control needs: pip install "streamfit[control]"') from None
        system = self.to_dlti(dt)
        # python-control reserves the dot, for the name of a signal within a named system.
        inputs, outputs = (
            [str(name).replace(".", "_") for name in names] for names in (self.inputs, self.outputs)
        )
        options = {"inputs": inputs or len(outputs), "outputs": outputs, "dt": dt}
        if isinstance(system, signal.TransferFunction):
            return control.tf(system.num, system.den, **options)
        return control.ss(system.A, system.B, system.C, system.D, **options)

    def _count_settling_samples(self) -> int:
        polynomials = self._get_polynomials().select_paths()
        radius = np.abs(polynomials.compute_poles()).max(initial=1e-3)
        time_constant = 1.0 / (abs(math.log(radius or 1e-3)) or 1e-9)
        count = polynomials.B.shape[2] + _SETTLING_TIME_CONSTANTS * time_constant
        return int(np.clip(count, _MIN_DEFAULT_SAMPLES, _MAX_DEFAULT_SAMPLES))

    def compute_step_response(self, sample_count: int | None = None, level: float = 0.95) -> Band:
        """Return the response to a unit step at sample 0, with a confidence band.

        By default it runs until it has settled. With more signals its shape is (samples, outputs,
        inputs). The band is infinite where `standard_errors` are.
        """
        count = self._count_settling_samples() if sample_count is None else sample_count
        count = check_integer("sample_count", count, 1, MAX_RESPONSE_SAMPLES)
        value, deviations = self._differentiate_response(
            lambda paths: paths.compute_step_response(count)
        )
        return create_band(value, np.linalg.norm(deviations, axis=0), level)

    def compute_bode(self, frequencies: Any = None, dt: float = 1.0, level: float = 0.95) -> Bode:
        """Return the frequency response with confidence bands, shaped like a step response.

        `frequencies` are in cycles per unit of `dt`, and by default cover all of the dynamics.
        """
        dt = check_positive("dt", dt)
        if frequencies is None:
            lowest = 0.1 / self._count_settling_samples()
            frequencies = np.geomspace(lowest, 0.5, _DEFAULT_FREQUENCY_COUNT) / dt
        frequencies = as_signal(frequencies, "frequencies")
        value, deviations = self._differentiate_response(
            lambda paths: paths.compute_frequency_response(frequencies * dt)
        )
        with np.errstate(all="ignore"):
            # The logarithm of the response has the log magnitude and the phase as its two parts.
            ratios = deviations / value
            sds = [np.linalg.norm(part, axis=0) for part in (ratios.real, ratios.imag)]
            log_sd, phase_sd = (np.where(np.isnan(sd), math.inf, sd) for sd in sds)
            magnitude = create_band(np.log(np.abs(value)), log_sd, level)
            magnitude = Band(*map(np.exp, magnitude))
        phase = np.degrees(np.unwrap(np.angle(value), axis=0))
        return Bode(frequencies, magnitude, create_band(phase, np.degrees(phase_sd), level))

    def _differentiate_response(self, compute: Callable[[Polynomials], Any]) -> tuple[Any, Any]:
        """Return a response, and its change along each principal axis of the covariance."""
        value, runner = compute(self._get_polynomials().select_paths()), self._runner
        specification, deviations = runner.specification, []
        weights = [runner.get_weights(i) for i in range(specification.output_count)]
        for output, nominal in enumerate(weights):
            if (covariance := runner.compute_covariance(output)) is None:
                deviations = [value * 0.0 + math.inf]
                break
            sds = np.sqrt(np.diag(covariance)) + (np.diag(covariance) == 0.0)
            variances, axes = np.linalg.eigh(covariance / np.outer(sds, sds))
            for axis in (sds[:, None] * axes * np.sqrt(variances.clip(0.0))).T:
                steps = zip(
                    list_terms(specification, output), _DIFFERENCE_STEP_SD * axis, strict=True
                )
                shifted = {term: nominal[term] + step for term, step in steps}
                changed = [*weights[:output], shifted, *weights[output + 1 :]]
                response = compute(build_polynomials(specification, changed).select_paths())
                deviations.append((response - value) / _DIFFERENCE_STEP_SD)
        if value.shape[1:] == (1, 1):
            return value[:, 0, 0], np.array(deviations)[:, :, 0, 0]
        return value, np.array(deviations)

    def _is_known_stable(self) -> bool:
        return self.is_stable

    def _compute_steady_state(self, u: Array) -> Array:
        if not self.is_stable:
            return super()._compute_steady_state(u)
        runner, polynomials = self._runner, self._get_polynomials()
        inputs, outputs = (get_given_order(side) for side in self._signals)
        intercepts = [runner.get_weights(output)[()] for output in outputs]
        levels = np.linalg.solve(polynomials.A.sum(axis=2), intercepts)
        return np.asarray((levels + polynomials.compute_gain() @ u[inputs])[np.argsort(outputs)])
