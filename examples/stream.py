"""Track a drifting sensor through spikes, an outlier burst and an abrupt change."""

import matplotlib.pyplot as plt
import numpy as np

import streamfit

rng = np.random.default_rng(0)
row_count = 900
burst = slice(310, 325)
change_row = 560
t = np.arange(row_count)
X = np.column_stack([np.sin(t / 19), np.cos(t / 7)])
true_weights = np.column_stack([np.where(t < change_row, 2.0, -1.5), 0.5 + 0.5 * t / row_count])
y_true = (X * true_weights).sum(axis=1) + 10
y = y_true + rng.normal(0, 0.2, row_count)
y += (
    (rng.random(row_count) < 0.1)
    * rng.uniform(1.5, 2.8, row_count)
    * rng.choice([1, 1, -1], row_count)
)
y[burst] = 14 + rng.normal(0, 0.2, 15)

result = streamfit.RobustRLS().process(X, y)

model, history = streamfit.RobustRLS(), []
for (load, temperature), reading in zip(X, y, strict=True):
    model.learn_one({"load": load, "temperature": temperature}, reading)
    history.append(model.weights)

figure, (stream_axes, weight_axes) = plt.subplots(
    2, figsize=(10, 5.6), sharex=True, height_ratios=(2.2, 1), layout="constrained"
)
streamfit.plot.stream(y, result, name="sensor reading", ax=stream_axes)
streamfit.plot.weights(history, truth=true_weights, ax=weight_axes)
label_style = {"ha": "center", "color": "0.25", "style": "italic"}
stream_axes.text(burst.start + 8, 15.6, "a burst is rejected", **label_style)
stream_axes.text(change_row + 135, 15.6, "a real change is tracked", **label_style)
stream_axes.set_ylim(y.min() - 0.3, 16.5)
weight_axes.set(xlabel="sample", xlim=(0, row_count))
figure.savefig("stream.png", dpi=110)
print(f"median error against the true signal: {np.median(abs(result.prediction - y_true)):.3f}")
print(f"{model.n_outliers} outliers, {model.n_changes} change; wrote stream.png")
