"""Track the drifting hyperplane of four sensors, and draw drifting_hyperplane.png."""

import matplotlib.pyplot as plt
import numpy as np

import streamfit
from streamfit import streams

stream = streams.Spikes(streams.SensorArray(4000, drift=0.3), rate=0.1)
true_normals = stream.arrays().normal
models = {
    "NMCA": streamfit.NMCA(),
    "NMCA, gradient solver": streamfit.NMCA(solver="gradient"),
    "plain minor component analysis": streamfit.NMCA(solver="gradient", function="linear"),
}

figure, axes = plt.subplots(figsize=(8, 3.5), layout="constrained")
for name, model in models.items():
    normals = []
    for x, _ in stream:
        model.learn_one(x)
        normals.append(list(model.normal.values()))
    angle_errors = np.degrees(np.arccos(np.minimum(abs((normals * true_normals).sum(axis=1)), 1)))
    print(f"{name}: median error {np.median(angle_errors):.2f}°, {model.n_outliers} rows flagged")
    axes.semilogy(angle_errors, label=name, linewidth=0.9)
axes.set(xlabel="sample", ylabel="error of the normal (degrees)", ylim=(0.03, 100))
figure.legend(loc="outside upper center", ncols=3)
figure.savefig("drifting_hyperplane.png", dpi=110)
