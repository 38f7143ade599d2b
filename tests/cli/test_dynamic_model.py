"""`streamfit fit --model dynamic`."""

import numpy as np
import pandas as pd

from streamfit import DynamicRegressor, RobustRLS
from tests.cli.support import generate_linear_table, get_error_line, run_command, write_table


def test_resumed_run_with_horizon_and_memory_matches_the_library(tmp_path):
    table, outputs = generate_linear_table(), []
    options = "--target", "y", "--model", "dynamic", "--horizon", 3, "--memory", 100
    for name, rows in ("first", table[:120]), ("second", table[120:]):
        path = write_table(rows, tmp_path / f"{name}.csv")
        output, summary = run_command("fit", path, *options, "--state", tmp_path / "state")
        outputs.append(output)
    expected = DynamicRegressor(3, RobustRLS(memory=100)).process(table[["a", "b"]], table.y)
    np.testing.assert_allclose(pd.concat(outputs).prediction, expected.prediction, atol=1e-4)
    assert summary["model"] == "DynamicRegressor"
    assert "horizon" in get_error_line("fit", path, "--horizon", 2, "--state", tmp_path / "state")


def test_table_with_only_a_target_is_forecast_from_its_past(tmp_path):
    table = pd.DataFrame({"y": np.sin(np.arange(300) / 5).round(6)})
    path = write_table(table, tmp_path / "input.csv")
    output, _ = run_command("fit", path, "--target", "y", "--model", "dynamic")
    assert output.error[100:].abs().max() < 1e-3


def test_option_of_another_model_is_rejected_by_name(tmp_path):
    arguments = "fit", write_table(generate_linear_table(), tmp_path / "input.csv"), "--target", "y"
    assert "--horizon does not apply to --model rls" in get_error_line(*arguments, "--horizon", 2)
    line = get_error_line(*arguments, "--model", "dynamic", "--n-basis", 5)
    assert "--n-basis does not apply to --model dynamic" in line
