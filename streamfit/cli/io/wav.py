"""WAV files as tables, with a column for each channel."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from streamfit.cli.errors import InputError
from streamfit.cli.options import IOOptions
from streamfit.cli.types import Block, ColumnSelection, Destination

_BLOCK_FRAMES = 1 << 15
_MAX_HEADER_BYTES = 256
# After the chunk's name, size and version.
_PEAK_TIMESTAMP_OFFSET = 12


class WavReader:
    """Reads the channels of the main file, followed by those of the reference files."""

    is_live = False

    def __init__(
        self, reference_paths: Sequence[Path], options: IOOptions, named_columns: object
    ) -> None:
        self._options = options
        with contextlib.ExitStack() as stack:
            self._files = [
                _open_sound_file(path, stack) for path in (options.file, *reference_paths)
            ]
            self._main_file, *reference_files = self._files
            for reference_file in reference_files:
                if reference_file.samplerate != self._main_file.samplerate:
                    raise InputError(
                        f"the reference is at {reference_file.samplerate} Hz and the signal at "
                        f"{self._main_file.samplerate} Hz: resample one of them"
                    )
            self._stack = stack.pop_all()
        main_columns = [f"channel{j + 1}" for j in range(self._main_file.channels)]
        self._reference_columns = [
            f"reference{j + 1}" for file in reference_files for j in range(file.channels)
        ]
        self.columns, self.size = (
            main_columns + self._reference_columns,
            int(self._main_file.frames),
        )
        self._writer: WavWriter | None = None

    @property
    def position(self) -> int:
        return int(self._main_file.tell())

    def find_numeric_columns(self, candidates: Sequence[str]) -> list[str]:
        return [name for name in self._reference_columns or self.columns if name in candidates]

    def find_source_column(self, name: str) -> None:
        """No channel is a cleaned copy of another."""

    def read_blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        for file in self._files:
            file.seek(min(self._options.start_row - 1, file.frames))
        while length := min(self.size - self.position, _BLOCK_FRAMES):
            # A reference that is shorter than the main file is zero-padded.
            frames = [file.read(length, always_2d=True, fill_value=0.0) for file in self._files]
            channels = dict(zip(self.columns, np.hstack(frames).T, strict=True))
            yield Block({name: channels[name] for name in selection.numeric_columns})

    def open_writer(self, output_names: Sequence[str], destination: Destination) -> WavWriter:
        indices = [j for j, name in enumerate(output_names) if name.startswith("cleaned")]
        self._writer = WavWriter(destination.path, self._main_file, indices)
        return self._writer

    def describe_format(self) -> dict[str, object]:
        clipped_count = self._writer.clipped_count if self._writer else 0
        return {"sample_rate": self._main_file.samplerate, "clipped_samples": clipped_count}

    def close(self) -> None:
        self._stack.close()


class WavWriter:
    """Writes some output columns as channels, in the input's sample rate and format."""

    def __init__(self, path: Any, input_file: Any, column_indices: Sequence[int]) -> None:
        self._file = soundfile.SoundFile(
            path, "w", input_file.samplerate, len(column_indices), input_file.subtype
        )
        self._column_indices, self.clipped_count = column_indices, 0
        self._max_amplitude = np.inf if input_file.subtype in ("FLOAT", "DOUBLE") else 1.0

    def write(self, block: Block, output_columns: Sequence[NDArray[Any]]) -> None:
        channels = np.column_stack([output_columns[j] for j in self._column_indices])
        samples = np.nan_to_num(channels, posinf=0.0, neginf=0.0)
        self.clipped_count += int((np.abs(samples) > self._max_amplitude).sum())
        self._file.write(samples.clip(-self._max_amplitude, self._max_amplitude))

    def close(self) -> None:
        self._file.close()
        # A float file's PEAK chunk has the time of writing. Zero makes the bytes reproducible.
        with open(self._file.name, "r+b") as file:
            offset = file.read(_MAX_HEADER_BYTES).partition(b"data")[0].find(b"PEAK")
            if offset >= 0:
                file.seek(offset + _PEAK_TIMESTAMP_OFFSET)
                file.write(bytes(4))


def read_wav_format(path: Path) -> tuple[int, int]:
    """Return the sample rate and the channel count."""
    with contextlib.ExitStack() as stack:
        file = _open_sound_file(path, stack)
        return file.samplerate, file.channels


def _open_sound_file(path: Path, stack: contextlib.ExitStack) -> Any:
    # Python's `open` reports why a file cannot be opened, and libsndfile does not.
    descriptor = stack.enter_context(path.open("rb")).fileno()
    return stack.enter_context(soundfile.SoundFile(descriptor, closefd=False))
