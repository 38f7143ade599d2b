"""NMCA with several components, against NumPy's eigenvalue routines and an SVD of the inliers."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import datasets
from river.checks.anomaly import check_roc_auc
from scipy import stats

import streamfit as sf
from streamfit import NMCA, checkpoint
from streamfit.subspace.kernels.minor_subspace.spectrum import diagonalize_covariance
from streamfit.subspace.kernels.minor_subspace.trimmed_fit import compute_chi_square_ratio
from tests.regression_data.files import FIXTURE_DIRECTORY
from tests.scenarios import subspaces
from tests.scenarios.subspaces import compute_subspace_error, simulate_subspace


@pytest.fixture(params=["recursive", "gradient"])
def solver(request):
    return request.param


def fit_model(X, n_components, solver, **options):
    model = NMCA(n_components, solver=solver, **options)
    model.learn_many(X)
    return model


@given(st.integers(1, 7), st.integers(1, 9), st.integers(0, 99))
def test_jacobi_rotations_give_the_eigenvalues_and_eigenvectors(size, rank, seed):
    factor = np.random.default_rng(seed).normal(size=(size, rank))
    covariance = factor @ factor.T
    spectrum, basis = covariance.copy(), np.eye(size)
    diagonalize_covariance(spectrum, basis)
    expected = np.diag(np.linalg.eigvalsh(covariance))
    np.testing.assert_allclose(spectrum, expected, atol=1e-7)
    np.testing.assert_allclose(basis @ covariance @ basis.T, expected, atol=1e-7)


@pytest.mark.parametrize("count", [2, 5, 50])
def test_chi_square_quantile_is_near_that_of_scipy(count):
    expected = stats.chi2.ppf(stats.norm.cdf(3), count) / count
    assert compute_chi_square_ratio(3.0, count) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("kind", subspaces.OUTLIER_KINDS)
@pytest.mark.parametrize(("size", "count"), [(3, 2), (8, 3), (20, 5)])
def test_error_with_20_percent_outliers_is_within_1_5_of_the_oracle(size, count, kind, solver):
    streams = [simulate_subspace(size, count, kind=kind, seed=seed) for seed in range(100, 108)]
    errors = [
        compute_subspace_error(fit_model(s.X, count, solver).components, s.components)
        for s in streams
    ]
    assert np.mean(errors) < 1.5 * np.mean(list(map(subspaces.compute_oracle_error, streams)))


@pytest.mark.parametrize(("size", "count"), [(2, 1), (3, 2), (6, 1), (8, 3), (12, 10)])
def test_auto_selects_the_number_of_constraints(size, count, solver):
    assert len(fit_model(simulate_subspace(size, count).X, "auto", solver).components) == count


def test_tight_cluster_in_30_dimensions_is_rejected_from_the_start(solver):
    for seed in range(100, 110):
        stream = simulate_subspace(30, 5, kind="cluster", row_count=500, seed=seed)
        components = fit_model(stream.X, 5, solver).components
        assert compute_subspace_error(components, stream.components) < 0.05


@pytest.mark.parametrize(("kind", "expected_count"), [("constant", 3), ("rare", 2), ("counts", 2)])
def test_auto_finds_the_relations_beside_a_discrete_column(kind, expected_count, solver):
    stream, rng = simulate_subspace(5, 2, rate=0), np.random.default_rng(0)
    columns = {"constant": np.ones(4000), "rare": rng.random(4000) < 0.1}
    X = np.c_[stream.X, columns.get(kind, rng.poisson(0.4, 4000))]
    model = NMCA("auto", solver=solver)
    assert model.process(X).outlier.mean() < 0.02
    assert len(model.components) == expected_count
    assert np.linalg.norm(model.components[:, :5] @ stream.components.T, axis=0).min() > 0.999


def test_rounded_relation_that_is_exact_in_most_rows_flags_no_rows(solver):
    X = np.random.default_rng(0).normal(0, 20, (2000, 2))
    X = np.c_[X, X.sum(axis=1)].round()
    assert NMCA("auto", solver=solver).process(X).outlier.mean() < 0.02


@pytest.mark.parametrize("n_components", [2, "auto"])
def test_river_ranks_anomalies_above_normal_points(n_components, solver):
    model = NMCA(n_components, solver=solver)
    check_roc_auc(model, datasets.Shuttle().take(1000))


def test_drifting_subspace_is_tracked(solver):
    stream = simulate_subspace(8, 3, drift=0.3)
    error = compute_subspace_error(fit_model(stream.X, 3, solver).components, stream.components)
    assert error < 2 * subspaces.compute_oracle_error(stream, row_count=100)


def test_burst_is_rejected_and_a_new_subspace_is_a_change(solver):
    first, second = (simulate_subspace(6, 2, row_count=1000, rate=0, seed=s) for s in (0, 1))
    first.X[500:520] += 5 * first.components[0]
    model = NMCA(2, solver=solver)
    result = model.process(np.vstack([first.X, second.X]))
    assert result.outlier[500:520].all() and result.outlier[520:1000].mean() < 0.01
    assert np.flatnonzero(result.drift).tolist() == [pytest.approx(1040, abs=10)]
    assert compute_subspace_error(model.components, second.components) < 0.01


def test_exact_line_gives_projections_and_distances_by_feature_name(solver):
    frame = pd.DataFrame(np.outer(np.arange(200.0) % 17, [1, 2, 2]) + 5, columns=list("zxy"))
    frame.loc[::9, "x"] += 1e12
    model = fit_model(frame, 2, solver)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(model.components @ [1, 2, 2], 0, atol=1e-9)
    np.testing.assert_allclose(model.components @ [5, 5, 5] + model.offsets, 0, atol=1e-8)
    x = {"x": 10.0, "y": 4.0, "z": 6.0}
    assert model.transform_one(x) == pytest.approx({"z": 6, "x": 7, "y": 7})
    assert model.predict_one(x) == pytest.approx(18**0.5)
    assert model.is_outlier(x) and not model.is_outlier({"z": 6, "x": 7, "y": 7})
    assert model.n_changes == 0


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
def test_units_and_offset_do_not_affect_the_subspace(factor, offset, solver):
    X = simulate_subspace(5, 2, row_count=600).X
    actual, expected = (fit_model(data, 2, solver).components for data in (X * factor + offset, X))
    assert compute_subspace_error(actual, expected) < 1e-4


def test_noise_levels_make_the_fit_equivariant_to_column_units(solver):
    X, units = simulate_subspace(4, 2, row_count=600).X, np.array([1, 100, 0.5, 7])
    actual = fit_model(X * units, 2, solver, noise=units).transform_many(X[:5] * units)
    np.testing.assert_allclose(actual / units, fit_model(X, 2, solver).transform_many(X[:5]), 1e-4)


def test_missing_readings_and_zero_weights_leave_the_fit_unchanged(solver):
    X = simulate_subspace(4, 2, row_count=300).X
    model = fit_model(X, 2, solver)
    expected = model.components
    result = model.process([[np.nan, 0, 0, 0], [1e300, 0, 0, 0], X[0] + 0.01], w=[1, 1, 0])
    assert np.isfinite(result.prediction).all() and result.skipped.tolist() == [True, True, False]
    np.testing.assert_array_equal(model.components, expected)


def test_constant_rows_keep_the_outputs_finite_and_the_fit_recovers(solver):
    stream = simulate_subspace(4, 2, row_count=1000)
    model = NMCA(2, solver=solver)
    result = model.process(np.vstack([np.zeros((500, 4)), np.ones((500, 4)), stream.X]))
    assert np.isfinite(result.score).all()
    assert compute_subspace_error(model.components, stream.components) < 0.02


def test_gradient_solver_converges_without_a_batch_fit_for_300_features():
    stream = simulate_subspace(300, 2, row_count=60_000, rate=0)
    model = fit_model(stream.X, 2, "gradient")
    assert compute_subspace_error(model.components, stream.components) < 0.05


def test_single_component_equals_the_normal():
    model = NMCA()
    model.learn_many(pd.DataFrame(simulate_subspace(3, 1, row_count=200).X, columns=list("zxy")))
    assert model.components.tolist() == [list(model.normal.values())]
    assert model.offsets.tolist() == [model.offset]


@pytest.mark.parametrize("name", ["NMCA", "NMCA-gradient"])
@pytest.mark.parametrize(
    ("extension", "load"), [("ckpt", sf.load), ("pickle", checkpoint.load_pickle)]
)
def test_stored_model_of_release_0_1_0_has_one_component(name, extension, load, tmp_path):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / "checkpoints" / "v1" / "cases.zip") as archive:
        model = load(archive.extract(f"{name}/360.{extension}", tmp_path))
    assert model.n_components == len(model.components) == 1
    assert checkpoint.loads(checkpoint.dumps(model)).n_components == 1


@pytest.mark.parametrize(
    ("options", "size", "message"),
    [
        ({"n_components": 0}, 3, "n_components must be from 1"),
        ({"n_components": 1.5}, 3, "n_components must be a whole number"),
        ({"n_components": "all"}, 3, "must be one of 'auto'"),
        ({"n_components": 4}, 3, "needs at least 4 features, not 3"),
        ({"n_components": 2}, 257, "at most 256 features"),
        ({"n_components": 2, "solver": "gradient", "rate": 0.1}, 3, "rate is for n_components=1"),
    ],
)
def test_invalid_option_raises_an_error_that_names_it(options, size, message):
    with pytest.raises((TypeError, ValueError), match=message):
        NMCA(**options).learn_many(np.zeros((1, size)))
