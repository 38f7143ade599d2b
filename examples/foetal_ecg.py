"""Cancel the maternal ECG in an abdominal lead, with three chest leads as the reference.

Give a CSV file at 250 Hz with the columns abd1 and thor1 to thor3, or nothing for simulated leads.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import streamfit

SAMPLE_RATE = 250


def simulate_leads():
    t = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
    rng = np.random.default_rng(0)

    def generate_pulses(period, center, width):
        return np.exp(-(((t % period - center) / width) ** 2))

    maternal_sources = np.column_stack(
        [
            generate_pulses(0.74, 0.2, 0.015),
            generate_pulses(0.74, 0.22, 0.02),
            generate_pulses(0.74, 0.5, 0.06),
        ]
    )
    chest = maternal_sources @ rng.normal(0, 500, (3, 3)) + rng.normal(size=maternal_sources.shape)
    return chest, maternal_sources @ [-50, 20, 8] + 15 * generate_pulses(
        0.45, 0.1, 0.008
    ) + rng.normal(size=len(t))


if len(sys.argv) > 1:
    leads = np.genfromtxt(sys.argv[1], delimiter=",", names=True)
    chest, abdomen = np.column_stack([leads[f"thor{i}"] for i in (1, 2, 3)]), leads["abd1"]
else:
    chest, abdomen = simulate_leads()

# The chest leads are strongly correlated with each other, and RobustRLS decorrelates them.
fetal = streamfit.AdaptiveFilter(4, streamfit.RobustRLS()).process(chest, abdomen).error

seconds, plot_range = np.arange(len(abdomen)) / SAMPLE_RATE, slice(-5 * SAMPLE_RATE, None)
figure, (top, bottom) = plt.subplots(2, figsize=(8, 4), sharex=True, sharey=True, layout="tight")
top.plot(seconds[plot_range], abdomen[plot_range], linewidth=0.8)
top.set(title="Abdominal lead")
bottom.plot(seconds[plot_range], fetal[plot_range], "C1", linewidth=0.8)
bottom.set(title="With the mother's beat cancelled", xlabel="seconds")
figure.savefig("foetal_ecg.png", dpi=90)
print(
    f"SD {abdomen[plot_range].std():.2f} before cancellation, {fetal[plot_range].std():.2f} after"
)
print("wrote foetal_ecg.png")
