"""ARX and NARX on spikes, gaps, steady states and changes."""

import math

import numpy as np
import pytest

from streamfit import ARX, NARX, OE, RobustRLS
from tests.scenarios.early_faults import EARLY_FAULTS, compute_fault_ratio
from tests.scenarios.plants import (
    INFINITE_MEMORY_RLS,
    SLOW_A,
    SLOW_B,
    A,
    B,
    add_spikes,
    compute_fit,
    simulate_arx,
    simulate_bilinear,
    train_model,
)
from tests.scenarios.recorded_plants import (
    LINEAR_ORDERS,
    add_output_spikes,
    compute_free_run_rmse,
    create_streamfit_method,
    fit_least_squares,
    load_records,
)


@pytest.mark.parametrize("value", [80.0, 1e12, 1e300, math.nan, math.inf])
def test_invalid_output_is_flagged_and_next_predictions_stay_accurate(value):
    u, y = simulate_arx()
    y[1000] = value
    result = ARX(2, 2).process(u, y)
    assert np.flatnonzero((result.outlier | result.skipped)[900:1100]).tolist() == [100]
    assert np.abs(result.error[1001:1010]).max() < 0.6


@pytest.mark.parametrize("index", [0, 1, 2, 5, 20])
@pytest.mark.parametrize("value", [100.0, 1e12, math.nan])
@pytest.mark.parametrize("regressor", [None, INFINITE_MEMORY_RLS])
def test_invalid_output_during_startup_keeps_fit(index, value, regressor):
    u, y = simulate_arx()
    y[index] = value
    assert compute_fit(train_model(ARX(2, 2, 1, regressor), u, y)) > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_spikes_with_gaps_are_flagged_and_keep_fit(seed):
    u, y = simulate_arx(3000, seed)
    y, is_spike = add_spikes(y, 0.05, seed)
    rng = np.random.default_rng(seed)
    y[rng.random(3000) < 0.1], u[rng.random(3000) < 0.02] = math.nan, math.nan
    model = ARX(2, 2)
    result = model.process(u, y)
    assert compute_fit(model) > 0.97
    assert result.outlier[is_spike & np.isfinite(y)].mean() > 0.95
    assert model.n_skipped == np.isnan(u + y).sum()


@pytest.mark.parametrize("fault", ["offset", "wild", "stuck"])
@pytest.mark.parametrize("regressor", [None, RobustRLS()])
def test_bursts_on_a_slow_plant_keep_fit_and_report_no_change(fault, regressor):
    a, b, rng = np.poly([0.98, 0.5]), [0, 0.02, 0.01], np.random.default_rng(1)
    u, y = simulate_arx(a=a, b=b, noise=0.005, u=np.repeat(rng.normal(size=100), 30))
    for k in range(200, 2900, 150):
        burst = {"offset": y[k : k + 15] + 6, "wild": rng.normal(0, 8, 15), "stuck": -999}
        y[k : k + 15] = burst[fault]
    model = train_model(ARX(2, 2, 1, regressor), u, y)
    assert compute_fit(model, a, b, hold=30) > 0.95
    assert model.n_changes == 0


@pytest.mark.parametrize("noise", [0.0, 0.001])
@pytest.mark.parametrize("regressor", [None, INFINITE_MEMORY_RLS])
def test_step_test_with_spikes_keeps_fit_with_no_false_outliers(noise, regressor):
    u, y = simulate_arx(a=SLOW_A, b=SLOW_B, noise=noise, u=np.repeat([0.0, 1, 1, 0, 2], 400))
    y, is_spike = add_spikes(y, 0.02)
    model = ARX(2, 2, 1, regressor)
    result = model.process(u, y)
    assert compute_fit(model, SLOW_A, SLOW_B, hold=30) > 0.98
    assert not (result.outlier & ~is_spike).any()


@pytest.mark.parametrize(("a", "b"), [(A, 2 * B), (A, -B), (A, 10 * B), ([1, -1, 0.5], B)])
def test_change_of_dynamics_is_tracked(a, b):
    (u1, y1), (u2, y2) = simulate_arx(), simulate_arx(1000, 1, a, b)
    model = train_model(ARX(2, 2), np.append(u1, u2), add_spikes(np.append(y1, y2), 0.02)[0])
    assert compute_fit(model, a, b) > 0.95


def test_level_shift_is_tracked_and_reported():
    u, y = simulate_arx(3000)
    y[:1000] -= 500
    model = train_model(ARX(2, 2), u, y)
    assert compute_fit(model) > 0.97
    assert model.n_changes >= 1


@pytest.mark.parametrize(("u_unit", "y_unit"), [(1e-9, 1e9), (1e9, 1e-9)])
def test_scaled_signals_give_the_same_model(u_unit, y_unit):
    u, y = simulate_arx()
    y = add_spikes(y, 0.03)[0]
    unscaled, scaled = train_model(ARX(2, 2), u, y), train_model(ARX(2, 2), u * u_unit, y * y_unit)
    np.testing.assert_allclose(scaled.A, unscaled.A, atol=1e-3)
    np.testing.assert_allclose(scaled.to_dlti().num * u_unit / y_unit, unscaled.B[1:], atol=1e-3)


@pytest.mark.parametrize("regressor", [None, INFINITE_MEMORY_RLS])
def test_long_noisy_steady_states_do_not_bias_fit(regressor):
    u, y = simulate_arx(noise=0.0, u=np.repeat([0.0, 1, 0, 2, 1], 5000))
    y += np.random.default_rng(0).normal(0, 0.05, len(y))
    assert (
        compute_fit(train_model(ARX(2, 2, 1, regressor), u, add_spikes(y, 0.01)[0]), hold=20) > 0.96
    )


def test_disturbance_in_steady_state_is_tracked():
    u, y = simulate_arx(noise=0.001, u=np.repeat([0.0, 1, 2], [300, 300, 3000]))
    y[2500:] += 1.0
    model = train_model(ARX(2, 2), u, y)
    assert model.forecast(200)[-1] == pytest.approx(16.0, abs=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_step_at_the_fifth_sample_is_learned(seed):
    a, b = [1, -0.9], [0, 0.2]
    u, y = simulate_arx(a=a, b=b, noise=0.0, u=np.repeat([0.0, 1], [5, 300]))
    y += np.random.default_rng(seed).normal(0, 0.005, len(y))
    assert compute_fit(train_model(ARX(1, 1), u, y), a, b, hold=20) > 0.9


@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize("regressor", [None, INFINITE_MEMORY_RLS])
def test_spike_at_the_start_of_a_step_test_keeps_fit(index, regressor):
    u, y = simulate_arx(a=SLOW_A, b=SLOW_B, noise=0.001, u=np.repeat([0.0, 1, 0], 200))
    y[index] = 8.0
    assert (
        compute_fit(train_model(ARX(2, 2, 1, regressor), u, y + 20), SLOW_A, SLOW_B, 30, level=20)
        > 0.95
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("regressor", [None, INFINITE_MEMORY_RLS])
def test_spikes_keep_a_cubic_narx_bounded_and_accurate(seed, regressor):
    u, y = simulate_bilinear(2500, seed)
    model = NARX(3, 3, 1, degree=3, model=regressor)
    predictions = model.process(u, add_spikes(y, 0.03, seed)[0]).prediction
    assert np.abs(predictions - y)[500:].max() < 20
    u, y = simulate_bilinear(300, 99, noise=0)
    assert np.std(model.simulate(u, y[:3]) - y) < 0.01


@pytest.mark.parametrize("fault", EARLY_FAULTS)
@pytest.mark.parametrize("model_class", [ARX, OE])
def test_early_fault_keeps_the_error_near_the_clean_one(model_class, fault):
    ratios = [compute_fault_ratio(model_class, EARLY_FAULTS[fault], seed) for seed in range(25)]
    assert max(ratios) < 1.5


@pytest.mark.parametrize("name", LINEAR_ORDERS)
def test_recorded_plant_with_spikes_is_within_15_percent_of_clean_least_squares(public_data, name):
    (train, test), orders = load_records(name, public_data), LINEAR_ORDERS[name]
    records = [train, *(add_output_spikes(train, 0.05, seed) for seed in range(5))]
    method = create_streamfit_method(ARX)
    errors = [compute_free_run_rmse(method, record, test, orders) for record in records]
    assert np.quantile(errors, 0.75) < 1.15 * compute_free_run_rmse(
        fit_least_squares, train, test, orders
    )


@pytest.mark.parametrize("name", LINEAR_ORDERS)
def test_cubic_narx_does_not_diverge_on_a_recorded_plant(public_data, name):
    (train, test), orders = load_records(name, public_data), LINEAR_ORDERS[name]
    method = create_streamfit_method(lambda *orders: NARX(*orders, degree=3))
    if train.u.shape[1] > 2:
        orders = 2, 1, orders[2]
    linear_error = compute_free_run_rmse(fit_least_squares, train, test, orders)
    assert compute_free_run_rmse(method, train, test, orders) < 1.5 * linear_error
