"""Find the faulty sensors among two thousand, from one interleaved stream."""

import numpy as np

import streamfit

rng = np.random.default_rng(0)
sensor_count, block_rows = 2000, 50_000
names = np.array([f"pump-{i:04}" for i in range(sensor_count)])
gains = rng.normal([2.0, -1.0], 0.05, size=(sensor_count, 2))
SPIKY_SENSOR = 17
GAIN_CHANGE_SENSOR = 404
NOISY_SENSOR = 1234

fleet = streamfit.Fleet(streamfit.RobustRLS())
for block in range(16):
    if block == 8:
        gains[GAIN_CHANGE_SENSOR, 0] = 1.2
        streamfit.save(fleet, "pumps.ckpt")
        fleet = streamfit.load("pumps.ckpt")
    sensor, X = rng.integers(sensor_count, size=block_rows), rng.normal(size=(block_rows, 2))
    y = (X * gains[sensor]).sum(axis=1) + rng.normal(0, np.where(sensor == NOISY_SENSOR, 0.5, 0.1))
    y += 20.0 * (rng.random(block_rows) < np.where(sensor == SPIKY_SENSOR, 0.25, 0.02))
    fleet.process(names[sensor], X, y)

table = fleet.table()
for column in "outlier_rate", "scale", "weight_0":
    values, median = table[column], np.median(table[column])
    index = np.abs(values - median).argmax()
    print(f"{table['key'][index]} has {column} {values[index]:.2f}, where {median:.2f} is usual")
