"""The rates at which a signal and its spikes jump by each size.

A jump is a sample's distance from its forecast. Jumps are counted in logarithmic bins and in two
contexts: active if the previous sample was a large jump of the signal, and quiet otherwise.

In the quiet context a jump is labeled in hindsight: it is a spike if the signal returns at once.
The active context needs no labels. Spikes are independent of the signal, so they have the same rate
in both contexts, and any excess belongs to the signal: a QRS complex, a pitch pulse or a burst.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.vectors import scale_vector
from streamfit.runtime.layout import Layout, Vector, stored

# Bin b has the slot b mod `_SLOT_COUNT`, so sizes within a ratio of 2²⁴ never evict each other.
_BINS_PER_OCTAVE = 2.0
_SLOT_COUNT = 48
# Forgetting is applied once a period, which makes its cost negligible.
_DECAY_PERIOD_SAMPLES = 64

# The constants below are tuned on benchmarks/accuracy/despiking.py.
MEMORY_SAMPLES = 16_384
# A jump is large above this multiple of the median jump.
_LARGE_JUMP_RATIO = 3.4
# A jump within this many SDs of the forecast error is noise, in each context.
_QUIET_NOISE_LIMIT_SD = 3.5
_ACTIVE_NOISE_LIMIT_SD = 2.75
# The relative step of the median's stochastic approximation: at least the first constant, and
# after n samples c / (n + c), where c is the second.
_MEDIAN_STEP = 0.02
_INITIAL_MEDIAN_STEP = 8.0
# The lower bound of the median, relative to the forecast error's SD. From 0 it could not rise.
_MIN_MEDIAN_FRACTION = 0.01
# The smoothing kernel over the bins, from 2 below a size to 11 above it. It is skewed, because a
# signal that jumps by some size also jumps by smaller ones.
_KERNEL_DECAY_FACTOR = 0.9
_KERNEL = 0.05, 0.35, 1.0, *(_KERNEL_DECAY_FACTOR**k for k in range(11))
_KERNEL_CENTER = 2
# The weight of the other context's counts, in the estimate for the quiet and the active context.
_ACTIVE_POOLING_WEIGHT = 0.5
_QUIET_POOLING_WEIGHT = 0.066
# Active jumps count as signal above the expected number of spikes plus this many Poisson SDs.
_EXCESS_THRESHOLD_SD = 2.0
# They count in full for a candidate up to this multiple of the threshold. They do so for any
# candidate if this fraction of them are pulses.
_MAX_SMOOTH_EXCESS_RATIO = 3.0
_BURSTY_PULSE_FRACTION = 0.25
# The prior of the spikes in a bin: a count, and a rate per sample.
_SPIKE_PRIOR_COUNT = 0.5
_SPIKE_PRIOR_RATE = 7e-5
# The signal's count of jumps at the threshold: this prior, which falls as 1 / size², and one for
# each real change, which falls as 1 / size⁴.
_TAIL_PRIOR_COUNT = 0.65
# The probability of a pulse, per unit of the rate of pulses to levels that recur.
_LEVEL_PULSE_GAIN = 4.0
# A smooth signal returns to within a fraction f of its jump with a probability of this times f.
_RETURN_DENSITY = 3.0
# The bins on each side that count as spikes of a similar amplitude: two octaves.
_SIMILAR_RADIUS_BINS = 4
# Two equal jumps are a dropout with these prior odds, which halve after this many single spikes.
_DROPOUT_PRIOR_ODDS = 2.0
_DROPOUT_PRIOR_HALVING_COUNT = 3.0
# The cost of passing one of two spikes that are equal by chance, times their density's constant.
_COINCIDENCE_COST = 17.0
# Applied to `dropout_count` at each dropout and at each step.
_DROPOUT_FORGETTING_FACTOR = 0.9
_STEP_FORGETTING_FACTOR = 0.5
# Spikes are frequent above this count plus this rate.
_FREQUENT_SPIKE_COUNT = 10.0
_FREQUENT_SPIKE_RATE = 0.01


class JumpHistogram(Layout, schema_name="jump_histogram"):
    # The first large jump. Bins are relative to it, so that they do not depend on the units.
    unit: float = stored("unit")
    # The bin in each slot, and its counts: labeled in the quiet context, and all active jumps.
    bins: Vector = stored("bins")
    signal_counts: Vector = stored("signal_counts")
    spike_counts: Vector = stored("spike_counts")
    active_counts: Vector = stored("active_counts")
    # The number of samples in each context.
    quiet_exposure: float = stored("quiet_exposure")
    active_exposure: float = stored("active_exposure")
    samples_since_decay: int = stored("samples_since_decay")
    # The number of spikes that repeated the previous one, less those expected by chance.
    dropout_count: float = stored("dropout_count")
    # The number of runs of candidates that were signal: the weight of the errors' tail.
    change_count: float = stored("change_count")
    # The candidates that returned at once from a level that recurs.
    level_pulse_count: float = stored("level_pulse_count")
    # The large jumps in the active context, and those after which the signal returned at once.
    active_jump_count: float = stored("active_jump_count")
    active_pulse_count: float = stored("active_pulse_count")
    median_jump: float = stored("median_jump")
    # The context of the next sample.
    is_active: bool = stored("is_active")

    @classmethod
    def create(cls) -> Self:
        vectors = "bins", "signal_counts", "spike_counts", "active_counts"
        zeros = dict.fromkeys(vectors, np.zeros(_SLOT_COUNT))
        return cls(quiet_exposure=1.0, active_exposure=1.0, **zeros)

    def compute_bin(self, size: float) -> int:
        return math.floor(_BINS_PER_OCTAVE * (math.log2(size) - math.log2(self.unit)) + 0.5)

    def record_signal(self, size: float, error_sd: float) -> None:
        """Count a sample of the signal. Only a jump above the noise enters a bin."""
        is_large = size > _LARGE_JUMP_RATIO * self.median_jump
        limit_sd = _ACTIVE_NOISE_LIMIT_SD if self.is_active else _QUIET_NOISE_LIMIT_SD
        is_counted = is_large & (size >= limit_sd * error_sd)
        self.record_jump(size if is_counted else 0.0, False)
        self.is_active = is_large
        sample_count = self.quiet_exposure + self.active_exposure
        step = max(_MEDIAN_STEP, _INITIAL_MEDIAN_STEP / (sample_count + _INITIAL_MEDIAN_STEP))
        median = self.median_jump * (1.0 + math.copysign(step, size - self.median_jump))
        self.median_jump = max(median, _MIN_MEDIAN_FRACTION * error_sd)

    def record_jump(self, size: float, is_spike: bool) -> None:
        """Count a sample in the current context, and set the context of the next one."""
        self.active_exposure += self.is_active
        self.quiet_exposure += not self.is_active
        self.samples_since_decay += 1
        if self.samples_since_decay >= _DECAY_PERIOD_SAMPLES:
            self.decay_counts()
        if size > 0.0:
            self.increment_bin(size, is_spike)
        self.is_active = not is_spike

    def increment_bin(self, size: float, is_spike: bool) -> None:
        self.unit = self.unit if self.unit > 0.0 else size
        index = self.compute_bin(size)
        slot = index % _SLOT_COUNT
        if self.bins[slot] != index:
            self.bins[slot], self.active_counts[slot] = index, 0.0
            self.signal_counts[slot], self.spike_counts[slot] = 0.0, 0.0
        if self.is_active:
            self.active_counts[slot] += 1.0
            self.active_jump_count += 1.0
            self.active_pulse_count += is_spike
        elif is_spike:
            self.spike_counts[slot] += 1.0
        else:
            self.signal_counts[slot] += 1.0

    def decay_counts(self) -> None:
        factor = 1.0 - _DECAY_PERIOD_SAMPLES / MEMORY_SAMPLES
        scale_vector(self.signal_counts, factor, _SLOT_COUNT)
        scale_vector(self.spike_counts, factor, _SLOT_COUNT)
        scale_vector(self.active_counts, factor, _SLOT_COUNT)
        self.change_count *= factor
        self.level_pulse_count *= factor
        self.active_jump_count *= factor
        self.active_pulse_count *= factor
        self.quiet_exposure *= factor
        self.active_exposure *= factor
        self.samples_since_decay = 0

    def count_spikes(self, size: float, radius: int) -> float:
        """Return the spikes within `radius` bins of `size`, under a triangular kernel."""
        if not (self.unit > 0.0 and size > 0.0):
            return 0.0
        center, total = self.compute_bin(size), 0.0
        for index in range(center - radius, center + radius + 1):
            if self.bins[index % _SLOT_COUNT] == index:
                weight = 1.0 - abs(index - center) / (radius + 1)
                total += weight * self.spike_counts[index % _SLOT_COUNT]
        return total

    def count_signal_jumps(self, size: float, is_active: bool, active_weight: float) -> float:
        """Return the smoothed count of the signal's jumps near `size`, with both contexts pooled.

        The jump with the largest weight is left out, so that only what recurs counts.
        `active_weight` scales the jumps of the active context, which have no label.
        """
        if not (self.unit > 0.0 and size > 0.0):
            return 0.0
        first_bin = self.compute_bin(size) - _KERNEL_CENTER
        quiet, active, spikes, max_weight = 0.0, 0.0, 0.0, 0.0
        for k in range(len(_KERNEL)):
            slot = (first_bin + k) % _SLOT_COUNT
            if self.bins[slot] == first_bin + k:
                quiet += _KERNEL[k] * self.signal_counts[slot]
                active += _KERNEL[k] * self.active_counts[slot]
                spikes += _KERNEL[k] * self.spike_counts[slot]
                one_jump = min(self.active_counts[slot], 1.0)
                if not is_active:
                    one_jump = min(
                        self.signal_counts[slot] + _ACTIVE_POOLING_WEIGHT * one_jump, 1.0
                    )
                max_weight = max(max_weight, _KERNEL[k] * one_jump)
        expected = (spikes + _SPIKE_PRIOR_COUNT) * self.active_exposure / self.quiet_exposure
        excess = max(active - expected - _EXCESS_THRESHOLD_SD * math.sqrt(expected), 0.0)
        return max(self.pool_contexts(quiet, active_weight * excess, is_active) - max_weight, 0.0)

    def pool_contexts(self, quiet: float, active: float, is_active: bool) -> float:
        if is_active:
            return active + _QUIET_POOLING_WEIGHT * quiet
        return quiet + _ACTIVE_POOLING_WEIGHT * active

    def compute_signal_odds(self, size: float, is_active: bool, limit: float) -> float:
        """Return the rate of the signal's jumps of this size, divided by the rate of spikes.

        The signal's prior is a power law in the size over `limit`, the threshold. It covers the
        jumps of a signal that is growing.
        """
        inverse_square = 1.0 / max((size / limit) ** 2, 1.0)
        prior_count = (_TAIL_PRIOR_COUNT + self.change_count * inverse_square) * inverse_square
        spike_count = self.count_spikes(size, 1)
        # Without spikes of this size, even an unusually abrupt jump is more likely to be signal.
        weight = max(self.compute_abruptness_weight(inverse_square), 1.0 / max(spike_count, 1.0))
        exposure = self.pool_contexts(self.quiet_exposure, self.active_exposure, is_active)
        signal_rate = (self.count_signal_jumps(size, is_active, weight) + prior_count) / exposure
        spike_rate = (spike_count + _SPIKE_PRIOR_COUNT) / self.quiet_exposure
        return signal_rate / (spike_rate + _SPIKE_PRIOR_RATE)

    def compute_abruptness_weight(self, inverse_square: float) -> float:
        """Return how typical a jump is of the active context, given (threshold / size)².

        A smooth signal builds up to its large jumps, so the threshold has grown with them. A
        bursty one, whose jumps are often pulses, can make them from rest.
        """
        pulse_fraction = self.active_pulse_count / (self.active_jump_count + 1.0)
        smooth_weight = _MAX_SMOOTH_EXCESS_RATIO**2 * inverse_square
        return min(max(smooth_weight, (pulse_fraction / _BURSTY_PULSE_FRACTION) ** 2), 1.0)

    def compute_return_probability(self, return_fraction: float) -> float:
        """Return the probability that the signal returns to this fraction of a jump at once.

        A smooth signal is near its forecast before and after a jump only by chance. A bursty or a
        quantized one has such pulses, at a rate known from the active context or from its levels.
        """
        chance = min(_RETURN_DENSITY * return_fraction, 1.0)
        if self.is_active:
            likelihood = max(chance, self.active_pulse_count / (self.active_jump_count + 1.0))
        else:
            likelihood = chance * chance
        level_pulse_rate = self.level_pulse_count / self.quiet_exposure
        return max(likelihood, _LEVEL_PULSE_GAIN * level_pulse_rate)

    def is_likely_step(self, amplitude: float, difference: float, spread: float) -> bool:
        """Return whether two jumps of `amplitude` that differ by `difference` are a step.

        The alternatives are a dropout, and two independent spikes. A first such pair is a dropout,
        unless the signal's spikes of that amplitude have all been single samples.
        """
        single_count = self.count_spikes(amplitude, _SIMILAR_RADIUS_BINS)
        prior_odds = _DROPOUT_PRIOR_ODDS / (1.0 + single_count / _DROPOUT_PRIOR_HALVING_COUNT)
        pair_count = self.count_spikes(amplitude, 1) ** 2 / self.quiet_exposure
        coincidence_odds = _COINCIDENCE_COST * pair_count * spread / amplitude
        step_likelihood = math.exp(-((difference / spread) ** 2))
        return (1.0 - self.dropout_count - prior_odds) * step_likelihood > coincidence_odds

    def record_repeat(self, amplitude: float, is_spike: bool) -> None:
        """Count the outcome of a jump that repeated the previous one."""
        if is_spike:
            pair_count = (
                self.count_spikes(amplitude, _SIMILAR_RADIUS_BINS) ** 2 / self.quiet_exposure
            )
            self.dropout_count *= _DROPOUT_FORGETTING_FACTOR
            self.dropout_count += 1.0 / (1.0 + pair_count)
        else:
            self.dropout_count *= _STEP_FORGETTING_FACTOR

    def has_seen_spikes(self, size: float) -> bool:
        return self.count_spikes(size, _SIMILAR_RADIUS_BINS) > 1.0

    def has_frequent_spikes(self, size: float) -> bool:
        """Return whether three consecutive spikes are as likely as an irregular real change."""
        min_count = _FREQUENT_SPIKE_COUNT + _FREQUENT_SPIKE_RATE * self.quiet_exposure
        return self.count_spikes(size, _SIMILAR_RADIUS_BINS) > min_count
