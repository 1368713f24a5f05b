"""Holds a function to the declarations of its ops. A failure is a fault of the compiler, not of the kernel."""

from __future__ import annotations

from tle_codegen.errors import InternalError
from tle_codegen.ir import ops
from tle_codegen.ir.core import Block, Function, Operation, Value
from tle_codegen.ir.declarations import DECLARATIONS, Level
from tle_codegen.ir.flow import region_edges


def verify(function: Function, level: Level | None = None) -> Function:
    """Raises an :class:`InternalError` at the first op that is malformed, or that does not belong to the level."""
    _verify_block(function.body, set(), level)
    return function


def _verify_block(block: Block, visible: set[Value], level: Level | None) -> None:
    visible.update(block.args)
    for op in block.ops:
        if not visible.issuperset(op.operands):
            raise _invalid(op, "uses a value that is not defined here")
        for region in op.regions:
            if not region.ops:
                raise _invalid(op, "has an empty region")
            _verify_block(region, visible, level)
        if complaint := _fault_of(op, op is block.ops[-1]) or (level is not None and _misplacement_of(op, level)):
            raise _invalid(op, complaint)
        visible.update(op.results)
    visible.difference_update(block.args, *(op.results for op in block.ops))


def _fault_of(op: Operation, is_last: bool) -> str | None:
    declared = DECLARATIONS.get(op.name)
    if declared is None:
        return "is not declared"
    if declared.terminator != is_last:
        return "must end its block" if declared.terminator else "cannot end a block"
    for attr in op.attrs:
        if attr not in declared.attrs and attr not in declared.signals:
            return f"has the undeclared attribute {attr!r}"
    for attr, is_required in declared.attrs.items():
        if is_required and attr not in op.attrs:
            return f"lacks the attribute {attr!r}"
    is_plain = len(op.operands) == declared.required_operands and not declared.counts
    if not (is_plain or declared.name_operands(op)):
        return f"takes the operands ({', '.join(declared.operands)})"
    if declared.results not in (None, len(op.results)) or declared.regions not in (None, len(op.regions)):
        return "has the wrong number of results or regions"
    for complaint, holds in declared.rules:
        if not holds(op):
            return complaint
    if op.regions and any(source.type != destination.type for source, destination in region_edges(op)):
        return "hands a value on under another type"
    return None


def _misplacement_of(op: Operation, level: Level) -> str | None:
    is_masked_write = op.name == "tle.write" and op.named.mask
    if level < (Level.SCHEDULED if is_masked_write else op.declaration.level):
        return f"cannot appear as early as the level {level.name}"
    if level >= Level.RESOLVED and any(ops.is_buffer(source) for source, _ in region_edges(op)):
        return f"chooses a buffer at run time, which the level {level.name} rules out"
    return None


def _invalid(op: Operation, complaint: str) -> InternalError:
    operands, results = (", ".join(str(value.type) for value in values) for values in (op.operands, op.results))
    return InternalError(f"invalid IR: {op.name} ({operands}) -> ({results}) {complaint}", op.location)
