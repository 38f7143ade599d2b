"""Order statistics of absolute errors in bounded memory, from log-spaced bins.

`streamfit.metrics` and the command line's summary share this module. It does not import
`river.metrics`, whose import time would be added to every command.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

# A bin is the set of floats with the same exponent and the same top 7 of the 52 mantissa bits.
_KEPT_BITS = 7
_DROPPED_BITS = 52 - _KEPT_BITS
# No bin is wider than 1/128 of its lower edge, which bounds every statistic's relative error.
BINS_PER_OCTAVE = 1 << _KEPT_BITS
# Sums of weights are rounded, so two that should be equal may differ by this fraction.
_WEIGHT_TOLERANCE = 1e-12

# The (value, weight) of each bin with a positive weight, in ascending order of value.
type Bins = Sequence[tuple[float, float]]


def compute_lower_edge(error: float) -> float:
    if error == math.inf:
        return error
    mantissa, exponent = math.frexp(error)
    steps = 2 * BINS_PER_OCTAVE
    return math.ldexp(math.floor(mantissa * steps) / steps, exponent)


class BinCounts:
    """A counter for every bin (2 MB in total), for arrays of unweighted errors."""

    def __init__(self) -> None:
        self._counts = np.zeros(1 << (63 - _DROPPED_BITS), np.int64)

    def add_errors(self, errors: NDArray[np.float64]) -> None:
        np.add.at(self._counts, np.abs(errors).view(np.int64) >> _DROPPED_BITS, 1)

    def list_bins(self) -> Bins:
        """Return the non-empty bins, each with its lower edge as its value."""
        indices = np.flatnonzero(self._counts)
        edges = (indices << _DROPPED_BITS).view(np.float64)
        return list(zip(edges.tolist(), self._counts[indices].tolist(), strict=True))


def iterate_smallest(bins: Bins, fraction: float) -> Iterator[tuple[float, float]]:
    """Yield the smallest `fraction` of the errors as (value, weight), with weights summing to 1."""
    remaining = kept_weight = fraction * math.fsum(weight for _, weight in bins)
    for value, weight in bins:
        if remaining <= _WEIGHT_TOLERANCE * kept_weight:
            return
        yield value, min(weight, remaining) / kept_weight
        remaining -= weight


def compute_median(bins: Bins) -> float:
    """Return the weighted median, or 0 if `bins` is empty."""
    # If the 50% point falls between two bins, the median is the mean of their values.
    lower, upper = (
        max((value for value, _ in iterate_smallest(bins, fraction)), default=0.0)
        for fraction in (0.5, 0.5 + 2 * _WEIGHT_TOLERANCE)
    )
    return lower if lower == upper else lower / 2 + upper / 2
