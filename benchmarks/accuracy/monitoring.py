"""ProcessMonitor beside PCA and river's HalfSpaceTrees, on recorded sensor arrays.

Run with `python -m benchmarks.accuracy.monitoring`. Add `--no-peers` to run only the monitor.
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np
from river import anomaly, preprocessing
from scipy import stats

import streamfit
from tests.scenarios import monitoring

FALSE_ALARM_RATE = 0.01
PCA_VARIANCE_FRACTION = 0.9


class PeerResult(NamedTuple):
    score: np.ndarray
    outlier: np.ndarray
    contributions: np.ndarray | None = None
    value: np.ndarray | None = None


class PCAMonitor:
    """Batch PCA with Hotelling's T² and the squared prediction error (SPE). It never adapts.

    Contributions are reconstruction-based, on the combined index T² / limit + SPE / limit (Alcala
    and Qin, 2009), and a missing reading gets the value that minimizes that index.
    """

    def learn_many(self, X):
        self.mean, self.sd = X.mean(axis=0), X.std(axis=0)
        Z = (X - self.mean) / self.sd
        variances, axes = np.linalg.eigh(np.cov(Z.T))
        variances, axes = variances[::-1], axes[:, ::-1]
        fractions = np.cumsum(variances) / variances.sum()
        n, k = len(X), min(np.searchsorted(fractions, PCA_VARIANCE_FRACTION) + 1, X.shape[1] - 1)
        level = 1 - FALSE_ALARM_RATE / 2
        t2_limit = k * (n * n - 1) / (n * (n - k)) * stats.f.ppf(level, k, n - k)
        # Box's approximation of the distribution of the SPE.
        first, second = variances[k:].sum(), np.sum(variances[k:] ** 2)
        spe_limit = second / first * stats.chi2.ppf(level, first**2 / second)
        self.t2_form = axes[:, :k] / variances[:k] @ axes[:, :k].T / t2_limit
        self.spe_form = axes[:, k:] @ axes[:, k:].T / spe_limit

    def process(self, X, adapt):
        form, Z = self.t2_form + self.spe_form, (X - self.mean) / self.sd
        # The protocols remove at most one reading from a row.
        Z = np.where(np.isnan(Z), -np.nan_to_num(Z) @ form / np.diag(form), Z)
        score = np.maximum(
            *(np.sum(Z @ part * Z, axis=1) for part in (self.t2_form, self.spe_form))
        )
        contributions = (Z @ form) ** 2 / np.diag(form)
        return PeerResult(score, score > 1, contributions, self.mean + self.sd * Z)


class HalfSpaceTreesMonitor:
    """river's detector behind a scaler, with the threshold at a quantile of its training scores."""

    def learn_many(self, X):
        self.model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
        for row in X.tolist():
            self.model.learn_one(dict(enumerate(row)))
        self.threshold = np.quantile(self.compute_scores(X), 1 - FALSE_ALARM_RATE)

    def compute_scores(self, X):
        return np.array([self.model.score_one(dict(enumerate(row))) for row in X.tolist()])

    def process(self, X, adapt):
        score = self.compute_scores(X)
        return PeerResult(score, score > self.threshold)


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def print_detection(monitors):
    print_header("Frozen model", *monitors)
    names = monitoring.list_skab_files()
    for label, files in ("all", names), ("first half", names[::2]), ("second half", names[1::2]):
        results = (monitoring.evaluate_skab(create, files) for create in monitors.values())
        cells = (f"{f1:.2f} ({rate:.0%})" for f1, rate in results)
        print_row(f"SKAB, {label} ({len(files)} files): F1 (false alarms)", *cells)
    results = [monitoring.evaluate_tennessee(create) for create in monitors.values()]
    cells = (f"{rates.mean():.0%}" for rates, _ in results)
    print_row("Tennessee Eastman: detection at 1% false alarms", *cells)
    cells = (f"{rate:.1%}" for _, rate in results)
    print_row("Tennessee Eastman: false alarms at the default threshold", *cells)


def print_false_alarms(recordings):
    rates = 0.05, 0.01, 0.001
    print_header("Alarms while adapting", *(f"`false_alarm_rate={rate}`" for rate in rates))
    for name, X in recordings.items():
        results = (streamfit.ProcessMonitor(rate).process(X) for rate in rates)
        print_row(name, *(f"{result.outlier.mean():.2%}" for result in results))


def print_isolation(windows):
    print_header("Isolated (alarming) rows", *monitoring.FAULT_KINDS)
    for (array, name), array_windows in windows.items():
        for adapt in (False, True) if name == "ProcessMonitor" else (False,):
            kinds = monitoring.FAULT_KINDS
            results = (monitoring.evaluate_isolation(array_windows, kind, adapt) for kind in kinds)
            cells = (f"{isolated:.0%} ({alarming:.0%})" for alarming, isolated in results)
            print_row(f"{array}: {name}, {'adapting' if adapt else 'frozen'}", *cells)


def print_reconstruction(windows):
    gaps = 1, 6, 24, monitoring.FAULT_ROWS
    print_header("RMSE in SDs", *(f"Gap of {gap}" for gap in gaps))
    for (array, name), array_windows in windows.items():
        errors = [monitoring.evaluate_reconstruction(array_windows, gap) for gap in gaps]
        print_row(f"{array}: {name}", *(f"{error:.2f}" for error in errors))
    print_header(
        f"Gap of {gaps[-1]}", "Training mean", "Training regression", "Hindsight regression"
    )
    for (array, name), array_windows in windows.items():
        if name == "ProcessMonitor":
            errors = monitoring.evaluate_reconstruction_references(array_windows)
            print_row(array, *(f"{error:.2f}" for error in errors))


def main():
    monitors = {"ProcessMonitor": streamfit.ProcessMonitor}
    peers = {} if "--no-peers" in sys.argv else {"PCA": PCAMonitor}
    print_detection(monitors | peers | ({"HalfSpaceTrees": HalfSpaceTreesMonitor} if peers else {}))
    arrays = {"Air quality": monitoring.read_air_quality(), "ETT": monitoring.read_ett()}
    arrays["Fetal ECG"] = monitoring.read_fetal_ecg()
    gaussian = np.random.default_rng(0).normal(size=(20_000, 8))
    fault_free, _ = monitoring.read_skab("anomaly_free")
    print_false_alarms({"Gaussian noise": gaussian, "SKAB without faults": fault_free, **arrays})
    windows = {
        (array, name): monitoring.create_windows(create, X, stride=500 if len(X) > 5000 else 50)
        for array, X in arrays.items()
        for name, create in (monitors | peers).items()
    }
    # ETT has level shifts of its own, in which an injected fault is the second one.
    ett_windows = windows["ETT", "ProcessMonitor"]
    is_quiet = [monitoring.is_window_quiet(window) for window in ett_windows]
    label = f"ETT, {sum(is_quiet)} quiet windows of {len(is_quiet)}"
    for name in monitors | peers:
        windows[label, name] = list(itertools.compress(windows["ETT", name], is_quiet))
    print_isolation(windows)
    print_reconstruction(windows)


if __name__ == "__main__":
    main()
