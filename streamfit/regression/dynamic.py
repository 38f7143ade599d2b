"""Regression on the current inputs and the recent past."""

from collections.abc import Hashable
from typing import Any, cast

import numpy as np

from streamfit.base.features import Features
from streamfit.base.regressor import Regressor, check_nested_regressor
from streamfit.base.result import Result
from streamfit.regression.kernels.dynamic import DynamicState
from streamfit.regression.kernels.forecast_combination import ForecastCombination, count_arx_columns
from streamfit.regression.kernels.lags import TARGET_LAG_COUNT
from streamfit.regression.rls import RobustRLS
from streamfit.robust.learner import RobustLearnerState
from streamfit.validation import check_integer

MAX_HORIZON = 10_000
# The options of `model` that describe its inputs, and so do not apply to the regression on lags.
_INPUT_OPTIONS = frozendict(initial_weights=None, initial_intercept=0.0, noise=None, n_basis=None)
_FORECAST_NAMES = ("static", "arx", "persistence", "difference")


class DynamicRegressor(Regressor):
    """A soft sensor and short-horizon forecaster, for rows in time order.

    It combines four forecasts by their recent absolute errors: a regression on the inputs, a
    regression on the inputs and on lags of the inputs and the target, the last target, and the last
    target plus the change in the first regression. It keeps the lags itself. A spike or a missing
    target enters them as its prediction, and a jump is followed once a second row confirms it.

    Parameters
    ----------
    horizon
        The prediction for row k uses targets up to row k − `horizon`. At most 10,000.
    model
        The streamfit regressor that makes both regressions. The default is `RobustRLS()`.
    delayed_targets
        Set it if the caller holds back the targets: when `predict_one` is called for row k,
        `learn_one` has been called up to row k − `horizon`. That is the order of river's
        `progressive_val_score(delay=horizon)`. By default the model holds them back itself.
        `process` gives the same results either way.

    Examples
    --------
    >>> import math
    >>> import streamfit
    >>> model, level = streamfit.DynamicRegressor(), 0.0
    >>> for k in range(300):
    ...     x = {"inflow": math.sin(k * k)}
    ...     level = 0.9 * level + x["inflow"]
    ...     model.learn_one(x, level + (1000 if k == 299 else 0))
    >>> model.outlier_detected
    True
    >>> round(model.predict_one({"inflow": 2.0}) - 0.9 * level, 4)
    2.0

    """

    _can_be_nested = False

    def __init__(
        self, horizon: int = 1, model: Regressor | None = None, *, delayed_targets: bool = False
    ) -> None:
        self.horizon = horizon
        self.model = model
        self.delayed_targets = delayed_targets
        self.reset()

    def _get_regressor(self) -> Regressor:
        return RobustRLS() if self.model is None else self.model

    def _get_initial_features(self) -> Features:
        check_nested_regressor(self.model)
        if not isinstance(self.delayed_targets, bool):
            raise TypeError(f"delayed_targets must be True or False, not {self.delayed_targets!r}")
        return self._get_regressor()._get_initial_features()

    @property
    def max_features(self) -> int:  # type: ignore[override]
        return (self._get_regressor().max_features - TARGET_LAG_COUNT) // 2

    def _create_state(self, features: Features) -> DynamicState:
        horizon = check_integer("horizon", self.horizon, 1, MAX_HORIZON)
        regressor = self._get_regressor()
        options = regressor._get_params().keys() & _INPUT_OPTIONS.keys()
        arx_regressor = regressor.clone({name: _INPUT_OPTIONS[name] for name in options})
        arx_features = Features().add_names(range(count_arx_columns(len(features)) - 1))
        combinations = [
            ForecastCombination.create(
                cast(RobustLearnerState, regressor._create_checked_state(features)),
                cast(RobustLearnerState, arx_regressor._create_checked_state(arx_features)),
                is_one_step=index == 0,
            )
            for index in range(1 if horizon == 1 else 2 + self.delayed_targets)
        ]
        return DynamicState.create(combinations, len(features), horizon)

    def _linearize_prediction(self) -> tuple[float, Any]:
        """Return the next prediction's intercept and slopes, from a step of 1 SD in each input."""
        state, count = cast(DynamicState, self._state), len(self._features)
        statistics = state.predicting_combination.static.get_statistics()
        centers, sds = statistics.center[:count], np.sqrt(statistics.variance[:count])
        steps = np.where(centers + sds > centers, sds, np.maximum(np.abs(centers), 1.0))
        rows = centers + np.vstack([np.zeros(count), np.diag(steps)])
        table = self._run_block("predict_row", rows, np.arange(count), np.zeros((count + 1, 1)))
        at_center, *at_steps = Result(table).prediction
        slopes = (np.array(at_steps) - at_center) / steps
        return float(at_center - slopes @ centers), slopes

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each feature's coefficient in the next prediction: its immediate effect."""
        return self._features.to_dict(self._linearize_prediction()[1])

    @property
    def intercept(self) -> float:
        """The rest of the next prediction, which includes the effect of all lags."""
        return self._linearize_prediction()[0]

    @property
    def forecast_weights(self) -> dict[str, float]:
        """The weight of each of the four forecasts. They sum to 1."""
        weights = cast(DynamicState, self._state).predicting_combination.weights
        return dict(zip(_FORECAST_NAMES, weights.tolist(), strict=True))
