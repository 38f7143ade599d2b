"""The state of a predictor at the start of a record."""

import math

from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.window import SampleWindow, Segment
from streamfit.numerics.vectors import fill_vector
from streamfit.runtime.jit import kernel

# The constants below are tuned on benchmarks/accuracy/identification.py.

# A plant can have been at rest if its inputs are constant for this many rows.
_MIN_REST_ROWS = 4
# The minimum variance of the initial output, in units of the innovation variance.
_MIN_INITIAL_VARIANCE = 25.0
# The share of the output's variance by which each input's initial response is independent.
_OWN_VARIANCE_SHARE = 0.01
# The bound on an input's contribution to the initial state, in output SDs. Its gain can be
# near infinite.
_MAX_INITIAL_CONTRIBUTION_SD = 3.0


@kernel
def restart_predictor(predictor: Predictor, window: SampleWindow, k: int, level: float) -> None:
    """Start before row `k` from an uncertain state, near a steady output of `level`.

    The responses to several inputs share most of their uncertainty. If each were free, large
    and opposite initial values would let them fit any slow error.
    """
    structure, size = predictor.structure, len(predictor.mean)
    for i in range(size):
        fill_vector(predictor.sensitivity[i], 0.0)
        fill_vector(predictor.covariance[i], 0.0)
    set_steady_state(
        predictor, window, k, level, _MAX_INITIAL_CONTRIBUTION_SD * predictor.fit.output_sd
    )
    variance = (predictor.fit.output_sd / predictor.get_noise_sd()) ** 2
    response_count = max(structure.get_channel_count() - 1, 1)
    response_size = int(structure.block_starts[response_count])
    shared_variance = max(variance, _MIN_INITIAL_VARIANCE) / response_count**2
    for i in range(response_size):
        lag = i - structure.block_starts[int(structure.channels[i])]
        for j in range(response_size):
            is_same_lag = j - structure.block_starts[int(structure.channels[j])] == lag
            predictor.covariance[i, j] = shared_variance * (1.0 + is_same_lag)
        predictor.covariance[i, i] += _OWN_VARIANCE_SHARE * variance
    innovation_start = int(structure.block_starts[structure.get_channel_count()])
    for i in range(response_size, len(structure.sources)):
        fill_vector(
            predictor.covariance[i][response_size:innovation_start],
            (i < innovation_start) * _MIN_INITIAL_VARIANCE,
        )
        predictor.covariance[i, i] += 1.0
    predictor.is_uncertain, predictor.accepted_reading = True, level
    predictor.last_error, predictor.accepted_error, predictor.volatility = 0.0, 0.0, 0.0


@kernel
def set_steady_state(
    predictor: Predictor, window: SampleWindow, k: int, level: float, max_contribution: float
) -> None:
    """Give each input its steady response, and an equal share of what that leaves of `level`.

    If `level` is NaN, the responses are the model's own.
    """
    structure, coefficients = predictor.structure, predictor.fit.coefficients
    fill_vector(predictor.mean, 0.0)
    predictor.predict(window, k)
    remainder, channel_count = level - predictor.fit.output_origin, structure.get_channel_count()
    response_count = max(channel_count - 1, 1)
    response_size = int(structure.block_starts[response_count])
    share = 0.0 if math.isnan(level) else 1.0 / response_count
    for c in range(channel_count - 1 if share < 1.0 else 0):
        start, stop = int(structure.block_starts[c]), int(structure.block_starts[c + 1])
        numerator, denominator = 0.0, 1.0
        for t in range(len(coefficients)):
            if structure.channels[t] == c:
                numerator += coefficients[t] * predictor.terms[t]
                denominator -= coefficients[t] if t < stop else 0.0
        value = min(max(numerator / denominator, -max_contribution), max_contribution)
        fill_vector(predictor.mean[start:stop], value)
        remainder -= value
        for t in range(len(coefficients) if abs(value) < max_contribution else 0):
            if structure.channels[t] == c:
                slope = (value if t < stop else predictor.terms[t]) / denominator
                for i in range(response_size):
                    predictor.sensitivity[i, t] = slope * ((start <= i < stop) - share)
    for i in range(response_size if share else 0):
        predictor.mean[i] += share * remainder


@kernel
def start_segment(predictor: Predictor, window: SampleWindow, segment: Segment) -> None:
    """Start before a segment: from a known steady state if the stream began at rest."""
    restart_predictor(predictor, window, segment.start, segment.level)
    if predictor.fit.starts_at_rest and segment.start == window.max_lag:
        structure = predictor.structure
        for i in range(int(structure.block_starts[structure.get_channel_count() - 1])):
            fill_vector(predictor.sensitivity[i], 0.0)
            fill_vector(predictor.covariance[i], 0.0)
        set_steady_state(predictor, window, segment.start, math.nan, math.inf)


@kernel
def can_start_at_rest(predictor: Predictor, window: SampleWindow, segment: Segment) -> bool:
    """Return whether the model has an F, and its inputs are constant at the start of the window."""
    structure = predictor.structure
    if structure.get_channel_count() == 1 or segment.start != window.max_lag:
        return False
    for j in range(len(structure.signals)):
        values = window.values[int(structure.signals[j])]
        for k in range(max(segment.start - int(structure.lags[j]) + 1, _MIN_REST_ROWS)):
            if values[k] != values[0]:
                return False
    return True
