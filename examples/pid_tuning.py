"""Tune a PID controller from a logged step test, and check it in a simulated loop.

Give the path of a CSV file with the columns time, input and output, or none for a simulated oven.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

import streamfit

OVEN_INTERVAL_SECONDS = 2.0


def simulate_oven_log():
    """Return a step of the heater from 20% to 50%, and the temperature with noise and spikes."""
    rng, t = np.random.default_rng(0), OVEN_INTERVAL_SECONDS * np.arange(600)
    heater = np.where(t < 100, 20.0, 50.0)
    # Two lags of 150 s and 15 s, a gain of 1.8 degrees for 1%, and 20 s of transport delay.
    oven = signal.lti([1.8], np.polymul([150, 1], [15, 1]))
    response = signal.lsim(oven, np.interp(t - 20, t, heater - 20), t, interp=False)[1]
    spikes = (rng.random(len(t)) < 0.03) * rng.normal(0, 60, len(t))
    return t, heater, 56 + response + rng.normal(0, 0.4, len(t)) + spikes


def tune_pid(plant):
    """Return the gain, integral time and derivative time of the IMC rule (Rivera et al., 1986)."""
    delay = plant.dead_time + plant.dt / 2
    closed_loop_time = max(1.5 * delay, 0.1 * plant.time_constant)
    integral_time = plant.time_constant + delay / 2
    gain = integral_time / (plant.gain * (closed_loop_time + delay / 2))
    return gain, integral_time, plant.time_constant * delay / (2 * integral_time)


def close_loop(plant, gain, integral_time, derivative_time):
    """Return the loop's response to the setpoint, and its peak sensitivity."""
    dt, lag = plant.dt, derivative_time / 10
    pid = gain * np.array([integral_time * (derivative_time + lag), integral_time + lag, 1])
    numerator, denominator = signal.bilinear(pid, [integral_time * lag, integral_time, 0], 1 / dt)
    forward = np.polymul(numerator, plant.num)
    open_denominator = np.polymul(denominator, plant.den)
    characteristic = np.polyadd(open_denominator, forward)
    sensitivity = signal.freqz(open_denominator, characteristic, 4096)[1]
    return signal.dlti(forward, characteristic, dt=dt), np.abs(sensitivity).max()


has_file = len(sys.argv) > 1
t, u, y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T if has_file else simulate_oven_log()
dt = np.median(np.diff(t))
fopdt = streamfit.fit_fopdt(u, y, dt)
for name, error in fopdt.standard_errors.items():
    print(f"{name.replace('_', ' ')} {getattr(fopdt, name):.3f} ± {error:.3f}")
settings = tune_pid(fopdt)
print("PID: gain {:.2f}, integral time {:.1f}, derivative time {:.1f}".format(*settings))

# The check uses a second-order model, so it also tests the first-order approximation.
model = streamfit.OE(nb=1, nf=2, nk=1 + round(0.6 * fopdt.dead_time / dt))
model.learn_many(u, y)
validation = model.validate(u, y)
loop, peak_sensitivity = close_loop(model.to_dlti(dt), *settings)
times, (response,) = loop.step(n=round(4 * (fopdt.time_constant + fopdt.dead_time) / dt))
print(f"second-order fit {validation.fit:.1f}%, peak sensitivity {peak_sensitivity:.2f}")
print(f"overshoot {100 * max(response.max() - 1, 0):.1f}%, final value {response[-1, 0]:.3f}")

figure, (log_axes, loop_axes) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
is_spike = validation.outlier
log_axes.plot(t[~is_spike], y[~is_spike], ".", color="0.6", markersize=3, label="readings")
log_axes.plot(t, fopdt.simulate(u), label="first order with dead time")
limits = log_axes.get_ylim()
log_axes.plot(t[is_spike], y[is_spike].clip(*limits), "x", color="C3", label="spikes")
log_axes.set(xlabel="time (s)", ylabel="output", title="Step test")
log_axes.legend(loc="lower right")
loop_axes.axhline(1, color="k", linestyle="--", linewidth=0.8, label="setpoint")
loop_axes.plot(times, response, label="output")
loop_axes.set(xlabel="time (s)", title="Closed loop")
loop_axes.legend(loc="lower right")
figure.savefig("pid_tuning.png", dpi=90)
