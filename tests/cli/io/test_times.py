"""Time columns."""

import numpy as np
import pyarrow as pa
import pytest

from streamfit.cli.io.numbers import NumberParser
from streamfit.cli.io.times import TimeParser
from tests.cli.support import get_error_line, run_command, write_table


@pytest.mark.parametrize(
    ("cells", "time_format", "expected"),
    [
        (["1970-01-02", "1970-01-01T00:00:01.5", ""], None, [86_400, 1.5, np.nan]),
        (["1970-01-01 01:00+01:00", "1970-01-01T00:01:00Z"], None, [0, 60]),
        (["1970-02-30", "1970-01-01 00:00:00.25"], None, [np.nan, 0.25]),
        (["1.5", "2"], None, [1.5, 2]),
        (["1970 07.250", "1970 08.123456789"], "%Y %S.%f", [7.25, 8.123456]),
    ],
)
def test_times_are_seconds_since_epoch(cells, time_format, expected):
    parser = TimeParser(NumberParser(".", ()), time_format)
    np.testing.assert_array_equal(parser.parse_times("t", pa.array(cells))[0], expected)


@pytest.mark.parametrize("arguments", [[], ["--time-format", "%Y-%m-%d %H:%M:%S"]])
@pytest.mark.parametrize(
    "cell",
    [
        "0000-00-00 00:00:00",
        "2026-03-01 24:00:00",
        "2026-02-30 10:00:00",
        "9999-12-31 23:59:59",
        "2026-03-01 10:30:00Z",
        "Z",
    ],
)
def test_invalid_time_is_bad_row(tmp_path, cell, arguments):
    lines = [f"2026-03-01 10:{minute:02}:00,{20 + minute / 50}" for minute in range(60)]
    lines[30] = f"{cell},20.6"
    path = write_table("\n".join(["time,level", *lines]), tmp_path / "a.csv")
    arguments = "despike", path, "--time", "time", *arguments
    assert f"line 32 has {cell!r} in column 'time'" in get_error_line(*arguments)
    output, _ = run_command(*arguments, "--skip-bad-rows")
    assert output.cleaned.tolist() == output.level.tolist()
