"""Regression rows with a cluster of bad leverage points."""

from typing import NamedTuple

import numpy as np

NOISE_SD = 0.1
# The cluster's distance from the center of the features, and from the true plane.
CLUSTER_DISTANCE_SD = 6.0
CLUSTER_OFFSET = 8.0
# A fit through the cluster has a coefficient error near CLUSTER_OFFSET / CLUSTER_DISTANCE_SD.
MAX_COEFFICIENT_ERROR = 0.2
CLUSTER_SDS = (0.01, 0.1, 1.0)


class ClusteredRows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    coefficients: np.ndarray
    is_outlier: np.ndarray

    def is_clean_fit(self, coefficients):
        return np.linalg.norm(list(coefficients) - self.coefficients) < MAX_COEFFICIENT_ERROR


def simulate_clustered_rows(seed, row_count, feature_count, outlier_rate, cluster_sd=None):
    """Return standard normal rows, with a fraction replaced by a cluster at random positions.

    The seed cycles through `CLUSTER_SDS`, and through a displacement along one feature or along a
    random direction.
    """
    rng = np.random.default_rng(seed)
    cluster_sd = CLUSTER_SDS[seed % 3] if cluster_sd is None else cluster_sd
    X, coefficients = rng.normal(size=(row_count, feature_count)), rng.normal(size=feature_count)
    y = X @ coefficients + rng.normal(0, NOISE_SD, row_count)
    direction = rng.normal(size=feature_count) if seed % 2 else np.eye(feature_count)[0]
    center = CLUSTER_DISTANCE_SD * direction / np.linalg.norm(direction)
    is_outlier = rng.permutation(row_count) < round(outlier_rate * row_count)
    X[is_outlier] = rng.normal(center, cluster_sd, (is_outlier.sum(), feature_count))
    level = center @ coefficients + rng.choice([-1, 1]) * CLUSTER_OFFSET
    y[is_outlier] = rng.normal(level, cluster_sd, is_outlier.sum())
    return ClusteredRows(X, y, coefficients, is_outlier)
