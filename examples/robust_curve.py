"""Learn a curve from a stream in which 10% of the targets are outliers. Draws robust_curve.png."""

import matplotlib.pyplot as plt
import numpy as np

import streamfit

curve = streamfit.streams.Curve("B", n_samples=1000, outlier_rate=0.1)
model = streamfit.LTSLasso(n_basis=15)
for x, y in curve:
    model.learn_one(x, y)
print(model.tuning)
print(f"{len(model.selected)} basis functions in use, and noise of {model.scale:.3f}")

grid, window = np.linspace(0, 1, 200), model.window
band = [model.predict_one({"x0": x}, with_interval=True) for x in grid]
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(window.X[window.kept], window.y[window.kept], ".", color="0.6", label="kept")
axes.plot(window.X[~window.kept], window.y[~window.kept], "C3x", label="trimmed")
axes.fill_between(grid, [b.lower for b in band], [b.upper for b in band], alpha=0.2, label="95%")
axes.plot(grid, model.predict_many(grid), linewidth=2, label="LTSLasso")
axes.plot(grid, curve.truth(grid), "k:", label="truth")
figure.legend(loc="outside upper center", ncols=5)
figure.savefig("robust_curve.png", dpi=110)
