"""Shipped and cached machine code is loaded where it is valid, and nowhere else."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import streamfit
from streamfit.runtime.targets import list_supported_baselines

# Two features that compile quickly. The kernels of one import those of the other.
EXAMPLE_SOURCES = {
    "example/kernels.py": """
from streamfit.dependency.kernels.gain import apply_gain
from streamfit.runtime.state import MAX_READING, ModelState, write_result

class ExampleState(ModelState, schema_name="example"):
    def step(self, row, weight, out):
        write_result(out, 0, (apply_gain(row[0]), MAX_READING, 0.0, 0))
""",
    "dependency/kernels/gain.py": """
from streamfit.runtime.jit import kernel

@kernel
def apply_gain(value):
    return 2.0 * value
""",
}
PROGRAM = """
{setup}
from streamfit.example.kernels import ExampleState
from streamfit.runtime.drivers import run_sample
from streamfit.runtime.numba_internals import notify_on_compile

passes = []
with notify_on_compile(lambda: passes.append(1)):
    outcome = run_sample(ExampleState(), "step", {{"a": 1.0}}, ("a",), None)
print(*outcome[:2], "compiled" if passes else "loaded")
"""
COMPILED, LOADED = "2.0 1e+100 compiled", "2.0 1e+100 loaded"

# The host as llvmlite reports it, with another name and without the features that match a pattern.
CPU_SETUP = """
import re
from llvmlite import binding
features = binding.get_host_cpu_features()
features.update({{name: False for name in features if re.match({pattern!r}, name)}})
binding.get_host_cpu_features, binding.get_host_cpu_name = lambda: features, lambda: {name!r}
"""
BASELINE = list_supported_baselines()[0]
needs_level_3 = pytest.mark.skipif(BASELINE.cpu_name != "x86-64-v3", reason="needs x86-64-v3")


def run_example(package_directory, setup="", **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | variables
    command = [sys.executable, "-W", "error", "-c", PROGRAM.format(setup=setup)]
    output = subprocess.check_output(
        command, cwd=package_directory.parent, env=environment, text=True
    )
    return output.strip()


def replace_text(path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def list_cached_files(package_directory):
    return sorted(package_directory.glob("__pycache__/*.bin"))


def block_cache_directories(package_directory):
    """Return the variables under which no cache directory can be created, even by a superuser."""
    (package_directory / "__pycache__").touch()
    (home := package_directory.parent / "home").touch()
    return {"HOME": str(home), "XDG_CACHE_HOME": str(home)}


def copy_package(source, parent_directory, *ignored_names):
    """Copy a package, with new file times as after an install."""
    directory = parent_directory / "streamfit"
    ignore = shutil.ignore_patterns("__pycache__", *ignored_names)
    return shutil.copytree(source, directory, ignore=ignore, copy_function=shutil.copy)


def create_example_package(parent_directory):
    directory = copy_package(Path(streamfit.__file__).parent, parent_directory, "precompiled")
    for name, text in EXAMPLE_SOURCES.items():
        (directory / name).parent.mkdir(parents=True)
        (directory / name).write_text(text)
    return directory


@pytest.fixture
def package_directory(tmp_path):
    """A copy of the package with the example features, and with nothing compiled."""
    return create_example_package(tmp_path)


@pytest.fixture(scope="module")
def built_directory(tmp_path_factory):
    directory = create_example_package(tmp_path_factory.mktemp("built"))
    run_example(directory, NUMBA_CPU_NAME=BASELINE.cpu_name, NUMBA_CPU_FEATURES=BASELINE.features)
    (directory / "precompiled").mkdir()
    for path in list_cached_files(directory):
        path.move_into(directory / "precompiled")
    return directory


@pytest.fixture
def installed_directory(built_directory, tmp_path):
    """A copy of the package with the example's machine code in it, as in a wheel."""
    return copy_package(built_directory, tmp_path)


def test_shipped_code_loads_without_a_writable_directory(installed_directory):
    variables = block_cache_directories(installed_directory)
    assert run_example(installed_directory, **variables) == LOADED


@needs_level_3
def test_shipped_code_loads_on_another_cpu_with_the_baseline_features(installed_directory):
    setup = CPU_SETUP.format(name="haswell", pattern="avx512|sha|sse4a|adx")
    assert run_example(installed_directory, setup) == LOADED


@needs_level_3
@pytest.mark.parametrize(
    "options",
    [
        {"setup": CPU_SETUP.format(name="ivybridge", pattern="avx.|fma|bmi")},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_ENABLE_AVX": "0"},
    ],
    ids=["host", "name", "feature"],
)
def test_shipped_code_is_not_loaded_without_a_baseline_feature(installed_directory, options):
    assert run_example(installed_directory, **options) == COMPILED


@pytest.mark.parametrize(
    "setup",
    [
        "import numba; numba.__version__ += '1'",
        "import numba, llvmlite; llvmlite.__version__ += '1'",
        "import sys, numba; sys.implementation.cache_tag = 'cpython-399'",
        "import importlib.machinery as m; m.EXTENSION_SUFFIXES.insert(0, '.cpython-315t.so')",
        "import os; os.environ['NUMBA_BOUNDSCHECK'] = '1'",
    ],
    ids=["numba", "llvmlite", "python", "python-abi", "setting"],
)
def test_shipped_code_is_not_loaded_by_another_toolchain(installed_directory, setup):
    assert run_example(installed_directory, setup) == COMPILED


def test_code_is_not_loaded_after_an_edit_to_its_kernels_or_a_shared_layer(installed_directory):
    replace_text(installed_directory / "dependency/kernels/gain.py", "2.0 *", "30.0 *")
    assert run_example(installed_directory) == "30.0 1e+100 compiled"
    replace_text(installed_directory / "example/kernels.py", "row[0]", "-row[0]")
    assert run_example(installed_directory) == "-30.0 1e+100 compiled"
    replace_text(installed_directory / "runtime/state.py", "READING = 1e100", "READING = 1e99")
    assert run_example(installed_directory) == "-30.0 1e+99 compiled"


def test_rocket_fft_version_affects_only_the_features_that_import_it(installed_directory):
    setup = "from importlib import metadata; metadata.version = lambda name: '99'"
    assert run_example(installed_directory, setup) == LOADED
    # The example does not import this module, as AdaptiveFilter does not import the FFT.
    (installed_directory / "dependency/kernels/fft.py").write_text("\nimport rocket_fft\n")
    assert run_example(installed_directory) == COMPILED
    assert run_example(installed_directory, setup) == COMPILED


def test_cached_code_is_not_loaded_on_another_cpu(package_directory):
    assert run_example(package_directory) == COMPILED
    assert run_example(package_directory, CPU_SETUP.format(name="generic", pattern="$")) == COMPILED


def test_concurrent_processes_fill_a_cache_that_survives_an_unrelated_edit(package_directory):
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(run_example, [package_directory] * 2)) <= {COMPILED, LOADED}
    (package_directory / "despiking" / "kernels" / "added.py").write_text("GAIN = 1\n")
    assert run_example(package_directory) == LOADED
    # One file for the step, and one for the sample driver.
    assert len(list_cached_files(package_directory)) == 2


def test_kernels_run_without_a_writable_cache_directory(package_directory):
    assert run_example(package_directory, **block_cache_directories(package_directory)) == COMPILED
    assert not list(package_directory.parent.rglob("*.bin"))


def test_read_only_install_caches_in_the_home_directory(package_directory, tmp_path):
    (package_directory / "__pycache__").touch()
    variables = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    assert [run_example(package_directory, **variables) for _ in range(2)] == [COMPILED, LOADED]


def test_damaged_files_are_recompiled_and_cached(installed_directory):
    truncated_path, overwritten_path = installed_directory.glob("precompiled/*")
    truncated_path.write_bytes(b"")
    content = bytearray(overwritten_path.read_bytes())
    content[len(content) // 2] ^= 1
    overwritten_path.write_bytes(content)
    assert [run_example(installed_directory) for _ in range(2)] == [COMPILED, LOADED]
    assert len(list_cached_files(installed_directory)) == 2


def test_kernels_run_if_cache_files_cannot_be_read_or_replaced(package_directory, tmp_path):
    cache_directory = tmp_path / "cache"
    run_example(package_directory, NUMBA_CACHE_DIR=str(cache_directory))
    for path in list(cache_directory.rglob("*.bin")):
        path.unlink()
        path.mkdir()
    assert run_example(package_directory, NUMBA_CACHE_DIR=str(cache_directory)) == COMPILED
    assert not list(cache_directory.rglob("*.tmp"))
