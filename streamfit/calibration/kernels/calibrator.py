"""Online ellipsoid calibration.

The first calibration is searched for in the trajectory buffer. It is then refined on inliers that
are binned by direction, and the buffer is searched again only when new readings no longer fit.
"""

import math
from typing import Self

import numpy as np

from streamfit.calibration.kernels.direction_bins import DirectionBins
from streamfit.calibration.kernels.geometry import (
    Point,
    Surface,
    compute_norm,
    get_point,
    set_point,
)
from streamfit.calibration.kernels.quadric import CALIBRATED, NO_SURFACE, STATUS_COUNT, QuadricFit
from streamfit.calibration.kernels.trajectory_buffer import RunningMedian, TrajectoryBuffer
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import allocate_matrix
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Matrix, Vector, scratch, stored
from streamfit.runtime.state import CHANGE, OUTLIER, LearnerState, ModelState, is_present

# The constants of this module are tuned on benchmarks/accuracy/calibration.py.
# The calibration is tested on segments of the trajectory of this length.
_SEGMENT_ROWS = 32
# A segment misfits from this median absolute distance. Gaussian noise alone gives 0.67.
_MISFIT_THRESHOLD_SD = 1.2
# A new surface replaces the old one if it reduces the median distance by this factor.
_MIN_IMPROVEMENT_RATIO = 2.5
# A segment spans a change if its noise SD is more than this many times a shorter segment's.
_MAX_NOISE_RATIO = 1.5
# A drifting center is reported as a change once its shift exceeds both of these.
_MIN_SHIFT_RADII = 0.03
_MIN_SHIFT_STANDARD_ERRORS = 6.0
# The surface is refitted when this fraction of the binned points is new.
_REFIT_FRACTION = 1.0 / 8.0
# The memory of `outlier_rate`.
_OUTLIER_MEMORY_ROWS = 32.0
# Below this outlier rate, the trajectory is thinned and tested at the longest interval.
_STABLE_OUTLIER_RATE = 0.25
# Above this outlier rate, `fine_trajectory` is filled and searched too.
_SEARCH_OUTLIER_RATE = 0.5
# After `NO_SURFACE` on at least this many points, this many searches are skipped, unless the
# spread changes by this fraction.
_MIN_CLOUD_POINTS = 512
_MAX_SKIPPED_SEARCHES = 16
_SPREAD_CHANGE_FRACTION = 0.25


class CalibratorState(LearnerState, schema_name="calibrator"):
    """A state whose prediction and error are both a point's signed distance from the surface."""

    # 2 or 3. With any other number of features it is 0, and nothing is learned.
    dimension: int = stored(
        "dimension", valid=lambda self: range(self.dimension, self.dimension + 1)
    )
    status: int = stored("status", valid=lambda self: range(STATUS_COUNT))
    # The coverage of the last search, while there is no calibration.
    search_coverage: float = stored("search_coverage")
    surface: Surface = stored("surface")
    # The surface as it was when a change was last reported.
    reported_surface: Surface = stored("reported_surface")
    # The best surface of the search in progress.
    candidate: Surface = scratch()
    fit: QuadricFit = stored("fit")
    bins: DirectionBins = stored("bins")
    points_since_refit: int = stored("points_since_refit")
    outlier_rate: float = stored("outlier_rate")
    median: RunningMedian = stored("median")
    trajectory: TrajectoryBuffer = stored("trajectory")
    # The readings that `trajectory` rejected as rest. Gross outliers can inflate its cells until
    # it rejects all true motion, which this buffer then resolves on a finer grid.
    fine_trajectory: TrajectoryBuffer = stored("fine_trajectory")

    @classmethod
    def create(cls, feature_count: int, is_spherical: bool, tolerance: float, seed: int) -> Self:
        dimension = feature_count if feature_count in (2, 3) else 0
        fit = QuadricFit.create(dimension, is_spherical, tolerance, seed)
        return cls(
            dimension=dimension,
            surface=fit.surface,
            reported_surface=fit.surface,
            candidate=fit.surface,
            fit=fit,
            bins=DirectionBins.create(fit.grid.get_size()),
            median=RunningMedian.create(),
            trajectory=TrajectoryBuffer.create(),
            fine_trajectory=TrajectoryBuffer.create(),
        )

    @property
    def centers(self) -> Vector:
        center = self.surface.center if self.status == CALIBRATED else self.median.value
        return np.array(center[: self.dimension])

    @property
    def noise_sd(self) -> float:
        return float(self.surface.sd)

    @staticmethod
    def copy_learned_state(new: LearnerState, old: LearnerState) -> None:
        """Copy only the counters: points with fewer coordinates do not constrain the shape."""
        for name in ModelState.fields:
            setattr(new, name, getattr(old, name))

    def impute_point(self, row: Vector) -> Point:
        """Return `row` as a point, with the center's coordinates for missing ones."""
        center = self.surface.center
        return (
            row[0] if is_present(row[0]) else center[0],
            row[1] if is_present(row[1]) else center[1],
            row[2] if self.dimension == 3 and is_present(row[2]) else center[2],
        )

    def predict(self, row: Vector) -> float:
        return (
            self.surface.compute_distance(self.impute_point(row))
            if self.status == CALIBRATED
            else 0.0
        )

    def compute_error(self, row: Vector, prediction: float) -> float:
        return prediction

    def compute_spread(self, row: Vector) -> float:
        return self.surface.sd if self.status == CALIBRATED else math.inf

    def update_state(self, row: Vector, weight: float, extra_error_sd: float) -> tuple[float, int]:
        spread = self.compute_spread(row)
        is_outlier = abs(self.predict(row)) > OUTLIER_THRESHOLD_SD * spread
        flags = OUTLIER if is_outlier else 0
        if self.dimension == 0 or weight == 0.0:
            return spread, flags
        self.outlier_rate = update_average(
            self.outlier_rate, is_outlier, 1.0 / _OUTLIER_MEMORY_ROWS
        )
        point = self.impute_point(row)
        position = self.median.update(point)
        is_calibrated = self.status == CALIBRATED
        needs_search = not is_calibrated or self.outlier_rate > _SEARCH_OUTLIER_RATE
        if self.trajectory.try_add_point(point, position):
            if self.fine_trajectory.compute_distance_from_median(position) > self.trajectory.spread:
                self.fine_trajectory.clear()
            if is_calibrated and self.add_to_bin(point, not is_outlier):
                flags |= self.try_refit()
            flags |= self.try_search(self.trajectory, True)
        elif needs_search and self.fine_trajectory.try_add_point(point, position):
            flags |= self.try_search(self.fine_trajectory, False)
        return spread, flags

    def add_to_bin(self, point: Point, is_inlier: bool) -> bool:
        bin_index = self.fit.grid.find_bin(self.surface.map_to_unit_sphere(point))
        return self.bins.try_add_point(bin_index, point, is_inlier)

    def try_refit(self) -> int:
        """Count a newly binned point, and refit if enough are new. Return the result flags."""
        self.points_since_refit += 1
        if self.points_since_refit < _REFIT_FRACTION * self.bins.count:
            return 0
        self.points_since_refit = 0
        surface, reported_surface = self.surface, self.reported_surface
        self.fit.surface.copy_from(surface)
        if self.fit.refine_surface(self.bins.gather_points()) != CALIBRATED:
            return 0
        surface.copy_from(self.fit.surface)
        shift = compute_norm(reported_surface.map_to_unit_sphere(surface.get_center()))
        has_moved = shift > max(
            _MIN_SHIFT_RADII, _MIN_SHIFT_STANDARD_ERRORS * reported_surface.uncertainty
        )
        if has_moved or surface.uncertainty < reported_surface.uncertainty / 2.0:
            reported_surface.copy_from(surface)
        return CHANGE if has_moved else 0

    def try_search(self, trajectory: TrajectoryBuffer, is_coarse: bool) -> int:
        """Thin `trajectory` if that is due, then search it if needed. Return the result flags."""
        is_calibrated = self.status == CALIBRATED
        is_stable = is_calibrated and self.outlier_rate < _STABLE_OUTLIER_RATE
        if not trajectory.is_thinning_due(is_stable):
            return 0
        trajectory.thin_points()
        if is_calibrated and not self.truncate_at_change(trajectory):
            return 0
        is_spread_unchanged = (
            abs(trajectory.spread - trajectory.no_surface_spread)
            < _SPREAD_CHANGE_FRACTION * trajectory.spread
        )
        if is_spread_unchanged and trajectory.skipped_search_count < _MAX_SKIPPED_SEARCHES:
            trajectory.skipped_search_count += 1
            return 0
        size, status = self.search_segments(trajectory)
        is_large_cloud = status == NO_SURFACE and trajectory.count >= _MIN_CLOUD_POINTS
        trajectory.no_surface_spread = trajectory.spread * is_large_cloud
        trajectory.skipped_search_count = 0
        if size > 0:
            self.adopt_candidate(trajectory, size)
            self.fine_trajectory.clear()
            if is_calibrated or not is_coarse:
                self.trajectory.clear()
            return CHANGE if is_calibrated else 0
        if is_coarse and not is_calibrated:
            self.status, self.search_coverage = status, self.fit.surface.coverage
        return 0

    def truncate_at_change(self, trajectory: TrajectoryBuffer) -> bool:
        """Return whether the latest readings misfit. If so, drop those before the change point."""
        bound, start = _MISFIT_THRESHOLD_SD * self.surface.sd, 0
        if self.compute_recent_distance(self.surface, trajectory) < bound:
            return False
        # The change point maximizes the CUSUM of +1 for a segment that fits and −1 for a misfit.
        cusum, max_cusum = 0, 0
        for stop in range(_SEGMENT_ROWS, trajectory.count, _SEGMENT_ROWS):
            segment_start = stop - _SEGMENT_ROWS
            distance = self.surface.compute_median_distance(trajectory.points, segment_start, stop)
            cusum += 1 if distance < bound else -1
            if cusum > max_cusum:
                max_cusum, start = cusum, stop
        trajectory.drop_oldest(start)
        return True

    def compute_recent_distance(self, surface: Surface, trajectory: TrajectoryBuffer) -> float:
        return surface.compute_median_distance(
            trajectory.points, max(trajectory.count - _SEGMENT_ROWS, 0), trajectory.count
        )

    def search_segments(self, trajectory: TrajectoryBuffer) -> tuple[int, int]:
        """Fit trailing segments of `trajectory` that double in length.

        Return the length of the segment that gave `candidate`, or 0, and the status of the longest.
        """
        best_size, max_level, status = 0, 0, NO_SURFACE
        min_size = max(self.fit.get_min_point_count(), _SEGMENT_ROWS)
        while trajectory.count >> (max_level + 1) >= min_size:
            max_level += 1
        for level in range(max_level, -1, -1):
            size = trajectory.count >> level
            points = _copy_last_points(trajectory, size)
            status = self.fit.search_surface(points)
            spans_change = (
                best_size > 0 and self.fit.surface.sd > _MAX_NOISE_RATIO * self.candidate.sd
            )
            if (
                status == CALIBRATED
                and not spans_change
                and self.is_improvement(trajectory, points)
            ):
                self.candidate.copy_from(self.fit.surface)
                best_size = size
        return best_size, status

    def is_improvement(self, trajectory: TrajectoryBuffer, points: Matrix) -> bool:
        """Return whether `fit.surface` should replace the current calibration, if any."""
        if self.status != CALIBRATED:
            return True
        old, new, n = self.surface, self.fit.surface, points.shape[1]
        old_distance = old.compute_median_distance(points, 0, n)
        new_distance = new.compute_median_distance(points, 0, n)
        if old_distance < _MIN_IMPROVEMENT_RATIO * new_distance:
            # The same surface, with much more noise, is a change too.
            return (
                old_distance < _MAX_NOISE_RATIO * new_distance
                and new.sd > _MIN_IMPROVEMENT_RATIO * old.sd
            )
        recent_distance = self.compute_recent_distance(new, trajectory)
        return recent_distance < self.compute_recent_distance(old, trajectory)

    def adopt_candidate(self, trajectory: TrajectoryBuffer, size: int) -> None:
        self.surface.copy_from(self.candidate)
        self.reported_surface.copy_from(self.candidate)
        self.status, self.points_since_refit, self.outlier_rate = CALIBRATED, 0, 0.0
        self.bins.clear()
        for i in range(trajectory.count - size, trajectory.count):
            point = get_point(trajectory.points, i)
            distance = abs(self.surface.compute_distance(point))
            self.add_to_bin(point, distance <= OUTLIER_THRESHOLD_SD * self.surface.sd)


@kernel
def _copy_last_points(trajectory: TrajectoryBuffer, size: int) -> Matrix:
    points = allocate_matrix(3, size)
    for i in range(size):
        set_point(points, i, get_point(trajectory.points, trajectory.count - size + i))
    return points
