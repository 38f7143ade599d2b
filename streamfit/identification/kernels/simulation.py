"""Free-run simulation: each output is computed from the model's own earlier outputs."""

import functools
from collections.abc import Callable
from typing import Any

from streamfit.identification.kernels.arx import ARXState
from streamfit.numerics.vectors import create_filled
from streamfit.runtime import jit
from streamfit.runtime.layout import Matrix, Vector
from streamfit.runtime.lowering import view_layout
from streamfit.runtime.state import is_present


@jit.kernel
def write_sample_lags(state: ARXState, u: Matrix, y: Matrix, k: int, lags: Vector) -> None:
    """Write the lags of sample `k`. Each signal is constant before its first sample."""
    index, nb, nk = 0, state.inputs.nb, state.inputs.nk
    for i in range(y.shape[1]):
        for lag in range(1, state.na + 1):
            lags[index] = y[max(k - lag, 0), i]
            index += 1
    for j in range(u.shape[1]):
        for lag in range(int(nk[j]), int(nk[j] + nb[j])):
            lags[index] = u[max(k - lag, 0), j]
            index += 1


@jit.kernel
def simulate_outputs(state: ARXState, u: Matrix, y: Matrix, limits: Vector) -> int:
    """Fill in each missing `y`. Return the first sample index with |y| > `limits`, or -1."""
    lags, term_values = (
        create_filled(len(state.lags), 0.0),
        create_filled(len(state.term_values), 0.0),
    )
    for k in range(len(y)):
        write_sample_lags(state, u, y, k, lags)
        features = state.terms.compute_products(lags, term_values)
        for i in range(y.shape[1]):
            if not is_present(y[k, i]):
                y[k, i] = state.learners[i].predict(features)
                if not abs(y[k, i]) <= limits[i]:
                    return k
    return -1


def get_simulator(state: ARXState) -> Callable[..., Any]:
    """Return `simulate_outputs` compiled for this state type. It takes `state.memory` first."""
    return _compile_simulator(state.type_name)


@functools.cache
def _compile_simulator(type_name: str) -> Callable[..., Any]:
    def simulate(memory: Vector, u: Matrix, y: Matrix, limits: Vector) -> int:
        return simulate_outputs(view_layout(type_name, memory), u, y, limits)

    arguments = jit.VECTOR, jit.ANY_MATRIX, jit.MATRIX, jit.VECTOR
    return jit.compile_entry(simulate, *arguments, variant=type_name)
