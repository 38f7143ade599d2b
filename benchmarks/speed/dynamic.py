"""`DynamicRegressor` against river's SNARIMAX with the same inputs and target lags.

Run as `python -m benchmarks.speed.dynamic`. Each figure is the cost of predicting a row and then
learning it.
"""

import numpy as np
from river import time_series
from scipy.signal import lfilter

from benchmarks.support.timing import (
    Workload,
    compare_workloads,
    create_block_workload,
    print_comparisons,
)
from streamfit import DynamicRegressor
from streamfit.regression.kernels.lags import TARGET_LAG_COUNT

FEATURE_COUNTS = (2, 8, 32)
ROW_COUNT = 4000
PEER_ROWS = 500
MIN_SPEEDUP = 10


def simulate_rows(n_features):
    """Return a first-order plant's inputs, and its output with 5% spikes."""
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(ROW_COUNT, n_features))
    y = lfilter([1], [1, -0.9], X @ rng.normal(size=n_features) + rng.normal(0, 0.1, ROW_COUNT))
    return X, y + (rng.random(ROW_COUNT) < 0.05) * rng.uniform(3, 10, ROW_COUNT) * y.std()


def compare_feature_count(n_features):
    X, y = simulate_rows(n_features)
    names = [f"x{j}" for j in range(n_features)]
    samples = [dict(zip(names, row, strict=True)) for row in X.tolist()]
    pairs = list(zip(samples, y.tolist(), strict=True))
    model, peer = DynamicRegressor(), time_series.SNARIMAX(p=TARGET_LAG_COUNT, d=0, q=1)

    def run_streamfit():
        for x, target in pairs:
            model.predict_one(x)
            model.learn_one(x, target)

    def run_river():
        for x, target in pairs[:PEER_ROWS]:
            peer.forecast(1, [x])
            peer.learn_one(target, x)

    job = f"DynamicRegressor: {n_features} features"
    baseline = "river SNARIMAX", Workload(run_river, PEER_ROWS)
    yield compare_workloads(
        f"{job}, dicts", Workload(run_streamfit, ROW_COUNT), *baseline, MIN_SPEEDUP
    )
    arrays = create_block_workload(DynamicRegressor().process, (X, y), ROW_COUNT, ROW_COUNT)
    yield compare_workloads(f"{job}, arrays", arrays, *baseline)


def generate_comparisons():
    for n_features in FEATURE_COUNTS:
        yield from compare_feature_count(n_features)


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
