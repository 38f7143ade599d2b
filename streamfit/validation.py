"""Checks of constructor options. Each returns the value, or raises an error that names it."""

import math
import numbers
from collections.abc import Collection
from typing import Any

_MIN_MEMORY_ROWS = 2.0


def check_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not minimum <= int(value) <= maximum:
        bounds = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return int(value)


def check_real(
    name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> float:
    """Return `value` as a float if it is finite and within the inclusive bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (minimum <= float(value) <= maximum and math.isfinite(value)):
        lower = f" from {minimum:g}" if minimum > -math.inf else ""
        upper = f" up to {maximum:g}" if maximum < math.inf else ""
        raise ValueError(f"{name} must be a finite number{lower}{upper}, not {value}")
    return float(value)


def check_positive(name: str, value: Any) -> float:
    if check_real(name, value) <= 0.0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_memory(memory: Any) -> float | None:
    """Return the `memory` option in rows, or `None` for "auto"."""
    if isinstance(memory, str) and memory == "auto":
        return None
    if not isinstance(memory, numbers.Real) or not float(memory) >= _MIN_MEMORY_ROWS:
        raise ValueError(f'memory must be "auto", math.inf or 2 samples or more, not {memory!r}')
    return float(memory)
