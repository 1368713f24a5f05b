"""Replaces shared buffers, pipes and the ops on them with addresses and PTX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tle_codegen import ir
from tle_codegen.gpu.bridge import foreign
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper import atomics, buffer_accesses, pipes, running_sums, tma, transfers, turns, wgmma
from tle_codegen.gpu.hopper.arena import Arena
from tle_codegen.gpu.hopper.layouts import Layout, threads_at
from tle_codegen.gpu.hopper.placement import report_buffers
from tle_codegen.gpu.hopper.ptx_builder import NO_REORDERING, position
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.gpu.movement import padded
from tle_codegen.ir.ops import is_shared
from tle_codegen.schedule.prefetch import copies_after

_ROW_BYTES, ARENA_ALIGNMENT = 128, 1024
#: Comments that show the audit where Triton has put the arena, and from where on Triton may reuse it.
ARENA_MARK, FREED_MARK = "// tle.arena", "// tle.freed"
_PLAIN = "#ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>"
#: Left to itself, ptxas moves the wait for a dot above the arithmetic that was meant to overlap it.
_WAITS = {
    "copies": "cp.async.wait_group",
    "stores": "cp.async.bulk.wait_group.read",
    "dots": f"{NO_REORDERING} wgmma.wait_group.sync.aligned",
}
_FENCES = {False: "fence.proxy.async.shared::cta;", True: "fence.proxy.async;"}


def emit_ptx(function: ir.Function, context: GpuContext) -> ir.Function:
    arena = Arena.of(function)
    context.buffers += report_buffers(function, arena)
    context.arena_bytes = arena.bytes
    emitter = Emitter(function, arena, context.threads)
    function = emitter.run(function)
    context.tensor_maps = list(emitter.tensor_maps)
    for requirement in (each for described in context.tensor_maps for each in described.requirements()):
        context.require(requirement)
    return function


class Emitter(TileBuilder):
    #: Whether the GPU sums an integer over a warp in one instruction.
    has_warp_sums = True

    def __init__(self, function: ir.Function, arena: Arena, threads: int) -> None:
        super().__init__(function, arena.addresses, threads)
        self.arena = arena
        self.vector_widths = buffer_accesses.vector_widths(function)
        #: The last element of each running sum.
        self.totals: dict[ir.Operation, ir.Value] = {}
        atomics.choose_row_layouts(self, function)

    def run(self, function: ir.Function) -> ir.Function:
        """Triton allocates the arena as one buffer, and sees no access to it."""
        maps = list(dict.fromkeys(tma.tensor_map(op) for op in function.walk() if op.name in ir.ops.BULK_COPIES))
        added = [*[foreign("!llvm.ptr")] * len(maps), *[ir.I64] * bool(maps)]
        with self.inside(ir.Block([*(arg.type for arg in function.args), *added])) as body:
            self.location = function.location
            self.bind(function.args, body.args[: len(function.args)])
            ir.inherit(function.args, body.args)
            if maps:
                tma.receive_maps(self, maps, body.args[len(function.args) :])
            rows = max(-(-self.arena.bytes // _ROW_BYTES), 1)
            type = foreign(f"!ttg.memdesc<{rows}x{_ROW_BYTES}xi8, {_PLAIN}, #ttg.shared_memory, mutable>")
            memory = self.value("ttg.local_alloc", [], type, alignment=ARENA_ALIGNMENT)
            struct = self.cast(memory, foreign("!llvm.struct<(ptr<3>, i32, i32)>"))
            pointer = self.value("llvm.extractvalue", [struct], foreign("!llvm.ptr<3>"), position=position(0))
            self._base = self.integer(self.value("llvm.ptrtoint", [pointer], ir.I32))
            self.mark_arena()
            ops = function.body.ops
            end = next(place for place, op in enumerate(ops) if op.name in ("tle.free_buffers", "tt.return"))
            self.rewrite_ops(ops[:end])
            if ops[end].name == "tle.free_buffers":
                self._retire_barriers()
                self.ptx(FREED_MARK)
            self.op("ttg.local_dealloc", [memory])
            self.rewrite_ops(ops[end:])
        return ir.Function(function.name, body, function.location)

    def mark_arena(self) -> None:
        self.ptx(ARENA_MARK, [self._base.value])

    def _retire_barriers(self) -> None:
        """PTX lets the bytes of an ``mbarrier`` hold something else only once it is invalidated."""
        if addresses := range(self.arena.barriers, self.arena.bytes, pipes.BARRIER_BYTES):
            self.op("tt.barrier")
            is_first = self.compare("eq", self.thread().value, 0)
            for address in addresses:
                self.ptx(f"mbarrier.inval.shared::cta.b64 [$0+{address}];", [self._base.value], when=is_first)
            self.op("tt.barrier")

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ("tle.alloc", "tle.subview") and is_shared(op.result):
            return op.results
        if op.name == "tle.concurrent":
            return self._concurrent(op)
        if self.has_warp_sums and running_sums.is_running_sum(self, op):
            result, self.totals[op] = running_sums.running_sum(self, op)
            return [result]
        if totals := [total for scan, total in self.totals.items() if running_sums.is_total(op, scan)]:
            return totals[:1]
        for copy in copies_after(op) if op.name == "tle.pipe_acquire" else ():
            if all(ir.is_buffer(value) or value in self.mapping for value in copy.operands):
                self.sources[copy] = transfers.find_sources(self, copy)
        if op.name in _RULES and (op.name not in _BUFFER_OPS or any(map(is_shared, op.operands))):
            return _RULES[op.name](self, op)
        new = self.clone(op)
        if op.name == "scf.for":
            # Triton's own roles would change which threads run our code.
            new.attrs["warp_specialize"] = False
            if any(inner.name in _OPAQUE for inner in new.walk()):
                # Triton's own pipeliner would move loads across code that it does not understand.
                new.attrs.update(pipeline=None, num_stages=1, flatten=False)
        return new.results

    def _concurrent(self, op: ir.Operation) -> Sequence[ir.Value]:
        """Triton gives no layout to what a role yields, so a tensor leaves it as each thread's registers."""
        yielded = [value for region in op.regions for value in region.terminator.operands]
        layouts = {
            value: self.preferred_layout(value) or Layout.rows(value.shape, self.threads, 1, padded(value.shape[-1]))
            for value in yielded
            if value.shape
        }

        def run(role: ir.Block) -> list[ir.Value]:
            outside, self.threads = self.threads, threads_at(role.terminator, self.threads)
            pairs = zip(role.terminator.operands, self.inline(role))
            self.threads = outside
            return [part for old, new in pairs for part in (self.unpack(new, layouts[old]) if old.shape else [new])]

        regions = [self.region((), partial(run, region)) for region in op.regions]
        types = [value.type for region in regions for value in region.terminator.operands]
        parts = iter(self.op(op.name, [], types, regions, **op.attrs).results)
        return [
            self.pack(dict(zip(range(len(layouts[value].offsets)), parts)), layouts[value], value.type)
            if value.shape
            else next(parts)
            for value in yielded
        ]


_BUFFER_OPS = {"tle.to_tensor": transfers.read, "tle.write": transfers.write, "tle.async_copy": transfers.fetch}
_RULES: dict[str, Callable[[Emitter, ir.Operation], Sequence[ir.Value]]] = {
    **_BUFFER_OPS,
    **dict.fromkeys(ir.ops.PIPE_OPS, pipes.use),
    **dict.fromkeys(ir.ops.BUFFER_ACCESSES, buffer_accesses.access),
    "tle.cluster_barrier": lambda self, op: self.clone(op, []).results,
    "tle.pipe": pipes.create,
    "tt.load": transfers.load,
    "tt.store": transfers.store,
    "tt.atomic_rmw": atomics.add,
    "tle.wait": lambda self, op: self.ptx(f"{_WAITS[op.attrs['queue']]} {op.attrs['pending']};"),
    "tle.fence": lambda self, op: self.ptx(_FENCES[bool(op.attrs.get("for_global_memory"))]),
    "tle.free_buffers": lambda self, op: [],
    **dict.fromkeys(["tle.bulk_fill", "tle.bulk_store"], tma.copy),
    "hopper.queue": tma.create_queue,
    "hopper.arrive": tma.arrive,
    "hopper.await": tma.await_groups,
    **dict.fromkeys(["hopper.first_turn", "hopper.last_turn"], turns.emit_end),
    "hopper.drain": tma.drain,
    "tle.async_dot": wgmma.dot,
    "hopper.rescale": wgmma.rescale,
    "tle.dot_result": wgmma.dot_result,
    "hopper.settle": wgmma.settle,
}
_OPAQUE = ("llvm.inline_asm", "llvm.inttoptr", "tt.elementwise_inline_asm")
