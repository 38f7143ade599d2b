"""`EchoCanceller` on recorded calls and their variants, beside SpeexDSP and WebRTC's AEC3.

Run with `python -m benchmarks.accuracy.echo [linear] [suppress] [variants] [paths] [safety]`.
It needs the public data sets. A peer that is not installed is reported, and its cells are empty.
"""

import functools
import math
import sys

import numpy as np

import streamfit
from benchmarks.support.echo_peers import PEERS, find_missing_peers
from benchmarks.support.tables import print_tables
from tests.scenarios import echo

RECORDINGS = echo.SINGLE_TALK_RECORDINGS
# The default `max_delay` is 0.6 s, and two recordings have up to 0.17 s of their own.
DELAYED_RECORDINGS = tuple(name for name in RECORDINGS if name != "room_delay")
DRIFTED_RECORDINGS = tuple(name for name in RECORDINGS if name != "clock_drift")
# A delay jumps at the first fraction of a call, and the ERLE is measured from the second.
JUMP_FRACTION = 0.4
JUMP_SCORE_FRACTION = 0.6
PATH_CHANGE_SECONDS = 4.0

load_recording = functools.cache(echo.load_recording)
load_near_end_speech = functools.cache(echo.load_near_end_speech)
missing_peers = find_missing_peers()


def cancel_echo(method, call):
    """Return the aligned output of "linear", "suppress" or a peer's name."""
    if method in PEERS:
        return PEERS[method](call.sample_rate, call.far_end, call.microphone)
    canceller = streamfit.EchoCanceller(call.sample_rate, suppress=method == "suppress")
    return echo.cancel_echo(canceller, call.far_end, call.microphone)


def measure_erle(method, call, start=0.5):
    if method in missing_peers:
        return math.nan
    output = cancel_echo(method, call)
    if method in PEERS and call.near_end.any():
        # A peer's own high-pass filter shifts the phase of the speech. That is not counted.
        silence = np.zeros(len(output))
        call = call._replace(near_end=PEERS[method](call.sample_rate, silence, call.near_end))
    return echo.compute_erle(call, output, start)


def add_double_talk(call, start=0.5):
    return echo.add_near_end(call, load_near_end_speech(call.sample_rate), start)


def generate_recording_rows(method, peer):
    table = []
    for name in RECORDINGS:
        row = []
        for call in load_recording(name), add_double_talk(load_recording(name)):
            ours, theirs = measure_erle(method, call), measure_erle(peer, call)
            row += [ours, theirs, ours - theirs]
        table.append(row)
        yield f"`{name}`", *row
    yield "Median", *np.median(table, axis=0)


def measure_variant(names, create_variant, create_baseline):
    """Return the medians of our ERLE and SpeexDSP's, and our median and largest loss.

    Both functions map a recording to a call, and to the fraction from which that is scored.
    """
    ours, theirs, baselines = np.transpose(
        [
            (
                measure_erle("linear", *create_variant(call)),
                measure_erle("SpeexDSP", *create_variant(call)),
                measure_erle("linear", *create_baseline(call)),
            )
            for call in map(load_recording, names)
        ]
    )
    return np.median(ours), np.median(theirs), np.median(baselines - ours), np.max(baselines - ours)


def keep_call(call):
    return call, 0.5


def create_delayed_call(delay, call):
    return echo.add_delay(call, delay), (delay + call.duration / 2) / (delay + call.duration)


def create_jumping_call(delay_before, delay_after, call):
    return echo.add_delay_jump(call, delay_before, delay_after, JUMP_FRACTION), JUMP_SCORE_FRACTION


def transform_call(function, argument, call):
    return function(call, argument), 0.5


def generate_variant_rows():
    partial = functools.partial
    for delay in 0.1, 0.3, 0.5:
        variant = partial(create_delayed_call, delay)
        yield (
            f"{1000 * delay:.0f} ms later",
            *measure_variant(DELAYED_RECORDINGS, variant, keep_call),
        )
    for before, after in (0.0, 0.01), (0.1, 0.3), (0.25, 0.05):
        calls = (partial(create_jumping_call, first, after) for first in (before, after))
        label = f"Jump from {1000 * before:.0f} to {1000 * after:.0f} ms"
        yield label, *measure_variant(DELAYED_RECORDINGS, *calls)
    for drift in 150, -150:
        variant = partial(transform_call, echo.add_clock_drift, drift)
        yield f"Drift of {drift:+} ppm", *measure_variant(DRIFTED_RECORDINGS, variant, keep_call)
    for rate in 8000, 44_100, 48_000:
        variant = partial(transform_call, echo.resample_call, rate)
        yield f"At {rate / 1000:g} kHz", *measure_variant(RECORDINGS, variant, keep_call)
    variant = partial(transform_call, add_double_talk, 0.0)
    yield "Double talk from the start", *measure_variant(RECORDINGS, variant, keep_call)


def generate_path_calls():
    """Yield a label, the calls and whether the path changes abruptly, for 8 s of each far end."""
    rate = 16_000
    recordings = [
        load_recording(name).transform_signals(lambda values: values[: 8 * rate])
        for name in RECORDINGS[:4]
    ]
    room = echo.load_room_response(rate)
    first, second = (echo.simulate_room_response(k, rate, 0.25, 0.01 + 0.002 * k) for k in (0, 1))
    for label, arguments in {
        "Seminar room, fixed": (room,),
        "Simulated room, moving for 4 s": (first, second, (0.5, 1.0)),
        "Simulated room, changed": (first, second),
        "Simulated room to seminar room": (first, room),
    }.items():
        calls = [echo.simulate_call(rate, call.far_end, *arguments) for call in recordings]
        yield label, calls, len(arguments) == 2
    index = round(PATH_CHANGE_SECONDS * rate)
    for label, gain in ("Recorded path, inverted", -1.0), ("Recorded path, 10 dB louder", 10**0.5):
        calls = [c._replace(echo=np.r_[c.echo[:index], gain * c.echo[index:]]) for c in recordings]
        yield label, calls, True


def generate_path_rows():
    for label, calls, is_abrupt in generate_path_calls():
        erles, times = [], []
        for method in "linear", "SpeexDSP":
            erles.append(np.median([measure_erle(method, call) for call in calls]))
            is_timed = is_abrupt and method not in missing_peers
            recoveries = (echo.compute_recovery_time(c, cancel_echo(method, c)) for c in calls)
            times.append(np.median(list(recoveries)) if is_timed else math.nan)
        yield label, *erles, *times
    call = load_recording("double_talk_moving")
    erles = (measure_erle(method, call) for method in ("linear", "SpeexDSP"))
    yield "`double_talk_moving`, level reduction", *erles, math.nan, math.nan


def generate_safety_rows():
    speech = load_near_end_speech(16_000)
    names = *RECORDINGS, "double_talk", "double_talk_moving", "near_end_only"
    recordings = [load_recording(name) for name in names]
    far_ends = [call.far_end for call in recordings[:-1] if call.sample_rate == 16_000]
    groups = {
        "All recordings": recordings,
        "With added double talk": [add_double_talk(call) for call in recordings[:-3]],
        "Moving and changed paths": [c for _, calls, _ in generate_path_calls() for c in calls],
        "No echo": [recordings[-1]]
        + [echo.Call.create(16_000, far_end, speech[: len(far_end)]) for far_end in far_ends],
    }
    for label, calls in groups.items():
        results = [(c, cancel_echo(method, c)) for c in calls for method in ("linear", "suppress")]
        max_gain = max(echo.compute_max_gain(call, output) for call, output in results)
        unchanged_count = sum(np.array_equal(call.microphone, output) for call, output in results)
        yield label, len(results), f"{max_gain:.2f}", unchanged_count


TABLES = {
    "linear": (
        "Recording, Single talk, SpeexDSP, Difference, Double talk, SpeexDSP, Difference",
        functools.partial(generate_recording_rows, "linear", "SpeexDSP"),
    ),
    "suppress": (
        "Recording, Single talk, AEC3, Difference, Double talk, AEC3, Difference",
        functools.partial(generate_recording_rows, "suppress", "AEC3"),
    ),
    "variants": ("Variant, ERLE, SpeexDSP, Median loss, Largest loss", generate_variant_rows),
    "paths": ("Path, ERLE, SpeexDSP, Seconds to 10 dB, SpeexDSP", generate_path_rows),
    "safety": ("Calls, Runs, Largest gain in any second, Runs unchanged", generate_safety_rows),
}

if __name__ == "__main__":
    for peer, command in missing_peers.items():
        print(f"{peer} is not installed, so its cells are empty. Run: {command}\n")
    print_tables(TABLES, sys.argv[1:])
