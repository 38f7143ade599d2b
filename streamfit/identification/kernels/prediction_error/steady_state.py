"""Detection of a long steady state, whose rows a regression on past outputs must not learn."""

from streamfit.numerics.smoothing import update_average
from streamfit.runtime.layout import Layout, stored

# The constants below are tuned on the step tests of benchmarks/accuracy/identification.py.

# The memory of the mean that is compared with the level.
_MEAN_MEMORY_ROWS = 4.0
# The rows that are learned: enough to estimate the level and to start a fit.
_LEARNING_ROWS = 32
_LEARNING_ROWS_PER_TERM = 3


class SteadyStateDetector(Layout, schema_name="steady_state_detector"):
    """In a steady state the output lags vary only by sensor noise.

    Many such rows would outweigh a step response, and bias A toward 1 (errors in variables).
    """

    recent_mean: float = stored("recent_mean")
    level: float = stored("level")
    row_count: float = stored("row_count")

    def update(
        self, value: float, are_inputs_constant: bool, tolerance: float, term_count: int
    ) -> bool:
        """Add a cleaned output. Return whether the steady state has lasted too long to learn it."""
        self.recent_mean = update_average(self.recent_mean, value, 1.0 / _MEAN_MEMORY_ROWS)
        if not (are_inputs_constant and abs(self.recent_mean - self.level) <= tolerance):
            self.row_count = 0.0
        self.row_count += 1.0
        if self.row_count > _LEARNING_ROWS + _LEARNING_ROWS_PER_TERM * term_count:
            return True
        self.level = update_average(self.level, self.recent_mean, 1.0 / self.row_count)
        return False
