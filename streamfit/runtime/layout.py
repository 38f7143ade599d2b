"""Named fields over one flat array: how every model holds its state.

A layout is declared like a dataclass, and its methods can be called from compiled code::

    class Average(Layout, schema_name="average"):
        count: int = stored("count")
        totals: Vector = stored("totals")

        def add_row(self, row: Vector) -> None:
            self.count += 1
            ...

    average = Average(totals=np.zeros(3))

The whole state is `average.memory`, which is passed to compiled code as one argument and is one
row of a fleet's matrix. The array starts with a header, which holds each scalar and the offset and
shape of every other field. The contents of those fields follow.
"""

import functools
import inspect
import typing
from typing import Annotated, Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from streamfit.runtime import lowering
from streamfit.runtime.fields import SCALAR_KINDS, Field, Kind, Storage, scratch, stored

__all__ = ["Indices", "Layout", "Matrix", "Vector", "scratch", "stored"]

Vector = Annotated[NDArray[np.float64], Kind.VECTOR]
Matrix = Annotated[NDArray[np.float64], Kind.MATRIX]
type Indices = NDArray[np.int64]

_KINDS_BY_ANNOTATION = frozendict({float: Kind.FLOAT, int: Kind.INT, bool: Kind.BOOL})


class Layout:
    """A record in one flat float64 array.

    A field is a `float`, `int`, `bool`, `Vector`, `Matrix`, another layout, or a list of layouts
    of one size, and is declared with `stored` or `scratch`. Scalars default to zero. Instance
    methods can be called from compiled code; class methods, static methods and properties cannot.
    """

    fields: ClassVar[dict[str, Field]] = {}
    header_size: ClassVar[int] = 0
    # The permanent name under which `checkpoint/schemas` lists the stored keys.
    schema_name: ClassVar[str] = ""
    # The name in compiled code. A string, unlike a class, can be part of a disk cache key.
    type_name: ClassVar[str]
    memory: NDArray[np.float64]
    # For a model's root state: its lock, and the holder's thread ID once for each acquisition.
    # `streamfit.base.locking` sets both on the instance.
    thread_lock: Any = None
    lock_owners: list[int] = []  # noqa: RUF012

    def __init_subclass__(cls, schema_name: str = "", type_name: str = "") -> None:
        cls.schema_name = schema_name or cls.schema_name
        cls.type_name = type_name or f"{cls.__module__}.{cls.__name__}"
        declarations = {name: (f.annotation, f.storage) for name, f in cls.fields.items()}
        for name, annotation in inspect.get_annotations(cls).items():
            if not isinstance(storage := vars(cls).get(name), Storage):
                raise TypeError(f"{cls.__name__}.{name} must be declared stored(key) or scratch()")
            declarations[name] = annotation, storage
        keys = [storage.key for _, storage in declarations.values() if storage.key]
        if len(set(keys)) < len(keys):
            raise TypeError(f"two fields of {cls.__name__} have the same stored key")
        cls.fields, cls.header_size = {}, 0
        for name, (annotation, storage) in declarations.items():
            kind, layout_class = _resolve_annotation(annotation)
            field = Field(kind, cls.header_size, annotation, layout_class, storage)
            cls.fields[name] = field
            cls.header_size += 2 if kind in (Kind.MATRIX, Kind.LIST) else 1
            setattr(cls, name, _create_accessor(field))
        methods: dict[str, Any] = {
            name: method
            for name, method in inspect.getmembers_static(cls, inspect.isfunction)
            if not hasattr(Layout, name)
        }
        lowering.register_layout(cls, methods)

    def __init__(self, **values: Any) -> None:
        if unknown := values.keys() - self.fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        header = np.zeros(self.header_size)
        contents, offset = [header], self.header_size
        for name, field in self.fields.items():
            if field.kind in SCALAR_KINDS:
                header.view(get_scalar_dtype(field))[field.slot] = values.get(name, 0)
                continue
            content = _convert_content(field, values[name])
            descriptor = (offset, *content.shape)
            header.view(np.int32)[2 * field.slot :][: len(descriptor)] = descriptor
            contents.append(content.ravel())
            offset += content.size
        self.memory = np.concatenate(contents)

    @classmethod
    def from_memory(cls, memory: NDArray[np.float64]) -> Self:
        """Return the instance that `memory` already holds, without a copy."""
        self = cls.__new__(cls)
        self.memory = memory
        return self

    @classmethod
    def specialize(cls, **layout_classes: Any) -> type[Self]:
        """Return the subclass whose named nested fields have these concrete classes."""
        if all(cls.fields[name].layout_class is item for name, item in layout_classes.items()):
            return cls
        subclass: type[Self] = _create_specialization(
            typing.cast(Any, cls), frozendict(layout_classes)
        )
        return subclass

    @staticmethod
    def is_consistent(state: Any) -> bool:
        """Return whether a loaded state meets the conditions between fields that kernels rely on.

        Each field is already within its own `valid` range.
        """
        return True

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields replaced, by values of any shape."""
        return type(self)(**{name: getattr(self, name) for name in self.fields} | changes)

    def __deepcopy__(self, memo: Any) -> Self:
        return self.from_memory(self.memory.copy())

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{type(self).__name__} has no stable layout: pickle its estimator instead")


def get_scalar_dtype(field: Field) -> type[np.float64 | np.int64]:
    return np.float64 if field.kind is Kind.FLOAT else np.int64


def get_descriptor(memory: NDArray[np.float64], field: Field) -> list[int]:
    """Return the offset of a field that is not a scalar, followed by its dimensions."""
    length = 3 if field.kind in (Kind.MATRIX, Kind.LIST) else 2
    descriptor: list[int] = memory.view(np.int32)[2 * field.slot :][:length].tolist()
    return descriptor


def _resolve_annotation(annotation: Any) -> tuple[Kind, Any]:
    if annotation in _KINDS_BY_ANNOTATION:
        return _KINDS_BY_ANNOTATION[annotation], None
    if typing.get_origin(annotation) is Annotated:
        return typing.get_args(annotation)[1], None
    if typing.get_origin(annotation) is list:
        return Kind.LIST, typing.get_args(annotation)[0]
    return Kind.LAYOUT, annotation


def _convert_content(field: Field, value: Any) -> NDArray[np.float64]:
    if field.kind is Kind.LAYOUT:
        return _get_memory(value, field.layout_class)
    if field.kind is Kind.LIST:
        return np.stack([_get_memory(item, field.layout_class) for item in value])
    array = np.asarray(value, dtype=np.float64)
    if array.ndim != (1 if field.kind is Kind.VECTOR else 2):
        raise TypeError(f"a {field.kind.name.lower()} field cannot have shape {array.shape}")
    return array


def _get_memory(value: Layout, expected_class: type) -> NDArray[np.float64]:
    if type(value) is not expected_class:
        raise TypeError(f"expected {expected_class.__name__}, not {type(value).__name__}")
    return value.memory


def _create_accessor(field: Field) -> property:
    kind, slot, annotation, layout_class, _ = field
    dtype = get_scalar_dtype(field)

    def get_scalar(self: Layout) -> Any:
        value = self.memory.view(dtype)[slot]
        return value if kind is Kind.FLOAT else annotation(value)

    def set_scalar(self: Layout, value: Any) -> None:
        self.memory.view(dtype)[slot] = value

    def get_content(self: Layout) -> Any:
        offset, *shape = get_descriptor(self.memory, field)
        if len(shape) == 1:
            vector = self.memory[offset : offset + shape[0]]
            return vector if kind is Kind.VECTOR else layout_class.from_memory(vector)
        matrix = self.memory[offset : offset + shape[0] * shape[1]].reshape(shape)
        return matrix if kind is Kind.MATRIX else [layout_class.from_memory(row) for row in matrix]

    return property(get_scalar, set_scalar) if kind in SCALAR_KINDS else property(get_content)


@functools.cache
def _create_specialization(generic: Any, layout_classes: frozendict[str, Any]) -> Any:
    namespace: dict[str, Any] = {"__annotations__": {}, "__module__": generic.__module__}
    for name, layout_class in layout_classes.items():
        field = generic.fields[name]
        namespace[name] = field.storage
        is_list = field.kind is Kind.LIST
        namespace["__annotations__"][name] = list[layout_class] if is_list else layout_class  # type: ignore[valid-type]
    arguments = ",".join(layout_class.type_name for layout_class in layout_classes.values())
    type_name = f"{generic.type_name}[{arguments}]"
    return type(generic.__name__, (generic,), namespace, type_name=type_name)
