"""Spark on one core compared with a fleet, from Parquet files to results.

Run `python -m benchmarks.speed.spark`. It needs the `spark` extra and Java 17.
"""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.speed.fleet import FEATURES, simulate_sensors
from benchmarks.support.timing import Comparison, measure_microseconds_per_row, print_comparisons
from streamfit import Fleet, RobustRLS
from streamfit.spark import process
from tests.spark.session import create_local_session

ROWS = 400_000
MICRO_BATCHES = 4
FEATURE_NAMES = [f"x{j}" for j in range(FEATURES)]
COLUMN_OPTIONS = {"key": "sensor", "time": "t", "features": FEATURE_NAMES, "target": "y"}


def write_files(directory, key_count, rows):
    keys, X, y = simulate_sensors(key_count, rows // key_count)
    data = pd.DataFrame(X, columns=FEATURE_NAMES).assign(sensor=keys, t=range(len(y)), y=y)
    directory.mkdir()
    for part, chunk in data.groupby(data.t * MICRO_BATCHES // len(y)):
        chunk.to_parquet(directory / f"{part}.parquet", index=False)


def run_fleet(directory):
    fleet = Fleet(RobustRLS())
    for path in sorted(directory.iterdir()):
        data = pd.read_parquet(path)
        fleet.process(data.sensor, data[FEATURE_NAMES], data.y)


def run_static(spark, directory):
    results = process(spark.read.parquet(str(directory)), RobustRLS(), **COLUMN_OPTIONS)
    results.write.format("noop").mode("append").save()


def run_streaming(spark, directory):
    reader = spark.readStream.schema(spark.read.parquet(str(directory)).schema)
    source = reader.option("maxFilesPerTrigger", 1).parquet(str(directory))
    writer = process(source, RobustRLS(), **COLUMN_OPTIONS).writeStream.format("noop")
    writer = writer.option("checkpointLocation", tempfile.mkdtemp(dir=directory.parent))
    writer.trigger(availableNow=True).start().awaitTermination()


def generate_comparisons(rows=ROWS, key_counts=(10, 1000)):
    measure_cost = partial(measure_microseconds_per_row, rows=rows, repeats=1)
    with (
        tempfile.TemporaryDirectory() as root_directory,
        create_local_session(root_directory) as spark,
    ):
        for key_count in key_counts:
            directory = Path(root_directory, f"{key_count}-keys")
            write_files(directory, key_count, rows)
            fleet = measure_cost(partial(run_fleet, directory))
            for mode, run in ("static", run_static), ("streaming", run_streaming):
                label = f"Spark, {mode}, {key_count:,} keys"
                yield Comparison(
                    label, measure_cost(partial(run, spark, directory)), "Fleet", fleet
                )


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
