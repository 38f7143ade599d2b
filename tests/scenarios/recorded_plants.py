"""Recordings of plants, and the free-run error of an identification method on them.

A method is a function `method(train, orders)` that returns a function `simulate(u, y_start)`.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

from streamfit import OE
from tests.scenarios.batch_identification import fit_batch
from tests.scenarios.data import PUBLIC_DATA
from tests.scenarios.plants import add_spikes, train_model

# The orders (na or nf, nb, nk) of the linear model for each recording.
LINEAR_ORDERS = {
    "hair_dryer": (2, 2, 3),
    "gas_furnace": (1, 4, 3),
    "cascaded_tanks": (4, 1, 5),
    "dc_motor_generator": (3, 4, 1),
    "tclab": (1, 2, (10, 3)),
    "actuator": (2, 2, 3),
    "two_tanks": (2, 2, 1),
    "emps": (1, 1, 3),
    "heating": (1, 1, 0),
    "cd_arm": (2, 1, (0, 2)),
    "evaporator": (3, 3, (3, 2, 1)),
    "winding": (1, 3, 0),
}
# Published errors are of free runs that start from this many measured outputs.
INITIAL_SAMPLES = 50


class Record(NamedTuple):
    """The inputs, with a column for each, and the output."""

    u: np.ndarray
    y: np.ndarray


def load_records(name, directory=PUBLIC_DATA):
    """Return the training and test records. TCLab is one short step test, and serves as both."""
    if name == "silverbox":
        splits = "train", "test_multisine"
        parts = [pd.read_csv(directory / f"sysid_{name}_{split}.csv") for split in splits]
    else:
        frame = pd.read_csv(directory / f"sysid_{name}.csv")
        if name == "tclab":
            return [Record(frame.iloc[:, 1:3].to_numpy(float), frame.temp1_c.to_numpy())] * 2
        is_train = frame.split == "train" if "split" in frame else frame.index < len(frame) // 2
        parts = frame[is_train], frame[~is_train]
    return [Record(part.filter(like="u").to_numpy(float), part.y.to_numpy(float)) for part in parts]


def add_output_spikes(record, rate, seed):
    return Record(record.u, add_spikes(record.y, rate, seed)[0])


def create_linear_method(solve):
    """Return the method that fits an ARX model with a constant by `solve(X, y)`."""

    def fit(train, orders):
        na, nb, nk = orders
        max_lag = max(na, nb + np.max(nk) - 1)

        def build_input_lags(u):
            delays = np.broadcast_to(nk, u.shape[1])
            lags = [np.roll(u[:, j], d + i) for j, d in enumerate(delays) for i in range(nb)]
            return np.column_stack([np.ones(len(u)), *lags])

        output_lags = [np.roll(train.y, lag) for lag in range(1, na + 1)]
        X = np.column_stack([*output_lags, build_input_lags(train.u)])
        weights = solve(X[max_lag:], train.y[max_lag:])

        def simulate(u, y_start):
            a, forcing = np.append(1.0, -weights[:na]), build_input_lags(u) @ weights[na:]
            state = signal.lfiltic([1.0], a, y_start[::-1])
            return np.append(
                y_start, signal.lfilter([1.0], a, forcing[len(y_start) :], zi=state)[0]
            )

        return simulate

    return fit


@create_linear_method
def fit_least_squares(X, y):
    return np.linalg.lstsq(X, y)[0]


def compute_batch_output_error_rmse(train, test, orders):
    """Fit from a steady and from a free state, and test the model that simulates `train` better."""
    options = dict(zip(("nf", "nb", "nk"), orders, strict=True))
    models = [
        fit_batch(*train, **options, u_start=train.u[0]),
        fit_batch(*train, **options, u_start=train.u.mean(axis=0), is_state_free=True),
    ]
    methods = [lambda *_, model=model: model.simulate for model in models]
    best = min(methods, key=lambda method: compute_free_run_rmse(method, train, train, orders))
    return compute_free_run_rmse(best, train, test, orders)


def compute_least_squares_rmse(train, test, orders):
    return compute_free_run_rmse(fit_least_squares, train, test, orders)


def create_streamfit_method(create_model):
    """Return the method that learns the record with `create_model(na, nb, nk)`."""
    return lambda train, orders: train_model(create_model(*orders), *train).simulate


def create_output_error_model(nf, nb, nk):
    return OE(nb, nf, nk)


def compute_free_run_rmse(method, train, test, orders):
    """Return the RMSE on `test` after its first outputs, which are given, or inf on divergence."""
    try:
        with warnings.catch_warnings(action="ignore"):
            outputs = method(train, orders)(test.u, test.y[:INITIAL_SAMPLES])
            rmse = math.sqrt(np.mean((outputs - test.y)[INITIAL_SAMPLES:] ** 2))
    except ArithmeticError:
        return math.inf
    return rmse if math.isfinite(rmse) else math.inf
