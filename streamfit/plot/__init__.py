"""Figures of streams and models. They need matplotlib: `pip install "streamfit[plot]"`.

Each function returns its figure. It draws in `ax` or `figure` if given one, and otherwise in a new
pyplot figure. Names from the data are shown verbatim, and never parsed as mathtext or TeX.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure, FigureBase

from streamfit.base.conversion import Array, as_signal, as_table
from streamfit.plot.plant import bode, draw_bode, draw_poles_and_zeros, step, validation
from streamfit.plot.style import (
    CHANGE_COLOR,
    FIT_COLOR,
    MAX_LABELED_LINES,
    OUTLIER_COLOR,
    READING_COLOR,
    clip_near_view,
    compute_axis_limits,
    create_file_figure,
    create_pyplot_figure,
    style_axes,
)
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.state import MAX_READING
lazy from streamfit.base.result import Result
lazy from streamfit.calibration.ellipsoid import Ellipsoid
lazy from streamfit.sparse.lts_lasso import LTSLasso
lazy from streamfit.subspace.monitor_result import MonitorResult

__all__ = [
    "bode",
    "calibration",
    "create_file_figure",
    "monitor",
    "response",
    "step",
    "stream",
    "validation",
    "weights",
    "window",
]

_FREQUENCY_COUNT = 1024
# The heat map shows the sensors with the largest contributions, in this many time bins at most.
_MAX_HEAT_MAP_SENSORS = 60
_MAX_HEAT_MAP_BINS = 1000
_MAX_HEAT_MAP_CONTRIBUTION = 3.0


def stream(
    y: Any,
    result: Result,
    *,
    t: Any = None,
    truth: Any = None,
    name: str = "y",
    ax: Axes | None = None,
) -> Figure:
    """Plot `y` with the predictions, outlier band, outliers and changes in `result`.

    Readings beyond the band are outliers. Those beyond the axis limits are triangles at the edge.
    `t` has the times, and `truth` the clean signal if it is known.
    """
    y = as_signal(y, "y", len(result))
    fit = as_signal(result.prediction, "the result")
    t = np.arange(len(y)) if t is None else np.asarray(t)
    is_outlier = result.outlier & np.isfinite(y)
    ax = ax or create_pyplot_figure(10, 3.6).subplots()
    low, high = compute_axis_limits(y[~is_outlier], y[is_outlier])
    half_width = OUTLIER_THRESHOLD_SD * np.where(np.isfinite(result.spread), result.spread, np.nan)
    clipped_fit, lower, upper = (
        clip_near_view(v, low, high) for v in (fit, fit - half_width, fit + half_width)
    )
    label = f"±{OUTLIER_THRESHOLD_SD:g} sd"
    ax.fill_between(t, lower, upper, color=FIT_COLOR, alpha=0.16, linewidth=0, label=label)
    inliers = np.where(is_outlier, np.nan, clip_near_view(y, low, high))
    ax.plot(
        t, inliers, ".", color=READING_COLOR, markersize=3.5, markeredgewidth=0, label="readings"
    )
    if truth is not None:
        ax.plot(t, as_signal(truth, "truth", len(y)), "k--", linewidth=0.9, label="truth")
    ax.plot(t, clipped_fit, color=FIT_COLOR, linewidth=1.2 if len(y) < 1500 else 0.6, label="fit")
    for marker, in_region in ("x", (low <= y) & (y <= high)), ("^", y > high), ("v", y < low):
        is_marked = is_outlier & in_region
        label = "outliers" if marker == "x" else "_off the scale"
        (line,) = ax.plot(
            t[is_marked], y[is_marked].clip(low, high), marker, color=OUTLIER_COLOR, label=label
        )
        line.set(markersize=4, markeredgewidth=0.9, clip_on=False, in_layout=False)
    if result.drift.any():
        axis_transform = ax.get_xaxis_transform()
        ax.vlines(
            t[result.drift], 0, 1, CHANGE_COLOR, ":", label="change", transform=axis_transform
        )
    ax.set_ylim(low, high)
    return style_axes(ax, name)


def weights(
    history: Sequence[Mapping[Hashable, float]],
    *,
    t: Any = None,
    truth: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot a list of `model.weights` over time. The ten largest final weights are labeled.

    `truth` has the true weights, with a row for each entry of `history`.
    """
    if not len(history):
        raise ValueError("history is empty: append model.weights to it as the model learns")
    names = list(dict.fromkeys(name for entry in history for name in entry))
    values = np.array([[entry.get(name, np.nan) for name in names] for entry in history])
    t = np.arange(len(history)) if t is None else np.asarray(t)
    ax = ax or create_pyplot_figure(10, 3.2).subplots()
    labeled_indices = np.argsort(-np.abs(values[-1]), kind="stable")[:MAX_LABELED_LINES]
    ax.plot(t, np.delete(values, labeled_indices, axis=1), color="0.8", linewidth=0.6)
    lines = {
        str(names[j]): ax.plot(t, values[:, j], linewidth=1.4)[0] for j in sorted(labeled_indices)
    }
    if truth is not None:
        lines["truth"] = ax.plot(t, truth, "k--", linewidth=0.8)[0]
    # Exclude the start-up transient (the first 5% of the rows) from the axis limits.
    ax.set_ylim(compute_axis_limits(values[len(values) // 20 :].ravel(), np.empty(0)))
    return style_axes(ax, "weight", lines)


def window(model: LTSLasso, *, ax: Axes | None = None) -> Figure:
    """Plot the outlier measure of each row in an `LTSLasso`'s window, and mark the trimmed rows.

    Rows that came after the last refresh have no measure yet.
    """
    rows = model.window
    measures, row_offsets = np.abs(rows.measures), np.arange(1 - len(rows.kept), 1)
    ax = ax or create_pyplot_figure(10, 3.2).subplots()
    ax.plot(
        row_offsets[rows.kept],
        measures[rows.kept],
        ".",
        color=FIT_COLOR,
        markersize=4,
        label="kept",
    )
    ax.plot(
        row_offsets[~rows.kept],
        measures[~rows.kept],
        "x",
        color=OUTLIER_COLOR,
        ms=4,
        label="trimmed",
    )
    if (positive := measures[rows.kept & (measures > 0)]).size:
        ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(np.median(positive))))
        ax.set_ylim(bottom=0)
    ax.set_xlabel("rows before the latest")
    return style_axes(ax, f"{model.measure} measure")


def response(model: Any, *, sample_rate: float = 1.0, figure: FigureBase | None = None) -> Figure:
    """Draw a Bode plot, beside a plant's poles and zeros or an `AdaptiveFilter`'s taps."""
    is_filter = hasattr(model, "frequency_response")
    if not is_filter and not hasattr(model, "poles"):
        raise TypeError(f"response takes an ARX or an AdaptiveFilter, not {type(model).__name__}")
    figure = figure or create_pyplot_figure(10, 4.2)
    panels = figure.subplot_mosaic([["gain", "side"], ["phase", "side"]], width_ratios=(3, 2))
    panels["phase"].sharex(panels["gain"])
    if not is_filter:
        draw_bode(model, 1.0 / sample_rate, 0.95, panels["gain"], panels["phase"])
        return draw_poles_and_zeros(model, panels["side"])
    (frequencies, gains), lines = _compute_filter_response(model), {}
    for label, gain in list(gains.items())[:MAX_LABELED_LINES]:
        with np.errstate(divide="ignore"):
            decibels = 20 * np.log10(np.abs(gain))
        (lines[label],) = panels["gain"].plot(frequencies * sample_rate, decibels, linewidth=1.2)
        phase = np.degrees(np.unwrap(np.angle(gain)))
        panels["phase"].plot(frequencies * sample_rate, phase, linewidth=1.2)
    panels["gain"].tick_params(labelbottom=False)
    panels["phase"].set_xlabel("cycles a sample" if sample_rate == 1 else "frequency (Hz)")
    style_axes(panels["gain"], "gain (dB)", lines if len(lines) > 1 else {}, legend_columns=3)
    style_axes(panels["phase"], "phase (degrees)", {})
    panels["side"].plot(model.weights.T, linewidth=1)
    panels["side"].set_xlabel("tap")
    return style_axes(panels["side"], "impulse response", {})


def _compute_filter_response(model: Any) -> tuple[Array, dict[str, Any]]:
    frequencies, gains = model.frequency_response(max(_FREQUENCY_COUNT, 2 * model.taps))
    return frequencies, {f"channel {j + 1}": g for j, g in enumerate(np.atleast_2d(gains))}


def calibration(model: Ellipsoid, X: Any, *, figure: FigureBase | None = None) -> Figure:
    """Plot the readings `X` before and after correction, and their norm, ideally constant.

    3-D readings are projected on each coordinate plane. Without a calibration, the figure shows
    `model.status`.
    """
    table, fitted = as_table(X), model.calibration
    names = fitted.features if fitted else table.names or range(table.values.shape[1])
    order = [table.names.index(name) for name in names] if table.names else slice(None)
    raw = table.values[:, order]
    is_present = (np.abs(raw) <= MAX_READING).all(axis=1)
    raw, figure = raw[is_present], figure or create_pyplot_figure(12, 4.2)
    raw_axes, corrected_axes, norm_axes = figure.subplots(1, 3)
    if fitted is None:
        _draw_projections(raw_axes, raw, names, "before")
        corrected_axes.text(0.5, 0.5, model.status.replace(": ", ":\n"), ha="center", va="center")
        corrected_axes.set_axis_off()
        norm_axes.set_axis_off()
        return style_axes(raw_axes, "", legend_columns=1)
    is_outlier = model.score_many(X)[is_present] > OUTLIER_THRESHOLD_SD
    corrected = (raw - fitted.center) @ fitted.matrix
    for ax, points, title in (raw_axes, raw, "before"), (corrected_axes, corrected, "after"):
        _draw_projections(ax, points[~is_outlier], names, title)
        style_axes(ax, "", legend_columns=1)
    angles = np.linspace(0, 2 * np.pi, 200)
    corrected_axes.plot(
        fitted.field * np.cos(angles), fitted.field * np.sin(angles), "k", linewidth=0.8
    )
    rows, norms = np.flatnonzero(is_present), np.linalg.norm([raw, corrected], axis=2)
    norm_axes.plot(rows, norms[0], ".", color=READING_COLOR, markersize=2, label="before")
    norm_axes.plot(
        rows[~is_outlier], norms[1, ~is_outlier], ".", color=FIT_COLOR, ms=2, label="after"
    )
    norm_axes.plot(
        rows[is_outlier], norms[1, is_outlier], "x", color=OUTLIER_COLOR, ms=3, label="outliers"
    )
    norm_axes.set(
        ylim=compute_axis_limits(norms[:, ~is_outlier].ravel(), np.empty(0)), xlabel="row"
    )
    return style_axes(norm_axes, "length")


def _draw_projections(ax: Axes, points: Array, names: Sequence[Hashable], title: str) -> None:
    for i, j in [(0, 1), (0, 2), (1, 2)][: 1 if len(names) == 2 else 3]:
        label = f"({names[i]}, {names[j]})"
        ax.plot(points[:, i], points[:, j], ".", markersize=2, alpha=0.7, label=label)
    ax.plot(0, 0, "k+")
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_xlabel(title)


def monitor(result: MonitorResult, *, t: Any = None, figure: FigureBase | None = None) -> Figure:
    """Plot a `ProcessMonitor`'s score and threshold, above a heat map of the contributions.

    `t` has the times. A cell of the heat map is the maximum over its rows, so no alarm is hidden.
    """
    if not len(result):
        raise ValueError("result has no rows")
    t = np.arange(len(result)) if t is None else np.asarray(t)
    ranking = np.argsort(-result.contributions.max(axis=0), kind="stable")
    sensors = np.sort(ranking[:_MAX_HEAT_MAP_SENSORS])
    map_height = max(1.6, 0.16 * len(sensors))
    figure = figure or create_pyplot_figure(10, 3 + map_height)
    score_axes, map_axes = figure.subplots(2, sharex=True, height_ratios=(2.2, map_height))
    score, is_alarm = result.score, result.outlier
    score_axes.plot(t, score, color=FIT_COLOR, linewidth=0.6, label="score")
    score_axes.plot(t[is_alarm], score[is_alarm], ".", color=OUTLIER_COLOR, ms=2.5, label="alarms")
    score_axes.axhline(1, color="k", linestyle="--", linewidth=0.9, label="threshold")
    score_axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    score_axes.set_ylim(0, max(2, 1.3 * score.max()))
    score_axes.yaxis.set_major_formatter("{x:g}")
    starts = np.arange(0, len(t), -(-len(t) // _MAX_HEAT_MAP_BINS))
    cells = np.maximum.reduceat(result.contributions[:, sensors], starts).T
    edges = np.append(t[starts], t[-1]), np.arange(len(sensors) + 1) - 0.5
    mesh = map_axes.pcolormesh(
        *edges, cells, cmap="OrRd", vmin=0, vmax=_MAX_HEAT_MAP_CONTRIBUTION, rasterized=True
    )
    labels = [str(result.sensor_names[j]) for j in sensors]
    map_axes.set_yticks(range(len(sensors)), labels, size="small", parse_math=False, usetex=False)
    map_axes.invert_yaxis()
    figure.colorbar(mesh, ax=map_axes, label="contribution", extend="max", pad=0.01)
    return style_axes(score_axes, "score")
