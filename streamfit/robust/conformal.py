"""Adaptive conformal calibration of a standard deviation (Gibbs and Candès, 2021)."""

from streamfit.runtime.jit import kernel

# Derived: P(|z| > 1.96) = 0.05 for z ~ N(0, 1), the level at which intervals are calibrated.
CALIBRATION_Z = 1.96
# The miss rate among the rows that are not flagged, which leaves a margin for those that are, and
# the relative step of the factor. Tuned on benchmarks/accuracy/recorded.py.
_MISS_RATE = 0.045
_STEP = 0.05
# Numerical safeguard: without it, errors that are exactly 0 would shrink the factor without limit.
_MIN_FACTOR = 0.5


@kernel
def update_conformal_factor(
    factor: float, is_miss: bool, weight: float, max_factor: float
) -> float:
    """Return the factor of the standard deviation after a row of `weight` ≤ 1.

    `is_miss` says that the row's error was beyond `CALIBRATION_Z` calibrated standard deviations.
    """
    factor *= 1.0 + weight * _STEP * (is_miss - _MISS_RATE)
    return min(max(factor, _MIN_FACTOR), max_factor)
