"""The `streamfit despike` command."""

import functools
from collections.abc import Iterator
from typing import Any

import click
lazy import soundfile

import streamfit
from streamfit.cli import options
from streamfit.cli.errors import InputError
from streamfit.cli.job import Job, build_output_names, interleave_columns
from streamfit.cli.types import Block, BlockResult, ColumnSelection, Roles
lazy from streamfit.cli.alignment import RowAligner
lazy from streamfit.cli.io.wav import WavReader
lazy from streamfit.cli.pipeline import run_job
lazy from streamfit.despiking.kernels.channel import get_max_run_length


class DespikeJob(Job):
    command = "despike"
    role_names = ("columns", "time", "by")
    default_role = "columns"
    allows_time_in_default_role = True
    has_prediction_error = False

    def __init__(
        self, model: Any, roles: Roles, metadata: dict[str, Any], time_format: str | None = None
    ) -> None:
        super().__init__(model, roles, metadata)
        if time_format:
            metadata["time_format"] = time_format
        self._aligner = RowAligner(model, self.get_signal_names())

    @classmethod
    def create_model(cls, **options: Any) -> Any:
        look_ahead = {"delay": get_max_run_length(options.get("width"))}
        return streamfit.Despiker(**look_ahead | options)

    def get_signal_names(self) -> list[str]:
        return self.roles["columns"]

    def get_column_selection(self) -> ColumnSelection:
        return super().get_column_selection()._replace(time_format=self.metadata.get("time_format"))

    def get_output_names(self) -> list[str]:
        return build_output_names(["cleaned", "outlier"], self.get_signal_names())

    def run_first_pass(self, blocks: Iterator[Block | None]) -> None:
        self._aligner.is_live = False

    def process_block(self, block: Block) -> BlockResult:
        times = block.numbers.get(self.get_column("time") or "")
        result = self.call_model(block, block.select_columns(self.get_signal_names()), t=times)
        return _build_block_result(*self._aligner.align_block(block, result))

    def flush_rows(self) -> BlockResult | None:
        pending = self._aligner.flush_rows()
        return pending and _build_block_result(*pending)

    def describe_model(self, model: Any) -> dict[str, Any]:
        return {}


def _build_block_result(rows: Block, result: Any) -> BlockResult:
    return BlockResult(rows, result, interleave_columns(result.value, result.outlier))


@click.command()
@options.create_column_option("--columns", "The signals to clean.  [default: all numeric columns]")
@options.ignore_option
@options.by_option
@options.create_column_option(
    "--time", "Numbers or dates, if rows are unevenly spaced.", multiple_columns=False
)
@click.option("--time-format", metavar="FORMAT", help="Such as %d/%m/%Y.  [default: ISO 8601]")
@click.option("--delay", type=int, help="Look-ahead rows; 0 for none.  [default: width + 3]")
@click.option("--threshold", type=float, help="In standard deviations.  [default: 4]")
@click.option("--width", type=int, help="The maximum length of a spike, in rows.  [default: 2]")
@options.shared_options
def despike(time_format: str | None, **parameters: Any) -> None:
    """Replace the spikes and gaps in signals.

    Adds cleaned and outlier, for each signal. A WAV file gives a WAV file:

        streamfit despike record.wav --output clean.wav
    """
    if parameters["file"].suffix.lower() == ".wav":
        _despike_audio(parameters)
    else:
        run_job(DespikeJob, parameters, time_format=time_format)


def _despike_audio(parameters: dict[str, Any]) -> None:
    if parameters["output"] is None or parameters["output"].suffix.lower() != ".wav":
        raise InputError("the result of a WAV file is a WAV file: give --output NAME.wav")
    if parameters["by"] or parameters["time"]:
        raise InputError("--by and --time apply to tables, not to a WAV file")
    try:
        run_job(DespikeJob, parameters, open_reader=functools.partial(WavReader, []))
    except soundfile.LibsndfileError as error:
        raise InputError(f"the audio cannot be read or written: {error.error_string}") from None
