"""Robust normalized least mean squares."""

from collections.abc import Hashable, Mapping, Sequence
from typing import cast

from streamfit.base.features import Features
from streamfit.base.regressor import WarmStartRegressor
from streamfit.regression.kernels.nlms import NLMSState


class RobustNLMS(WarmStartRegressor):
    """Normalized LMS that rejects impulses and sets its own step size. A row costs O(d).

    The step size decreases as the weights converge. It increases again only when the errors
    correlate with the mean update direction, which noise and double talk do not cause.

    Features are standardized internally, and decorrelated in groups of 16. If different groups
    are strongly correlated, `RobustRLS` converges much faster.

    Parameters
    ----------
    initial_weights
        Initial weights: a dict by feature, or a sequence in the order of the columns.
    initial_intercept
        The initial intercept.

    Examples
    --------
    >>> import streamfit
    >>> model = streamfit.RobustNLMS()
    >>> for i in range(500):
    ...     x = {"volts": i % 7 / 1000, "pascals": 100_000 + 500 * (i % 11)}
    ...     spike = 1000 if i % 10 == 9 else 0
    ...     model.learn_one(x, 2000 * x["volts"] - x["pascals"] / 500 + spike)
    >>> {name: float(f"{weight:.4g}") for name, weight in model.weights.items()}
    {'volts': 2000.0, 'pascals': -0.002}

    """

    max_features = 65_536

    def __init__(
        self,
        *,
        initial_weights: Mapping[Hashable, float] | Sequence[float] | None = None,
        initial_intercept: float = 0.0,
    ) -> None:
        self.initial_weights = initial_weights
        self.initial_intercept = initial_intercept
        self.reset()

    def _create_state(self, features: Features) -> NLMSState:
        return NLMSState.create(0.0 - self._build_initial_plane(features)[:-1])

    @property
    def step_size(self) -> float:
        """The normalized step size in [0, 1]: the fraction of an error that its update removes."""
        return float(cast(NLMSState, self._state).controller.compute_step_size())
