"""Atomic replacement of a file."""

import contextlib
import os
import pathlib
import secrets
import shutil
from collections.abc import Iterator
from typing import BinaryIO

type Path = str | os.PathLike[str]


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file. On success, sync it and rename it to `path`, with the same mode."""
    target = pathlib.Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write to {os.fspath(path)}: it is not a regular file")
    temporary_path = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
        if isinstance(error, OSError) and error.filename == str(temporary_path):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    _sync_directory(target.parent)


def _sync_directory(directory: pathlib.Path) -> None:
    """Make a rename durable, on the systems that support fsync on a directory."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
