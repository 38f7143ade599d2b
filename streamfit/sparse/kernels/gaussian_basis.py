"""Gaussian basis functions with k-means centers and widths (Park and Konishi, equations 4 to 6)."""

import math
from typing import Self

import numpy as np

from streamfit.numerics.order_statistics import select_rank
from streamfit.numerics.vectors import (
    allocate_matrix,
    compute_sum,
    copy_vector,
    create_filled,
    fill_vector,
)
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, stored

# Inputs are scaled by their interdecile range. Derived: 2 Φ⁻¹(0.9) = 2.56.
_TAIL_FRACTION = 0.1
_INTERDECILE_RANGE_SD = 2.56
# Overflow guard: an input with a smaller range is treated as constant.
_MIN_INPUT_RANGE = 1e-150
# Derived: exp(−40) is below the rounding error of a basis function's peak.
_MIN_EXPONENT = -40.0
# Derived: 2¹⁰, for which a Taylor polynomial of degree 7 is exact to rounding.
_EXPONENT_DIVISOR = 1024

# The remaining constants are tuned on benchmarks/accuracy/papers.py.
# A row with an input farther from the middle of the interdecile range is left out of k-means.
_MAX_DEVIATION_SD = 5.0
# Inputs are clipped this fraction of their range beyond it, so the fit is constant farther out.
_CLIP_MARGIN_FRACTION = 0.1
# The minimum squared width, relative to the mean squared width.
_MIN_SQUARED_WIDTH_RATIO = 0.25
# Lloyd iterations from new seeds.
_COLD_ITERATIONS = 30
# Lloyd iterations from the previous centers, which then move only as far as the inputs have.
_WARM_ITERATIONS = 2


@kernel
def exponentiate_vector(values: Vector, factor: float, n: int) -> None:
    """Replace each v by exp(`factor` v), for products ≤ 0, with an absolute error below 1e-12.

    This is scaling and squaring, exp(x) = exp(x / 2¹⁰)^(2¹⁰). Unlike `math.exp`, it vectorizes.
    """
    for i in range(n):
        u = max(factor * values[i], _MIN_EXPONENT) * (1.0 / _EXPONENT_DIVISOR)
        tail = 1 / 24 + u * (1 / 120 + u * (1 / 720 + u * (1 / 5040)))
        values[i] = (1.0 + u * (1.0 + u * (1 / 2 + u * (1 / 6 + u * tail)))) ** _EXPONENT_DIVISOR


class RadialBasis(Layout, schema_name="radial_basis"):
    # In the inputs' units, with a row for each basis function.
    centers: Matrix = stored("centers")
    # h² of (5), in scaled units.
    squared_widths: Vector = stored("squared_widths")
    # ν of (4).
    overlap: float = stored("overlap")
    # One over each input's scale, or 0 for an input that does not vary.
    inverse_scales: Vector = stored("inverse_scales")
    # Each input is clipped to these.
    lower_bounds: Vector = stored("lower_bounds")
    upper_bounds: Vector = stored("upper_bounds")

    @classmethod
    def create(cls, function_count: int, input_count: int, overlap: float) -> Self:
        return cls(
            centers=np.zeros((function_count, input_count)),
            squared_widths=np.ones(function_count),
            overlap=overlap,
            **{
                name: np.zeros(input_count)
                for name in ("inverse_scales", "lower_bounds", "upper_bounds")
            },
        )

    def get_size(self) -> int:
        return len(self.squared_widths)

    def is_in_range(self, row: Vector) -> bool:
        """Return whether no input of `row` is clipped."""
        clipped_count = 0
        for j in range(len(self.lower_bounds)):
            clipped_count += row[j] < self.lower_bounds[j] or row[j] > self.upper_bounds[j]
        return clipped_count == 0

    def evaluate_row(self, row: Vector, indices: Vector, out: Vector) -> None:
        """Write φₖ = exp(−‖x − cₖ‖² / (2 ν hₖ²)) for each k in `indices`: equation (6)."""
        n, centers = len(indices), self.centers
        fill_vector(out[:n], 0.0)
        for j in range(len(self.inverse_scales)):
            x = min(max(row[j], self.lower_bounds[j]), self.upper_bounds[j])
            inverse_scale = self.inverse_scales[j]
            for i in range(n):
                out[i] += ((x - centers[int(indices[i]), j]) * inverse_scale) ** 2
        for i in range(n):
            out[i] /= self.squared_widths[int(indices[i])]
        exponentiate_vector(out, -0.5 / self.overlap, n)

    def compute_squared_distances(self, inputs: Matrix, k: int, out: Vector) -> None:
        """Write the scaled squared distances to center `k`. `inputs` is inputs × samples."""
        fill_vector(out, 0.0)
        for j in range(len(self.inverse_scales)):
            values, center, inverse_scale = inputs[j], self.centers[k, j], self.inverse_scales[j]
            minimum, maximum = self.lower_bounds[j], self.upper_bounds[j]
            for i in range(len(out)):
                out[i] += ((min(max(values[i], minimum), maximum) - center) * inverse_scale) ** 2

    def evaluate_batch(self, inputs: Matrix, k: int, out: Vector) -> None:
        """Write φₖ for each sample of `inputs`."""
        self.compute_squared_distances(inputs, k, out)
        exponentiate_vector(out, -0.5 / (self.overlap * self.squared_widths[k]), len(out))

    def fit_centers(self, inputs: Matrix, is_warm: bool) -> None:
        """Run k-means, from the current centers if `is_warm`, or else from farthest-point seeds."""
        n, m = inputs.shape[1], self.get_size()
        in_range = self.fit_input_ranges(inputs)
        labels, min_distances = create_filled(n, 0.0), create_filled(n, math.inf)
        if not is_warm:
            for k in range(m):
                self.seed_center(inputs, k, in_range, labels, min_distances)
        counts = create_filled(m, 0.0)
        for _ in range(_WARM_ITERATIONS if is_warm else _COLD_ITERATIONS):
            fill_vector(min_distances, math.inf)
            for k in range(m):
                self.assign_rows(inputs, k, labels, min_distances)
            self.update_centers(inputs, in_range, labels, counts)
            for k in range(m):
                if counts[k] == 0.0:
                    self.seed_center(inputs, k, in_range, labels, min_distances)
        self.update_widths(inputs, in_range, labels)

    def fit_input_ranges(self, inputs: Matrix) -> Vector:
        """Set the scales and the clipping bounds. Return a 0/1 mask of the rows in range."""
        n = inputs.shape[1]
        in_range = create_filled(n, 1.0)
        for j in range(len(self.inverse_scales)):
            values, work, tail_count = inputs[j], copy_vector(inputs[j]), int(_TAIL_FRACTION * n)
            low, high = select_rank(work, tail_count), select_rank(work, n - 1 - tail_count)
            max_deviation = (
                _MAX_DEVIATION_SD * (high - low) / _INTERDECILE_RANGE_SD if high > low else math.inf
            )
            minimum, maximum = low, high
            for i in range(n):
                if abs(values[i] - (low + high) / 2.0) <= max_deviation:
                    minimum, maximum = min(minimum, values[i]), max(maximum, values[i])
                else:
                    in_range[i] = 0.0
            span = high - low if high > low else maximum - minimum
            self.inverse_scales[j] = (
                _INTERDECILE_RANGE_SD / span if span > _MIN_INPUT_RANGE else 0.0
            )
            margin = _CLIP_MARGIN_FRACTION * (maximum - minimum)
            self.lower_bounds[j], self.upper_bounds[j] = minimum - margin, maximum + margin
        return in_range if compute_sum(in_range) >= n / 2.0 else create_filled(n, 1.0)

    def assign_rows(self, inputs: Matrix, k: int, labels: Vector, min_distances: Vector) -> None:
        """Label with `k` the rows that are nearer to center `k` than to their current center."""
        distances = create_filled(len(labels), 0.0)
        self.compute_squared_distances(inputs, k, distances)
        for i in range(len(labels)):
            labels[i] = k if distances[i] < min_distances[i] else labels[i]
            min_distances[i] = min(distances[i], min_distances[i])

    def seed_center(
        self, inputs: Matrix, k: int, in_range: Vector, labels: Vector, min_distances: Vector
    ) -> None:
        """Put center `k` on the in-range row that is farthest from its nearest center."""
        farthest, distance = 0, -1.0
        for i in range(len(labels)):
            if in_range[i] and min_distances[i] > distance:
                farthest, distance = i, min_distances[i]
        for j in range(len(self.inverse_scales)):
            self.centers[k, j] = inputs[j, farthest]
        self.assign_rows(inputs, k, labels, min_distances)

    def update_centers(
        self, inputs: Matrix, in_range: Vector, labels: Vector, counts: Vector
    ) -> None:
        """Move each center to the mean of its rows: equation (5)."""
        m, d = self.centers.shape
        shifts = allocate_matrix(m, d)
        for k in range(m):
            fill_vector(shifts[k], 0.0)
        fill_vector(counts, 0.0)
        for i in range(len(labels)):
            k = int(labels[i])
            counts[k] += in_range[i]
            for j in range(d):
                shifts[k, j] += in_range[i] * (inputs[j, i] - self.centers[k, j])
        for k in range(m):
            for j in range(d):
                self.centers[k, j] += shifts[k, j] / max(counts[k], 1.0)

    def update_widths(self, inputs: Matrix, in_range: Vector, labels: Vector) -> None:
        """Set h² to each cluster's mean squared distance, with a floor for one-point clusters."""
        m, widths = self.get_size(), self.squared_widths
        distances = create_filled(len(labels), 0.0)
        for k in range(m):
            self.compute_squared_distances(inputs, k, distances)
            count, squared_sum = 0.0, 0.0
            for i in range(len(labels)):
                is_member = in_range[i] * (labels[i] == k)
                count, squared_sum = count + is_member, squared_sum + is_member * distances[i]
            widths[k] = squared_sum / max(count, 1.0)
        # Along one input of unit variance, m equal clusters have a squared width of 1 / m².
        min_squared_width = _MIN_SQUARED_WIDTH_RATIO * max(compute_sum(widths) / m, 1.0 / (m * m))
        for k in range(m):
            widths[k] = max(widths[k], min_squared_width)
