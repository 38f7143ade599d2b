"""Remove drifting 60 Hz mains hum from an ECG, with no reference signal.

Give a CSV file with a header and one column sampled at 360 Hz, or nothing for a simulated one.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

import streamfit

SAMPLE_RATE = 360
MAINS_HZ = 60


def simulate_ecg():
    t = np.arange(120 * SAMPLE_RATE) / SAMPLE_RATE
    phase = t % 0.83
    qrs = 1.2 * np.exp(-(((phase - 0.2) / 0.012) ** 2))
    t_wave = 0.3 * np.exp(-(((phase - 0.5) / 0.05) ** 2))
    mains_phase = 2 * np.pi * np.cumsum(MAINS_HZ + 0.05 * np.sin(t / 10)) / SAMPLE_RATE
    hum = 0.1 * np.sin(mains_phase) + 0.03 * np.sin(2 * mains_phase + 1)
    return qrs + t_wave + 0.2 * np.sin(t) + hum + np.random.default_rng(0).normal(0, 0.01, len(t))


ecg = np.loadtxt(sys.argv[1], skiprows=1) if len(sys.argv) > 1 else simulate_ecg()
seconds = np.arange(len(ecg)) / SAMPLE_RATE
canceller = streamfit.HumCanceller(SAMPLE_RATE)
cleaned = canceller.process(ecg).value
print(f"mains frequency {canceller.frequency:.2f} Hz")

figure, (trace, spectrum) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for values, label in (ecg, "recorded"), (cleaned, "cleaned"):
    trace.plot(seconds[-2 * SAMPLE_RATE :], values[-2 * SAMPLE_RATE :], linewidth=0.8, label=label)
    frequencies, powers = signal.welch(values, SAMPLE_RATE, nperseg=10 * SAMPLE_RATE)
    in_band = np.abs(frequencies - MAINS_HZ) <= 10
    print(
        f"{label}: spectral peak near {MAINS_HZ} Hz {10 * np.log10(powers[in_band].max()):.1f} dB"
    )
    spectrum.semilogy(frequencies[in_band], powers[in_band], linewidth=0.8)
trace.set(xlabel="seconds", ylabel="mV")
spectrum.set(xlabel="Hz", ylabel="mV² / Hz")
figure.legend(loc="outside upper center", ncols=2)
figure.savefig("hum_removal.png", dpi=90)
print("wrote hum_removal.png")
