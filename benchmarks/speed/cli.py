"""`streamfit fit` against river on one CSV file, each timed as a whole process.

Run as `python -m benchmarks.speed.cli [ROWS]`.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support.timing import Comparison, measure_min_seconds, print_comparisons

FIT_COMMAND = [sys.executable, "-m", "streamfit", "fit", "--target", "y", "--quiet"]
RIVER_NAME = "river iter_csv, scaled Huber"
# It writes the same columns. An outlier has an error above four running standard deviations.
RIVER_PROGRAM = """
import csv, sys
from river import linear_model, optim, preprocessing, stats, stream

model = preprocessing.StandardScaler() | linear_model.LinearRegression(loss=optim.losses.Huber())
variance, out = stats.Var(), csv.writer(sys.stdout, lineterminator="\\n")
out.writerow([*"abcdy", "prediction", "error", "outlier"])
for x, y in stream.iter_csv(sys.argv[1], target="y", converters=dict.fromkeys("abcdy", float)):
    prediction = model.predict_one(x)
    model.learn_one(x, y)
    error = y - prediction
    out.writerow([*x.values(), y, prediction, error, int(error**2 > 16 * variance.get())])
    variance.update(error)
"""
# A child inherits its parent's peak RSS, so a small intermediate process launches the command.
PEAK_MEMORY_PROGRAM = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_log(path: Path, row_count: int, copy_count: int = 1) -> None:
    """Write four features and a target with 5% spikes, repeated `copy_count` times."""
    import numpy as np

    from streamfit import streams

    data = streams.Spikes(streams.Hyperplane(n_samples=row_count, n_features=4), rate=0.05).arrays()
    np.savetxt(path, np.column_stack([data.X, data.y]), "%.6f", ",")
    body = path.read_bytes()
    with path.open("wb") as file:
        file.writelines([b"a,b,c,d,y\n", *[body] * copy_count])


def time_command(command: list[str], output: Path | str = os.devnull, repeats: int = 3) -> float:
    def run_command() -> None:
        with open(output, "wb") as file:
            subprocess.run(command, stdout=file, check=True)

    return measure_min_seconds(run_command, repeats)


def measure_peak_megabytes(command: list[str]) -> float:
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_PROGRAM, *command]))
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def generate_comparisons(row_count: int = 1_000_000) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        log_path, output = Path(directory, "log.csv"), Path(directory, "output.csv")
        write_log(log_path, row_count)
        our_seconds = time_command([*FIT_COMMAND, str(log_path)], output)
        river_seconds = time_command(
            [sys.executable, "-c", RIVER_PROGRAM, str(log_path)], output, repeats=2
        )
        yield Comparison(
            f"fit, {row_count:,} rows of CSV", our_seconds, RIVER_NAME, river_seconds, 5, "s"
        )
        short_peak = measure_peak_megabytes([*FIT_COMMAND, str(log_path)])
        write_log(log_path, row_count, copy_count=10)
        long_peak = measure_peak_megabytes([*FIT_COMMAND, str(log_path)])
        job = f"fit, peak memory at {10 * row_count:,} rows"
        yield Comparison(job, long_peak, f"itself at {row_count:,} rows", short_peak, 0.95, "MB")
    our_seconds, import_seconds = (
        time_command([*FIT_COMMAND, "--help"]),
        time_command([sys.executable, "-c", "import numba"]),
    )
    yield Comparison("--help", our_seconds, "import numba", import_seconds, unit="s")


if __name__ == "__main__":
    print_comparisons(generate_comparisons(*map(int, sys.argv[1:])))
