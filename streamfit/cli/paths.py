"""Validation of a run's output paths, before any file is opened."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamfit.cli.errors import InputError, format_option
from streamfit.cli.options import IOOptions

_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1


def check_paths(options: IOOptions, other_inputs: Sequence[Path]) -> None:
    """Reject an output that is not writable, or that is an input or another output."""
    outputs: dict[str, Any] = {
        format_option(name): path
        for name in ("output", "state", "plot")
        if (path := getattr(options, name)) is not None and str(path) != "-"
    }
    for option, path in outputs.items():
        if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
            raise InputError(f"{option} {path} cannot be written: check its directory")
    if "--output" not in outputs:
        outputs["standard output"] = _STDOUT_DESCRIPTOR
    main_input = _STDIN_DESCRIPTOR if str(options.file) == "-" else options.file
    for input_path in main_input, *other_inputs:
        for option, output_path in outputs.items():
            if _is_same_file(input_path, output_path):
                raise InputError(f"{option} is the input file, which is never overwritten")
    for first, second in itertools.combinations(outputs, 2):
        if _is_same_file(outputs[first], outputs[second]):
            raise InputError(f"{first} and {second} are the same file")


def _is_same_file(first: Any, second: Any) -> bool:
    """Compare paths or descriptors. Only regular files match: a terminal is read and written."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.isfile(first) and os.path.samefile(first, second)
    return (
        isinstance(first, Path) and isinstance(second, Path) and first.resolve() == second.resolve()
    )
