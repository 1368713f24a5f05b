"""Orders the ops of a kernel into phases, which alternate between the vector cores and the cube.

Both units run the *nests*, which are the loops and branches that hold dots. The nests cut a block into segments. In a
segment each op takes the earliest position that its operands allow: an even one on the vector cores, an odd one on the
cube. In an innermost loop each pair of positions is a stage, which works one iteration behind the stage before it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.units import CUBE, VECTOR
from tle_codegen.errors import Note
from tle_codegen.location import Location
from tle_codegen.machine import Machine
from tle_codegen.passes.threads.fusion import Unsuited

#: The positions of one segment. The last is that of the nest which ends it.
SEGMENT = 1 << 16
_VIEWS = ("tt.splat", "tt.expand_dims", "tt.broadcast", "tt.trans")
_INDEX_OPS = {*ir.ops.ELEMENTWISE, *_VIEWS, "tt.reshape", "tt.make_range"}


class Cores(NamedTuple):
    """What the scheduler must know of a target."""

    machine: Machine
    #: The loads of a function that the cube can make by itself.
    direct_loads: Callable[[ir.Function], set[ir.Operation]]
    #: The attributes of an event from a unit, which follows its writes or else its reads.
    route: Callable[[str, bool], dict[str, Any]]
    #: The id of the barrier between the vector cores. The ids below it are for events.
    barrier_id: int
    #: The hint that gives a load its number of copies.
    copies_hint: str
    #: The share of a memory to plan for, where that is not all of it.
    shares: Mapping[str, float]

    def room(self, memory: str) -> int:
        return int(self.machine.memories[memory] * self.shares.get(memory, 1))


@dataclass(eq=False)
class Storage:
    """Where a value stays between phases."""

    value: ir.Value
    #: The block at whose start it is allocated, if it is the vector cores' own. ``None`` if it passes between units.
    scope: ir.Block | None
    #: The loop body in whose iterations it takes each of its ``depth`` slots in turn.
    body: ir.Block | None = None
    depth: int = 1
    #: For the vector cores' own: the axis of which each has half, and whether that half is in its own memory.
    dim: int | None = None
    on_chip: bool = False
    #: Stands for the current slot in the ops of a task.
    buffer: ir.Value = field(init=False)

    def __post_init__(self) -> None:
        element = self.value.element
        if not self.value.shape or not isinstance(element, ir.ScalarType) or element.bits not in (8, 16, 32):
            refuse(f"a value of type {self.value.type} would have to be kept between stages", self.value)
        self.buffer = ir.Operation("tle.alloc", [], [ir.BufferType(self.value.shape, element, ir.Space.UB)]).result


@dataclass(eq=False)
class Phase:
    """The work of one unit at one position of a block, or a nest."""

    block: ir.Block
    position: int
    nest: ir.Operation | None = None
    stage: int = 0
    #: The vector cores' ops with effects, or the last dot of each sum that a loop keeps on the cube.
    effects: list[ir.Operation] = field(default_factory=list)
    writes: list[tuple[ir.Value, Storage]] = field(default_factory=list)

    @property
    def unit(self) -> str | None:
        return None if self.nest else CUBE if self.position % 2 else VECTOR


@dataclass(eq=False)
class Channel:
    """All that one phase sends to the other unit. The readers are the phases of its block that hold a use."""

    writer: Phase
    readers: list[Phase] = field(default_factory=list)
    depth: int = 1


def location_of(place: ir.Value | ir.Operation) -> Location | None:
    owner = place.owner if isinstance(place, ir.Value) else place
    op = owner.parent if isinstance(owner, ir.Block) else owner
    return op.location if op else None


def refuse(reason: str, place: ir.Value | ir.Operation) -> NoReturn:
    raise Unsuited(Note(reason, location_of(place)))


def block_of(value: ir.Value) -> ir.Block:
    block = value.owner if isinstance(value.owner, ir.Block) else value.owner.parent
    assert block
    return block


def chain_of(product: ir.Value) -> list[ir.Operation]:
    """The dots that add up to a value, in order."""
    dots: list[ir.Operation] = []
    while dot := product.defined_by("tt.dot"):
        dots, product = [dot, *dots], dot.operands[2]
    return dots


def is_nest(op: ir.Operation) -> bool:
    return bool(op.regions) and any(inner.name == "tt.dot" for inner in op.walk())


def stages_of(block: ir.Block | None) -> int:
    """How many stages the author has asked for, if the block is the body of a loop."""
    return int(block.parent.attrs.get("pipeline") or 1) if block and block.parent else 1


def _on_vector(position: int) -> int:
    return position + position % 2


class Plan:
    """The phases of a function whose buffers are values, after ``separate_addends``. Raises :class:`Unsuited`."""

    def __init__(self, function: ir.Function, cores: Cores) -> None:
        self.cores, self.users = cores, function.users()
        #: Scalars, and tensors made of ranges and scalars. Both units compute these for themselves, in every stage.
        self.common: set[ir.Value] = set(function.args)
        self.common_ops: set[ir.Operation] = set()
        #: The values that are computed once, in one phase. Each task that needs any other computes it again.
        self.placed: set[ir.Value] = set()
        self._follows_placed: set[ir.Value] = set()
        #: What the loops keep on the cube, as their arguments and results.
        self.sums: set[ir.Value] = set()
        #: The position from which on a value exists, and that of each op.
        self.ready: dict[ir.Value, int] = {}
        self.positions: dict[ir.Operation, int] = {}
        self.phases: dict[ir.Block, dict[int, Phase]] = defaultdict(dict)
        #: Where the vector cores read a placed value, and where the cube reads an operand that it cannot load.
        self.stored: dict[ir.Value, Storage] = {}
        self.operands: dict[ir.Value, Storage] = {}
        self.loaded_by_cube: set[ir.Value] = set()
        self.channels: dict[Phase, Channel] = {}
        self._direct_loads = cores.direct_loads(function)
        self._writers: dict[Storage, Phase] = {}
        self._uses: list[tuple[Storage, Phase]] = []
        self._pending: list[tuple[Phase, ir.Value | ir.Operation]] = []
        #: The vector positions of a loop body whose stage goes on into the next one.
        self._joined: dict[ir.Block, set[int]] = {}
        self._classify(function.body)
        self._order(function.body)
        self._connect()
        self._size_rings()

    def phases_of(self, block: ir.Block) -> list[Phase]:
        return [phase for _, phase in sorted(self.phases[block].items())]

    def is_pipelined(self, block: ir.Block) -> bool:
        return block.parent is not None and block.parent.name == "scf.for" and not any(map(is_nest, block.ops))

    def inputs(self, values: Iterable[ir.Value], phase: Phase | None = None) -> list[ir.Value]:
        """The values and what they are computed from, as far back as the placed values of other phases."""
        found = backward_slice(values, lambda value: value not in self.common and not self.is_read(value, phase))
        return [value for value in found if value not in self.common]

    def is_read(self, value: ir.Value, phase: Phase | None) -> bool:
        """Whether a vector phase gets a value from memory."""
        op = value.op
        is_own = phase and op and op.parent is phase.block and self.positions.get(op) == phase.position
        return value in self.placed and not is_own

    # What kind of value each one is

    def _classify(self, block: ir.Block) -> None:
        captured = [value for op in block.ops if is_nest(op) for value in ir.flow.captured_values(op)]
        used_in_nests = set(backward_slice(captured, lambda value: value.defined_by(*_VIEWS)))
        for op in block.ops[:-1]:
            inputs = ir.flow.captured_values(op)
            follows = not self._follows_placed.isdisjoint(inputs)
            if is_nest(op):
                self._classify_nest(op)
            elif self.common.issuperset(inputs) and _is_cheap(op):
                self.common.update(op.results)
                self.common_ops.add(op)
            elif op.name in _VIEWS:
                self._follows_placed.update(op.results if follows else ())
            elif (
                follows
                or op.name == "tt.dot"
                or ir.ops.has_effects(op)
                or any(len(value.shape) == 1 and value.element.is_float for value in used_in_nests & {*op.results})
            ):
                self._place(op.results)

    def _place(self, values: list[ir.Value]) -> None:
        self.placed.update(values)
        self._follows_placed.update(values)

    def _classify_nest(self, op: ir.Operation) -> None:
        if op.name not in ("scf.for", "scf.if"):
            refuse("a dot stands in a `while` loop", op)
        values = op.results + [arg for region in op.regions for arg in region.args]
        self.common.update(value for value in values if not value.shape)
        self._place([value for value in values if value.shape])
        for region in op.regions:
            self._classify(region)
        handed_on = [source for source, _ in ir.flow.region_edges(op) if not source.shape]
        if not self.common.issuperset(ir.flow.control_operands(op) + handed_on):
            refuse("the cube would need a scalar here that a vector core computes", op)
        for carried, result in zip(op.regions[0].args[1:], op.results):
            if any(user.name == "tt.dot" and user.operands[2] is carried for user in self.users.get(carried, ())):
                self.sums |= {carried, result}

    def _is_direct(self, source: ir.Value) -> bool:
        return source.op in self._direct_loads and self.common.issuperset(source.op.operands)

    # Positions

    def _order(self, block: ir.Block) -> None:
        """A carried tensor is read as late as it is written, unless a dot lies between: that joins their stages."""
        states = [arg for arg in block.args if arg in self.placed and arg not in self.sums]
        reads = dict.fromkeys(states, 0)
        for _ in range(len(states) + 2 if self.is_pipelined(block) else 0):
            if reads == (reads := self._try_order(block, reads)):
                break
        else:
            reads = dict.fromkeys(states, 0)
        writes = self._try_order(block, reads)
        for op in block.ops[:-1]:
            if is_nest(op):
                self._phase(block, self.positions[op]).nest = op
                self._keep_state(op)
            elif op not in self.common_ops and ir.ops.has_effects(op):
                self._phase(block, self.positions[op]).effects.append(op)
        holder = block.parent
        for position, yielded in enumerate(block.terminator.operands if holder else ()):
            assert holder
            if (result := holder.results[position]) in self.sums:
                assert yielded.op
                self._phase(block, self.ready[yielded]).effects.append(yielded.op)
            elif result.shape:
                at = writes[block.args[1 + position]] if block.args else self._when(yielded, block)
                self._phase(block, at).writes.append((yielded, self.stored[result]))
        if self.is_pipelined(block):
            self._joined[block] = {at for state in states for at in range(reads[state], writes[state], 2)}

    def _when(self, value: ir.Value, block: ir.Block) -> int:
        """The first position of a block at which the vector cores can have a value."""
        return _on_vector(self.ready.get(value, 0)) if block_of(value) is block else 0

    def _try_order(self, block: ir.Block, reads: dict[ir.Value, int]) -> dict[ir.Value, int]:
        """Gives each op a position, and returns where each carried tensor can be overwritten."""
        self.ready |= reads
        start, uses = 0, []
        for op in block.ops[:-1]:
            inputs = ir.flow.captured_values(op)
            at = max([start, *(self._when(value, block) for value in inputs)])
            if is_nest(op):
                start += SEGMENT
                self.positions[op], at = start - 1, start
            elif op.name == "tt.dot":
                sources = [ir.ops.untransposed(operand) for operand in op.operands[:2]]
                earlier = [self.positions[dot] for dot in chain_of(op.operands[2])]
                at = self.positions[op] = max([start + 1, *earlier, *(self._when(each, block) + 1 for each in sources)])
                uses += [(self._when(source, block), [source]) for source in sources]
            else:
                self.positions[op] = at
            if op.name != "tt.dot" and (ir.ops.has_effects(op) or is_nest(op) or self.placed.intersection(op.results)):
                uses.append((at, inputs))
            self.ready |= {result: at + (result in self.sums) for result in op.results}
        yields = {arg: value for arg, value in zip(block.args[1:], block.terminator.operands) if arg in reads}
        writes = {state: max(reads[state], self._when(value, block)) for state, value in yields.items()}
        # Handing one carried tensor on to another reads it too, so this takes a round for each.
        for _ in yields:
            uses += [(writes[state], [value]) for state, value in yields.items()]
            for at, values in uses:
                writes |= {state: max(writes[state], at) for state in self.inputs(values) if state in writes}
            uses = []
        return writes

    def _phase(self, block: ir.Block, position: int) -> Phase:
        return self.phases[block].setdefault(position, Phase(block, position))

    def _keep_state(self, nest: ir.Operation) -> None:
        """Gives storage to the tensors that a nest hands on. A loop takes over that of an earlier nest's result."""
        block = nest.parent
        assert block
        for position, result in enumerate(nest.results):
            if not result.shape or result in self.sums:
                continue
            self.stored[result] = Storage(result, block)
            if nest.name == "scf.for":
                init, start = nest.operands[3 + position], self.positions[nest] + 1 - SEGMENT
                is_sole = self.users[init] == [nest] and nest.operands.count(init) == 1
                if is_sole and init.op and init.op.parent is block and init in self.stored:
                    self.stored[result] = self.stored[init]
                else:
                    self._phase(block, max(start, self._when(init, block))).writes.append((init, self.stored[result]))
                self.stored[nest.regions[0].args[1 + position]] = self.stored[result]
        for region in nest.regions:
            self._order(region)

    # Storage and channels

    def _connect(self) -> None:
        """Follows what each phase needs. That may add writes to earlier phases, which are followed in turn."""
        for phase in (phase for phases in self.phases.values() for phase in phases.values()):
            self._pending += [(phase, op) for op in phase.effects]
            self._pending += [(phase, value) for value, _ in phase.writes]
        while self._pending:
            phase, root = self._pending.pop()
            if phase.unit == CUBE:
                dots = chain_of(root if isinstance(root, ir.Value) else root.result)
                sources = [ir.ops.untransposed(operand) for dot in dots for operand in dot.operands[:2]]
                self.loaded_by_cube.update(filter(self._is_direct, sources))
                needed = [(source, self.operands) for source in sources if source not in self.loaded_by_cube]
            else:
                values = self.inputs([root] if isinstance(root, ir.Value) else ir.flow.captured_values(root), phase)
                needed = [(value, self.stored) for value in values if self.is_read(value, phase)]
            for value, table in needed:
                if value not in table:
                    table[value] = self._send(value, to_cube=phase.unit == CUBE)
                self._uses.append((table[value], phase))

    def _send(self, value: ir.Value, to_cube: bool) -> Storage:
        block = block_of(value)
        writer = self._phase(block, self._when(value, block) if to_cube else self.ready[value])
        body = block if self.is_pipelined(block) else None
        outer = body.parent.parent if body and body.parent else block
        storage = Storage(value, None if to_cube or writer.unit == CUBE else outer, body)
        writer.writes.append((value, storage))
        self._writers[storage] = writer
        self._pending.append((writer, value))
        return storage

    def _size_rings(self) -> None:
        """A ring has a slot for each stage from its writer to its last reader, and one more ahead of the cube.

        One between the units has at least as many as the loop's ``num_stages``.
        """
        for block, phases in self.phases.items():
            for phase in phases.values() if self.is_pipelined(block) else ():
                phase.stage = sum(at not in self._joined[block] for at in range(0, phase.position - 1, 2))
        for storage, reader in self._uses:
            if writer := self._writers.get(storage):
                while reader.block is not writer.block:
                    nest = reader.block.parent
                    assert nest and nest.parent
                    reader = self.phases[nest.parent][self.positions[nest]]
                depth = reader.stage - writer.stage + 1
                if storage.scope:
                    storage.depth = max(storage.depth, depth)
                    continue
                channel = self.channels.setdefault(writer, Channel(writer))
                channel.readers = sorted({*channel.readers, reader}, key=lambda phase: phase.position)
                if storage.body:
                    depth = max(depth + (writer.unit == VECTOR), min(stages_of(storage.body), ir.ops.MAX_EVENT_COUNT))
                channel.depth = max(channel.depth, depth)
        for storage, writer in self._writers.items():
            storage.depth = storage.depth if storage.scope else self.channels[writer].depth


def _is_cheap(op: ir.Operation) -> bool:
    if any(value.shape for inner in op.walk() for value in inner.operands + inner.results):
        return op.name in _INDEX_OPS and ir.ops.is_pure(op)
    return op.name == "tt.assume" or not ir.ops.has_effects(op)
