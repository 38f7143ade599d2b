"""Simulated plants with colored noise and feedback, and the error of a model's response."""

from typing import NamedTuple

import numpy as np
from scipy import signal

from streamfit import ARMAX, OE, BoxJenkins
from tests.scenarios.batch_identification import fit_batch
from tests.scenarios.plants import A, B

FREQUENCIES = np.linspace(0.0, 0.5, 128)


class Scenario(NamedTuple):
    """The plant B / A with the noise `noise_sd` C / D, and the model that contains it."""

    model_class: type
    orders: dict
    C: list
    D: list
    noise_sd: float
    # The gain of a proportional controller.
    feedback: float = 0.0

    def create_model(self):
        return self.model_class(**self.orders)

    def simulate(self, seed, sample_count=3000):
        rng = np.random.default_rng(seed)
        u = rng.normal(size=sample_count)
        noise = signal.lfilter(self.C, self.D, rng.normal(0.0, self.noise_sd, sample_count))
        loop = A + self.feedback * B
        y = signal.lfilter(B, loop, u) + signal.lfilter(A, loop, noise)
        return u - self.feedback * y, y

    def fit_batch(self, u, y):
        """Return the numerator and the denominator of a batch fit."""
        model = fit_batch(u, y, **self.orders)
        return model.B[0], model.F[0]


_BOX_JENKINS_ORDERS = {"nb": 2, "nc": 1, "nd": 1, "nf": 2, "nk": 1}
SCENARIOS = {
    "OE": Scenario(OE, {"nb": 2, "nf": 2, "nk": 1}, [1.0], [1.0], 1.0),
    "ARMAX": Scenario(ARMAX, {"na": 2, "nb": 2, "nc": 2, "nk": 1}, [1.0, -1.0, 0.2], A, 0.5),
    "BJ": Scenario(BoxJenkins, _BOX_JENKINS_ORDERS, [1.0, 0.5], [1.0, -0.9], 0.3),
    "BJ, closed loop": Scenario(BoxJenkins, _BOX_JENKINS_ORDERS, [1.0, 0.5], [1.0, -0.9], 0.3, 0.2),
}


def compute_response_error(numerator, denominator, b=B, a=A):
    """Return the RMS error of a frequency response, relative to the RMS of the true one."""
    actual, expected = (
        signal.freqz(*p, FREQUENCIES, fs=1.0)[1] for p in ((numerator, denominator), (b, a))
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_model_error(model, b=B, a=A):
    return compute_response_error(model.B, np.convolve(model.A, model.F), b, a)


def compute_coverage(model):
    """Return the share of the four coefficients of B / A that the 95% intervals cover."""
    weights, errors = model.weights, model.standard_errors
    stem = "y" if "y[k-1]" in weights else "x"
    expected = {f"{stem}[k-1]": -A[1], f"{stem}[k-2]": -A[2], "u[k-1]": B[1], "u[k-2]": B[2]}
    return np.mean(
        [
            abs(weights[name] - value) <= 1.96 * errors[name] < np.inf
            for name, value in expected.items()
        ]
    )


def simulate_step_test(seed, noise_sd=0.02, time_constant=60.0, dead_time=12.0, sample_count=600):
    """Return a unit step at sample 100, and the noisy response of a first-order plant of gain 1."""
    t = np.arange(sample_count) - 100.0
    y = 1.0 - np.exp(-np.maximum(t - dead_time, 0.0) / time_constant)
    return 1.0 * (t >= 0.0), y + np.random.default_rng(seed).normal(0.0, noise_sd, sample_count)
