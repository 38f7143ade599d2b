"""The properties that every registered model has, on a stream with spikes, bursts and changes."""

import copy
import functools
import itertools
import pickle

import numpy as np
import pytest
from river import base, checks, datasets

import streamfit as sf
from streamfit import checkpoint
from streamfit.runtime.serialization import iterate_fields
from tests.conformance.models import DEFAULT_MODELS, MODELS, find_case, process_rows
from tests.regression_data import cases
from tests.regression_data.files import load_streams

# river's checks need its `Estimator` interface. A fleet's methods take a key, so it is not one.
RIVER_ESTIMATORS = [name for name in DEFAULT_MODELS if isinstance(MODELS[name], base.Estimator)]
MODELS_WITH_STATE = [name for name, model in MODELS.items() if hasattr(model, "_state")]
FLEET_MEMBERS = [name for name, model in MODELS.items() if getattr(model, "batch_signature", None)]
COPY_FUNCTIONS = {
    "checkpoint": lambda model: checkpoint.loads(checkpoint.dumps(model)),
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "deepcopy": copy.deepcopy,
}


@functools.cache
def compute_expected_results(name):
    return process_rows(MODELS[name].clone(), name)


def list_fields(state):
    return list(iterate_fields(state, state.memory[None]))


@pytest.mark.parametrize("name", RIVER_ESTIMATORS)
def test_river_checks_pass_with_no_skips(name, monkeypatch):
    # CreditCard would be downloaded.
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    # That check treats a block's rows as alternatives, but a despiker's are consecutive samples.
    exempt = {"check_transform_many_matches_transform_one"} if "Despiker" in name else set()
    assert MODELS[name]._unit_test_skips() <= exempt
    checks.check_estimator(MODELS[name].clone())


@pytest.mark.parametrize("name", MODELS)
def test_block_boundaries_do_not_affect_results(name):
    random_rows = np.random.default_rng(0).integers(cases.ROW_COUNT, size=60)
    boundaries = sorted({0, 1, 2, *random_rows, cases.ROW_COUNT})
    model = MODELS[name].clone()
    results = [process_rows(model, name, *rows) for rows in itertools.pairwise(boundaries)]
    np.testing.assert_array_equal(np.vstack(results), compute_expected_results(name))


@pytest.mark.parametrize("method", COPY_FUNCTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_copy_continues_bit_for_bit(name, method):
    model, expected = MODELS[name].clone(), compute_expected_results(name)
    for start, stop in itertools.pairwise((0, 1, *cases.SAVE_ROWS, 705, 1030, cases.ROW_COUNT)):
        original, original_data = model, checkpoint.dumps(model)
        model = COPY_FUNCTIONS[method](original)
        assert (repr(model), checkpoint.dumps(model)) == (repr(original), original_data)
        np.testing.assert_array_equal(process_rows(model, name, start, stop), expected[start:stop])
        assert checkpoint.dumps(original) == original_data


@pytest.mark.parametrize("name", FLEET_MEMBERS)
def test_each_fleet_key_gets_the_results_of_a_separate_model(name):
    streams, fleet = load_streams(), sf.Fleet(MODELS[name].clone())
    inputs, *other_arguments = (streams[key] for key in cases.CASES[find_case(name)][1].split())
    keyword = "t" if fleet.model.batch_signature.has_times else "y"
    keywords = dict(zip([keyword], other_arguments, strict=False))
    result = fleet.process(streams["keys"], inputs, **keywords)
    for key in 0, 1:
        rows, model = streams["keys"] == key, MODELS[name].clone()
        expected = model.process(inputs[rows], *(argument[rows] for argument in other_arguments))
        for column in "prediction", "spread", "outlier", "skipped", "drift":
            np.testing.assert_array_equal(getattr(result, column)[rows], getattr(expected, column))
        assert checkpoint.dumps(fleet[key]) == checkpoint.dumps(model)


@pytest.mark.parametrize("name", MODELS_WITH_STATE)
def test_scratch_fields_do_not_affect_results(name):
    model, results, state = MODELS[name].clone(), [], None
    for row in range(cases.ROW_COUNT):
        results.append(process_rows(model, name, row, row + 1))
        if model._state is not state:
            state = model._state
            views = [view for view in list_fields(state) if not view.key]
        for view in views:
            view.values[...] = np.nan if view.values.dtype.kind == "f" else 1
    np.testing.assert_array_equal(np.vstack(results), compute_expected_results(name))


def list_valid_ranges(model):
    """Return the view and the valid range of each stored field that declares one."""
    untrained_views = list_fields(model._create_state(model._features))
    return [
        (view, view.field.storage.valid(untrained.owner))
        for view, untrained in zip(list_fields(model._state), untrained_views, strict=True)
        if view.key and view.field.storage.valid and view.values.size
    ]


@pytest.mark.parametrize("name", MODELS_WITH_STATE)
def test_stored_fields_stay_in_their_valid_ranges_on_every_row(name):
    model = MODELS[name].clone()
    process_rows(model, name, 0, 1)
    valid_ranges = list_valid_ranges(model)
    history = [[] for _ in valid_ranges]
    for row in range(1, cases.ROW_COUNT):
        process_rows(model, name, row, row + 1)
        for values, (view, _) in zip(history, valid_ranges, strict=True):
            values.append(view.values.copy())
    for values, (view, valid) in zip(history, valid_ranges, strict=True):
        assert valid.start <= np.min(values) <= np.max(values) < valid.stop, view.key


@pytest.mark.parametrize("name", [name for name in MODELS_WITH_STATE if name in DEFAULT_MODELS])
def test_loading_a_value_outside_its_valid_range_raises(name):
    model = MODELS[name].clone()
    process_rows(model, name, 0, 100)
    for view, valid in list_valid_ranges(model):
        original = view.values.copy()
        for value in valid.start - 1, valid.stop:
            if abs(value) <= 2**53:
                view.values[...] = value
                with pytest.raises(checkpoint.CheckpointError, match=f"{view.key}.*outside"):
                    checkpoint.loads(checkpoint.dumps(model))
        view.values[...] = original
    assert checkpoint.loads(checkpoint.dumps(model)).n_seen == 100
