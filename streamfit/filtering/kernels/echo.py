"""The state of `EchoCanceller`: a buffer that turns samples into blocks, and the output stages."""

import math
from typing import Self

import numpy as np

from streamfit.filtering.kernels.echo_alignment import AlignedCanceller
from streamfit.filtering.kernels.echo_output import EchoFit, Fader, Limiter
from streamfit.filtering.kernels.echo_suppressor import Suppressor
from streamfit.numerics.vectors import copy_into, dot, fill_vector
from streamfit.runtime.layout import Matrix, Vector, stored
from streamfit.runtime.state import CHANGE, SKIPPED, ModelState, is_present, write_result

# Averages are discarded when the level falls 100 dB below them, as after corrupt input.
_MAX_LEVEL_RATIO = 1e10
# The reported ERLE has a memory of 2 s of echo.
_ERLE_RATE = 0.005
# A block counts for it unless the echo estimate has less than this fraction of its energy.
_MIN_ECHO_FRACTION = 0.01

# The rows of `EchoState.outputs`.
_MICROPHONE, _REMOVED, _FLAGS = range(3)


class EchoState(ModelState, schema_name="echo_canceller"):
    """A row is the far end and the microphone. Its result belongs to an earlier row."""

    canceller: AlignedCanceller = stored("canceller")
    fader: Fader = stored("fader")
    # One limits the linear estimate, without the offset. The other limits the output as it is.
    estimate_limiter: Limiter = stored("estimate_limiter")
    output_limiter: Limiter = stored("output_limiter")
    is_suppressing: bool = stored("is_suppressing", from_options=True)
    suppressor: Suppressor = stored("suppressor")
    erle_fit: EchoFit = stored("erle_fit")
    # The index in the current block.
    position: int = stored("position", valid=lambda self: range(len(self.canceller.far_end.block)))
    # The block that is being emitted, followed by the samples that await the suppressor's overlap.
    outputs: Matrix = stored("outputs")

    @classmethod
    def create(cls, canceller: AlignedCanceller, overlap_length: int) -> Self:
        """An `overlap_length` of 0 disables the suppressor."""
        block_length = len(canceller.far_end.block)
        return cls(
            canceller=canceller,
            fader=Fader(fit=EchoFit()),
            estimate_limiter=Limiter(),
            output_limiter=Limiter(),
            is_suppressing=overlap_length > 0,
            suppressor=Suppressor.create(block_length if overlap_length else 0, overlap_length),
            erle_fit=EchoFit(),
            outputs=np.zeros((_FLAGS + 1, block_length + overlap_length)),
        )

    @property
    def latency(self) -> int:
        return int(self.outputs.shape[1]) - 1

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        far_block, position = self.canceller.far_end.block, self.position
        is_far_present, is_microphone_present = is_present(row[0]), is_present(row[1])
        far_block[position] = row[0] if is_far_present else math.nan
        self.canceller.microphone.block[position] = row[1] if is_microphone_present else math.nan
        flags = 0 if is_far_present and is_microphone_present else SKIPPED
        position += 1
        if position >= len(far_block):
            position = 0
            flags |= self.process_block()
        self.position = position
        self.update_counters(flags)
        removed, output_flags = self.outputs[_REMOVED, position], self.outputs[_FLAGS, position]
        cleaned = self.outputs[_MICROPHONE, position] - removed
        write_result(out, 0, (removed, cleaned, math.inf, int(output_flags)))

    def process_block(self) -> int:
        """Refill `outputs`. Return CHANGE if the filters restarted on a detected echo."""
        canceller = self.canceller
        restart_count, was_detected = canceller.restart_count, canceller.is_detected
        has_estimate = canceller.process_block()
        microphone, estimate = canceller.linear.microphone, canceller.linear.estimate
        canceller.microphone.history.read_samples(microphone, 0)
        has_restarted = canceller.restart_count > restart_count or not was_detected
        flags = CHANGE if canceller.is_detected and has_restarted else 0
        if flags:
            self.suppressor.reset_leakage()
            self.fader.fit.clear_energies()
        self.check_levels()
        if has_estimate:
            self.limit_estimate(microphone, estimate)
        else:
            fill_vector(estimate, 0.0)
        self.write_outputs(estimate, flags)
        removed = self.outputs[_REMOVED][: len(estimate)]
        if self.is_suppressing:
            self.suppressor.add_residual(microphone, estimate, removed)
        self.output_limiter.limit_estimate(self.outputs[_MICROPHONE][: len(removed)], removed)
        self.update_erle(microphone, estimate)
        return flags

    def check_levels(self) -> None:
        """Recover from corrupt input that has raised the averages, or made them overflow."""
        canceller, fit = self.canceller, self.canceller.sustained_fit
        level = fit.microphone_energy + fit.estimate_energy + canceller.linear.mixture.error_energy
        level += canceller.linear.mixture.difference_energy
        has_overflowed = not math.isfinite(level)
        if has_overflowed:
            canceller.snapshot.is_valid = canceller.is_detected = False
            canceller.restart_filters(0.0, 0)
            fill_vector(canceller.linear.estimate, 0.0)
        energy = canceller.microphone.energies.get_sample(0)
        if has_overflowed or level > _MAX_LEVEL_RATIO * energy > 0.0:
            canceller.clear_levels()
            self.fader.fit.clear_energies()
            self.erle_fit.clear_energies()
            self.suppressor.clear_levels()

    def limit_estimate(self, microphone: Vector, estimate: Vector) -> None:
        # A missing or muted sample is exactly 0 after centering, and holds no echo.
        for i in range(len(estimate)):
            estimate[i] = estimate[i] if microphone[i] != 0.0 else 0.0
        self.fader.fade_estimate(microphone, estimate)
        self.estimate_limiter.limit_estimate(microphone, estimate)

    def write_outputs(self, estimate: Vector, first_flags: int) -> None:
        """Append the block. A missing microphone sample becomes silence, at the offset's level."""
        outputs, length = self.outputs, len(estimate)
        overlap_length = outputs.shape[1] - length
        for row in range(len(outputs)):
            copy_into(outputs[row], outputs[row][length:], overlap_length)
        copy_into(outputs[_REMOVED][overlap_length:], estimate, length)
        samples, flags = outputs[_MICROPHONE][overlap_length:], outputs[_FLAGS][overlap_length:]
        far_block, block = self.canceller.far_end.block, self.canceller.microphone.block
        offset = self.canceller.microphone.offset
        for i in range(length):
            samples[i] = offset if math.isnan(block[i]) else block[i]
            flags[i] = SKIPPED if math.isnan(block[i] + far_block[i]) else 0
        flags[0] += first_flags

    def update_erle(self, microphone: Vector, estimate: Vector) -> None:
        length = len(estimate)
        energy = dot(microphone, microphone, length)
        if dot(estimate, estimate, length) > _MIN_ECHO_FRACTION * energy:
            self.erle_fit.update_energies(microphone, estimate, _ERLE_RATE)
