"""`AdaptiveFilter` on recorded and simulated data, compared with tuned peers.

Run with `python -m benchmarks.accuracy.signals [echo] [speech] [calls] [channels]`. It needs
the public data sets, and padasip for the echo.
"""

import itertools
import sys

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

import streamfit
from benchmarks.support.tables import print_tables
from tests.scenarios import echo as calls
from tests.scenarios import signals
from tests.scenarios.data import PUBLIC_DATA

# Relative to the echo's SD.
NOISE_SD = 0.03
IMPULSE_SD = 10.0
IMPULSE_RATE = 0.02
ROOM_TAPS = 512
# The tuning grid: a peer's step size for small errors times `taps`, and its loss's shape parameter.
PEER_GAINS = np.geomspace(0.01, 1.5, 11)
PEER_SHAPES = 0.3, 3.0, 30.0


def to_decibels(ratio):
    return 10 * np.log10(ratio)


def load_echo_paths():
    """Return the G.168 paths and the start of the room response, at unit energy."""
    table = pd.read_csv(PUBLIC_DATA / "ir_g168_echo_paths.csv")
    paths = {name: rows.h.to_numpy() for name, rows in table.groupby("model")}
    room = pd.read_csv(PUBLIC_DATA / "ir_seminar_room_clap.csv").h_pcm16.to_numpy(float)
    paths["Room"] = room[max(np.abs(room).argmax() - 16, 0) :][:ROOM_TAPS]
    return {name: path / np.linalg.norm(path) for name, path in paths.items()}


def generate_echo_scenario(path, n, seed):
    """Return the reference, echo and microphone. At sample `n` the path shifts and inverts."""
    rng = np.random.default_rng(seed)
    u = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=2 * n))
    before, after = (signal.lfilter(h, 1, u) for h in (path, -np.roll(path, 3)))
    echo = np.r_[before[:n], after[n:]]
    impulses = IMPULSE_SD * rng.normal(size=2 * n) * (rng.random(2 * n) < IMPULSE_RATE)
    return u, echo, echo + echo.std() * (NOISE_SD * rng.normal(size=2 * n) + impulses)


def compute_steady_state_mse(residual, n):
    return np.mean(residual[3 * n // 4 : n] ** 2)


def format_recovery_time(residual, echo, n):
    """Format the number of samples from the change until the echo is attenuated by 20 dB."""
    power = sliding_window_view(residual[n:] ** 2, 100).mean(axis=1)
    below = np.flatnonzero(power < 0.01 * echo.var())
    return f"{below[0] + 100:,}" if len(below) else f"over {n:,}"


def run_padasip(kind, taps, gain, shape, u, d):
    import padasip

    if kind == "GMCC":
        peer = padasip.filters.FilterGMCC(
            taps, mu=gain / taps / (2 * shape), lambd=shape, w="zeros"
        )
    else:
        peer = padasip.filters.FilterLlncosh(taps, mu=gain / taps / shape, lambd=shape, w="zeros")
    lags = sliding_window_view(np.r_[np.zeros(taps - 1), u], taps)[:, ::-1]
    # In blocks, because padasip stores the weights of every sample.
    blocks = [slice(start, start + 2000) for start in range(0, len(d), 2000)]
    with np.errstate(all="ignore"):
        return np.concatenate([peer.run(d[block], lags[block])[0] for block in blocks])


def generate_echo_rows():
    for seed, (name, path) in enumerate(load_echo_paths().items(), start=100):
        taps, n = len(path), 40_000 if name == "Room" else 20_000
        u, echo, d = generate_echo_scenario(path, n, seed)
        peer_mse = {
            (kind, taps, *tuning): compute_steady_state_mse(
                echo[:n] - run_padasip(kind, taps, *tuning, u[:n], d[:n]), n
            )
            for kind, *tuning in itertools.product(("GMCC", "Llncosh"), PEER_GAINS, PEER_SHAPES)
        }
        best = min(peer_mse, key=lambda key: np.nan_to_num(peer_mse[key], nan=np.inf))
        our_residual = echo - streamfit.AdaptiveFilter(taps).process(u, d).prediction
        scaled_residual = (
            echo - 1e3 * streamfit.AdaptiveFilter(taps).process(u / 1e3, d / 1e3).prediction
        )
        # The echo is at a twelfth of full scale, so that only the impulses are clipped.
        u_gain, d_gain = 32767 / np.abs(u).max(), 32767 / (12 * echo.std())
        pcm = (np.rint(x).clip(-32768, 32767).astype(np.int16) for x in (u_gain * u, d_gain * d))
        int16_residual = echo - streamfit.AdaptiveFilter(taps).process(*pcm).prediction / d_gain
        yield (
            f"{name} ({taps})",
            f"{to_decibels(compute_steady_state_mse(our_residual, n) / echo.var()):.1f}",
            f"{to_decibels(peer_mse[best] / echo.var()):.1f} ({best[0]})",
            *(
                f"{compute_steady_state_mse(residual, n) / peer_mse[best]:.3f}"
                for residual in (our_residual, scaled_residual, int16_residual)
            ),
            format_recovery_time(our_residual, echo, n),
            format_recovery_time(echo - run_padasip(*best, u, d), echo, n),
        )


def generate_syllable(rng):
    """Return a pause, a fricative, or a vowel with three formants and constant pitch, at 8 kHz."""
    length, kind = rng.integers(600, 2400), rng.random()
    if kind < 0.25:
        return np.zeros(2 * length)
    if kind < 0.45:
        sound, level = signal.lfilter([1, -0.8], 1, rng.normal(size=length)), 0.2
    else:
        pulses = signal.lfilter([1], [1, -0.9], np.arange(length) % rng.integers(40, 90) == 0)
        sound, level = pulses - pulses.mean() + 0.03 * rng.normal(size=length), 1.0
        for formant in rng.uniform([300, 900, 2200], [800, 2000, 3200]):
            sound = signal.lfilter([1], [1, -1.92 * np.cos(np.pi * formant / 4000), 0.92], sound)
    return level * rng.lognormal(0, 0.5) * np.hanning(length) * sound / sound.std()


def generate_speech(n, rng):
    """Return synthetic speech at unit power, plus white noise at −60 dB."""
    sound = np.concatenate([generate_syllable(rng) for _ in range(n // 600 + 1)])[:n]
    return sound / sound.std() + 1e-3 * rng.normal(size=n)


def generate_speech_rows():
    """Yield the residual echo in seconds 4 to 8 and 16 to 20, and in 4 seconds of double talk."""
    sample_rate, paths = 8000, load_echo_paths()
    for name in "D2", "D5", "Room":
        levels = []
        for seed in range(100, 110):
            rng, n = np.random.default_rng(seed), 24 * sample_rate
            u, near_end = (
                generate_speech(n, rng),
                generate_speech(n, rng) * (np.arange(n) >= 20 * sample_rate),
            )
            echo = signal.lfilter(paths[name], 1, u)
            noise = rng.normal(size=n) * np.where(
                rng.random(n) < IMPULSE_RATE, IMPULSE_SD, NOISE_SD
            )
            d = echo + echo.std() * (noise + near_end)
            residual = echo - streamfit.AdaptiveFilter(len(paths[name])).process(u, d).prediction
            levels.append(
                to_decibels(np.mean(residual.reshape(6, -1)[[1, 4, 5]] ** 2, 1) / echo.var())
            )
        cells = (f"{np.median(column):.0f} ({max(column):.0f})" for column in np.transpose(levels))
        yield f"{name} ({len(paths[name])})", *cells


def generate_call_rows():
    """Yield the loudest second of all calls, and how many calls without echo are unchanged."""
    calls_with_echo, calls_without_echo = calls.load_safety_calls()
    for taps, model in (1024, None), (16, streamfit.RobustRLS()), (16, streamfit.NMCARegressor()):
        gains, unchanged_count = [], 0
        for index, call in enumerate(calls_without_echo + calls_with_echo):
            result = streamfit.AdaptiveFilter(taps, model).process(call.far_end, call.microphone)
            gains.append(calls.compute_max_gain(call, result.error))
            unchanged_count += index < len(calls_without_echo) and not result.prediction.any()
        name = "Default" if model is None else f"`{type(model).__name__}`"
        yield f"{name} ({taps:,})", max(gains), f"{unchanged_count} of {len(calls_without_echo)}"


def generate_channel_rows():
    """Yield the error power in the second half, as the mean over 5 seeds."""
    for name, generate_inputs, taps in (
        ("QPSK equalizer, 15 complex taps", signals.generate_equalizer_inputs, 15),
        ("Beamformer, 8 complex antennas", signals.generate_beamformer_inputs, 1),
        ("Array, 8 real microphones × 4 taps", signals.generate_array_inputs, 4),
    ):
        powers = []
        for u, d in map(generate_inputs, range(100, 105)):
            ours = streamfit.AdaptiveFilter(taps).process(u, d).error
            errors = ours, signals.run_reference_rls(u, d, taps)[0]
            powers.append([signals.compute_power_db(error[len(d) // 2 :]) for error in errors])
        yield name, *np.mean(powers, axis=0)


TABLES = {
    "echo": (
        "Path (taps), Ours in dB, Peer in dB, Ours / peer, At 1e-3, As int16, Our recovery, Peer's",
        generate_echo_rows,
    ),
    "speech": (
        "Path (taps), Seconds 4 to 8, Seconds 16 to 20, In double talk",
        generate_speech_rows,
    ),
    "calls": (
        "Learner (taps), Loudest second in dB, Calls without echo that are unchanged",
        generate_call_rows,
    ),
    "channels": ("Task, Default in dB, RLS in dB", generate_channel_rows),
}

if __name__ == "__main__":
    print_tables(TABLES, sys.argv[1:])
