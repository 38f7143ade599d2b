"""Resuming a run with `--state`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import streamfit
from streamfit import checkpoint
from tests.cli.support import (
    generate_linear_table,
    get_error_line,
    invoke_cli,
    parse_csv,
    run_command,
    write_table,
)

LINES = generate_linear_table().to_csv(index=False).splitlines(keepends=True)
# NAME.ckpt is release 0.1.0's `--state` after 300 rows. NAME.csv is its output for the next 30.
V1_DIRECTORY = Path(__file__).resolve().parents[1] / "regression_data/checkpoints/v1/state"


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "--target", "y", "--memory", 80],
        ["fit", "--target", "y", "--by", "key"],
        ["despike", "--columns", "y,a", "--delay", 0],
        ["cancel", "--target", "y", "--taps", 3],
        ["identify", "--target", "y", "--nb", "1,2"],
    ],
)
@pytest.mark.parametrize("repeats_options", [True, False])
def test_resumed_run_equals_uninterrupted_run(tmp_path, arguments, repeats_options):
    data, state = (
        generate_linear_table().assign(key=["p", "q"] * 150),
        ["--state", tmp_path / "state"],
    )
    uninterrupted = invoke_cli(*arguments, write_table(data, tmp_path / "whole.csv")).stdout
    first = invoke_cli(*arguments, write_table(data[:130], tmp_path / "1.csv"), *state).stdout
    resume_arguments = arguments if repeats_options else arguments[:1]
    second = invoke_cli(
        *resume_arguments, write_table(data[130:], tmp_path / "2.csv"), *state
    ).stdout
    assert first + second.partition("\n")[2] == uninterrupted


def test_resumed_despiker_with_delay_outputs_each_row_once(tmp_path):
    data, options = generate_linear_table()[["y"]], ["--delay", 3, "--state", tmp_path / "state"]
    uninterrupted, _ = run_command(
        "despike", write_table(data, tmp_path / "whole.csv"), "--delay", 3
    )
    first, _ = run_command("despike", write_table(data[:130], tmp_path / "1.csv"), *options)
    second, _ = run_command("despike", write_table(data[130:], tmp_path / "2.csv"), *options)
    assert (len(first), second.cleaned.tolist()) == (130, uninterrupted.cleaned[130:].tolist())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--memory", 50], "--memory 50 contradicts"),
        (["fit", "--model", "nmca"], "--model rls"),
        (["fit", "--features", "a"], "--features a,b"),
        (["fit", "--target", "id"], "--target y"),
        (["fit", "--by", "id"], "no --by"),
        (["despike"], "holds a RobustRLS"),
        (["cancel"], "holds a RobustRLS"),
    ],
)
def test_options_that_contradict_state_are_rejected(tmp_path, arguments, message):
    state, path = (
        tmp_path / "state",
        write_table(generate_linear_table().assign(id=1), tmp_path / "a.csv"),
    )
    run_command("fit", path, "--target", "y", "--ignore", "id", "--state", state)
    before = state.read_bytes()
    assert message in get_error_line(*arguments, path, "--state", state)
    assert state.read_bytes() == before


def test_model_saved_from_python_is_resumed(tmp_path):
    data, model, state = generate_linear_table(), streamfit.RobustRLS(), tmp_path / "state"
    model.learn_many(data[["a", "b"]], data.y)
    streamfit.save(model, state)
    path = write_table(data, tmp_path / "a.csv")
    assert "contradicts" in get_error_line("fit", path, "--target", "a", "--state", state)
    output, _ = run_command("fit", path, "--target", "y", "--state", state)
    assert output.error.tolist() == model.process(data[["a", "b"]], data.y).error.tolist()


def test_state_file_that_is_not_checkpoint_is_preserved(tmp_path):
    state, path = (
        write_table("my notes", tmp_path / "notes"),
        write_table(generate_linear_table(), tmp_path / "a.csv"),
    )
    assert "notes" in get_error_line("fit", path, "--target", "y", "--state", state)
    assert state.read_text() == "my notes"


def test_malformed_row_saves_state_of_preceding_rows(tmp_path):
    path = write_table("".join([*LINES[:51], "1,oops,3\n", *LINES[51:]]), tmp_path / "a.csv")
    assert "--start-row 51" in get_error_line(
        "fit", path, "--target", "y", "--state", tmp_path / "state"
    )
    assert streamfit.load(tmp_path / "state").n_seen == 50


@pytest.mark.parametrize(
    ("name", "command", "input_columns"),
    [
        ("fit", "fit", ["a", "b", "y"]),
        ("fit-by", "fit", ["a", "b", "y", "key"]),
        ("despike", "despike", ["when", "level"]),
        ("identify", "identify", ["u", "y"]),
        ("cancel", "cancel", ["far", "mic"]),
        ("calibrate", "calibrate", ["z", "x", "y"]),
    ],
)
def test_format_1_state_resumes_with_output_of_its_release(tmp_path, name, command, input_columns):
    original = V1_DIRECTORY / f"{name}.ckpt"
    state = shutil.copy(original, tmp_path / "state")
    expected = pd.read_csv(V1_DIRECTORY / f"{name}.csv", dtype={"key": str})
    path = write_table(expected[input_columns], tmp_path / "input.csv")
    result = invoke_cli(command, path, "--state", state)
    assert result.exit_code == 0, result.stderr
    output = parse_csv(result.stdout, dtype={"key": str})
    if command == "despike":
        # A replacement is now within the range of the recent readings, which rise by 0.25 a row.
        is_replaced = expected.outlier == 1
        assert (output.cleaned - expected.cleaned)[is_replaced].abs().max() < 0.5
        expected.loc[is_replaced, "cleaned"] = output.cleaned[is_replaced]
    # The first row depends on the saved fit alone. Later ones follow this release's update rules.
    pd.testing.assert_frame_equal(output[:1], expected[:1], rtol=1e-7, atol=1e-9)
    pd.testing.assert_frame_equal(output, expected, rtol=0, atol=1e-3)
    note, original_note = checkpoint.read_note(state), checkpoint.read_note(original)
    assert (note["command"], note["columns"]) == (command, original_note["columns"])
    assert note["memo"].keys() == original_note["memo"].keys()
