"""Figures of a plant model: its responses, and its validation on a record."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure, FigureBase

from streamfit.base.conversion import Array
from streamfit.plot.style import (
    FIT_COLOR,
    MAX_LABELED_LINES,
    OUTLIER_COLOR,
    READING_COLOR,
    clip_near_view,
    compute_axis_limits,
    create_pyplot_figure,
    style_axes,
)
lazy from streamfit.identification.uncertainty import Band
lazy from streamfit.identification.validation import Validation

_BAND_OPACITY = 0.2
_MAX_OUTPUT_PANELS = 6


def bode(
    model: Any, *, dt: float = 1.0, level: float = 0.95, figure: FigureBase | None = None
) -> Figure:
    """Draw a linear plant model's gain and phase, with confidence bands of coverage `level`."""
    _require_linear_model("bode", model)
    figure = figure or create_pyplot_figure(7, 4.6)
    gain_axes, phase_axes = figure.subplots(2, sharex=True)
    return draw_bode(model, dt, level, gain_axes, phase_axes)


def draw_bode(model: Any, dt: float, level: float, gain_axes: Axes, phase_axes: Axes) -> Figure:
    frequencies, magnitude, phase = model.compute_bode(dt=dt, level=level)
    with np.errstate(divide="ignore"):
        decibels = Band(*(20.0 * np.log10(values) for values in magnitude))
    lines = _draw_bands(gain_axes, frequencies, decibels, model, level)
    _draw_bands(phase_axes, frequencies, phase, model, level)
    gain_axes.set_xscale("log")
    gain_axes.tick_params(labelbottom=False)
    phase_axes.set_xlabel("cycles a sample" if dt == 1 else "frequency (Hz)")
    style_axes(gain_axes, "gain (dB)", lines, legend_columns=3)
    return style_axes(phase_axes, "phase (degrees)", {})


def step(
    model: Any,
    *,
    dt: float = 1.0,
    sample_count: int | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Plot a linear plant model's response to a unit step, with a confidence band."""
    _require_linear_model("step", model)
    band = model.compute_step_response(sample_count, level)
    ax = ax or create_pyplot_figure(7, 3.4).subplots()
    lines = _draw_bands(ax, dt * np.arange(len(band.value)), band, model, level)
    ax.set_xlabel("samples" if dt == 1 else "time (s)")
    return style_axes(ax, "step response", lines, legend_columns=3)


def _require_linear_model(name: str, model: Any) -> None:
    if not hasattr(model, "compute_bode"):
        raise TypeError(f"{name} takes an ARX, OE, ARMAX or BoxJenkins, not {type(model).__name__}")


def _draw_bands(ax: Axes, x: Any, band: Band, model: Any, level: float) -> dict[str, Any]:
    """Draw each path from an input to an output, and return the entries of the legend."""
    inputs = model.inputs or ["noise"] * len(model.outputs)
    labels = [f"{source} → {output}" for output in model.outputs for source in inputs]
    values, lower, upper = (array.reshape(len(x), -1).T for array in band)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    margin, lines = 0.1 * (high - low) or 1.0, dict[str, Any]()
    for path, label in enumerate(labels[:MAX_LABELED_LINES]):
        color = FIT_COLOR if len(labels) == 1 else f"C{path}"
        (line,) = ax.plot(x, values[path], color=color, linewidth=1.3)
        lines[label] = line
        if np.isfinite(upper[path]).any():
            bottom, top = (
                clip_near_view(end[path], low - margin, high + margin) for end in (lower, upper)
            )
            area = ax.fill_between(x, bottom, top, color=color, alpha=_BAND_OPACITY, linewidth=0)
            lines |= {f"{level:.0%} band": area} if len(labels) == 1 else {}
    if not np.isfinite(upper).any():
        note = "no band: the standard errors are unknown"
        ax.text(
            0.99, 0.03, note, ha="right", size="small", color=READING_COLOR, transform=ax.transAxes
        )
    ax.set_ylim(low - margin, high + margin)
    return lines


def draw_poles_and_zeros(model: Any, ax: Axes) -> Figure:
    circle, poles, zeros = np.exp(1j * np.linspace(0, 2 * np.pi, 200)), model.poles, model.zeros
    if isinstance(zeros, list):
        zeros = np.concatenate([np.empty(0), *(path for paths in zeros for path in paths)])
    ax.plot(circle.real, circle.imag, color=READING_COLOR, linewidth=0.8)
    ax.plot(poles.real, poles.imag, "x", color=OUTLIER_COLOR, markeredgewidth=1.6, label="poles")
    ax.plot(zeros.real, zeros.imag, "o", color=FIT_COLOR, fillstyle="none", label="zeros")
    half_width = 1.15 * np.abs([1, *poles, *zeros[np.abs(zeros) < 3]]).max()
    ax.set(
        xlim=(-half_width, half_width),
        ylim=(-half_width, half_width),
        aspect="equal",
        xlabel="real part",
    )
    return style_axes(ax, "imaginary part")


def validation(result: Validation, *, dt: float = 1.0, figure: FigureBase | None = None) -> Figure:
    """Plot the simulated against the measured output, above the correlations of the residuals."""
    names = result.outputs[:_MAX_OUTPUT_PANELS]
    figure = figure or create_pyplot_figure(10, 2.6 + 2.8 * len(names))
    grid = figure.add_gridspec(len(names) + 1, 2, height_ratios=[1.3] * len(names) + [1])
    for output in range(len(names)):
        _draw_simulation(figure.add_subplot(grid[output, :]), result, output, dt)
    lags, output_count = result.lags, len(result.outputs)
    autocorrelation = result.autocorrelation.reshape(-1, output_count)[1:]
    ax = figure.add_subplot(grid[-1, 0] if result.inputs else grid[-1, :])
    labels = list(map(str, result.outputs))
    lines = _draw_correlations(
        ax, lags[lags > 0], autocorrelation, result.autocorrelation_bound, labels
    )
    root = style_axes(ax, "residual autocorrelation", lines)
    if result.inputs:
        ax = figure.add_subplot(grid[-1, 1])
        labels = [
            f"{u}" + f" → {y}" * (output_count > 1) for u in result.inputs for y in result.outputs
        ]
        lines = _draw_correlations(
            ax,
            lags,
            result.cross_correlation.reshape(len(lags), -1),
            result.cross_correlation_bound,
            labels,
        )
        style_axes(ax, "correlation with the input", lines)
    return root


def _draw_simulation(ax: Axes, result: Validation, output: int, dt: float) -> None:
    arrays: list[Any] = [result.measured, result.simulated, result.outlier]
    measured, simulated, is_outlier = (array.reshape(len(array), -1)[:, output] for array in arrays)
    t = dt * np.arange(len(measured))
    low, high = compute_axis_limits(measured[~is_outlier], simulated[np.isfinite(simulated)])
    inliers = np.where(is_outlier, np.nan, clip_near_view(measured, low, high))
    ax.plot(
        t, inliers, ".", color=READING_COLOR, markersize=3.5, markeredgewidth=0, label="measured"
    )
    label = f"simulated, fit {np.ravel(result.fit)[output]:.1f}%"
    ax.plot(t, clip_near_view(simulated, low, high), color=FIT_COLOR, linewidth=1.2, label=label)
    if is_outlier.any():
        spikes = measured[is_outlier].clip(low, high)
        ax.plot(
            t[is_outlier], spikes, "x", color=OUTLIER_COLOR, ms=4, clip_on=False, label="spikes"
        )
    ax.set(ylim=(low, high), xlabel="sample" if dt == 1 else "time (s)")
    style_axes(ax, str(result.outputs[output]))


def _draw_correlations(
    ax: Axes, lags: Any, correlations: Array, bounds: Any, labels: list[str]
) -> dict[str, Any]:
    lines: dict[str, Any] = {}
    bounds = np.broadcast_to(np.ravel(bounds), len(labels))
    for index, label in enumerate(labels[:MAX_LABELED_LINES]):
        color = FIT_COLOR if len(labels) == 1 else f"C{index}"
        (lines[label],) = ax.plot(lags, correlations[:, index], ".-", color=color, linewidth=0.8)
        area = ax.axhspan(
            -bounds[index],
            bounds[index],
            color=color,
            alpha=_BAND_OPACITY / len(labels),
            linewidth=0,
        )
    ax.set_xlabel("lag")
    return lines | {"99% bound": area}
