"""`EchoCanceller` beside SpeexDSP in 10 ms calls, and `HumCanceller` beside its real-time budget.

Run with `python -m benchmarks.speed.echo`. Each run starts a new canceller on a 10 s call, so the
delay search and the replay are included. SpeexDSP gets int16 frames at precomputed addresses.
"""

import functools
import sys
import time

import numpy as np

import streamfit
from benchmarks.support import echo_peers
from benchmarks.support.timing import Comparison, Workload, compare_workloads, print_comparisons
from tests.scenarios import echo

SAMPLE_RATES = 16_000, 48_000
CALL_SECONDS = 10
MAX_CALL_MICROSECONDS = 2000
REPEAT_COUNT = 5


def create_call(sample_rate):
    """Return a call whose delay jumps, with double talk in its last third."""
    far_end, speech = (echo.simulate_speech(seed, sample_rate, CALL_SECONDS) for seed in (0, 1))
    call = echo.simulate_call(sample_rate, far_end, echo.simulate_room_response(0, sample_rate))
    return echo.add_near_end(echo.add_delay_jump(call, 0.02, 0.1, 0.5), speech, 2 / 3)


def split_frames(sample_rate, *signals):
    return list(zip(*(values.reshape(-1, sample_rate // 100) for values in signals), strict=True))


def process_frames(create_model, frames):
    process = create_model().process
    for frame in frames:
        process(*frame).error  # noqa: B018


def measure_slowest_call(create_model, frames):
    """Return the slowest call's microseconds. Each call counts at its minimum over the repeats."""
    durations = np.empty((REPEAT_COUNT, len(frames)))
    for row in durations:
        process = create_model().process
        for index, frame in enumerate(frames):
            start = time.perf_counter()
            process(*frame)
            row[index] = time.perf_counter() - start
    return 1e6 * durations.min(axis=0).max()


def generate_comparisons():
    if command := echo_peers.find_missing_peers().get("SpeexDSP"):
        print(
            f"SpeexDSP is not installed, so its rows are omitted. Run: {command}", file=sys.stderr
        )
    for rate in SAMPLE_RATES:
        call, label = create_call(rate), f"{rate // 1000} kHz"
        frames = split_frames(rate, call.far_end, call.microphone)
        pcm_frames, _ = echo_peers.convert_to_frames(rate, call.far_end, call.microphone)
        run_speex = functools.partial(echo_peers.run_speex_frames, rate, *pcm_frames)
        for suppress in False, True:
            name = f"EchoCanceller, {label}" + ", suppress" * suppress
            create_model = functools.partial(streamfit.EchoCanceller, rate, suppress=suppress)
            ours = Workload(functools.partial(process_frames, create_model, frames), len(frames))
            if not command:
                peer, target = Workload(run_speex, len(frames)), None if suppress else 2.0
                yield compare_workloads(f"{name}, 10 ms", ours, "SpeexDSP", peer, target)
            slowest = measure_slowest_call(create_model, frames)
            yield Comparison(f"{name}, slowest call", slowest, "Budget", MAX_CALL_MICROSECONDS, 1.0)
        create_model = functools.partial(streamfit.HumCanceller, rate)
        slowest = measure_slowest_call(create_model, split_frames(rate, call.microphone))
        yield Comparison(
            f"HumCanceller, {label}, slowest call", slowest, "Budget", MAX_CALL_MICROSECONDS, 1.0
        )


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
