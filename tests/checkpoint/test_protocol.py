"""Pickles hold stored keys and public names, and models copy like ordinary objects."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest

import streamfit as sf
from streamfit import checkpoint, metrics, streams
from streamfit.base.estimator import Estimator
from streamfit.checkpoint import protocol
from streamfit.identification.forecaster import Forecaster
from streamfit.runtime.layout import Vector, stored
from streamfit.runtime.state import ModelState
from tests.conformance.models import MODELS, process_rows
from tests.regression_data.cases import create_trained_model
from tests.regression_data.files import load_streams


def find_pickled_modules(value):
    modules = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(value))).load()
    return {module for module in modules if module.partition(".")[0] == "streamfit"}


@pytest.mark.parametrize("name", MODELS)
def test_pickled_model_names_only_public_modules(name):
    model = MODELS[name].clone()
    process_rows(model, name, 0, 30)
    assert find_pickled_modules(model) <= {"streamfit", "streamfit.checkpoint"}


def test_pickled_results_name_only_public_modules():
    data = load_streams()
    X, y, lasso = data["X"][:90], data["y"][:90], create_trained_model("LTSLasso-basis")
    step = 1.0 * (np.arange(90) >= 10)
    results = [
        sf.RobustRLS().process(X, y),
        sf.AdaptiveFilter(2).process(1j * X[:, 0], 1j * y),
        sf.Despiker().process(y),
        sf.fit_lts_lasso(X, y),
        sf.select_orders(data["u"][:90], data["lagged"][:90], 1, 2, 1),
        sf.DivergenceError(3, np.ones(3)),
        checkpoint.CheckpointError("message"),
        create_trained_model("Ellipsoid", 290).calibration,
        lasso.basis,
        lasso.tuning,
        lasso.window,
        create_trained_model("OE").validate(data["u"][:90], data["lagged"][:90]),
        create_trained_model("OE").compute_step_response(),
        sf.fit_fopdt(step, 1 - np.exp(-np.maximum(np.arange(90) - 12, 0) / 8) + 0.01 * X[:, 0]),
        sf.HumCanceller(1000).process(X[:, 0]),
        sf.ProcessMonitor().process(X),
        sf.ProcessMonitor().diagnose_one({"a": 1.0}),
        sf.AlarmEpisode(*range(len(sf.AlarmEpisode._fields))),
    ]
    public_classes = {item for name in sf.__all__ if isinstance(item := getattr(sf, name), type)}
    assert public_classes <= {type(item) for item in [*results, *MODELS.values()]}
    assert find_pickled_modules(results) == {"streamfit", "streamfit.checkpoint"}


def test_pickled_streams_and_metrics_name_only_their_own_packages():
    stream, metric = streams.Spikes(streams.Hyperplane(20, 2), 0.1), metrics.TrimmedMAE()
    metric.update(1.0, 2.0)
    modules = find_pickled_modules([stream, stream.arrays(), metric])
    assert {module.split(".")[1] for module in modules} == {"metrics", "streams"}


class OriginalState(ModelState, schema_name="example"):
    gain: float = stored("gain")
    offset: float = stored("offset")
    inputs: Vector = stored("inputs")
    outputs: Vector = stored("outputs")


class ReorderedState(ModelState, schema_name="example"):
    bias: float = stored("offset")
    gain: float = stored("gain")
    outputs: Vector = stored("outputs")
    inputs: Vector = stored("inputs")


class ExampleModel(Estimator):
    state_class = OriginalState

    def __init__(self):
        self.reset()

    def _create_state(self, features):
        return self.state_class(inputs=np.zeros(2), outputs=np.zeros(2))


def test_reordering_and_renaming_fields_changes_no_loaded_value(monkeypatch):
    model = ExampleModel()
    model._state = OriginalState(gain=1.0, offset=2.0, inputs=[3, 4], outputs=[5, 6])
    data = pickle.dumps(model)
    monkeypatch.setattr(ExampleModel, "state_class", ReorderedState)
    state = pickle.loads(data)._state
    assert (state.gain, state.bias, *state.inputs, *state.outputs) == (1, 2, 3, 4, 5, 6)


@pytest.mark.parametrize("pickle_protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_load_pickle_opens_a_current_pickle(pickle_protocol, tmp_path):
    models = [create_trained_model(), create_trained_model("Fleet")]
    (tmp_path / "models.pickle").write_bytes(pickle.dumps(models, pickle_protocol))
    loaded = checkpoint.load_pickle(tmp_path / "models.pickle")
    assert list(map(checkpoint.dumps, loaded)) == list(map(checkpoint.dumps, models))


@pytest.mark.parametrize("case", ["RobustRLS", "ARX-NLMS", "Fleet"])
@pytest.mark.parametrize(
    "copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_cyclic_reference_points_to_the_copy(case, copy_model):
    model = create_trained_model(case)
    model.site = {"model": model}
    duplicate = copy_model(model)
    assert duplicate.site["model"] is duplicate is not model
    assert checkpoint.dumps(duplicate) == checkpoint.dumps(model)


def test_shallow_copy_shares_its_attributes():
    model = create_trained_model()
    model.tags = ["north"]
    duplicate = copy.copy(model)
    assert duplicate is not model
    assert duplicate.tags is model.tags
    assert duplicate._state is model._state


class LockedRLS(sf.RobustRLS):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, attributes):
        vars(self).update(attributes, lock=threading.Lock())


@pytest.mark.parametrize(
    "copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_subclass_controls_its_attributes_with_getstate_and_setstate(copy_model):
    model = LockedRLS(initial_weights={"a": 2.0})
    model.lock = threading.Lock()
    duplicate = copy_model(model)
    assert (type(duplicate), duplicate.weights) == (LockedRLS, {"a": 2.0})
    assert duplicate.lock is not model.lock


class SiteForecaster(Forecaster):
    pass


def test_pickled_forecaster_subclass_keeps_its_class_and_attributes():
    forecaster = SiteForecaster(sf.ARX(1, 1))
    forecaster.site = "north"
    loaded = pickle.loads(pickle.dumps(forecaster))
    assert (type(loaded), loaded.site, loaded.model.na) == (SiteForecaster, "north", 1)


def test_option_that_is_newer_than_the_pickle_gets_its_default():
    model = sf.RobustRLS()
    del model.memory
    assert pickle.loads(pickle.dumps(model)).memory == "auto"


def test_pickle_of_a_newer_format_raises(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(protocol, "FORMAT_VERSION", 99)
        data = pickle.dumps(sf.RobustRLS())
    with pytest.raises(checkpoint.CheckpointError, match=r"newer streamfit.*format 99"):
        pickle.loads(data)
