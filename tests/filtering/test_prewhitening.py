import numpy as np
import pytest
from scipy import linalg, signal

from streamfit.filtering.kernels.prewhitening import WhitenedLine
from tests.scenarios.signals import generate_echo_inputs


@pytest.mark.parametrize("taps", [1, 3, 7, 40])
def test_whitened_window_equals_inverse_correlation_matrix_times_lags(taps):
    u, _, _ = generate_echo_inputs(sample_count=400)
    line = WhitenedLine.create(taps, 200)
    for value in u[:200]:
        line.push_sample(value)
    line.update_correlations()
    line.start_period(pre_emphasis=0.5, gain=1.0, period=200)
    for value in u[200:]:
        line.push_sample(value)
    response = signal.lfilter([1], line.predictor, np.eye(1, 5000)[0])
    correlation = linalg.toeplitz([response[k:] @ response[: 5000 - k] for k in range(taps)])
    lags = (u[1:] - 0.5 * u[:-1])[::-1][:taps]
    expected = np.linalg.solve(correlation, lags)
    np.testing.assert_allclose(line.whitened[line.head :][:taps], expected, atol=1e-9)
    assert line.energy == pytest.approx(lags @ expected)
