"""The output file of a run. An existing file is replaced only by a run that succeeds."""

import io
import os
import shutil
import stat
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from streamfit.cli.io.formats import is_appendable
from streamfit.cli.types import Destination

_READ_BYTES = 1 << 20
# A prefix keeps the extension, and the leading point keeps the file out of `*.csv`.
_PARTIAL_PREFIX = ".partial."


class OutputMark(NamedTuple):
    """The identity of the first `size` bytes of an output."""

    size: int = 0
    # The CRC-32, or `None` for standard output, which cannot be read.
    checksum: int | None = 0


class OutputFile:
    def __init__(self, path: Path | None) -> None:
        self.path = None if str(path) == "-" else path
        self.is_appendable = is_appendable(self.path)
        # Both are `None` unless the output is, or will be, a regular file.
        self._final_path = self._partial_path = None
        if self.path and (self.path.is_file() or not self.path.exists()):
            self._final_path = self.path.resolve()
            self._partial_path = self._final_path.with_name(_PARTIAL_PREFIX + self.path.name)
        self._current_path: Path | None = None
        self._mark = OutputMark()

    def has_content(self) -> bool:
        return bool(
            self._final_path and self._final_path.exists() and self._final_path.stat().st_size
        )

    def starts_with(self, mark: OutputMark | None) -> bool:
        """Return whether the output, or the partial output of a stopped run, has this content."""
        if mark is None or not mark.size:
            return False
        return self._find_path(mark) is not None if self.path else mark == self.compute_mark()

    def _find_path(self, mark: OutputMark) -> Path | None:
        for path in self._partial_path, self._final_path:
            if path and path.exists() and _extend_mark(OutputMark(), path, mark.size) == mark:
                return path
        return None

    def open_new(self) -> Destination:
        if not (self._final_path and self._partial_path):
            return Destination(self.path)
        self._partial_path.unlink(missing_ok=True)
        self._current_path = self._final_path
        if self.has_content():
            self._current_path = self._partial_path
            self._partial_path.touch()
            shutil.copymode(self._final_path, self._partial_path)
        return Destination(self._current_path)

    def open_at(self, mark: OutputMark, *, keeps_later_lines: bool = False) -> Destination:
        """Continue after `mark`, for which `starts_with` holds, and remove what follows it."""
        self._current_path, self._mark = self._find_path(mark), mark
        if self._current_path:
            with self._current_path.open("r+b") as file:
                file.seek(mark.size)
                lines = file if keeps_later_lines else ()
                size = mark.size + sum(len(line) for line in lines if line.endswith(b"\n"))
                # In UTF-16, a zero byte follows the byte of the line break.
                file.seek(size)
                file.truncate(size + (size > mark.size and file.read(1) == b"\0"))
        return Destination(self._current_path, is_append=True)

    def compute_mark(self) -> OutputMark | None:
        """Return the identity of all that has been written, or `None` if the output is no file."""
        if self._current_path:
            start = self._mark if self.is_appendable else OutputMark()
            self._mark = _extend_mark(start, self._current_path, sys.maxsize)
            return self._mark
        try:
            status = os.fstat(sys.stdout.buffer.fileno())
        except io.UnsupportedOperation:
            return None
        is_file = self.path is None and stat.S_ISREG(status.st_mode)
        return OutputMark(status.st_size, None) if is_file else None

    @property
    def is_partial(self) -> bool:
        return self._current_path is not None and self._current_path == self._partial_path

    def replace_existing(self) -> None:
        """Give the rows written so far the output's name. Writing can continue."""
        if self.is_partial and self._current_path and self._final_path:
            self._current_path = self._current_path.replace(self._final_path)

    def remove_partial(self) -> None:
        if self.is_partial and self._current_path:
            self._current_path.unlink(missing_ok=True)


def _extend_mark(mark: OutputMark, path: Path, max_size: int) -> OutputMark:
    size, checksum = mark.size, mark.checksum or 0
    with path.open("rb") as file:
        file.seek(size)
        while data := file.read(min(_READ_BYTES, max_size - size)):
            size, checksum = size + len(data), zlib.crc32(data, checksum)
    return OutputMark(size, checksum)
