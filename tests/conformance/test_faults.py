"""Each regressor, at its defaults, stays accurate on streams with sensor and data faults."""

import math

import numpy as np
import pytest

from streamfit import DynamicRegressor, LTSLasso, NMCARegressor, RobustNLMS, RobustRLS

NOISE_SD = 0.1
# The feature count, the row of the event, and a seed.
CASES = [(3, 2000, 0), (1, 700, 1), (8, 3100, 2)]
MAX_CHANGE_DELAY_ROWS = 150
STATIC_CLASSES = [RobustRLS, LTSLasso, NMCARegressor, RobustNLMS]


class Stream:
    def __init__(self, n_features, event_row, seed, row_count=6000):
        self.rng = np.random.default_rng(seed)
        self.event_row, self.weights = event_row, np.resize([1.5, -2.0, 0.5], n_features)
        self.X = self.rng.normal(size=(row_count, n_features))
        self.noise = self.rng.normal(0, NOISE_SD, row_count)
        self.recompute_targets()

    def recompute_targets(self, offset=0.0):
        self.y_true = self.X[:, : len(self.weights)] @ self.weights + 1 + offset
        self.y = self.y_true + self.noise

    def add_feature(self, values, weight=0.0):
        self.X = np.column_stack([self.X, values])
        self.weights = np.append(self.weights, weight)
        self.recompute_targets()

    def draw_row_mask(self, probability):
        return self.rng.random(len(self.y)) < probability


def compute_rms(values):
    return math.sqrt(np.mean(np.square(values)))


def process_and_assert_accuracy(model, stream, max_rmse=NOISE_SD, rows=True):
    """Assert finite predictions, and an RMSE below `max_rmse` on `rows` of the last 1,000."""
    result = model.process(stream.X, stream.y)
    assert np.isfinite(result.prediction).all()
    is_scored = np.broadcast_to(rows, len(stream.y))[-1000:]
    assert compute_rms((result.prediction - stream.y_true)[-1000:][is_scored]) < max_rmse
    return result


@pytest.fixture(params=[*STATIC_CLASSES, DynamicRegressor], ids=lambda cls: cls.__name__)
def model(request):
    return request.param()


@pytest.fixture(params=CASES, ids=str)
def stream(request):
    return Stream(*request.param)


@pytest.mark.parametrize("invalid_value", [math.nan, math.inf, -math.inf, 1e300, -1e300])
@pytest.mark.parametrize("in_target", [False, True])
def test_row_with_an_invalid_value_leaves_the_fit_unchanged(
    model, stream, invalid_value, in_target
):
    reference = model.clone()
    reference.process(
        np.delete(stream.X, stream.event_row, 0), np.delete(stream.y, stream.event_row)
    )
    (stream.y if in_target else stream.X[:, 0])[stream.event_row] = invalid_value
    process_and_assert_accuracy(model, stream)
    if isinstance(model, DynamicRegressor):
        # The row still advances the lags.
        assert model.weights == pytest.approx(reference.weights, abs=1e-3)
    else:
        assert (model.weights, model.intercept) == (reference.weights, reference.intercept)
    assert model.n_skipped == 1


@pytest.mark.parametrize("level", [0.0, 1e-7])
@pytest.mark.parametrize("target", ["responds", "silent", "tiny"])
def test_errors_stay_small_after_a_long_period_without_excitation(model, stream, level, target):
    model.process(stream.X[: stream.event_row], stream.y[: stream.event_row])
    X = level * stream.rng.normal(size=(100_000, stream.X.shape[1]))
    noise = stream.rng.normal(0, NOISE_SD, len(X))
    y = {"responds": 1 + noise, "silent": 0 * noise, "tiny": level * noise}[target]
    model.process(X, X @ stream.weights + y)
    stream.X, stream.y, stream.y_true = (
        a[stream.event_row :] for a in (stream.X, stream.y, stream.y_true)
    )
    result = process_and_assert_accuracy(model, stream)
    # The first prediction of a dynamic model uses lags from before the signal returned.
    first_row = isinstance(model, DynamicRegressor)
    assert np.abs(result.prediction - stream.y_true)[first_row:].max() < 3 * NOISE_SD


@pytest.mark.parametrize("kind", ["constant", "duplicate", "sum", "frozen", "starts to move"])
def test_degenerate_columns_leave_the_weights_bounded(model, stream, kind):
    moving, rows = stream.rng.normal(size=len(stream.y)), np.arange(len(stream.y))
    if kind == "frozen":
        moving[stream.event_row : 4700] = moving[stream.event_row]
    values, weight = {
        "constant": (np.full(len(rows), 7.3), 0.0),
        "duplicate": (stream.X[:, 0], 0.0),
        "sum": (stream.X.sum(axis=1) + 3, 0.0),
        "frozen": (moving, 1.0),
        "starts to move": (np.where(rows < stream.event_row, 7.3, 7.3 + moving), 1.0),
    }[kind]
    stream.add_feature(values, weight)
    for block in np.split(rows, 60):
        model.process(stream.X[block], stream.y[block])
        assert max(map(abs, model.weights.values())) < 10
    process_and_assert_accuracy(model.clone(), stream)


def test_stuck_feature_keeps_rmse_below_noise_sd(model, stream):
    stream.X[stream.event_row : 4500, 0] = stream.X[stream.event_row, 0]
    process_and_assert_accuracy(model, stream)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize("scaled", ["features", "target", "both"])
def test_predictions_are_equivariant_to_units(model, stream, factor, scaled):
    stream.y[stream.draw_row_mask(0.1)] += 5
    reference = model.clone().process(stream.X, stream.y)
    x_unit, y_unit = factor ** (scaled != "target"), factor ** (scaled != "features")
    stream.X, stream.y, stream.y_true = stream.X * x_unit, stream.y * y_unit, stream.y_true * y_unit
    result = process_and_assert_accuracy(model, stream, NOISE_SD * y_unit)
    # Total least squares estimates the noise ratio, which depends on the relative units.
    is_exact = scaled == "both" or not isinstance(model, NMCARegressor)
    differences = (result.prediction / y_unit - reference.prediction)[100:]
    assert compute_rms(differences) < (1e-6 if is_exact else NOISE_SD / 2)


@pytest.mark.parametrize("slope", [0.0, 1e-6])
def test_timestamp_feature_keeps_rmse_below_noise_sd(model, stream, slope):
    stream.add_feature(1.7e12 + 1000.0 * np.arange(len(stream.y)), slope)
    stream.recompute_targets(-1.7e12 * slope)
    process_and_assert_accuracy(model, stream)


@pytest.mark.parametrize("kind", ["exact", "rounded", "mostly one value"])
def test_zero_scale_flags_a_spike_and_no_inlier(model, stream, kind):
    if kind == "rounded":
        stream.X = np.round(2 * stream.X) * 2
    stream.X *= 0.1 if kind == "mostly one value" else 1.0
    stream.weights /= np.linalg.norm(stream.weights) / 2 if kind == "mostly one value" else 1.0
    stream.recompute_targets()
    stream.y = stream.y_true.copy() if kind == "exact" else np.round(stream.y + stream.noise)
    stream.y[5000] += 0.01 if kind == "exact" else 10
    result = model.process(stream.X, stream.y)
    assert result.outlier[5000]
    assert result.outlier[1000:].sum() == 1


@pytest.mark.parametrize("spike_rate", [0.0, 0.2])
def test_rare_late_feature_is_learned(model, stream, spike_rate):
    is_on = stream.draw_row_mask(0.03) & (np.arange(len(stream.y)) > stream.event_row)
    stream.add_feature(is_on, 3.0)
    stream.y[stream.draw_row_mask(spike_rate)] -= 8
    process_and_assert_accuracy(model, stream, rows=is_on)


@pytest.mark.parametrize("cls", STATIC_CLASSES)
@pytest.mark.parametrize("other_feature_count", [0, 2])
@pytest.mark.parametrize("corrupted", [[], [0], [1], [0, 2, 3]], ids=str)
def test_rare_feature_recovers_from_spikes_on_its_first_rows(cls, other_feature_count, corrupted):
    for seed in range(10):
        stream = Stream(other_feature_count, 2000, seed)
        is_on = stream.draw_row_mask(0.03) & (np.arange(len(stream.y)) > stream.event_row)
        stream.add_feature(is_on, 20.0)
        stream.y[np.flatnonzero(is_on)[corrupted]] += 9
        result = process_and_assert_accuracy(cls(), stream)
        assert np.abs(result.prediction - stream.y_true).max() < 100


@pytest.mark.parametrize("rows", [[0], [0, 1, 2], [1, 4, 7, 9], list(range(10))], ids=str)
@pytest.mark.parametrize("size", [50, 1e12])
@pytest.mark.parametrize("in_target", [False, True])
def test_outliers_in_the_first_rows_have_no_lasting_effect(model, stream, rows, size, in_target):
    (stream.y if in_target else stream.X[:, 0])[rows] += size
    result = process_and_assert_accuracy(model, stream)
    # NLMS converges more slowly than least squares, and the dynamic model has twice the weights.
    start = 300 if isinstance(model, RobustNLMS | DynamicRegressor) else 100
    assert compute_rms((result.prediction - stream.y_true)[start : start + 100]) < NOISE_SD


@pytest.mark.parametrize("scatter", [0.0, 3.0])
def test_one_sided_outliers_in_35_percent_of_rows_cause_no_bias_or_change(model, stream, scatter):
    stream.y += stream.draw_row_mask(0.35) * (
        3 + scatter * stream.rng.exponential(size=len(stream.y))
    )
    result = process_and_assert_accuracy(model, stream, NOISE_SD / 2)
    # Until the dynamic model has estimated the rate of equal spikes, a run of them is a jump.
    assert not result.drift[1000 if isinstance(model, DynamicRegressor) else 500 :].any()


def test_fit_leaves_an_offset_population_once_that_is_the_minority(model, stream):
    rate = np.where(np.arange(len(stream.y)) < stream.event_row, 0.8, 0.35)
    stream.y += 3 * (stream.rng.random(len(rate)) < rate)
    process_and_assert_accuracy(model, stream)


def test_bad_leverage_is_rejected_and_good_leverage_kept(model, stream):
    good, bad = stream.draw_row_mask(0.02), stream.draw_row_mask(0.15)
    stream.X[good, 0] += 10
    stream.recompute_targets()
    stream.X[bad, stream.rng.integers(stream.X.shape[1], size=bad.sum())] += 10
    result = process_and_assert_accuracy(model, stream, rows=~bad)
    assert result.outlier[200:][bad[200:]].mean() > 0.99
    assert result.outlier[200:][(good & ~bad)[200:]].mean() < 0.03


@pytest.mark.parametrize("kind", ["offset", "noise", "signs", "stuck"])
def test_bursts_are_not_reported_as_changes(model, stream, kind):
    for start in range(300, 5900, 130):
        burst = slice(start, start + stream.rng.integers(10, 21))
        draws = stream.rng.normal(size=len(stream.y[burst]))
        errors = {"offset": 5.0, "noise": 10 * draws, "signs": 2 * np.sign(draws)}
        stream.y[burst] = stream.y[burst] + errors[kind] if kind in errors else -200.0
    result = process_and_assert_accuracy(model, stream, NOISE_SD / 2)
    assert not result.drift.any()


@pytest.mark.parametrize("kind", ["level", "flip", "noise increase", "noise decrease"])
@pytest.mark.parametrize("spike_rate", [0.0, 0.1])
def test_change_is_tracked_and_reported(model, stream, kind, spike_rate):
    after, gain = (
        slice(stream.event_row, None),
        {"noise increase": 10.0, "noise decrease": 0.1}.get(kind, 1.0),
    )
    stream.y_true[after] = {"level": stream.y_true + 50, "flip": -stream.y_true}.get(
        kind, stream.y_true
    )[after]
    stream.noise[after] *= gain
    stream.y = stream.y_true + stream.noise + 30 * stream.draw_row_mask(spike_rate)
    result = process_and_assert_accuracy(model, stream, NOISE_SD * gain)
    reports = np.flatnonzero(result.drift) - stream.event_row
    assert 1 <= len(reports) <= 2
    assert 0 < reports[0] <= (60 if gain == 1.0 else MAX_CHANGE_DELAY_ROWS)
    converged_rows = slice(
        stream.event_row + MAX_CHANGE_DELAY_ROWS, stream.event_row + 2 * MAX_CHANGE_DELAY_ROWS
    )
    assert compute_rms((result.prediction - stream.y_true)[converged_rows]) < NOISE_SD * max(
        gain, 1.0
    )
    assert model.scale == pytest.approx(NOISE_SD * gain, rel=0.25)


@pytest.mark.parametrize("in_target", [False, True])
def test_huge_spike_has_no_lasting_effect(model, stream, in_target):
    stream.add_feature(stream.rng.normal(size=len(stream.y)))
    reference = model.clone().process(stream.X, stream.y)
    (stream.y if in_target else stream.X[:, -1])[stream.event_row] = 1e12
    result = process_and_assert_accuracy(model, stream)
    assert (
        compute_rms((result.prediction - reference.prediction)[stream.event_row + 600 :])
        < NOISE_SD / 20
    )


@pytest.mark.parametrize("length", [5, 60, 200])
@pytest.mark.parametrize("where", ["target", "features", "both"])
def test_errors_stay_small_after_a_run_of_sentinel_values(model, stream, length, where):
    gap = slice(stream.event_row, stream.event_row + length)
    if where != "features":
        stream.y[gap] = -200
    if where != "target":
        stream.X[gap] = -200
    result = process_and_assert_accuracy(model, stream)
    assert np.abs(result.prediction - stream.y_true)[gap.stop :].max() < 3 * NOISE_SD


@pytest.mark.parametrize(
    "learner",
    [NMCARegressor(solver="gradient"), RobustNLMS(), LTSLasso(n_basis=6), RobustRLS()],
    ids=str,
)
def test_extreme_values_keep_the_other_learners_finite(learner, stream):
    learner = learner.clone()
    for values in stream.X, stream.y:
        values[500:900] = 0
        values[1000:1400] *= 1e-200
        values[2000:2100] *= 1e95
        corrupted = stream.rng.random(values.shape) < 0.02
        values[corrupted] = stream.rng.choice([np.nan, np.inf, 1e300, 1e99, -1e12], corrupted.sum())
    assert np.isfinite(learner.process(stream.X, stream.y).prediction).all()
    assert np.isfinite([learner.intercept, learner.scale, *learner.weights.values()]).all()
