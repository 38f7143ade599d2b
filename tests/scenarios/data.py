"""The location of the measured data sets, for tests and benchmarks."""

import os
from pathlib import Path

_DEFAULT_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
PUBLIC_DATA = Path(os.environ.get("STREAMFIT_DATA_DIRECTORY", _DEFAULT_DIRECTORY))
