"""Signals with mains hum, and the measure of a hum canceller."""

import math

import numpy as np
from scipy import signal

from tests.scenarios.data import PUBLIC_DATA

ECG_SAMPLE_RATE = 360


def load_ecg():
    """Return two minutes of MIT-BIH record 208, with the record's own faint 60 Hz hum."""
    return np.loadtxt(PUBLIC_DATA / "ecg_mitbih_208.csv", skiprows=1)[: 120 * ECG_SAMPLE_RATE]


def remove_recorded_hum(values, sample_rate, frequency):
    """Remove a recording's own hum with zero-phase notches, to obtain a clean reference."""
    for harmonic in np.arange(frequency, 0.49 * sample_rate, frequency):
        notch = signal.iirnotch(harmonic, harmonic / 0.15, sample_rate)
        values = signal.filtfilt(*notch, values, method="gust", irlen=20 * sample_rate)
    return values


def simulate_hum(sample_rate, frequencies, orders=(1, 2, 3, 5, 7), seed=0):
    """Return hum of unit RMS. `frequencies` has the fundamental's frequency at each sample.

    Harmonic k has an amplitude proportional to 1 / k, and a random phase.
    """
    rng = np.random.default_rng(seed)
    phase = math.tau * np.cumsum(frequencies) / sample_rate
    orders = [k for k in orders if k * frequencies.max() < 0.48 * sample_rate]
    hum = sum(np.cos(k * phase + rng.uniform(0, math.tau)) / k for k in orders)
    return hum / hum.std()


def simulate_mains_frequency(sample_rate, sample_count, mean, deviation=0.0, period=20.0):
    """Return a frequency that oscillates by ±`deviation` Hz, with `period` in seconds."""
    return mean + deviation * np.sin(math.tau * np.arange(sample_count) / sample_rate / period)


def apply_notch_bank(values, sample_rate, frequencies, quality_factors):
    for frequency, quality in np.broadcast(frequencies, quality_factors):
        notch = signal.iirnotch(frequency, quality, sample_rate)
        values = signal.lfilter(*notch, values, zi=signal.lfilter_zi(*notch) * values[0])[0]
    return values


def compute_snr(clean, output, start=0):
    """Return the variance of `clean` over the mean square of `output` − `clean`, in dB."""
    error_power = np.mean((output - clean)[start:] ** 2)
    return 10 * math.log10(clean[start:].var() / error_power) if error_power else math.inf
