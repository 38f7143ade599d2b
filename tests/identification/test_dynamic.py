import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import checks
from scipy import signal

import streamfit
from streamfit import ARX, NARX, DivergenceError, LTSLasso, NMCARegressor, RobustRLS, select_orders
from streamfit.checkpoint import dumps
from tests.scenarios.plants import (
    A,
    add_spikes,
    compute_fit,
    simulate_arx,
    simulate_bilinear,
    train_model,
)


@pytest.mark.parametrize(
    "model", [ARX(2, 3, 0), NARX(2, 2), ARX(2, 2, 1, NMCARegressor()), streamfit.BoxJenkins()]
)
@given(cut=st.integers(0, 150), seed=st.integers(0, 99))
def test_blocks_samples_and_pickling_give_identical_results(model, cut, seed):
    u, y = simulate_arx(150, seed)
    y = add_spikes(y, 0.1, seed)[0]
    y[seed::31], u[seed::47] = math.nan, math.nan
    block_model, split_model = model.clone(), model.clone()
    expected = block_model.process(u, y).prediction
    predictions = list(split_model.process(u[:cut], y[:cut]).prediction)
    split_model = pickle.loads(pickle.dumps(split_model))
    for k in range(cut, 150):
        predictions.append(split_model.predict_one({"u": u[k]}))
        split_model.learn_one(u[k], y[k])
    assert predictions == expected.tolist()
    assert np.isfinite(expected).all()
    assert dumps(split_model) == dumps(block_model)


@pytest.mark.parametrize("noise", [{"u": 3, "y": 1}, [3, 1]])
def test_nmca_with_noise_levels_by_signal_beats_least_squares(noise):
    fits = []
    for seed in range(5):
        (u, y), rng = simulate_arx(8000, seed, noise=0), np.random.default_rng(seed + 5)
        u, y = u + rng.normal(0, 0.3, 8000), add_spikes(y + rng.normal(0, 0.1, 8000), 0.02)[0]
        models = NMCARegressor(noise=noise), RobustRLS()
        fits.append([compute_fit(train_model(ARX(2, 2, 1, model), u, y)) for model in models])
    total_least_squares_fit, least_squares_fit = np.median(fits, axis=0)
    assert total_least_squares_fit > 0.97
    assert least_squares_fit < 0.93


def test_lasso_selects_the_true_lags_and_terms():
    u, y = simulate_arx(b=[0, 0, 0, 1], a=[1, -0.6])
    selected = train_model(ARX(3, 6, 1, LTSLasso()), u, add_spikes(y, 0.03)[0]).selected
    assert {name for name, w in selected.items() if abs(w) > 0.03} == {"y[k-1]", "u[k-3]"}
    assert len(selected) < 9
    u, y = simulate_bilinear()
    selected = train_model(NARX(2, 2, model=LTSLasso()), u, add_spikes(y, 0.03)[0]).selected
    large_terms = {name for name, w in selected.items() if abs(w) > 0.03}
    assert large_terms == {"y[k-1]", "u[k-1]", "y[k-1]*u[k-1]"}


def test_divergence_raises_in_simulate_and_warns_in_forecast():
    model = train_model(NARX(1, 1), *simulate_bilinear())
    with pytest.raises(DivergenceError, match="diverged at sample") as raised:
        model.simulate(np.full(200, -10.0), [0.0])
    assert len(raised.value.outputs) == raised.value.sample
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert np.abs(model.forecast(200, np.full(200, -10.0))).max() < 20
    assert np.isfinite(train_model(ARX(2, 2), *simulate_arx()).simulate(np.full(50, 1e9))).all()


def test_forecast_continues_the_stream_without_changing_state():
    u, y = simulate_arx(noise=1e-4)
    model = train_model(ARX(2, 2), u[:1900], y[:1900])
    before = pickle.dumps(model)
    np.testing.assert_allclose(model.forecast(100, u[1900:]), y[1900:], atol=0.01)
    assert model.forecast(300)[-1] == pytest.approx(7.5 * u[1899], abs=0.01)
    assert model.simulate(u, y[:7])[:7].tolist() == y[:7].tolist()
    np.testing.assert_allclose(model.simulate(np.ones(5)), 7.5, atol=0.01)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("model", [ARX(1, 1), NARX(1, 1, degree=1)])
def test_model_passes_river_checks(model):
    checks.check_estimator(model)


@pytest.mark.parametrize("model_class", [ARX, NARX])
def test_input_added_mid_stream_is_learned(model_class):
    u, y = simulate_arx(600)
    extra = np.append(np.zeros(300), np.random.default_rng(3).normal(size=300))
    y += signal.lfilter([0, 2], A, extra)
    model = train_model(model_class(2, 2), pd.DataFrame({"u": u[:300]}), y[:300])
    model.learn_many(pd.DataFrame({"extra": extra, "u": u})[300:], y[300:])
    assert model.weights["extra[k-1]"] == pytest.approx(2, abs=0.05)
    assert model.n_seen == 600


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ARX(-1, 1), "na must be"),
        (lambda: ARX(1, 1.5), "nb must be a whole number"),
        (lambda: ARX(0, 0), "nothing to predict from"),
        (lambda: ARX(1, 1, 10**9), "nk must be"),
        (lambda: ARX(model=streamfit.NMCA()), "streamfit regressor"),
        (lambda: ARX(model=LTSLasso(n_basis=5)), "use NARX"),
        (lambda: NARX(50, 50, degree=5), "terms"),
        (lambda: ARX().simulate([1.0]), "learned nothing"),
        (lambda: ARX(1, [1, 2]).process([1.0], [1.0]), "2 values for 1 inputs"),
        (lambda: select_orders([1.0] * 9, [1.0] * 9), "valid samples"),
        (lambda: select_orders(np.arange(99), np.ones(99)), "y is constant"),
        (lambda: select_orders([1.0], [1.0], nk=range(10**12)), "candidates"),
    ],
)
def test_invalid_options_raise_an_error_that_names_the_cause(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.process([1, 2], [1]), "u has 2 samples, but y has 1"),
        (lambda m: m.process(np.ones((1, 2)), [1]), "u has 2 columns"),
        (lambda m: m.learn_one({"new": 1, "u": "hot"}, 1), "feature 'u'"),
        (lambda m: m.learn_one({"new": 1}, {"other": 1}), "the outputs are"),
        (lambda m: m.simulate(pd.DataFrame({"volts": [1.0]})), "lacks the input"),
        (lambda m: m.process(pd.DataFrame({"volts": [1.0]}), [1]), "lacks the input 'u'"),
        (lambda m: m.simulate([1], [1, 2]), "y_start has 2"),
        (lambda m: m.forecast(3, [1]), "horizon of 3"),
    ],
)
def test_invalid_data_raises_without_changing_state(call, message):
    model = train_model(ARX(2, 2), *simulate_arx(80))
    before = pickle.dumps(model)
    with pytest.raises((TypeError, ValueError), match=message):
        call(model)
    assert pickle.dumps(model) == before


def test_dense_input_that_a_dict_lacks_is_a_missing_reading():
    u, y = simulate_arx(300)
    with_nan, with_absent_key = ARX(2, 2), ARX(2, 2)
    for k, (value, output) in enumerate(zip(u + 50, y, strict=True)):
        is_missing = k > 100 and k % 10 == 0
        with_nan.learn_one({"u": np.nan if is_missing else value}, output)
        with_absent_key.learn_one({} if is_missing else {"u": value}, output)
    assert with_absent_key.weights == with_nan.weights
