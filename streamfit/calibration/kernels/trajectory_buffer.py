"""The readings of a moving sensor in time order, thinned on a spatial grid.

Thinning uses a reading's position, which is the running median of the stream, and not the reading
itself. An outlier has the position of its neighbors in time, so the fraction of outliers in the
buffer equals that in the stream, however long the sensor rests.
"""

import math
from typing import Self

import numpy as np

from streamfit.calibration.kernels.geometry import (
    Point,
    as_point,
    compute_median_and_spread,
    compute_norm,
    get_point,
    set_point,
    store_point,
    subtract_points,
)
from streamfit.numerics.vectors import create_filled
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# The spatial hash of a cell's three indices: both numbers are prime.
_HASH_BUCKET_COUNT = 8191
_HASH_BASE = 421
# Overflow guard: cell indices are clipped here.
_MAX_CELL_INDEX = 1e9

# The remaining constants are tuned on benchmarks/accuracy/calibration.py.
# The most points that remain after thinning.
_CAPACITY_POINTS = 1024
# The limits on the number of readings that are appended between two thinnings.
_MIN_THINNING_INTERVAL_ROWS = 4
_MAX_THINNING_INTERVAL_ROWS = 128
# The edge length of a grid cell, relative to the buffer's `spread`.
_CELL_SIZE_SPREADS = 0.2
# The most readings that one cell keeps.
_MAX_CELL_POINTS = 24
# The most consecutive readings that are appended at one position.
_MAX_REST_ROWS = 8
# The grid is fixed until the spread changes by this factor, or the median is this far from its
# origin. If it moved at every thinning, a slow sweep would evict its own earlier readings.
_REGRID_SIZE_RATIO = 1.4
_MAX_ORIGIN_DISTANCE_CELLS = 1e4
# The spread is measured on no fewer readings, so that a burst of 20 outliers cannot set it.
_MIN_SEGMENT_ROWS = 48
# A position this far from the median counts as this many readings toward the next thinning.
_NOVELTY_THRESHOLD_SPREADS = 3.0
_NOVELTY_WEIGHT_ROWS = 8
# The length of the running median that gives a reading's position.
_MEDIAN_WINDOW_ROWS = 9


class RunningMedian(Layout, schema_name="running_median"):
    """The coordinate-wise median of the last `_MEDIAN_WINDOW_ROWS` readings."""

    recent: Matrix = stored("recent")
    value: Vector = stored("value")
    count: int = stored("count", valid=lambda self: range(2**62))

    @classmethod
    def create(cls) -> Self:
        return cls(recent=np.zeros((3, _MEDIAN_WINDOW_ROWS)), value=np.zeros(3))

    def update(self, point: Point) -> Point:
        set_point(self.recent, self.count % _MEDIAN_WINDOW_ROWS, point)
        self.count += 1
        n = min(self.count, _MEDIAN_WINDOW_ROWS)
        for j in range(3):
            values, median = self.recent[j], -math.inf
            for i in range(n):
                smaller_count = 0
                for k in range(n):
                    smaller_count += values[k] < values[i]
                median = max(median, values[i] if smaller_count <= n // 2 else -math.inf)
            self.value[j] = median
        return as_point(self.value)


class TrajectoryBuffer(Layout, schema_name="trajectory_buffer"):
    points: Matrix = stored("points")
    positions: Matrix = stored("positions")
    count: int = stored("count", valid=lambda self: range(self.points.shape[1]))
    # The coordinate-wise median of the points, and their median distance from it.
    median: Vector = stored("median")
    spread: float = stored("spread")
    grid_origin: Vector = stored("grid_origin")
    cell_size: float = stored("cell_size")
    # The position after the last move of more than one cell, and the number of readings since.
    rest_position: Vector = stored("rest_position")
    rest_row_count: int = stored("rest_row_count")
    # Readings since the last thinning, with distant positions weighted more.
    pending_count: int = stored(
        "pending_count", valid=lambda self: range(_MAX_THINNING_INTERVAL_ROWS)
    )
    # The spread at which a search last found no surface, and the searches skipped since.
    no_surface_spread: float = stored("no_surface_spread")
    skipped_search_count: int = stored("skipped_search_count")

    @classmethod
    def create(cls) -> Self:
        points = np.zeros((3, _CAPACITY_POINTS + _MAX_THINNING_INTERVAL_ROWS))
        zero = np.zeros(3)
        return cls(
            points=points, positions=points, median=zero, grid_origin=zero, rest_position=zero
        )

    @staticmethod
    def is_consistent(state: TrajectoryBuffer) -> bool:
        return state.count <= _CAPACITY_POINTS + state.pending_count

    def clear(self) -> None:
        self.count = self.rest_row_count = self.pending_count = 0
        self.spread = self.no_surface_spread = 0.0

    def try_add_point(self, point: Point, position: Point) -> bool:
        """Append a reading unless the sensor is at rest. Return whether it was appended."""
        if self.count == 0:
            store_point(self.median, position)
        if (
            compute_norm(subtract_points(position, as_point(self.rest_position)))
            > _CELL_SIZE_SPREADS * self.spread
        ):
            store_point(self.rest_position, position)
            self.rest_row_count = 0
        self.rest_row_count += 1
        if self.rest_row_count > _MAX_REST_ROWS:
            return False
        set_point(self.points, self.count, point)
        set_point(self.positions, self.count, position)
        self.count += 1
        self.pending_count += (
            _NOVELTY_WEIGHT_ROWS
            if self.compute_distance_from_median(position)
            > _NOVELTY_THRESHOLD_SPREADS * self.spread
            else 1
        )
        return True

    def compute_distance_from_median(self, position: Point) -> float:
        return compute_norm(subtract_points(position, as_point(self.median)))

    def drop_oldest(self, drop_count: int) -> None:
        self.count -= drop_count
        for i in range(self.count):
            self.move_point(i + drop_count, i)

    def move_point(self, source: int, target: int) -> None:
        set_point(self.points, target, get_point(self.points, source))
        set_point(self.positions, target, get_point(self.positions, source))

    def is_thinning_due(self, is_stable: bool) -> bool:
        """Return whether `thin_points` must run now. Otherwise the buffer could overflow."""
        interval = (
            _MAX_THINNING_INTERVAL_ROWS
            if is_stable
            else max(self.count // 10, _MIN_THINNING_INTERVAL_ROWS)
        )
        return self.pending_count >= min(interval, _MAX_THINNING_INTERVAL_ROWS)

    def thin_points(self) -> None:
        """Keep the newest readings of each cell, up to the largest quota that fits the capacity."""
        self.update_grid()
        ranks = self.compute_cell_ranks()
        rank_counts = create_filled(_MAX_CELL_POINTS + 1, 0.0)
        for i in range(self.count):
            rank_counts[min(int(ranks[i]), _MAX_CELL_POINTS)] += 1.0
        quota, total = 0, 0
        while quota < _MAX_CELL_POINTS and total < _CAPACITY_POINTS:
            total += int(rank_counts[quota])
            quota += 1
        surplus, kept_count = total - _CAPACITY_POINTS, 0
        for i in range(self.count):
            if ranks[i] == quota - 1 and surplus > 0:
                surplus -= 1
            elif ranks[i] < quota:
                self.move_point(i, kept_count)
                kept_count += 1
        self.count, self.pending_count = kept_count, 0

    def update_grid(self) -> None:
        """Set `median`, `spread` and the grid from the trailing segment of largest spread.

        The segments halve in length, so that a long rest does not mask later motion.
        """
        size, self.spread = self.count, -1.0
        while size == self.count or size >= _MIN_SEGMENT_ROWS:
            median, spread = compute_median_and_spread(self.points, self.count - size, self.count)
            if spread > self.spread:
                store_point(self.median, median)
                self.spread = spread
            size //= 2
        cell_size = _CELL_SIZE_SPREADS * self.spread
        is_near = (
            self.compute_distance_from_median(as_point(self.grid_origin))
            < _MAX_ORIGIN_DISTANCE_CELLS * cell_size
        )
        if not (
            is_near
            and cell_size / _REGRID_SIZE_RATIO < self.cell_size < cell_size * _REGRID_SIZE_RATIO
        ):
            store_point(self.grid_origin, as_point(self.median))
            self.cell_size = cell_size

    def compute_cell_ranks(self) -> Vector:
        """Return, for each reading, the number of newer readings in its cell."""
        ranks = create_filled(self.count, 0.0)
        bucket_counts = create_filled(_HASH_BUCKET_COUNT, 0.0)
        cell_size = self.cell_size
        for i in range(self.count - 1, -1, -1):
            bucket = 0
            for j in range(3):
                coordinate = (
                    (self.positions[j, i] - self.grid_origin[j]) / cell_size
                    if cell_size > 0.0
                    else 0.0
                )
                cell = math.floor(min(max(coordinate, -_MAX_CELL_INDEX), _MAX_CELL_INDEX) + 0.5)
                bucket = (bucket * _HASH_BASE + cell) % _HASH_BUCKET_COUNT
            ranks[i] = bucket_counts[bucket]
            bucket_counts[bucket] += 1.0
        return ranks
