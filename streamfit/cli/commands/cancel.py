"""The `streamfit cancel` command."""

import math
from pathlib import Path
from typing import Any

import click
import numpy as np
lazy from matplotlib.figure import Figure

import streamfit
from streamfit.cli import options, regressors
from streamfit.cli.commands.audio import is_wav_file, read_audio_format, run_audio_job
from streamfit.cli.errors import InputError, format_option
from streamfit.cli.job import Job
from streamfit.cli.types import Block, BlockResult, Roles
lazy from streamfit import checkpoint, plot
lazy from streamfit.cli.pipeline import run_job
lazy from streamfit.cli.trace import Trace
lazy from streamfit.filtering import echo_canceller

_DEFAULT_REGRESSOR = "nlms"
_DEFAULT_TABLE_TAPS = 32
_DEFAULT_AUDIO_TAPS = 1024
_ADAPTIVE_FILTER_OPTIONS = "taps", "model", "memory", "seed"
_ECHO_CANCELLER_OPTIONS = "filter_duration", "max_delay", "suppress"
# Below this reduction of a WAV file's level, the summary has a warning.
_MIN_ERLE_DB = 1.0


class CancelJob(Job):
    command = "cancel"
    role_names = ("target", "reference")
    required_roles = ("target",)
    default_role = "reference"
    default_regressor = _DEFAULT_REGRESSOR
    default_taps = _DEFAULT_TABLE_TAPS

    @classmethod
    def create_model(cls, taps: int | None = None, **options: Any) -> Any:
        model = regressors.create_regressor(cls.default_regressor, **options) if options else None
        return streamfit.AdaptiveFilter(cls.default_taps if taps is None else taps, model)

    def get_signal_names(self) -> list[str]:
        return self.roles["target"]

    def get_output_names(self) -> list[str]:
        return ["prediction", "cleaned", "outlier"]

    def process_block(self, block: Block) -> BlockResult:
        u, d = block.select_columns(self.roles["reference"]), block.numbers[self.roles["target"][0]]
        result = self.call_model(block, u, d)
        return BlockResult(block, result, [result.prediction, result.error, result.outlier])

    def describe_model(self, model: Any) -> dict[str, Any]:
        return {"taps": model.taps, "scale": model.scale, "weights": model.weights}

    def draw_figure(self, figure: Figure, trace: Trace) -> None:
        grid = figure.add_gridspec(2, height_ratios=(1, 1.2))
        axes, name = figure.add_subfigure(grid[0]).subplots(), self.get_signal_names()[0]
        trace.draw_cleaning(axes, name, trace.get_result(0).error)
        self.draw_response(figure.add_subfigure(grid[1]))
        figure.set_size_inches(10, 7)

    def draw_response(self, figure: Any) -> None:
        plot.response(self.model, figure=figure)


class CancelAudioJob(CancelJob):
    """An `AdaptiveFilter` on a WAV file. It also measures the level reduction."""

    default_taps = _DEFAULT_AUDIO_TAPS
    remedy = "check --reference, and that --taps covers the echo's delay"

    def __init__(self, model: Any, roles: Roles, metadata: dict[str, Any]) -> None:
        super().__init__(model, roles, metadata)
        # Of the input and of the output, without each block's mean.
        self._energies = np.zeros(2)

    def process_block(self, block: Block) -> BlockResult:
        return self.add_energies(super().process_block(block))

    def add_energies(self, processed: BlockResult) -> BlockResult:
        signals = np.array(
            [processed.block.numbers[self.roles["target"][0]], processed.result.error]
        )
        if (signals := signals[:, ~processed.result.skipped]).size:
            self._energies += signals.shape[1] * signals.var(axis=1)
        return processed

    def describe_model(self, model: Any) -> dict[str, Any]:
        return self.describe_reduction() | super().describe_model(model)

    def describe_reduction(self) -> dict[str, Any]:
        before, after = self._energies + np.finfo(float).tiny
        erle = 10 * (math.log10(before) - math.log10(after))
        warning = f"almost nothing was removed ({erle:z.1f} dB): {self.remedy}"
        return {"erle": erle} | ({"warning": warning} if erle < _MIN_ERLE_DB else {})


class EchoJob(CancelAudioJob):
    """An `EchoCanceller` on a WAV file. Each sample waits here for its delayed result."""

    remedy = "if there is an echo, check --target, --reference and --max-delay"

    def __init__(self, model: Any, roles: Roles, metadata: dict[str, Any]) -> None:
        super().__init__(model, roles, metadata)
        self._names = roles["reference"][0], roles["target"][0]
        self._pending = Block(dict.fromkeys(self._names, np.empty(0)))

    @classmethod
    def create_model(cls, taps: int | None = None, **options: Any) -> Any:
        return streamfit.EchoCanceller(**options)

    def process_block(self, block: Block) -> BlockResult:
        result = self.model.process(*(block.numbers[name] for name in self._names))
        pending = self._pending.numbers
        rows = Block({name: np.append(pending[name], block.numbers[name]) for name in pending})
        ready_count = max(rows.row_count - self.model.latency, 0)
        self._pending = rows.slice_rows(ready_count)
        return self._align_result(rows.slice_rows(0, ready_count), result)

    def flush_rows(self) -> BlockResult | None:
        return self._align_result(self._pending, self.model.flush())

    def _align_result(self, rows: Block, result: Any) -> BlockResult:
        """Pair `rows` with the last results. Earlier ones precede this run's first sample."""
        result = type(result)(result._table[:, len(result) - rows.row_count :])
        columns = [result.prediction, result.error, result.outlier]
        return self.add_energies(BlockResult(rows, result, columns))

    def describe_model(self, model: Any) -> dict[str, Any]:
        estimates = {"delay": model.delay, "clock_drift_ppm": model.clock_drift_ppm}
        return self.describe_reduction() | {"echo_detected": model.echo_detected} | estimates

    def draw_response(self, figure: Any) -> None:
        axes, weights = figure.subplots(), self.model.weights
        axes.plot(1000 * np.arange(len(weights)) / self.model.sample_rate, weights, linewidth=0.6)
        axes.set(xlabel="lag in ms", ylabel="impulse response")


@click.command()
@options.create_column_option("--target", "The column or channel to clean.", multiple_columns=False)
@click.option(
    "--reference",
    metavar="A,B",
    help="The columns or channels that the interference comes from, or a second WAV file.  "
    "[default: all others]",
)
@options.ignore_option
@click.option(
    "--suppress", is_flag=True, default=None, help="WAV: also suppress the residual echo."
)
@click.option(
    "--filter-duration", type=float, metavar="SECONDS", help="WAV: the echo's.  [default: 0.25]"
)
@click.option("--max-delay", type=float, metavar="SECONDS", help="WAV: searched.  [default: 0.6]")
@click.option(
    "--taps", type=int, help=f"[default: {_DEFAULT_TABLE_TAPS}; {_DEFAULT_AUDIO_TAPS} for WAV]"
)
@regressors.create_model_options(CancelJob.command, _DEFAULT_REGRESSOR)
@options.shared_options
def cancel(reference: str | None, **parameters: Any) -> None:
    """Cancel an echo or other interference, given its source.

    Adds prediction (the interference), cleaned and outlier. A WAV file gives a WAV file, and uses
    the acoustic echo canceller unless --taps or --model is given:

        streamfit cancel mic.wav --reference far.wav --output clean.wav
    """
    is_audio = is_wav_file(parameters["file"])
    paths = [Path(reference)] if is_audio and reference and is_wav_file(Path(reference)) else []
    is_named = reference and not paths
    parameters["reference"] = options.parse_column_list(reference or "") if is_named else None
    job_class = CancelAudioJob
    if obstacle := _find_echo_canceller_obstacle(parameters, paths):
        _check_no_echo_options(parameters, obstacle)
    else:
        job_class, parameters["sample_rate"] = EchoJob, read_audio_format(parameters["file"])[0]
    if is_audio:
        run_audio_job(job_class, parameters, paths, default_roles={"target": ["1"]})
    else:
        run_job(CancelJob, parameters)


def _load_saved_model(parameters: dict[str, Any]) -> Any:
    path = parameters["state"]
    return checkpoint.load(path) if path and path.exists() else None


def _find_echo_canceller_obstacle(parameters: dict[str, Any], paths: list[Path]) -> str | None:
    """Return why this run needs an `AdaptiveFilter`, or `None` if it uses an `EchoCanceller`."""
    if not is_wav_file(parameters["file"]):
        return "a table"
    for name in _ADAPTIVE_FILTER_OPTIONS:
        if parameters[name] is not None:
            return format_option(name)
    sample_rate, channel_count = read_audio_format(parameters["file"])
    if not echo_canceller.MIN_SAMPLE_RATE_HZ <= sample_rate <= echo_canceller.MAX_SAMPLE_RATE_HZ:
        return f"a sample rate of {sample_rate} Hz"
    if (saved_model := _load_saved_model(parameters)) is not None:
        is_echo_canceller = isinstance(saved_model, streamfit.EchoCanceller)
        if not is_echo_canceller or checkpoint.read_note(parameters["state"]):
            return None if is_echo_canceller else f"the {type(saved_model).__name__} in --state"
    reference_count = read_audio_format(paths[0])[1] if paths else channel_count - 1
    reference_count -= len(parameters["ignore"] or ())
    reference_count = len(parameters["reference"] or ()) or reference_count
    return "several reference channels" if reference_count > 1 else None


def _check_no_echo_options(parameters: dict[str, Any], obstacle: str) -> None:
    for name in _ECHO_CANCELLER_OPTIONS:
        if parameters[name] is not None:
            raise InputError(f"{format_option(name)} cannot be used with {obstacle}")
    if isinstance(_load_saved_model(parameters), streamfit.EchoCanceller):
        raise InputError(f"the EchoCanceller in --state cannot be used with {obstacle}")
