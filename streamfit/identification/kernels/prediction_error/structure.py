"""The terms of a model of one output, and the values of their coefficients.

The output is a sum of channels, y[k] = Σ x_c[k], and each channel is a weighted sum of terms. The
last channel also receives the innovation e[k].

    ARX, NARX, ARMAX    one channel:                  A x = B u + C e + constant
    OE, Box-Jenkins     a channel for each input,     F x = B u (+ constant in the first),
                        and one for the noise:        D x = C e

The terms are, in order: the state (the lags of each channel, then those of e), the exogenous lags,
the constant, and any products. State and exogenous terms together are the variables.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from streamfit.numerics.vectors import copy_into
from streamfit.runtime.layout import Layout, Vector, stored

# Numerical safeguard: the bound on the reflection coefficients of a stable polynomial.
_MAX_REFLECTION = 1.0 - 1e-9
# The first relative contraction of the roots of an unstable polynomial. It doubles until it works.
_MIN_CONTRACTION = 1e-5


def create_range_getter(name: str) -> Callable[[Any], range]:
    """Return the `valid` function of a field whose values the options determine."""

    def get_range(self: Any) -> range:
        values = np.ravel(getattr(self, name)).tolist()
        return range(int(min(values, default=0)), int(max(values, default=0)) + 1)

    return get_range


def stored_option(name: str) -> Any:
    """Declare a field that the options determine, under the key of its own `name`."""
    return stored(name, from_options=True, valid=create_range_getter(name))


def _get_term_range(structure: Structure) -> range:
    return range(len(structure.channels))


class Structure(Layout, schema_name="polynomial_structure"):
    # The first state index of each channel's lags and of the innovation's, then the state's size.
    block_starts: Vector = stored_option("block_starts")
    # The channel of each term.
    channels: Vector = stored_option("channels")
    # The index that each state element is shifted from, in (state, new channel values, e).
    sources: Vector = stored_option("sources")
    signal_count: int = stored_option("signal_count")
    # The signal and the lag of each exogenous term.
    signals: Vector = stored(
        "signals", from_options=True, valid=lambda self: range(self.signal_count)
    )
    lags: Vector = stored_option("lags")
    # Product t is term `parents[t]` times variable `factors[t]`.
    parents: Vector = stored("parents", from_options=True, valid=_get_term_range)
    factors: Vector = stored("factors", from_options=True, valid=_get_term_range)

    @classmethod
    def create(
        cls,
        block_sizes: Sequence[int],
        exogenous: Sequence[tuple[int, int, int]],
        products: Sequence[tuple[int, ...]],
        signal_count: int,
    ) -> Self:
        """`exogenous` has (signal, lag, channel). A product comes after its `product[:-1]`."""
        state_size, noise_channel = sum(block_sizes), len(block_sizes) - 2
        block_starts = np.cumsum([0, *block_sizes])
        channels, sources = [], []
        for block, size in enumerate(block_sizes):
            channels += [min(block, noise_channel)] * size
            start = block_starts[block]
            sources += [state_size + block, *range(start, start + size)][:size]
        variable_count = state_size + len(exogenous)
        indices: dict[tuple[int, ...], int] = {(v,): v for v in range(variable_count)}
        indices |= {product: variable_count + 1 + t for t, product in enumerate(products)}
        signals, lags, exogenous_channels = np.reshape(exogenous, (-1, 3)).T
        return cls(
            block_starts=block_starts,
            channels=[*channels, *exogenous_channels, *[0] * (1 + len(products))],
            sources=sources,
            signal_count=signal_count,
            signals=signals,
            lags=lags,
            parents=[indices[product[:-1]] for product in products],
            factors=[product[-1] for product in products],
        )

    def get_channel_count(self) -> int:
        return len(self.block_starts) - 2

    def get_block_size(self, block: int) -> int:
        return int(self.block_starts[block + 1] - self.block_starts[block])

    def get_constant_index(self) -> int:
        """Return the index of the constant term, which is also the number of variables."""
        return len(self.sources) + len(self.signals)

    def is_regression(self) -> bool:
        """Return whether the state consists only of measured outputs, as in ARX and NARX."""
        return self.get_channel_count() == 1 and self.get_block_size(1) == 0

    def compute_product(self, terms: Vector, t: int) -> float:
        """Write product `t` into `terms`, which must have its factors, and return it."""
        product: float = terms[int(self.parents[t])] * terms[int(self.factors[t])]
        terms[self.get_constant_index() + 1 + t] = product
        return product

    def multiply_denominators(self, coefficients: Vector) -> float:
        """Return the product of F(1) over the inputs, which is positive if each F is stable."""
        product = 1.0
        for c in range(self.get_channel_count() - 1):
            product *= self.sum_denominator(c, coefficients)
        return product

    def sum_denominator(self, channel: int, coefficients: Vector) -> float:
        """Return F(1) of a channel."""
        total = 1.0
        for t in range(int(self.block_starts[channel]), int(self.block_starts[channel + 1])):
            total -= coefficients[t]
        return total

    def is_block_stable(self, block: int, coefficients: Vector, work: Vector) -> bool:
        """Apply the Schur-Cohn test to F or C. The predictor does not invert A or D."""
        start, order = int(self.block_starts[block]), self.get_block_size(block)
        if block == self.get_channel_count() - 1:
            return True
        for i in range(order):
            work[i] = coefficients[start + i] * (1.0 if block == self.get_channel_count() else -1.0)
        for m in range(order - 1, -1, -1):
            reflection = work[m]
            if not abs(reflection) < _MAX_REFLECTION:
                return False
            for i in range((m + 1) // 2):
                low, high, divisor = work[i], work[m - 1 - i], 1.0 - reflection * reflection
                work[i] = (low - reflection * high) / divisor
                work[m - 1 - i] = (high - reflection * low) / divisor
        return True

    def is_stable(self, coefficients: Vector, work: Vector) -> bool:
        for block in range(self.get_channel_count() + 1):
            if not self.is_block_stable(block, coefficients, work):
                return False
        return True

    def contract_roots(self, block: int, coefficients: Vector, radius: float) -> None:
        """Multiply the roots of a block's polynomial by `radius`."""
        for i in range(self.get_block_size(block)):
            index = int(self.block_starts[block]) + i
            coefficients[index] = coefficients[index] * radius ** (i + 1.0) if radius else 0.0

    def stabilize_roots(self, coefficients: Vector, work: Vector) -> None:
        """Contract the roots of each unstable F or C until they are inside the unit circle."""
        for block in range(self.get_channel_count() + 1):
            contraction = _MIN_CONTRACTION
            while not self.is_block_stable(block, coefficients, work):
                self.contract_roots(block, coefficients, max(1.0 - contraction, 0.0))
                contraction *= 2.0


class Fit(Layout, schema_name="polynomial_fit"):
    """Coefficients for signals that are measured from their origins."""

    coefficients: Vector = stored("coefficients")
    # 1 for a term that is estimated, and 0 for one of a NARX model whose coefficient is held at 0.
    is_selected: Vector = stored("is_selected", valid=lambda self: range(2))
    origins: Vector = stored("origins")
    output_origin: float = stored("output_origin")
    # The standard deviations of the innovation, of the output and of its first difference.
    noise_sd: float = stored("noise_sd")
    output_sd: float = stored("output_sd")
    step_sd: float = stored("step_sd")
    # The mean sample weight, which converts a weighted sum of squares to one of unit weights.
    mean_weight: float = stored("mean_weight")
    # Whether the window begins in the model's steady state, instead of an unknown one.
    starts_at_rest: bool = stored("starts_at_rest")

    @classmethod
    def create(cls, structure: Structure) -> Self:
        term_count = len(structure.channels)
        return cls(
            coefficients=np.zeros(term_count),
            is_selected=np.arange(term_count) <= structure.get_constant_index(),
            origins=np.zeros(structure.signal_count),
            mean_weight=1.0,
        )

    def copy_from(self, other: Fit) -> None:
        copy_into(self.coefficients, other.coefficients, len(self.coefficients))
        copy_into(self.is_selected, other.is_selected, len(self.is_selected))
        copy_into(self.origins, other.origins, len(self.origins))
        self.starts_at_rest = other.starts_at_rest
        self.output_origin, self.mean_weight = other.output_origin, other.mean_weight
        self.noise_sd, self.output_sd, self.step_sd = other.noise_sd, other.output_sd, other.step_sd
