"""An adapter from a plant model to river's interface for time series."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from river import time_series

from streamfit import registry
from streamfit.base.conversion import Array
from streamfit.checkpoint.protocol import (
    SavedBlock,
    StateBlock,
    allocate_model,
    get_class_reference,
)
from streamfit.identification.signals import Signals, convert_signal_sample, get_given_order


@runtime_checkable
class PlantModel(Protocol):
    """The members of a model that `Forecaster` uses."""

    @property
    def inputs(self) -> tuple[Hashable, ...]: ...

    @property
    def _signals(self) -> Signals: ...

    def learn_one(self, x: Any, y: Any) -> None: ...

    def forecast(self, horizon: int, u: Any = None) -> Array: ...

    def export_state(self, write_block: Callable[[StateBlock], None]) -> dict[str, Any]: ...

    def import_state(self, blocks: Iterable[SavedBlock], metadata: dict[str, Any]) -> None: ...

    def _compile(self) -> None: ...

    def mutate(self, new_attrs: dict[str, Any]) -> None: ...


class Forecaster(time_series.base.Forecaster[Any]):
    """A plant model as a river forecaster, for `river.evaluate.evaluate`.

    Parameters
    ----------
    model
        The model, which learns in place. The features `x` are its inputs.

    Examples
    --------
    >>> import math, streamfit
    >>> forecaster = streamfit.ARX(2, 0).as_forecaster()
    >>> for k in range(120):
    ...     forecaster.learn_one(10 + math.sin(k * math.pi / 6) + (50 if k == 118 else 0))
    >>> [round(value, 2) for value in forecaster.forecast(4)]
    [10.0, 10.5, 10.87, 11.0]

    """

    def __init__(self, model: PlantModel) -> None:
        if not isinstance(model, PlantModel) or isinstance(model, type):
            raise TypeError(
                f"model must be a plant model such as ARX() or NARX(), not {model!r:.60}"
            )
        self.model = model

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": registry.load_class("ARX")(2, 1)}

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change the options of the plant model, given as `{"model": {"na": 3}}`."""
        for name, value in new_attrs.items():
            if name != "model" or not isinstance(value, dict):
                raise ValueError(f"Forecaster can mutate only a dict under 'model', not {name!r}")
        self.model.mutate(new_attrs.get("model", {}))

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        if not include_attributes:
            return super().clone(new_params)
        duplicate = copy.deepcopy(self)
        duplicate.mutate(new_params or {})
        return duplicate

    def _compile(self) -> None:
        self.model._compile()

    def export_state(self, write_block: Callable[[StateBlock], None]) -> dict[str, Any]:
        return self.model.export_state(write_block)

    def import_state(self, blocks: Iterable[SavedBlock], metadata: dict[str, Any]) -> None:
        self.model.import_state(blocks, metadata)

    def __reduce__(self) -> tuple[Any, ...]:
        return allocate_model, (get_class_reference(type(self)),), self.__getstate__()

    def learn_one(self, y: Any, x: Any = None) -> None:
        """Learn the next value, and the inputs of the same instant if there are any."""
        self.model.learn_one({} if x is None and not self.model.inputs else x, y)

    def forecast(self, horizon: int, xs: Sequence[Any] | None = None) -> list[Any]:
        """Return the next `horizon` values. Without `xs` the inputs keep their last values."""
        signals, u = self.model._signals, None
        if xs is not None and len(xs) != horizon:
            raise ValueError(f"xs has {len(xs)} samples for a horizon of {horizon}")
        if xs is not None and horizon and signals.inputs.names:
            rows = [
                signals.arrange_inputs(convert_signal_sample(x, "xs", len(signals.inputs)))
                for x in xs
            ]
            u = np.vstack(rows)[:, get_given_order(signals.inputs)]
        return list(self.model.forecast(horizon, u).tolist())
