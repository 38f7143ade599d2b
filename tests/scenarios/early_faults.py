"""Faults among the first samples of a simulated plant, and the error that they leave in a model."""

import numpy as np

from tests.scenarios.plants import simulate_arx, train_model
from tests.scenarios.polynomial_plants import compute_model_error

SAMPLE_COUNT = 3000


def add_early_spikes(values, count, min_sd, max_sd, rng):
    """Add spikes of `min_sd` to `max_sd` standard deviations to `count` of the first 50 values."""
    result, sizes = values.copy(), rng.choice([-1, 1], count) * rng.uniform(min_sd, max_sd, count)
    result[rng.choice(50, count, replace=False)] += sizes * values.std()
    return result


def add_early_offset(values, offset):
    return values + offset * (np.arange(len(values)) < 10)


# Each takes (u, y, rng), and returns the faulty u and y.
EARLY_FAULTS = {
    "10 spikes among the first 50 outputs": lambda u, y, rng: (
        u,
        add_early_spikes(y, 10, 3, 8, rng),
    ),
    "The first 10 outputs off by 100": lambda u, y, rng: (u, add_early_offset(y, 100.0)),
    "The first 10 outputs off by 3.5 SD": lambda u, y, rng: (
        u,
        add_early_offset(y, -3.5 * y.std()),
    ),
    "3 spikes of 8 to 100 SD among the first 50 inputs": lambda u, y, rng: (
        add_early_spikes(u, 3, 8, 100, rng),
        y,
    ),
    "One of them off by a million SD": lambda u, y, rng: (add_early_spikes(u, 1, 1e6, 1e6, rng), y),
}


def compute_fault_ratio(model_class, add_fault, seed):
    """Return the error of the frequency response with the fault, over that without it."""
    record = simulate_arx(SAMPLE_COUNT, seed)
    records = record, add_fault(*record, np.random.default_rng(seed))
    clean_error, error = (compute_model_error(train_model(model_class(), *r)) for r in records)
    return error / clean_error
