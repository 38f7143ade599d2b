"""Learners give the same results for dicts, frames and arrays, and validate their input."""

import collections
import copy
import decimal
import fractions
import functools
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import checks, compose, datasets, evaluate, metrics, preprocessing

from streamfit import (
    NMCA,
    Fleet,
    LTSLasso,
    NMCARegressor,
    RobustNLMS,
    RobustRLS,
    checkpoint,
    streams,
)

REGRESSORS = {
    "rls": RobustRLS(),
    "rls-fixed": RobustRLS(memory=200),
    "tls": NMCARegressor(),
    "tls-gradient": NMCARegressor(solver="gradient"),
    "lasso": LTSLasso(),
    "lasso-fixed": LTSLasso(alpha=0.01, l1_ratio=0.5, measure="cook", window_size=100),
    "basis": LTSLasso(n_basis=8),
}
NAMES = ["temperature", "flow", "pressure"]


@pytest.fixture(params=REGRESSORS)
def model(request):
    return REGRESSORS[request.param].clone()


@pytest.fixture
def data():
    stream = streams.Spikes(streams.Hyperplane(700, 3, switch_every=400, seed=1), 0.1, seed=1)
    arrays = streams.Dropouts(stream, 0.02, seed=1).arrays()
    return arrays.X, arrays.y


def convert_to_samples(X, names=NAMES):
    return [dict(zip(names, row, strict=True)) for row in X.tolist()]


@pytest.mark.parametrize("name", ["rls-fixed", "lasso-fixed", "basis"])
def test_river_checks_pass_with_other_options(name, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    model = REGRESSORS[name]
    assert not model._unit_test_skips()
    checks.check_estimator(model.clone())


def test_dicts_and_frames_give_the_same_bits(model, data):
    X, y = data
    by_pandas, by_polars = model.clone(), model.clone()
    predictions, flags = [], []
    for x, target in zip(convert_to_samples(X), y, strict=True):
        predictions.append(model.predict_one(x))
        model.learn_one(x, target)
        flags.append(model.outlier_detected)
    frame = pd.DataFrame(X, columns=NAMES)
    for result in (
        by_pandas.process(frame[NAMES[::-1]], pd.Series(y)),
        by_polars.process(pl.DataFrame(X, schema=NAMES).fill_nan(None), pl.Series(y)),
    ):
        np.testing.assert_array_equal(result.prediction, predictions)
        np.testing.assert_array_equal(result.outlier, flags)
        np.testing.assert_array_equal(result.error, y - result.prediction)
    assert by_pandas.weights == by_polars.weights == model.weights


def test_arrays_agree_with_names_in_any_order(model, data):
    X, y = data
    named = model.clone().process(pd.DataFrame(X, columns=NAMES), y)
    np.testing.assert_allclose(
        model.process(X, y).prediction[50:], named.prediction[50:], atol=1e-3
    )


@pytest.mark.parametrize("name", REGRESSORS)
@given(boundaries=st.lists(st.integers(0, 300), max_size=8))
def test_random_block_boundaries_and_copies_do_not_affect_results(name, boundaries):
    arrays = streams.Spikes(streams.Hyperplane(300, 2), 0.2).arrays()
    whole, chunked = REGRESSORS[name].clone(), REGRESSORS[name].clone()
    expected = whole.process(arrays.X, arrays.y).prediction
    parts = []
    for rows in np.split(np.arange(300), sorted(boundaries)):
        chunked = pickle.loads(pickle.dumps(copy.deepcopy(chunked)))
        parts.append(chunked.process(np.asfortranarray(arrays.X[rows]), arrays.y[rows]).prediction)
    np.testing.assert_array_equal(np.concatenate(parts), expected)


def test_prediction_and_scoring_leave_the_state_unchanged(model, data):
    model.learn_many(pd.DataFrame(data[0], columns=NAMES), data[1])
    before, x = pickle.dumps(model), {"flow": 1.0, "unknown": 2.0, "pressure": None}
    model.predict_one(x, with_interval=True)
    model.score_one(x, 3.0)
    model.debug_one(x)
    model.predict_many(data[0])
    model.score_many(*data)
    assert pickle.dumps(model) == before


def test_weights_and_intercept_reproduce_predictions(model, data):
    model.learn_many(data[0] * [1e3, 1, 1e-3] + 50, data[1])
    x = {0: 900.0, 1: 51.0, 2: 50.001}
    terms = [(value, weight) for _, value, weight in model._get_terms(x)]
    assert model.predict_one(x) == pytest.approx(model.intercept + sum(v * w for v, w in terms))


def test_predict_many_returns_the_container_type_of_its_input(model, data):
    frame = pd.DataFrame(data[0], columns=NAMES, index=np.arange(700) * 2)
    model.learn_many(frame, data[1])
    expected = [model.predict_one(x) for x in convert_to_samples(data[0])]
    pd.testing.assert_index_equal(model.predict_many(frame).index, frame.index)
    assert model.predict_many(frame).tolist() == expected
    assert (
        model.predict_many(pl.from_dict(dict(zip(NAMES, data[0].T, strict=True)))).to_list()
        == expected
    )
    assert model.predict_many(data[0]).tolist() == expected


@pytest.mark.parametrize("missing", [None, math.nan, -math.inf, pd.NA, 10**400])
def test_isolated_missing_reading_is_skipped_and_imputed_by_the_center(model, data, missing):
    # Earlier gaps would make this one common enough to be learned.
    rows = np.isfinite(data[0]).all(axis=1) & np.isfinite(data[1])
    model.learn_many(pd.DataFrame(data[0][rows] + 100, columns=NAMES), data[1][rows])
    x, skipped, weights = dict.fromkeys(NAMES, 100.0), model.n_skipped, model.weights
    center = model._features.to_dict(model._state.centers)["flow"]
    assert center == pytest.approx(100.0, abs=1.0)
    assert model.predict_one(x | {"flow": missing}) == pytest.approx(
        model.predict_one(x | {"flow": center})
    )
    model.learn_one(x | {"flow": missing}, 1.0)
    model.learn_one(x, missing)
    assert (model.n_skipped, model.weights) == (skipped + 2, weights)


@pytest.mark.parametrize("start", [3, 40, 450])
def test_new_feature_is_learned_like_one_that_had_been_zero(model, start):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12)) * (np.arange(3000)[:, None] >= start * (np.arange(12) > 8))
    truth = X @ np.linspace(1, 2, 12)
    y = truth + rng.normal(0, 0.1, 3000)
    padded, frame = model.clone(), pd.DataFrame(X)
    model.learn_many(frame.iloc[:start, :9], y[:start])
    errors = model.process(frame[start:], y[start:]).prediction[-500:] - truth[-500:]
    padded_errors = padded.process(frame, y).prediction[-500:] - truth[-500:]
    assert np.std(errors) < 1.5 * np.std(padded_errors)


@pytest.mark.parametrize(
    "invalid_value", ["3.5", b"1", 1j, np.complex128(1), np.str_("2"), [1.0], np.ones(2)], ids=repr
)
def test_invalid_value_raises_with_its_name_and_leaves_the_state_unchanged(
    model, data, invalid_value
):
    model.learn_many(pd.DataFrame(data[0], columns=NAMES), data[1])
    before, valid_sample = pickle.dumps(model), dict.fromkeys(NAMES, 1.0)
    for call in model.predict_one, lambda x: model.learn_one(x | {"new": 1.0}, 1.0):
        with pytest.raises(TypeError, match="'flow'"):
            call(valid_sample | {"flow": invalid_value})
    with pytest.raises(TypeError, match="y must"):
        model.learn_one(valid_sample | {"new": 1.0}, invalid_value)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones((5, 2)), np.ones(5), "2 columns"),
        (np.ones((5, 3, 1)), np.ones(5), "shape"),
        (np.ones((5, 3)), np.ones(4), "4 values for 5 rows"),
        (np.ones((5, 3)), np.ones((5, 2)), "one value a row"),
        (np.ones((5, 3)) * 1j, np.ones(5), "column 0"),
        ([[1, 2, 3], [1, "x", 3]], [1, 2], "column 1"),
        ([[1, 2, 3], [1]], [1, 2], "differ in length"),
        (pd.DataFrame({"new": [1.0], "site": ["a"]}), [1], "'site'"),
        (pl.DataFrame({"new": [1.0], "site": ["7"]}), [1], "'site'"),
        (pd.DataFrame({"when": pd.to_datetime(["2020-01-01"]).as_unit("ns")}), [1], "'when'"),
        (pl.LazyFrame({"new": [1.0]}), [1], "lazy"),
        (pd.DataFrame(np.ones((1, 2000))), [1], "at most 1,024"),
    ],
)
def test_invalid_table_raises_and_leaves_the_state_unchanged(data, X, y, message):
    model = RobustRLS()
    model.learn_many(*data)
    before = pickle.dumps(model)
    with pytest.raises((TypeError, ValueError), match=message):
        model.process(X, y)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "value",
    [-1.0, -1, True, np.float32(0.5), np.int16(-1), 10**400],
    ids=lambda v: type(v).__name__,
)
def test_number_in_a_dict_is_converted_as_in_an_array(value, data):
    model = RobustRLS()
    model.learn_many(pd.DataFrame(data[0], columns=NAMES), data[1])
    expected = model.predict_many(
        [[math.inf if type(value) is int and value > 1 else float(value), 0.0, 2.0]]
    )[0]
    x = {"pressure": 2.0, "temperature": value, "flow": 0}
    for sample in x, x | {"unknown": 1.0}, collections.defaultdict(lambda: 9.0, x):
        assert model.predict_one(sample) == expected


def test_every_real_number_type_is_accepted():
    sample = {
        "a": decimal.Decimal("1.5"),
        "b": fractions.Fraction(1, 4),
        "c": np.True_,
        "d": np.uint8(2),
    }
    model = RobustRLS(initial_weights=dict.fromkeys(sample, 1.0))
    assert model.predict_one(sample) == 4.75
    nullable = pd.DataFrame({"a": pd.array([1, None], dtype="Int64"), "c": [True, False]})
    assert model.predict_many(nullable).tolist() == [2.0, 0.0]


def test_reset_restores_the_untrained_state(model, data):
    untrained = pickle.dumps(model)
    model.learn_many(*data)
    model.reset()
    assert pickle.dumps(model) == untrained


def test_pipeline_predicts_scores_and_gives_intervals(model):
    pipeline = compose.Discard("ordinal_date") | preprocessing.StandardScaler() | model
    error = evaluate.progressive_val_score(datasets.TrumpApproval(), pipeline, metrics.MAE())
    assert error.get() < 1.0
    x, y = list(datasets.TrumpApproval())[-1]
    assert pipeline.score_one(x, target=y + 30) > 10 > pipeline.score_one(x, target=y)
    interval = pipeline.predict_one(x, with_interval=True)
    assert interval.lower < pipeline.predict_one(x) < interval.upper
    assert "Intercept" in pipeline.debug_one(x)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (RobustRLS, {"memory": 0.99}),
        (RobustRLS, {"memory": "long"}),
        (RobustRLS, {"memory": math.nan}),
        (RobustRLS, {"initial_weights": {"a": "1"}}),
        (RobustRLS, {"seed": -1}),
        (NMCA, {"solver": "svd"}),
        (NMCA, {"noise": [1, -1]}),
        (NMCA, {"rate": 0.1}),
        (NMCA, {"normalize": False, "solver": "gradient"}),
        (NMCARegressor, {"function": "relu", "solver": "gradient"}),
        (LTSLasso, {"window_size": 10**9}),
        (LTSLasso, {"refresh_every": 0}),
        (LTSLasso, {"n_basis": 2.5}),
        (LTSLasso, {"measure": "z"}),
        (LTSLasso, {"alpha": -1.0}),
        (LTSLasso, {"l1_ratio": 2}),
    ],
)
def test_invalid_option_raises_with_its_name(cls, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        cls(**options)


def test_record_batch_keeps_its_column_names():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    model = RobustRLS()
    model.learn_many(pa.record_batch({"b": b, "a": a}), 2 * a - b)
    assert model.weights == pytest.approx({"b": -1.0, "a": 2.0})
    predictions = model.predict_many(pa.record_batch({"a": a, "b": b}))
    np.testing.assert_allclose(predictions, 2 * a - b, atol=1e-6)


@pytest.mark.parametrize("model_class", [RobustRLS, RobustNLMS, NMCARegressor, LTSLasso])
def test_new_key_on_each_row_widens_state_in_amortized_steps(model_class):
    model, fleet, state_sizes = model_class(), Fleet(model_class()), set()
    for index, a in enumerate(np.random.default_rng(0).normal(size=150).tolist()):
        for learn_sample in model.learn_one, functools.partial(fleet.learn_one, "key"):
            learn_sample({"a": a, f"k{index}": 1.0}, 2 * a)
        state_sizes.add(len(model._state.memory))
    assert len(state_sizes) < 80
    assert len(model._features) > len(model.weights) == 151 == model.n_seen + 1
    restored = checkpoint.loads(checkpoint.dumps(model))
    frame, y = pd.DataFrame({"a": [1.0, 2.0], "last": [1.0, 0.0]}), [7.0, 4.0]
    expected = model.process(frame, y).prediction
    np.testing.assert_array_equal(restored.process(frame, y).prediction, expected)
    np.testing.assert_array_equal(fleet.process(["key"] * 2, frame, y).prediction, expected)
    assert model.weights == restored.weights == fleet["key"].weights
    assert model.predict_many(np.eye(152))[0] == model.predict_one({"a": 1.0})


def test_key_in_spare_column_is_learned_with_its_own_weight():
    model, rng = RobustRLS(), np.random.default_rng(0)
    for index in range(3000):
        key = index if index < 70 else int(rng.integers(70))
        a = rng.normal()
        model.learn_one({"a": a, key: 1.0}, 2 * a + key / 100 + rng.normal(0, 0.05))
    predictions = [model.predict_one({"a": 1.0, key: 1.0}) for key in range(70)]
    np.testing.assert_allclose(predictions, 2 + np.arange(70) / 100, atol=0.05)
