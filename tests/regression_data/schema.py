"""The stored keys of every state class, in the form of `streamfit/checkpoint/schemas/v2.json`."""

from pathlib import Path

from streamfit import checkpoint, registry
from streamfit.runtime.fields import Kind
from streamfit.runtime.layout import Layout

SCHEMA_PATH = Path(checkpoint.__file__).parent / "schemas" / "v2.json"
_TYPE_NAMES = {
    Kind.FLOAT: "float64",
    Kind.INT: "int64",
    Kind.BOOL: "int64",
    Kind.VECTOR: "float64[:]",
    Kind.MATRIX: "float64[:, :]",
}


def describe_schemas():
    """Return the dtype and rank, or the nested schema, of each stored key by schema name."""
    for entry in registry.MODELS:
        entry.load_class()
    schemas = {}
    for cls in _find_layout_classes(Layout):
        # A specialization has brackets in its name, and the keys of its generic class.
        if cls.type_name.startswith("streamfit.") and "[" not in cls.type_name:
            if cls.schema_name in schemas:
                raise ValueError(f"{cls.type_name} reuses the schema name {cls.schema_name!r}")
            fields = [field for field in cls.fields.values() if field.storage.key is not None]
            schemas[cls.schema_name] = dict(map(_describe_field, fields))
    return schemas


def _find_layout_classes(cls):
    subclasses = set(cls.__subclasses__())
    return subclasses.union(*map(_find_layout_classes, subclasses))


def _describe_field(field):
    if field.layout_class is None:
        return field.storage.key, _TYPE_NAMES[field.kind]
    type_name = field.layout_class.schema_name + ("[:]" if field.kind is Kind.LIST else "")
    return field.storage.key or f"(inline {type_name})", type_name
