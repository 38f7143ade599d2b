"""What the two solvers share: the screening of rows, the memory, and the robust starts."""

import math
from typing import Any, Self

import numpy as np

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.smoothing import update_average
from streamfit.numerics.vectors import add_multiple, compute_sum, copy_into, create_filled, dot
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD, compute_robust_weight
from streamfit.runtime.layout import Matrix, Vector, scratch, stored
from streamfit.runtime.state import CHANGE, OUTLIER, LearnerState, is_present, write_result
from streamfit.subspace.kernels.minor_subspace.column_ranges import ColumnRanges
from streamfit.subspace.kernels.minor_subspace.discrete_columns import describe_columns
from streamfit.subspace.kernels.minor_subspace.lag_test import LagTest
from streamfit.subspace.kernels.minor_subspace.spectrum import (
    MIN_EIGENVALUE_RATIO,
    MIN_VARIANCE,
    compute_eigenvalue_sum,
)
from streamfit.subspace.kernels.minor_subspace.subset_starts import (
    compute_column_medians,
    compute_median_distances,
    compute_quantile,
)
from streamfit.subspace.kernels.minor_subspace.trimmed_fit import (
    KEPT_FRACTION,
    SubspaceProblem,
    compute_chi_square_ratio,
    compute_distances,
    compute_z_score,
    fit_trimmed_subspace,
)

# A trimmed fit costs O(d³), so a state with more features starts from its initial basis.
MAX_FITTED_FEATURES = 256
# The window has max(64, 4 d) rows. A change needs 60% of them, so a burst of 20 is not one.
_MIN_WINDOW_ROWS = 64
_WINDOW_ROWS_PER_FEATURE = 4
# The first fit is provisional, and uses this fraction of the window. The row count then doubles
# from fit to fit, up to this many windows.
_FIRST_FIT_DIVISOR = 8
_LAST_FIT_WINDOWS = 16
# A later fit replaces the running one if it has this fraction of the noise variance, or has more
# components and at most this multiple of it. Outliers had then entered the running fit.
_REFIT_VARIANCE_RATIO = 0.25
_MAX_LARGER_FIT_VARIANCE_RATIO = 2.0
# The constants below are tuned on benchmarks/accuracy/subspace.py.
_NOISE_MEMORY_ROWS = 200.0
# The automatic memory grows by a row for each row, and loses this many while the fit lags.
_MEMORY_SHRINK_ROWS = 4.0
_MIN_MEMORY_WINDOWS = 0.25
_LAG_TEST_MEMORY_RATIO = 0.5
# The variance of arithmetic error, relative to the squared norm of the center.
_LEVEL_VARIANCE_RATIO = 1e-28


class MinorSubspaceState(LearnerState, schema_name="minor_subspace"):
    """An affine subspace, given by `center` and the first `component_count` rows of `basis`.

    Coordinates are the readings times `gains`, in which the noise is isotropic. A row's squared
    distance from the subspace is then `noise_variance` times a χ² with k degrees of freedom.
    """

    gains: Vector = stored("gains", from_options=True)
    # 0 selects the count from the spectrum, or the memory from the lag test.
    fixed_count: int = stored(
        "fixed_count", from_options=True, valid=lambda state: range(len(state.basis) + 1)
    )
    fixed_memory: float = stored("fixed_memory", from_options=True)
    component_count: int = stored(
        "component_count", valid=lambda state: range(1, max(len(state.basis), 1) + 1)
    )
    constant_count: int = stored("constant_count", valid=lambda state: range(len(state.gains) + 1))
    center: Vector = stored("center")
    basis: Matrix = stored("basis")
    noise_variance: float = stored("noise_variance")
    # The mean squared distance from the center.
    total_variance: float = stored("total_variance")
    # The effective number of rows in the fit, and their mean sample weight.
    memory_rows: float = stored("memory_rows")
    mean_weight: float = stored("mean_weight")
    window: RowBuffer = stored("window")
    # The rows since the last start or change, and the rejected rows less the accepted ones.
    row_count: int = stored("row_count")
    rejection_count: float = stored("rejection_count")
    generator: LehmerGenerator = stored("generator")
    ranges: ColumnRanges = stored("ranges")
    lag_test: LagTest = stored("lag_test")

    deviation: Vector = scratch()
    # The deviation in the coordinates of `basis`.
    coordinates: Vector = scratch()
    # The factors of the lag test's gradient. The position ends with 1, for the offset.
    residual: Vector = scratch()
    position: Vector = scratch()

    @classmethod
    def create_state(
        cls, gains: Vector, count: int, memory: float, seed: int, basis: Matrix, **fields: Any
    ) -> Self:
        size = len(gains)
        window_rows = _WINDOW_ROWS_PER_FEATURE * size * (size <= MAX_FITTED_FEATURES)
        return cls(
            gains=gains,
            fixed_count=min(count, size),
            fixed_memory=memory,
            component_count=max(min(count, size), 1),
            center=np.zeros(size),
            basis=basis,
            window=RowBuffer.create(max(_MIN_WINDOW_ROWS, window_rows), size),
            generator=LehmerGenerator.create(seed),
            ranges=ColumnRanges.create(size),
            lag_test=LagTest.create(len(basis), size + 1),
            deviation=np.zeros(size),
            coordinates=np.zeros(len(basis)),
            residual=np.zeros(size),
            position=np.zeros(size + 1),
            **fields,
        )

    @property
    def planes(self) -> Matrix:
        """A row for each component: its offset, then its normal. The normals are orthonormal."""
        orthonormal, triangle = np.linalg.qr((self.basis[: self.component_count] * self.gains).T)
        normals = (orthonormal * np.copysign(1.0, np.diag(triangle))).T
        return np.column_stack([-normals @ self.centers, normals])

    @property
    def plane(self) -> Vector:
        return self.planes[0] if len(self.gains) else np.zeros(1)

    @property
    def centers(self) -> Vector:
        return self.center / self.gains

    @property
    def noise_sd(self) -> float:
        return math.sqrt(self.noise_variance)

    @staticmethod
    def copy_learned_state(new: MinorSubspaceState, old: MinorSubspaceState) -> None:  # type: ignore[override]
        """Keep the counters and the subspace, and restart: a new column changes the spectrum."""
        for name in LearnerState.fields:
            setattr(new, name, getattr(old, name))
        new.component_count = new.fixed_count or old.component_count
        new.center[: len(old.center)] = old.center
        new.basis[: len(old.basis), : len(old.center)] = old.basis

    def start_solver(self, basis: Matrix, spectrum: Matrix) -> None:
        """Start from the eigenvectors and the diagonal covariance of a trimmed fit."""
        raise NotImplementedError

    def update_solver(self, rate: float, weight: float) -> None:
        """Learn `deviation` with the averaging `rate`, and set `residual` and `position`."""
        raise NotImplementedError

    def is_screened(self) -> bool:
        return True

    def compute_row_weight(self, distance: float) -> float:
        ratio = distance * distance / (self.component_count * self.noise_variance)
        return compute_robust_weight(compute_z_score(ratio, self.component_count))

    def predict(self, row: Vector) -> float:
        """Return the distance from the subspace."""
        size, deviation, squared_distance = len(row), self.deviation, 0.0
        for j in range(size):
            deviation[j] = row[j] * self.gains[j] - self.center[j] if is_present(row[j]) else 0.0
        for m in range(min(self.component_count, size)):
            self.coordinates[m] = dot(self.basis[m], deviation, size)
            squared_distance += self.coordinates[m] ** 2
        return math.sqrt(squared_distance)

    def compute_error(self, row: Vector, prediction: float) -> float:
        return prediction

    def compute_spread(self, row: Vector) -> float:
        """Return a quarter of the distance that is as improbable as 4 SD of a normal variable."""
        if self.row_count < self.window.get_capacity():
            return math.inf
        ratio = compute_chi_square_ratio(OUTLIER_THRESHOLD_SD, self.component_count)
        return math.sqrt(self.component_count * self.noise_variance * ratio) / OUTLIER_THRESHOLD_SD

    def score_row(self, row: Vector, weight: float, out: Matrix) -> None:
        distance, spread = self.predict(row), self.compute_spread(row)
        flags = OUTLIER if distance > OUTLIER_THRESHOLD_SD * spread else 0
        write_result(out, 0, (distance, distance, spread, flags))

    def update_state(self, row: Vector, weight: float, extra_error_sd: float) -> tuple[float, int]:
        distance, spread, size = self.predict(row), self.compute_spread(row), len(row)
        flags = OUTLIER if distance > OUTLIER_THRESHOLD_SD * spread else 0
        if weight == 0.0 or size == 0:
            return spread, flags
        for j in range(size):
            self.position[j] = row[j] * self.gains[j]
        self.window.push(self.position[:size], weight)
        self.row_count += 1
        if spread < math.inf:
            robust_weight = self.compute_row_weight(distance) if self.is_screened() else 1.0
            self.rejection_count = max(self.rejection_count + 1.0 - 2.0 * robust_weight, 0.0)
            if robust_weight > 0.0:
                self.learn_deviation(distance, weight, robust_weight)
        is_change = self.rejection_count > KEPT_FRACTION * self.window.get_capacity()
        if is_change:
            self.row_count = self.window.get_capacity()
        if self.is_fit_due():
            self.fit_window()
        return spread, flags | CHANGE * is_change

    def learn_deviation(self, distance: float, weight: float, robust_weight: float) -> None:
        size, window = len(self.center), self.window
        squared_norm = dot(self.deviation, self.deviation, size)
        noise_rate = robust_weight / min(self.row_count, _NOISE_MEMORY_ROWS)
        variance = distance * distance / self.component_count
        self.set_noise_variance(update_average(self.noise_variance, variance, noise_rate))
        if self.is_screened():
            row, previous = window.rows[window.newest_slot], window.rows[window.get_slot(1)]
            robust_weight *= self.ranges.compute_weight(row, previous)
            self.ranges.update_ranges(row, previous)
        self.memory_rows = min(self.memory_rows + robust_weight, self.fixed_memory or math.inf)
        self.mean_weight = update_average(
            self.mean_weight, weight, robust_weight / self.memory_rows
        )
        relative_weight = robust_weight * weight / self.mean_weight
        rate = relative_weight / self.memory_rows
        self.total_variance = update_average(self.total_variance, squared_norm, rate)
        self.update_solver(rate, relative_weight)
        add_multiple(self.center, rate, self.deviation, size)
        self.position[size] = 1.0
        decay = 1.0 - 1.0 / (_LAG_TEST_MEMORY_RATIO * self.memory_rows + 1.0)
        if not self.fixed_memory and self.lag_test.detect_lag(self.residual, self.position, decay):
            min_memory = _MIN_MEMORY_WINDOWS * window.get_capacity()
            self.memory_rows = max(self.memory_rows - _MEMORY_SHRINK_ROWS, min_memory)

    def set_noise_variance(self, variance: float) -> None:
        squared_level = dot(self.center, self.center, len(self.center))
        floor = MIN_EIGENVALUE_RATIO * self.total_variance + _LEVEL_VARIANCE_RATIO * squared_level
        self.noise_variance = max(variance, floor, MIN_VARIANCE)

    def is_fit_due(self) -> bool:
        """Return whether the row count is a power of 2 times the window's capacity."""
        capacity = self.window.get_capacity()
        multiple, remainder = divmod(_FIRST_FIT_DIVISOR * self.row_count, capacity)
        is_in_range = 0 < multiple <= _FIRST_FIT_DIVISOR * _LAST_FIT_WINDOWS
        return is_in_range and remainder < _FIRST_FIT_DIVISOR and multiple & (multiple - 1) == 0

    def fit_window(self) -> None:
        """Fit the window. After the start, keep the running fit unless this one is far better."""
        window, size = self.window, len(self.center)
        is_start = self.row_count <= window.get_capacity()
        # The ring fills from slot 1.
        first = 0 if window.count == window.get_capacity() else 1
        rows, weights = window.rows[first : first + window.count], window.weights[first:]
        if is_start:
            self.ranges.restart_from_rows(rows)
        if size > MAX_FITTED_FEATURES:
            if is_start:
                self.start_without_fit(rows, weights[: len(rows)])
            return
        fit_weights = create_filled(len(rows), 0.0)
        for i in range(len(rows)):
            fit_weights[i] = weights[i] * self.ranges.compute_weight(rows[i], rows[i - 1])
        problem = SubspaceProblem(rows, describe_columns(rows), self.fixed_count)
        center, basis, spectrum, count, inlier_count = fit_trimmed_subspace(
            problem, fit_weights, self.generator
        )
        variance = compute_eigenvalue_sum(spectrum, count) / count
        total_variance = compute_eigenvalue_sum(spectrum, size)
        # From the in-sample variance to that of a new row, for d − k + 1 fitted parameters.
        variance *= (1.0 + (size - count + 1) / inlier_count) ** 2
        is_larger = count > self.component_count
        max_ratio = _MAX_LARGER_FIT_VARIANCE_RATIO if is_larger else _REFIT_VARIANCE_RATIO
        if is_start or max(variance, MIN_EIGENVALUE_RATIO * total_variance) < (
            max_ratio * self.noise_variance
        ):
            copy_into(self.center, center, size)
            self.component_count, self.total_variance = count, total_variance
            self.constant_count = problem.columns.constant_count
            self.restart_averages(variance, inlier_count, weights[: len(rows)])
            self.start_solver(basis, spectrum)

    def start_without_fit(self, rows: Matrix, weights: Vector) -> None:
        """Keep the basis, and estimate the center and the variances by medians."""
        count, distances = self.component_count, create_filled(len(rows), 0.0)
        compute_column_medians(rows, self.center)
        compute_median_distances(rows, distances)
        self.total_variance = compute_quantile(distances, 0.5)
        compute_distances(rows, self.center, self.basis[:count], distances)
        variance = compute_quantile(distances, 0.5) / (count * compute_chi_square_ratio(0.0, count))
        self.restart_averages(variance, float(len(rows)), weights)

    def restart_averages(self, variance: float, row_count: float, weights: Vector) -> None:
        self.set_noise_variance(variance)
        self.memory_rows, self.rejection_count = row_count, 0.0
        self.mean_weight = compute_sum(weights) / len(weights)
        self.lag_test.reset_state()
