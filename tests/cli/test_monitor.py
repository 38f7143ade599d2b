"""`streamfit monitor` gives the library's results, and lists the alarm episodes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import streamfit as sf
from streamfit.cli.commands.monitor import PeakTrace
from tests.cli.support import get_error_line, invoke_cli, run_command, write_table

NAMES = ["flow", "head, m", "current", "speed", "level"]


@pytest.fixture
def table():
    plant = sf.streams.SensorPlant(1500, 5, n_factors=2, faults=[("bias", 1, 1000, 1200)])
    table = pd.DataFrame(plant.arrays().X.round(6), columns=NAMES)
    table.loc[700:719, "speed"] = np.nan
    return table


@pytest.fixture
def path(table, tmp_path):
    return write_table(table, tmp_path / "log.csv")


def find_longest_episode(summary):
    return max(summary["episodes"], key=lambda episode: episode["alarms"])


def test_columns_and_episodes_equal_those_of_the_library(table, path):
    output, summary = run_command("monitor", path, "--fill", "--contributions")
    expected = sf.ProcessMonitor().process(table)
    np.testing.assert_allclose(output.score, expected.score, rtol=1e-6)
    np.testing.assert_array_equal(output.alarm, expected.outlier)
    assert output.sensor.fillna("").tolist() == [name or "" for name in expected.sensor]
    np.testing.assert_allclose(output.filter(like="filled_"), expected.value, rtol=1e-6)
    np.testing.assert_allclose(output.filter(like="contrib"), expected.contributions, atol=1e-6)
    assert [
        (item["start"] - 1, item["end"] - 1, item["sensor"]) for item in summary["episodes"]
    ] == [episode[:3] for episode in expected.find_episodes()]
    assert "start 1,001" in invoke_cli("monitor", path).stderr


def test_episode_has_the_times_of_its_rows(table, tmp_path):
    table["at"] = pd.date_range("2026-03-01", periods=len(table), freq="min")
    _, summary = run_command("monitor", write_table(table, tmp_path / "log.csv"), "--time", "at")
    assert find_longest_episode(summary)["start_time"] == "2026-03-01 16:40:00"


def test_freeze_and_accept_apply_after_their_rows(table, path):
    output, _ = run_command("monitor", path, "--accept-after", 1100, "--freeze-after", 1150)
    monitor = sf.ProcessMonitor()
    results = [monitor.process(table[:1100])]
    monitor.accept_state()
    results += [monitor.process(table[1100:1150]), monitor.process(table[1150:], adapt=False)]
    np.testing.assert_allclose(output.score, sf.MonitorResult.concatenate(results).score, rtol=1e-6)
    assert output.alarm[1100:1200].mean() < 0.1 < 0.9 < output.alarm[1200:].mean()


def test_resumed_run_continues_the_model_and_the_row_numbers(table, path, tmp_path):
    for name, part in ("first", table[:900]), ("second", table[900:]):
        part_path = write_table(part, tmp_path / f"{name}.csv")
        output, summary = run_command("monitor", part_path, "--state", tmp_path / "model.ckpt")
    np.testing.assert_array_equal(output.score, run_command("monitor", path)[0].score[900:])
    assert find_longest_episode(summary)["start"] == 1001


def test_episode_of_a_key_is_not_split_by_the_rows_of_other_keys(table, tmp_path):
    rows = table.loc[table.index.repeat(12)].assign(pump=list("abcdefghijkl") * len(table))
    path = write_table(rows, tmp_path / "pumps.csv")
    _, summary = run_command("monitor", path, "--by", "pump")
    episodes = [episode for episode in summary["episodes"] if episode["alarms"] >= 200]
    assert [(episode["key"], episode["start"]) for episode in episodes[:2]] == [
        ("a", 12_001),
        ("b", 12_002),
    ]
    assert "--by" in get_error_line("monitor", path, "--by", "pump", "--freeze-after", 5)


def test_too_few_rows_give_no_alarm_and_a_status(table, tmp_path):
    output, summary = run_command("monitor", write_table(table[:20], tmp_path / "short.csv"))
    assert (summary["status"], summary["rows_needed"], summary["episodes"]) == (
        "warming_up",
        40,
        [],
    )
    assert not output.alarm.any()


def test_output_of_an_earlier_run_is_not_monitored(path, tmp_path):
    output, _ = run_command("monitor", path, "--fill", "--contributions")
    _, summary = run_command("monitor", write_table(output, tmp_path / "again.csv"))
    assert summary["columns"] == NAMES


def test_plot_draws_data(path, tmp_path):
    run_command("monitor", path, "--plot", tmp_path / "run.png")
    assert (np.ptp(pyplot.imread(tmp_path / "run.png")[..., :3], axis=2) > 0.1).mean() > 0.05


def test_peak_trace_is_bounded_and_keeps_a_single_peak():
    trace, contributions = PeakTrace(2), np.zeros((50_000, 2))
    contributions[12_345, 1] = 7.0
    for rows in np.array_split(np.arange(50_000), 13):
        trace.add_rows(rows + 1, contributions[rows])
    (index,) = np.flatnonzero(trace.peaks[:, 1] == 7.0)
    assert len(trace.peaks) <= 4001
    assert trace.first_rows[index] <= 12_346 < trace.first_rows[index + 1]
