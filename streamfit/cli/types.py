"""The data types and protocols that connect readers, jobs and writers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa

# `NamedTuple` evaluates its annotations, which would resolve a lazy import and load numba.
if TYPE_CHECKING:
    from streamfit.base.result import Result

type Array = NDArray[np.float64]
# A role is an option that selects columns, such as "target". This maps each role to its columns.
type Roles = dict[str, list[str]]


class ColumnSelection(NamedTuple):
    """The columns to parse. `numeric_columns` includes `time_column`."""

    numeric_columns: Sequence[str]
    key_column: str | None = None
    time_column: str | None = None
    time_format: str | None = None


class Block(NamedTuple):
    """Consecutive input rows. For a table, `keys` and `rows` are Arrow strings.

    `cells` has an Arrow array for each column of a table: strings, or the types of a Parquet file.
    """

    numbers: dict[str, Array]
    keys: Any = None
    rows: Any = None
    cells: Sequence[Any] = ()
    # The cells of the time column, if one is selected.
    time_cells: Any = None

    @property
    def row_count(self) -> int:
        return len(next(iter(self.numbers.values())))

    def slice_rows(self, start: int, stop: int | None = None) -> Block:
        keys, rows, times = (
            None if text is None else text[start:stop]
            for text in (self.keys, self.rows, self.time_cells)
        )
        numbers = {name: values[start:stop] for name, values in self.numbers.items()}
        return Block(numbers, keys, rows, [column[start:stop] for column in self.cells], times)

    def select_columns(self, names: Sequence[str]) -> Any:
        """Return these numeric columns as an Arrow table, or `None` if `names` is empty."""
        return pa.table({name: self.numbers[name] for name in names}) if names else None


class BlockResult(NamedTuple):
    """A block, the model's result for its rows, and the columns to append to them."""

    block: Block
    result: Result
    output_columns: list[NDArray[Any]]


class Destination(NamedTuple):
    """Where a writer writes. The format follows from `--output`, which may be another path."""

    # `None` for standard output.
    path: Path | None
    # The file already has the header and earlier rows.
    is_append: bool = False


class BlockWriter(Protocol):
    def write(self, block: Block, output_columns: Sequence[NDArray[Any]]) -> None: ...
    def close(self) -> None: ...


class BlockReader(Protocol):
    columns: list[str]
    # True for a pipe or a terminal, which has no size and can be read only once.
    is_live: bool
    # `size` and `position` have the same unit: bytes for text, rows for Parquet and audio.
    size: int

    @property
    def position(self) -> int: ...
    def find_numeric_columns(self, candidates: Sequence[str]) -> list[str]: ...
    def find_source_column(self, name: str) -> str | None: ...
    def read_blocks(self, selection: ColumnSelection) -> Iterator[Block | None]: ...
    def open_writer(self, output_names: Sequence[str], destination: Destination) -> BlockWriter: ...
    def describe_format(self) -> dict[str, object]: ...
    def close(self) -> None: ...
