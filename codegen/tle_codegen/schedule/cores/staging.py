"""Emits a plan as one scope for the cube and one for the vector cores, joined by rings of buffers and events.

Each channel has one event id. From its writer the event counts the slots that are filled, and from its reader those
that are free. In trip ``t`` of a pipelined loop, a unit runs its stage ``s`` for iteration ``t - s``.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.units import CUBE, VECTOR
from tle_codegen.errors import Note
from tle_codegen.ir.ops import VECTOR_UNITS
from tle_codegen.passes.simplify import simplify
from tle_codegen.passes.threads.variables import VariableBuilder, variables_to_values
from tle_codegen.schedule.cores.hazards import overlapping_stores
from tle_codegen.schedule.cores.phases import SEGMENT, Channel, Cores, Phase, Plan, Storage, refuse
from tle_codegen.schedule.cores.products import BLOCK, Products
from tle_codegen.schedule.cores.scalars import separate_scalars
from tle_codegen.schedule.cores.sums import UNUSED_IF_EMPTY, separate_addends
from tle_codegen.schedule.cores.tasks import LOAD_COPIES, Task, plan_tasks
from tle_codegen.schedule.split import PartRewriter
from tle_codegen.target import AliasAssumptions

OFF_CHIP = "off_chip"
_OTHER = {CUBE: VECTOR, VECTOR: CUBE}


def divide_between_cores(
    function: ir.Function, cores: Cores, aliasing: AliasAssumptions
) -> tuple[ir.Function, list[Note]]:
    """The scheduled function, and a remark on each pipelined loop. Raises :class:`Unsuited`.

    The function has no buffers, and no effects but stores and atomic updates that commute.
    """
    for dot in (op for op in function.walk() if op.name == "tt.dot"):
        if len(dot.result.shape) > 2 or any(size % BLOCK for operand in dot.operands for size in operand.shape):
            refuse(f"this dot is batched, or has a side that is no multiple of {BLOCK}", dot)
        if dot.result.element.bits != 32:
            refuse("this dot does not sum in 32 bits", dot)
    function = simplify(separate_scalars(separate_addends(function, cores.machine.memories["L0C"])))
    plan = Plan(function, cores)
    if len(plan.channels) > cores.barrier_id:
        refuse("the stages would need more events than there are", list(plan.channels)[-1].writes[0][0])
    tasks = plan_tasks(plan, list(function.walk()))
    overlapping = overlapping_stores(function, plan, [task for some in tasks.values() for task in some], aliasing)
    return simplify(variables_to_values(_Stager(plan, tasks, overlapping).build(function))), _remarks(plan)


def _remarks(plan: Plan) -> list[Note]:
    return [
        Note(f"the cube and the vector cores run this loop as {count} stages that overlap", block.parent.location)
        for block, phases in plan.phases.items()
        if block.parent and (count := len(phases)) > 1 and plan.is_pipelined(block)
        if any(channel.depth > 1 for channel in plan.channels.values() if channel.writer.block is block)
    ]


class _Stager(ir.Rewriter, VariableBuilder):
    def __init__(self, plan: Plan, tasks: dict[Phase, list[Task]], overlapping: set[ir.Operation]) -> None:
        super().__init__()
        self.plan, self.tasks, self.overlapping = plan, tasks, overlapping
        self.products = Products(plan, self, self._view)
        self.storage = list(dict.fromkeys([*plan.stored.values(), *plan.operands.values()]))
        self.ids = {channel: number for number, channel in enumerate(plan.channels.values())}
        self.buffers: dict[Storage, ir.Value] = {}
        self.unit = CUBE
        #: For each loop body, a variable that counts the iterations of all its runs, and this iteration's count.
        self.counters: dict[ir.Block, ir.Value] = {}
        self.counts: dict[ir.Block | None, ir.Value] = {}

    def build(self, function: ir.Function) -> ir.Function:
        self.location = function.location
        with self.inside(ir.Block(arg.type for arg in function.args)) as body:
            self.bind(function.args, body.args)
            ir.inherit(function.args, body.args)
            for storage in self.storage:
                if not storage.on_chip:
                    self._allocate(storage)
            for self.unit in (VECTOR, CUBE):
                self.op("tle.scope", [], [], [self.region((), partial(self._thread, function))], core_mode=self.unit)
            self.op("tt.return")
        return ir.Function(function.name, body, function.location)

    def _thread(self, function: ir.Function) -> None:
        """A reader frees every slot first. The writer collects them last, so that no event stays set."""
        self.counters = {block: self.declare(self.constant(0)) for block in self.plan.phases}
        slots = [channel for channel in self.ids for _ in range(channel.depth)]
        for channel in slots:
            if channel.writer.unit != self.unit:
                self._signal(channel, sets=True)
        self._block(function.body, self.plan.phases_of(function.body))
        for channel in slots:
            if channel.writer.unit == self.unit:
                self._signal(channel, sets=False)

    def _signal(self, channel: Channel, sets: bool) -> None:
        sender = self.unit if sets else _OTHER[self.unit]
        route = self.plan.cores.route(sender, sender == channel.writer.unit)
        self.op("tle.sync_block_set" if sets else "tle.sync_block_wait", [self.constant(self.ids[channel])], **route)

    # Storage

    def _slot_shape(self, storage: Storage) -> list[int]:
        halved = storage.dim if storage.on_chip else None
        return [size // VECTOR_UNITS if dim == halved else size for dim, size in enumerate(storage.value.shape)]

    def _allocate(self, storage: Storage) -> None:
        """The slots of a ring follow each other along the first axis."""
        (rows, *rest), element = self._slot_shape(storage), storage.value.element
        assert isinstance(element, ir.ScalarType)
        type = ir.BufferType((rows * storage.depth, *rest), element, ir.Space.UB if storage.on_chip else ir.Space.L1)
        self.buffers[storage] = self.value("tle.alloc", [], type, **({} if storage.on_chip else {OFF_CHIP: True}))
        self.buffers[storage].name = storage.value.name

    def _view(self, storage: Storage, offsets: Sequence[ir.Value], sizes: Sequence[int]) -> ir.Value:
        first, *rest = offsets
        if storage.depth > 1:
            slot = self.binary("remsi", self.counts[storage.body], storage.depth)
            first = self.binary("addi", self.binary("muli", slot, self._slot_shape(storage)[0]), first)
        buffer = self.buffers[storage]
        return buffer if buffer.shape == tuple(sizes) else self.subview(buffer, [first, *rest], sizes)

    # Control flow

    def _block(self, block: ir.Block, phases: Sequence[Phase]) -> None:
        """Emits this unit's share of some phases, with the common ops of the block between them."""
        for storage in self.storage:
            if storage.on_chip and storage.scope is block and self.unit == VECTOR:
                self._allocate(storage)
        common = [op for op in block.ops if op in self.plan.common_ops]
        for phase in [*(phase for phase in phases if phase.unit in (self.unit, None)), None]:
            end = (phase.position // SEGMENT + 1) * SEGMENT if phase else math.inf
            self.rewrite_ops([op for op in common if self.plan.positions[op] < end])
            common = [op for op in common if self.plan.positions[op] >= end]
            if phase:
                self._phase(phase)

    def _phase(self, phase: Phase) -> None:
        incoming = [channel for channel in self.ids if channel.writer.unit != self.unit]
        outgoing = [channel for channel in self.ids if channel.writer is phase]
        for channel in [channel for channel in incoming if channel.readers[0] is phase] + outgoing:
            self._signal(channel, sets=False)
        if phase.nest:
            self._nest(phase.nest)
        elif self.unit == VECTOR:
            for task in self.tasks[phase]:
                self._task(task)
        else:
            for dot in phase.effects:
                self.bind(dot.results, [self.products.add_to_sum(dot.result)])
            for value, storage in sorted(phase.writes, key=lambda write: write[0] not in self.plan.sums):
                self.products.store(value, storage)
        for channel in outgoing + [channel for channel in incoming if channel.readers[-1] is phase]:
            self._signal(channel, sets=True)

    def _is_carried(self, value: ir.Value) -> bool:
        """Whether this unit hands a nest's result on as a value."""
        return not value.shape or (value in self.plan.sums and self.unit == CUBE)

    def _nest(self, op: ir.Operation) -> None:
        if self.unit == CUBE:
            self.products.load_resident(op)
        self.location = op.location
        kept = [position for position, result in enumerate(op.results) if self._is_carried(result)]

        def branch(block: ir.Block) -> list[ir.Value]:
            self._block(block, self.plan.phases_of(block))
            return self.mapped(block.terminator.operands[position] for position in kept)

        if op.name == "scf.if":
            results = self.if_(self[op.operands[0]], *(partial(branch, region) for region in op.regions))
        else:
            results = self._loop(op, kept)
        self.bind([op.results[position] for position in kept], results)
        self.products.drop_resident(op)

    def _loop(self, op: ir.Operation, kept: list[int]) -> list[ir.Value]:
        """Each stage has its own copy of the scalars that the loop carries."""
        loop, (lower, upper, step) = ir.Loop.of(op), self.mapped(op.operands[:3])
        phases = [phase for phase in self.plan.phases_of(loop.body) if phase.unit in (self.unit, None)]
        stages = sorted({phase.stage for phase in phases}) or [0]
        variables = {stage: [self.declare(self[loop.inits[position]]) for position in kept] for stage in stages}
        period = math.lcm(*(storage.depth for storage in self.storage if storage.body is loop.body))
        counter = self.counters[loop.body]
        counts = {stage: self.declare(self.read(counter)) for stage in stages}

        def run(stage: int, index: ir.Value) -> None:
            self.bind([loop.index], [index])
            index.facts = dict(loop.index.facts)
            self.bind([loop.carried[position] for position in kept], list(map(self.read, variables[stage])))
            count = self.counts[loop.body] = self.read(counts[stage])
            self._block(loop.body, [phase for phase in phases if phase.stage == stage])
            self.assign(variables[stage], self.mapped(loop.yielded[position] for position in kept))
            self.assign([counts[stage]], [self.binary("remsi", self.binary("addi", count, 1), period)])

        if len(stages) == 1:
            new = self.for_(lower, upper, step, [], partial(run, stages[0]))
        else:
            new = self._skewed_loop(lower, upper, step, stages, run)
        if self.unit == VECTOR and self.plan.is_pipelined(loop.body):
            new.attrs["pipeline"] = LOAD_COPIES
        elif any(phase.effects for phase in phases if phase.unit == CUBE):
            new.attrs |= {name: op.attrs[name] for name in ("pipeline", UNUSED_IF_EMPTY) if name in op.attrs}
        self.assign([counter], [self.read(counts[stages[0]])])
        return list(map(self.read, variables[stages[0]]))

    def _skewed_loop(
        self, lower: ir.Value, upper: ir.Value, step: ir.Value, stages: list[int], run: Callable[[int, ir.Value], None]
    ) -> ir.Operation:
        assert isinstance(lower.type, ir.ScalarType)
        low, high, stride = (self.int_cast(bound, ir.I64) for bound in (lower, upper, step))
        span = self.binary("addi", self.binary("subi", high, low), self.binary("subi", stride, 1))
        trips = self.int_cast(self.binary("maxsi", self.binary("divsi", span, stride), 0), lower.type)

        def trip(number: ir.Value) -> None:
            for stage in stages:
                own = self.binary("subi", number, stage - stages[0])
                is_on = self.binary("andi", self.compare("sge", own, 0), self.compare("slt", own, trips))
                self.if_(is_on, partial(iteration, stage, own))

        def iteration(stage: int, own: ir.Value) -> None:
            run(stage, self.binary("addi", lower, self.binary("muli", self.binary("maxsi", own, 0), step)))

        zero, one = (self.constant(number, lower.type) for number in (0, 1))
        return self.for_(zero, self.binary("addi", trips, stages[-1] - stages[0]), one, [], trip)

    # The vector cores' tasks

    def _task(self, task: Task) -> None:
        """What is the same in all strips is computed before them, and written after them."""
        axis, core = task.axis, self.value("tle.sub_vec_id", [], ir.I32)
        cut = task.ops_of_strips(axis) if axis else []
        whole = [op for op in task.ops if op not in cut or (axis and axis.also_whole.intersection(op.results))]
        for buffer, storage in task.storage.items():
            if not (axis and buffer in axis.dims):
                self.bind([buffer], [self._view(storage, [self.constant(0)] * len(buffer.shape), buffer.shape)])
        if any(storage.scope and not storage.on_chip for storage in task.storage.values()):
            self.op("tt.barrier")
        self.rewrite_ops(op for op in whole if not ir.ops.has_effects(op))
        if task.strips > 1:
            bounds = [self.constant(number) for number in (0, task.strips, 1)]
            loop = self.for_(bounds[0], bounds[1], bounds[2], [], partial(self._strip, task, cut, core))
            loop.attrs["pipeline"] = LOAD_COPIES
        elif axis:
            self._strip(task, cut, core, self.constant(0))
        for op in filter(ir.ops.has_effects, whole):
            if op.name == "tle.write" and task.storage[op.operands[1]].on_chip:
                self.rewrite_ops([op])
            else:
                self.if_(self.compare("eq", core, 0), partial(self.rewrite_ops, [op]))
        if any(inner in self.overlapping for op in task.effects for inner in op.walk()):
            self.op("tle.sync_block_all", mode="all_sub_vector", event_id=self.plan.cores.barrier_id)

    def _strip(self, task: Task, ops: list[ir.Operation], core: ir.Value, strip: ir.Value) -> None:
        axis, count = task.axis, task.strips * VECTOR_UNITS
        assert axis
        index = self.binary("addi", self.binary("muli", core, task.strips), strip)
        part = PartRewriter(self, axis, count, index)
        for buffer, storage in task.storage.items():
            if (dim := axis.dims.get(buffer)) is not None:
                sizes = axis.shape_of_part(buffer, count)
                offsets = [self.constant(0)] * len(sizes)
                offsets[dim] = self.binary("muli", strip if storage.on_chip else index, sizes[dim])
                part.parts[buffer, dim] = self._view(storage, offsets, sizes)
        for op in ops:
            if op.name == "tle.write" and _may_overtake_read(op, task):
                self.op("tt.barrier")
            part.emit([op])


def _may_overtake_read(write: ir.Operation, task: Task) -> bool:
    """Whether the task reads the same global memory, and the write does not depend on that read."""
    tensor, buffer = write.operands
    is_read = any(op.name == "tle.to_tensor" and op.operands[0] is buffer for op in task.ops)
    return is_read and not task.storage[buffer].on_chip and buffer not in backward_slice([tensor], lambda value: True)
