"""Each key's results are bitwise equal to a separate model's, for any split into blocks."""

import collections
import copy
import itertools
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamfit as sf
from streamfit import Fleet, RobustRLS
from streamfit.checkpoint import dumps, loads

MODELS = {
    "rls": RobustRLS(),
    "warm_start": RobustRLS(initial_weights=[1.0, 2.0, 3.0], memory=100),
    "nlms": sf.RobustNLMS(),
    "tls": sf.NMCARegressor(),
    "lasso": sf.LTSLasso(window_size=60),
    "plane": sf.NMCA(),
    "arx": sf.ARX(1, 2),
    "narx": sf.NARX(1, 1, degree=2),
    "despiker": sf.Despiker(delay=1),
}
FEATURE_NAMES = ["temperature", "flow", "pressure"]


def simulate_stream(row_count=1500, key_count=7, seed=0):
    rng = np.random.default_rng(seed)
    keys, X = rng.integers(key_count, size=row_count), rng.normal(size=(row_count, 3))
    y = (X * rng.normal(size=(key_count, 3))[keys]).sum(axis=1) + rng.normal(0, 0.1, row_count)
    y[rng.random(row_count) < 0.05] += 30
    X[rng.random(X.shape) < 0.01] = np.nan
    return keys, X, y


def select_arguments(model, X, y):
    return (X,) if isinstance(model, sf.NMCA | sf.Despiker) else (X, y)


def get_result_bytes(result):
    return result._table.tobytes()


def assert_matches_separate_models(model, keys, data, **options):
    fleet = Fleet(model)
    blocks = slice(len(keys) // 3), slice(len(keys) // 3, None)

    def process_rows(target, rows, *leading):
        keywords = {name: column[rows] for name, column in options.items()}
        return target.process(*leading, *(column[rows] for column in data), **keywords)

    tables = [process_rows(fleet, block, keys[block])._table for block in blocks]
    for key in set(keys.tolist()):
        reference, rows = model.clone(), keys == key
        expected = process_rows(reference, rows)
        assert np.concatenate(tables, axis=1)[:, rows].tobytes() == get_result_bytes(expected)
        assert dumps(fleet[key]) == dumps(reference)
    return fleet


@pytest.mark.parametrize("as_table", [np.asarray, lambda X: pd.DataFrame(X, columns=FEATURE_NAMES)])
@pytest.mark.parametrize("name", MODELS)
def test_each_key_matches_a_separate_model(name, as_table):
    keys, X, y = simulate_stream()
    fleet = assert_matches_separate_models(
        MODELS[name], keys, select_arguments(MODELS[name], as_table(X), y)
    )
    assert fleet.table()["n_seen"].sum() == len(keys)


def test_sample_weights_multiple_outputs_and_no_input_match_separate_models():
    keys, X, y = simulate_stream()
    assert_matches_separate_models(RobustRLS(), keys, (X, y), w=np.arange(len(y)) % 3)
    assert_matches_separate_models(sf.ARX(1, 1), keys, (y, pd.DataFrame(X, columns=FEATURE_NAMES)))
    result = Fleet(sf.ARX(2, 0)).process(keys, None, y)
    assert result._table[:, keys == 0].tobytes() == get_result_bytes(
        sf.ARX(2, 0).process(None, y[keys == 0])
    )


@pytest.mark.parametrize("dtype", ["float", "int64", "datetime64[ns]"])
def test_despiker_keys_have_separate_clocks(dtype):
    keys, _, y = simulate_stream()
    times = 1_700_000_000 * 10**9 + np.random.default_rng(0).integers(10**13, size=len(y)).cumsum()
    times = times.astype(dtype)
    if dtype != "int64":
        times[:600][keys[:600] == 2] = times[::50] = None
    fleet = assert_matches_separate_models(sf.Despiker(), keys, (y,), t=times)
    assert isinstance(fleet.process([0], [1.0]).value[0], float)
    if dtype == "datetime64[ns]":
        with pytest.raises(TypeError, match="earlier times were datetimes"):
            fleet.process([0], [1.0], t=[5.0])


@pytest.mark.parametrize("name", MODELS)
def test_dicts_and_frames_give_identical_states(name):
    model, (keys, X, y) = MODELS[name], simulate_stream(400)
    by_frame, by_dict = Fleet(model), Fleet(model)
    by_frame.learn_many(
        pl.Series(keys), *select_arguments(model, pl.DataFrame(X, FEATURE_NAMES, orient="row"), y)
    )
    for key, row, target in zip(keys, X, y, strict=True):
        by_dict.learn_one(
            key, *select_arguments(model, dict(zip(FEATURE_NAMES, row, strict=True)), target)
        )
    assert dumps(by_dict) == dumps(by_frame)


@pytest.mark.parametrize("name", ["rls", "arx", "despiker"])
def test_new_column_is_added_only_to_keys_in_its_block(name):
    model, (keys, X, y) = MODELS[name], simulate_stream()
    frame, fleet = pd.DataFrame(X, columns=FEATURE_NAMES), Fleet(model)
    reference = collections.defaultdict(model.clone)
    schedule = [
        (FEATURE_NAMES[:2], range(6)),
        (FEATURE_NAMES[::-1], (1, 2, 6)),
        # A regressor or a plant refuses a frame that lacks a dense feature.
        (FEATURE_NAMES[1:2] if name == "despiker" else FEATURE_NAMES, range(7)),
    ]
    for block_index, (columns, selected_keys) in enumerate(schedule):
        rows = (np.arange(len(y)) // 500 == block_index) & np.isin(keys, selected_keys)
        result = fleet.process(keys[rows], *select_arguments(model, frame[rows][columns], y[rows]))
        for key in selected_keys:
            key_rows = rows & (keys == key)
            expected = reference[key].process(
                *select_arguments(model, frame[key_rows][columns], y[key_rows])
            )
            assert result._table[:, keys[rows] == key].tobytes() == get_result_bytes(expected)
    for copied in fleet, loads(dumps(fleet)), pickle.loads(pickle.dumps(fleet)):
        assert copied.keys() == fleet.keys()
        assert all(dumps(copied[key]) == dumps(reference[key]) for key in range(7))


@pytest.mark.parametrize("name", ["rls", "arx"])
def test_frame_that_lacks_a_dense_column_is_refused(name):
    (keys, X, y), fleet = simulate_stream(), Fleet(MODELS[name])
    frame = pd.DataFrame(X, columns=FEATURE_NAMES)
    fleet.process(keys, frame, y)
    with pytest.raises(ValueError, match=f"lacks the .*{FEATURE_NAMES[0]}"):
        fleet.process(keys, frame[FEATURE_NAMES[1:]], y)


def test_invalid_rows_of_one_key_do_not_affect_other_keys():
    keys, X, y = simulate_stream()
    clean, corrupted = Fleet(RobustRLS()), Fleet(RobustRLS())
    expected = clean.process(keys, X, y)
    is_corrupted = keys == 3
    X[is_corrupted] = np.random.default_rng(0).choice(
        [np.inf, np.nan, 1e99, -1e308, 0.0], X[is_corrupted].shape
    )
    corrupted.learn_one("unrelated", {"other": 1.0}, 1e300)
    assert (
        corrupted.process(keys, X, y)._table[:, ~is_corrupted].tobytes()
        == expected._table[:, ~is_corrupted].tobytes()
    )


@given(
    st.lists(st.integers(0, 7), min_size=1, max_size=60),
    st.integers(1, 8),
    st.lists(st.integers(0, 60), max_size=5),
)
@settings(max_examples=150)
def test_block_eviction_matches_row_by_row_lru(keys, max_keys, cuts):
    _, X, y = simulate_stream(len(keys))
    untrained, lru_models, expected, n_evicted = RobustRLS(), {}, [], 0
    untrained._add_features(untrained._features.add_names(range(3)))
    for i, key in enumerate(keys):
        lru_models[key] = lru_models.pop(key) if key in lru_models else copy.deepcopy(untrained)
        if len(lru_models) > max_keys:
            del lru_models[next(iter(lru_models))]
            n_evicted += 1
        expected.append(lru_models[key].process(X[i : i + 1], y[i : i + 1])._table)
    fleet, tables = Fleet(RobustRLS(), max_keys=max_keys), []
    for start, end in itertools.pairwise([0, *sorted(cuts), 60]):
        if end == start + 1 <= len(keys):
            fleet.learn_one(keys[start], dict(enumerate(X[start])), y[start])
            tables.append(expected[start])
        else:
            tables.append(fleet.process(keys[start:end], X[start:end], y[start:end])._table)
        fleet = copy.copy(fleet) if start % 2 else fleet
    assert np.hstack(tables).tobytes() == np.hstack(expected).tobytes()
    assert (fleet.keys(), fleet.n_evicted) == (list(lru_models), n_evicted)
    assert all(dumps(fleet[key]) == dumps(lru_models[key]) for key in lru_models)


def test_evicted_despiker_restarts_its_clock():
    keys, _, y = simulate_stream(600)
    times = 2**60 + 10**15 * np.arange(600)
    by_block, by_row = Fleet(sf.Despiker(), max_keys=6), Fleet(sf.Despiker(), max_keys=6)
    values = [
        by_block.process(keys[s], y[s], t=times[s]).value for s in (slice(99), slice(99, None))
    ]
    expected = [by_row.process_one(*row) for row in zip(keys, y, times, strict=True)]
    assert np.concatenate(values).tolist() == expected
    assert dumps(by_block) == dumps(by_row)


@pytest.mark.parametrize("max_keys", [None, 250])
def test_thread_count_does_not_change_results(max_keys):
    keys, X, y = simulate_stream(20_000, 300)
    keys[::2] = 0
    single_threaded, multithreaded = (
        Fleet(RobustRLS(), max_keys=max_keys, threads=n) for n in (1, 3)
    )
    for _ in range(2):
        assert get_result_bytes(single_threaded.process(keys, X, y)) == get_result_bytes(
            multithreaded.process(keys, X, y)
        )


def test_concurrent_callers_get_identical_results():
    keys, X, y = simulate_stream(3000, 50)
    fleet = Fleet(RobustRLS())

    def process_and_drop(n):
        result = get_result_bytes(fleet.process(keys + 100 * n, X, y))
        fleet.drop(*range(100 * n, 100 * n + 50))
        return result

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(process_and_drop, range(12)))) == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threaded_fleet_gives_identical_results_after_fork():
    data, fleet = simulate_stream(5000, 50), Fleet(RobustRLS(), threads=2)
    fleet.process(*data)
    context = multiprocessing.get_context("fork")
    parent_connection, child_connection = context.Pipe()
    child = context.Process(
        target=lambda: child_connection.send(get_result_bytes(fleet.process(*data))), daemon=True
    )
    child.start()
    assert parent_connection.poll(60)
    assert parent_connection.recv() == get_result_bytes(fleet.process(*data))
    child.join()


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda keys: keys.astype(np.uint8),
        lambda keys: keys.astype(">i4"),
        lambda keys: keys.astype(float),
        lambda keys: np.c_[keys, keys][:, :1],
        lambda keys: pd.Series(keys, index=keys, dtype="Int64"),
        lambda keys: np.char.add("sensor é", keys.astype(str)),
        lambda keys: pd.Series(keys).astype(str).astype("category"),
        lambda keys: pl.Series(keys).cast(pl.String),
        lambda keys: [2**70 + int(key) if key % 2 else str(key) for key in keys],
    ],
)
def test_key_container_type_does_not_change_results(convert):
    keys, X, y = simulate_stream(1000, 200)
    fleet = Fleet(RobustRLS())
    assert get_result_bytes(fleet.process(convert(keys), X, y)) == get_result_bytes(
        Fleet(RobustRLS()).process(keys, X, y)
    )
    assert {type(key) for key in fleet} <= {str, int}
    assert loads(dumps(fleet)).keys() == fleet.keys() == fleet.table()["key"].tolist()


def test_integer_and_string_keys_are_distinct():
    fleet = Fleet(RobustRLS())
    fleet.process([1, "1", np.int64(1), np.str_("1"), 1.0], np.ones(5), np.ones(5))
    assert {key: fleet[key].n_seen for key in fleet} == {1: 3, "1": 2}


def test_invalid_input_raises_without_changing_state():
    fleet, (keys, X, y) = Fleet(RobustRLS(), max_keys=7), simulate_stream(100)
    fleet.process(keys, X, y)
    before, two_rows = dumps(fleet), (X[:2], y[:2])
    for call, message in [
        (lambda: fleet.process([9, None], *two_rows), "string or an integer, not NoneType"),
        (lambda: fleet.process(np.array([9, np.nan]), *two_rows), "string or an integer"),
        (lambda: fleet.process(pl.Series(["a", None]), *two_rows), "string or an integer"),
        (lambda: fleet.process([9, 1.5], *two_rows), "string or an integer"),
        (lambda: fleet.process(np.float32([9, 2**25]), *two_rows), "string or an integer"),
        (lambda: fleet.process("ab", *two_rows), "a key for each row"),
        (lambda: fleet.process([9], *two_rows), "1 values for 2 rows"),
        (lambda: fleet.process([9, 0], X[:2, :2], y[:2]), "X has 2 columns"),
        (lambda: fleet.process([9, 0], X[:2]), "needs the targets"),
        (lambda: fleet.process([9, 0], *two_rows, t=[1, 2]), "takes no t"),
        (lambda: fleet.process([9, 0], *two_rows, w=-1), "sample weights"),
        (lambda: fleet.process([9, 0], pd.DataFrame(np.ones((2, 1025))), y[:2]), "at most 1,024"),
        (lambda: fleet.learn_one(9, {0: "text"}, 1.0), "feature 0"),
        (lambda: fleet.learn_one((1, 2), {0: 1.0}, 1.0), "not tuple"),
        (lambda: fleet.__setitem__(9, RobustRLS(memory=50)), "the fleet's options"),
        (lambda: Fleet(RobustRLS), "model must be"),
        (lambda: Fleet(Fleet(RobustRLS())), "model must be"),
        (lambda: Fleet(RobustRLS(), max_keys=0), "max_keys"),
        (lambda: Fleet(RobustRLS(), threads=0), "threads"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
        assert dumps(fleet) == before
    assert len(fleet.process([], X[:0], y[:0])) == 0


@pytest.mark.parametrize("name", ["rls", "warm_start", "plane"])
def test_prediction_and_scoring_match_a_separate_model_without_changing_state(name):
    model, (keys, X, y) = MODELS[name], simulate_stream()
    fleet, frame = Fleet(model), pd.DataFrame(X, columns=FEATURE_NAMES)
    fleet.process(keys, *select_arguments(model, frame, y))
    before, x = dumps(fleet), dict.fromkeys(FEATURE_NAMES, 1.0)
    predictions = fleet.predict_many(keys + 1, frame)
    for key, reference in (2, fleet[2]), (7, model):
        pd.testing.assert_series_equal(
            predictions[keys + 1 == key],
            reference.predict_many(frame[keys + 1 == key]),
            check_exact=True,
        )
        assert fleet.predict_one(key, x) == reference.predict_one(x)
        sample = select_arguments(model, x, 50.0)
        assert fleet.score_one(key, *sample) == reference.score_one(*sample)
    assert dumps(fleet) == before


def test_keys_can_be_copied_replaced_and_dropped():
    fleet, (keys, X, y) = Fleet(RobustRLS()), simulate_stream()
    first = fleet.process(keys, X, y)
    model, seen_count = fleet[0], fleet[0].n_seen
    model.learn_many(X, y)
    assert fleet[0].n_seen == seen_count
    fleet[0] = fleet["copy"] = model
    assert dumps(fleet["copy"]) == dumps(fleet[0]) == dumps(model)
    del fleet[1]
    fleet.drop(0, 2, "unknown")
    assert set(fleet) == {3, 4, 5, 6, "copy"}
    with pytest.raises(KeyError):
        fleet[1]
    second = fleet.process(keys, X, y)
    assert second._table[:, keys < 3].tobytes() == first._table[:, keys < 3].tobytes()
    assert len(fleet.clone()) == 0


def test_summary_table_identifies_the_faulty_sensor():
    keys, X, y = simulate_stream(7000)
    y[(keys == 4) & (np.arange(7000) % 4 == 0)] -= 50
    fleet = Fleet(RobustRLS())
    fleet.process(np.char.add("s", keys.astype(str)), pd.DataFrame(X, columns=FEATURE_NAMES), y)
    table = pd.DataFrame(fleet.table()).set_index("key")
    assert table.outlier_rate.idxmax() == "s4"
    assert table.weight_flow["s2"] == fleet["s2"].weights["flow"]
    assert table.scale["s2"] == fleet["s2"].scale
    assert pl.DataFrame(fleet.table())["key"].dtype == pl.String


def test_peak_memory_is_within_20_percent_of_max_keys_states():
    _, X, y = simulate_stream(500)
    fleet = Fleet(RobustRLS(), max_keys=4000)
    fleet.process([0], X[:1], y[:1])
    tracemalloc.start()
    for block_index in range(24):
        fleet.process(500 * block_index + np.arange(500), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * 4000 * fleet[11_999]._state.memory.nbytes
    assert loads(dumps(fleet)).keys() == list(range(8000, 12_000))


def test_samples_between_blocks_removals_and_new_features_update_the_current_state():
    rng, fleet, model = np.random.default_rng(0), Fleet(RobustRLS(), max_keys=2), RobustRLS()
    for step in range(120):
        x, y = dict(zip("abc"[: 1 + step // 40], rng.normal(size=3), strict=False)), rng.normal()
        if step % 25 == 24:
            # The next key reuses the memory of the removed one.
            del fleet["key"]
            fleet.learn_one(f"other {step}", x, 100.0)
            model = RobustRLS()
        assert fleet.predict_one("key", x) == model.predict_one(x)
        model.learn_one(x, y)
        if step % 4:
            fleet.learn_one("key", x, y)
        else:
            fleet.process(["key"], pd.DataFrame([x]), [y])
