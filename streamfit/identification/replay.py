"""The `Runner` of a prediction-error state."""

import math

import numpy as np

from streamfit.base.conversion import Array
from streamfit.identification import uncertainty
from streamfit.identification.kernels.prediction_error.initial_state import (
    restart_predictor,
    set_steady_state,
    start_segment,
)
from streamfit.identification.kernels.prediction_error.replay import (
    ACCEPT,
    GRADIENT,
    PREDICTION,
    TEST,
    VARIANCE,
    WEIGHT,
    find_suspects,
    get_replay_function,
)
from streamfit.identification.kernels.prediction_error.state import PredictionErrorState
from streamfit.identification.kernels.prediction_error.window import SampleWindow, Segment
from streamfit.identification.runner import Runner
from streamfit.identification.signals import fill_forward
from streamfit.identification.terms import (
    Specification,
    Term,
    compute_uncentering_matrix,
    compute_weights,
    list_terms,
)

# The observed range of an output is taken as this many standard deviations on each side.
_RANGE_SD = 3.0
# The initial level is the median of this many readings, which withstands two spikes.
_LEVEL_SAMPLES = 5
# A prediction whose variance exceeds the noise's by this ratio depends on the initial state.
_MAX_STARTUP_VARIANCE_RATIO = 2.0
# A start at rest is kept if its median error is within this many SDs of the noise. Tuned on
# benchmarks/accuracy/identification.py.
_MAX_REST_ERROR_SD = 2.0
# A rule of thumb for least squares.
_MIN_SAMPLES_PER_TERM = 10


class PredictionErrorRunner(Runner):
    def __init__(self, state: PredictionErrorState, specification: Specification) -> None:
        self._state, self.specification = state, specification
        self._estimators = state.estimators

    def is_trained(self) -> bool:
        return all(estimator.is_fitted for estimator in self._estimators)

    def get_weights(self, output: int) -> dict[Term, float]:
        return compute_weights(self.specification, output, self._estimators[output].predictor.fit)

    def get_scale(self, output: int) -> float:
        estimator = self._estimators[output]
        return float(estimator.predictor.fit.noise_sd) if estimator.is_fitted else math.inf

    def get_output_ranges(self) -> Array:
        predictors = [estimator.predictor for estimator in self._estimators]
        centers, sds, last = np.array(
            [(p.fit.output_origin, p.fit.output_sd, p.accepted_reading) for p in predictors]
        ).T
        low, high = centers - _RANGE_SD * sds, centers + _RANGE_SD * sds
        return np.array([np.minimum(low, last), np.maximum(high, last)])

    def get_last_samples(self) -> tuple[Array, Array]:
        window = self._state.window
        inputs = window.values[: window.get_input_count(), max(window.count - 1, 0)]
        return inputs, np.array([e.predictor.accepted_reading for e in self._estimators])

    def _load_record(
        self, history: Array, inputs: Array, outputs: Array, treatments: Array | float
    ) -> PredictionErrorState:
        """Return a copy of the state whose window has the lags in `history`, then a record."""
        input_count, (signal_count, max_lag) = inputs.shape[1], history.shape
        window = SampleWindow.create(
            input_count, signal_count, len(self._estimators), max_lag, len(inputs)
        )
        window.values[:, :max_lag], window.values[:input_count, max_lag:] = history, inputs.T
        window.readings[:] = math.nan
        window.readings[:, max_lag : max_lag + len(outputs)] = outputs.T
        window.weights[:, max_lag : max_lag + len(outputs)] = np.transpose(treatments)
        return self._state.replace(window=window)

    def _start_record(
        self, inputs: Array, outputs: Array, treatments: Array | float, levels: Array
    ) -> PredictionErrorState:
        """Return a loaded state, with each signal constant before the record."""
        window = self._state.window
        first_row = np.append(inputs[0], levels)[: len(window.values)]
        history = np.tile(first_row[:, None], window.max_lag)
        state = self._load_record(history, inputs, outputs, treatments)
        for estimator, level in zip(state.estimators, levels, strict=True):
            restart_predictor(estimator.predictor, state.window, window.max_lag, level)
        return state

    def _replay_rows(
        self, state: PredictionErrorState, filtered_rows: int, horizon: int = 0, term_count: int = 0
    ) -> tuple[Array, Array]:
        """Return the results of the filtered rows, and the outputs of `replay_window`."""
        start, output_count = state.window.max_lag, len(self._estimators)
        results = np.zeros((GRADIENT + term_count, start + filtered_rows, output_count))
        outputs = np.full((state.window.get_capacity(), output_count), math.nan)
        get_replay_function()(state.memory, start, start + filtered_rows, horizon, results, outputs)
        return results[:, start:], outputs[start:]

    def simulate(self, inputs: Array, start: Array, is_steady: bool) -> Array:
        filled = fill_forward(start, "y_start")
        is_exact = is_steady or self._estimators[0].predictor.structure.is_regression()
        if is_exact:
            state = self._start_record(inputs, start, ACCEPT, filled[0])
            for estimator, level in zip(state.estimators, filled[0], strict=True):
                set_steady_state(
                    estimator.predictor, state.window, state.window.max_lag, level, math.inf
                )
                estimator.predictor.covariance[:] = 0.0
        else:
            treatments = np.where(find_suspects(start), 0.0, TEST)
            state = self._start_record(inputs, start, treatments, _get_initial_levels(filled))
            state = self._try_start_at_rest(state, start) or state
        results, outputs = self._replay_rows(state, len(start))
        outputs[: len(start)] = np.where(start == filled, start, results[PREDICTION])
        return outputs

    def _try_start_at_rest(
        self, state: PredictionErrorState, start: Array
    ) -> PredictionErrorState | None:
        """Return a copy at rest, if the fit began so and that also explains the outputs `start`.

        A free initial state would absorb errors of the model, here as in the fit.
        """
        if not all(estimator.predictor.fit.starts_at_rest for estimator in self._estimators):
            return None
        state = state.replace()
        first_row = state.window.max_lag
        for output, estimator in enumerate(state.estimators):
            level = estimator.predictor.accepted_reading
            segment = Segment(output, first_row, first_row, np.empty(0), level, level, 0.0)
            start_segment(estimator.predictor, state.window, segment)
        errors = np.abs(start - self._replay_rows(state.replace(), len(start))[0][PREDICTION])
        scales = np.array([self.get_scale(output) for output in range(start.shape[1])])
        is_explained = (np.nanmedian(errors, axis=0) <= _MAX_REST_ERROR_SD * scales).all()
        return state if is_explained else None

    def _continue_stream(self, inputs: Array) -> PredictionErrorState:
        window = self._state.window
        rows = np.maximum(np.arange(window.count - window.max_lag, window.count), 0)
        return self._load_record(
            window.values[:, rows], inputs, np.empty((0, len(self._estimators))), 0.0
        )

    def forecast(self, inputs: Array) -> Array:
        return self._replay_rows(self._continue_stream(inputs), 0)[1]

    def compute_forecast_sd(self, inputs: Array) -> Array:
        term_count = len(self._estimators[0].inverse)
        results = self._replay_rows(self._continue_stream(inputs), len(inputs), 0, term_count)[0]
        for output, estimator in enumerate(self._estimators):
            gradients, fit = results[GRADIENT:, :, output], estimator.predictor.fit
            leverages = np.sum(gradients * (estimator.inverse @ gradients), axis=0)
            results[VARIANCE, :, output] += fit.mean_weight * fit.noise_sd**2 * leverages
        return np.asarray(np.sqrt(results[VARIANCE]))

    def predict_record(self, inputs: Array, outputs: Array, horizon: int) -> tuple[Array, Array]:
        levels = _get_initial_levels(fill_forward(outputs, "y"))
        state = self._start_record(inputs, outputs, ACCEPT, levels)
        results, k_step = self._replay_rows(state, len(inputs), horizon)
        one_step, startup_rows = results[PREDICTION], self._count_startup_rows(results)
        one_step[:startup_rows] = k_step[: startup_rows + horizon - 1] = math.nan
        return one_step, k_step

    def _count_startup_rows(self, results: Array) -> int:
        """Count the rows until the lags are known, and the variance is near its usual value."""
        variances = np.where(results[WEIGHT] > 0.0, results[VARIANCE], math.nan)
        is_settled = variances <= _MAX_STARTUP_VARIANCE_RATIO * np.nanmedian(variances, axis=0)
        state_size = len(self._estimators[0].predictor.structure.sources)
        return max(int(is_settled.argmax(axis=0).max()), self._state.window.max_lag, state_size)

    def _evaluate_window(self, output: int) -> uncertainty.Evaluation:
        """Run the current fit over the rows that it was last refitted on."""
        window, estimator = self._state.window, self._estimators[output]
        start = max(window.count - estimator.segment_rows, window.max_lag)
        term_count, rows = len(estimator.inverse), slice(start, window.count)
        readings = window.readings[:, rows].T
        inputs = window.values[: window.get_input_count(), rows].T
        history = window.values[:, start - window.max_lag : start]
        state = self._load_record(history, inputs, readings, TEST)
        state.window.variances[:] = window.variances[:, start - window.max_lag : window.count]
        for copy, line in zip(state.estimators, readings.T, strict=True):
            first = line[np.isfinite(line)][:_LEVEL_SAMPLES]
            level = np.median(first) if len(first) else copy.predictor.accepted_reading
            restart_predictor(copy.predictor, state.window, window.max_lag, level)
        results = self._replay_rows(state, len(readings), 0, term_count)[0][:, :, output]
        predictor = estimator.predictor
        weights = results[WEIGHT] * window.weights[output, rows] / predictor.fit.mean_weight
        with np.errstate(all="ignore"):
            roots = np.sqrt(weights / results[VARIANCE]) * predictor.get_noise_sd()
            batch = np.vstack([results[GRADIENT:], readings[:, output] - results[PREDICTION]])
            batch = np.where(weights > 0.0, roots * batch, 0.0)
        is_used = predictor.fit.is_selected > 0.0
        prior = estimator.prior.gram[:-1, :-1] / predictor.fit.mean_weight
        return uncertainty.Evaluation(
            batch[:-1] * is_used[:, None],
            np.where(weights > 0.0, batch[-1], math.nan),
            prior * np.outer(is_used, is_used),
            predictor.fit.noise_sd,
            predictor.get_noise_sd(),
        )

    def compute_covariance(self, output: int) -> Array | None:
        specification, evaluation = self.specification, self._evaluate_window(output)
        if not np.isfinite(evaluation.residuals).any() or self._find_output_problem(
            output, evaluation
        ):
            return None
        if specification.na and not evaluation.has_white_residuals():
            # Output lags then correlate with the error, and the bias can exceed any variance.
            return None
        covariance = evaluation.compute_covariance()
        if specification.polynomial.degree == 1:
            return covariance
        matrix = compute_uncentering_matrix(
            specification, output, self._estimators[output].predictor.fit
        )
        return matrix @ covariance @ matrix.T

    def is_dense_input(self, index: int) -> bool:
        values = self._state.window.values[index, : self._state.window.count]
        return bool(len(values) and values.all() and np.ptp(values))

    def list_constant_inputs(self) -> list[int]:
        estimator, terms = self._estimators[0], list_terms(self.specification, 0)
        excited = {
            term[0].source
            for term, variance in zip(terms, np.diag(estimator.inverse), strict=True)
            if len(term) == 1 and term[0].polynomial == "B" and variance
        }
        return [j for j, count in enumerate(self.specification.nb) if count and j not in excited]

    def _has_proportional_inputs(self) -> bool:
        window = self._state.window
        inputs = window.values[: window.get_input_count(), : window.count]
        inputs = inputs[(np.ptp(inputs, axis=1) > 0.0) & (np.array(self.specification.nb) > 0)]
        # The same signal with different delays can be identifiable, and then has other lags.
        if len(inputs) < 2 or len(set(self.specification.nk)) > 1:
            return False
        return bool(np.linalg.eigvalsh(np.corrcoef(inputs))[0] < uncertainty.MIN_EIGENVALUE)

    def find_problem(self) -> str | None:
        problems = (
            self._find_output_problem(output, self._evaluate_window(output))
            for output in range(len(self._estimators))
        )
        return next(filter(None, problems), None)

    def _find_output_problem(self, output: int, evaluation: uncertainty.Evaluation) -> str | None:
        estimator, signals = self._estimators[output], self.specification.signals
        name, fit = signals.outputs.columns[output], estimator.predictor.fit
        if constant_inputs := self.list_constant_inputs():
            return f"the input {signals.inputs.columns[constant_inputs[0]]!r} is constant"
        if fit.output_sd == 0.0:
            return f"the output {name!r} is constant"
        term_count = int(fit.is_selected.sum())
        min_row_count = _MIN_SAMPLES_PER_TERM * (
            estimator.predictor.structure.get_constant_index() + 1
        )
        if estimator.row_count < min_row_count:
            return (
                f"too few samples: {estimator.row_count:.0f} were learned, "
                f"and {term_count} coefficients need {min_row_count}"
            )
        terms = list_terms(self.specification, output)
        numerator = [i for i, term in enumerate(terms) if any(v.polynomial == "B" for v in term)]
        if numerator and not evaluation.is_significant(numerator, fit.coefficients):
            return (
                f"not identifiable: the output {name!r} has no significant response to the inputs"
            )
        if evaluation.is_singular() or self._has_proportional_inputs():
            return (
                "not identifiable: other coefficients fit equally well. The orders are too high "
                "for these inputs, or two inputs are proportional"
            )
        return None


def _get_initial_levels(outputs: Array) -> Array:
    return np.asarray(np.median(outputs[:_LEVEL_SAMPLES], axis=0))
