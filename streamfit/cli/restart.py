"""What a run does about the previous run on its `--state`, so that no row is lost or repeated.

An input that starts with the previous run's rows continues after them, if the output file still
has their results. Otherwise it is replayed from the model that the previous run started with,
which works for every job and output format. Any other input is new.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from streamfit.cli.digest import Checksums, InputDigest
from streamfit.cli.errors import InputError
from streamfit.cli.options import IOOptions
from streamfit.cli.output import OutputFile, OutputMark
from streamfit.cli.types import Block

# A pipe that repeats this many rows of an interrupted run is replayed. They are buffered.
_MAX_COMPARED_PIPE_ROWS = 4096

type Blocks = Iterator[Block | None]


class RunRecord(NamedTuple):
    """A run up to a checkpoint. The field names are permanent keys of the checkpoint's note."""

    start_row: int
    # The checkpoint from which the run started, compressed and in Base64.
    start_state: str
    # A checksum of the options that affect the output, other than the model's.
    options_checksum: int
    # The rows of earlier runs that the output starts with.
    output_start: OutputMark | None = None
    output_end: OutputMark | None = None
    input_checksums: Checksums = frozendict()
    # The end of the input was reached.
    is_complete: bool = False
    # Appending to the output gives the bytes of an uninterrupted run.
    can_continue: bool = False

    @property
    def row_count(self) -> int:
        return max(self.input_checksums, default=0)

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"input_checksums": list(self.input_checksums.items())}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> RunRecord:
        record = cls(**fields)
        return record._replace(
            output_start=record.output_start and OutputMark(*record.output_start),
            output_end=record.output_end and OutputMark(*record.output_end),
            input_checksums=dict(record.input_checksums),
        )


class RestartPlan(NamedTuple):
    # The run that this one continues or replays, or `None` for a new input.
    repeated_run: RunRecord | None = None
    is_replay: bool = False
    # The content that the output keeps, or `None` for a new output.
    output_mark: OutputMark | None = None
    keeps_later_lines: bool = False

    @property
    def skip_count(self) -> int:
        return self.repeated_run.row_count if self.repeated_run and not self.is_replay else 0


def plan_file_run(
    previous: RunRecord,
    options: IOOptions,
    options_checksum: int,
    output: OutputFile,
    read_blocks: Callable[[IOOptions], Any],
) -> RestartPlan:
    """`read_blocks` returns a generator of the file's blocks, from a new reader."""
    digest = InputDigest(previous.input_checksums)
    lenient_options = dataclasses.replace(options, start_row=previous.start_row, skip_bad_rows=True)
    with (
        contextlib.closing(read_blocks(lenient_options)) as blocks,
        contextlib.suppress(InputError),
    ):
        for _ in _compare_rows(blocks, digest, previous.row_count):
            pass
    # Standard output can be continued, but not rewritten.
    has_output = output.starts_with(previous.output_end) and bool(
        output.path or previous.can_continue
    )
    next_row = previous.start_row + previous.row_count
    resumes_output = has_output and previous.start_row < options.start_row <= next_row
    if digest.has_expected_rows and (options.start_row == previous.start_row or resumes_output):
        can_continue = (
            previous.can_continue
            and has_output
            and options_checksum == previous.options_checksum
            and not (digest.has_changed_last_row or options.plot)
        )
        if can_continue:
            return RestartPlan(previous, output_mark=previous.output_end)
        return _plan_replay(previous, output)
    if digest.has_expected_rows and options.start_row < next_row:
        raise InputError(
            f"{options.state} has already learned rows {previous.start_row:,} to {next_row - 1:,} "
            f"of this input: give --start-row {previous.start_row} to repeat that run, "
            f"or --start-row {next_row} to follow it"
        )
    return _plan_append(previous, output) if options.start_row >= next_row else RestartPlan()


def plan_pipe_run(
    previous: RunRecord, options: IOOptions, output: OutputFile, blocks: Blocks
) -> tuple[RestartPlan, Blocks]:
    """Return the plan and all of `blocks`. A pipe can repeat only a run that was interrupted."""
    if options.start_row >= previous.start_row + previous.row_count:
        return _plan_append(previous, output), blocks
    if previous.is_complete:
        return RestartPlan(), blocks
    if options.start_row == previous.start_row:
        digest = InputDigest(previous.input_checksums)
        row_count = min(previous.row_count, _MAX_COMPARED_PIPE_ROWS)
        blocks = itertools.chain(list(_compare_rows(blocks, digest, row_count)), blocks)
        if digest.row_count >= row_count and not digest.has_mismatch:
            return _plan_replay(previous, output), blocks
    # After SIGKILL, the output has rows that the checkpoint lacks and that the pipe cannot repeat.
    return _plan_append(previous, output)._replace(keeps_later_lines=True), blocks


def _compare_rows(blocks: Blocks, digest: InputDigest, row_count: int) -> Iterator[Block]:
    """Yield blocks until `digest` has `row_count` rows or a mismatch."""
    for block in filter(None, blocks):
        digest.add_block(block)
        yield block
        if digest.has_mismatch or digest.row_count >= row_count:
            return


def _plan_replay(previous: RunRecord, output: OutputFile) -> RestartPlan:
    mark = previous.output_start if output.starts_with(previous.output_start) else None
    return RestartPlan(previous, is_replay=True, output_mark=mark)


def _plan_append(previous: RunRecord, output: OutputFile) -> RestartPlan:
    """Learn the input as new, and keep the previous run's rows if the output has them."""
    if not output.starts_with(previous.output_end):
        return RestartPlan()
    if not output.is_appendable:
        raise_overwrite_error(output)
    return RestartPlan(output_mark=previous.output_end)


def raise_overwrite_error(output: OutputFile) -> None:
    raise InputError(
        f"--output {output.path} cannot be continued, and its rows would be erased: "
        "give a new --output"
    )
