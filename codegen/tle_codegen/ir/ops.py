"""What the declarations say of an op's effects, and of the buffers and pointers that it touches."""

from __future__ import annotations

from tle_codegen.ir.core import Block, Operation, Value
from tle_codegen.ir.declarations import DECLARATIONS
from tle_codegen.ir.types import BufferType, ElementType, PointerType
from tle_codegen.ir.vocabulary import (  # noqa: F401 (the families of ops)
    ARITHMETIC,
    ASYNCHRONOUS_OPS,
    ATOMICS,
    BUFFER_ACCESSES,
    BUFFER_ARITHMETIC,
    BULK_COPIES,
    CASTS,
    CONTROL_FLOW,
    DESCRIPTOR_ACCESSES,
    ELEMENTWISE,
    LIBDEVICE_MATH,
    MESH_BARRIERS,
    PIPE_OPS,
    PURE,
    SHAPING,
    SHARED_OPS,
    SLICES,
    SYNC_OPS,
    TERMINATORS,
)  # fmt: skip

#: The vector units of one cube core, and the events between them.
VECTOR_UNITS = 2
EVENT_IDS = 16
#: How far an event's counter goes on Ascend. One more set is a device exception.
MAX_EVENT_COUNT = 15
#: The offsets of a remote access have the peer's rank plus one in their top bits, or zero for the program itself.
PEER_SHIFT = 24
PEER_UNIT = 1 << PEER_SHIFT
#: The offset of a pointer that is known to be astray, though not where. It is outside every buffer.
STRAY_OFFSET = -(1 << 22)
#: What each kind of atomic computes from the old value and its operand. The others are ``xchg`` and ``cas``.
ATOMIC_ARITHMETIC = {
    **{kind: f"arith.{kind}i" for kind in ("and", "or", "xor", "add")},
    **{"fadd": "arith.addf", "max": "arith.maxsi", "min": "arith.minsi", "umax": "arith.maxui", "umin": "arith.minui"},
}


def is_pure(op: Operation) -> bool:
    return DECLARATIONS[op.name].pure and op.attrs.get("pure", True)


def is_atomic(op: Operation) -> bool:
    """Whether an access may meet those of other threads, as atomic and volatile ones may."""
    return op.name in ATOMICS or op.name == "tle.buffer_atomic" or bool(op.attrs.get("volatile"))


def commute(first: Operation, second: Operation) -> bool:
    """Whether two accesses are atomics that leave the same in memory in either order."""
    is_update = first.name == second.name and first.name in ("tt.atomic_rmw", "tle.buffer_atomic")
    return is_update and first.attrs["kind"] == second.attrs["kind"] in ATOMIC_ARITHMETIC


def has_effects(op: Operation) -> bool:
    """Whether the operation, or one inside it, must run even if nothing uses its results."""
    if op.name in CONTROL_FLOW:
        return op.name == "scf.while" or any(has_effects(inner) for region in op.regions for inner in region.ops)
    declared = DECLARATIONS[op.name]
    return not (is_pure(op) or (declared.discardable and not op.attrs.get("volatile")) or declared.terminator)


def constant_of(value: Value) -> int | float | None:
    """The number that a scalar constant, or every element of a splat of one, holds."""
    if splat := value.defined_by("tt.splat", "tt.broadcast", "tt.expand_dims"):
        return constant_of(splat.operands[0])
    constant = value.defined_by("arith.constant")
    return constant.attrs["value"] if constant else None


def untransposed(tensor: Value) -> Value:
    """The tensor under any transposes."""
    while turn := tensor.defined_by("tt.trans"):
        tensor = turn.operands[0]
    return tensor


def is_transposed(tensor: Value) -> bool:
    """Whether the transposes that make a tensor leave its axes in another order. They may cancel, or move no axis."""
    axes = list(range(len(tensor.shape)))
    while turn := tensor.defined_by("tt.trans"):
        tensor, axes = turn.operands[0], [turn.attrs["order"][axis] for axis in axes]
    return axes != sorted(axes)


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, BufferType)


def root_of(buffer: Value) -> Value:
    """The buffer under any views. After ``resolve_buffers`` this is always the result of a ``tle.alloc``."""
    while view := buffer.defined_by("tle.subview"):
        buffer = view.operands[0]
    return buffer


def is_shared(buffer: Value) -> bool:
    """Whether a value is a buffer that stays in memory which all warps of a program reach, or a view of one."""
    alloc = root_of(buffer).defined_by("tle.alloc")
    return alloc is not None and "shared" in alloc.attrs


def is_addressed(buffer: Value) -> bool:
    """Whether the kernel takes pointers into a buffer's allocation."""
    alloc = root_of(buffer).defined_by("tle.alloc")
    return alloc is not None and "addressed" in alloc.attrs


def is_remote(buffer: Value) -> bool:
    """Whether other programs of the cluster reach a buffer's allocation."""
    alloc = root_of(buffer).defined_by("tle.alloc")
    return alloc is not None and alloc.attrs.get("addressed") == "cluster"


def role_of(op: Operation) -> Block | None:
    """The region of ``tle.concurrent`` that an op is in."""
    regions = (inner.parent for inner in (op, *op.ancestors()))
    return next((block for block in regions if block and block.parent and block.parent.name == "tle.concurrent"), None)


def _operands(op: Operation, names: str) -> list[Value]:
    positions = DECLARATIONS[op.name].positions
    found: list[Value] = []
    for name in names.split():
        entry = op.operands[positions[name]] if name in positions else getattr(op.named, name)
        found += [entry] if isinstance(entry, Value) else entry or []
    return found


def _buffers(op: Operation, names: str) -> list[Value]:
    return list(filter(is_buffer, _operands(op, names))) if names else []


def _pointers(op: Operation, names: str) -> list[Value]:
    found = _operands(op, names) if names else ()
    return [value for value in found if not is_buffer(value) and isinstance(value.element, PointerType)]


def buffers_read(op: Operation) -> list[Value]:
    return _buffers(op, DECLARATIONS[op.name].reads)


def buffers_written(op: Operation) -> list[Value]:
    return _buffers(op, DECLARATIONS[op.name].writes)


def pointers_read(op: Operation) -> Value | None:
    """The addresses in global memory that the operation reads."""
    return next(iter(_pointers(op, DECLARATIONS[op.name].reads)), None)


def pointers_written(op: Operation) -> Value | None:
    """The addresses in global memory that the operation writes."""
    return next(iter(_pointers(op, DECLARATIONS[op.name].writes)), None)


def pointers_touched(op: Operation) -> list[Value]:
    """Every operand through which the operation reads or writes global memory."""
    declared = DECLARATIONS[op.name]
    return _pointers(op, declared.reads) + _pointers(op, declared.writes) if declared.reads or declared.writes else []


def accessed_type(access: Operation) -> ElementType:
    """What one of ``BUFFER_ACCESSES`` moves. Its offsets count these, which need not be the buffer's own elements."""
    return (access.results or access.operands[3:])[0].element
