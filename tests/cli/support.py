"""Helpers that run the command line, in this process or a subprocess, and small input tables."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

from streamfit import streams
from streamfit.cli import main

COMMAND = [sys.executable, "-m", "streamfit"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_command(*arguments, **dialect):
    """Return the output as a frame, and the JSON summary."""
    result = invoke_cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return parse_csv(result.stdout, **dialect), json.loads(result.stderr)


def parse_csv(text, **dialect):
    return pd.read_csv(io.StringIO(text), **dialect)


def get_error_line(*arguments):
    """Return the single line that a failed run prints."""
    result = invoke_cli(*arguments)
    assert result.exit_code in (1, 2)
    (line,) = result.stderr.splitlines()
    return line


def start_process(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)], text=True, env=ENVIRONMENT, **pipes | options
    )


def generate_linear_table(row_count=300, seed=0):
    """y = 2 a - b + 1, with a spike in every twentieth row."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count)).round(4)
    y = 2 * a - b + 1 + rng.normal(0, 0.05, row_count) + 25 * (np.arange(row_count) % 20 == 19)
    return pd.DataFrame({"a": a, "b": b, "y": y.round(4)})


def generate_plant_table(row_count=600):
    data = streams.Spikes(streams.ARXPlant(n_samples=row_count, noise=0.01), rate=0.03).arrays()
    return pd.DataFrame({"u": data.u, "y": data.y})


def generate_ellipsoid_table(row_count=600):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(row_count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    points = directions * [60, 50, 40] + [30, -40, 10] + rng.normal(0, 0.2, (row_count, 3))
    return pd.DataFrame(points, columns=list("zxy"))


def write_table(content, path):
    text = content if isinstance(content, str) else content.to_csv(index=False)
    path.write_text(text, encoding="utf-8", newline="")
    return path
