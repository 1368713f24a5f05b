"""Gives each role of ``tle.concurrent`` warps of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.compat import gpu_syntax
from tle_codegen.errors import Note
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.layouts import WARP, WARPGROUP, threads_at
from tle_codegen.gpu.hopper.placement import buffers_between_roles
from tle_codegen.gpu.hopper.register_budget import RegisterBudget, is_light
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.passes import resolve_buffers
from tle_codegen.passes.threads.pipes import misused_pipes, pipe_ends

_MAX_THREADS = 1024


def choose_roles(function: ir.Function, context: GpuContext) -> ir.Function | None:
    """Decides whether the kernel's roles get warps of their own. If so, each then has a size, in warps, and no unit."""
    sized = ir.Rewriter().run(function)
    starts = [op for op in sized.walk() if op.name == "tle.concurrent"]
    for op in starts:
        sizes = [(not thread.unit and thread.size) or context.warps for thread in ir.Thread.all_of(op)]
        op.attrs = {name: value for name, value in op.attrs.items() if name != "units"} | {"sizes": tuple(sizes)}
    if obstacle := next(_obstacles(resolve_buffers(sized), context), None):
        context.fall_back(f"the roles are serialised on the same warps: {obstacle.message}", obstacle.location)
        return None
    context.has_roles, context.main_warps = True, _most_warps(sized)
    return sized


def _most_warps(function: ir.Function) -> int:
    return max((size for op in function.walk() for size in op.attrs.get("sizes", ())), default=WARPGROUP // WARP)


def _obstacles(function: ir.Function, context: GpuContext) -> Iterator[Note]:
    """Why the roles of a function, whose buffers are resolved, cannot run side by side."""
    if context.obstacle:
        yield Note(context.obstacle, function.location)
    if (most := _most_warps(function)) * WARP % WARPGROUP:
        yield Note("`num_warps` is no multiple of 4", function.location)
    for op in function.walk():
        if op.name in ir.ops.SYNC_OPS - ir.ops.PIPE_OPS:
            yield Note("only pipes are mapped to barriers, and not events", op.location)
        elif op.name == "tle.cluster_barrier":
            yield Note("the kernel runs in clusters", op.location)
        elif op.name == "tle.concurrent":
            sizes = op.attrs["sizes"]
            if sum(sizes) * WARP > _MAX_THREADS:
                yield Note(f"{len(sizes)} roles of {sum(sizes) * WARP} threads in all are too many", op.location)
            if any(size < most and _shares_registers(role) for size, role in zip(sizes, op.regions)):
                yield Note("one that is not the largest exchanges tensors with the code around it", op.location)
            if any(outer.name != "scf.if" for outer in op.ancestors()):
                yield Note("they are started in a loop", op.location)
            if sum(map(_shares_registers, op.regions)) > 1:
                yield Note("several exchange tensors with the code around them, and not through buffers", op.location)
    yield from misused_pipes(function, has_phases=True)
    for (_, reader), ops in pipe_ends(function).items():
        if reader is None and len({threads_at(op, context.threads) for op in ops}) > 1:
            yield Note("roles of different sizes arrive at this barrier", ops[0].location)
    used, between = function.users(), buffers_between_roles(function)
    for op in function.walk():
        is_signal = op.name == "tle.buffer_atomic" and op.attrs["sem"] in ("acquire", "acq_rel") and op.result in used
        if is_signal and ir.ops.role_of(op) and ir.root_of(op.operands[0]) in between:
            yield Note("this atomic may wait for another role; pass `sem='relaxed'` if it does not", op.location)
    required = sum(Storage.of(buffer).bytes for buffer in between)
    if required > context.architecture.memories["shared"]:
        yield Note(f"their buffers need {required:,} bytes of shared memory", function.location)


def _outside_values(region: ir.Block) -> tuple[list[ir.Operation], list[ir.Value]]:
    """The ops from outside that a role repeats for itself, in order, and the values that it must be given."""
    inside = {
        value for op in region.walk() for value in (*op.results, *(arg for block in op.regions for arg in block.args))
    }
    used = [operand for op in region.walk() for operand in op.operands if operand not in inside]
    needed = dict.fromkeys(backward_slice(used, lambda value: value.op and _is_repeatable(value.op)))
    assert region.parent
    blocks = [outer.parent for outer in (region.parent, *region.parent.ancestors()) if outer.parent]
    ops = [
        op
        for block in reversed(blocks)
        for op in block.ops
        if _is_repeatable(op) and any(result in needed for result in op.results)
    ]
    return ops, [value for value in needed if value.op not in ops]


def _is_repeatable(op: ir.Operation) -> bool:
    return ir.ops.is_pure(op) and op.name not in ("tt.dot", "tt.dot_scaled", "tt.reduce", "tt.scan")


def _shares_registers(region: ir.Block) -> bool:
    """Only one role can, since it runs on the same threads as the code around."""
    given = _outside_values(region)[1]
    return bool(region.terminator.operands) or any(isinstance(value.type, ir.TensorType) for value in given)


def partition_roles(function: ir.Function, context: GpuContext) -> ir.Function:
    """Runs last, as no other pass knows that a partition must not use values from outside."""
    return _Partitioner(function, context).run(function)


class _Partitioner(ir.Rewriter):
    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        super().__init__()
        self.context = context
        self.budget = RegisterBudget(function, context)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tle.concurrent":
            return super().rewrite(op)
        sizes = {role: threads_at(role.terminator, self.context.threads) // WARP for role in op.regions}
        workers = sorted(op.regions, key=lambda role: (-sizes[role], not _shares_registers(role), is_light(role)))
        main = workers.pop(0) if sizes[workers[0]] == self.context.warps else self.region((), lambda: ())
        if not workers:
            return self.inline(main)
        given = list(dict.fromkeys(value for region in workers for value in _outside_values(region)[1]))
        with self.inside(ir.Block()) as default:
            self.op("ttg.warp_yield", self.inline(main))
        captures = self.mapped(given)
        inner, outer = (captures, []) if gpu_syntax.PARTITIONS_CAPTURE else ([], captures)
        with self.inside(ir.Block()) as holder:
            self.op("ttg.warp_specialize.partitions", inner, [], [self._isolated(region, given) for region in workers])
        attrs = {
            "partitionNumWarps": [sizes[role] for role in workers],
            "requestedRegisters": self.budget.share(op, workers),
        }
        return self.op(
            "ttg.warp_specialize", outer, [result.type for result in op.results], [default, holder], **attrs
        ).results

    def _isolated(self, region: ir.Block, given: list[ir.Value]) -> ir.Block:
        outer = dict(self.mapping)
        with self.inside(ir.Block(value.type for value in given)) as block:
            self.bind(given, block.args)
            self.rewrite_ops(_outside_values(region)[0])
            self.inline(region)
            self.op("ttg.warp_return")
        self.mapping = outer
        return block
