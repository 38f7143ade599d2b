"""ProcessMonitor beside river's HalfSpaceTrees. Run as `python -m benchmarks.speed.monitoring`."""

import pandas as pd
from river import anomaly, preprocessing

import streamfit
from benchmarks.support.timing import (
    Workload,
    compare_workloads,
    create_block_workload,
    print_comparisons,
)

ROW_COUNT = 3000
TARGET_RATIO = 10
MIN_RATIO = 2
BLOCK_ROWS = (1, 10, 100, 1000)


def create_dict_workload(model, X):
    names = [f"sensor_{j}" for j in range(X.shape[1])]
    samples = [dict(zip(names, row, strict=True)) for row in X.tolist()]

    def process_samples():
        for x in samples:
            model.score_one(x)
            model.learn_one(x)

    return Workload(process_samples, len(samples))


def compare_sensor_count(sensor_count):
    X = streamfit.streams.SensorPlant(ROW_COUNT, sensor_count, faults=()).arrays().X
    job = f"ProcessMonitor, {sensor_count} sensors"
    ours = create_dict_workload(streamfit.ProcessMonitor(), X)
    # HalfSpaceTrees needs features in [0, 1]: from a scaler, or scaled beforehand at no cost.
    pipeline = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    scaled = (X - X.min(axis=0)) / (X.max(axis=0) - X.min(axis=0))
    peer = create_dict_workload(anomaly.HalfSpaceTrees(seed=0), scaled)
    yield compare_workloads(
        f"{job}, dicts",
        ours,
        "MinMaxScaler and HalfSpaceTrees",
        create_dict_workload(pipeline, X),
        TARGET_RATIO,
    )
    name = "HalfSpaceTrees on scaled dicts"
    yield compare_workloads(f"{job}, dicts", ours, name, peer, TARGET_RATIO)
    monitor = streamfit.ProcessMonitor()
    block = Workload(lambda: monitor.process(X), ROW_COUNT)
    yield compare_workloads(f"{job}, array", block, name, peer, MIN_RATIO)
    frame, frame_monitor = pd.DataFrame(X).add_prefix("sensor_"), streamfit.ProcessMonitor()
    block = Workload(lambda: frame_monitor.process(frame), ROW_COUNT)
    yield compare_workloads(f"{job}, frame", block, name, peer, MIN_RATIO)
    for block_rows in BLOCK_ROWS:
        blocks = create_block_workload(monitor.process, [X], block_rows, ROW_COUNT)
        yield compare_workloads(f"{job}, blocks of {block_rows}", blocks, name, peer, MIN_RATIO)


def generate_comparisons():
    for sensor_count in 8, 52:
        yield from compare_sensor_count(sensor_count)


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
