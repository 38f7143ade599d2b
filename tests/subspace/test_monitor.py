"""ProcessMonitor on simulated plants: alarms, isolation, adaptation and interfaces."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import anomaly, preprocessing

import streamfit as sf
from streamfit import checkpoint
from streamfit.streams import SensorFault, SensorPlant

ONSET_ROW = 1500
ROW_COUNT = 3000
SENSOR = 2
NAMES = list("hgfedcba")


def simulate_plant(faults=(), sensor_count=8, **options):
    return SensorPlant(ROW_COUNT, sensor_count, faults=faults, **options).arrays().X


def compute_isolation_rate(result, rows, sensor=SENSOR):
    return np.mean(result.sensor[rows] == sensor)


def convert_to_samples(X):
    return [dict(zip(NAMES, row, strict=True)) for row in X.tolist()]


@pytest.fixture
def X():
    return simulate_plant()


@pytest.mark.parametrize("rate", [0.05, 0.01, 0.002])
@pytest.mark.parametrize(
    "options", [{"correlation": 0}, {"correlation": 0.995}, {"drift": 3}, {"sensor_count": 40}]
)
def test_alarm_rate_without_faults_is_near_false_alarm_rate(options, rate):
    results = [sf.ProcessMonitor(rate).process(simulate_plant(seed=s, **options)) for s in range(3)]
    assert rate / 8 < np.mean([result.outlier for result in results]) < 2 * rate


@pytest.mark.parametrize("adapt", [True, False])
@pytest.mark.parametrize(
    ("kind", "size"), [("bias", 1), ("bias", -1e9), ("drift", 12), ("stuck", 0), ("noise", 1)]
)
def test_fault_is_isolated_for_its_whole_duration_and_not_learned(kind, size, adapt):
    X = simulate_plant([SensorFault(kind, SENSOR, ONSET_ROW, 2700, size)])
    monitor = sf.ProcessMonitor()
    monitor.learn_many(X[:ONSET_ROW])
    result = monitor.process(X[ONSET_ROW:], adapt=adapt)
    assert compute_isolation_rate(result, slice(100, 1200)) > 0.98
    assert result.outlier[1230:].mean() < 0.05
    np.testing.assert_array_equal(result.contributions.max(axis=1), result.score)


def test_repeated_fault_is_detected_each_time():
    faults = [SensorFault("noise", SENSOR, row, row + 150, 1) for row in range(1000, 2800, 300)]
    result = sf.ProcessMonitor().process(simulate_plant(faults))
    assert compute_isolation_rate(result, slice(faults[-1].start, faults[-1].stop)) > 0.9


def test_two_simultaneous_faults_keep_the_alarm(X):
    X[ONSET_ROW:, [2, 5]] += 2 * X.std(axis=0)[[2, 5]]
    assert sf.ProcessMonitor().process(X).outlier[ONSET_ROW:].all()


@pytest.mark.parametrize("adapt", [True, False])
@pytest.mark.parametrize(("kind", "size"), [("bias", 1e6), ("noise", 3), ("stuck", 0)])
def test_second_fault_is_isolated_while_the_first_lasts(kind, size, adapt):
    X, monitor = simulate_plant([SensorFault(kind, 5, 1100, 2700, size)]), sf.ProcessMonitor()
    X[2000:2300, SENSOR] += 2 * X[:, SENSOR].std()
    monitor.learn_many(X[:1000])
    result = monitor.process(X[1000:], adapt=adapt)
    episodes = [episode for episode in result.find_episodes() if episode.alarm_count > 20]
    assert [episode.sensor for episode in episodes] == [5, SENSOR, 5]
    assert [episode.end for episode in episodes] == pytest.approx([1000, 1300, 1700], abs=30)
    assert (result.contributions[1050:1300, 5] > 1).all()
    np.testing.assert_array_equal(result.contributions.max(axis=1), result.score)


def test_other_sensors_follow_drift_while_a_fault_lasts():
    data = SensorPlant(8000, faults=[SensorFault("bias", 5, 1000, 8000, 20)], drift=3).arrays()
    result = sf.ProcessMonitor().process(data.X)
    assert compute_isolation_rate(result, slice(1000, None), sensor=5) > 0.98
    assert np.mean(np.delete(result.contributions[1100:], 5, axis=1).max(axis=1) > 1) < 0.02


def test_long_gap_does_not_reduce_the_sensitivity_to_a_related_sensor():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1)) + rng.normal(0, 0.02, (4000, 2))
    X[1000:3500, 1], X[3700:, 0] = np.nan, X[3700:, 0] + 0.2
    assert sf.ProcessMonitor().process(X).outlier[3720:].all()


def test_nonlinear_sensor_is_reconstructed_better_than_by_any_linear_model():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 1)) + rng.normal(0, 0.02, (3000, 4))
    expected = X[:, 0] + 0.3 * X[:, 0] ** 2
    X[:, 0] = np.where(np.arange(3000) < 2800, expected, np.nan)
    linear_fit = np.polyval(np.polyfit(X[:, 1], expected, 1), X[:, 1])
    errors = (np.array([sf.ProcessMonitor().process(X).value[:, 0], linear_fit]) - expected)[
        :, 2800:
    ]
    assert errors[0].std() < 0.5 * errors[1].std()


def test_one_spike_causes_one_alarm(X):
    X[ONSET_ROW, SENSOR] = 1e30
    result = sf.ProcessMonitor().process(X)
    assert result.sensor[ONSET_ROW - 1 : ONSET_ROW + 10].tolist() == [None, SENSOR] + [None] * 9


def test_new_operating_point_alarms_and_is_then_learned(X):
    clean = SensorPlant(ROW_COUNT, faults=()).arrays().X_clean
    deviations = clean - clean.mean(axis=0)
    X[ONSET_ROW:] += 3 * deviations[np.abs(deviations / clean.std(axis=0)).sum(axis=1).argmax()]
    result = sf.ProcessMonitor().process(X)
    assert result.outlier[ONSET_ROW : ONSET_ROW + 20].mean() > 0.9
    assert result.outlier[ONSET_ROW + 400 :].mean() < 0.02


@pytest.mark.parametrize("kind", ["bias", "noise", "stuck"])
def test_accept_state_ends_the_alarm_and_a_later_fault_is_detected(kind):
    X = simulate_plant([SensorFault(kind, SENSOR, 1000, ROW_COUNT)])
    X[2500:, 5] += 2 * X[:, 5].std()
    monitor = sf.ProcessMonitor()
    monitor.learn_many(X[:1200])
    assert (monitor.status, monitor.isolated_sensor) == ("alarm", SENSOR)
    monitor.accept_state()
    assert (monitor.status, monitor.isolated_sensor) == ("normal", None)
    result = monitor.process(X[1200:])
    assert result.outlier[:1300].mean() < 0.02
    assert compute_isolation_rate(result, slice(1300, None), sensor=5) > 0.98


def add_spikes(X, rng):
    rows = np.flatnonzero(rng.random(ONSET_ROW) < 0.2)
    columns = rng.integers(X.shape[1], size=len(rows))
    X[rows, columns] += X.std(axis=0)[columns] * rng.choice([-50, -5, 5, 50], len(rows))


def replace_columns(X, columns, values):
    X[:, columns] = values


STREAM_EDITS = {
    "spikes": add_spikes,
    "bad start": lambda X, rng: X[:10].fill(1e12),
    "missing": lambda X, rng: np.putmask(X[:ONSET_ROW], rng.random((ONSET_ROW, 8)) < 0.1, np.nan),
    "mostly missing": lambda X, rng: np.putmask(X[:, 1], rng.random(ROW_COUNT) < 0.97, np.inf),
    "empty": lambda X, rng: replace_columns(X, 1, np.nan),
    "constant": lambda X, rng: replace_columns(X, [0, 1], [0.0, 3.3]),
    "duplicate": lambda X, rng: replace_columns(X, 4, X[:, 5]),
    "rare flag": lambda X, rng: replace_columns(X, 1, rng.random(ROW_COUNT) < 0.03),
    "timestamp": lambda X, rng: replace_columns(X, 1, 1.7e12 + 1000 * np.arange(ROW_COUNT)),
    "quantized": lambda X, rng: replace_columns(X, [0, 1], np.round(X / X.std(axis=0) / 2)[:, :2]),
    "jitter": lambda X, rng: replace_columns(
        X, 1, (rng.random(ROW_COUNT) < 0.2) + 0.004 * (rng.random(ROW_COUNT) < 0.1)
    ),
    "held rows": lambda X, rng: np.copyto(X, np.repeat(X, 3, axis=0)[:ROW_COUNT]),
}


@pytest.mark.parametrize("edit", STREAM_EDITS)
def test_irregular_training_stream_gives_a_calibrated_and_sensitive_monitor(edit, X):
    sd = X[:, SENSOR].std()
    STREAM_EDITS[edit](X, np.random.default_rng(0))
    X[2500:, SENSOR] += 2 * sd
    result = sf.ProcessMonitor().process(X)
    assert np.isfinite(result.contributions).all()
    assert result.outlier[ONSET_ROW + 50 : 2500].mean() < 0.025
    assert compute_isolation_rate(result, slice(2500, None)) > 0.95


def test_change_of_a_constant_sensor_is_isolated(X):
    X[:, SENSOR] = 5.0 + (np.arange(ROW_COUNT) >= ONSET_ROW)
    assert compute_isolation_rate(sf.ProcessMonitor().process(X), slice(ONSET_ROW, None)) == 1


@given(st.integers(-60, 60), st.floats(-1e4, 1e4))
def test_units_and_offset_do_not_affect_scores(exponent, offset_sd):
    X = simulate_plant()[:400]
    expected = sf.ProcessMonitor().process(X).score
    X[:, SENSOR] = (X[:, SENSOR] + offset_sd * X[:, SENSOR].std()) * 10.0**exponent
    np.testing.assert_allclose(sf.ProcessMonitor().process(X).score, expected, rtol=1e-5)


def test_missing_readings_are_reconstructed_without_the_faulty_sensor():
    data = SensorPlant(ROW_COUNT, faults=[SensorFault("bias", SENSOR, 2000, ROW_COUNT, 9)]).arrays()
    X = data.X.copy()
    X[ONSET_ROW:, 5] = np.nan
    result = sf.ProcessMonitor().process(X)
    np.testing.assert_array_equal(result.value[~np.isnan(X)], X[~np.isnan(X)])
    errors = (result.prediction - data.X_clean)[ONSET_ROW:] / data.X_clean.std(axis=0)
    assert np.sqrt(np.mean(errors[:, [SENSOR, 5]] ** 2, axis=0)).max() < 0.2
    np.testing.assert_array_equal(result.value[ONSET_ROW:, 5], result.prediction[ONSET_ROW:, 5])


def test_mutated_false_alarm_rate_applies_to_a_trained_monitor(X):
    monitor = sf.ProcessMonitor(1e-4)
    assert monitor.process(X[:1000]).outlier.mean() < 0.003
    monitor.mutate({"false_alarm_rate": 0.1})
    assert 0.03 < monitor.process(X[1000:]).outlier.mean() < 0.2


def test_too_few_rows_give_no_alarm_and_a_warm_up_status():
    X, monitor = simulate_plant(sensor_count=52), sf.ProcessMonitor()
    X[90] *= 100
    result = monitor.process(X[:100])
    assert (monitor.status, monitor.n_rows_needed) == ("warming_up", 54)
    assert not (result.score.any() or result.ready.any())
    assert monitor.process(X[100:200]).ready.tolist() == [False] * 54 + [True] * 46
    assert monitor.n_rows_needed == 0


def test_frozen_model_learns_nothing_and_its_lags_advance(X):
    monitor = sf.ProcessMonitor()
    monitor.learn_many(X[:ONSET_ROW])
    summary, twin = monitor.get_summary(), copy.deepcopy(monitor)
    expected = monitor.process(X[ONSET_ROW:], adapt=False).score
    parts = [twin.process(part, adapt=False).score for part in np.array_split(X[ONSET_ROW:], 7)]
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    assert monitor.get_summary() | {"alarm": 0.0} == summary | {"alarm": 0.0}


def test_dicts_and_frames_give_the_same_results_and_scoring_changes_nothing():
    X = simulate_plant([SensorFault("bias", SENSOR, 400, 450)])[:500]
    X[300:320, 5] = np.nan
    by_frame, by_dict = sf.ProcessMonitor(), sf.ProcessMonitor()
    result = by_frame.process(pd.DataFrame(X, columns=NAMES))
    for row, sample in enumerate(convert_to_samples(X)):
        x = {name: value for name, value in sample.items() if not math.isnan(value)}
        diagnosis = by_dict.diagnose_one(x)
        assert by_dict.score_one(x) == diagnosis.score == result.score[row]
        assert [diagnosis.value[name] for name in NAMES] == result.value[row].tolist()
        if row % 2:
            by_dict.score_one(x | {"a": 1e6})
        by_dict.learn_one(x)
        assert by_dict.isolated_sensor == diagnosis.sensor == result.sensor[row]
    assert result.sensor[420] == NAMES[SENSOR]
    data = checkpoint.dumps(by_dict)
    by_dict.score_many(X)
    assert checkpoint.dumps(by_dict) == data == checkpoint.dumps(by_frame)


def test_sensor_that_appears_late_is_monitored(X):
    frame, monitor = pd.DataFrame(X, columns=NAMES), sf.ProcessMonitor()
    frame.loc[2800:, "a"] += 3 * frame["a"].std()
    monitor.learn_many(frame.iloc[:500, :7])
    result = monitor.process(frame[500:])
    assert result.outlier[:2300].mean() < 0.02
    assert compute_isolation_rate(result, slice(2300, None), "a") > 0.95


def test_river_filter_and_pipeline_classify_a_fault():
    samples = convert_to_samples(simulate_plant([SensorFault("bias", SENSOR, 900, 1000)])[:1000])
    detector = anomaly.ThresholdFilter(sf.ProcessMonitor(), threshold=1)
    pipeline = preprocessing.StandardScaler() | sf.ProcessMonitor()
    alarms = []
    for x in samples:
        alarms.append((detector.classify(detector.score_one(x)), pipeline.score_one(x) > 1))
        detector.learn_one(x)
        pipeline.learn_one(x)
    assert np.mean(alarms[300:900], axis=0).max() < 0.03
    assert np.mean(alarms[900:], axis=0).min() > 0.95


def test_fleet_isolates_the_sensor_of_the_faulty_key_by_name(X):
    keys = np.arange(ROW_COUNT) % 2
    X[2001::2, SENSOR] += 2 * X[:, SENSOR].std()
    fleet = sf.Fleet(sf.ProcessMonitor())
    result = fleet.process(keys, pd.DataFrame(X, columns=NAMES))
    assert compute_isolation_rate(result, slice(2001, None, 2), NAMES[SENSOR]) == 1
    assert result.outlier[2000::2].mean() < 0.03
    assert fleet.table()["alarm"].tolist() == [0, 1]


def test_episodes_have_the_rows_and_the_sensor_of_each_fault():
    plant = SensorPlant()
    result = pickle.loads(pickle.dumps(sf.ProcessMonitor().process(plant.arrays().X)))
    episodes = [episode for episode in result.find_episodes() if episode.alarm_count > 20]
    assert sum(episode.alarm_count for episode in result.find_episodes()) == result.outlier.sum()
    for episode, fault in zip(episodes, plant.faults, strict=True):
        assert episode.sensor == fault.sensor
        assert (episode.start, episode.end) == pytest.approx((fault.start, fault.stop), abs=50)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: sf.ProcessMonitor(0), "false_alarm_rate must be"),
        (lambda m: sf.ProcessMonitor(memory="long"), "memory must be"),
        (lambda m: sf.ProcessMonitor().process(np.zeros((1, 513))), "at most 512"),
        (lambda m: m.process(np.zeros((3, 7))), "X has 7 columns"),
        (lambda m: m.process(np.zeros((3, 8)), adapt="no"), "adapt must be"),
        (lambda m: m.process(pd.DataFrame({"z": [1.0], "a": [1.0]})), "no column for the sensor"),
        (lambda m: m.learn_one({"z": 1.0, "a": "high"}), "feature 'a'"),
    ],
)
def test_invalid_input_raises_and_leaves_the_state_unchanged(call, message, X):
    monitor = sf.ProcessMonitor()
    monitor.learn_many(pd.DataFrame(X[:100], columns=NAMES))
    data = checkpoint.dumps(monitor)
    with pytest.raises((TypeError, ValueError), match=message):
        call(monitor)
    assert checkpoint.dumps(monitor) == data


@pytest.mark.parametrize("sensor_count", [1, 2])
def test_step_in_one_of_few_sensors_alarms(sensor_count):
    X = np.random.default_rng(0).normal(size=(1000, sensor_count))
    X[800:, 0] += 3
    monitor = sf.ProcessMonitor()
    assert len(monitor.process(X[:0])) == 0
    result = monitor.process(X)
    assert result.value.shape == X.shape
    assert (
        result.outlier[:800].mean()
        < 0.03
        < 0.95
        < compute_isolation_rate(result, slice(810, None), 0)
    )
