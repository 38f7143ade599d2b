"""The M-estimator weight function."""

from streamfit.runtime.jit import kernel
from streamfit.runtime.state import OUTLIER

# The weight is 1 up to the first standardized residual, falling linearly to 0 at the second. Tuned
# on benchmarks/accuracy/regression.py.
FULL_WEIGHT_SD = 3.0
ZERO_WEIGHT_SD = 5.0
# Derived: a row is flagged as an outlier where its weight falls below one half.
OUTLIER_THRESHOLD_SD = (FULL_WEIGHT_SD + ZERO_WEIGHT_SD) / 2


@kernel
def compute_taper(value: float, start: float, end: float) -> float:
    """Return 1 for `value` ≤ `start`, 0 for `value` ≥ `end`, and interpolate linearly between."""
    return min(1.0, max(0.0, (end - value) / (end - start)))


@kernel
def compute_robust_weight(score: float) -> float:
    """Return the weight in [0, 1] of a row whose absolute standardized residual is `score`."""
    return compute_taper(score, FULL_WEIGHT_SD, ZERO_WEIGHT_SD)


@kernel
def get_outlier_flag(score: float) -> int:
    return OUTLIER if score > OUTLIER_THRESHOLD_SD else 0
