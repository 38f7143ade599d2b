"""A hundred million rows through RobustRLS, with badly scaled and nearly collinear features.

Run as `python -m benchmarks.accuracy.endurance`. Accumulated rounding error would raise the RMSE.
"""

import math

import numpy as np

from streamfit import RobustRLS

BLOCK_ROWS = 1_000_000
BLOCK_COUNT = 100
NOISE_SD = 0.1
FEATURE_SCALES = np.array([1e-6, 1.0, 1e6, 1.0])


def generate_block(rng):
    X_clean = rng.normal(size=(BLOCK_ROWS, 1)) + 1e-3 * rng.normal(
        size=(BLOCK_ROWS, len(FEATURE_SCALES))
    )
    y_true = X_clean @ [1.5, -2.0, 0.5, 1.0] + 1
    y = y_true + rng.normal(0, NOISE_SD, BLOCK_ROWS) + 30 * (rng.random(BLOCK_ROWS) < 0.1)
    return (X_clean + 1000) * FEATURE_SCALES, y, y_true


def main():
    rng, models = np.random.default_rng(0), [RobustRLS(memory=m) for m in ("auto", 1000, math.inf)]
    print(f"| Rows | {' | '.join(f'RMSE / noise, memory={m.memory}' for m in models)} |")
    print("|--:|--:|--:|--:|")
    for block_number in range(1, BLOCK_COUNT + 1):
        X, y, y_true = generate_block(rng)
        errors = [model.process(X, y).prediction - y_true for model in models]
        if block_number in (2, 10, 50, BLOCK_COUNT):
            cells = " | ".join(f"{np.sqrt(np.mean(error**2)) / NOISE_SD:.4f}" for error in errors)
            print(f"| {block_number * BLOCK_ROWS:,} | {cells} |", flush=True)
    print("\nChanges reported:", [model.n_changes for model in models])


if __name__ == "__main__":
    main()
