"""The vocabulary of TLE IR: families of ops, their effects, and named access to their operands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tle_codegen.ir.core import Block, Function, Operation, Value
from tle_codegen.ir.types import BufferType

Node = TypeVar("Node")

#: The vector units of one cube core, and the events between them.
VECTOR_UNITS = 2
EVENT_IDS = 16


def _names(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


#: Operands and result have one type.
ARITHMETIC = (
    _names("arith", "addi subi muli divsi divui remsi remui andi ori xori shli shrsi shrui maxsi maxui minsi minui")
    | _names("arith", "addf subf mulf divf remf negf maxnumf minnumf maximumf minimumf")
    | _names("math", "absf absi ceil floor cos sin erf exp exp2 log log2 sqrt rsqrt fma")
    | _names("tt", "mulhiui precise_divf precise_sqrt clampf")
)
CASTS = _names("arith", "extsi extui trunci extf truncf sitofp uitofp fptosi fptoui") | _names(
    "tt", "bitcast fp_to_fp ptr_to_int int_to_ptr"
)
#: Each lane of the result depends on that lane of the operands alone.
ELEMENTWISE = ARITHMETIC | CASTS | _names("arith", "cmpi cmpf select") | _names("tt", "addptr extern_elementwise")
#: Lanes move, and keep their values.
SHAPING = _names("tt", "splat unsplat expand_dims broadcast reshape trans join split cat")
SLICES = _names("tle", "extract_slice insert_slice extract_element")
BUFFER_ARITHMETIC = _names("tle", "add sub mul div max min")
ATOMICS = _names("tt", "atomic_rmw atomic_cas atomic_load atomic_store")
PIPE_OPS = _names("tle", "pipe_acquire pipe_commit pipe_wait pipe_release")
SYNC_OPS = PIPE_OPS | _names("tle", "sync_block_set sync_block_wait sync_block_all event_set event_wait")
CONTROL_FLOW = _names("scf", "for if while") | _names("tle", "scope concurrent")
TERMINATORS = _names("scf", "yield condition") | {"tt.return"}

#: The results depend on the operands alone, and nothing else happens.
PURE = (
    ELEMENTWISE
    | SHAPING
    | SLICES
    | _names("tt", "get_program_id get_num_programs make_range reduce scan dot dot_scaled gather histogram")
    | _names("tt", "map_elementwise elementwise_inline_asm")
    | _names("tle", "subview sub_vec_id")
    | {"arith.constant", "ub.poison"}
)
#: Not pure, yet of no consequence when the result is unused.
_DISCARDABLE = _names("tle", "alloc to_tensor pipe") | {"tt.load"}


def is_pure(op: Operation) -> bool:
    return op.name in PURE and op.attrs.get("pure", True)


def has_effects(op: Operation) -> bool:
    """Whether the operation, or one inside it, must run even if nothing uses its results."""
    if op.name in CONTROL_FLOW:
        return op.name == "scf.while" or any(has_effects(inner) for region in op.regions for inner in region.ops)
    discardable = op.name in _DISCARDABLE and not op.attrs.get("volatile")
    return not (is_pure(op) or discardable or op.name in TERMINATORS)


def constant_of(value: Value) -> int | float | None:
    """The number that a scalar constant, or every lane of a splat of one, holds."""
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


def buffers_read(op: Operation) -> list[Value]:
    if op.name in ("tle.copy", "tle.to_tensor"):
        return [op.operands[0]] if is_buffer(op.operands[0]) else []
    return op.operands[:2] if op.name in BUFFER_ARITHMETIC else []


def buffers_written(op: Operation) -> list[Value]:
    if op.name in ("tle.copy", "tle.write"):
        return [op.operands[1]] if is_buffer(op.operands[1]) else []
    return op.operands[2:] if op.name in BUFFER_ARITHMETIC else []


def pointers_read(op: Operation) -> Value | None:
    """The addresses in global memory that the operation reads."""
    reads = op.name in ("tt.load", "tle.copy") or op.name in ATOMICS - {"tt.atomic_store"}
    return op.operands[0] if reads and not is_buffer(op.operands[0]) else None


def pointers_written(op: Operation) -> Value | None:
    """The addresses in global memory that the operation writes."""
    if op.name == "tle.copy":
        return None if is_buffer(op.operands[1]) else op.operands[1]
    return op.operands[0] if op.name == "tt.store" or op.name in ATOMICS - {"tt.atomic_load"} else None


def captured_values(op: Operation) -> list[Value]:
    """The values from outside that the operation, or one inside it, uses."""
    inside = {value for inner in op.walk() for value in inner.results}
    inside.update(arg for inner in op.walk() for region in inner.regions for arg in region.args)
    return list(dict.fromkeys(value for inner in op.walk() for value in inner.operands if value not in inside))


class Copy(NamedTuple):
    """The operands of ``tle.copy``."""

    src: Value
    dst: Value
    extents: tuple[Value, ...] = ()
    mask: Value | None = None
    other: Value | None = None

    @classmethod
    def of(cls, op: Operation) -> Copy:
        src, dst, *rest = op.operands
        count = len(src.shape) if op.attrs["bounded"] else 0
        return cls(src, dst, tuple(rest[:count]), *rest[count:])

    @property
    def writes_every_lane(self) -> bool:
        return not self.extents and (self.mask is None or self.other is not None)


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


def flows(op: Operation) -> list[tuple[Value, Value]]:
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


def receivers(op: Operation) -> Sequence[Value | None]:
    """For each operand of a loop or a terminator, a result or region argument that it becomes."""
    holder = op.parent.parent if op.parent and op.name in TERMINATORS else op
    values: list[Value] = []
    if holder and holder.name == "tle.concurrent":
        earlier = holder.regions[: holder.regions.index(op.parent)] if op.parent in holder.regions else []
        values = holder.results[sum(len(region.terminator.operands) for region in earlier) :][: len(op.operands)]
    elif holder and holder.name in CONTROL_FLOW and op.name not in ("scf.if", "tle.scope"):
        values = holder.regions[0].args if holder.name == "scf.while" and op.name != "scf.condition" else holder.results
    return [*[None] * (len(op.operands) - len(values)), *values]


def steering(op: Operation) -> list[Value]:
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
            made, inputs = op.results + [arg for region in op.regions for arg in region.args], steering(op)
        for value in inputs:
            edges[value] += made
        for source, destination in flows(op):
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
