"""The parts of the Spark adapter that need no Spark session. tests/spark has the others."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamfit as sf
from streamfit.spark import _Job

# Release 0.1.0 wrote this state for `create_rls_job()`, after 200 rows of which 2 were late.
V1_STATE_PATH = Path(__file__).parent / "regression_data/checkpoints/v1/spark_state.bin"
V1_LATEST_TIME = 1_700_000_000_000_000_199


def create_rls_job(**options):
    return _Job(sf.RobustRLS(**options), ["b", "a"], ["y"], is_datetime=False)


def create_rows(times, values):
    """Return one key's rows as Spark passes them to a worker, each with the same `values`."""
    columns = {"key": "s0", "row": list(map(str, times)), "has_time": True, "time": times}
    return pd.DataFrame(columns | {f"v{j}": value for j, value in enumerate(values)})


def test_state_from_release_0_1_0_is_restored_and_continues():
    job = create_rls_job()
    state = job.restore_state(V1_STATE_PATH.read_bytes())
    assert (state.latest_time, state.n_late) == (V1_LATEST_TIME, 2)
    assert (state.model.n_seen, state.model.n_skipped, state.model.n_outliers) == (198, 1, 7)
    assert state.model.weights == pytest.approx({"b": -0.992109369398101, "a": 2.0052627729909167})
    rows = create_rows([V1_LATEST_TIME - 1, V1_LATEST_TIME + 1], [1.0, 2.0, 6.0])
    results, state = job.process_rows(rows, state)
    results.columns = ["row", *job.get_result_types()]
    assert results.late.tolist() == [True, False]
    assert results.prediction[1] == pytest.approx(6.015411100643416)
    state = job.restore_state(job.encode_state(state))
    assert (state.latest_time, state.n_late, state.model.n_seen) == (V1_LATEST_TIME, 3, 199)
    assert state.recent_times == [V1_LATEST_TIME, V1_LATEST_TIME + 1]


def test_state_from_release_0_1_0_with_other_options_raises():
    with pytest.raises(ValueError, match="another model or other columns"):
        create_rls_job(memory=50).restore_state(V1_STATE_PATH.read_bytes())


@pytest.mark.parametrize(
    ("model", "features", "targets", "expected"),
    [
        (sf.RobustRLS(), ["b", "a"], ["y"], ["error"]),
        (sf.NMCA(), ["b", "a"], [], ["error"]),
        (sf.ARX(1, 1), ["a"], ["y", "b"], ["error_y", "error_b"]),
        (sf.Despiker(), ["y"], [], ["error"]),
        (sf.Despiker(), ["y", "a"], [], ["error_y", "error_a"]),
    ],
)
def test_each_output_has_its_columns_even_if_all_rows_are_late(model, features, targets, expected):
    job = _Job(model, features, targets, is_datetime=False)
    job.check_columns()
    names, values = list(job.get_result_types()), [1.0] * len(features + targets)
    assert [name for name in names if name.startswith("error")] == expected
    on_time_results, state = job.process_rows(create_rows([5, 6], values), None)
    late_results, state = job.process_rows(create_rows([1], values), state)
    assert on_time_results.shape[1] == late_results.shape[1] == 1 + len(names)
    assert state.n_late == 1


def test_monitor_adds_the_isolated_sensor_and_nulls_for_late_rows():
    plant = sf.streams.SensorPlant(500, 4, n_factors=1, faults=[("bias", 1, 400, 500)])
    job = _Job(sf.ProcessMonitor(), list("dcba"), [], is_datetime=False)
    result_types = job.get_result_types()
    results, state = job.process_rows(create_rows(range(500), plant.arrays().X.T), None)
    results.columns = ["row", *result_types]
    assert [result_types[name] for name in ("alarm", "sensor")] == ["boolean", "string"]
    assert results.sensor[400:].tolist() == ["c"] * 100
    assert results.contribution_c[400:].tolist() == results.score[400:].tolist()
    late_results, _ = job.process_rows(create_rows([1], [0.0] * 4), state)
    assert late_results.iloc[0, 1:-2].isna().all()


def list_late_times(job, batches):
    data, late_times = None, []
    for times in batches:
        rows = create_rows(times, [1.0] * len(job.features + job.targets))
        results, state = job.process_rows(rows, data and job.restore_state(data))
        results.columns, data = ["row", *job.get_result_types()], job.encode_state(state)
        late_times += results.row[results.late].astype(int).tolist()
    return late_times


@pytest.mark.parametrize("batch_size", [1, 2, 7, 100])
@pytest.mark.parametrize("index", [0, 1, 2, 30])
@pytest.mark.parametrize("future_time", [1000, 2**62])
def test_one_far_future_time_makes_no_row_late(batch_size, index, future_time):
    times = [*range(index), future_time, *range(index, 40)]
    batches = [times[start : start + batch_size] for start in range(0, len(times), batch_size)]
    assert list_late_times(create_rls_job(), [*batches, [38, 40]]) == [38]


def test_real_gap_is_confirmed_by_later_times():
    batches = [list(range(20)), list(range(5000, 5017)), [25, 5017]]
    assert list_late_times(create_rls_job(), batches) == [25]


def test_despiker_flags_only_spikes_after_far_future_time():
    job, state = _Job(sf.Despiker(), ["y"], [], is_datetime=True), None
    values = np.random.default_rng(0).normal(size=400) + np.arange(400) / 10
    values[300] += 50
    times = 1_700_000_000 * 10**6 + 10**6 * np.arange(400)
    # 9999-12-31, in microseconds.
    times[199] = 253_402_214_400 * 10**6
    for rows in slice(200), slice(200, None):
        results, state = job.process_rows(create_rows(times[rows], [values[rows]]), state)
    results.columns = ["row", *job.get_result_types()]
    assert np.flatnonzero(results.outlier).tolist() == [100]


def test_missing_pyspark_raises_an_error_that_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    with pytest.raises(ImportError, match=r"streamfit\[spark\]"):
        sf.spark.process(None, sf.RobustRLS(), key="sensor", time="t")
