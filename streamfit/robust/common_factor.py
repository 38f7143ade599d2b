"""A one-factor model of the inputs' innovations, which predicts one from the others at O(d)."""

import math
from typing import Self

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.smoothing import STATISTICS_MEMORY_ROWS, update_average
from streamfit.robust.weights import FULL_WEIGHT_SD
from streamfit.runtime.layout import Layout, Vector, stored


class CommonFactor(Layout, schema_name="common_factor"):
    """Regresses each standardized innovation uⱼ on the score of the others, sⱼ = Σₖ≠ⱼ aₖ uₖ.

    The loading aⱼ is the correlation of uⱼ and sⱼ. That is a power iteration on the innovations'
    correlation matrix without its diagonal, from loadings of 1.
    """

    # Moving averages of uⱼ², of uⱼ sⱼ and of sⱼ².
    variances: Vector = stored("variances")
    covariances: Vector = stored("covariances")
    score_variances: Vector = stored("score_variances")
    row_count: float = stored("row_count")

    @classmethod
    def create(cls, input_count: int) -> Self:
        return create_with_zero_vectors(cls, input_count)

    def get_loading(self, j: int) -> float:
        product = self.variances[j] * self.score_variances[j]
        return self.covariances[j] / math.sqrt(product) if product > 0.0 else 1.0

    def compute_score(self, innovations: Vector) -> float:
        score = 0.0
        for j in range(len(innovations)):
            score += self.get_loading(j) * innovations[j]
        return score

    def update(self, innovations: Vector) -> None:
        """Add a row's innovations, with 0 for an input that has none."""
        score = self.compute_score(innovations)
        self.row_count = min(self.row_count + 1.0, STATISTICS_MEMORY_ROWS)
        rate = 1.0 / self.row_count
        for j in range(len(innovations)):
            u = innovations[j]
            if u != 0.0:
                s = score - self.get_loading(j) * u
                self.variances[j] = update_average(self.variances[j], u * u, rate)
                self.covariances[j] = update_average(self.covariances[j], u * s, rate)
                self.score_variances[j] = update_average(self.score_variances[j], s * s, rate)

    def compute_correlation(self, j: int) -> float:
        """Return aⱼ, or 0 within three standard errors of 0."""
        loading = self.get_loading(j) if self.covariances[j] != 0.0 else 0.0
        return loading if abs(loading) * math.sqrt(self.row_count) > FULL_WEIGHT_SD else 0.0

    def predict_innovation(self, j: int, score: float) -> float:
        """Return the expected innovation of a missing input whose correlation is not 0."""
        return float(score * self.covariances[j] / self.score_variances[j])
