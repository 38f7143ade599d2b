import math

import numpy as np
import pytest
from scipy import signal

from streamfit import ARMAX, ARX, OE, BoxJenkins
from tests.scenarios.batch_identification import fit_batch
from tests.scenarios.plants import A, B, add_spikes, simulate_arx, simulate_mimo, train_model
from tests.scenarios.polynomial_plants import (
    SCENARIOS,
    compute_coverage,
    compute_model_error,
    compute_response_error,
    simulate_step_test,
)
from tests.scenarios.recorded_plants import (
    LINEAR_ORDERS,
    add_output_spikes,
    compute_batch_output_error_rmse,
    compute_free_run_rmse,
    create_output_error_model,
    create_streamfit_method,
    load_records,
)


@pytest.mark.parametrize("name", SCENARIOS)
def test_response_error_is_near_batch_and_intervals_cover(name):
    scenario, errors, coverages = SCENARIOS[name], [], []
    for seed in range(12):
        u, y = scenario.simulate(seed)
        records = y, add_spikes(y, 0.05, seed)[0]
        models = [train_model(scenario.create_model(), u, outputs) for outputs in records]
        batch_error = compute_response_error(*scenario.fit_batch(u, y))
        errors.append([batch_error, *map(compute_model_error, models)])
        coverages += map(compute_coverage, models)
    batch_error, clean_error, spiked_error = np.linalg.norm(errors, axis=0)
    assert clean_error < 1.1 * batch_error
    assert spiked_error < 1.25 * batch_error
    assert np.mean(coverages) > 0.85


def test_box_jenkins_identifies_the_noise_model():
    model = train_model(BoxJenkins(), *SCENARIOS["BJ"].simulate(0, 8000))
    np.testing.assert_allclose([model.C, model.D], [[1, 0.5], [1, -0.9]], atol=0.04)
    assert model.scale == pytest.approx(0.3, rel=0.05)


def test_output_error_intervals_cover_under_colored_noise():
    models = [train_model(OE(), *SCENARIOS["BJ"].simulate(seed, 1500)) for seed in range(25)]
    assert np.mean([compute_coverage(model) for model in models]) > 0.85


def test_arx_reports_standard_errors_only_if_its_residuals_are_white():
    biased = train_model(ARX(), *SCENARIOS["OE"].simulate(0))
    assert set(biased.standard_errors.values()) == {math.inf}
    assert set(biased.regressor.standard_errors.values()) == {math.inf}
    models = [train_model(ARX(), *simulate_arx(seed=seed)) for seed in range(25)]
    assert np.mean([compute_coverage(model) for model in models]) > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_noisy_step_test_with_spikes_gives_the_time_constant(seed):
    u, y = simulate_step_test(seed, dead_time=0.0)
    model = train_model(OE(1, 1), u, add_spikes(y, 0.05, seed)[0])
    assert -1 / model.compute_continuous_poles()[0].real == pytest.approx(60, rel=0.05)


def test_each_input_gets_its_own_denominator_and_the_offset_is_recovered():
    u = 3 + np.random.default_rng(0).normal(size=(2000, 2))
    y = signal.lfilter([0, 1], [1, -0.9], u[:, 0]) + signal.lfilter([0, 0, 2], [1, 0.5], u[:, 1])
    y += 7 + np.random.default_rng(1).normal(0, 0.05, 2000)
    model = train_model(OE(1, 1, (1, 2)), u[200:], add_spikes(y, 0.05)[0][200:])
    np.testing.assert_allclose(model.F, [[[1, -0.9], [1, 0.5]]], atol=0.005)
    np.testing.assert_allclose(model.gain, [[10, 4 / 3]], rtol=0.01)
    assert model.intercept == pytest.approx(7, abs=0.3)
    assert np.std(model.simulate(u[300:], y[300:350]) - y[300:]) < 0.06


@pytest.mark.parametrize("model", [OE(2, 2), ARMAX(2, 2, 2), BoxJenkins()])
def test_initial_state_is_estimated_from_all_of_y_start(model):
    u, clean = simulate_arx(noise=0.0)
    y = clean + np.random.default_rng(1).normal(0, 0.5, len(u))
    model = train_model(model.clone(), u, y)
    errors = [
        model.simulate(u[k : k + 25], y[k : k + 20])[20:] - clean[k + 20 : k + 25]
        for k in range(100, 1900, 50)
    ]
    assert np.sqrt(np.mean(np.square(errors))) < 0.1


@pytest.mark.parametrize("model", [OE(), ARMAX(), BoxJenkins()])
@pytest.mark.parametrize(("a", "b"), [(A, 2 * B), (A, -B), ([1, -1, 0.5], B)])
def test_change_of_the_plant_is_tracked_and_reported(model, a, b):
    (u1, y1), (u2, y2) = simulate_arx(3000, noise=0.0), simulate_arx(600, 1, a, b, noise=0.0)
    y = np.append(y1, y2) + np.random.default_rng(2).normal(0, 0.1, 3600)
    model = train_model(model.clone(), np.append(u1, u2), add_spikes(y, 0.03)[0])
    assert compute_model_error(model, b, a) < 0.05
    assert model.n_changes >= 1


@pytest.mark.parametrize("model", [ARX(), OE(), ARMAX(), BoxJenkins()])
@pytest.mark.parametrize("period", [2, 5, 10])
def test_output_sampled_less_often_than_the_input_is_learned(model, period):
    u, y = simulate_arx(6000, noise=0.02)
    y[np.arange(len(y)) % period > 0] = math.nan
    assert compute_model_error(train_model(model.clone(), u, y)) < 0.03


@pytest.mark.parametrize("model", [OE(2, 3), ARMAX(2, 2, 3), BoxJenkins(2, 2, 1, 3)])
def test_predictor_stays_stable_and_bounded_in_memory_on_an_integrator(model):
    rng, model = np.random.default_rng(0), model.clone()
    u = rng.normal(size=5000)
    y, sizes = np.cumsum(np.roll(u, 1)) + rng.normal(0, 0.1, 5000), set()
    for start in range(0, 5000, 100):
        rows = slice(start, start + 100)
        assert np.isfinite(model.process(u[rows], y[rows]).prediction).all()
        assert np.abs(np.append(np.roots(model.F), np.roots(model.C))).max() < 1
        sizes.add(model._state.memory.size)
    assert len(sizes) == 1


@pytest.mark.parametrize("model", [ARX(), OE(), BoxJenkins()])
def test_input_spike_and_input_gaps_keep_the_fit(model):
    u, y = simulate_arx(3000, noise=0.02)
    u[[700, 2500]], u[np.random.default_rng(0).random(3000) < 0.03] = 1e6, math.nan
    assert compute_model_error(train_model(model.clone(), u, y)) < 0.02


@pytest.mark.parametrize("model", [OE(2, 2, (1, 3)), ARMAX(1, 1, 1, (1, 3))])
def test_two_outputs_simulate_like_their_exported_system(model):
    u, y = simulate_mimo()
    model = train_model(model.clone(), u, y)
    u = np.concatenate([np.zeros_like(u[:8]), u[:100]])
    expected = signal.dlsim(model.to_dlti(), u)[1]
    np.testing.assert_allclose(model.simulate(u) - model.simulate(0 * u), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        (np.arange(5.0), np.arange(5.0), "too few samples"),
        (*simulate_arx(25), "too few samples"),
        (np.ones(500), simulate_arx(500)[1], "the input 'u' is constant"),
        (simulate_arx(500)[0], np.ones(500), "the output 'y' is constant"),
        (simulate_arx(500)[0], simulate_arx(500, 1)[0], "no significant response"),
        (simulate_arx(500)[0][:, None] * [1, 2], simulate_arx(500)[1], "not identifiable"),
    ],
)
@pytest.mark.parametrize("model_class", [ARX, OE])
def test_status_names_why_the_data_do_not_determine_the_model(model_class, u, y, message):
    model = train_model(model_class(), u, y)
    assert message in model.status
    assert set(model.standard_errors.values()) == {math.inf}


def test_step_test_of_a_higher_order_plant_keeps_the_gain():
    u = np.repeat([0.0, 1.0], [50, 500])
    y = signal.lfilter([0, 0.002], np.poly([0.98, 0.9]), u)
    y += np.random.default_rng(0).normal(0, 0.002, len(u))
    assert train_model(OE(1, 1, 8), u, y).gain == pytest.approx(1, rel=0.03)


def test_step_test_with_a_weak_input_and_spikes_beats_a_clean_batch_fit_from_rest(public_data):
    (record, _), (nf, nb, nk) = load_records("tclab", public_data), LINEAR_ORDERS["tclab"]
    batch = fit_batch(*record, nf=nf, nb=nb, nk=nk, u_start=record.u[0])
    batch_error = compute_free_run_rmse(lambda *_: batch.simulate, record, record, ())
    method = create_streamfit_method(create_output_error_model)
    for seed in range(10):
        train = add_output_spikes(record, 0.05, seed)
        assert compute_free_run_rmse(method, train, record, (nf, nb, nk)) < 0.8 * batch_error


# TCLab has no held-out part, and a free initial state overfits it. The test above covers it.
@pytest.mark.parametrize("name", [name for name in LINEAR_ORDERS if name != "tclab"])
def test_recorded_plant_with_spikes_is_within_20_percent_of_a_clean_batch_fit(public_data, name):
    (train, test), orders = load_records(name, public_data), LINEAR_ORDERS[name]
    method = create_streamfit_method(create_output_error_model)
    records = [add_output_spikes(train, 0.05, seed) for seed in range(3)]
    errors = [compute_free_run_rmse(method, record, test, orders) for record in records]
    assert np.median(errors) < 1.2 * compute_batch_output_error_rmse(train, test, orders)
