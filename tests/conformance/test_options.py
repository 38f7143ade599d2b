"""A change to an option of any model takes effect, or is refused and has no effect."""

import inspect
import io
import math

import numpy as np
import pytest
from river import preprocessing

import streamfit as sf
from streamfit import checkpoint
from streamfit.base.options import Configurable
from tests.conformance.models import DEFAULT_MODELS, process_rows

CONFIGURABLE = [name for name, model in DEFAULT_MODELS.items() if isinstance(model, Configurable)]
TRAINING_ROWS = 60


def change_by_assignment(model, name, value):
    setattr(model, name, value)
    return model


def change_by_mutate(model, name, value):
    model.mutate({name: value})
    return model


def change_by_clone(model, name, value):
    return model.clone({name: value}, include_attributes=True)


CHANGE_FUNCTIONS = [change_by_assignment, change_by_mutate, change_by_clone]


def list_valid_changes(model):
    """Return (name, value) for each option that accepts another number."""
    changes = []
    for name in inspect.signature(type(model)).parameters:
        old = getattr(model, name)
        value = old + 1 if type(old) in (int, float) else 20
        try:
            model.clone({name: value})
        except TypeError, ValueError:
            continue
        changes.append((name, value))
    return changes


def simulate_rows(row_count=2000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 2))
    return X, X @ [1.0, -2.0] + rng.normal(0, 0.1, row_count)


@pytest.mark.parametrize("change", CHANGE_FUNCTIONS)
@pytest.mark.parametrize("name", CONFIGURABLE)
def test_changed_untrained_model_equals_a_new_one(name, change):
    prototype = DEFAULT_MODELS[name]
    for option, value in list_valid_changes(prototype):
        changed = change(prototype.clone(), option, value)
        assert checkpoint.dumps(changed) == checkpoint.dumps(prototype.clone({option: value}))


@pytest.mark.parametrize("change", CHANGE_FUNCTIONS)
@pytest.mark.parametrize("name", CONFIGURABLE)
def test_trained_model_applies_a_mutable_option_or_stays_unchanged(name, change):
    trained = DEFAULT_MODELS[name].clone()
    process_rows(trained, name, 0, TRAINING_ROWS)
    saved = checkpoint.dumps(trained)
    for option, value in list_valid_changes(trained):
        model = checkpoint.loads(saved)
        try:
            changed = change(model, option, value)
        except ValueError as error:
            assert f"cannot change {option} from" in str(error)
            assert checkpoint.dumps(model) == saved
        else:
            assert option in model._mutable_attributes
            assert getattr(checkpoint.loads(checkpoint.dumps(changed)), option) == value


@pytest.mark.parametrize("name", DEFAULT_MODELS)
def test_clone_with_attributes_is_an_independent_trained_copy(name):
    model = DEFAULT_MODELS[name].clone()
    process_rows(model, name, 0, TRAINING_ROWS)
    saved, duplicate = checkpoint.dumps(model), model.clone(include_attributes=True)
    assert checkpoint.dumps(duplicate) == saved
    process_rows(duplicate, name, TRAINING_ROWS, 2 * TRAINING_ROWS)
    assert checkpoint.dumps(model) == saved
    with pytest.raises(ValueError, match="'n_seen'"):
        model.mutate({"n_seen": 0})


@pytest.mark.parametrize("change", CHANGE_FUNCTIONS)
@pytest.mark.parametrize("cls", [sf.RobustRLS, sf.NMCARegressor])
def test_fixed_memory_of_a_trained_model_takes_effect(cls, change):
    model, (X, y) = cls(memory=math.inf), simulate_rows()
    model.learn_many(X, y)
    weights, model = model.weights, change(model, "memory", 20)
    assert model.weights == weights
    model.learn_many(X, y)
    assert model._state.effective_memory == pytest.approx(20, rel=0.1)


def test_invalid_value_is_refused_and_leaves_every_option():
    model = sf.RobustRLS(memory=50)
    with pytest.raises(ValueError, match="memory"):
        model.mutate({"seed": 1, "memory": -1})
    assert (model.memory, model.seed) == (50, 0)


def test_nested_model_changes_only_through_its_owner():
    learner, (X, y) = sf.RobustRLS(memory=500), simulate_rows()
    plant = sf.ARX(1, 1, model=learner)
    plant.learn_many(X[:, 0], y)
    learner.memory = 30
    with pytest.raises(ValueError, match="option of ARX"):
        plant.model.memory = 20
    with pytest.raises(ValueError, match="cannot change model"):
        plant.mutate({"model": {"seed": 1}})
    assert plant.model.memory == 500
    plant.as_forecaster().mutate({"model": {"model": {"memory": 20}}})
    assert plant.model.memory == 20
    with np.load(io.BytesIO(checkpoint.dumps(plant))) as file:
        states = file["states/0"]
    (key,) = (key for key in states.dtype.names if key.endswith("fixed_memory"))
    assert np.all(states[key] == 20)


def test_trained_fleet_refuses_a_new_memory_and_accepts_threads():
    fleet, (X, y) = sf.Fleet(sf.RobustRLS(memory=500)), simulate_rows(50)
    fleet.learn_many(["a"] * 50, X, y)
    with pytest.raises(ValueError, match="cannot change model"):
        fleet.mutate({"model": {"memory": 20}})
    fleet.threads = 2
    assert (fleet.threads, fleet["a"].n_seen, fleet["a"].memory) == (2, 50, 500)


def test_pipeline_passes_mutate_to_the_model():
    pipeline = preprocessing.StandardScaler() | sf.RobustRLS(memory=100)
    pipeline.learn_one({"a": 1.0}, 2.0)
    pipeline.mutate({"RobustRLS": {"memory": 20}})
    assert (pipeline["RobustRLS"].memory, pipeline["RobustRLS"].n_seen) == (20, 1)


def test_options_of_a_subclass_are_plain_attributes():
    class LabeledRLS(sf.RobustRLS):
        def __init__(self, label="a"):
            super().__init__()
            self.label, self.memory = label, 20

    model = LabeledRLS()
    model.learn_many(*simulate_rows())
    model.label = "b"
    assert model.effective_memory == pytest.approx(20, rel=0.1)
    assert model.clone({"label": "c"}, include_attributes=True).label == "c"


@pytest.mark.parametrize("cls", [sf.RobustRLS, sf.RobustNLMS, sf.NMCARegressor, sf.LTSLasso])
def test_distribution_agrees_with_prediction_and_interval(cls):
    model, x = cls(), {0: 1.0, 1: 0.5}
    assert model.predict_one(x, with_dist=True).sigma > 1e99
    model.learn_many(*simulate_rows())
    distribution = model.predict_one(x, with_dist=True)
    assert distribution.mu == model.predict_one(x)
    assert distribution.cdf(model.predict_one(x, with_interval=True).upper) == pytest.approx(0.975)
    with pytest.raises(ValueError, match="with_interval and with_dist"):
        model.predict_one(x, with_interval=True, with_dist=True)
