"""The base classes of regressors."""

import math
from collections.abc import Hashable
from typing import Any, Literal, overload
lazy import statistics

import numpy as np
from river import base
lazy from river.conf import Interval
lazy from river.proba import Gaussian
lazy from river.utils.pretty import print_table

from streamfit.base.batches import Batch, BatchSignature, RowBatch
from streamfit.base.conversion import Array, as_number, as_table
from streamfit.base.features import Features, check_per_feature, convert_sample
from streamfit.base.learner import Learner, Sample, convert_targets, get_named_features
from streamfit.base.locking import lock_free
from streamfit.base.result import Result
from streamfit.runtime.drivers import run_sample
from streamfit.runtime.state import MAX_READING
from streamfit.validation import check_real

_NO_TARGET: Any = sentinel("_NO_TARGET")


class Regressor(Learner, base.Regressor):
    """A learner with a target."""

    batch_signature = BatchSignature("one")
    _can_be_nested = True

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each feature's coefficient, in the data's own units."""
        return self._features.to_dict(-self._state.plane[1:-1])

    @property
    def intercept(self) -> float:
        return -float(self._state.plane[0]) + 0.0

    @lock_free
    def learn_one(self, x: Sample, y: float | None, w: float = 1.0) -> None:
        """Learn a sample. `w` is its weight relative to the others."""
        if not isinstance(y, float):
            y = as_number(y, "y")
        is_unweighted = type(w) is float and w == 1.0
        if not (is_unweighted and run_sample(self._state, "step", x, self._features.columns, y)):
            self._learn_one(x, y, w)

    @overload
    def predict_one(self, x: Sample, with_interval: Literal[False] = ...) -> float: ...
    @overload
    def predict_one(
        self, x: Sample, with_interval: Literal[True], level: float = ...
    ) -> Interval: ...
    @overload
    def predict_one(self, x: Sample, *, with_dist: Literal[True]) -> Gaussian: ...
    @lock_free
    def predict_one(
        self, x: Sample, with_interval: bool = False, level: float = 0.95, with_dist: bool = False
    ) -> float | Interval | Gaussian:
        """Predict the target.

        `with_interval` returns the interval with coverage `level` for inliers instead, and
        `with_dist` the result of `predict_dist_one`.
        """
        if not (with_interval or with_dist):
            outcome = run_sample(self._state, "predict_row", x, self._features.columns, 0.0)
            return (outcome if outcome and x else self._evaluate_one("predict_row", x, 0.0))[0]
        if with_interval and with_dist:
            raise ValueError("with_interval and with_dist cannot both be True")
        if with_dist:
            return self.predict_dist_one(x)
        if not 0.0 < check_real("level", level) < 1.0:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        prediction, _, spread, _ = self._evaluate_one("score_row", x, 0.0)
        half_width = statistics.NormalDist().inv_cdf((1.0 + level) / 2.0) * spread
        return Interval(lower=prediction - half_width, upper=prediction + half_width)

    def predict_dist_one(self, x: Sample) -> Gaussian:
        """Return the predictive distribution of an inlier's target."""
        prediction, _, spread, _ = self._evaluate_one("score_row", x, 0.0)
        # river refuses the infinite variance of an untrained model.
        return Gaussian._from_state(n=1, m=prediction, var=min(spread, MAX_READING) ** 2, ddof=0)

    @lock_free
    def score_one(
        self, x: Sample, y: float | None = _NO_TARGET, *, target: Any = _NO_TARGET
    ) -> float:
        """Return the absolute residual, in standard deviations of an inlier's error.

        A river pipeline does not pass `y` on, so there write `pipeline.score_one(x, target=y)`.
        """
        if (y is _NO_TARGET) == (target is _NO_TARGET):
            raise TypeError("score_one needs the target: give y, or target=y in a pipeline")
        return self._score_one(x, as_number(target if y is _NO_TARGET else y, "y"))

    def is_outlier(self, x: Sample, y: float | None) -> bool:
        """Return whether learning this sample now would flag it as an outlier."""
        return self._is_outlier(x, as_number(y, "y"))

    @lock_free
    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn the rows of a frame or an array, in order."""
        self.process(X, y, w)

    @lock_free
    def process(self, X: Any, y: Any, w: Any = None) -> Result:
        """Predict each row and then learn it."""
        return self._process_rows(X, y, w, True)

    def score_many(self, X: Any, y: Any) -> Array:
        """Return `score_one` for each row."""
        table = as_table(X)
        return self._evaluate_many("score_row", table, convert_targets(table, y)).score

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        table = as_table(X)
        return RowBatch(table, convert_targets(table, y), w)

    def get_summary(self) -> dict[str, float]:
        weights = {f"weight_{name}": value for name, value in self.weights.items()}
        return {"scale": self.scale, "intercept": self.intercept, **weights}

    def _impute_sample(self, x: Sample) -> Array:
        """Return the inputs from which `predict_one` predicts, in state order."""
        inputs = self._features.to_vector(self._select_values(convert_sample(x)))
        return self._state.impute_row(np.append(inputs, 0.0))[:-1]

    def _get_terms(self, x: Sample) -> list[tuple[str, float, float]]:
        """Return the name, value and weight of each term of a prediction, except the intercept."""
        values = self._features.to_dict(self._impute_sample(x))
        return [(str(name), values[name], weight) for name, weight in self.weights.items()]

    def debug_one(self, x: Sample, decimals: int = 5) -> str:
        """Return a table of each term's contribution to the prediction, largest first.

        An "Adjustment" is the rest of the prediction, such as the offset for a stuck input.
        """
        terms = [*self._get_terms(x), ("Intercept", 1.0, self.intercept)]
        adjustment = self.predict_one(x) - math.fsum(value * weight for _, value, weight in terms)
        if round(adjustment, decimals):
            terms.append(("Adjustment", 1.0, adjustment))
        terms.sort(key=lambda term: -abs(term[1] * term[2]))
        names, values, weights = zip(*terms, strict=True)
        numbers = values, weights, np.multiply(values, weights)
        return print_table(
            headers=["Name", "Value", "Weight", "Contribution"],
            columns=[list(names), *([f"{v:,.{decimals}f}" for v in column] for column in numbers)],
        )


def check_nested_regressor(model: Any) -> None:
    """Validate the `model` option of an estimator that builds lags of its own."""
    if model is not None and not (isinstance(model, Regressor) and model._can_be_nested):
        raise TypeError(
            f"model must be a streamfit regressor without lags, such as RobustRLS(), "
            f"not {model!r:.60}"
        )


class WarmStartRegressor(Regressor):
    """A regressor that can start from given weights."""

    initial_weights: Any
    initial_intercept: float
    _reserves_columns = True

    def _get_initial_features(self) -> Features:
        check_per_feature(self.initial_weights, "initial_weights")
        check_real("initial_intercept", self.initial_intercept, -MAX_READING, MAX_READING)
        return get_named_features(self.initial_weights)

    def _build_initial_plane(self, features: Features) -> Array:
        weights = features.expand_option(self.initial_weights, "initial_weights", 0.0)
        return -np.array([self.initial_intercept, *weights, -1.0])
