"""Despike river's WaterFlow series, and preserve its three real drops."""

import matplotlib.pyplot as plt
import numpy as np
from river import datasets

import streamfit

times, flow = zip(*((x["Time"], y) for x, y in datasets.WaterFlow()), strict=True)
rng = np.random.default_rng(0)
sample_count = len(flow)
readings = flow + (rng.random(sample_count) < 0.03) * rng.choice(
    [-1, 1], sample_count
) * rng.uniform(15, 60, sample_count)
readings[rng.random(sample_count) < 0.01] = np.nan

figure, panels = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
for axes, delay in zip(panels, (0, 2), strict=True):
    despiker = streamfit.Despiker(delay=delay)
    cleaned = np.r_[despiker.process(readings, times).value, despiker.flush().value][delay:]
    print(f"delay={delay}: mean absolute error {np.abs(cleaned - flow).mean():.3f}")
    axes.plot(times, readings, color="0.7", linewidth=0.6, label="readings")
    axes.plot(times, cleaned, linewidth=1, label="cleaned")
    axes.set(title=f"delay={delay}", ylabel="litres a second")
figure.autofmt_xdate()
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure.savefig("despiking.png", dpi=90)
print("wrote despiking.png")
