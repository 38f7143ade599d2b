"""A repeated command gives the output and the model of an uninterrupted run."""

import json
import signal
import sys
import time

import pytest
import soundfile

import streamfit
from streamfit import checkpoint
from streamfit.cli import loop
from streamfit.cli.io import source, wav
from tests.cli.support import (
    generate_ellipsoid_table,
    generate_linear_table,
    get_error_line,
    invoke_cli,
    run_command,
    start_process,
    write_table,
)
from tests.cli.test_pipeline import exchange_rows

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

LINES = generate_linear_table().to_csv(index=False).splitlines(keepends=True)
FIT = ["fit", "--target", "y"]
COMMANDS = [
    FIT,
    [*FIT, "--by", "key"],
    ["despike"],
    ["despike", "--delay", 3],
    ["cancel", "--target", "y", "--taps", 3],
    ["identify", "--target", "y"],
    ["calibrate"],
    ["monitor"],
    ["dehum", "--sample-rate", 500],
]


class KilledError(BaseException):
    """Stands for SIGKILL: no checkpoint is saved after it."""


class Run:
    """A command with its own state and output."""

    def __init__(self, directory, arguments, output_name="out.csv"):
        directory.mkdir()
        self.state, self.output = directory / "state", directory / output_name
        self.arguments = [*arguments, "--state", self.state, "-o", self.output]

    def invoke(self, *arguments):
        return invoke_cli(*self.arguments, *arguments)

    def interrupt(self, block_count, number, *arguments):
        """Run until the signal arrives, directly after block number `block_count` is written."""
        process_block, counts = loop.RunLoop._process_block, iter(range(1, 1000))

        def process_and_interrupt(self, block):
            process_block(self, block)
            if next(counts) == block_count:
                if number == signal.SIGKILL:
                    raise KilledError
                signal.raise_signal(number)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loop.RunLoop, "_process_block", process_and_interrupt)
            if number == signal.SIGKILL:
                with pytest.raises(KilledError):
                    self.invoke("--save-every", 0, *arguments)
            else:
                assert self.invoke(*arguments).exit_code == 128 + number

    def finish(self, *arguments):
        result = self.invoke(*arguments)
        assert result.exit_code == 0, result.stderr
        return self.read_results()

    def read_results(self):
        return self.output.read_bytes(), checkpoint.dumps(streamfit.load(self.state))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(wav, "_BLOCK_FRAMES", 1000)


@pytest.fixture
def log_path(tmp_path):
    return write_table("".join(LINES), tmp_path / "log.csv")


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.02)


def write_points(path, row_count=300):
    return write_table(generate_ellipsoid_table(300).round(3).assign(key="p")[:row_count], path)


@pytest.mark.parametrize("arguments", COMMANDS, ids=str)
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_command_repeated_after_signals_equals_uninterrupted_run(tmp_path, arguments, name):
    arguments = [*arguments, write_points(tmp_path / "log.csv")]
    expected_run, run = Run(tmp_path / "expected", arguments), Run(tmp_path / "actual", arguments)
    for block_count in 3, 1, 5:
        run.interrupt(block_count, signal.Signals[name])
    assert run.finish() == expected_run.finish() == run.finish()
    assert run.state.read_bytes() == expected_run.state.read_bytes()
    assert not list(run.output.parent.glob(".partial*"))


@pytest.mark.parametrize("name", ["o.csv.gz", "o.jsonl", "o.parquet", "o.xlsx"])
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_repeated_command_restores_each_output_format(tmp_path, log_path, name, signal_name):
    expected_run, run = (Run(tmp_path / d, [*FIT, log_path], name) for d in "ab")
    run.interrupt(3, signal.Signals[signal_name])
    assert run.finish() == expected_run.finish()


@pytest.mark.parametrize("arguments", [["cancel", "--taps", 4], ["cancel"], ["dehum"]], ids=str)
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_repeated_command_restores_wav_output(tmp_path, arguments, signal_name):
    path = tmp_path / "both.wav"
    soundfile.write(path, generate_linear_table(5000)[["y", "a"]] / 50, 8000, "FLOAT")
    expected_run, run = (Run(tmp_path / d, [*arguments, path], "o.wav") for d in "ab")
    run.interrupt(2, signal.Signals[signal_name])
    assert run.finish() == expected_run.finish()
    assert run.output.read_bytes().partition(b"PEAK")[2][8:12] == bytes(4)


def test_repeated_command_continues_utf16_output(tmp_path, log_path):
    log_path.write_text("".join(LINES), encoding="utf-16")
    expected_run, run = (Run(tmp_path / d, [*FIT, log_path]) for d in "ab")
    run.interrupt(3, signal.SIGKILL)
    assert run.finish() == expected_run.finish()


def test_process_killed_during_large_file_is_continued(tmp_path, monkeypatch):
    monkeypatch.undo()
    path = write_table(generate_linear_table(400_000), tmp_path / "log.csv")
    expected_run, run = (Run(tmp_path / d, [*FIT, path]) for d in "ab")
    with start_process(*run.arguments, "--save-every", 0) as process:
        wait_until(run.state.exists, process)
        process.kill()
    summary = json.loads(run.invoke("--json").stderr)
    assert summary["previously_learned_rows"] + summary["rows"] == 400_000
    assert run.read_results() == expected_run.finish()


@pytest.mark.parametrize("arguments", COMMANDS, ids=str)
@pytest.mark.parametrize("cut_bytes", [0, 4])
def test_appended_rows_give_result_of_whole_file(tmp_path, arguments, cut_bytes):
    path = write_points(tmp_path / "log.csv", 200)
    path.write_bytes(path.read_bytes()[: -cut_bytes or None])
    expected_run, run = (Run(tmp_path / d, [*arguments, path, "--skip-bad-rows"]) for d in "ab")
    run.finish()
    write_points(path)
    assert run.finish() == expected_run.finish()


def test_different_file_with_same_name_and_first_rows_is_learned_as_new(tmp_path, log_path):
    run = Run(tmp_path / "run", [*FIT, log_path])
    run.finish()
    write_table("".join([*LINES[:290], "1,2,3\n", *LINES[291:]]), log_path)
    output, _ = run.finish()
    assert (streamfit.load(run.state).n_seen, len(output.splitlines())) == (600, 301)


def test_repeated_command_rewrites_standard_output_or_deleted_output(tmp_path, log_path):
    run = Run(tmp_path / "run", [*FIT, log_path])
    expected = run.finish()
    run.output.unlink()
    assert run.finish() == expected
    assert invoke_cli(*FIT, log_path, "--state", run.state).stdout_bytes == expected[0]
    assert streamfit.load(run.state).n_seen == 300


def test_standard_output_in_append_mode_gets_only_new_rows(tmp_path, log_path):
    expected, output = invoke_cli(*FIT, log_path).stdout, tmp_path / "out.csv"
    for line_count in 101, 301:
        write_table("".join(LINES[:line_count]), log_path)
        with output.open("a") as file:
            start_process(*FIT, log_path, "--state", tmp_path / "state", stdout=file).communicate()
    assert output.read_text() == expected


@pytest.mark.parametrize("arguments", [FIT, ["despike", "--delay", 3]])
def test_start_row_with_same_output_keeps_written_rows(tmp_path, log_path, arguments):
    expected_run, run = (Run(tmp_path / d, [*arguments, log_path]) for d in "ab")
    run.interrupt(3, signal.SIGINT)
    next_row = streamfit.load(run.state).n_seen + 1
    assert run.finish("--start-row", next_row) == expected_run.finish()


def test_start_row_after_malformed_row_appends_once(tmp_path, log_path):
    expected = Run(tmp_path / "expected", [*FIT, log_path]).finish()
    write_table("".join([*LINES[:51], "1,oops,3\n", *LINES[51:]]), log_path)
    run = Run(tmp_path / "run", [*FIT, log_path])
    assert run.invoke().exit_code == 1
    run.interrupt(3, signal.SIGKILL, "--start-row", 52)
    assert run.finish("--start-row", 52) == expected == run.finish("--start-row", 52)
    assert "already learned rows 52 to 301" in run.invoke().stderr


def test_corrected_file_continues_at_malformed_row(tmp_path, log_path):
    expected_run, run = (Run(tmp_path / d, [*FIT, log_path]) for d in "ab")
    write_table("".join([*LINES[:51], "1,oops,3\n", *LINES[52:]]), log_path)
    assert run.invoke().exit_code == 1
    write_table("".join(LINES), log_path)
    assert run.finish() == expected_run.finish()


def test_start_row_does_not_erase_output_that_state_does_not_describe(tmp_path, log_path):
    run = Run(tmp_path / "run", [*FIT, log_path])
    streamfit.save(streamfit.RobustRLS(), run.state)
    write_table("earlier rows", run.output)
    assert "would be erased" in get_error_line(*run.arguments, "--start-row", 9)
    assert run.output.read_text() == "earlier rows"


@pytest.mark.parametrize("line_number", [2, 200])
@pytest.mark.parametrize("has_state", [True, False])
def test_failed_run_preserves_existing_output(tmp_path, line_number, has_state):
    lines = [*LINES[: line_number - 1], "1,oops,3\n", *LINES[line_number:]]
    path = write_table("".join(lines), tmp_path / "a.csv")
    output = write_table("results", tmp_path / "out.csv")
    arguments = [*FIT, path, "-o", output, *["--state", tmp_path / "state"] * has_state]
    assert f"line {line_number} " in get_error_line(*arguments)
    assert output.read_text() == "results"
    assert invoke_cli(*arguments, "--skip-bad-rows").exit_code == 0
    assert (len(output.read_text().splitlines()), list(tmp_path.glob(".partial*"))) == (301, [])


@pytest.mark.parametrize("resent_lines", [LINES[1:], LINES[101:]], ids=["all rows", "new rows"])
def test_restarted_pipe_gives_result_of_uninterrupted_pipe(tmp_path, log_path, resent_lines):
    run = Run(tmp_path / "run", [*FIT, "-", "--save-every", 0])
    with start_process(*run.arguments) as process:
        print("".join(LINES[:101]), end="", file=process.stdin, flush=True)
        wait_until(lambda: run.state.exists() and streamfit.load(run.state).n_seen == 100, process)
        process.kill()
    start_process(*run.arguments).communicate("".join([LINES[0], *resent_lines]))
    assert run.read_results() == Run(tmp_path / "expected", [*FIT, log_path]).finish()


def test_file_on_standard_input_is_read_twice(tmp_path):
    path = write_points(tmp_path / "log.csv")
    with path.open() as file:
        output = start_process("calibrate", "-", stdin=file).communicate()[0]
    assert output == invoke_cli("calibrate", path).stdout


def test_second_run_on_locked_state_is_rejected(tmp_path, log_path):
    state = tmp_path / "state"
    with start_process(*FIT, "-", "--state", state) as process:
        exchange_rows(process, LINES[:3])
        assert "locked by another run" in get_error_line(*FIT, log_path, "--state", state)
        process.kill()
    assert invoke_cli(*FIT, log_path, "--state", state).exit_code == 0


def test_broken_pipe_saves_state_and_exits_with_status_141(tmp_path):
    path, state = (
        write_table(generate_linear_table(150_000), tmp_path / "a.csv"),
        tmp_path / "state",
    )
    with start_process(*FIT, path, "--state", state) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 141
    assert 0 < streamfit.load(state).n_seen < 150_000


def test_state_stores_missing_values(tmp_path, log_path):
    state = ["--state", tmp_path / "state"]
    run_command(*FIT, log_path, "--missing", -200, *state)
    data = generate_linear_table(seed=1)
    data.loc[:49, "y"] = -200
    assert run_command("fit", write_table(data, log_path), *state)[1]["skipped"] == 50
