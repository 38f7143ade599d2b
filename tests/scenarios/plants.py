"""Simulated plants for the tests of identification."""

import math

import numpy as np
from scipy import signal

from streamfit import RobustRLS

A, B = np.array([1.0, -1.5, 0.7]), np.array([0.0, 1.0, 0.5])
SLOW_A, SLOW_B = np.poly([0.9, 0.7]), np.array([0.0, 0.04, 0.02])
INFINITE_MEMORY_RLS = RobustRLS(memory=math.inf)


def simulate_arx(sample_count=2000, seed=0, a=A, b=B, noise=0.1, u=None):
    """Return `u` and `y` for A(q) y = B(q) u + e, where e has standard deviation `noise`."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=sample_count) if u is None else u
    return u, signal.lfilter(b, a, u) + signal.lfilter([1.0], a, rng.normal(0, noise, len(u)))


def add_spikes(y, rate, seed=0):
    """Return `y` with spikes of 3 to 8 standard deviations, and their boolean mask."""
    rng = np.random.default_rng(seed + 100)
    is_spike = rng.random(y.shape) < rate
    return y + is_spike * rng.choice([-1, 1], y.shape) * rng.uniform(3, 8, y.shape) * y.std(
        0
    ), is_spike


def train_model(model, u, y):
    model.learn_many(u, y)
    return model


def compute_fit(model, a=A, b=B, hold=1, level=0):
    """Return the free-run fit, 1 − ‖error‖ / ‖output‖, on a validation input."""
    u = np.append(np.zeros(5), np.repeat(np.random.default_rng(99).normal(size=200), hold))
    expected = signal.lfilter(b, a, u)
    errors = model.simulate(u, level + expected[:5]) - level - expected
    return 1 - np.linalg.norm(errors) / np.linalg.norm(expected)


def simulate_mimo(sample_count=1500, seed=0):
    """Return `u` and `y` of a plant with two inputs and two coupled outputs."""
    rng = np.random.default_rng(seed)
    u, y = rng.normal(size=(sample_count, 2)), rng.normal(0, 1e-3, (sample_count, 2))
    for k in range(3, sample_count):
        y[k, 0] += 0.8 * y[k - 1, 0] + 0.1 * y[k - 1, 1] + u[k - 1, 0]
        y[k, 1] += -0.2 * y[k - 1, 0] + 0.5 * y[k - 1, 1] + 2 * u[k - 3, 1]
    return u, y


def simulate_bilinear(sample_count=1500, seed=0, noise=0.01):
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(-1, 1, sample_count), rng.normal(0, noise, sample_count)
    for k in range(1, sample_count):
        y[k] += 0.5 * y[k - 1] + u[k - 1] - 0.3 * y[k - 1] * u[k - 1]
    return u, y
