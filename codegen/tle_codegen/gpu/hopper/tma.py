"""The PTX of bulk copies, which one thread of a role starts, and of the barriers on which they complete."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.gpu.formulas import Formula
from tle_codegen.gpu.hopper.boxes import piece_of
from tle_codegen.gpu.hopper.layouts import WARP
from tle_codegen.gpu.hopper.pipes import BARRIER_BYTES, ELECT
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.gpu.hopper.transfers import cache_policy
from tle_codegen.gpu.tensor_maps import ADDRESS_SIZE, ADDRESS_STRIDES, TensorMap
from tle_codegen.ir.parts import BoxAxis

_TRY = "mbarrier.try_wait.parity.shared::cta.b64 done"


def tensor_map(op: ir.Operation) -> TensorMap:
    buffer, piece = op.operands[1], piece_of(op.operands[1])
    assert piece
    axes = BoxAxis.all_of(op)[-len(piece) :]
    sizes, strides = [Formula.of(axis.size) for axis in axes], [Formula.of(axis.stride) for axis in axes[:-1]]
    assert None not in sizes + strides
    known = (tuple(filter(None, formulas)) for formulas in (sizes, strides))
    return TensorMap(buffer.element.bytes, Storage.of(buffer).swizzle, piece, *known)


def receive_maps(self: TileBuilder, maps: Sequence[TensorMap], arguments: Sequence[ir.Value]) -> None:
    """A launch passes each map by value, and then their origin."""
    self.map_origin = arguments[-1]
    for described, argument in zip(maps, arguments):
        argument.facts["tt.nv_tma_desc"] = (1,)
        address = self.tensor_maps[described] = self.value("llvm.ptrtoint", [argument], ir.I64)
        self.ptx("prefetch.tensormap [$0];", [address], when=self.compare("eq", self.thread().value, 0))


def _barrier(self: TileBuilder, barriers: ir.Value, step: ir.Value) -> ir.Value:
    assert barriers.op
    return (self.base_of(barriers) + self.integer(self[step]) % barriers.op.attrs["capacity"] * BARRIER_BYTES).value


def _coordinates(self: TileBuilder, op: ir.Operation, rank: int) -> list[ir.Value]:
    """Those of the box's first element, innermost first. The last two make up the address that the others leave."""
    address = self.binary("subi", self.value("tt.ptr_to_int", [self[op.named.start]], ir.I64), self.map_origin)
    axes = BoxAxis.all_of(op)[-rank:]
    for axis in axes:
        elements = self.binary("muli", self[axis.index], self[axis.stride])
        address = self.binary("subi", address, self.binary("muli", elements, op.operands[1].element.bytes))
    parts = [self.binary("remui", self.binary("divui", address, stride), ADDRESS_SIZE) for stride in ADDRESS_STRIDES]
    return [self.int_cast(value, ir.I32) for value in (*(self[axis.index] for axis in reversed(axes)), *parts)]


def copy(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """One instruction moves each piece of the buffer. The programs of a multicast take the pieces in turn."""
    named, buffer, described = op.named, op.operands[1], tensor_map(op)
    storage, rank, is_store = Storage.of(buffer), len(described.box), op.name == "tle.bulk_store"
    is_first_warp = self.compare("ult", self.thread().value, WARP)
    condition = self.both(is_first_warp, named.mask and self[named.mask])
    address, policy = self.address(buffer, self.start_of(buffer)).value, cache_policy(self, op)
    barrier = address if is_store else _barrier(self, named.pipe, named.step)
    assert condition
    inputs = [condition, self.tensor_maps[described], address, barrier, *_coordinates(self, op, rank), *policy.values]
    hint = f", ${len(inputs) - 1}" * len(policy.values)
    lines = [f"{{ .reg .b32 at<2>; {ELECT} and.pred chosen, chosen, $0;"]
    if op.attrs.get("repeats"):  # A `tle.wait` only lets the earlier stores read their buffers.
        lines.append("cp.async.bulk.wait_group 0;")
    if not is_store:
        size = math.prod(buffer.shape) * storage.element_bytes
        lines.append(f"@chosen mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [$3], {size};")
    if programs := op.attrs.get("multicast"):
        # Once a program is here, its buffer is free and its barrier is in the right phase.
        lines.append("barrier.cluster.arrive.relaxed; barrier.cluster.wait;")
        lines.append(".reg .pred turn; .reg .b32 rank; .reg .b16 receivers;")
        lines.append(f"mov.u32 rank, %cluster_ctarank; mov.b16 receivers, {(1 << programs) - 1};")
    for piece, corner in enumerate(itertools.product(*map(range, [0] * rank, buffer.shape[-rank:], described.box))):
        lines += [f"add.s32 at{axis}, ${4 + axis}, {step};" for axis, step in enumerate(reversed(corner))]
        place = f"[$1, {{{''.join(f'at{axis}, ' for axis in range(rank))}${4 + rank}, ${5 + rank}}}]"
        shared = f"[$2+{storage.offset([*[0] * (len(storage.shape) - rank), *corner])}]"
        if is_store:
            form, operands = "global.shared::cta.bulk_group", f"{place}, {shared}"
        else:
            form, operands = "shared::cluster.global.mbarrier::complete_tx::bytes", f"{shared}, {place}, [$3]"
        if programs:
            lines.append(f"setp.eq.and.u32 turn, rank, {piece % programs}, chosen;")
            form, operands = f"{form}.multicast::cluster", f"{operands}, receivers"
        sender = "turn" if programs else "chosen"
        lines.append(f"@{sender} cp.async.bulk.tensor.{rank + 2}d.{form}{policy.modifier} {operands}{hint};")
    self.ptx("\n".join([*lines, *["cp.async.bulk.commit_group;"] * is_store, "}"]), inputs)
    return []


def create_queue(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    is_first = self.compare("eq", self.thread().value, 0)
    for index in range(op.attrs["capacity"]):
        code = f"mbarrier.init.shared::cta.b64 [$0+{index * BARRIER_BYTES}], {op.attrs['warps']};"
        self.ptx(code, [self.base_of(op.result).value], when=is_first)
    self.ptx("fence.proxy.async.shared::cta;", when=is_first)
    return op.results


def arrive(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    return self.ptx(f"{{ {ELECT} @chosen mbarrier.arrive.shared::cta.b64 _, [$0]; }}", [_barrier(self, *op.operands)])


def await_groups(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    queue, first, end = op.operands
    assert queue.op
    capacity = queue.op.attrs["capacity"]
    code = f"""{{
.reg .pred done;
.reg .b32 address, parity;
next:
setp.ge.s32 done, $0, $2;
@done bra.uni over;
and.b32 address, $0, {capacity - 1};
mad.lo.s32 address, address, {BARRIER_BYTES}, $1;
bfe.u32 parity, $0, {capacity.bit_length() - 1}, 1;
again:
{_TRY}, [address], parity;
@!done bra.uni again;
add.s32 $0, $0, 1;
bra.uni next;
over:
}}"""
    return self.ptx(code, [self.base_of(queue).value, self[end]], updated=[self[first]])


def drain(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """A slot that no reader waits for would otherwise be filled after its memory has gone to another use."""
    pipe, phases = op.operands
    assert pipe.op
    for slot in range(pipe.op.attrs["capacity"]):
        parity = (self.integer(self[phases]) // (1 << slot) + 1) % 2
        code = f"{{ .reg .pred done; again: {_TRY}, [$0+{slot * BARRIER_BYTES}], $1; @!done bra.uni again; }}"
        self.ptx(code, [self.base_of(pipe).value, parity.value])
    return []
