"""Divides a sequential function between threads, and joins them by pipes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tle_codegen import ir
from tle_codegen.passes.dead_code import Node, Sweeper, needs_of
from tle_codegen.passes.simplify import simplify
from tle_codegen.passes.threads.variables import VariableBuilder, variables_to_values
from tle_codegen.schedule.channels import Channel, Message, find_channels, slot_type

#: Each thread does these for itself, so what is sent is never larger than it has to be.
_REPEATED = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tle.subview")
#: The order of what stands before one op. A thread sends before it waits for its own dots to release their operands.
_SEND, _CLOSE, _OPEN = range(1, 4)
_COMMIT = 0


class Partition:
    """Threads are numbers. An op runs on the thread that ``pins`` gives it, or else follows its operands.

    An op with operands from several threads goes to the highest. An op that depends on no pinned op is repeated by each
    thread that needs it, unless it has effects, and then it goes to ``default``. So the caller pins every load that
    cannot be repeated, and knows that no thread touches global memory that another writes. An ``offered`` value is
    computed by one thread for all, and draws no other op to that thread.

    Each thread gets its own copy of the control flow. A value that another thread needs is sent through a pipe, and a
    buffer that another thread reads becomes a pipe's ring. Set the capacities of ``channels`` before :meth:`emit`. The
    function must have resolved buffers, and no threads, pipes or events. Raises ``Unschedulable``.
    """

    def __init__(
        self,
        function: ir.Function,
        count: int,
        pins: Mapping[ir.Operation, int],
        default: int,
        offered: Mapping[ir.Value, int] | None = None,
    ) -> None:
        self.function = function
        homes = _homes(function, pins, default)
        homes.update({value: thread for value, thread in (offered or {}).items() if value not in homes})
        needs = needs_of(function)
        #: For each thread, what it computes, and the values that it is sent with the thread that sends each.
        self.live: list[set[Node]] = [set() for _ in range(count)]
        self.received: list[dict[ir.Value, int]] = [{} for _ in range(count)]
        pending: list[tuple[int, Node]] = [
            (home, op) for op, home in homes.items() if isinstance(op, ir.Operation) and _must_run(op)
        ]
        while pending:
            thread, node = pending.pop()
            home = homes.get(node, thread)
            if isinstance(node, ir.Value) and home != thread and not node.defined_by(*_REPEATED):
                self.received[thread][node], thread = home, home
            if node not in self.live[thread]:
                self.live[thread].add(node)
                pending += [(thread, needed) for needed in needs.get(node, ())]
        #: For each thread, its ops.
        self.runs = [{node for node in live if isinstance(node, ir.Operation)} for live in self.live]
        for runs in self.runs:
            runs.add(function.body.terminator)
        self.channels = find_channels(function, self.runs, self.received)

    def emit(self, threads: Sequence[ir.Thread], attributes: Callable[[Channel], dict[str, object]]) -> ir.Function:
        """The function as one ``tle.concurrent``. ``attributes`` are those of a channel's ``tle.alloc`` ops."""
        old, builder = self.function, ir.Builder(ir.Block(arg.type for arg in self.function.args))
        ir.inherit(old.args, builder.block.args)
        pipes = {channel: _allocate(builder, channel, threads, attributes(channel)) for channel in self.channels}
        regions = []
        for number, thread in enumerate(threads):
            projection = _Projection(self, number, thread.name, pipes)
            projection.bind(old.args, builder.block.args)
            regions.append(projection.region((), projection.run_body))
        builder.location = old.location
        builder.op("tle.concurrent", [], [], regions, **ir.Thread.attributes(threads))
        builder.op("tt.return")
        return simplify(variables_to_values(ir.Function(old.name, builder.block, old.location)))


def _must_run(op: ir.Operation) -> bool:
    return op.name not in ir.ops.CONTROL_FLOW and ir.ops.has_effects(op)


def _homes(function: ir.Function, pins: Mapping[ir.Operation, int], default: int) -> dict[Node, int]:
    """The thread of each op and value that has one."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for op in function.walk():
        for source, destination in ir.flow.region_edges(op):
            users[source].append(destination)
        if op.name not in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS:
            users[op] += op.results
            for value in ir.flow.captured_values(op) if op not in pins else ():
                users[value].append(op)
    homes: dict[Node, int] = {}

    def spread(seeds: Mapping[ir.Operation, int]) -> None:
        for thread in sorted(set(seeds.values())):
            reached = ir.flow.reachable((op for op in seeds if seeds[op] == thread), users)
            homes.update({node: max(thread, homes.get(node, thread)) for node in reached})

    spread(pins)
    spread({op: default for op in function.walk() if _must_run(op) and op not in homes})
    return homes


def _allocate(
    builder: ir.Builder, channel: Channel, threads: Sequence[ir.Thread], attrs: Mapping[str, object]
) -> ir.Value:
    first, rings = channel.messages[0], []
    for value in first.fields:
        slot = slot_type(value)
        builder.location = (value.op or first.block.terminator).location
        type = ir.BufferType((channel.capacity, *slot.shape), slot.element, slot.space)
        rings.append(builder.value("tle.alloc", [], type, **attrs))
        rings[-1].name = value.name
    readers = tuple(threads[reader].name for reader in first.read)
    return builder.value("tle.pipe", rings, ir.PipeType(), capacity=channel.capacity, name="", readers=readers)


class _Projection(Sweeper, VariableBuilder):
    """Emits the function as one thread sees it."""

    def __init__(self, partition: Partition, thread: int, name: str, pipes: Mapping[Channel, ir.Value]) -> None:
        super().__init__(partition.live[thread])
        self.body, self.name = partition.function.body, name
        self.ringed = {root for channel in pipes for message in channel.messages for root in message.fields}
        #: For each pipe of this thread, the variable that counts its steps.
        self.steps: dict[ir.Value, ir.Value] = {}
        #: For each buffer, the ring and the slot that stand for it here.
        self.slots: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}
        self.before: dict[ir.Operation, list[tuple[int, Callable[[], None]]]] = defaultdict(list)
        self.pipes = list(pipes.values())
        for channel, pipe in pipes.items():
            for message in channel.messages:
                is_writer = message.writer == thread
                if not (span := message.written if is_writer else message.read.get(thread)):
                    continue
                first, end = (self.before[message.block.ops[at]] for at in span)
                if message.holds_buffers:
                    first.append((_OPEN, partial(self._open, pipe, message, is_writer)))
                    end.append((_COMMIT if is_writer else _CLOSE, partial(self._close, pipe, is_writer)))
                else:
                    first.append((_SEND, partial(self._send if is_writer else self._receive, pipe, message)))

    def run_body(self) -> None:
        self.steps = {pipe: self.declare(self.constant(0)) for pipe in self.pipes}
        self.rewrite_body(self.body)

    def rewrite_body(self, old: ir.Block) -> None:
        for op in old.ops:
            for _, emit in sorted(self.before[op], key=lambda entry: entry[0]):
                self.location = op.location
                emit()
            is_ringed = op.name in ("tle.alloc", "tle.subview") and ir.root_of(op.result) in self.ringed
            self.rewrite_ops([op] if op is not old.terminator and not is_ringed else [])

    def __getitem__(self, old: ir.Value) -> ir.Value:
        if not (ir.is_buffer(old) and ir.root_of(old) in self.ringed):
            return super().__getitem__(old)
        (ring, slot), view = self.slots[ir.root_of(old)], old.defined_by("tle.subview")
        offsets = self.mapped(view.named.offsets) if view else [self.constant(0)] * len(old.shape)
        return self.subview(ring, [slot, *offsets], old.shape, view.attrs["strides"] if view else None)

    def _open(self, pipe: ir.Value, message: Message, is_writer: bool) -> None:
        assert pipe.op
        step, capacity = self.read(self.steps[pipe]), pipe.op.attrs["capacity"]
        self.op("tle.pipe_acquire" if is_writer else "tle.pipe_wait", [pipe, step], **self._end(is_writer))
        slot = self.binary("remui", step, capacity) if capacity > 1 else self.constant(0)
        self.slots.update({value: (ring, slot) for value, ring in zip(message.fields, pipe.op.operands)})

    def _close(self, pipe: ir.Value, is_writer: bool) -> None:
        step = self.read(self.steps[pipe])
        self.op("tle.pipe_commit" if is_writer else "tle.pipe_release", [pipe, step], **self._end(is_writer))
        self.assign([self.steps[pipe]], [self.binary("addi", step, 1)])

    def _end(self, is_writer: bool) -> dict[str, str]:
        return {} if is_writer else {"reader": self.name}

    def _slot_of(self, value: ir.Value) -> ir.Value:
        (ring, slot), shape = self.slots[value], slot_type(value).shape
        return self.subview(ring, [slot, *[self.constant(0)] * len(shape)], shape)

    def _send(self, pipe: ir.Value, message: Message) -> None:
        self._open(pipe, message, is_writer=True)
        for value in message.fields:
            tensor, type = self[value] if value.shape else self.splat(self[value], [1]), slot_type(value)
            if type.element != value.element:
                name = "arith.extui" if value.element == ir.I1 else "tt.ptr_to_int"
                tensor = self.value(name, [tensor], ir.TensorType(type.shape, type.element))
            self.op("tle.write", [tensor, self._slot_of(value)])
        self._close(pipe, is_writer=True)

    def _receive(self, pipe: ir.Value, message: Message) -> None:
        self._open(pipe, message, is_writer=False)
        for value in message.fields:
            new = self.to_tensor(self._slot_of(value))
            new = new if value.shape else self.value("tt.unsplat", [new], new.element)
            if new.element != value.element:
                is_boolean = value.element == ir.I1
                new = self.compare("ne", new, 0) if is_boolean else self.value("tt.int_to_ptr", [new], value.type)
            self.mapping[value], new.name = new, value.name
        self._close(pipe, is_writer=False)
