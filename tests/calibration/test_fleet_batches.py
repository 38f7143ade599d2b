"""`Ellipsoid` in a `Fleet` gives each key the results of a model of its own."""

import numpy as np
import pandas as pd
import pytest

from streamfit import Ellipsoid, Fleet, checkpoint
from tests.scenarios.calibration import (
    HARD_IRON,
    add_outliers,
    compute_directions,
    sample_cap,
    simulate_readings,
)

ROW_COUNT = 1800


def simulate_sensors(dimension):
    """Return interleaved keys and readings. Key k has its center shifted by 100 k on each axis."""
    rng = np.random.default_rng(0)
    keys = rng.integers(3, size=ROW_COUNT)
    circle = compute_directions(0.0, 0.05 * np.arange(ROW_COUNT))[:, :2]
    directions = sample_cap(rng, ROW_COUNT) if dimension == 3 else circle
    X = add_outliers(rng, simulate_readings(rng, directions)) + 100.0 * keys[:, None]
    X[::97, 0] = np.nan
    return keys, pd.DataFrame(X, columns=["z", "x", "y"][:dimension])


def assert_fleet_matches_single_models(blocks):
    fleet, models = Fleet(Ellipsoid()), {key: Ellipsoid() for key in range(3)}
    for keys, frame in blocks:
        actual = fleet.process(keys, frame)
        for key, model in models.items():
            expected = model.process(frame[keys == key])
            for name in "prediction", "error", "spread", "outlier", "skipped", "drift":
                values = getattr(actual, name)[keys == key]
                np.testing.assert_array_equal(values, getattr(expected, name), err_msg=name)
    for key, model in models.items():
        assert model.status == "calibrated"
        assert fleet[key].get_summary() == model.get_summary()
        np.testing.assert_array_equal(fleet[key].calibration.matrix, model.calibration.matrix)


@pytest.mark.parametrize("dimension", [2, 3])
def test_each_key_matches_single_model(dimension):
    keys, frame = simulate_sensors(dimension)
    assert_fleet_matches_single_models([(keys[:50], frame[:50]), (keys[50:], frame[50:])])


def test_fourth_column_is_ignored_as_by_single_model():
    keys, frame = simulate_sensors(3)
    blocks = [(keys[:900], frame[:900]), (keys[900:], frame[900:].assign(time=1.0))]
    assert_fleet_matches_single_models(blocks)


def test_columns_after_the_first_are_added_as_by_single_model():
    keys, frame = simulate_sensors(3)
    assert_fleet_matches_single_models([(keys[:50], frame[:50][["x"]]), (keys[50:], frame[50:])])


def test_new_column_for_two_feature_key_raises_and_keeps_state():
    keys, frame = simulate_sensors(2)
    fleet = Fleet(Ellipsoid())
    fleet.learn_many(keys, frame)
    before = checkpoint.dumps(fleet)
    with pytest.raises(ValueError, match=r"new columns \['time'\]"):
        fleet.process(keys, frame.assign(time=1.0))
    assert checkpoint.dumps(fleet) == before


def test_table_has_centers_and_nan_for_uncalibrated_key():
    keys, frame = simulate_sensors(3)
    fleet = Fleet(Ellipsoid())
    fleet.learn_many(keys, frame)
    fleet.learn_one(3, {"z": 1.0, "x": 2.0, "y": 3.0})
    table = pd.DataFrame(fleet.table()).set_index("key").sort_index()
    centers = table[["center_z", "center_x", "center_y"]].to_numpy()
    np.testing.assert_allclose(centers[:3], HARD_IRON + 100.0 * np.arange(3)[:, None], atol=0.5)
    assert np.isnan(centers[3]).all()
    assert table["coverage"][3] == 0.0


def test_sample_weights_raise():
    with pytest.raises(TypeError, match="Ellipsoid takes no w"):
        Fleet(Ellipsoid()).process([0], np.ones((1, 3)), w=[1.0])
