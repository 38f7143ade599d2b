"""Linear relations that drift or switch, with a target and without."""

import numpy as np

from streamfit.streams import processes
from streamfit.streams.arrays import Floats, StreamArrays
from streamfit.streams.base import Stream, create_feature_names
from streamfit.validation import check_choice, check_integer, check_real

# The inputs of `raw_units=True`.
_RAW_CORRELATION = 0.9
_RAW_LOG10_SCALE_RANGE = (-2, 3)


class Hyperplane(Stream):
    """A linear regression whose weights may drift or switch.

    The inputs are standard normal. Active weights start between 0.5 and 1.5 in magnitude.

    Parameters
    ----------
    n_samples
        Length of the stream.
    n_features
        Number of inputs, named `x0`, `x1` and so on.
    n_active
        How many inputs, chosen at random, have a weight. All of them by default.
    noise
        Standard deviation of the noise on the target.
    input_noise
        Standard deviation of the noise on each input, as a fraction of that input's own.
    drift
        The root mean square change of each active weight in 1000 samples.
    drift_kind
        `"smooth"` for slow sinusoids, `"walk"` for a random walk.
    switch_every
        Draw new weights and a new intercept after this many samples.
    raw_units
        Correlate adjacent inputs at 0.9, give them large offsets, and vary their scales
        from 0.01 to 1000.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> stream = streams.Hyperplane(n_samples=900, n_features=3, switch_every=300)
    >>> x, y = next(iter(stream))
    >>> list(x)
    ['x0', 'x1', 'x2']
    >>> data = stream.arrays()
    >>> data.weights.shape, data.switches
    ((900, 3), (300, 600))

    """

    def __init__(
        self,
        n_samples: int = 4000,
        n_features: int = 5,
        *,
        n_active: int | None = None,
        noise: float = 0.1,
        input_noise: float = 0.0,
        drift: float = 0.0,
        drift_kind: str = "smooth",
        switch_every: int | None = None,
        raw_units: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(n_samples, check_integer("n_features", n_features, minimum=1), seed)
        self.n_active = (
            n_features
            if n_active is None
            else check_integer("n_active", n_active, minimum=0, maximum=n_features)
        )
        self.noise = check_real("noise", noise, minimum=0)
        self.input_noise = check_real("input_noise", input_noise, minimum=0)
        self.drift = check_real("drift", drift, minimum=0)
        self.drift_kind = check_choice("drift_kind", drift_kind, processes.DRIFT_KINDS)
        self.switch_every = (
            None if switch_every is None else check_integer("switch_every", switch_every, minimum=1)
        )
        self.raw_units = raw_units

    def arrays(self) -> StreamArrays:
        # One generator per component, so that an option does not affect the other components.
        model_rng, input_rng, noise_rng, unit_rng = self._create_generator().spawn(4)
        regime, switches = processes.assign_regimes(self.n_samples, self.switch_every)
        weights, intercept = self._generate_true_model(model_rng, regime)
        X_clean = input_rng.normal(size=weights.shape)
        scale = np.ones(self.n_features)
        if self.raw_units:
            scale = unit_rng.permutation(np.logspace(*_RAW_LOG10_SCALE_RANGE, self.n_features))
            center = unit_rng.uniform(3, 10, self.n_features)
            X_clean = (processes.apply_ar1_filter(X_clean.T, _RAW_CORRELATION).T + center) * scale
            weights, intercept = weights / scale, intercept - weights @ center
        X_clean = np.ascontiguousarray(X_clean)
        y_clean = (X_clean * weights).sum(axis=1) + intercept
        return StreamArrays(
            features=create_feature_names(self.n_features),
            y=y_clean + self.noise * noise_rng.normal(size=self.n_samples),
            X=X_clean + self.input_noise * scale * noise_rng.normal(size=X_clean.shape),
            X_clean=X_clean,
            y_clean=y_clean,
            outlier=np.zeros(self.n_samples, dtype=bool),
            weights=weights,
            intercept=intercept,
            switches=switches,
        )

    def _generate_true_model(
        self, rng: np.random.Generator, regime: np.ndarray
    ) -> tuple[Floats, Floats]:
        active = rng.permutation(self.n_features) < self.n_active
        shape = (regime[-1] + 1, self.n_features)
        starts = rng.choice([-1.0, 1.0], shape) * rng.uniform(0.5, 1.5, shape)
        intercepts = rng.normal(size=len(starts))
        path = processes.generate_drift_path(
            rng, (self.n_samples, self.n_features), self.drift, self.drift_kind
        )
        return np.where(active, starts[regime] + path, 0.0), intercepts[regime]


class SensorArray(Stream):
    """Redundant sensors, whose readings lie near a hyperplane. The target is `None`.

    The arrays' `normal` and `offset` give the hyperplane at each sample. Within it the
    readings have a standard deviation of 1 in every direction.

    Parameters
    ----------
    n_samples
        Length of the stream.
    n_features
        Number of sensors, named `x0`, `x1` and so on.
    noise
        Standard deviation of each sensor's noise.
    drift
        The approximate rotation of the normal in 1000 samples, in radians.
    drift_kind
        `"smooth"` for slow sinusoids, `"walk"` for a random walk.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> data = streams.SensorArray(drift=0.2).arrays()
    >>> distance = (data.normal * data.X).sum(axis=1) + data.offset
    >>> print(f"{distance.std():.2f}")
    0.05

    """

    def __init__(
        self,
        n_samples: int = 4000,
        n_features: int = 4,
        *,
        noise: float = 0.05,
        drift: float = 0.0,
        drift_kind: str = "smooth",
        seed: int = 0,
    ) -> None:
        super().__init__(n_samples, check_integer("n_features", n_features, minimum=2), seed)
        self.noise = check_real("noise", noise, minimum=0)
        self.drift = check_real("drift", drift, minimum=0)
        self.drift_kind = check_choice("drift_kind", drift_kind, processes.DRIFT_KINDS)

    def arrays(self) -> StreamArrays:
        rng = self._create_generator()
        shape = (self.n_samples, self.n_features)
        start, center = rng.normal(size=(2, self.n_features))
        deviation, noise = rng.normal(size=(2, *shape))
        # Only the n - 1 directions orthogonal to the normal rotate it.
        drift_per_feature = self.drift / (self.n_features - 1) ** 0.5
        path = processes.generate_drift_path(rng, shape, drift_per_feature, self.drift_kind)
        normal = start / np.linalg.norm(start) + path
        normal /= np.linalg.norm(normal, axis=1, keepdims=True)
        X_clean = center + deviation - normal * (deviation * normal).sum(axis=1, keepdims=True)
        return StreamArrays(
            features=create_feature_names(self.n_features),
            X=X_clean + self.noise * noise,
            y=np.full(self.n_samples, np.nan),
            X_clean=X_clean,
            y_clean=np.full(self.n_samples, np.nan),
            outlier=np.zeros(self.n_samples, dtype=bool),
            normal=normal,
            offset=-normal @ center,
        )
