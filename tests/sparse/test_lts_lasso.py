import pickle

import numpy as np
import pytest

from streamfit import LTSLasso, streams
from streamfit.sparse.kernels.influence import MEASURES
from tests.scenarios import ordinary, recorded
from tests.scenarios.sparse import fit_reference_elastic_net, simulate_sparse_rows


@pytest.mark.parametrize("measure", MEASURES)
def test_window_reports_latest_rows_and_trims_outliers(measure):
    X, y, _, outlier = simulate_sparse_rows(1000, 20)
    model = LTSLasso(window_size=200, refresh_every=25, measure=measure)
    model.learn_many(X, y)
    window, outlier = model.window, outlier[-200:]
    np.testing.assert_array_equal(np.c_[window.X, window.y], np.c_[X, y][-200:])
    assert not window.kept[outlier].any()
    assert window.kept[~outlier].mean() > 0.95
    assert np.isnan(window.measures).sum() < 25
    assert np.nanmin(window.measures[outlier]) > np.nanmax(window.measures[~outlier])
    assert model.selected == [1, 4, 6]


def test_refresh_with_fixed_penalty_matches_scikit_learn_on_kept_rows():
    X, y, _, _ = simulate_sparse_rows(400, 10)
    model = LTSLasso(window_size=150, refresh_every=1, alpha=0.05)
    model.learn_many(X, y)
    window = model.window
    expected = fit_reference_elastic_net(window.X[window.kept], window.y[window.kept], 0.05, 1.0)
    np.testing.assert_allclose(list(model.weights.values()), expected, atol=1e-8)


def test_only_inliers_update_weights_between_refreshes():
    X, y, weights, _ = simulate_sparse_rows(600, 8, outlier_rate=0.0)
    model = LTSLasso(window_size=100, refresh_every=10_000)
    model.learn_many(X, y)
    before, x = model.weights, dict(enumerate(X[0]))
    model.learn_one(x, 1e3)
    assert (model.weights, model.outlier_detected) == (before, True)
    model.learn_one(x, X[0] @ weights + 7.1)
    assert model.weights != before


def test_expired_rows_do_not_affect_intercept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = X @ [1.0, -2.0, 0.5] + rng.uniform(-0.1, 0.1, 3000)
    perturbed, model, perturbed_model = y + 0.02 * (np.arange(3000) < 2200), LTSLasso(), LTSLasso()
    model.learn_many(X, y)
    perturbed_model.learn_many(X, perturbed)
    assert perturbed_model.intercept == pytest.approx(model.intercept, abs=2e-3)


def test_startup_errors_are_bounded_despite_target_offset():
    X, y, _, _ = simulate_sparse_rows(40, 8, outlier_rate=0.0)
    errors = np.abs(LTSLasso().process(X, y + 1000).error)
    assert errors[1:].max() < 5 * y.std()
    assert errors[25:].mean() < 0.2 * y.std()


def test_more_columns_than_window_rows_recovers_weights():
    X, y, weights, _ = simulate_sparse_rows(500, 150)
    model = LTSLasso(window_size=80)
    model.learn_many(X, y)
    np.testing.assert_allclose(list(model.weights.values()), weights, atol=0.15)


@pytest.mark.parametrize("shift", ["gradual", "abrupt"])
def test_basis_tracks_shift_of_input_range(shift):
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 8000)
    x = 4 * rng.random(8000) + 20 * (time if shift == "gradual" else time > 0.5)
    y = np.sin(x) + rng.normal(0, 0.1, 8000) + 8 * (rng.random(8000) < 0.1)
    model = LTSLasso(n_basis=10)
    assert np.abs(model.process(x, y).prediction - np.sin(x))[-2000:].mean() < 0.04
    assert model.basis.centers.min() > 18


def test_pickle_size_is_independent_of_row_count():
    X, y, _, _ = simulate_sparse_rows(20_000, 8)
    model = LTSLasso()
    model.learn_many(X[:10], y[:10])
    size = len(pickle.dumps(model))
    model.learn_many(X, y)
    assert len(pickle.dumps(model)) == size


def test_spread_refresh_gives_the_same_result_when_restored_before_each_row():
    X, y, weights, _ = simulate_sparse_rows(420, 100)
    model, restored, steps = LTSLasso(window_size=320), LTSLasso(window_size=320), set()
    expected = model.process(X, y).prediction
    restored.learn_many(X[:115], y[:115])
    for i in range(115, len(y)):
        if remaining_steps := restored._state.remaining_steps:
            restored = pickle.loads(pickle.dumps(restored))
            steps.add(remaining_steps)
        assert restored.process(X[i : i + 1], y[i : i + 1]).prediction[0] == expected[i]
    assert steps >= {1, 2, 3}
    np.testing.assert_allclose(list(model.weights.values()), weights, atol=0.05)


def test_many_features_with_fixed_penalty_match_scikit_learn_when_a_spread_refresh_ends():
    X, y, _, _ = simulate_sparse_rows(500, 60)
    model = LTSLasso(window_size=400, alpha=0.05)
    model.learn_many(X[:400], y[:400])
    for i in range(400, len(y)):
        is_last_step = model._state.remaining_steps == 1
        model.learn_many(X[i : i + 1], y[i : i + 1])
        if is_last_step:
            break
    window = model.window
    expected = fit_reference_elastic_net(window.X[window.kept], window.y[window.kept], 0.05, 1.0)
    np.testing.assert_allclose(list(model.weights.values()), expected, atol=1e-8)


@pytest.mark.parametrize("feature_count", [8, 60])
@pytest.mark.parametrize("spike_index", [None, 0, 1])
def test_first_step_of_a_constant_input_is_learned_within_a_few_rows(feature_count, spike_index):
    X, y, _, _ = simulate_sparse_rows(1400, feature_count, outlier_rate=0.0)
    X[:, 0] = np.where(np.arange(1400) < 1210, 20.0, 22.0)
    y += 1.5 * X[:, 0]
    if spike_index is not None:
        y[1210 + spike_index] += 30
    model = LTSLasso()
    assert np.abs(model.process(X, y).error[1222:]).max() < 0.6
    assert model.weights[0] == pytest.approx(1.5, abs=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_spiked_setpoint_stream_has_few_large_errors(seed):
    X, y = ordinary.KINDS["setpoint"](np.random.default_rng(seed))
    X, y, is_spike = recorded.add_spikes(recorded.RecordedStream(X, y, np.zeros(len(y), bool)))
    result = LTSLasso().process(X, y)
    assert result.outlier[50:][is_spike[50:]].mean() > 0.97
    assert np.sum(np.abs(result.error[50:][~is_spike[50:]]) > 1.0) < 20


def test_inputs_that_step_during_the_startup_are_not_treated_as_stuck(public_data):
    X, y, _ = recorded.load_stream("trump-approval")
    assert np.abs(LTSLasso().process(X, y).error[42:70]).max() < 1.5


def test_lagged_targets_at_a_flat_level_are_not_treated_as_stuck(public_data):
    X, y, _ = recorded.load_stream("water-flow")
    # The flow falls from 100 to 24 in rows 90 to 93, and stays there.
    assert np.abs(LTSLasso().process(X, y).error[95:103]).max() < 10


def test_prediction_after_a_change_stays_near_the_target_range(public_data):
    X, y, _ = recorded.load_stream("debutanizer")
    assert np.abs(LTSLasso().process(X, y).prediction - 0.5).max() < 1.0


def test_basis_predictions_are_finite_during_a_contaminated_startup():
    for seed in range(100):
        data = streams.Curve("A", 30, outlier_rate=0.3, seed=seed).arrays()
        assert np.isfinite(LTSLasso(n_basis=10).process(data.X, data.y).prediction).all()


def test_window_that_holds_only_rejected_rows_gives_finite_predictions():
    X, y, _, _ = simulate_sparse_rows(400, 8, outlier_rate=0.0)
    y[100:] += 1e3 * np.random.default_rng(0).normal(size=300) * (np.arange(300) % 37 < 20)
    assert np.isfinite(LTSLasso(window_size=8, refresh_every=9).process(X, y).prediction).all()
