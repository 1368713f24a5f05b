"""Loops that the vendor compiler mishandles. Runs on lowered IR."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in, writes_in
from tle_codegen.analysis.units import FOR_CUBE, is_in_l1, placed_on
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER
from tle_codegen.ascend.options import OVERLAPPED_ITERATIONS
from tle_codegen.ir.ops import untransposed

_TENSOR_MAKING = {f"memory.{name}" for name in ("scratch", "fill", "freeze")} | {
    f"ascend.{name}" for name in ("in_ub", "round", "call", "relu")
}


def guard_loops(function: ir.Function, context: AscendContext) -> ir.Function:
    aliases = AliasAnalysis(function, context.aliasing)
    loops = (op for op in function.walk() if op.name == "scf.for" and not placed_on(op))
    mixed = [loop for loop in loops if any(op.name == "tt.dot" for op in loop.walk())]
    in_step = {loop for loop in mixed if context.form.in_step or _must_stay_in_step(loop, aliases, context.faults)}
    return _Loops(function, in_step, context.faults).run(function)


def _must_stay_in_step(loop: ir.Operation, aliases: AliasAnalysis, faults: frozenset[Fault]) -> bool:
    return (
        (Fault.SKEWED_EFFECTS in faults and not _can_be_skewed(loop, aliases))
        or (Fault.SKEWED_LOAD in faults and _starts_on_both_cores(loop))
        or (Fault.SHARED_FLAG in faults and _shares_a_flag(loop))
    )


def _shares_a_flag(loop: ir.Operation) -> bool:
    """Whether the loop is one round of overlapped iterations, in which a tile from UB feeds several products.

    The first stage then sends all copies of the tile with one flag, which the cube waits for in different stages.
    """
    bounds = [int(bound) for bound in map(ir.constant_of, ir.flow.control_operands(loop)) if bound is not None]
    if len(bounds) < 3 or bounds[1] - bounds[0] > OVERLAPPED_ITERATIONS * bounds[2]:
        return False
    operands = (untransposed(operand) for op in loop.walk() if op.name == "tt.dot" for operand in op.operands[:2])
    tiles = [copy.operands[0] for operand in operands if (copy := operand.defined_by("ascend.in_ub"))]
    return len(set(tiles)) < len(tiles)


def _starts_on_both_cores(loop: ir.Operation) -> bool:
    """If a vector core has the first stage of a skewed loop, the cube's loads are put there too, and lost."""
    inside = list(loop.regions[0].walk())
    direct = {op.operands[2] for op in inside if op.name == "memory.read_box" and FOR_CUBE in op.attrs}
    early: set[ir.Value] = set()
    for op in inside:
        if op.name == "tt.dot":
            if direct and not early.isdisjoint(op.operands[:2]):
                return True
        elif (op.name == "memory.scratch" and op.result not in direct) or _is_early(op, early):
            early.update(op.results)
    return False


def _is_early(op: ir.Operation, early: set[ir.Value]) -> bool:
    """Whether a vector core can run the op before any product of the iteration."""
    if op.name in ("memory.scratch", "memory.freeze", "tt.trans"):
        return not early.isdisjoint(op.operands)
    assert op.parent
    own = [operand for operand in op.operands if operand.shape and operand.op and operand.op.parent is op.parent]
    return early.issuperset(own)


def _can_be_skewed(loop: ir.Operation, aliases: AliasAnalysis) -> bool:
    """The vendor compiler overlaps the cube's and the vector cores' work across iterations.

    It follows tensors alone: it ignores what passes through global memory, and drops ops with any other effect.
    """
    body = loop.regions[0]
    accesses, writes = accesses_in(body), writes_in(body)
    for op in body.walk():
        is_followed = op.name in _TENSOR_MAKING or (op in accesses and (op not in writes or op.parent is body))
        is_followed &= not any(map(is_in_l1, ir.ops.buffers_written(op)))
        if not (op.regions or is_followed) and ir.ops.has_effects(op):
            return False
    return not any(
        aliases.may_share_tensor(write, other) for write in writes for other in accesses if other is not write
    )


class _Loops(ir.Rewriter):
    def __init__(self, function: ir.Function, in_step: set[ir.Operation], faults: frozenset[Fault]) -> None:
        super().__init__()
        self.in_step, self.faults = in_step, faults
        self.users = function.users()
        self.cores = ("cube", "vector") if function.contains("tt.dot") else ("vector",)

    def _only_waits(self, loop: ir.Operation) -> bool:
        return bool(accesses_in(loop)) and not writes_in(loop) and self.users.keys().isdisjoint(loop.results)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "scf.yield" and next(op.ancestors()) in self.in_step:
            # The last mark of a loop limits how many of its iterations overlap.
            unused = self.value("memory.scratch", [], ir.BufferType((1,), ir.I8, ir.Space.UB))
            self.op("ascend.mark", [unused], annotations={MULTI_BUFFER: 1})
        if op.name == "scf.condition" and Fault.POLLING_LOOP in self.faults and self._only_waits(next(op.ancestors())):
            # The vendor compiler deletes a loop that has no effect, although it may be polling a flag.
            for core in [own] if (own := placed_on(op)) else self.cores:
                self.op("ascend.drain", core=core)
        if op.name == "scf.for" and Fault.LOOP_FROM_BRANCH in self.faults:
            # The planner keeps what a loop yields for the next trip only if the loop starts from one known buffer.
            return self.clone(op, [self._in_one_buffer(operand) for operand in self.mapped(op.operands)]).results
        return super().rewrite(op)

    def _in_one_buffer(self, value: ir.Value) -> ir.Value:
        choice = value.defined_by("scf.if", "arith.select")
        is_chosen = value.shape and choice and not choice.operands[0].shape
        return self.value("ascend.in_ub", [value], value.type) if is_chosen else value


def confine_buffers(function: ir.Function) -> ir.Function:
    """The vendor compiler would give the cube core its own copy of each UB buffer, and of the copies in and out."""
    return _VectorBuffers().run(function) if function.contains("tt.dot") else function


class _VectorBuffers(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.write":
            self.op("tle.scope", [], [], [self.region((), lambda: self.clone(op).results)], core_mode="vector")
            return []
        results = super().rewrite(op)
        return [self.value("ascend.in_ub", results, op.result.type)] if op.name == "tle.to_tensor" else results
