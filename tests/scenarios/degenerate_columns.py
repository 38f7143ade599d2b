"""Streams with indicator, constant and quantized columns, and no outliers."""

from typing import NamedTuple

import numpy as np

NOISE_SD = 0.1
LEVEL_PROBABILITIES = (0.6, 0.25, 0.1, 0.03, 0.01, 0.01)
COLUMN_KINDS = ("constant", "rare", "quantized", "jittered")


class CleanRows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    y_clean: np.ndarray

    def compute_final_rmse(self, predictions):
        """Return the error against the noise-free target, over the last third of the rows."""
        return np.sqrt(np.mean((predictions - self.y_clean)[-len(self.y) // 3 :] ** 2))


def add_noise(rng, X, coefficients):
    y_clean = X @ coefficients + 1.0
    return CleanRows(X, y_clean + rng.normal(0, NOISE_SD, len(X)), y_clean)


def simulate_one_hot_rows(seed, row_count=6000):
    """Two normal features, and a column for each level of a category with rare levels."""
    rng, level_count = np.random.default_rng(seed), len(LEVEL_PROBABILITIES)
    levels = rng.choice(level_count, row_count, p=LEVEL_PROBABILITIES)
    X = np.c_[rng.normal(size=(row_count, 2)), np.eye(level_count)[levels]]
    return add_noise(rng, X, np.r_[1.5, -2.0, rng.normal(0, 3, level_count)])


def simulate_rare_flag_rows(seed, row_count=6000):
    """Three normal features, and a flag with a weight of 5 that is 1 in 1% of the rows."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(row_count, 3)), rng.random(row_count) < 0.01]
    return add_noise(rng, X, [1.5, -2.0, 0.5, 5.0])


def simulate_plane_with_extra_column(seed, kind, row_count=3000):
    """Return points near a plane, with an unrelated last column of this kind, and the normal."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=3)
    normal /= np.linalg.norm(normal)
    points = rng.normal(size=(row_count, 3))
    points += np.outer(rng.normal(0, NOISE_SD, row_count) - points @ normal, normal)
    levels = np.round(rng.normal(0, 0.4, row_count)) / 3
    column = {
        "constant": np.full(row_count, 7.0),
        "rare": 1.0 * (rng.random(row_count) < 0.02),
        "quantized": levels,
        "jittered": levels + rng.normal(0, 1e-6, row_count),
    }[kind]
    return np.c_[points, column], np.append(normal, 0.0)
