"""Every learner through every input interface, against the fastest peer for the same job.

Run as `python -m benchmarks.speed.regression`. Each figure is the cost of predicting a row and then
learning it, on a model that has converged.
"""

import functools
import itertools
import warnings

import numpy as np
import padasip
import pandas as pd
import polars as pl
import statsmodels.api as sm
from river import compose, linear_model, optim, preprocessing
from sklearn.linear_model import LassoLarsIC

from benchmarks.support.timing import (
    Workload,
    compare_workloads,
    create_block_workload,
    print_comparisons,
)
from streamfit import NMCA, LTSLasso, NMCARegressor, RobustNLMS, RobustRLS, streams

FEATURE_COUNTS = (2, 8, 32, 128)
INTERFACE_FEATURE_COUNT = 8
TARGET_FEATURE_COUNTS = (4, 8, 16)
ARRAY_ROWS = 10_000
DICT_ROWS = 4000
SINGLE_BLOCK_ROWS = 2000
PEER_ROWS = 500
WINDOW_ROWS = 500
REFRESH_EVERY = 50

LEARNERS = {
    "RobustRLS": (RobustRLS(), "quadratic"),
    "NMCARegressor": (NMCARegressor(), "quadratic"),
    "NMCA": (NMCA(), "quadratic"),
    "LTSLasso": (LTSLasso(), "windowed"),
    "RobustNLMS": (RobustNLMS(), "linear"),
    "NMCARegressor, gradient": (NMCARegressor(solver="gradient"), "linear"),
    "NMCA, gradient": (NMCA(solver="gradient"), "linear"),
}


def create_scaled_huber():
    huber = linear_model.LinearRegression(loss=optim.losses.Huber())
    return preprocessing.StandardScaler() | huber


# For each cost class: each peer's factory, and the minimum speedup at `TARGET_FEATURE_COUNTS`.
RIVER_PEERS = {
    "quadratic": {
        "river Bayesian": (lambda: linear_model.BayesianLinearRegression(smoothing=0.99), 4)
    },
    "linear": {
        "river scaler and Huber": (create_scaled_huber, 3.5),
        "river LinearRegression": (linear_model.LinearRegression, 1),
    },
}
ARRAY_TARGETS = {("RobustRLS", 8): 10, ("RobustRLS", 16): 10, ("RobustNLMS", 128): 3}
ARRAY_PEERS = {"quadratic": ("FilterRLS", 0.999), "linear": ("FilterNLMS", 0.1)}


@functools.cache
def generate_rows(n_features, spike_rate):
    hyperplane = streams.Hyperplane(
        ARRAY_ROWS, n_features, n_active=min(n_features, 8), seed=n_features
    )
    data = streams.Spikes(hyperplane, spike_rate).arrays()
    return data.X, data.y


def build_arguments(model, X, y):
    """Return the model's arguments. For an unsupervised one, `y` replaces the last feature."""
    return (X, y) if model._supervised else (np.column_stack([X[:, :-1], y]),)


def convert_to_dicts(table):
    names = [f"x{j}" for j in range(table.shape[1])]
    return [dict(zip(names, row, strict=True)) for row in table.tolist()]


def create_dict_workload(model, X, y, row_count=DICT_ROWS):
    table, *targets = build_arguments(model, X[:row_count], y[:row_count])
    samples = convert_to_dicts(table)
    pairs = list(zip(samples, y.tolist(), strict=False))

    def run_supervised():
        for x, target in pairs:
            model.predict_one(x)
            model.learn_one(x, target)

    def run_unsupervised():
        for x in samples:
            model.predict_one(x)
            model.learn_one(x)

    return Workload(run_supervised if targets else run_unsupervised, row_count)


def create_learning_workload(model, X, y):
    """Return calls of `learn_one` alone, on the rows of `create_array_workload`'s single blocks."""
    table, *targets = build_arguments(model, X[:SINGLE_BLOCK_ROWS], y[:SINGLE_BLOCK_ROWS])
    calls = list(zip(convert_to_dicts(table), *(t.tolist() for t in targets), strict=True))

    def run():
        for arguments in calls:
            model.learn_one(*arguments)

    return Workload(run, len(calls))


def create_array_workload(model, X, y, block_rows=ARRAY_ROWS):
    return create_block_workload(
        model.clone().process,
        build_arguments(model, X, y),
        block_rows,
        min(ARRAY_ROWS, SINGLE_BLOCK_ROWS * block_rows),
    )


def create_river_workload(cost_class, name, n_features, spike_rate):
    return create_dict_workload(
        RIVER_PEERS[cost_class][name][0](), *generate_rows(n_features, spike_rate), PEER_ROWS
    )


def create_lasso_peer_workload(n_features, spike_rate, window_rows=WINDOW_ROWS):
    """Return one refresh in statsmodels and scikit-learn, amortized over `REFRESH_EVERY` rows."""
    X, y = (array[:window_rows] for array in generate_rows(n_features, spike_rate))

    def refresh_fit():
        design = np.column_stack([np.ones(window_rows), X])
        robust_fit = sm.RLM(y, design, sm.robust.norms.TukeyBiweight()).fit()
        leverage = (np.linalg.qr(design)[0] ** 2).sum(axis=1)
        kept = np.abs(robust_fit.resid) < 2.5 * robust_fit.scale * np.sqrt(1 - leverage)
        LassoLarsIC("bic").fit(X[kept], y[kept])

    return Workload(refresh_fit, REFRESH_EVERY)


def create_array_peer(cost_class, n_features, spike_rate, block_rows=ARRAY_ROWS):
    if cost_class == "windowed":
        return "statsmodels and scikit-learn", create_lasso_peer_workload(n_features, spike_rate)
    name, mu = ARRAY_PEERS[cost_class]
    peer, (X, y) = (
        getattr(padasip.filters, name)(n_features, mu=mu, w="zeros"),
        generate_rows(n_features, spike_rate),
    )
    return f"padasip {name}", create_block_workload(
        peer.run, (y, X), min(block_rows, PEER_ROWS), PEER_ROWS
    )


def create_dict_peers(cost_class, n_features, spike_rate):
    if cost_class == "windowed":
        yield *create_array_peer(cost_class, n_features, spike_rate), 15
    for name, (_, target) in RIVER_PEERS.get(cost_class, {}).items():
        yield name, create_river_workload(cost_class, name, n_features, spike_rate), target


def compare_feature_counts(name, model, cost_class):
    cases = *itertools.product(FEATURE_COUNTS, (0.0, 0.1)), (4, 0.1), (16, 0.1)
    for n_features, spike_rate in sorted(cases):
        X, y = generate_rows(n_features, spike_rate)
        job = f"{name}: {n_features} features, {'spiked' if spike_rate else 'clean'}"
        ours = create_dict_workload(model.clone(), X, y)
        for peer, workload, target in create_dict_peers(cost_class, n_features, spike_rate):
            min_speedup = target if n_features in TARGET_FEATURE_COUNTS else None
            yield compare_workloads(f"{job}, dicts", ours, peer, workload, min_speedup)
        min_speedup = ARRAY_TARGETS.get((name, n_features), 2)
        ours = create_array_workload(model, X, y)
        yield compare_workloads(
            f"{job}, arrays",
            ours,
            *create_array_peer(cost_class, n_features, spike_rate),
            min_speedup,
        )


def compare_interfaces(name, model, cost_class):
    (X, y), job = (
        generate_rows(INTERFACE_FEATURE_COUNT, 0.1),
        f"{name}: {INTERFACE_FEATURE_COUNT} features, spiked",
    )
    for block_rows in 1, 16, 1000:
        ours, peer = (
            create_array_workload(model, X, y, block_rows),
            create_array_peer(cost_class, INTERFACE_FEATURE_COUNT, 0.1, block_rows),
        )
        yield compare_workloads(f"{job}, blocks of {block_rows}", ours, *peer, 2)
    ours, dicts = (
        create_array_workload(model, X, y, 1),
        create_learning_workload(model.clone(), X, y),
    )
    yield compare_workloads(f"{job}, blocks of 1", ours, "our learn_one", dicts, 1 / 1.5)
    table, *targets = build_arguments(model, np.tile(X, (10, 1)), np.tile(y, 10))
    arrays = create_block_workload(model.clone().process, (table, *targets), len(table), 1)
    for library in pd, pl:
        frames = library.DataFrame(table), *map(library.Series, targets)
        ours = Workload(functools.partial(model.clone().process, *frames), len(table))
        yield compare_workloads(f"{job}, {library.__name__}", ours, "our arrays", arrays, 1 / 1.3)
    if model._supervised:
        ours = create_dict_workload(compose.Discard("id") | model.clone(), X, y)
        peer = create_dict_workload(compose.Discard("id") | create_scaled_huber(), X, y)
        yield compare_workloads(f"{job}, in a pipeline", ours, "river scaler and Huber", peer)


def generate_comparisons():
    with warnings.catch_warnings(action="ignore"):
        for name, (model, cost_class) in LEARNERS.items():
            yield from compare_feature_counts(name, model, cost_class)
            yield from compare_interfaces(name, model, cost_class)


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
