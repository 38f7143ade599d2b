import math
import subprocess
import sys
from pathlib import Path

import pytest
from river import datasets

from streamfit import streams


@pytest.mark.parametrize(
    ("create_stream", "message"),
    [
        (lambda: streams.Hyperplane(0), "n_samples must be at least 1"),
        (lambda: streams.Hyperplane(1e3), "n_samples must be a whole number"),
        (lambda: streams.Hyperplane(n_active=6), "n_active must be from 0 to 5"),
        (lambda: streams.Hyperplane(noise=math.nan), "noise must be a finite number"),
        (lambda: streams.Hyperplane(drift_kind="fast"), "drift_kind must be one of"),
        (lambda: streams.ARXPlant(a=[1.1]), "unstable"),
        (lambda: streams.Curve("C"), "'A', 'B'"),
        (
            lambda: streams.Spikes(streams.Hyperplane(), rate=10),
            "rate must be a finite number from 0 up to 1",
        ),
        (lambda: streams.Spikes(streams.Hyperplane(), on=["x9"]), "x9"),
        (lambda: streams.Spikes(streams.Hyperplane(), on="x0"), "list of feature names"),
        (lambda: streams.Spikes(streams.SensorArray(), on="target"), "no numeric column"),
        (lambda: streams.Spikes(datasets.synth.Friedman()), "is infinite"),
        (lambda: streams.Spikes([]), "empty"),
        (lambda: streams.Spikes([1, 2]), "pairs"),
        (
            lambda: streams.Bursts(streams.Hyperplane(), length=(20, 10)),
            "maximum of length must be at least 20",
        ),
        (lambda: streams.Leverage(streams.Hyperplane(), on="all"), "features only"),
    ],
)
def test_invalid_option_raises_an_error_that_names_it(create_stream, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create_stream()


def test_importing_streams_loads_no_learner_and_no_compiler():
    script = (
        "import sys, streamfit.streams;"
        "assert not {'numba', 'streamfit.base', 'streamfit.runtime'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=Path(streams.__file__).parents[2]
    )
