"""The refits of one output's recursive estimate.

The recursion alone is linearized at poor early estimates, and cannot revise a decision on an
outlier. So the window is refitted whenever the information has grown by a fixed ratio, when the
errors suggest a change, and before its older half is absorbed into the prior.
"""

import math

from streamfit.identification.kernels.prediction_error.change_test import (
    MIN_STATIONARY_ROWS,
    get_change_threshold,
    has_changed,
    locate_change,
)
from streamfit.identification.kernels.prediction_error.faulty_start import drop_faulty_start
from streamfit.identification.kernels.prediction_error.gauss_newton import (
    Evaluation,
    compute_partial_gram,
    count_learned_rows,
    evaluate_segment,
    get_errors,
    get_tolerance,
)
from streamfit.identification.kernels.prediction_error.initial_state import can_start_at_rest
from streamfit.identification.kernels.prediction_error.input_screen import (
    MAX_VARIATION_SHARE,
    SCREEN_CONTEXT_ROWS,
    classify_suspects,
    compare_hypotheses,
    find_input_suspects,
)
from streamfit.identification.kernels.prediction_error.quadratic import (
    MIN_DAMPING,
    compute_step,
    invert_information,
)
from streamfit.identification.kernels.prediction_error.recursion import RecursiveEstimator
from streamfit.identification.kernels.prediction_error.refit import (
    compute_total_cost,
    fit_segment,
    improve_fit,
    try_start_at_rest,
    widen_noise,
)
from streamfit.identification.kernels.prediction_error.window import (
    SCREEN_BLOCK_ROWS,
    SampleWindow,
    Segment,
    screen_segment,
)
from streamfit.numerics.vectors import compute_sum, copy_into, create_filled, dot
from streamfit.runtime.layout import Matrix
from streamfit.runtime.state import CHANGE

# The constants below are tuned on benchmarks/accuracy/identification.py.

# The first fit needs this many readings more than it has coefficients and initial values.
_MIN_EXCESS_ROWS = 3
# A refit is due when the information has grown by this ratio in each direction, on average.
_REFIT_GROWTH_RATIO = 1.3
# It is also due when the product of F(1) over the inputs has changed by this ratio.
_MAX_DENOMINATOR_RATIO = 1.5
# Refits are at least this share of the segment apart, which bounds their cost for each row.
_MIN_REFIT_SHARE = 1 / 24
# A refit also starts afresh when the information has grown by this ratio since the last such one.
_RESTART_GROWTH_RATIO = 2.0
# Derived: this takes 25 rows with the largest increment, so a shorter burst is never a change.
_CUSUM_THRESHOLD = 175.0
# The next alarm needs this multiple of a CUSUM that was no change.
_ALARM_BACKOFF_RATIO = 1.5
# Each side of a change needs this many rows, and as many for each coefficient as the next says.
_MIN_SEGMENT_ROWS = 24
_MIN_SEGMENT_ROWS_PER_TERM = 4


class OutputEstimator(RecursiveEstimator, schema_name="output_estimator"):
    def get_min_segment_rows(self) -> int:
        term_count = self.predictor.structure.get_constant_index() + 1
        return max(_MIN_SEGMENT_ROWS, _MIN_SEGMENT_ROWS_PER_TERM * term_count)

    def has_grown(self, growth: float, ratio: float) -> bool:
        """Return whether `growth` of the log-determinant is `ratio` in each direction."""
        return growth >= compute_sum(self.predictor.fit.is_selected) * math.log(ratio)

    def have_poles_moved(self) -> bool:
        """Return whether the recursion has left the range in which the gains are linear in F."""
        product = self.predictor.structure.multiply_denominators(self.predictor.fit.coefficients)
        low, high = min(product, self.refit_denominator), max(product, self.refit_denominator)
        return high > _MAX_DENOMINATOR_RATIO * low > 0.0

    def refit_if_due(self, window: SampleWindow) -> int:
        """Run any refit that is due after the newest row. Return CHANGE or 0."""
        structure, is_full = self.predictor.structure, window.count == window.get_capacity()
        self.cusum_rows += 1
        term_count = structure.get_constant_index() + 1.0
        if not self.is_fitted:
            is_due = self.row_count >= term_count + len(structure.sources) + _MIN_EXCESS_ROWS
            return self.refit_segment(window, True, False) if is_due else 0
        is_alarm = (
            self.cusum >= max(_CUSUM_THRESHOLD, _ALARM_BACKOFF_RATIO * self.tested_cusum)
            and self.cusum_rows >= self.get_min_segment_rows()
        )
        is_due = self.rows_since_refit >= _MIN_REFIT_SHARE * self.segment_rows and (
            self.has_grown(self.growth_since_refit, _REFIT_GROWTH_RATIO) or self.have_poles_moved()
        )
        if not (is_due or is_alarm or is_full):
            return 0
        self.tested_cusum /= 1.0 + is_full
        has_grown = self.has_grown(self.growth_since_restart, _RESTART_GROWTH_RATIO)
        return self.refit_segment(window, is_alarm or has_grown, is_alarm)

    def refit_segment(self, window: SampleWindow, is_restarted: bool, is_alarm: bool) -> int:
        """Refit the segment, and test it for a change. Return CHANGE or 0."""
        predictor, stop, flags = self.predictor, window.count, 0
        start = max(stop - max(self.segment_rows, 1), window.max_lag)
        self.workspace.empty_prior.clear()
        if is_restarted:
            segment = screen_segment(window, self.output, start, stop)
            evaluation, gram = self.fit_from_scratch(window, segment)
            inverse = invert_information(predictor, gram, MIN_DAMPING)
            if self.prior.row_count == 0.0 and drop_faulty_start(
                predictor, window, segment, evaluation, inverse
            ):
                segment = screen_segment(window, self.output, start, stop)
                evaluation, gram = self.fit_from_scratch(window, segment)
        else:
            # With a good fit, only the rows that determine the initial state need the screen.
            head = screen_segment(
                window, self.output, start, min(start + 4 * SCREEN_BLOCK_ROWS, stop)
            )
            segment = Segment(self.output, start, stop, head.is_suspect, head.level, 0.0, 0.0)
            first_row = max(stop - self.rows_since_refit - SCREEN_CONTEXT_ROWS, start)
            suspects = find_input_suspects(window, first_row - window.max_lag, stop)
            if len(suspects.decisions):
                classify_suspects(predictor, window, segment, suspects)
            round_count = int(self.has_grown(self.growth_since_refit, _REFIT_GROWTH_RATIO))
            evaluation, gram = improve_fit(predictor, window, segment, self.prior, round_count)
        margin = self.get_min_segment_rows()
        if is_alarm:
            offset, self.tested_cusum = max(stop - start - self.cusum_rows, margin), self.cusum
        else:
            inverse = invert_information(predictor, gram, MIN_DAMPING)
            offset = locate_change(predictor, evaluation, inverse, margin, self.prior.row_count)
        longest = max(offset + self.prior.row_count, stop - start - offset)
        if margin <= offset <= stop - start - margin and longest >= MIN_STATIONARY_ROWS:
            after = screen_segment(window, self.output, start + offset, stop)
            sides = screen_segment(window, self.output, start, start + offset), after
            if has_changed(
                predictor, window, sides, evaluation, self.workspace, self.prior.row_count
            ):
                self.absorb_rows(evaluation, offset)
                segment, flags = after, CHANGE
                evaluation, gram = self.fit_new_segment(window, after)
            else:
                evaluation = evaluate_segment(predictor, window, segment)
        self.finish_refit(window, segment, evaluation, gram)
        return flags

    def fit_from_scratch(self, window: SampleWindow, segment: Segment) -> tuple[Evaluation, Matrix]:
        """Revise every decision on the inputs, and fit without relying on the current fit."""
        predictor, prior, workspace = self.predictor, self.prior, self.workspace
        suspects = find_input_suspects(window, segment.start - window.max_lag, segment.stop)
        has_fit = self.is_fitted
        if suspects.variation_share > MAX_VARIATION_SHARE:
            has_fit |= compare_hypotheses(
                predictor, window, segment, prior, workspace, suspects, has_fit
            )
        if has_fit and len(suspects.decisions):
            classify_suspects(predictor, window, segment, suspects)
        evaluation, gram = fit_segment(
            predictor, window, segment, prior, workspace.warm_fit, has_fit
        )
        self.growth_since_restart = 0.0
        if prior.row_count == 0.0 and can_start_at_rest(predictor, window, segment):
            return try_start_at_rest(predictor, window, segment, workspace, evaluation, gram)
        return evaluation, gram

    def fit_new_segment(self, window: SampleWindow, segment: Segment) -> tuple[Evaluation, Matrix]:
        """Fit the rows after a change, and keep the old dynamics if only the level has changed."""
        predictor, prior, local_fit = self.predictor, self.prior, self.workspace.local_fit
        fit, level_fit = predictor.fit, self.workspace.pooled_fit
        self.cusum, self.tested_cusum, self.segment_rows = 0.0, 0.0, segment.stop - segment.start
        prior.marginalize_term(predictor.structure.get_constant_index())
        widen_noise(fit, segment)
        level_evaluation, level_gram = improve_fit(predictor, window, segment, prior, 0)
        level_fit.copy_from(fit)
        fit.copy_from(local_fit)
        empty_prior, noise_sd = self.workspace.empty_prior, predictor.get_noise_sd()
        evaluation, gram = improve_fit(predictor, window, segment, empty_prior, 0)
        saving = compute_total_cost(
            predictor, level_fit, level_evaluation, window, segment, prior, noise_sd
        )
        saving -= compute_total_cost(
            predictor, fit, evaluation, window, segment, empty_prior, noise_sd
        )
        if saving <= get_change_threshold(predictor):
            fit.copy_from(level_fit)
            return evaluate_segment(predictor, window, segment), level_gram
        prior.clear()
        return evaluation, gram

    def absorb_rows(self, evaluation: Evaluation, row_count: int) -> None:
        """Move the first `row_count` rows of an evaluation at the current fit into the prior."""
        fit = self.predictor.fit
        gram = compute_partial_gram(evaluation, create_filled(len(self.inverse), 1.0), 0, row_count)
        self.prior.add_rows(gram, fit.coefficients, count_learned_rows(evaluation, 0, row_count))
        self.prior.output_sd = fit.output_sd

    def finish_refit(
        self, window: SampleWindow, segment: Segment, evaluation: Evaluation, gram: Matrix
    ) -> None:
        """Hand the result to the recursion, and to the outputs that depend on this one."""
        predictor, errors, n = self.predictor, get_errors(evaluation), len(evaluation.weights)
        self.row_count = self.prior.row_count + count_learned_rows(evaluation, 0, n)
        self.is_fitted, self.rows_since_refit, self.growth_since_refit = True, 0, 0.0
        for i in range(n if self.output_count > 1 else 0):
            is_accepted = evaluation.robust_weights[i] > 0.0
            value = evaluation.predictions[i] + (errors[i] if is_accepted else 0.0)
            variance = (
                0.0 if is_accepted else evaluation.variance_ratios[i] * predictor.fit.noise_sd**2
            )
            window.write_output(self.output, segment.start + i, value, variance)
        leaving_rows = window.max_lag + window.get_discard_count() - segment.start
        if window.count == window.get_capacity() and leaving_rows > 0:
            self.absorb_rows(evaluation, leaving_rows)
        inverse = invert_information(predictor, gram, MIN_DAMPING)
        for t in range(len(inverse)):
            copy_into(self.inverse[t], inverse[t], len(inverse))
        # The recursion assumes a zero gradient, so it needs the step that convergence left out.
        step = compute_step(inverse, gram)
        if dot(step, gram[len(step)], len(step)) <= get_tolerance(predictor, n):
            predictor.apply_step(step, 1.0)
        self.refit_denominator = predictor.structure.multiply_denominators(
            predictor.fit.coefficients
        )
