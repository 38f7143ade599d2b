"""A checkpoint with a wrong index or count is refused, or else it runs within its arrays.

The damaged states run in a subprocess: this module, as a script. Compiled code shows a wrong index
only if it is far out of bounds, so values near the limits also run with the compiler off.
"""

import contextlib
import copy
import faulthandler
import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from streamfit import checkpoint
from streamfit.runtime.fields import Kind
from streamfit.runtime.serialization import iterate_fields
from tests.conformance.models import MODELS, process_rows

TRAINING_ROWS = 150
CASE_TIMEOUT_SECONDS = 300
MODELS_WITH_STATE = [name for name, model in MODELS.items() if hasattr(model, "_state")]


def list_views(state):
    return [
        view for view in iterate_fields(state, state.memory[None]) if view.key and view.values.size
    ]


def list_integer_fields(model):
    """Return the index and the view of each integer field, and of each array of integers."""
    return [
        (index, view)
        for index, view in enumerate(list_views(model._state))
        if view.field.kind is Kind.INT
        or view.field.storage.valid
        or (view.field.kind is Kind.VECTOR and view.values.any() and np.all(view.values % 1 == 0))
    ]


def run_damaged_model(name, model, index, value, row_count):
    damaged = copy.deepcopy(model)
    view = list_views(damaged._state)[index]
    view.values[...] = value
    print(name, view.key, value, flush=True)
    faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True)
    try:
        loaded = checkpoint.loads(checkpoint.dumps(damaged))
    except checkpoint.CheckpointError:
        return
    # Python's `math` raises where compiled code gives NaN, and a wrong time kind is a `TypeError`.
    with contextlib.suppress(ArithmeticError, TypeError, ValueError):
        process_rows(loaded, name, TRAINING_ROWS, TRAINING_ROWS + row_count)


def check_any_values(name, model, index):
    @settings(
        max_examples=6,
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(-(2**63), 2**63 - 1))
    def check_value(value):
        run_damaged_model(name, model, index, value, 600)

    check_value()
    for value in -(2**40), 2**40:
        run_damaged_model(name, model, index, value, 600)


def check_limits(name, model, index):
    values = {-1, 0, 1000}
    untrained = list_views(model._create_state(model._features))[index]
    if untrained.field.storage.valid:
        valid = untrained.field.storage.valid(untrained.owner)
        values = {valid.start, min(valid.stop - 1, 2**40)}
    for value in sorted(values):
        run_damaged_model(name, model, index, value, 20)


def check_models(models, check_field):
    """Damage each declared field once, in the first model that has it."""
    warnings.simplefilter("ignore", RuntimeWarning)
    checked_fields = set()
    for name, model in models.items():
        for index, view in list_integer_fields(model):
            if (key := (view.owner.schema_name, view.field.storage.key)) not in checked_fields:
                checked_fields.add(key)
                check_field(name, model, index)


@pytest.mark.parametrize("is_compiled", [True, False], ids=["compiled", "interpreted"])
def test_damaged_integer_field_is_refused_or_harmless(is_compiled):
    models = {name: MODELS[name].clone() for name in MODELS_WITH_STATE}
    for name, model in models.items():
        process_rows(model, name, 0, TRAINING_ROWS)
    process = subprocess.run(
        [sys.executable, "-m", "tests.conformance.test_damaged_states"],
        input=pickle.dumps(models),
        env=os.environ | {"NUMBA_DISABLE_JIT": str(int(not is_compiled))},
        cwd=os.path.join(os.path.dirname(__file__), "..", ".."),
        capture_output=True,
    )
    cases = process.stdout.decode().splitlines()
    assert (process.returncode, process.stderr.decode()) == (0, ""), cases[-1:]
    assert len(cases) > 200


@pytest.mark.parametrize(
    ("name", "key_suffix", "range_index"),
    [
        ("Ellipsoid-default", "bins.count", 0),
        ("Ellipsoid-default", "fine_trajectory.count", -1),
        ("AdaptiveFilter-default", "lines.head", 0),
    ],
)
def test_fields_that_contradict_each_other_are_refused(name, key_suffix, range_index):
    model = MODELS[name].clone()
    process_rows(model, name, 0, 600)
    views = zip(
        list_views(model._state), list_views(model._create_state(model._features)), strict=True
    )
    ((view, untrained),) = (pair for pair in views if pair[0].key.endswith(key_suffix))
    valid = view.field.storage.valid(untrained.owner)
    view.values[...] = valid[range_index]
    with pytest.raises(checkpoint.CheckpointError, match="contradict each other"):
        checkpoint.loads(checkpoint.dumps(model))


if __name__ == "__main__":
    is_interpreted = os.environ["NUMBA_DISABLE_JIT"] == "1"
    check_models(
        pickle.load(sys.stdin.buffer), check_limits if is_interpreted else check_any_values
    )
