"""A plant with related sensors and labeled sensor faults."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfit.streams import processes
from streamfit.streams.arrays import Floats, StreamArrays
from streamfit.streams.base import Stream, create_feature_names
from streamfit.validation import check_choice, check_integer, check_real

FAULT_KINDS = ("bias", "drift", "stuck", "noise")
# The default faults share the rows after this fraction equally, and fill this fraction of a share.
_FAULT_FREE_FRACTION = 0.4
_FAULT_DURATION_FRACTION = 0.4
# Each sensor's SD is from 10⁻² to 10², and its level is up to this many SDs.
_MAX_LOG10_SD = 2.0
_MAX_LEVEL_SD = 20.0


class SensorFault(NamedTuple):
    """A fault of the sensor with index `sensor`, in the rows from `start` to before `stop`.

    `size` is in the sensor's SDs: the offset of a `"bias"`, the final offset of a `"drift"`, or
    the SD of added `"noise"`. A `"stuck"` sensor repeats its last reading.
    """

    kind: str
    sensor: int
    start: int
    stop: int
    size: float = 2.0


class SensorPlant(Stream):
    """Sensors in different units that measure a few serially correlated process variables.

    The target is `None`. In the arrays, `outlier` marks the faulty rows, `faulty_sensor` has the
    index of the sensor or −1, and `X_clean` has the readings without noise and faults.

    Parameters
    ----------
    n_samples
        Length of the stream.
    n_features
        Number of sensors, named `x0`, `x1` and so on.
    n_factors
        Number of process variables, which is less than `n_features`.
    faults
        `SensorFault`s that do not overlap in time. The default is one of each kind, on random
        sensors, in the last 60% of the rows. They are in the attribute `faults`.
    noise
        Standard deviation of each sensor's noise, relative to its signal.
    correlation
        The lag-1 autocorrelation of the process variables.
    drift
        The typical change of the operating point in 1000 samples, in standard deviations.
    seed
        Random seed.

    Examples
    --------
    >>> from streamfit import streams
    >>> plant = streams.SensorPlant(faults=[streams.SensorFault("bias", 3, 2000, 2100)])
    >>> data = plant.arrays()
    >>> int(data.outlier.sum()), int(data.faulty_sensor[2050])
    (100, 3)

    """

    def __init__(
        self,
        n_samples: int = 4000,
        n_features: int = 8,
        *,
        n_factors: int = 3,
        faults: Sequence[SensorFault] | None = None,
        noise: float = 0.1,
        correlation: float = 0.9,
        drift: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__(n_samples, check_integer("n_features", n_features, minimum=2), seed)
        self.n_factors = check_integer("n_factors", n_factors, 1, n_features - 1)
        self.noise = check_real("noise", noise, minimum=0)
        self.correlation = check_real("correlation", correlation, minimum=0, maximum=1)
        self.drift = check_real("drift", drift, minimum=0)
        self.faults = self._create_faults() if faults is None else self._check_faults(faults)

    def _create_faults(self) -> tuple[SensorFault, ...]:
        first_row = _FAULT_FREE_FRACTION * self.n_samples
        period = (self.n_samples - first_row) / len(FAULT_KINDS)
        sensors = np.resize(self._create_generator(1).permutation(self.n_features), 4).tolist()
        starts = (int(first_row + index * period) for index in range(len(FAULT_KINDS)))
        duration = int(_FAULT_DURATION_FRACTION * period)
        return tuple(
            SensorFault(kind, sensor, start, start + duration)
            for kind, sensor, start in zip(FAULT_KINDS, sensors, starts, strict=True)
            if duration
        )

    def _check_faults(self, faults: Sequence[SensorFault]) -> tuple[SensorFault, ...]:
        checked = sorted((SensorFault(*fault) for fault in faults), key=lambda fault: fault.start)
        previous_stop = 1
        for fault in checked:
            check_choice("a fault's kind", fault.kind, FAULT_KINDS)
            check_integer("a fault's sensor", fault.sensor, 0, self.n_features - 1)
            check_integer("a fault's start", fault.start, previous_stop)
            check_real("a fault's size", fault.size)
            previous_stop = check_integer(
                "a fault's stop", fault.stop, fault.start + 1, self.n_samples
            )
        return tuple(checked)

    def arrays(self) -> StreamArrays:
        rng = self._create_generator()
        loadings = rng.normal(size=(self.n_factors, self.n_features))
        loadings /= np.linalg.norm(loadings, axis=0)
        sds = 10 ** rng.uniform(-_MAX_LOG10_SD, _MAX_LOG10_SD, self.n_features)
        levels = rng.uniform(0, _MAX_LEVEL_SD, self.n_features)
        shape = (self.n_samples, self.n_factors)
        factors = processes.apply_ar1_filter(rng.normal(size=shape), self.correlation)
        factors += processes.generate_drift_path(rng, shape, self.drift, "smooth")
        clean = levels + factors @ loadings
        readings = clean + self.noise * rng.normal(size=clean.shape)
        faulty_sensor = np.full(self.n_samples, -1)
        for fault in self.faults:
            _apply_fault(readings[:, fault.sensor], fault, rng)
            faulty_sensor[fault.start : fault.stop] = fault.sensor
        return StreamArrays(
            features=create_feature_names(self.n_features),
            X=readings * sds,
            y=np.full(self.n_samples, np.nan),
            X_clean=clean * sds,
            y_clean=np.full(self.n_samples, np.nan),
            outlier=faulty_sensor >= 0,
            faulty_sensor=faulty_sensor,
        )


def _apply_fault(readings: Floats, fault: SensorFault, rng: np.random.Generator) -> None:
    rows, row_count = slice(fault.start, fault.stop), fault.stop - fault.start
    match fault.kind:
        case "bias":
            readings[rows] += fault.size
        case "drift":
            readings[rows] += fault.size * np.arange(1, row_count + 1) / row_count
        case "stuck":
            readings[rows] = readings[fault.start - 1]
        case "noise":
            readings[rows] += fault.size * rng.normal(size=row_count)
