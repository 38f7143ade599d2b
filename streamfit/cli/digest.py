"""The identity of an input: checksums of its first rows, whatever its name or its block sizes."""

import zlib
from collections.abc import Mapping

import numpy as np

from streamfit.cli.io.records import join_rows
from streamfit.cli.types import Block

# By row count N, the CRC-32 of the first N rows.
type Checksums = Mapping[int, int]


class InputDigest:
    """Records checksums at each power of two and at the last two rows, and compares them.

    The last row of an earlier run may differ, since a logger may have been writing it.
    """

    def __init__(self, expected: Checksums = frozendict()) -> None:
        self._expected = expected
        self.expected_row_count = max(expected, default=0)
        self.row_count = 0
        self.has_mismatch = self.has_changed_last_row = False
        self._checksum = 0
        self._checksums: dict[int, int] = {}

    def add_block(self, block: Block) -> None:
        start, stop = self.row_count, self.row_count + block.row_count
        counts = {stop - 1, stop, *self._expected, *(1 << i for i in range(stop.bit_length()))}
        for count in sorted(count for count in counts if start < count <= stop):
            rows = slice(self.row_count - start, count - start)
            if block.rows is not None:
                data = join_rows(block.rows[rows])
            else:
                data = np.column_stack([values[rows] for values in block.numbers.values()])
            self.row_count, self._checksum = count, zlib.crc32(data, self._checksum)
            self._checksums[count] = self._checksum
            if self._expected.get(count, self._checksum) != self._checksum:
                self.has_changed_last_row = 1 < count == self.expected_row_count
                self.has_mismatch |= not self.has_changed_last_row
        self._checksums = {
            count: checksum
            for count, checksum in self._checksums.items()
            if count >= stop - 1 or count.bit_count() == 1
        }

    def get_checksums(self) -> Checksums:
        return self._checksums

    @property
    def has_expected_rows(self) -> bool:
        return self.row_count >= self.expected_row_count and not self.has_mismatch
