"""Scopes, pipes and events: from scopes to threads, and from threads to sequential code."""

from tle_codegen import ir
from tle_codegen.analysis.units import unit_needed
from tle_codegen.errors import CompileError
from tle_codegen.passes.buffers import resolve_buffers
from tle_codegen.passes.simplify import simplify
from tle_codegen.passes.threads.grouping import group_scopes
from tle_codegen.passes.threads.scheduler import schedule
from tle_codegen.passes.threads.variables import variables_to_values
from tle_codegen.passes.threads.vector_units import split_vector_units
from tle_codegen.target import AliasAssumptions


def form_threads(function: ir.Function, aliasing: AliasAssumptions) -> ir.Function:
    """Replaces scopes by ``tle.concurrent``, and the events between cores by plain ones."""
    if not function.contains("tle.scope", "tle.sub_vec_id", *ir.ops.SYNC_OPS):
        return function
    function = _share_sizes(function)
    check_scopes(function)
    return simplify(group_scopes(simplify(split_vector_units(function)), aliasing))


def interleave_threads(function: ir.Function) -> ir.Function:
    """Serialises threads: each runs until it has to wait. A wait that can never finish fails an assertion."""
    if not function.contains("tle.concurrent", "tle.pipe", *ir.ops.SYNC_OPS):
        return function
    return simplify(variables_to_values(schedule(resolve_buffers(function))))


def _share_sizes(function: ir.Function) -> ir.Function:
    """The warps and registers that one scope of a role asks for hold for all of its scopes."""
    function = ir.Rewriter().run(function)
    scopes = [op for op in function.walk() if op.name == "tle.scope" and "core_mode" not in op.attrs]
    asked: dict[str, dict[str, int]] = {scope.attrs["role"]: {} for scope in scopes}
    for scope in scopes:
        for name, value in scope.attrs.items():
            if asked[scope.attrs["role"]].setdefault(name, value) != value:
                raise CompileError("another scope of this role asks for other warps or registers", scope.location)
    for scope in scopes:
        scope.attrs |= asked[scope.attrs["role"]]
    return function


def check_scopes(function: ir.Function) -> None:
    for op in function.walk():
        _check(op)


def _check(op: ir.Operation) -> None:
    around = ir.Thread.around(op) if op.name == "tle.scope" or op.name in ir.ops.SYNC_OPS else None
    if around and op.name == "tle.scope" and (own := ir.Thread.of(op)) != around:
        raise CompileError(f"a {own.name!r} scope cannot stand inside a {around.name!r} scope", op.location)
    if around and around.unit and (unit := unit_needed(op)) not in (None, around.unit):
        raise CompileError(f"this is for the {unit} core to do, but it stands in a {around.unit} scope", op.location)
    if op.name in ir.ops.PIPE_OPS and not op.operands[0].defined_by("tle.pipe"):
        raise CompileError("a pipe cannot be chosen at run time", op.location)
