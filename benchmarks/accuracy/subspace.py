"""NMCA with several components, beside an SVD that is told the outliers.

Run with `python -m benchmarks.accuracy.subspace`. A cell is the ratio of the mean subspace errors.
Under drift, the SVD also gets the best window in hindsight.
"""

import itertools

import numpy as np

import streamfit
from tests.scenarios import subspaces

SEEDS = range(10)
SHAPES = ((3, 2), (8, 3), (8, 6), (30, 5))
WINDOW_ROWS = (None, 50, 100, 200, 400, 800, 1600)
SCENARIOS = {
    "no outliers": {"rate": 0.0},
    **{f"20% {kind}": {"kind": kind} for kind in subspaces.OUTLIER_KINDS},
    "20% scattered, drift 0.02": {"drift": 0.02},
    "20% scattered, drift 0.3": {"drift": 0.3},
}


def compute_model_error(stream, n_components, solver):
    """Return the subspace error, and whether the number of components is correct."""
    model = streamfit.NMCA(n_components, solver=solver)
    model.learn_many(stream.X)
    error = subspaces.compute_subspace_error(model.components, stream.components)
    return error, len(model.components) == len(stream.components)


def main():
    print("| Stream | d, k | Recursive | Gradient | Recursive, auto | Gradient, auto | Correct k |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for (name, options), (d, k) in itertools.product(SCENARIOS.items(), SHAPES):
        streams = [subspaces.simulate_subspace(d, k, seed=seed, **options) for seed in SEEDS]
        oracle_error = min(
            np.mean([subspaces.compute_oracle_error(stream, rows) for stream in streams])
            for rows in (WINDOW_ROWS if "drift" in options else [None])
        )
        results = np.array(
            [
                np.mean([compute_model_error(stream, *model) for stream in streams], axis=0)
                for model in itertools.product((k, "auto"), ("recursive", "gradient"))
            ]
        )
        ratios = " | ".join(f"{error / oracle_error:.2f}" for error in results[:, 0])
        print(f"| {name} | {d}, {k} | {ratios} | {results[2:, 1].mean():.0%} |", flush=True)


if __name__ == "__main__":
    main()
