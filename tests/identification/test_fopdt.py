import math

import numpy as np
import pytest
from scipy import signal

from streamfit import fit_fopdt
from tests.scenarios.plants import add_spikes
from tests.scenarios.polynomial_plants import simulate_step_test


def test_noisy_steps_with_spikes_give_accurate_parameters_and_covering_intervals():
    expected, is_covered = {"gain": -3.0, "time_constant": 30.0, "dead_time": 6.0}, []
    for seed in range(20):
        u, y = simulate_step_test(seed)
        fit = fit_fopdt(10 + 2 * u, 50 - 6 * add_spikes(y, 0.05, seed)[0], dt=0.5)
        assert fit.gain == pytest.approx(-3, rel=0.02)
        assert fit.time_constant == pytest.approx(30, rel=0.05)
        assert fit.dead_time == pytest.approx(6, abs=1)
        is_covered += [
            abs(getattr(fit, name) - value) < 1.96 * fit.standard_errors[name]
            for name, value in expected.items()
        ]
    assert np.mean(is_covered) > 0.85


@pytest.mark.parametrize("dead_time", [0.0, 7.4, 200.0])
def test_noise_free_step_with_gaps_is_fitted_exactly(dead_time):
    u, y = simulate_step_test(0, 0.0, 25.0, dead_time)
    fit = fit_fopdt(u + 4, np.where(np.arange(600) % 7, y + 3, math.nan))
    np.testing.assert_allclose(
        [fit.gain, fit.time_constant, fit.dead_time], [1, 25, dead_time], atol=1e-2
    )
    np.testing.assert_allclose(fit.simulate(u + 4), y + 3, atol=1e-3)


def test_dead_time_of_a_discrete_plant_is_nk_less_one():
    u = np.append(0, np.random.default_rng(0).normal(size=500))
    fit = fit_fopdt(u, signal.lfilter([0] * 6 + [0.2], [1, -0.9], u))
    np.testing.assert_allclose([fit.gain, fit.dead_time], [2, 5], atol=1e-3)


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        ([0, 1, 1], [0, 0, 1], "too few samples"),
        (np.ones(600), simulate_step_test(0)[1], "u is constant"),
        (simulate_step_test(0)[0], np.ones(600), "y is constant"),
        (simulate_step_test(0)[0], np.random.default_rng(0).normal(size=600), "not identifiable"),
        (*simulate_step_test(0, 0.002, 5000.0), "not identifiable"),
    ],
)
def test_uninformative_record_raises_an_error_that_names_the_cause(u, y, message):
    with pytest.raises(ValueError, match=message):
        fit_fopdt(u, y)
