"""What a model implements to be saved and pickled. Storage code knows no model class."""

import abc
import copy
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, NamedTuple, Self
lazy import inspect

import numpy as np

from streamfit import registry
from streamfit.checkpoint.migrations import FORMAT_VERSION, migrate_arrays
from streamfit.runtime.layout import Layout, Matrix
from streamfit.runtime.serialization import (
    Arrays,
    Records,
    encode_records,
    get_stored_arrays,
    restore_arrays,
    split_records,
)


class StateBlock(NamedTuple):
    """States with the same features, to be saved."""

    # The feature names in the order first given, and in the order of the state.
    names: tuple[Hashable, ...]
    columns: tuple[Hashable, ...]
    # The index of each state's key in a fleet, or [0] for a single model.
    positions: list[int]
    # Any state with the same shapes.
    template: Layout
    states: Matrix


class SavedBlock(NamedTuple):
    """A `StateBlock` as read from a file of the format `version`."""

    names: tuple[Hashable, ...]
    columns: tuple[Hashable, ...]
    positions: list[int]
    arrays: Arrays | Records
    version: int

    def decode_states(self, template: Layout) -> Matrix:
        """Return a row for each state. `template` is an untrained state for these features."""
        states = np.tile(template.memory, (len(self.positions), 1))
        arrays = self.arrays
        if self.version < FORMAT_VERSION:
            arrays = arrays if isinstance(arrays, dict) else split_records(arrays)
            arrays = migrate_arrays(arrays, get_stored_arrays(template, states), self.version)
        restore_arrays(template, states, arrays)
        return states


class Storable(abc.ABC):
    """An object with compiled states. Its pickles hold the records that a checkpoint would."""

    # The attributes that `import_state` creates. All others are pickled as they are.
    _state_attributes: ClassVar[frozenset[str]] = frozenset({"_features", "_state"})

    def export_state(self, write_block: Callable[[StateBlock], None]) -> dict[str, Any]:
        """Pass every state to `write_block`. Return any other fitted data, as JSON values."""
        features, state = vars(self)["_features"], vars(self)["_state"]
        write_block(StateBlock(features.names, features.columns, [0], state, state.memory[None]))
        return {}

    @abc.abstractmethod
    def import_state(self, blocks: Iterable[SavedBlock], metadata: dict[str, Any]) -> None:
        """Replace the fitted state by what `export_state` wrote and returned."""

    def __reduce__(self) -> tuple[Any, ...]:
        blocks = []

        def append_block(block: StateBlock) -> None:
            records = encode_records(block.template, block.states)
            blocks.append((block.names, block.columns, block.positions, records))

        metadata = self.export_state(append_block)
        attributes = self.__getstate__()
        if isinstance(attributes, dict):
            attributes = {k: v for k, v in attributes.items() if k not in self._state_attributes}
        # The model exists before its attributes are loaded, so they can refer back to it.
        content = FORMAT_VERSION, attributes, blocks, metadata
        return (
            allocate_model,
            (get_class_reference(type(self)),),
            content,
            None,
            None,
            restore_model,
        )

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        _set_attributes(duplicate, self.__getstate__())
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        _set_attributes(duplicate, copy.deepcopy(self.__getstate__(), memo))
        return duplicate

    def _copy_through_records(self, memo: dict[int, Any]) -> Self:
        """Return a deep copy, for a class whose `_state_attributes` cannot be copied directly."""
        duplicate = memo[id(self)] = object.__new__(type(self))
        restore_model(duplicate, copy.deepcopy(self.__reduce__()[2], memo))
        return duplicate


def _set_attributes(model: Storable, attributes: Any) -> None:
    """Apply the result of `__getstate__`, with the `__setstate__` of a subclass if it has one."""
    getattr(model, "__setstate__", vars(model).update)(attributes)


def set_missing_options(model: Storable) -> None:
    """Give each option that is newer than a model's pickle its default."""
    for cls in type(model).__mro__:
        if registry.is_registered(cls):
            for name, parameter in inspect.signature(cls).parameters.items():
                if parameter.default is not parameter.empty:
                    vars(model).setdefault(name, parameter.default)


def check_version(version: int, source: str) -> None:
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"{source} is from a newer streamfit: it has format {version}, and "
            f"this release reads up to {FORMAT_VERSION}. Upgrade streamfit"
        )


class CheckpointError(ValueError):
    """A file is truncated, damaged, not a checkpoint, or from a newer release."""

    __module__ = "streamfit.checkpoint"


def get_class_reference(cls: type) -> str | type:
    """Return the argument of `allocate_model`: a registered class's name, or any other class."""
    return cls.__name__ if registry.is_registered(cls) else cls


# Pickles name the two functions below, so their signatures are permanent.
def allocate_model(reference: str | type[Storable]) -> Any:
    """Return an empty instance of a class, or of the registered class with this name."""
    cls = registry.load_class(reference) if isinstance(reference, str) else reference
    return object.__new__(cls)


def restore_model(model: Storable, content: tuple[Any, ...]) -> None:
    """Fill an empty model from the content of its pickle, which starts with the format version."""
    check_version(content[0], "the pickle")
    version, attributes, blocks, metadata = content
    _set_attributes(model, attributes)
    set_missing_options(model)
    saved_blocks = (
        SavedBlock(names, columns, positions, records, version)
        for names, columns, positions, records in blocks
    )
    model.import_state(saved_blocks, metadata)


allocate_model.__module__ = restore_model.__module__ = "streamfit.checkpoint"
