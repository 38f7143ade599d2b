"""File formats and compression codecs, by extension."""

import enum
from pathlib import Path

from streamfit.cli.errors import InputError


class FileFormat(enum.StrEnum):
    DELIMITED = "delimited"
    JSON_LINES = "JSON Lines"
    PARQUET = "Parquet"
    EXCEL = "Excel"
    WAV = "WAV"


_FORMATS = frozendict(
    dict.fromkeys((".csv", ".tsv"), FileFormat.DELIMITED)
    | dict.fromkeys((".jsonl", ".ndjson"), FileFormat.JSON_LINES)
    | dict.fromkeys((".parquet", ".pq"), FileFormat.PARQUET)
    | dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), FileFormat.EXCEL)
    | {".wav": FileFormat.WAV}
)
_CODECS = frozendict({".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"})
TEXT_FORMATS = (FileFormat.DELIMITED, FileFormat.JSON_LINES)


def get_codec(path: Path | None) -> str | None:
    """Return Arrow's name of the codec that the last extension stands for."""
    return _CODECS.get(path.suffix.lower()) if path else None


def get_extension(path: Path | None) -> str:
    """Return the lowercase extension, which for log.csv.gz is ".csv"."""
    return (Path(path.stem) if get_codec(path) else path).suffix.lower() if path else ""


def get_format(path: Path | None) -> FileFormat | None:
    """Return the format that the extension names, or `None` for any other extension."""
    file_format = _FORMATS.get(get_extension(path))
    if get_codec(path) and file_format not in (None, *TEXT_FORMATS):
        raise InputError(f"{path}: only text formats can be compressed, not {file_format}")
    return file_format


def is_appendable(path: Path | None) -> bool:
    """Return whether rows can be added to such a file without rewriting it."""
    return get_format(path) in (None, *TEXT_FORMATS) and not get_codec(path)
