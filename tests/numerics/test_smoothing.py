import numpy as np
import pytest
from scipy import stats

from streamfit.numerics.smoothing import ShrunkSlope


def estimate_slope(x, y):
    slope = ShrunkSlope()
    for pair in zip(x, y, strict=True):
        slope.update(*pair, 1.0)
    return slope.value


def test_significant_slope_is_close_to_least_squares():
    x, noise = np.random.default_rng(0).normal(size=(2, 250))
    y = 0.8 * x + 0.3 * noise
    assert estimate_slope(x, y) == pytest.approx(stats.linregress(x, y).slope, rel=0.02)


def test_slope_of_independent_variables_is_usually_exactly_zero():
    samples = np.random.default_rng(0).normal(size=(100, 2, 30))
    assert np.mean([estimate_slope(x, y) == 0.0 for x, y in samples]) >= 0.92
