"""Ordinary streams are not flagged and are predicted as well as by RLS, and spikes are caught."""

import math

import numpy as np
import pytest
from scipy.signal import lfilter

from streamfit import LTSLasso, NMCARegressor, RobustNLMS, RobustRLS
from tests.scenarios import ordinary, recorded

MAX_ERROR_RATIO = 1.15
REGRESSORS = [RobustRLS, LTSLasso, NMCARegressor, RobustNLMS]
# In these, a spike of three target SDs can be within the noise.
NOISY_KINDS = {"held-target-0.0", "held-target-0.99", "jittered-levels", "discrete-rows"}
SCORED = slice(ordinary.ROW_COUNT // 2, None)


def get_max_error_ratio(model_class, kind):
    # NLMS raises its step size each time the noise returns after a long pause.
    is_exception = (model_class, kind) == (RobustNLMS, "off-0.6-of-500")
    return 1.25 if is_exception else MAX_ERROR_RATIO


@pytest.fixture(scope="module", params=ordinary.KINDS)
def case(request):
    """The kind, its stream, and the error of RLS with a forgetting factor of 0.999."""
    X, y = ordinary.KINDS[request.param](np.random.default_rng(1))
    predictions = recorded.predict_with_rls(X, y)[recorded.FORGETTING_FACTORS.index(0.999)]
    stream = recorded.RecordedStream(X, y, np.zeros(len(y), bool))
    return request.param, stream, np.abs(predictions - y)[SCORED].mean()


@pytest.mark.parametrize("model_class", REGRESSORS)
def test_ordinary_stream_has_few_flags_and_the_error_of_rls(model_class, case):
    kind, (X, y, _), rls_error = case
    result = model_class().process(X, y)
    assert result.outlier.mean() < 0.02
    assert np.abs(result.error[SCORED]).mean() < get_max_error_ratio(model_class, kind) * rls_error


@pytest.mark.parametrize("model_class", REGRESSORS)
def test_spikes_on_an_ordinary_stream_are_flagged_and_do_not_raise_the_error(model_class, case):
    kind, stream, rls_error = case
    X, y, is_spike = recorded.add_spikes(stream)
    result, is_spike = model_class().process(X, y), is_spike[SCORED]
    assert result.outlier[SCORED][is_spike].mean() > (0.5 if kind in NOISY_KINDS else 0.95)
    assert (
        np.abs(result.error[SCORED][~is_spike]).mean()
        < get_max_error_ratio(model_class, kind) * rls_error
    )


@pytest.mark.parametrize("model_class", REGRESSORS)
@pytest.mark.parametrize("copy_count", [2, 20])
def test_copied_rows_give_the_same_predictions(model_class, copy_count):
    X, y = (values[:400] for values in ordinary.KINDS["slow-disturbance"](np.random.default_rng(0)))
    copied = model_class().process(X.repeat(copy_count, 0), y.repeat(copy_count))
    expected = model_class().process(X, y).prediction
    np.testing.assert_allclose(copied.prediction[::copy_count], expected)


def test_discrete_rows_that_repeat_by_chance_are_all_learned():
    rng = np.random.default_rng(0)
    x = (rng.random(20_000) < 0.2).astype(float)
    y = (rng.random(len(x)) < 0.3 + 0.4 * x).astype(float)
    model = RobustRLS(memory=math.inf)
    model.learn_many(x, y)
    assert (model.intercept, model.weights[0]) == pytest.approx((0.3, 0.4), abs=0.02)


@pytest.mark.parametrize(
    ("kind", "memory"),
    [("ar-0.99", "auto"), ("ar-0.9", 1000), ("growth", "auto"), ("counts", 1000)],
)
def test_intervals_cover_95_percent(kind, memory):
    result = RobustRLS(memory=memory).process(*ordinary.KINDS[kind](np.random.default_rng(0)))
    assert 0.92 < np.mean(result.score[200:] < 1.96) < 0.98


def test_jump_of_a_random_walk_costs_one_row():
    rng = np.random.default_rng(0)
    X, y = ordinary.draw_linear(rng)
    y += np.cumsum(ordinary.draw_noise(rng)) + 3.0 * (np.arange(len(y)) >= 2000)
    assert np.flatnonzero(RobustRLS().process(X, y).outlier[1990:2050]).tolist() == [10]


def test_standard_errors_allow_for_correlated_inputs_and_residuals():
    is_covered = []
    for seed in range(40):
        x, noise = lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=(2, 2000)))
        model = RobustRLS(memory=math.inf)
        model.learn_many(x, 2 * x + noise)
        is_covered.append(abs(model.weights[0] - 2) < 1.96 * model.standard_errors[0])
    assert np.mean(is_covered) >= 0.85


@pytest.mark.parametrize("model_class", [RobustRLS, NMCARegressor])
def test_few_exact_rows_give_the_exact_slope(model_class):
    model = model_class()
    model.learn_many([0, 1, 2, 3], [1, 4, 7, 10])
    assert model.weights[0] == pytest.approx(3)


@pytest.mark.usefixtures("public_data")
def test_recorded_streams_beat_tuned_rls_with_calibrated_intervals():
    ratios, coverages = [], []
    for name in "trump-approval", "chick-weights", "air-co", "debutanizer":
        stream = recorded.load_stream(name)
        result = RobustRLS().process(stream.X, stream.y)
        tuned_error = np.nanmin(stream.compute_mae(recorded.predict_with_rls(stream.X, stream.y)))
        ratios.append(stream.compute_mae(result.prediction) / tuned_error)
        coverages.append(np.mean(result.score[recorded.WARM_UP_ROWS :] < 1.96))
    assert np.exp(np.log(ratios).mean()) < 0.95
    assert 0.91 < min(coverages) <= max(coverages) < 0.97


@pytest.mark.parametrize("seed", range(12))
def test_two_valued_target_that_the_inputs_explain_is_never_fitted_by_a_constant(seed):
    rng = np.random.default_rng(seed)
    symbols = rng.choice([-1.0, 1.0], 3003)
    received = np.convolve(symbols, [1, 0.4, 0.2])[:3003] + rng.normal(0, 0.05, 3003)
    X = np.lib.stride_tricks.sliding_window_view(received, 3)[:3000]
    assert RobustRLS().process(X, symbols[1:3001]).error[300:].std() < 0.15


@pytest.mark.parametrize("model_class", REGRESSORS)
@pytest.mark.parametrize("seed", [4, 6])
def test_spike_at_a_new_setpoint_does_not_mark_it_as_stuck(model_class, seed):
    X, y = ordinary.KINDS["setpoint"](np.random.default_rng(seed))
    spiked = recorded.add_spikes(recorded.RecordedStream(X, y, np.zeros(len(y), bool)))
    errors = model_class().process(spiked.X, spiked.y).prediction - y
    assert np.abs(errors[100:]).mean() < 2 * ordinary.NOISE_SD
