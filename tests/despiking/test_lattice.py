import numpy as np
import pytest
from scipy import signal

from streamfit.despiking.kernels.lattice import LatticePredictor


def train_predictor(values):
    predictor = LatticePredictor.create()
    for value in values:
        predictor.learn_sample(value)
    return predictor


def test_mean_reflections_match_the_partial_autocorrelations():
    noise = np.random.default_rng(0).normal(size=1500)
    predictor, reflections = LatticePredictor.create(), []
    for value in signal.lfilter([1], [1, -0.9, 0.5], noise).cumsum():
        predictor.learn_sample(value)
        reflections.append(predictor.reflections.copy())
    assert np.mean(reflections[200:], axis=0) == pytest.approx([0.6, -0.5, 0, 0], abs=0.07)


@pytest.mark.parametrize("step_count", [1, 2, 5])
def test_forecast_continues_a_sinusoid_with_an_offset(step_count):
    values = 1000 + np.sin(0.7 * np.arange(620))
    forecast = train_predictor(values[:600]).compute_forecast(step_count)
    assert forecast == pytest.approx(values[599 + step_count], abs=0.05)
