"""Calls from several threads to one model take turns."""

import copy
import enum
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamfit
from streamfit import checkpoint
from tests.conformance.models import DEFAULT_MODELS, process_rows

MODELS_WITH_STATE = [name for name, model in DEFAULT_MODELS.items() if hasattr(model, "_state")]
X = np.random.default_rng(0).normal(size=(2000, 2))
# Its `__hash__` is Python code, during which another thread can run.
Name = enum.Enum("Name", ["A", "B"])


@pytest.fixture(autouse=True)
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def run_in_threads(*functions):
    with ThreadPoolExecutor(len(functions)) as executor:
        for future in [executor.submit(function) for function in functions]:
            future.result()


@pytest.mark.parametrize("name", MODELS_WITH_STATE)
def test_concurrent_blocks_give_state_of_sequential_blocks(name):
    model, expected = DEFAULT_MODELS[name].clone(), DEFAULT_MODELS[name].clone()

    def process_blocks(model):
        for _ in range(4):
            process_rows(model, name, 0, 300)

    def copy_model():
        for _ in range(4):
            assert checkpoint.loads(checkpoint.dumps(model)).n_seen % 300 == 0
            assert copy.deepcopy(model).n_seen % 300 == 0

    run_in_threads(*[lambda: process_blocks(model)] * 2, copy_model)
    process_blocks(expected)
    process_blocks(expected)
    assert checkpoint.dumps(model) == checkpoint.dumps(expected)


@pytest.mark.parametrize(
    ("model", "learn_sample", "block"),
    [
        (streamfit.RobustRLS(), lambda m, a, b: m.learn_one({0: a, 1: b}, a), (X, X[:, 0])),
        (streamfit.NMCA(), lambda m, a, b: m.learn_one({0: a, 1: b}), (X,)),
        (streamfit.Ellipsoid(), lambda m, a, b: m.learn_one({0: a, 1: b}), (X,)),
        (streamfit.ProcessMonitor(), lambda m, a, b: m.learn_one({0: a, 1: b}), (X,)),
        (streamfit.Despiker(), lambda m, a, b: m.process_one(a), (X[:, 0],)),
        (streamfit.AdaptiveFilter(4), lambda m, a, b: m.process_one(a, b), X.T),
        (streamfit.ARX(), lambda m, a, b: m.learn_one(a, b), X.T),
    ],
    ids=lambda value: type(value).__name__,
)
def test_samples_during_blocks_are_all_counted(model, learn_sample, block):
    model = model.clone()
    run_in_threads(
        lambda: [model.process(*block) for _ in range(10)],
        *[lambda: [learn_sample(model, *row) for row in X.tolist()]] * 2,
    )
    assert model.n_seen == 12 * len(X)


def test_samples_are_all_counted_while_other_threads_add_features():
    model, rows = streamfit.RobustRLS(), X.tolist()
    run_in_threads(
        lambda: [model.learn_one({Name.A: a, Name.B: b}, a) for a, b in rows],
        lambda: [model.predict_one({Name.A: a, Name.B: b}) for a, b in rows],
        lambda: [model.learn_one({Name.A: 0.5, Name.B: 2.0, f"p{i}": 1.0}, 1.0) for i in range(40)],
        lambda: [model.learn_one({Name.A: 1.5, Name.B: 1.0, f"q{i}": 1.0}, 1.0) for i in range(40)],
    )
    assert (model.n_seen, len(model.weights)) == (len(X) + 80, 82)
