"""The experiments of the two papers, and the classic outlier data sets.

Run as `python -m benchmarks.accuracy.papers`.
"""

import math

import numpy as np
import pandas as pd

import streamfit
from streamfit.sparse.kernels.influence import MEASURES
from tests.scenarios.data import PUBLIC_DATA
from tests.scenarios.papers import (
    FUNCTIONS,
    compute_ellipsoid_ratios,
    compute_function_errors,
    fit_predictors,
)


class BatchTotalLeastSquares:
    """The exact minor component, as the reference for the single-pass solvers."""

    def clone(self):
        return self

    def learn_many(self, X):
        normal = np.linalg.eigh(np.cov(X.T))[1][:, 0]
        self.normal, self.offset = dict(enumerate(normal)), -normal @ X.mean(axis=0)


def print_ellipsoid():
    print(
        "| Error / least squares' | Gaussian, first 25 | Gaussian, 500 | Six outliers, first 25 |"
    )
    print("|---|--:|--:|--:|")
    for name, model in {
        "`NMCA()`": streamfit.NMCA(),
        "`NMCA(memory=math.inf)`": streamfit.NMCA(memory=math.inf),
        '`NMCA(solver="gradient")`': streamfit.NMCA(solver="gradient"),
        "Batch total least squares": BatchTotalLeastSquares(),
    }.items():
        gaussian = compute_ellipsoid_ratios(500, model)
        outliers = compute_ellipsoid_ratios(25, model, noise=0.0, n_outliers=6)
        medians = map(np.median, (gaussian[:25], gaussian, outliers))
        print(f"| {name} | {' | '.join(f'{median:.2g}' for median in medians)} |", flush=True)


def print_functions():
    print(f"| Function | Outliers | Lasso, told them | Plain lasso | {' | '.join(MEASURES)} |")
    print("|---|--:|" + "--:|" * 6)
    for name in FUNCTIONS:
        for rate in 0.0, 0.05, 0.1:
            oracle, *others = compute_function_errors(name, rate, draws=50)
            ratios = " | ".join(f"{error / oracle:.2f}" for error in others)
            print(f"| {name} | {rate:.0%} | {oracle:.4f} | {ratios} |", flush=True)


def print_birth():
    """5% of the targets are replaced by draws around 1.1 times the largest."""
    table = pd.read_csv(PUBLIC_DATA / "birth_91.csv").dropna()
    X, y = table.drop(columns="Intensive").to_numpy(float), table["Intensive"].to_numpy(float)
    absolute_errors = []
    for seed in range(50):
        rng = np.random.default_rng(seed)
        outlier = rng.permutation(len(y)) < round(0.05 * len(y))
        contaminated = np.where(outlier, rng.normal(1.1 * y.max(), 1, len(y)), y)
        fitted = [predict(X) for predict in fit_predictors(X, contaminated, outlier, n_basis=10)]
        absolute_errors.append(np.abs(y - [np.full(len(y), np.median(contaminated)), *fitted]))
    print(f"| Days | A constant | Lasso, told them | Plain lasso | {' | '.join(MEASURES)} |")
    print("|---|" + "--:|" * 7)
    for name, summary in ("Mean", np.mean), ("Median", np.median):
        medians = np.median(summary(absolute_errors, axis=2), axis=0)
        cells = " | ".join(f"{median:.1f}" for median in medians)
        print(f"| {name} absolute error | {cells} |")


def print_classic_outliers():
    for name, target in ("hbk", "Y"), ("starsCYG", "log.light"):
        table = pd.read_csv(PUBLIC_DATA / f"robust_{name}.csv")
        X = table.iloc[:, : table.columns.get_loc(target)]
        for measure in MEASURES:
            fit = streamfit.fit_lts_lasso(X, table[target], measure=measure)
            print(f"{name}, {measure}: rows {(np.flatnonzero(fit.outlier) + 1).tolist()}")


if __name__ == "__main__":
    data_sections = (print_birth, print_classic_outliers) if PUBLIC_DATA.is_dir() else ()
    for section in print_ellipsoid, print_functions, *data_sections:
        section()
        print()
