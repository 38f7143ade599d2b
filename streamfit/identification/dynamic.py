"""Simulation, forecasts and validation, which every plant model has."""

import math
import numbers
import warnings
from typing import Any, Literal, overload

import numpy as np

from streamfit.base.conversion import Array, Table, as_array
from streamfit.identification import simulation, validation
from streamfit.identification.estimator import PlantEstimator
from streamfit.identification.signals import (
    convert_block,
    convert_record,
    fill_forward,
    get_given_order,
)
from streamfit.identification.simulation import DivergenceError
from streamfit.identification.uncertainty import CORRELATION_LAG_COUNT, Band, create_band
from streamfit.identification.validation import Validation
from streamfit.validation import check_integer
lazy from streamfit.identification.forecaster import Forecaster

MAX_HORIZON = 100_000_000
# A validation's free run starts from this many outputs, as in published benchmarks, or from this
# share of a short record.
_INITIAL_SAMPLES = 50
_MAX_INITIAL_SHARE = 0.2
# A validation needs this many samples for each lag of its correlations, and for each step ahead.
_MIN_SAMPLES_PER_LAG = 4


class DynamicModel(PlantEstimator):
    """A plant model that can be run."""

    def simulate(self, u: Any, y_start: Any = None) -> Array:
        """Simulate a free run over `u`, and return `len(u)` outputs that begin with `y_start`.

        The initial state is estimated from all of `y_start`. Without it the plant starts in the
        steady state for `u[0]`. Without an input, `u` is the number of samples. A missing input
        keeps its last value, and the model fills a gap in `y_start`. Raises `DivergenceError` if
        the outputs diverge.
        """
        self._require_training()
        inputs = self._convert_simulation_inputs(u)
        start = self._signals.arrange_outputs(self._convert_initial_outputs(y_start))
        if len(start) > len(inputs):
            raise ValueError(f"y_start has {len(start)} samples, but u has only {len(inputs)}")
        if not len(inputs):
            return self._format_outputs(start)
        outputs, sample = self._simulate_free_run(inputs, start)
        if sample is not None:
            raise DivergenceError(sample, self._format_outputs(outputs[:sample]))
        return self._format_outputs(outputs)

    def _simulate_free_run(self, inputs: Array, start: Array) -> tuple[Array, int | None]:
        """Return the outputs, and the index at which they diverged or `None`."""
        runner, is_steady = self._runner, not len(start)
        if is_steady:
            start = self._compute_steady_state(inputs[0])[None]
        outputs = runner.simulate(inputs, start, is_steady)
        is_stable = self._is_known_stable()
        return outputs, simulation.find_divergence(runner, outputs, len(start), is_stable)

    @overload
    def forecast(
        self, horizon: int, u: Any = ..., with_interval: Literal[False] = ...
    ) -> Array: ...
    @overload
    def forecast(
        self, horizon: int, u: Any = ..., *, with_interval: Literal[True], level: float = ...
    ) -> Band: ...
    def forecast(
        self, horizon: int, u: Any = None, with_interval: bool = False, level: float = 0.95
    ) -> Array | Band:
        """Return the next `horizon` outputs, for the inputs `u` at those samples.

        Without `u` the inputs keep their last values. `with_interval` returns a `Band` that covers
        the share `level` of the readings. So that it does not stop a live stream, a forecast that
        diverges emits a `RuntimeWarning` and is clipped near the observed range.
        """
        horizon, runner = check_integer("horizon", horizon, 0, MAX_HORIZON), self._runner
        last_inputs, last_outputs = runner.get_last_samples()
        outputs = np.tile(last_outputs, (horizon, 1))
        sds = np.full(outputs.shape, math.inf)
        if runner.is_trained():
            inputs = np.tile(last_inputs, (horizon, 1)) if u is None else self._convert_inputs(u)
            if len(inputs) != horizon:
                raise ValueError(f"u has {len(inputs)} samples for a horizon of {horizon}")
            inputs = fill_forward(np.vstack([last_inputs, inputs]), "u")[1:]
            outputs = runner.forecast(inputs)
            sample = simulation.find_divergence(runner, outputs, 0, False)
            if sample is not None and not self._is_known_stable():
                message = f"the forecast diverged at step {sample + 1}, and was clipped"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                outputs = simulation.clip_outputs(runner, outputs, sample)
            elif with_interval and horizon:
                sds = runner.compute_forecast_sd(inputs)
        outputs, sds = self._format_outputs(outputs), self._format_outputs(sds)
        return create_band(outputs, sds, level) if with_interval else outputs

    def validate(self, u: Any, y: Any, horizon: int = 10) -> Validation:
        """Test the model on a record, which it should not have learned. The model does not change.

        The free run starts from the first 50 outputs, or from a fifth of a shorter record than
        250. `k_step_fit` is that of predictions `horizon` steps ahead. Spikes are excluded, and
        one in an input is held if the output does not respond to it.
        """
        self._require_training()
        horizon, runner = check_integer("horizon", horizon, 1, MAX_HORIZON), self._runner
        measured = self._signals.arrange_outputs(convert_record(u, y)[1])
        inputs = fill_forward(self._convert_inputs(u, len(measured)), "u")
        if len(measured) < _MIN_SAMPLES_PER_LAG * horizon:
            raise ValueError(
                f"too few samples: horizon={horizon} needs {_MIN_SAMPLES_PER_LAG * horizon}, "
                f"but y has {len(measured)}"
            )
        inputs = validation.mask_input_spikes(runner, inputs, measured)
        outputs = validation.mask_spikes(runner, inputs, measured)
        one_step, k_step = runner.predict_record(inputs, outputs, horizon)
        first_row = int(np.isfinite(outputs).argmax(axis=0).max())
        given = first_row + min(_INITIAL_SAMPLES, math.ceil(_MAX_INITIAL_SHARE * len(outputs)))
        simulated, sample = self._simulate_free_run(inputs, outputs[:given])
        simulated[len(outputs) if sample is None else sample :] = math.inf
        max_lag = max(min(CORRELATION_LAG_COUNT, len(outputs) // _MIN_SAMPLES_PER_LAG), 1)
        ordered_inputs = inputs[:, get_given_order(self._signals.inputs)]
        analyses = [
            validation.analyze_residuals(line, ordered_inputs, max_lag)
            for line in (outputs - one_step).T
        ]
        fields = {name: np.stack([item[name] for item in analyses], -1) for name in analyses[0]}
        fields |= {
            "fit": validation.compute_fit(outputs[given:], simulated[given:]),
            "one_step_fit": validation.compute_fit(outputs, one_step),
            "k_step_fit": validation.compute_fit(outputs, k_step),
            "measured": measured,
            "simulated": simulated,
            "outlier": np.isnan(outputs) & np.isfinite(measured),
            "residuals": outputs - one_step,
        }
        return Validation(
            inputs=self.inputs,
            outputs=self.outputs,
            horizon=horizon,
            lags=np.arange(-max_lag, max_lag + 1),
            **{name: self._select_outputs(values) for name, values in fields.items()},
        )

    def _select_outputs(self, values: Array) -> Any:
        """Order the last axis as the outputs were given, or drop it for a single output."""
        if values.shape[-1] > 1:
            return self._restore_output_order(values)
        return values.item() if values.ndim == 1 else values[..., 0]

    def as_forecaster(self) -> Forecaster:
        """Return a river `Forecaster` that wraps this model, without copying it."""
        return Forecaster(self)

    def _convert_inputs(self, u: Any, row_count: int = 0) -> Array:
        signals, table = self._signals, convert_block(u, "u", row_count)
        for name in signals.inputs.names:
            if table.names is not None and name not in table.names:
                raise ValueError(f"u lacks the input {name!r}")
        return signals.arrange_inputs(table)

    def _convert_simulation_inputs(self, u: Any) -> Array:
        if not self._signals.inputs.names and (u is None or isinstance(u, numbers.Number)):
            return np.empty((check_integer("u, the number of samples,", u, 0, MAX_HORIZON), 0))
        return fill_forward(self._convert_inputs(u), "u")

    def _convert_initial_outputs(self, y_start: Any) -> Table:
        output_count = len(self._signals.outputs)
        if y_start is None or isinstance(y_start, numbers.Number):
            values = [] if y_start is None else [y_start] * output_count
            return Table(as_array(values, "y_start").reshape(-1, output_count), None, None)
        return convert_block(y_start, "y_start")

    def _compute_steady_state(self, u: Array) -> Array:
        return simulation.simulate_steady_state(self._runner, u)

    def _is_known_stable(self) -> bool:
        return False
