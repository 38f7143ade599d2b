"""The base class of plant models: learning from signals, and the fitted coefficients."""

import abc
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from streamfit.base.batches import Batch, BatchSignature
from streamfit.base.conversion import UNIT_WEIGHTS, Array, Table, as_weights, is_float_array
from streamfit.base.estimator import Estimator, merge_summaries
from streamfit.base.features import Features
from streamfit.base.learner import MIN_SCHEMA_ROWS
from streamfit.base.locking import lock_free, locked
from streamfit.base.result import Result
from streamfit.identification import structure, terms
from streamfit.identification.kernels.prediction_error.replay import (
    get_replay_function,
    get_screen_function,
)
from streamfit.identification.replay import PredictionErrorRunner
from streamfit.identification.runner import Runner
from streamfit.identification.signals import (
    SignalBatch,
    Signals,
    convert_record,
    convert_signal_sample,
    get_given_order,
    split_signals,
)
from streamfit.identification.structure import PerInput
from streamfit.identification.terms import Specification
from streamfit.runtime.drivers import run_sample
from streamfit.runtime.layout import Indices
from streamfit.runtime.state import PREDICTION, RESULT_COUNT, Outcome

MAX_OUTPUTS = 64
IDENTIFIED = "identified"
_FIRST_COLUMN = np.zeros(1, np.int64)


class PlantEstimator(Estimator[Any], base.Regressor):
    """A model of a plant. Samples must be in time order, at a constant sample rate."""

    batch_signature = BatchSignature("many")
    _compiled_methods = ("step", "predict_row")

    nb: PerInput
    nk: PerInput

    @abc.abstractmethod
    def _specify_orders(self, signals: Signals) -> Specification:
        """Validate the options, and return the orders for these signals."""

    def _get_input_orders(self, name: str, signals: Signals) -> tuple[int, ...]:
        option = getattr(self, name)
        maximum = structure.MAX_DELAY if name == "nk" else structure.MAX_TERMS
        structure.check_orders(option, name, maximum)
        return tuple(structure.expand_orders(option, name, signals.inputs))

    @property
    def _signals(self) -> Signals:
        return split_signals(self._features)

    @property
    def _runner(self) -> Runner:
        return PredictionErrorRunner(self._state, self._specify_orders(self._signals))

    def _create_state(self, features: Features) -> Any:
        signals = split_signals(features)
        if len(signals.outputs) > MAX_OUTPUTS:
            raise ValueError(
                f"y has {len(signals.outputs):,} columns, and the maximum is {MAX_OUTPUTS}"
            )
        specification = self._specify_orders(signals)
        term_count = len(terms.name_terms(specification))
        if features.names and not term_count:
            raise ValueError(f"with these orders, {type(self).__name__} needs an input u")
        if term_count > structure.MAX_TERMS:
            raise ValueError(
                f"the orders make {term_count:,} terms, and the maximum is {structure.MAX_TERMS:,}"
            )
        return self._create_specified_state(specification)

    def _create_specified_state(self, specification: Specification) -> Any:
        return terms.create_state(specification)

    def _compile(self) -> None:
        super()._compile()
        get_screen_function()
        self._compile_runner()

    def _compile_runner(self) -> None:
        get_replay_function()

    def _add_features(self, features: Features) -> None:
        state = self._create_checked_state(features)
        if self.n_seen:
            self._copy_learned_state(state, split_signals(features))
        self._features, self._state = features, state

    def _copy_learned_state(self, state: Any, signals: Signals) -> None:
        specifications = self._specify_orders(signals), self._specify_orders(self._signals)
        terms.copy_into_wider_state(state, self._state, *specifications)

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        return SignalBatch(X, y, w)

    def get_summary(self) -> dict[str, float]:
        runner, summaries = self._runner, {}
        for output, name in enumerate(self._signals.outputs.columns):
            weights, intercept = self._get_named_weights(runner, output)
            summaries[name] = {"scale": runner.get_scale(output), "intercept": intercept}
            summaries[name] |= {f"weight_{term}": value for term, value in weights.items()}
        return merge_summaries(summaries)

    def _learn_tables(self, u: Table, y: Table, w: Any) -> Array:
        weights = UNIT_WEIGHTS if w is None else as_weights(w, len(y.values))
        if not len(y.values):
            return np.empty((RESULT_COUNT, 0, y.values.shape[1]))
        if u.names is not None:
            self._require_dense_inputs(u.names)
        signals = self._signals.add_signals(u, y)
        inputs, outputs = signals.arrange_inputs(u), signals.arrange_outputs(y)
        if signals != self._signals:
            self._add_features(signals.to_features())
        table = self._run_block("step", inputs, np.arange(inputs.shape[1]), outputs, weights)
        return table if len(signals.outputs) == 1 else self._restore_output_order(table)

    def _list_absent_dense_inputs(self, given_names: Any) -> list[Hashable]:
        """Return the inputs that are not given, and for which 0 is no plausible value."""
        names = enumerate(self._signals.inputs.columns if self.n_seen >= MIN_SCHEMA_ROWS else ())
        given = set(given_names)
        return [n for j, n in names if n not in given and self._runner.is_dense_input(j)]

    def _require_dense_inputs(self, given_names: Any) -> None:
        if names := self._list_absent_dense_inputs(given_names):
            raise ValueError(f"u lacks the input {names[0]!r}: give NaN for missing readings")

    def _check_sources(self, sources: Indices, is_learning_subset: bool = False) -> None:
        pairs = zip(self._signals.inputs.columns, sources.tolist(), strict=False)
        self._require_dense_inputs([name for name, source in pairs if source >= 0])

    def _convert_input_sample(self, x: Any, input_count: int) -> Table:
        """Convert one sample. A dense input that a dict lacks is a missing reading."""
        if isinstance(x, Mapping):
            x = {**x, **dict.fromkeys(self._list_absent_dense_inputs(x), math.nan)}
        return convert_signal_sample(x, "u", input_count)

    def _restore_output_order(self, values: Array) -> Array:
        return values[..., get_given_order(self._signals.outputs) or [0]]

    def _format_outputs(self, values: Array) -> Array:
        """Convert samples from the state's order to the user's, as a vector for one output."""
        return values[:, 0] if values.shape[1] == 1 else self._restore_output_order(values)

    def _label_by_output(self, values: Sequence[Any]) -> Any:
        """Return the only value, or a dict by output name."""
        outputs = self._signals.outputs
        if len(values) == 1:
            return values[0]
        return dict(zip(outputs.names, (values[i] for i in get_given_order(outputs)), strict=True))

    def process(self, u: Any, y: Any, w: Any = None) -> Result:
        """Predict each sample one step ahead and then learn it.

        `u` and `y` are vectors, or arrays or frames with a column for each signal. `u` is `None`
        if there is no input. `w` has the sample weights.
        """
        # Converting two vectors costs more than learning a few rows.
        are_arrays = is_float_array(u) and is_float_array(y)
        if w is None and are_arrays and u.ndim == 1 and u.shape == y.shape:
            inputs, outputs = split_signals(self._features)
            if len(inputs.columns) == len(outputs.columns) == 1:
                return Result(self._run_block("step", u[:, None], _FIRST_COLUMN, y[:, None]))
        return Result(self._learn_tables(*convert_record(u, y), w))

    def learn_many(self, u: Any, y: Any, w: Any = None) -> None:
        """Learn samples, in order."""
        self.process(u, y, w)

    @lock_free
    def learn_one(self, x: Any, y: Any, w: float | None = None) -> None:
        """Learn the inputs `x` and outputs `y` of one instant: numbers, sequences or dicts."""
        if isinstance(y, float) and w is None and self._run_fast_path("step", x, y):
            return
        self._learn_converted(x, y, w)

    @locked
    def _learn_converted(self, x: Any, y: Any, w: float | None) -> None:
        inputs, outputs = self._signals
        input_count = len(inputs) if outputs.names else int(self.nb != 0)
        self._learn_tables(
            self._convert_input_sample(x, input_count),
            convert_signal_sample(y, "y", len(outputs) or 1),
            w,
        )

    @lock_free
    def predict_one(self, x: Any = None) -> Any:
        """Predict the next output, or a dict of them. Its inputs `x` matter only if `nk` is 0."""
        if outcome := self._run_fast_path("predict_row", x, 0.0):
            return outcome[PREDICTION]
        return self._predict_converted(x)

    @locked
    def _predict_converted(self, x: Any) -> Any:
        signals = self._signals
        u = self._convert_input_sample(x, len(signals.inputs))
        if not self.n_seen:
            return 0.0
        inputs, unused_targets = signals.arrange_inputs(u), np.empty((1, len(signals.outputs)))
        table = self._run_block("predict_row", inputs, np.arange(inputs.shape[1]), unused_targets)
        return self._label_by_output(table[PREDICTION, 0].tolist())

    def _run_fast_path(self, method: str, x: Any, y: float) -> Outcome | None:
        """Run one sample with one output and float inputs, or return `None` for any other."""
        state = self._state
        inputs, outputs = split_signals(self._features)
        names = inputs.columns
        if len(outputs.columns) != 1:
            return None
        if x is None or (isinstance(x, float) and len(names) == 1):
            x = dict.fromkeys(names, math.nan if x is None else x)
        is_complete = type(x) is dict and len(x) == len(names)
        return run_sample(state, method, x, names, y) if is_complete else None

    def _is_trained(self) -> bool:
        return self._runner.is_trained()

    def _require_training(self) -> None:
        if not self._is_trained():
            raise ValueError(
                f"this {type(self).__name__} has learned nothing yet: it has seen {self.n_seen} "
                "samples, which is too few for its lags and coefficients"
            )

    def _get_named_weights(self, runner: Runner, output: int) -> tuple[dict[Any, float], float]:
        """Return an output's weights by name, and its intercept."""
        weights = runner.get_weights(output)
        names = terms.name_terms(runner.specification)
        return {name: weights[term] for term, name in names.items()}, weights[()]

    def _list_named_weights(self) -> list[tuple[dict[Any, float], float]]:
        runner = self._runner
        return [
            self._get_named_weights(runner, i) for i in range(runner.specification.output_count)
        ]

    @property
    def inputs(self) -> tuple[Hashable, ...]:
        """The names of the inputs. An array's columns are `u`, or `u1`, `u2` and so on."""
        return self._signals.inputs.names

    @property
    def outputs(self) -> tuple[Hashable, ...]:
        return self._signals.outputs.names

    @property
    def weights(self) -> Any:
        """The coefficient of each term, by a name such as `y[k-1]`.

        This and the next four are dicts by output if there are several.
        """
        return self._label_by_output([weights for weights, _ in self._list_named_weights()])

    @property
    def selected(self) -> Any:
        """The weights that are not zero: the terms that `NARX` or `LTSLasso` has selected."""
        return self._label_by_output(
            [
                {name: weight for name, weight in weights.items() if weight}
                for weights, _ in self._list_named_weights()
            ]
        )

    @property
    def intercept(self) -> Any:
        return self._label_by_output([intercept for _, intercept in self._list_named_weights()])

    @property
    def scale(self) -> Any:
        """The standard deviation of the inliers' one-step errors."""
        runner = self._runner
        output_count = runner.specification.output_count
        return self._label_by_output([runner.get_scale(i) for i in range(output_count)])

    @property
    def standard_errors(self) -> Any:
        """The standard error of each weight.

        All are infinite if `status` names a problem, with a `model` option, and if the model has
        output lags and residuals that are not white, because its weights are then biased.
        """
        runner, results = self._runner, []
        names = terms.name_terms(runner.specification)
        for output in range(runner.specification.output_count):
            covariance = runner.compute_covariance(output) if runner.is_trained() else None
            errors = {}
            if covariance is not None:
                sds = np.sqrt(np.abs(np.diag(covariance))).tolist()
                errors = dict(zip(terms.list_terms(runner.specification, output), sds, strict=True))
            results.append({name: errors.get(term, math.inf) for term, name in names.items()})
        return self._label_by_output(results)

    @property
    def status(self) -> str:
        """The text "identified", or the reason why the data do not determine the model."""
        runner = self._runner
        if not runner.is_trained():
            return f"too few samples: {self.n_seen - self.n_skipped} complete ones give no fit"
        return runner.find_problem() or IDENTIFIED
