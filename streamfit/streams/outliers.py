"""Gross errors: isolated spikes, bursts and leverage points."""

from collections.abc import Iterable

import numpy as np

from streamfit.streams import processes
from streamfit.streams.arrays import Floats, Mask, Sample
from streamfit.streams.contamination import Columns, Contamination, check_run_lengths
from streamfit.validation import check_real


def _draw_offsets(rng: np.random.Generator, count: int, size: float, one_sided: bool) -> Floats:
    magnitudes = size * rng.uniform(0.5, 1.5, count)
    return magnitudes if one_sided else magnitudes * rng.choice([-1.0, 1.0], count)


class Spikes(Contamination):
    """Isolated gross errors. Each is added to one of the selected columns.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs.
    rate
        Fraction of the rows that are contaminated.
    size
        A spike is 0.5 to 1.5 times this many robust standard deviations of its column.
    one_sided
        Make every spike positive, so that they do not average out.
    on
        `"target"`, `"features"`, `"all"` or a list of feature names. By default the target, or
        the features if there is none.
    seed
        Random seed.

    Examples
    --------
    >>> from river import datasets
    >>> from streamfit import streams
    >>> data = streams.Spikes(datasets.TrumpApproval(), rate=0.1, seed=1).arrays()
    >>> int((data.y != data.y_clean).sum())
    100

    """

    def __init__(
        self,
        stream: Iterable[Sample],
        rate: float = 0.1,
        *,
        size: float = 5.0,
        one_sided: bool = False,
        on: Columns = None,
        seed: int = 0,
    ) -> None:
        self.rate = check_real("rate", rate, minimum=0, maximum=1)
        self.size = check_real("size", size, minimum=0)
        self.one_sided = one_sided
        super().__init__(stream, on, seed)

    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        spike_count = round(self.rate * self.n_samples)
        is_outlier = processes.draw_row_mask(rng, self.n_samples, spike_count)
        columns = rng.integers(len(scales), size=spike_count)
        readings[is_outlier, columns] += scales[columns] * _draw_offsets(
            rng, spike_count, self.size, self.one_sided
        )
        return is_outlier


class Bursts(Contamination):
    """Runs of gross errors. One offset lasts the whole run, so it looks like a change.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs.
    rate
        Fraction of the rows that are contaminated, to within one burst.
    length
        Rows in a burst: an integer, or (minimum, maximum).
    size, one_sided, on, seed
        As for `Spikes`.

    Examples
    --------
    >>> from streamfit import streams
    >>> stream = streams.Bursts(streams.Hyperplane(1000), rate=0.06, length=15)
    >>> int(stream.arrays().outlier.sum())
    60

    """

    def __init__(
        self,
        stream: Iterable[Sample],
        rate: float = 0.1,
        *,
        length: int | tuple[int, int] = (10, 20),
        size: float = 5.0,
        one_sided: bool = False,
        on: Columns = None,
        seed: int = 0,
    ) -> None:
        self.rate = check_real("rate", rate, minimum=0, maximum=1)
        self.length = check_run_lengths(length)
        self.size = check_real("size", size, minimum=0)
        self.one_sided = one_sided
        super().__init__(stream, on, seed)

    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        is_outlier = np.zeros(self.n_samples, dtype=bool)
        runs = processes.draw_runs(rng, self.n_samples, self.rate, self.length)
        for run, offset in zip(
            runs, _draw_offsets(rng, len(runs), self.size, self.one_sided), strict=True
        ):
            column = rng.integers(len(scales))
            readings[run, column] += scales[column] * offset
            is_outlier[run] = True
        return is_outlier


class Leverage(Contamination):
    """Bad leverage points: the inputs get large offsets, and the target is unchanged.

    Parameters
    ----------
    stream
        Any finite stream of `(x, y)` pairs.
    rate
        Fraction of the rows that are contaminated.
    size
        Each input moves by 0.5 to 1.5 times this many of its robust standard deviations.
    on
        `"features"` or a list of feature names.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> data = streams.Leverage(streams.Hyperplane(), rate=0.05).arrays()
    >>> bool(abs(data.X - data.X_clean)[data.outlier].min() > 2)
    True

    """

    def __init__(
        self,
        stream: Iterable[Sample],
        rate: float = 0.05,
        *,
        size: float = 5.0,
        on: Columns = "features",
        seed: int = 0,
    ) -> None:
        self.rate = check_real("rate", rate, minimum=0, maximum=1)
        self.size = check_real("size", size, minimum=0)
        super().__init__(stream, "features" if on is None else on, seed)
        if self.n_features in self._columns:
            raise ValueError(f"leverage points move features only, not on={on!r}")

    def _contaminate(self, readings: Floats, scales: Floats, rng: np.random.Generator) -> Mask:
        point_count = round(self.rate * self.n_samples)
        is_outlier = processes.draw_row_mask(rng, self.n_samples, point_count)
        offsets = _draw_offsets(rng, point_count * len(scales), self.size, one_sided=False)
        readings[is_outlier] += scales * offsets.reshape(point_count, len(scales))
        return is_outlier
