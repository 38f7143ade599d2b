"""The checkpoint file: a zip of a JSON manifest and blocks of state records."""

import contextlib
import functools
import io
import json
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from streamfit import registry
from streamfit.checkpoint.json_codec import decode_value, encode_value
from streamfit.checkpoint.migrations import FORMAT_VERSION
from streamfit.checkpoint.protocol import (
    CheckpointError,
    SavedBlock,
    StateBlock,
    check_version,
)
from streamfit.runtime.serialization import Records, encode_records

_FORMAT_NAME = "streamfit checkpoint"
_MANIFEST_NAME = "streamfit.json"
_ZIP_MAGIC = b"PK\x03\x04"
# NumPy's default limit is too small for the keys of a nested state.
_MAX_ARRAY_HEADER_BYTES = 2**18
# The magic string, version and header length of a .npy file. The first newline after them ends the
# header.
_NPY_PREFIX_BYTES = 12


def write_model(model: Any, file: BinaryIO, note: Any) -> None:
    if not registry.is_registered(type(model)):
        raise TypeError(
            f"a checkpoint holds one of streamfit's own models, not a {type(model).__name__}"
        )
    manifest = {"format": _FORMAT_NAME, "version": FORMAT_VERSION, "note": note}
    manifest |= encode_value(model)
    entries: list[dict[str, Any]] = []
    with zipfile.ZipFile(file, "w") as archive:
        manifest |= model.export_state(lambda block: entries.append(_write_block(archive, block)))
        text = json.dumps(manifest | {"blocks": entries}, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), text)


def _write_block(archive: zipfile.ZipFile, block: StateBlock) -> dict[str, Any]:
    name = f"states/{len(archive.infolist())}.npy"
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        records = encode_records(block.template, block.states)
        member.write(_encode_header(records.dtype, len(records)))
        member.write(records.view(np.uint8))
    return {
        "file": name,
        "names": encode_value(list(block.names)),
        "columns": encode_value(list(block.columns)),
        "positions": block.positions,
    }


def read_checkpoint(file: BinaryIO, source: str, untrained: Any = None) -> tuple[Any, Any]:
    """Return the model in a file, and its note. `source` names the file in errors.

    An `untrained` model with the stored options receives the state, which saves building one.
    """
    with _open_archive(file, source) as (archive, manifest):
        options = {"model": manifest["model"]}
        model = untrained if encode_value(untrained) == options else decode_value(options)
        blocks = (_read_block(archive, entry, manifest["version"]) for entry in manifest["blocks"])
        model.import_state(blocks, manifest)
        return model, manifest["note"]


def read_note(file: BinaryIO, source: str) -> Any:
    with _open_archive(file, source) as (_, manifest):
        return manifest["note"]


def _read_block(archive: zipfile.ZipFile, entry: dict[str, Any], version: int) -> SavedBlock:
    names, columns = tuple(decode_value(entry["names"])), tuple(decode_value(entry["columns"]))
    # Any columns after the named ones are spare.
    if len(set(names)) != len(names) or set(names) != set(columns[: len(names)]):
        raise ValueError("its features' names and columns differ")
    # Reading the whole member verifies its CRC before any of it is parsed.
    records = _decode_records(archive.read(entry["file"]))
    return SavedBlock(names, columns, entry["positions"], records, version)


# The header of a .npy file takes longer to convert than one state, so both directions are cached.
@functools.lru_cache(16)
def _encode_header(dtype: np.dtype[np.void], count: int) -> bytes:
    file = io.BytesIO()
    header = {"descr": dtype.descr, "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_2_0(file, header)
    return file.getvalue()


@functools.lru_cache(16)
def _decode_header(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any]]:
    file, npy = io.BytesIO(header), np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    shape, _, dtype = read(file, _MAX_ARRAY_HEADER_BYTES)
    return shape, dtype


def _decode_records(content: bytes) -> Records:
    header_size = content.index(b"\n", _NPY_PREFIX_BYTES) + 1
    shape, dtype = _decode_header(content[:header_size])
    return np.frombuffer(content, dtype, offset=header_size).reshape(shape)


@contextlib.contextmanager
def _open_archive(file: BinaryIO, source: str) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """Yield the archive and its manifest. Any error in the block becomes a `CheckpointError`."""
    format_error = CheckpointError(f"{source} is not a streamfit checkpoint")
    if not _ZIP_MAGIC.startswith(file.read(len(_ZIP_MAGIC))):
        raise format_error
    try:
        with zipfile.ZipFile(file) as archive:
            if _MANIFEST_NAME not in archive.namelist():
                raise format_error
            manifest = json.loads(archive.read(_MANIFEST_NAME))
            if manifest["format"] != _FORMAT_NAME or manifest["version"] < 1:
                raise format_error
            check_version(manifest["version"], source)
            yield archive, manifest
    except CheckpointError, MemoryError:
        raise
    except Exception as error:
        # zipfile alone raises eight exception types, depending on which byte is wrong.
        raise CheckpointError(f"{source} is truncated or damaged: {error}") from error
