"""The `streamfit dehum` command."""

from typing import Any

import click
lazy from matplotlib.figure import Figure

import streamfit
from streamfit.cli import options
from streamfit.cli.commands.audio import is_wav_file, read_audio_format, run_audio_job
from streamfit.cli.errors import InputError
from streamfit.cli.job import Job, build_output_names, interleave_columns
from streamfit.cli.types import Block, BlockResult, Roles
lazy from streamfit.cli.pipeline import run_job
lazy from streamfit.cli.trace import Trace


class DehumJob(Job):
    command = "dehum"
    role_names = ("columns", "by")
    default_role = "columns"
    has_prediction_error = False
    needs_all_rows = True

    def __init__(self, model: Any, roles: Roles, metadata: dict[str, Any]) -> None:
        super().__init__(model, roles, metadata)
        self._has_removed_hum = False

    @classmethod
    def create_model(cls, **options: Any) -> Any:
        if "sample_rate" not in options:
            raise click.UsageError("Missing option '--sample-rate'.")
        return streamfit.HumCanceller(**options)

    def get_signal_names(self) -> list[str]:
        return self.roles["columns"]

    def get_output_names(self) -> list[str]:
        return build_output_names(["cleaned", "hum"], self.get_signal_names())

    def process_block(self, block: Block) -> BlockResult:
        result = self.call_model(block, block.select_columns(self.get_signal_names()))
        self._has_removed_hum |= bool(result.error.any())
        return BlockResult(block, result, interleave_columns(result.value, result.error))

    def describe_model(self, model: Any) -> dict[str, Any]:
        if not self._has_removed_hum:
            return {"warning": "no hum was found: check --sample-rate and --frequency"}
        summary: dict[str, Any] = model.get_summary()
        return summary

    def draw_figure(self, figure: Figure, trace: Trace) -> None:
        names = self.get_signal_names()[: trace.MAX_SIGNALS]
        panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for index, (name, axes) in enumerate(zip(names, panels, strict=True)):
            trace.draw_cleaning(axes, name, trace.get_result(index).prediction)
        figure.set_size_inches(10, 1 + 2.6 * len(names))


@click.command()
@options.create_column_option("--columns", "The signals to clean.  [default: all numeric columns]")
@options.ignore_option
@options.by_option
@click.option("--sample-rate", type=float, metavar="HZ", help="Rows a second. A table needs it.")
@click.option(
    "--frequency",
    type=options.parse_number_or_auto,
    metavar="HZ",
    help="The hum's nominal fundamental.  [default: auto, which is 50 or 60]",
)
@click.option("--n-harmonics", type=int, help="Counting the fundamental.  [default: 40]")
@options.shared_options
def dehum(**parameters: Any) -> None:
    """Remove mains hum and its harmonics, with no reference.

    Adds cleaned and hum, for each signal. A WAV file gives a WAV file:

        streamfit dehum speech.wav --output clean.wav
    """
    if not is_wav_file(parameters["file"]):
        run_job(DehumJob, parameters)
        return
    if parameters["by"]:
        raise InputError("--by applies to tables, not to a WAV file")
    sample_rate, _ = read_audio_format(parameters["file"])
    if parameters["sample_rate"] not in (None, sample_rate):
        raise InputError(f"--sample-rate contradicts the WAV file's {sample_rate} Hz: omit it")
    run_audio_job(DehumJob, parameters | {"sample_rate": sample_rate})
