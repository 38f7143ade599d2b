"""Spikes in the input, which must be masked, and real pulses, which must be learned."""

import numpy as np
import pytest
from scipy import signal

from streamfit import ARMAX, ARX, OE, BoxJenkins, fit_fopdt, select_orders
from tests.scenarios.plants import A, B, add_spikes, simulate_arx, simulate_mimo, train_model
from tests.scenarios.polynomial_plants import compute_model_error, simulate_step_test


def simulate_held_input(seed):
    return simulate_arx(
        seed=seed, u=np.repeat(np.random.default_rng(seed + 7).normal(size=150), 10)
    )


@pytest.mark.parametrize("model_class", [ARX, OE, ARMAX, BoxJenkins])
@pytest.mark.parametrize("index", [0, 2, 6, 40, 700, 1490])
@pytest.mark.parametrize("value", [20.0, 1e6, 1e90])
def test_spike_in_the_input_keeps_the_fit(model_class, index, value):
    u, y = simulate_held_input(30)
    clean_error = compute_model_error(train_model(model_class(), u, y))
    u[index] = value
    assert compute_model_error(train_model(model_class(), u, y)) < 1.5 * clean_error


def test_predictions_recover_at_the_sample_after_an_input_spike():
    u, y = simulate_held_input(0)
    u[1005] = 50.0
    result = ARX().process(u, y)
    assert np.flatnonzero(result.outlier[1000:1100]).tolist() == [6]
    assert np.abs(result.error[1007:1100]).max() < 0.4


@pytest.mark.parametrize("model_class", [ARX, OE])
def test_frequent_spikes_in_a_slow_input_keep_the_fit(model_class):
    records = map(simulate_held_input, range(9))
    models = [train_model(model_class(), add_spikes(u, 0.02)[0], y) for u, y in records]
    assert np.median([compute_model_error(model) for model in models]) < 0.03


@pytest.mark.parametrize("input_noise", [0.0, 0.003])
@pytest.mark.parametrize("model_class", [OE, BoxJenkins])
def test_real_pulses_are_learned(model_class, input_noise):
    u, rng = 1.0 * (np.arange(2000) % 97 == 50), np.random.default_rng(0)
    y = signal.lfilter(B, A, u) + rng.normal(0, 0.02, 2000)
    model = train_model(model_class(), u + rng.normal(0, input_noise, 2000), y)
    assert compute_model_error(model) < 0.03


def test_spike_in_an_input_of_two_outputs_keeps_both_fits():
    u, y = simulate_mimo()
    expected = train_model(ARX(1, 1, (1, 3)), u, y).gain
    u[[5, 900], [0, 1]] = 300.0
    np.testing.assert_allclose(train_model(ARX(1, 1, (1, 3)), u, y).gain, expected, atol=0.01)


def test_order_selection_and_validation_hold_input_spikes():
    u, y = simulate_arx(1500, b=np.append(np.zeros(6), B))
    u[[5, 700]] = 1e4
    assert select_orders(u, y) == (2, 2, 7)
    assert train_model(ARX(2, 2, 7), u, y).validate(u, y).fit > 85


def test_step_test_with_input_spikes_gives_the_time_constant():
    u, y = simulate_step_test(0)
    u[[30, 300]] = 50.0
    assert fit_fopdt(u, y).time_constant == pytest.approx(60, rel=0.05)
