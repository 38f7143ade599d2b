"""Recursive least squares (RLS) on rows whose robust weights are already known.

A plane is a vector v with v·z = 0, where z = (1, row − origin). For a regression the last entry of
v is 1, so v·z is the residual and the other entries are the negated weights. The base fit is the
RLS solution, which `Experts` combines with fits of shorter memory.
"""

import math
from typing import Self

import numpy as np

from streamfit.numerics.allocation import create_with_zero_vectors
from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.ud_factor import UDFactor
from streamfit.numerics.vectors import add_multiple, copy_into, fill_vector, scale_vector
from streamfit.regression.kernels.experts import Experts
from streamfit.robust.feature_statistics import FeatureStatistics
from streamfit.runtime.layout import Layout, Vector, scratch, stored

# Numerical tolerance: an orthogonal residual below 1e-6 of its column's SD is rounding error. The
# column is then constant, or collinear with earlier ones.
NEGLIGIBLE_VARIANCE_RATIO = 1e-12
# A finite substitute for the infinite leverage of a direction that has never been excited.
UNBOUNDED_LEVERAGE = 1e200


class LinearFit(Layout, schema_name="linear_fit"):
    """A plane, and the sufficient statistics that update it."""

    # The number of entries of z in use. The arrays can be longer.
    size: int = stored(
        "size", valid=lambda self: range(min(2, len(self.plane)), len(self.plane) + 1)
    )
    origin: Vector = stored("origin")
    factor: UDFactor = stored("factor")
    plane: Vector = stored("plane")
    # Exponentially weighted sums of the robust weights, of the total weights (robust × sample), and
    # of the squared total weights.
    count: float = stored("count")
    weight_sum: float = stored("weight_sum")
    squared_weight_sum: float = stored("squared_weight_sum")

    @classmethod
    def create(cls, n: int) -> Self:
        return cls(size=n, origin=np.zeros(n - 1), factor=UDFactor.create(n), plane=np.zeros(n))

    def copy_from(self, other: LinearFit) -> None:
        n = self.size = other.size
        copy_into(self.origin, other.origin, n - 1)
        copy_into(self.plane, other.plane, n)
        self.factor.copy_from(other.factor, n)
        self.count, self.weight_sum = other.count, other.weight_sum
        self.squared_weight_sum = other.squared_weight_sum

    def compute_residual(self, row: Vector) -> float:
        plane, origin = self.plane, self.origin
        residual = plane[0]
        for j in range(self.size - 1):
            residual += plane[j + 1] * (row[j] - origin[j])
        return float(residual)

    def discount_history(self, discount: float) -> None:
        """Multiply the weight of every past row by `discount`."""
        scale_vector(self.factor.pivots, discount, self.size)
        self.count, self.weight_sum = self.count * discount, self.weight_sum * discount
        self.squared_weight_sum *= discount * discount


class RLSTracker(Layout, schema_name="rls_tracker"):
    """RLS with a fixed or an automatic memory."""

    fit: LinearFit = stored("fit")
    statistics: FeatureStatistics = stored("statistics")
    experts: Experts = stored("experts")
    # In rows. Unused when the experts are enabled.
    fixed_memory: float = stored("fixed_memory")
    # The relative noise variance of each entry of z. In a regression only the target's is nonzero.
    metric: Vector = stored("metric", from_options=True)
    # Written for each row by `prepare_row` and `add_row`.
    z: Vector = scratch()
    orthogonal_residuals: Vector = scratch()
    gain: Vector = scratch()
    leverage: float = scratch()

    @classmethod
    def create(cls, metric: Vector, memory: float | None) -> Self:
        """Return an untrained tracker.

        `metric` has one entry for each column of a row. A `memory` of `None` is automatic.
        """
        n = len(metric) + 1
        return create_with_zero_vectors(
            cls,
            n,
            fit=LinearFit.create(n),
            statistics=FeatureStatistics.create(n - 1),
            experts=Experts.create(n, memory is None),
            fixed_memory=memory or 0.0,
            metric=np.append(0.0, metric),
        )

    def has_target(self) -> bool:
        return True

    def get_metric(self) -> Vector:
        """Return the metric under which the current plane was fitted."""
        return self.metric

    def select_metric(self, window: RowBuffer, n: int) -> Vector:
        """Return the metric for a fit of the last `n` rows."""
        return self.metric

    def get_input_count(self) -> int:
        return self.fit.size - 1 - self.has_target()

    def has_infinite_memory(self) -> bool:
        return self.fixed_memory == math.inf

    def predict(self, row: Vector) -> float:
        """Return the fitted target, or the signed distance if there is no target."""
        plane, origin, input_count = self.fit.plane, self.fit.origin, self.get_input_count()
        level = plane[0]
        for j in range(input_count):
            level += plane[j + 1] * (row[j] - origin[j])
        return float(
            origin[input_count] - level if self.has_target() else level * self.get_output_unit()
        )

    def get_output_unit(self) -> float:
        """Return the factor that converts a residual to the units of the data."""
        return 1.0

    def get_signal_level_and_sd(self) -> tuple[float, float]:
        """Return the center and standard deviation of the signal, which is the target here."""
        target = self.get_input_count()
        return self.statistics.center[target], math.sqrt(self.statistics.variance[target])

    def orthogonalize_row(self, row: Vector, z: Vector, residuals: Vector) -> None:
        n, origin, variance = self.fit.size, self.fit.origin, self.statistics.variance
        z[0] = 1.0
        for j in range(n - 1):
            z[j + 1] = row[j] - origin[j]
        self.fit.factor.orthogonalize(z, residuals, n)
        for j in range(self.get_input_count()):
            residual = residuals[j + 1]
            is_significant = residual * residual > NEGLIGIBLE_VARIANCE_RATIO * (
                variance[j] + z[j + 1] ** 2
            )
            residuals[j + 1] = residual if is_significant else 0.0

    def compute_leverage(self, residuals: Vector) -> float:
        """Return xᵀ P x: the base fit's prediction variance over the noise variance."""
        pivots = self.fit.factor.pivots
        leverage = 0.0
        for j in range(self.fit.size - 1):
            leverage += residuals[j] ** 2 / pivots[j] if residuals[j] != 0.0 else 0.0
        return min(leverage, UNBOUNDED_LEVERAGE)

    def compute_row_leverage(self, row: Vector, z: Vector, residuals: Vector) -> float:
        self.orthogonalize_row(row, z, residuals)
        return self.compute_leverage(residuals)

    def compute_relative_variance(self, leverage: float) -> float:
        """Return the mixture's prediction variance over the noise variance."""
        if leverage >= UNBOUNDED_LEVERAGE:
            return math.inf
        return leverage * self.experts.variance_inflation * self.fit.weight_sum / self.fit.count

    def prepare_row(self, row: Vector) -> None:
        """Write `z`, `orthogonal_residuals` and `leverage`, which `update` reads."""
        self.leverage = self.compute_row_leverage(row, self.z, self.orthogonal_residuals)

    def update_base_fit(self, weight: float, robust_weight: float) -> None:
        self.add_row(weight, robust_weight)

    def add_row(self, weight: float, robust_weight: float) -> None:
        """Add the prepared row to the base fit. Its forgetting is proportional to its weight.

        The forgetting factor is 1 − `robust_weight` / memory, so a rejected row discards nothing.
        """
        fit, experts = self.fit, self.experts
        memory = (
            experts.compute_base_memory(fit.size) if experts.are_enabled() else self.fixed_memory
        )
        forgetting = robust_weight / memory
        weight *= robust_weight
        fit.count += robust_weight - forgetting * fit.count
        fit.weight_sum += weight - forgetting * fit.weight_sum
        fit.squared_weight_sum = weight * weight + (1.0 - forgetting) ** 2 * fit.squared_weight_sum
        fit.factor.update(self.orthogonal_residuals, weight, forgetting, self.gain, fit.size)

    def get_base_fit(self) -> Vector:
        return self.fit.factor.rows[self.fit.size - 1]  # type: ignore[no-any-return]

    def update_base_fit_and_gain(self, weight: float, robust_weight: float) -> float:
        """Add the prepared row and write `gain`. Return the base fit's a priori error."""
        self.update_base_fit(weight, robust_weight)
        return float(self.orthogonal_residuals[self.fit.size - 1])

    def update(
        self, row: Vector, weight: float, robust_weight: float, spread: float, rho: float
    ) -> None:
        """Learn the prepared row.

        Its residual less `rho` times the previous one has the standard deviation `spread`.
        """
        fit, experts, n = self.fit, self.experts, self.fit.size
        base_error = self.update_base_fit_and_gain(weight, robust_weight)
        self.statistics.update(row, robust_weight)
        if not experts.are_enabled():
            copy_into(fit.plane, self.get_base_fit(), n)
            return
        leverage = min(self.leverage * weight * robust_weight, 1.0 / NEGLIGIBLE_VARIANCE_RATIO)
        precision = robust_weight * weight * fit.count / fit.weight_sum / (spread * spread)
        mixture_step = experts.update(
            self.z, self.gain, leverage, fit.count, base_error, precision, rho, n
        )
        add_multiple(fit.plane, mixture_step, self.gain, n)
        if experts.is_mixing_due():
            experts.extrapolate_weights(fit.factor, fit.count, n)
            experts.update_mixture(self.get_base_fit(), fit.count, fit.plane, n)
        self.normalize_plane()

    def normalize_plane(self) -> None:
        self.fit.plane[self.fit.size - 1] = 1.0

    def solve_base_fit(self) -> None:
        """Solve for the base fit. A regression reads it from the factor, so this is a no-op."""

    def restart_experts(self) -> None:
        """Reset the plane and the experts to the base fit, after rows were added only to it."""
        self.solve_base_fit()
        copy_into(self.fit.plane, self.get_base_fit(), self.fit.size)
        self.experts.restart(self.fit.plane, self.fit.count, self.fit.size)

    def shift_level(self, offset: float) -> None:
        """Translate all past rows, so that residuals decrease by `offset`."""
        self.fit.origin[self.fit.size - 2] += offset

    def record_rejection(self, row: Vector, window: RowBuffer) -> None:
        """Count a rejected row, and reset the weight of a column whose deviations are rejected.

        A column that was also beyond one SD in both of the window's last rows is on a slow
        excursion, and keeps its weight. After a step, one row alone can have set that weight.
        """
        statistics, factor = self.statistics, self.fit.factor
        for j in range(self.get_input_count()):
            if not statistics.record_rejection(j, row[j]):
                continue
            previous = window.rows[window.newest_slot, j]
            if statistics.is_beyond_one_sd(j, previous):
                previous = window.rows[window.get_slot(min(window.count // 2, 1)), j]
            if not statistics.is_beyond_one_sd(j, previous):
                # Treat the column as having always equaled `previous`. An orthogonal residual that
                # is only nearly 0 there would turn the next row's noise into a huge weight.
                u = factor.rows[j + 1]
                fill_vector(u[: j + 1], 0.0)
                u[0], factor.pivots[j + 1] = self.fit.origin[j] - previous, 0.0
