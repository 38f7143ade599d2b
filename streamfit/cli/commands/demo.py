"""`streamfit demo`: streamfit's learners against river's, on recorded and simulated streams."""

import functools
import importlib.util
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from river import compose, datasets, linear_model, neighbors, optim, preprocessing
lazy from matplotlib.figure import Figure

import streamfit
from streamfit import streams
from streamfit.runtime.numba_internals import notify_on_compile
from streamfit.streams import StreamArrays
from streamfit.streams.arrays import Floats, Sample

_ROW_COUNT = 3000
# Rows that are excluded from the error.
_WARM_UP_ROWS = 100
_SPIKE_RATE = 0.1
_PEER_LAG_COUNT = 3
_BASELINE = "previous y"


def _create_linear_peer(loss: Any) -> Any:
    scaled_target = preprocessing.TargetStandardScaler(linear_model.LinearRegression(loss=loss))
    return preprocessing.StandardScaler() | scaled_target


def _create_median_knn() -> Any:
    knn = neighbors.KNNRegressor(9, neighbors.LazySearch(100), aggregation_method="median")
    return preprocessing.StandardScaler() | knn


_PEERS: dict[str, Callable[[], Any]] = {
    "least sq.": lambda: _create_linear_peer(optim.losses.Squared()),
    "Huber": lambda: _create_linear_peer(optim.losses.Huber(0.5)),
    "median kNN": _create_median_knn,
}


class Case(NamedTuple):
    """A stream, and the model that docs/choosing.md recommends for it."""

    title: str
    stream: Any
    model: Any


class CaseResult(NamedTuple):
    """A case's data, and each learner's predictions at the clean inputs, streamfit's first."""

    data: StreamArrays
    predictions: dict[str, Floats]


def _add_spikes(stream: Any) -> streams.Stream:
    return streams.Spikes(stream, _SPIKE_RATE)


def _create_recorded_cases() -> Iterator[Case]:
    """Yield each of river's recordings as it is, and with spikes."""
    polls = [
        (compose.Discard("ordinal_date").transform_one(x), y) for x, y in datasets.TrumpApproval()
    ]
    flow: list[Sample] = [({}, y) for _, y in datasets.WaterFlow()]
    for title, samples, model_class in (
        # Each of the first two is one series in time order.
        ("approval polls", polls, streamfit.DynamicRegressor),
        ("water flow", flow, streamfit.DynamicRegressor),
        # Consecutive rows belong to different chicks.
        ("chick weights", list(datasets.ChickWeights()), streamfit.RobustRLS),
    ):
        yield Case(title, samples, model_class())
        yield Case(f"{title} + spikes", _add_spikes(samples), model_class())


def _create_simulated_cases() -> Iterator[Case]:
    def create_hyperplane(**options: Any) -> streams.Stream:
        return _add_spikes(streams.Hyperplane(_ROW_COUNT, **{"drift": 0.1, **options}))

    yield Case(
        "noisy inputs", create_hyperplane(input_noise=0.5, noise=0.5), streamfit.NMCARegressor()
    )
    yield Case(
        "4 of 40 features", create_hyperplane(n_features=40, n_active=4), streamfit.LTSLasso()
    )
    curve = streams.Curve("A", _ROW_COUNT, outlier_rate=_SPIKE_RATE, drift=0.02)
    yield Case("drifting curve", curve, streamfit.LTSLasso(n_basis=10))
    yield Case("abrupt switches", create_hyperplane(switch_every=1000), streamfit.RobustRLS())


def _get_lagged_targets(data: StreamArrays, lag: int) -> Floats:
    return np.append(np.full(lag, data.y[0]), data.y[:-lag])


def _predict_then_learn(model: Any, data: StreamArrays, lag_count: int = 0) -> Floats:
    """Return the predictions. The last `lag_count` targets are added to the features."""
    lags = {
        f"y[-{lag}]": _get_lagged_targets(data, lag).tolist() for lag in range(1, lag_count + 1)
    }
    predictions = np.empty(len(data))
    for row, (x, y) in enumerate(data):
        lagged = {name: values[row] for name, values in lags.items()}
        clean_x = dict(zip(data.features, data.X_clean[row].tolist(), strict=True))
        predictions[row] = model.predict_one(clean_x | lagged)
        model.learn_one(x | lagged, y)
    return predictions


def _compute_error(data: StreamArrays, predictions: Floats) -> float:
    return float(np.abs(predictions - data.y_clean)[_WARM_UP_ROWS:].mean())


def _run_case(case: Case) -> CaseResult:
    """Run every learner. Where ours uses lags, a peer gets the better of with and without."""
    data = streams.as_arrays(case.stream)
    predictions = {
        "ours": _predict_then_learn(case.model, data),
        _BASELINE: _get_lagged_targets(data, 1),
    }
    has_lags = isinstance(case.model, streamfit.DynamicRegressor)
    for name, create_peer in _PEERS.items():
        lag_counts = [0] * bool(data.features) + [_PEER_LAG_COUNT] * has_lags
        runs = [_predict_then_learn(create_peer(), data, count) for count in lag_counts]
        predictions[name] = min(runs, key=lambda run: _compute_error(data, run))
    return CaseResult(data, predictions)


def _print_row(title: str, learner: str, cells: Any) -> None:
    click.echo(f"{title:<24}{learner:<16}" + "".join(f"{cell:>11}" for cell in cells))


@functools.cache
def _print_compile_notice() -> None:
    click.echo("Compiling. This takes a minute or two the first time, and is then cached.")


def _compile_models(cases: list[Case]) -> None:
    start = time.perf_counter()
    with notify_on_compile(_print_compile_notice):
        streamfit.precompile(*(case.model for case in cases))
    click.echo(f"Ready after {time.perf_counter() - start:.1f} s.\n")


def run_demo(figure_path: Path) -> None:
    """Print the table, and draw the figure if matplotlib is installed."""
    tables = {
        "Recorded": list(_create_recorded_cases()),
        "Simulated": list(_create_simulated_cases()),
    }
    _compile_models([case for cases in tables.values() for case in cases])
    click.echo("Mean absolute error against the clean target, predicting each row before learning")
    click.echo(
        "it. Spiked and simulated streams have 10% outliers. Nothing is tuned. The last three"
    )
    click.echo("columns are river's learners, scaled, and given past targets where that helps.")
    results = {}
    for heading, cases in tables.items():
        click.echo()
        _print_row(heading, "Our learner", ["ours", _BASELINE, *_PEERS])
        for case in cases:
            data, predictions = results[case.title] = _run_case(case)
            errors = [f"{_compute_error(data, values):.3f}" for values in predictions.values()]
            _print_row(case.title, type(case.model).__name__, errors)
    if importlib.util.find_spec("matplotlib") is None:
        click.echo("\nInstall matplotlib to get a figure too.")
        return
    _draw_figure(results, figure_path)
    click.echo(f"\nSaved {figure_path}")


def _draw_figure(results: dict[str, CaseResult], path: Path) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    (flow, polls), (line, curve) = figure.subplots(2, 2)
    _draw_series(flow, results["water flow + spikes"], slice(150, 350))
    flow.set(
        title="DynamicRegressor: recorded water flow, with spikes", xlabel="hour", ylabel="l/s"
    )
    _draw_series(polls, results["approval polls + spikes"], slice(300, 500))
    polls.set(
        title="DynamicRegressor: recorded polls, with spikes", xlabel="day", ylabel="approval (%)"
    )
    _draw_line(line)
    _draw_curve(curve, results["drifting curve"])
    for axes in flow, polls, line, curve:
        axes.legend(loc="lower right" if axes in (flow, polls) else "upper right", fontsize="small")
    figure.savefig(path, dpi=110)


def _draw_series(axes: Any, result: CaseResult, rows: slice) -> None:
    times, predictions = np.arange(len(result.data))[rows], result.predictions
    axes.plot(times, result.data.y[rows], ".", color="0.4", markersize=4, label="readings")
    axes.plot(times, predictions[_BASELINE][rows], "C1", linewidth=0.7, label="previous target")
    axes.plot(times, predictions["ours"][rows], "C0", linewidth=1.8, label="ours")


def _draw_line(axes: Any) -> None:
    data = _add_spikes(streams.Hyperplane(1000, 1, input_noise=0.5, noise=0.5)).arrays()
    model = streamfit.NMCARegressor()
    model.learn_many(data.X, data.y)
    x, x_range = data.X[:, 0], np.array([data.X.min(), data.X.max()])
    true_line = np.polyfit(data.X_clean[:, 0], data.y_clean, 1)
    axes.plot(x, data.y, ".", color="0.7", markersize=3)
    axes.plot(x_range, np.polyval(np.polyfit(x, data.y, 1), x_range), "C1", label="least squares")
    axes.plot(x_range, model.predict_many(x_range), "C0", linewidth=2.5, label="ours")
    axes.plot(x_range, np.polyval(true_line, x_range), "k:", label="truth")
    axes.set(
        title="NMCARegressor: simulated noise on both axes, and spikes", xlabel="x", ylabel="y"
    )


def _draw_curve(axes: Any, result: CaseResult) -> None:
    recent_rows = np.arange(len(result.data))[-500:]
    rows = recent_rows[np.argsort(result.data.X[recent_rows, 0])]
    x, y = result.data.X[rows, 0], result.data.y[rows]
    axes.plot(x, y, ".", color="0.7", markersize=3)
    axes.plot(x, np.polyval(np.polyfit(x, y, 9), x), "C1", label="least squares")
    axes.plot(x, result.predictions["ours"][rows], "C0", linewidth=2.5, label="ours")
    axes.plot(x, result.data.y_clean[rows], "k:", label="truth")
    axes.set(title="LTSLasso: a simulated drifting curve", xlabel="x", ylabel="y")
