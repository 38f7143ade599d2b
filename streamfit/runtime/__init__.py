"""Compilation, state layouts and driver loops. No other package imports numba or llvmlite.

`codegen`, `machine_code`, `numba_internals` and `optimizations` use numba's private interfaces,
which can change in any minor release.
"""

import numba

# The minor release that those modules were tested with. pyproject.toml has the same bound.
SUPPORTED_NUMBA_RELEASE = "0.68"

if ".".join(numba.__version__.split(".")[:2]) != SUPPORTED_NUMBA_RELEASE:
    raise ImportError(
        f"streamfit needs numba {SUPPORTED_NUMBA_RELEASE}, but {numba.__version__} is installed: "
        f"run pip install 'numba=={SUPPORTED_NUMBA_RELEASE}.*', or upgrade streamfit"
    )
