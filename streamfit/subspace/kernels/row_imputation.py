"""The entry point that imputes a block of rows as a state's predictions do."""

import functools
from collections.abc import Callable
from typing import Any

from streamfit.numerics.vectors import copy_into
from streamfit.runtime import jit
from streamfit.runtime.layout import Matrix, Vector
from streamfit.runtime.lowering import view_layout


@functools.cache
def compile_row_imputer(type_name: str) -> Callable[..., Any]:
    """Return `impute(memory, rows)` for states of this type. It fills `rows` in place."""

    def impute_rows(memory: Vector, rows: Matrix) -> None:
        state = view_layout(type_name, memory)
        for i in range(len(rows)):
            copy_into(rows[i], state.impute_row(rows[i]), rows.shape[1])

    return jit.compile_entry(impute_rows, jit.VECTOR, jit.MATRIX, variant=type_name)
