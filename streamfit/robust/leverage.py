"""Weights for rows with a remote input."""

from streamfit.numerics.smoothing import update_average
from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.robust.feature_statistics import HIGH_SQUARED_Z_SCORE
from streamfit.robust.weights import compute_taper
from streamfit.runtime.layout import Layout, stored

# The group weight falls from 1 to its minimum as the rejection rate of remote rows exceeds that of
# the others by up to this. Tuned on benchmarks/accuracy/regression.py.
_MAX_EXCESS_REJECTION_RATE = 0.3
_MIN_GROUP_WEIGHT = 0.01
# An isolated row beyond this squared z-score has at most this leverage. Tuned on
# tests/conformance/test_faults.py.
_EXTREME_SQUARED_Z_SCORE = 30.0**2
_MAX_ISOLATED_LEVERAGE = 0.25


class LeverageWeight(Layout, schema_name="leverage_weight"):
    """A Mallows-type weight that keeps good leverage points.

    If a weight is near 0, a bad leverage point has a small residual and would hold the weight
    there. Remote rows are therefore weighted as a group, by their rejection rate.
    """

    remote_rejection_rate: float = stored("remote_rejection_rate")
    central_rejection_rate: float = stored("central_rejection_rate")
    last_squared_z_score: float = stored("last_squared_z_score")

    def update(self, squared_z_score: float, leverage: float, robust_weight: float) -> float:
        """Return `robust_weight` times the row's leverage weight.

        `squared_z_score` is that of the most remote input. `leverage` is w xᵀ P x, or 0 in a
        direction that has never been excited.
        """
        rejection, rate = 1.0 - robust_weight, 1.0 / RECENT_ERROR_COUNT
        is_isolated = self.last_squared_z_score <= _EXTREME_SQUARED_Z_SCORE
        self.last_squared_z_score = squared_z_score
        if squared_z_score <= HIGH_SQUARED_Z_SCORE:
            self.central_rejection_rate = update_average(
                self.central_rejection_rate, rejection, rate
            )
            return robust_weight
        self.remote_rejection_rate = update_average(self.remote_rejection_rate, rejection, 2 * rate)
        excess = self.remote_rejection_rate - self.central_rejection_rate
        group_weight = compute_taper(
            excess, _MAX_EXCESS_REJECTION_RATE / 3, _MAX_EXCESS_REJECTION_RATE
        )
        robust_weight *= max(group_weight, _MIN_GROUP_WEIGHT)
        if squared_z_score > _EXTREME_SQUARED_Z_SCORE and is_isolated and leverage > 0.0:
            return min(robust_weight, _MAX_ISOLATED_LEVERAGE / leverage)
        return robust_weight
