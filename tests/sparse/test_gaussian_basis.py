"""The kernels, run uncompiled, against their definitions."""

import numpy as np
import pytest

from streamfit.sparse.kernels.gaussian_basis import RadialBasis, exponentiate_vector


def test_centers_are_k_means_fixed_point_despite_distant_row():
    inputs = np.random.default_rng(0).random((1, 80))
    basis = RadialBasis.create(4, 1, 10.0)
    basis.fit_centers(np.append(inputs, [[1e6]], axis=1), False)
    labels = np.abs(inputs.T - basis.centers.T).argmin(axis=1)
    clusters = [inputs[0, labels == k] for k in range(4)]
    np.testing.assert_allclose(basis.centers[:, 0], [rows.mean() for rows in clusters])
    expected = np.exp(-((0.5 - clusters[1].mean()) ** 2) / (2 * 10.0 * clusters[1].var()))
    basis.evaluate_row(np.array([0.5]), np.array([1.0]), values := np.empty(1))
    assert values[0] == pytest.approx(expected)


def test_vectorized_exponential_matches_numpy():
    values = np.append(0.0, np.geomspace(1e-18, 1e300, 3000))
    expected = np.exp(-0.5 * values)
    exponentiate_vector(values, -0.5, len(values))
    np.testing.assert_allclose(values, expected, rtol=1e-12, atol=1e-17)
