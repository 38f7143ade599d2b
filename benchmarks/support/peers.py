"""The accuracy score and its baselines: peers tuned in hindsight, and an oracle."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import padasip  # type: ignore[import-untyped]
from river import linear_model, neighbors, optim, preprocessing
from scipy.signal import lfilter

from benchmarks.support.families import Family
from streamfit.streams import StreamArrays
from streamfit.streams.arrays import Floats, Mask

WARM_UP_ROWS = 100
# A peer tuned on the first seed is retuned on all seeds if it is within this factor of the best.
RETUNE_ERROR_RATIO = 1.25

type GridIndex = tuple[int, ...]


def find_scored_rows(data: StreamArrays) -> Mask:
    is_finite = np.isfinite(data.y_clean) & np.isfinite(data.X_clean).all(axis=1)
    return np.asarray(is_finite & (np.arange(len(data)) >= WARM_UP_ROWS))


class Trial:
    """One stream, converted once for the many models that will run on it."""

    def __init__(self, data: StreamArrays) -> None:
        self.data = data
        self.is_scored = find_scored_rows(data)

    def compute_error(self, model: Any, max_error: float = math.inf) -> float:
        """Return the mean absolute error of the clean-input prediction against the clean output.

        Each row is predicted before it is learned. A model that diverges scores infinity, as
        does one that is stopped early because its error must exceed `max_error`.
        """
        scored_count = int(self.is_scored.sum())
        total, max_total = 0.0, max_error * scored_count
        rows = self._vector_rows if isinstance(model, PadasipAdapter) else self._dict_rows
        for x, y, x_clean, y_clean, is_scored in rows:
            if is_scored:
                total += abs(model.predict_one(x_clean) - y_clean)
                if not total < max_total:
                    return math.inf
            model.learn_one(x, y)
        return float(total / scored_count)

    @functools.cached_property
    def _dict_rows(self) -> list[tuple[Any, ...]]:
        names = self.data.features
        return self._convert_rows(lambda row: dict(zip(names, row.tolist(), strict=True)))

    @functools.cached_property
    def _vector_rows(self) -> list[tuple[Any, ...]]:
        return self._convert_rows(lambda row: np.append(row, 1.0))

    def _convert_rows(self, convert: Callable[[Floats], Any]) -> list[tuple[Any, ...]]:
        data = self.data
        X, X_clean = map(convert, data.X), map(convert, data.X_clean)
        columns = X, data.y.tolist(), X_clean, data.y_clean.tolist(), self.is_scored.tolist()
        return list(zip(*columns, strict=True))


class PadasipAdapter:
    """A padasip filter with river's interface. The last input column is the bias."""

    def __init__(self, class_name: str, n_features: int, **options: float) -> None:
        self.filter = getattr(padasip.filters, class_name)(n_features + 1, w="zeros", **options)
        self.predict_one = self.filter.predict

    def learn_one(self, x: Floats, y: float) -> None:
        self.filter.adapt(y, x)


class BiasAdapter:
    """Adds a constant feature for a model that has no intercept."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def predict_one(self, x: dict[Any, float]) -> Any:
        return self.model.predict_one({**x, "bias": 1.0})

    def learn_one(self, x: dict[Any, float], y: float) -> None:
        self.model.learn_one({**x, "bias": 1.0}, y)


class ScaledModel:
    """`StandardScaler() | model`, without a pipeline's cost per call."""

    def __init__(self, model: Any) -> None:
        self.scaler = preprocessing.StandardScaler()
        self.model = model

    def predict_one(self, x: dict[Any, float]) -> Any:
        return self.model.predict_one(self.scaler.transform_one(x))

    def learn_one(self, x: dict[Any, float], y: float) -> None:
        self.scaler.learn_one(x)
        self.model.learn_one(self.scaler.transform_one(x), y)


@dataclasses.dataclass(frozen=True)
class Peer:
    """A learner and its search grid. `create_model` takes the feature count and the options."""

    name: str
    create_model: Callable[..., Any]
    grid: Mapping[str, Sequence[Any]]
    scaled: bool = False

    def get_options(self, grid_index: GridIndex) -> dict[str, Any]:
        return {
            name: axis[i] for (name, axis), i in zip(self.grid.items(), grid_index, strict=True)
        }

    def compute_error(
        self, grid_index: GridIndex, trials: Sequence[Trial], max_error: float
    ) -> float:
        total = 0.0
        for trial in trials:
            model = self.create_model(len(trial.data.features), **self.get_options(grid_index))
            try:
                with np.errstate(all="ignore"):
                    remaining_error = max_error * len(trials) - total
                    total += trial.compute_error(
                        ScaledModel(model) if self.scaled else model, remaining_error
                    )
            except ArithmeticError, np.linalg.LinAlgError:
                return math.inf
            if total == math.inf:
                break
        return total / len(trials)

    def iterate_coarse_grid(self) -> Iterator[GridIndex]:
        """Every fourth value of each axis."""
        return itertools.product(*(range(0, len(axis), 4) for axis in self.grid.values()))

    def iterate_neighbors(self, grid_index: GridIndex) -> Iterator[GridIndex]:
        """Yield one step along an axis, or along the first two, since rate and width interact."""
        sizes = [len(axis) for axis in self.grid.values()]
        for step in itertools.product((0, -1, 1), repeat=len(sizes)):
            neighbor = tuple(i + delta for i, delta in zip(grid_index, step, strict=True))
            is_in_bounds = all(0 <= i < size for i, size in zip(neighbor, sizes, strict=True))
            if is_in_bounds and (np.count_nonzero(step) == 1 or not any(step[2:])):
                yield neighbor

    def tune_options(
        self, trials: Sequence[Trial], start: GridIndex | None = None
    ) -> tuple[float, GridIndex]:
        """Evaluate the coarse grid, or `start`, then run greedy local search on the full grid."""
        pending = list(self.iterate_coarse_grid()) if start is None else [start]
        best_error, best = math.inf, pending[0]
        visited: set[GridIndex] = set()
        while pending:
            for grid_index in pending:
                if (error := self.compute_error(grid_index, trials, best_error)) < best_error:
                    best_error, best = error, grid_index
            visited.update(pending)
            pending = [
                grid_index
                for grid_index in self.iterate_neighbors(best)
                if grid_index not in visited
            ]
        return best_error, best


def _build_halving_sequence(first: float, count: int) -> tuple[float, ...]:
    return tuple(first / 2**i for i in range(count))


def _create_sgd_factory(loss: Callable[..., Any]) -> Callable[..., Any]:
    def create_model(n_features: int, rate: float, intercept_boost: float, **width: float) -> Any:
        return linear_model.LinearRegression(
            optim.SGD(rate), loss(**width), intercept_lr=rate * intercept_boost
        )

    return create_model


def _create_bayesian(n_features: int, memory: float, beta: float) -> Any:
    smoothing = None if memory == math.inf else 1 - 1 / memory
    return BiasAdapter(linear_model.BayesianLinearRegression(beta=beta, smoothing=smoothing))


def _create_median_knn(n_features: int, window: int, k: int) -> Any:
    return neighbors.KNNRegressor(k, neighbors.LazySearch(window), aggregation_method="median")


def _create_rls(n_features: int, memory: float, eps: float) -> Any:
    return PadasipAdapter("FilterRLS", n_features, mu=1 - 1 / memory, eps=eps)


def _create_gmcc(n_features: int, rate: float, lambd: float, alpha: float) -> Any:
    # padasip multiplies its step by lambd and alpha; dividing keeps the axes independent.
    return PadasipAdapter(
        "FilterGMCC", n_features, mu=rate / (lambd * alpha), lambd=lambd, alpha=alpha
    )


def _create_llncosh(n_features: int, rate: float, lambd: float) -> Any:
    return PadasipAdapter("FilterLlncosh", n_features, mu=rate, lambd=lambd)


# Unscaled raw units need rates near 1e-9; standardized ones never do.
RATES = _build_halving_sequence(1.0, 35)
SCALED_RATES = _build_halving_sequence(1.0, 17)
LOSS_WIDTHS = _build_halving_sequence(8.0, 11)
INTERCEPT_RATE_FACTORS = (1.0, 0.25, 4.0, 16.0, 1e2, 1e4, 1e6)
MEMORIES = (*(5 * 2**i for i in range(11)), math.inf)
LOSSES: dict[str, tuple[Callable[..., Any], dict[str, Sequence[float]]]] = {
    "squared": (optim.losses.Squared, {}),
    "Huber": (optim.losses.Huber, {"epsilon": LOSS_WIDTHS}),
    "absolute": (optim.losses.Absolute, {}),
    "Cauchy": (optim.losses.Cauchy, {"C": LOSS_WIDTHS}),
}


def _create_river_peers(scaled: bool) -> Iterator[Peer]:
    suffix = ", scaled" if scaled else ""
    for name, (loss, width) in LOSSES.items():
        rates, intercept_factors = (
            (SCALED_RATES, (0.25, 1.0, 4.0)) if scaled else (RATES, sorted(INTERCEPT_RATE_FACTORS))
        )
        grid = {"rate": rates, **width, "intercept_boost": intercept_factors}
        yield Peer(f"river {name}{suffix}", _create_sgd_factory(loss), grid, scaled)
    grid = {"memory": MEMORIES, "beta": (100.0, 1.0, 0.01)}
    yield Peer(f"river Bayesian{suffix}", _create_bayesian, grid, scaled)
    grid = {"window": (50, 100, 200, 400, 800, 1600), "k": (5, 9, 15, 25)}
    yield Peer(f"river median kNN{suffix}", _create_median_knn, grid, scaled)


PEERS = (
    *_create_river_peers(scaled=False),
    *_create_river_peers(scaled=True),
    Peer("padasip RLS", _create_rls, {"memory": MEMORIES, "eps": (1e-3, 0.1, 10.0)}),
    Peer(
        "padasip GMCC",
        _create_gmcc,
        {"rate": RATES, "lambd": _build_halving_sequence(4, 13), "alpha": (2, 1.5, 1.1)},
    ),
    Peer(
        "padasip Llncosh",
        _create_llncosh,
        {"rate": RATES, "lambd": _build_halving_sequence(64, 11)},
    ),
)


def select_peers(family: Family) -> list[Peer]:
    """Return the peers. On a curve of one or two inputs kNN is best, and needs a larger k."""
    larger_grid = {"window": (200, 400, 800, 1600, 3200), "k": (15, 25, 35, 51, 75, 111)}
    return [
        dataclasses.replace(peer, grid=larger_grid) if family.n_basis and "k" in peer.grid else peer
        for peer in PEERS
    ]


def tune_peers(family: Family, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Each peer's best setting and its mean error over the trials, best peer first."""
    peers, first_results = select_peers(family), []
    for peer in peers:
        _, grid_index = peer.tune_options(trials[:1])
        first_results.append((peer.compute_error(grid_index, trials, math.inf), grid_index))
    min_error = min(error for error, _ in first_results)
    results = []
    for peer, (error, grid_index) in zip(peers, first_results, strict=True):
        if error < RETUNE_ERROR_RATIO * min_error or error == math.inf:
            error, grid_index = peer.tune_options(trials, grid_index)
        results.append({"name": peer.name, "error": error, "setting": peer.get_options(grid_index)})
    return sorted(results, key=lambda result: result["error"])


ORACLE_MEMORIES = (*(round(10 * 2 ** (i / 2)) for i in range(18)), math.inf)
ORACLE_RIDGES = (1e-4, 1e-2, 0.3)
# Gaussian bases along each input, for one input and for two.
ORACLE_BASIS_COUNTS = {1: 10, 2: 5}


def compute_oracle_error(family: Family, trials: Sequence[Trial]) -> float:
    """Score least squares with known outliers, active features and switches, at its best memory."""
    return min(
        float(
            np.mean(
                [_compute_oracle_errors(family, trial, memory) for trial in trials], axis=0
            ).min()
        )
        for memory in ORACLE_MEMORIES
    )


def _compute_oracle_errors(family: Family, trial: Trial, memory: float) -> list[float]:
    """The error at each of `ORACLE_RIDGES`. This is RLS, solved for all rows at once."""
    data = trial.data
    observed, clean = _build_oracle_features(family, data)
    rows = np.column_stack([np.ones(len(data)), observed, data.y])
    rows[data.outlier] = 0.0
    regimes = np.split(rows[:, :, None] * rows[:, None, :], data.switches)
    running_scatter = np.concatenate(
        [lfilter([1], [1, 1 / memory - 1], r, axis=0) for r in regimes]
    )
    # Row k is predicted from the rows before it.
    scatter = np.roll(running_scatter, 1, axis=0)
    scatter[[0, *data.switches]] = 0.0
    scatter = scatter[trial.is_scored]
    gram, moment = scatter[:, :-1, :-1], scatter[:, :-1, -1:]
    if family.noisy_inputs:
        gram = gram - _estimate_noise_scatter(scatter)[:, :-1, :-1]
    errors = []
    for ridge in ORACLE_RIDGES:
        weights = np.linalg.solve(gram + ridge * np.eye(gram.shape[1]), moment)[:, :, 0]
        prediction = weights[:, 0] + (weights[:, 1:] * clean[trial.is_scored]).sum(axis=1)
        errors.append(float(np.abs(prediction - data.y_clean[trial.is_scored]).mean()))
    return errors


def _estimate_noise_scatter(scatter: Floats) -> Floats:
    """Return λI, for the centered scatter's smallest eigenvalue λ. TLS subtracts it from XᵀX."""
    sums = scatter[:, 1:, :1]
    centered = scatter[:, 1:, 1:] - sums * sums.transpose(0, 2, 1) / scatter[:, :1, :1]
    noisy_columns = np.diag([0.0] + [1.0] * centered.shape[1])
    return np.asarray(np.linalg.eigvalsh(centered)[:, :1, None] * noisy_columns)


def _build_oracle_features(family: Family, data: StreamArrays) -> tuple[Floats, Floats]:
    if family.n_basis:
        return _evaluate_gaussian_basis(data.X), _evaluate_gaussian_basis(data.X_clean)
    active = slice(None) if data.weights is None else data.weights.any(axis=0)
    observed, clean = data.X[:, active], data.X_clean[:, active]
    if family.noisy_inputs:
        # Rescaling a column would break the equal noise that total least squares assumes.
        return observed, clean
    center, scale = np.nanmean(clean, axis=0), np.nanstd(clean, axis=0)
    return (observed - center) / scale, (clean - center) / scale


def _evaluate_gaussian_basis(X: Floats) -> Floats:
    axis, spacing = np.linspace(0, 1, ORACLE_BASIS_COUNTS[X.shape[1]], retstep=True)
    centers = np.array(list(itertools.product(axis, repeat=X.shape[1])))
    distance = np.linalg.norm(X[:, None] - centers, axis=2)
    return np.asarray(np.exp(-0.5 * (distance / (1.2 * spacing)) ** 2))


def describe_search(family: Family) -> str:
    """Everything about the search that a cached score depends on."""
    grids = [(peer.name, peer.grid) for peer in select_peers(family)]
    return repr(
        (
            grids,
            WARM_UP_ROWS,
            RETUNE_ERROR_RATIO,
            ORACLE_MEMORIES,
            ORACLE_RIDGES,
            ORACLE_BASIS_COUNTS,
        )
    )
