"""A prior on the poles of a model with a denominator F for each of several inputs.

The denominator of a weak input is hardly determined. Left free, it becomes an integrator that fits
a drift of the disturbance, and ruins a simulation. So the sum of its time constants,
T = −F′(1) / F(1), has the prior N(0, (c N)²) for a record of N rows.
"""

from typing import NamedTuple

from streamfit.identification.kernels.prediction_error.structure import Structure
from streamfit.numerics.least_squares import compute_gram
from streamfit.numerics.vectors import allocate_matrix, create_filled, fill_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector

# The c above. Tuned on benchmarks/accuracy/identification.py.
_TIME_CONSTANT_SHARE = 0.25
# Numerical safeguard: rounding can make F(1) of a stable polynomial 0.
_MIN_DISTANCE = 1e-15


class PolePrior(NamedTuple):
    # The long-run variance of the errors that the prior is added to, or 0 for no prior.
    variance: float
    row_count: float


@kernel
def count_denominators(structure: Structure) -> int:
    count = 0
    for c in range(structure.get_channel_count() - 1):
        count += structure.get_block_size(c) > 0
    return count


@kernel
def compute_pole_gram(structure: Structure, coefficients: Vector, prior: PolePrior) -> Matrix:
    """Return the Gram matrix of the standardized T of each input."""
    p, m = len(coefficients), structure.get_channel_count() - 1
    batch, time_sd = allocate_matrix(p + 1, m), _TIME_CONSTANT_SHARE * prior.row_count
    for t in range(p + 1):
        fill_vector(batch[t], 0.0)
    for c in range(m):
        start, order = int(structure.block_starts[c]), structure.get_block_size(c)
        value, time = max(structure.sum_denominator(c, coefficients), _MIN_DISTANCE), 0.0
        for lag in range(order):
            time += (lag + 1) * coefficients[start + lag] / value
        for lag in range(order):
            batch[start + lag, c] = (lag + 1 + time) / (value * time_sd)
        batch[p, c] = -time / time_sd
    return compute_gram(batch, create_filled(m, prior.variance))


@kernel
def compute_pole_cost(structure: Structure, coefficients: Vector, prior: PolePrior) -> float:
    p = len(coefficients)
    return float(compute_pole_gram(structure, coefficients, prior)[p, p]) if prior.variance else 0.0
