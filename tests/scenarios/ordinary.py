"""Streams without outliers whose residuals are not independent or not of one variance."""

import functools

import numpy as np
from scipy.signal import lfilter

ROW_COUNT = 4000
NOISE_SD = 0.1


def draw_linear(rng, autocorrelation=0.0):
    """Return three standard normal AR(1) inputs, and their noise-free target."""
    X = draw_autoregression(rng, autocorrelation, 3)
    return X, X @ [1.5, -2.0, 0.5] + 1


def draw_autoregression(rng, autocorrelation, *shape):
    innovations = rng.normal(size=(ROW_COUNT, *shape)) * np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], innovations, axis=0)


def draw_noise(rng):
    return rng.normal(0, NOISE_SD, ROW_COUNT)


def simulate_correlated_noise(autocorrelation, rng):
    X, y = draw_linear(rng)
    return X, y + NOISE_SD * draw_autoregression(rng, autocorrelation)


def simulate_slow_disturbance(rng):
    X, y = draw_linear(rng, 0.9)
    return X, y + np.sin(np.arange(ROW_COUNT) / 80) + draw_noise(rng)


def simulate_held_rows(repeat_count, rng):
    X, y = draw_linear(rng)
    rows = np.arange(ROW_COUNT) // repeat_count
    return X[rows], (y + draw_noise(rng))[rows]


def simulate_held_target(autocorrelation, rng):
    X, y = draw_linear(rng, autocorrelation)
    return X, (y + draw_noise(rng))[np.arange(ROW_COUNT) // 12 * 12]


def simulate_machine_that_stops(off_fraction, period, rng):
    """The target is exactly 0 while the load is, and another input keeps varying."""
    is_on = np.arange(ROW_COUNT) % period >= off_fraction * period
    load = is_on * rng.uniform(0.5, 1.5, ROW_COUNT)
    return np.c_[load, rng.normal(size=ROW_COUNT)], 3 * load + is_on * draw_noise(rng)


def simulate_growth(rng):
    level = np.exp(np.linspace(0, 4, ROW_COUNT)) * rng.uniform(0.8, 1.2, ROW_COUNT)
    return np.c_[level, rng.normal(size=ROW_COUNT)], 2 * level * (1 + draw_noise(rng))


def simulate_counts(rng):
    rate = rng.lognormal(2, 1, ROW_COUNT)
    return rate[:, None], rng.poisson(3 * rate).astype(float)


def simulate_light_switch(rng):
    """One input rests at 0, far below its range, where the linear model does not hold."""
    X, y = draw_linear(rng)
    is_off = np.arange(ROW_COUNT) % 1500 >= 1000
    light = np.where(is_off, 0.0, rng.normal(500, 30, ROW_COUNT))
    return np.c_[X, light], y + np.where(is_off, -2.0, (light - 500) / 30) + draw_noise(rng)


def simulate_setpoint(rng):
    X, y = draw_linear(rng)
    setpoint = np.repeat(rng.choice([20.0, 22.0, 35.0], 8), ROW_COUNT // 8)
    return np.c_[X, setpoint], y + 0.3 * setpoint + draw_noise(rng)


def simulate_quantized_inputs(rng):
    X = draw_linear(rng, 0.9)[0].round()
    return X, X @ [1.5, -2.0, 0.5] + draw_noise(rng)


def simulate_jittered_levels(rng):
    """A target on three levels that the input does not explain, as in a CPU load log."""
    levels = rng.choice([0.066, 0.132, 0.198], ROW_COUNT, p=[0.25, 0.7, 0.05])
    return rng.normal(size=(ROW_COUNT, 1)), levels + rng.choice([0, 0.002], ROW_COUNT)


def simulate_discrete_rows(rng):
    X = (rng.random((ROW_COUNT, 1)) < 0.3).astype(float)
    return X, rng.poisson(1 + 2 * X[:, 0]).astype(float)


KINDS = {
    **{f"ar-{r}": functools.partial(simulate_correlated_noise, r) for r in (0.5, 0.9, 0.99)},
    "slow-disturbance": simulate_slow_disturbance,
    **{f"held-rows-{k}": functools.partial(simulate_held_rows, k) for k in (2, 20)},
    **{f"held-target-{r}": functools.partial(simulate_held_target, r) for r in (0.0, 0.99)},
    **{
        f"off-{fraction}-of-{period}": functools.partial(
            simulate_machine_that_stops, fraction, period
        )
        for fraction, period in ((0.3, 24), (0.9, 24), (0.6, 500))
    },
    "growth": simulate_growth,
    "counts": simulate_counts,
    "light-switch": simulate_light_switch,
    "setpoint": simulate_setpoint,
    "quantized-inputs": simulate_quantized_inputs,
    "jittered-levels": simulate_jittered_levels,
    "discrete-rows": simulate_discrete_rows,
}
