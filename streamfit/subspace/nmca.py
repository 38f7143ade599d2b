"""Oja and Wang's nonlinear minor component analysis."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from river import base

from streamfit.base.batches import Batch, BatchSignature, RowBatch
from streamfit.base.conversion import Array, as_table, wrap_like
from streamfit.base.features import Features, check_per_feature, convert_sample
from streamfit.base.learner import Sample, get_named_features
from streamfit.base.locking import lock_free
from streamfit.base.regressor import WarmStartRegressor
from streamfit.base.result import Result
from streamfit.regression.kernels.change_handling import ChangeAwareState
from streamfit.runtime.state import ABSENT, MAX_READING, LearnerState
from streamfit.subspace.kernels.minor_subspace.state import MinorSubspaceState
from streamfit.subspace.kernels.row_imputation import compile_row_imputer
from streamfit.subspace.minor_subspace import check_component_count, create_subspace_state
from streamfit.subspace.solver_options import NMCALearner, PerFeature

_NO_TARGETS = np.empty(0)


class NMCA(NMCALearner, base.AnomalyDetector, base.Transformer):
    """Tracks the hyperplane `normal · x + offset = 0` that a stream of points lies near.

    This is robust total least squares: it minimizes orthogonal distances to the plane.

    Parameters
    ----------
    n_components
        The number k of minor components, or `"auto"` to choose it from the spectrum. With k > 1
        the points lie near the intersection of k hyperplanes, such as a line in space. Distances
        are then unsigned, and `rate`, `beta`, `normalize` and `initial_normal` do not apply.
    solver
        `"recursive"` has no learning rate, starts robustly and costs O(d²) a row. `"gradient"` is
        the paper's rule (95), at O(d).
    memory
        The memory in samples: a number, `math.inf` or `"auto"`.
    noise
        The features' relative noise levels, as a dict or a sequence, with 0 for an exact one.
        They are equal by default.
    function
        The gradient solver's learning function g: `"tanh"`, `"huber"`, `"cauchy"`, `"sign"`, or
        `"linear"`, which is plain minor component analysis and rejects nothing.
    rate
        The gradient solver's α. By default it adapts to the noise level and the drift.
    beta
        The gradient solver's β. By default it adapts to the noise level.
    normalize
        Whether the gradient solver standardizes its input and rejects outliers. Otherwise it is
        exactly (95): it has no offset, and needs `rate` and `beta`.
    initial_normal
        The initial normal, as a dict or a sequence. By default all its entries are equal.
    seed
        Seeds the random starts of least trimmed squares.

    Examples
    --------
    >>> import streamfit
    >>> line = streamfit.NMCA()
    >>> for i in range(100):
    ...     line.learn_one({"u": 4 * i, "v": 10 - 3 * i + (500 if i % 9 == 8 else 0)})
    >>> {name: round(value, 6) for name, value in line.normal.items()}, round(line.offset, 6)
    ({'u': 0.6, 'v': 0.8}, -8.0)
    >>> round(line.predict_one({"u": 0, "v": 15}), 6)
    4.0

    References
    ----------
    E. Oja and L. Wang, Robust fitting by nonlinear neural units, Neural Networks 9 (1996).

    """

    batch_signature = BatchSignature("none")

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        solver: str = "recursive",
        memory: float | str = "auto",
        noise: PerFeature = None,
        function: str = "tanh",
        rate: float | None = None,
        beta: float | None = None,
        normalize: bool = True,
        initial_normal: PerFeature = None,
        seed: int = 0,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.memory = memory
        self.noise = noise
        self.function = function
        self.rate = rate
        self.beta = beta
        self.normalize = normalize
        self.initial_normal = initial_normal
        self.seed = seed
        self.reset()

    def _get_initial_features(self) -> Features:
        check_per_feature(self.noise, "noise", least=0.0)
        check_per_feature(self.initial_normal, "initial_normal")
        return get_named_features(self.initial_normal)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        for options in super()._unit_test_params():
            yield options
            yield options | {"n_components": 2}

    def _create_state(self, features: Features) -> LearnerState:
        if check_component_count(self.n_components) != 1:
            return create_subspace_state(self, features)
        default = 1.0 if self.initial_normal is None else 0.0
        normal = np.array(features.expand_option(self.initial_normal, "initial_normal", default))
        if len(normal) and not normal.any():
            raise ValueError("initial_normal must not be all zeros")
        plane = np.append(0.0, normal / np.linalg.norm(normal))
        return self._create_solver_state(features.expand_option(self.noise, "noise", 1.0), plane)

    @property
    def components(self) -> Array:
        """The k × d orthonormal minor components, with columns in the order first given."""
        indices = {name: index for index, name in enumerate(self._features.columns, 1)}
        return self._get_planes()[:, [indices[name] for name in self._features.names]]

    @property
    def offsets(self) -> Array:
        """The offsets of the subspace `components @ x + offsets = 0`."""
        return self._get_planes()[:, 0] + 0.0

    @property
    def normal(self) -> dict[Hashable, float]:
        """The first component. If it is the only one, its orientation is continuous in time."""
        return self._features.to_dict(self._state.plane[1:])

    @property
    def offset(self) -> float:
        return float(self._state.plane[0]) + 0.0

    @lock_free
    def learn_one(self, x: Sample, w: float = 1.0) -> None:
        """Learn a point. `w` is its weight relative to the others."""
        self._learn_one(x, None, w)

    @lock_free
    def predict_one(self, x: Sample) -> float:
        """The distance from the subspace. It is signed if `n_components` is 1."""
        return self._evaluate_one("predict_row", x, None)[0]

    @lock_free
    def score_one(self, x: Sample) -> float:
        """The distance from the plane, in standard deviations of an inlier's distance."""
        return self._score_one(x, None)

    def is_outlier(self, x: Sample) -> bool:
        """Whether learning this point now would flag it."""
        return self._is_outlier(x, None)

    def transform_one(self, x: Sample) -> dict[Hashable, float]:
        """The maximum-likelihood projection onto the subspace: orthogonal, for equal noise."""
        values = convert_sample(x)
        point = self._features.to_vector(self._select_values(values))
        projected = self._project_points(point[None, :])[0]
        return values | self._features.match_positions(values).to_dict(projected)

    @lock_free
    def learn_many(self, X: Any, w: Any = None) -> None:
        """Learn the rows of a frame or an array, in order."""
        self.process(X, w=w)

    @lock_free
    def process(self, X: Any, *, w: Any = None) -> Result:
        """Score each point and then learn it. Prediction and error are both the distance."""
        return self._process_rows(X, _NO_TARGETS, w, False)

    def score_many(self, X: Any) -> Array:
        """`score_one` for each row."""
        return self._evaluate_many("score_row", as_table(X)).score

    def transform_many(self, X: Any) -> Any:
        """`transform_one` for each row, as a frame or an array with the same columns."""
        table = as_table(X)
        sources = self._find_sources(table)
        points = np.where(sources >= 0, table.values[:, sources] + 0.0, ABSENT)
        projected = self._project_points(np.ascontiguousarray(points))
        values = table.values.copy()
        values[:, sources[sources >= 0]] = projected[:, sources >= 0]
        return wrap_like(table, values)

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        table = as_table(X)
        return RowBatch(table, table.values[:, :0], w)

    def get_summary(self) -> dict[str, float]:
        normal = {f"normal_{name}": value for name, value in self.normal.items()}
        count = {} if self.n_components == 1 else {"n_components": len(self.offsets)}
        return {"scale": self.scale, **count, "offset": self.offset, **normal}

    def _get_planes(self) -> Array:
        """Return a row for each component: its offset, then its normal in state order."""
        state = self._state
        return state.planes if isinstance(state, MinorSubspaceState) else state.plane[None]

    def _compile(self) -> None:
        super()._compile()
        if not isinstance(self._state, MinorSubspaceState):
            compile_row_imputer(self._state.type_name)

    def _project_points(self, points: Array) -> Array:
        """Return x − N Cᵀ (C N Cᵀ)⁺ (C x + offsets), for the noise variances N.

        This first imputes `points` in place.
        """
        planes = self._get_planes()
        offsets, normals = planes[:, 0], planes[:, 1:]
        state, noise_levels = self._state, self._features.expand_option(self.noise, "noise", 1.0)
        if isinstance(state, MinorSubspaceState):
            np.copyto(points, state.centers, where=~(np.abs(points) <= MAX_READING))
        else:
            compile_row_imputer(state.type_name)(state.memory, points)
        metric = (
            state.tracker.get_metric()[1:]
            if isinstance(state, ChangeAwareState)
            else np.square(noise_levels)
        )
        directions = metric * normals
        directions = np.linalg.pinv(directions @ normals.T) @ directions
        return points - (points @ normals.T + offsets) @ directions


class NMCARegressor(NMCALearner, WarmStartRegressor):
    """Robust total least squares: regression for inputs that are noisy too.

    Least squares attenuates the weights of noisy inputs toward zero. This fits a hyperplane to
    the features and the target jointly, which removes that bias.

    Parameters
    ----------
    solver, memory, function, rate, beta, normalize, seed
        As for `NMCA`.
    noise
        Relative noise levels, with 0 for an exact column. They are equal by default. Give a
        sequence for the features and then the target, or a dict by feature. The target's level is
        under the key `"y"`, unless a feature has that name. An omitted level is 1.
        Without `noise`, a direction with more noise than signal keeps its least-squares weight.
    initial_weights, initial_intercept
        As for `RobustRLS`.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.normal(size=(20_000, 1))
    >>> X = clean + rng.normal(0, 0.5, clean.shape)
    >>> y = 2 * clean[:, 0] + rng.normal(0, 0.5, len(clean))
    >>> for model in streamfit.RobustRLS(), streamfit.NMCARegressor():
    ...     model.learn_many(X, y)
    ...     print(round(model.weights[0], 1))
    1.6
    2.0

    """

    def __init__(
        self,
        *,
        solver: str = "recursive",
        memory: float | str = "auto",
        noise: PerFeature = None,
        function: str = "tanh",
        rate: float | None = None,
        beta: float | None = None,
        normalize: bool = True,
        initial_weights: PerFeature = None,
        initial_intercept: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.solver = solver
        self.memory = memory
        self.noise = noise
        self.function = function
        self.rate = rate
        self.beta = beta
        self.normalize = normalize
        self.initial_weights = initial_weights
        self.initial_intercept = initial_intercept
        self.seed = seed
        check_per_feature(noise, "noise", least=0.0)
        self.reset()

    def _create_state(self, features: Features) -> LearnerState:
        noise, target = self.noise, 1.0
        if isinstance(noise, Mapping):
            target = 1.0 if "y" in features.names else noise.get("y", 1.0)
        elif noise is not None and len(noise) == len(features) + 1:
            noise, target = noise[:-1], noise[-1]
        noise_levels = [*features.expand_option(noise, "noise", 1.0), target]
        return self._create_solver_state(noise_levels, self._build_initial_plane(features))

    @property
    def standard_errors(self) -> dict[Hashable, float]:
        """The standard error of each weight, to first order in the input noise."""
        if not isinstance(self._state, ChangeAwareState):
            raise AttributeError('standard errors need solver="recursive"')
        return self._features.to_dict(self._state.standard_errors)
