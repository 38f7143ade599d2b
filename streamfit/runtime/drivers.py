"""The loops that pass rows to a state.

A state's method is compiled once and called by its address. The drivers therefore serve every
model without being recompiled, and every interface runs the same instructions.
"""

import collections
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numba
import numpy as np

from streamfit.runtime import jit
from streamfit.runtime.dict_reader import PLAIN_NUMBER_TYPES, read_sample
from streamfit.runtime.layout import Indices, Matrix, Vector
from streamfit.runtime.lowering import view_layout
from streamfit.runtime.numba_internals import call_method, view_address
from streamfit.runtime.python_api import (
    OBJECT,
    allocate_bytes,
    free_bytes,
    get_list_size,
    get_tuple_size,
)
from streamfit.runtime.state import (
    ABSENT,
    ERROR,
    FLAGS,
    PREDICTION,
    RESULT_COUNT,
    SPREAD,
    ModelState,
    Outcome,
)

# An integer, or a Python function when the compiler is disabled.
type Address = Any

_NO_OWNERS: list[int] = []
_FLOAT_DTYPE = np.dtype(np.float64)
# Up to this many rows, releasing the GIL and taking the model's lock would be a measurable part of
# a call. Tuned on benchmarks/speed/regression.py.
_MAX_SHORT_BLOCK_ROWS = 64

# By method and state class: the sample driver and the method's address, for one lookup a call.
_sample_routes: dict[str, dict[type, tuple[Any, Address]]] = collections.defaultdict(dict)
_short_block_routes: dict[type, tuple[Any, Address]] = {}


def get_method_address(state: ModelState, method: str) -> Address:
    """Return the address of a state's compiled `step`, `predict_row` or `score_row`."""
    return _compile_method(state.type_name, method)


@functools.cache
def _compile_method(name: str, method: str) -> Address:
    if numba.config.DISABLE_JIT:
        return lambda memory, *arguments: getattr(view_layout(name, memory), method)(*arguments)

    def step(state: Any, row: Any, size: int, weight: float, out: Any, count: int) -> None:
        view_layout(name, state).step(numba.carray(row, size), weight, _view_results(out, count))

    def predict_row(state: Any, row: Any, size: int, weight: float, out: Any, count: int) -> None:
        results = _view_results(out, count)
        view_layout(name, state).predict_row(numba.carray(row, size), weight, results)

    def score_row(state: Any, row: Any, size: int, weight: float, out: Any, count: int) -> None:
        results = _view_results(out, count)
        view_layout(name, state).score_row(numba.carray(row, size), weight, results)

    function = {"step": step, "predict_row": predict_row, "score_row": score_row}[method]
    return jit.compile_callback(function, name)


@jit.kernel
def _view_results(out: Any, output_count: int) -> Any:
    return numba.carray(out, (output_count, RESULT_COUNT))


@jit.kernel
def _allocate_buffers(row_length: int, output_count: int) -> tuple[int, Vector, Matrix]:
    """Return an address for `free_bytes`, and a row and its results at that address."""
    size = row_length + output_count * RESULT_COUNT
    address = allocate_bytes(8 * size)
    if not address:
        raise MemoryError
    buffer = view_address(address, size)
    return address, buffer[:row_length], buffer[row_length:].reshape(output_count, RESULT_COUNT)


def _run_sample(
    address: Address,
    memory: Vector,
    lock_owners: Any,
    sample: Any,
    names: Any,
    number_types: Any,
    target: float | None,
    weight: float,
) -> Outcome | None:
    name_count = get_tuple_size(names)
    buffer, row, out = _allocate_buffers(name_count + (target is not None), 1)
    # A key's `__hash__` can let other threads run, so the lock is checked after the dict is read.
    if not read_sample(sample, names, number_types, row[:name_count]) or get_list_size(lock_owners):
        free_bytes(buffer)
        return None
    if target is not None:
        row[name_count] = target
    call_method(address, memory, row, weight, out)
    outcome = out[0, PREDICTION], out[0, ERROR], out[0, SPREAD], int(out[0, FLAGS])
    free_bytes(buffer)
    return outcome


@functools.cache
def get_sample_driver() -> Callable[..., Any]:
    sample = OBJECT, OBJECT, OBJECT, OBJECT, numba.optional(jit.FLOAT), jit.FLOAT
    return jit.compile_entry(
        _run_sample, jit.INTEGER, jit.VECTOR, *sample, nogil=False, creates_arrays=False
    )


def run_sample(
    state: ModelState,
    method: str,
    sample: Any,
    names: tuple[Hashable, ...],
    target: float | None,
    weight: float = 1.0,
) -> Outcome | None:
    """Run a method of a state with one output, on a dict's values followed by the target, if any.

    Return `None`, with no effect, unless `sample` has only plain numbers under keys in `names`,
    and no other thread has locked the state.
    """
    if type(sample) is not dict:
        return None
    try:
        driver, address = _sample_routes[method][type(state)]
    except KeyError:
        route = get_sample_driver(), get_method_address(state, method)
        driver, address = _sample_routes[method][type(state)] = route
    owners = state.lock_owners
    if owners and owners[-1:] == [threading.get_ident()]:
        owners = _NO_OWNERS
    outcome: Outcome | None = driver(
        address, state.memory, owners, sample, names, PLAIN_NUMBER_TYPES, target, weight
    )
    return outcome


@jit.kernel
def _run_block(
    address: Address,
    memory: Vector,
    inputs: Matrix,
    sources: Indices,
    targets: Matrix,
    weights: Vector,
    table: Any,
) -> None:
    buffer, row, out = _allocate_buffers(len(sources) + targets.shape[1], table.shape[2])
    for i in range(table.shape[1]):
        for j in range(len(sources)):
            row[j] = inputs[i, sources[j]] + 0.0 if sources[j] >= 0 else ABSENT
        for j in range(targets.shape[1]):
            row[len(sources) + j] = targets[i, j]
        call_method(address, memory, row, weights[i] if len(weights) else 1.0, out)
        for output in range(out.shape[0]):
            for result in range(RESULT_COUNT):
                table[result, i, output] = out[output, result]
    free_bytes(buffer)


@functools.cache
def get_block_driver() -> Callable[..., Any]:
    data = jit.ANY_MATRIX, jit.INDICES, jit.ANY_MATRIX, jit.ANY_VECTOR
    return jit.compile_entry(
        _run_block, jit.INTEGER, jit.VECTOR, *data, jit.TABLE, creates_arrays=False
    )


def run_block(
    state: ModelState,
    method: str,
    inputs: Matrix,
    sources: Indices,
    targets: Matrix,
    weights: Vector,
) -> Any:
    """Run a method of a state on each row. Return a table of shape (results, rows, outputs).

    Input `j` is column `sources[j]` of `inputs`, or `ABSENT` if that is negative. Empty `weights`
    mean 1.
    """
    table = np.empty((RESULT_COUNT, len(inputs), targets.shape[1] or 1))
    address = get_method_address(state, method)
    get_block_driver()(address, state.memory, inputs, sources, targets, weights, table)
    return table


def _run_short_block(
    address: Address,
    memory: Vector,
    lock_owners: Any,
    inputs: Matrix,
    column_count: int,
    sources: Indices,
    targets: Vector,
    has_target: bool,
    table: Any,
) -> bool:
    has_expected_shape = inputs.shape[1] == column_count > 0 and len(inputs) > 0
    if not has_expected_shape or len(targets) != has_target * len(inputs):
        return False
    if get_list_size(lock_owners):
        return False
    target_column = targets[:, None][:, : int(has_target)]
    _run_block(address, memory, inputs, sources, target_column, targets[:0], table)
    return True


@functools.cache
def get_short_block_driver() -> Callable[..., Any]:
    data = jit.ANY_MATRIX, jit.INTEGER, jit.INDICES, jit.ANY_VECTOR, jit.BOOLEAN, jit.TABLE
    return jit.compile_entry(
        _run_short_block, jit.INTEGER, jit.VECTOR, OBJECT, *data, nogil=False, creates_arrays=False
    )


def run_short_block(
    state: ModelState,
    inputs: Any,
    column_count: int,
    sources: Indices,
    targets: Any,
    has_target: bool,
) -> Any:
    """Like `run_block` for `step` and one output, but without releasing the GIL.

    Return `None`, with no effect, unless `inputs` is a short float64 matrix of `column_count`
    columns, `targets` is a float64 vector of its length (or empty, without `has_target`), and the
    state is not locked.
    """
    if not (
        type(inputs) is type(targets) is np.ndarray
        and inputs.dtype is targets.dtype is _FLOAT_DTYPE
        and inputs.ndim == 2
        and targets.ndim == 1
        and len(inputs) <= _MAX_SHORT_BLOCK_ROWS
    ):
        return None
    try:
        driver, address = _short_block_routes[type(state)]
    except KeyError:
        route = get_short_block_driver(), get_method_address(state, "step")
        driver, address = _short_block_routes[type(state)] = route
    table = np.empty((RESULT_COUNT, len(inputs), 1))
    has_run = driver(
        address,
        state.memory,
        state.lock_owners,
        inputs,
        column_count,
        sources,
        targets,
        has_target,
        table,
    )
    return table if has_run else None
