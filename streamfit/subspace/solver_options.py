"""The options and the solver selection that `NMCA` and `NMCARegressor` share."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamfit.base.conversion import Array
from streamfit.base.learner import Learner
from streamfit.regression.kernels.change_handling import ChangeAwareState
from streamfit.runtime.state import LearnerState
from streamfit.subspace.kernels.inverse_iteration import HyperplaneTracker, TLSTracker
from streamfit.subspace.kernels.learning_rule import LEARNING_FUNCTIONS
from streamfit.subspace.kernels.oja_wang import OjaWangState
from streamfit.subspace.kernels.oja_wang_regression import OjaWangRegressionState
from streamfit.validation import check_choice, check_integer, check_memory, check_positive

PerFeature = Mapping[Hashable, float] | Sequence[float] | None

_MAX_GRADIENT_FEATURES = 100_000
# The default of equal noise levels is an assumption, with this relative standard error. It limits
# the bias correction to inputs with more signal than noise. Tuned on the recorded streams of
# benchmarks/accuracy/recorded.py.
_DEFAULT_NOISE_UNCERTAINTY = 0.15


class NMCALearner(Learner):
    """A learner of one hyperplane, with the recursive or the gradient solver."""

    solver: str
    memory: float | str
    noise: PerFeature
    function: str
    rate: float | None
    beta: float | None
    normalize: bool
    seed: int

    _mutable_options = frozenset({"memory"})

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}
        yield {"solver": "gradient"}

    @property
    def max_features(self) -> int:  # type: ignore[override]
        return _MAX_GRADIENT_FEATURES if self.solver == "gradient" else Learner.max_features

    def _create_solver_state(self, noise_levels: Sequence[float], plane: Array) -> LearnerState:
        """Return a state for these `noise_levels` and the initial `plane`, offset first."""
        memory, seed = check_memory(self.memory), check_integer("seed", self.seed, 0)
        if len(noise_levels) > self._supervised and not any(noise_levels):
            raise ValueError("noise must be above 0 for at least one column")
        metric = (np.array(noise_levels) / (max(noise_levels, default=0.0) or 1.0)) ** 2
        if check_choice("solver", self.solver, ("recursive", "gradient")) == "gradient":
            return self._create_gradient_state(metric, plane, memory, seed)
        if (self.function, self.rate, self.beta, self.normalize) != ("tanh", None, None, True):
            raise ValueError('function, rate, beta and normalize are for solver="gradient"')
        tracker = (TLSTracker if self._supervised else HyperplaneTracker).create(metric, memory)
        if isinstance(tracker, TLSTracker) and self.noise is None:
            tracker.metric_uncertainty = _DEFAULT_NOISE_UNCERTAINTY
        return ChangeAwareState.create(tracker, plane, seed)

    def _create_gradient_state(
        self, metric: Array, plane: Array, memory: float | None, seed: int
    ) -> OjaWangState:
        if not self.normalize and (self.rate is None or self.beta is None):
            raise ValueError("normalize=False needs both rate and beta, in the data's units")
        if not self.normalize and self.noise is not None:
            raise ValueError("noise needs normalize=True: rule (95) treats all columns alike")
        function = check_choice("function", self.function, LEARNING_FUNCTIONS)
        options = {
            "has_target": self._supervised,
            "is_unnormalized": not self.normalize,
            "function_index": LEARNING_FUNCTIONS.index(function),
            "rate": 0.0 if self.rate is None else check_positive("rate", self.rate),
            "beta": 0.0 if self.beta is None else check_positive("beta", self.beta),
            "fixed_memory": memory or 0.0,
        }
        if not self._supervised:
            return OjaWangState.create(metric, plane[1:], **options)
        state = OjaWangRegressionState.create_with_seed(metric, plane[1:], seed, **options)
        state.statistics.center[-1] = -plane[0]
        return state
