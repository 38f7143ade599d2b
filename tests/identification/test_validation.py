import math
import pickle

import numpy as np
import pytest
from scipy import signal
from statsmodels.tsa import stattools

from streamfit import ARMAX, ARX, NARX, OE, BoxJenkins, RobustRLS
from tests.scenarios.plants import A, B, add_spikes, simulate_arx, simulate_mimo, train_model
from tests.scenarios.polynomial_plants import SCENARIOS


@pytest.mark.parametrize("model", [ARX(), NARX(), ARX(model=RobustRLS(memory=math.inf))])
def test_fits_match_those_of_the_true_plant_despite_spikes(model):
    model = train_model(model.clone(), *simulate_arx(4000, noise=0.5))
    (u, y), before = simulate_arx(3000, 1, noise=0.5), pickle.dumps(model)
    spiked, is_spike = add_spikes(y, 0.02)
    result = model.validate(u, spiked, horizon=3)
    noise_response = 0.5 * signal.lfilter([1], A, np.eye(1, 100)[0])
    expected = [100 * (1 - np.linalg.norm(noise_response[:n]) / y.std()) for n in (1, 3, 100)]
    np.testing.assert_allclose(
        [result.one_step_fit, result.k_step_fit, result.fit], expected, atol=3
    )
    assert np.mean(result.outlier[is_spike]) > 0.95
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "is_white", "is_independent"),
    [(BoxJenkins(), True, True), (OE(), False, True), (BoxJenkins(nk=2), False, False)],
)
def test_residual_tests_separate_noise_model_errors_from_response_errors(
    model, is_white, is_independent
):
    model = train_model(model.clone(), *SCENARIOS["BJ"].simulate(0, 20000))
    result = model.validate(*SCENARIOS["BJ"].simulate(1))
    assert (result.is_white, result.is_independent) == (is_white, is_independent)


def test_autocorrelation_matches_statsmodels():
    result = train_model(OE(), *simulate_arx()).validate(*simulate_arx(seed=1))
    expected = stattools.acf(result.residuals, nlags=25, missing="conservative")
    np.testing.assert_allclose(result.autocorrelation, expected, atol=1e-9)


def test_wrong_model_cannot_improve_its_fit_by_rejecting_readings():
    result = train_model(OE(), *simulate_arx(noise=0.01)).validate(*simulate_arx(seed=1, b=-B))
    assert result.fit < -90
    assert result.outlier.mean() < 0.01


@pytest.mark.parametrize("regressor", [None, RobustRLS()])
def test_two_outputs_add_a_last_axis(regressor):
    result = train_model(ARX(1, 1, (1, 3), regressor), *simulate_mimo()).validate(
        *simulate_mimo(seed=1)
    )
    assert (result.fit > 99).tolist() == (result.k_step_fit > 99).tolist() == [True, True]
    assert result.cross_correlation.shape == (51, 2, 2)


@pytest.mark.parametrize("model", [ARX(), ARMAX(), BoxJenkins(2, 1, 2), ARX(model=RobustRLS())])
def test_forecast_intervals_cover_and_widen(model):
    (u, y), model, is_covered = simulate_arx(8000), model.clone(), []
    model.learn_many(u[:500], y[:500])
    for k in range(500, 8000, 25):
        band = model.forecast(10, u[k : k + 10], with_interval=True, level=0.9)
        is_covered.append((band.lower < y[k : k + 10]) & (y[k : k + 10] < band.upper))
        model.learn_many(u[k : k + 25], y[k : k + 25])
    np.testing.assert_allclose(np.mean(is_covered, axis=0), 0.9, atol=0.06)
    assert (band.upper - band.lower)[-1] > 2 * (band.upper - band.lower)[0]


def test_step_and_bode_bands_cover_the_true_responses():
    frequencies, is_covered = np.array([0.01, 0.07, 0.3]), []
    step, response = signal.lfilter(B, A, np.ones(20)), signal.freqz(B, A, frequencies, fs=1)[1]
    for seed in range(30):
        model = train_model(OE(), *SCENARIOS["OE"].simulate(seed, 1000))
        _, magnitude, phase = model.compute_bode(2 * frequencies, dt=0.5)
        expected = step, np.abs(response), np.degrees(np.unwrap(np.angle(response)))
        bands = zip((model.compute_step_response(20), magnitude, phase), expected, strict=True)
        is_covered.append([np.mean((band.lower <= x) & (x <= band.upper)) for band, x in bands])
    np.testing.assert_allclose(np.mean(is_covered, axis=0), 0.94, atol=0.055)


def test_control_system_has_the_poles_gain_and_interval_of_the_model():
    model = train_model(OE(), *SCENARIOS["OE"].simulate(0))
    system = model.to_control(0.1)
    assert (system.dt, system.input_labels) == (0.1, ["u"])
    assert system.dcgain() == pytest.approx(model.gain)
    expected = np.sort_complex(np.log(system.poles()) / 0.1)
    np.testing.assert_allclose(np.sort_complex(model.compute_continuous_poles(0.1)), expected)
    model = train_model(ARX(1, 1, (1, 3)), *simulate_mimo())
    np.testing.assert_allclose(model.to_control().dcgain(), model.gain)
