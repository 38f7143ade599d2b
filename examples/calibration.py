"""Calibrate a magnetometer as it rotates, and draw calibration.png.

Give a CSV file with a header whose last three columns are the readings, or nothing for a
simulated sensor that rests and then rotates, with outliers in 10% of its readings.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import streamfit


def simulate_log():
    rng = np.random.default_rng(0)
    phase = np.append(np.zeros(500), np.linspace(0, 1, 2500))
    tilt, heading = np.pi * phase, 60 * phase
    earth = 50 * np.column_stack(
        [np.sin(tilt) * np.cos(heading), np.sin(tilt) * np.sin(heading), np.cos(tilt)]
    )
    soft_iron = np.array([[1.3, 0.1, 0.15], [0.1, 1.0, 0.0], [0.15, 0.0, 0.8]])
    spikes = (rng.random((len(phase), 1)) < 0.1) * rng.normal(0, 30, earth.shape)
    return earth @ soft_iron + [35, -20, 60] + rng.normal(0, 0.5, earth.shape) + spikes


def draw_figure(log, model, coverage):
    corrected, is_outlier = model.transform_many(log), model.score_many(log) > 4
    figure, (scatter_axes, strength_axes, coverage_axes) = plt.subplots(
        1, 3, figsize=(11, 3.5), layout="constrained"
    )
    for points, label in (log, "raw"), (corrected, "corrected"):
        scatter_axes.plot(*points[~is_outlier][:, ::2].T, ".", markersize=2, label=label)
        lengths = np.linalg.norm(points[~is_outlier], axis=1)
        strength_axes.plot(np.flatnonzero(~is_outlier), lengths, ".", markersize=2)
    scatter_axes.plot(*log[is_outlier][:, ::2].T, ".", markersize=2, color="0.7", label="outliers")
    scatter_axes.set(title="Readings", xlabel="x", ylabel="z")
    scatter_axes.axis("equal")
    scatter_axes.legend(markerscale=4, loc="lower right")
    strength_axes.set(title="Field strength", xlabel="sample")
    rows, fraction, is_calibrated = np.transpose(coverage)
    coverage_axes.plot(rows, fraction, color="black")
    coverage_axes.fill_between(rows, is_calibrated, step="post", color="C2", alpha=0.2, linewidth=0)
    coverage_axes.set(title="Coverage (shaded once calibrated)", xlabel="sample", ylim=(0, 1.02))
    figure.savefig("calibration.png", dpi=80)


def main():
    paths = sys.argv[1:]
    log = np.genfromtxt(paths[0], delimiter=",", skip_header=1)[:, -3:] if paths else simulate_log()
    model, coverage, status = streamfit.Ellipsoid(), [], None
    for block in np.array_split(log, 60):
        model.learn_many(block)
        coverage.append((model.n_seen, model.coverage, model.calibration is not None))
        if model.status != status:
            status = model.status
            print(f"{model.n_seen:6}  {status}")
    if calibration := model.calibration:
        print(f"hard iron {calibration.center.round(3)}, field {calibration.field:.4g}")
        print(f"soft-iron correction\n{calibration.matrix.round(3)}")
    draw_figure(log, model, coverage)


if __name__ == "__main__":
    main()
