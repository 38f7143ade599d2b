"""The `streamfit identify` command."""

import functools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
lazy import pyarrow as pa
lazy from matplotlib.figure import Figure

import streamfit
from streamfit.cli import options, regressors
from streamfit.cli.commands.sampling import SampleClock
from streamfit.cli.errors import InputError
from streamfit.cli.job import Job, build_output_names, interleave_columns
from streamfit.cli.types import Array, Block, BlockResult, ColumnSelection, Roles
lazy from streamfit import plot
lazy from streamfit.cli.pipeline import run_job
lazy from streamfit.cli.trace import Trace
lazy from streamfit.identification.estimator import IDENTIFIED
lazy from streamfit.identification.order_selection import STRUCTURES

_DEFAULT_STRUCTURE = "arx"
# The values of `--model` that are plant models, and not regressors to nest in one.
_POLYNOMIAL_STRUCTURES = ("oe", "armax", "bj")
_ORDER_NAMES = ("na", "nb", "nc", "nd", "nf", "nk")
# The automatic orders use this many first samples, and the validation this many last ones.
_MAX_KEPT_SAMPLES = 30_000
_HELD_OUT_SHARE = 1 / 3
# An input that rises on each of this many rows is probably a time or a row number.
_MIN_RISING_ROWS = 20


class IdentifyJob(Job):
    command = "identify"
    role_names = ("target", "inputs", "time", "by")
    required_roles = ("target",)
    default_role = "inputs"
    implied_options = frozendict(degree=1)

    def __init__(
        self,
        model: Any,
        roles: Roles,
        metadata: dict[str, Any],
        time_format: str | None = None,
        fixed_orders: dict[str, Any] | None = None,
        is_resumable: bool = False,
    ) -> None:
        """`fixed_orders` has the orders that were given, if the others are to be selected."""
        super().__init__(model, roles, metadata)
        if self.is_fleet and (roles.get("time") or fixed_orders is not None):
            raise InputError("--time and --auto-orders cannot be used with --by")
        if time_format:
            metadata["time_format"] = time_format
        self._fixed_orders = None if self.is_fleet or model.n_seen else fixed_orders
        self._is_resumable, self._notes = is_resumable, list[str]()
        self._clock = SampleClock(metadata.setdefault("clock", {})) if roles.get("time") else None
        self._columns = [*roles["inputs"], *roles["target"]]
        self._samples = np.empty((0, len(self._columns)))

    @classmethod
    def requires_default_role(cls, model: Any) -> bool:
        return False

    @classmethod
    def create_model(cls, model: str | None = None, **options: Any) -> Any:
        if model in _POLYNOMIAL_STRUCTURES:
            return regressors.create_regressor(model, **options)
        degree = options.pop("degree", 1)
        orders: dict[str, Any] = {
            name: options.pop(name) for name in ("na", "nb", "nk") if name in options
        }
        for name in options.keys() & _ORDER_NAMES:
            raise InputError(f"--{name} needs a --model that has it: oe, armax or bj")
        if options or model not in (None, _DEFAULT_STRUCTURE):
            name = "rls" if model in (None, _DEFAULT_STRUCTURE) else model
            orders["model"] = regressors.create_regressor(name, **options)
        return streamfit.ARX(**orders) if degree == 1 else streamfit.NARX(**orders, degree=degree)

    def get_signal_names(self) -> list[str]:
        return self.roles["target"]

    def get_column_selection(self) -> ColumnSelection:
        return super().get_column_selection()._replace(time_format=self.metadata.get("time_format"))

    def get_output_names(self) -> list[str]:
        return build_output_names(["prediction", "error", "outlier"], self.get_signal_names())

    def _fill_gaps(self, block: Block, clock: SampleClock | None) -> tuple[Array, Any]:
        """Return the samples with a row of NaN for each missing one, and the block's indices."""
        values = np.column_stack([block.numbers[name] for name in self._columns])
        if clock is None or not block.row_count:
            return values, slice(None)
        rows = np.cumsum(1 + clock.count_missing_samples(block.numbers[self.roles["time"][0]])) - 1
        samples = np.full((rows[-1] + 1, values.shape[1]), np.nan)
        samples[rows] = values
        return samples, rows

    def _split_signals(self, samples: Array) -> list[Any]:
        """Return `u` and `y` as tables, or `None` for no input."""
        columns = dict(zip(self._columns, samples.T, strict=True))
        sides = self.roles["inputs"], self.roles["target"]
        return [
            pa.table({name: columns[name] for name in side}) if side else None for side in sides
        ]

    def run_first_pass(self, blocks: Iterator[Block | None]) -> None:
        if self._fixed_orders is None:
            return
        clock, samples = self._clock and SampleClock({}), self._samples
        for block in filter(None, blocks):
            samples = np.vstack([samples, self._fill_gaps(block, clock)[0]])
            if len(samples) >= _MAX_KEPT_SAMPLES:
                break
        self._select_orders(samples[:_MAX_KEPT_SAMPLES], self._fixed_orders)
        self._fixed_orders = None

    def _select_orders(self, samples: Array, fixed: dict[str, Any]) -> None:
        model, name = self.model, type(self.model).__name__
        structure = {"OE": "oe", "ARMAX": "armax", "BoxJenkins": "bj"}.get(name, _DEFAULT_STRUCTURE)
        u, y = self._split_signals(samples)
        search: dict[str, Any] = {
            "degree": getattr(model, "degree", 1),
            "model": getattr(model, "model", None),
        }
        choices = fixed.get("na", fixed.get("nf")), fixed.get("nb"), fixed.get("nk")
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                orders = streamfit.select_orders(u, y, *choices, structure=structure, **search)
        except (TypeError, ValueError) as error:
            raise InputError(f"--auto-orders: {error}") from None
        self._notes += [str(warning.message) for warning in caught]
        selected = STRUCTURES[structure](*orders)
        values = {name: getattr(selected, name) for name in _ORDER_NAMES if hasattr(model, name)}
        self.model = model.clone(values | fixed)

    def process_block(self, block: Block) -> BlockResult:
        if self._fixed_orders is not None:
            raise InputError("--auto-orders reads the input twice, so it needs a file, not a pipe")
        samples, rows = self._fill_gaps(block, self._clock)
        result = self.call_model(block, *self._split_signals(samples))
        result = type(result)(result._table[:, rows])
        if not self.is_fleet:
            self._samples = np.vstack([self._samples, samples])[-_MAX_KEPT_SAMPLES:]
        return BlockResult(
            block, result, interleave_columns(result.prediction, result.error, result.outlier)
        )

    def _get_status(self, model: Any) -> str:
        return (self._clock and self._clock.find_problem()) or model.status

    def get_failure_reason(self) -> str | None:
        """A run with `--state` does not fail, because later runs can add the missing data."""
        if self.is_fleet or self._is_resumable or not len(self._samples):
            return None
        return None if (status := self._get_status(self.model)) == IDENTIFIED else status

    def _get_interval(self) -> float:
        return (self._clock and self._clock.get_interval()) or 1.0

    def _count_training_samples(self) -> int:
        return round((1.0 - _HELD_OUT_SHARE) * len(self._samples))

    @functools.cached_property
    def _validation(self) -> Any:
        """The validation of a model of the first samples on the others, or why there is none."""
        model, split = self.model.clone(), self._count_training_samples()
        model.learn_many(*self._split_signals(self._samples[:split]))
        try:
            if (status := model.status) != IDENTIFIED:
                return f"none: without the held-out samples, {status}"
            return model.validate(*self._split_signals(self._samples[split:]))
        except ValueError as error:
            return f"none: {error}"

    def _list_notes(self) -> list[str]:
        steps = np.diff(self._samples[:, : len(self.roles["inputs"])], axis=0)
        return self._notes + [
            f"the input {name!r} rises on every row: if it is the time, give it as --time"
            for name, line in zip(self.roles["inputs"], steps.T, strict=True)
            if len(line) >= _MIN_RISING_ROWS and (line > 0.0).all()
        ]

    def _list_fit_notes(self, model: Any) -> list[str]:
        notes, errors = [], model.standard_errors
        errors = errors.values() if len(model.outputs) > 1 else [errors]
        is_default = getattr(model, "model", None) is None
        if is_default and any(math.inf in item.values() for item in errors):
            notes.append(
                "the residuals are not white, so the coefficients may be biased and have no "
                "standard errors: try higher orders, or --model oe or bj"
            )
        inputs = self._samples[self._count_training_samples() :, : len(self.roles["inputs"])]
        if inputs.size and not (np.abs(np.diff(inputs, axis=0)) > 0.0).any():
            notes.append(
                "the held-out inputs are constant, so their fit does not test the dynamics"
            )
        return notes

    def describe_model(self, model: Any) -> dict[str, Any]:
        fields = {name: getattr(model, name) for name in _ORDER_NAMES if hasattr(model, name)}
        if self._clock:
            fields["sampling"] = self._clock.describe_sampling()
        fields |= {"status": self._get_status(model), "notes": self._list_notes()}
        if fields["status"] != IDENTIFIED:
            return fields
        fields["notes"] += self._list_fit_notes(model)
        fields |= {"weights": model.weights, "standard_errors": model.standard_errors}
        fields |= {"intercept": model.intercept, "scale": model.scale}
        if hasattr(model, "poles"):
            letters = [letter for letter in "ABCDF" if f"n{letter.lower()}" in fields]
            fields |= {letter: getattr(model, letter) for letter in letters}
            poles = model.compute_continuous_poles(self._get_interval())
            fields |= {"poles": model.poles, "continuous_poles": poles, "gain": model.gain}
            fields["stable"] = model.is_stable
        if not self.is_fleet:
            result = self._validation
            fields["validation"] = (
                result
                if isinstance(result, str)
                else ({"held_out_samples": len(result.measured)} | result.get_summary())
            )
        return fields

    def draw_figure(self, figure: Figure, trace: Trace) -> None:
        if self.is_fleet or self._get_status(self.model) != IDENTIFIED:
            return super().draw_figure(figure, trace)
        signal_count, dt = (
            min(len(self.get_signal_names()), trace.MAX_SIGNALS),
            self._get_interval(),
        )
        has_validation, is_linear = (
            not isinstance(self._validation, str),
            hasattr(self.model, "poles"),
        )
        heights = [
            2.8 * signal_count,
            *[2.4 + 2.8 * signal_count] * has_validation,
            *[4.0] * is_linear,
        ]
        parts = iter(figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0])
        self.draw_signals(next(parts), trace)
        if has_validation:
            plot.validation(self._validation, dt=dt, figure=next(parts))
        if is_linear:
            response_part, step_part = next(parts).subfigures(1, 2, width_ratios=(2, 1))
            plot.response(self.model, sample_rate=1.0 / dt, figure=response_part)
            plot.step(self.model, dt=dt, ax=step_part.subplots())
        figure.set_size_inches(11, sum(heights))


def _parse_orders(text: str) -> int | list[int]:
    orders = [int(part) for part in text.split(",")]
    return orders if len(orders) > 1 else orders[0]


@click.command()
@options.create_column_option("--target", "The plant's outputs, y.")
@options.create_column_option(
    "--inputs", "Its inputs, u; '' for none.  [default: other numeric columns]"
)
@options.ignore_option
@options.by_option
@options.create_column_option(
    "--time", "Numbers or dates, to fill gaps and check the rate.", multiple_columns=False
)
@click.option("--time-format", metavar="FORMAT", help="Such as %d/%m/%Y.  [default: ISO 8601]")
@click.option(
    "--auto-orders", is_flag=True, help="Select the orders and delays that are not given."
)
@click.option("--na", type=int, help="The number of output lags.  [default: 2]")
@click.option("--nb", type=_parse_orders, metavar="N,N", help="Lags of each input.  [default: 2]")
@click.option("--nk", type=_parse_orders, metavar="N,N", help="Each input's delay.  [default: 1]")
@click.option(
    "--nf", type=_parse_orders, metavar="N,N", help="oe, bj: each input's poles.  [default: 2]"
)
@click.option("--nc", type=int, help="armax, bj: the noise's zeros.  [default: 1]")
@click.option("--nd", type=int, help="bj: the noise's poles.  [default: 1]")
@click.option("--degree", type=int, help="Above 1, a polynomial NARX model.  [default: 1]")
@regressors.create_model_options(IdentifyJob.command, _DEFAULT_STRUCTURE)
@regressors.noise_option
@regressors.lasso_options
@options.shared_options
def identify(time_format: str | None, auto_orders: bool, **parameters: Any) -> None:
    """Identify a plant's dynamics: ARX, NARX, OE, ARMAX or Box-Jenkins.

    Rows must be in time order and uniformly sampled. Adds prediction (one step ahead), error and
    outlier. --model is a structure (arx, oe, armax, bj), or a learner for ARX and NARX.
    """
    given = {name: parameters[name] for name in _ORDER_NAMES if parameters[name] is not None}
    run_job(
        IdentifyJob,
        parameters,
        time_format=time_format,
        fixed_orders=given if auto_orders else None,
        is_resumable=parameters["state"] is not None,
    )
