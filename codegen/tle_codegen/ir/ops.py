"""What the declarations say of an op's effects, and how values pass through control flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tle_codegen.ir.core import Block, Function, Operation, Value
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

Node = TypeVar("Node")

#: The vector units of one cube core, and the events between them.
VECTOR_UNITS = 2
EVENT_IDS = 16
#: The attributes of ``tle.concurrent`` that hold the fields of :class:`Thread`.
THREAD_ATTRIBUTES = ("threads", "units", "sizes", "registers")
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


def captured_values(op: Operation) -> list[Value]:
    """The values from outside that the operation, or one inside it, uses."""
    if not op.regions:
        return list(dict.fromkeys(op.operands))
    inside = {value for inner in op.walk() for value in inner.results}
    inside.update(arg for inner in op.walk() for region in inner.regions for arg in region.args)
    return list(dict.fromkeys(value for inner in op.walk() for value in inner.operands if value not in inside))


class Copy(NamedTuple):
    """The operands of ``tle.copy`` or ``tle.async_copy``."""

    src: Value
    dst: Value
    extents: tuple[Value, ...] = ()
    mask: Value | None = None
    other: Value | None = None

    @classmethod
    def of(cls, op: Operation) -> Copy:
        named = op.named
        return cls(named.src, named.dst, tuple(named.extents), named.mask, named.other)

    @property
    def writes_every_element(self) -> bool:
        return not self.extents and (self.mask is None or self.other is not None)


class BoxAxis(NamedTuple):
    """Element ``i`` of a bulk copy lies ``i * stride`` from its start, and exists if ``0 <= index + i < size``."""

    index: Value  # type: ignore[assignment]
    size: Value
    stride: Value

    @classmethod
    def all_of(cls, op: Operation) -> list[BoxAxis]:
        box = op.named.box
        return list(map(cls, box[::3], box[1::3], box[2::3]))


class Loop(NamedTuple):
    """The parts of ``scf.for``."""

    lower: Value
    upper: Value
    step: Value
    inits: list[Value]
    index: Value  # type: ignore[assignment]
    carried: list[Value]
    yielded: list[Value]
    body: Block

    @classmethod
    def of(cls, op: Operation) -> Loop:
        lower, upper, step, *inits = op.operands
        (body,) = op.regions
        return cls(lower, upper, step, inits, body.args[0], body.args[1:], body.terminator.operands, body)


class Thread(NamedTuple):
    """A thread of control. Its name is only for messages, and for telling it from other threads."""

    name: str
    #: ``"cube"`` or ``"vector"``, or ``None`` if the target is to place the thread.
    unit: str | None = None
    #: How many vector cores run a thread on that unit, or how many warps an unplaced one. ``None`` leaves it open.
    size: int | None = None
    #: The registers of each GPU thread, if they are not left to the target.
    registers: int | None = None

    @classmethod
    def of(cls, scope: Operation) -> Thread:
        unit = scope.attrs.get("core_mode")
        size = scope.attrs.get("size", VECTOR_UNITS if unit == "vector" else None)
        return cls(scope.attrs.get("role") or scope.attrs["core_mode"], unit, size, scope.attrs.get("registers"))

    @classmethod
    def all_of(cls, concurrent: Operation) -> list[Thread]:
        attrs, unset = concurrent.attrs, [None] * len(concurrent.regions)
        return list(map(cls, *(attrs.get(name, unset) for name in THREAD_ATTRIBUTES)))

    @classmethod
    def around(cls, op: Operation) -> Thread | None:
        """The thread of the innermost ``tle.scope`` or ``tle.concurrent`` around an op."""
        for outer in op.ancestors():
            if outer.name == "tle.scope":
                return cls.of(outer)
            if outer.name == "tle.concurrent" and op.parent:
                return cls.all_of(outer)[outer.regions.index(op.parent)]
            op = outer
        return None

    @staticmethod
    def attributes(threads: Iterable[Thread]) -> dict[str, Any]:
        """The attributes of a ``tle.concurrent`` with these threads."""
        return {name: values for name, values in zip(THREAD_ATTRIBUTES, zip(*threads)) if any(values)}


def loop_indexed_by(value: Value) -> Operation | None:
    """The ``scf.for`` whose index a value is."""
    loop = value.owner.parent if isinstance(value.owner, Block) and value is value.owner.args[0] else None
    return loop if loop and loop.name == "scf.for" else None


def region_edges(op: Operation) -> list[tuple[Value, Value]]:
    """The ``(source, destination)`` pairs along which a control-flow op hands values on."""
    if op.name == "scf.for":
        loop = Loop.of(op)
        return [
            pair
            for values in (loop.inits, loop.yielded)
            for to in (loop.carried, op.results)
            for pair in zip(values, to)
        ]
    if op.name == "scf.while":
        before, after = op.regions
        passed = before.terminator.operands[1:]
        return [
            *zip(op.operands, before.args),
            *zip(after.terminator.operands, before.args),
            *zip(passed, after.args),
            *zip(passed, op.results),
        ]
    if op.name == "tle.concurrent":
        return list(zip((value for region in op.regions for value in region.terminator.operands), op.results))
    if op.name in CONTROL_FLOW:
        return [pair for region in op.regions for pair in zip(region.terminator.operands, op.results)]
    return []


def successor_inputs(op: Operation) -> Sequence[Value | None]:
    """For each operand of a loop or a terminator, a result or region argument that it becomes."""
    holder = op.parent.parent if op.parent and op.name in TERMINATORS else op
    values: list[Value] = []
    if holder and holder.name == "tle.concurrent":
        earlier = holder.regions[: holder.regions.index(op.parent)] if op.parent in holder.regions else []
        values = holder.results[sum(len(region.terminator.operands) for region in earlier) :][: len(op.operands)]
    elif holder and holder.name in CONTROL_FLOW and op.name not in ("scf.if", "tle.scope"):
        values = holder.regions[0].args if holder.name == "scf.while" and op.name != "scf.condition" else holder.results
    return [*[None] * (len(op.operands) - len(values)), *values]


def control_operands(op: Operation) -> list[Value]:
    """The values that decide whether, and how often, the regions of a control-flow op run."""
    if op.name == "scf.while":
        return op.regions[0].terminator.operands[:1]
    return op.operands[:3]


def dependents(function: Function) -> dict[Value, list[Value]]:
    """For each value, those that are computed directly from it, or chosen by it."""
    edges: dict[Value, list[Value]] = defaultdict(list)
    for op in function.walk():
        made, inputs = op.results, op.operands
        if op.name in CONTROL_FLOW:
            made, inputs = op.results + [arg for region in op.regions for arg in region.args], control_operands(op)
        for value in inputs:
            edges[value] += made
        for source, destination in region_edges(op):
            edges[source].append(destination)
    return edges


def reachable(starts: Iterable[Node], edges: Mapping[Node, Iterable[Node]]) -> set[Node]:
    """The starts, and all that the edges lead to from them."""
    reached, pending = set(), list(starts)
    while pending:
        node = pending.pop()
        if node not in reached:
            reached.add(node)
            pending += edges.get(node, ())
    return reached
