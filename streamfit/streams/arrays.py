"""A whole stream as arrays, and conversion from and to (dict, target) pairs."""

import dataclasses
import math
import numbers
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river.datasets.base import SyntheticDataset

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Sample = tuple[dict[Any, Any], Any]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StreamArrays:
    """A stream's observations and its ground truth. Row `k` is sample `k`.

    Attributes
    ----------
    features
        The name of each column of `X`.
    X, y
        The readings. `y` is all NaN where the stream has no target.
    X_clean, y_clean
        The same with no noise and no contamination. For real data, the readings as recorded.
    outlier
        True on each row that holds a gross error.
    weights, intercept
        The true model of a linear stream: `y_clean[k] = weights[k] @ X_clean[k] + intercept[k]`.
    normal, offset
        The true hyperplane of a sensor array: `normal[k] @ X_clean[k] + offset[k] = 0`.
    u
        The measured input signal of a channel or a plant, before any contamination.
    faulty_sensor
        The column of the faulty sensor of a `SensorPlant` at each row, or −1.
    switches
        The first row of each regime after the first.
    recorded
        The original dicts of real data, which may hold features that are not numbers.

    """

    features: tuple[Hashable, ...]
    X: Floats
    y: Floats
    X_clean: Floats
    y_clean: Floats
    outlier: Mask
    weights: Floats | None = None
    intercept: Floats | None = None
    normal: Floats | None = None
    offset: Floats | None = None
    u: Floats | None = None
    faulty_sensor: NDArray[np.int64] | None = None
    switches: tuple[int, ...] = ()
    recorded: tuple[Mapping[Any, Any], ...] | None = dataclasses.field(default=None, repr=False)

    @property
    def has_target(self) -> bool:
        """False for an unsupervised stream."""
        return not np.isnan(self.y_clean).all()

    def __len__(self) -> int:
        return len(self.X)

    def __iter__(self) -> Iterator[Sample]:
        has_target = self.has_target
        for row in range(len(self)):
            yield self._get_features(row), float(self.y[row]) if has_target else None

    def _get_features(self, row: int) -> dict[Any, Any]:
        readings = dict(zip(self.features, self.X[row].tolist(), strict=True))
        if self.recorded is None:
            return readings
        # Write back only what changed, so that dates, text and absent keys are preserved.
        x = dict(self.recorded[row])
        for (name, value), original in zip(
            readings.items(), self.X_clean[row].tolist(), strict=True
        ):
            if value != original and not (math.isnan(value) and math.isnan(original)):
                x[name] = value
        return x


def as_arrays(stream: Iterable[Sample]) -> StreamArrays:
    """Read any finite stream of `(x, y)` pairs into arrays.

    Numeric features become columns, in which an absent key is 0 and `None` is NaN.

    Examples
    --------
    >>> from river import datasets
    >>> from streamfit import streams
    >>> streams.as_arrays(datasets.TrumpApproval()).X.shape
    (1001, 6)

    """
    if isinstance(stream, StreamArrays):
        return stream
    if callable(arrays := getattr(stream, "arrays", None)):
        return as_arrays(arrays())
    rows, targets = _read_pairs(stream)
    features = _find_numeric_features(rows)
    X = np.array([[row.get(name, 0.0) for name in features] for row in rows], dtype=np.float64)
    y = np.array(targets, dtype=np.float64)
    return StreamArrays(
        features=features,
        X=X,
        y=y,
        X_clean=X.copy(),
        y_clean=y.copy(),
        outlier=np.zeros(len(y), dtype=bool),
        recorded=tuple(rows),
    )


def _is_reading(value: object) -> bool:
    return value is None or isinstance(value, numbers.Real)


def _read_pairs(stream: Iterable[Sample]) -> tuple[list[dict[Any, Any]], list[Any]]:
    if isinstance(stream, SyntheticDataset) and stream.n_samples is None:
        raise ValueError(f"{type(stream).__name__} is infinite: pass stream.take(n) instead")
    if not isinstance(stream, Iterable):
        raise TypeError(f"stream must yield (dict, target) pairs, not {stream!r}")
    rows, targets = [], []
    for sample in stream:
        match sample:
            case (Mapping() as x, y) if _is_reading(y):
                rows.append(dict(x))
                targets.append(y)
            case _:
                raise TypeError(f"stream must yield (dict, number or None) pairs, not {sample!r}")
    if not rows:
        raise ValueError("stream is empty")
    return rows, targets


def _find_numeric_features(rows: list[dict[Any, Any]]) -> tuple[Hashable, ...]:
    is_numeric: dict[Hashable, bool] = {}
    for row in rows:
        for name, value in row.items():
            is_numeric[name] = is_numeric.get(name, True) and _is_reading(value)
    return tuple(name for name in is_numeric if is_numeric[name])
