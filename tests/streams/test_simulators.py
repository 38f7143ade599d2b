import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river import datasets
from scipy import signal

from streamfit import streams

SIMULATORS = {
    "hyperplane": lambda **options: streams.Hyperplane(300, drift=0.1, **options),
    "sensors": lambda **options: streams.SensorArray(300, drift=0.1, **options),
    "channel": lambda **options: streams.FIRChannel(300, **options),
    "plant": lambda **options: streams.ARXPlant(300, **options),
    "ellipsoid": lambda **options: streams.PaperEllipsoid(**options),
    "curve": lambda **options: streams.Curve("A", **options),
    "surface": lambda **options: streams.Surface("C", **options),
}


@pytest.mark.parametrize("create_stream", SIMULATORS.values(), ids=SIMULATORS)
def test_dicts_match_arrays_and_the_seed_determines_both(create_stream):
    stream = create_stream(seed=3)
    data, rows = stream.arrays(), list(stream)
    assert isinstance(stream, datasets.base.SyntheticDataset)
    expected = np.column_stack([data.X, data.y])
    assert_array_equal([[*x.values(), math.nan if y is None else y] for x, y in rows], expected)
    assert len(rows) == stream.n_samples
    assert len(rows[0][0]) == stream.n_features
    assert list(stream.take(5)) == rows[:5]
    assert rows == list(create_stream(seed=3)) != list(create_stream(seed=4))
    assert list(eval(repr(stream), vars(streams).copy())) == rows


@pytest.mark.parametrize("raw_units", [False, True])
def test_hyperplane_has_the_requested_noise_and_active_weights(raw_units):
    stream = streams.Hyperplane(n_active=2, noise=0.2, input_noise=0.3, raw_units=raw_units)
    data = stream.arrays()
    design = np.column_stack([data.X_clean, np.ones(len(data))])
    fit = np.linalg.lstsq(design, data.y_clean)[0]
    assert_allclose(fit, [*data.weights[0], data.intercept[0]], atol=1e-6)
    assert np.count_nonzero(data.weights[0]) == 2
    assert np.std(data.y - data.y_clean) == pytest.approx(0.2, rel=0.05)
    assert_allclose((data.X - data.X_clean).std(axis=0) / data.X_clean.std(axis=0), 0.3, rtol=0.1)


def test_raw_units_are_correlated_and_span_five_decades():
    X = streams.Hyperplane(raw_units=True).arrays().X
    assert X.std(axis=0).max() / X.std(axis=0).min() == pytest.approx(1e5, rel=0.1)
    assert_allclose(np.diag(np.corrcoef(X.T), 1), 0.9, atol=0.02)


@pytest.mark.parametrize("kind", ["smooth", "walk"])
def test_drift_is_the_rms_weight_change_in_1000_samples(kind):
    weights = streams.Hyperplane(n_features=100, drift=0.3, drift_kind=kind).arrays().weights
    assert np.sqrt(np.mean((weights[1000:] - weights[:-1000]) ** 2)) == pytest.approx(0.3, rel=0.1)


def test_weights_change_only_at_switches():
    data = streams.Hyperplane(1000, switch_every=300).arrays()
    changes = np.flatnonzero(np.diff(data.weights, axis=0).any(axis=1)) + 1
    assert tuple(changes) == data.switches == (300, 600, 900)


def test_sensor_array_lies_on_a_hyperplane_that_rotates_by_drift():
    data = streams.SensorArray(drift=0.3).arrays()
    assert_allclose((data.normal * data.X_clean).sum(axis=1) + data.offset, 0, atol=1e-12)
    assert_allclose(np.linalg.norm(data.normal, axis=1), 1)
    assert next(iter(data))[1] is None
    normals = [streams.SensorArray(1001, drift=0.1, seed=k).arrays().normal for k in range(100)]
    angles = np.arccos([normal[0] @ normal[-1] for normal in normals])
    assert np.sqrt(np.mean(angles**2)) == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("n_samples", [3, 500])
def test_fir_channel_output_is_the_convolution_with_its_weights(n_samples):
    data = streams.FIRChannel(n_samples, taps=8, correlation=0.9).arrays()
    assert_allclose(data.y_clean, signal.lfilter(data.weights[0], 1, data.u), atol=1e-12)


def test_plant_matches_scipy_until_its_gain_changes():
    data = streams.ARXPlant(400, nk=2, noise=0, change_at=200).arrays()
    difference = np.abs(data.y - signal.lfilter([0, 0, 1, 0.5], [1, -1.5, 0.7], data.u))
    assert difference[:200].max() < 1e-10 < difference[200]
    assert_allclose(data.y, data.y_clean, atol=1e-10)


def test_plant_lags_include_the_measurement_noise():
    data = streams.ARXPlant(input_noise=0.3, output_noise=0.2).arrays()
    assert_allclose((data.X - data.X_clean).std(axis=0), [0.2, 0.2, 0.3, 0.3], rtol=0.05)
    assert_array_equal(data.X[1:, 0], data.y[:-1])
    assert_array_equal(data.X[1:, 2], data.u[:-1])


def test_paper_ellipsoid_has_the_requested_noise_and_outliers():
    noisy = streams.PaperEllipsoid().arrays()
    assert noisy.X.shape == (993, 3)
    assert_allclose(noisy.X_clean**2 @ [0.04, 0.0625, 0.1111], 1)
    assert np.std(noisy.X - noisy.X_clean) == pytest.approx(0.3, rel=0.05)
    displaced = streams.PaperEllipsoid(noise=0, n_outliers=6).arrays()
    assert_array_equal((displaced.X_clean != displaced.X).any(axis=1), displaced.outlier)
    assert displaced.outlier.sum() == 6


@pytest.mark.parametrize(
    ("kind", "name", "point", "value"),
    [
        (streams.Curve, "A", [0.125], 0.4375 + 0.25),
        (streams.Curve, "B", [0.6], -0.5 * math.exp(-4.5) + 0.5 * math.exp(-2.5)),
        (streams.Surface, "C", [0.2, 0.5], math.sin(0.5) + math.cos(2.1)),
        (streams.Surface, "D", [0.3, 0.4], math.sin(5) / 5),
    ],
)
def test_paper_function_values_noise_and_outliers_match_the_paper(kind, name, point, value):
    assert kind(name).truth([point]) == pytest.approx([value])
    data = kind(name, 5000, outlier_rate=0.1).arrays()
    inliers, outliers = data.y[~data.outlier], data.y[data.outlier]
    noise = inliers - data.y_clean[~data.outlier]
    assert noise.std() == pytest.approx(0.1 * np.ptp(data.y_clean), rel=0.06)
    assert len(outliers) == 500
    assert outliers.mean() == pytest.approx(1.5 * inliers.max(), abs=0.25)
    assert outliers.std() == pytest.approx(1, rel=0.1)


def test_drifting_curve_shifts_by_drift_in_1000_samples():
    curve = streams.Curve("B", 1001, drift=0.01)
    data = curve.arrays()
    assert data.y_clean[[0, -1]] == pytest.approx(
        curve.truth(data.X[[0, -1]] - [[0], [0.01]]), 0.01
    )
