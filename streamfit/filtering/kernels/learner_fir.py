"""Adaptive FIR filters that pass their delay lines to any linear learner, as its features."""

import math
from typing import Any, Self

import numpy as np

from streamfit.filtering.kernels.filter_state import FilterState, RealFilter
from streamfit.filtering.kernels.offsets import OffsetTracker
from streamfit.filtering.kernels.pre_emphasis import DEFAULT_PERIOD_SAMPLES, PreEmphasisFilter
from streamfit.filtering.kernels.scalars import compute_power
from streamfit.numerics.buffers import DelayLines
from streamfit.numerics.vectors import add_multiple, copy_into, dot, fill_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector, scratch, stored
from streamfit.runtime.state import LearnerState, is_present, write_result

# Derived: the golden angle, whose multiples are the most evenly spread phases.
_ROTATION_RADIANS = math.pi * (3.0 - math.sqrt(5.0))


@kernel
def _shift_lines(lines: DelayLines, shifts: Vector, sample_count: int) -> None:
    """Subtract `shifts` from the newest `sample_count` samples of each line."""
    length = lines.get_length()
    for channel in range(len(lines.values)):
        for lag in range(min(sample_count, length)):
            index = (lines.head + lag) % length
            lines.values[channel, index] -= shifts[channel]
            lines.values[channel, index + length] -= shifts[channel]


@kernel
def _push_samples(lines: DelayLines, values: Vector) -> None:
    lines.advance()
    for channel in range(len(lines.values)):
        lines.set_newest(channel, values[channel])


@kernel
def _probe_weights(learner: LearnerState, row: Vector, weights: Vector) -> None:
    """Write the slopes of any linear learner, from one prediction for each. `row` is overwritten.

    Each probe has the size of the value in `row`, so that the intercept does not swamp it.
    The guard asks for n weights at most once in n samples, which spreads the cost of O(n²).
    """
    for j in range(len(weights)):
        weights[j] = abs(row[j]) if is_present(row[j]) and row[j] != 0.0 else 1.0
    fill_vector(row, 0.0)
    intercept = learner.predict(row)
    for j in range(len(weights)):
        row[j] = weights[j]
        weights[j], row[j] = (learner.predict(row) - intercept) / row[j], 0.0


class LearnerFilter(RealFilter, schema_name="learner_filter"):
    learner: LearnerState = stored("learner")
    lines: DelayLines = stored("lines")
    # Pre-emphasis would correlate the noise in the lags, which total least squares assumes white.
    allows_pre_emphasis: bool = stored("allows_pre_emphasis")
    # Added to each target, so that the learner's intercept does not depend on the pre-emphasis.
    target_bias: float = stored("target_bias")
    learner_row: Vector = scratch()
    # The learner's prediction for this row is its intercept.
    zero_row: Vector = stored("zero_row")

    @classmethod
    def create(
        cls, learner: LearnerState, channel_count: int, taps: int, allows_pre_emphasis: bool
    ) -> Self:
        row = np.zeros(channel_count * taps + 1)
        learner.mark_embedded(learner)
        return cls.specialize(learner=type(learner))(
            pre_emphasis=PreEmphasisFilter.create(DEFAULT_PERIOD_SAMPLES),
            learner=learner,
            lines=DelayLines.create(channel_count, taps + 1),
            allows_pre_emphasis=allows_pre_emphasis,
            learner_row=row,
            zero_row=row,
            baseline=OffsetTracker(),
            **cls.create_shared_fields(channel_count + 1, learner.plane[1:-1]),
        )

    @property
    def impulse_response(self) -> Vector:
        return 0.0 - self.learner.plane[1:-1]

    @property
    def noise_sd(self) -> float:
        return self.learner.noise_sd * self.pre_emphasis.compute_scale_ratio()

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        learner, learner_row, emphasis = self.learner, self.learner_row, self.pre_emphasis
        channel_count, intercept = len(row) - 1, learner.predict(self.zero_row)
        if self.center_row(row, channel_count, weight):
            self.apply_shifts(intercept)
        emphasis.previous_desired -= self.shifts[channel_count]
        _push_samples(self.lines, self.centered)
        self.copy_lags(0.0)
        raw_prediction = math.nan
        if emphasis.coefficient != 0.0:
            raw_prediction = learner.predict(learner_row)
            self.copy_lags(emphasis.coefficient)
        target = emphasis.filter_sample(self.centered[channel_count], emphasis.previous_desired)
        learner_row[len(learner_row) - 1] = target + self.target_bias
        row_weight = 0.0 if self.has_provisional_offsets() else weight
        prediction, _, spread, flags = learner.learn_row(learner_row, row_weight, 0.0)
        prediction = (raw_prediction if emphasis.coefficient != 0.0 else prediction) - intercept
        self.finish_row(out, row[channel_count], weight, (prediction, spread, flags))
        if emphasis.is_period_complete():
            self.start_period()

    def compute_holdout_prediction(self) -> float:
        weights, taps, prediction = self.guard.holdout_weights, self.lines.get_length() - 1, 0.0
        for channel in range(len(self.lines.values)):
            prediction += dot(weights[channel * taps :], self.lines.get_lags(channel), taps)
        return prediction

    def copy_holdout_weights(self) -> None:
        _probe_weights(self.learner, self.learner_row, self.guard.holdout_weights)

    def start_period(self) -> None:
        """Update the pre-emphasis 1 − a z⁻¹, which turns an error offset c into (1 − a) c."""
        emphasis, previous_coefficient = self.pre_emphasis, self.pre_emphasis.coefficient
        emphasis.start_period(DEFAULT_PERIOD_SAMPLES)
        emphasis.coefficient *= self.allows_pre_emphasis
        # The errors of weights that do not fit say nothing about the offset.
        if self.guard.is_open:
            self.target_bias += (emphasis.coefficient - previous_coefficient) * emphasis.offset

    def apply_shifts(self, intercept: float) -> None:
        channel_count, taps = len(self.lines.values), self.lines.get_length() - 1
        _shift_lines(self.lines, self.shifts, self.n_seen)
        for channel in range(channel_count):
            fill_vector(self.learner_row[channel * taps :][:taps], self.shifts[channel])
        self.compensate_shift(channel_count, self.learner.predict(self.learner_row) - intercept)

    def copy_lags(self, coefficient: float) -> None:
        """Fill `learner_row` with each channel's lags, filtered by 1 − `coefficient` z⁻¹."""
        taps = self.lines.get_length() - 1
        for channel in range(len(self.lines.values)):
            line, lags = self.lines.get_lags(channel), self.learner_row[channel * taps :]
            copy_into(lags, line, taps)
            if coefficient != 0.0:
                add_multiple(lags, -coefficient, line[1:], taps)


class ComplexFilter(FilterState, schema_name="complex_filter"):
    """Each signal is two columns of a row, its real and its imaginary part, and so is the output.

    For any r with |r| = 1, d = Σ w u + c is the two real equations Re(r d) = Σ Re(r u w) + Re(r c)
    and the same with −i r, in the weights (Re w, Im w, Re c, Im c). Learning both is complex least
    squares. r turns from sample to sample. Otherwise half of the targets of a QPSK signal would be
    equal, and a high-breakdown learner would take that constant for an exact fit.
    """

    learner: LearnerState = stored("learner")
    lines: DelayLines = stored("lines")
    # The guard measures the energy of each part from its offset.
    baselines: list[OffsetTracker] = stored("baselines")
    learner_row: Vector = scratch()
    # The learner's prediction for this row is its intercept.
    zero_row: Vector = stored("zero_row")

    @staticmethod
    def count_features(channel_count: int, taps: int) -> int:
        return 2 * (channel_count * taps + 1)

    @classmethod
    def create(cls, learner: LearnerState, channel_count: int, taps: int) -> Self:
        row = np.zeros(cls.count_features(channel_count, taps) + 1)
        learner.mark_embedded(learner)
        return cls.specialize(learner=type(learner))(
            learner=learner,
            lines=DelayLines.create(2 * channel_count, taps),
            baselines=[OffsetTracker()] * 2,
            learner_row=row,
            zero_row=row,
            **cls.create_shared_fields(2 * channel_count + 2, learner.plane[1:-3]),
        )

    @property
    def impulse_response(self) -> Any:
        return (0.0 - self.learner.plane[1:-3]).view(np.complex128)

    @property
    def noise_sd(self) -> float:
        return math.sqrt(2.0) * self.learner.noise_sd

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        first_target, angle = len(row) - 2, _ROTATION_RADIANS * self.n_seen
        if self.center_row(row, first_target, weight):
            self.apply_shifts()
        _push_samples(self.lines, self.centered)
        rotation, prediction = complex(math.cos(angle), math.sin(angle)), self.compute_output()
        is_complete = is_present(row[first_target]) and is_present(row[first_target + 1])
        is_accepted = self.guard.is_open or weight == 0.0
        if is_complete and weight > 0.0:
            is_accepted = self.guard_prediction(row[first_target:], prediction, rotation)
        target = complex(self.centered[first_target], self.centered[first_target + 1])
        target = target if is_complete else complex(math.nan, math.nan)
        weight = 0.0 if self.has_provisional_offsets() else weight
        first_spread, first_flags = self.learn_equation(rotation, target, weight)
        second_spread, second_flags = self.learn_equation(-1j * rotation, target, weight)
        spread, flags = math.hypot(first_spread, second_spread), first_flags | second_flags
        self.update_counters(flags)
        for part in range(2):
            value = (prediction.imag if part else prediction.real) if is_accepted else 0.0
            write_result(out, part, (value, row[first_target + part] - value, spread, flags))

    def set_features(self, index: int, value: complex) -> None:
        """Write the factors of Re w and Im w in Re(`value` w). A −0.0 would mean `ABSENT`."""
        row = self.learner_row
        row[2 * index], row[2 * index + 1] = value.real + 0.0, 0.0 - value.imag

    def copy_lags(self, rotation: complex) -> None:
        """Fill `learner_row` with the features of Σ Re(`rotation` u w)."""
        taps, channel_count = self.lines.get_length(), len(self.lines.values) // 2
        for channel in range(channel_count):
            real, imaginary = self.lines.get_lags(2 * channel), self.lines.get_lags(2 * channel + 1)
            for lag in range(taps):
                value = rotation * complex(real[lag], imaginary[lag])
                self.set_features(channel * taps + lag, value)
        self.set_features(channel_count * taps, 0j)

    def compute_output(self) -> complex:
        """Return Σ w u."""
        intercept = self.learner.predict(self.zero_row)
        self.copy_lags(1 + 0j)
        real = self.learner.predict(self.learner_row) - intercept
        self.copy_lags(-1j)
        return complex(real, self.learner.predict(self.learner_row) - intercept)

    def learn_equation(
        self, rotation: complex, target: complex, weight: float
    ) -> tuple[float, int]:
        """Learn the equation for Re(`rotation` `target`). Return its spread and flags."""
        row = self.learner_row
        self.copy_lags(rotation)
        self.set_features(len(row) // 2 - 1, rotation)
        row[len(row) - 1] = (rotation * target).real
        _, _, spread, flags = self.learner.learn_row(row, weight, 0.0)
        return spread, flags

    def apply_shifts(self) -> None:
        first_target, previous_output = len(self.lines.values), self.compute_output()
        _shift_lines(self.lines, self.shifts, self.n_seen)
        change = previous_output - self.compute_output()
        if is_present(abs(change)):
            self.compensate_shift(first_target, change.real)
            self.compensate_shift(first_target + 1, change.imag)

    def guard_prediction(self, desired: Vector, prediction: complex, rotation: complex) -> bool:
        """Return whether to subtract `prediction`. The guard tests one rotated part."""
        baselines = self.baselines
        for part in range(2):
            baselines[part].observe_sample(desired[part])
        value = complex(desired[0] - baselines[0].offset, desired[1] - baselines[1].offset)
        energies = compute_power(value), compute_power(value - prediction)
        is_accepted = self.guard.accept_prediction(*energies)
        self.copy_lags(rotation)
        self.test_prediction((rotation * value).real, (rotation * prediction).real)
        return is_accepted

    def compute_holdout_prediction(self) -> float:
        weights = self.guard.holdout_weights
        return dot(weights, self.learner_row, len(weights))

    def copy_holdout_weights(self) -> None:
        _probe_weights(self.learner, self.learner_row, self.guard.holdout_weights)
