"""Decimation of a run for `--plot`."""

from streamfit.cli import trace
from streamfit.cli.io import source
from tests.cli.support import (
    generate_linear_table,
    invoke_cli,
    write_table,
)


def test_long_run_is_decimated_for_figure(tmp_path, monkeypatch):
    traces = []
    monkeypatch.setattr(source, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(trace.Trace, "save_figure", lambda self, draw: traces.append(self))
    path = write_table(generate_linear_table(100_000), tmp_path / "a.csv")
    invoke_cli("fit", path, "--target", "y", "--plot", tmp_path / "a.png")
    (run_trace,) = traces
    assert 4000 <= len(run_trace.row_numbers) <= 9000
    assert run_trace.row_numbers[-1] > 99_900
    assert 500 <= run_trace.get_result(0).outlier.sum() <= 2500
    assert 200 <= len(run_trace.snapshots) <= 401
