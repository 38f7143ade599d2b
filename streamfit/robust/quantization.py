"""The noise floor due to floating-point rounding and to quantization."""

import math

import numpy as np

from streamfit.robust.change_detection import RECENT_ERROR_COUNT
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, stored

# Numerical safeguards: residuals below these fractions of a signal's standard deviation, or of its
# level, are rounding error.
_SD_RELATIVE_TOLERANCE = 1e-7
_LEVEL_RELATIVE_TOLERANCE = 1e-14
# Numerical safeguard: the square of this value is still a normal float64.
_MIN_SD = 1e-150
# Derived: a residual of one quantization step is then 2.5 SD, and keeps its full weight.
SD_PER_STEP = 0.4
# A step is accepted after this many matching differences and step-sized errors. The match count
# saturates, so that a wrong step can be replaced. Tuned on benchmarks/accuracy/regression.py.
_MIN_MATCH_COUNT = 4.0
_MIN_STEP_ERROR_COUNT = 2
# The jitter of a level, relative to the spacing. Derived: a continuous signal matches a multiple in
# at most one row of ten, and so reaches eight votes less than once in 10⁶ rows.
_JITTER_RATIO = 0.05


@kernel
def compute_min_sd(level: float, signal_sd: float, step: float) -> float:
    """Return the noise floor of a signal with this `level`, SD and quantization `step`."""
    rounding_sd = (
        _SD_RELATIVE_TOLERANCE * signal_sd + _LEVEL_RELATIVE_TOLERANCE * abs(level) + _MIN_SD
    )
    return max(rounding_sd, SD_PER_STEP * step)


@kernel
def _is_multiple(value: float, step: float) -> bool:
    # The tolerance covers decimal steps that were stored in single precision.
    ratio = value / step
    return 0.5 < ratio < 1e3 and abs(ratio - np.rint(ratio)) < 2e-3


class QuantizationEstimator(Layout, schema_name="quantization_estimator"):
    """Estimates the quantization step as a common divisor of a signal's first differences.

    The step counts as noise only after prediction errors of about one step have occurred. An exact
    signal with few distinct values also has a step, and there an error of that size is an outlier.
    """

    previous_value: float = stored("previous_value")
    candidate_step: float = stored("candidate_step")
    match_count: float = stored("match_count")
    step_error_count: int = stored("step_error_count")

    def observe(self, value: float, error: float = math.nan) -> None:
        """Add a value and its prediction error. A NaN `error` counts as an error of one step."""
        difference, step = abs(value - self.previous_value), self.candidate_step
        self.previous_value = value
        if difference == 0.0:
            return
        if _is_multiple(difference, step):
            self.match_count = min(self.match_count + 1.0, RECENT_ERROR_COUNT)
            self.step_error_count += not abs(abs(error) - step) > 0.5 * step
            return
        self.match_count -= 1.0 if difference < step else 0.25
        if self.match_count <= 0.0 or _is_multiple(step, difference):
            self.candidate_step, self.match_count, self.step_error_count = difference, 1.0, 0

    def get_step(self) -> float:
        """Return the quantization step, or 0 if none is confirmed."""
        is_confirmed = (
            self.match_count >= _MIN_MATCH_COUNT and self.step_error_count >= _MIN_STEP_ERROR_COUNT
        )
        return self.candidate_step if is_confirmed else 0.0


class LevelSpacing(Layout, schema_name="level_spacing"):
    """Detects a signal that jumps among evenly spaced levels, each with jitter in its last digit.

    A difference of a multiple of `spacing` gains a vote, jitter loses half of one, and any other
    difference loses one. So over a third of the rows must change level, which is more often than
    spikes of one size do. Like a quantization step, the spacing is noise only if errors reach it.
    """

    previous_value: float = stored("previous_value")
    spacing: float = stored("spacing")
    votes: float = stored("votes")
    step_error_count: int = stored("step_error_count")

    def observe(self, value: float, error: float) -> None:
        difference, spacing = abs(value - self.previous_value), self.spacing
        self.previous_value, ratio = value, difference / spacing if spacing > 0.0 else math.inf
        if ratio < _JITTER_RATIO:
            self.votes -= 0.5
        elif ratio < 1.0 / _JITTER_RATIO and abs(ratio - np.rint(ratio)) < _JITTER_RATIO:
            self.votes = min(self.votes + 1.0, RECENT_ERROR_COUNT)
            self.step_error_count += abs(abs(error) - spacing) < 0.5 * spacing
        else:
            self.votes -= 1.0
        if self.votes <= 0.0:
            self.spacing, self.votes, self.step_error_count = difference, 1.0, 0

    def get_step(self) -> float:
        is_confirmed = min(self.votes, self.step_error_count) >= 2.0 * _MIN_MATCH_COUNT
        return self.spacing if is_confirmed else 0.0
