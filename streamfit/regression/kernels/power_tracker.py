"""The power of a filter's reference, relative to its past maximum and to the error power.

Only huge weights could explain a large error on a weak reference. Near-end speech (double talk) is
a far more likely cause.
"""

from streamfit.numerics.smoothing import update_average
from streamfit.runtime.layout import Layout, stored

# The memory of the output power and the input energy. Tuned on benchmarks/accuracy/signals.py.
_MEMORY_ROWS = 256.0
# The growth bound and the decay of `max_energy` per block. A glitch ends before it can raise the
# maximum far. Tuned on benchmarks/accuracy/signals.py.
_MAX_GROWTH_FACTOR = 1.2
_DECAY_FACTOR = 0.999
# The error power due to a change of the echo path, over the path's output power. A sign flip gives
# 4, and this bound is twice that.
_MAX_PATH_CHANGE_RATIO = 8.0


class PowerTracker(Layout, schema_name="power_tracker"):
    max_energy: float = stored("max_energy")
    # Exponential moving averages of the squared output and of the input energy.
    output_power: float = stored("output_power")
    input_energy: float = stored("input_energy")

    def observe(self, output: float, energy: float, robust_weight: float) -> None:
        rate = robust_weight / _MEMORY_ROWS
        self.output_power = update_average(self.output_power, output * output, rate)
        self.input_energy = update_average(self.input_energy, energy, rate)

    def predict_output_power(self, energy: float) -> float:
        """Return the output power of the current weights at this input `energy`."""
        return self.output_power * (energy / self.input_energy) if self.input_energy > 0.0 else 0.0

    def finish_block(self, energy: float, error_power: float) -> None:
        """Update `max_energy` from the mean `energy`. Silence of any length leaves it unchanged."""
        if self.max_energy == 0.0:
            self.max_energy = energy
        elif energy > self.max_energy:
            self.max_energy = min(energy, _MAX_GROWTH_FACTOR * self.max_energy)
        elif self.predict_output_power(energy) > error_power:
            self.max_energy *= _DECAY_FACTOR

    def compute_max_misalignment(self, energy: float, error_power: float) -> float:
        """Return the largest fraction of `error_power` that a path change plausibly causes."""
        output_to_error_ratio = self.predict_output_power(energy) / error_power
        return _MAX_PATH_CHANGE_RATIO * max(
            output_to_error_ratio, energy / max(self.max_energy, energy)
        )
