"""Oja and Wang's learning functions, and their rule (95)."""

import math

from streamfit.numerics.vectors import weighted_dot
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector

LEARNING_FUNCTIONS = ("tanh", "linear", "huber", "cauchy", "sign")
_TANH, LINEAR, _HUBER, _CAUCHY, _SIGN = range(len(LEARNING_FUNCTIONS))

# Huber's constant for 95% efficiency under normal noise. It is 1 / β in noise SDs.
HUBER_THRESHOLD_SD = 1.345


@kernel
def evaluate_learning_function(kind: int, y: float, beta: float) -> float:
    """Return g(y), the derivative of the loss f in (93). All but the sign have slope β at 0."""
    t = beta * y
    if kind == _TANH:
        return math.tanh(t)
    if kind == _HUBER:
        return min(max(t, -1.0), 1.0)
    if kind == _CAUCHY:
        return t / (1.0 + t * t)
    if kind == _SIGN:
        return math.copysign(1.0, t) if t != 0.0 else 0.0
    return t


@kernel
def apply_oja_wang_rule(
    w: Vector, x: Vector, noise_mask: Vector, rate: float, g: float, y: float
) -> None:
    """Apply equation (95), with y = w·x. Columns with `noise_mask` 0 are excluded from ‖w‖."""
    n = len(w)
    norm_feedback = g * y + 1.0 - weighted_dot(w, w, noise_mask, n)
    for j in range(n):
        w[j] -= rate * (g * x[j] - norm_feedback * noise_mask[j] * w[j])
