"""The command line. Slow imports (numba, river, pyarrow) are lazy, so `--help` avoids them."""

from streamfit.cli.main import main

__all__ = ["main"]
