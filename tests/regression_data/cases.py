"""The models and streams behind the stored fixtures. Only the public API is used.

Each stream has spikes, two bursts and two changes, so that its continuation from any of
`SAVE_ROWS` depends on the detector fields of the state as well as on the fit.
"""

import numpy as np

import streamfit as sf
from tests.regression_data.files import load_streams

ROW_COUNT = 1400
# During start-up, during the first burst, and just after the first change.
SAVE_ROWS = (10, 208, 360)
COUNTERS = ("n_seen", "n_skipped", "n_outliers", "n_changes")
FIT_ATTRIBUTES = ("weights", "intercept", "normal", "offset")

# By case: a function that builds the model, and the arguments of its `process` by name.
CASES = {
    "RobustRLS": (sf.RobustRLS, "X y"),
    "RobustRLS-fixed": (lambda: sf.RobustRLS(memory=100), "X y"),
    "RobustNLMS": (sf.RobustNLMS, "X y"),
    "DynamicRegressor": (sf.DynamicRegressor, "X y"),
    "DynamicRegressor-horizon": (lambda: sf.DynamicRegressor(3, delayed_targets=True), "u lagged"),
    "NMCA": (sf.NMCA, "points"),
    "NMCA-gradient": (lambda: sf.NMCA(solver="gradient"), "points"),
    "NMCA-auto": (lambda: sf.NMCA("auto"), "points"),
    "NMCA-gradient-2": (lambda: sf.NMCA(2, solver="gradient"), "points"),
    "ProcessMonitor": (sf.ProcessMonitor, "points"),
    "NMCARegressor": (sf.NMCARegressor, "X y"),
    "NMCARegressor-gradient": (lambda: sf.NMCARegressor(solver="gradient"), "X y"),
    "LTSLasso": (lambda: sf.LTSLasso(window_size=80), "X y"),
    "LTSLasso-basis": (lambda: sf.LTSLasso(n_basis=4, window_size=80), "u lagged"),
    "AdaptiveFilter": (lambda: sf.AdaptiveFilter(4), "u lagged"),
    "AdaptiveFilter-RLS": (lambda: sf.AdaptiveFilter(4, sf.RobustRLS()), "u lagged"),
    "AdaptiveFilter-NMCA": (lambda: sf.AdaptiveFilter(4, sf.NMCARegressor()), "u lagged"),
    "EchoCanceller": (lambda: sf.EchoCanceller(8000, 0.03, 0.05, suppress=True), "u lagged"),
    "HumCanceller": (lambda: sf.HumCanceller(360, frequency=1.64), "signal"),
    "Despiker": (lambda: sf.Despiker(delay=2), "signal nanoseconds"),
    "ARX": (lambda: sf.ARX(1, 2), "u lagged"),
    "ARX-NLMS": (lambda: sf.ARX(1, 2, model=sf.RobustNLMS()), "u lagged"),
    "ARX-NMCA": (lambda: sf.ARX(1, 2, model=sf.NMCARegressor()), "u lagged"),
    "ARX-LTSLasso": (lambda: sf.ARX(1, 2, model=sf.LTSLasso(window_size=80)), "u lagged"),
    "NARX": (lambda: sf.NARX(1, 1, degree=2), "u lagged"),
    "NARX-NMCA": (lambda: sf.NARX(1, 1, degree=2, model=sf.NMCARegressor()), "u lagged"),
    "NARX-LTSLasso": (
        lambda: sf.NARX(1, 1, degree=2, model=sf.LTSLasso(window_size=80)),
        "u lagged",
    ),
    "OE": (lambda: sf.OE(2, 1), "u lagged"),
    "ARMAX": (lambda: sf.ARMAX(1, 2, 1), "u lagged"),
    "BoxJenkins": (lambda: sf.BoxJenkins(2, 1, 1, 1), "u lagged"),
    "Ellipsoid": (sf.Ellipsoid, "ring"),
    "Fleet": (lambda: sf.Fleet(sf.RobustRLS(), max_keys=5), "keys X y"),
    "Fleet-ARX": (lambda: sf.Fleet(sf.ARX(1, 2)), "keys u lagged"),
    "Fleet-Despiker": (lambda: sf.Fleet(sf.Despiker(delay=1)), "keys signal"),
}


def simulate_streams():
    """Return the arrays that `CASES` names. `streams.npz` holds the copy that the tests read."""
    rng, row = np.random.default_rng(0), np.arange(ROW_COUNT)
    is_burst = ((row >= 200) & (row < 215)) | ((row >= 700) & (row < 712))
    errors = rng.normal(0, 0.05, ROW_COUNT) + 20.0 * (row % 17 == 16) + 8.0 * is_burst
    errors[[100, 500, 501]] = np.nan
    gain, level = _get_gain_and_level()
    X = rng.normal(size=(ROW_COUNT, 2))
    y = gain * (X @ [2.0, -1.0]) + 3.0 + level + errors
    angle = row / 7
    ring = np.c_[7 + 9 * np.cos(angle) + 2 * gain + errors, 2 + 4 * np.sin(angle) + level]
    return {
        "X": X,
        "y": y,
        "points": np.c_[X, y],
        "u": X[:, 0],
        "lagged": gain * np.convolve(X[:, 0], [0.0, 1.0, 0.5, 0.25])[:ROW_COUNT] + level + errors,
        "signal": np.sin(angle / 5) + 3 * gain + level + errors,
        "nanoseconds": 1_700_000_000 * 10**9 + rng.integers(10**8, 10**9, ROW_COUNT).cumsum(),
        "ring": ring,
        "keys": row // 3 % 2,
    }


def process_rows(model, case, streams, start, stop):
    """Process rows `start` to `stop` of a case. Return its predictions, spreads and flags."""
    result = model.process(*(streams[name][start:stop] for name in CASES[case][1].split()))
    flags = result.outlier + 2 * result.skipped + 4 * result.drift
    return np.column_stack([result.prediction, result.spread, flags])


def create_trained_model(case="RobustRLS", row_count=100):
    model = CASES[case][0]()
    process_rows(model, case, load_streams(), 0, row_count)
    return model


def get_counters(model):
    """Return `COUNTERS` for a model, or a row of them for each key of a fleet."""
    members = [model[key] for key in model] if isinstance(model, sf.Fleet) else [model]
    return np.array([[getattr(member, name) for name in COUNTERS] for member in members])


def get_fit(model):
    """Return the public fitted parameters of a model, or of all keys of a fleet, as one list."""
    if isinstance(model, sf.Fleet):
        return [value for key in model for value in get_fit(model[key])]
    parameters = [getattr(model, name, []) for name in FIT_ATTRIBUTES]
    if calibration := getattr(model, "calibration", None):
        parameters += [calibration.center, calibration.matrix]
    arrays = [list(item.values()) if isinstance(item, dict) else item for item in parameters]
    return np.concatenate([np.ravel(array) for array in arrays]).tolist()


def compute_prediction_error(case, streams, predictions):
    """Return the mean of min(|error|, 1) against the noise-free values, for the last rows."""
    gain, level = _get_gain_and_level()
    errors = streams["y"] - (gain * (streams["X"] @ [2.0, -1.0]) + 3.0 + level)
    targets = [name for name in CASES[case][1].split() if name in ("y", "lagged", "signal")]
    # A model without a target predicts a distance, whose noise-free value is 0.
    expected = streams[targets[0]] - errors if targets else np.zeros(ROW_COUNT)
    return np.nanmean(np.minimum(np.abs(predictions - expected[-len(predictions) :]), 1.0))


def _get_gain_and_level():
    row = np.arange(ROW_COUNT)
    return np.where(row < 300, 1.0, -1.0), 6.0 * (row >= 1000)


def assert_results_match(actual, expected):
    """Compare to within the rounding differences between processors."""
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-8)
