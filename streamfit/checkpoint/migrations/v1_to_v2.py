"""Format 1 to format 2: rename the keys by a table, then apply each feature's upgrades.

`schemas/v1_to_v2.json` has an entry for each root state of release 0.1.0. Its `keys` map each
attribute path to a stored key, or to null for a scratch field. `nested` gives the old and the new
prefix of a nested learner, which has an entry of its own. The table is never regenerated: later
changes to a state belong in `migrations/features/`.
"""

import functools
import importlib
import importlib.resources
import json
import pkgutil
from collections.abc import Callable
from typing import Any

from streamfit.checkpoint.migrations import features
from streamfit.checkpoint.migrations.operations import RecordEditor
from streamfit.runtime.serialization import Arrays


def migrate_v1_arrays(saved: Arrays, untrained: Arrays) -> Arrays:
    """Return the arrays of format 1 in format 2. A nested learner is upgraded before its owner."""
    arrays, roots = rename_v1_arrays(saved)
    for root, prefix in roots:
        # An owner that no longer nests a learner reads it as it was saved.
        is_replaced = bool(untrained) and not any(key.startswith(prefix) for key in untrained)
        if (upgrade := load_upgrades().get(root)) and not is_replaced:
            upgrade(RecordEditor(arrays, untrained, prefix))
    return arrays


def rename_v1_arrays(saved: Arrays, prefix: str = "") -> tuple[Arrays, list[tuple[str, str]]]:
    """Return the renamed arrays, and the name and key prefix of each root state, innermost first.

    The set of keys identifies the root state, so no option or class is needed. Keys that match no
    entry belong to a user's own state, and are kept. `restore_arrays` validates them.
    """
    for root, table in load_schema("v1_to_v2").items():
        nested, nested_arrays = table.get("nested"), {}
        if nested:
            nested_arrays = {key: saved[key] for key in saved if key.startswith(nested["old"])}
        if saved.keys() - nested_arrays.keys() != table["keys"].keys():
            continue
        arrays = {prefix + new: saved[old] for old, new in table["keys"].items() if new}
        if not nested:
            return arrays, [(root, prefix)]
        nested_arrays, nested_roots = rename_v1_arrays(
            {key.removeprefix(nested["old"]): values for key, values in nested_arrays.items()},
            prefix + nested["new"],
        )
        return arrays | nested_arrays, [*nested_roots, (root, prefix)]
    return {prefix + key: values for key, values in saved.items()}, []


@functools.cache
def load_schema(name: str) -> Any:
    path = importlib.resources.files("streamfit.checkpoint") / "schemas" / f"{name}.json"
    return json.loads(path.read_bytes())


@functools.cache
def load_upgrades() -> dict[str, Callable[[RecordEditor], None]]:
    """Return the `UPGRADES` of all modules in `migrations/features/`."""
    modules = pkgutil.iter_modules(features.__path__, f"{features.__name__}.")
    return {
        root: upgrade
        for module in modules
        for root, upgrade in importlib.import_module(module.name).UPGRADES.items()
    }
