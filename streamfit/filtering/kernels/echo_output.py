"""The stages that keep the echo canceller's output from exceeding the microphone's level."""

import math

from streamfit.filtering.kernels.scalars import MIN_POWER, clip_value
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import dot, scale_vector
from streamfit.runtime.layout import Layout, Vector, stored

# Derived: the bound of 1 dB is an energy ratio of 1.26. A sustained excess may take this part,
_MAX_SUSTAINED_EXCESS = 0.05
# and the excess at the start of a second this many blocks' energy, of that second's 100 blocks.
_MAX_TRANSIENT_EXCESS_BLOCKS = 8.0
# The shortest end of a block whose level is measured, as a fraction of the block.
_MIN_SUFFIX_FRACTION = 0.025
# The rate per block of the averages. Tuned on benchmarks/accuracy/echo.py, like the next.
_AVERAGING_RATE = 0.04
# An estimate's average energy is capped at this multiple of the microphone's, to recover quickly.
_MAX_ESTIMATE_RATIO = 30.0
# The estimate is subtracted in full while its least-squares gain is above this.
_FULL_GAIN_THRESHOLD = 0.6


class EchoFit(Layout, schema_name="echo_fit"):
    """Average block energies of the microphone d and an echo estimate y."""

    microphone_energy: float = stored("microphone_energy")
    cross_energy: float = stored("cross_energy")
    estimate_energy: float = stored("estimate_energy")

    def clear_energies(self) -> None:
        self.microphone_energy = self.cross_energy = self.estimate_energy = 0.0

    def update_energies(self, microphone: Vector, estimate: Vector, rate: float) -> None:
        length = len(microphone)
        energy = dot(microphone, microphone, length)
        self.microphone_energy = update_average(self.microphone_energy, energy, rate)
        energy = dot(microphone, estimate, length)
        self.cross_energy = update_average(self.cross_energy, energy, rate)
        energy = dot(estimate, estimate, length)
        self.estimate_energy = update_average(self.estimate_energy, energy, rate)
        max_energy = _MAX_ESTIMATE_RATIO * self.microphone_energy
        if self.estimate_energy > max_energy:
            self.cross_energy *= max_energy / self.estimate_energy
            self.estimate_energy = max_energy

    def compute_gain(self) -> float:
        """Return the g that minimizes the energy of d − g y. Double talk leaves it near 1."""
        return self.cross_energy / (self.estimate_energy + MIN_POWER)

    def compute_residual_ratio(self) -> float:
        """Return the energy of d − y over that of d."""
        removed_energy = 2.0 * self.cross_energy - self.estimate_energy
        return 1.0 - removed_energy / (self.microphone_energy + MIN_POWER)


class Fader(Layout, schema_name="echo_fader"):
    """Fades out an echo estimate that no longer fits the microphone."""

    fit: EchoFit = stored("fit")
    gain: float = stored("gain")

    def fade_estimate(self, microphone: Vector, estimate: Vector) -> None:
        self.fit.update_energies(microphone, estimate, _AVERAGING_RATE)
        gain = clip_value(self.fit.compute_gain() / _FULL_GAIN_THRESHOLD, 0.0, 1.0)
        gain_step = (gain - self.gain) / len(estimate)
        for i in range(len(estimate)):
            estimate[i] *= self.gain + gain_step * (i + 1)
        self.gain = gain


class Limiter(Layout, schema_name="echo_limiter"):
    """Scales down an echo estimate whose subtraction would add energy to a block.

    In double talk, a correct output can exceed the microphone for a block, where echo and speech
    cancel by chance. Blocks that removed energy therefore leave a bounded credit for such blocks.
    """

    credit: float = stored("credit")

    def limit_estimate(self, microphone: Vector, estimate: Vector) -> None:
        self.clear_quiet_suffix(microphone, estimate)
        self.limit_block_energy(microphone, estimate)

    def clear_quiet_suffix(self, microphone: Vector, estimate: Vector) -> None:
        """Zero the estimate from where the microphone falls far below it, as when it is muted."""
        length = len(estimate)
        microphone_energy = excess = 0.0
        start, min_count = length, _MIN_SUFFIX_FRACTION * length
        for count in range(1, length + 1):
            sample, echo = microphone[length - count], estimate[length - count]
            microphone_energy += sample * sample
            excess += echo * (echo - 2.0 * sample)
            overrun = excess * count - _MAX_TRANSIENT_EXCESS_BLOCKS * microphone_energy * length
            if overrun > 0.0 and (count >= min_count or microphone_energy == 0.0):
                start = length - count
        for i in range(start, length):
            estimate[i] = 0.0

    def limit_block_energy(self, microphone: Vector, estimate: Vector) -> None:
        """Scale y by the largest g ≤ 1 with |d − g y|² − |d|² ≤ the allowed excess."""
        length = len(estimate)
        energy = dot(microphone, microphone, length)
        cross, estimate_energy = dot(microphone, estimate, length), dot(estimate, estimate, length)
        allowed = min(self.credit, _MAX_TRANSIENT_EXCESS_BLOCKS * energy)
        allowed += _MAX_SUSTAINED_EXCESS * energy
        excess = estimate_energy - 2.0 * cross
        if excess > allowed:
            ratio = cross / estimate_energy
            scale_vector(estimate, ratio + math.sqrt(ratio**2 + allowed / estimate_energy), length)
        self.credit = max(allowed - excess, 0.0)
