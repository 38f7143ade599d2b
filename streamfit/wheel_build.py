"""Compilation of every entry point for a wheel. The build hook in `hatch_build.py` runs it.

Usage: `python -m streamfit.wheel_build OUTPUT_DIRECTORY`.
"""

import collections
import gc
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from streamfit import ARX, AdaptiveFilter, DynamicRegressor, fit_lts_lasso, precompile, registry
from streamfit.base.regressor import Regressor
from streamfit.runtime.targets import list_supported_baselines

# Each process takes about 1 GB, and compiles the shared layers again.
_MAX_PROCESS_COUNT = 4
# The classes whose `model` option nests a regressor in their own state. NARX has the state of ARX.
_NESTING_CLASSES = (AdaptiveFilter, ARX, DynamicRegressor)
# In order of compile time.
_SLOWEST_PACKAGES = ("subspace", "regression", "sparse", "filtering", "identification")


def _group_models() -> dict[str, list[Any]]:
    """Return a model for each state type, by the package that has most of its kernels."""
    defaults = list(registry.create_default_models())
    default_by_class = {type(model): model for model in defaults}
    groups: dict[str, list[Any]] = collections.defaultdict(list)
    for model in defaults:
        group = groups[type(model).__module__.split(".")[1]]
        group.append(model)
        if isinstance(model, Regressor) and not isinstance(model, _NESTING_CLASSES):
            group += [default_by_class[cls].clone({"model": model}) for cls in _NESTING_CLASSES]
    return groups


def _compile_group(package_name: str) -> None:
    # Collections take a tenth of the compile time, and free little.
    gc.disable()
    for model in _group_models()[package_name]:
        precompile(model)
    if package_name == "sparse":
        # The batch fit has entry points that no model calls.
        X = np.random.default_rng(0).normal(size=(50, 2))
        fit_lts_lasso(X, X.sum(axis=1))


def compile_entry_points(output_directory: Path) -> None:
    """Write the machine code of all models, for the fastest baseline that this host supports."""
    target = list_supported_baselines()[0]
    process_count = min(os.process_cpu_count() or 1, _MAX_PROCESS_COUNT)
    # The longest groups go first, so that the processes end together.
    package_names = [*_SLOWEST_PACKAGES, *sorted(_group_models().keys() - _SLOWEST_PACKAGES)]
    with tempfile.TemporaryDirectory() as cache_directory:
        # numba reads these when a worker imports it.
        os.environ.update(
            NUMBA_CACHE_DIR=cache_directory,
            NUMBA_CPU_NAME=target.cpu_name,
            NUMBA_CPU_FEATURES=target.features,
        )
        with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_compile_group, package_names))
        shutil.copytree(Path(cache_directory, "streamfit"), output_directory, dirs_exist_ok=True)


if __name__ == "__main__":
    compile_entry_points(Path(sys.argv[1]))
