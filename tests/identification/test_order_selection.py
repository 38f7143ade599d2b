import numpy as np
import pytest
from scipy import signal

from streamfit import select_orders
from tests.scenarios.plants import A, B, add_spikes, simulate_arx, simulate_bilinear


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (A, B, (2, 2, 1)),
        ([1, -0.8], [0] * 7 + [1], (1, 1, 7)),
        (np.poly([0.8, -0.6, 0.5]), [1, 0.8], (3, 2, 0)),
    ],
)
@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_record_with_spikes_gives_the_true_orders(a, b, expected, noise):
    u, y = simulate_arx(1000, 2, a, b, noise)
    orders = select_orders(u, add_spikes(y, 0.03)[0])
    assert orders == expected
    assert orders.errors[expected] == orders.error < 0.1


@pytest.mark.parametrize("delay", [3, 8])
def test_two_inputs_get_separate_delays(delay):
    u = np.random.default_rng(delay).normal(size=(1000, 2))
    y = simulate_arx(u=u[:, 0])[1] + signal.lfilter([0] * delay + [1, -0.6], A, u[:, 1])
    assert select_orders(u, add_spikes(y, 0.03)[0]) == (2, 2, (1, delay))


@pytest.mark.parametrize("delay", [20, 150])
@pytest.mark.parametrize("hold", [1, 10])
def test_long_delay_is_estimated_from_the_data(delay, hold):
    u = np.repeat(np.random.default_rng(delay).normal(size=1500 // hold), hold)
    y = simulate_arx(a=[1, -0.9], b=[0] * delay + [0.1], noise=0.002, u=u)[1]
    assert select_orders(u, add_spikes(y, 0.03)[0]) == (1, 1, delay)


def test_search_extends_beyond_its_first_grid():
    poles = 0.9 * np.exp(1j * np.array([0.3, 0.9, 1.6, 2.4]))
    a = np.poly(np.append(poles, poles.conj())).real
    assert select_orders(*simulate_arx(a=a, b=[0, 1], noise=0.01)) == (8, 1, 1)


def test_output_error_orders_are_not_inflated_by_sensor_noise():
    u, y = simulate_arx(1000, noise=0.0)
    y += np.random.default_rng(1).normal(0, 0.3, 1000)
    assert select_orders(u, y, structure="oe") == (2, 2, 1)


def test_nonlinear_record_with_spikes_gives_the_true_orders():
    u, y = simulate_bilinear(600)
    assert select_orders(u, add_spikes(y, 0.03)[0], degree=2) == (1, 1, 1)


def test_unrelated_signals_warn_that_no_model_fits():
    u, y = np.random.default_rng(0).normal(size=(2, 500))
    with pytest.warns(RuntimeWarning, match="no model fits"):
        select_orders(u, y)
