"""The accuracy of the plant models on measured and simulated plants, and that of other libraries.

Run `python -m benchmarks.accuracy.identification`, or add the names of the tables to print.
"""

import importlib.util
import itertools
import math
import sys
import warnings

import numpy as np
import statsmodels.api as sm

from streamfit import ARX, NARX, OE, NMCARegressor, RobustRLS, fit_fopdt, select_orders, streams
from tests.scenarios.data import PUBLIC_DATA
from tests.scenarios.early_faults import EARLY_FAULTS, compute_fault_ratio
from tests.scenarios.plants import A, B, add_spikes, train_model
from tests.scenarios.polynomial_plants import (
    SCENARIOS,
    compute_coverage,
    compute_model_error,
    compute_response_error,
    simulate_step_test,
)
from tests.scenarios.recorded_plants import (
    INITIAL_SAMPLES,
    LINEAR_ORDERS,
    add_output_spikes,
    compute_batch_output_error_rmse,
    compute_free_run_rmse,
    compute_least_squares_rmse,
    create_linear_method,
    create_output_error_model,
    create_streamfit_method,
    load_records,
)

SEEDS = range(100, 120)
SIMULATION_SEEDS = range(100, 200)
SPIKE_RATE = 0.05
DIVERGED_RATIO = 1e6


@create_linear_method
def fit_bisquare(X, y):
    return sm.RLM(y, X, sm.robust.norms.TukeyBiweight()).fit().params


def fit_frols(train, orders, degree=1):
    """Fit least squares on all terms if linear, and otherwise on those that FROLS selects."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    na, nb, nk = orders
    # SysIdentPy has no lag 0, so such an input is advanced by one sample.
    delays = np.maximum(np.broadcast_to(nk, train.u.shape[1]), 1)
    lags = [list(range(delay, delay + nb)) for delay in delays.tolist()]
    size = {"order_selection": False, "n_terms": na + nb * len(lags) + 1}
    return FROLS(
        ylag=na,
        xlag=lags if len(lags) > 1 else lags[0],
        basis_function=Polynomial(degree=degree),
        estimator=LeastSquares(),
        **(size if degree == 1 else {"n_info_values": 15}),
    ).fit(X=advance_inputs(train.u, nk), y=train.y[:, None])


def advance_inputs(u, nk):
    return np.where(np.equal(nk, 0), np.vstack([u[1:], u[-1:]]), u)


def fit_cubic_sysidentpy(train, orders):
    model = fit_frols(train, orders, 3)

    def simulate(u, y_start):
        # As for streamfit, the signals are constant before the record.
        padding = model.max_lag
        inputs = np.pad(advance_inputs(u, orders[2]), ((padding, 0), (0, 0)), "edge")
        lags = np.pad(y_start, (padding, 0), "edge")[-padding:, None]
        return np.append(y_start, model.predict(X=inputs[len(y_start) :], y=lags)[padding:])

    return simulate


def format_summary(values, worst=max, digits=2):
    extreme = f"{worst(values):.{digits}f}" if worst(values) < DIVERGED_RATIO else "diverged"
    return f"{np.median(values):.{digits}f} ({extreme})"


def print_table(header, rows):
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def is_installed(package):
    if not (spec := importlib.util.find_spec(package)):
        # SysIdentPy pins an older NumPy, but runs on the version that streamfit requires.
        # SIPPY also needs casadi, sympy and tf2ss.
        print(f"{package} is skipped. To include it: pip install --no-deps {package}")
    return bool(spec)


def format_fit(rmse, test):
    return (
        f"{100.0 * (1.0 - rmse / test.y[INITIAL_SAMPLES:].std()):.1f}"
        if rmse < math.inf
        else "diverged"
    )


def generate_recorded_rows(compute_reference_rmse, methods):
    """Yield each method's error over the reference's on clean data: clean, and with spikes."""
    medians = []
    for name, orders in LINEAR_ORDERS.items():
        train, test = load_records(name)
        reference_rmse = compute_reference_rmse(train, test, orders)
        records = [train, *(add_output_spikes(train, SPIKE_RATE, seed) for seed in SEEDS)]
        errors = [[compute_free_run_rmse(m, r, test, orders) for r in records] for m in methods]
        ratios = np.divide(errors, reference_rmse)
        medians.append([ratios[0, 0], *np.median(ratios[:, 1:], axis=1)])
        cells = [name.replace("_", " "), str(orders), format_fit(reference_rmse, test)]
        yield [*cells, f"{ratios[0, 0]:.2f}", *map(format_summary, ratios[:, 1:])]
    yield [
        "Geometric mean",
        "",
        "",
        *(f"{x:.2f}" for x in np.exp(np.mean(np.log(medians), axis=0))),
    ]


def print_arx_table():
    header = ["Plant", "Orders", "Least-squares fit", "`ARX`, clean", "`ARX`", "statsmodels RLM"]
    methods = [create_streamfit_method(ARX), fit_bisquare]
    print_table(header, generate_recorded_rows(compute_least_squares_rmse, methods))


def print_output_error_table():
    methods = [create_streamfit_method(create_output_error_model)]
    header = ["Plant", "Orders", "Batch fit", "`OE`, clean", "`OE`"]
    print_table(header, generate_recorded_rows(compute_batch_output_error_rmse, methods))


def generate_nonlinear_rows(has_peer):
    cubic = create_streamfit_method(lambda *orders: NARX(*orders, degree=3))
    for name in *LINEAR_ORDERS, "silverbox":
        train, test = load_records(name)
        with warnings.catch_warnings(action="ignore"):
            linear, orders = select_orders(*train), select_orders(*train, degree=3)
        runs = [(create_streamfit_method(ARX), train, linear), (cubic, train, orders)]
        runs += [(cubic, add_output_spikes(train, SPIKE_RATE, SEEDS[0]), orders)]
        runs += [(fit_cubic_sysidentpy, train, orders)] * has_peer
        errors = [
            compute_free_run_rmse(method, record, test, item) for method, record, item in runs
        ]
        cells = [
            f"{1e3 * e:.3f} mV" if name == "silverbox" else format_fit(e, test) for e in errors
        ]
        yield [name.replace("_", " "), cells[0], str(tuple(orders)), *cells[1:]]


def print_narx_table():
    has_peer = is_installed("sysidentpy")
    header = ["Plant", "`ARX`", "Orders of `NARX`", "`NARX`", "`NARX`, spikes"]
    print_table(header + ["SysIdentPy"] * has_peer, generate_nonlinear_rows(has_peer))


def generate_simulated_rows():
    for name, scenario in SCENARIOS.items():
        errors, coverages = [], []
        for seed in SIMULATION_SEEDS:
            u, y = scenario.simulate(seed)
            records = y, add_spikes(y, SPIKE_RATE, seed)[0]
            models = [train_model(scenario.create_model(), u, outputs) for outputs in records]
            batch_error = compute_response_error(*scenario.fit_batch(u, y))
            errors.append([batch_error, *map(compute_model_error, models)])
            coverages.append(list(map(compute_coverage, models)))
        batch_error, *online_errors = np.linalg.norm(errors, axis=0)
        ratios = [f"{error / batch_error:.2f}" for error in online_errors]
        yield [name, *ratios, *(f"{share:.1%}" for share in np.mean(coverages, axis=0))]


def print_simulated_table():
    header = ["Plant", "Clean", "Spikes", "Coverage, clean", "Coverage, spikes"]
    print_table(header, generate_simulated_rows())


def print_step_table():
    errors = []
    for seed in SIMULATION_SEEDS:
        u, y = simulate_step_test(seed)
        y = add_spikes(y, SPIKE_RATE, seed)[0]
        fit, model = fit_fopdt(u, y), train_model(OE(1, 1, 13), u, y)
        time_constant = -1.0 / model.compute_continuous_poles()[0].real
        ratios = np.array([fit.gain, fit.time_constant / 60.0, model.gain, time_constant / 60.0])
        errors.append([*100.0 * (ratios - 1.0), fit.dead_time - 12.0])
    cells = list(map(format_summary, np.abs(errors).T))
    rows = [["`fit_fopdt`", *cells[:2], cells[4]], ["`OE`, given the delay", *cells[2:4], ""]]
    print_table(["Method", "Gain, %", "Time constant, %", "Dead time, samples"], rows)


def generate_early_spike_rows():
    for name, add_fault in EARLY_FAULTS.items():
        cells = []
        for model_class in ARX, OE:
            ratios = [
                compute_fault_ratio(model_class, add_fault, seed) for seed in SIMULATION_SEEDS
            ]
            cells.append(format_summary(ratios))
        yield [name, *cells]


def print_early_spike_table():
    print_table(["Fault", "`ARX`", "`OE`"], generate_early_spike_rows())


def compute_noisy_input_error(regressor, noise, seed):
    """Return the response's error in percent, after the plant's gain has doubled mid-stream."""
    plant = streams.ARXPlant(
        4000, noise=0.0, input_noise=noise, output_noise=noise, change_at=2000, seed=seed
    )
    data = streams.Spikes(plant, rate=0.02, seed=seed).arrays()
    model = train_model(ARX(model=regressor), data.u, data.y)
    return 100.0 * compute_model_error(model, 2.0 * B, A)


def print_noisy_input_table():
    regressors = {
        "Default": None,
        "`RobustRLS()`": RobustRLS(),
        "`NMCARegressor()`": NMCARegressor(),
    }
    rows = (
        [str(noise)]
        + [
            format_summary([compute_noisy_input_error(r, noise, seed) for seed in SEEDS], digits=1)
            for r in regressors.values()
        ]
        for noise in (0.1, 0.2, 0.3)
    )
    print_table(["Noise", *regressors], rows)


SIMULATED_TABLES = {
    "simulated": print_simulated_table,
    "step": print_step_table,
    "early": print_early_spike_table,
    "noisy": print_noisy_input_table,
}
RECORDED_TABLES = {"arx": print_arx_table, "oe": print_output_error_table, "narx": print_narx_table}


def main(names=()):
    tables = RECORDED_TABLES | SIMULATED_TABLES
    for name in names or tables:
        if name in RECORDED_TABLES and not PUBLIC_DATA.is_dir():
            print(f"The table {name} is skipped: {PUBLIC_DATA} does not exist")
        else:
            tables[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
