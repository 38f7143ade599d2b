import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfit import fit_lts_lasso, streams
from streamfit.sparse.kernels.influence import MEASURES
from tests.scenarios.leverage import simulate_clustered_rows
from tests.scenarios.papers import compute_function_errors, evaluate_gaussian_basis
from tests.scenarios.sparse import fit_reference_elastic_net, simulate_sparse_rows


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("name", "target"), [("hbk", "Y"), ("starsCYG", "log.light")])
def test_classic_data_gives_known_outliers(public_data, name, target, measure):
    table = pd.read_csv(public_data / f"robust_{name}.csv")
    X = table.iloc[:, : table.columns.get_loc(target)]
    fit = fit_lts_lasso(X, table[target], measure=measure)
    np.testing.assert_array_equal(fit.outlier, table["outlier"] == 1)


@pytest.mark.parametrize("name", "AC")
def test_error_of_every_measure_is_close_to_oracle_lasso(name):
    oracle_error, lasso_error, *measure_errors = compute_function_errors(name, 0.1, draws=10)
    assert max(measure_errors) < 1.5 * oracle_error < lasso_error / 3


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_fixed_penalty_matches_scikit_learn_on_kept_rows(l1_ratio):
    X, y, _, outlier = simulate_sparse_rows(200, 10)
    fit = fit_lts_lasso(X * 50 + 3, y, alpha=0.05, l1_ratio=l1_ratio)
    assert fit.outlier[outlier].all()
    expected = fit_reference_elastic_net(X[~fit.outlier] * 50 + 3, y[~fit.outlier], 0.05, l1_ratio)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-9)


def test_zero_penalty_matches_least_squares_on_kept_rows():
    X, y, _, _ = simulate_sparse_rows(100, 8, outlier_rate=0.35)
    fit = fit_lts_lasso(X, y, alpha=0.0)
    expected = np.linalg.lstsq(np.c_[np.ones(100), X][~fit.outlier], y[~fit.outlier])[0]
    np.testing.assert_allclose([fit.intercept, *fit.coef], expected, atol=1e-9)
    assert 60 <= fit.n_kept <= 65


@given(st.integers(0, 1000), st.sampled_from([1e-8, 1.0, 1e8]))
def test_outliers_and_weights_are_recovered_in_any_units(seed, unit):
    X, y, weights, outlier = simulate_sparse_rows(120, 12, seed, outlier_rate=0.25)
    fit = fit_lts_lasso(X * unit, y / unit)
    assert fit.outlier[outlier].all()
    np.testing.assert_allclose(fit.coef * unit**2, weights, atol=0.1)


def test_more_columns_than_rows_recovers_outliers_and_weights():
    X, y, weights, outlier = simulate_sparse_rows(80, 200)
    fit = fit_lts_lasso(X, y)
    assert fit.outlier[outlier].all()
    np.testing.assert_allclose(fit.coef, weights, atol=0.15)


def test_incomplete_rows_are_skipped():
    X, y, _, _ = simulate_sparse_rows(100, 8, outlier_rate=0.0)
    expected = fit_lts_lasso(X[2:], y[2:])
    X[0, 3], y[1] = math.nan, math.inf
    fit = fit_lts_lasso(X, y)
    assert (fit.weights, np.flatnonzero(fit.skipped).tolist()) == (expected.weights, [0, 1])
    with pytest.raises(ValueError, match="no complete row"):
        fit_lts_lasso(X[:2], y[:2])


def test_reported_basis_reproduces_predictions():
    data = streams.Surface("C", outlier_rate=0.1).arrays()
    fit = fit_lts_lasso(data.X, data.y, n_basis=12)
    expected = fit.intercept + evaluate_gaussian_basis(data.X * 3 - 1, fit.basis, 1.0) @ fit.coef
    np.testing.assert_allclose(fit.predict(data.X * 3 - 1), expected, atol=1e-6)


@pytest.mark.parametrize("alpha", [0.0, "auto"])
def test_salinity_gives_the_outliers_of_ltsreg(public_data, alpha):
    table = pd.read_csv(public_data / "robust_salinity.csv")
    fit = fit_lts_lasso(table.drop(columns="Y"), table.Y, alpha=alpha)
    assert (np.flatnonzero(fit.outlier) + 1).tolist() == [5, 16, 23, 24]


@pytest.mark.parametrize(("row_count", "feature_count"), [(50, 3), (100, 8), (200, 30)])
def test_zero_penalty_on_normal_samples_has_an_unbiased_scale(row_count, feature_count):
    samples = np.random.default_rng(0).normal(size=(60, row_count, feature_count + 1))
    fits = [fit_lts_lasso(rows[:, 1:], rows.sum(axis=1), alpha=0.0) for rows in samples]
    assert np.mean([fit.scale for fit in fits]) == pytest.approx(1.0, abs=0.08)
    assert np.mean([fit.outlier for fit in fits]) < 0.02


@pytest.mark.parametrize("alpha", [0.0, "auto"])
@pytest.mark.parametrize(("row_count", "feature_count"), [(100, 3), (200, 20), (250, 40)])
def test_clustered_leverage_points_are_trimmed(row_count, feature_count, alpha):
    for seed in range(12):
        rows = simulate_clustered_rows(seed, row_count, feature_count, 0.35)
        fit = fit_lts_lasso(rows.X, rows.y, alpha=alpha)
        assert rows.is_clean_fit(fit.coef)
        assert fit.outlier[rows.is_outlier].mean() > 0.95


def test_moderate_outliers_are_trimmed_with_four_rows_for_each_feature():
    recalls, is_outlier = [], np.arange(100) < 20
    for rows in np.random.default_rng(0).normal(size=(20, 100, 26)):
        y = 2 * rows[:, :3].sum(axis=1) + rows[:, -1] + 8 * is_outlier
        recalls.append(fit_lts_lasso(rows[:, :-1], y).outlier[is_outlier].mean())
    assert np.mean(recalls) > 0.9


def test_one_dominant_weight_does_not_make_the_other_rows_outliers():
    X, y, _, outlier = simulate_sparse_rows(100, 8)
    w = np.where(np.arange(100) == np.argmin(outlier), 1e6, 1.0)
    np.testing.assert_array_equal(fit_lts_lasso(X, y, w=w).outlier, fit_lts_lasso(X, y).outlier)


def test_rounded_target_keeps_errors_of_one_step_and_trims_a_spike():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), np.round(rng.normal(20.0, 0.4, 300))
    y[7] = 30.0
    assert np.flatnonzero(fit_lts_lasso(X, y).outlier).tolist() == [7]


def test_exact_target_with_few_levels_trims_an_error_of_one_step():
    x = np.random.default_rng(0).integers(0, 5, 200) * 1.0
    assert np.flatnonzero(fit_lts_lasso(x, 3 * (x + (np.arange(200) == 7))).outlier).tolist() == [7]


def test_prediction_matches_a_frame_by_position_and_refuses_an_absent_column():
    X, y, _, _ = simulate_sparse_rows(100, 8)
    frame, fit = pd.DataFrame(X, columns=list("hgfedcba")), fit_lts_lasso(X, y)
    np.testing.assert_array_equal(fit.predict(frame), fit.predict(X))
    with pytest.raises(ValueError, match=r"lacks the features \['h'"):
        fit_lts_lasso(frame, y).predict(frame.rename(columns={"h": "height"}))
