"""Measured magnetometer logs, and simulated readings with hard- and soft-iron distortion."""

import math

import numpy as np

from tests.scenarios.data import PUBLIC_DATA

# By log of a sensor rotated in all directions: its published or least-squares center.
REFERENCE_CENTERS = {
    "mag_fxos8700_wrona": (28.557, -39.981, -27.428),
    "mag_bazhin": (-68.1, 82.9, -133.4),
    "mag_accel_ckexplorer": (0.148, 0.389, -0.059),
}
PLANAR_LOG = "mag_hmc5883l_liaudat"

FIELD = 50.0
HARD_IRON = np.array([30.0, -80.0, 200.0])
SOFT_IRON = np.array([[1.15, 0.08, -0.05], [0.08, 0.9, 0.06], [-0.05, 0.06, 1.0]])


def read_log(name, data_directory=PUBLIC_DATA):
    return np.loadtxt(data_directory / f"{name}.csv", delimiter=",", skiprows=1)[:, -3:]


def compute_directions(height, angle):
    ring_radius = np.sqrt(1 - height**2)
    return np.column_stack(
        [ring_radius * np.cos(angle), ring_radius * np.sin(angle), height + 0 * angle]
    )


def sample_cap(rng, row_count, fraction=1.0):
    """Return uniform random directions in a spherical cap that covers `fraction` of the sphere."""
    return compute_directions(
        1 - 2 * fraction * rng.random(row_count), rng.uniform(0, math.tau, row_count)
    )


def simulate_readings(rng, unit_vectors, noise=0.5):
    """Return the readings of a magnetometer with hard and soft iron, in 2 or 3 dimensions."""
    d = unit_vectors.shape[1]
    clean = FIELD * unit_vectors @ SOFT_IRON[:d, :d] + HARD_IRON[:d]
    return clean + rng.normal(0, noise, clean.shape)


def add_outliers(rng, X, fraction=0.1, size=FIELD):
    """Add Gaussian errors of SD `size` to every axis of a `fraction` of the rows."""
    is_outlier = rng.permutation(len(X)) < fraction * len(X)
    return X + is_outlier[:, None] * rng.normal(0, size, X.shape)


def build_symmetric_matrix(entries):
    """Return the 3 × 3 matrix with the entries xx, yy, zz, xy, xz and yz."""
    return entries[[0, 3, 4, 3, 1, 5, 4, 5, 2]].reshape(3, 3)
