"""The cost of filtering and despiking, and the longest filter that runs in real time.

Run with `python -m benchmarks.speed.signals`. The peers are pyroomacoustics, hampel and liquid-dsp.
"""

import ctypes
import ctypes.util
import functools
import importlib
import itertools
import time

import numba
import numpy as np
import pandas as pd
from scipy import signal

import streamfit
from benchmarks.support.timing import (
    Workload,
    compare_workloads,
    create_block_workload,
    print_comparisons,
)

SAMPLE_RATE = 48_000
BLOCK_SAMPLES = SAMPLE_RATE // 100
SAMPLE_COUNT = SAMPLE_RATE
# pyroomacoustics adapts once a block and only stores the other samples, so longer is faster.
PEER_BLOCK_SIZES = 4, 16, 64, 256
BLOCK_SIZES = 1, 16, 100, 1000


def count_rows(block_size):
    return min(2000 * block_size, SAMPLE_COUNT)


def generate_signals(taps, n=SAMPLE_COUNT):
    """Return colored noise, and its echo with noise and 2% impulses."""
    rng = np.random.default_rng(0)
    u = signal.lfilter([0.4], [1, -0.9], rng.normal(size=n))
    echo = signal.fftconvolve(u, rng.normal(size=taps) / np.sqrt(taps))[:n]
    return u, echo + rng.normal(size=n) * np.where(rng.random(n) < 0.02, 10.0, 0.03)


def import_peer(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"skipped: {module} is not installed")
        return None


def create_filter_work(taps, model=None):
    u, d = generate_signals(taps)
    return Workload(lambda: streamfit.AdaptiveFilter(taps, model).process(u, d), SAMPLE_COUNT)


def create_block_peer_work(create_peer, taps, block):
    pairs = np.column_stack(generate_signals(taps, SAMPLE_COUNT // 4)).tolist()

    def run():
        update = create_peer(taps, L=block).update
        with np.errstate(all="ignore"):
            for u, d in pairs:
                update(u, d)

    return Workload(run, len(pairs))


def create_liquid_work(library, taps):
    """Call liquid-dsp's `eqlms` from a compiled loop, so that it has no Python overhead."""
    handle, float_type = ctypes.c_size_t, ctypes.c_float

    def declare_function(name, result, *arguments):
        function = getattr(library, f"eqlms_rrrf_{name}")
        function.restype, function.argtypes = result, arguments
        return function

    push = declare_function("push", ctypes.c_int, handle, float_type)
    execute = declare_function("execute", ctypes.c_int, handle, handle)
    step = declare_function("step", ctypes.c_int, handle, float_type, float_type)

    @numba.njit
    def run(peer, u, d, output):
        for i in range(len(u)):
            push(peer, u[i])
            execute(peer, output.ctypes.data)
            step(peer, d[i], output[0])

    peer = declare_function("create", handle, handle, ctypes.c_uint)(0, taps)
    u, d = (x.astype(np.float32) for x in generate_signals(taps))
    return Workload(lambda: run(peer, u, d, np.zeros(1, np.float32)), SAMPLE_COUNT)


def create_per_sample_work(step, *signals):
    samples = np.column_stack(signals)[:5000].tolist()
    return Workload(lambda: [step(*sample) for sample in samples], len(samples))


def compare_small_blocks(peer):
    (u, d), canceller = generate_signals(64), streamfit.AdaptiveFilter(64)
    peer_arguments = "pyroomacoustics NLMS", create_per_sample_work(peer.update, u, d)
    job = "RobustNLMS filter, 64 taps"
    yield compare_workloads(
        f"{job}, process_one", create_per_sample_work(canceller.process_one, u, d), *peer_arguments
    )
    for size in BLOCK_SIZES:
        ours = create_block_workload(canceller.process, (u, d), size, count_rows(size))
        yield compare_workloads(f"{job}, blocks of {size}", ours, *peer_arguments)
    frame = pd.DataFrame({"far": u})
    ours = Workload(lambda: streamfit.AdaptiveFilter(64).process(frame, d), SAMPLE_COUNT)
    yield compare_workloads(f"{job}, a frame", ours, *peer_arguments)


def generate_comparisons():
    nlms = {taps: create_filter_work(taps) for taps in (64, 256, 1024)}
    if peers := import_peer("pyroomacoustics.adaptive"):
        lms = functools.partial(peers.BlockLMS, mu=1e-4)
        for taps, block in itertools.product((64, 256), PEER_BLOCK_SIZES):
            job, name = f"RobustNLMS filter, {taps} taps", f"BlockLMS, blocks of {block}"
            yield compare_workloads(
                job, nlms[taps], name, create_block_peer_work(lms, taps, block), 4
            )
        yield from compare_small_blocks(peers.NLMS(64, mu=0.1))
        for taps, block in itertools.product((16, 64), PEER_BLOCK_SIZES):
            job, name = f"RobustRLS filter, {taps} taps", f"BlockRLS, blocks of {block}"
            ours = create_filter_work(taps, streamfit.RobustRLS(memory=1000))
            yield compare_workloads(
                job, ours, name, create_block_peer_work(peers.BlockRLS, taps, block), 2
            )
    if path := ctypes.util.find_library("liquid"):
        for taps in 256, 1024:
            peer = create_liquid_work(ctypes.CDLL(path), taps)
            yield compare_workloads(
                f"RobustNLMS filter, {taps} taps", nlms[taps], "liquid eqlms", peer, 2
            )
    else:
        print("skipped: liquid-dsp is not installed")
    if hampel := import_peer("hampel"):
        _, values = generate_signals(1)
        ours = Workload(lambda: streamfit.Despiker().process(values), SAMPLE_COUNT)
        peer = Workload(lambda: hampel.hampel(values[:4000]), 4000)
        yield compare_workloads("Despiker", ours, "hampel", peer, 100)
        frame = pd.DataFrame({"value": values})
        ours = Workload(lambda: streamfit.Despiker().process(frame), SAMPLE_COUNT)
        yield compare_workloads("Despiker, a frame", ours, "hampel", peer)
        despiker = streamfit.Despiker()
        ours = create_per_sample_work(despiker.process_one, values)
        yield compare_workloads("Despiker, process_one", ours, "hampel", peer)
        for size in BLOCK_SIZES:
            ours = create_block_workload(despiker.process, (values,), size, count_rows(size))
            yield compare_workloads(f"Despiker, blocks of {size}", ours, "hampel", peer)
        ours = create_per_sample_work(lambda value: despiker.learn_one({0: value}), values)
        yield compare_workloads("Despiker, learn_one", ours, "hampel", peer)


def measure_block_milliseconds(taps, block_count):
    """Return the time of each 10 ms block of float32, from the filter's first sample on."""
    canceller = streamfit.AdaptiveFilter(taps)
    streamfit.precompile(canceller)
    u, d = (
        x.astype(np.float32).reshape(-1, BLOCK_SAMPLES)
        for x in generate_signals(taps, block_count * BLOCK_SAMPLES)
    )
    times = np.empty(block_count)
    for i in range(block_count):
        start = time.perf_counter()
        canceller.process(u[i], d[i])
        times[i] = time.perf_counter() - start
    return 1e3 * times


def find_max_real_time_taps():
    """Return the largest multiple of 1,024 taps at which 99% of 10 ms blocks take under 10 ms."""
    lower, upper = 0, streamfit.RobustNLMS.max_features // 1024 + 1
    while upper - lower > 1:
        middle = (lower + upper) // 2
        is_real_time = np.quantile(measure_block_milliseconds(1024 * middle, 300), 0.99) < 10.0
        lower, upper = (middle, upper) if is_real_time else (lower, middle)
    return 1024 * lower


def main():
    print_comparisons(generate_comparisons())
    print("\n| Taps | Median ms per 10 ms block | 99.9th percentile | Worst |\n|--:|--:|--:|--:|")
    for taps in 64, 256, 1024, 4096:
        quantiles = np.quantile(measure_block_milliseconds(taps, 3000), [0.5, 0.999, 1.0])
        print(f"| {taps:,} | " + " | ".join(f"{q:.3f}" for q in quantiles) + " |", flush=True)
    print(f"\nThe longest filter for 48 kHz on one core: {find_max_real_time_taps():,} taps")


if __name__ == "__main__":
    main()
