"""The first samples of a signal, which are tested against a median-based line."""

from streamfit.despiking.kernels.candidates import CandidateRun
from streamfit.numerics.order_statistics import MAD_TO_SD, select_rank
from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector

# Tuned on benchmarks/accuracy/despiking.py.
STARTUP_SAMPLES = 12
# From this many samples on, the line has a slope and the newest sample is tested.
MIN_TEST_SAMPLES = 4
# With n samples, the threshold is multiplied by 1 + this / n².
_SMALL_SAMPLE_COEFFICIENT = 120.0


@kernel
def compute_small_sample_factor(count: int) -> float:
    return 1.0 + _SMALL_SAMPLE_COEFFICIENT / (count * count)


@kernel
def fit_median_line(run: CandidateRun, work: Vector) -> tuple[float, float, float]:
    """Return the median level at the last time, the median slope at lag n/3, and the MAD's SD."""
    samples, count = run.candidates, run.count
    time, slope, lag = samples[count - 1].time, 0.0, max(count // 3, 1)
    if count >= MIN_TEST_SAMPLES:
        for k in range(count - lag):
            later, earlier = samples[k + lag], samples[k]
            work[k] = (later.value - earlier.value) / (later.time - earlier.time)
        slope = select_rank(work[: count - lag], (count - lag) // 2)
    for k in range(count):
        work[k] = samples[k].value + slope * (time - samples[k].time)
    level = select_rank(work[:count], count // 2)
    for k in range(count):
        work[k] = abs(work[k] - level)
    # The fit uses two degrees of freedom, so the median residual would be biased low.
    rank = min(count // 2 + (count > MIN_TEST_SAMPLES), count - 1)
    return level, slope, MAD_TO_SD * select_rank(work[:count], rank)


@kernel
def is_isolated(run: CandidateRun, k: int, limit: float, width: int) -> bool:
    """Return whether sample `k` is among at most `width` residuals above `limit`, between jumps."""
    samples, first, last = run.candidates, k, k
    if abs(samples[k].residual) <= limit:
        return False
    while first > 0 and abs(samples[first - 1].residual) > limit:
        first -= 1
    while last + 1 < run.count and abs(samples[last + 1].residual) > limit:
        last += 1
    if first > 0 and abs(samples[first].value - samples[first - 1].value) <= limit:
        return False
    if last + 1 < run.count and abs(samples[last].value - samples[last + 1].value) <= limit:
        return False
    return last - first < width
