"""The functions of the interpreter's stable C API that compiled code calls."""

import ctypes
from typing import Any

import numba
from numba import types

# An argument that numba passes on unconverted.
OBJECT = types.Object(object)
# A pointer, such as a borrowed reference that the C API returns.
_ADDRESS = types.uintp
_C_TYPES: frozendict[Any, Any] = frozendict(
    {
        OBJECT: ctypes.py_object,
        _ADDRESS: ctypes.c_size_t,
        types.intp: ctypes.c_ssize_t,
        types.intc: ctypes.c_int,
        types.float64: ctypes.c_double,
        types.void: None,
    }
)


def _declare_function(name: str, *signature: Any) -> Any:
    """Declare a function of Python's C API, by the types of its result and its arguments."""
    if numba.config.DISABLE_JIT:
        return ctypes.PYFUNCTYPE(*map(_C_TYPES.__getitem__, signature))((name, ctypes.pythonapi))
    return types.ExternalFunction(name, signature[0](*signature[1:]))


get_tuple_size = _declare_function("PyTuple_Size", types.intp, OBJECT)
get_tuple_item = _declare_function("PyTuple_GetItem", _ADDRESS, OBJECT, types.intp)
get_list_size = _declare_function("PyList_Size", types.intp, OBJECT)
get_dict_size = _declare_function("PyDict_Size", types.intp, OBJECT)
get_dict_item = _declare_function("PyDict_GetItemWithError", _ADDRESS, OBJECT, _ADDRESS)
get_type = _declare_function("Py_TYPE", _ADDRESS, _ADDRESS)
is_instance = _declare_function("PyObject_IsInstance", types.intc, _ADDRESS, OBJECT)
convert_to_float = _declare_function("PyFloat_AsDouble", types.float64, _ADDRESS)
get_pending_error = _declare_function("PyErr_Occurred", _ADDRESS)
clear_error = _declare_function("PyErr_Clear", types.void)
# These two do not need the GIL.
allocate_bytes = _declare_function("PyMem_RawMalloc", types.intp, types.intp)
free_bytes = _declare_function("PyMem_RawFree", types.void, types.intp)
