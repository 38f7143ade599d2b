"""Ellipsoid beside batch fits. Run as `python -m benchmarks.speed.calibration`."""

import numpy as np

from benchmarks.accuracy.calibration import fit_ellipsoid, fit_least_squares, fit_robust_scipy
from benchmarks.support.timing import Comparison, measure_microseconds_per_row, print_comparisons
from tests.scenarios.calibration import add_outliers, sample_cap, simulate_readings

PEERS = {"SciPy, one robust fit": fit_robust_scipy, "NumPy, one lstsq": fit_least_squares}


def generate_comparisons():
    rng = np.random.default_rng(0)
    X = add_outliers(rng, simulate_readings(rng, sample_cap(rng, 20_000)))
    cost = measure_microseconds_per_row(lambda: fit_ellipsoid(X), len(X))
    for name, peer in PEERS.items():
        peer_cost = measure_microseconds_per_row(lambda peer=peer: peer(X), len(X))
        yield Comparison("Ellipsoid.process, per row of 20,000", cost, name, peer_cost)


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
