"""Access to the stored fixtures."""

import functools
import json
import zipfile
from pathlib import Path

import numpy as np

FIXTURE_DIRECTORY = Path(__file__).parent
# Written by release 0.1.0. These files never change.
V1_DIRECTORY = FIXTURE_DIRECTORY / "checkpoints" / "v1"
# Written by `python -m tests.regression_data.record`.
V2_DIRECTORY = FIXTURE_DIRECTORY / "checkpoints" / "v2"


@functools.cache
def load_streams():
    return dict(np.load(FIXTURE_DIRECTORY / "streams.npz"))


@functools.cache
def load_v1_results():
    """Return "CASE/results" and "CASE/counters/ROW" as release 0.1.0 computed them."""
    return dict(np.load(V1_DIRECTORY / "results.npz"))


@functools.cache
def load_v1_fits():
    """Return `cases.get_fit` by "CASE/ROW", as release 0.1.0 computed it."""
    return json.loads((V1_DIRECTORY / "fits.json").read_bytes())


def list_v1_cases():
    return list(dict.fromkeys(key.partition("/")[0] for key in load_v1_fits()))


def read_v1_member(archive_name, member_name):
    with zipfile.ZipFile(V1_DIRECTORY / archive_name) as archive:
        return archive.read(member_name)


def load_v2_fixture(case):
    """Return the arrays of `record.create_fixture`."""
    return dict(np.load(V2_DIRECTORY / f"{case}.npz"))
