"""The fit from before a change, kept in case the change was only a long burst."""

import math
from typing import Self

from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS
from streamfit.regression.kernels.rls import LinearFit
from streamfit.robust.change_detection import LOG_ODDS_THRESHOLD, Cusum
from streamfit.robust.scale import NoiseScale
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.layout import Layout, Vector, stored

# Derived: a rollback then needs three rows, each at this bound.
_MAX_INCREMENT = 0.4 * LOG_ODDS_THRESHOLD


class PreviousFit(Layout, schema_name="previous_fit"):
    """A CUSUM of the log-likelihood ratio of the previous fit to the current one."""

    fit: LinearFit = stored("fit")
    noise: NoiseScale = stored("noise")
    # The test ends after the memory of the statistics.
    rows_left: int = stored("rows_left")
    cusum: Cusum = stored("cusum")

    @classmethod
    def create(cls, n: int) -> Self:
        return cls(fit=LinearFit.create(n), noise=NoiseScale(), cusum=Cusum())

    def save_fit(self, fit: LinearFit, noise: NoiseScale) -> None:
        # A fit that is itself still under test is no better to return to than the saved one.
        if self.rows_left <= 0:
            self.fit.copy_from(fit)
            self.noise.copy_from(noise)
            self.rows_left = int(STATISTICS_MEMORY_ROWS)
        self.cusum.clear()

    def has_rollback_evidence(self) -> bool:
        return self.rows_left > 0 and self.cusum.value > 0.0

    def update_rollback_test(self, row: Vector, score: float, sd: float, weight: float) -> bool:
        """Add a row with this `score` and `sd` under the current fit. Return whether to roll back.

        A row that the previous fit rejects is the strongest evidence against it, and otherwise the
        increment is the normal log-likelihood ratio, clipped.
        """
        if self.rows_left <= 0:
            return False
        self.rows_left -= 1
        old_sd = self.noise.compute_adjusted_scale()
        old_score = abs(self.fit.compute_residual(row)) / old_sd
        increment = -LOG_ODDS_THRESHOLD
        if old_score < OUTLIER_THRESHOLD_SD:
            increment = (score * score - old_score * old_score) / 2.0 + math.log(sd / old_sd)
        self.cusum.update(weight * min(increment, _MAX_INCREMENT))
        return self.cusum.value > LOG_ODDS_THRESHOLD
