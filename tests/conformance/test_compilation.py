"""Every registered model runs without the compiler, and compiles nothing after `precompile`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import streamfit as sf
from tests.conformance.models import DEFAULT_MODELS, process_rows
from tests.regression_data.files import FIXTURE_DIRECTORY

# These rows include the spikes, a missing reading, a burst and a confirmed change.
UNCOMPILED_ROW_COUNT = 380

UNCOMPILED_PROGRAM = """
import sys
import numpy as np
from tests.conformance.models import DEFAULT_MODELS, process_rows

path, name, row_count = sys.argv[1:]
np.save(path, process_rows(DEFAULT_MODELS[name], name, 0, int(row_count)))
"""

# Loading from the disk cache takes the compiler lock too, so a warm cache hides nothing.
ALL_MODELS_PROGRAM = """
from numba.core import event
import streamfit
from tests.conformance.models import DEFAULT_MODELS, process_rows

streamfit.precompile()
for name, model in DEFAULT_MODELS.items():
    with event.install_recorder("numba:compiler_lock") as recorder:
        process_rows(model, name, 0, 400)
    print(name, len(recorder.buffer))
"""

ONE_MODEL_PROGRAM = """
import numpy as np
from numba.core import event
from river import preprocessing
import streamfit

model, x = streamfit.NMCARegressor(solver="gradient"), {"a": 1.0, "b": 2}
streamfit.precompile(preprocessing.StandardScaler() | model)
assert model.n_seen == 0
X = np.random.default_rng(0).normal(size=(200, 4))
with event.install_recorder("numba:compiler_lock") as recorder:
    model.learn_one(x, 1)
    model.predict_one(x, with_interval=True)
    model.process(X[::2, ::2], X[::2, 0].astype(np.float32), w=2)
    model.predict_many(np.asfortranarray(X[:, :2]))
    model.learn_one(x | {"c": 1.0}, 1.0)
print(len(recorder.buffer))
"""


def run_program(program, *arguments, **variables):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    root_directory = FIXTURE_DIRECTORY.parents[1]
    return subprocess.check_output(
        command, cwd=root_directory, env=os.environ | variables, text=True
    )


@pytest.mark.parametrize("name", DEFAULT_MODELS)
def test_results_without_jit_match_the_compiled_results(name, tmp_path):
    path = tmp_path / "results.npy"
    run_program(UNCOMPILED_PROGRAM, path, name, UNCOMPILED_ROW_COUNT, NUMBA_DISABLE_JIT="1")
    expected = process_rows(DEFAULT_MODELS[name].clone(), name, 0, UNCOMPILED_ROW_COUNT)
    np.testing.assert_allclose(np.load(path), expected, rtol=1e-6, atol=1e-8)


def test_no_model_compiles_after_precompile_without_arguments():
    assert run_program(ALL_MODELS_PROGRAM).splitlines() == [f"{name} 0" for name in DEFAULT_MODELS]


def test_precompile_fills_an_empty_cache_and_no_method_compiles_later(tmp_path):
    assert run_program(ONE_MODEL_PROGRAM, NUMBA_CACHE_DIR=str(tmp_path)).strip() == "0"
    assert list(tmp_path.rglob("*.bin"))


def test_precompile_of_another_type_raises():
    with pytest.raises(TypeError, match="takes streamfit models"):
        sf.precompile("RobustRLS")
