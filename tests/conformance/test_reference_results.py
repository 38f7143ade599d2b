"""Each model reproduces its recorded results on a stream with spikes, bursts and changes.

After an intended change, follow "Changing a state" in docs/checkpoints.md.
"""

import pickle

import numpy as np
import pytest

from streamfit import checkpoint
from tests.regression_data import cases, files
from tests.regression_data.changes import has_algorithm_changed
from tests.regression_data.record import REFERENCE_ROWS, SAVE_ROW

UNCHANGED_CASES = [case for case in files.list_v1_cases() if not has_algorithm_changed(case)]


def assert_continuation_matches(model, case, start):
    fixture = files.load_v2_fixture(case)
    results = cases.process_rows(model, case, files.load_streams(), start, cases.ROW_COUNT)
    is_compared = start <= REFERENCE_ROWS
    actual = results[REFERENCE_ROWS[is_compared] - start]
    cases.assert_results_match(actual, fixture["results"][is_compared])
    np.testing.assert_array_equal(cases.get_counters(model), fixture["counters"])


@pytest.mark.parametrize("case", cases.CASES)
def test_results_match_the_reference(case):
    assert_continuation_matches(cases.CASES[case][0](), case, 0)


@pytest.mark.parametrize("case", cases.CASES)
@pytest.mark.parametrize("kind", ["checkpoint", "pickle"])
def test_stored_v2_model_continues_with_the_reference_results(kind, case):
    load = checkpoint.loads if kind == "checkpoint" else pickle.loads
    assert_continuation_matches(load(files.load_v2_fixture(case)[kind].tobytes()), case, SAVE_ROW)


@pytest.mark.parametrize("case", UNCHANGED_CASES)
def test_reference_of_an_unchanged_algorithm_equals_the_v1_reference(case):
    fixture, expected = files.load_v2_fixture(case), files.load_v1_results()
    cases.assert_results_match(fixture["results"], expected[f"{case}/results"][REFERENCE_ROWS])
    expected_counters = expected[f"{case}/counters/{cases.ROW_COUNT}"]
    np.testing.assert_array_equal(fixture["counters"], expected_counters)


def test_every_v2_fixture_belongs_to_a_case():
    assert {path.stem for path in files.V2_DIRECTORY.iterdir()} == set(cases.CASES)
