"""A robust ellipsoid fit to a batch of points, and tests of whether the points determine it.

As in Oja and Wang's surface fit, a quadric is a hyperplane in the terms of a point. Least trimmed
squares on those terms finds the inliers. Gauss-Newton steps then minimize geometric distance.
"""

import math
from typing import Self

from streamfit.calibration.kernels.direction_bins import DirectionGrid
from streamfit.calibration.kernels.geometry import (
    Point,
    Surface,
    compute_median_and_spread,
    compute_norm,
    get_point,
    normalize_point,
    scale_point,
    subtract_points,
)
from streamfit.numerics.least_squares import (
    compute_gram,
    compute_leverages,
    compute_minor_component,
    factor_cholesky,
    solve_lower,
    solve_regression,
)
from streamfit.numerics.order_statistics import MAD_TO_SD, select_rank
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import (
    allocate_matrix,
    compute_sum,
    copy_vector,
    create_filled,
    dot,
    fill_vector,
    weighted_dot,
)
from streamfit.robust.lts import LTSProblem, find_lts_subset
from streamfit.robust.scale import NoiseScale
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD, compute_robust_weight
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Layout, Matrix, Vector, scratch, stored

# Status codes. Checkpoints store them, so their values are permanent.
TOO_FEW_POINTS = 0
CALIBRATED = 1
FLAT = 2
NO_SURFACE = 3
NOT_CLOSED = 4
LOW_COVERAGE = 5
AMBIGUOUS = 6
UNCERTAIN = 7
STATUS_COUNT = 8

# Derived: the mean squared tangential gradient of a harmonic of degree l on the unit sphere is
# l (l + 1) times its mean square, which is 1/3 for a linear term and 4/15 for a quadratic one.
_LINEAR_SQUARED_GRADIENT = 2.0 / 3.0
_QUADRATIC_SQUARED_GRADIENT = 1.6
# Derived: gives x² + y² − 2z² the mean square of the other quadratic terms.
_ZONAL_NORMALIZATION_FACTOR = math.sqrt(1.0 / 3.0)

# The remaining constants are tuned on benchmarks/accuracy/calibration.py.
# With fewer inliers for each coefficient, the status is `TOO_FEW_POINTS`.
_MIN_POINTS_PER_TERM = 4
# The subset size of the LTS search, as a fraction of points plus terms, and its random starts.
_LTS_SUBSET_FRACTION = 0.55
_RANDOM_START_COUNT = 12
# Farther points are clipped to this distance from the median, where they are still outliers.
_MAX_NORM_SPREADS = 1e4
# Gauss-Newton stops after this many iterations, or after a step below this many noise SDs.
_MAX_ITERATIONS = 12
_CONVERGENCE_THRESHOLD_SD = 0.05
# The floor on the noise SD in the uniqueness test.
_MIN_NOISE_RADII = 0.004
# With a larger noise SD the status is `NO_SURFACE`. A solid ball of points gives twice this.
_MAX_NOISE_RADII = 0.12
# A failed fit has the status `FLAT` if the RMS distance of its points from a plane is below this.
_FLAT_THRESHOLD_SPREADS = 0.08
# With fewer of the direction bins covered, the status is `LOW_COVERAGE`.
_MIN_COVERAGE_FRACTION = 0.4
# Any other quadric must have at least this RMS residual. Two rings give about 1.
_MIN_SECOND_QUADRIC_RMS_SD = 2.5
# The limit on the joint standard error of all coefficients, relative to `tolerance`. With uniform
# coverage, that error is about twice the center's.
_SHAPE_TOLERANCE_RATIO = 4.0
# The high-leverage points that the status tests exclude: a base count, more for each outlier,
# and at most a fraction of the inliers.
_MIN_LEVERAGE_POINTS = 3.0
_LEVERAGE_POINTS_PER_OUTLIER = 1.0 / 3.0
_MAX_LEVERAGE_POINT_FRACTION = 0.2
# Dilution of precision is the center's standard error relative to that with uniform coverage.
# A hemisphere gives about this. Beyond it the fit extrapolates, and its linearized error is low.
_DILUTION_THRESHOLD = 7.0


@kernel
def _write_terms(batch: Matrix, i: int, point: Point, dimension: int, target: float) -> None:
    """Write column `i`: the solid harmonics up to degree 2 (1 for a sphere), then `target`."""
    x, y, z = point
    m = len(batch) - 1
    batch[0, i], batch[1, i], batch[2, i], batch[3, i] = 1.0, x, y, z
    if m > dimension + 1:
        batch[m - 2, i], batch[m - 1, i] = x * x - y * y, 2.0 * x * y
        if dimension == 3:
            batch[4, i], batch[5, i] = 2.0 * x * z, 2.0 * y * z
            batch[6, i] = (x * x + y * y - 2.0 * z * z) * _ZONAL_NORMALIZATION_FACTOR
    batch[m, i] = target


@kernel
def _apply_quadric(surface: Surface, plane: Vector, constant: float) -> bool:
    """Set `surface` to |u|² + plane·terms(u) + constant = 0. Return False unless an ellipsoid."""
    m, d = len(plane) - 1, surface.dimension
    form = allocate_matrix(3, 3)
    for j in range(3):
        fill_vector(form[j], 0.0)
        form[j, j] = 1.0
    if m > d + 1:
        form[1, 0] = plane[m - 1]
        zonal = 0.0
        if d == 3:
            form[2, 0] = plane[4]
            form[2, 1] = plane[5]
            zonal = plane[6] * _ZONAL_NORMALIZATION_FACTOR
        form[0, 0] += zonal + plane[m - 2]
        form[1, 1] += zonal - plane[m - 2]
        form[2, 2] -= 2.0 * zonal
    return surface.set_quadric(form, plane[1:], plane[0] + constant)


@kernel
def _is_flat(batch: Matrix, subset: Vector, dimension: int) -> bool:
    gram = compute_gram(batch[: dimension + 1], subset)
    metric = create_filled(dimension + 1, 1.0)
    metric[0] = 0.0
    return _compute_min_rms(gram, metric) < _FLAT_THRESHOLD_SPREADS


@kernel
def _compute_min_rms(gram: Matrix, metric: Vector) -> float:
    """Return the RMS residual of the best hyperplane of unit norm under `metric`."""
    plane, squared_error = compute_minor_component(factor_cholesky(gram, 0.0), metric), 0.0
    for j in range(len(plane)):
        squared_error += plane[j] * dot(gram[j], plane, len(plane))
    return math.sqrt(max(squared_error, 0.0) / gram[0, 0])


@kernel
def _drop_leverage_points(batch: Matrix, weights: Vector, outlier_count: float) -> None:
    """Set the weights of the highest-leverage points to 0: more of them for more outliers.

    Some outliers lie on any surface by chance, and must not be the points that determine it.
    """
    n = len(weights)
    leverages = compute_leverages(batch, factor_cholesky(compute_gram(batch, weights), 0.0))
    for i in range(n):
        leverages[i] *= weights[i] > 0.0
    drop_count = min(
        _MIN_LEVERAGE_POINTS + _LEVERAGE_POINTS_PER_OUTLIER * outlier_count,
        _MAX_LEVERAGE_POINT_FRACTION * (n - outlier_count),
    )
    bound = select_rank(copy_vector(leverages), n - 1 - int(drop_count))
    for i in range(n):
        weights[i] *= leverages[i] <= bound


class QuadricFit(Layout, schema_name="quadric_fit"):
    """Fits `surface` to batches of points. The fitting methods return a status code."""

    surface: Surface = stored("surface")
    grid: DirectionGrid = stored("grid")
    generator: LehmerGenerator = stored("generator")
    # Only its `min_scale` is used.
    noise: NoiseScale = scratch()
    term_count: int = stored(
        "term_count", valid=lambda self: range(self.term_count, self.term_count + 1)
    )
    # The largest standard error of the center that is accepted, in radii.
    tolerance: float = stored("tolerance")

    @classmethod
    def create(cls, dimension: int, is_spherical: bool, tolerance: float, seed: int) -> Self:
        return cls(
            surface=Surface.create(dimension),
            grid=DirectionGrid.create(dimension),
            generator=LehmerGenerator.create(seed),
            noise=NoiseScale(),
            term_count=dimension + 1 if is_spherical else dimension * (dimension + 3) // 2,
            tolerance=tolerance,
        )

    def get_min_point_count(self) -> int:
        return _MIN_POINTS_PER_TERM * self.term_count

    def search_surface(self, points: Matrix) -> int:
        """Fit without an initial estimate: LTS on the algebraic distance, then refinement."""
        surface, n = self.surface, points.shape[1]
        surface.coverage = 0.0
        if n < self.get_min_point_count():
            return TOO_FEW_POINTS
        median, spread = compute_median_and_spread(points, 0, n)
        if spread == 0.0:
            return NO_SURFACE
        surface.set_sphere(median, spread)
        # A sphere needs few points, so random starts find it among many outliers.
        _, subset = self.find_trimmed_subset(points, surface.dimension + 1, create_filled(n, 1.0))
        batch, subset = self.find_trimmed_subset(points, self.term_count, subset)
        status = NOT_CLOSED
        if _apply_quadric(
            surface, solve_regression(factor_cholesky(compute_gram(batch, subset), 0.0)), 0.0
        ):
            status = self.refine_surface(points)
        if status != CALIBRATED and _is_flat(batch, subset, surface.dimension):
            surface.coverage = 0.0
            return FLAT
        return status

    def find_trimmed_subset(
        self, points: Matrix, term_count: int, initial_subset: Vector
    ) -> tuple[Matrix, Vector]:
        """Return the terms of the points, and the LTS subset of a quadric in those terms."""
        n = points.shape[1]
        batch = allocate_matrix(term_count + 1, n)
        for i in range(n):
            mapped = self.surface.map_to_unit_sphere(get_point(points, i))
            mapped = scale_point(
                mapped, _MAX_NORM_SPREADS / max(compute_norm(mapped), _MAX_NORM_SPREADS)
            )
            _write_terms(batch, i, mapped, self.surface.dimension, compute_norm(mapped) ** 2)
        subset_size = _LTS_SUBSET_FRACTION * (n + term_count) // 1.0
        problem = LTSProblem(batch, create_filled(n, 1.0), create_filled(0, 0.0), 0.0)
        return batch, find_lts_subset(
            problem, subset_size, initial_subset, _RANDOM_START_COUNT, self.generator
        )

    def refine_surface(self, points: Matrix) -> int:
        """Refine the current surface by iteratively reweighted Gauss-Newton steps."""
        surface, m, n = self.surface, self.term_count, points.shape[1]
        batch = allocate_matrix(m + 1, n)
        distances, weights = create_filled(n, 0.0), create_filled(n, 0.0)
        robust_weights = create_filled(n, 0.0)
        for step in range(_MAX_ITERATIONS):
            self.linearize_distances(points, batch, distances, weights)
            self.compute_robust_weights(distances, robust_weights, step == 0)
            for i in range(n):
                weights[i] *= robust_weights[i]
            plane = solve_regression(factor_cholesky(compute_gram(batch, weights), 0.0))
            if not _apply_quadric(surface, plane, -1.0):
                surface.coverage = 0.0
                return NOT_CLOSED
            if (
                step
                and math.sqrt(dot(plane, plane, m)) * surface.radius
                < _CONVERGENCE_THRESHOLD_SD * surface.sd
            ):
                break
        return self.classify_fit(batch, weights, robust_weights)

    def linearize_distances(
        self, points: Matrix, batch: Matrix, distances: Vector, weights: Vector
    ) -> None:
        """Write the terms at each point's projection on the surface, where noise adds no bias."""
        surface = self.surface
        for i in range(points.shape[1]):
            mapped = surface.map_to_unit_sphere(get_point(points, i))
            normal = surface.apply_matrix(normalize_point(mapped))
            radial_error, weights[i] = compute_norm(mapped) - 1.0, 1.0 / compute_norm(normal) ** 2
            projection = normalize_point(
                subtract_points(
                    mapped, scale_point(surface.apply_matrix(normal), radial_error * weights[i])
                )
            )
            _write_terms(batch, i, projection, surface.dimension, 2.0 * radial_error)
            distances[i] = abs(radial_error) * surface.radius * math.sqrt(weights[i])

    def compute_robust_weights(
        self, distances: Vector, robust_weights: Vector, is_first: bool
    ) -> None:
        """Set `surface.sd` from the median inlier distance, and write each point's weight."""
        surface, n = self.surface, len(distances)
        inlier_count = n
        if not is_first:
            inlier_count = 0
            for i in range(n):
                inlier_count += distances[i] <= OUTLIER_THRESHOLD_SD * surface.sd
            inlier_count = max(inlier_count, n // 2)
        sd = MAD_TO_SD * select_rank(
            copy_vector(distances), min((inlier_count + self.term_count // 2) // 2, n - 1)
        )
        self.noise.set_min_scale(compute_norm(surface.get_center()), surface.radius, 0.0)
        surface.sd = max(sd, self.noise.min_scale)
        for i in range(n):
            robust_weights[i] = compute_robust_weight(distances[i] / surface.sd)

    def classify_fit(self, batch: Matrix, weights: Vector, robust_weights: Vector) -> int:
        """Return the status of the first failed test of the fit, or `CALIBRATED`."""
        surface, m, n = self.surface, self.term_count, len(robust_weights)
        inlier_count, doubled_errors = compute_sum(robust_weights), batch[m]
        surface.coverage = 0.0
        squared_error = weighted_dot(doubled_errors, robust_weights, doubled_errors, n)
        if not squared_error <= inlier_count * (2.0 * _MAX_NOISE_RADII) ** 2:
            return NO_SURFACE
        surface.coverage = self.compute_coverage(batch, weights, robust_weights)
        if inlier_count < self.get_min_point_count():
            return TOO_FEW_POINTS
        if surface.coverage < _MIN_COVERAGE_FRACTION:
            return LOW_COVERAGE
        _drop_leverage_points(batch, weights, n - inlier_count)
        gram = compute_gram(batch[:m], weights)
        if not self.is_unique(gram):
            return AMBIGUOUS
        return self.check_standard_errors(factor_cholesky(gram, 0.0), inlier_count)

    def compute_coverage(self, batch: Matrix, weights: Vector, robust_weights: Vector) -> float:
        """Return the fraction of bins with an inlier majority. Other bins' weights become 0."""
        votes = create_filled(self.grid.get_size(), 0.0)
        bin_indices = create_filled(len(robust_weights), 0.0)
        for i in range(len(robust_weights)):
            z = batch[3, i] if self.surface.dimension == 3 else 0.0
            bin_indices[i] = self.grid.find_bin((batch[1, i], batch[2, i], z))
            votes[int(bin_indices[i])] += 2.0 * robust_weights[i] - 1.0
        for j in range(len(votes)):
            votes[j] = votes[j] > 0.0
        for i in range(len(robust_weights)):
            weights[i] *= votes[int(bin_indices[i])]
        return compute_sum(votes) / len(votes)

    def is_unique(self, gram: Matrix) -> bool:
        """Return whether no second quadric fits the points, which standard errors cannot show."""
        surface, metric = self.surface, create_filled(self.term_count, _QUADRATIC_SQUARED_GRADIENT)
        fill_vector(metric[: surface.dimension + 1], _LINEAR_SQUARED_GRADIENT)
        metric[0] = 0.0
        noise = max(surface.sd / surface.radius, _MIN_NOISE_RADII)
        return _compute_min_rms(gram, metric) > _MIN_SECOND_QUADRIC_RMS_SD * noise

    def check_standard_errors(self, lower: Matrix, inlier_count: float) -> int:
        """Set `surface.uncertainty`, and compare the standard errors with `tolerance`."""
        surface, m = self.surface, self.term_count
        variances, column = create_filled(m, 0.0), create_filled(m, 0.0)
        for j in range(m):
            fill_vector(column, 0.0)
            column[j] = 1.0
            solve_lower(lower, column, m)
            variances[j] = dot(column, column, m)
        # Small-sample correction: a fit that selects its own inliers underestimates their noise.
        noise = surface.sd / surface.radius * (1.0 + 2.0 * m / (inlier_count - m))
        error = math.sqrt(compute_sum(variances[1 : surface.dimension + 1]))
        dilution = error * math.sqrt(inlier_count) / surface.dimension
        surface.uncertainty = noise * error * max(1.0, dilution / _DILUTION_THRESHOLD) ** 2
        shape_error = noise * math.sqrt(compute_sum(variances)) / _SHAPE_TOLERANCE_RATIO
        is_certain = surface.uncertainty <= self.tolerance and shape_error <= self.tolerance
        return CALIBRATED if is_certain else UNCERTAIN
