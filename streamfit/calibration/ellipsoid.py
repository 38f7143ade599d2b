"""Online fits of circles, ellipses, spheres and ellipsoids, for magnetometer calibration."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from river import base

from streamfit.base.batches import Batch, BatchSignature, ColumnMap, RowBatch
from streamfit.base.conversion import Array, Table, as_table, wrap_like
from streamfit.base.features import Features, convert_sample
from streamfit.base.learner import Learner, Sample
from streamfit.base.locking import lock_free
from streamfit.base.result import Result
from streamfit.calibration.kernels import quadric
from streamfit.calibration.kernels.calibrator import CalibratorState
from streamfit.runtime.state import MAX_READING
from streamfit.validation import check_choice, check_integer, check_positive

_SPHERICAL_SHAPES = ("sphere", "circle")
_SHAPES = ("ellipsoid", "ellipse", *_SPHERICAL_SHAPES)
_STATUS_MESSAGES = {
    quadric.CALIBRATED: "calibrated",
    quadric.TOO_FEW_POINTS: "too few points: keep turning the sensor",
    quadric.FLAT: "flat: the points lie near one plane or line",
    quadric.NO_SURFACE: "no surface: the points are a cloud, as from a sensor at rest",
    quadric.NOT_CLOSED: "not closed: the surface that fits the points best is no ellipsoid",
    quadric.LOW_COVERAGE: "low coverage: the points face too few directions",
    quadric.AMBIGUOUS: "ambiguous: other surfaces fit the points as well, as with two rings",
    quadric.UNCERTAIN: "uncertain: the noise is too large for these points to fix the shape",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """`matrix @ (reading - center)` has the length `field`.

    Attributes
    ----------
    features
        The names, in the order first given. The arrays are in this order.
    center
        The hard-iron offset.
    matrix
        The soft-iron correction. It is symmetric, so it does not rotate the readings.
    field
        The length of a corrected reading.
    uncertainty
        The standard error of `center`, as a fraction of the radius.

    """

    __module__ = "streamfit"

    features: tuple[Hashable, ...]
    center: Array
    matrix: Array
    field: float
    uncertainty: float

    @property
    def radii(self) -> Array:
        """The semi-axes in the readings' units, longest first."""
        return self.field / np.linalg.eigvalsh(self.matrix)

    @property
    def axes(self) -> Array:
        """The direction of each semi-axis, as rows."""
        return np.linalg.eigh(self.matrix)[1].T


class _PointBatch(RowBatch):
    """Points for a fleet, whose columns are mapped as `Ellipsoid.process` maps them."""

    def map_columns(self, features: Features) -> ColumnMap:
        if len(features) == 3:
            return self.map_known_columns(features)
        column_map = super().map_columns(features)
        # One map serves all keys with these features. A calibrated key would ignore a new column,
        # and an uncalibrated key would add it.
        if len(features) == 2 and (new_names := column_map.features.names[2:]):
            raise ValueError(
                f"X has the new columns {list(new_names)!r:.200} for a key whose Ellipsoid has "
                f"the features {list(features.names)!r}: remove the columns, or drop the key"
            )
        return column_map


class Ellipsoid(Learner, base.Transformer):
    """Fits an ellipse to two features or an ellipsoid to three, and maps it to a circle or sphere.

    The fit is robust and by geometric distance. Until the points determine the shape,
    `calibration` is `None`, `status` says why, and readings pass through unchanged.

    Once the model has three features or a calibration, new features pass through unlearned.

    Parameters
    ----------
    shape
        `"ellipsoid"` or `"ellipse"` fits hard and soft iron. `"sphere"` or `"circle"` fits only
        the center and the radius. The number of features sets the dimension.
    field
        The length to give corrected readings. By default it is the geometric mean of the
        semi-axes, which keeps the readings' units.
    tolerance
        The largest standard error of the center that is accepted, as a fraction of the radius.
    seed
        Seeds the random starts of the trimmed fits.

    Examples
    --------
    >>> import math, streamfit
    >>> compass = streamfit.Ellipsoid()
    >>> compass.calibration is None, compass.status
    (True, 'too few points: keep turning the sensor')
    >>> for i in range(200):
    ...     spike = 300 if i % 10 == 3 else 0
    ...     compass.learn_one({"x": 7 + 9 * math.cos(i / 9) + spike, "y": 2 + 4 * math.sin(i / 9)})
    >>> compass.calibration.center.round(6), round(compass.calibration.field, 6)
    (array([7., 2.]), 6.0)
    >>> round(compass.transform_one({"x": 16, "y": 2})["x"], 6)
    6.0

    References
    ----------
    E. Oja and L. Wang, Robust fitting by nonlinear neural units, Neural Networks 9 (1996).

    """

    batch_signature = BatchSignature("none", has_weights=False)

    _state: CalibratorState

    _mutable_options = frozenset({"field"})

    def __init__(
        self,
        *,
        shape: str = "ellipsoid",
        field: float | None = None,
        tolerance: float = 0.01,
        seed: int = 0,
    ) -> None:
        self.shape = shape
        self.field = field
        self.tolerance = tolerance
        self.seed = seed
        self.reset()

    def _create_state(self, features: Features) -> CalibratorState:
        if self.field is not None:
            check_positive("field", self.field)
        return CalibratorState.create(
            len(features),
            check_choice("shape", self.shape, _SHAPES) in _SPHERICAL_SHAPES,
            check_positive("tolerance", self.tolerance),
            check_integer("seed", self.seed, 0),
        )

    def _is_calibrated(self) -> bool:
        return self._state.status == quadric.CALIBRATED

    def _has_final_features(self) -> bool:
        """Return whether new features are ignored, because adding one would discard the fit."""
        return len(self._features) == 3 or self._is_calibrated()

    def _add_features(self, features: Features) -> None:
        if not self._has_final_features():
            super()._add_features(features)

    @property
    def calibration(self) -> Calibration | None:
        """A snapshot of the fit, or `None` while the points do not determine one."""
        if not self._is_calibrated():
            return None
        surface, features = self._state.surface, self._features
        order = [features.columns.index(name) for name in features.names]
        field = float(surface.radius if self.field is None else self.field)
        matrix = surface.matrix[np.ix_(order, order)] * (field / surface.radius)
        uncertainty = float(surface.uncertainty)
        return Calibration(features.names, surface.center[order], matrix, field, uncertainty)

    @property
    def status(self) -> str:
        """`"calibrated"`, or a short reason, a colon and an explanation."""
        if self._features.names and not self._state.dimension:
            return f"wrong features: a shape needs 2 or 3, and there are {len(self._features)}"
        return _STATUS_MESSAGES[self._state.status]

    @property
    def coverage(self) -> float:
        """The fraction of direction bins that have inliers, or 0 while no surface is found."""
        state = self._state
        return float(state.surface.coverage if self._is_calibrated() else state.search_coverage)

    @property
    def outlier_rate(self) -> float:
        """The fraction of outliers among the last few dozen readings.

        While it stays high, the calibration does not describe the sensor's current environment.
        """
        return float(self._state.outlier_rate)

    @lock_free
    def learn_one(self, x: Sample) -> None:
        self._learn_one(x, None, 1.0)

    @lock_free
    def predict_one(self, x: Sample) -> float:
        """The distance from the surface, positive outside. It is 0 without a calibration."""
        return self._evaluate_one("predict_row", x, None)[0]

    @lock_free
    def score_one(self, x: Sample) -> float:
        """The distance from the surface, in standard deviations of an inlier's."""
        return self._score_one(x, None)

    def transform_one(self, x: Sample) -> dict[Hashable, float]:
        """The corrected reading."""
        values = convert_sample(x)
        if not self._state.dimension:
            return values
        point = self._features.to_vector(values)
        return values | self._features.to_dict(self._correct_points(point[None, :])[0])

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a frame or an array, in order."""
        self.process(X)

    def process(self, X: Any) -> Result:
        """Measure each point and then learn it. Prediction and error are both the distance."""
        table = as_table(X)
        if table.names is not None and self._has_final_features():
            known = [j for j, name in enumerate(table.names) if name in self._features.names]
            table = Table(table.values[:, known], tuple(table.names[j] for j in known), None)
        return self._process(table, np.empty((len(table.values), 0)), None)

    def score_many(self, X: Any) -> Array:
        """`score_one` for each row."""
        return self._evaluate_many("score_row", as_table(X)).score

    def transform_many(self, X: Any) -> Any:
        """`transform_one` for each row, as a frame or an array with the same columns."""
        table = as_table(X)
        sources, values = self._features.find_source_columns(table), table.values.copy()
        is_given = sources >= 0
        if self._state.dimension:
            points = np.zeros((len(values), len(sources)))
            points[:, is_given] = values[:, sources[is_given]]
            values[:, sources[is_given]] = self._correct_points(points)[:, is_given]
        return wrap_like(table, values)

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        table = as_table(X)
        return _PointBatch(table, table.values[:, :0])

    def get_summary(self) -> dict[str, float]:
        """Return the fitted values. All but `coverage` are NaN without a calibration."""
        names = self._features.names
        scale = field = uncertainty = math.nan
        center = [math.nan] * len(names)
        if calibration := self.calibration:
            scale, field, uncertainty = self.scale, calibration.field, calibration.uncertainty
            center = calibration.center.tolist()
        return {
            "scale": scale,
            "coverage": self.coverage,
            "field": field,
            "uncertainty": uncertainty,
            **{f"center_{name}": value for name, value in zip(names, center, strict=True)},
        }

    def _correct_points(self, points: Array) -> Array:
        center, surface = self._state.centers, self._state.surface
        points = np.where(np.abs(points) <= MAX_READING, points, center)
        if not self._is_calibrated():
            return points
        gain = 1.0 if self.field is None else self.field / surface.radius
        matrix, offsets = surface.matrix[: len(center), : len(center)] * gain, points - center
        # A matrix product would round differently for one row and for many.
        corrected: Array = offsets[:, :1] * matrix[0]
        for j in range(1, len(center)):
            corrected += offsets[:, j : j + 1] * matrix[j]
        return corrected
