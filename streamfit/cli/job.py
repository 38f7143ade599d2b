"""The interface that a command implements for `pipeline.run_job`."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray
lazy from matplotlib.figure import Figure, FigureBase

from streamfit.cli.types import Block, BlockResult, ColumnSelection, Roles
lazy from streamfit import plot
lazy from streamfit.cli.trace import Trace


class Job(abc.ABC):
    """A model, or a fleet of models, and the columns that it processes.

    The classes that a job can resume are those that list its `command` in `streamfit.registry`.
    """

    command: ClassVar[str]
    # The options that select columns.
    role_names: ClassVar[tuple[str, ...]]
    required_roles: ClassVar[tuple[str, ...]] = ()
    # The role that receives the remaining numeric columns if its option is omitted.
    default_role: ClassVar[str]
    # Whether a numeric column with a name such as "time" can have the default role.
    allows_time_in_default_role: ClassVar[bool] = False
    # The default of `--model`, if the command has that option.
    default_regressor: ClassVar[str | None] = None
    # The value that an option has for a saved model whose class lacks that parameter.
    implied_options: ClassVar[Mapping[str, Any]] = frozendict()
    has_prediction_error: ClassVar[bool] = True
    # Whether a repeated run must process its input from the first row, as for a list of events.
    needs_all_rows: ClassVar[bool] = False

    def __init__(self, model: Any, roles: Roles, metadata: dict[str, Any]) -> None:
        """`metadata` is the job's own JSON state, which is saved in the checkpoint's note."""
        self.model = model
        self.roles = roles
        self.metadata = metadata
        self.is_fleet = bool(roles.get("by"))

    @classmethod
    def requires_default_role(cls, model: Any) -> bool:
        """Return whether `model` needs at least one column in `default_role`."""
        return True

    @classmethod
    @abc.abstractmethod
    def create_model(cls, **options: Any) -> Any: ...

    @abc.abstractmethod
    def get_output_names(self) -> list[str]:
        """Return the names of the appended columns."""

    @abc.abstractmethod
    def process_block(self, block: Block) -> BlockResult: ...

    @abc.abstractmethod
    def describe_model(self, model: Any) -> dict[str, Any]:
        """Return the fitted parameters of one model, for the summary."""

    @abc.abstractmethod
    def get_signal_names(self) -> list[str]:
        """Return the name of each channel of the result."""

    def describe_run(self) -> dict[str, Any]:
        """Return the summary's fields that belong to no single model."""
        return {}

    def get_column_selection(self) -> ColumnSelection:
        numeric = [name for role, names in self.roles.items() if role != "by" for name in names]
        return ColumnSelection(numeric, self.get_column("by"), self.get_column("time"))

    def get_column(self, role: str) -> str | None:
        return next(iter(self.roles.get(role, ())), None)

    def run_first_pass(self, blocks: Iterator[Block | None]) -> None:  # noqa: B027
        """Read a regular file before the pass that writes output. It is not called for a pipe."""

    def flush_rows(self) -> BlockResult | None:
        """Return the rows that are still buffered at the end of the input."""
        return None

    def get_failure_reason(self) -> str | None:
        """Return the error message of a run that completed without a usable model."""
        return None

    def get_weights(self) -> Mapping[Any, float] | None:
        """Return the current weights, if the figure shows their history."""
        return None

    def call_model(self, block: Block, *arguments: Any, **options: Any) -> Any:
        """Call `model.process`, with the block's keys as the first argument for a fleet."""
        keys = [block.keys] if self.is_fleet else []
        return self.model.process(*keys, *arguments, **options)

    def draw_figure(self, figure: Figure, trace: Trace) -> None:
        figure.set_size_inches(10, 1 + 2.6 * self.draw_signals(figure, trace))

    def draw_signals(self, figure: FigureBase, trace: Trace) -> int:
        """Draw a panel for each signal and one for the weights, and return the panel count."""
        signal_names = self.get_signal_names()[: trace.MAX_SIGNALS]
        panel_count = len(signal_names) + bool(trace.snapshots)
        panels = figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0]
        for index, name in enumerate(signal_names):
            result = trace.get_result(index, zero_prediction=self.is_fleet)
            y = result.error if self.is_fleet else trace.get_column(name)
            label = f"error of {name}" if self.is_fleet else name
            plot.stream(y, result, t=trace.row_numbers, name=label, ax=panels[index])
        if trace.snapshots:
            row_numbers, weights = zip(*trace.snapshots, strict=True)
            plot.weights(weights, t=row_numbers, ax=panels[-1])
        panels[-1].set_xlabel("row")
        return panel_count


def build_output_names(prefixes: Sequence[str], signal_names: Sequence[str]) -> list[str]:
    """Return `prefixes` for one signal, and PREFIX_SIGNAL for each of several signals."""
    if len(signal_names) == 1:
        return list(prefixes)
    return [f"{prefix}_{name}" for name in signal_names for prefix in prefixes]


def interleave_columns(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the columns of (row, signal) arrays, in the order of `build_output_names`."""
    if arrays[0].ndim == 1:
        return list(arrays)
    return [array[:, j] for j in range(arrays[0].shape[1]) for array in arrays]
