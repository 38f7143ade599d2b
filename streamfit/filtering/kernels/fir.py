"""The default adaptive FIR filter: robust NLMS on whitened, decorrelated delay lines."""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.channel_mixer import ChannelMixer
from streamfit.filtering.kernels.filter_state import RealFilter
from streamfit.filtering.kernels.offsets import OffsetTracker
from streamfit.filtering.kernels.pre_emphasis import DEFAULT_PERIOD_SAMPLES, PreEmphasisFilter
from streamfit.filtering.kernels.prewhitening import WhitenedLine
from streamfit.filtering.kernels.tone_detection import PURE_TONE_TONALITY, ToneDetector
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import add_multiple, compute_sum, copy_into, dot, fill_vector
from streamfit.regression.kernels.misalignment import BLOCK_ROWS
from streamfit.regression.kernels.step_size_control import StepSizeController
from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.robust.quantization import QuantizationEstimator
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.runtime.state import (
    CHANGE,
    OUTLIER,
    are_all_present,
    get_skip_flags,
    is_present,
)

# Numerical guard: a decaying signal with less energy is about to underflow.
_MIN_ENERGY = 1e-200

# The constants below are tuned on benchmarks/accuracy/signals.py.
# Recomputing a whitened line costs as much as `taps` samples, so the period grows with `taps`,
# and exceeds it by at most the second constant.
_PERIOD_SAMPLES_PER_TAP = 8
_MAX_EXTRA_PERIOD_SAMPLES = 4096
_MAGNITUDE_MEMORY_SAMPLES = 256.0
# An error this many times the desired signal comes from a glitch in the reference or, if it lasts
# longer than the delay line, from weights that have diverged.
_DIVERGENCE_RATIO = 100.0
# Weights whose error exceeds this fraction of the desired signal have not converged. They are reset
# when the reference's energy reaches `_ONSET_ENERGY_RATIO` times its previous maximum.
_UNCONVERGED_ERROR_FRACTION = 0.7
_ONSET_ENERGY_RATIO = 100.0
# A residual echo can have up to this many times the tonality of the reference.
_MAX_TONALITY_RATIO = 4.0
# Above this step size the tone test is off: a tone does little harm to weights that have not
# converged, and their residual contains the room's resonances.
_MAX_TONE_TEST_STEP_SIZE = 0.02


class NLMSFilter(RealFilter, schema_name="nlms_filter"):
    """Robust NLMS that reads whitened delay lines in place."""

    controller: StepSizeController = stored("controller")
    lines: list[WhitenedLine] = stored("lines")
    mixer: ChannelMixer = stored("mixer")
    # Whether the weights have adapted in this period. Mixing would round frozen ones.
    has_adapted: bool = stored("has_adapted")
    quantization: QuantizationEstimator = stored("quantization")
    error_tones: ToneDetector = stored("error_tones")
    reference_tones: ToneDetector = stored("reference_tones")
    # Samples until the last imputed reference sample has left the lines.
    imputation_countdown: int = stored("imputation_countdown")
    # The mean absolute values of the pre-emphasized desired signal and of its error.
    desired_magnitude: float = stored("desired_magnitude")
    error_magnitude: float = stored("error_magnitude")
    warmup_count: int = stored("warmup_count", valid=lambda self: range(RECENT_ERROR_COUNT + 1))
    divergence_count: int = stored("divergence_count")

    @classmethod
    def create(cls, weights: Vector, channel_count: int, taps: int) -> Self:
        period = min(_PERIOD_SAMPLES_PER_TAP * taps, taps + _MAX_EXTRA_PERIOD_SAMPLES)
        max_period = max(DEFAULT_PERIOD_SAMPLES, period)
        return cls(
            pre_emphasis=PreEmphasisFilter.create(max_period),
            controller=StepSizeController.create(weights, has_level=False, span=taps),
            lines=[WhitenedLine.create(taps, max_period)] * channel_count,
            quantization=QuantizationEstimator(),
            error_tones=ToneDetector.create(),
            reference_tones=ToneDetector.create(),
            baseline=OffsetTracker(),
            mixer=ChannelMixer.create(channel_count),
            **cls.create_shared_fields(channel_count + 1, weights),
        )

    @staticmethod
    def is_consistent(state: NLMSFilter) -> bool:
        emphasis = state.pre_emphasis
        remaining_count = max(emphasis.period - emphasis.samples_in_period, 1)
        return all(
            WhitenedLine.can_push_samples(line, remaining_count, emphasis.max_period)
            for line in state.lines
        )

    @property
    def impulse_response(self) -> Vector:
        weights, matrix = self.controller.weights.reshape(len(self.lines), -1), self.mixer.matrix
        return np.concatenate(
            [matrix.T @ weights[: len(matrix)], weights[len(matrix) :]], axis=None
        )

    @property
    def noise_sd(self) -> float:
        return math.sqrt(self.controller.noise.variance) * self.pre_emphasis.compute_scale_ratio()

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        emphasis, channel_count = self.pre_emphasis, len(row) - 1
        if self.center_row(row, channel_count, weight):
            self.apply_shifts()
        emphasis.previous_desired -= self.shifts[channel_count]
        self.mixer.mix_values(self.centered)
        desired, energy = self.centered[channel_count], self.push_references(self.centered)
        self.has_adapted |= weight > 0.0
        if energy > _ONSET_ENERGY_RATIO * self.controller.power_tracker.max_energy and weight > 0.0:
            self.handle_onset()
        prediction, emphasized_prediction, projection = self.compute_outputs()
        spread, flags = math.inf, 0
        target = emphasis.filter_sample(desired, emphasis.previous_desired)
        if not are_all_present(row):
            flags = get_skip_flags(row)
        elif energy > _MIN_ENERGY and is_present(target):
            self.quantization.observe(row[channel_count])
            target -= emphasis.filter_sample(emphasis.offset, emphasis.offset)
            error = target - emphasized_prediction
            spread, flags = self.adapt_weights(target, error, projection, energy, weight)
        self.finish_row(out, row[channel_count], weight, (prediction, spread, flags))
        if emphasis.is_period_complete():
            self.start_period()

    def compute_holdout_prediction(self) -> float:
        weights, prediction = self.guard.holdout_weights, 0.0
        for channel in range(len(self.lines)):
            line = self.lines[channel]
            prediction += dot(weights[channel * line.taps :], line.raw[line.head :], line.taps)
        return prediction

    def copy_holdout_weights(self) -> None:
        copy_into(self.guard.holdout_weights, self.controller.weights, len(self.controller.weights))

    def apply_shifts(self) -> None:
        """Apply a change of the references' offsets to the samples in the lines."""
        output_change = 0.0
        self.mixer.mix_values(self.shifts)
        for channel in range(len(self.lines)):
            line = self.lines[channel]
            line.subtract_constant(self.shifts[channel], self.n_seen)
            weights = self.controller.weights[channel * line.taps :][: line.taps]
            output_change += self.shifts[channel] * compute_sum(weights)
        self.compensate_shift(len(self.lines), output_change)

    def push_references(self, row: Vector) -> float:
        """Shift one sample into each line, and return the lines' total energy."""
        energy = 0.0
        self.imputation_countdown -= self.imputation_countdown > 0
        for channel in range(len(self.lines)):
            line = self.lines[channel]
            line.push_sample(row[channel])
            self.imputation_countdown = (
                self.imputation_countdown if is_present(row[channel]) else line.taps + 1
            )
            energy += line.energy
        return energy

    def compute_outputs(self) -> tuple[float, float, float]:
        """Return wᵀu, wᵀx and gᵀx.

        u holds the raw lags, x the pre-emphasized lags, w the weights, and g their mean update
        direction.
        """
        prediction, emphasized_prediction, projection = 0.0, 0.0, 0.0
        for channel in range(len(self.lines)):
            line = self.lines[channel]
            weights = self.controller.weights[channel * line.taps :]
            direction = self.controller.mean_update_direction[channel * line.taps :]
            raw, emphasized = line.raw[line.head :], line.emphasized[line.head :]
            if line.pre_emphasis == 0.0:
                for j in range(line.taps):
                    prediction += weights[j] * raw[j]
                    projection += direction[j] * raw[j]
                emphasized_prediction = prediction
            else:
                for j in range(line.taps):
                    prediction += weights[j] * raw[j]
                    emphasized_prediction += weights[j] * emphasized[j]
                    projection += direction[j] * emphasized[j]
        return prediction, emphasized_prediction, projection

    def adapt_weights(
        self, target: float, error: float, projection: float, energy: float, weight: float
    ) -> tuple[float, int]:
        """Screen a sample and move the weights along R⁻¹x. Return the sample's spread and flags."""
        controller, lines, taps = self.controller, self.lines, self.lines[0].taps
        if self.warmup_count < RECENT_ERROR_COUNT:
            if weight > 0.0:
                self.add_warmup_sample(error, energy)
            return math.inf, 0
        if abs(error) > _DIVERGENCE_RATIO * max(abs(target), self.desired_magnitude) > 0.0:
            self.divergence_count += weight > 0.0
            if self.divergence_count > taps + RECENT_ERROR_COUNT:
                self.reset_weights()
            return math.inf, OUTLIER
        self.divergence_count -= self.divergence_count > 0
        extra_sd = 0.0
        if self.imputation_countdown > 0:
            for channel in range(len(lines)):
                channel_weights = controller.weights[channel * taps :]
                extra_sd += lines[channel].compute_imputation_sd(channel_weights)
        spread, flags = controller.screen_row(error, projection, energy, energy, weight, extra_sd)
        if weight == 0.0:
            return spread, flags
        for channel in range(len(lines)):
            line = lines[channel]
            controller.update_weights(channel * taps, line.whitened[line.head : line.head + taps])
        controller.power_tracker.observe(target - error, energy, controller.robust_weight)
        if taps > BLOCK_ROWS:
            self.update_tone_test(controller.robust_weight * error / spread)
        rate = controller.robust_weight / _MAGNITUDE_MEMORY_SAMPLES
        self.desired_magnitude = update_average(self.desired_magnitude, abs(target), rate)
        self.error_magnitude = update_average(self.error_magnitude, abs(error), rate)
        controller.noise.set_min_scale(0.0, self.desired_magnitude, self.quantization.get_step())
        return spread, flags | controller.finish_row(energy)

    def update_tone_test(self, error: float) -> None:
        """Estimate the error's tonality in excess of what the reference can explain.

        Misaligned weights leave only the reference's tones, so any others are near-end signal.
        """
        error_tones, reference, has_changed = self.error_tones, 0.0, self.last_flags & CHANGE
        for channel in range(len(self.lines)):
            reference += self.lines[channel].raw[self.lines[channel].head]
        self.reference_tones.push_sample(reference, False)
        if has_changed:
            error_tones.reset_correlations()
        if error_tones.push_sample(error, self.pre_emphasis.coefficient != 0.0) or has_changed:
            explained = _MAX_TONALITY_RATIO * self.reference_tones.compute_tonality()
            has_estimate = error_tones.has_estimate()
            measured = error_tones.compute_tonality() if has_estimate else PURE_TONE_TONALITY
            has_converged = self.controller.compute_step_size() < _MAX_TONE_TEST_STEP_SIZE
            self.controller.misalignment_test.unexplained_tone_fraction = (
                max(measured - explained, 0.0) if has_converged else 0.0
            )

    def add_warmup_sample(self, error: float, energy: float) -> None:
        """Estimate the scale of the errors before the first weight update."""
        controller = self.controller
        controller.change_detector.observe(error, 1.0, 1.0)
        controller.power_tracker.max_energy = max(controller.power_tracker.max_energy, energy)
        self.warmup_count += 1
        if self.warmup_count == RECENT_ERROR_COUNT:
            controller.noise.set_min_scale(0.0, 0.0, 0.0)
            self.desired_magnitude = self.error_magnitude = controller.remove_residual_offset()
            controller.start(self.error_magnitude, energy, self.lines[0].taps + RECENT_ERROR_COUNT)

    def handle_onset(self) -> None:
        """Reset weights that were fitted to noise while the reference was nearly silent."""
        is_unconverged = self.error_magnitude > _UNCONVERGED_ERROR_FRACTION * self.desired_magnitude
        if self.warmup_count == RECENT_ERROR_COUNT and is_unconverged:
            self.reset_weights()

    def reset_weights(self) -> None:
        fill_vector(self.controller.weights, 0.0)
        self.warmup_count, self.divergence_count, self.pre_emphasis.offset = 0, 0, 0.0

    def start_period(self) -> None:
        """Refit the whitening filters, and scale each channel to the power of the strongest."""
        lines, emphasis, max_power = self.lines, self.pre_emphasis, 0.0
        if len(lines) > 1 and self.has_adapted:
            self.decorrelate_channels()
        self.has_adapted = False
        for channel in range(len(lines)):
            lines[channel].update_correlations()
            max_power = max(max_power, lines[channel].sustained_power)
        emphasis.start_period(self.controller.compute_effective_memory())
        for channel in range(len(lines)):
            power = lines[channel].sustained_power
            gain = max_power / power if power > _MIN_ENERGY else 1.0
            lines[channel].start_period(emphasis.coefficient, gain, emphasis.max_period)

    def decorrelate_channels(self) -> None:
        """Make correlated lines orthogonal, and transform the weights to keep the output."""
        lines, mixer, controller = self.lines, self.mixer, self.controller
        head, count, taps = lines[0].head, lines[0].pending_count, lines[0].taps
        mixer.start_period(count)
        for i in range(len(mixer.matrix)):
            for j in range(i, len(mixer.matrix)):
                mixer.add_products(i, j, lines[i].raw[head:], lines[j].raw[head:], count)
        for i in range(len(mixer.matrix)):
            for j in range(i + 1, len(mixer.matrix)):
                coefficient, power_fraction = mixer.decorrelate_pair(i, j)
                if coefficient == 0.0:
                    continue
                lines[j].subtract_line(coefficient, lines[i].raw, power_fraction)
                for vector in (
                    controller.weights,
                    controller.block_start_weights,
                    controller.mean_update_direction,
                    self.guard.holdout_weights,
                ):
                    add_multiple(vector[i * taps :], coefficient, vector[j * taps :], taps)
