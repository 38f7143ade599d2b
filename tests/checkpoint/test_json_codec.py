"""Options and feature names survive strict JSON with their types."""

import fractions
import json
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import streamfit as sf
from streamfit.checkpoint import dumps, loads
from streamfit.checkpoint.json_codec import decode_value, encode_value

SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.fractions(),
    st.datetimes().map(lambda time: time.replace(fold=0)),
    st.integers(-99, 99).map(np.int16),
    st.floats(allow_nan=False, width=32).map(np.float32),
)
NAMES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=5)


@given(st.one_of(NAMES, st.lists(NAMES, max_size=3), st.dictionaries(st.integers(), NAMES)))
@settings(max_examples=200)
def test_round_trip_preserves_values_and_types(value):
    text = json.dumps(encode_value(value), allow_nan=False)
    assert repr(decode_value(json.loads(text))) == repr(value)


def test_numpy_and_fraction_options_survive_a_round_trip():
    noise = np.array([1.0, 0.5, 0.0], np.float32)
    inner = sf.NMCARegressor(memory=math.inf, noise=noise, seed=np.int64(3))
    model = loads(dumps(sf.NARX(np.int8(1), {"a": 1, 2: 2}, (0, 1), model=inner)))
    assert (model.na, model.nb, model.nk) == (1, {"a": 1, 2: 2}, (0, 1))
    assert (model.model.memory, model.model.seed) == (math.inf, 3)
    np.testing.assert_array_equal(model.model.noise, noise, strict=True)
    assert loads(dumps(sf.RobustRLS(memory=fractions.Fraction(9, 2)))).memory == 4.5
