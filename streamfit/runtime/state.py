"""The base classes of compiled states, and the columns and flags of their results.

A driver calls a method as `method(row, weight, out)`. `row` holds the inputs followed by the
targets, and must not be modified. `out` has a row for each output, with the four columns below.
"""

import math

from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# SPREAD is the standard deviation of an inlier's error on this row.
PREDICTION, ERROR, SPREAD, FLAGS = range(4)
RESULT_COUNT = 4

# The bits of FLAGS.
OUTLIER = 1
SKIPPED = 2
CHANGE = 4

# A larger reading is treated as missing, so that no square or product can overflow.
MAX_READING = 1e100

# The value of a feature that a dict or a frame lacks. It acts as 0 for any state that does not test
# it with `is_absent`. The drivers add 0.0 to real readings, which turns their −0.0 into 0.0.
ABSENT = -0.0

# The four result columns of one output.
type Outcome = tuple[float, float, float, int]


@kernel
def is_present(value: float) -> bool:
    return abs(value) <= MAX_READING


@kernel
def is_absent(value: float) -> bool:
    return value == 0.0 and math.copysign(1.0, value) < 0.0


@kernel
def are_all_present(row: Vector) -> bool:
    missing_count = 0
    for j in range(len(row)):
        missing_count += not abs(row[j]) <= MAX_READING
    return missing_count == 0


@kernel
def get_skip_flags(row: Vector) -> int:
    """Return SKIPPED, with OUTLIER if the row has a finite reading beyond `MAX_READING`."""
    for j in range(len(row)):
        if math.isfinite(row[j]) and not is_present(row[j]):
            return SKIPPED | OUTLIER
    return SKIPPED


@kernel
def write_result(out: Matrix, output: int, outcome: Outcome) -> None:
    prediction, error, spread, flags = outcome
    out[output, PREDICTION] = prediction
    out[output, ERROR] = error
    out[output, SPREAD] = spread
    out[output, FLAGS] = flags


class ModelState(Layout, schema_name="model"):
    """A state that processes one row at a time, and counts the rows by their flags."""

    n_seen: int = stored("n_seen")
    n_skipped: int = stored("n_skipped")
    n_outliers: int = stored("n_outliers")
    n_changes: int = stored("n_changes")
    last_flags: int = stored("last_flags")

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        """Predict the row, then learn it."""
        raise NotImplementedError

    def update_counters(self, flags: int) -> None:
        self.n_seen += 1
        self.n_skipped += flags & SKIPPED != 0
        self.n_outliers += flags & OUTLIER != 0
        self.n_changes += flags & CHANGE != 0
        self.last_flags = flags


class LearnerState(ModelState, schema_name="learner"):
    """A state with one output that filters and plant models can nest.

    A row is the features followed by the target. A hyperplane learner has no target, and its
    prediction and error are both the signed distance.
    """

    @property
    def plane(self) -> Vector:
        """The offset followed by a coefficient for each column: error = plane · (1, row)."""
        raise NotImplementedError

    @property
    def centers(self) -> Vector:
        """The value that is imputed for each missing feature."""
        raise NotImplementedError

    @property
    def noise_sd(self) -> float:
        raise NotImplementedError

    @staticmethod
    def copy_learned_state(new: LearnerState, old: LearnerState) -> None:
        """Copy `old` into an untrained state with more features, as if those had always been 0."""
        raise NotImplementedError

    @staticmethod
    def mark_embedded(state: LearnerState) -> None:
        """Leave missing inputs and serial correlation to the filter or plant that nests `state`."""

    def predict(self, row: Vector) -> float:
        """Return the prediction, with `centers` for missing features. The target is not read."""
        raise NotImplementedError

    def is_dense(self, j: int) -> bool:
        """Return whether feature `j` is a missing reading when it is absent, rather than 0."""
        return False

    def impute_row(self, row: Vector) -> Vector:
        """Return a copy of `row` with the values that `predict` uses for its missing features."""
        completed, centers = row.copy(), self.centers
        for j in range(min(len(row), len(centers))):
            completed[j] = row[j] if is_present(row[j]) else centers[j]
        return completed

    def compute_error(self, row: Vector, prediction: float) -> float:
        return float(row[len(row) - 1]) - prediction

    def compute_spread(self, row: Vector) -> float:
        """Return the standard deviation of an inlier's error on this row."""
        raise NotImplementedError

    def update_state(self, row: Vector, weight: float, extra_error_sd: float) -> tuple[float, int]:
        """Screen and learn a complete row. Return its spread and flags."""
        raise NotImplementedError

    def learn_row(self, row: Vector, weight: float, extra_error_sd: float) -> Outcome:
        """Predict a row, then learn it.

        `extra_error_sd`, in the target's units, is an error that the caller expects in addition to
        the noise. It widens the outlier threshold for this row only.
        """
        prediction = self.predict(row)
        if are_all_present(row):
            spread, flags = self.update_state(row, weight, extra_error_sd)
        else:
            spread, flags = math.inf, get_skip_flags(row)
        self.update_counters(flags)
        return prediction, self.compute_error(row, prediction), spread, flags

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        write_result(out, 0, self.learn_row(row, weight, 0.0))

    def predict_row(self, row: Vector, weight: float, out: Matrix) -> None:
        """Write the prediction only."""
        write_result(out, 0, (self.predict(row), math.nan, math.nan, 0))

    def score_row(self, row: Vector, weight: float, out: Matrix) -> None:
        """Write the prediction, error and spread, without learning."""
        prediction = self.predict(row)
        error = self.compute_error(row, prediction)
        write_result(out, 0, (prediction, error, self.compute_spread(row), 0))
