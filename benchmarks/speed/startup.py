"""Time from process start to each model's first result, from a wheel and with an empty cache.

Run as `python -m benchmarks.speed.startup [--cpu-time] [PYTHON]`. The default interpreter is that
of the environment in which `make wheel` installs the wheel.
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.support.timing import Comparison, print_comparisons

WHEEL_PYTHON = Path(__file__).parents[2] / ".venv-wheel" / "bin" / "python"
REPEAT_COUNT = 5
MAX_TIME_RATIO = 1.2

PEER_PROGRAM = (
    "from river.linear_model import LinearRegression; LinearRegression().learn_one({'a': 1.0}, 1.0)"
)
REGRESSORS = "RobustRLS()", "RobustNLMS()", "NMCARegressor()", "LTSLasso()", "DynamicRegressor()"
PLANT_MODELS = "ARX(2, 2)", "NARX(2, 2)", "OE()", "ARMAX()", "BoxJenkins()"
# The statements that give a first result, and the models `m` that take them.
MODELS_BY_FIRST_CALL = {
    "m.learn_one({'a': 1.0}, 1.0); m.predict_one({'a': 1.0})": REGRESSORS,
    "x = {'a': 1.0, 'b': 2.0}; m.learn_one(x); m.score_one(x)": ["NMCA()", "ProcessMonitor()"],
    "m.process([1.0], [1.0])": ["AdaptiveFilter(32)", *PLANT_MODELS],
    "m.process([1.0] * 160, [1.0] * 160)": ["EchoCanceller(16000)"],
    "m.process([1.0])": ["HumCanceller(16000)", "Despiker()"],
    "m.process([[1.0, 2.0, 3.0]])": ["Ellipsoid()"],
    "m.process([7], [[1.0]], [1.0])": ["Fleet(streamfit.RobustRLS())"],
}
PROGRAMS = {
    model.partition("(")[0]: f"import streamfit; m = streamfit.{model}; {statements}"
    for statements, models in MODELS_BY_FIRST_CALL.items()
    for model in models
}
PROGRAMS["ARX.as_forecaster"] = (
    "import streamfit; m = streamfit.ARX(2, 2).as_forecaster(); m.learn_one(1.0); m.forecast(1)"
)


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_program(python, program, get_seconds):
    with tempfile.TemporaryDirectory() as cache_directory:
        start = get_seconds()
        # -I keeps the checkout off the module search path.
        command = [python, "-I", "-c", program]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache_directory}, check=True)
        return get_seconds() - start


def generate_comparisons(python=WHEEL_PYTHON, get_seconds=time.perf_counter):
    for name, our_program in PROGRAMS.items():
        rounds = [
            [time_program(python, program, get_seconds) for program in (our_program, PEER_PROGRAM)]
            for _ in range(REPEAT_COUNT)
        ]
        ours, peer = map(min, zip(*rounds, strict=True))
        job, target = f"{name}: first result", 1 / MAX_TIME_RATIO
        yield Comparison(job, ours, "river's LinearRegression", peer, target, "s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", default=WHEEL_PYTHON)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine with other load")
    options = parser.parse_args()
    clock = get_child_cpu_seconds if options.cpu_time else time.perf_counter
    print_comparisons(generate_comparisons(options.python, clock))
