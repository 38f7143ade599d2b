"""Coverage of intervals and standard errors, accuracy of outlier flags, and detection delays.

Run as `python -m benchmarks.accuracy.uncertainty`.
"""

import numpy as np

from tests.scenarios.uncertainty import (
    REGRESSOR_CLASSES,
    compute_interval_and_flag_scores,
    compute_weight_coverage,
    simulate_contaminated_stream,
)

CHANGES = {
    "New weights": lambda y_true, noise: -y_true + noise,
    "New level": lambda y_true, noise: y_true + 50 + noise,
    "Noise × 10": lambda y_true, noise: y_true + 10 * noise,
    "Noise / 10": lambda y_true, noise: y_true + noise / 10,
}


def compute_detection_delays(model_class, change, seeds=range(50)):
    """Return the number of rows from a change to its detection, with 10% outliers."""
    delays = []
    for seed in seeds:
        X, y_true, y, outlier = simulate_contaminated_stream(seed, 0.1, row_count=3000)
        start = 2000 + seed
        y[start:] = (change(y_true, (y - y_true) * ~outlier) + 30 * outlier)[start:]
        delays.append(np.append(model_class().process(X, y).drift[start:], True).argmax() + 1)
    return np.array(delays)


def main():
    print("| Learner | Coverage | Width / ideal | Precision | Recall | Weights covered |")
    print("|---|" + "--:|" * 5)
    for model_class in REGRESSOR_CLASSES:
        scores = (
            *compute_interval_and_flag_scores(model_class),
            compute_weight_coverage(model_class),
        )
        print(f"| `{model_class.__name__}` | {' | '.join(f'{score:.3f}' for score in scores)} |")
    print(f"\n| Rows to report, median (worst) | {' | '.join(CHANGES)} |\n|---|" + "--:|" * 4)
    for model_class in REGRESSOR_CLASSES:
        delays = [compute_detection_delays(model_class, change) for change in CHANGES.values()]
        cells = " | ".join(f"{np.median(rows):.0f} ({rows.max()})" for rows in delays)
        print(f"| `{model_class.__name__}` | {cells} |")


if __name__ == "__main__":
    main()
