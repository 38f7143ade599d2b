"""Recorded regression streams, their spiked versions, and the peers that they are scored against.

The credits of the data are in docs/benchmarks.md.
"""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
from river import datasets

from tests.scenarios.data import PUBLIC_DATA

MAX_ROWS = 10_000
WARM_UP_ROWS = 50
SPIKE_RATE = 0.05
FORGETTING_FACTORS = (0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 1.0)
GAS_FEATURES = ["s1_co", "s2_nmhc", "s3_nox", "s4_no2", "s5_o3", "temp_c", "rh_pct", "abs_hum"]


class RecordedStream(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    is_spike: np.ndarray

    def compute_mae(self, predictions):
        """Return the mean absolute error of the rows without a spike, after the warm-up."""
        errors = np.abs(predictions - self.y)[..., WARM_UP_ROWS:]
        return errors[..., ~self.is_spike[WARM_UP_ROWS:]].mean(axis=-1)


def read_table(name):
    return pd.read_csv(PUBLIC_DATA / f"{name}.csv", sep=";" if name.startswith("skab") else ",")


def read_river_table(dataset):
    features, targets = zip(*dataset, strict=True)
    targets = (
        pd.DataFrame(targets) if isinstance(targets[0], dict) else pd.DataFrame({"y": targets})
    )
    return pd.DataFrame(features).join(targets)


def select_columns(table, target, features=None, lags=()):
    """Return the first complete rows. The default features are all other numeric columns."""
    if features is None:
        features = table.select_dtypes("number").columns.drop(target)
    lagged = [table[target].shift(lag) for lag in lags]
    rows = pd.concat([table[list(features)], *lagged, table[target]], axis=1).dropna()
    values = rows.to_numpy(float)[:MAX_ROWS]
    return RecordedStream(values[:, :-1], values[:, -1], np.zeros(len(values), bool))


def load_file(name, *arguments):
    return select_columns(read_table(name), *arguments)


def load_stocks(target):
    table = read_river_table(datasets.SP500Stocks())
    return select_columns(table.drop(columns="y"), target)


BIKE_FEATURES = ["workingday", "weathersit", "temp", "hum", "windspeed"]
STREAMS = {
    "trump-approval": lambda: select_columns(read_river_table(datasets.TrumpApproval()), "y"),
    "chick-weights": lambda: select_columns(read_river_table(datasets.ChickWeights()), "y"),
    "water-flow": lambda: select_columns(
        read_river_table(datasets.WaterFlow()), "y", [], [1, 2, 3]
    ),
    "stock-jpm": lambda: load_stocks("JPM"),
    "air-co": lambda: load_file("sensor_air_quality", "co_ref", GAS_FEATURES),
    "air-nox": lambda: load_file("sensor_air_quality", "nox_ref", GAS_FEATURES),
    "machine-temperature": lambda: load_file(
        "sensor_nab_machine_temperature", "value", [], [1, 2, 3]
    ),
    "pump-temperature": lambda: load_file("skab/anomaly_free", "Temperature"),
    "roadside-nox": lambda: load_file("stream_swiss_nox", "LNOx", ["LNOxEm", "sqrtWS"]),
    "debutanizer": lambda: load_file("stream_debutanizer", "y"),
    "transformer-oil": lambda: load_file("stream_etth1", "OT"),
    "bike-rentals": lambda: load_file("stream_bike_dc", "cnt", BIKE_FEATURES, [1, 2, 24, 25]),
}


@functools.cache
def load_stream(name):
    return STREAMS[name]()


def add_spikes(stream, seed=0):
    """Add ±(3 to 10) target standard deviations to 5% of the targets."""
    rng, row_count = np.random.default_rng(seed), len(stream.y)
    is_spike = rng.random(row_count) < SPIKE_RATE
    sizes = rng.uniform(3, 10, row_count) * rng.choice([-1, 1], row_count) * stream.y.std()
    return RecordedStream(stream.X, stream.y + is_spike * sizes, is_spike)


def predict_with_rls(X, y):
    """Return plain RLS's predictions on standardized inputs, a row for each forgetting factor."""
    Z = np.c_[np.ones(len(X)), (X - X.mean(axis=0)) / np.where(X.std(axis=0), X.std(axis=0), 1)]
    factors = np.array(FORGETTING_FACTORS)[:, None]
    weights = np.zeros((len(factors), Z.shape[1]))
    covariance = np.tile(1e3 * np.eye(Z.shape[1]), (len(factors), 1, 1))
    predictions = np.empty((len(factors), len(y)))
    # A short memory can overflow. It then scores NaN, and another factor is the best.
    with np.errstate(all="ignore"):
        for k, z in enumerate(Z):
            predictions[:, k] = weights @ z
            direction = covariance @ z
            gain = direction / (factors + direction @ z[:, None])
            weights += gain * (y[k] - predictions[:, k, None])
            covariance = (covariance - gain[:, :, None] * direction[:, None]) / factors[:, None]
            covariance = (covariance + covariance.mT) / 2
    return predictions


class PeerErrors(NamedTuple):
    """Mean absolute errors. Each RLS has its best forgetting factor in hindsight."""

    tuned_rls: float
    with_lagged_target: float
    with_lagged_row: float
    previous_target: float


def compute_peer_errors(stream):
    X, y, _ = stream
    previous_X, previous_y = np.vstack([X[:1], X[:-1]]), np.r_[y[0], y[:-1]]
    designs = X, np.c_[X, previous_y], np.c_[X, previous_y, previous_X]
    errors = [np.nanmin(stream.compute_mae(predict_with_rls(design, y))) for design in designs]
    return PeerErrors(*errors, stream.compute_mae(previous_y))
