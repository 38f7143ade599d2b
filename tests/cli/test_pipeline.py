"""Live pipes, signals and periodic checkpoints."""

import json
import os
import signal
import sys
import time

import pytest

import streamfit
from tests.cli.support import (
    generate_linear_table,
    invoke_cli,
    start_process,
    write_table,
)

LINES = generate_linear_table().to_csv(index=False).splitlines(keepends=True)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and terminals")


def exchange_rows(process, lines):
    """Send the header and then one row at a time, each after the previous row's output arrives."""
    print(lines[0], end="", file=process.stdin)
    responses = []
    for line in lines[1:]:
        print(line, end="", file=process.stdin, flush=True)
        responses += [process.stdout.readline() for _ in range(1 if responses else 2)]
    return responses


def test_live_pipe_outputs_each_row_immediately_and_equals_file(tmp_path):
    expected = invoke_cli(
        "fit", write_table("".join(LINES), tmp_path / "a.csv"), "--target", "y"
    ).stdout
    with start_process("fit", "-", "--target", "y") as process:
        assert "".join(exchange_rows(process, LINES)) == expected
        process.communicate()
    assert process.returncode == 0


def test_broken_pipe_exits_with_status_zero_and_no_message(tmp_path):
    with start_process(
        "fit", write_table(generate_linear_table(20_000), tmp_path / "a.csv"), "--target", "y"
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_state_of_written_rows(tmp_path, number):
    state, path = tmp_path / "state", write_table("".join(LINES), tmp_path / "a.csv")
    with start_process("fit", "-", "--target", "y", "--state", state, "--json") as process:
        before = exchange_rows(process, LINES[:101])
        process.send_signal(number)
        assert process.wait() == 128 + number
        assert json.loads(process.stderr.read())["interrupted_before_row"] == 101
    after = invoke_cli("fit", path, "--state", state, "--start-row", 101).stdout.partition("\n")[2]
    assert "".join(before) + after == invoke_cli("fit", path, "--target", "y").stdout


@posix_only
def test_signal_during_write_loses_no_row(tmp_path):
    state, path = (
        tmp_path / "state",
        write_table(generate_linear_table(150_000), tmp_path / "a.csv"),
    )
    with start_process("fit", path, "--target", "y", "--state", state) as process:
        first = [process.stdout.readline() for _ in range(2)]
        process.terminate()
        lines = first + process.stdout.readlines()
    assert streamfit.load(state).n_seen == len(lines) - 1 < 150_000


def test_idle_pipe_is_checkpointed_periodically(tmp_path):
    state = tmp_path / "state"
    with start_process(
        "fit", "-", "--target", "y", "--state", state, "--save-every", 0.2
    ) as process:
        exchange_rows(process, LINES[:21])
        for _ in range(1200):
            if state.exists() and streamfit.load(state).n_seen == 20:
                break
            time.sleep(0.05)
        process.kill()
    assert streamfit.load(state).n_seen == 20


@posix_only
def test_progress_bar_is_shown_on_terminal(tmp_path):
    controller, terminal = os.openpty()
    path = write_table("".join(LINES), tmp_path / "a.csv")
    start_process("fit", path, "--target", "y", stderr=terminal).communicate()
    assert b"100%" in os.read(controller, 4000)
    os.close(controller)
    os.close(terminal)
