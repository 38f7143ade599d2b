"""Cost and memory at ten times the feature count, the window size and the stream length.

Run as `python -m benchmarks.speed.scaling`. The baseline is the small case, extrapolated by the
method's asymptotic complexity.
"""

import subprocess
import sys

from benchmarks.speed.regression import LEARNERS, create_array_workload, generate_rows
from benchmarks.support.timing import Comparison, compare_workloads, print_comparisons
from streamfit import LTSLasso

FEATURE_COUNT = 16
COST_EXPONENTS = {"linear": 1, "quadratic": 2, "windowed": 2}

# A child inherits its parent's peak RSS, so a small intermediate process launches the command.
LAUNCHER_PROGRAM = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
LONG_RUN_PROGRAM = """
import resource, time, numpy as np, streamfit
rng, model = np.random.default_rng(0), streamfit.{}()
streamfit.precompile(model)
seconds = 0.0
for block in range(1, 1001):
    X = rng.normal(size=(10_000, 4))
    y = X.sum(axis=1) + rng.normal(size=10_000) + 50 * (rng.random(10_000) < 0.1)
    start = time.perf_counter()
    model.process(X, y)
    seconds += time.perf_counter() - start
    if block in (100, 1000):
        print(100 * seconds / block, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def multiply_cost(workload, factor):
    return workload._replace(rows=workload.rows / factor)


def generate_comparisons():
    for name, (model, cost_class) in LEARNERS.items():
        small, large = (
            create_array_workload(model, *generate_rows(n, 0.1))
            for n in (FEATURE_COUNT, 10 * FEATURE_COUNT)
        )
        growth = 10 ** COST_EXPONENTS[cost_class]
        job, peer = (
            f"{name}: {10 * FEATURE_COUNT} features",
            f"{growth} × its cost at {FEATURE_COUNT}",
        )
        yield compare_workloads(job, large, peer, multiply_cost(small, growth), 1 / 1.5)
    small, large = (
        create_array_workload(LTSLasso(window_size=n), *generate_rows(8, 0.1)) for n in (500, 5000)
    )
    yield compare_workloads(
        "LTSLasso: window of 5,000",
        large,
        "10 × its cost at 500",
        multiply_cost(small, 10),
        1 / 1.5,
    )
    for name in "RobustRLS", "NMCARegressor", "LTSLasso", "RobustNLMS":
        command = [sys.executable, "-c", LONG_RUN_PROGRAM.format(name)]
        output = subprocess.check_output([sys.executable, "-c", LAUNCHER_PROGRAM, *command])
        early_cost, early_peak, cost, peak = map(float, output.split())
        job, peer = f"{name}: ten million rows", "its first million"
        yield Comparison(job, cost, peer, early_cost, 1 / 1.5)
        yield Comparison(f"{job}, peak memory", peak, peer, early_peak, 0.99, "MB")


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
