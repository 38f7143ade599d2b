"""Noise on every row that is not white and Gaussian."""

from collections.abc import Iterable

import numpy as np

from streamfit.streams import processes
from streamfit.streams.arrays import Floats, Mask, Sample
from streamfit.streams.contamination import Columns, Contamination
from streamfit.validation import check_real

# Heavy tails have no natural cutoff. Gaussian noise exceeds this with probability 6e-7.
_OUTLIER_THRESHOLD_SCALES = 5.0


class HeavyTails(Contamination):
    """Student's t noise. Rows where it exceeds five times its scale are marked as outliers.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs.
    size
        Scale of the noise, in robust standard deviations of the column.
    degrees_of_freedom
        1 is Cauchy noise; the variance is infinite up to 2.
    on, seed
        As for `Spikes`.

    Examples
    --------
    >>> from streamfit import streams
    >>> stream = streams.HeavyTails(streams.Hyperplane(), degrees_of_freedom=1)
    >>> print(f"{stream.arrays().outlier.mean():.1f}")
    0.1

    """

    def __init__(
        self,
        stream: Iterable[Sample],
        size: float = 0.1,
        *,
        degrees_of_freedom: float = 2.0,
        on: Columns = None,
        seed: int = 0,
    ) -> None:
        self.size = check_real("size", size, minimum=0)
        self.degrees_of_freedom = check_real("degrees_of_freedom", degrees_of_freedom, minimum=0.1)
        super().__init__(stream, on, seed)

    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        noise = self.size * rng.standard_t(self.degrees_of_freedom, readings.shape)
        readings += scales * noise
        return np.asarray((np.abs(noise) > _OUTLIER_THRESHOLD_SCALES * self.size).any(axis=1))


class ColouredNoise(Contamination):
    """Gaussian noise that is correlated in time (first-order autoregressive). Marks no outliers.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs.
    size
        Standard deviation of the noise, in robust standard deviations of the column.
    correlation
        Correlation of successive values.
    on, seed
        As for `Spikes`.

    Examples
    --------
    >>> import numpy as np
    >>> from streamfit import streams
    >>> data = streams.ColouredNoise(streams.Hyperplane(noise=0), correlation=0.9).arrays()
    >>> noise = data.y - data.y_clean
    >>> print(f"{np.corrcoef(noise[1:], noise[:-1])[0, 1]:.1f}")
    0.9

    """

    def __init__(
        self,
        stream: Iterable[Sample],
        size: float = 0.1,
        *,
        correlation: float = 0.9,
        on: Columns = None,
        seed: int = 0,
    ) -> None:
        self.size = check_real("size", size, minimum=0)
        self.correlation = check_real("correlation", correlation, minimum=-1, maximum=1)
        super().__init__(stream, on, seed)

    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        white = rng.normal(size=readings.shape)
        readings += self.size * scales * processes.apply_ar1_filter(white, self.correlation)
        return np.zeros(self.n_samples, dtype=bool)
