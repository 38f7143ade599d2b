"""Decoding of a file or a live pipe into complete lines, as many at a time as are available."""

import codecs
import io
import os
import queue
import stat
import threading
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa

from streamfit.cli.errors import InputError
from streamfit.cli.io.formats import get_codec

BLOCK_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 1 << 24
# A Unicode noncharacter, which stands for bytes that are invalid in the encoding.
UNDECODABLE = "\uffff"
# The timeout lets the caller handle signals and save checkpoints while a pipe is idle.
_READ_TIMEOUT_SECONDS = 0.1
_MAX_QUEUED_CHUNKS = 64
# A table has too few letters to tell the single-byte encodings apart.
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ERROR_HANDLER = "streamfit.mark_undecodable"

codecs.register_error(_ERROR_HANDLER, lambda error: (UNDECODABLE, error.end))


class _StandardInputFile(io.FileIO):
    """A regular file on standard input. Its readers share a descriptor, so each has an offset."""

    def __init__(self) -> None:
        super().__init__(0, closefd=False)
        self._offset = 0

    def read(self, size: int | None = -1) -> bytes:
        self.seek(self._offset)
        data = super().read(size)
        self._offset += len(data)
        return data


class LineSource:
    """The lines of `path`, or of `content` if that is given."""

    def __init__(self, path: Path, encoding: str | None, content: bytes | None = None) -> None:
        self._path = path
        self._file: Any
        if content is not None:
            self._file, self.is_live, self.size = io.BytesIO(content), False, len(content)
        else:
            status = os.stat(0 if str(path) == "-" else path)
            self.is_live = not stat.S_ISREG(status.st_mode)
            self.size = 0 if self.is_live else status.st_size
            if str(path) != "-":
                self._file = io.FileIO(path)
            else:
                self._file = io.FileIO(0, closefd=False) if self.is_live else _StandardInputFile()
        codec = get_codec(path)
        self._stream = pa.CompressedInputStream(self._file, codec) if codec else self._file
        # Without the option, it is detected in the first block.
        self.encoding = encoding
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._partial_line = ""
        self.is_at_eof = False
        if self.is_live:
            self._chunks: queue.Queue[bytes | OSError] = queue.Queue(_MAX_QUEUED_CHUNKS)
            threading.Thread(target=self._fill_queue, daemon=True).start()

    @property
    def position(self) -> int:
        return 0 if self.is_live else int(self._file.tell())

    def close(self) -> None:
        # A pipe stays open, since the reader thread may be blocked on it.
        if not self.is_live:
            self._stream.close()

    def _fill_queue(self) -> None:
        try:
            while data := self._stream.read(BLOCK_BYTES // 16):
                self._chunks.put(data)
            self._chunks.put(b"")
        except OSError as error:
            self._chunks.put(error)

    def _read_available_bytes(self) -> bytes:
        if not self.is_live:
            data: bytes = self._stream.read(BLOCK_BYTES)
            self.is_at_eof = len(data) < BLOCK_BYTES
            return data
        buffer = bytearray()
        while len(buffer) < BLOCK_BYTES and not self.is_at_eof:
            try:
                chunk = self._chunks.get(block=not buffer, timeout=_READ_TIMEOUT_SECONDS)
            except queue.Empty:
                break
            if isinstance(chunk, OSError):
                raise chunk
            buffer += chunk
            self.is_at_eof = not chunk
        return bytes(buffer)

    def read_lines(self) -> str:
        """Return newline-terminated lines, or "" if a pipe has none before the timeout."""
        try:
            data = self._read_available_bytes()
            text = self._partial_line + self._decode_bytes(data)
        except (OSError, UnicodeError) as error:
            raise InputError(f"{self._path} cannot be read: {error}") from None
        if self.is_at_eof and text and not text.endswith("\n"):
            text += "\n"
        lines, newline, self._partial_line = text.rpartition("\n")
        if len(self._partial_line) > MAX_LINE_CHARACTERS:
            raise InputError(f"a line is longer than {MAX_LINE_CHARACTERS:,} characters")
        return lines + newline

    def read_nonempty_lines(self) -> str:
        """Wait for a line that is not blank, or for the end of the input."""
        text = self.read_lines()
        while not (text.strip() or self.is_at_eof):
            text += self.read_lines()
        return text

    def _decode_bytes(self, data: bytes) -> str:
        if self._decoder:
            return self._decoder.decode(data, final=self.is_at_eof)
        if not data:
            return ""
        self.encoding = self.encoding or _detect_encoding(data)
        decoder = codecs.getincrementaldecoder(self.encoding)(_ERROR_HANDLER)
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        return self._decode_bytes(data).removeprefix("\ufeff")


def _detect_encoding(data: bytes) -> str:
    # The sample ends at a line break and has an even length, so that it splits no character.
    end = max(data.rfind(b"\n"), data.rfind(b"\r"), 0)
    match = charset_normalizer.from_bytes(
        data[: end + end % 2] or data, cp_isolation=_DETECTED_ENCODINGS, threshold=1.0
    ).best()
    return codecs.lookup(match.encoding).name if match else "utf-8"
