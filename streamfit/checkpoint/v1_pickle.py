"""Pickles of release 0.1.0, which name its modules and hold each state as one raw array.

`schemas/v1_layouts.json` lists the fields of each state class of that release in their order. With
it a raw array is split into the arrays of a format 1 checkpoint, which are migrated as usual.
"""

import math
import pickle
import pkgutil
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from streamfit import registry
from streamfit.checkpoint.migrations.v1_to_v2 import load_schema
from streamfit.checkpoint.protocol import SavedBlock, Storable, set_missing_options
from streamfit.runtime.layout import Layout, Matrix, Vector
from streamfit.runtime.serialization import Arrays, get_stored_arrays

_KERNELS_PREFIX = "streamfit.kernels."
# The public classes and functions of these modules are now named through `streamfit`.
_MOVED_MODULE_PREFIXES = ("streamfit.identify.", "streamfit.learners.", "streamfit.signal.")


class _V1Features(NamedTuple):
    names: tuple[Hashable, ...]
    columns: tuple[Hashable, ...]


class _V1State(NamedTuple):
    # A name in `v1_layouts.json`, a user's `Layout` class, or a specialization: a pair of a generic
    # layout and the (field name, layout) pairs of its nested fields.
    layout: Any
    memory: Vector


class _V1Block(NamedTuple):
    features: _V1Features
    template: _V1State
    positions: list[int]
    states: Matrix

    def convert(self) -> SavedBlock:
        arrays = _split_states(self.template.layout, self.states)
        return SavedBlock(*self.features, self.positions, arrays, 1)


_REPLACEMENTS = frozendict(
    {
        "streamfit.fleet.cohort:Block": _V1Block,
        "streamfit.kernels.layout:_restore": _V1State,
        "streamfit.learners.features:Features": _V1Features,
    }
)


class MigratingUnpickler(pickle._Unpickler):
    """Loads pickles of any release.

    This is the unpickler written in Python, because only its BUILD opcode can be extended. That
    is where a model receives its state, and the model keeps its class and its identity.
    """

    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if replacement := _REPLACEMENTS.get(f"{module}:{name}"):
            return replacement
        if module.startswith(_KERNELS_PREFIX):
            return f"{module.removeprefix(_KERNELS_PREFIX)}.{name}"
        if module == "streamfit.fleet" or module.startswith(_MOVED_MODULE_PREFIXES):
            entry = registry.find_entry(name)
            return pkgutil.resolve_name(entry.path if entry else f"streamfit:{name}")
        if module == "streamfit.checkpoint.archive":
            module = "streamfit.checkpoint"
        return super().find_class(module, name)

    def load_build(self) -> None:
        instance, state = self.stack[-2:]
        if isinstance(instance, Storable) and isinstance(state, tuple) and len(state) == 3:
            _restore_fleet(instance, *self.stack.pop())
            return
        super().load_build()  # type: ignore[misc]
        if isinstance(instance, Storable) and isinstance(vars(instance).get("_state"), _V1State):
            _restore_model(instance)

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}  # type: ignore[assignment]


def _restore_model(model: Storable) -> None:
    features, state = vars(model).pop("_features"), vars(model).pop("_state")
    set_missing_options(model)
    model.import_state([_V1Block(features, state, [0], state.memory[None]).convert()], {})


def _restore_fleet(fleet: Storable, model: Any, options: dict[str, Any], content: Any) -> None:
    keys, blocks, n_evicted = content
    vars(fleet).update(options, model=model)
    set_missing_options(fleet)
    fleet.import_state(map(_V1Block.convert, blocks), {"keys": keys, "n_evicted": n_evicted})


def _split_states(layout: Any, states: Matrix) -> Arrays:
    """Return each field of `states` by its attribute path. The last axis holds one raw array.

    The header of a raw array has one word for each scalar. For any other field it has the offset
    and the dimensions as int32, in one word for one dimension and in two words for two.
    """
    template = states[(0,) * (states.ndim - 1)]
    if isinstance(layout, type) and issubclass(layout, Layout):
        return get_stored_arrays(layout.from_memory(template), states)
    arrays: Arrays = {}
    slot = 0
    for name, (kind, nested_layout) in _get_fields(layout).items():
        rank = 2 if kind in ("matrix", "list") else 1
        if kind in ("float", "int", "bool"):
            arrays[name] = states[..., slot].view(np.float64 if kind == "float" else np.int64)
        else:
            offset, *shape = template[slot : slot + rank].view(np.int32)[: rank + 1].tolist()
            values = states[..., offset : offset + math.prod(shape)]
            values = values.reshape(*states.shape[:-1], *shape)
            if nested_layout is None:
                arrays[name] = values
            else:
                nested_arrays = _split_states(nested_layout, values)
                arrays |= {f"{name}.{path}": array for path, array in nested_arrays.items()}
        slot += rank
    return arrays


def _get_fields(layout: Any) -> dict[str, tuple[str, Any]]:
    """Return the kind and the nested layout, or `None`, of each field in order."""
    if isinstance(layout, str):
        return {
            name: (field, None) if isinstance(field, str) else tuple(field)
            for name, field in load_schema("v1_layouts")[layout].items()
        }
    generic, nested_layouts = layout
    fields = _get_fields(generic)
    return fields | {name: (fields[name][0], nested) for name, nested in nested_layouts}
