"""LTSLasso beside an assembled refresh and river's kNN, and fit_lts_lasso beside R's sparseLTS.

Run as `python -m benchmarks.speed.sparse`. The last needs `Rscript` with robustHD on the PATH.
"""

import functools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from river import neighbors

from benchmarks.speed import regression
from benchmarks.support.timing import (
    Comparison,
    Workload,
    compare_workloads,
    measure_min_seconds,
    print_comparisons,
)
from streamfit import LTSLasso, fit_lts_lasso, streams

ALPHA = 0.025
DRAW_COUNT = 5
BLOCK_ROWS = (1, 16, 1000)
MAX_CALL_MICROSECONDS = 2000
# sparseLTS scales each feature to unit length over the 375 rows that it keeps, and its penalty is
# twice scikit-learn's. Its results are the best of the equivalent of ALPHA and four nearby values.
PENALTIES = 2 * ALPHA / np.sqrt(375) * np.array([0.25, 0.5, 1, 2, 4])
SPARSE_LTS_SCRIPT = """
suppressMessages(library(robustHD))
rows <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
fit <- function() sparseLTS(rows[, -1], rows[, 1], lambda = as.numeric(commandArgs(TRUE)[2]))
cat(min(replicate(3, system.time(fit())[["elapsed"]])), coef(fit()))
"""


def run_sparse_lts(X, y, penalty):
    """Return the duration in seconds, the intercept and the weights of one sparseLTS fit."""
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(path := Path(directory, "rows.csv"), np.column_stack([y, X]), delimiter=",")
        command = ["Rscript", "-e", SPARSE_LTS_SCRIPT.strip(), path, str(penalty)]
        return map(float, subprocess.check_output(command).split())


def compare_with_r():
    our_results, peer_means = [], np.zeros((len(PENALTIES), 2))
    for seed in range(DRAW_COUNT):
        plane = streams.Hyperplane(1500, 20, n_active=5, noise=0.5, seed=seed)
        data = streams.Spikes(plane, 0.1).arrays()
        X, y, X_test, y_test = data.X[:500], data.y[:500], data.X[500:], data.y_clean[500:]
        for means, penalty in zip(peer_means, PENALTIES, strict=True):
            seconds, intercept, *weights = run_sparse_lts(X, y, penalty)
            error = np.mean((intercept + X_test @ weights - y_test) ** 2)
            means += 1e3 * seconds / DRAW_COUNT, error / DRAW_COUNT
        seconds = measure_min_seconds(lambda X=X, y=y: fit_lts_lasso(X, y, alpha=ALPHA))
        prediction = fit_lts_lasso(X, y, alpha=ALPHA).predict(X_test)
        our_results.append([1e3 * seconds, np.mean((prediction - y_test) ** 2)])
    (our_time, our_error), (r_time, r_error) = np.mean(our_results, axis=0), peer_means.min(axis=0)
    yield Comparison("fit_lts_lasso: 500 × 20", our_time, "R sparseLTS", r_time, 5, "ms")
    yield Comparison("fit_lts_lasso: its test error", our_error, "R sparseLTS", r_error, 1, "MSE")


def measure_call_times(model, data):
    """Return each call's duration in µs: the minimum of five runs, to exclude scheduling noise."""
    samples, runs = list(data), []
    for _ in range(5):
        untrained, timestamps = model.clone(), [time.perf_counter()]
        for x, y in samples:
            untrained.learn_one(x, y)
            timestamps.append(time.perf_counter())
        runs.append(np.diff(timestamps))
    return 1e6 * np.min(runs, axis=0)


def compare_basis_model(name, stream, n_basis):
    data, model = stream.arrays(), LTSLasso(n_basis=n_basis)
    our_workload = regression.create_dict_workload(model.clone(), data.X, data.y)
    job = f"LTSLasso: {n_basis} basis functions, {name}"
    for search, engine in ("default", None), ("exhaustive", neighbors.LazySearch(500)):
        knn = neighbors.KNNRegressor(15, engine, aggregation_method="median")
        peer = regression.create_dict_workload(knn, data.X, data.y, 1000)
        yield compare_workloads(
            f"{job}, dicts", our_workload, f"river median kNN, {search} search", peer, 5
        )


def compare_linear_model(feature_count, window_size):
    model, (X, y) = LTSLasso(window_size=window_size), regression.generate_rows(feature_count, 0.1)
    job = f"LTSLasso: window {window_size} × {feature_count}, spiked"
    peer = regression.create_lasso_peer_workload(feature_count, 0.1, window_size)
    process_frame = functools.partial(model.clone().process, pd.DataFrame(X), pd.Series(y))
    workloads = {
        "arrays": (regression.create_array_workload(model, X, y), 40),
        "pandas": (Workload(process_frame, len(y)), 40),
        "dicts": (regression.create_dict_workload(model.clone(), X, y), 15),
    }
    for rows in BLOCK_ROWS:
        workloads[f"blocks of {rows}"] = regression.create_array_workload(model, X, y, rows), 15
    for name, (ours, target) in workloads.items():
        yield compare_workloads(
            f"{job}, {name}", ours, "statsmodels and scikit-learn", peer, target
        )


def compare_slowest_call(active_count):
    """Time every call but the first, which allocates the state."""
    data = streams.Spikes(streams.Hyperplane(2000, 100, n_active=active_count), 0.1).arrays()
    slowest = measure_call_times(LTSLasso(), data)[1:].max()
    job = f"LTSLasso: 100 features, {active_count} active, slowest call"
    return Comparison(job, slowest, "the limit", MAX_CALL_MICROSECONDS, 1)


def generate_comparisons():
    yield from compare_linear_model(12, 600)
    yield from map(compare_slowest_call, (8, 30, 100))
    options = {"n_samples": 10_000, "outlier_rate": 0.1, "drift": 0.02}
    yield from compare_basis_model("curve", streams.Curve("A", **options), 10)
    yield from compare_basis_model("surface", streams.Surface("C", **options), 20)
    if shutil.which("Rscript"):
        yield from compare_with_r()
    else:
        print("skipped: R is not installed", file=sys.stderr)


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
