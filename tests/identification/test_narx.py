import numpy as np
import pytest
from scipy import signal

from streamfit import NARX, LTSLasso
from tests.scenarios.plants import (
    add_spikes,
    simulate_bilinear,
    train_model,
)
from tests.scenarios.recorded_plants import load_records


@pytest.mark.parametrize(("regressor", "max_error_sd"), [(None, 0.01), (LTSLasso(n_basis=30), 0.1)])
def test_narx_free_run_matches_a_bilinear_plant(regressor, max_error_sd):
    u, y = simulate_bilinear()
    model = train_model(NARX(1, 1, model=regressor), u, add_spikes(y, 0.03)[0])
    u, y = simulate_bilinear(300, 1, noise=0)
    assert np.std(model.simulate(u, y[:1]) - y) < max_error_sd


def test_disabled_cross_terms_give_only_powers():
    u = np.random.default_rng(0).uniform(-1, 1, 500)
    y = signal.lfilter([0, 1], [1, -0.5], u - 0.4 * u**3)
    weights = train_model(NARX(1, 1, degree=3, cross_terms=False), u, y).weights
    expected = {"y[k-1]": 0.5, "y[k-1]^2": 0, "y[k-1]^3": 0}
    expected |= {"u[k-1]": 1, "u[k-1]^2": 0, "u[k-1]^3": -0.4}
    assert weights == pytest.approx(expected, abs=1e-4)


def test_chaotic_series_keeps_the_terms_that_predict_it():
    y = [0.3]
    for _ in range(999):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    expected = {"y[k-1]": 3.9, "y[k-1]^2": -3.9}
    assert train_model(NARX(1, 0), None, y).weights == pytest.approx(expected)


def test_unstable_plant_in_closed_loop_keeps_its_pole():
    rng, (u, y) = np.random.default_rng(0), np.zeros((2, 1500))
    for k in range(1, 1500):
        y[k] = 1.05 * y[k - 1] + u[k - 1] + 0.05 * rng.normal()
        u[k] = rng.normal() - 0.5 * y[k]
    assert train_model(NARX(1, 1), u, y).weights["y[k-1]"] == pytest.approx(1.05, abs=0.01)


def test_orders_whose_linear_fit_is_unstable_give_a_bounded_free_run(public_data):
    train, test = load_records("emps", public_data)
    outputs = train_model(NARX(2, 2, 3, degree=3), *train).simulate(test.u, test.y[:50])
    assert np.abs(outputs).max() < 3 * np.abs(test.y).max()


def test_reversed_gain_is_tracked():
    u, y = simulate_bilinear()
    model = train_model(NARX(1, 1), u * np.where(np.arange(1500) < 300, -1, 1), y)
    assert model.weights["u[k-1]"] == pytest.approx(1, abs=0.01)
