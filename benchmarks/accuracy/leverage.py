"""Seeds that fail under clustered bad leverage points, and on rare indicator columns.

Run as `python -m benchmarks.accuracy.leverage`.
"""

import streamfit
from tests.scenarios import degenerate_columns
from tests.scenarios.leverage import simulate_clustered_rows

SEED_COUNT = 60
FEATURE_COUNTS = (3, 10, 20, 40)
OUTLIER_RATES = (0.2, 0.35)
BATCH_ROW_COUNT = 300
STREAM_ROW_COUNT = 4000
REGRESSORS = (
    streamfit.RobustRLS,
    streamfit.RobustNLMS,
    streamfit.NMCARegressor,
    streamfit.LTSLasso,
)


def count_cluster_failures(cls, feature_count, outlier_rate):
    """Count the seeds that do not end with the clean fit. A `cls` of None is the batch fit."""
    row_count, failure_count = STREAM_ROW_COUNT if cls else BATCH_ROW_COUNT, 0
    for seed in range(SEED_COUNT):
        rows = simulate_clustered_rows(seed, row_count, feature_count, outlier_rate)
        if cls:
            model = cls()
            model.learn_many(rows.X, rows.y)
        else:
            model = streamfit.fit_lts_lasso(rows.X, rows.y)
        failure_count += not rows.is_clean_fit(model.weights.values())
    return failure_count


def count_indicator_failures(cls, simulate_rows):
    """Count the seeds whose final error exceeds the noise."""
    return sum(
        rows.compute_final_rmse(cls().process(rows.X, rows.y).prediction)
        > degenerate_columns.NOISE_SD
        for rows in map(simulate_rows, range(SEED_COUNT))
    )


def main():
    print(f"| Failures in {SEED_COUNT} seeds ", end="")
    print(*(f"| `{cls.__name__}`" for cls in REGRESSORS), "| `fit_lts_lasso` |")
    print("|---|" + "--:|" * (len(REGRESSORS) + 1))
    for rate in OUTLIER_RATES:
        for feature_count in FEATURE_COUNTS:
            counts = (
                count_cluster_failures(cls, feature_count, rate) for cls in (*REGRESSORS, None)
            )
            print(f"| {rate:.0%} cluster, {feature_count} features", *counts, sep=" | ", end=" |\n")
    for name, simulate_rows in {
        "One-hot, two levels at 1%": degenerate_columns.simulate_one_hot_rows,
        "A 1% flag": degenerate_columns.simulate_rare_flag_rows,
    }.items():
        counts = (count_indicator_failures(cls, simulate_rows) for cls in REGRESSORS)
        print(f"| {name}", *counts, "", sep=" | ", end=" |\n")


if __name__ == "__main__":
    main()
