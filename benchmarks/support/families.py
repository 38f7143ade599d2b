"""The streams of the accuracy benchmark, and the streamfit learner for each."""

import csv
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import streamfit
from streamfit import streams
from streamfit.streams import StreamArrays
from tests.scenarios.data import PUBLIC_DATA

ROW_COUNT = 4000
SLOW_DRIFT = 0.1
AIR_QUALITY_PATH = PUBLIC_DATA / "sensor_air_quality.csv"
AIR_QUALITY_FEATURES = (
    "s1_co",
    "s2_nmhc",
    "s3_nox",
    "s4_no2",
    "s5_o3",
    "temp_c",
    "rh_pct",
    "abs_hum",
)
AIR_QUALITY_SENTINEL = -200.0


@dataclasses.dataclass(frozen=True)
class Family:
    """A family of seeded streams. `max_error_ratio` bounds our error over the best peer's."""

    name: str
    create_stream: Callable[[int], streams.Stream | StreamArrays]
    learner: str = "RobustRLS"
    n_basis: int | None = None
    noisy_inputs: bool = False
    max_error_ratio: float = 0.5
    required_file: Path | None = None

    def generate_arrays(self, seed: int) -> StreamArrays:
        return streams.as_arrays(self.create_stream(seed))

    def create_learner(self, name: str | None = None) -> Any:
        """Create the learner class `name`, by default the family's, with default options."""
        name = name or self.learner
        options = {"n_basis": self.n_basis} if self.n_basis and name == "LTSLasso" else {}
        return getattr(streamfit, name)(**options)

    def get_skip_reason(self) -> str | None:
        if self.required_file is None or self.required_file.exists():
            return None
        return f"{self.required_file.name} is absent: set STREAMFIT_DATA_DIRECTORY"


def create_hyperplane(seed: int, **options: Any) -> streams.Stream:
    return streams.Hyperplane(ROW_COUNT, seed=seed, **{"drift": SLOW_DRIFT, **options})


def create_spiked_factory(rate: float = 0.1, **options: Any) -> Callable[[int], streams.Stream]:
    return lambda seed: streams.Spikes(create_hyperplane(seed, **options), rate, seed=seed)


def load_air_quality(seed: int) -> StreamArrays:
    """A year of gas sensors beside a reference analyzer (S. De Vito et al., ENEA; CC BY 4.0)."""
    with AIR_QUALITY_PATH.open(newline="") as file:
        recorded = [
            (
                {name: float(row[name] or "nan") for name in AIR_QUALITY_FEATURES},
                float(row["co_ref"] or "nan"),
            )
            for row in csv.DictReader(file)
        ]
    spiked = streams.Spikes(recorded, rate=0.1, seed=seed).arrays()
    return dataclasses.replace(
        spiked,
        X=np.nan_to_num(spiked.X, nan=AIR_QUALITY_SENTINEL),
        y=np.nan_to_num(spiked.y, nan=AIR_QUALITY_SENTINEL),
        outlier=spiked.outlier | np.isnan(spiked.y) | np.isnan(spiked.X).any(axis=1),
    )


FAMILIES = {
    family.name: family
    for family in (
        Family("clean", create_hyperplane, max_error_ratio=1.1),
        Family("spikes-10", create_spiked_factory(0.1)),
        Family("spikes-20", create_spiked_factory(0.2, drift_kind="walk")),
        Family("spikes-30", create_spiked_factory(0.3)),
        Family(
            "leverage",
            lambda seed: streams.Leverage(
                create_hyperplane(seed, drift_kind="walk"), 0.1, seed=seed
            ),
        ),
        Family(
            "bursts",
            lambda seed: streams.Bursts(create_hyperplane(seed), 0.1, length=(10, 20), seed=seed),
            max_error_ratio=0.65,
        ),
        Family("switches", create_spiked_factory(drift=0.0, switch_every=1000)),
        Family("raw-units", create_spiked_factory(raw_units=True)),
        Family("sparse", create_spiked_factory(n_features=40, n_active=4), learner="LTSLasso"),
        Family(
            "noisy-inputs",
            create_spiked_factory(noise=0.5, input_noise=0.5),
            learner="NMCARegressor",
            noisy_inputs=True,
        ),
        Family(
            "curve",
            lambda seed: streams.Curve("A", ROW_COUNT, outlier_rate=0.1, drift=0.02, seed=seed),
            learner="LTSLasso",
            n_basis=10,
        ),
        Family(
            "surface",
            lambda seed: streams.Surface("C", ROW_COUNT, outlier_rate=0.1, drift=0.02, seed=seed),
            learner="LTSLasso",
            n_basis=20,
        ),
        Family(
            "air-quality", load_air_quality, max_error_ratio=1.0, required_file=AIR_QUALITY_PATH
        ),
    )
}
