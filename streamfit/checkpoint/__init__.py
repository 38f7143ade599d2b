"""Checkpoints: a model in one file, from which its stream resumes bit for bit.

>>> import streamfit
>>> from streamfit import checkpoint
>>> model = streamfit.RobustRLS(memory=500)
>>> model.learn_many([[1.0], [2.0], [3.0]], [2.0, 4.0, 6.0])
>>> restored = checkpoint.loads(checkpoint.dumps(model))
>>> restored.memory, restored.n_seen
(500, 3)
"""

import io
import os
from typing import Any

from streamfit.checkpoint import archive
from streamfit.checkpoint.atomic import Path, replace_atomically
from streamfit.checkpoint.protocol import CheckpointError, allocate_model, restore_model
lazy from streamfit.checkpoint.v1_pickle import MigratingUnpickler

__all__ = [
    "CheckpointError",
    "allocate_model",
    "dumps",
    "load",
    "load_pickle",
    "loads",
    "read_note",
    "restore_model",
    "save",
]


def save(model: Any, path: Path, note: Any = None) -> None:
    """Write a model or a fleet atomically: after an error or a kill, the old file is intact.

    `note` is any JSON value, such as the number of rows that have been read.
    """
    with replace_atomically(path) as file:
        archive.write_model(model, file, note)


def load(path: Path) -> Any:
    """Return the model in a file, or raise `CheckpointError`. No code from the file is run."""
    with open(path, "rb") as file:
        return archive.read_checkpoint(file, os.fspath(path))[0]


def load_pickle(path: Path) -> Any:
    """Return the object in a pickle file of this or any earlier release, including 0.1.0.

    Like `pickle.load`, this runs code that the file names, so the file must be trusted.
    """
    with open(path, "rb") as file:
        return MigratingUnpickler(file).load()


def dumps(model: Any, note: Any = None) -> bytes:
    """Return the bytes that `save` would write."""
    file = io.BytesIO()
    archive.write_model(model, file, note)
    return file.getvalue()


def loads(data: bytes) -> Any:
    """Return the model in the bytes of a checkpoint."""
    return archive.read_checkpoint(io.BytesIO(data), "the data")[0]


def read_note(source: Path | bytes) -> Any:
    """Return the note of a checkpoint, given as a path or as bytes. The states are not read."""
    if isinstance(source, bytes | bytearray):
        return archive.read_note(io.BytesIO(source), "the data")
    with open(source, "rb") as file:
        return archive.read_note(file, os.fspath(source))
