"""The values of `--model` come from the registry."""

import json
import subprocess
import sys

import pytest

from tests.cli.support import ENVIRONMENT, generate_linear_table, invoke_cli, write_table

# The options are built when the command line is imported, so this runs in a new process.
PROGRAM_WITH_NEW_REGRESSOR = """
import streamfit
from streamfit import registry

class NewRegressor(streamfit.RobustRLS):
    pass

registry.MODELS.append(registry.ModelEntry("__main__:NewRegressor", ("fit",), "new"))
from streamfit.cli import main
main()
"""


def run_with_new_regressor(*arguments):
    command = [sys.executable, "-c", PROGRAM_WITH_NEW_REGRESSOR, *map(str, arguments)]
    process = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


def test_regressor_added_to_registry_is_listed_run_and_resumed_by_fit(tmp_path):
    path = write_table(generate_linear_table(), tmp_path / "input.csv")
    assert "|new]" in run_with_new_regressor("fit", "--help").stdout
    arguments = "fit", path, "--json", "--state", tmp_path / "state"
    for options in ["--target", "y", "--model", "new"], []:
        summary = json.loads(run_with_new_regressor(*arguments, *options).stderr)
        assert summary["model"] == "NewRegressor"
        assert summary["weights"] == pytest.approx({"a": 2, "b": -1}, abs=0.02)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("fit", "[rls|nmca|lts-lasso|nlms"),
        ("cancel", "[nlms|rls|nmca"),
        ("identify", "[arx|rls|nmca|lts-lasso|oe|armax|bj"),
    ],
)
def test_help_lists_registered_regressors_with_default_first(command, expected):
    assert f"--model {expected}" in invoke_cli(command, "--help").stdout


def test_regressor_not_registered_for_command_is_rejected():
    result = invoke_cli("identify", "-", "--target", "y", "--model", "nlms")
    assert result.exit_code == 2
    assert "'nlms' is not one of" in result.stderr
