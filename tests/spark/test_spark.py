"""A local Spark session gives the results of a Fleet, and resumes from its checkpoint."""

import datetime
import decimal
import math
import time

import numpy as np
import pandas as pd
import pytest
from pyspark.errors import StreamingQueryException
from pyspark.sql import functions as sql

import streamfit as sf
from streamfit.spark import process
from tests.scenarios import echo
from tests.scenarios.despiking import despike_aligned
from tests.spark.session import create_local_session

SCHEMA = "sensor string, t long, b double, a double, y double"
COLUMN_OPTIONS = {"key": "sensor", "time": "t", "features": ["b", "a"], "target": "y"}


def simulate_readings(row_count=900):
    rng = np.random.default_rng(0)
    keys, (a, b) = rng.integers(5, size=row_count), rng.normal(size=(2, row_count))
    y = keys * a - b + rng.normal(0, 0.1, row_count) + 30 * (rng.random(row_count) < 0.05)
    a[rng.random(row_count) < 0.02] = np.nan
    t = 1_700_000_000 * 10**9 + rng.integers(1, 1000, row_count).cumsum()
    return pd.DataFrame({"sensor": [f"s{key}" for key in keys], "t": t, "b": b, "a": a, "y": y})


def assert_results_equal(actual, expected, suffixes=("",)):
    for name in "prediction", "error", "spread", "outlier", "skipped", "drift":
        columns = actual[[name + suffix for suffix in suffixes]].to_numpy(float)
        np.testing.assert_array_equal(columns, getattr(expected, name).reshape(len(actual), -1))


def write_input_file(directory, name, rows):
    (directory / "in").mkdir(exist_ok=True)
    rows.sample(frac=1, random_state=0).to_parquet(
        directory / "in" / f"{name}.parquet", index=False
    )


def run_query(spark, directory, model, inject_failure=False):
    """Run the query over all input files. Return every row that it has written so far."""
    # Each key's rows then reach Python in many chunks.
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 17)
    source = spark.readStream.schema(SCHEMA).parquet(str(directory / "in"))
    results = process(source, model, **COLUMN_OPTIONS)
    if inject_failure:
        results = results.where(
            sql.assert_true(results.sensor != "s3", "injected failure").isNull()
        )
    writer = results.writeStream.option("checkpointLocation", str(directory / "state"))
    writer.trigger(availableNow=True).start(str(directory / "out")).awaitTermination()
    return spark.read.parquet(str(directory / "out")).toArrow().to_pandas()


def test_restarted_query_loses_and_duplicates_no_row(tmp_path):
    data, model = simulate_readings(), sf.RobustRLS()
    with create_local_session(tmp_path) as spark:
        write_input_file(tmp_path, "first", data[:40])
        assert len(run_query(spark, tmp_path, model)) == 40
        write_input_file(tmp_path, "second", data[40:500])
        with pytest.raises(StreamingQueryException, match="injected failure"):
            run_query(spark, tmp_path, model, inject_failure=True)
    write_input_file(tmp_path, "third", data[500:])
    with create_local_session(tmp_path) as spark:
        run_query(spark, tmp_path, model)
        actual = run_query(spark, tmp_path, model).sort_values("t", ignore_index=True)
    pd.testing.assert_frame_equal(actual[data.columns], data, check_exact=True)
    assert_results_equal(actual, sf.Fleet(model).process(data.sensor, data[["b", "a"]], data.y))
    assert not actual.late.any()


def test_monitor_columns_equal_those_of_a_fleet(tmp_path):
    plant = sf.streams.SensorPlant(900, 3, n_factors=1, faults=[("bias", 1, 800, 900)])
    data = pd.DataFrame(plant.arrays().X, columns=list("bay")).assign(t=range(900), key="k")
    model = sf.ProcessMonitor()
    with create_local_session(tmp_path) as spark:
        results = process(
            spark.createDataFrame(data), model, key="key", time="t", features=[*"bay"]
        )
        actual = results.orderBy("t").toArrow().to_pydict()
    expected = sf.Fleet(model).process(data.key, data[[*"bay"]]).get_columns("bay")
    assert {name: actual[name] for name in expected} == {n: c.tolist() for n, c in expected.items()}
    assert actual["sensor"][-1] == "a"


class TestInOneSession:
    @pytest.fixture(scope="class")
    @staticmethod
    def spark(tmp_path_factory):
        with create_local_session(tmp_path_factory.mktemp("spark")) as session:
            yield session

    def test_late_rows_are_output_and_counted_but_not_learned(self, spark, tmp_path):
        data, model = simulate_readings(300), sf.RobustRLS()
        late = data.index.isin([20, 21, 60])
        write_input_file(tmp_path, "first", data[~late & (data.index < 200)])
        run_query(spark, tmp_path, model)
        write_input_file(tmp_path, "second", data[late | (data.index >= 200)])
        actual = run_query(spark, tmp_path, model).sort_values("t", ignore_index=True)
        assert actual.late.tolist() == late.tolist()
        assert actual[late][["prediction", "outlier"]].isna().all(axis=None)
        assert actual.groupby("sensor").n_late.max().sum() == 3
        on_time = data[~late]
        assert_results_equal(
            actual[~late], sf.Fleet(model).process(on_time.sensor, on_time[["b", "a"]], on_time.y)
        )

        write_input_file(tmp_path, "third", data[:1])
        with pytest.raises(StreamingQueryException, match="another model"):
            run_query(spark, tmp_path, sf.RobustRLS(memory=50))
        assert run_query(spark, tmp_path, model).late.sum() == 4

    def test_idle_key_is_dropped_after_timeout(self, spark, tmp_path):
        data = simulate_readings(100)
        write_input_file(tmp_path, "first", data)
        source = spark.readStream.schema(SCHEMA).parquet(str(tmp_path / "in"))
        results = process(source, sf.RobustRLS(), **COLUMN_OPTIONS, idle_timeout=0.5)
        writer = results.writeStream.option("checkpointLocation", str(tmp_path / "state"))
        query = writer.start(str(tmp_path / "out"))
        deadline, key_counts = time.monotonic() + 300, []
        while key_counts[-1:] != [0] and query.isActive and time.monotonic() < deadline:
            time.sleep(0.2)
            key_counts = [p.stateOperators[0].numRowsTotal for p in query.recentProgress]
        query.stop()
        assert (key_counts[0], key_counts[-1]) == (5, 0)
        assert spark.read.parquet(str(tmp_path / "out")).count() == 100

    @pytest.mark.parametrize(
        ("model", "features", "target", "suffixes"),
        [
            (sf.RobustRLS(), ["b", "a"], ["y"], [""]),
            (sf.NMCA(), ["y", "a", "b"], [], [""]),
            (sf.ARX(1, 1), ["a"], ["y", "b"], ["_y", "_b"]),
            (sf.ARX(2, 0), [], ["y"], [""]),
            (sf.AdaptiveFilter(2), ["b"], ["y"], [""]),
            (sf.AdaptiveFilter(2), ["b", "a"], ["y"], [""]),
            (sf.Despiker(), ["y", "a"], [], ["_y", "_a"]),
        ],
    )
    def test_static_frame_matches_a_fleet(self, spark, model, features, target, suffixes):
        data = simulate_readings()
        data["t"] = pd.to_datetime(data.t - data.t[0], unit="ms", utc=True)
        frame = spark.createDataFrame(data[::-1])
        actual = process(frame, model, key="sensor", time="t", features=features, target=target)
        time_options = {"t": data.t} if isinstance(model, sf.Despiker) else {}
        y = data[target] if target else None
        expected = sf.Fleet(model).process(data.sensor, data[features], y, **time_options)
        assert_results_equal(actual.toArrow().to_pandas().sort_values("t"), expected, suffixes)

    def test_delayed_results_of_a_static_frame_are_on_their_own_rows(self, spark):
        data, model = simulate_readings(), sf.Despiker(delay=3)
        options = {"key": "sensor", "time": "t", "features": "y"}
        actual = process(spark.createDataFrame(data), model, **options).toArrow().to_pandas()
        assert len(actual) == len(data)
        for _, rows in actual.sort_values("t").groupby("sensor"):
            expected, _ = despike_aligned(rows.y, rows.t, delay=3)
            np.testing.assert_array_equal(rows.prediction, expected)

    def test_echo_canceller_results_of_a_static_frame_are_on_their_own_rows(self, spark):
        far_end, model = echo.simulate_speech(0, 8000, 1.5), sf.EchoCanceller(8000)
        call = echo.simulate_call(8000, far_end, echo.simulate_room_response(0, 8000))
        data = pd.DataFrame({"far": far_end, "mic": call.echo, "t": range(len(far_end)), "key": 0})
        options = {"key": "key", "time": "t", "features": "far", "target": "mic"}
        results = process(spark.createDataFrame(data[::-1]), model, **options)
        expected = echo.cancel_echo(model.clone(), far_end, call.echo)
        np.testing.assert_array_equal(results.orderBy("t").toArrow()["error"], expected)
        assert echo.compute_erle(call, expected) > 3

    def test_streaming_frame_refuses_a_delay(self, spark):
        frame = spark.readStream.format("rate").load()
        with pytest.raises(ValueError, match="without a delay"):
            process(frame, sf.Despiker(delay=2), key="value", time="timestamp", features="value")

    @pytest.mark.parametrize("time", ["utc", "local", "day", "seconds", "big"])
    def test_input_columns_are_returned_unchanged(self, spark, time):
        spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
        # The first two are both half past two in Berlin.
        start = datetime.datetime(2023, 10, 29, 0, 30, 0, 123456)
        timestamps = [start + datetime.timedelta(hours=hours) for hours in (0, 1, 50)]
        rows = [
            (
                7,
                timestamp.replace(tzinfo=datetime.UTC),
                timestamp,
                timestamp.date(),
                i / 3,
                2**62 + i,
                y,
                [i, None],
                "{é",
            )
            for i, (timestamp, y) in enumerate(
                zip(timestamps, [0.1, math.nan, -math.inf], strict=True)
            )
        ]
        rows = [(*row, decimal.Decimal("1.10")) for row in rows] + [(7, *[None] * 9)]
        frame = spark.createDataFrame(
            rows,
            "key int, utc timestamp, local timestamp_ntz, day date, seconds double, big long, "
            "`y.raw` double, row array<int>, _corrupt_record string, price decimal(5,2)",
        )
        actual = process(
            frame, sf.RobustRLS(), key="key", time=time, features="price", target="y.raw"
        )
        actual = actual.orderBy(sql.col("big").asc_nulls_last()).collect()
        assert repr([row[:10] for row in actual]) == repr([row[:] for row in frame.collect()])
        assert [row.skipped for row in actual] == [False, True, True, None]
        assert [row.late for row in actual] == [False, False, False, True]

    def test_invalid_arguments_raise_before_the_query_runs(self, spark):
        frame = spark.createDataFrame([], SCHEMA + ", Error string")
        for model, changes, message in [
            (sf.RobustRLS(), {"key": "Sensor2"}, "no column 'Sensor2'"),
            (sf.RobustRLS(), {"time": "when"}, "no column 'when'"),
            (sf.RobustRLS(), {"time": "sensor"}, "numbers or timestamps"),
            (sf.RobustRLS(), {"features": "sensor"}, "'sensor' must hold numbers"),
            (sf.RobustRLS(), {"features": ["a", "a"]}, "named twice"),
            (sf.RobustRLS(), {"target": ()}, "needs a target"),
            (sf.RobustRLS(), {"prefix": ""}, "already has a column 'error'"),
            (sf.RobustRLS(initial_weights=[1.0]), {}, "1 values for 2 features"),
            (sf.RobustRLS(), {"idle_timeout": 0}, "idle_timeout"),
            (sf.NMCA(), {}, "takes no target"),
            (sf.Fleet(sf.RobustRLS()), {}, "model must be"),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                process(frame, model, **COLUMN_OPTIONS | {"prefix": "fit_"} | changes)
        assert (
            "fit_error" in process(frame, sf.RobustRLS(), **COLUMN_OPTIONS, prefix="fit_").columns
        )


def test_hum_canceller_columns_equal_the_library_result(tmp_path):
    seconds = np.arange(2000) / 250
    values = np.sin(2 * np.pi * 50 * seconds) + np.random.default_rng(0).normal(0, 0.1, 2000)
    data, model = pd.DataFrame({"sensor": "s0", "t": seconds, "v": values}), sf.HumCanceller(250)
    with create_local_session(tmp_path) as spark:
        frame = process(spark.createDataFrame(data), model, key="sensor", time="t", features=["v"])
        actual = frame.toPandas().sort_values("t")
    expected = model.process(values)
    assert expected.error.any()
    assert_results_equal(actual, expected)
