"""The build backend: hatchling, with a hook that compiles the kernels into the wheel."""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import hatchling.build
from hatchling.build import *  # noqa: F403  The other hooks of PEP 517 and PEP 660.
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def get_requires_for_build_wheel(config_settings=None):
    """Add the runtime dependencies. hatchling's option would add them to editable builds too."""
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return hatchling.build.get_requires_for_build_wheel(config_settings) + project["dependencies"]


class KernelBuildHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            return
        self._directory = tempfile.TemporaryDirectory()
        # A setting such as NUMBA_DISABLE_JIT would give a wheel without usable code.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        search_path = filter(None, [self.root, os.environ.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(search_path)
        command = [sys.executable, "-B", "-m", "streamfit.wheel_build", self._directory.name]
        subprocess.run(command, env=environment, check=True)
        build_data["force_include"][self._directory.name] = "streamfit/precompiled"
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        if version != "editable":
            self._directory.cleanup()
