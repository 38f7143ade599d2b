import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import datasets

from streamfit import NMCA, NMCARegressor, RobustRLS, streams
from tests.scenarios import recorded
from tests.scenarios.papers import compute_ellipsoid_ratios

SOLVERS = ["recursive", "gradient"]


def get_normal(model):
    return np.array(list(model.normal.values()))


def compute_angle_degrees(a, b):
    return math.degrees(math.acos(min(abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b), 1.0)))


@pytest.mark.parametrize(
    ("function", "g"),
    [
        ("tanh", np.tanh),
        ("linear", lambda t: t),
        ("huber", lambda t: np.clip(t, -1, 1)),
        ("cauchy", lambda t: t / (1 + t * t)),
        ("sign", np.sign),
    ],
)
def test_unnormalized_gradient_step_equals_rule_95(function, g):
    w, rate, beta = np.array([0.6, 0.0, 0.8]), 0.01, 2.0
    options = {"function": function, "rate": rate, "beta": beta, "initial_normal": w}
    model = NMCA(solver="gradient", normalize=False, **options)
    for x in np.random.default_rng(0).normal(size=(300, 3)) * [2, 1, 0.2]:
        y = w @ x
        w = w - rate * (g(beta * y) * x - (g(beta * y) * y + 1 - w @ w) * w)
        model.learn_one(dict(enumerate(x)))
        np.testing.assert_allclose(model._state.w, w, atol=1e-12)
    np.testing.assert_allclose(get_normal(model), w / np.linalg.norm(w))
    assert model.offset == 0.0


def test_recursive_solver_without_outliers_matches_total_least_squares():
    X = streams.SensorArray(3000, noise=0.2).arrays().X
    model = NMCA(memory=math.inf)
    model.learn_many(X)
    normal = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][-1]
    assert compute_angle_degrees(get_normal(model), normal) < 0.1
    assert model.offset == pytest.approx(-get_normal(model) @ X.mean(axis=0), abs=0.002)
    assert model.scale == pytest.approx(0.2, rel=0.12)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_drifting_plane_is_tracked_in_any_units_with_constant_orientation(solver, unit):
    data = streams.Spikes(streams.SensorArray(6000, drift=0.3, seed=2), 0.1).arrays()
    model, cosines = NMCA(solver=solver), []
    for rows in np.split(np.arange(6000), 30):
        model.learn_many(unit * (data.X[rows] + 100))
        cosines.append(get_normal(model) @ data.normal[rows[-1]])
    assert np.min(np.sign(cosines[4]) * np.array(cosines[4:])) > math.cos(math.radians(4))
    on_plane = unit * (data.X_clean[-50:] + 100)
    assert np.abs(model.predict_many(on_plane)).mean() < 0.05 * unit


@pytest.mark.parametrize("solver", SOLVERS)
def test_distance_score_and_projection_match_the_reported_plane(solver):
    X = streams.SensorArray(2000, 3).arrays().X
    model = NMCA(solver=solver)
    model.learn_many(pd.DataFrame(X, columns=list("abc")))
    x = {"c": 3.0, "a": 1.0, "b": -4.0}
    distance, projection = model.predict_one(x), model.transform_one(x)
    assert distance == pytest.approx(model.offset + sum(model.normal[k] * x[k] for k in x))
    assert projection == pytest.approx({k: x[k] - distance * model.normal[k] for k in x})
    assert model.score_one(x) == pytest.approx(abs(distance) / model.scale, rel=0.1)
    assert model.is_outlier(x)
    assert not model.is_outlier(projection)
    assert model.transform_many(pd.DataFrame([x])).iloc[0].to_dict() == pytest.approx(projection)


@pytest.mark.parametrize("solver", SOLVERS)
def test_noise_levels_remove_the_bias_of_unequal_noise(solver):
    rng, noise = np.random.default_rng(0), np.array([0.6, 0.0, 0.2])
    X_clean = rng.normal(size=(40_000, 2))
    rows = np.column_stack([X_clean, X_clean @ [1.0, -1.0]]) + noise * rng.normal(size=(40_000, 3))
    informed, uninformed = (
        NMCARegressor(solver=solver, noise=n, memory=math.inf) for n in (noise, None)
    )
    for model in informed, uninformed:
        model.learn_many(rows[:, :2], rows[:, 2])
    assert informed.weights == pytest.approx({0: 1.0, 1: -1.0}, abs=0.03)
    assert uninformed.weights != pytest.approx({0: 1.0, 1: -1.0}, abs=0.08)


def test_projection_leaves_noise_free_feature_unchanged():
    model = NMCA(noise={"t": 0})
    for t in range(100):
        model.learn_one({"t": t, "v": 2 * t + (-1) ** t})
    assert model.transform_one({"t": 50, "v": 0}) == pytest.approx({"t": 50, "v": 100}, abs=0.5)


@given(st.integers(0, 1000))
def test_rotating_the_points_rotates_the_normal(seed):
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(4, 4)))[0]
    data = streams.Spikes(streams.SensorArray(1000, seed=seed), 0.1).arrays()
    model = NMCA()
    model.learn_many(data.X @ rotation)
    assert compute_angle_degrees(rotation @ get_normal(model), data.normal[-1]) < 2


def test_regressor_with_noise_free_inputs_matches_rls():
    data = streams.Spikes(streams.Hyperplane(1000, 2, noise=0.5), 0.1).arrays()
    total_least_squares, least_squares = NMCARegressor(noise=[0, 0, 1]), RobustRLS()
    for model in total_least_squares, least_squares:
        model.learn_many(data.X, data.y)
    assert total_least_squares.weights == pytest.approx(least_squares.weights)


def draw_regression(feature_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, feature_count))
    return X, X @ np.resize([1.5, -2, 0.5], feature_count) + 1, rng


@pytest.mark.parametrize("feature_count", [3, 10])
@pytest.mark.parametrize("seed", range(3))
def test_gradient_regressor_follows_a_flip_without_overshoot(feature_count, seed):
    X, y, rng = draw_regression(feature_count, seed)
    y[2000:] *= -1
    prediction = (
        NMCARegressor(solver="gradient").process(X, y + rng.normal(0, 0.1, 3000)).prediction
    )
    assert np.abs(prediction).max() < 2 * np.abs(y).max()
    assert np.sqrt(np.mean((prediction - y)[2200:] ** 2)) < 0.1


@pytest.mark.parametrize("feature_count", [3, 10])
def test_gradient_regressor_rejects_15_percent_bad_leverage_points(feature_count):
    X, y, rng = draw_regression(feature_count, 0)
    X[rng.random(3000) < 0.15, 0] += 10
    model = NMCARegressor(solver="gradient")
    model.learn_many(X, y + rng.normal(0, 0.1, 3000))
    assert model.weights[0] == pytest.approx(1.5, abs=0.03)


def test_gradient_regressor_keeps_its_weights_when_the_features_outgrow_the_window():
    X, y, _ = draw_regression(3, 0)
    model = NMCARegressor(solver="gradient")
    model.learn_many(pd.DataFrame(X, columns=list("abc")), y)
    model.learn_one(dict.fromkeys([*"abc", *(f"x{j}" for j in range(70))], 0.0), 1.0)
    assert model.weights["b"] == pytest.approx(-2, abs=0.01)


def test_stated_noise_levels_correct_inputs_with_more_noise_than_signal():
    rng = np.random.default_rng(0)
    clean = rng.normal(size=20_000)
    x, y = np.outer([1, 2], clean) + rng.normal(0, 1.2, (2, 20_000))
    model = NMCARegressor(noise=[1, 1])
    model.learn_many(x, y)
    assert model.weights[0] == pytest.approx(2, abs=0.15)


@pytest.mark.usefixtures("public_data")
def test_regressor_on_lags_of_a_recording_has_the_error_of_tuned_rls():
    stream = recorded.load_stream("machine-temperature")
    tuned_error = np.nanmin(stream.compute_mae(recorded.predict_with_rls(stream.X, stream.y)))
    prediction = NMCARegressor().process(stream.X, stream.y).prediction
    assert stream.compute_mae(prediction) < 1.15 * tuned_error


def test_ellipsoid_experiment_error_is_far_below_least_squares():
    assert np.median(compute_ellipsoid_ratios(200, NMCA())) < 0.42
    assert np.median(compute_ellipsoid_ratios(25, NMCA(), noise=0.0, n_outliers=6)) < 0.03


@pytest.mark.parametrize("model_class", [NMCARegressor, RobustRLS])
@pytest.mark.parametrize("seed", range(5))
def test_serially_correlated_residuals_keep_mean_absolute_error_low(model_class, seed):
    data = streams.Spikes(datasets.TrumpApproval(), 0.1, seed=seed).arrays()
    polls = data.X[:, np.array(data.features) != "ordinal_date"]
    result = model_class().process(polls, data.y)
    assert np.abs(result.prediction - data.y_clean)[100:].mean() < 0.36
