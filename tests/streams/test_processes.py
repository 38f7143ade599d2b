import numpy as np
import pytest

from streamfit.streams.processes import apply_ar1_filter


@pytest.mark.parametrize("correlation", [-1.0, 0.0, 0.9, 1.0])
@pytest.mark.parametrize("shape", [(1,), (50,), (1, 3), (50, 3)])
def test_ar1_filter_matches_the_recursion_and_keeps_its_input(correlation, shape):
    white = np.random.default_rng(0).normal(size=shape)
    actual = apply_ar1_filter(white, correlation)
    np.testing.assert_array_equal(white, np.random.default_rng(0).normal(size=shape))
    expected = white.copy()
    for k in range(1, len(white)):
        expected[k] = correlation * expected[k - 1] + np.sqrt(1 - correlation**2) * white[k]
    np.testing.assert_allclose(actual, expected, atol=1e-14)
