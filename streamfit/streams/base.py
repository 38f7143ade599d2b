"""The base class of every simulator and contamination."""

import abc
import inspect
import zlib
from collections.abc import Iterator

import numpy as np
from river.datasets.base import REG, SyntheticDataset

from streamfit.streams.arrays import Sample, StreamArrays
from streamfit.validation import check_integer


class Stream(SyntheticDataset[Sample]):
    """A finite, seeded river data set that also gives its samples and ground truth as arrays.

    Every pass yields the same samples. A subclass implements `arrays`.
    """

    n_samples: int

    def __init__(self, n_samples: int, n_features: int, seed: int) -> None:
        super().__init__(REG, n_features, check_integer("n_samples", n_samples, minimum=1))
        self.seed = check_integer("seed", seed, minimum=0)

    @abc.abstractmethod
    def arrays(self) -> StreamArrays:
        """Generate the whole stream. Each call returns new arrays."""

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.arrays())

    def __len__(self) -> int:
        return self.n_samples

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        options = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({options})"

    def _create_generator(self, layer: int = 0) -> np.random.Generator:
        # Salted, so that stacked streams given one seed do not draw the same numbers.
        return np.random.default_rng([self.seed, zlib.crc32(type(self).__name__.encode()), layer])


def create_feature_names(n_features: int) -> tuple[str, ...]:
    """Return the names x0, x1 and so on."""
    return tuple(f"x{column}" for column in range(n_features))
