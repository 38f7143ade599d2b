"""The cost of the plant models, relative to a regressor, to batch fits and to SysIdentPy.

Run `python -m benchmarks.speed.identification`.
"""

from functools import partial

import numpy as np
import pandas as pd
from river import time_series

from benchmarks.accuracy.identification import fit_frols, is_installed
from benchmarks.support.timing import (
    Workload,
    compare_workloads,
    create_block_workload,
    print_comparisons,
)
from streamfit import ARX, NARX, RobustRLS, streams
from tests.scenarios.polynomial_plants import SCENARIOS
from tests.scenarios.recorded_plants import Record

ROWS = 200_000
SIMULATED_ROWS = 10_000
BATCH_ROWS = 3000


def compare_block_learning(order):
    lags = [0.0] * (order - 2)
    plant = streams.ARXPlant(ROWS, a=[1.5, -0.7, *lags], b=[1.0, 0.5, *lags])
    data = streams.Spikes(plant, rate=0.02).arrays()
    streamfit_work = Workload(lambda: ARX(order, order).process(data.u, data.y), ROWS)
    regressor_work = Workload(lambda: RobustRLS().process(data.X, data.y), ROWS)
    label = f"ARX({order}, {order}).process"
    return compare_workloads(
        label, streamfit_work, "RobustRLS on ready-made lags", regressor_work, 1 / 1.3
    )


def compare_small_blocks():
    data = streams.Spikes(streams.ARXPlant(3000), rate=0.02).arrays()
    model, samples = ARX(2, 2), np.column_stack([data.u, data.y]).tolist()
    peer = time_series.SNARIMAX(p=2, d=0, q=0)

    def run_streamfit():
        for u, y in samples:
            model.predict_one(u)
            model.learn_one(u, y)

    def run_river():
        for u, y in samples:
            peer.forecast(1, [{"u": u}])
            peer.learn_one(y, {"u": u})

    def run_dicts():
        for x, y in dicts:
            named_model.predict_one(x)
            named_model.learn_one(x, y)

    baseline = "river SNARIMAX", Workload(run_river, len(samples)), 2
    named_model, dicts = ARX(2, 2), [({"u": u}, y) for u, y in samples]
    for name, run in ("numbers", run_streamfit), ("dicts", run_dicts):
        label = f"ARX(2, 2), predict_one and learn_one on {name}"
        yield compare_workloads(label, Workload(run, len(samples)), *baseline)
    frames = pd.DataFrame({"u": data.u}), pd.DataFrame({"y": data.y})
    jobs = [("arrays", (data.u, data.y), size) for size in (1, 16, 1000)]
    for name, signals, size in *jobs, ("frames", frames, 1000):
        blocks = create_block_workload(model.process, signals, size, len(samples))
        yield compare_workloads(f"ARX(2, 2), {name} of {size} rows", blocks, *baseline)


def compare_simulation(model, degree):
    data = streams.ARXPlant(SIMULATED_ROWS).arrays()
    record = Record(data.u[:, None], data.y)
    model.learn_many(*record)
    peer = fit_frols(record, (2, 2, 1), degree)
    streamfit_work = Workload(partial(model.simulate, record.u, record.y[:2]), SIMULATED_ROWS)
    peer_work = Workload(partial(peer.predict, X=record.u, y=record.y[:2, None]), SIMULATED_ROWS)
    return compare_workloads(
        f"{type(model).__name__}(2, 2).simulate", streamfit_work, "SysIdentPy", peer_work, 20
    )


def compare_polynomial_models():
    has_sippy = is_installed("sippy_unipi")
    for name in "OE", "ARMAX", "BJ":
        scenario = SCENARIOS[name]
        u, y = scenario.simulate(0, BATCH_ROWS)
        ours = Workload(lambda s=scenario, u=u, y=y: s.create_model().process(u, y), BATCH_ROWS)
        peers = {"SciPy batch fit": (partial(scenario.fit_batch, u, y), 10)}
        peers["ARX(2, 2)"] = lambda u=u, y=y: ARX(2, 2).process(u, y), 1 / 3
        if has_sippy:
            peers["SIPPY"] = partial(fit_sippy, name, u, y), 10
        for peer_name, (run, target) in peers.items():
            label = f"{scenario.model_class.__name__}.process"
            yield compare_workloads(label, ours, peer_name, Workload(run, BATCH_ROWS), target)


def fit_sippy(name, u, y):
    from sippy_unipi import system_identification

    # The same orders as in `SCENARIOS`. SIPPY counts the delay from 1.
    orders = {"OE": [2, 2, 0], "ARMAX": [2, 2, 2, 0], "BJ": [2, 1, 1, 2, 0]}[name]
    return system_identification(y, u, name, **{f"{name}_orders": orders})


def generate_comparisons():
    yield from map(compare_block_learning, (2, 8))
    yield from compare_polynomial_models()
    yield from compare_small_blocks()
    if is_installed("sysidentpy"):
        yield compare_simulation(ARX(2, 2), 1)
        yield compare_simulation(NARX(2, 2, degree=2), 2)


def main():
    print_comparisons(generate_comparisons())


if __name__ == "__main__":
    main()
