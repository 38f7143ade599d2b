"""Extensions of numba's compiler that need its private interfaces."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, event
from numba.core.typing.templates import AttributeTemplate

_FLOAT_POINTER = types.CPointer(types.float64)
# state, row, row length, sample weight, results, output count
METHOD_SIGNATURE = types.void(
    _FLOAT_POINTER, _FLOAT_POINTER, types.int64, types.float64, _FLOAT_POINTER, types.int64
)


@contextlib.contextmanager
def notify_on_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` before each compiler pass. Loading machine code runs no pass."""

    class PassListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            callback()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:run_pass", PassListener()):
        yield


def register_attribute_types(owner_class: type, resolve: Callable[[Any, str], Any]) -> None:
    """Type every attribute of a class of numba types with `resolve(owner, name)`."""

    @extending.infer_getattr
    class Attributes(AttributeTemplate):  # type: ignore[misc]
        key = owner_class

        def generic_resolve(self, owner: Any, name: str) -> Any:
            return resolve(owner, name)


def build_borrowed_array(context: Any, builder: Any, data: Any, shape: list[Any]) -> Any:
    """Emit a C-contiguous float64 vector or matrix over `data`, with no reference count."""
    model = context.data_model_manager[types.Array(types.float64, len(shape), "C")]
    itemsize = ir.IntType(64)(8)
    strides = [itemsize] if len(shape) == 1 else [builder.mul(shape[1], itemsize), itemsize]
    members = {
        "nitems": functools.reduce(builder.mul, shape),
        "itemsize": itemsize,
        "data": data,
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    array = model.get_value_type()(None)
    for name, value in members.items():
        array = builder.insert_value(array, value, model.get_field_position(name))
    return array


def call_method(address: Any, memory: Any, row: Any, weight: float, out: Any) -> None:
    """Call a function of `METHOD_SIGNATURE` by its address. `row` must be contiguous."""
    address(memory, row, weight, out)


@extending.type_callable(call_method)  # type: ignore[untyped-decorator]
def _type_call_method(context: Any) -> Any:
    return lambda address, memory, row, weight, out: types.none


@extending.lower_builtin(  # type: ignore[untyped-decorator]
    call_method, types.int64, types.Array, types.Array, types.float64, types.Array
)
def _lower_call_method(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    memory, row, out = (
        context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (1, 2, 4)
    )
    parameters = [context.get_value_type(parameter) for parameter in METHOD_SIGNATURE.args]
    output_count = builder.extract_value(out.shape, 0)
    builder.call(
        builder.inttoptr(arguments[0], ir.FunctionType(ir.VoidType(), parameters).as_pointer()),
        [memory.data, row.data, row.nitems, arguments[3], out.data, output_count],
    )
    return context.get_dummy_value()


def view_address(address: int, size: int) -> Any:
    """Return the float64 vector of length `size` at a memory address, without a copy."""
    return np.asarray((ctypes.c_double * size).from_address(int(address)))


@extending.type_callable(view_address)  # type: ignore[untyped-decorator]
def _type_view_address(context: Any) -> Any:
    return lambda address, size: types.float64[::1]


@extending.lower_builtin(view_address, types.int64, types.int64)  # type: ignore[untyped-decorator]
def _lower_view_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())
    return build_borrowed_array(context, builder, data, [arguments[1]])
