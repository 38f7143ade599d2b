"""Track the poles of a plant whose damping drops mid-stream, from an output with spikes."""

import matplotlib.pyplot as plt
import numpy as np

import streamfit
from streamfit import streams

BLOCK_SAMPLES = 20

plants = [streams.ARXPlant(2000, a=(1.2, -0.5)), streams.ARXPlant(2000, a=(1.6, -0.85), seed=1)]
parts = [streams.Spikes(plant, rate=0.03).arrays() for plant in plants]
u, y = np.concatenate([part.u for part in parts]), np.concatenate([part.y for part in parts])

model = streamfit.ARX(2, 2)
block_ends = np.arange(BLOCK_SAMPLES, len(y) + 1, BLOCK_SAMPLES)
poles, is_spike = [], []
for end in block_ends:
    is_spike.extend(
        model.process(u[end - BLOCK_SAMPLES : end], y[end - BLOCK_SAMPLES : end]).outlier
    )
    poles.append(model.poles[0])
poles = np.array(poles)
true_poles = np.array([np.roots([1, *np.negative(plant.a)])[0] for plant in plants])
print(f"A = {model.A.round(3)}, B = {model.B.round(3)}, stable: {model.is_stable}")

figure, axes = plt.subplot_mosaic(
    [["y", "plane"], ["radius", "plane"]], figsize=(9, 4), width_ratios=[3, 2], layout="constrained"
)
axes["y"].plot(y, color="0.6", linewidth=0.5)
axes["y"].plot(
    np.flatnonzero(is_spike), y[is_spike], ".", color="C3", markersize=3, label="rejected"
)
axes["y"].set(ylabel="output")
axes["y"].legend(loc="upper left")
axes["radius"].stairs(abs(true_poles), [0, 2000, 4000], baseline=None, color="k", label="true")
axes["radius"].plot(block_ends, abs(poles), label="estimated")
axes["radius"].set(xlabel="sample", ylabel="pole radius")
axes["radius"].legend(loc="upper left")
angles = np.linspace(0, np.pi / 2)
axes["plane"].plot(np.cos(angles), np.sin(angles), color="0.6")
pole_markers = axes["plane"].scatter(poles.real, poles.imag, c=block_ends, s=14)
axes["plane"].plot(true_poles.real, true_poles.imag, "+", color="C3", markersize=14, label="true")
axes["plane"].set(xlabel="real", ylabel="imaginary", title="upper pole", aspect="equal")
axes["plane"].legend()
figure.colorbar(pole_markers, label="sample", shrink=0.6)
figure.savefig("changing_plant.png", dpi=90)
