"""Chooses the vendor compiler's options that suit a kernel, where the launch leaves them open. Runs on lowered IR."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.analysis.units import CUBE, FOR_CUBE, is_in_l1, unit_needed
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.cores import crossings
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER, innermost_loop
from tle_codegen.machine import Feature
from tle_codegen.schedule.persistence import why_not_persistent

#: The default sync solver takes 0.4 s for 12 elements that a loop reads from tiles, and 6 s for 24.
_MAX_SOLVED_ELEMENTS = 12


def choose_defaults(function: ir.Function, context: AscendContext) -> ir.Function:
    if context.chip.has(Feature.A5_COMPILER) or context.replacement:
        return function
    if sum(_reads_an_element(op) for op in function.walk() if innermost_loop(op)) > _MAX_SOLVED_ELEMENTS:
        context.defaults["sync_solver"] = False
    if context.is_scheduled and not any("element_loop" in op.attrs for op in function.walk()):
        context.defaults["sync_solver"] = False  # It overlaps more on the cube, as below, but less around a gather.
    if not _is_plain_cube_loop(function, context):
        return function
    # Only the older sync pass lets a product's first operands enter L0 during the previous product.
    context.defaults["sync_solver"] = False
    may_fold = context.options["multibuffer"] and context.options["schedule"] and function.contains("tt.get_program_id")
    if not may_fold or why_not_persistent(function, [op for op in function.walk() if op.name == "scf.for"]):
        return function
    # With one block for each core, a program's first loads overlap the last product and the store of the one before.
    context.defaults["fold_grid"] = True
    function = ir.Rewriter().run(function)
    for op in function.walk():
        if op.name == "memory.read_box" and not innermost_loop(op):
            op.hints[MULTI_BUFFER] = 1
    return function


def _reads_an_element(op: ir.Operation) -> bool:
    is_scalar = any(not result.shape for result in op.results) and op.name not in ir.ops.CONTROL_FLOW
    return is_scalar and any(operand.shape for operand in op.operands)


def _is_plain_cube_loop(function: ir.Function, context: AscendContext) -> bool:
    """Whether the kernel multiplies in a ``for``, and does nothing but the cube's loads, products and stores."""
    ops = list(function.walk())
    effects = (op for op in ops if not op.regions and ir.ops.has_effects(op))
    scratch = {op.named.local for op in ops if op.name == "memory.read_box" and FOR_CUBE in op.attrs}
    return (
        any(op.name == "tt.dot" and innermost_loop(op) for op in ops)
        and not function.contains("scf.while", "tle.scope", "memory.update_box")
        and not any(is_in_l1(result) for op in ops for result in op.results)
        and all(_is_cube_work(op, scratch) for op in effects)
        and not any(crossings(function, context.faults))
    )


def _is_cube_work(op: ir.Operation, scratch: set[ir.Value]) -> bool:
    if op.declaration.synchronises:
        return False
    is_plumbing = op.name in ("memory.load", "ascend.workspace", "ascend.relu")
    return is_plumbing or unit_needed(op) == CUBE or not scratch.isdisjoint([*op.operands[:1], *op.results])
