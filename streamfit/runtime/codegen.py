"""The compiler pipeline, from a Python function to object files.

numba optimizes each function, and generates its machine code, together with all of its callees, so
a kernel six calls deep is compiled seven times. Here a kernel stays as LLVM IR, and is compiled as
part of a unit. A unit is an entry point or a kernel that is too large to inline, with the smaller
kernels below it. A process compiles each unit once, so the models that nest one learner share its
machine code.
"""

import dis
import functools
from collections.abc import Callable, Mapping
from types import CodeType, SimpleNamespace
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from streamfit.runtime.machine_code import MachineCode
lazy from streamfit.runtime.optimizations import replace_lowering_pass

# About ten lines of source. Tuned on benchmarks/speed/regression.py, against the compile time.
_MAX_INLINED_INSTRUCTIONS = 100
# In LLVM instructions, with the callees. Higher values share less code between models, and lower
# ones add calls to each step. Tuned on the compile time and the speed of three regressors.
_MIN_UNIT_INSTRUCTIONS = 1000


def _should_inline(code: CodeType) -> bool:
    """A call passes seven words for each array, but each copy of a loop is slow to compile."""
    instruction_count = sum(1 for _ in dis.get_instructions(code))
    return instruction_count <= _MAX_INLINED_INSTRUCTIONS and "range" not in code.co_names


def _get_defined_functions(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM IR of one function, with references to the libraries of its callees."""

    is_inlined = False
    instruction_count = 0

    def add_ir_module(self, module: Any) -> None:
        # numba's own `forceinline` would compile each callee again, under that flag.
        for function in _get_defined_functions(module) if self.is_inlined else []:
            function.attributes.add("alwaysinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in _get_defined_functions(module):
            manager, builder = self._codegen._function_pass_manager()
            manager.run(function, builder)
            self.instruction_count += sum(1 for b in function.blocks for _ in b.instructions)

    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        # Without machine code there is no global in which to store the function's environment.
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _get_module_for_linking(self) -> Any:
        """Return the kernel with all its callees, for a caller in numba's own pipeline."""
        module = _link_libraries(self.collect_kernels(include_units=True))._final_module
        for function in _get_defined_functions(module):
            if function.linkage == llvm.Linkage.external:
                function.linkage = llvm.Linkage.linkonce_odr
        return module

    def collect_kernels(self, *, include_units: bool) -> list[_KernelLibrary]:
        """Return this library, followed by those of the kernels that it calls at any depth."""
        libraries = [self]
        for library in libraries:
            for callee in library._linking_libraries:
                is_new = isinstance(callee, _KernelLibrary) and callee not in libraries
                if is_new and (include_units or not callee.is_unit):
                    libraries.append(callee)
        return libraries

    @functools.cached_property
    def is_unit(self) -> bool:
        count = sum(
            kernel.instruction_count for kernel in self.collect_kernels(include_units=False)
        )
        return not self.is_inlined and count >= _MIN_UNIT_INSTRUCTIONS

    @functools.cached_property
    def object_file(self) -> bytes:
        """The machine code of this kernel as a unit. Calls to other units are left unresolved."""
        exported_names = {
            function.name
            for function in _get_defined_functions(self._final_module)
            if function.linkage == llvm.Linkage.external
        }
        unit = _link_libraries(self.collect_kernels(include_units=False))
        # LLVM can drop the unused arguments of an internal function, and the function once inlined.
        for function in _get_defined_functions(unit._final_module):
            if function.name not in exported_names:
                function.linkage = llvm.Linkage.internal
        unit._optimize_final_module()
        unit._final_module.verify()
        return bytes(self._codegen._tm.emit_object(unit._final_module))


def _link_libraries(kernels: list[_KernelLibrary]) -> Any:
    """Return a library with the IR of `kernels`, and of numba's own functions that they call."""
    linked = kernels[0]._codegen.create_library(kernels[0].name)
    for kernel in kernels:
        linked._final_module.link_in(kernel._final_module, preserve=True)
    # These come last, because LLVM links only those of their functions that are already declared.
    for callee in _list_numba_callees(kernels):
        linked._final_module.link_in(callee._get_module_for_linking(), preserve=True)
    return linked


def _list_numba_callees(kernels: list[_KernelLibrary]) -> list[Any]:
    callees = dict.fromkeys(callee for kernel in kernels for callee in kernel._linking_libraries)
    return [callee for callee in callees if not isinstance(callee, _KernelLibrary)]


class KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _KernelLibrary(codegen, function.__qualname__)
        self.state.library.is_inlined = _should_inline(function.__code__)
        self.state.flags.noalias = hasattr(function, "has_disjoint_arrays")
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        replace_lowering_pass(pipeline)
        return [pipeline]


def generate_machine_code(
    function: Callable[..., Any], signature: Any, options: Mapping[str, Any]
) -> MachineCode:
    """Compile `function`, with numba `options` that select `KernelCompiler` and one wrapper."""
    (result,) = numba.njit([signature], **options)(function).overloads.values()
    root, descriptor = result.library, result.fndesc
    kernels = root.collect_kernels(include_units=True)
    is_callback = options["no_cpython_wrapper"]
    return MachineCode(
        [kernel.object_file for kernel in kernels if kernel is root or kernel.is_unit],
        descriptor.llvm_cfunc_wrapper_name if is_callback else descriptor.llvm_cpython_wrapper_name,
        descriptor.env_name,
        list(result.environment.consts),
        any(library.has_dynamic_globals for library in kernels + _list_numba_callees(kernels)),
    )
