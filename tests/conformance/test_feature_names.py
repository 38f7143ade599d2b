"""Arrays, frames and dicts are matched to a model's features, or refused with no effect."""

import numpy as np
import pandas as pd
import pytest

import streamfit as sf
from streamfit import checkpoint

REGRESSORS = [sf.RobustRLS, sf.RobustNLMS, sf.NMCARegressor, sf.LTSLasso]
ROW_COUNT = 300
KEYS = ["a", "b"] * (ROW_COUNT // 2)


@pytest.fixture(params=[*REGRESSORS, sf.NMCA])
def model(request):
    return request.param()


@pytest.fixture
def frame():
    """Three dense columns near a plane, which are not in alphabetical order."""
    rng = np.random.default_rng(0)
    speed, load = 50 + rng.normal(size=(2, ROW_COUNT)).cumsum(axis=1)
    power = speed + load + rng.normal(0, 0.5, ROW_COUNT)
    return pd.DataFrame({"speed": speed, "load": load, "power": power})


def get_targets(model, frame):
    """Return the arguments that follow X."""
    return [frame.to_numpy() @ [2.0, -1.0, 0.5]] if model._supervised else []


def test_model_trained_on_an_array_matches_names_by_position(model, frame):
    model.learn_many(frame.to_numpy(), *get_targets(model, frame))
    expected = model.predict_many(frame.to_numpy())
    np.testing.assert_array_equal(model.predict_many(frame), expected)
    assert model.predict_one(frame.iloc[5].to_dict()) == expected[5]


@pytest.mark.parametrize("uses_dicts", [False, True])
def test_learning_from_names_after_an_array_adopts_them(model, frame, uses_dicts):
    targets, expected = get_targets(model, frame), model.clone()
    for learner in model, expected, expected:
        learner.learn_many(frame.to_numpy(), *targets)
    if uses_dicts:
        for arguments in zip(frame.to_dict("records"), *targets, strict=True):
            model.learn_one(*arguments)
    else:
        model.learn_many(frame, *targets)
    predictions = checkpoint.loads(checkpoint.dumps(model)).predict_many(frame.iloc[:, ::-1])
    np.testing.assert_array_equal(predictions, expected.predict_many(frame.to_numpy()))


def test_frame_without_a_dense_feature_is_refused(model, frame):
    targets, renamed = get_targets(model, frame), frame.rename(columns={"load": "Load"})
    model.learn_many(frame, *targets)
    saved = checkpoint.dumps(model)
    calls = [(model.predict_many, []), (model.score_many, targets), (model.learn_many, targets)]
    for method, arguments in calls:
        with pytest.raises(ValueError, match=r"lacks the features \['load'\]"):
            method(renamed, *arguments)
    assert checkpoint.dumps(model) == saved


def test_frame_without_a_sparse_feature_reads_it_as_zero(model, frame):
    flagged = frame.assign(flag=np.arange(ROW_COUNT) % 4 == 0)
    model.learn_many(flagged, *get_targets(model, frame))
    expected = model.predict_many(frame.assign(flag=0.0))
    np.testing.assert_array_equal(model.predict_many(frame), expected)


@pytest.mark.parametrize("x", [{}, {"Speed": 50.0, "Load": 50.0, "Power": 100.0}])
def test_dict_without_any_dense_feature_is_refused(model, frame, x):
    model.learn_many(frame, *get_targets(model, frame))
    with pytest.raises(ValueError, match=r"none of the features .*'speed'"):
        model.predict_one(x)
    assert np.isfinite(model.predict_one(x | {"load": 50.0}))


def test_sparse_integer_keys_are_not_matched_by_position():
    model = sf.RobustRLS()
    model.learn_one({0: 1.0, 1: 1.0}, 1.0)
    model.learn_one({5: 1.0, 7: 1.0}, 2.0)
    assert list(model.weights) == [0, 1, 5, 7]


def test_fleet_matches_by_position_and_refuses_a_renamed_column(model, frame):
    fleet, targets = sf.Fleet(model), get_targets(model, frame)
    fleet.learn_many(KEYS, frame.to_numpy(), *targets)
    expected = fleet.predict_many(KEYS, frame.to_numpy())
    np.testing.assert_array_equal(fleet.predict_many(KEYS, frame), expected)
    fleet.learn_one("a", frame.iloc[0].to_dict(), *(y[0] for y in targets))
    fleet.learn_many(KEYS, frame, *targets)
    assert fleet["a"]._features.names == fleet["b"]._features.names == tuple(frame)
    saved, renamed = checkpoint.dumps(fleet), frame.rename(columns={"load": "Load"})
    with pytest.raises(ValueError, match="'load'"):
        fleet.learn_many(["new", *KEYS[1:]], renamed, *targets)
    with pytest.raises(ValueError, match="'load'"):
        fleet.predict_many(KEYS, renamed)
    with pytest.raises(ValueError, match="'load'"):
        fleet.predict_one("a", {"Load": 1.0})
    assert checkpoint.dumps(fleet) == saved


@pytest.mark.parametrize("x", [{"speed": 50.0, "load": None, "power": 90.0}, {"speed": 50.0}])
@pytest.mark.parametrize("solver", ["recursive", "gradient"])
def test_projection_moves_the_imputed_point_by_the_predicted_distance(frame, solver, x):
    model = sf.NMCA(solver=solver)
    model.learn_many(frame)
    projected = model.transform_one(x)
    displacement = model.predict_one(x) * model.normal["speed"]
    assert x["speed"] - projected["speed"] == pytest.approx(displacement)
    block = model.transform_many(pd.DataFrame([x], columns=frame.columns, dtype=float))
    assert block.iloc[0].to_dict() == pytest.approx(projected)


@pytest.mark.parametrize("x", [{"speed": 50.0, "load": None, "power": 90.0}, {"speed": 50.0}])
@pytest.mark.parametrize("cls", REGRESSORS)
def test_debug_table_sums_to_the_prediction_with_no_adjustment(frame, cls, x):
    model = cls()
    model.learn_many(frame, *get_targets(model, frame))
    rows = [line.split() for line in model.debug_one(x).splitlines()[1:]]
    assert {row[0] for row in rows} == {*frame, "Intercept"}
    assert sum(float(row[-1]) for row in rows) == pytest.approx(model.predict_one(x), abs=1e-4)
