import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamfit
from streamfit.cli.io import source
from tests.cli.support import get_error_line, invoke_cli, run_command, write_table
from tests.scenarios.plants import A, B, add_spikes, simulate_arx
from tests.scenarios.polynomial_plants import simulate_step_test


def create_log(delay=1, row_count=900):
    u, y = simulate_arx(row_count, b=np.append(np.zeros(delay - 1), B), noise=0.0)
    y = add_spikes(y + np.random.default_rng(1).normal(0, 0.1, row_count), 0.03)[0]
    return pd.DataFrame({"u": u, "y": y}).round(4)


@pytest.mark.parametrize(
    ("options", "name", "denominator"),
    [(["oe"], "OE", "F"), (["armax", "--nc", 2], "ARMAX", "A"), (["bj"], "BoxJenkins", "F")],
)
def test_summary_has_the_structure_and_a_held_out_validation(tmp_path, options, name, denominator):
    path = write_table(create_log(), tmp_path / "a.csv")
    _, summary = run_command("identify", path, "--target", "y", "--model", *options)
    assert (summary["model"], summary["status"]) == (name, "identified")
    assert_allclose(summary[denominator], A, atol=0.01)
    assert summary["validation"]["held_out_samples"] == 300
    assert summary["validation"]["fit"] == pytest.approx(97.7, abs=0.5)


def test_auto_orders_selects_those_that_are_not_given(tmp_path):
    arguments = "identify", write_table(create_log(25), tmp_path / "a.csv"), "--target", "y"
    _, summary = run_command(*arguments, "--model", "oe", "--auto-orders")
    assert (summary["nf"], summary["nb"], summary["nk"]) == (2, 2, 25)
    assert run_command(*arguments, "--auto-orders", "--na", 3)[1]["na"] == 3


@pytest.mark.parametrize("block_bytes", [300, 2**20])
def test_gaps_in_the_time_column_become_missing_samples(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    log = create_log().assign(t=pd.date_range("2026-01-01", periods=900, freq="2s"))
    is_kept = ~np.isin(log.index, [100, 300, 301, 302])
    path = write_table(log[is_kept], tmp_path / "a.csv")
    output, summary = run_command("identify", path, "--target", "y", "--time", "t", "--model", "oe")
    expected = streamfit.OE().process(log.u.where(is_kept), log.y.where(is_kept))
    assert_allclose(output.prediction, expected.prediction[is_kept], atol=1e-9)
    assert list(summary["sampling"].values()) == [2.0, 2, 4, 0]
    assert summary["continuous_poles"][0][0] == pytest.approx(np.log(0.7) / 4, rel=0.02)


def test_time_column_among_the_inputs_is_named(tmp_path):
    path = write_table(create_log().assign(t=np.arange(900)), tmp_path / "a.csv")
    assert "'t' rises on every row" in invoke_cli("identify", path, "--target", "y").stderr


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (create_log()[:20], [], "too few samples"),
        (create_log().assign(u=1.0), [], "the input 'u' is constant"),
        (create_log().assign(u=create_log().u[::-1].to_numpy()), [], "not identifiable"),
        (
            create_log().assign(t=np.random.default_rng(0).exponential(size=900).cumsum()),
            ["--time", "t"],
            "the sample rate is irregular",
        ),
    ],
)
def test_undetermined_model_fails_with_the_cause_and_no_numbers(tmp_path, log, options, message):
    result = invoke_cli("identify", write_table(log, tmp_path / "a.csv"), "--target", "y", *options)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
    assert "gain" not in result.stderr


def test_state_resumes_an_output_error_model_from_a_run_with_too_few_samples(tmp_path):
    log, options = create_log(), ("--target", "y", "--state", tmp_path / "a.ckpt")
    run_command("identify", write_table(log[:20], tmp_path / "a.csv"), *options, "--model", "oe")
    arguments = "identify", write_table(log[20:], tmp_path / "b.csv"), *options
    assert "contradicts" in get_error_line(*arguments, "--model", "bj")
    expected = streamfit.OE().process(log.u, log.y).outlier[20:]
    assert_array_equal(run_command(*arguments)[0].outlier, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--nf", 2], "--nf needs"), (["--model", "oe", "--na", 2], "--na does not apply")],
)
def test_order_of_another_structure_is_refused(tmp_path, options, message):
    path = write_table(create_log(), tmp_path / "a.csv")
    assert message in get_error_line("identify", path, "--target", "y", *options)


@pytest.mark.parametrize(("structure", "is_biased"), [("arx", True), ("oe", False)])
def test_notes_name_biased_coefficients_and_a_constant_held_out_input(
    tmp_path, structure, is_biased
):
    u, y = simulate_step_test(0, dead_time=0.0)
    path = write_table(pd.DataFrame({"u": u, "y": y}), tmp_path / "a.csv")
    options = "--target", "y", "--model", structure, "--nb", 1, "--na" if is_biased else "--nf", 1
    notes = " ".join(run_command("identify", path, *options)[1]["notes"])
    assert ("may be biased" in notes) == is_biased
    assert "the held-out inputs are constant" in notes
