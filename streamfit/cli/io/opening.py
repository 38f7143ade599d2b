"""The choice of a reader for a table."""

import contextlib
from collections.abc import Sequence

from streamfit.cli.errors import InputError
from streamfit.cli.io.formats import FileFormat, get_format
from streamfit.cli.io.reader import JsonLinesReader, TextReader
from streamfit.cli.io.source import LineSource
from streamfit.cli.io.typed_readers import ExcelReader, ParquetReader
from streamfit.cli.options import IOOptions
from streamfit.cli.types import BlockReader


def open_table(options: IOOptions, named_columns: Sequence[str]) -> BlockReader:
    """Open the input by its extension. Other text, such as a pipe's, is JSON if it starts so."""
    file_format = get_format(options.file)
    if file_format is FileFormat.WAV:
        raise InputError(f"{options.file}: this command reads tables, not WAV files")
    if file_format is FileFormat.PARQUET:
        return ParquetReader(options)
    if file_format is FileFormat.EXCEL:
        return ExcelReader(options, named_columns)
    with contextlib.ExitStack() as stack:
        source = LineSource(options.file, options.encoding)
        stack.callback(source.close)
        text = source.read_nonempty_lines()
        is_json = file_format is None and text.lstrip().startswith(('{"', '{ "'))
        reader = (
            JsonLinesReader(options, source, text)
            if is_json or file_format is FileFormat.JSON_LINES
            else TextReader(options, named_columns, source, text)
        )
        stack.pop_all()
    return reader
