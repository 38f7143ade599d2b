"""Rows with missing inputs are predicted and learned as far as their other inputs allow."""

import numpy as np
import pytest

from streamfit import LTSLasso, NMCARegressor, RobustNLMS, RobustRLS
from tests.scenarios import ordinary, recorded

pytestmark = pytest.mark.parametrize(
    "model_class", [RobustRLS, LTSLasso, NMCARegressor, RobustNLMS]
)


@pytest.mark.parametrize("missing_rate", [0.05, 0.5, 0.99])
def test_partly_missing_column_leaves_only_its_own_error(model_class, missing_rate):
    rng = np.random.default_rng(0)
    X, y = ordinary.draw_linear(rng)
    X, y = X + 100, y + ordinary.draw_noise(rng)
    is_missing = rng.random(len(y)) < missing_rate
    X[is_missing, 2] = np.nan
    result = model_class().process(X, y)
    is_missing[:1000] = False
    # The missing column contributes a standard deviation of 0.5.
    assert result.error[is_missing].std() < 1.15 * np.hypot(0.5, ordinary.NOISE_SD)
    assert 0.92 < np.mean(result.score[is_missing] < 1.96) < 0.98
    assert result.outlier.mean() < 0.02
    assert result.skipped.mean() < 0.01


def test_missing_input_is_estimated_from_correlated_inputs_of_either_sign(model_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1)) * [1, -1, 1, -1] + rng.normal(0, 0.2, (4000, 4))
    y, is_missing = X @ [1.0, 2.0, 0.5, 1.0] + rng.normal(0, 0.1, 4000), rng.random(4000) < 0.1
    X[is_missing, 1] = np.nan
    result = model_class().process(X, y)
    is_missing[:1000] = False
    # The conditional SD of the missing term is 0.46, and its unconditional one 2.04.
    assert result.error[is_missing].std() < 0.6
    assert 0.9 < np.mean(result.score[is_missing] < 1.96) < 0.99


def test_column_that_starts_late_is_learned_at_its_own_level(model_class):
    rng = np.random.default_rng(0)
    X, y = ordinary.draw_linear(rng)
    X[:, 2] += 1000
    X[:1000, 2] = np.nan
    model = model_class()
    model.learn_many(X, y + ordinary.draw_noise(rng))
    assert model.weights[2] == pytest.approx(0.5, abs=0.05)


def test_absent_key_is_missing_if_dense_and_zero_if_sparse(model_class):
    model, rng = model_class(), np.random.default_rng(0)
    for temperature, is_open in zip(rng.normal(300, 5, 600), rng.random(600) < 0.3, strict=True):
        x = {"temperature": temperature} | ({"open": 1} if is_open else {})
        model.learn_one(x, 2 * temperature + 10 * is_open + rng.normal(0, 0.1))
    assert model.predict_one({"temperature": 300}) == pytest.approx(600, abs=0.2)
    assert model.predict_one({"open": 1}) == model.predict_one({"open": 1, "temperature": None})
    assert model.predict_one({"open": 1}) == pytest.approx(610, abs=5)
    assert model.predict_one({"temperature": -0.0}) == model.predict_one({"temperature": 0.0})


@pytest.mark.usefixtures("public_data")
def test_gas_sensor_dropouts_cost_under_a_fifth_more_error(model_class):
    X, y, _ = recorded.load_stream("air-co")
    is_missing = np.random.default_rng(0).random(X.shape) < 0.02
    errors = np.abs(model_class().process(np.where(is_missing, np.nan, X), y).error)[50:]
    is_incomplete = is_missing.any(axis=1)[50:]
    assert errors[is_incomplete].mean() < 1.2 * errors[~is_incomplete].mean()
