"""Loops whose iterations may overlap, or run on different cores."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import are_loop_invariant
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.events import EVENT_OPS
from tle_codegen.errors import Note
from tle_codegen.ir.builder import unclamped

BIND_SUB_BLOCK = "bind_sub_block"


def needs_no_syncs(loop: ir.Operation) -> bool:
    """Whether ``hivm.parallel_loop`` is safe, which removes every sync between the iterations of a lowered loop.

    The author's promise is not enough. Each tensor, and each buffer used as scratch, lies at one address in all
    iterations. So the loop may only move parts of buffers that are its iteration's own, in one direction.
    """
    inside = list(loop.regions[0].walk())
    if any(value.shape and op.name != "tle.subview" for op in inside for value in op.results):
        return False
    effects = [op for op in inside if not op.regions and ir.ops.has_effects(op) and op.name != "memory.load"]
    if loop.attrs.get("element_loop") == "read":
        return True
    if not loop.attrs.get("parallel") or not effects:
        return False
    if all(op.name == "memory.write_box" and ir.is_buffer(op.operands[2]) for op in effects):
        return True
    views = [op.operands[2] for op in effects if op.name == "memory.read_box"]
    roots = {ir.root_of(view) for view in views}
    return len(effects) == len(roots) and all(_is_own(view, loop) for view in views)


def _is_own(view: ir.Value, loop: ir.Operation) -> bool:
    """Whether a view moves on by at least its size in each iteration."""
    subview = view.defined_by("tle.subview")
    if subview is None:
        return False
    # The clamp of `resolve_buffers` changes no offset that is in range.
    offsets = [clamp[0] if (clamp := unclamped(offset)) else offset for offset in subview.operands[1:]]
    sizes = (1,) * (len(offsets) - len(view.shape)) + view.shape
    least_step = int(ir.constant_of(loop.operands[2]) or 1)
    return any(abs(_slope(offset, loop)) * least_step >= size for offset, size in zip(offsets, sizes))


def _slope(value: ir.Value, loop: ir.Operation) -> int:
    """How far an offset moves for each unit of the loop's index; 0 if that is unknown."""
    op = value.op
    if op is None:
        return int(value is ir.Loop.of(loop).index)
    if op.name in ("arith.trunci", "arith.extsi"):
        return _slope(op.operands[0], loop)
    if op.name not in ("arith.addi", "arith.subi", "arith.muli"):
        return 0
    for moving, fixed in (op.operands, op.operands[::-1]):
        constant = ir.constant_of(fixed)
        if op.name == "arith.muli" and constant is not None:
            return _slope(moving, loop) * int(constant)
        if op.name in ("arith.addi", "arith.subi") and are_loop_invariant([fixed], loop):
            return _slope(moving, loop)
    return 0


def bind_sub_blocks(function: ir.Function, context: AscendContext) -> ir.Function:
    """Deals out the iterations of each loop with the hint ``bind_sub_block`` to the two vector cores."""
    loops = [op for op in function.walk() if op.name == "scf.for" and op.hints.get(BIND_SUB_BLOCK)]
    reason = "the cores' work is serialised" if context.serialized else _binding_obstacle(function, loops)
    remark = f"has no effect: {reason}" if reason else "splits this loop over two vector cores"
    context.remarks += [Note(f"`{BIND_SUB_BLOCK}` {remark}", loop.location) for loop in loops]
    return function if reason or not loops else _Binder(loops).run(function)


def divides_itself(function: ir.Function) -> bool:
    """Whether the kernel, and not the vendor compiler, divides the work between the vector cores."""
    return function.contains("tle.sub_vec_id") or any(BIND_SUB_BLOCK in op.attrs for op in function.walk())


def _binding_obstacle(function: ir.Function, loops: list[ir.Operation]) -> str | None:
    inside = {op for loop in loops for op in loop.regions[0].walk()}
    if not function.contains("tt.dot"):
        return "without a matrix product, a block is one vector core"
    if function.contains("tle.sub_vec_id", "tle.scope", *EVENT_OPS):
        return "the kernel directs the cores by itself"
    if any(loop.results for loop in loops) or any(op.name == "tt.dot" or op in loops for op in inside):
        return "the loop carries values, multiplies matrices or holds another such loop"
    if any(ir.ops.pointers_written(op) and op not in inside for op in function.walk()):
        return "both cores would do the stores outside the loop"
    written = (ir.root_of(buffer).op for op in inside for buffer in ir.ops.buffers_written(op))
    return None if inside.issuperset(written) else "the loop writes a buffer from outside it"


class _Binder(ir.Rewriter):
    def __init__(self, loops: list[ir.Operation]) -> None:
        super().__init__()
        self.loops = loops

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op not in self.loops:
            return super().rewrite(op)
        lower, upper, step = self.mapped(op.operands)
        zero, one, count = (self.constant(number, lower.type) for number in (0, 1, ir.ops.VECTOR_UNITS))

        def share(unit: ir.Value) -> None:
            first = self.binary("addi", lower, self.binary("muli", unit, step))
            del self.clone(op, [first, upper, self.binary("muli", step, count)]).hints[BIND_SUB_BLOCK]

        self.for_(zero, count, one, [], share).attrs[BIND_SUB_BLOCK] = True
        return []
