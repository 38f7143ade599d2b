import pytest
from hypothesis import settings

from tests.scenarios.data import PUBLIC_DATA

# Compilation makes the first example slow, so there is no deadline.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The directory of the measured data sets. Without it, the test is skipped."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the measured data sets are absent: set STREAMFIT_DATA_DIRECTORY")
    return PUBLIC_DATA
