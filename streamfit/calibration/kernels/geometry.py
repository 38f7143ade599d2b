"""An ellipsoid, and distances from it.

Points always have three coordinates: an ellipse lies in the plane where the third is 0. A set of
points is a matrix of shape (3, count).
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.least_squares import factor_cholesky, solve_lower, solve_upper
from streamfit.numerics.order_statistics import select_rank
from streamfit.numerics.vectors import (
    add_multiple,
    allocate_matrix,
    copy_into,
    create_filled,
    dot,
    fill_vector,
    scale_vector,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

Point = tuple[float, float, float]

# Overflow guard: coordinates are clipped here, so that their squares are finite.
_MAX_COORDINATE_RADII = 1e50
# Guard against division by a radius of 0.
_MIN_RADIUS = 1e-300
# Each sweep of rotations gains about one decimal digit, and a float64 has 16.
_JACOBI_SWEEPS = 30


@kernel
def get_point(points: Matrix, i: int) -> Point:
    return points[0, i], points[1, i], points[2, i]


@kernel
def set_point(points: Matrix, i: int, point: Point) -> None:
    points[0, i], points[1, i], points[2, i] = point


@kernel
def as_point(vector: Vector) -> Point:
    return vector[0], vector[1], vector[2]


@kernel
def store_point(vector: Vector, point: Point) -> None:
    vector[0], vector[1], vector[2] = point


@kernel
def compute_norm(point: Point) -> float:
    return math.sqrt(point[0] ** 2 + point[1] ** 2 + point[2] ** 2)


@kernel
def scale_point(point: Point, factor: float) -> Point:
    return point[0] * factor, point[1] * factor, point[2] * factor


@kernel
def subtract_points(a: Point, b: Point) -> Point:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def normalize_point(point: Point) -> Point:
    """Return `point` scaled to unit norm, or the first axis for the zero vector."""
    norm = compute_norm(point)
    return scale_point(point, 1.0 / norm) if norm > 0.0 else (1.0, 0.0, 0.0)


@kernel
def compute_median_and_spread(points: Matrix, start: int, stop: int) -> tuple[Point, float]:
    """Return the coordinate-wise median of a range of points, and their median distance from it."""
    n = stop - start
    work, medians = create_filled(n, 0.0), create_filled(3, 0.0)
    for j in range(3):
        copy_into(work, points[j][start:], n)
        medians[j] = select_rank(work, n // 2)
    median = as_point(medians)
    for i in range(n):
        work[i] = compute_norm(subtract_points(get_point(points, start + i), median))
    return median, select_rank(work, n // 2)


class Surface(Layout, schema_name="surface"):
    """The points x with |matrix (x − center)| = radius, for a symmetric matrix of determinant 1."""

    dimension: int = stored(
        "dimension", valid=lambda self: range(self.dimension, self.dimension + 1)
    )
    center: Vector = stored("center")
    matrix: Matrix = stored("matrix")
    radius: float = stored("radius")
    # Results of the fit: the noise SD in the data's units, the center's standard error in radii,
    # and the fraction of direction bins that have inliers.
    sd: float = stored("sd")
    uncertainty: float = stored("uncertainty")
    coverage: float = stored("coverage")

    @classmethod
    def create(cls, dimension: int) -> Self:
        return cls(dimension=dimension, center=np.zeros(3), matrix=np.eye(3), radius=1.0)

    def copy_from(self, other: Surface) -> None:
        self.set_sphere(other.get_center(), other.radius)
        for j in range(3):
            copy_into(self.matrix[j], other.matrix[j], 3)
        self.sd, self.uncertainty, self.coverage = other.sd, other.uncertainty, other.coverage

    def set_sphere(self, center: Point, radius: float) -> None:
        store_point(self.center, center)
        self.radius = radius
        for j in range(3):
            fill_vector(self.matrix[j], 0.0)
            self.matrix[j, j] = 1.0

    def get_center(self) -> Point:
        return as_point(self.center)

    def apply_matrix(self, point: Point) -> Point:
        m, (x, y, z) = self.matrix, point
        return (
            m[0, 0] * x + m[0, 1] * y + m[0, 2] * z,
            m[1, 0] * x + m[1, 1] * y + m[1, 2] * z,
            m[2, 0] * x + m[2, 1] * y + m[2, 2] * z,
        )

    def map_to_unit_sphere(self, point: Point) -> Point:
        """Return u = matrix (point − center) / radius, in which this surface is the unit sphere."""
        offset = subtract_points(point, self.get_center())
        min_divisor = max(abs(offset[0]), abs(offset[1]), abs(offset[2])) / _MAX_COORDINATE_RADII
        return self.apply_matrix(
            scale_point(offset, 1.0 / max(self.radius, min_divisor, _MIN_RADIUS))
        )

    def compute_distance(self, point: Point) -> float:
        """Return (|u| − 1) / ‖∇|u|‖: the first-order signed distance, exact for a sphere."""
        mapped = self.map_to_unit_sphere(point)
        return (
            (compute_norm(mapped) - 1.0)
            * self.radius
            / compute_norm(self.apply_matrix(normalize_point(mapped)))
        )

    def compute_median_distance(self, points: Matrix, start: int, stop: int) -> float:
        """Return the median absolute distance of the points from `start` to `stop`."""
        distances = create_filled(stop - start, 0.0)
        for i in range(stop - start):
            distances[i] = abs(self.compute_distance(get_point(points, start + i)))
        return select_rank(distances, (stop - start) // 2)

    def set_quadric(self, form: Matrix, linear: Vector, constant: float) -> bool:
        """Set the surface to uᵀ form u + linear·u + constant = 0, in unit-sphere coordinates u.

        Return False, with nothing changed, if that quadric is not an ellipsoid.
        """
        d = self.dimension
        # A negative diagonal element would give `math.sqrt` a negative argument.
        for j in range(d):
            if not form[j, j] > 0.0:
                return False
        lower, shift = factor_cholesky(form, 0.0), create_filled(3, 0.0)
        add_multiple(shift, -0.5, linear, d)
        solve_lower(lower, shift, d)
        level, determinant = dot(shift, shift, d) - constant, 1.0
        for j in range(d):
            if not (
                form[j, j] > dot(lower[j], lower[j], j) and 0.0 < level < _MAX_COORDINATE_RADII
            ):
                return False
            determinant *= lower[j, j]
        solve_upper(lower, shift, d)
        previous_factor = factor_cholesky(self.matrix, 0.0)
        solve_lower(previous_factor, shift, d)
        solve_upper(previous_factor, shift, d)
        add_multiple(self.center, self.radius, shift, d)
        normalizer, product = determinant ** (1.0 / d), allocate_matrix(3, 3)
        for j in range(d):
            fill_vector(product[j], 0.0)
            for k in range(j, d):
                add_multiple(product[j], lower[k, j], self.matrix[k], d)
            scale_vector(product[j], 1.0 / normalizer, d)
        _extract_symmetric_factor(product, d)
        for j in range(d):
            for k in range(d):
                self.matrix[j, k] = (product[j, k] + product[k, j]) / 2.0
        self.radius *= math.sqrt(level) / normalizer
        return True


@kernel
def _extract_symmetric_factor(matrix: Matrix, d: int) -> None:
    """Replace `matrix` by the symmetric factor of its polar decomposition, by Givens rotations.

    A symmetric correction does not rotate the readings.
    """
    for _ in range(_JACOBI_SWEEPS):
        for j in range(d):
            for k in range(j):
                sine, cosine, _ = normalize_point(
                    (matrix[j, k] - matrix[k, j], matrix[j, j] + matrix[k, k], 0.0)
                )
                for i in range(d):
                    a, b = matrix[k, i], matrix[j, i]
                    matrix[k, i], matrix[j, i] = cosine * a + sine * b, cosine * b - sine * a
