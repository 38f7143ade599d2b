"""A robust RLS over the terms that a lasso selected, and its rebuild from a window of rows."""

import math

import numpy as np

from streamfit.numerics.buffers import RowBuffer
from streamfit.numerics.vectors import (
    compute_sum,
    copy_into,
    create_filled,
    fill_vector,
)
from streamfit.regression.kernels.candidate_fit import CandidateFit, compute_startup_rows
from streamfit.regression.kernels.change_handling import ChangeAwareState
from streamfit.regression.kernels.refit import adopt_candidate
from streamfit.robust.feature_statistics import FeatureStatistics
from streamfit.robust.learner import RobustLearnerState
from streamfit.robust.noise_model import NoiseModel
from streamfit.robust.weights import compute_robust_weight
from streamfit.runtime.layout import Vector, scratch, stored
from streamfit.sparse.kernels.lts_lasso import Design, LTSLassoState

# New terms that reduce the noise SD by this factor restart its estimate. Tuned on
# benchmarks/accuracy/regression.py.
_NOISE_RESTART_RATIO = 1.5


class SelectedTermsState(RobustLearnerState, schema_name="selected_terms"):
    """Predicts from the `selected` terms of `batch`. A subclass maintains the window."""

    batch: LTSLassoState = stored("batch")
    window: RowBuffer = stored("window")
    # By window slot: whether the row was flagged on arrival.
    was_flagged: Vector = stored("was_flagged")
    statistics: FeatureStatistics = stored("statistics")
    rls: ChangeAwareState = stored("rls")
    # The indices of the terms of `rls`. Only the first `get_selected_count()` are in use.
    selected: Vector = stored(
        "selected", valid=lambda self: range(len(self.batch.coefficients) - 1)
    )
    term_buffer: Vector = scratch()
    rows_since_rebuild: int = stored("rows_since_rebuild")
    is_warm: bool = stored("is_warm")
    # Predictions are clipped to these, because a basis expansion extrapolates arbitrarily.
    min_prediction: float = stored("min_prediction")
    max_prediction: float = stored("max_prediction")

    @property
    def selected_terms(self) -> list[int]:
        return [int(k) for k in self.selected[: self.get_selected_count()]]

    @property
    def plane(self) -> Vector:
        """The plane over all terms, which are the basis functions if there are any."""
        plane = np.zeros(len(self.batch.coefficients) + 1)
        plane[[0, *(k + 1 for k in self.selected_terms), -1]] = self.rls.plane
        return plane

    @property
    def noise_sd(self) -> float:
        return float(self.rls.noise_sd)

    def get_selected_count(self) -> int:
        return int(self.rls.tracker.fit.size - 2)

    def expand_terms(self, row: Vector, terms: Vector) -> Vector:
        """Write the selected terms and then the target into `terms`, and return that slice."""
        n = self.get_selected_count()
        self.batch.evaluate_terms(row, self.selected[:n], terms)
        terms[n] = row[len(row) - 1]
        return terms[: n + 1]

    def get_statistics(self) -> FeatureStatistics:
        return self.statistics

    def get_noise_model(self) -> NoiseModel:
        return self.rls.noise_model

    def get_window(self) -> RowBuffer:
        return self.window

    def build_query_row(self, row: Vector) -> Vector:
        """Return the selected terms and the target of a row, in a new array."""
        return self.expand_terms(row, create_filled(len(self.term_buffer), 0.0))

    def predict_complete(self, row: Vector) -> float:
        prediction = self.rls.predict_complete(self.build_query_row(row))
        return float(min(max(prediction, self.min_prediction), self.max_prediction))

    def assess_complete(self, row: Vector, extra_error_sd: float) -> tuple[float, int]:
        return self.rls.assess_complete(self.build_query_row(row), extra_error_sd)

    def has_noise_decreased(self) -> bool:
        return bool(self.batch.sd < self.rls.noise.compute_adjusted_scale() / _NOISE_RESTART_RATIO)

    def rebuild_rls(self, design: Design, kept: Vector) -> None:
        """Restart `rls` on the selected terms, and train it on the kept rows."""
        rls, tracker, batch = self.rls, self.rls.tracker, self.batch
        size, self.rows_since_rebuild = self.get_selected_count(), 0
        centers, scales = create_filled(size + 2, 0.0), create_filled(size + 2, 1.0)
        for k in range(size + 1):
            j = int(self.selected[k]) + 1 if k < size else len(design.centers) - 1
            centers[k + 1], scales[k + 1] = design.centers[j], design.scales[j]
        fill_vector(tracker.statistics.confirmation_count, 0.0)
        fill_vector(tracker.metric, 0.0)
        tracker.metric[size + 1] = 1.0
        rls.previous_fit.rows_left, rls.window.count = 0, 0
        if not self.is_warm or self.has_noise_decreased():
            rls.restart_noise(batch.sd, max(compute_sum(kept) - size - 1.0, 0.0))
        # The replay starts from the lasso's weights, and with a fixed penalty returns to them.
        self.restore_lasso_weights()
        self.replay_window(design, CandidateFit(kept, batch.sd, centers, scales))
        if not tracker.experts.are_enabled():
            self.restore_lasso_weights()

    def expand_window_row(self, design: Design, i: int) -> Vector:
        """Return the selected terms and the target of window row `i`, counted from the oldest."""
        window, terms, n = self.window, self.term_buffer, self.get_selected_count()
        row = window.rows[window.get_slot(window.count - 1 - i)]
        if not self.batch.basis.get_size():
            return self.expand_terms(row, terms)
        for k in range(n):
            j = int(self.selected[k]) + 1
            terms[k] = design.centers[j] + design.scales[j] * design.batch[j, i]
        terms[n] = row[len(row) - 1]
        return terms[: n + 1]

    def replay_window(self, design: Design, candidate: CandidateFit) -> None:
        """Initialize the tracker by a batch fit of the oldest rows, and update it with the rest."""
        rls, tracker = self.rls, self.rls.tracker
        window, n = self.window, self.window.count
        initial_count = min(n, compute_startup_rows(self.get_selected_count() + 1))
        rho = rls.noise_model.get_autocorrelation() * rls.noise_model.has_forecast
        adjusted_scale = rls.noise.compute_adjusted_scale()
        for i in range(n):
            slot = window.get_slot(n - 1 - i)
            terms, weight = self.expand_window_row(design, i), window.weights[slot]
            if i < initial_count or i >= n - rls.window.get_capacity():
                rls.window.push(terms, weight)
            if i == initial_count - 1:
                initial_fit = CandidateFit(
                    candidate.kept[:initial_count], 0.0, candidate.centers, candidate.scales
                )
                adopt_candidate(tracker, rls.window, initial_fit, rls.ridge)
            elif i >= initial_count and candidate.kept[i]:
                tracker.prepare_row(terms)
                spread = adjusted_scale * math.sqrt(
                    1.0 + tracker.compute_relative_variance(tracker.leverage)
                )
                # Under drift the batch fit has large residuals and misses outliers, so a row
                # that was flagged on arrival is also weighted by the tracker's residual.
                needs_screening = self.was_flagged[slot] and tracker.experts.are_enabled()
                robust_weight = (
                    compute_robust_weight(abs(tracker.fit.compute_residual(terms)) / spread)
                    if needs_screening
                    else 1.0
                )
                if robust_weight > 0.0:
                    tracker.update(terms, weight, robust_weight, spread, rho)

    def restore_lasso_weights(self) -> None:
        """Replace the tracker's least-squares weights with the penalized weights."""
        fit = self.rls.tracker.fit
        coefficients = self.batch.coefficients
        n = self.get_selected_count()
        fit.plane[0], fit.plane[n + 1] = fit.origin[n] - coefficients[0], 1.0
        for k in range(n):
            fit.plane[k + 1] = -coefficients[int(self.selected[k]) + 1]
            fit.plane[0] += fit.plane[k + 1] * fit.origin[k]
        copy_into(fit.factor.rows[n + 1], fit.plane, n + 2)
