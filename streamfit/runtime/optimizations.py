"""Two changes to the LLVM IR that numba emits, for kernels that work on short vectors."""

import collections
from typing import Any

from llvmlite import ir
from numba.core import compiler_machinery, lowering, typed_passes
from numba.core.ir import Arg, Assign


class _BorrowingLower(lowering.Lower):  # type: ignore[misc]
    """Counts no references to an argument that is never reassigned: the caller holds one.

    numba otherwise calls its runtime twice for each array argument of each call.
    """

    def pre_lower(self) -> None:
        super().pre_lower()
        assignments = [item for block in self.blocks.values() for item in block.find_insts(Assign)]
        counts = collections.Counter(item.target.name for item in assignments)
        self._borrowed_names = {
            item.target.name
            for item in assignments
            if isinstance(item.value, Arg) and counts[item.target.name] == 1
        }

    def lower_assign(self, value_type: Any, assignment: Any) -> Any:
        value = super().lower_assign(value_type, assignment)
        if assignment.target.name in self._borrowed_names:
            # LLVM removes this together with the increment before it.
            self.decref(value_type, value)
        return value

    def delvar(self, name: str) -> None:
        if name not in self._borrowed_names:
            super().delvar(name)

    def lower_normal_function(self, descriptor: Any) -> None:
        super().lower_normal_function(descriptor)
        _add_loop_hints(self.function, descriptor.noalias)


def _add_loop_hints(function: Any, is_disjoint: bool) -> None:
    """Mark each back edge, so that LLVM does not unroll a loop of unknown length.

    A short loop would spend more time in selecting among the copies than in arithmetic. In a
    `disjoint_kernel`, an iteration also takes only one vector register, so that at most three
    entries remain for the scalar loop.
    """
    module = function.module
    # The first operand of a loop's metadata is that metadata itself.
    loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
    hints: list[list[Any]] = [["llvm.loop.unroll.runtime.disable"]]
    if is_disjoint:
        hints.append(["llvm.loop.interleave.count", ir.IntType(32)(1)])
    loop_id.operands = loop_id, *map(module.add_metadata, hints)
    visited_ids = set()
    for block in function.blocks:
        visited_ids.add(id(block))
        if any(id(target) in visited_ids for target in block.terminator.operands):
            block.terminator.set_metadata("llvm.loop", loop_id)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "streamfit_lowering"
    lowering_class = _BorrowingLower


def replace_lowering_pass(pipeline: Any) -> None:
    """Make one of numba's pass managers apply both changes."""
    pipeline.passes = [
        (_KernelLowering if pass_class is typed_passes.NativeLowering else pass_class, description)
        for pass_class, description in pipeline.passes
    ]
    pipeline.finalize()
