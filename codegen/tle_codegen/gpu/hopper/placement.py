"""Which buffers live in shared memory, and where."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.gpu.hopper.dots import DotSelector, Product
from tle_codegen.gpu.hopper.pipes import BARRIER_BYTES, pipe_bytes
from tle_codegen.gpu.hopper.snapshots import role_of
from tle_codegen.gpu.hopper.storage import Storage, is_shared
from tle_codegen.gpu.plan import Plan
from tle_codegen.target import BufferReport

_OPERAND_SPACES = (ir.Space.L1, ir.Space.L0A, ir.Space.L0B)


class Arena(NamedTuple):
    """The address of each shared buffer and of each pipe's barriers."""

    addresses: dict[ir.Value, int]
    bytes: int

    @classmethod
    def of(cls, function: ir.Function) -> Arena:
        needs = {op.result: (BARRIER_BYTES, pipe_bytes(op)) for op in function.walk() if op.name == "tle.pipe"}
        needs |= {
            buffer: (Storage.of(buffer).alignment, Storage.of(buffer).bytes) for buffer in shared_buffers(function)
        }
        addresses, end = {}, 0
        for value, (alignment, size) in sorted(needs.items(), key=lambda entry: -entry[1][0]):
            addresses[value] = -(-end // alignment) * alignment
            end = addresses[value] + size
        return cls(addresses, end)


def shared_buffers(function: ir.Function) -> list[ir.Value]:
    return [op.result for op in function.walk() if op.name == "tle.alloc" and is_shared(op.result)]


def buffers_between_roles(function: ir.Function) -> set[ir.Value]:
    """Those that more than one role uses, where the code outside all roles counts as one."""
    roles: dict[ir.Value, set[ir.Block | None]] = defaultdict(set)
    for op in function.walk():
        for buffer in filter(ir.is_buffer, op.operands if op.name != "tle.subview" else ()):
            roles[ir.root_of(buffer)].add(role_of(op))
    return {root for root, users in roles.items() if len(users) > 1}


def claim_buffers(function: ir.Function) -> ir.Function:
    """Marks the operands of dots, and the buffers that registers would serve badly or not at all."""
    function = ir.Rewriter().run(function)
    views = (op for op in function.walk() if op.name == "tle.subview")
    indexed = {view.operands[0] for view in views if None in map(ir.constant_of, view.operands[1:])}
    wanted = indexed | buffers_between_roles(function)
    for op in function.walk():
        if op.name == "tle.alloc":
            assert isinstance(op.result.type, ir.BufferType)
            if op.result.type.space in _OPERAND_SPACES or op.result in wanted:
                op.attrs["shared"] = True
    return function


def decline_buffers(function: ir.Function, plan: Plan) -> None:
    """Takes the mark off buffers that only Triton's own dots read, since Triton stages those better by itself."""
    selector, in_place = DotSelector(function, plan.threads), buffers_between_roles(function)
    reasons: dict[ir.Value, str] = {}
    for dot in (op for op in function.walk() if op.name == "tt.dot"):
        product = selector.select(dot, dot)
        if isinstance(product, Product):
            in_place |= {ir.root_of(operand.buffer) for operand in product[1:] if operand}
        else:
            reasons |= {root: product for operand in dot.operands[:2] if (root := _buffer_under(operand))}
    declined = {root: reason for root, reason in reasons.items() if root not in in_place and is_shared(root)}
    required = Arena.of(function).bytes - sum(Storage.of(root).bytes for root in declined)
    if required > plan.architecture.shared_bytes:
        reason = f"the kernel's buffers need {required:,} bytes of shared memory"
        declined = dict.fromkeys(set(shared_buffers(function)) - buffers_between_roles(function), reason)
    for root, reason in declined.items():
        assert root.op
        del root.op.attrs["shared"]
        plan.declined[root.op.location] = reason


def _buffer_under(tensor: ir.Value) -> ir.Value | None:
    while op := tensor.defined_by("tt.trans", "tle.to_tensor"):
        tensor = op.operands[0]
    return ir.root_of(tensor) if ir.is_buffer(tensor) else None


def report_buffers(function: ir.Function, arena: Arena) -> list[BufferReport]:
    uses: dict[ir.Value, dict[str, None]] = defaultdict(dict)
    words = {"tle.copy": "filled by cp.async", "hopper.dot": "read in place by wgmma", "tle.pipe": "a pipe's field"}
    for op in function.walk():
        for buffer in filter(is_shared, op.operands if op.name in words else ()):
            uses[ir.root_of(buffer)][words[op.name]] = None
    reports = []
    for buffer in shared_buffers(function):
        assert buffer.op and isinstance(buffer.type, ir.BufferType)
        name, stages = buffer.name or "a buffer", buffer.op.attrs.get("stages", 1)
        reason = ", ".join(uses[buffer]) or "read and written through registers"
        size, address = buffer.type.bytes // stages, arena.addresses[buffer]
        reports.append(
            BufferReport(name, buffer.op.location, buffer.type.space.name, size, "shared", reason, stages, address)
        )
    return reports
