"""A fleet compared with a dict of river's pipelines, with the start-up of every model included.

Run `python -m benchmarks.speed.fleet`.
"""

import collections
import tracemalloc
from functools import partial

import numpy as np
from river import linear_model, optim, preprocessing

from benchmarks.support.timing import (
    Comparison,
    Workload,
    compare_workloads,
    measure_microseconds_per_row,
    print_comparisons,
)
from streamfit import Fleet, RobustRLS

KEYS = 10_000
FEATURES = 4
# A model's first rows cost the most, so the ratio depends on how many each key has.
MIN_ROWS_PER_KEY = 20
MAX_ROWS_PER_KEY = 100
BLOCK_ROWS = 100_000
LONG_KEY_COUNT = 50
LONG_ROWS_PER_KEY = 2000


def simulate_sensors(key_count, rows_per_key):
    """Return keys in random order, each with its own weights, and 5% of outliers."""
    rng, rows = np.random.default_rng(0), key_count * rows_per_key
    keys, X = rng.integers(key_count, size=rows), rng.normal(size=(rows, FEATURES))
    y = np.einsum("ij,ij->i", X, rng.normal(size=(key_count, FEATURES))[keys])
    return keys, X, y + rng.normal(0, 0.1, rows) + 10.0 * (rng.random(rows) < 0.05)


def run_fleet(data, threads=1, block_rows=None):
    fleet, rows = Fleet(RobustRLS(), threads=threads), len(data[0])
    for start in range(0, rows, block_rows or rows):
        fleet.process(*(column[start : start + (block_rows or rows)] for column in data))
    return fleet


def create_huber_pipeline():
    return preprocessing.StandardScaler() | linear_model.LinearRegression(loss=optim.losses.Huber())


def convert_to_dicts(keys, X, y):
    return list(
        zip(keys.tolist(), (dict(enumerate(x)) for x in X.tolist()), y.tolist(), strict=True)
    )


def run_river(rows):
    models = collections.defaultdict(create_huber_pipeline)
    for key, x, y in rows:
        model = models[key]
        model.predict_one(x)
        model.learn_one(x, y)
    return models


def run_fleet_by_row(rows):
    fleet = Fleet(RobustRLS())
    for key, x, y in rows:
        fleet.predict_one(key, x)
        fleet.learn_one(key, x, y)


def measure_bytes_per_model(build):
    tracemalloc.start()
    models = build()
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return allocated_bytes / len(models)


def generate_comparisons(key_count=KEYS):
    peer_name = "a dict of scaled Huber pipelines"
    for rows_per_key in MIN_ROWS_PER_KEY, MAX_ROWS_PER_KEY:
        data, label = (
            simulate_sensors(key_count, rows_per_key),
            f"Fleet, {key_count:,} keys of {rows_per_key} rows",
        )
        rows = convert_to_dicts(*data)
        measure_cost = partial(measure_microseconds_per_row, rows=len(rows), repeats=3)
        peer_cost, fleet_cost = (
            measure_cost(partial(run_river, rows), repeats=1),
            measure_cost(partial(run_fleet, data)),
        )
        yield Comparison(label, fleet_cost, peer_name, peer_cost, 10)
        yield Comparison(
            f"{label}, two threads",
            measure_cost(partial(run_fleet, data, 2)),
            "one",
            fleet_cost,
            1.6,
        )
        row_cost = measure_cost(partial(run_fleet_by_row, rows), repeats=1)
        yield Comparison(f"{label}, a dict at a time", row_cost, peer_name, peer_cost, 4)
        if rows_per_key == MIN_ROWS_PER_KEY:
            allocated_bytes = (
                measure_bytes_per_model(run)
                for run in (partial(run_fleet, data), partial(run_river, rows))
            )
            yield Comparison(
                "Fleet, memory a key",
                next(allocated_bytes),
                peer_name,
                next(allocated_bytes),
                1,
                "B",
            )
    string_key_data = (np.char.add("sensor-", data[0].astype(str)), *data[1:])
    yield Comparison(
        f"{label}, text keys",
        measure_cost(partial(run_fleet, string_key_data)),
        peer_name,
        peer_cost,
        10,
    )
    block_cost = measure_cost(partial(run_fleet, data, block_rows=BLOCK_ROWS))
    yield Comparison(f"{label}, blocks of {BLOCK_ROWS:,}", block_cost, peer_name, peer_cost, 10)
    rows = convert_to_dicts(*simulate_sensors(LONG_KEY_COUNT, LONG_ROWS_PER_KEY))
    yield compare_workloads(
        f"Fleet, {LONG_KEY_COUNT} keys of {LONG_ROWS_PER_KEY:,} rows, a dict at a time",
        Workload(partial(run_fleet_by_row, rows), len(rows)),
        peer_name,
        Workload(partial(run_river, rows), len(rows)),
        4,
    )
    large_data = simulate_sensors(10 * key_count, MAX_ROWS_PER_KEY)
    large_cost = measure_microseconds_per_row(
        partial(run_fleet, large_data), len(large_data[0]), repeats=1
    )
    yield Comparison(
        f"Fleet, {10 * key_count:,} keys", large_cost, f"{key_count:,} keys", fleet_cost, 0.5
    )


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
