"""The surface-fitting experiment of Oja and Wang."""

import numpy as np

from streamfit.streams import processes
from streamfit.streams.arrays import StreamArrays
from streamfit.streams.base import Stream
from streamfit.validation import check_integer, check_real


class PaperEllipsoid(Stream):
    """Points on `0.04 x² + 0.0625 y² + 0.1111 z² = 1`, in random order. The target is `None`.

    The defaults are the paper's Gaussian case, and `noise=0, n_outliers=6` is its outlier
    case. The paper gives neither the size of the errors nor the layout of the points: here
    they are uniform on a sphere that is then stretched.

    Parameters
    ----------
    n_samples
        Number of points.
    noise
        Standard deviation of the noise on each coordinate.
    n_outliers
        Number of points that are displaced from the surface.
    outlier_size
        Standard deviation of that displacement on each coordinate.
    seed
        Random seed.

    Attributes
    ----------
    coefficients
        The true weights of `x²`, `y²` and `z²`.

    Examples
    --------
    >>> from streamfit import streams
    >>> stream = streams.PaperEllipsoid(noise=0, n_outliers=6)
    >>> level = stream.arrays().X ** 2 @ stream.coefficients
    >>> int((abs(level - 1) > 1e-9).sum())
    6

    References
    ----------
    [^1]: Oja, E. and Wang, L., 1996. Robust fitting by nonlinear neural units. Neural Networks 9.

    """

    coefficients = (0.04, 0.0625, 0.1111)

    def __init__(
        self,
        n_samples: int = 993,
        *,
        noise: float = 0.3,
        n_outliers: int = 0,
        outlier_size: float = 5.0,
        seed: int = 0,
    ) -> None:
        super().__init__(n_samples, 3, seed)
        self.noise = check_real("noise", noise, minimum=0)
        self.n_outliers = check_integer("n_outliers", n_outliers, minimum=0, maximum=n_samples)
        self.outlier_size = check_real("outlier_size", outlier_size, minimum=0)

    def arrays(self) -> StreamArrays:
        rng = self._create_generator()
        direction, noise, displacement = rng.normal(size=(3, self.n_samples, 3))
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        X_clean = direction / np.sqrt(self.coefficients)
        outlier = processes.draw_row_mask(rng, self.n_samples, self.n_outliers)
        return StreamArrays(
            features=("x", "y", "z"),
            X=X_clean + self.noise * noise + self.outlier_size * displacement * outlier[:, None],
            y=np.full(self.n_samples, np.nan),
            X_clean=X_clean,
            y_clean=np.full(self.n_samples, np.nan),
            outlier=outlier,
        )
