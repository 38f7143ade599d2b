"""What the commands share for WAV files."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

lazy import soundfile

from streamfit.cli.errors import InputError
from streamfit.cli.job import Job
lazy from streamfit.cli.io.wav import WavReader, read_wav_format
lazy from streamfit.cli.pipeline import run_job


def is_wav_file(path: Path) -> bool:
    return path.suffix.lower() == ".wav"


@contextlib.contextmanager
def _convert_audio_errors() -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise InputError(f"the audio cannot be read or written: {error.error_string}") from None


def read_audio_format(path: Path) -> tuple[int, int]:
    """Return a WAV file's sample rate and channel count."""
    with _convert_audio_errors():
        return read_wav_format(path)


def run_audio_job(
    job_class: type[Job],
    parameters: dict[str, Any],
    reference_paths: Sequence[Path] = (),
    **options: Any,
) -> None:
    """Run a job whose input and output are WAV files."""
    if parameters["output"] is None or not is_wav_file(parameters["output"]):
        raise InputError("the result of a WAV file is a WAV file: give --output NAME.wav")
    open_reader = functools.partial(WavReader, reference_paths)
    with _convert_audio_errors():
        run_job(
            job_class, parameters, open_reader=open_reader, other_inputs=reference_paths, **options
        )
