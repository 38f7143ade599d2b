"""The numba typing and lowering of layouts: one pointer, with fields and methods reached by name.

A field's array borrows the state's memory and has no reference count, so an access costs only a
few loads. It must not outlive the call that received the state.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from streamfit.runtime.fields import SCALAR_KINDS, Field, Kind
from streamfit.runtime.jit import KERNEL_OPTIONS, MATRIX, VECTOR
from streamfit.runtime.numba_internals import build_borrowed_array, register_attribute_types

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_TYPES_BY_KIND = frozendict(
    {
        Kind.FLOAT: types.float64,
        Kind.INT: types.int64,
        Kind.BOOL: types.boolean,
        Kind.VECTOR: VECTOR,
        Kind.MATRIX: MATRIX,
    }
)


class LayoutType(types.Type):  # type: ignore[misc]
    """Each layout has its own subclass, because numba resolves methods by class."""

    layout: Any


class ListType(types.Type):  # type: ignore[misc]
    def __init__(self, item: LayoutType) -> None:
        self.item = item
        super().__init__(f"list[{item.name}]")


class _LayoutModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, layout_type: LayoutType) -> None:
        super().__init__(manager, layout_type, ir.DoubleType().as_pointer())


@extending.register_model(ListType)
class _ListModel(extending.models.ProxyModel):  # type: ignore[misc]
    """A list of layouts is represented as the matrix that has them as its rows."""

    def __init__(self, manager: Any, list_type: ListType) -> None:
        super().__init__(manager, list_type)
        self._proxied_model = manager.lookup(MATRIX)


_layout_types: dict[str, LayoutType] = {}


def register_layout(layout: Any, methods: dict[str, Callable[..., Any]]) -> None:
    """Make a layout's fields and methods known to the compiler."""
    type_class = type(layout.__name__, (LayoutType,), {"layout": layout})
    extending.register_model(type_class)(_LayoutModel)
    _layout_types[layout.type_name] = type_class(layout.type_name)
    for name, method in methods.items():
        overload = extending.overload_method(type_class, name, jit_options=KERNEL_OPTIONS)
        overload(_create_overload(method))


def _create_overload(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return a typing function that selects `method` for all argument types."""
    return functools.wraps(method)(lambda *arguments, **keywords: method)


def _resolve_field_type(layout_type: LayoutType, name: str) -> Any:
    if (field := layout_type.layout.fields.get(name)) is None:
        return None
    if field.layout_class is None:
        return _TYPES_BY_KIND[field.kind]
    item = _layout_types[field.layout_class.type_name]
    return item if field.kind is Kind.LAYOUT else ListType(item)


register_attribute_types(LayoutType, _resolve_field_type)


def _get_slot_pointer(builder: Any, pointer: Any, field: Field, element_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [_INT64(field.slot)]), element_type.as_pointer())


def _load_descriptor(builder: Any, pointer: Any, field: Field, index: int) -> Any:
    """Load a field's offset (index 0) or one of its dimensions."""
    descriptor = _get_slot_pointer(builder, pointer, field, _INT32)
    word = builder.load(builder.gep(descriptor, [_INT64(index)]))
    # Shapes are constant during a kernel. Declaring that lets loops over fields vectorize.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return builder.zext(word, _INT64)


@extending.lower_getattr_generic(LayoutType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, layout_type: LayoutType, pointer: Any, name: str) -> Any:
    field = layout_type.layout.fields[name]
    if field.kind is Kind.FLOAT:
        return builder.load(_get_slot_pointer(builder, pointer, field, ir.DoubleType()))
    if field.kind in SCALAR_KINDS:
        value = builder.load(_get_slot_pointer(builder, pointer, field, _INT64))
        return value if field.kind is Kind.INT else builder.icmp_unsigned("!=", value, _INT64(0))
    data = builder.gep(pointer, [_load_descriptor(builder, pointer, field, 0)])
    if field.kind is Kind.LAYOUT:
        return data
    axes = (1,) if field.kind is Kind.VECTOR else (1, 2)
    shape = [_load_descriptor(builder, pointer, field, axis) for axis in axes]
    return build_borrowed_array(context, builder, data, shape)


@extending.lower_setattr_generic(LayoutType)  # type: ignore[untyped-decorator]
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (layout_type, value_type), (pointer, value) = signature.args, arguments
    field = layout_type.layout.fields[name]
    if field.kind not in SCALAR_KINDS:
        raise TypeError(f"{layout_type.name}.{name} can only be changed in place")
    value = context.cast(builder, value, value_type, _TYPES_BY_KIND[field.kind])
    if field.kind is Kind.BOOL:
        value = builder.zext(value, _INT64)
    builder.store(value, _get_slot_pointer(builder, pointer, field, value.type))


@extending.type_callable(operator.getitem)  # type: ignore[untyped-decorator]
def _type_item(context: Any) -> Any:
    return lambda items, index: items.item if isinstance(items, ListType) else None


@extending.lower_builtin(operator.getitem, ListType, types.Integer)  # type: ignore[untyped-decorator]
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix = context.make_array(MATRIX)(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return builder.gep(matrix.data, [builder.mul(index, builder.extract_value(matrix.shape, 1))])


@extending.type_callable(len)  # type: ignore[untyped-decorator]
def _type_length(context: Any) -> Any:
    return lambda items: types.int64 if isinstance(items, ListType) else None


@extending.lower_builtin(len, ListType)  # type: ignore[untyped-decorator]
def _get_length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix = context.make_array(MATRIX)(context, builder, arguments[0])
    return builder.extract_value(matrix.shape, 0)


def view_layout(type_name: str, memory: Any) -> Any:
    """Return the layout with this `type_name` over `memory`.

    In compiled code `type_name` must be a constant, and `memory` may be a pointer.
    """
    return _layout_types[type_name].layout.from_memory(memory)


@extending.type_callable(view_layout)  # type: ignore[untyped-decorator]
def _type_view_layout(context: Any) -> Any:
    def resolve_type(type_name: Any, memory: Any) -> Any:
        is_constant = isinstance(type_name, types.StringLiteral)
        return _layout_types[type_name.literal_value] if is_constant else None

    return resolve_type


@extending.lower_builtin(view_layout, types.StringLiteral, types.Any)  # type: ignore[untyped-decorator]
def _lower_view_layout(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if isinstance(signature.args[1], types.CPointer):
        return arguments[1]
    return context.make_array(signature.args[1])(context, builder, arguments[1]).data
