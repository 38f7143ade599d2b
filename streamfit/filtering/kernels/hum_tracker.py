"""A Kalman phase-locked loop on the harmonics of one nominal mains frequency.

The model of the differenced signal is Σₖ Re(aₖ exp(ikθ)). Differencing removes any offset. The
residual is demodulated at each harmonic in Hann frames with 50% overlap, and each frame updates
the phase θ, the frequency and the amplitudes aₖ. A frame's noise variance comes from its own
residual, so pauses in speech and the intervals between heartbeats determine the estimate.

Constants are tuned on benchmarks/accuracy/hum.py unless stated. Rates and variances are per hop.
"""

import cmath
import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.hum_kalman import MIN_FLOOR_RATIO, Harmonic, PhaseLoop
from streamfit.filtering.kernels.scalars import compute_power
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# Derived: a Hann frame of four periods has zeros at the other harmonics and midway between them.
_HOP_PERIODS = 2
# The rate of a low harmonic's mean rotation between frames, and the magnitude from which that mean
# steers the frequency while no hum is detected.
_ROTATION_RATE = 0.1
_MIN_ROTATION_COHERENCE = 0.85
# Below that, the frequency decays toward the nominal one at this rate.
_UNLOCKED_DECAY_RATE = 0.01
# An amplitude restarts if its power is this many times the signal's in two successive frames.
_RESTART_POWER_RATIO = 30.0
# A harmonic counts for the phase by how far |a|² exceeds this many times its variance.
_SIGNIFICANCE_RATIO = 2.0
# A harmonic is detected above this CUSUM.
_CUSUM_THRESHOLD = 10.0
# The window's distant sidelobes: a line this far below the signal's power is no evidence of hum.
_SIDELOBE_POWER_RATIO = 2e-8
# Once hum is detected, a harmonic's gain reaches 1 at this CUSUM.
_FULL_GAIN_CUSUM = 3.0
# Hum needs one of the lowest harmonics, or several others: a lone tone at 1 kHz is signal.
_LOW_HARMONIC_COUNT = 3
_MIN_HIGH_HARMONIC_COUNT = 3

# The rows of `HumTracker.phasors`. Each is followed by the row of its imaginary parts.
_OSCILLATOR, _ROTATION, _MODEL, _OUTPUT = range(0, 8, 2)
_CLOSING_FRAME, _OPENING_FRAME, _MEAN_ROTATION = range(8, 14, 2)


class HumTracker(Layout, schema_name="hum_tracker"):
    loop: PhaseLoop = stored("loop")
    harmonics: list[Harmonic] = stored("harmonics")
    # The harmonics below the Nyquist frequency. `harmonics` can be longer.
    harmonic_count: int = stored(
        "harmonic_count", valid=lambda self: range(len(self.harmonics) + 1), from_options=True
    )
    phasors: Matrix = stored("phasors")
    # The rising half of the Hann window, in its first `hop_length` entries.
    window: Vector = stored("window", from_options=True)
    hop_length: int = stored(
        "hop_length", valid=lambda self: range(1, len(self.window) + 1), from_options=True
    )
    position: int = stored("position", valid=lambda self: range(self.hop_length))
    # The energy of the differenced signal in this hop.
    hop_energy: float = stored("hop_energy")
    # How many of the next frames contain a missing sample.
    incomplete_frame_count: int = stored("incomplete_frame_count")
    # The sum of the harmonics' CUSUMs while hum is detected, and otherwise 0.
    detection_score: float = stored("detection_score")

    @classmethod
    def create(cls, period: float, harmonic_count: int, max_period: float, capacity: int) -> Self:
        """Periods are in samples. Trackers with one `max_period` and `capacity` have one size."""
        hop_length = round(_HOP_PERIODS * period)
        times = (np.arange(round(_HOP_PERIODS * max_period)) + 0.5) / hop_length
        self = cls(
            loop=PhaseLoop(nominal_advance=math.tau * hop_length / period),
            harmonics=[Harmonic()] * capacity,
            harmonic_count=harmonic_count,
            phasors=np.zeros((_MEAN_ROTATION + 2, capacity)),
            window=np.sin(0.5 * math.pi * times) ** 2,
            hop_length=hop_length,
            incomplete_frame_count=1,
        )
        self.loop.set_deviation(0.0)
        self.loop.reset_variances()
        self.start_hop()
        return self

    @property
    def cycles_per_sample(self) -> float:
        return float(self.loop.advance) / self.hop_length / math.tau

    @property
    def amplitudes(self) -> Vector:
        """The peak amplitude that is subtracted at each harmonic."""
        amplitudes: Vector = np.hypot(*self.phasors[_OUTPUT : _OUTPUT + 2, : self.harmonic_count])
        return amplitudes

    def get_phasor(self, row: int, k: int) -> complex:
        return complex(self.phasors[row, k], self.phasors[row + 1, k])

    def set_phasor(self, row: int, k: int, value: complex) -> None:
        self.phasors[row, k], self.phasors[row + 1, k] = value.real, value.imag

    def process_sample(self, difference: float) -> float:
        """Return the hum in this sample, as predicted from earlier ones. NaN is missing."""
        model, hum = self.synthesize_hum(_MODEL), self.synthesize_hum(_OUTPUT)
        residual = difference - model
        if math.isnan(residual):
            residual, self.incomplete_frame_count = 0.0, 2
        else:
            self.hop_energy += difference * difference
        # The factor makes a frame's sum equal to the amplitude's error.
        residual *= 2.0 / self.hop_length
        self.demodulate_sample(_OPENING_FRAME, residual * self.window[self.position])
        self.demodulate_sample(_CLOSING_FRAME, residual * (1.0 - self.window[self.position]))
        cosines, sines = self.phasors[_OSCILLATOR], self.phasors[_OSCILLATOR + 1]
        real, imag = self.phasors[_ROTATION], self.phasors[_ROTATION + 1]
        for k in range(self.harmonic_count):
            cosine, sine = cosines[k], sines[k]
            cosines[k] = cosine * real[k] - sine * imag[k]
            sines[k] = cosine * imag[k] + sine * real[k]
        self.position += 1
        if self.position >= self.hop_length:
            self.finish_hop()
        return hum

    def synthesize_hum(self, row: int) -> float:
        cosines, sines = self.phasors[_OSCILLATOR], self.phasors[_OSCILLATOR + 1]
        real, imag = self.phasors[row], self.phasors[row + 1]
        total = 0.0
        for k in range(self.harmonic_count):
            total += real[k] * cosines[k] - imag[k] * sines[k]
        return total

    def demodulate_sample(self, row: int, value: float) -> None:
        cosines, sines = self.phasors[_OSCILLATOR], self.phasors[_OSCILLATOR + 1]
        real, imag = self.phasors[row], self.phasors[row + 1]
        for k in range(self.harmonic_count):
            real[k] += value * cosines[k]
            imag[k] -= value * sines[k]

    def discard_excessive_model(self) -> None:
        """Restart all harmonics if the model is far stronger than the signal, as after a glitch."""
        model_power = 0.0
        for k in range(self.harmonic_count):
            model_power += 0.5 * compute_power(self.get_phasor(_MODEL, k))
        if model_power * self.hop_length > _RESTART_POWER_RATIO * self.hop_energy:
            self.incomplete_frame_count = 2
            for k in range(self.harmonic_count):
                self.set_phasor(_MODEL, k, 0j)
                self.harmonics[k].reset_estimate(0.0)

    def finish_hop(self) -> None:
        if self.incomplete_frame_count == 0:
            self.discard_excessive_model()
        if self.incomplete_frame_count > 0:
            self.incomplete_frame_count -= 1
            self.loop.update_phase(0.0, 0.0)
        else:
            self.update_rotations()
            score, information = self.measure_phase_error()
            self.update_amplitudes(self.loop.update_phase(score, information))
        self.update_detection()
        self.start_hop()

    def measure_phase_error(self) -> tuple[float, float]:
        """Update each harmonic's noise and CUSUM. Return the phase's score and information."""
        score = information = 0.0
        leakage = _SIDELOBE_POWER_RATIO * self.hop_energy / self.hop_length
        for k in range(self.harmonic_count):
            harmonic = self.harmonics[k]
            amplitude, innovation = self.get_phasor(_MODEL, k), self.get_phasor(_CLOSING_FRAME, k)
            power, signal_power = compute_power(amplitude), compute_power(amplitude + innovation)
            recent_power = signal_power + harmonic.last_signal_power
            harmonic.last_signal_power = signal_power
            model_power = max(power, MIN_FLOOR_RATIO * harmonic.noise_floor)
            if not (
                harmonic.variance > 0 and model_power < _RESTART_POWER_RATIO * recent_power / 2
            ):
                harmonic.variance = 0.0
                continue
            harmonic.update_noise(compute_power(innovation))
            harmonic.update_cusum(signal_power, compute_power(innovation), leakage)
            # Noise at an undetected high harmonic would hold the phase, with the weight k².
            is_eligible = k < _LOW_HARMONIC_COUNT or harmonic.cusum > _CUSUM_THRESHOLD
            if is_eligible and power > _SIGNIFICANCE_RATIO * harmonic.variance:
                significance = 1.0 - _SIGNIFICANCE_RATIO * harmonic.variance / power
                weight = 2.0 * significance / (harmonic.variance + harmonic.noise_variance)
                score += weight * (k + 1) * (innovation * amplitude.conjugate()).imag
                information += weight * (k + 1) ** 2 * power
        return score, information

    def update_amplitudes(self, phase_correction: float) -> None:
        for k in range(self.harmonic_count):
            harmonic = self.harmonics[k]
            amplitude, innovation = self.get_phasor(_MODEL, k), self.get_phasor(_CLOSING_FRAME, k)
            change = amplitude * complex(0.0, (k + 1) * phase_correction)
            if harmonic.variance > 0.0:
                gain = harmonic.update_variance(innovation - change, compute_power(amplitude))
            else:
                gain = 1.0
                harmonic.reset_estimate(harmonic.last_signal_power)
            step = gain * (innovation - change)
            self.set_phasor(_MODEL, k, amplitude + step)
            # The first half of the next frame was demodulated against the previous model.
            opening = self.get_phasor(_OPENING_FRAME, k)
            self.set_phasor(_OPENING_FRAME, k, opening - 0.5 * (step + change))

    def update_detection(self) -> None:
        total, count = 0.0, 0
        threshold = _FULL_GAIN_CUSUM if self.detection_score > 0.0 else _CUSUM_THRESHOLD
        for k in range(self.harmonic_count):
            total += self.harmonics[k].cusum
            if k < _LOW_HARMONIC_COUNT and self.harmonics[k].cusum > threshold:
                count += _MIN_HIGH_HARMONIC_COUNT
            count += self.harmonics[k].cusum > _CUSUM_THRESHOLD
        self.detection_score = total if count >= _MIN_HIGH_HARMONIC_COUNT else 0.0
        if self.detection_score == 0.0:
            self.acquire_frequency()

    def update_rotations(self) -> None:
        """Average each low harmonic's unit rotation between frames, less the nominal one."""
        for k in range(min(self.harmonic_count, _LOW_HARMONIC_COUNT)):
            frame = self.get_phasor(_MODEL, k) + self.get_phasor(_CLOSING_FRAME, k)
            angle = cmath.phase(frame) + (k + 1) * self.loop.phase
            last_angle, self.harmonics[k].last_angle = self.harmonics[k].last_angle, angle
            rotation = cmath.rect(1.0, angle - last_angle - (k + 1) * self.loop.nominal_advance)
            mean = self.get_phasor(_MEAN_ROTATION, k)
            self.set_phasor(_MEAN_ROTATION, k, mean + _ROTATION_RATE * (rotation - mean))

    def acquire_frequency(self) -> None:
        """Steer the loop by the most coherent rotation, which needs no phase lock."""
        deviation, max_coherence = 0.0, 0.0
        for k in range(min(self.harmonic_count, _LOW_HARMONIC_COUNT)):
            mean = self.get_phasor(_MEAN_ROTATION, k)
            if abs(mean) > max_coherence:
                deviation, max_coherence = cmath.phase(mean) / (k + 1), abs(mean)
        if max_coherence < _MIN_ROTATION_COHERENCE:
            deviation = (1.0 - _UNLOCKED_DECAY_RATE) * self.loop.get_deviation()
        self.loop.set_frequency(deviation)

    def start_hop(self) -> None:
        """Set the oscillators, and the output amplitudes gain · a / (1 − exp(−iω))."""
        self.position, self.hop_energy = 0, 0.0
        for k in range(self.harmonic_count):
            rotation = cmath.rect(1.0, (k + 1) * self.loop.advance / self.hop_length)
            self.set_phasor(_ROTATION, k, rotation)
            self.set_phasor(_OSCILLATOR, k, cmath.rect(1.0, (k + 1) * self.loop.phase))
            self.set_phasor(_CLOSING_FRAME, k, self.get_phasor(_OPENING_FRAME, k))
            self.set_phasor(_OPENING_FRAME, k, 0j)
            gain = min(self.harmonics[k].cusum / _FULL_GAIN_CUSUM, 1.0)
            amplitude = self.get_phasor(_MODEL, k) / (1.0 - rotation.conjugate())
            self.set_phasor(_OUTPUT, k, gain * amplitude)
