"""The addresses in shared memory. Buffers whose lifetimes are apart get the same bytes."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.analysis.lifetimes import Lifetime, program_order_lifetimes
from tle_codegen.errors import CapacityError, Note
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.pipes import BARRIER_BYTES, pipe_bytes
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.ir.ops import is_shared, role_of


class Arena(NamedTuple):
    """The address of each shared buffer, and after them that of each pipe's barriers, from ``barriers`` on."""

    addresses: dict[ir.Value, int]
    barriers: int
    bytes: int

    @classmethod
    def of(cls, function: ir.Function) -> Arena:
        """That of a function whose buffers have their addresses."""
        return cls.around(function, {root: root.op.attrs["address"] for root in shared_buffers(function) if root.op})

    @classmethod
    def planned(cls, function: ir.Function, context: GpuContext) -> Arena:
        """Buffers of one innermost loop share bytes only if they must, as that costs waits in every iteration."""
        arena = cls.around(function, _pack(_Interference(function, within_iterations=False)))
        if arena.bytes > _room(context):
            arena = cls.around(function, _pack(_Interference(function, within_iterations=True)))
        return arena

    @classmethod
    def around(cls, function: ir.Function, buffers: dict[ir.Value, int]) -> Arena:
        addresses = dict(buffers)
        end = max((address + Storage.of(root).bytes for root, address in buffers.items()), default=0)
        end = barriers = _aligned(end, BARRIER_BYTES)
        for op in function.walk():
            if op.name in ("tle.pipe", "hopper.queue"):
                addresses[op.result] = end
                end += pipe_bytes(op) if op.name == "tle.pipe" else op.attrs["capacity"] * BARRIER_BYTES
        return cls(addresses, barriers, end)


def shared_buffers(function: ir.Function) -> list[ir.Value]:
    return [op.result for op in function.walk() if op.name == "tle.alloc" and is_shared(op.result)]


def spare_bytes(function: ir.Function, context: GpuContext) -> int:
    """The shared memory that is left at the function's fullest point; negative if it does not fit."""
    return _room(context) - Arena.planned(function, context).bytes


def _room(context: GpuContext) -> int:
    return context.architecture.memories["shared"] - context.scratch_bytes


def _aligned(address: int, alignment: int) -> int:
    return -(-address // alignment) * alignment


class _Interference:
    """Which buffers may hold something at the same time. ``place_waits`` orders the accesses of those that do not."""

    def __init__(self, function: ir.Function, within_iterations: bool) -> None:
        self.buffers = shared_buffers(function)
        uses: dict[ir.Operation, list[ir.Operation]] = {root.op: [] for root in self.buffers if root.op}
        self._roles: dict[ir.Value, set[ir.Block | None]] = defaultdict(set)
        for op in function.walk():
            for buffer in filter(is_shared, op.operands if op.name not in ("tle.subview", "tle.pipe") else ()):
                root = ir.root_of(buffer)
                assert root.op
                self._roles[root].add(role_of(op))
                uses[root.op] += [op] if within_iterations else [op, *filter(_is_innermost_loop, op.ancestors())]
        beside = {
            alloc: [*ops, *(outer for op in ops for outer in op.ancestors() if outer.name == "tle.concurrent")]
            for alloc, ops in uses.items()
        }
        self._in_role, self._in_program = (self._by_buffer(function, each) for each in (uses, beside))

    @staticmethod
    def _by_buffer(function: ir.Function, uses: dict[ir.Operation, list[ir.Operation]]) -> dict[ir.Value, Lifetime]:
        return {lifetime.alloc.result: lifetime for lifetime in program_order_lifetimes(function, uses)}

    def __call__(self, first: ir.Value, second: ir.Value) -> bool:
        lifetimes = self._in_role if len(self._roles[first] | self._roles[second]) == 1 else self._in_program
        return lifetimes[first].overlaps(lifetimes[second])


def _is_innermost_loop(op: ir.Operation) -> bool:
    return op.name in LOOPS and not any(inner.name in LOOPS for region in op.regions for inner in region.walk())


def _pack(interferes: _Interference) -> dict[ir.Value, int]:
    """Each buffer takes the lowest gap that holds it. Neither order of placing them is always the better one."""

    def place(order: list[ir.Value]) -> dict[ir.Value, int]:
        addresses: dict[ir.Value, int] = {}
        for root in order:
            storage, address = Storage.of(root), 0
            for other in sorted(filter(lambda other: interferes(root, other), addresses), key=addresses.__getitem__):
                if address + storage.bytes > addresses[other]:
                    address = max(address, _aligned(addresses[other] + Storage.of(other).bytes, storage.alignment))
            addresses[root] = address
        return addresses

    by_size = sorted(interferes.buffers, key=lambda root: (-Storage.of(root).alignment, -Storage.of(root).bytes))
    by_conflicts = sorted(by_size, key=lambda root: -sum(interferes(root, other) for other in by_size))
    return min(
        map(place, (by_size, by_conflicts)),
        key=lambda addresses: max((start + Storage.of(root).bytes for root, start in addresses.items()), default=0),
    )


def assign_addresses(function: ir.Function, context: GpuContext) -> ir.Function:
    """Also frees the buffers after their last use, so that Triton's scratch for an epilogue takes no more memory."""
    function = ir.Rewriter().run(function)
    arena = Arena.planned(function, context)
    for root in shared_buffers(function):
        assert root.op
        root.op.attrs["address"] = arena.addresses[root]
    ops = function.body.ops
    epilogue: list[ir.Operation] = []
    while ops and not any(value in arena.addresses for op in ops[-1].walk() for value in map(ir.root_of, op.operands)):
        epilogue.insert(0, ops.pop())
    may_need_scratch = any(value.shape for outer in epilogue for op in outer.walk() for value in op.operands)
    if ops and may_need_scratch and context.uses_shared_memory:
        ir.Builder(function.body, ops[-1].location).op("tle.free_buffers")
    ops += epilogue
    return function


def shortage(function: ir.Function, context: GpuContext, required: int, notes: list[Note]) -> CapacityError:
    limit = context.architecture.memories["shared"]
    message = f"{function.name} needs {required:,} bytes of shared memory, and {context.architecture} has {limit:,}"
    advice = "use smaller tiles or fewer stages"
    return CapacityError(
        f"{message}; {advice}", function.location, notes, space="shared", required=required, limit=limit
    )
