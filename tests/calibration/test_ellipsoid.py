import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import checks
from scipy import optimize

from streamfit import Ellipsoid, streams
from streamfit.runtime.serialization import encode_records
from tests.scenarios.calibration import (
    FIELD,
    HARD_IRON,
    PLANAR_LOG,
    REFERENCE_CENTERS,
    SOFT_IRON,
    add_outliers,
    build_symmetric_matrix,
    compute_directions,
    read_log,
    sample_cap,
    simulate_readings,
)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def fit_model(*parts, **options):
    model = Ellipsoid(**options)
    model.learn_many(np.vstack(parts))
    return model


def compute_center_error(model, center=HARD_IRON):
    estimate = model.calibration.center
    return np.linalg.norm(estimate - center[: len(estimate)]) / FIELD


def encode_stored_fields(model):
    return encode_records(model._state, model._state.memory[None]).tobytes()


def create_spiral(row_count, turns=12):
    time = np.linspace(0, 1, row_count)
    return compute_directions(np.cos(math.pi * time), math.tau * turns * time)


def create_ring(row_count, height=0.0):
    return compute_directions(height, 0.05 * np.arange(row_count))


def create_rest(row_count, direction=(0.0, 0.0, 1.0)):
    return np.tile(direction, (row_count, 1))


def create_hyperboloid(rng):
    height = rng.uniform(-1, 1, 2000)
    return np.column_stack([create_ring(2000)[:, :2] * np.hypot(1, height)[:, None], height])


@pytest.mark.parametrize("check", [*checks.yield_checks(Ellipsoid())], ids=lambda c: c.__name__)
def test_default_model_passes_river_check(check):
    check(Ellipsoid())


@pytest.mark.parametrize("d", [2, 3])
def test_noise_free_points_give_exact_calibration(rng, d):
    X = simulate_readings(rng, sample_cap(rng, 200) if d == 3 else create_ring(200)[:, :2], noise=0)
    model = fit_model(X, field=FIELD)
    calibration = model.calibration
    assert calibration.center == pytest.approx(HARD_IRON[:d])
    assert calibration.matrix == pytest.approx(np.linalg.inv(SOFT_IRON[:d, :d]))
    assert np.linalg.norm(model.transform_many(X), axis=1) == pytest.approx(FIELD)
    assert model.n_outliers == 0
    for vertex in calibration.center + calibration.radii[:, None] * calibration.axes:
        assert model.predict_one(dict(enumerate(vertex))) == pytest.approx(0, abs=1e-9)


def test_noisy_fit_matches_scipy_geometric_fit(rng):
    X = simulate_readings(rng, sample_cap(rng, 600, 0.8), noise=1.0)

    def compute_distances(p):
        matrix = build_symmetric_matrix(p[3:])
        mapped = (X - p[:3]) @ matrix
        norm = np.linalg.norm(mapped, axis=1)
        return (norm - FIELD) * norm / np.linalg.norm(mapped @ matrix, axis=1)

    expected = optimize.least_squares(compute_distances, [*HARD_IRON, 1, 1, 1, 0, 0, 0]).x
    model = fit_model(X, field=FIELD)
    assert compute_center_error(model, expected[:3]) < model.calibration.uncertainty
    assert model.calibration.matrix == pytest.approx(
        build_symmetric_matrix(expected[3:]), abs=0.005
    )
    assert model.scale == pytest.approx(1.0, rel=0.15)


def test_uncertainty_matches_rms_center_error():
    models = [
        fit_model(simulate_readings(r, sample_cap(r, 400)))
        for r in map(np.random.default_rng, range(30))
    ]
    ratios = [compute_center_error(model) / model.calibration.uncertainty for model in models]
    assert 0.6 < np.sqrt(np.mean(np.square(ratios))) < 1.3


@pytest.mark.parametrize(("shape", "d"), [("sphere", 3), ("circle", 2)])
def test_spherical_shape_gives_identity_matrix(rng, shape, d):
    points = FIELD * (sample_cap(rng, 500) if d == 3 else create_ring(500)[:, :2]) + HARD_IRON[:d]
    model = fit_model(add_outliers(rng, rng.normal(points, 0.5)), shape=shape)
    assert compute_center_error(model) < 0.005
    assert model.calibration.matrix == pytest.approx(np.eye(d))


def test_paper_ellipsoid_with_outliers_gives_its_coefficients():
    stream = streams.PaperEllipsoid(n_outliers=6)
    radii = fit_model(stream.arrays().X).calibration.radii
    assert radii**-2 == pytest.approx(stream.coefficients, rel=0.08)


MOTIONS = {
    "slow": lambda rng: create_spiral(50_000),
    "dense spiral": lambda rng: create_spiral(30_000, turns=100),
    "rest before": lambda rng: np.vstack([create_rest(30_000), sample_cap(rng, 200)]),
    "rest midway": lambda rng: np.repeat(
        create_spiral(3000), 1 + 50_000 * (np.arange(3000) == 900), axis=0
    ),
    "rest after": lambda rng: np.vstack([sample_cap(rng, 300), create_rest(300_000)]),
    "ring after": lambda rng: np.vstack([sample_cap(rng, 500), create_ring(50_000, 0.3)]),
    "three rings": lambda rng: np.vstack([np.roll(create_ring(500), k, axis=1) for k in range(3)]),
    "compass at rest": lambda rng: np.vstack(
        [create_ring(300)[:, :2], create_rest(30_000, (0.0, 1.0))]
    ),
}


@pytest.mark.parametrize("motion", MOTIONS)
def test_motion_with_outliers_gives_accurate_center(rng, motion):
    model = fit_model(add_outliers(rng, simulate_readings(rng, MOTIONS[motion](rng))))
    assert compute_center_error(model) < 0.005
    assert model.n_changes == 0


@pytest.mark.parametrize(
    "fault", ["heavy", "one-sided", "zeros", "huge", "initial outliers", "bursts"]
)
def test_faulty_readings_give_accurate_center_and_no_change(rng, fault):
    X, is_outlier = simulate_readings(rng, create_spiral(3000)), rng.random((3000, 1)) < 0.25
    X = {
        "heavy": add_outliers(rng, X, 0.35),
        "one-sided": X + 60 * is_outlier,
        "zeros": X * ~is_outlier,
        "huge": add_outliers(rng, X, size=1e98),
        "initial outliers": np.vstack([rng.normal(0, 1e5, (300, 3)), X]),
        "bursts": X + 70 * (np.arange(3000) % 150 < 20)[:, None],
    }[fault]
    model = fit_model(X)
    assert compute_center_error(model) < 0.005
    assert model.n_changes == 0


DEGENERATE_CASES = {
    "few": (lambda rng: sample_cap(rng, 12), "too few points"),
    "ring": (lambda rng: create_ring(3000, 0.3), "flat"),
    "plane": (lambda rng: rng.normal(size=(1000, 3)) * [1, 1, 0], "flat"),
    "line": (lambda rng: np.outer(rng.random(500), [1, 2]), "flat"),
    "rest": (lambda rng: create_rest(5000), ("no surface", "not closed")),
    "cloud": (lambda rng: rng.random((2000, 3)), ("no surface", "not closed")),
    "quarter": (lambda rng: sample_cap(rng, 5000, 0.25), ("low coverage", "ambiguous")),
    "two rings": (
        lambda rng: np.vstack([create_ring(1000), create_ring(1000)[:, ::-1]]),
        ("ambiguous", "low coverage"),
    ),
    "hyperboloid": (create_hyperboloid, "not closed"),
}


@pytest.mark.parametrize("fraction", [0.0, 0.1])
@pytest.mark.parametrize("case", DEGENERATE_CASES)
def test_degenerate_points_give_status_and_no_calibration(rng, case, fraction):
    motion, reason = DEGENERATE_CASES[case]
    X = add_outliers(rng, simulate_readings(rng, motion(rng)), fraction)
    model = fit_model(X)
    assert model.calibration is None
    assert model.status.startswith(reason)
    assert (model.transform_many(X) == X).all()
    assert not model.score_many(X).any()


def test_larger_tolerance_accepts_uncertain_center(rng):
    X = simulate_readings(rng, sample_cap(rng, 150), noise=3)
    assert fit_model(X).status.startswith("uncertain")
    assert 0.01 < fit_model(X, tolerance=0.05).calibration.uncertainty <= 0.05


def test_outliers_do_not_count_as_coverage(rng):
    model = fit_model(add_outliers(rng, simulate_readings(rng, sample_cap(rng, 50_000, 0.5))))
    assert 0.5 <= model.coverage < 0.7


@pytest.mark.parametrize("shift", [3, 20, 500])
@pytest.mark.parametrize(("is_slow", "delay"), [(False, 300), (True, 4500)])
def test_hard_iron_change_is_tracked_and_reported(rng, shift, is_slow, delay):
    X = simulate_readings(
        rng, np.vstack([create_spiral(5000)] * 2) if is_slow else sample_cap(rng, 10_000)
    )
    X[:5000, 0] += shift
    model = Ellipsoid()
    changes = np.flatnonzero(model.process(add_outliers(rng, X)).drift)
    assert 5000 < changes[0] < 5000 + delay
    assert compute_center_error(model) < 0.005


def test_disturbance_at_rest_is_flagged_and_keeps_calibration(rng):
    model = fit_model(
        simulate_readings(rng, sample_cap(rng, 500)),
        simulate_readings(rng, create_rest(20_000)) + 30,
    )
    assert model.outlier_rate > 0.9
    assert compute_center_error(model) < 0.005
    assert model.n_changes == 0


@pytest.mark.parametrize("noise", [0.02, 2.0])
def test_scale_tracks_noise_sd_change(rng, noise):
    model = fit_model(
        simulate_readings(rng, sample_cap(rng, 2000), 0.2),
        simulate_readings(rng, sample_cap(rng, 4000), noise),
    )
    assert model.scale == pytest.approx(noise, rel=0.2)


@given(st.integers(-30, 30), st.floats(-1e6, 1e6))
def test_calibration_is_equivariant_to_scale_and_offset(exponent, offset):
    rng, unit = np.random.default_rng(1), 10.0**exponent
    X = add_outliers(rng, simulate_readings(rng, sample_cap(rng, 400)))
    expected, transformed = fit_model(X).calibration, fit_model((X + offset) * unit).calibration
    assert transformed.center / unit - offset == pytest.approx(expected.center, abs=1e-3)
    assert transformed.matrix == pytest.approx(expected.matrix, abs=1e-4)


@given(st.lists(st.integers(0, 600), max_size=5))
def test_dicts_frames_and_pickling_give_identical_state(split_indices):
    rng, names = np.random.default_rng(2), ["z", "x", "y"]
    X = add_outliers(rng, simulate_readings(rng, sample_cap(rng, 600)))
    X[::50, 1] = math.nan
    batch_model, chunked_model = Ellipsoid(), Ellipsoid()
    batch_model.learn_many(pd.DataFrame(X, columns=names))
    for i, part in enumerate(np.split(X, sorted(split_indices))):
        if i % 2:
            for row in part:
                chunked_model.learn_one(dict(zip(names, row, strict=True)))
        else:
            chunked_model.process(pl.DataFrame(part, schema=names, orient="row"))
        chunked_model = pickle.loads(pickle.dumps(chunked_model))
    assert encode_stored_fields(chunked_model) == encode_stored_fields(batch_model)
    assert compute_center_error(batch_model) < 0.005
    assert batch_model.calibration.features == tuple(names)
    sample, calibration = dict(zip(names, X[1], strict=True)), batch_model.calibration
    corrected = batch_model.transform_many(X)[1]
    assert list(batch_model.transform_one(sample).values()) == corrected.tolist()
    assert corrected == pytest.approx(calibration.matrix @ (X[1] - calibration.center))
    assert batch_model.score_one(sample) == batch_model.score_many(X)[1]


@pytest.mark.parametrize("missing", [None, math.nan, math.inf, 1e300])
def test_missing_reading_is_skipped(rng, missing):
    X = simulate_readings(rng, sample_cap(rng, 300))
    model, sample = fit_model(X[:150]), {0: 1.0, 1: missing, 2: 3.0}
    model.learn_one(sample)
    model.learn_many(X[150:])
    assert model.n_skipped == 1
    assert (model.calibration.center == fit_model(X).calibration.center).all()
    assert np.isfinite([*model.transform_one(sample).values(), model.score_one(sample)]).all()


def test_new_feature_passes_through_and_keeps_calibration(rng):
    model = fit_model(simulate_readings(rng, create_ring(300)[:, :2]))
    model.learn_one({0: 30.0, 1: -35.0, "time": 9.0})
    model.learn_many(pd.DataFrame({"time": [9.0], 1: [-35.0], 0: [30.0]}))
    assert compute_center_error(model) < 0.005
    assert model.transform_one({0: 30.0, 1: -35.0, "time": 9.0})["time"] == 9.0


@pytest.mark.parametrize("feature_count", [1, 6])
def test_wrong_feature_count_is_named_in_status(rng, feature_count):
    model = fit_model(rng.normal(size=(100, feature_count)))
    assert model.calibration is None
    assert model.status == f"wrong features: a shape needs 2 or 3, and there are {feature_count}"


def test_invalid_input_raises_and_keeps_state(rng):
    model = fit_model(simulate_readings(rng, sample_cap(rng, 100)))
    before = model._state.memory.tobytes()
    with pytest.raises(TypeError, match="feature 1"):
        model.learn_one({0: 1.0, 1: "north", 2: 3.0})
    with pytest.raises(ValueError, match="4 columns"):
        model.learn_many(np.ones((5, 4)))
    assert model._state.memory.tobytes() == before


@pytest.mark.parametrize("option", [{"shape": "egg"}, {"field": 0}, {"tolerance": -1}])
def test_invalid_option_is_named_in_error(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Ellipsoid(**option)


@pytest.mark.parametrize("name", REFERENCE_CENTERS)
def test_measured_log_with_outliers_gives_reference_center(public_data, name):
    X = read_log(name, public_data)
    field = fit_model(X).calibration.field
    for rng in map(np.random.default_rng, range(5)):
        center = fit_model(add_outliers(rng, X, size=field)).calibration.center
        assert np.linalg.norm(center - REFERENCE_CENTERS[name]) < 0.01 * field


def test_planar_log_is_flat_in_3d_and_calibrates_in_2d(public_data):
    X = read_log(PLANAR_LOG, public_data)
    assert fit_model(X).status.startswith("flat")
    assert fit_model(X[:, :2]).status == "calibrated"
