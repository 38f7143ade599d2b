"""The lags and polynomial terms that a model regresses on, and their names."""

import collections
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamfit.base.features import Features
from streamfit.identification.signals import Signals
from streamfit.validation import check_integer

type PerInput = int | Sequence[int] | Mapping[Hashable, int]

MAX_TERMS = 1024
MAX_DELAY = 100_000
MAX_DEGREE = 10


def check_orders(option: Any, parameter: str, maximum: int) -> list[int]:
    """Validate an option with one order for all inputs or one for each, and return its values."""
    if isinstance(option, Mapping):
        option = list(option.values())
    values = option if isinstance(option, list | tuple | np.ndarray) else [option]
    return [check_integer(parameter, value, 0, maximum) for value in values]


def expand_orders(option: Any, parameter: str, inputs: Features) -> list[int]:
    """Return the order of each input, in the order of the state."""
    if isinstance(option, Mapping):
        if missing_names := [name for name in inputs.names if name not in option]:
            raise ValueError(f"{parameter} has no entry for the input {missing_names[0]!r}")
    elif np.ndim(option) == 0:
        return [int(option)] * len(inputs)
    elif inputs.names and len(option) != len(inputs):
        raise ValueError(f"{parameter} has {len(option)} values for {len(inputs)} inputs")
    return [int(value) for value in inputs.expand_option(option, parameter, 0)]


class Lag(NamedTuple):
    signal: Hashable
    label: str
    # The index of the input, or -1 for an output.
    source: int


def list_lags(signals: Signals, na: int, nb: Sequence[int], nk: Sequence[int]) -> list[Lag]:
    """Return the lags in the order of `ARXState.lags`."""
    outputs, inputs = signals.outputs.columns, signals.inputs.columns
    lag_ranges = [(name, range(1, na + 1), -1) for name in outputs]
    lag_ranges += [(name, range(nk[j], nk[j] + nb[j]), j) for j, name in enumerate(inputs)]
    name_counts = collections.Counter(str(name) for name, _, _ in lag_ranges)
    lags = []
    for index, (name, delays, source) in enumerate(lag_ranges):
        stem = str(name) if name_counts[str(name)] == 1 else f"{name}#{index}"
        lags += [Lag(name, f"{stem}[k-{d}]" if d else f"{stem}[k]", source) for d in delays]
    return lags


class Polynomial(NamedTuple):
    """All products of lags up to a degree, or only the powers of each."""

    degree: int = 1
    cross_terms: bool = True

    def check_size(self, lag_count: int) -> None:
        degree = self.degree
        term_count = (
            math.comb(lag_count + degree, degree) - 1 if self.cross_terms else lag_count * degree
        )
        if term_count > MAX_TERMS:
            raise ValueError(
                f"{lag_count:,} lags at degree {degree} make {term_count:,} terms, "
                f"and the maximum is {MAX_TERMS:,}: reduce na, nb or degree"
            )

    def list_products(self, lags: Sequence[Lag]) -> list[tuple[int, ...]]:
        """Return each term as lag indices, sorted by input so that a new input appends terms."""
        self.check_size(len(lags))
        indices = range(len(lags))
        products: list[tuple[int, ...]] = []
        for power in range(1, self.degree + 1):
            if self.cross_terms:
                products += itertools.combinations_with_replacement(indices, power)
            else:
                products += [(index,) * power for index in indices]
        return sorted(products, key=lambda product: lags[product[-1]].source)


def format_term(product: tuple[int, ...], lags: Sequence[Lag]) -> str:
    """Return a name such as `y[k-1]^2*u[k-2]`."""
    powers = collections.Counter(product).items()
    return "*".join(lags[index].label + f"^{power}" * (power > 1) for index, power in powers)
