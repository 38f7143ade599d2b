"""Clusters of bad leverage points, and the good ones that rare and discrete columns produce."""

import numpy as np
import pandas as pd
import pytest

import streamfit as sf
from tests.scenarios import degenerate_columns, recorded
from tests.scenarios.degenerate_columns import COLUMN_KINDS, NOISE_SD
from tests.scenarios.leverage import simulate_clustered_rows

REGRESSORS = [sf.RobustRLS, sf.RobustNLMS, sf.NMCARegressor, sf.LTSLasso]


@pytest.mark.parametrize("feature_count", [3, 10, 40])
@pytest.mark.parametrize("cls", REGRESSORS)
def test_stream_with_clustered_leverage_ends_with_the_clean_fit(cls, feature_count):
    for seed in range(6):
        rows, model = simulate_clustered_rows(seed, 3000, feature_count, 0.3), cls()
        model.learn_many(rows.X, rows.y)
        assert rows.is_clean_fit(model.weights.values()), seed


@pytest.mark.parametrize("cls", REGRESSORS)
def test_majority_of_a_stream_is_counted_by_sample_weight(cls):
    for seed in range(10):
        rng, has_low_weight = np.random.default_rng(seed), np.arange(400) % 5 < 3
        x = rng.normal(size=400)
        y = np.where(has_low_weight, -x, 2 * x) + rng.normal(0, 0.05, 400)
        w, model = np.where(has_low_weight, 0.01, 1.0), cls()
        model.learn_many(x, y, w)
        slopes = [model.weights[0], sf.fit_lts_lasso(x, y, w=w).coef[0]]
        assert slopes == pytest.approx([2, 2], abs=0.1), seed


@pytest.mark.parametrize(
    "simulate_rows",
    [degenerate_columns.simulate_one_hot_rows, degenerate_columns.simulate_rare_flag_rows],
)
@pytest.mark.parametrize("cls", REGRESSORS)
def test_rare_indicator_columns_are_learned(cls, simulate_rows):
    for seed in range(5):
        rows = simulate_rows(seed)
        assert rows.compute_final_rmse(cls().process(rows.X, rows.y).prediction) < NOISE_SD, seed


@pytest.mark.parametrize("kind", COLUMN_KINDS)
def test_nmca_finds_the_plane_beside_a_discrete_column(kind):
    for seed in range(5):
        points, normal = degenerate_columns.simulate_plane_with_extra_column(seed, kind)
        model = sf.NMCA()
        assert model.process(points).outlier.mean() < 0.01
        assert abs(normal @ list(model.normal.values())) > 0.99
        np.testing.assert_array_equal(model.transform_many(points)[:, -1], points[:, -1])


def test_nmca_keeps_its_plane_when_a_sparse_key_appears():
    points, normal = degenerate_columns.simulate_plane_with_extra_column(0, "rare")
    model = sf.NMCA()
    for index, point in enumerate(points.tolist()):
        model.learn_one({j: v for j, v in enumerate(point) if j < 3 or (v and index > 500)})
    assert abs(normal @ list(model.normal.values())) > 0.99


def test_nmca_fits_a_horizontal_line():
    model = sf.NMCA()
    model.learn_many(np.c_[np.random.default_rng(0).normal(size=200), np.full(200, 5.0)])
    assert abs(model.normal[1]) == pytest.approx(1.0)


def test_nmca_does_not_lock_onto_a_recorded_quantized_column(public_data):
    table = pd.read_csv(public_data / "skab" / "anomaly_free.csv", sep=";")
    assert sf.NMCA().process(table.drop(columns="datetime")).outlier.mean() < 0.02


@pytest.mark.usefixtures("public_data")
def test_lasso_predictions_after_changes_stay_near_the_target_range():
    X, y, _ = recorded.load_stream("debutanizer")
    predictions = sf.LTSLasso().process(X, y).prediction
    assert -0.5 < predictions.min() < predictions.max() < 1.5


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("name", recorded.STREAMS)
def test_total_least_squares_is_bounded_on_recorded_streams(name, copy_count):
    stream = recorded.load_stream(name)
    X, y = stream.X.repeat(copy_count, axis=0), stream.y.repeat(copy_count)
    predictions = sf.NMCARegressor().process(X, y).prediction[::copy_count]
    assert np.abs(predictions - stream.y)[1:].max() < 4 * np.ptp(stream.y)
    assert stream.compute_mae(predictions) < stream.compute_mae(np.median(stream.y))
