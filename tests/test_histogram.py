import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfit.histogram import BINS_PER_OCTAVE, BinCounts, compute_lower_edge, compute_median

ERRORS = st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=1, max_size=50)


def list_bins(errors):
    counts = BinCounts()
    counts.add_errors(np.array(errors))
    return counts.list_bins()


@given(ERRORS)
def test_array_and_scalar_binning_give_same_bins(errors):
    expected = collections.Counter(compute_lower_edge(abs(error)) for error in errors)
    assert list_bins(errors) == sorted(expected.items())


@given(ERRORS)
def test_median_is_within_one_bin_width_of_numpy(errors):
    expected = pytest.approx(np.median(np.abs(errors)), rel=1 / BINS_PER_OCTAVE, abs=0)
    assert compute_median(list_bins(errors)) == expected
