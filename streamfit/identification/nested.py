"""ARX and NARX on a regressor of the user's choice, and the `Runner` of their state."""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from streamfit.base.conversion import Array
from streamfit.base.features import Features
from streamfit.base.regressor import Regressor
from streamfit.identification import structure
from streamfit.identification.kernels.arx import ARXState
from streamfit.identification.kernels.simulation import get_simulator
from streamfit.identification.runner import Runner
from streamfit.identification.signals import Signals, fill_forward
from streamfit.identification.structure import Lag
from streamfit.identification.terms import Specification, Term, name_terms
from streamfit.runtime.state import MAX_READING


def _create_regressor(
    model: Regressor, signals: Signals, lags: Sequence[Lag], output: Hashable
) -> Regressor:
    """Return a copy of `model` for one output. Each lag gets its signal's noise level."""
    regressor: Any = copy.copy(model)
    noise = getattr(regressor, "noise", None)
    names = *signals.inputs.names, *signals.outputs.names
    if noise is not None and not isinstance(noise, Mapping) and len(noise) == len(names):
        noise = dict(zip(names, noise, strict=True))
    if isinstance(noise, Mapping):
        default_levels = noise.get("u", 1.0), noise.get("y", 1.0)
        levels = {lag.label: noise.get(lag.signal, default_levels[lag.source < 0]) for lag in lags}
        # This copy still names its owner, which refuses an assignment to an option.
        vars(regressor)["noise"] = {**levels, **noise, "y": noise.get(output, default_levels[1])}
    return regressor  # type: ignore[no-any-return]


def _create_regressors(model: Regressor, specification: Specification) -> list[Regressor]:
    """Return a copy of `model` for each output, with the terms as its features."""
    signals, names = specification.signals, list(name_terms(specification).values())
    lags = structure.list_lags(*specification[:4])
    regressors = [
        _create_regressor(model, signals, lags, output) for output in signals.outputs.columns or "y"
    ]
    for regressor in regressors:
        regressor._features = Features(names, names)
    return regressors


def create_state(model: Regressor, specification: Specification) -> ARXState:
    regressors = _create_regressors(model, specification)
    learners = [regressor._create_checked_state(regressor._features) for regressor in regressors]
    products = specification.polynomial.list_products(structure.list_lags(*specification[:4]))
    return ARXState.create(learners, *specification[1:4], products)


class NestedRunner(Runner):
    def __init__(self, state: ARXState, specification: Specification, model: Regressor) -> None:
        self._state, self.specification, self._model = state, specification, model

    def copy_regressors(self) -> list[Regressor]:
        regressors = _create_regressors(self._model, self.specification)
        for regressor, state in zip(regressors, self._state.learners, strict=True):
            regressor._state = copy.deepcopy(state)
        return regressors

    def is_trained(self) -> bool:
        return all(learner.n_seen for learner in self._state.learners)

    def get_weights(self, output: int) -> dict[Term, float]:
        weights = (0.0 - self._state.learners[output].plane[:-1]).tolist()
        return dict(zip([(), *name_terms(self.specification)], weights, strict=True))

    def get_scale(self, output: int) -> float:
        return self.copy_regressors()[output].scale

    def get_output_ranges(self) -> Array:
        statistics = [history.statistics for history in self._state.histories]
        return np.array([(item.low, item.high) for item in statistics]).T

    def _get_recent_history(self) -> tuple[Array, Array]:
        """Return the inputs and the cleaned outputs up to the maximum lag, oldest first."""
        lines = self._state.inputs.lines
        lag_count = lines.get_length()
        inputs = lines.values[:, lines.head : lines.head + lag_count]
        output_lags = np.array(
            [history.get_lags(history.version)[:lag_count] for history in self._state.histories]
        )
        outputs = np.pad(output_lags, ((0, 0), (0, lag_count - output_lags.shape[1])), "edge")
        return inputs.T[::-1], outputs.T[::-1]

    def get_last_samples(self) -> tuple[Array, Array]:
        inputs, outputs = self._get_recent_history()
        return inputs[-1], outputs[-1]

    def _fill_outputs(self, inputs: Array, known: Array) -> Array:
        """Return an output for each input row: that of `known` if present, or a prediction."""
        outputs = np.full((len(inputs), known.shape[1]), math.nan)
        outputs[: len(known)] = known
        limits = np.full(known.shape[1], MAX_READING)
        get_simulator(self._state)(self._state.memory, inputs, outputs, limits)
        return outputs

    def simulate(self, inputs: Array, start: Array, is_steady: bool) -> Array:
        return self._fill_outputs(
            inputs, np.vstack([fill_forward(start, "y_start")[:1], start[1:]])
        )

    def _continue_stream(self, inputs: Array, first_outputs: Array) -> Array:
        past_inputs, past_outputs = self._get_recent_history()
        known = np.vstack([past_outputs, first_outputs])
        return self._fill_outputs(np.vstack([past_inputs, inputs]), known)[len(past_outputs) :]

    def forecast(self, inputs: Array) -> Array:
        return self._continue_stream(inputs, np.empty((0, self.specification.output_count)))

    def compute_forecast_sd(self, inputs: Array) -> Array:
        """Accumulate the squared responses to an innovation of one SD in each output."""
        outputs = self.forecast(inputs)
        impulses = np.diag([self.get_scale(output) for output in range(outputs.shape[1])])
        responses = np.array(
            [self._continue_stream(inputs, outputs[:1] + impulse) - outputs for impulse in impulses]
        )
        return np.asarray(np.sqrt(np.cumsum(np.sum(responses**2, axis=0), axis=0)))

    def predict_record(self, inputs: Array, outputs: Array, horizon: int) -> tuple[Array, Array]:
        cleaned = self.simulate(inputs, outputs, False)
        return self._predict_ahead(inputs, cleaned, 1), self._predict_ahead(
            inputs, cleaned, horizon
        )

    def _predict_ahead(self, inputs: Array, outputs: Array, horizon: int) -> Array:
        """Withhold runs of `horizon` outputs between `na` known ones, at each phase in turn."""
        period, rows = horizon + self.specification.na, np.arange(len(outputs))
        predictions = np.full(outputs.shape, math.nan)
        for phase in range(period):
            positions = (rows - phase) % period
            is_withheld = (positions < horizon) & (rows > 0)
            filled = self._fill_outputs(inputs, np.where(is_withheld[:, None], math.nan, outputs))
            predictions[positions == horizon - 1] = filled[positions == horizon - 1]
        predictions[: self._state.inputs.lines.get_length() + horizon - 1] = math.nan
        return predictions
