"""The robust NLMS update and its step-size control, for feature rows and for delay lines.

The caller supplies a direction z = M x, where M approximates the inverse input covariance, and the
energy x·z. The covariance of the weights is modeled as p M, with p = `covariance_scale`. This is a
Kalman filter with a scalar covariance:

    w ← w + z e p / (p x·z + noise variance)

p decreases with each row, and increases only when `MisalignmentTest` is significant.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.numerics.vectors import add_multiple, copy_into, fill_vector
from streamfit.regression.kernels.misalignment import BLOCK_ROWS, MisalignmentTest
from streamfit.regression.kernels.power_tracker import PowerTracker
from streamfit.robust.change_detection import (
    BURST_CUSUM_THRESHOLD,
    CHANGE_SCALE_RATIO,
    RECENT_ERROR_COUNT,
    ChangeDetector,
)
from streamfit.robust.scale import NoiseScale
from streamfit.robust.weights import compute_robust_weight, get_outlier_flag
from streamfit.runtime.layout import Layout, Vector, scratch, stored
from streamfit.runtime.state import CHANGE

# At least this fraction of the error power is attributed to noise, which bounds the step. Tuned on
# benchmarks/accuracy/signals.py.
_MIN_NOISE_FRACTION = 0.2
# Numerical safeguard: the weights always move, so that there is a mean update direction to test.
_MIN_STEP_SIZE = 1e-9
# An input below this fraction of the maximum energy (−80 dB) is silence. Tuned on
# benchmarks/accuracy/signals.py.
_SILENCE_ENERGY_RATIO = 1e-8
# Bounds on `covariance_decay`, and the factors that reduce it on misalignment and raise it on
# overshoot. Tuned on benchmarks/accuracy/signals.py.
_MAX_COVARIANCE_DECAY = 0.65
_MIN_COVARIANCE_DECAY = 0.01
_DECAY_DECREASE_FACTOR = 4.0
_DECAY_INCREASE_FACTOR = 2.0
# At the maximum step size, p also decreases while the error power is below this fraction of its
# predicted value. It is multiplied by at least the second constant in each block. Tuned on
# benchmarks/accuracy/signals.py.
_OVERESTIMATE_POWER_RATIO = 0.5
_MIN_COVARIANCE_RETENTION = 0.8
# A misalignment of this fraction of the error power is an abrupt change, which is no evidence about
# `covariance_decay`. Tuned on benchmarks/accuracy/signals.py.
_ABRUPT_CHANGE_FRACTION = 0.5
# A row's energy widens its outlier threshold up to this multiple of the mean energy, unless it is
# exempt. Tuned on benchmarks/accuracy/regression.py.
_MAX_ENERGY_RATIO = 4.0
# The memory of the mean update direction, and of the scale during convergence, as a fraction of the
# weights' memory. Its bounds follow. Tuned on benchmarks/accuracy/signals.py.
_MEMORY_RATIO = 0.5
_MIN_SCALE_DEGREES_OF_FREEDOM = 12.0
_MIN_DIRECTION_MEMORY_BLOCKS = 2.0
_MAX_DIRECTION_MEMORY_BLOCKS = 512.0
# Above this step size the error is expected to decrease, so a decrease is not a change. Tuned on
# benchmarks/accuracy/signals.py.
_CONVERGED_STEP_SIZE = 0.1


class StepSizeController(Layout, schema_name="step_size_controller"):
    weights: Vector = stored("weights")
    block_start_weights: Vector = stored("block_start_weights")
    # An exponentially weighted sum of the blocks' normalized weight changes, and its block count.
    mean_update_direction: Vector = stored("mean_update_direction")
    direction_block_count: float = stored("direction_block_count")
    # The sum of the squared update lengths in this block, under the metric M⁻¹.
    squared_update_sum: float = stored("squared_update_sum")
    noise: NoiseScale = stored("noise")
    change_detector: ChangeDetector = stored("change_detector")
    misalignment_test: MisalignmentTest = stored("misalignment_test")
    covariance_scale: float = stored("covariance_scale")
    # The decay rate of `covariance_scale`, relative to the rate for white inputs.
    covariance_decay: float = stored("covariance_decay")
    mean_energy: float = stored("mean_energy")
    power_tracker: PowerTracker = stored("power_tracker")
    # The number of identifiable weights. Constant columns do not count.
    parameter_count: float = stored("parameter_count")
    # The step size is held at its maximum for this many more rows.
    warm_up_rows: int = stored("warm_up_rows")
    # Whether the first weight is an intercept, which can absorb a level shift at once.
    has_intercept: bool = stored("has_intercept")
    block_row_count: int = stored("block_row_count")
    # Written for each row by `screen_row`.
    gain: float = scratch()
    robust_weight: float = scratch()

    @classmethod
    def create(cls, weights: Vector, has_level: bool, span: int) -> Self:
        """Return a controller. One input sample appears in `span` consecutive rows."""
        return cls(
            weights=weights,
            block_start_weights=weights,
            mean_update_direction=np.zeros(len(weights)),
            noise=NoiseScale(),
            change_detector=ChangeDetector.create(),
            misalignment_test=MisalignmentTest.create(span),
            power_tracker=PowerTracker(),
            parameter_count=len(weights),
            has_intercept=has_level,
        )

    def start(self, sd: float, energy: float, warm_up_rows: int) -> None:
        """Restart at the maximum step size from the current weights, whose error SD is `sd`."""
        self.restart_scale(sd, energy)
        self.covariance_scale = self.compute_covariance_scale(1.0)
        self.covariance_decay, self.warm_up_rows = _MAX_COVARIANCE_DECAY, warm_up_rows

    def restart_scale(self, sd: float, energy: float) -> None:
        """Restart the scale at `sd`, and discard the misalignment statistics of the old scale."""
        self.noise.restart(sd, _MIN_SCALE_DEGREES_OF_FREEDOM)
        self.mean_energy = energy
        self.change_detector.clear()
        self.misalignment_test.finish_block()
        self.misalignment_test.clear()
        fill_vector(self.mean_update_direction, 0.0)
        copy_into(self.block_start_weights, self.weights, len(self.weights))
        self.direction_block_count, self.squared_update_sum, self.block_row_count = 0.0, 0.0, 0

    def compute_step_size(self) -> float:
        """Return the fraction of the error that an update removes, at the mean energy."""
        if self.noise.degrees_of_freedom == 0.0:
            return 1.0
        return min(
            self.covariance_scale * self.mean_energy / self.noise.compute_adjusted_scale() ** 2, 1.0
        )

    def compute_covariance_scale(self, step: float) -> float:
        """Return the `covariance_scale` that gives the step size `step`."""
        return step * self.noise.compute_adjusted_scale() ** 2 / self.mean_energy

    def compute_effective_memory(self) -> float:
        """Return the approximate number of rows that determine the weights."""
        return self.parameter_count / max(self.compute_step_size(), _MIN_STEP_SIZE)

    def compute_variances(
        self, scale: float, energy: float, exempt_energy: float
    ) -> tuple[float, float]:
        """Return the noise variance, and the error variance that standardizes this row's error."""
        total_variance = scale * scale
        noise_variance = max(
            total_variance - self.covariance_scale * self.mean_energy,
            _MIN_NOISE_FRACTION * total_variance,
        )
        bounded_energy = max(min(energy, _MAX_ENERGY_RATIO * self.mean_energy), exempt_energy)
        return noise_variance, max(
            noise_variance + self.covariance_scale * bounded_energy, total_variance
        )

    def screen_row(
        self,
        error: float,
        direction_output: float,
        energy: float,
        exempt_energy: float,
        weight: float,
        extra_error_sd: float,
    ) -> tuple[float, int]:
        """Set a row's `robust_weight` and `gain`. Return its spread and flags.

        The caller then calls `update_weights` and `finish_row`. `direction_output` is the output of
        `mean_update_direction`. `exempt_energy` is the part of `energy` that cannot come from a
        faulty input, and `extra_error_sd` is an error expected in addition to the noise.
        """
        scale = self.noise.compute_adjusted_scale()
        noise_variance, error_variance = self.compute_variances(scale, energy, exempt_energy)
        spread = math.sqrt(error_variance + extra_error_sd * extra_error_sd)
        score = abs(error) / spread
        self.gain, self.robust_weight = 0.0, compute_robust_weight(score)
        if weight > 0.0:
            self.change_detector.observe(error, score, 1.0)
            noise_variance += extra_error_sd * extra_error_sd
            self.set_gain(error, energy, exempt_energy, weight, noise_variance)
            self.test_misalignment(error / spread, direction_output, weight)
            if not self.change_detector.is_in_warning_zone():
                self.noise.update(score * scale, score, 1.0)
        return spread, get_outlier_flag(score)

    def set_gain(
        self,
        error: float,
        energy: float,
        exempt_energy: float,
        weight: float,
        noise_variance: float,
    ) -> None:
        """Compute the Kalman step of a row whose `robust_weight` has been set."""
        robust_weight = self.robust_weight
        if robust_weight == 0.0:
            return
        weighted_covariance = weight * robust_weight * self.covariance_scale
        rate = weighted_covariance / (weighted_covariance * energy + noise_variance)
        floored_energy = max(energy, _SILENCE_ENERGY_RATIO * self.power_tracker.max_energy)
        if rate * floored_energy < robust_weight * _MIN_STEP_SIZE:
            rate = robust_weight * _MIN_STEP_SIZE / floored_energy
        self.gain = rate * error
        self.squared_update_sum += self.gain * self.gain * energy
        self.covariance_scale *= (
            1.0 - self.covariance_decay * min(rate * energy, 1.0) / self.parameter_count
        )
        bounded_energy = (
            min(energy, _MAX_ENERGY_RATIO * self.mean_energy) if exempt_energy else energy
        )
        self.mean_energy = update_average(
            self.mean_energy, bounded_energy, robust_weight / self.noise.degrees_of_freedom
        )

    def test_misalignment(self, z: float, direction_output: float, weight: float) -> None:
        """Add a row with the standardized error `z` to the misalignment test."""
        if self.robust_weight > 0.0:
            output = direction_output * min(weight, 1.0)
            self.misalignment_test.observe(self.robust_weight * z, output)

    def update_weights(self, start: int, direction: Vector) -> None:
        """Add `gain` × `direction` to the weights from index `start` on."""
        if self.gain != 0.0:
            add_multiple(self.weights[start:], self.gain, direction, len(direction))

    def finish_row(self, energy: float) -> int:
        """Run the change tests after a row's update. Return CHANGE or 0."""
        detector, noise = self.change_detector, self.noise
        self.block_row_count += 1
        if detector.misfit.value >= BURST_CUSUM_THRESHOLD:
            self.restart_scale(self.remove_residual_offset(), energy)
            if self.warm_up_rows > 0:
                self.covariance_scale = self.compute_covariance_scale(1.0)
            return CHANGE if self.warm_up_rows <= 0 else 0
        if self.block_row_count < BLOCK_ROWS:
            return 0
        self.finish_block()
        # Without the CUSUM's evidence, the shorth of a few errors must differ by more.
        is_overdispersed = detector.overdispersion.value >= BURST_CUSUM_THRESHOLD
        ratio = CHANGE_SCALE_RATIO if is_overdispersed else CHANGE_SCALE_RATIO**2
        if detector.is_in_warning_zone() or not detector.schedule_masking_check(RECENT_ERROR_COUNT):
            return 0
        offset, sd = detector.estimate_offset_and_sd()
        rms = sd if self.has_intercept else math.hypot(offset, sd)
        if max(rms, noise.min_scale) * ratio >= noise.compute_adjusted_scale():
            return 0
        is_converged = self.compute_step_size() < _CONVERGED_STEP_SIZE
        is_converged &= detector.row_count > STATISTICS_MEMORY_ROWS
        self.restart_scale(self.remove_residual_offset(), energy)
        return CHANGE if is_converged else 0

    def remove_residual_offset(self) -> float:
        """Move the recent residuals' offset into the intercept, if any. Return their RMS after."""
        center, sd = self.change_detector.estimate_offset_and_sd()
        if self.has_intercept and abs(center) > sd:
            self.weights[0] += center
            return sd
        return math.hypot(center, sd)

    def finish_block(self) -> None:
        """Set `covariance_scale` and `mean_update_direction` for the next block."""
        test, step = self.misalignment_test, max(self.compute_step_size(), _MIN_STEP_SIZE)
        error_power = self.noise.compute_adjusted_scale() ** 2
        power_ratio = test.squared_error_sum / BLOCK_ROWS
        test.finish_block()
        direction_noise = self.parameter_count / (BLOCK_ROWS * max(self.direction_block_count, 1.0))
        max_plausible = self.power_tracker.compute_max_misalignment(self.mean_energy, error_power)
        misalignment = test.estimate_misalignment(step, direction_noise, max_plausible)
        self.adapt_covariance_decay(misalignment)
        if self.warm_up_rows > 0:
            self.warm_up_rows, step = self.warm_up_rows - BLOCK_ROWS, 1.0
            self.covariance_scale = self.compute_covariance_scale(step)
        elif misalignment > 0.0:
            step += misalignment
            self.covariance_scale = max(
                self.covariance_scale, self.compute_covariance_scale(min(step, 1.0))
            )
        elif step >= 1.0 and not self.change_detector.is_in_warning_zone():
            self.covariance_scale *= min(
                max(power_ratio / _OVERESTIMATE_POWER_RATIO, _MIN_COVARIANCE_RETENTION), 1.0
            )
        memory = _MEMORY_RATIO * self.parameter_count / step
        self.noise.degrees_of_freedom = min(
            self.noise.degrees_of_freedom, _MIN_SCALE_DEGREES_OF_FREEDOM + memory
        )
        self.power_tracker.finish_block(self.mean_energy, error_power)
        self.update_mean_direction(
            min(
                max(memory / BLOCK_ROWS, _MIN_DIRECTION_MEMORY_BLOCKS), _MAX_DIRECTION_MEMORY_BLOCKS
            )
        )

    def adapt_covariance_decay(self, misalignment: float) -> None:
        """Adapt `covariance_decay` to a significant test result, and then reset the test."""
        if misalignment >= _ABRUPT_CHANGE_FRACTION:
            self.covariance_decay = _MAX_COVARIANCE_DECAY
        elif misalignment > 0.0:
            self.covariance_decay = max(
                self.covariance_decay / _DECAY_DECREASE_FACTOR, _MIN_COVARIANCE_DECAY
            )
        elif (
            self.covariance_decay < _MAX_COVARIANCE_DECAY
            and self.misalignment_test.is_overshooting()
        ):
            self.covariance_decay = min(
                _DECAY_INCREASE_FACTOR * self.covariance_decay, _MAX_COVARIANCE_DECAY
            )
        else:
            return
        self.misalignment_test.clear()

    def update_mean_direction(self, memory_blocks: float) -> None:
        """Add this block's weight change to the mean direction, with memory `memory_blocks`."""
        weights, block_start_weights = self.weights, self.block_start_weights
        direction = self.mean_update_direction
        decay = min((memory_blocks - 1.0) / max(self.direction_block_count, 1.0), 1.0)
        normalizer = (
            1.0 / math.sqrt(self.squared_update_sum) if self.squared_update_sum > 0.0 else 0.0
        )
        for j in range(len(weights)):
            direction[j] = decay * direction[j] + normalizer * (weights[j] - block_start_weights[j])
            block_start_weights[j] = weights[j]
        self.direction_block_count = decay * self.direction_block_count + 1.0
        self.squared_update_sum, self.block_row_count = 0.0, 0
