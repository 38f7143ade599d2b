"""The recursive solver: inverse iteration on the robustly weighted scatter matrix.

Oja and Wang's criterion (93) is minimal where Σ w(d) z zᵀ v = λ N v, with weights w(d) = g(d) / d
and N the diagonal matrix of noise variances. `ReweightedState` supplies the weights. Each row takes
one step v ← S⁻¹ N v from the previous solution, so there is no learning rate.
"""

import math

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.order_statistics import select_rank
from streamfit.numerics.vectors import (
    add_multiple,
    compute_sum,
    copy_into,
    copy_vector,
    create_filled,
    dot,
    fill_vector,
    scale_vector,
    weighted_dot,
)
from streamfit.regression.kernels.rls import (
    NEGLIGIBLE_VARIANCE_RATIO,
    UNBOUNDED_LEVERAGE,
    RLSTracker,
)
from streamfit.robust.repeated_rows import is_unchanged
from streamfit.robust.weights import compute_taper
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector, scratch, stored

# The number of steps from a cold start. Tuned on benchmarks/accuracy/papers.py.
_COLD_START_ITERATIONS = 30
# A direction's bias correction rises from 0 to 1 as its variance exceeds the noise variance by
# these numbers of standard errors. Tuned on benchmarks/accuracy/regression.py.
_ZERO_CORRECTION_Z_SCORE = 1.5
_FULL_CORRECTION_Z_SCORE = 3.0
# Numerical safeguard against division by a zero pivot.
_MIN_PIVOT = 1e-280
# A noisy but coarsely quantized reading can repeat by chance. After this many rows with only two
# values it counts as frozen, or as an indicator. Tuned on benchmarks/accuracy/regression.py.
_FROZEN_REPEAT_COUNT = 4
# Numerical tolerance: values that differ by less than this fraction of a column's mean absolute
# deviation are one quantization level.
_LEVEL_TOLERANCE = 1e-4


@kernel
def _has_point_mass(values: Vector) -> bool:
    """Return whether at least half of `values` equal their median. This overwrites them."""
    n = len(values)
    median = select_rank(values, n // 2)
    for i in range(n):
        values[i] = abs(values[i] - median)
    return select_rank(values, (n - 1) // 2) <= _LEVEL_TOLERANCE * compute_sum(values) / n


class TLSTracker(RLSTracker, schema_name="tls_tracker"):
    """Total least squares for a target: least squares plus a bias correction for input noise."""

    solution: Vector = stored("solution")
    # The eigenvalue λ: the sum of squared distances.
    eigenvalue: float = stored("eigenvalue")
    # The relative standard error of the noise variances in `metric`.
    metric_uncertainty: float = stored("metric_uncertainty", from_options=True)
    coefficients: Vector = scratch()
    correction: Vector = scratch()
    # A reading that is frozen or an indicator has no noise. Each column's noise variance is
    # therefore scaled by the weighted fraction of rows in which it was neither.
    effective_metric: Vector = stored("effective_metric")
    active_counts: Vector = stored("active_counts")
    # Each column's last two distinct values, and the number of rows since it had a third.
    previous_z: Vector = stored("previous_z")
    earlier_z: Vector = stored("earlier_z")
    repeat_counts: Vector = stored("repeat_counts")
    # Σ w (zₜ − zₜ₋₁)² / 2. White noise adds its own sum of squares to this, which therefore bounds
    # it. Otherwise the misfit of a slow process would be attributed to noise in its smooth inputs.
    difference_sums: Vector = stored("difference_sums")
    # `effective_metric` under that bound.
    bounded_metric: Vector = scratch()

    def update_base_fit(self, weight: float, robust_weight: float) -> None:
        fit, n, previous_count = self.fit, self.fit.size, self.fit.count
        self.add_row(weight, robust_weight)
        retention = (fit.count - robust_weight) / previous_count if previous_count > 0.0 else 0.0
        for j in range(1, n - 1):
            value, variance = self.z[j], self.statistics.variance[j - 1]
            increment = weight * robust_weight * (value - self.previous_z[j]) ** 2 / 2.0
            if is_unchanged(value, self.previous_z[j], variance):
                self.repeat_counts[j] += 1.0
            else:
                is_return = is_unchanged(value, self.earlier_z[j], variance)
                is_second_value = self.earlier_z[j] == self.previous_z[j]
                is_repeat = is_return or is_second_value
                self.repeat_counts[j] = (self.repeat_counts[j] + 1.0) * is_repeat
                self.earlier_z[j], self.previous_z[j] = self.previous_z[j], value
            is_unexcited = previous_count > 0.0 and fit.factor.is_unexcited(j, previous_count)
            column_retention = 1.0 if is_unexcited else retention
            is_active = self.repeat_counts[j] < _FROZEN_REPEAT_COUNT
            self.active_counts[j] = (
                column_retention * self.active_counts[j] + robust_weight * is_active
            )
            self.difference_sums[j] = column_retention * self.difference_sums[j] + increment
            self.effective_metric[j] = self.metric[j] * min(self.active_counts[j] / fit.count, 1.0)
        self.effective_metric[n - 1] = self.metric[n - 1]

    def update_bounded_metric(self) -> None:
        """Scale all inputs' entries by one factor, which moves the fit toward least squares.

        The factor is the square of the smallest ratio of a bound to its noise sum. The ratio itself
        would treat all of that input's differences as noise, where the correction is singular.
        """
        n, factor = self.fit.size, 1.0
        for j in range(1, n - 1):
            noise_sum = self.effective_metric[j] * self.eigenvalue
            if factor * noise_sum > self.difference_sums[j]:
                factor = self.difference_sums[j] / noise_sum
        copy_into(self.bounded_metric, self.effective_metric, n)
        # With an exact target, a common factor would only rescale λ.
        scale_vector(self.bounded_metric, factor**2 if self.metric[n - 1] > 0.0 else 1.0, n - 1)

    def get_base_fit(self) -> Vector:
        return self.solution

    def run_inverse_iteration(self, start: Vector) -> None:
        """Take one step v ← v_LS + λ S⁻¹ N v over the inputs, with the target's entry fixed at 1.

        A direction whose variance is only noise would be the minor component, with a zero target
        entry. It keeps its least-squares weight: this is nongeneric total least squares.
        A noise fraction f multiplies a weight by 1 / (1 − f). So 1 − f must be significant, given
        the sampling error and `metric_uncertainty`.
        """
        self.update_bounded_metric()
        factor, metric, n = self.fit.factor, self.bounded_metric, self.fit.size
        standard_error = math.sqrt(4.0 / self.fit.count + self.metric_uncertainty**2)
        squares = factor.pivots[n - 1]
        for j in range(n - 1):
            u, pivot, coefficient = factor.rows[j], factor.pivots[j], 0.0
            if pivot > 0.0:
                noise_fraction = self.eigenvalue * weighted_dot(u, u, metric, j + 1) / pivot
                correction_weight = compute_taper(
                    (noise_fraction - 1.0) / standard_error,
                    -_FULL_CORRECTION_Z_SCORE,
                    -_ZERO_CORRECTION_Z_SCORE,
                )
                coefficient = correction_weight * weighted_dot(u, start, metric, j + 1) / pivot
            self.coefficients[j] = coefficient
            squares += pivot * (self.eigenvalue * coefficient) ** 2
        fill_vector(self.correction, 0.0)
        factor.add_combination(self.coefficients, self.correction, n - 1)
        copy_into(self.solution, factor.rows[n - 1], n)
        add_multiple(self.solution, self.eigenvalue, self.correction, n - 1)
        squared_norm = weighted_dot(self.solution, self.solution, metric, n)
        self.eigenvalue = (
            min(squares / squared_norm, UNBOUNDED_LEVERAGE) if squared_norm > 0.0 else 0.0
        )

    def update_base_fit_and_gain(self, weight: float, robust_weight: float) -> float:
        plane, n = self.fit.plane, self.fit.size
        base_error = dot(self.solution, self.z, n)
        self.update_base_fit(weight, robust_weight)
        self.run_inverse_iteration(plane)
        # The experts step along the row's projection onto the plane, which is uncorrelated with its
        # residual.
        squared_norm = weighted_dot(plane, plane, self.bounded_metric, n)
        if squared_norm > 0.0:
            step = weight * robust_weight * dot(plane, self.z, n) / squared_norm
            for j in range(n - 1):
                self.gain[j] -= (
                    step * self.correction[j] * (self.repeat_counts[j] < _FROZEN_REPEAT_COUNT)
                )
        return base_error

    def normalize_plane(self) -> None:
        n, current_metric = self.fit.size, self.coefficients
        self.fit.plane[n - 1] = 1.0
        if self.experts.rows_since_mixing == 0:
            # A frozen column's weight adds no error, so it must not reduce the loss multiplier.
            for j in range(n):
                current_metric[j] = self.bounded_metric[j] * (
                    self.repeat_counts[j] < _FROZEN_REPEAT_COUNT
                )
            self.experts.set_loss_multipliers(self.solution, self.fit.plane, current_metric, n)

    def solve_base_fit(self) -> None:
        self.eigenvalue = 0.0
        fill_vector(self.solution, 0.0)
        for _ in range(_COLD_START_ITERATIONS):
            self.run_inverse_iteration(self.solution)


class HyperplaneTracker(RLSTracker, schema_name="hyperplane_tracker"):
    """A hyperplane with no target. Planes have unit norm under the metric."""

    solution: Vector = stored("solution")
    # `metric`, with 0 for each column that had a point mass at the last refit or was added since.
    active_metric: Vector = stored("active_metric")
    coefficients: Vector = scratch()

    def has_target(self) -> bool:
        return False

    def get_metric(self) -> Vector:
        return self.active_metric

    def select_metric(self, window: RowBuffer, n: int) -> Vector:
        """Return `metric`, with 0 for each column that has one value in half of the last `n` rows.

        Such a column has no noise, and the plane on which it is constant would be an exact fit. It
        can still enter a relation between the other columns, if there are at least two.
        """
        metric, values, noisy_count = copy_vector(self.metric), create_filled(n, 0.0), 0
        for j in range(1, self.fit.size):
            for age in range(n):
                values[age] = window.rows[window.get_slot(age), j - 1]
            metric[j] *= not _has_point_mass(values)
            noisy_count += metric[j] > 0.0
        return metric if noisy_count >= 2 else self.metric

    def get_base_fit(self) -> Vector:
        return self.solution

    def get_output_unit(self) -> float:
        slopes = self.fit.plane[1:]
        squared_norm = dot(slopes, slopes, self.fit.size - 1)
        return 1.0 / math.sqrt(squared_norm) if squared_norm > 0.0 else 1.0

    def get_signal_level_and_sd(self) -> tuple[float, float]:
        level, variance = 0.0, 0.0
        for j in range(self.fit.size - 1):
            level += abs(self.fit.plane[j + 1] * self.statistics.center[j])
            if self.active_metric[j + 1] > 0.0:
                variance = max(variance, self.statistics.variance[j] / self.active_metric[j + 1])
        return level, math.sqrt(variance)

    def divide_by_pivots(self, coefficients: Vector) -> float:
        """Divide `coefficients` by the pivots in place, and return the quadratic form zᵀ S⁻¹ z.

        Points exactly on a plane give a zero pivot, so each pivot has a lower bound.
        """
        pivots, variance = self.fit.factor.pivots, self.statistics.variance
        max_variance, quadratic_form = self.get_signal_level_and_sd()[1] ** 2, 0.0
        for j in range(self.fit.size):
            column_variance = (
                max_variance * self.active_metric[j] + variance[j - 1] if j > 0 else 0.0
            )
            min_pivot = max(
                NEGLIGIBLE_VARIANCE_RATIO * self.fit.weight_sum * column_variance, _MIN_PIVOT
            )
            scaled = coefficients[j] / max(pivots[j], min_pivot)
            quadratic_form += coefficients[j] * scaled
            coefficients[j] = scaled
        return min(quadratic_form, UNBOUNDED_LEVERAGE)

    def compute_row_leverage(self, row: Vector, z: Vector, coefficients: Vector) -> float:
        """Return the leverage of the row's projection z onto the plane.

        `coefficients` receives S⁻¹ z in the basis of the factor's rows.
        """
        fit, distance = self.fit, self.fit.compute_residual(row)
        z[0] = 1.0
        for j in range(1, fit.size):
            z[j] = row[j - 1] - fit.origin[j - 1] - distance * self.active_metric[j] * fit.plane[j]
        fit.factor.orthogonalize(z, coefficients, fit.size)
        return self.divide_by_pivots(coefficients)

    def prepare_row(self, row: Vector) -> None:
        self.leverage = self.compute_row_leverage(row, self.z, self.coefficients)
        self.orthogonalize_row(row, self.z, self.orthogonal_residuals)

    def run_inverse_iteration(self) -> None:
        factor, solution, n = self.fit.factor, self.solution, self.fit.size
        for j in range(n):
            self.coefficients[j] = weighted_dot(factor.rows[j], solution, self.active_metric, j + 1)
        scale_vector(self.coefficients, 1.0 / self.divide_by_pivots(self.coefficients), n)
        fill_vector(solution, 0.0)
        factor.add_combination(self.coefficients, solution, n)
        self.normalize_and_orient(solution)

    def normalize_and_orient(self, plane: Vector) -> None:
        """Scale `plane` to unit norm, with the orientation of the current plane."""
        n, reference = self.fit.size, self.fit.plane
        norm = math.sqrt(weighted_dot(plane, plane, self.active_metric, n))
        if 0.0 < norm < math.inf:
            scale_vector(
                plane,
                math.copysign(1.0 / norm, weighted_dot(plane, reference, self.active_metric, n)),
                n,
            )
        else:
            copy_into(plane, reference, n)

    def update_base_fit_and_gain(self, weight: float, robust_weight: float) -> float:
        n, total_weight = self.fit.size, weight * robust_weight
        base_error = dot(self.solution, self.z, n)
        self.update_base_fit(weight, robust_weight)
        fill_vector(self.gain, 0.0)
        if self.experts.are_enabled() and self.leverage < UNBOUNDED_LEVERAGE:
            scale_vector(self.coefficients, total_weight / (1.0 + total_weight * self.leverage), n)
            self.fit.factor.add_combination(self.coefficients, self.gain, n)
        self.run_inverse_iteration()
        return base_error

    def normalize_plane(self) -> None:
        self.normalize_and_orient(self.fit.plane)
        if self.experts.rows_since_mixing == 0:
            for k in range(len(self.experts.weights)):
                self.normalize_and_orient(self.experts.weights[k])

    def solve_base_fit(self) -> None:
        for j in range(self.fit.size):
            # Irrational ratios keep the initial vector from being orthogonal to the solution in
            # practice.
            self.solution[j] = (
                math.sqrt(j / self.active_metric[j]) if self.active_metric[j] > 0.0 else 0.0
            )
        for _ in range(_COLD_START_ITERATIONS):
            self.run_inverse_iteration()

    def shift_level(self, offset: float) -> None:
        for j in range(1, self.fit.size):
            self.fit.origin[j - 1] += offset * self.active_metric[j] * self.fit.plane[j]

    def record_rejection(self, row: Vector, window: RowBuffer) -> None:
        """Reset no column: one with a zero pivot would become the minor component."""
