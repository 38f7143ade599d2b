import numpy as np
import pandas as pd
import pytest
from scipy import signal

from streamfit import ARX, select_orders
from tests.scenarios.plants import (
    INFINITE_MEMORY_RLS,
    A,
    B,
    add_spikes,
    simulate_arx,
    simulate_mimo,
    train_model,
)


@pytest.mark.parametrize(("na", "nb", "nk"), [(2, 2, 1), (3, 4, 0), (0, 30, 1)])
@pytest.mark.parametrize("regressor", [None, INFINITE_MEMORY_RLS])
def test_clean_data_gives_least_squares_weights(na, nb, nk, regressor):
    u, y = simulate_arx()
    indices = np.arange(max(na, nb + nk - 1), len(y))
    lags = [y[indices - lag] for lag in range(1, na + 1)] + [
        u[indices - nk - lag] for lag in range(nb)
    ]
    expected = np.linalg.lstsq(np.column_stack([*lags, np.ones(len(indices))]), y[indices])[0]
    model = train_model(ARX(na, nb, nk, regressor), u, y)
    np.testing.assert_allclose([*model.weights.values(), model.intercept], expected, atol=0.01)


def test_polynomials_roots_and_gain_match_the_plant():
    model = train_model(ARX(2, 2, 3), *simulate_arx(b=np.append([0, 0], B), noise=1e-4))
    np.testing.assert_allclose(model.A, A, atol=1e-3)
    np.testing.assert_allclose(model.B, [0, 0, 0, 1, 0.5], atol=1e-3)
    np.testing.assert_allclose(model.poles, np.roots(A), atol=1e-3)
    np.testing.assert_allclose(model.zeros, [-0.5], atol=1e-3)
    assert model.gain == pytest.approx(7.5, rel=1e-3)
    assert model.is_stable
    assert list(model.weights) == ["y[k-1]", "y[k-2]", "u[k-3]", "u[k-4]"]


@pytest.mark.parametrize("orders", [(2, 2, 1), (1, 5, 1), (3, 1, 0), (0, 4, 2)])
@pytest.mark.parametrize("signal_count", [1, 2])
def test_dlti_simulation_matches_simulate(orders, signal_count):
    u, y = simulate_arx() if signal_count == 1 else simulate_mimo()
    model = train_model(ARX(*orders), u, y)
    u = np.concatenate([np.zeros_like(u[:8]), u[:100]])
    system = model.to_dlti(0.5)
    actual = model.simulate(u) - model.simulate(0 * u)
    assert system.dt == 0.5
    np.testing.assert_allclose(signal.dlsim(system, u)[1].reshape(actual.shape), actual, atol=1e-9)


def test_mimo_results_keep_the_given_signal_order():
    u, y = simulate_mimo()
    inputs = pd.DataFrame(u, columns=["valve", "fan"])
    outputs = pd.DataFrame(add_spikes(y, 0.03)[0], columns=["top", "bottom"])
    model = ARX(1, 1, {"valve": 1, "fan": 3})
    result = model.process(inputs, outputs)
    feedback = np.array([[0.8, 0.1], [-0.2, 0.5]])
    assert np.median(np.abs(result.prediction - y)) < 0.01
    np.testing.assert_allclose(model.A[:, :, 1], -feedback, atol=1e-3)
    gain = np.linalg.solve(np.eye(2) - feedback, np.diag([1, 2]))
    np.testing.assert_allclose(model.gain, gain, atol=0.01)
    np.testing.assert_allclose(model.poles, [0.7, 0.6], atol=0.01)
    assert model.zeros[0][0][0] == pytest.approx(0.5, abs=0.01)
    assert model.weights["bottom"]["fan[k-3]"] == pytest.approx(2, abs=0.01)
    np.testing.assert_allclose(model.simulate(inputs[["fan", "valve"]], y[:3]), y, atol=0.02)
    assert list(model.predict_one().values()) == model.forecast(1)[0].tolist()


def test_model_without_input_identifies_an_ar_process():
    y = simulate_arx(5000, b=[0.0], noise=1.0)[1]
    model = train_model(ARX(2, 0), None, add_spikes(y, 0.02)[0])
    np.testing.assert_allclose(model.A, A, atol=0.04)
    assert model.B.size == model.zeros.size == 0
    assert len(model.simulate(50, y[:2])) == 50
    assert select_orders(None, y)[:2] == (2, 0)
