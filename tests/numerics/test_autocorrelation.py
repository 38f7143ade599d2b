import numpy as np
import pytest

from streamfit.numerics.autocorrelation import compute_serial_inflation


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_inflation_equals_sum_of_ar1_autocorrelations(correlation):
    expected = np.sum(correlation ** np.abs(np.arange(-500, 501)))
    assert compute_serial_inflation(2.0, 2.0 * correlation) == pytest.approx(expected)
