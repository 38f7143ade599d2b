"""Scalar helpers of the filtering kernels, whose signals can have any scale or be silent."""

from streamfit.runtime.jit import kernel

# Added to a power in a denominator. It is below the square of any reading of practical size.
MIN_POWER = 1e-280
# The usual three-sigma bound.
_MAX_INNOVATION_SD = 3.0


@kernel
def compute_power(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@kernel
def clip_value(value: float, minimum: float, maximum: float) -> float:
    return min(max(value, minimum), maximum)


@kernel
def clip_innovation(normalized: float) -> float:
    return clip_value(normalized, -_MAX_INNOVATION_SD, _MAX_INNOVATION_SD)
