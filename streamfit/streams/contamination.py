"""The base class of every contamination: column selection, and each column's robust scale."""

import abc
import dataclasses
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from streamfit.streams.arrays import Floats, Mask, Sample, StreamArrays, as_arrays
from streamfit.streams.base import Stream
from streamfit.validation import check_integer

Columns = str | Sequence[Hashable] | None

# Derived: 1 / Φ⁻¹(3/4), which makes the MAD consistent for a normal distribution.
_MAD_TO_SD = 1.4826


class Contamination(Stream):
    """A stream with some readings corrupted. The ground truth is unchanged.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs: a simulator, another contamination, one of river's
        data sets, or a list. Features that are not numbers pass through.
    on
        `"target"`, `"features"`, `"all"`, or a list of feature names. By default the target,
        or the features if there is none.
    seed
        Random seed.

    """

    def __init__(self, stream: Iterable[Sample], on: Columns, seed: int) -> None:
        # Read once, here: `stream` may be an iterator, and an invalid `on` must raise early.
        self._source = as_arrays(stream)
        super().__init__(len(self._source), len(self._source.features), seed)
        self.stream = stream
        self.on = on
        self._columns = _select_columns(self._source, on)
        self._layer: int = stream._layer + 1 if isinstance(stream, Contamination) else 0

    @abc.abstractmethod
    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        """Modify the selected columns in place, and return the mask of the new outliers."""

    def arrays(self) -> StreamArrays:
        source = self._source
        table = np.column_stack([source.X, source.y])
        # Scales come from the clean columns, so that an earlier layer does not inflate them.
        clean = np.column_stack([source.X_clean, source.y_clean])
        scales = np.array([compute_robust_scale(clean[:, column]) for column in self._columns])
        readings = table[:, self._columns]
        is_outlier = self._contaminate(readings, scales, self._create_generator(self._layer))
        table[:, self._columns] = readings
        copies = {
            name: value.copy()
            for name, value in vars(source).items()
            if isinstance(value, np.ndarray)
        }
        copies.update(
            X=table[:, :-1].copy(), y=table[:, -1].copy(), outlier=source.outlier | is_outlier
        )
        return dataclasses.replace(source, **copies)  # type: ignore[arg-type]


def check_run_lengths(length: int | tuple[int, int]) -> tuple[int, int]:
    """Return the `length` option as (minimum, maximum), from one integer or a pair."""
    pair = length if isinstance(length, tuple | list) else (length, length)
    if len(pair) != 2:
        raise ValueError(f"length must be an integer or (minimum, maximum), not {length!r}")
    minimum = check_integer("length", pair[0], minimum=1)
    return minimum, check_integer("the maximum of length", pair[1], minimum)


def compute_robust_scale(column: Floats) -> float:
    """Return the median absolute deviation of the finite values, scaled to a standard deviation."""
    values = column[np.isfinite(column)]
    if not values.size:
        return 1.0
    center = np.median(values)
    deviation = np.abs(values - center)
    # A mostly constant column has a MAD of 0, and still needs a positive scale.
    return float(_MAD_TO_SD * np.median(deviation) or deviation.mean() or abs(center) or 1.0)


def _select_columns(source: StreamArrays, on: Columns) -> list[int]:
    """Return the column indices that `on` selects. The features come first, then the target."""
    features = list(range(len(source.features)))
    target = [len(features)] if source.has_target else []
    if on is None:
        columns = target or features
    elif isinstance(on, str) or not isinstance(on, Iterable):
        groups = {"target": target, "features": features, "all": features + target}
        if on not in groups:
            raise ValueError(
                f"on must be 'target', 'features', 'all' or a list of feature names, not {on!r}"
            )
        columns = groups[on]
    else:
        if unknown := [name for name in on if name not in source.features]:
            raise ValueError(f"on names {unknown}, but the numeric features are {source.features}")
        columns = [source.features.index(name) for name in dict.fromkeys(on)]
    if not columns:
        raise ValueError(f"on={on!r} selects no numeric column of this stream")
    return columns
