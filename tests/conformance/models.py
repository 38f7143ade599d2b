"""The models that the conformance tests run, and their input.

A registered class needs one entry in `cases.CASES`, which names the arguments of its `process`.
"""

import collections

import numpy as np
from river import time_series

from streamfit import checkpoint, registry
from tests.regression_data import cases
from tests.regression_data.files import load_streams


def _create_default_models():
    models, counts = {}, collections.Counter()
    for model in registry.create_default_models():
        name = type(model).__name__
        models[f"{name}-default{counts[name] or ''}"] = model
        counts[name] += 1
    return models


DEFAULT_MODELS = _create_default_models()
_CASE_MODELS = {case: create_model() for case, (create_model, _) in cases.CASES.items()}
_DEFAULT_CHECKPOINTS = {checkpoint.dumps(model) for model in DEFAULT_MODELS.values()}
# The default models, and the cases with other options. Tests use clones of them.
MODELS = DEFAULT_MODELS | {
    case: model
    for case, model in _CASE_MODELS.items()
    if checkpoint.dumps(model) not in _DEFAULT_CHECKPOINTS
}


def find_case(name):
    """Return the case that supplies a model's input: its own, or the first one of its class."""
    if name in cases.CASES:
        return name
    for case, model in _CASE_MODELS.items():
        if type(model) is type(MODELS[name]):
            return case
    raise LookupError(f"add a case for {name} to tests/regression_data/cases.py")


def process_rows(model, name, start=0, stop=cases.ROW_COUNT):
    """Return a row of results for each of the rows `start` to `stop` of a model's input."""
    streams = load_streams()
    if not isinstance(model, time_series.base.Forecaster):
        return cases.process_rows(model, find_case(name), streams, start, stop)
    forecasts = []
    for row in range(start, stop):
        model.learn_one(streams["lagged"][row], {"u": streams["u"][row]})
        forecasts.append(model.forecast(1))
    return np.reshape(forecasts, (-1, 1))
