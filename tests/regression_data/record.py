"""Rewrite the format 2 schema, and the fixtures and reference results of the given cases.

Usage: python -m tests.regression_data.record [CASE...]

A CASE is a name in `cases.CASES`, or a pattern such as "ARX*". The default is every case.
"""

import fnmatch
import json
import pickle
import sys

import numpy as np

from streamfit import checkpoint
from tests.regression_data import cases
from tests.regression_data.files import V2_DIRECTORY, load_streams
from tests.regression_data.schema import SCHEMA_PATH, describe_schemas

SAVE_ROW = cases.SAVE_ROWS[-1]
# The results of these rows are stored, which keeps the files small. The counters cover all rows.
REFERENCE_ROWS = np.arange(0, cases.ROW_COUNT, 5)


def create_fixture(case):
    """Return the checkpoint and the pickle at `SAVE_ROW`, the results and the final counters."""
    model, streams = cases.CASES[case][0](), load_streams()
    first_results = cases.process_rows(model, case, streams, 0, SAVE_ROW)
    checkpoint_data, pickle_data = checkpoint.dumps(model), pickle.dumps(model, protocol=5)
    last_results = cases.process_rows(model, case, streams, SAVE_ROW, cases.ROW_COUNT)
    return {
        "checkpoint": np.frombuffer(checkpoint_data, np.uint8),
        "pickle": np.frombuffer(pickle_data, np.uint8),
        "results": np.vstack([first_results, last_results])[REFERENCE_ROWS],
        "counters": cases.get_counters(model),
    }


def record_cases(patterns):
    for pattern in patterns:
        if not fnmatch.filter(cases.CASES, pattern):
            sys.exit(f"no case matches {pattern!r}. The cases are: {', '.join(cases.CASES)}")
    SCHEMA_PATH.write_text(json.dumps(describe_schemas(), indent=1, sort_keys=True) + "\n")
    V2_DIRECTORY.mkdir(exist_ok=True)
    for case in cases.CASES:
        if any(fnmatch.fnmatch(case, pattern) for pattern in patterns):
            np.savez_compressed(V2_DIRECTORY / f"{case}.npz", **create_fixture(case))
            print(f"recorded {case}")


if __name__ == "__main__":
    record_cases(sys.argv[1:] or ["*"])
