"""Construction of layouts whose vectors have one common length."""

from typing import Any

import numpy as np

from streamfit.runtime.fields import Kind
from streamfit.runtime.layout import Layout


def create_with_zero_vectors[State: Layout](cls: type[State], length: int, **values: Any) -> State:
    """Return `cls(**values)`, with `length` zeros for each vector field that `values` omits."""
    names = (name for name, field in cls.fields.items() if field.kind is Kind.VECTOR)
    return cls(**dict.fromkeys(names, np.zeros(length)) | values)
