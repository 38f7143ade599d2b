"""The gradient solver with a target: a restart after a change, and a high-breakdown check."""

from typing import Self

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.rng import LehmerGenerator
from streamfit.numerics.vectors import compute_sum, create_filled, fill_vector
from streamfit.regression.kernels.candidate_fit import compute_window_capacity
from streamfit.regression.kernels.nlms_refit import fit_errors, is_far_better
from streamfit.regression.kernels.refit import select_variance
from streamfit.robust.change_detection import CHANGE_SCALE_RATIO
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.layout import Vector, stored
from streamfit.subspace.kernels.oja_wang import STARTUP_ROWS, OjaWangState

# Up to this many features, an LTS fit of the window checks the plane each time the row count
# doubles. It bounds the O(d²) memory of that window and the O(d³) time of one check.
_MAX_CHECKED_FEATURES = 64
# The plane has diverged if its error variance exceeds this multiple of the target's variance. Total
# least squares stays below 1 for inputs with more signal than noise.
_DIVERGENCE_VARIANCE_RATIO = 4.0


class OjaWangRegressionState(OjaWangState, schema_name="oja_wang_regression_state"):
    generator: LehmerGenerator = stored("generator")

    @classmethod
    def create_with_seed(cls, metric: Vector, w: Vector, seed: int, **options: float) -> Self:
        n = len(w)
        capacity = compute_window_capacity(n) if n - 1 <= _MAX_CHECKED_FEATURES else STARTUP_ROWS
        window, generator = RowBuffer.create(capacity, n), LehmerGenerator.create(seed)
        return cls.create(metric, w, window=window, generator=generator, **options)

    @staticmethod
    def copy_learned_state(new: OjaWangState, old: OjaWangState) -> None:  # type: ignore[override]
        """The window shrinks when the feature count passes `_MAX_CHECKED_FEATURES`."""
        if new.window.get_capacity() < old.window.get_capacity():
            window = RowBuffer.create(new.window.get_capacity(), len(old.w))
            for slot in map(old.window.get_slot, reversed(range(old.window.count))):
                window.push(old.window.rows[slot], old.window.weights[slot])
            old = type(old)(
                **{name: getattr(old, name) for name in old.fields} | {"window": window}
            )
        OjaWangState.copy_learned_state(new, old)

    def handle_change(self) -> None:
        """Restart, and from zero weights if the target's center predicts better than the plane.

        Otherwise the plane could rotate through the target's axis, where its weights are infinite.
        """
        self.restart_from_window()
        target = len(self.w) - 1
        if not self.is_unnormalized and self.noise.variance > self.statistics.variance[target]:
            fill_vector(self.w, 0.0)
            self.w[target] = 1.0
            self.restart_from_window()

    def has_diverged(self) -> bool:
        """Correlated errors can grow while their innovations, and so the scale, stay small."""
        accepted_sd = self.noise_model.expected_residual / OUTLIER_THRESHOLD_SD
        max_variance = _DIVERGENCE_VARIANCE_RATIO * self.statistics.variance[len(self.w) - 1]
        return bool(max(self.noise.variance, accepted_sd**2) > max_variance > 0.0)

    def check_fit(self) -> None:
        if not self.is_screened():
            return
        capacity = self.window.get_capacity()
        is_checked = len(self.w) - 1 <= _MAX_CHECKED_FEATURES and self.window.count == capacity
        if self.has_diverged():
            self.handle_change()
        elif is_checked and self.change_detector.schedule_masking_check(capacity):
            self.refit_window()

    def refit_window(self) -> None:
        """Adopt the LTS fit of the window if it is far better than the plane.

        Gradient steps cannot leave a plane through leverage points.
        """
        window, n, capacity = self.window, len(self.w), self.window.get_capacity()
        errors = create_filled(capacity, 0.0)
        for i in range(capacity):
            row = window.rows[window.get_slot(capacity - 1 - i)]
            errors[i] = row[n - 1] - self.predict_complete(row)
        fit, corrections = fit_errors(window, errors, self.noise.min_scale, self.generator)
        innovation_ratio = self.noise_model.compute_innovation_ratio()
        if not is_far_better(fit, errors, innovation_ratio):
            # Outliers that once inflated the scale would mask later ones.
            if (CHANGE_SCALE_RATIO**2 * fit.sd) ** 2 < innovation_ratio**2 * self.noise.variance:
                self.noise.restart(CHANGE_SCALE_RATIO * fit.sd, n)
            return
        level, unit = self.predict_complete(fit.centers[1:]), self.compute_output_unit()
        statistics = self.statistics
        for j in range(n):
            correction = corrections[j + 1] if j < n - 1 else 0.0
            self.w[j] = self.w[j] * unit - correction / self.gains[j]
            statistics.center[j] = fit.centers[j + 1]
            statistics.variance[j] = select_variance(window, fit, j, statistics.variance[j])
        statistics.center[n - 1] = level + corrections[0]
        self.update_gains()
        inlier_count = compute_sum(fit.kept)
        self.restart_adaptation(fit.sd, inlier_count)
        self.step_size = min(self.step_size, 1.0 / inlier_count)
