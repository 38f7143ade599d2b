"""Detection of a free run that diverges. Signals are in the order of the state."""

import numpy as np

from streamfit.base.conversion import Array
from streamfit.identification.runner import Runner
from streamfit.runtime.state import MAX_READING

# A simulation has diverged when it exceeds the observed outputs by this multiple of their range.
_DIVERGENCE_RANGE_RATIO = 1e3
# The length of the simulation that finds a steady state.
_SETTLING_SAMPLES = 2000


class DivergenceError(ArithmeticError):
    """A simulation diverged at index `sample`. `outputs` holds its values before that."""

    __module__ = "streamfit"

    def __init__(self, sample: int, outputs: Array) -> None:
        super().__init__(sample, outputs)
        self.sample, self.outputs = sample, outputs

    def __str__(self) -> str:
        return (
            f"the simulation diverged at sample {self.sample:,}: the model is unstable for this "
            "input. Try lower orders or a lower degree, or train on data that cover this input"
        )


def find_divergence(
    runner: Runner, outputs: Array, given_count: int, is_stable: bool
) -> int | None:
    """Return the index at which the outputs after the `given_count` first ones diverge, if any.

    If `is_stable`, only `MAX_READING` limits them.
    """
    limits = np.full(outputs.shape[1], MAX_READING)
    if not is_stable:
        low, high = runner.get_output_ranges()
        if given_count:
            low, high = np.fmin(low, outputs[0]), np.fmax(high, outputs[0])
        margin = _DIVERGENCE_RANGE_RATIO * (high - low)
        limits = np.minimum(2 * np.maximum(-low, high) + margin, limits)
    (rows,) = np.nonzero(~(np.abs(outputs[given_count:]) <= limits).all(axis=1))
    return given_count + int(rows[0]) if len(rows) else None


def simulate_steady_state(runner: Runner, u: Array) -> Array:
    """Return the steady state under constant inputs `u`, or the midrange if the model diverges."""
    midrange: Array = runner.get_output_ranges().mean(axis=0)
    outputs = runner.simulate(np.tile(u, (_SETTLING_SAMPLES, 1)), midrange[None], False)
    is_bounded = find_divergence(runner, outputs, 1, False) is None
    return np.asarray(outputs[-1]) if is_bounded else midrange


def clip_outputs(runner: Runner, outputs: Array, diverged_at: int) -> Array:
    """Clip a diverged simulation to the observed range, extended by its width on each side."""
    low, high = runner.get_output_ranges()
    outputs[diverged_at:] = np.where(np.isnan(outputs[diverged_at]), high, outputs[diverged_at])
    return outputs.clip(2 * low - high, 2 * high - low)
