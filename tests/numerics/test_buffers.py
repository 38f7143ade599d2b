import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfit.numerics.buffers import DelayLines, RowBuffer
from streamfit.runtime.serialization import get_stored_arrays, restore_arrays


@given(st.integers(1, 6), st.integers(0, 20))
def test_row_buffer_returns_newest_rows_by_age(capacity, row_count):
    buffer = RowBuffer.create(capacity, 1)
    for value in range(row_count):
        buffer.push(np.array([value]), 1.0)
    values = [buffer.rows[buffer.get_slot(age), 0] for age in range(buffer.count)]
    assert values == list(range(row_count))[::-1][:capacity]


@pytest.mark.parametrize(
    ("buffer", "key", "value"),
    [
        (RowBuffer.create(3, 1), "count", 4),
        (RowBuffer.create(3, 1), "newest_slot", 3),
        (RowBuffer.create(3, 1), "newest_slot", -1),
        (DelayLines.create(1, 3), "head", 3),
    ],
)
def test_restoring_out_of_range_index_raises_value_error(buffer, key, value):
    states = buffer.memory[None].copy()
    saved = get_stored_arrays(buffer, states) | {key: np.array([value])}
    with pytest.raises(ValueError, match=f"{key}.*outside its range"):
        restore_arrays(buffer, states, saved)
