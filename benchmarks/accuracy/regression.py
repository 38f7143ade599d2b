"""Our learners at their defaults, beside peers tuned in hindsight and an oracle.

Run as `python -m benchmarks.accuracy.regression [family ...]`. The score is the mean absolute
error of the test-then-train prediction at the clean input, against the clean output.
"""

import argparse
import hashlib
import json
import statistics
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import streamfit
from benchmarks.support import peers
from benchmarks.support.families import FAMILIES, Family

CACHE_DIRECTORY = Path(__file__).resolve().parents[2] / ".cache" / "accuracy"
HEADER = (
    "| Family | Learner | Ours | Best peer | Oracle | Ours / peer | Target | Oracle / peer "
    "| Which peer |\n|---|---|--:|--:|--:|--:|--:|--:|---|"
)


def load_reference_scores(family: Family, trials: Sequence[peers.Trial]) -> Any:
    """Return the peers' and the oracle's scores, cached on disk for these streams and grids."""
    versions = [metadata.version(package) for package in ("river", "padasip")]
    cache_key = (peers.describe_search(family), versions, bool(family.n_basis), family.noisy_inputs)
    digest = hashlib.sha256(repr(cache_key).encode())
    for trial in trials:
        data = trial.data
        for array in (data.X, data.y, data.X_clean, data.y_clean, data.outlier):
            digest.update(array.tobytes())
    path = CACHE_DIRECTORY / f"{family.name}-{digest.hexdigest()[:16]}.json"
    if not path.exists():
        print(f"Tuning the peers on {family.name}; the result is cached.", file=sys.stderr)
        scores = {
            "oracle": peers.compute_oracle_error(family, trials),
            "peers": peers.tune_peers(family, trials),
        }
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(scores, indent=1))
    return json.loads(path.read_text())


def format_table_row(family: Family, seed_count: int, learner: str | None, peers_only: bool) -> str:
    trials = [peers.Trial(family.generate_arrays(seed)) for seed in range(seed_count)]
    scores = load_reference_scores(family, trials)
    best, oracle = scores["peers"][0], scores["oracle"]
    ours = ratio = "-"
    if not peers_only:
        error = statistics.fmean(
            trial.compute_error(family.create_learner(learner)) for trial in trials
        )
        error_ratio = error / best["error"]
        ours, ratio = (
            f"{error:.4f}",
            f"{error_ratio:.2f}" + " (missed)" * (error_ratio > family.max_error_ratio),
        )
    cells = (
        family.name,
        learner or family.learner,
        ours,
        f"{best['error']:.4f}",
        f"{oracle:.4f}",
        ratio,
        f"{family.max_error_ratio:.2f}",
        f"{oracle / best['error']:.2f}",
        best["name"],
    )
    return f"| {' | '.join(cells)} |"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy.regression", description=__doc__
    )
    parser.add_argument("families", nargs="*", metavar="family", help=", ".join(FAMILIES))
    parser.add_argument("--learner", metavar="NAME", help="run this learner on every family")
    parser.add_argument("--seeds", type=int, default=3, help="streams per family (default: 3)")
    parser.add_argument("--peers-only", action="store_true", help="skip our learners")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.families if name not in FAMILIES]:
        parser.error(f"no family {unknown[0]!r}; choose from {', '.join(FAMILIES)}")
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    if arguments.learner and not hasattr(streamfit, arguments.learner):
        parser.error(f"streamfit has no learner {arguments.learner!r}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    print(HEADER)
    for name in arguments.families or FAMILIES:
        family = FAMILIES[name]
        if reason := family.get_skip_reason():
            print(f"| {name} | skipped: {reason} |{' |' * 7}")
        else:
            row = format_table_row(family, arguments.seeds, arguments.learner, arguments.peers_only)
            print(row, flush=True)


if __name__ == "__main__":
    main()
