"""The recordings, protocols and error measures of process monitoring.

Each protocol takes a function that returns an untrained monitor: any object with `learn_many(X)`
and `process(X, adapt)`.
"""

import copy
from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.scenarios.data import PUBLIC_DATA

SKAB_TRAINING_ROWS = 400
TENNESSEE_ONSET_ROW = 160
AIR_QUALITY_SENSORS = [
    "s1_co",
    "s2_nmhc",
    "s3_nox",
    "s4_no2",
    "s5_o3",
    "temp_c",
    "rh_pct",
    "abs_hum",
]
ETT_LOADS = ["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL"]
# Injected faults and gaps follow this many training rows, and last this many rows.
TRAINING_ROWS = 2000
FAULT_ROWS = 200
FAULT_KINDS = ("bias", "drift", "stuck", "noise")


def read_skab(name):
    """Return the eight sensors of a SKAB file, and its labels if it has them."""
    frame = pd.read_csv(PUBLIC_DATA / "skab" / f"{name}.csv", sep=";")
    labels = frame["anomaly"].to_numpy() > 0 if "anomaly" in frame else None
    return frame.iloc[:, 1:9].to_numpy(), labels


def list_skab_files():
    return sorted(path.stem for path in (PUBLIC_DATA / "skab").glob("*_[0-9]*.csv"))


def read_tennessee(name):
    return np.loadtxt(PUBLIC_DATA / "tennessee_eastman" / f"{name}.csv", delimiter=",")


def read_air_quality():
    return pd.read_csv(PUBLIC_DATA / "sensor_air_quality.csv")[AIR_QUALITY_SENSORS].to_numpy()


def read_ett():
    return pd.read_csv(PUBLIC_DATA / "stream_etth1.csv")[ETT_LOADS].to_numpy()


def read_fetal_ecg():
    return pd.read_csv(PUBLIC_DATA / "ecg_foetal_daisy.csv").filter(regex="abd|thor").to_numpy()


def train_monitor(create_monitor, X):
    monitor = create_monitor()
    monitor.learn_many(X)
    return monitor


def evaluate_skab(create_monitor, names):
    """Return the pooled F1 and false alarm rate, frozen after each file's first 400 rows."""
    alarms, labels = [], []
    for X, is_anomaly in map(read_skab, names):
        monitor = train_monitor(create_monitor, X[:SKAB_TRAINING_ROWS])
        alarms.append(monitor.process(X[SKAB_TRAINING_ROWS:], adapt=False).outlier)
        labels.append(is_anomaly[SKAB_TRAINING_ROWS:])
    alarms, labels = np.concatenate(alarms), np.concatenate(labels)
    return 2 * np.sum(alarms & labels) / (alarms.sum() + labels.sum()), alarms[~labels].mean()


def evaluate_tennessee(create_monitor):
    """Return each fault's detection rate at 1% false alarms, and the default false alarm rate."""
    monitor = train_monitor(create_monitor, read_tennessee("d00"))

    def process_file(name):
        return copy.deepcopy(monitor).process(read_tennessee(name), adapt=False)

    normal = process_file("d00_te")
    threshold = np.quantile(normal.score, 0.99)
    names = sorted(path.stem for path in (PUBLIC_DATA / "tennessee_eastman").glob("d*_te.csv"))
    rates = [np.mean(process_file(n).score[TENNESSEE_ONSET_ROW:] > threshold) for n in names[1:]]
    return np.array(rates), normal.outlier.mean()


class Window(NamedTuple):
    """A trained monitor, the rows that follow its training rows, and the training SDs."""

    monitor: object
    X: np.ndarray
    training: np.ndarray
    sd: np.ndarray

    def process_rows(self, X, adapt):
        return copy.deepcopy(self.monitor).process(X, adapt=adapt)


def create_windows(create_monitor, X, stride=500):
    """Return a window every `stride` complete rows. Natural events in them are not removed."""
    X = X[~np.isnan(X).any(axis=1)]
    windows = []
    for start in range(0, len(X) - TRAINING_ROWS - FAULT_ROWS, stride):
        training, test = np.split(X[start : start + TRAINING_ROWS + FAULT_ROWS], [TRAINING_ROWS])
        monitor = train_monitor(create_monitor, training)
        windows.append(Window(monitor, test, training, training.std(axis=0)))
    return windows


def is_window_quiet(window):
    """Return whether fewer than 10% of a window's rows alarm with no injected fault."""
    return window.process_rows(window.X, adapt=False).outlier.mean() < 0.1


def inject_fault(X, sensor, kind, sd, rng):
    """Return `X` with a bias of 2 SD, a drift to 4 SD, a stuck value or noise of 1 SD."""
    X = X.copy()
    match kind:
        case "bias":
            X[:, sensor] += rng.choice([-2, 2]) * sd
        case "drift":
            X[:, sensor] += rng.choice([-4, 4]) * sd * np.linspace(0, 1, len(X))
        case "stuck":
            X[:, sensor] = X[0, sensor]
        case "noise":
            X[:, sensor] += rng.normal(0, sd, len(X))
    return X


def evaluate_isolation(windows, kind, adapt):
    """Return the fractions of faulty rows that alarm, and whose largest contribution is correct.

    A drift counts from 2 SD, in its second half.
    """
    rng, rates = np.random.default_rng(0), []
    rows = slice(FAULT_ROWS // 2 if kind == "drift" else 0, None)
    for window in windows:
        for sensor, sd in enumerate(window.sd):
            result = window.process_rows(inject_fault(window.X, sensor, kind, sd, rng), adapt)
            is_isolated = result.contributions[rows].argmax(axis=1) == sensor
            rates.append((result.outlier[rows].mean(), is_isolated.mean()))
    return np.mean(rates, axis=0)


def evaluate_reconstruction(windows, gap_rows):
    """Return the mean RMSE in SDs over periodic gaps."""
    is_missing = np.arange(FAULT_ROWS) % max(3 * gap_rows, 10) < gap_rows
    errors = []
    for window in windows:
        for sensor, sd in enumerate(window.sd):
            X, actual = window.X.copy(), window.X[is_missing, sensor]
            X[is_missing, sensor] = np.nan
            estimate = window.process_rows(X, True).value[is_missing, sensor]
            errors.append(np.sqrt(np.mean((estimate - actual) ** 2)) / sd)
    return np.mean(errors)


def evaluate_reconstruction_references(windows):
    """Return the mean RMSE in SDs, for a gap of a whole window, of three references.

    They are the training mean, the regression on the other sensors that is fitted to the training
    rows, and the one that is fitted in hindsight to the gap itself.
    """
    errors = []
    for window in windows:
        errors.append([np.sqrt(np.mean((window.X - window.training.mean(axis=0)) ** 2, axis=0))])
        for rows in window.training, window.X:
            precision = np.linalg.inv(np.cov(rows.T))
            residuals = (window.X - rows.mean(axis=0)) @ precision / np.diag(precision)
            errors[-1].append(np.sqrt(np.mean(residuals**2, axis=0)))
        errors[-1] = np.mean(errors[-1] / window.sd, axis=1)
    return np.mean(errors, axis=0)
