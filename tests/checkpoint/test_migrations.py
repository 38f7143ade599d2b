"""Checkpoints and pickles of release 0.1.0 open whole, and their streams continue."""

import io
import json

import numpy as np
import pytest

import streamfit as sf
from streamfit import checkpoint
from streamfit.checkpoint.migrations import v1_to_v2
from streamfit.checkpoint.migrations.operations import RecordEditor
from streamfit.runtime.serialization import split_records
from tests.regression_data import cases, files
from tests.regression_data.changes import has_algorithm_changed

V1_CASES = files.list_v1_cases()
TABLES = v1_to_v2.load_schema("v1_to_v2")
# The continuation of a changed algorithm can have this multiple of the error of 0.1.0.
MAX_ERROR_RATIO = 1.25


def read_arrays(data):
    with np.load(io.BytesIO(data), max_header_size=2**18) as archive:
        return split_records(archive["states/0"])


def read_v1_checkpoint(case, row):
    return files.read_v1_member("cases.zip", f"{case}/{row}.ckpt")


def map_v1_keys(old_keys, old_prefix="", new_prefix=""):
    """Return the new key, or None, of each old key. It uses the table, but not the migration."""
    for table in TABLES.values():
        mapping = {old_prefix + old: new and new_prefix + new for old, new in table["keys"].items()}
        if mapping.keys() == old_keys:
            return mapping
        if "nested" in table and mapping.keys() < old_keys:
            nested_keys = old_keys - mapping.keys()
            return mapping | map_v1_keys(nested_keys, *table["nested"].values())
    raise KeyError(old_keys)


@pytest.mark.parametrize("row", cases.SAVE_ROWS)
@pytest.mark.parametrize("case", V1_CASES)
def test_each_migrated_array_equals_its_source(case, row):
    data = read_v1_checkpoint(case, row)
    source = read_arrays(data)
    if has_algorithm_changed(case):
        migrated, _ = v1_to_v2.rename_v1_arrays(source)
    else:
        migrated = read_arrays(checkpoint.dumps(checkpoint.loads(data)))
    mapping = {old: new for old, new in map_v1_keys(set(source)).items() if new}
    assert len(set(mapping.values())) == len(mapping)
    for old_key, new_key in mapping.items():
        np.testing.assert_array_equal(migrated[new_key], source[old_key], old_key, strict=True)


@pytest.mark.parametrize("case", V1_CASES)
def test_fields_that_are_zero_in_the_fixtures_are_migrated_too(case):
    data = read_v1_checkpoint(case, cases.SAVE_ROWS[0])
    source = {
        key: np.full_like(values, number)
        for number, (key, values) in enumerate(read_arrays(data).items(), 1)
    }
    if has_algorithm_changed(case):
        migrated, _ = v1_to_v2.rename_v1_arrays(source)
    else:
        untrained = read_arrays(checkpoint.dumps(checkpoint.loads(data)))
        migrated = v1_to_v2.migrate_v1_arrays(source, untrained)
    for old_key, new_key in map_v1_keys(set(source)).items():
        if new_key:
            np.testing.assert_array_equal(migrated[new_key], source[old_key], old_key)


@pytest.mark.parametrize("row", cases.SAVE_ROWS)
@pytest.mark.parametrize("case", V1_CASES)
def test_v1_pickle_loads_the_same_state_as_the_v1_checkpoint(case, row, tmp_path):
    path = tmp_path / "model.pickle"
    path.write_bytes(files.read_v1_member("cases.zip", f"{case}/{row}.pickle"))
    expected = checkpoint.dumps(checkpoint.loads(read_v1_checkpoint(case, row)))
    assert checkpoint.dumps(checkpoint.load_pickle(path)) == expected


@pytest.mark.parametrize("row", cases.SAVE_ROWS)
@pytest.mark.parametrize("case", V1_CASES)
def test_v1_checkpoint_opens_with_the_same_counters_and_fit(case, row):
    model = checkpoint.loads(read_v1_checkpoint(case, row))
    expected_counters = files.load_v1_results()[f"{case}/counters/{row}"]
    np.testing.assert_array_equal(cases.get_counters(model), expected_counters)
    cases.assert_results_match(cases.get_fit(model), files.load_v1_fits()[f"{case}/{row}"])


@pytest.mark.parametrize("row", cases.SAVE_ROWS)
@pytest.mark.parametrize("case", V1_CASES)
def test_v1_checkpoint_continues_as_in_its_release(case, row):
    model, streams = checkpoint.loads(read_v1_checkpoint(case, row)), files.load_streams()
    results = cases.process_rows(model, case, streams, row, cases.ROW_COUNT)
    expected = files.load_v1_results()[f"{case}/results"][row:]
    error = cases.compute_prediction_error(case, streams, results[:, 0])
    # A changed algorithm can be slower on this one stream. The migration must add nothing to that.
    unsaved = cases.process_rows(cases.CASES[case][0](), case, streams, 0, cases.ROW_COUNT)[row:]
    references = [
        cases.compute_prediction_error(case, streams, r[:, 0]) for r in (expected, unsaved)
    ]
    assert error <= MAX_ERROR_RATIO * max(references)
    if not has_algorithm_changed(case):
        cases.assert_results_match(results, expected)
        expected_counters = files.load_v1_results()[f"{case}/counters/{cases.ROW_COUNT}"]
        np.testing.assert_array_equal(cases.get_counters(model), expected_counters)


@pytest.mark.parametrize("path", sorted(files.V1_DIRECTORY.glob("*.ckpt")), ids=lambda p: p.stem)
def test_v1_file_with_other_options_predicts_as_in_its_release(path):
    note = checkpoint.read_note(path)
    predictions = sf.load(path).process(*note["next"]).prediction
    # The noise SD of these streams is at most 0.1.
    tolerance = 0.1 if has_algorithm_changed(path.stem) else 1e-6
    np.testing.assert_allclose(predictions, note["predictions"], rtol=1e-6, atol=tolerance)


def test_v1_forecaster_checkpoint_forecasts_as_in_its_release():
    forecaster = checkpoint.loads(files.read_v1_member("objects.zip", "forecaster.ckpt"))
    expected = json.loads(files.read_v1_member("objects.zip", "expected.json"))["forecaster"]
    cases.assert_results_match(forecaster.forecast(3), expected)


def test_every_upgrade_names_a_root_state():
    assert v1_to_v2.load_upgrades().keys() <= TABLES.keys()


def test_upgrade_module_applies_to_a_root_and_to_a_nested_learner(tmp_path, monkeypatch):
    (tmp_path / "example.py").write_text(
        "UPGRADES = {'rls': lambda record: record.rename('n_seen', 'row_count')}"
    )
    monkeypatch.setattr(v1_to_v2.features, "__path__", [str(tmp_path)])
    monkeypatch.setattr(v1_to_v2, "load_upgrades", v1_to_v2.load_upgrades.__wrapped__)
    root = v1_to_v2.migrate_v1_arrays(read_arrays(read_v1_checkpoint("RobustRLS", 208)), {})
    assert root["row_count"].tolist() == [208]
    assert "n_seen" not in root
    owner = v1_to_v2.migrate_v1_arrays(read_arrays(read_v1_checkpoint("ARX", 208)), {})
    assert TABLES["arx"]["nested"]["new"] + "row_count" in owner
    assert owner["n_seen"].tolist() == [208]


@pytest.mark.parametrize(
    ("operation", "paths", "expected"),
    [
        ("rename", ("fit", "model"), {"model.a": [1, 2], "model.b": [3, 4], "fitted": [5]}),
        ("rename", ("fit.a", "a"), {"a": [1, 2], "fit.b": [3, 4], "fitted": [5]}),
        ("drop", ("fit",), {"fitted": [5]}),
        ("add", ("extra",), {"fit.a": [1, 2], "fit.b": [3, 4], "fitted": [5], "extra.c": [-5]}),
        ("reset", ("fit",), {"fit.a": [-1, -2, -3], "fit.b": [-4], "fitted": [5]}),
        ("resize", ("fit",), {"fit.a": [1, 2, -3], "fit.b": [3], "fitted": [5]}),
    ],
)
def test_operation_edits_only_its_path_under_the_prefix(operation, paths, expected):
    saved, untrained = create_example_arrays()
    getattr(RecordEditor(saved, untrained).select("learner"), operation)(*paths)
    assert saved.pop("fit.a").tolist() == [[9]]
    assert {key: values[0].tolist() for key, values in saved.items()} == {
        f"learner.{key}": values for key, values in expected.items()
    }


@pytest.mark.parametrize(
    ("operation", "paths", "message"),
    [
        ("drop", ("fi",), "no array matches"),
        ("reset", ("extra",), "no array matches"),
        ("add", ("fit",), "already exists"),
        ("rename", ("fit.a", "fitted"), "already exists"),
    ],
)
def test_operation_on_a_wrong_path_raises(operation, paths, message):
    with pytest.raises(KeyError, match=message):
        getattr(RecordEditor(*create_example_arrays(), "learner."), operation)(*paths)


def test_item_access_computes_a_field_from_another():
    saved, untrained = create_example_arrays()
    record = RecordEditor(saved, untrained, "learner.")
    record["total"] = record["fit.a"].sum(axis=-1)
    assert saved["learner.total"].tolist() == [3]


def create_example_arrays():
    """Return saved and untrained arrays for one state."""
    saved = {"fit.a": [1, 2], "fit.b": [3, 4], "fitted": [5]}
    untrained = {"fit.a": [-1, -2, -3], "fit.b": [-4], "extra.c": [-5]}
    saved, untrained = (
        {f"learner.{key}": np.array([values]) for key, values in arrays.items()}
        for arrays in (saved, untrained)
    )
    return saved | {"fit.a": np.array([[9]])}, untrained
