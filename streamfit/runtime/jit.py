"""Declaration of kernels, and compilation of entry points."""

from collections.abc import Callable
from typing import Any

import numba
from numba import extending
from numba.core.compiler_lock import global_compiler_lock

from streamfit.runtime import code_cache, codegen, machine_code
from streamfit.runtime.numba_internals import METHOD_SIGNATURE

KERNEL_OPTIONS = {
    # These two flags let sums vectorize while NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": codegen.KernelCompiler,
}

# Argument types for `compile_entry`.
BOOLEAN = numba.boolean
INTEGER = numba.int64
FLOAT = numba.float64
VECTOR = numba.float64[::1]
MATRIX = numba.float64[:, ::1]
TABLE = numba.float64[:, :, ::1]
INDICES = numba.int64[::1]
ANY_VECTOR = numba.types.Array(numba.float64, 1, "A", readonly=True, aligned=False)
ANY_MATRIX = numba.types.Array(numba.float64, 2, "A", readonly=True, aligned=False)
WORD_MATRIX = numba.types.Array(numba.uint32, 2, "C", readonly=True)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from compiled code. From Python it runs uncompiled."""
    extending.register_jitable(**KERNEL_OPTIONS)(function)
    return function


def disjoint_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, for a function whose output arrays overlap no other argument.

    Its loops are compiled for short vectors: without a test for overlap, which costs as much as
    the loop, and with one vector register for each iteration.
    """
    vars(function)["has_disjoint_arrays"] = True
    return kernel(function)


def compile_entry(
    function: Callable[..., Any],
    *arguments: Any,
    variant: str = "",
    nogil: bool = True,
    creates_arrays: bool = True,
) -> Callable[..., Any]:
    """Compile a function that Python calls, for one signature, or load its machine code.

    The result bypasses numba's dispatcher and checks no types, so the caller must pass exactly
    `arguments`. For a closure over a layout, `variant` is the layout's name. Without
    `creates_arrays`, array arguments get no reference count, which would cost an allocation each.
    """
    if numba.config.DISABLE_JIT:
        return function
    with global_compiler_lock:
        code = _get_machine_code(
            function, arguments, variant, no_cpython_wrapper=False, nogil=nogil, _nrt=creates_arrays
        )
        return machine_code.load_entry(code, function)


def compile_callback(function: Callable[..., Any], variant: str) -> int:
    """Compile a function of `METHOD_SIGNATURE`, and return its address for `call_method`."""
    with global_compiler_lock:
        code = _get_machine_code(function, METHOD_SIGNATURE, variant, no_cfunc_wrapper=False)
        return machine_code.load_callback(code)


def _get_machine_code(
    function: Callable[..., Any], signature: Any, variant: str, **options: bool
) -> machine_code.MachineCode:
    key = code_cache.compute_key(function, variant, f"{signature} {options}")
    if key and (code := code_cache.read_code(key)):
        return code
    code = codegen.generate_machine_code(function, signature, KERNEL_OPTIONS | options)
    if key and not code.has_process_addresses:
        code_cache.write_code(key, code)
    return code
