"""Layouts name the fields of one array, in Python, in compiled code and in saved records."""

import copy
import pickle

import numpy as np
import pytest

from streamfit.runtime.drivers import run_sample
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored
from streamfit.runtime.serialization import get_stored_arrays, restore_arrays
from streamfit.runtime.state import ModelState, write_result


class Buffer(Layout, schema_name="buffer"):
    index: int = stored("next", valid=lambda self: range(len(self.values)))
    values: Vector = stored("data")

    def append_value(self, value):
        self.values[self.index] = value
        self.index = (self.index + 1) % len(self.values)


class Parent(ModelState, schema_name="parent"):
    is_started: bool = stored("is_started")
    gain: float = stored("gain")
    table: Matrix = stored("table")
    work_array: Vector = scratch()
    recent: Buffer = stored(inline=True)
    channels: list[Buffer] = stored("channels")

    def step(self, row, weight, out):
        self.is_started = True
        self.table[1, 2] += self.gain * row[0]
        self.recent.append_value(row[0])
        self.channels[1].append_value(-row[0])
        write_result(out, 0, (self.table[1, 2], 0.0, 0.0, 0))


def create_parent():
    buffer = Buffer(values=np.zeros(2))
    return Parent(
        gain=0.5,
        table=np.arange(6).reshape(2, 3),
        work_array=np.zeros(4),
        recent=buffer,
        channels=[buffer] * 3,
    )


def get_arrays(state):
    return get_stored_arrays(state, state.memory[None])


def test_fields_are_typed_views_of_one_array():
    state = create_parent()
    state.n_seen = 2**62 + 1
    state.channels[2].append_value(7.0)
    view = Parent.from_memory(state.memory)
    assert (view.n_seen, view.gain, view.is_started) == (2**62 + 1, 0.5, False)
    assert [channel.values.tolist() for channel in view.channels] == [[0, 0], [0, 0], [7, 0]]
    assert np.shares_memory(view.table, state.memory)


def test_compiled_method_writes_the_same_bits_as_python():
    compiled, interpreted = create_parent(), create_parent()
    for value in 2.0, 4.0, 6.0:
        outcome = run_sample(compiled, "step", {"a": value}, ("a",), None)
        interpreted.step(np.array([value]), 1.0, np.empty((1, 4)))
    assert outcome[0] == 11.0
    assert compiled.memory.tobytes() == interpreted.memory.tobytes()


def test_replace_and_deepcopy_leave_the_original_unchanged():
    state = create_parent()
    resized, duplicate = state.replace(table=np.ones((4, 4))), copy.deepcopy(state)
    resized.gain = duplicate.gain = 9.0
    assert (resized.table.shape, len(resized.channels)) == ((4, 4), 3)
    assert state.memory.tobytes() == create_parent().memory.tobytes()


def test_stored_arrays_use_declared_keys_and_omit_scratch_fields():
    arrays = get_arrays(create_parent())
    assert {key: arrays[key].shape for key in arrays.keys() - ModelState.fields.keys()} == {
        "is_started": (1,),
        "gain": (1,),
        "table": (1, 2, 3),
        "next": (1,),
        "data": (1, 2),
        "channels.next": (1, 3),
        "channels.data": (1, 3, 2),
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra": np.zeros(1)}, "'extra' is unknown"),
        ({"data": np.zeros((1, 3))}, r"'data' is float64 \(1, 3\)"),
        ({"next": np.zeros(1)}, "'next' is float64"),
        ({"channels.next": np.array([[0, 2, 0]])}, "value 2, outside its range of 0 to 1"),
        ({"next": np.array([-1])}, "value -1, outside"),
    ],
)
def test_restoring_an_invalid_array_raises(changes, message):
    state = create_parent()
    with pytest.raises(ValueError, match=message):
        restore_arrays(state, state.memory[None], get_arrays(create_parent()) | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tabel": 1}, "no field 'tabel'"),
        ({"table": np.zeros(3)}, "matrix field cannot have shape"),
        ({"recent": ModelState()}, "expected Buffer"),
    ],
)
def test_invalid_field_value_raises(changes, message):
    with pytest.raises(TypeError, match=message):
        create_parent().replace(**changes)


def test_undeclared_field_and_duplicate_key_raise():
    with pytest.raises(TypeError, match=r"Undeclared\.count must be declared"):

        class Undeclared(Layout):
            count: int

    with pytest.raises(TypeError, match="same stored key"):

        class Duplicate(Buffer):
            count: int = stored("next")


def test_pickling_a_bare_layout_raises():
    with pytest.raises(TypeError, match="pickle its estimator"):
        pickle.dumps(create_parent())
