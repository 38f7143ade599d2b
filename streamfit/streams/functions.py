"""The curves and surfaces of Park and Konishi's simulations (their section 4.1)."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from streamfit.streams import processes
from streamfit.streams.arrays import Floats, StreamArrays
from streamfit.streams.base import Stream, create_feature_names
from streamfit.validation import check_choice, check_real

_Formulas = dict[str, Callable[..., Any]]
# The maximum shift of a drifting function, which keeps its extrema inside the unit interval.
_DRIFT_AMPLITUDE = 0.1


class _PaperFunction(Stream):
    _formulas: ClassVar[_Formulas]
    _input_count: ClassVar[int]

    def __init__(
        self,
        name: str,
        n_samples: int = 150,
        *,
        noise: float = 0.1,
        outlier_rate: float = 0.0,
        drift: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__(n_samples, self._input_count, seed)
        self.name = check_choice("name", name, self._formulas)
        self.noise = check_real("noise", noise, minimum=0)
        self.outlier_rate = check_real("outlier_rate", outlier_rate, minimum=0, maximum=1)
        self.drift = check_real("drift", drift, minimum=0)

    def truth(self, X: ArrayLike) -> Floats:
        """Return the function's value at each row of `X`, before any drift."""
        inputs = np.asarray(X, dtype=np.float64).reshape(-1, self.n_features)
        return np.asarray(self._formulas[self.name](*inputs.T))

    def arrays(self) -> StreamArrays:
        rng = self._create_generator()
        X = rng.uniform(size=(self.n_samples, self.n_features))
        distance = self.drift * np.arange(self.n_samples) / processes.DRIFT_SPAN_ROWS
        y_clean = self.truth(X - _DRIFT_AMPLITUDE * np.sin(distance / _DRIFT_AMPLITUDE)[:, None])
        y = y_clean + self.noise * self._compute_range() * rng.normal(size=self.n_samples)
        outlier_count = round(self.outlier_rate * self.n_samples)
        outlier = processes.draw_row_mask(rng, self.n_samples, outlier_count)
        y[outlier] = rng.normal(1.5 * y.max(), 1.0, outlier_count)
        return StreamArrays(
            features=create_feature_names(self.n_features),
            X=X,
            y=y,
            X_clean=X.copy(),
            y_clean=y_clean,
            outlier=outlier,
        )

    def _compute_range(self) -> float:
        grid = np.meshgrid(*[np.linspace(0, 1, 201)] * self.n_features)
        return float(np.ptp(self.truth(np.stack(grid, axis=-1))))


class Curve(_PaperFunction):
    """Park and Konishi's curve A or B, of one input `x0` that is uniform from 0 to 1.

    Parameters
    ----------
    name
        `"A"`, an arch with a ripple, or `"B"`, a wide dip and a narrow peak.
    n_samples
        Length of the stream.
    noise
        Standard deviation of the noise, as a fraction of the function's range.
    outlier_rate
        Fraction of the targets replaced by draws from `N(1.5 max(y), 1)`, as in the paper.
    drift
        The function shifts sinusoidally along its inputs, with amplitude 0.1. This is the
        maximum rate of that shift, per 1000 samples.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> curve = streams.Curve("A", outlier_rate=0.1)
    >>> int(curve.arrays().outlier.sum())
    15
    >>> curve.truth([0.25, 0.5]).round(3).tolist()
    [0.75, 1.0]

    """

    _input_count = 1
    _formulas: ClassVar[_Formulas] = {
        "A": lambda x: -4 * x * (x - 1) + np.sin(4 * np.pi * x) / 4,
        "B": lambda x: -0.5 * np.exp(-50 * (x - 0.3) ** 2) + 0.5 * np.exp(-250 * (x - 0.7) ** 2),
    }


class Surface(_PaperFunction):
    """Park and Konishi's surface C or D, of inputs `x0` and `x1` uniform on the unit square.

    Parameters
    ----------
    name
        `"C"`, two crossing waves, or `"D"`, a ripple around the origin.
    n_samples, noise, outlier_rate, drift, seed
        As for `Curve`.

    Examples
    --------
    >>> from streamfit import streams
    >>> streams.Surface("D").truth([[0, 0]]).tolist()
    [1.0]

    """

    _input_count = 2
    _formulas: ClassVar[_Formulas] = {
        "C": lambda x1, x2: np.sin(5 * x1 * x2) + np.cos(3 * (x1 + x2)),
        "D": lambda x1, x2: np.sinc(10 * np.hypot(x1, x2) / np.pi),
    }
