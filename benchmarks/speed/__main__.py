"""Every speed benchmark in one table. Run as `python -m benchmarks.speed`, on a quiet machine."""

import importlib
import itertools

from benchmarks.support.timing import print_comparisons

MODULES = (
    "regression",
    "dynamic",
    "sparse",
    "signals",
    "echo",
    "identification",
    "calibration",
    "monitoring",
    "fleet",
    "cli",
    "scaling",
    "startup",
)

if __name__ == "__main__":
    tables = (
        importlib.import_module(f"benchmarks.speed.{name}").generate_comparisons()
        for name in MODULES
    )
    print_comparisons(itertools.chain.from_iterable(tables))
