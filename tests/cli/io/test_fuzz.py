"""A damaged input gives a result, or one line that names the cause."""

import os
import random

import pytest

from streamfit.cli import errors
from streamfit.cli.io import source
from tests.cli.io.test_formats import write_frame
from tests.cli.support import generate_linear_table, invoke_cli

CASE_COUNT = int(os.environ.get("STREAMFIT_FUZZ_CASES", 100))
DATA = generate_linear_table(12).assign(t=[f"2026-03-01 10:00:{i:02}" for i in range(12)], key="p")
TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',.;|%$-(){}[]:\\Z\x81\xe9\xff"),
    *(
        b', "',
        b"Total",
        b"1e999",
        b"9999",
        b"\xff\xfe",
        b"\xef\xbb\xbf",
        b"NA",
        b"\\ud800",
        b"True",
    ),
]
ARGUMENTS = [
    ["despike"],
    ["despike", "--time", "t", "--delay", 1],
    ["despike", "--columns", "y", "--time", "t", "--time-format", "%Y-%m-%d %H:%M:%S"],
    ["fit", "--target", "y"],
    ["fit", "--target", 3, "--by", 5],
]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(data) + 1)
        if rng.random() < 0.15:
            data = data.replace(rng.choice([b",", b".", b"\n"]), rng.choice(TOKENS))
        else:
            data[start : start + rng.choice([0, 0, 1, 3, 40, 2000])] = rng.choice(TOKENS)
    return data


@pytest.mark.parametrize("extension", [".csv", ".jsonl", ".csv.gz", ".parquet", ".xlsx"])
def test_mutated_file_gives_result_or_one_error_line(tmp_path, monkeypatch, extension):
    # Without this, an exception of Arrow or Python would also become one line.
    monkeypatch.setattr(errors, "_LIBRARY_ERRORS", ())
    path = write_frame(DATA, tmp_path / f"a{extension}")
    original, rng = path.read_bytes(), random.Random(0)
    for _ in range(CASE_COUNT):
        path.write_bytes(mutate_bytes(original, rng))
        monkeypatch.setattr(source, "BLOCK_BYTES", rng.choice([150, 1 << 20]))
        arguments = [*rng.choice(ARGUMENTS), *rng.choice([[], ["--skip-bad-rows"]])]
        output = tmp_path / rng.choice(["out.csv", "out.jsonl"])
        result = invoke_cli(*arguments, path, "-o", output, "--quiet")
        assert (result.exit_code, len(result.stderr.splitlines())) in ((0, 0), (1, 1))
