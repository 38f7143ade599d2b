"""Sensor faults: dropouts and stuck values."""

import math
from collections.abc import Iterable

import numpy as np

from streamfit.streams import processes
from streamfit.streams.arrays import Floats, Mask, Sample
from streamfit.streams.contamination import Columns, Contamination, check_run_lengths
from streamfit.validation import check_real


class Dropouts(Contamination):
    """Missing readings. Each dropout affects one of the selected columns, and marks its rows.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs.
    rate
        Fraction of the rows that lose a reading, to within one dropout.
    value
        What is written instead: NaN, or a logger's sentinel such as -200.
    length
        Rows in a dropout: an integer, or (minimum, maximum).
    on
        `"target"`, `"features"`, `"all"` or a list of feature names.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> data = streams.Dropouts(streams.Hyperplane(1000), rate=0.05, value=-200).arrays()
    >>> int((data.X == -200).sum())
    50

    """

    def __init__(
        self,
        stream: Iterable[Sample],
        rate: float = 0.05,
        *,
        value: float = math.nan,
        length: int | tuple[int, int] = 1,
        on: Columns = "features",
        seed: int = 0,
    ) -> None:
        if not isinstance(value, int | float | np.integer | np.floating):
            raise TypeError(f"value must be a number or NaN, not {value!r}")
        self.rate = check_real("rate", rate, minimum=0, maximum=1)
        self.value = float(value)
        self.length = check_run_lengths(length)
        super().__init__(stream, on, seed)

    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        is_outlier = np.zeros(self.n_samples, dtype=bool)
        for run in processes.draw_runs(rng, self.n_samples, self.rate, self.length):
            readings[run, rng.integers(len(scales))] = self.value
            is_outlier[run] = True
        return is_outlier


class StuckSensor(Contamination):
    """One of the selected columns repeats its last reading for a run of rows, then recovers.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs.
    rate
        Fraction of the rows with a stuck reading, to within one run.
    length
        Rows in a run: an integer, or (minimum, maximum).
    on
        `"target"`, `"features"`, `"all"` or a list of feature names.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> data = streams.StuckSensor(streams.Hyperplane(1000), length=100, on=["x0"]).arrays()
    >>> len(set(data.X[data.outlier, 0]))
    1

    """

    def __init__(
        self,
        stream: Iterable[Sample],
        rate: float = 0.1,
        *,
        length: int | tuple[int, int] = (50, 150),
        on: Columns = "features",
        seed: int = 0,
    ) -> None:
        self.rate = check_real("rate", rate, minimum=0, maximum=1)
        self.length = check_run_lengths(length)
        super().__init__(stream, on, seed)

    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        is_outlier = np.zeros(self.n_samples, dtype=bool)
        for run in processes.draw_runs(rng, self.n_samples, self.rate, self.length):
            column = rng.integers(len(scales))
            # Row 0 has no predecessor, so a run that starts there repeats row 0.
            start = max(run.start, 1)
            readings[start : run.stop, column] = readings[start - 1, column]
            is_outlier[start : run.stop] = True
        return is_outlier
