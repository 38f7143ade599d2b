"""Only the minor release of numba whose private interfaces were tested is accepted."""

import runpy
import tomllib
from pathlib import Path

import numba
import pytest

from streamfit import runtime

MAJOR, MINOR = map(int, runtime.SUPPORTED_NUMBA_RELEASE.split("."))


@pytest.mark.parametrize(
    "version", [f"{MAJOR}.{MINOR - 1}.9", f"{MAJOR}.{MINOR + 1}.0rc1", f"{MAJOR}.{MINOR}0.0"]
)
def test_unsupported_numba_raises_with_both_versions(version, monkeypatch):
    monkeypatch.setattr(numba, "__version__", version)
    with pytest.raises(ImportError, match=f"needs numba {MAJOR}.{MINOR}, but {version} is"):
        runpy.run_path(runtime.__file__)


def test_declared_dependency_has_the_same_bounds():
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert f"numba>={MAJOR}.{MINOR},<{MAJOR}.{MINOR + 1}" in pyproject["project"]["dependencies"]
