"""Seeded simulators with ground truth, and contamination for any stream."""

from streamfit.streams.arrays import StreamArrays, as_arrays
from streamfit.streams.base import Stream
from streamfit.streams.contamination import Contamination
from streamfit.streams.ellipsoid import PaperEllipsoid
from streamfit.streams.faults import Dropouts, StuckSensor
from streamfit.streams.functions import Curve, Surface
from streamfit.streams.hyperplanes import Hyperplane, SensorArray
from streamfit.streams.noise import ColouredNoise, HeavyTails
from streamfit.streams.outliers import Bursts, Leverage, Spikes
from streamfit.streams.sensor_plant import SensorFault, SensorPlant
from streamfit.streams.systems import ARXPlant, FIRChannel

__all__ = [
    "ARXPlant",
    "Bursts",
    "ColouredNoise",
    "Contamination",
    "Curve",
    "Dropouts",
    "FIRChannel",
    "HeavyTails",
    "Hyperplane",
    "Leverage",
    "PaperEllipsoid",
    "SensorArray",
    "SensorFault",
    "SensorPlant",
    "Spikes",
    "Stream",
    "StreamArrays",
    "StuckSensor",
    "Surface",
    "as_arrays",
]
