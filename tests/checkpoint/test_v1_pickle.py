"""`load_pickle` opens every kind of object that release 0.1.0 could pickle."""

import json
import pickle
import sys
import types

import numpy as np
import pytest

import streamfit as sf
from streamfit import checkpoint
from streamfit.base.regressor import Regressor
from streamfit.runtime.layout import Vector, stored
from streamfit.runtime.state import LearnerState
from tests.regression_data import cases, files
from tests.regression_data.changes import has_algorithm_changed

EXPECTED = json.loads(files.read_v1_member("objects.zip", "expected.json"))
# The objects were trained on the 190 rows before these.
NEXT_ROWS = files.load_streams()["X"][190:193]
NEXT_SAMPLE = dict(zip("ab", NEXT_ROWS[0], strict=True))


@pytest.fixture
def load_member(tmp_path):
    def load(archive_name, name):
        path = tmp_path / "object.pickle"
        path.write_bytes(files.read_v1_member(archive_name, f"{name}.pickle"))
        return checkpoint.load_pickle(path)

    return load


VALUE_GETTERS = {
    "scaled_pipeline": lambda pipeline: pipeline.predict_one(NEXT_SAMPLE),
    "scaled_pipeline-protocol-0": lambda pipeline: pipeline.predict_one(NEXT_SAMPLE),
    "metrics": lambda metrics: [metric.get() for metric in metrics],
    "forecaster": lambda forecaster: forecaster.forecast(3),
    "batch_fit": lambda fit: fit.predict(NEXT_ROWS),
    "basis_fit": lambda fit: fit.predict(NEXT_ROWS[:, 0]),
    "result": lambda result: result.prediction,
    "despiked": lambda result: result.value[2:],
    "orders": list,
    "window": lambda window: window.y,
    "tuning": lambda tuning: [tuning.alpha, tuning.overlap, tuning.gamma, tuning.n_kept],
    "stream": lambda stream: [y for _, y in stream],
}


@pytest.mark.parametrize("name", VALUE_GETTERS)
def test_v1_object_has_the_values_of_its_release(name, load_member):
    loaded, expected = load_member("objects.zip", name), EXPECTED[name.partition("-")[0]]
    for candidate in loaded, pickle.loads(pickle.dumps(loaded)):
        actual = np.array(VALUE_GETTERS[name](candidate), float)
        cases.assert_results_match(actual, np.array(expected, float))


def test_v1_pipeline_of_two_models_predicts_and_learns(load_member):
    pipeline = load_member("objects.zip", "despiked_pipeline")
    tolerance = 0.05 if has_algorithm_changed("Despiker") else 1e-6
    expected = pytest.approx(EXPECTED["despiked_pipeline"], abs=tolerance)
    assert pipeline.predict_one(NEXT_SAMPLE) == expected
    pipeline.learn_one(NEXT_SAMPLE, 3.8)
    assert [step.n_seen for step in pipeline.steps.values()] == [191, 191]


def test_v1_result_objects_have_the_public_classes(load_member):
    basis, calibration = (load_member("objects.zip", name) for name in ("basis", "calibration"))
    assert (type(basis), type(calibration)) == (sf.GaussianBasis, sf.Calibration)
    np.testing.assert_allclose(basis.highest, [2.94053308])
    np.testing.assert_allclose(calibration.center, [9.01005219, 2.00236434])
    orders = load_member("objects.zip", "orders")
    assert orders.errors[tuple(orders)] == orders.error


def test_v1_untrained_model_keeps_its_initial_weights(load_member):
    assert load_member("objects.zip", "untrained").weights == {"a": 1.0}


class LockedRLS(sf.RobustRLS):
    pass


class SignState(LearnerState, schema_name="sign_lms"):
    weights: Vector = stored("coefficients")
    rate: float = stored("rate")

    @property
    def plane(self):
        return -np.array([0.0, *self.weights, -1.0])


class SignLMS(Regressor):
    def _create_state(self, features):
        return SignState(weights=np.zeros(len(features)), rate=self.rate)


@pytest.fixture(params=range(6), ids="protocol-{}".format)
def user_objects(request, load_member, monkeypatch):
    """A dict of objects, some of whose classes were in a module called `user_models`."""
    module = types.SimpleNamespace(LockedRLS=LockedRLS, SignState=SignState, SignLMS=SignLMS)
    monkeypatch.setitem(sys.modules, "user_models", module)
    return load_member("protocols.zip", request.param)


def test_v1_subclass_keeps_its_class_fit_and_cyclic_attribute(user_objects):
    model = user_objects["subclass"]
    assert type(model) is LockedRLS
    assert model.site["model"] is model
    cases.assert_results_match(cases.get_fit(model), files.load_v1_fits()["RobustRLS/360"])


def test_v1_learner_with_a_user_defined_state_keeps_its_fields(user_objects):
    model = user_objects["custom_learner"]
    assert (model.weights, model.n_seen, model._state.rate) == ({"a": 1.5, "b": -2.0}, 7, 0.5)
    assert user_objects["nested_custom_learner"]._state.learner.rate == 0.5


def test_v1_fleet_class_reference_and_exception_load(user_objects):
    fleet = user_objects["fleet"]
    assert (type(fleet), fleet.max_keys) == (sf.Fleet, 5)
    cases.assert_results_match(cases.get_fit(fleet), files.load_v1_fits()["Fleet/360"])
    assert user_objects["class"] is sf.RobustRLS
    assert (type(user_objects["error"]), user_objects["error"].sample) == (sf.DivergenceError, 3)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        *{
            "checkpoint.archive": "CheckpointError",
            "identify.orders": "select_orders",
            "learners.lts_lasso_batch": "fit_lts_lasso",
            "streams.arrays": "StreamArrays",
            "streams.base": "Stream",
            "streams.contamination": "Contamination",
            "streams.ellipsoid": "PaperEllipsoid",
            "streams.faults": "Dropouts StuckSensor",
            "streams.functions": "Curve Surface",
            "streams.hyperplanes": "Hyperplane SensorArray",
            "streams.noise": "ColouredNoise HeavyTails",
            "streams.outliers": "Bursts Leverage Spikes",
            "streams.systems": "ARXPlant FIRChannel",
        }.items()
    ],
)
def test_v1_path_of_a_public_name_resolves(module, names, tmp_path):
    for name in names.split():
        # The opcodes GLOBAL and STOP.
        (tmp_path / "name.pickle").write_bytes(f"cstreamfit.{module}\n{name}\n.".encode())
        assert checkpoint.load_pickle(tmp_path / "name.pickle").__name__ == name
