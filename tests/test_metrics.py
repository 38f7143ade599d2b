import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import evaluate, linear_model, metrics, optim, utils

from streamfit import streams
from streamfit.metrics import MedianAbsoluteError, TrimmedMAE, TrimmedRMSE

BIN_WIDTH = 1 / 128


def select_smallest_three_quarters(errors):
    # Repeating each error four times makes the cut fall between two of them.
    return np.sort(np.repeat(np.abs(errors), 4))[: 3 * len(errors)]


REFERENCES = {
    MedianAbsoluteError: lambda errors: np.median(np.abs(errors)),
    TrimmedMAE: lambda errors: select_smallest_three_quarters(errors).mean(),
    TrimmedRMSE: lambda errors: np.sqrt(np.mean(select_smallest_three_quarters(errors) ** 2)),
}
parametrize_metrics = pytest.mark.parametrize("metric_class", REFERENCES)
ERRORS = np.random.default_rng(0).standard_cauchy(1000)


def update_metric(metric, errors):
    for error in errors:
        metric.update(error, 0.0)
    return metric


@parametrize_metrics
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-100, 1e100) | st.integers(-3, 3), min_size=1, max_size=40))
def test_value_matches_exact_reference_within_one_bin(metric_class, errors):
    expected = REFERENCES[metric_class](errors)
    assert update_metric(metric_class(), errors).get() == pytest.approx(
        expected, rel=BIN_WIDTH, abs=0
    )


@parametrize_metrics
@pytest.mark.parametrize("unit", [1e-250, 1.0, 1e250])
def test_extreme_units_keep_the_relative_accuracy(metric_class, unit):
    expected = REFERENCES[metric_class](ERRORS)
    assert update_metric(metric_class(), ERRORS * unit).get() / unit == pytest.approx(
        expected, rel=BIN_WIDTH
    )


@parametrize_metrics
def test_sample_weight_equals_repeating_the_sample(metric_class):
    weights = np.random.default_rng(1).integers(0, 4, len(ERRORS))
    weighted = metric_class()
    for error, weight in zip(ERRORS, weights, strict=True):
        weighted.update(error, 0.0, w=weight / 10)
    assert weighted.get() == pytest.approx(
        update_metric(metric_class(), np.repeat(ERRORS, weights)).get()
    )


@parametrize_metrics
def test_missing_targets_are_ignored(metric_class):
    assert update_metric(metric_class(), [None, 2.0, math.nan, math.inf]).get() == pytest.approx(
        2.0
    )
    assert update_metric(metric_class(), [None]).get() == 0.0


@parametrize_metrics
@pytest.mark.parametrize("prediction", [None, math.nan, math.inf])
def test_missing_prediction_counts_as_infinite_error(metric_class, prediction):
    metric = metric_class()
    metric.update(1.0, prediction)
    assert metric.get() == math.inf
    assert update_metric(metric, [2.0] * 3).get() == pytest.approx(2.0)


@parametrize_metrics
def test_rolling_window_has_no_residue_from_expired_outliers(metric_class):
    rolling = update_metric(
        utils.Rolling(metric_class, window_size=50), [1e300, None, math.nan] * 20 + [*ERRORS]
    )
    assert rolling.get() == pytest.approx(update_metric(metric_class(), ERRORS[-50:]).get())


@parametrize_metrics
def test_pickle_size_does_not_grow_with_sample_count(metric_class):
    rng = np.random.default_rng(2)
    metric = update_metric(metric_class(), rng.uniform(1, 4, 5000))
    size = len(pickle.dumps(metric))
    assert len(pickle.dumps(update_metric(metric, rng.uniform(1, 4, 50_000)))) < 1.05 * size


@parametrize_metrics
def test_pickle_keeps_the_value_and_clone_resets_it(metric_class):
    metric = update_metric(metric_class(), ERRORS)
    assert pickle.loads(pickle.dumps(metric)).get() == metric.get()
    assert metric.clone().get() == 0.0


def test_zero_trim_matches_river_metrics():
    assert update_metric(TrimmedMAE(0), ERRORS).get() == pytest.approx(
        update_metric(metrics.MAE(), ERRORS).get()
    )
    expected = update_metric(metrics.RMSE(), ERRORS).get()
    assert update_metric(TrimmedRMSE(0), ERRORS).get() == pytest.approx(expected, rel=1e-4)


def test_progressive_validation_with_spikes_inflates_only_rmse():
    stream = streams.Spikes(streams.Hyperplane(2000), size=50)
    model = linear_model.LinearRegression(loss=optim.losses.Huber(1.0))
    combined = MedianAbsoluteError() + TrimmedMAE() + metrics.RMSE()
    median, trimmed, rmse = evaluate.progressive_val_score(stream, model, combined).get()
    assert max(median, trimmed) < 0.2 < 20 < rmse


def test_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match="trim"):
        TrimmedMAE(trim=1)
    with pytest.raises(ValueError, match="w must"):
        TrimmedMAE().update(1, 2, w=-1)
    with pytest.raises(ValueError, match="cannot revert"):
        TrimmedMAE().revert(1, 2)
