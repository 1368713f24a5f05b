"""Moves ops across the boundaries of scopes, where they would make one thread wait for the end of another.

Index arithmetic and pipes that a scope assigns to variables go before it, so that other threads can use them at once.
An event that stands between cube and vector scopes joins the thread of the core that it is for.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import unit_needed
from tle_codegen.passes.simplify import simplify

_CHEAP = (
    ir.ops.ELEMENTWISE
    | ir.ops.SHAPING
    | {"arith.constant", "tt.make_range", "tt.get_program_id", "tt.get_num_programs", "tle.subview"}
    | {"tle.make_descriptor", "tle.local_ptr", "tle.remote_ptr"}
)


def settle_scope_boundaries(function: ir.Function) -> ir.Function:
    return simplify(_Mover().run(_join_namesakes(function))) if function.contains("tle.scope") else function


def _join_namesakes(function: ir.Function) -> ir.Function:
    """A role that is named after a core belongs to that core's thread, if the kernel has one such thread."""
    function = ir.Rewriter().run(function)
    scopes = [op for op in function.walk() if op.name == "tle.scope"]
    cores = {op.attrs.get("core_mode") for op in scopes} - {None, "vector" * function.contains("tle.sub_vec_id")}
    for scope in scopes:
        if scope.attrs.get("role") in cores:
            scope.attrs["core_mode"] = scope.attrs.pop("role")
    return function


def _needed_outside(scope: ir.Operation) -> set[ir.Operation]:
    """The ops that compute results of the scope from nothing that the scope reads or waits for."""
    (body,) = scope.regions
    pipes = filter(None, (value.defined_by("tle.pipe") for value in body.terminator.operands))
    storage = {op for pipe in pipes for op in (pipe, *(ir.root_of(field).op for field in pipe.operands))}
    inputs: dict[ir.Operation, list[ir.Operation]] = {}
    for op in body.ops:
        inner = [operand.op for operand in op.operands if operand.op and operand.op.parent is body]
        is_declaration = op in storage and op.name in ("tle.alloc", "tle.pipe")
        is_movable = is_declaration or (op.name in _CHEAP and ir.ops.is_pure(op))
        if is_movable and all(source in inputs for source in inner):
            inputs[op] = inner
    return ir.flow.reachable([value.op for value in body.terminator.operands if value.op in inputs], inputs)


def _stands_between_cores(event: ir.Operation) -> bool:
    if not event.parent or ir.Thread.around(event):
        return False
    position = event.parent.ops.index(event)
    sides = event.parent.ops[:position], event.parent.ops[position:]
    return all(any("core_mode" in inner.attrs for op in side for inner in op.walk()) for side in sides)


class _Mover(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ir.ops.SYNC_OPS and (unit := unit_needed(op)) and _stands_between_cores(op):
            body = self.region([], lambda: self.clone(op).results)
            return self.op("tle.scope", [], [], [body], core_mode=unit).results
        if op.name != "tle.scope":
            return super().rewrite(op)
        moved = _needed_outside(op)
        self.rewrite_ops(inner for inner in op.regions[0].ops if inner in moved)
        with self.inside(ir.Block()) as body:
            self.rewrite_ops(inner for inner in op.regions[0].ops if inner not in moved)
        self.location = op.location
        scope = self.op(op.name, [], [result.type for result in op.results], [body], **op.attrs)
        scope.hints = dict(op.hints)
        ir.inherit(op.results, scope.results)
        return scope.results
