"""The short-block driver accepts only what it can read, and kernels free their arrays."""

import numpy as np
import pytest
from numba.core.runtime import _nrt_python

from streamfit import RobustRLS

ROW_COUNT = 150


def simulate_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(-50, 50, size=(ROW_COUNT, 3)).astype(float)
    return X, X @ [1.0, -2.0, 3.0] + rng.integers(-3, 4, ROW_COUNT)


def copy_unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape)


CONVERSIONS = {
    "contiguous": np.copy,
    "strided": lambda values: np.repeat(values, 2, axis=-1)[..., ::2],
    "column-major": np.asfortranarray,
    "unaligned": copy_unaligned,
    "big-endian": lambda values: values.astype(">f8"),
    "float32": lambda values: values.astype(np.float32),
    "int64": lambda values: values.astype(np.int64),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_short_blocks_of_any_array_layout_give_the_results_of_one_block(convert):
    (X, y), model = simulate_rows(), RobustRLS()
    blocks = np.array_split(np.arange(ROW_COUNT), 40)
    predictions = [model.process(convert(X[rows]), convert(y[rows])).prediction for rows in blocks]
    np.testing.assert_array_equal(np.concatenate(predictions), RobustRLS().process(X, y).prediction)


@pytest.mark.parametrize(
    ("input_shape", "target_count", "message"),
    [((2, 4), 2, "X has 4 columns"), ((2, 2), 2, "X has 2 columns"), ((2, 3), 1, "1 values for 2")],
)
def test_short_block_of_the_wrong_shape_raises_and_is_not_learned(
    input_shape, target_count, message
):
    model = RobustRLS()
    model.process(*simulate_rows())
    with pytest.raises(ValueError, match=message):
        model.process(np.ones(input_shape), np.ones(target_count))
    assert model.n_seen == ROW_COUNT


def test_masked_target_in_a_short_block_is_missing():
    model = RobustRLS()
    model.process(*simulate_rows())
    assert model.process(np.ones((1, 3)), np.ma.masked_array([5.0], [True])).skipped.all()


def test_start_up_refits_free_every_array_that_they_allocate():
    def count_allocations_and_frees():
        return np.array([_nrt_python.memsys_get_stats_alloc(), _nrt_python.memsys_get_stats_free()])

    RobustRLS().process(*simulate_rows())
    _nrt_python.memsys_enable_stats()
    try:
        before = count_allocations_and_frees()
        RobustRLS().process(*simulate_rows())
        allocation_count, free_count = count_allocations_and_frees() - before
    finally:
        _nrt_python.memsys_disable_stats()
    assert allocation_count == free_count > 0
