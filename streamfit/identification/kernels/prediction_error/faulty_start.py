"""Faulty readings at the start of a segment.

The first readings determine the initial state, so no prediction can test them. If they are wrong,
a run of large errors follows them, until the wrong state has decayed.
"""

import math

from streamfit.identification.kernels.prediction_error.gauss_newton import (
    Evaluation,
    compute_partial_gram,
    get_errors,
)
from streamfit.identification.kernels.prediction_error.predictor import Predictor
from streamfit.identification.kernels.prediction_error.window import (
    SCREEN_BLOCK_ROWS,
    SampleWindow,
    Segment,
)
from streamfit.numerics.vectors import dot, fill_vector
from streamfit.robust.weights import FULL_WEIGHT_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix

# The constants below are tuned on benchmarks/accuracy/identification.py.

# The CUSUM adds z² less this drift, with z² at most `FULL_WEIGHT_SD`².
_CUSUM_DRIFT = 4.0
_CUSUM_THRESHOLD = 20.0
# Rows with a larger sum of leverages are indispensable, as the response in a step test is.
_MAX_LEVERAGE = 0.7


@kernel
def drop_faulty_start(
    predictor: Predictor,
    window: SampleWindow,
    segment: Segment,
    evaluation: Evaluation,
    inverse: Matrix,
) -> bool:
    """Mark the readings up to the end of an early run of outliers as missing, if there is one."""
    errors, noise_sd = get_errors(evaluation), predictor.get_noise_sd()
    cusum, peak, row_count, has_outlier = 0.0, _CUSUM_THRESHOLD, 0, False
    for i in range(len(errors)):
        if errors[i] != 0.0:
            square = (errors[i] / noise_sd) ** 2 / evaluation.variance_ratios[i]
            cusum = max(cusum + min(square, FULL_WEIGHT_SD**2) - _CUSUM_DRIFT, 0.0)
            has_outlier |= evaluation.robust_weights[i] == 0.0
        if has_outlier and cusum > peak:
            peak, row_count = cusum, i + 1
        if cusum == 0.0 and i >= SCREEN_BLOCK_ROWS:
            break
    if not 0 < 4 * row_count < len(errors):
        return False
    gram, leverage = compute_partial_gram(evaluation, predictor.fit.is_selected, 0, row_count), 0.0
    for t in range(len(inverse)):
        leverage += dot(inverse[t], gram[t], len(inverse))
    if not leverage < _MAX_LEVERAGE:
        return False
    fill_vector(
        window.readings[segment.output][segment.start : segment.start + row_count], math.nan
    )
    return True
