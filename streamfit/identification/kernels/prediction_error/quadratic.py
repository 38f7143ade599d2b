"""Quadratic approximations of the weighted sum of squared prediction errors.

For gradients ψ and errors ε at the coefficients θ, the Gram matrix G of the vectors (ψ, ε) gives
the cost at θ + δ as (−δ, 1)ᵀ G (−δ, 1). Its leading block is the information matrix.
"""

import math
from typing import Self

import numpy as np

from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.numerics.least_squares import factor_cholesky, solve_lower, solve_upper
from streamfit.numerics.vectors import (
    add_multiple,
    allocate_matrix,
    copy_into,
    create_filled,
    dot,
    fill_vector,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# Numerical safeguard: this fraction of the diagonal is always added, for collinear terms.
MIN_DAMPING = 1e-10
# The trust region of a step in A, C, D or F, whose coefficients have no unit. It limits steps in
# flat directions and does not move the optimum. Tuned on benchmarks/accuracy/identification.py.
_STATE_STEP_SD = 0.3


class QuadraticPrior(Layout, schema_name="quadratic_prior"):
    """The cost of the rows that have left the window, as a Gram matrix at `center`."""

    gram: Matrix = stored("gram")
    center: Vector = stored("center")
    row_count: float = stored("row_count")
    output_sd: float = stored("output_sd")

    @classmethod
    def create(cls, term_count: int) -> Self:
        return cls(gram=np.zeros((term_count + 1, term_count + 1)), center=np.zeros(term_count))

    def clear(self) -> None:
        for i in range(len(self.gram)):
            fill_vector(self.gram[i], 0.0)
        self.row_count, self.output_sd = 0.0, 0.0

    def compute_gram(self, coefficients: Vector) -> Matrix:
        step = create_filled(len(coefficients), 0.0)
        for t in range(len(step)):
            step[t] = coefficients[t] - self.center[t]
        return recenter_gram(self.gram, step)

    def compute_cost(self, coefficients: Vector) -> float:
        p = len(coefficients)
        return float(self.compute_gram(coefficients)[p, p]) if self.row_count > 0.0 else 0.0

    def add_to(self, gram: Matrix, coefficients: Vector) -> None:
        """Add the prior to a Gram matrix at `coefficients`."""
        if self.row_count > 0.0:
            add_matrix(gram, 1.0, self.compute_gram(coefficients))

    def add_rows(self, gram: Matrix, coefficients: Vector, row_count: float) -> None:
        """Absorb a Gram matrix at `coefficients`. Costs are then relative to the one there."""
        self.add_to(gram, coefficients)
        p = len(coefficients)
        for i in range(p + 1):
            copy_into(self.gram[i], gram[i], p + 1)
        copy_into(self.center, coefficients, p)
        self.gram[p, p] = 0.0
        self.row_count += row_count

    def marginalize_term(self, term: int) -> None:
        """Discard what is known of one coefficient, by a Schur complement."""
        gram = self.gram
        for i in range(len(gram)):
            if i != term and gram[term, term] > 0.0:
                add_multiple(gram[i], -gram[i, term] / gram[term, term], gram[term], len(gram))
                gram[i, term] = 0.0
        fill_vector(gram[term], 0.0)


@kernel
def add_matrix(target: Matrix, factor: float, source: Matrix) -> None:
    for i in range(len(target)):
        add_multiple(target[i], factor, source[i], len(target))


@kernel
def recenter_gram(gram: Matrix, step: Vector) -> Matrix:
    """Return the Gram matrix at coefficients that are larger by `step`."""
    p = len(step)
    result = allocate_matrix(p + 1, p + 1)
    result[p, p] = gram[p, p]
    for i in range(p):
        copy_into(result[i], gram[i], p)
        result[i, p] = result[p, i] = gram[i, p] - dot(gram[i], step, p)
        result[p, p] -= step[i] * (gram[i, p] + result[i, p])
    return result


@kernel
def invert_information(predictor: Predictor, gram: Matrix, damping: float) -> Matrix:
    """Return (H + `damping` diag H)⁻¹ for the information H of the selected and excited terms.

    The rows and columns of the other terms are 0.
    """
    fit, p = predictor.fit, len(gram) - 1
    indices, scales, ridges, m = (
        create_filled(p, 0.0),
        create_filled(p, 0.0),
        create_filled(p, 0.0),
        0,
    )
    for t in range(p):
        is_state = t < len(predictor.structure.sources)
        ridge = fit.mean_weight * (fit.noise_sd / _STATE_STEP_SD) ** 2 if is_state else 0.0
        if fit.is_selected[t] and 0.0 < gram[t, t] < math.inf:
            indices[m], scales[m] = t, 1.0 / math.sqrt(gram[t, t] + ridge)
            ridges[m] = ridge * scales[m] ** 2 + damping
            m += 1
    scaled, inverse = allocate_matrix(m, m), allocate_matrix(p, p)
    for i in range(m):
        for j in range(m):
            scaled[i, j] = gram[int(indices[i]), int(indices[j])] * scales[i] * scales[j]
        scaled[i, i] += ridges[i]
    lower, column = factor_cholesky(scaled, 0.0), create_filled(m, 0.0)
    for t in range(p):
        fill_vector(inverse[t], 0.0)
    for i in range(m):
        fill_vector(column, 0.0)
        column[i] = scales[i]
        solve_lower(lower, column, m)
        solve_upper(lower, column, m)
        for j in range(i + 1):
            row_term, column_term = int(indices[i]), int(indices[j])
            inverse[row_term, column_term] = inverse[column_term, row_term] = column[j] * scales[j]
    return inverse


@kernel
def compute_step(inverse: Matrix, gram: Matrix) -> Vector:
    """Return the Gauss-Newton step, for the `inverse` of the information in `gram`."""
    p = len(inverse)
    step = create_filled(p, 0.0)
    for t in range(p):
        step[t] = dot(inverse[t], gram[p], p)
    return step
