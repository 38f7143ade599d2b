"""Monitor a simulated plant: detect four sensor faults, isolate them and fill a gap."""

import numpy as np
import pandas as pd

import streamfit
from streamfit import plot, streams

plant = streams.SensorPlant(drift=0.5)
data = plant.arrays()
readings = pd.DataFrame(data.X.copy(), columns=data.features)
gap = slice(1200, 1300)
readings.iloc[gap, 0] = np.nan

result = streamfit.ProcessMonitor().process(readings)

for fault in plant.faults:
    print(f"simulated {fault.kind}: rows {fault.start} to {fault.stop - 1}, x{fault.sensor}")
for episode in result.find_episodes():
    if episode.alarm_count >= 20:
        print(f"alarm: rows {episode.start} to {episode.end}, {episode.sensor}")
is_isolated = result.outlier & (result.contributions.argmax(axis=1) == data.faulty_sensor)
print(f"faulty rows detected and isolated: {is_isolated[data.outlier].mean():.0%}")
error = (result.value - data.X_clean)[gap, 0].std() / data.X_clean[:, 0].std()
print(f"reconstruction error: {error:.2f} SD")

plot.monitor(result).savefig("process_monitor.png", dpi=90)
print("wrote process_monitor.png")
