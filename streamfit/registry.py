"""The table of model classes.

An entry gives an estimator `save`, `load`, pickles with a stable name, `precompile`, the commands
that it lists and the conformance tests. `Fleet` and Spark need only its `prepare_batch`. Classes
are imported on demand, so the command line can read the table without importing numba.
"""

import functools
import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any, NamedTuple


class ModelEntry(NamedTuple):
    # "module:class". The class name is stored in checkpoints and pickles, and is permanent.
    path: str
    # The commands that can run the model or resume it from `--state`.
    commands: tuple[str, ...] = ()
    # The value of `--model` that selects it.
    cli_name: str | None = None
    # The commands whose `--model` selects it as the learner nested in another model.
    learner_commands: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.partition(":")[2]

    def load_class(self) -> Any:
        return pkgutil.resolve_name(self.path)


MODELS = [
    ModelEntry("streamfit:RobustRLS", ("fit",), "rls", ("cancel", "identify")),
    ModelEntry("streamfit:NMCARegressor", ("fit",), "nmca", ("cancel", "identify")),
    ModelEntry("streamfit:LTSLasso", ("fit",), "lts-lasso", ("identify",)),
    ModelEntry("streamfit:RobustNLMS", ("fit",), "nlms", ("cancel",)),
    ModelEntry("streamfit:DynamicRegressor", ("fit",), "dynamic"),
    ModelEntry("streamfit:NMCA"),
    ModelEntry("streamfit:ProcessMonitor", ("monitor",)),
    ModelEntry("streamfit:AdaptiveFilter", ("cancel",)),
    ModelEntry("streamfit:EchoCanceller", ("cancel",)),
    ModelEntry("streamfit:HumCanceller", ("dehum",)),
    ModelEntry("streamfit:Despiker", ("despike",)),
    ModelEntry("streamfit:ARX", ("identify",)),
    ModelEntry("streamfit:NARX", ("identify",)),
    ModelEntry("streamfit:OE", ("identify",), "oe"),
    ModelEntry("streamfit:ARMAX", ("identify",), "armax"),
    ModelEntry("streamfit:BoxJenkins", ("identify",), "bj"),
    ModelEntry("streamfit.identification.forecaster:Forecaster"),
    ModelEntry("streamfit:Ellipsoid", ("calibrate",)),
    ModelEntry("streamfit:Fleet"),
]


def find_entry(name: str) -> ModelEntry | None:
    return next((entry for entry in MODELS if entry.name == name), None)


def load_class(name: str) -> Any:
    """Return the registered class with this name. A checkpoint can name no other class."""
    if (entry := find_entry(name)) is None:
        raise ValueError(f"there is no model called {name!r:.60}")
    return entry.load_class()


def is_registered(cls: type) -> bool:
    """Return whether `cls` itself is registered. A subclass of a registered class is not."""
    entry = find_entry(cls.__name__)
    return entry is not None and entry.load_class() is cls


def get_option(model: Any, name: str) -> Any:
    """Return a constructor argument. It is in `vars`, even where a property has the same name."""
    return vars(model)[name] if name in vars(model) else getattr(model, name)


@functools.cache
def get_option_names(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


def get_options(model: Any) -> dict[str, Any]:
    """Return a model's constructor arguments, with nested models as they are."""
    return {name: get_option(model, name) for name in get_option_names(model.__class__)}


def create_default_models() -> Iterator[Any]:
    """Yield an untrained model for each option set in each class's `_unit_test_params`.

    That is river's hook for the options to test. It lists every variant with its own kernels.
    """
    for entry in MODELS:
        cls = entry.load_class()
        for options in cls._unit_test_params():
            yield cls(**options)
