"""Random processes that the simulators are built from."""

import math

import numpy as np
lazy from scipy.signal import lfilter

from streamfit.streams.arrays import Floats, Mask

DRIFT_KINDS = ("smooth", "walk")
# Drift is specified over this many samples, which makes its kinds comparable.
DRIFT_SPAN_ROWS = 1000
_SMOOTH_PERIOD_RANGE_ROWS = (3 * DRIFT_SPAN_ROWS, 6 * DRIFT_SPAN_ROWS)


def generate_drift_path(
    rng: np.random.Generator, shape: tuple[int, int], amount: float, kind: str
) -> Floats:
    """Return columns that start at 0 and change by `amount` (RMS) in `DRIFT_SPAN_ROWS` rows."""
    row_count, column_count = shape
    if kind == "walk":
        path = np.cumsum(rng.normal(size=shape), axis=0) / math.sqrt(DRIFT_SPAN_ROWS)
    else:
        frequency = 2 * np.pi / rng.uniform(*_SMOOTH_PERIOD_RANGE_ROWS, column_count)
        phase = rng.uniform(0, 2 * np.pi, column_count)
        path = np.sin(np.outer(np.arange(row_count), frequency) + phase)
        path /= math.sqrt(2) * np.sin(frequency * DRIFT_SPAN_ROWS / 2)
    drift: Floats = amount * (path - path[0])
    return drift


def apply_ar1_filter(white: Floats, correlation: float) -> Floats:
    """Return x[k] = ρ x[k − 1] + √(1 − ρ²) white[k] along axis 0, for ρ = `correlation`.

    x[0] = white[0], so every row has the variance of `white`.
    """
    innovations = math.sqrt(1 - correlation**2) * white
    innovations[0] = white[0]
    colored: Floats = lfilter([1.0], [1.0, -correlation], innovations, axis=0)
    return colored


def assign_regimes(row_count: int, switch_every: int | None) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return each row's regime index, and the rows at which a new one starts."""
    length = switch_every or row_count
    return np.arange(row_count) // length, tuple(range(length, row_count, length))


def draw_row_mask(rng: np.random.Generator, row_count: int, selected_count: int) -> Mask:
    """Return a mask with exactly `n_chosen` rows set."""
    return rng.permutation(row_count) < selected_count


def draw_runs(
    rng: np.random.Generator, row_count: int, rate: float, lengths: tuple[int, int]
) -> list[slice]:
    """Return runs that cover about `rate` of the rows, and are adjacent only if unavoidable."""
    target_count = round(rate * row_count)
    sizes: list[int] = []
    covered_count = 0
    while covered_count < target_count:
        sizes.append(min(int(rng.integers(*lengths, endpoint=True)), row_count - covered_count))
        covered_count += sizes[-1]
    gap_count = row_count - covered_count + 1
    preceding_clean_counts = np.sort(
        rng.choice(gap_count, len(sizes), replace=len(sizes) > gap_count)
    )
    stops = preceding_clean_counts + np.cumsum(sizes)
    return [slice(int(stop) - size, int(stop)) for stop, size in zip(stops, sizes, strict=True)]
