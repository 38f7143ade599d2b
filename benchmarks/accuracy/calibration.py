"""Ellipsoid beside least squares, on measured magnetometer logs and on simulated ones.

Run with `python -m benchmarks.accuracy.calibration`.
"""

import numpy as np
from scipy import optimize

import streamfit
from tests.scenarios.calibration import (
    FIELD,
    HARD_IRON,
    PLANAR_LOG,
    REFERENCE_CENTERS,
    add_outliers,
    build_symmetric_matrix,
    read_log,
    sample_cap,
    simulate_readings,
)
from tests.scenarios.data import PUBLIC_DATA

SEEDS = range(100, 120)


def fit_least_squares(X):
    """Return the center and the quadratic form of the usual algebraic least-squares fit."""
    mean = X.mean(axis=0)
    x, y, z = (X - mean).T
    terms = np.column_stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z, x, y, z])
    fit = np.linalg.lstsq(terms, np.ones(len(X)))[0]
    form = build_symmetric_matrix(fit[:6])
    shift = np.linalg.solve(form, -fit[6:] / 2)
    return mean + shift, form / (1 + shift @ form @ shift)


def fit_robust_scipy(X):
    """Return the center from SciPy's Cauchy-loss fit of geometric distance, in up to 50 steps."""
    median = np.median(X, axis=0)
    points = (X - median) / (radius := np.median(np.linalg.norm(X - median, axis=1)))

    def compute_distances(p):
        # In the data's units: relative distances all vanish as the center diverges.
        matrix = build_symmetric_matrix(p[3:])
        mapped = (points - p[:3]) @ matrix
        norm = np.linalg.norm(mapped, axis=1)
        return (norm - 1) * norm / np.linalg.norm(mapped @ matrix, axis=1)

    start = np.array([0.0, 0, 0, 1, 1, 1, 0, 0, 0])
    fit = optimize.least_squares(compute_distances, start, loss="cauchy", f_scale=0.03, max_nfev=50)
    return median + radius * fit.x[:3]


def fit_ellipsoid(X):
    model = streamfit.Ellipsoid()
    model.learn_many(X)
    return None if model.calibration is None else model.calibration.center


def print_errors(label, logs, center, field):
    """Print a row with each method's median and maximum error, in percent of the field."""
    cells = []
    for method in fit_ellipsoid, lambda X: fit_least_squares(X)[0], fit_robust_scipy:
        centers = [c for c in map(method, logs) if c is not None]
        errors = [100 * np.linalg.norm(c - center) / field for c in centers]
        parts = [f"{np.median(errors):.2f} ({max(errors):.2f})"] if centers else []
        parts += [f"{len(logs) - len(centers)} refused"] * (len(centers) < len(logs))
        cells.append(", ".join(parts))
    print("| " + " | ".join([label, *cells]) + " |", flush=True)


def print_measured_logs():
    for name, center in REFERENCE_CENTERS.items():
        X = read_log(name)
        field = np.linalg.det(fit_least_squares(X)[1]) ** (-1 / 6)
        logs = [add_outliers(np.random.default_rng(seed), X, size=field) for seed in SEEDS]
        print_errors(name, logs, center, field)
    model = streamfit.Ellipsoid()
    model.learn_many(X := read_log(PLANAR_LOG))
    radii = np.linalg.eigvalsh(fit_least_squares(X)[1]) ** -0.5
    print(f"| {PLANAR_LOG} | {model.status} | semi-axes {radii.round()} | |")


def main():
    print(f"Center error in % of the field with 10% outliers: median (worst) of {len(SEEDS)} seeds")
    print("\n| Log | Ellipsoid | Least squares | SciPy, Cauchy loss |\n|---|--:|--:|--:|")
    if PUBLIC_DATA.is_dir():
        print_measured_logs()
    else:
        print("| The measured logs are skipped: see docs/data.md | | | |")
    for fraction in 1.0, 0.75, 0.5, 0.4, 0.25, 0.1:
        generators = map(np.random.default_rng, SEEDS)
        logs = [
            add_outliers(rng, simulate_readings(rng, sample_cap(rng, 2000, fraction)))
            for rng in generators
        ]
        print_errors(f"Simulated, {fraction:.0%} of the sphere", logs, HARD_IRON, FIELD)


if __name__ == "__main__":
    main()
