"""The inliers of a calibration, binned by direction so that no direction can evict another."""

import math
from typing import Self

import numpy as np

from streamfit.calibration.kernels.geometry import Point, get_point, set_point
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import allocate_matrix, fill_vector
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# Tuned on benchmarks/accuracy/calibration.py: the bin counts, and the total capacity of the bins.
_SPHERE_BIN_COUNT = 96
_CIRCLE_BIN_COUNT = 32
_CAPACITY_POINTS = 1536
# The memory of a bin's inlier vote. Tuned on the same benchmark.
_VOTE_MEMORY_ROWS = 8.0
# Derived: 2π / φ², for the golden ratio φ.
_GOLDEN_ANGLE_RADIANS = math.pi * (3.0 - math.sqrt(5.0))


class DirectionGrid(Layout, schema_name="direction_grid"):
    """Evenly spaced directions on the circle, or a Fibonacci lattice on the sphere."""

    directions: Matrix = stored("directions")

    @classmethod
    def create(cls, dimension: int) -> Self:
        if dimension == 3:
            index = np.arange(_SPHERE_BIN_COUNT)
            angle, height = index * _GOLDEN_ANGLE_RADIANS, (2 * index + 1) / len(index) - 1.0
        else:
            index = np.arange(_CIRCLE_BIN_COUNT)
            angle, height = (index + 0.4) * math.tau / len(index), np.zeros(len(index))
        ring_radius = np.sqrt(1.0 - height**2)
        return cls(directions=[ring_radius * np.cos(angle), ring_radius * np.sin(angle), height])

    def get_size(self) -> int:
        return int(self.directions.shape[1])

    def find_bin(self, point: Point) -> int:
        """Return the index of the direction that is nearest to that of `point`."""
        x, y, z = self.directions[0], self.directions[1], self.directions[2]
        max_projection, nearest = -math.inf, 0
        for i in range(len(x)):
            projection = x[i] * point[0] + y[i] * point[1] + z[i] * point[2]
            if projection > max_projection:
                max_projection, nearest = projection, i
        return nearest


class DirectionBins(Layout, schema_name="direction_bins"):
    """A ring buffer of the latest inliers for each direction.

    In directions that the sensor has never faced, some outliers still lie on the surface by chance.
    A bin therefore accepts points only while most of its readings are inliers.
    """

    points: Matrix = stored("points")
    # How many points each bin has stored, including those since overwritten.
    insert_counts: Vector = stored("insert_counts", valid=lambda self: range(2**53))
    # An exponential moving average of 1 for an inlier and -1 for an outlier.
    inlier_votes: Vector = stored("inlier_votes")
    bin_capacity: int = stored(
        "bin_capacity", valid=lambda self: range(self.bin_capacity, self.bin_capacity + 1)
    )
    count: int = stored("count", valid=lambda self: range(_CAPACITY_POINTS + 1))

    @classmethod
    def create(cls, bin_count: int) -> Self:
        points, zeros = np.zeros((3, _CAPACITY_POINTS)), np.zeros(bin_count)
        return cls(
            points=points,
            insert_counts=zeros,
            inlier_votes=zeros,
            bin_capacity=_CAPACITY_POINTS // bin_count,
        )

    @staticmethod
    def is_consistent(state: DirectionBins) -> bool:
        return bool(state.count == np.minimum(state.insert_counts // 1, state.bin_capacity).sum())

    def clear(self) -> None:
        fill_vector(self.insert_counts, 0.0)
        fill_vector(self.inlier_votes, 0.0)
        self.count = 0

    def try_add_point(self, bin_index: int, point: Point, is_inlier: bool) -> bool:
        """Update the bin's inlier vote, and return whether `point` was stored."""
        vote = 2.0 * is_inlier - 1.0
        self.inlier_votes[bin_index] = update_average(
            self.inlier_votes[bin_index], vote, 1.0 / _VOTE_MEMORY_ROWS
        )
        if not is_inlier or self.inlier_votes[bin_index] <= 0.0:
            return False
        insert_count = int(self.insert_counts[bin_index])
        set_point(
            self.points, bin_index * self.bin_capacity + insert_count % self.bin_capacity, point
        )
        self.count += insert_count < self.bin_capacity
        self.insert_counts[bin_index] += 1.0
        return True

    def gather_points(self) -> Matrix:
        """Return the points of all bins as one matrix."""
        points, n = allocate_matrix(3, self.count), 0
        for bin_index in range(len(self.insert_counts)):
            for i in range(min(int(self.insert_counts[bin_index]), self.bin_capacity)):
                set_point(points, n, get_point(self.points, bin_index * self.bin_capacity + i))
                n += 1
        return points
