"""Timing and table output for the speed benchmarks."""

import timeit
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

# Load on a shared machine varies, so the compared functions are interleaved for at least this long.
MIN_MEASUREMENT_SECONDS = 1.0


def time_interleaved(runs: Sequence[Callable[[], object]], repeats: int = 3) -> list[float]:
    """Return each function's minimum time in seconds, after one untimed warm-up call."""
    for run in runs:
        run()
    rounds: list[list[float]] = []
    while len(rounds) < repeats or sum(map(sum, rounds)) < MIN_MEASUREMENT_SECONDS:
        rounds.append([timeit.timeit(run, number=1) for run in runs])
    return [min(times) for times in zip(*rounds, strict=True)]


def measure_min_seconds(run: Callable[[], object], repeats: int = 3) -> float:
    return time_interleaved([run], repeats)[0]


def measure_microseconds_per_row(run: Callable[[], object], rows: int, repeats: int = 3) -> float:
    return measure_min_seconds(run, repeats) / rows * 1e6


class Workload(NamedTuple):
    """A function to time, and the number of rows that one call processes."""

    run: Callable[[], object]
    rows: int


def create_block_workload(
    process: Callable[..., object], arrays: Sequence[Any], block_rows: int, rows: int
) -> Workload:
    """Return a workload of `rows` rows, rounded up to whole blocks of `block_rows`."""
    blocks = [[array[i : i + block_rows] for array in arrays] for i in range(0, rows, block_rows)]

    def run() -> None:
        for block in blocks:
            process(*block)

    return Workload(run, sum(len(block[0]) for block in blocks))


class Comparison(NamedTuple):
    """Our cost and a peer's for one job, in one unit, from one run."""

    job: str
    ours: float
    peer_name: str
    peer: float
    # The minimum acceptable speedup, peer / ours, if there is one.
    target: float | None = None
    unit: str = "µs"


def compare_workloads(
    job: str, ours: Workload, name: str, peer: Workload, target: float | None = None
) -> Comparison:
    """Measure the microseconds per row of `ours` and of the peer called `name`."""
    our_seconds, peer_seconds = time_interleaved([ours.run, peer.run])
    return Comparison(
        job, 1e6 * our_seconds / ours.rows, name, 1e6 * peer_seconds / peer.rows, target
    )


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def print_comparisons(comparisons: Iterable[Comparison]) -> None:
    print("| Job | Ours | Peer | Peer's | Peer / ours | Target |\n|---|--:|---|--:|--:|--:|")
    for job, ours, peer_name, peer, target, unit in comparisons:
        target_text = (
            "" if target is None else f"{target:.3g}" + " (missed)" * bool(peer / ours < target)
        )
        cells = (
            job,
            f"{_format_number(ours)} {unit}",
            peer_name,
            f"{_format_number(peer)} {unit}",
            f"{peer / ours:.2f}",
            target_text,
        )
        print("| " + " | ".join(cells) + " |", flush=True)
