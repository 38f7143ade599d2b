"""The object files of an entry point, and their loading into the process.

numba's own cache first registers everything that the compiler supports, which imports
`scipy.linalg` and every numba extension. Loading needs only the addresses of numba's C helpers.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba import _dynfunc, config
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python


class MachineCode(NamedTuple):
    object_files: list[bytes]
    # The wrapper that C or Python calls.
    wrapper_symbol: str
    # The global through which a wrapper for Python reaches `constants`.
    environment_symbol: str
    # The Python objects that the wrapper needs to convert its result, such as an array's dtype.
    constants: list[Any]
    # Whether the code has an address that is valid only in the process that compiled it.
    has_process_addresses: bool


# Machine code is freed with the engine that loaded it.
_engines: list[Any] = []


@functools.cache
def _register_helper_symbols() -> None:
    # Creating the target context initializes LLVM, and registers all helpers but the allocator's.
    cpu_target.target_context.codegen()
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def _create_engine(code: MachineCode) -> Any:
    """Link `code` in an engine of its own: two processes can give two functions the same symbol."""
    _register_helper_symbols()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), machine, use_lmm=config.USE_LLVMLITE_MEMORY_MANAGER
    )
    for content in code.object_files:
        engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    # The engine reads the object files in place, so they must live as long as it does.
    _engines.append((engine, code))
    return engine


def load_callback(code: MachineCode) -> int:
    """Return the address of a C callback."""
    return int(_create_engine(code).get_function_address(code.wrapper_symbol))


def load_entry(code: MachineCode, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a built-in function that runs `code`, under the name of `function`."""
    engine = _create_engine(code)
    environment = _dynfunc.Environment(function.__globals__)
    environment.consts[:] = code.constants
    pointer_address = engine.get_global_value_address(code.environment_symbol)
    ctypes.c_void_p.from_address(pointer_address).value = id(environment)
    address = engine.get_function_address(code.wrapper_symbol)
    entry: Callable[..., Any] = _dynfunc.make_function(
        sys.modules[__name__], function.__name__, "", address, environment, ()
    )
    return entry
