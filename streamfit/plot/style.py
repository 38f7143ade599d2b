"""The colors, axes and legends that all figures share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamfit.base.conversion import Array
from streamfit.runtime.state import MAX_READING

FIT_COLOR = "#0b62a4"
OUTLIER_COLOR = "#d1351b"
READING_COLOR = "#6b7280"
CHANGE_COLOR = "#1a8a4a"
# The length of matplotlib's default color cycle.
MAX_LABELED_LINES = 10


def create_file_figure() -> Figure:
    """Return an empty figure that needs no display and is not registered with pyplot."""
    _require_matplotlib()
    return Figure(layout="constrained")


def create_pyplot_figure(width: float, height: float) -> Figure:
    _require_matplotlib()
    return pyplot.figure(figsize=(width, height), layout="constrained")


def _require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ImportError('figures need matplotlib: pip install "streamfit[plot]"') from None


def compute_axis_limits(inliers: Array, outliers: Array) -> tuple[float, float]:
    """Return limits from the span between the inliers' 1st and 99th percentiles.

    They extend by up to one span for the other inliers, and by up to half a span for outliers.
    """
    inliers = inliers[np.abs(inliers) <= MAX_READING]
    if not inliers.size:
        return -1.0, 1.0
    low, high = np.quantile(inliers, (0.01, 0.99), method="nearest")
    span = high - low or abs(high) or 1.0
    near_inliers = inliers[(low - span <= inliers) & (inliers <= high + span)]
    visible = np.append(near_inliers, outliers.clip(low - span / 2, high + span / 2))
    return float(visible.min() - 0.06 * span), float(visible.max() + 0.06 * span)


def clip_near_view(values: Array, low: float, high: float) -> Array:
    """Clip to one view height beyond [low, high], since extreme values overflow the renderer."""
    return values.clip(2 * low - high, 2 * high - low)


def style_axes(
    ax: Axes, name: str, lines: Mapping[str, Any] | None = None, legend_columns: int = 5
) -> Figure:
    """Label the axes, with a legend of `lines` or else of every labeled artist."""
    ax.set_ylabel(name, parse_math=False, usetex=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.93", linewidth=0.6)
    ax.set_axisbelow(True)
    if lines is None:
        handles, labels = ax.get_legend_handles_labels()
        lines = dict(zip(labels, handles, strict=True))
    if lines:
        legend = ax.legend(
            list(lines.values()),
            # Placeholders, because matplotlib omits a label that starts with an underscore.
            ["?"] * len(lines),
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=legend_columns,
            frameon=False,
            fontsize="small",
            markerscale=1.5,
            columnspacing=1.2,
            handletextpad=0.5,
        )
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set(text=label, parse_math=False, usetex=False)
    return ax.get_figure(root=True)  # type: ignore[return-value]
