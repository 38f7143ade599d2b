"""Order statistics, and robust estimators of location and scale."""

import math

from streamfit.numerics.vectors import copy_vector
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector

# Derived: 1 / Φ⁻¹(0.75), which makes the MAD consistent for a normal standard deviation.
MAD_TO_SD = 1.4826
# Derived: the shortest half of a normal sample is two MADs long.
_SHORTH_LENGTH_TO_SD = MAD_TO_SD / 2
# The conventional three-sigma cutoff, for the reweighting steps of `estimate_shorth`.
_REWEIGHTING_CUTOFF_SD = 3.0


@kernel
def select_rank(values: Vector, rank: int) -> float:
    """Return the order statistic of zero-based `rank`, by quickselect. Reorders `values`."""
    low, high = 0, len(values)
    while high - low > 1:
        a, b, c = values[low], values[(low + high) // 2], values[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        # Partitions swap unconditionally: a branch here is mispredicted half of the time.
        less_end = low
        for i in range(low, high):
            value = values[i]
            values[i], values[less_end] = values[less_end], value
            less_end += value < pivot
        if rank < less_end:
            high = less_end
            continue
        equal_end = less_end
        for i in range(less_end, high):
            value = values[i]
            values[i], values[equal_end] = values[equal_end], value
            equal_end += not value > pivot
        if rank < equal_end:
            break
        low = equal_end
    return float(values[rank])


@kernel
def select_by_weight(values: Vector, weights: Vector, total_weight: float) -> float:
    """Return the smallest v such that the values up to v weigh at least `total_weight`.

    If all of them weigh less, return the largest. This overwrites both vectors.
    """
    count = len(values)
    while True:
        a, b, c = values[0], values[count // 2], values[count - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        less_weight, equal_weight = 0.0, 0.0
        for i in range(count):
            less_weight += weights[i] if values[i] < pivot else 0.0
            equal_weight += weights[i] if values[i] == pivot else 0.0
        sign = -1.0 if total_weight <= less_weight else 1.0
        if sign > 0.0:
            total_weight -= less_weight + equal_weight
            if total_weight <= 0.0:
                return float(pivot)
        remaining_count = 0
        for i in range(count):
            value = values[i]
            values[remaining_count], weights[remaining_count] = value, weights[i]
            remaining_count += sign * value > sign * pivot
        if remaining_count == 0:
            return float(pivot)
        count = remaining_count


@kernel
def compute_median_and_sd(values: Vector) -> tuple[float, float]:
    """Return the upper median and the normal-consistent MAD.

    If the MAD is 0 because most values are tied, the mean absolute deviation replaces it.
    """
    n = len(values)
    work = copy_vector(values)
    median = select_rank(work, n // 2)
    deviation_sum = 0.0
    for i in range(n):
        work[i] = abs(work[i] - median)
        deviation_sum += work[i]
    sd = MAD_TO_SD * select_rank(work, n // 2)
    return median, sd if sd > 0.0 else deviation_sum / n


@kernel
def sort_together(values: Vector, payload: Vector) -> None:
    """Shell-sort `values` in place, and permute `payload` identically unless it is empty."""
    n, gap = len(values), 1
    while 9 * gap < n:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(gap, n):
            value, j = values[i], i
            while j >= gap and values[j - gap] > value:
                values[j] = values[j - gap]
                if len(payload):
                    payload[j], payload[j - gap] = payload[j - gap], payload[j]
                j -= gap
            values[j] = value
        gap //= 3


@kernel
def sort_values(values: Vector) -> None:
    sort_together(values, values[:0])


@kernel
def estimate_shorth(values: Vector) -> tuple[float, float]:
    """Return a robust location and standard deviation of a small sample.

    The initial estimates are the midpoint and scaled length of the shortest half (the shorth).
    Three reweighting steps then take the mean and standard deviation of the values within the
    cutoff.
    """
    ordered = copy_vector(values)
    sort_values(ordered)
    n, half_count = len(ordered), len(ordered) // 2
    start = 0
    for i in range(n - half_count):
        if ordered[i + half_count] - ordered[i] < ordered[start + half_count] - ordered[start]:
            start = i
    center = (ordered[start] + ordered[start + half_count]) / 2
    sd = (ordered[start + half_count] - ordered[start]) * _SHORTH_LENGTH_TO_SD
    for _ in range(3):
        count, deviation_sum, square_sum = 0, 0.0, 0.0
        for i in range(n):
            deviation = ordered[i] - center
            if abs(deviation) <= _REWEIGHTING_CUTOFF_SD * sd:
                count += 1
                deviation_sum += deviation
                square_sum += deviation**2
        if count > 1:
            center += deviation_sum / count
            sd = math.sqrt(max(square_sum - deviation_sum**2 / count, 0.0) / (count - 1))
    return float(center), float(sd)
