"""Spikes in the inputs of a whole record."""

import math

import numpy as np

from streamfit.base.conversion import Array
from streamfit.identification.kernels.prediction_error.replay import find_suspects
from streamfit.identification.signals import fill_forward

# A suspect matters if it is outside the range of the other readings by this share of that range.
_MIN_EXCESS_SHARE = 0.25


def list_input_hypotheses(inputs: Array) -> list[Array]:
    """Return `inputs`, and if they have extreme suspects, also a copy in which those are held.

    A suspect is a sensor fault or a real pulse. Only the output can tell, so the caller takes the
    hypothesis that explains it better. `inputs` must have no missing reading.
    """
    if not inputs.size:
        return [inputs]
    usual = np.where(find_suspects(inputs), math.nan, inputs)
    low, high = np.nanmin(usual, axis=0), np.nanmax(usual, axis=0)
    is_extreme = np.maximum(low - inputs, inputs - high) > _MIN_EXCESS_SHARE * (high - low)
    if not is_extreme.any():
        return [inputs]
    return [inputs, fill_forward(np.where(is_extreme, math.nan, inputs), "u")]
