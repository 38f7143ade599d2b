import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamfit.numerics.rng import LehmerGenerator
from streamfit.robust.lts import LTSProblem, find_lts_subset, mark_lowest
from streamfit.robust.lts_reweighting import compute_trimmed_variance, fit_bisquare
from tests.scenarios.sparse import simulate_correlated_batch

NO_METRIC = np.empty(0)


@pytest.mark.parametrize("fraction", [0.5, 0.75, 0.95])
def test_trimmed_variance_matches_truncated_normal(fraction):
    bound = stats.norm.ppf((1 + fraction) / 2)
    assert compute_trimmed_variance(fraction) == pytest.approx(stats.truncnorm.var(-bound, bound))


def test_bisquare_residuals_with_outliers_match_statsmodels():
    X, y, batch = simulate_correlated_batch(3)
    y[:4] = batch[-1, :4] = y[:4] + 5
    inliers = (np.arange(len(y)) >= 4) * 1.0
    scaled_residuals = fit_bisquare(
        LTSProblem(batch, np.ones(len(y)), NO_METRIC, 0.0), inliers, 0.3, 50
    )
    design = sm.add_constant(X)
    expected = sm.RLM(y, design, sm.robust.norms.TukeyBiweight()).fit(
        update_scale=False, start_scale=0.3, start_params=sm.OLS(y[4:], design[4:]).fit().params
    )
    np.testing.assert_allclose(scaled_residuals * 0.3, expected.resid, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_lts_subset_of_small_batch_matches_exhaustive_search(seed):
    X, y, batch = simulate_correlated_batch(seed, n=12, p=1)
    y[:3] = batch[-1, :3] = y[:3] + 4

    def compute_rss(rows):
        return np.polyfit(X[list(rows), 0], y[list(rows)], 1, full=True)[1][0]

    problem = LTSProblem(batch, np.ones(len(y)), NO_METRIC, 0.0)
    with np.errstate(over="ignore"):
        subset = find_lts_subset(problem, 8, np.ones(12), 100, LehmerGenerator.create(0))
    expected = min(itertools.combinations(range(12), 8), key=compute_rss)
    assert tuple(np.flatnonzero(subset)) == expected


@given(st.integers(0, 1000), st.integers(1, 40), st.floats(0.01, 1.0))
def test_lowest_weighted_values_match_a_sort(seed, count, fraction):
    rng = np.random.default_rng(seed)
    values, weights = rng.integers(0, 15, count) * 1.0, rng.uniform(0.01, 1.0, count)
    size, subset, order = fraction * weights.sum(), np.empty(count), np.argsort(values)
    used_weights = np.diff(np.minimum(np.cumsum(weights[order]), size), prepend=0.0)
    assert mark_lowest(values, weights, size, subset) == pytest.approx(used_weights @ values[order])
    assert size - 1e-9 <= subset @ weights < size + 1.0
    assert values[subset > 0].max() <= values[subset == 0].min(initial=np.inf)
