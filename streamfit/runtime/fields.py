"""Declarations of the fields of a layout."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple


class Kind(enum.Enum):
    FLOAT = enum.auto()
    INT = enum.auto()
    BOOL = enum.auto()
    VECTOR = enum.auto()
    MATRIX = enum.auto()
    LAYOUT = enum.auto()
    LIST = enum.auto()


SCALAR_KINDS = frozenset({Kind.FLOAT, Kind.INT, Kind.BOOL})


class Storage(NamedTuple):
    """How a field is saved: the result of `stored` or `scratch`."""

    # `None` for a scratch field, and "" for a nested layout that adds no path segment.
    key: str | None
    valid: Callable[[Any], range] | None = None
    from_options: bool = False


class Field(NamedTuple):
    kind: Kind
    # The index of the field's first word in the header.
    slot: int
    annotation: Any
    # The class of a nested layout, or of the items of a list.
    layout_class: Any
    storage: Storage


def stored(
    key: str = "",
    *,
    inline: bool = False,
    valid: Callable[[Any], range] | None = None,
    from_options: bool = False,
) -> Any:
    """Declare a field that checkpoints and pickles contain.

    Parameters
    ----------
    key
        The field's name in a file. It is permanent, while the attribute can be renamed.
    inline
        Stores the fields of a nested layout directly under its parent, without a key.
    valid
        For an index or a count: a function from an untrained instance to the range of values
        that kernels can use safely. Loading refuses any other value.
    from_options
        The options and the features determine the value. A state that gains features then keeps
        its new value, instead of copying the old one. With `valid`, loading refuses any other.

    """
    if bool(key) == inline:
        raise TypeError("stored takes either a key or inline=True")
    return Storage(key, valid, from_options)


def scratch() -> Any:
    """Declare a work field. It is never saved, and each row must write it before reading it."""
    return Storage(None)
