"""Points near an affine subspace, with outliers and drift, and the error of a fitted subspace."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

NOISE_SD = 0.05
OUTLIER_KINDS = ("scattered", "spikes", "cluster")


class SubspaceStream(NamedTuple):
    X: np.ndarray
    is_outlier: np.ndarray
    # The true minor components at the last row.
    components: np.ndarray


def simulate_subspace(
    feature_count, component_count, *, row_count=4000, rate=0.2, kind="scattered", drift=0.0, seed=0
):
    """The SDs within the subspace are from 1 to 3. `drift` is in radians for each 1,000 rows."""
    rng, shape = np.random.default_rng(seed), (row_count, feature_count)
    basis = np.linalg.qr(rng.normal(size=(feature_count, feature_count)))[0]
    sds = np.r_[np.zeros(component_count), np.linspace(1, 3, feature_count - component_count)]
    points, angles = sds * rng.normal(size=shape), drift * np.arange(1 - row_count, 1) / 1000
    points[:, 0], points[:, -1] = points[:, -1] * np.sin(angles), points[:, -1] * np.cos(angles)
    X = points @ basis + rng.normal(0, 10, feature_count) + rng.normal(0, NOISE_SD, shape)
    errors = {
        "scattered": rng.normal(0, 5, shape),
        "spikes": np.eye(feature_count)[rng.integers(feature_count, size=row_count)]
        * rng.uniform(3, 10, (row_count, 1)),
        "cluster": 4 * basis[0] + 3 * basis[-1] - 0.9 * points @ basis,
    }[kind]
    is_outlier = rng.random(row_count) < rate
    return SubspaceStream(X + is_outlier[:, None] * errors, is_outlier, basis[:component_count])


def fit_svd(X, component_count):
    return np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][-component_count:]


def compute_subspace_error(actual, expected):
    """Return the norm of the sines of the principal angles between two sets of components."""
    return np.linalg.norm(np.sin(linalg.subspace_angles(actual.T, expected.T)))


def compute_oracle_error(stream, row_count=None):
    """Return the error of an SVD of the inliers among the last `row_count` rows."""
    rows = slice(-row_count if row_count else 0, None)
    components = fit_svd(stream.X[rows][~stream.is_outlier[rows]], len(stream.components))
    return compute_subspace_error(components, stream.components)
