"""The loop that processes blocks, writes their rows and saves checkpoints."""

import contextlib
import sys
import time

import click

from streamfit.cli import state, summary
from streamfit.cli.digest import InputDigest
from streamfit.cli.errors import InputError, discard_standard_output
from streamfit.cli.job import Job
from streamfit.cli.options import IOOptions
from streamfit.cli.output import OutputFile
from streamfit.cli.restart import Blocks, RestartPlan, RunRecord
from streamfit.cli.terminal import SignalHandler, open_progress_bar
from streamfit.cli.trace import Trace
from streamfit.cli.types import Block, BlockReader, BlockResult

# By shell convention, the exit status after a signal is this plus the signal number.
_SIGNAL_EXIT_OFFSET = 128
# SIGPIPE, which Windows does not define.
_BROKEN_PIPE_SIGNAL = 13


class RunLoop:
    """Checkpoints are saved between blocks, and never with fewer rows than the repeated run had."""

    def __init__(
        self,
        job: Job,
        reader: BlockReader,
        options: IOOptions,
        output: OutputFile,
        plan: RestartPlan,
        record: RunRecord,
    ) -> None:
        self._job = job
        self.needs_all_rows = job.needs_all_rows
        self._reader = reader
        self._options = options
        self._output = output
        self._plan = plan
        self._record = record
        self._digest = InputDigest(record.input_checksums)
        self._statistics = summary.RunStatistics()
        # The rows that the model has learned from this input, including those of the plan.
        self._row_count = self._saved_row_count = plan.skip_count
        self._last_save_time = time.monotonic()
        self._is_output_intact = True
        self._trace = options.plot and Trace(
            options.plot,
            job.get_signal_names(),
            job.get_column_selection().numeric_columns,
            job.get_weights,
        )

    def run_to_end(self, blocks: Blocks) -> None:
        with SignalHandler() as handler:
            try:
                signal_number = self._write_and_save(blocks, handler)
            finally:
                # A later run continues the partial output that a checkpoint describes.
                if not self._saved_row_count:
                    self._output.remove_partial()
        # After SIGHUP, the terminal may be gone.
        with contextlib.suppress(OSError):
            self._print_summary(is_interrupted=bool(signal_number))
        if self._trace:
            self._trace.save_figure(self._job.draw_figure)
        if signal_number:
            raise click.exceptions.Exit(_SIGNAL_EXIT_OFFSET + signal_number)
        if reason := self._get_failure_reason():
            raise click.exceptions.Exit(1) if self._options.json else InputError(reason)

    def _write_and_save(self, blocks: Blocks, handler: SignalHandler) -> int:
        """Return the number of the signal that stopped the run, or 0."""
        try:
            self._write_output(blocks, handler)
        except InputError as error:
            if not self._save_state(is_final=True):
                raise
            advice = f"repeat the command, or resume with --start-row {self._get_next_row()}"
            raise InputError(f"{error.message} (state saved; {advice})") from None
        except BrokenPipeError:
            if not self._options.state:
                raise
            discard_standard_output()
            handler.signal_number = _BROKEN_PIPE_SIGNAL
        # A signal that arrives from here on is too late to interrupt the run.
        signal_number = handler.signal_number
        has_failed = not signal_number and self._get_failure_reason() is not None
        self._is_output_intact &= not has_failed
        self._save_state(is_final=True, is_complete=not signal_number)
        if not (signal_number or has_failed):
            self._output.replace_existing()
        return signal_number

    def _write_output(self, blocks: Blocks, handler: SignalHandler) -> None:
        plan, output = self._plan, self._output
        if plan.output_mark is None:
            destination = output.open_new()
        else:
            destination = output.open_at(plan.output_mark, keeps_later_lines=plan.keeps_later_lines)
        if not plan.skip_count:
            output_start = output.compute_mark() if destination.is_append else None
            self._record = self._record._replace(output_start=output_start)
        self._writer = self._reader.open_writer(self._job.get_output_names(), destination)
        with contextlib.closing(self._writer):
            try:
                self._process_blocks(blocks, handler)
            except InputError:
                self._flush_rows()
                raise
            self._flush_rows()

    def _process_blocks(self, blocks: Blocks, handler: SignalHandler) -> None:
        options = self._options
        hidden = options.quiet or (options.output is None and sys.stdout.isatty())
        with open_progress_bar(self._reader, hidden=hidden) as update_progress:
            is_pipe_started = False
            for block in blocks:
                # A pipe may never end, so its output is installed once its first rows are valid.
                if self._reader.is_live and not is_pipe_started and self._has_caught_up():
                    is_pipe_started = True
                    self._save_state()
                    self._output.replace_existing()
                if block is not None:
                    self._process_block(block)
                    update_progress()
                if handler.signal_number:
                    return
                is_due = time.monotonic() - self._last_save_time >= options.save_every
                if is_due and self._row_count > self._saved_row_count:
                    self._save_state()
        if not self._digest.has_expected_rows:
            self._raise_mismatch_error()

    def _process_block(self, block: Block) -> None:
        if (skip_count := self._plan.skip_count - self._digest.row_count) > 0:
            self._digest.add_block(block.slice_rows(0, skip_count))
            block = block.slice_rows(skip_count)
        if not block.row_count:
            return
        for segment in self._trace.split_block(block) if self._trace else [block]:
            processed = self._job.process_block(segment)
            self._row_count += segment.row_count
            if self._options.state:
                self._digest.add_block(segment)
            if self._digest.has_mismatch:
                self._raise_mismatch_error()
            self._write_result(processed)

    def _raise_mismatch_error(self) -> None:
        raise InputError(
            f"the input starts like the one that {self._options.state} has learned, but differs "
            f"within its {self._digest.expected_row_count:,} rows: give the input as a file"
        )

    def _write_result(self, processed: BlockResult | None) -> None:
        if processed is not None and processed.block.row_count:
            self._writer.write(processed.block, processed.output_columns)
            self._statistics.add_result(processed.block, processed.result)
            if self._trace:
                self._trace.add_rows(processed)

    def _flush_rows(self) -> None:
        # Flushed rows are provisional: with later input, they would get other results.
        self._is_output_intact &= self._has_written_all_rows()
        self._write_result(self._job.flush_rows())

    def _has_written_all_rows(self) -> bool:
        return self._plan.skip_count + self._statistics.row_count == self._row_count

    def _has_caught_up(self) -> bool:
        return self._row_count > 0 and self._digest.has_expected_rows

    def _save_state(self, *, is_final: bool = False, is_complete: bool = False) -> bool:
        """Return whether a checkpoint was saved. `is_final` means that the writer is closed."""
        options, output = self._options, self._output
        if options.state is None or not self._has_caught_up():
            return False
        can_continue = self._is_output_intact and self._has_written_all_rows()
        record = self._record._replace(
            output_end=output.compute_mark() if output.is_appendable or is_final else None,
            input_checksums=self._digest.get_checksums(),
            is_complete=is_complete,
            can_continue=can_continue and output.is_appendable and not self.needs_all_rows,
        )
        state.save_state(options.state, self._job, options.missing, record)
        self._saved_row_count, self._last_save_time = self._row_count, time.monotonic()
        return True

    def _get_failure_reason(self) -> str | None:
        statistics = self._statistics
        is_all_skipped = 0 < statistics.row_count == statistics.skipped_count
        if self._job.has_prediction_error and is_all_skipped and not self._plan.skip_count:
            columns = ", ".join(map(repr, statistics.list_mostly_empty_columns()))
            remedy = f"check {columns or 'the columns':.200}"
            return f"nothing was learned, since every row has a missing value: {remedy}"
        return self._job.get_failure_reason()

    def _get_next_row(self) -> int:
        return self._options.start_row + max(self._row_count, self._digest.expected_row_count)

    def _print_summary(self, *, is_interrupted: bool) -> None:
        options = self._options
        if options.quiet and not options.json:
            return
        fields = summary.build_summary(
            self._job, self._statistics, self._reader.columns, all_keys=options.json
        )
        fields["input"] = self._reader.describe_format()
        if self._plan.repeated_run:
            fields["previously_learned_rows"] = self._plan.repeated_run.row_count
        if is_interrupted:
            fields["interrupted_before_row"] = self._get_next_row()
        click.echo((summary.format_json if options.json else summary.format_text)(fields), err=True)
