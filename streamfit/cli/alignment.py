"""Pairs the delayed results of a despiker, or of a fleet of them, with their input rows."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfit.cli.types import Array, Block
from streamfit.despiking.despiker import Despiked
from streamfit.fleet.fleet import Fleet

# Rows are written in input order, so an idle key blocks all later rows. Its rows are written with
# less look-ahead once the buffer exceeds this multiple of the rows that all keys together delay.
_MAX_BUFFER_RATIO = 8
# A file has no latency to limit, so its buffer can also grow to this size.
_MAX_FILE_BUFFER_ROWS = 2**17


class RowAligner:
    """Buffers rows until their results arrive, `delay` rows of the same key later."""

    def __init__(self, model: Any, signal_names: Sequence[str]) -> None:
        self.is_live = True
        self._model, self._signal_names = model, signal_names
        self._is_fleet = isinstance(model, Fleet)
        self._delay = (model.model if self._is_fleet else model).delay
        self._rows: Block | None = None
        # The result table of the buffered rows, and which of them have their result.
        self._table: Array = np.empty(0)
        self._is_ready: NDArray[np.bool_] = np.empty(0, bool)

    def align_block(self, block: Block, result: Despiked) -> tuple[Block, Despiked]:
        """Add a block and the model's result for it. Return the rows that can be written."""
        if not self._delay:
            return block, result
        if self._rows is None:
            self._rows, self._table = block, result._table.copy()
        else:
            self._rows = _concatenate_blocks(self._rows, block)
            self._table = np.concatenate([self._table, result._table], axis=1)
        self._is_ready = np.append(self._is_ready, np.zeros(block.row_count, bool))
        self._assign_results(self._rows.keys, len(self._is_ready), result._table)
        blocked_count = len(self._is_ready) - self._count_ready_rows()
        if self._is_fleet and blocked_count > (max_rows := self._get_max_buffer_rows()):
            self._assign_pending_results(self._rows, len(self._is_ready) - max_rows // 2)
        return self._pop_ready_rows(self._rows)

    def flush_rows(self) -> tuple[Block, Despiked] | None:
        """Return all buffered rows, as classified so far."""
        if self._rows is None or not self._rows.row_count:
            return None
        self._assign_pending_results(self._rows, self._rows.row_count)
        return self._pop_ready_rows(self._rows)

    def _get_max_buffer_rows(self) -> int:
        max_rows: int = _MAX_BUFFER_RATIO * self._delay * len(self._model)
        return max_rows if self.is_live else max(max_rows, _MAX_FILE_BUFFER_ROWS)

    def _assign_pending_results(self, rows: Block, stop: int) -> None:
        """Flush a copy of the model, to complete the first `stop` buffered rows."""
        if not self._is_fleet:
            flushed = self._model.flush()._table
            self._assign_results(None, rows.row_count + self._delay, flushed, stop)
            return
        # Missing samples flush all keys in one call.
        idle_keys = rows.keys[:stop].filter(~self._is_ready[:stop]).unique()
        keys = idle_keys.take(np.arange(len(idle_keys)).repeat(self._delay))
        missing = pa.table(dict.fromkeys(self._signal_names, np.full(len(keys), math.nan)))
        flushed = copy.deepcopy(self._model).process(keys, missing)._table
        all_keys = pa.concat_arrays([rows.keys, keys])
        self._assign_results(all_keys, len(all_keys), flushed, stop)

    def _assign_results(
        self, keys: Any, row_count: int, table: Array, stop: int | None = None
    ) -> None:
        """Move the results of the last of `row_count` rows back by `delay` rows of their key.

        A result whose row is not among the first `stop` buffered rows is discarded.
        """
        codes = np.zeros(row_count, int) if keys is None else keys.dictionary_encode().indices
        order = np.argsort(codes := np.asarray(codes), kind="stable")
        targets, sources = order[: -self._delay], order[self._delay :]
        first_source = row_count - table.shape[1]
        is_valid = (codes[targets] == codes[sources]) & (sources >= first_source)
        is_valid &= targets < (row_count if stop is None else stop)
        self._table[:, targets[is_valid]] = table[:, sources[is_valid] - first_source]
        self._is_ready[targets[is_valid]] = True

    def _count_ready_rows(self) -> int:
        return int(np.append(self._is_ready, False).argmin())

    def _pop_ready_rows(self, rows: Block) -> tuple[Block, Despiked]:
        count, table = self._count_ready_rows(), self._table
        self._rows, self._table = rows.slice_rows(count), table[:, count:]
        self._is_ready = self._is_ready[count:]
        return rows.slice_rows(0, count), Despiked(table[:, :count])


def _concatenate_blocks(first: Block, second: Block) -> Block:
    def concatenate_text(*arrays: Any) -> Any:
        return None if arrays[0] is None else pa.concat_arrays(arrays)

    return Block(
        {name: np.append(values, second.numbers[name]) for name, values in first.numbers.items()},
        concatenate_text(first.keys, second.keys),
        concatenate_text(first.rows, second.rows),
        list(map(concatenate_text, first.cells, second.cells, strict=True)),
    )
