"""The recent samples of a plant, and a screen for outliers that needs no model."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamfit.identification.kernels.prediction_error.structure import stored_option
from streamfit.numerics.order_statistics import compute_median_and_sd
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import create_filled, fill_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored
from streamfit.runtime.state import is_present

# The constants below are tuned on benchmarks/accuracy/identification.py.

# The number of rows that are refitted. Older rows are summarized by a quadratic prior.
WINDOW_ROWS = 2048
# The screen takes medians of blocks of this many readings, so it withstands bursts of half that.
SCREEN_BLOCK_ROWS = 32
# A reading is suspect beyond this many local standard deviations from the nearby block medians.
_SUSPECT_THRESHOLD_SD = 3.5
# A transient's steps are below this share of its distance: its time constant is over 1.5 samples.
_MAX_TRANSIENT_STEP_RATIO = 0.5


class SampleWindow(Layout, schema_name="sample_window"):
    """Rows in time order. The first `max_lag` rows only supply lags to the others.

    The exogenous signals are the inputs, and then the outputs if they depend on each other.
    """

    # A missing input is held, and a missing or rejected output is predicted. `variances` has the
    # variance of that error, and 0 for a measured value.
    values: Matrix = stored("values")
    variances: Matrix = stored("variances")
    # For each input: the reading less its value if it is masked as a spike, and otherwise 0.
    spikes: Matrix = stored("spikes")
    # The outputs as measured, and the sample weights of their rows.
    readings: Matrix = stored("readings")
    weights: Matrix = stored("weights")
    count: int = stored("count", valid=lambda self: range(self.get_capacity()))
    max_lag: int = stored_option("max_lag")
    # For each input: the number of readings, and their mean squared first difference.
    reading_counts: Vector = stored("reading_counts")
    step_variances: Vector = stored("step_variances")
    # The number of rows since any input changed.
    constant_rows: int = stored("constant_rows")

    @classmethod
    def create(
        cls, input_count: int, signal_count: int, output_count: int, max_lag: int, row_count: int
    ) -> Self:
        inputs, signals, outputs = (
            np.zeros((n, max_lag + row_count)) for n in (input_count, signal_count, output_count)
        )
        return cls(
            values=signals,
            variances=signals,
            spikes=inputs,
            readings=outputs,
            weights=outputs,
            max_lag=max_lag,
            reading_counts=np.zeros(input_count),
            step_variances=np.zeros(input_count),
        )

    def get_capacity(self) -> int:
        return int(self.readings.shape[1])

    def get_input_count(self) -> int:
        return len(self.reading_counts)

    def get_input(self, j: int, reading: float) -> float:
        """Return `reading`, or the last value of input `j` if it is missing."""
        # Adding 0.0 turns `ABSENT` into 0.0, so that equal data give equal bytes.
        return (
            reading + 0.0 if is_present(reading) else float(self.values[j, max(self.count - 1, 0)])
        )

    def write_inputs(self, row: Vector) -> None:
        """Write the inputs of row `count`. The error of a held input grows like a random walk."""
        k, previous = self.count, max(self.count - 1, 0)
        self.constant_rows += 1
        for j in range(self.get_input_count()):
            value = self.get_input(j, row[j])
            if not is_present(row[j]):
                self.variances[j, k] = self.variances[j, previous] + self.step_variances[j]
            elif self.reading_counts[j] == 0.0:
                fill_vector(self.values[j][:k], value)
            elif value != self.values[j, previous] or self.step_variances[j] > 0.0:
                step, rate = value - self.values[j, previous], 1.0 / self.reading_counts[j]
                self.step_variances[j] = update_average(self.step_variances[j], step * step, rate)
                self.constant_rows *= step == 0.0
            self.values[j, k] = value
            self.reading_counts[j] = min(self.reading_counts[j] + is_present(row[j]), WINDOW_ROWS)

    def replace_input(self, j: int, k: int, reading: float, value: float, variance: float) -> None:
        self.values[j, k], self.variances[j, k] = value, variance
        self.spikes[j, k] = reading - value

    def write_output(self, output: int, k: int, value: float, variance: float) -> None:
        """Record the cleaned value of an output, if the other outputs depend on it."""
        signal = self.get_input_count() + output
        if signal < len(self.values):
            self.values[signal, k], self.variances[signal, k] = value, variance

    def get_discard_count(self) -> int:
        return (self.get_capacity() - self.max_lag) // 2

    def discard_oldest_rows(self) -> None:
        shift = self.get_discard_count()
        for lines in self.values, self.variances, self.spikes, self.readings, self.weights:
            for i in range(len(lines)):
                for k in range(self.count):
                    lines[i, k] = lines[i, k + shift] if k + shift < self.count else 0.0
        self.count -= shift


class Segment(NamedTuple):
    """The rows `start` to `stop` of one output."""

    output: int
    start: int
    stop: int
    # 1 for each of those rows whose reading is far from its neighbors.
    is_suspect: Vector
    # The first, the mean and the SD of the readings that are not suspect.
    level: float
    center: float
    sd: float


@kernel
def screen_segment(window: SampleWindow, output: int, start: int, stop: int) -> Segment:
    return screen_readings(window.readings[output][start:stop], output, start)


@kernel
def screen_readings(readings: Vector, output: int, start: int) -> Segment:
    """Mark the readings outside the band around the medians of their block and its neighbors."""
    stop, is_suspect = start + len(readings), create_filled(len(readings), 0.0)
    values, rows, n = create_filled(len(readings), 0.0), create_filled(len(readings), 0.0), 0
    for i in range(len(readings)):
        if is_present(readings[i]):
            values[n], rows[n] = readings[i], i
            n += 1
    if n == 0:
        return Segment(output, start, stop, is_suspect, 0.0, 0.0, 0.0)
    block_count = max(n // SCREEN_BLOCK_ROWS, 1)
    medians, sds = create_filled(block_count, 0.0), create_filled(block_count, 0.0)
    for b in range(block_count):
        block = values[b * n // block_count : (b + 1) * n // block_count]
        medians[b], sds[b] = compute_median_and_sd(block)
    # Each reading's distance from its block's median, or 0 if it is within the band.
    distances = create_filled(n, 0.0)
    for b in range(block_count):
        before, after = max(b - 1, 0), min(b + 1, block_count - 1)
        margin = _SUSPECT_THRESHOLD_SD * max(sds[before], sds[b], sds[after])
        low = min(medians[before], medians[b], medians[after]) - margin
        high = max(medians[before], medians[b], medians[after]) + margin
        for i in range(b * n // block_count, (b + 1) * n // block_count):
            distances[i] = 0.0 if low <= values[i] <= high else abs(values[i] - medians[b])
    clear_transients(values, distances)
    count, level, total, squares = 0, 0.0, 0.0, 0.0
    for i in range(n):
        is_suspect[int(rows[i])] = distances[i] > 0.0
        if distances[i] == 0.0:
            level = level if count else values[i]
            deviation = values[i] - level
            count, total, squares = count + 1, total + deviation, squares + deviation**2
    sd = math.sqrt(max(squares / count - (total / count) ** 2, 0.0))
    return Segment(output, start, stop, is_suspect, level, level + total / count, sd)


@kernel
def clear_transients(values: Vector, distances: Vector) -> None:
    """Zero the distance of each reading that a plausible one leads to without a jump."""
    n = len(distances)
    for sweep in range(2 * n - 2):
        i, neighbor = (
            (sweep + 1, sweep) if sweep < n - 1 else (2 * n - 3 - sweep, 2 * n - 2 - sweep)
        )
        is_gradual = abs(values[i] - values[neighbor]) < _MAX_TRANSIENT_STEP_RATIO * distances[i]
        if is_gradual and distances[neighbor] == 0.0:
            distances[i] = 0.0
