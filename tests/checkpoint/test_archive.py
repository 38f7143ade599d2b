"""A checkpoint keeps names, clocks and notes, and a damaged one raises a clear error."""

import datetime
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import streamfit as sf
from streamfit.checkpoint import CheckpointError, dumps, loads, read_note
from streamfit.runtime.serialization import get_stored_arrays
from tests.regression_data.cases import create_trained_model


def edit_checkpoint(data, manifest=lambda manifest: None, table=lambda table: table):
    """Return a checkpoint with edit_checkpoint content and valid checksums."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w") as new:
        content = json.loads(old.read("streamfit.json"))
        manifest(content)
        new.writestr("streamfit.json", json.dumps(content))
        with new.open("states/0.npy", "w") as member:
            np.save(member, table(np.load(old.open("states/0.npy"))))
    return out.getvalue()


@pytest.mark.parametrize(
    "model", [sf.RobustRLS(), sf.LTSLasso(), sf.ARX(1, 1), sf.Despiker(delay=2)]
)
def test_features_added_late_keep_their_names_and_order(model):
    rng, model = np.random.default_rng(0), model.clone()
    names = ["z", 3, ("a", 1), np.int64(7), "é\ud800", 2.5, None, b"raw", datetime.date(2020, 1, 2)]
    target = () if isinstance(model, sf.Despiker) else (1.0,)
    for i in range(60):
        model.learn_one({name: rng.normal() for name in names[: 2 + i // 6]}, *target)
    resumed = loads(dumps(model))
    assert resumed._features.names == model._features.names
    for candidate in model, resumed:
        candidate.learn_one(dict.fromkeys([*names, "new"], 0.5), *target)
    assert dumps(resumed) == dumps(model)


def test_loaded_despiker_keeps_its_clock():
    times = pd.date_range("2024-01-01", periods=50, freq="37ms", tz="UTC").to_series()
    model, readings = sf.Despiker(), np.random.default_rng(0).normal(size=(50, 2))
    model.process(readings[:30], times[:30])
    resumed = loads(dumps(model))
    with pytest.raises(TypeError, match="earlier times were datetimes"):
        resumed.process(readings[:1], [5.0])
    for candidate in model, resumed:
        candidate.process(readings[30:], times[30:])
    assert dumps(resumed) == dumps(model)


def test_loaded_forecaster_keeps_the_state_of_its_model():
    forecaster = create_trained_model("ARX").as_forecaster()
    assert loads(dumps(forecaster)).forecast(5) == forecaster.forecast(5)


def test_note_is_read_from_a_path_and_from_bytes(tmp_path):
    note = {"target": "flow", "rows": [1, None]}
    sf.save(create_trained_model(), tmp_path / "model", note)
    assert read_note(tmp_path / "model") == read_note(dumps(create_trained_model(), note)) == note
    assert read_note(dumps(create_trained_model())) is None


def test_numpy_alone_reads_the_stored_arrays():
    model = create_trained_model()
    with np.load(io.BytesIO(dumps(model))) as file:
        (state,) = file["states/0"]
    expected = get_stored_arrays(model._state, model._state.memory[None])
    assert set(state.dtype.names) == set(expected)
    for key, array in expected.items():
        np.testing.assert_array_equal(state[key], array[0])


def test_file_truncated_at_any_length_raises():
    data = dumps(create_trained_model())
    for length in [*range(0, len(data), 61), *range(len(data) - 30, len(data))]:
        with pytest.raises(CheckpointError, match="truncated"):
            loads(data[:length])


def test_flipped_bit_raises_or_has_no_effect():
    data, refused_count = dumps(create_trained_model()), 0
    for index in [*range(80), *range(80, len(data), 53), *range(len(data) - 160, len(data))]:
        damaged = bytearray(data)
        damaged[index] ^= 1 << index % 8
        try:
            assert dumps(loads(damaged)) == data
        except CheckpointError:
            refused_count += 1
    assert refused_count > len(data) // 53


def test_file_of_another_format_raises_with_its_name(tmp_path):
    (tmp_path / "log.csv").write_text("a,b\n1,2\n")
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    pd.to_pickle(create_trained_model(), tmp_path / "model.pickle")
    for path in tmp_path.iterdir():
        with pytest.raises(CheckpointError, match=f"{path.name} is not a streamfit checkpoint"):
            sf.load(path)
    with pytest.raises(FileNotFoundError):
        sf.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(version=99), "newer streamfit.*format 99"),
        (lambda m: m["model"].update({"class": "dict"}), "no model called 'dict'"),
        (lambda m: m["model"]["options"].update(memory=-1), "memory must be"),
        (
            lambda m: m["blocks"][0].update(names=[0], columns=[0]),
            "the options call for|outside its range",
        ),
        (lambda m: m["blocks"][0].update(names=[0, 5]), "names and columns differ"),
        (lambda m: m["blocks"].clear(), "damaged"),
    ],
)
def test_inconsistent_manifest_raises(edit, message):
    with pytest.raises(CheckpointError, match=message):
        loads(edit_checkpoint(dumps(create_trained_model()), edit))


def test_object_array_is_never_unpickled():
    with pytest.raises(CheckpointError, match="OBJECT array"):
        loads(edit_checkpoint(dumps(create_trained_model()), table=lambda table: np.array([None])))


def test_missing_array_raises_with_its_key():
    def remove_field(table):
        return table[[key for key in table.dtype.names if key != "n_changes"]]

    with pytest.raises(CheckpointError, match="'n_changes' is missing"):
        loads(edit_checkpoint(dumps(create_trained_model()), table=remove_field))
