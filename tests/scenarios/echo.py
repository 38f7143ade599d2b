"""Calls with echo, their variants, and the measures of an echo canceller."""

import math
from typing import NamedTuple

import numpy as np
import soundfile
from scipy import signal

from tests.scenarios.data import PUBLIC_DATA

SINGLE_TALK_RECORDINGS = (
    "single_talk_1",
    "single_talk_2",
    "single_talk_3",
    "single_talk_4",
    "narrowband",
    "room_delay",
    "clock_drift",
)
MIN_MEASURED_FREQUENCY_HZ = 100
ROOM_RESPONSE_SAMPLE_RATE = 44_100


class Call(NamedTuple):
    sample_rate: int
    far_end: np.ndarray
    # The microphone without the near-end speech: the echo and the background noise.
    echo: np.ndarray
    near_end: np.ndarray

    @classmethod
    def create(cls, sample_rate, far_end, echo):
        return cls(sample_rate, far_end, echo, np.zeros(len(echo)))

    @property
    def microphone(self):
        return self.echo + self.near_end

    @property
    def duration(self):
        return len(self.echo) / self.sample_rate

    def transform_signals(self, function):
        return Call(self.sample_rate, *map(function, self[1:]))


def load_recording(name):
    samples, sample_rate = soundfile.read(PUBLIC_DATA / "echo" / f"{name}.wav")
    return Call.create(sample_rate, samples[:, 1].copy(), samples[:, 0].copy())


def load_near_end_speech(sample_rate):
    return resample_call(load_recording("near_end_only"), sample_rate).echo


def load_safety_calls():
    """Return calls with echo, with and without added double talk, and calls without echo."""
    single_talk = [load_recording(name) for name in SINGLE_TALK_RECORDINGS]
    double_talk = [add_near_end(c, load_near_end_speech(c.sample_rate)) for c in single_talk]
    without_echo = [load_recording("double_talk"), load_recording("near_end_only")]
    for call in single_talk:
        speech = np.resize(load_near_end_speech(call.sample_rate), len(call.far_end))
        without_echo.append(call._replace(echo=speech))
    return [*single_talk, *double_talk, load_recording("double_talk_moving")], without_echo


def load_room_response(sample_rate):
    """Return the seminar room's response from 2 ms before its onset, with unit energy."""
    response = np.loadtxt(PUBLIC_DATA / "ir_seminar_room_clap.csv", skiprows=1)
    response = signal.resample_poly(response, sample_rate, ROOM_RESPONSE_SAMPLE_RATE)
    onset = np.argmax(np.abs(response) > 0.1 * np.abs(response).max())
    return response[max(onset - sample_rate // 500, 0) :] / np.linalg.norm(response)


def simulate_speech(seed, sample_rate, duration):
    """Return syllables of pitch pulses and noise through two random formants, with pauses."""
    rng = np.random.default_rng(seed)
    sample_count, syllables = round(duration * sample_rate), []
    while sum(map(len, syllables)) < sample_count:
        length = round(rng.uniform(0.12, 0.3) * sample_rate)
        cycles = np.cumsum(np.linspace(*rng.uniform(100, 220, 2), length)) / sample_rate
        syllable = np.diff(np.floor(cycles), prepend=0) + rng.normal(0, 0.03, length)
        for formant in rng.uniform(300, 900), rng.uniform(1000, 3000):
            resonance = signal.iirpeak(formant, 4, sample_rate)
            syllable = 0.1 * syllable + signal.lfilter(*resonance, syllable)
        syllables.append(syllable / syllable.std() * signal.windows.tukey(length) * rng.uniform())
        syllables.append(np.zeros(round(rng.choice([0.01, 0.03, 0.05, 0.3]) * sample_rate)))
    speech = np.concatenate(syllables)[:sample_count]
    return 0.1 * speech / speech.std() + rng.normal(0, 1e-4, sample_count)


def simulate_room_response(seed, sample_rate, reverberation_time=0.2, delay=0.004):
    """Return a direct path after `delay` seconds, and a diffuse tail of the same energy."""
    rng = np.random.default_rng(seed)
    times = np.arange(round(reverberation_time * sample_rate)) / sample_rate
    response = rng.normal(size=len(times)) * 10 ** (-3 * times / reverberation_time)
    response /= np.linalg.norm(response)
    response[0] = 1.0
    return 0.5 * np.r_[np.zeros(round(delay * sample_rate)), response]


def simulate_call(sample_rate, far_end, response, final_response=None, transition=(0.5, 0.5)):
    """Return the echo of `far_end`, with noise 40 dB below it.

    The path moves linearly to `final_response` between the two fractions in `transition`.
    """
    sample_count = len(far_end)
    echo = signal.fftconvolve(far_end, response)[:sample_count]
    if final_response is not None:
        start, stop = (fraction * sample_count for fraction in transition)
        progress = np.clip((np.arange(sample_count) - start) / max(stop - start, 1), 0, 1)
        echo += progress * (signal.fftconvolve(far_end, final_response)[:sample_count] - echo)
    noise = np.random.default_rng(0).normal(0, 0.01 * echo.std(), sample_count)
    return Call.create(sample_rate, far_end, echo + noise)


def resample_call(call, sample_rate):
    resampled = call.transform_signals(
        lambda values: signal.resample_poly(values, sample_rate, call.sample_rate)
    )
    return resampled._replace(sample_rate=sample_rate)


def add_near_end(call, speech, start=0.5, stop=1.0):
    """Add `speech` at the echo's level, between two fractions of the call."""
    span = slice(int(start * len(call.echo)), int(stop * len(call.echo)))
    near_end = np.zeros(len(call.echo))
    near_end[span] = np.resize(speech, span.stop - span.start)
    return call._replace(near_end=near_end * call.echo[span].std() / near_end[span].std())


def add_delay(call, delay):
    """Delay the microphone by `delay` seconds. The call grows by as much, so no echo is lost."""
    count = round(delay * call.sample_rate)
    delayed = call.transform_signals(lambda values: np.pad(values, (count, 0), mode="edge"))
    return delayed._replace(far_end=np.pad(call.far_end, (0, count), mode="edge"))


def add_delay_jump(call, delay_before, delay_after, start):
    """Delay the echo by `delay_before` seconds, and from the fraction `start` by `delay_after`."""
    before, after = (
        np.pad(call.echo, (round(delay * call.sample_rate), 0), mode="edge")[: len(call.echo)]
        for delay in (delay_before, delay_after)
    )
    index = int(start * len(before))
    return call._replace(echo=np.r_[before[:index], after[index:]])


def add_clock_drift(call, drift_ppm):
    """Resample the echo so that its delay grows by `drift_ppm` microseconds a second."""
    oversampling = 32
    dense = signal.resample_poly(call.echo, oversampling, 1, window=("kaiser", 9.0))
    positions = np.arange(len(call.echo)) * oversampling * (1 - 1e-6 * drift_ppm)
    return call._replace(echo=np.interp(positions, np.arange(len(dense)), dense))


def cancel_echo(canceller, far_end, microphone):
    """Return the output of an `EchoCanceller`, aligned with `microphone`."""
    output = np.r_[canceller.process(far_end, microphone).error, canceller.flush().error]
    return output[canceller.latency :]


def remove_low_frequencies(values, sample_rate):
    sections = signal.butter(4, MIN_MEASURED_FREQUENCY_HZ, "highpass", fs=sample_rate, output="sos")
    return signal.sosfilt(sections, values - values[0])


def compute_erle(call, output, start=0.5, stop=1.0):
    """Return the echo's energy over that of `output` − near end, in dB above 100 Hz.

    Residual echo and distortion of the near end both count. `start` and `stop` are fractions.
    """
    span = slice(int(start * len(output)), int(stop * len(output)))
    echo, residual = (
        remove_low_frequencies(values, call.sample_rate)[span]
        for values in (call.echo, output - call.near_end)
    )
    return 10 * math.log10((echo @ echo) / (residual @ residual))


def compute_window_energies(values, length):
    """Return the energy of every run of `length` samples."""
    totals = np.r_[0.0, np.cumsum(values**2)]
    return totals[length:] - totals[:-length]


def compute_max_gain(call, output):
    """Return the output's largest level over the microphone's in any second, in dB."""
    before, after = (
        compute_window_energies(values, call.sample_rate) for values in (call.microphone, output)
    )
    floor = 1e-12 * before.max()
    return 10 * math.log10(np.max((after + floor) / (before + floor)))


def compute_recovery_time(call, output, start=0.5, min_erle=10.0, window_duration=0.5):
    """Return the seconds from the fraction `start` to the end of the first window at `min_erle`."""
    first, length = int(start * len(output)), round(window_duration * call.sample_rate)
    echo, residual = (
        compute_window_energies(remove_low_frequencies(values, call.sample_rate)[first:], length)
        for values in (call.echo, output - call.near_end)
    )
    (indices,) = np.nonzero(echo > 10 ** (min_erle / 10) * residual)
    return (indices[0] + length) / call.sample_rate if len(indices) else math.inf
