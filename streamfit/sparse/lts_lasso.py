"""Park and Konishi's LTS-lasso over a sliding window."""

from collections.abc import Hashable
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streamfit.base.conversion import Array
from streamfit.base.features import Features
from streamfit.base.learner import Sample
from streamfit.base.regressor import Regressor
from streamfit.sparse.batch import LassoMixin, LassoOptions
from streamfit.sparse.kernels import lars
from streamfit.sparse.kernels.lts_lasso import LTSLassoState
from streamfit.sparse.kernels.sliding_window import SlidingWindowState
from streamfit.validation import check_integer

# The limits of `window_size`.
_MIN_WINDOW_ROWS = 8
_MAX_WINDOW_ROWS = 100_000
# Random LTS starts of a refresh with no previous fit. Tuned on benchmarks/accuracy/regression.py.
_COLD_RANDOM_STARTS = 8


class WindowRows(NamedTuple):
    """The rows in the window, oldest first."""

    X: Array
    y: Array
    # As of the last refresh. A later row has a measure of NaN, and is kept unless it was flagged.
    measures: Array
    kept: NDArray[np.bool_]


class Tuning(NamedTuple):
    """The paper's λ, ν, γ and s at the last refresh. A linear model has no `overlap`."""

    alpha: float
    overlap: float | None
    gamma: float
    n_kept: int


# Pickles name the public path.
WindowRows.__module__ = Tuning.__module__ = "streamfit"


class LTSLasso(Regressor, LassoMixin):
    """A sparse linear or Gaussian-basis model, fitted to the inliers of a sliding window.

    Every `refresh_every` samples, each row in the window gets an outlier measure, the largest are
    trimmed, and a lasso on the rest selects the terms. In between, each new sample is screened at
    once and the inliers update the fit.

    Parameters
    ----------
    n_basis
        The number of Gaussian basis functions, or `None` for a linear model.
    window_size
        How many recent samples are kept.
    refresh_every
        Samples between refreshes. A window that is still filling is refreshed more often. A
        linear model with many features spreads each refresh over up to six samples.
    measure
        What rows are ranked by: `"residual"`, `"studentized"`, `"cook"` or `"dffits"`.
    alpha
        The penalty, as in scikit-learn for features scaled to unit variance. With a number, each
        refresh gives exactly that lasso on the kept rows. With `"auto"` the penalty is chosen from
        the data and only selects the terms: their weights are unshrunk, and follow drift.
    l1_ratio
        The L1 fraction of an elastic net penalty.
    overlap
        The paper's ν, which widens the basis functions, or `"auto"`.
    seed
        Seeds the random starts of the trimmed fits.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 20))
    >>> y = 2 * X[:, 3] - X[:, 7] + rng.normal(0, 0.1, 1000) + 30 * (rng.random(1000) < 0.1)
    >>> model = streamfit.LTSLasso()
    >>> model.learn_many(X, y)
    >>> {name: round(model.weights[name], 1) for name in model.selected}
    {3: 2.0, 7: -1.0}

    References
    ----------
    H. Park and S. Konishi, Robust nonlinear regression modeling via L1-type regularization,
    Bulletin of Informatics and Cybernetics 48 (2016).

    """

    _reserves_columns = True

    def __init__(
        self,
        *,
        n_basis: int | None = None,
        window_size: int = 500,
        refresh_every: int = 50,
        measure: str = "studentized",
        alpha: float | str = "auto",
        l1_ratio: float = 1.0,
        overlap: float | str = "auto",
        seed: int = 0,
    ) -> None:
        self.n_basis = n_basis
        self.window_size = window_size
        self.refresh_every = refresh_every
        self.measure = measure
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.overlap = overlap
        self.seed = seed
        self.reset()

    def _create_state(self, features: Features) -> SlidingWindowState:
        options = LassoOptions(*(getattr(self, name) for name in LassoOptions._fields))
        return SlidingWindowState.create(
            options.create_state(len(features), lars.RELAXED_BIC, _COLD_RANDOM_STARTS),
            check_integer("window_size", self.window_size, _MIN_WINDOW_ROWS, _MAX_WINDOW_ROWS),
            check_integer("refresh_every", self.refresh_every, 1, 2**62),
            self.seed,
        )

    @property
    def _window_state(self) -> SlidingWindowState:
        return cast(SlidingWindowState, self._state)

    @property
    def _batch_state(self) -> LTSLassoState:
        return self._window_state.batch

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each feature's coefficient, or those of `"basis_0"`, `"basis_1"` and so on."""
        return self._get_term_features().to_dict(-self._state.plane[1:-1])

    @property
    def selected(self) -> list[Hashable]:
        """The names of the terms in the model."""
        terms = self._get_term_features()
        selected_names = {terms.columns[k] for k in self._window_state.selected_terms}
        return [name for name in terms.names if name in selected_names]

    @property
    def standard_errors(self) -> dict[Hashable, float]:
        """The standard error of each selected term's weight, taking the selection as given."""
        names, state = self._get_term_features().columns, self._window_state
        errors = zip(state.selected_terms, state.rls.standard_errors, strict=True)
        return {names[k]: float(error) for k, error in errors}

    @property
    def window(self) -> WindowRows:
        """A copy of the window's rows, with their outlier measures and which are kept."""
        state = self._window_state
        slots = [state.window.get_slot(age) for age in reversed(range(state.window.count))]
        rows = state.window.rows[slots]
        order = [self._features.columns.index(name) for name in self._features.names]
        return WindowRows(
            rows[:, order], rows[:, -1], state.measures[slots], state.kept[slots] > 0.0
        )

    @property
    def tuning(self) -> Tuning:
        state, window = self._batch_state, self.window
        has_measure = ~np.isnan(window.measures)
        return Tuning(
            alpha=float(state.alpha),
            overlap=float(state.basis.overlap) if state.basis.get_size() else None,
            gamma=float(state.gamma_per_row * has_measure.sum()),
            n_kept=int(window.kept[has_measure].sum()),
        )

    def _get_terms(self, x: Sample) -> list[tuple[str, float, float]]:
        if self.n_basis is None:
            return super()._get_terms(x)
        values = self._batch_state.compute_all_terms(self._impute_sample(x)).tolist()
        terms = zip(self.weights.items(), values, strict=True)
        return [(str(name), value, weight) for (name, weight), value in terms if weight != 0.0]
