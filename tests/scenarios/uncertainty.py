"""A contaminated linear stream, and measures of how well a regressor reports its uncertainty."""

import numpy as np
from scipy import stats

from streamfit import LTSLasso, NMCARegressor, RobustRLS

REGRESSOR_CLASSES = RobustRLS, LTSLasso, NMCARegressor
NOISE_SD = 0.1
WARM_UP_ROWS = 200
TRUE_WEIGHTS = np.linspace(1, 2, 5)
Z_95 = stats.norm.ppf(0.975)


def simulate_contaminated_stream(seed, outlier_rate, row_count=4000):
    """Return the inputs, the noise-free target, the target, and the mask of its 8 SD outliers."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, len(TRUE_WEIGHTS)))
    y_true, outlier = X @ TRUE_WEIGHTS + 1, rng.random(row_count) < outlier_rate
    y = y_true + rng.normal(0, NOISE_SD, row_count)
    y += 8 * NOISE_SD * outlier * rng.choice([-1, 1], row_count)
    return X, y_true, y, outlier


def compute_interval_and_flag_scores(model_class, seeds=range(10)):
    """Return inlier coverage, width over the ideal, precision and recall, with 20% outliers."""
    scores = []
    for seed in seeds:
        X, _, y, outlier = simulate_contaminated_stream(seed, 0.2)
        result, outlier = model_class().process(X, y), outlier[WARM_UP_ROWS:]
        flagged, covered = result.outlier[WARM_UP_ROWS:], result.score[WARM_UP_ROWS:] < Z_95
        width = result.spread[WARM_UP_ROWS:].mean() / NOISE_SD
        scores.append(
            [covered[~outlier].mean(), width, outlier[flagged].mean(), flagged[outlier].mean()]
        )
    return np.mean(scores, axis=0)


def compute_weight_coverage(model_class, seeds=range(100)):
    """Return the fraction of true weights within 1.96 standard errors of their estimates."""
    covered = []
    for seed in seeds:
        X, _, y, _ = simulate_contaminated_stream(seed, 0.2, row_count=1000)
        model = model_class()
        model.learn_many(X, y)
        errors = np.array(list(model.weights.values())) - TRUE_WEIGHTS
        covered.append(np.abs(errors) < Z_95 * np.array(list(model.standard_errors.values())))
    return np.mean(covered)
