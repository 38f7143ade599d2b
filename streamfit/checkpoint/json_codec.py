"""Options and feature names as strict JSON. What JSON lacks is written as `{tag: content}`."""

import datetime
import fractions
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from streamfit import registry


def encode_value(value: Any) -> Any:
    """Return a value as JSON. A model is encoded as its class name and its options."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
        return {"numpy": [value.dtype.str, encode_value(value.tolist())]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, fractions.Fraction):
        return {"fraction": str(value)}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, Mapping):
        return {"dict": [[encode_value(key), encode_value(item)] for key, item in value.items()]}
    if isinstance(value, Sequence | frozenset):
        items = [encode_value(item) for item in value]
        if isinstance(value, tuple | frozenset):
            return {"tuple" if isinstance(value, tuple) else "frozenset": items}
        return items
    if registry.is_registered(type(value)):
        options = {name: encode_value(item) for name, item in registry.get_options(value).items()}
        return {"model": {"class": type(value).__name__, "options": options}}
    raise TypeError(
        f"a checkpoint cannot hold an option or a feature name of type {type(value).__name__} "
        f"({value!r:.60})"
    )


def decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    return _DECODERS[tag](content)


def _decode_model(content: dict[str, Any]) -> Any:
    options = {name: decode_value(option) for name, option in content["options"].items()}
    return registry.load_class(content["class"])(**options)


_DECODERS: frozendict[str, Callable[[Any], Any]] = frozendict(
    {
        "bytes": bytes.fromhex,
        "date": datetime.date.fromisoformat,
        "datetime": datetime.datetime.fromisoformat,
        "dict": lambda pairs: dict(decode_value(pairs)),
        "float": float,
        "fraction": fractions.Fraction,
        "frozenset": lambda items: frozenset(decode_value(items)),
        "model": _decode_model,
        "numpy": lambda content: np.array(decode_value(content[1]), content[0])[()],
        "tuple": lambda items: tuple(decode_value(items)),
    }
)
