"""Fuses roles that do not each suit one kind of core into plain code, whose ops then go to the cores that they need."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.dots import CubeAccesses
from tle_codegen.ascend.lowering.l1_buffers import holds_operands
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER
from tle_codegen.errors import Note
from tle_codegen.passes.threads.fusion import Unsuited, fuse_into_one_thread, steady_loads
from tle_codegen.passes.threads.pipes import misused_pipes
from tle_codegen.passes.threads.scheduler import may_poll


def has_only_roles(kernel: ir.Function) -> bool:
    """Whether a kernel multiplies, and leaves the cores of all its scopes to the compiler."""
    scopes = [op for op in kernel.walk() if op.name == "tle.scope"]
    directs = kernel.contains("tle.concurrent", "tle.sub_vec_id", *ir.ops.SYNC_OPS - ir.ops.PIPE_OPS)
    return kernel.contains("tt.dot") and bool(scopes) and not (directs or any(ir.Thread.of(op).unit for op in scopes))


def check_loaders(function: ir.Function, context: AscendContext) -> None:
    """Raises :class:`Unsuited` if a role that would get a vector core makes the cube's copies, and can be fused."""
    for copy in _loads_of_operands(function, context) if has_only_roles(context.kernel) else ():
        if (role := ir.ops.role_of(copy)) and all(op.name != "tt.dot" for op in role.walk()):
            try:
                _fused(function, context)
            except Unsuited:
                return  # A vector core can make the copies too, which is better than serialising the roles.
            raise Unsuited(Note("the cube makes this copy of a role that does not multiply", copy.location))


def fuse_roles(function: ir.Function, context: AscendContext) -> ir.Function:
    """Each slot of a pipe in L1 becomes a copy of the multi-buffered operand. Raises :class:`Unsuited`."""
    function = ir.Rewriter().run(function)
    pipes = (op for op in function.walk() if op.name == "tle.pipe")
    slots = {ir.root_of(ring): pipe.attrs["capacity"] for pipe in pipes for ring in pipe.operands}
    for copy in _loads_of_operands(function, context):
        if count := slots.get(ir.root_of(copy.named.dst)):
            copy.hints.setdefault(MULTI_BUFFER, count)
    assert context.fused
    reason, location = context.fused
    context.remarks.append(Note(f"the roles are fused, and each op goes to the core that it needs: {reason}", location))
    return _fused(function, context)


def _fused(function: ir.Function, context: AscendContext) -> ir.Function:
    if misuse := next(misused_pipes(function), None):
        raise Unsuited(misuse)
    if polling := next((op for op in function.walk() if op.name == "tle.concurrent" and may_poll(op)), None):
        raise Unsuited(Note("these roles may wait for each other through global memory", polling.location))
    return fuse_into_one_thread(function, steady_loads(function, context.aliasing))


def _loads_of_operands(function: ir.Function, context: AscendContext) -> list[ir.Operation]:
    """The copies of whole matrices into L1 that the cube can make."""
    for_cube = CubeAccesses(function, context)
    return [
        op
        for op in function.walk()
        if op.name == "tle.copy"
        and holds_operands(op.named.dst)
        and op.named.dst.shape == ir.root_of(op.named.dst).shape[-2:]
        and any(for_cube.takes(op, transposed) for transposed in (False, True))
    ]
