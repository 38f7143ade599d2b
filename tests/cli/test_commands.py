"""Each command's output equals the library's result, and invalid options are rejected."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import streamfit
from streamfit.cli.io import source
from tests.cli.support import (
    ENVIRONMENT,
    generate_ellipsoid_table,
    generate_linear_table,
    generate_plant_table,
    get_error_line,
    invoke_cli,
    parse_csv,
    run_command,
    start_process,
    write_table,
)


@pytest.fixture
def log_path(tmp_path):
    return write_table(generate_linear_table(), tmp_path / "log.csv")


def test_help_does_not_import_numba_pyarrow_matplotlib_or_river():
    script = (
        "import sys; from streamfit.cli import main\n"
        "for name in [None, *main.commands]:\n"
        "    main([name, '--help'] if name else ['--help'], standalone_mode=False)\n"
        "assert not {'numba', 'pyarrow', 'matplotlib', 'river'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        ([], lambda: streamfit.RobustRLS()),
        (["--model", "RobustRLS", "--memory", 50], lambda: streamfit.RobustRLS(memory=50)),
        (["--model", "nlms"], lambda: streamfit.RobustNLMS()),
        (["--model", "nmca", "--noise", "0,1,2"], lambda: streamfit.NMCARegressor(noise=[0, 1, 2])),
        (["--model", "lts-lasso", "--window-size", 99], lambda: streamfit.LTSLasso(window_size=99)),
    ],
)
def test_fit_output_equals_library_result(log_path, arguments, model, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    data, model = generate_linear_table(), model()
    expected = model.process(data[["a", "b"]], data.y)
    output, summary = run_command("fit", log_path, "--target", "y", *arguments)
    assert list(output) == ["a", "b", "y", "prediction", "error", "outlier"]
    for name in "prediction", "error", "outlier":
        assert_array_equal(output[name], getattr(expected, name))
    assert summary["weights"] == model.weights
    assert (summary["rows"], summary["outliers"]) == (300, expected.outlier.sum())
    median = np.median(np.abs(expected.error))
    assert summary["median_absolute_error"] == pytest.approx(median, rel=0.03)


def test_summary_goes_to_stderr_and_rows_to_output_file(log_path, tmp_path):
    result = invoke_cli("fit", log_path, "--target", "y", "--output", tmp_path / "out.csv")
    assert result.stdout == ""
    assert ["rows", "300"] in [line.split() for line in result.stderr.splitlines()]
    quiet_result = invoke_cli("fit", log_path, "--target", "y", "--quiet")
    assert (quiet_result.stdout, quiet_result.stderr) == ((tmp_path / "out.csv").read_text(), "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--target"),
        (["--target", "yy"], "Did you mean 'y'"),
        (["--target", "y", "--features", "a,pressure"], "'pressure'"),
        (["--target", "y", "--features", "a,y"], "twice"),
        (["--target", "y", "--ignore", "a,b"], "no numeric column"),
        (["--target", "y", "--window-size", 50], "--window-size does not apply"),
        (["--target", "y", "--memory", -3], "memory"),
        (["--target", "y", "--model", "forest"], "--model"),
        (["--target", "y", "--encoding", "klingon"], "--encoding"),
        (["--target", "y", "--plot", "figure.doc"], ".png"),
        (["--target", "y", "--output", "no/such/directory.csv"], "cannot be written"),
    ],
)
def test_invalid_option_is_named_in_one_error_line(log_path, arguments, message):
    assert message in get_error_line("fit", log_path, *arguments)


def test_missing_input_file_is_named_in_error(tmp_path):
    assert "absent.csv: No such file" in get_error_line("despike", tmp_path / "absent.csv")


@pytest.mark.parametrize("option", ["--output", "--state", "--plot"])
def test_output_path_linked_to_input_is_rejected(log_path, option):
    original_bytes, link = log_path.read_bytes(), log_path.with_name("link.png")
    os.link(log_path, link)
    assert "input file" in get_error_line("fit", log_path, "--target", "y", option, link)
    assert log_path.read_bytes() == original_bytes


def test_redirection_to_input_file_is_rejected(log_path):
    original_bytes = log_path.read_bytes()
    with log_path.open() as read_handle, log_path.open("a") as append_handle:
        for process in (
            start_process("despike", "-", "--output", log_path, stdin=read_handle),
            start_process("despike", log_path, stdout=append_handle),
        ):
            assert "input file" in process.communicate()[1]
    assert log_path.read_bytes() == original_bytes


def test_rejected_run_preserves_existing_output(log_path, tmp_path):
    existing_output = write_table("results", tmp_path / "out.csv")
    get_error_line("fit", log_path, "--target", "nothing", "--output", existing_output)
    assert "same file" in get_error_line(
        "fit", log_path, "--target", "y", "-o", existing_output, "--state", existing_output
    )
    assert existing_output.read_text() == "results"


@pytest.mark.parametrize(
    ("earlier_runs", "target"),
    [
        ([["despike", "--columns", "y"]], "y"),
        ([["despike", "--columns", "y"]], "cleaned"),
        ([["despike"]], "y"),
        ([["despike"]], "cleaned_y"),
        ([["fit", "--target", "y"]] * 2, "y"),
        ([["cancel", "--target", "y"], ["despike", "--columns", "y"]], "y"),
        ([["calibrate", "--shape", "sphere", "--tolerance", 10]], "y"),
    ],
)
def test_copies_of_target_from_earlier_runs_are_not_features(log_path, earlier_runs, target):
    for arguments in earlier_runs:
        write_table(invoke_cli(*arguments, log_path).stdout, log_path)
    assert run_command("fit", log_path, "--target", target)[1]["features"] == ["a", "b"]


def test_numeric_time_column_is_not_plant_input_by_default(tmp_path):
    path = write_table(generate_plant_table().assign(**{"Time (s)": range(600)}), tmp_path / "a")
    assert run_command("identify", path, "--target", "y")[1]["inputs"] == ["u"]


def test_summary_covers_skipped_rows_and_names_mostly_empty_column(tmp_path):
    data = generate_linear_table()
    path = write_table(data.assign(b=data.b.where(data.index % 3 == 0)), tmp_path / "a.csv")
    output, summary = run_command("fit", path, "--target", "y")
    assert summary["median_absolute_error"] == pytest.approx(output.error.abs().median(), rel=0.02)
    assert summary["mostly_empty"] == ["b"]


@pytest.mark.parametrize("column_count", [1100, 16_000])
def test_too_many_features_are_rejected_before_output_is_written(tmp_path, column_count):
    path = write_table(pd.DataFrame(np.ones((3, column_count))).add_prefix("x"), tmp_path / "a.csv")
    result = invoke_cli("fit", path, "--target", "x0")
    assert (result.stdout, "at most 1,024" in result.stderr) == ("", True)


def test_fit_by_key_equals_separate_models(tmp_path):
    data = generate_linear_table(600).assign(sensor=["007", "7", "north"] * 200)
    data.loc[data.sensor == "7", "y"] *= -1
    output, summary = run_command(
        "fit", write_table(data, tmp_path / "a.csv"), "--target", "y", "--by", "sensor"
    )
    for key, rows in data.groupby("sensor"):
        model = streamfit.RobustRLS()
        expected = model.process(rows[["a", "b"]], rows.y)
        assert_array_equal(output.prediction[rows.index], expected.prediction)
        assert summary["models"][key]["weights"] == model.weights


def test_identify_and_despike_by_key_equal_separate_models(tmp_path):
    data = generate_plant_table()
    path = write_table(
        pd.concat([data.assign(unit=1), data.assign(unit=2)]).sort_index(), tmp_path / "a"
    )
    output, _ = run_command("identify", path, "--target", "y", "--by", "unit")
    expected = streamfit.ARX().process(data.u, data.y).prediction
    assert_array_equal(output.prediction[output.unit == 2], expected)
    output, _ = run_command("despike", path, "--columns", "y", "--by", "unit", "--delay", 0)
    assert_array_equal(output.cleaned[output.unit == 2], streamfit.Despiker().process(data.y).value)


@pytest.mark.parametrize("delay", [0, 3, 400])
def test_despike_with_delay_aligns_output_with_input_rows(log_path, delay, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 500)
    despiker, data = streamfit.Despiker(delay=delay), generate_linear_table()
    expected = np.r_[despiker.process(data).value, despiker.flush().value][delay:]
    output, _ = run_command("despike", log_path, "--delay", delay)
    assert_array_equal(output[["cleaned_a", "cleaned_b", "cleaned_y"]], expected)
    assert_array_equal(output[list(data)], data)


@pytest.mark.parametrize(
    ("pattern", "arguments"),
    [
        ("%Y-%m-%d %H:%M:%S", []),
        ("%Y-%m-%dT%H:%M:%S+01:00", []),
        ("%d/%m/%Y %H.%M.%S", ["--time-format", "%d/%m/%Y %H.%M.%S"]),
    ],
)
def test_despike_with_irregular_timestamps_equals_library_result(tmp_path, pattern, arguments):
    seconds = np.cumsum(np.where(np.arange(200) % 40 == 39, 60, 1))
    ramp = seconds + np.random.default_rng(0).normal(0, 0.1, 200)
    ramp[100] = np.nan
    times = pd.to_datetime(seconds, unit="s", origin="2024-03-01").strftime(pattern)
    path = write_table(pd.DataFrame({"when": times, "level": ramp}), tmp_path / "a.csv")
    output, _ = run_command("despike", path, "--time", "when", "--delay", 0, *arguments)
    assert_allclose(output.cleaned, streamfit.Despiker().process(ramp, seconds).value)
    if arguments:
        assert "--time-format" in get_error_line("despike", path, "--time", "when")


def test_identify_summary_has_plant_coefficients(tmp_path):
    path = write_table(generate_plant_table(), tmp_path / "plant.csv")
    _, summary = run_command("identify", path, "--target", "y")
    assert_allclose(summary["A"], [1, -1.5, 0.7], atol=0.01)
    assert_allclose(summary["B"], [0, 1, 0.5], atol=0.01)
    assert summary["stable"]
    _, summary = run_command("identify", path, "--target", "y", "--degree", 2, "--na", 1, "--nb", 1)
    assert (summary["model"], len(summary["weights"])) == ("NARX", 5)
    _, summary = run_command("identify", path, "--target", "y", "--inputs", "")
    assert list(summary["weights"]) == ["y[k-1]", "y[k-2]"]


def test_calibrate_corrects_every_row_of_file(tmp_path):
    output, summary = run_command(
        "calibrate", write_table(generate_ellipsoid_table(), tmp_path / "a.csv"), "--field", 48
    )
    assert_allclose(summary["center"], [30, -40, 10], atol=0.2)
    assert_allclose(np.linalg.norm(output.filter(like="calibrated_"), axis=1), 48, atol=1)


def test_calibrate_scores_first_rows_of_file_with_final_model(tmp_path):
    points = generate_ellipsoid_table()
    points.iloc[2], points.iloc[4, 0] = 500.0, np.nan
    output, summary = run_command("calibrate", write_table(points, tmp_path / "a.csv"))
    assert (np.flatnonzero(output.outlier).tolist(), summary["skipped"]) == ([2], 1)
    assert output.iloc[4].filter(regex="calibrated|error").isna().all()


def test_calibrate_corrects_pipe_rows_after_first_calibration():
    output = parse_csv(
        start_process("calibrate", "-", "--field", 48).communicate(
            generate_ellipsoid_table().to_csv()
        )[0]
    )
    lengths = np.linalg.norm(output.filter(like="calibrated_"), axis=1)
    assert np.isnan(lengths[:50]).all()
    assert_allclose(lengths[300:], 48, atol=1)


def test_calibrate_fails_on_planar_points_or_four_columns(tmp_path):
    path = write_table(generate_ellipsoid_table().assign(y=1.0), tmp_path / "a.csv")
    assert "no calibration: flat" in get_error_line("calibrate", path, "--quiet")
    assert "--columns" in get_error_line(
        "calibrate", write_table(generate_ellipsoid_table().assign(t=1.0), path)
    )


@pytest.fixture
def echo_signals():
    far = np.random.default_rng(0).normal(0, 0.1, 40_000)
    return far, np.convolve(far, [0, 0.5, -0.3, 0.1])[: len(far)]


def test_cancel_on_table_equals_library_result(tmp_path, echo_signals):
    path = write_table(
        pd.DataFrame({"far": echo_signals[0], "mic": echo_signals[1]})[:2000], tmp_path / "a.csv"
    )
    output, summary = run_command("cancel", path, "--target", "mic", "--taps", 4)
    expected = streamfit.AdaptiveFilter(4).process(output.far, output.mic)
    assert_array_equal(output.cleaned, expected.error)
    assert_allclose(summary["weights"], [0, 0.5, -0.3, 0.1], atol=1e-3)


def test_cancel_with_several_references_uses_the_default_learner(tmp_path, echo_signals):
    far, mic = (values[:2000] for values in echo_signals)
    path = write_table(pd.DataFrame({"a": far, "b": far[::-1], "mic": mic}), tmp_path / "a.csv")
    output, _ = run_command("cancel", path, "--target", "mic", "--taps", 4)
    expected = streamfit.AdaptiveFilter(4).process(output[["a", "b"]], output.mic)
    assert_array_equal(output.cleaned, expected.error)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_cancel_on_two_wav_files_equals_two_channels(tmp_path, echo_signals, subtype):
    far, mic, both, first, second = (tmp_path / f"{name}.wav" for name in "fmb12")
    for path, samples in (
        (far, echo_signals[0]),
        (mic, echo_signals[1]),
        (both, np.c_[echo_signals[1], echo_signals[0]]),
    ):
        soundfile.write(path, samples, 8000, subtype)
    assert invoke_cli("cancel", mic, "--reference", far, "--taps", 8, "-o", first).exit_code == 0
    assert invoke_cli("cancel", both, "--taps", 8, "-o", second).exit_code == 0
    cleaned, rate = soundfile.read(first)
    assert (rate, len(cleaned), soundfile.info(first).subtype) == (8000, 40_000, subtype)
    assert cleaned[-5000:].std() < 0.01 * echo_signals[1].std()
    assert_array_equal(soundfile.read(second)[0], cleaned)


def test_cancel_rejects_invalid_wav_inputs(tmp_path, echo_signals):
    far, mic, output_path = (tmp_path / f"{name}.wav" for name in "fmo")
    soundfile.write(far, echo_signals[0], 16_000)
    soundfile.write(mic, echo_signals[1], 8000)
    assert "16000 Hz" in get_error_line("cancel", mic, "--reference", far, "-o", output_path)
    assert "input file" in get_error_line("cancel", mic, "--reference", far, "-o", far)
    assert "--output" in get_error_line("cancel", mic, "--reference", far)
    assert "--reference" in get_error_line("cancel", mic, "-o", output_path)
    assert "cannot be read" in get_error_line(
        "cancel", write_table("message", far), "-o", output_path
    )


@pytest.mark.parametrize(
    ("data", "arguments"),
    [
        (generate_linear_table, ["fit", "--target", "y"]),
        (
            lambda: generate_linear_table().assign(k=[1, 2] * 150),
            ["fit", "--target", "y", "--by", "k"],
        ),
        (generate_linear_table, ["despike", "--delay", 2]),
        (generate_plant_table, ["cancel", "--target", "y"]),
        (generate_plant_table, ["identify", "--target", "y"]),
        (generate_ellipsoid_table, ["calibrate"]),
    ],
)
def test_plot_option_saves_figure_and_preserves_output(tmp_path, data, arguments):
    path, figure = write_table(data(), tmp_path / "a.csv"), tmp_path / "run.svg"
    assert (
        invoke_cli(*arguments, path, "--plot", figure).stdout == invoke_cli(*arguments, path).stdout
    )
    assert figure.read_text().count('id="line2d_') > 5
