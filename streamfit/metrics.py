"""Regression metrics that are robust to outliers.

On a contaminated stream RMSE measures the outliers, and favors the model that they bias most.
"""

import dataclasses
import math

from river.metrics.base import RegressionMetric

from streamfit.histogram import (
    BINS_PER_OCTAVE,
    Bins,
    compute_lower_edge,
    compute_median,
    iterate_smallest,
)

__all__ = ["MedianAbsoluteError", "TrimmedMAE", "TrimmedRMSE"]


@dataclasses.dataclass(slots=True)
class _Bin:
    count: int = 0
    weight: float = 0.0
    # Weighted sum of error / lower edge: it stays near the weight, whatever the units.
    relative_sum: float = 0.0

    def compute_mean(self, edge: float) -> float:
        return edge * min(max(self.relative_sum / self.weight, 1.0), 1 + 1 / BINS_PER_OCTAVE)


class _ErrorHistogram(RegressionMetric):
    """Absolute errors in log-spaced bins, which are allocated on first use."""

    def __init__(self) -> None:
        self._bins: dict[float, _Bin] = {}

    def update(self, y_true: float | None, y_pred: float | None, w: float = 1.0) -> None:
        """Count one error. A missing target is ignored; a missing prediction has infinite error."""
        self._update_histogram(y_true, y_pred, w, +1)

    def revert(self, y_true: float | None, y_pred: float | None, w: float = 1.0) -> None:
        """Undo an earlier `update` that had the same arguments."""
        self._update_histogram(y_true, y_pred, w, -1)

    def _update_histogram(
        self, y_true: float | None, y_pred: float | None, w: float, sign: int
    ) -> None:
        if not 0 <= w < math.inf:
            raise ValueError(f"w must be finite and not negative, not {w!r}")
        if w == 0 or y_true is None or not math.isfinite(y_true):
            return
        if y_pred is None or math.isnan(y_pred):
            y_pred = math.inf
        error = abs(float(y_true) - float(y_pred))
        edge = compute_lower_edge(error)
        if edge not in self._bins:
            if sign < 0:
                raise ValueError(f"cannot revert an error of {error}: its bin is empty")
            self._bins[edge] = _Bin()
        error_bin = self._bins[edge]
        error_bin.count += sign
        error_bin.weight += sign * float(w)
        error_bin.relative_sum += sign * float(w) * (1.0 if error == edge else error / edge)
        if error_bin.count == 0:
            del self._bins[edge]

    def _list_bins(self) -> Bins:
        return [
            (error_bin.compute_mean(edge), error_bin.weight)
            for edge, error_bin in sorted(self._bins.items())
            if error_bin.weight > 0
        ]


class MedianAbsoluteError(_ErrorHistogram):
    """The median of the absolute errors, to within 0.8%, in bounded memory.

    Up to half of the targets may be arbitrarily wrong.

    Examples
    --------
    >>> from streamfit import metrics
    >>> metric = metrics.MedianAbsoluteError()
    >>> for y_true, y_pred in [(3, 2.5), (1, 1.25), (1e300, 2), (None, 7)]:
    ...     metric.update(y_true, y_pred)
    >>> metric
    MedianAbsoluteError: 0.5

    """

    def get(self) -> float:
        return compute_median(self._list_bins())


class _Trimmed(_ErrorHistogram):
    def __init__(self, trim: float = 0.25) -> None:
        if not 0 <= trim < 1:
            raise ValueError(f"trim must be at least 0 and less than 1, not {trim!r}")
        super().__init__()
        self.trim = trim


class TrimmedMAE(_Trimmed):
    """The mean absolute error without the largest errors, to within 0.8%, in bounded memory.

    Parameters
    ----------
    trim
        Fraction of the errors to exclude. Set it above the fraction of outliers.

    Examples
    --------
    >>> from streamfit import metrics
    >>> metric = metrics.TrimmedMAE(trim=0.25)
    >>> for y_true in [1, 2, 4.5, 1e300]:
    ...     metric.update(y_true, 0)
    >>> metric
    TrimmedMAE: 2.5

    """

    def get(self) -> float:
        return sum(
            (
                error * relative_weight
                for error, relative_weight in iterate_smallest(self._list_bins(), 1 - self.trim)
            ),
            0.0,
        )


class TrimmedRMSE(_Trimmed):
    """The root mean squared error without the largest errors, to within 0.8%, in bounded memory.

    This is the criterion that least trimmed squares minimizes.

    Parameters
    ----------
    trim
        Fraction of the errors to exclude. Set it above the fraction of outliers.

    Examples
    --------
    >>> from streamfit import metrics
    >>> metric = metrics.TrimmedRMSE(trim=0.5)
    >>> for y_true in [0.1, 0.7, 50, 1e300]:
    ...     metric.update(y_true, 0)
    >>> metric
    TrimmedRMSE: 0.5

    """

    def get(self) -> float:
        # hypot never forms a square, which would overflow or underflow at extreme scales.
        terms = (
            error * math.sqrt(relative_weight)
            for error, relative_weight in iterate_smallest(self._list_bins(), 1 - self.trim)
        )
        return math.hypot(*terms)
