"""Park and Konishi's LTS-lasso on one batch, and the options that the streaming form shares."""

import copy
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfit.base.conversion import UNIT_WEIGHTS, Array, as_table, as_weights, wrap_like
from streamfit.base.features import Features
from streamfit.base.learner import convert_targets
from streamfit.checkpoint.protocol import SavedBlock, Storable
from streamfit.numerics.rng import LehmerGenerator
from streamfit.robust.quantization import QuantizationEstimator, compute_min_sd
from streamfit.runtime.drivers import run_block
from streamfit.runtime.state import MAX_READING, PREDICTION
from streamfit.sparse.kernels import lars
from streamfit.sparse.kernels.batch_fit import compile_batch_fit, compile_target_observer
from streamfit.sparse.kernels.influence import MEASURES
from streamfit.sparse.kernels.lts_lasso import MAX_RANDOM_STARTS, LTSLassoState
from streamfit.validation import check_choice, check_integer, check_positive, check_real

MAX_TERMS = 1024
# The LTS search takes as many random starts as fit the budget, at rows × terms² for each.
# Tuned on benchmarks/accuracy/papers.py.
_START_BUDGET_MULTIPLICATIONS = 5_000_000
_MIN_RANDOM_STARTS = 20


class LassoOptions(NamedTuple):
    n_basis: int | None
    measure: str
    alpha: float | str
    l1_ratio: float
    overlap: float | str
    seed: int

    def create_state(
        self, input_count: int, linear_criterion: int, random_start_count: int
    ) -> LTSLassoState:
        """Validate the options, and return an untrained state."""
        n_basis = (
            0 if self.n_basis is None else check_integer("n_basis", self.n_basis, 1, MAX_TERMS)
        )
        alpha, criterion = 0.0, lars.GCV if n_basis else linear_criterion
        if self.alpha != "auto":
            alpha, criterion = check_real('alpha, unless "auto",', self.alpha, 0.0), lars.FIXED
        is_auto = self.overlap == "auto"
        return LTSLassoState.create(
            input_count,
            n_basis,
            None if is_auto else check_positive('overlap, unless "auto",', self.overlap),
            measure=MEASURES.index(check_choice("measure", self.measure, MEASURES)),
            alpha=alpha,
            criterion=criterion,
            l1_ratio=check_real("l1_ratio", self.l1_ratio, 0.0, 1.0),
            generator=LehmerGenerator.create(check_integer("seed", self.seed, 0)),
            random_start_count=random_start_count,
        )


class GaussianBasis(NamedTuple):
    """Function k is exp(-‖(x - centers[k]) / widths[k]‖² / 2), with x clipped to its range.

    Columns are in the order in which the features were first given.
    """

    centers: Array
    widths: Array
    lowest: Array
    highest: Array


# Pickles name the public path.
GaussianBasis.__module__ = "streamfit"


class LassoMixin:
    """The properties that the batch fit and the streaming model share."""

    _features: Features

    @property
    def _batch_state(self) -> LTSLassoState:
        raise NotImplementedError

    def _get_term_features(self) -> Features:
        if not (size := self._batch_state.basis.get_size()):
            return self._features
        return Features().add_names(f"basis_{k}" for k in range(size))

    @property
    def basis(self) -> GaussianBasis | None:
        """The Gaussian basis functions, or `None` for a linear model."""
        basis = self._batch_state.basis
        if not basis.get_size():
            return None
        order = [self._features.columns.index(name) for name in self._features.names]
        with np.errstate(divide="ignore"):
            widths = (
                np.sqrt(basis.overlap * basis.squared_widths)[:, None] / basis.inverse_scales[order]
            )
        return GaussianBasis(
            basis.centers[:, order], widths, basis.lower_bounds[order], basis.upper_bounds[order]
        )


class LTSLassoFit(LassoMixin, Storable):
    """The result of `fit_lts_lasso`.

    Attributes
    ----------
    coef, intercept
        The weight of each column or basis function, and the constant, in the data's units.
    weights
        `coef` as a dict by feature, or by `"basis_0"`, `"basis_1"` and so on.
    selected
        The names of the terms whose weight is not zero.
    outlier, skipped
        For each row, whether it was trimmed, and whether it had a missing reading.
    measures
        Each row's outlier measure, or NaN if it was skipped.
    scale
        The robust estimate σ̂ of the noise.
    alpha, overlap, gamma, n_kept
        The paper's λ, ν, γ and s. `overlap` is `None` for a linear model.

    """

    __module__ = "streamfit"

    def __init__(
        self, state: LTSLassoState, features: Features, outlier: NDArray[np.bool_], measures: Array
    ) -> None:
        self._state, self._features = state, features
        self.outlier, self.measures = outlier, measures
        self.skipped = np.isnan(measures) & ~outlier
        self.weights = self._get_term_features().to_dict(state.coefficients[1:])
        self.coef = np.array(list(self.weights.values()))
        self.intercept = float(state.coefficients[0])
        self.selected: list[Hashable] = [name for name, w in self.weights.items() if w != 0.0]
        self.scale, self.alpha = float(state.sd), float(state.alpha)
        self.overlap = float(state.basis.overlap) if state.basis.get_size() else None
        self.gamma = float(state.gamma_per_row * np.sum(~np.isnan(measures)))
        self.n_kept = int(np.sum(~outlier & ~self.skipped))

    @property
    def _batch_state(self) -> LTSLassoState:
        return self._state

    def predict(self, X: Any) -> Any:
        """Predict each row: a series for a frame, and an array for an array."""
        table = as_table(X)
        sources = self._features.match_positions(table.names).find_source_columns(table)
        if (sources < 0).any():
            names = [self._features.columns[j] for j in np.flatnonzero(sources < 0)]
            raise ValueError(f"X lacks the features {names!r:.200}")
        no_targets = np.empty((len(table.values), 0))
        results = run_block(
            self._state, "predict_row", table.values, sources, no_targets, UNIT_WEIGHTS
        )
        return wrap_like(table, results[PREDICTION, :, 0].copy())

    def import_state(self, blocks: Iterable[SavedBlock], metadata: dict[str, Any]) -> None:
        (block,) = blocks
        # The basis size is the only option that determines a shape. The others are in the block.
        basis_size = None if self.overlap is None else len(self.coef)
        options = LassoOptions(basis_size, "studentized", "auto", 1.0, "auto", 0)
        template = options.create_state(len(block.names), lars.BIC, _MIN_RANDOM_STARTS)
        (memory,) = block.decode_states(template)
        self._features = Features(block.names, block.columns)
        self._state = template.from_memory(memory)

    def __repr__(self) -> str:
        terms = f"{len(self.selected)} of {len(self.coef)} terms"
        return f"LTSLassoFit({terms}, {self.n_kept} of {len(self.outlier)} rows kept)"


def fit_lts_lasso(
    X: Any,
    y: Any,
    n_basis: int | None = None,
    measure: str = "studentized",
    alpha: float | str = "auto",
    *,
    l1_ratio: float = 1.0,
    overlap: float | str = "auto",
    w: Any = None,
    seed: int = 0,
) -> LTSLassoFit:
    """Fit a lasso to the rows that remain after trimming by an outlier measure.

    The options are those of `LTSLasso`, and `w` holds sample weights, by which the majority is
    counted too. `alpha=0.0` gives the classical reweighted least trimmed squares.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 8))
    >>> y = 3 * X[:, 2] + rng.normal(0, 0.1, 100)
    >>> y[:5] += 20
    >>> fit = streamfit.fit_lts_lasso(X, y)
    >>> fit.selected, np.flatnonzero(fit.outlier).tolist()
    ([2], [0, 1, 2, 3, 4])

    """
    table = as_table(X)
    features = Features().add_table_columns(table)
    if len(features) > MAX_TERMS:
        raise ValueError(
            f"fit_lts_lasso takes at most {MAX_TERMS:,} features, not {len(features):,}"
        )
    options = LassoOptions(n_basis, measure, alpha, l1_ratio, overlap, seed)
    state = options.create_state(len(features), lars.BIC, _MIN_RANDOM_STARTS)
    rows = np.hstack(
        [table.values[:, features.find_source_columns(table)], convert_targets(table, y)]
    )
    weights = as_weights(1.0 if w is None else w, len(rows))
    is_present = np.abs(rows) <= MAX_READING
    is_usable = is_present.all(axis=1) & (weights > 0.0)
    if not is_usable.any():
        raise ValueError("there is no complete row of positive weight to fit")
    values = np.ascontiguousarray(rows[is_usable].T)
    state.centers[:] = np.median(values[:-1], axis=1)
    budgeted_starts = _START_BUDGET_MULTIPLICATIONS // (
        is_usable.sum() * (len(state.coefficients) + 1) ** 2
    )
    state.random_start_count = int(np.clip(budgeted_starts, _MIN_RANDOM_STARTS, MAX_RANDOM_STARTS))
    state, kept, usable_measures = _fit_values(state, values, weights[is_usable])
    outlier = np.asarray((np.isfinite(rows) & ~is_present).any(axis=1))
    measures = np.full(len(rows), np.nan)
    outlier[is_usable], measures[is_usable] = kept == 0.0, usable_measures
    return LTSLassoFit(state, features, outlier, measures)


def _fit_values(
    untrained: LTSLassoState, values: Array, weights: Array
) -> tuple[LTSLassoState, Array, Array]:
    """Return the fitted state, the mask of kept rows and their measures.

    Only the errors of a fit show whether the target is rounded. If so, the fit is repeated with
    that noise floor.
    """
    state, row_count = copy.deepcopy(untrained), len(weights)
    kept, measures = np.empty(row_count), np.empty(row_count)
    compile_batch_fit()(state.memory, values, weights, kept, measures)
    sources, no_targets = np.arange(len(values) - 1), np.empty((row_count, 0))
    results = run_block(state, "predict_row", values.T, sources, no_targets, UNIT_WEIGHTS)
    quantization = QuantizationEstimator()
    compile_target_observer()(
        quantization.memory, values[-1], values[-1] - results[PREDICTION, :, 0]
    )
    untrained.quantization_step = quantization.get_step()
    if compute_min_sd(0.0, 0.0, untrained.quantization_step) <= state.sd:
        return state, kept, measures
    compile_batch_fit()(untrained.memory, values, weights, kept, measures)
    return untrained, kept, measures
