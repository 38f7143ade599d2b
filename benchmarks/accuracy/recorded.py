"""Our defaults on recorded streams, against peers that are tuned in hindsight.

Run as `python -m benchmarks.accuracy.recorded`. The peers' errors are cached in `.cache/`.
"""

import hashlib
import inspect
import json
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from streamfit import DynamicRegressor, RobustRLS
from tests.scenarios import recorded
from tests.scenarios.data import PUBLIC_DATA

CACHE_DIRECTORY = Path(__file__).resolve().parents[2] / ".cache" / "recorded"
INTERVAL_Z = 1.96
# The targets of the geometric mean and of the worst stream, by table and column.
TARGETS = {
    "recorded": {"RobustRLS / tuned RLS": (0.95, 1.25), "Dynamic / best peer": (0.95, 1.2)},
    "spiked": {"RobustRLS / tuned RLS": (0.62, None), "Dynamic / best peer": (0.50, None)},
}


def load_peer_errors(stream):
    """Return the peers' errors, from a file that is named by the data and the peers' source."""
    content = inspect.getsource(recorded).encode() + b"".join(array.tobytes() for array in stream)
    path = CACHE_DIRECTORY / f"{hashlib.sha256(content).hexdigest()[:16]}.json"
    if not path.exists():
        errors = recorded.compute_peer_errors(stream)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(errors))
    return recorded.PeerErrors(*json.loads(path.read_text()))


def score_stream(stream):
    """Return the error ratios, and the percentages of the rows without a spike, by column."""
    peers = load_peer_errors(stream)
    static, dynamic = (cls().process(stream.X, stream.y) for cls in (RobustRLS, DynamicRegressor))
    ratios = {
        "RobustRLS / tuned RLS": stream.compute_mae(static.prediction) / peers.tuned_rls,
        "RobustRLS / best peer": stream.compute_mae(static.prediction) / min(peers),
        "Dynamic / best peer": stream.compute_mae(dynamic.prediction) / min(peers),
        "Previous target / best peer": peers.previous_target / min(peers),
    }
    is_scored = ~stream.is_spike & (np.arange(len(stream.y)) >= recorded.WARM_UP_ROWS)
    percentages = {}
    for name, result in ("RobustRLS", static), ("Dynamic", dynamic):
        percentages[f"{name} flagged"] = 100 * result.outlier[is_scored].mean()
        percentages[f"{name} covered"] = 100 * (result.score[is_scored] <= INTERVAL_Z).mean()
    return ratios, percentages


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def format_summary(value, target):
    if target is None:
        return f"{value:.2f}"
    return f"{value:.2f} ({'missed ' * bool(value > target)}target {target:.2f})"


def print_table(title, streams):
    scores = {name: score_stream(stream) for name, stream in streams.items()}
    ratio_columns, percentage_columns = next(iter(scores.values()))
    print_row(title.capitalize(), *ratio_columns, *percentage_columns)
    print("|---|" + "--:|" * (len(ratio_columns) + len(percentage_columns)))
    for name, (ratios, percentages) in scores.items():
        cells = [f"{value:.2f}" for value in ratios.values()]
        print_row(name, *cells, *(f"{value:.1f}%" for value in percentages.values()))
    for index, (label, summarize) in enumerate((("Geometric mean", gmean), ("Worst", max))):
        cells = [
            format_summary(
                summarize([ratios[column] for ratios, _ in scores.values()]),
                TARGETS[title].get(column, (None, None))[index],
            )
            for column in ratio_columns
        ]
        print_row(f"**{label}**", *cells, *[""] * len(percentage_columns))
    print()


def main():
    if not PUBLIC_DATA.exists():
        print("Skipped, because the recordings are absent: set STREAMFIT_DATA_DIRECTORY")
        return
    streams = {name: recorded.load_stream(name) for name in recorded.STREAMS}
    print_table("recorded", streams)
    print_table("spiked", {name: recorded.add_spikes(stream) for name, stream in streams.items()})


if __name__ == "__main__":
    main()
