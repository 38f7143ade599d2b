"""The options of an `NMCA` with several minor components."""

from typing import Any

import numpy as np

from streamfit.base.features import Features
from streamfit.subspace.kernels.learning_rule import LEARNING_FUNCTIONS
from streamfit.subspace.kernels.minor_subspace.solvers import GradientSubspace, JacobiSubspace
from streamfit.subspace.kernels.minor_subspace.state import MAX_FITTED_FEATURES, MinorSubspaceState
from streamfit.validation import check_choice, check_integer, check_memory

_MAX_COMPONENTS = MAX_FITTED_FEATURES
# An exact column gets this fraction of the largest noise level, which keeps the covariance finite.
_MIN_NOISE_RATIO = 1e-4
_SINGLE_COMPONENT_DEFAULTS = frozendict(rate=None, beta=None, normalize=True, initial_normal=None)


def check_component_count(n_components: Any) -> int:
    """Return the number of components, or 0 for "auto"."""
    if isinstance(n_components, str):
        check_choice("n_components, if not a number,", n_components, ("auto",))
        return 0
    return check_integer("n_components", n_components, 1, _MAX_COMPONENTS)


def create_subspace_state(model: Any, features: Features) -> MinorSubspaceState:
    """Validate the options of an `NMCA`, and return its untrained state."""
    count, size = check_component_count(model.n_components), len(features)
    is_gradient = check_choice("solver", model.solver, ("recursive", "gradient")) == "gradient"
    for name, default in _SINGLE_COMPONENT_DEFAULTS.items():
        if getattr(model, name) is not default:
            raise ValueError(f"{name} is for n_components=1")
    if 0 < size < count:
        raise ValueError(f"n_components={count} needs at least {count} features, not {size}")
    if size > MAX_FITTED_FEATURES and not (is_gradient and count):
        raise ValueError(
            f"n_components={model.n_components!r} takes at most {MAX_FITTED_FEATURES} features, "
            f'not {size:,}: give a number and solver="gradient"'
        )
    levels = np.array(features.expand_option(model.noise, "noise", 1.0))
    if size and not levels.any():
        raise ValueError("noise must be above 0 for at least one column")
    if is_gradient and not levels.all():
        raise ValueError('a noise of 0 needs n_components=1 or solver="recursive"')
    gains = 1.0 / np.maximum(levels / levels.max(initial=0.0), _MIN_NOISE_RATIO)
    options = gains, count, check_memory(model.memory) or 0.0, check_integer("seed", model.seed, 0)
    if is_gradient:
        function = check_choice("function", model.function, LEARNING_FUNCTIONS)
        return GradientSubspace.create(*options, function)
    if model.function != "tanh":
        raise ValueError('function is for solver="gradient"')
    return JacobiSubspace.create(*options)
