"""Seeded echo scenarios, and the measures of hum removal."""

import numpy as np
from scipy import signal

from streamfit import AdaptiveFilter

NOISE_SD = 0.01
ECG_SAMPLE_RATE_HZ = 360
MAINS_FREQUENCY_HZ = 60


def generate_echo_inputs(taps=32, sample_count=20_000, seed=0):
    """Return an AR(1) reference, an impulse response of unit energy, and noise with 2% impulses."""
    rng = np.random.default_rng(seed)
    path = rng.normal(size=taps) * np.exp(-4 * np.arange(taps) / taps)
    u = signal.lfilter([0.43], [1, -0.9], rng.normal(size=sample_count))
    noise = rng.normal(size=sample_count) * np.where(rng.random(sample_count) < 0.02, 5, NOISE_SD)
    return u, path / np.linalg.norm(path), noise


def measure_hum_removal(ecg, taps):
    """Return the attenuation at the mains frequency in dB, and each QRS peak's relative change."""
    rate = ECG_SAMPLE_RATE_HZ
    reference = np.sin(2 * np.pi * MAINS_FREQUENCY_HZ / rate * np.arange(len(ecg)))
    cleaned = AdaptiveFilter(taps).process(reference, ecg).error
    frequencies, powers = signal.welch(np.array([ecg, cleaned]), rate, nperseg=10 * rate)
    before, after = powers[:, np.abs(frequencies - MAINS_FREQUENCY_HZ) < 0.25].max(axis=1)
    peaks, properties = signal.find_peaks(ecg, prominence=1.0, distance=100, wlen=rate // 2)
    return 10 * np.log10(before / after), np.abs(cleaned - ecg)[peaks] / properties["prominences"]


def draw_complex_noise(rng, shape):
    """Return circular Gaussian noise of unit power."""
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


def generate_equalizer_inputs(seed, sample_count=4000):
    """Return QPSK after a multipath channel with 25 dB of SNR, and the symbols delayed by 5."""
    rng = np.random.default_rng(seed)
    symbols = np.exp(0.5j * np.pi * (rng.integers(0, 4, sample_count) + 0.5))
    channel = np.r_[1, 0.4 * draw_complex_noise(rng, 3) * [1, 0.6, 0.3]]
    noise = 10 ** (-25 / 20) * draw_complex_noise(rng, sample_count)
    return signal.lfilter(channel, 1, symbols) + noise, np.r_[np.zeros(5), symbols[:-5]]


def generate_beamformer_inputs(seed, sample_count=4000):
    """Return 8 antennas with a source, 3 interferers at +30 dB and noise at −20 dB; the source."""
    rng = np.random.default_rng(seed)
    sources = draw_complex_noise(rng, (sample_count, 4)) * [1, 31.6, 31.6, 31.6]
    angles = np.radians(rng.uniform(-5, 5, 4) + np.array([0, -45, 25, 55]))
    steering = np.exp(1j * np.pi * np.outer(np.sin(angles), np.arange(8)))
    return sources @ steering + 0.1 * draw_complex_noise(rng, (sample_count, 8)), sources[:, 0]


def generate_array_inputs(seed, sample_count=8000):
    """Return 8 microphones with a source and 2 delayed interferers at +20 dB; the source."""
    rng = np.random.default_rng(seed)
    source, *interferers = rng.normal(size=(3, sample_count))
    channels = [
        source + 10 * np.roll(interferers[0], k % 3) + 10 * np.roll(interferers[1], (7 - k) // 3)
        for k in range(8)
    ]
    return np.transpose(channels) + 0.05 * rng.normal(size=(sample_count, 8)), source


def run_reference_rls(u, d, taps):
    """Return the a priori errors and the weights of textbook RLS without forgetting."""
    padded = np.pad(np.reshape(u, (len(d), -1)), ((taps - 1, 0), (0, 0)))
    rows = np.lib.stride_tricks.sliding_window_view(padded, taps, axis=0)[..., ::-1]
    rows = rows.reshape(len(d), -1)
    weights, errors = np.zeros(rows.shape[1], rows.dtype), np.empty(len(d), rows.dtype)
    covariance = 1e4 * np.eye(len(weights), dtype=rows.dtype)
    for k, row in enumerate(rows):
        gain = covariance @ row.conj()
        gain /= 1 + row @ gain
        errors[k] = d[k] - row @ weights
        weights += gain * errors[k]
        covariance -= np.outer(gain, row @ covariance)
    return errors, weights


def compute_power_db(values):
    return 10 * np.log10(np.mean(np.abs(values) ** 2))


def compute_max_gain_db(before, after, window_length):
    """Return the largest level of `after` over `before` in any window, without a common offset."""
    totals = np.cumsum((np.array([before, after]) - np.median(before)) ** 2, axis=1)
    input_energies, output_energies = totals[:, window_length:] - totals[:, :-window_length]
    floor = 1e-12 * input_energies.max()
    return 10 * np.log10(np.max((output_energies + floor) / (input_energies + floor)))
