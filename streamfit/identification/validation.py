"""Validation of a plant model on a record: fits, and tests of its residuals."""

import dataclasses
import math
import statistics
from collections.abc import Hashable
from typing import Any

import numpy as np
lazy from scipy import ndimage

from streamfit.base.conversion import Array
from streamfit.identification.input_spikes import list_input_hypotheses
from streamfit.identification.kernels.prediction_error.replay import find_suspects
from streamfit.identification.runner import Runner
from streamfit.identification.signals import fill_forward
from streamfit.identification.uncertainty import TEST_SIZE, compute_correlations, is_white
from streamfit.numerics.order_statistics import MAD_TO_SD
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.state import MAX_READING

# The confidence level of the bound on a single correlation, as in MATLAB's `resid`.
_BOUND_LEVEL = 0.99
# A one-step error of this many output SDs is a spike, even within the range of its neighbors.
_GROSS_ERROR_SD = 2.5
# So is an isolated peak of this many mean steps, which the screen misses during a transient.
_PEAK_STEP_RATIO = 6.0
# A spike among the lags distorts the next errors, so the marks are revised this many times.
_ROUND_COUNT = 3


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Validation:
    """The result of `validate`. With several outputs, each array has a last axis for them.

    A fit is 100 (1 − RMSE / SD) in percent: 100 is exact, and 0 is no better than the mean.
    """

    __module__ = "streamfit"

    inputs: tuple[Hashable, ...]
    outputs: tuple[Hashable, ...]
    # The fit of the free run, which is −inf if it diverged, and those of the predictions.
    fit: Any
    one_step_fit: Any
    k_step_fit: Any
    horizon: int
    # The record's outputs, their free run, and the readings that were excluded as spikes.
    measured: Array
    simulated: Array
    outlier: Any
    # The one-step errors, with NaN at the start and at each gap or spike.
    residuals: Array
    # The residuals' correlation with themselves at lags from 0, and its 99% bound.
    autocorrelation: Array
    autocorrelation_bound: Any
    is_white: Any
    # Their correlation with each input `lags` samples earlier, shaped (lags, inputs), and a 99%
    # bound for each input. At a negative lag it shows feedback, and not an error of the model.
    lags: Any
    cross_correlation: Array
    cross_correlation_bound: Array
    is_independent: Any

    def get_summary(self) -> dict[str, Any]:
        names = "fit", "one_step_fit", "k_step_fit", "horizon", "is_white", "is_independent"
        return {
            name: np.round(getattr(self, name), 1).tolist()
            if "fit" in name
            else np.asarray(getattr(self, name)).tolist()
            for name in names
        }

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in self.get_summary().items())
        return f"Validation({fields})"


def mask_input_spikes(runner: Runner, inputs: Array, outputs: Array) -> Array:
    """Return `inputs`, with their extreme suspects held if the predictions are then better."""
    hypotheses = list_input_hypotheses(inputs)
    if len(hypotheses) == 1:
        return inputs
    outputs = np.where(np.abs(outputs) <= MAX_READING, outputs, math.nan)

    def sum_errors(values: Array) -> float:
        return float(np.nansum(np.abs(outputs - runner.predict_record(values, outputs, 1)[0])))

    return min(hypotheses, key=sum_errors)


def mask_spikes(runner: Runner, inputs: Array, outputs: Array) -> Array:
    """Return `outputs` with NaN for each missing reading and each spike.

    A spike is far from the prediction, and also from its neighbors or the output's scale. So a poor
    model cannot improve its fit by rejecting readings.
    """
    outputs = np.where(np.abs(outputs) <= MAX_READING, outputs, math.nan)
    is_suspect = find_suspects(outputs)
    screened = np.where(is_suspect, math.nan, outputs)
    filled = fill_forward(outputs, "y")
    peaks = np.abs(filled - ndimage.median_filter(filled, (3, 1), mode="nearest"))
    mean_step = np.abs(np.diff(fill_forward(screened, "y"), axis=0)).mean(axis=0)
    is_suspect |= peaks > _PEAK_STEP_RATIO * mean_step
    gross_error = _GROSS_ERROR_SD * np.nanstd(screened, axis=0)
    for _ in range(_ROUND_COUNT):
        errors = np.abs(outputs - runner.predict_record(inputs, screened, 1)[0])
        if np.isnan(errors).all(axis=0).any():
            raise ValueError(f"too few samples: the model's lags leave none of {len(outputs)}")
        is_large = ~(errors <= OUTLIER_THRESHOLD_SD * MAD_TO_SD * np.nanmedian(errors, axis=0))
        screened = np.where(is_large & (is_suspect | (errors > gross_error)), math.nan, outputs)
    return screened


def compute_fit(outputs: Array, predictions: Array) -> Array:
    """Return each column's fit in percent, on the rows where both are known."""
    outputs = np.where(np.isnan(predictions), math.nan, outputs)
    with np.errstate(all="ignore"):
        rmse = np.sqrt(np.nanmean((outputs - predictions) ** 2, axis=0))
        return np.asarray(100.0 * (1.0 - rmse / np.nanstd(outputs, axis=0)))


def analyze_residuals(residuals: Array, inputs: Array, max_lag: int) -> dict[str, Any]:
    """Return the correlation fields of `Validation` for one output (Ljung, section 16.6)."""
    sample_count, normal = int(np.isfinite(residuals).sum()), statistics.NormalDist()
    bound = normal.inv_cdf((1.0 + _BOUND_LEVEL) / 2.0) / math.sqrt(sample_count)
    autocorrelation = compute_correlations(residuals, residuals, max_lag)
    cross_correlation = np.zeros((2 * max_lag + 1, inputs.shape[1]))
    sds = np.zeros(inputs.shape[1])
    for j, line in enumerate(inputs.T):
        cross_correlation[:, j] = compute_correlations(residuals, line, max_lag)
        # Bartlett's formula for the variance of a correlation between two colored signals.
        inflation = float(autocorrelation @ compute_correlations(line, line, max_lag))
        sds[j] = math.sqrt(max(inflation, 1.0))
    test_count = (max_lag + 1) * max(inputs.shape[1], 1)
    threshold = normal.inv_cdf(1.0 - TEST_SIZE / (2.0 * test_count)) / math.sqrt(sample_count)
    return {
        "autocorrelation": autocorrelation[max_lag:],
        "autocorrelation_bound": bound,
        "is_white": is_white(autocorrelation[max_lag + 1 :], sample_count),
        "cross_correlation": cross_correlation,
        "cross_correlation_bound": bound * sds,
        "is_independent": bool((np.abs(cross_correlation[max_lag + 1 :]) <= threshold * sds).all()),
    }
