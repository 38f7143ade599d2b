"""Reading a dict of numbers from compiled code.

Selecting and checking the values in Python would cost several times a learner's step. So the
sample driver holds the GIL, and reads them through the interpreter's stable C API.
"""

from typing import Any

import numpy as np

from streamfit.runtime.jit import kernel
from streamfit.runtime.layout import Vector
from streamfit.runtime.python_api import (
    clear_error,
    convert_to_float,
    get_dict_item,
    get_dict_size,
    get_pending_error,
    get_tuple_item,
    get_type,
    is_instance,
)
from streamfit.runtime.state import ABSENT

# Complex numbers, strings and durations also convert to float, but would lose their meaning.
# The first type is tested fastest.
PLAIN_NUMBER_TYPES = (float, int, np.float32, np.int64, np.int32, np.int16)


@kernel
def read_sample(sample: Any, names: Any, number_types: Any, row: Vector) -> bool:
    """Fill `row` with the dict's values for the tuple `names`. An absent key gives `ABSENT`.

    Return whether the dict has no other keys, and only instances of `number_types`.
    """
    found_count, float_type = 0, get_tuple_item(number_types, 0)
    for j in range(len(row)):
        value, row[j] = get_dict_item(sample, get_tuple_item(names, j)), ABSENT
        is_valid = True
        if value:
            found_count += 1
            is_valid = get_type(value) == float_type or is_instance(value, number_types) == 1
            row[j] = convert_to_float(value) + 0.0 if is_valid else ABSENT
        if not is_valid or ((not value or row[j] == -1.0) and get_pending_error()):
            clear_error()
            return False
    return bool(found_count == get_dict_size(sample))
