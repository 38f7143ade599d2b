import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamfit.numerics.order_statistics import compute_median_and_sd, select_rank, sort_together

TIED_VALUES = st.lists(st.integers(-5, 5), min_size=1, max_size=40)


@given(TIED_VALUES, st.data())
def test_select_rank_with_ties_matches_sorted(values, data):
    rank = data.draw(st.integers(0, len(values) - 1))
    assert select_rank(np.array(values, float), rank) == sorted(values)[rank]


@given(TIED_VALUES)
def test_sort_together_sorts_keys_and_permutes_payload(values):
    keys = np.array(values, float)
    payload = -keys
    sort_together(keys, payload)
    assert keys.tolist() == sorted(values) == (-payload).tolist()


@given(st.integers(0, 2**32 - 1))
def test_median_and_sd_of_cauchy_sample_match_scipy(seed):
    values = np.random.default_rng(seed).standard_cauchy(31)
    expected = np.median(values), stats.median_abs_deviation(values, scale="normal")
    assert compute_median_and_sd(values) == pytest.approx(expected, rel=1e-5)
