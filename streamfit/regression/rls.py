"""Robust recursive least squares."""

from collections.abc import Hashable, Mapping, Sequence
from typing import cast

import numpy as np

from streamfit.base.features import Features
from streamfit.base.regressor import WarmStartRegressor
from streamfit.regression.kernels.change_handling import ChangeAwareState
from streamfit.regression.kernels.rls import RLSTracker
from streamfit.validation import check_integer, check_memory


class RobustRLS(WarmStartRegressor):
    """Recursive least squares that rejects outliers and tracks drift, for noise-free inputs.

    It starts from a least-trimmed-squares fit of its first rows, weights each later row by its
    studentized residual, ignores bursts and refits after a change. A row costs O(d²).

    Parameters
    ----------
    memory
        The memory in samples, for a forgetting factor of 1 − 1/memory: a number, `math.inf`, or
        `"auto"`, which is long on a stationary stream and short under drift.
    initial_weights
        Weights to predict with until the data determine better ones: a dict by feature, or a
        sequence in the order of the columns.
    initial_intercept
        The initial intercept.
    seed
        Seeds the random starts of least trimmed squares.

    Examples
    --------
    >>> import streamfit
    >>> model = streamfit.RobustRLS()
    >>> for i in range(200):
    ...     x = {"a": i % 7, "b": i % 11}
    ...     spike = 1000 if i % 10 == 9 else 0
    ...     model.learn_one(x, 2 * x["a"] - x["b"] + 5 + spike)
    >>> {name: round(weight, 6) for name, weight in model.weights.items()}
    {'a': 2.0, 'b': -1.0}
    >>> model.is_outlier({"a": 1, "b": 1}, 50)
    True

    """

    _mutable_options = frozenset({"memory"})

    def __init__(
        self,
        *,
        memory: float | str = "auto",
        initial_weights: Mapping[Hashable, float] | Sequence[float] | None = None,
        initial_intercept: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.memory = memory
        self.initial_weights = initial_weights
        self.initial_intercept = initial_intercept
        self.seed = seed
        self.reset()

    def _create_state(self, features: Features) -> ChangeAwareState:
        target_only_metric = np.append(np.zeros(len(features)), 1.0)
        tracker = RLSTracker.create(target_only_metric, check_memory(self.memory))
        seed = check_integer("seed", self.seed, 0)
        return ChangeAwareState.create(tracker, self._build_initial_plane(features), seed)

    @property
    def standard_errors(self) -> dict[Hashable, float]:
        """The standard error of each weight. It is infinite for an unidentified weight."""
        return self._features.to_dict(cast(ChangeAwareState, self._state).standard_errors)

    @property
    def effective_memory(self) -> float:
        """The approximate number of samples that determine the current fit."""
        return cast(ChangeAwareState, self._state).effective_memory
