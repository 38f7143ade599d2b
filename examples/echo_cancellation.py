"""Cancel an echo block by block, through impulses, double talk and a change of path."""

import matplotlib.pyplot as plt
import numpy as np

import streamfit
from streamfit import streams

SAMPLE_RATE = 8000
BLOCK_SAMPLES = 80
TAPS = 128
channel = streams.FIRChannel(6 * SAMPLE_RATE, TAPS, correlation=0.9, switch_every=4 * SAMPLE_RATE)
call = streams.Spikes(channel, rate=0.02, size=10).arrays()
microphone = call.y.copy()
microphone[2 * SAMPLE_RATE : 3 * SAMPLE_RATE] += (
    streams.FIRChannel(SAMPLE_RATE, correlation=0.9, seed=1).arrays().u
)

canceller = streamfit.AdaptiveFilter(TAPS)
streamfit.precompile(canceller)
blocks = zip(call.u.reshape(-1, BLOCK_SAMPLES), microphone.reshape(-1, BLOCK_SAMPLES), strict=True)
predicted_echo = np.concatenate([canceller.process(u, d).prediction for u, d in blocks])


def compute_level_db(values):
    return 10 * np.log10(np.mean(values.reshape(-1, BLOCK_SAMPLES) ** 2, axis=1))


seconds = np.arange(0, len(microphone), BLOCK_SAMPLES) / SAMPLE_RATE
figure, axes = plt.subplots(figsize=(8, 3.5), layout="constrained")
axes.axvspan(2, 3, color="0.9", label="double talk")
axes.axvline(4, color="0.3", linestyle=":", label="new path")
axes.plot(seconds, compute_level_db(microphone), linewidth=0.8, label="microphone")
axes.plot(
    seconds, compute_level_db(call.y_clean - predicted_echo), linewidth=0.8, label="residual echo"
)
axes.set(xlabel="seconds", ylabel="dB", title="Echo cancellation with 2% impulses")
figure.legend(loc="outside right upper")
figure.savefig("echo_cancellation.png", dpi=90)
erle = compute_level_db(call.y_clean) - compute_level_db(call.y_clean - predicted_echo)
print(f"median echo return loss enhancement {np.median(erle):.1f} dB")
print(f"{canceller.n_outliers:,} impulses ignored; wrote echo_cancellation.png")
