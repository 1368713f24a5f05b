"""Finds the pipes that a partition needs, and where in the sequential program each end uses them.

Every pipe op gets a place in that program, in an order that one thread could follow with one slot to each pipe. The
threads can always fall back on that order, so they cannot deadlock.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.refills import is_refill

#: A buffer this many times smaller than another travels with it, as holding it for longer costs next to nothing.
_SMALL_FRACTION = 8
_SLOW_OPS = ("tt.dot", "tle.async_dot", "scf.for", "scf.while")


class Unschedulable(Exception):
    """Why the ops cannot be divided between threads in the way that was asked for."""

    def __init__(self, reason: str, op: ir.Operation) -> None:
        super().__init__(reason)
        self.reason, self.op = reason, op


class Span(NamedTuple):
    """The ops of a block from position ``start`` up to ``stop``."""

    start: int
    stop: int


@dataclass(eq=False)
class Message:
    """One step of a pipe each time that ``block`` runs. Its fields are all buffers, or all values."""

    fields: list[ir.Value]
    block: ir.Block
    writer: int
    written: Span
    read: dict[int, Span]

    @property
    def holds_buffers(self) -> bool:
        return ir.is_buffer(self.fields[0])

    @property
    def bytes(self) -> int:
        return sum(slot_type(value).bytes for value in self.fields)

    @property
    def loop(self) -> ir.Operation | None:
        """The innermost loop around it."""
        return next((op for op in self.block.terminator.ancestors() if op.name in ("scf.for", "scf.while")), None)


@dataclass(eq=False)
class Channel:
    """A pipe. Messages of one form share it if they are not in use at the same time, as in two loops in a row."""

    messages: list[Message] = field(default_factory=list)
    capacity: int = 1


def slot_type(value: ir.Value) -> ir.BufferType:
    """The buffer that holds a field in one slot. Booleans and pointers travel as integers."""
    if isinstance(value.type, ir.BufferType):
        return value.type
    element = (
        ir.I64 if isinstance(value.element, ir.PointerType) else ir.I32 if value.element == ir.I1 else value.element
    )
    return ir.BufferType(value.shape or (1,), element, ir.Space.UB)


def find_channels(
    function: ir.Function, runs: Sequence[set[ir.Operation]], received: Sequence[Mapping[ir.Value, int]]
) -> list[Channel]:
    """``runs`` are each thread's ops, and ``received`` the values that it needs, with the thread that has each."""
    of_buffers = _joined(list(_buffer_messages(function, runs)))
    _delay_releases(of_buffers, runs)
    position = {op: index for index, op in enumerate(function.walk())}
    channels: list[Channel] = []
    for message in sorted(of_buffers, key=lambda message: position[message.block.ops[message.written.start]]):
        earlier = next((each for each in channels if _can_follow(each.messages[-1], message, position)), None)
        if earlier:
            earlier.messages.append(message)
        else:
            channels.append(Channel([message]))
    of_values = (_value_messages(function, reader, runs[reader], values) for reader, values in enumerate(received))
    return channels + [Channel([message]) for message in itertools.chain(*of_values)]


def _positions(block: ir.Block, ops: Iterable[ir.Operation]) -> list[int]:
    """Where in a block the ops stand, or the control flow around them."""
    outermost = {outer for op in ops for outer in (op, *op.ancestors())}
    return [index for index, op in enumerate(block.ops) if op in outermost]


def _buffer_messages(function: ir.Function, runs: Sequence[set[ir.Operation]]) -> Iterator[Message]:
    reads: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
    writes: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
    for op in function.walk():
        for found, buffers in ((reads, ir.ops.buffers_read(op)), (writes, ir.ops.buffers_written(op))):
            for buffer in buffers:
                found[ir.root_of(buffer)].append(op)
    for root, fills in writes.items():
        writer, *others = (thread for thread, ops in enumerate(runs) if not ops.isdisjoint(fills))
        readers = {thread: ops.intersection(reads[root]) for thread, ops in enumerate(runs) if thread != writer}
        if others:
            raise Unschedulable(f"two threads would write `{root.name}`", fills[0])
        if any(readers.values()):
            for block, written, read in _fillings(function.body, root, fills, reads[root]):
                spans = {thread: [at for at in _positions(block, ops) if at in read] for thread, ops in readers.items()}
                if not any(spans.values()):
                    raise Unschedulable(f"`{root.name}` is shared only at times", block.ops[written.start])
                yield Message(
                    [root], block, writer, written, {t: Span(at[0], at[-1] + 1) for t, at in spans.items() if at}
                )


def _fillings(
    block: ir.Block, root: ir.Value, writes: Sequence[ir.Operation], reads: Sequence[ir.Operation]
) -> Iterator[tuple[ir.Block, Span, list[int]]]:
    """Each run of ops that fills the buffer anew, with the positions of those that then read it."""
    writing, reading = _positions(block, writes), _positions(block, reads)
    kinds = itertools.groupby(sorted({*writing, *reading}), lambda at: (at in writing, at in reading))
    written = None
    for (is_write, is_read), group in kinds:
        positions = list(group)
        first = block.ops[positions[0]]
        if written and is_read and not is_write:
            yield block, written, positions
            written = None
        elif is_write and not is_read and is_refill(root, [block.ops[at] for at in positions], writes):
            written = Span(positions[0], positions[-1] + 1)
        elif is_write and is_read and not written and all(block.ops[at].regions for at in positions):
            for region in (region for at in positions for region in block.ops[at].regions):
                yield from _fillings(region, root, writes, reads)
        else:
            raise Unschedulable(f"this may see or keep what `{root.name}` held before it was last filled", first)
    if written:
        raise Unschedulable(
            f"what this writes to `{root.name}` is not read in the same block", block.ops[written.start]
        )


def _joined(messages: list[Message]) -> list[Message]:
    """Buffers that are needed at the same time travel together, which saves waits."""

    def timing(message: Message) -> list[int]:
        ends = (end for span in message.read.values() for end in span)
        return [sum(op.name in _SLOW_OPS for op in message.block.ops[:end]) for end in ends]

    def can_join(large: Message, small: Message) -> bool:
        is_alike = (large.block, large.writer) == (small.block, small.writer) and small.read.keys() <= large.read.keys()
        first_read = min(span.start for message in (large, small) for span in message.read.values())
        if not is_alike or max(large.written.stop, small.written.stop) > first_read or small.fields[0] in large.fields:
            return False
        return timing(large) == timing(small) or small.bytes * _SMALL_FRACTION <= large.bytes

    def is_alone_in_block(message: Message) -> bool:
        return sum(other.block is message.block and message.fields[0] in other.fields for other in messages) == 1

    joined: list[Message] = []
    for message in sorted(messages, key=lambda message: -message.bytes):
        hosts = (host for host in joined if is_alone_in_block(host) and can_join(host, message))
        if is_alone_in_block(message) and (host := next(hosts, None)):
            host.fields += message.fields
            host.written = _hull(host.written, message.written)
            host.read = {thread: _hull(span, message.read.get(thread, span)) for thread, span in host.read.items()}
        else:
            joined.append(message)
    return joined


def _hull(first: Span, second: Span) -> Span:
    return Span(min(first.start, second.start), max(first.stop, second.stop))


def _delay_releases(messages: Sequence[Message], runs: Sequence[set[ir.Operation]]) -> None:
    """A release waits for the dot that reads the slot, so it stands where the thread would wait for that dot anyway."""
    for message in messages:
        ops, neighbours = message.block.ops, [other for other in messages if other.block is message.block]
        for thread, (start, stop) in message.read.items():
            if (dot := ops[stop - 1]).declaration.queue:
                limits = {other.written.start for other in neighbours}
                limits |= {other.read[thread].start for other in neighbours if thread in other.read}
                limits |= {
                    at
                    for at, op in enumerate(ops)
                    if op in runs[thread] and (op.name in ir.ops.CONTROL_FLOW or dot.result in op.operands)
                }
                message.read[thread] = Span(start, min([len(ops) - 1, *(at for at in limits if at >= stop)]))


def _can_follow(earlier: Message, later: Message, position: Mapping[ir.Operation, int]) -> bool:
    """Within one block, different buffers keep their own pipes, so that they can be filled at the same time."""
    forms = [([value.type for value in each.fields], each.writer, [*each.read]) for each in (earlier, later)]
    last = earlier.block.ops[max(span.stop for span in earlier.read.values())]
    is_over = position[last] <= position[later.block.ops[later.written.start]]
    return forms[0] == forms[1] and is_over and (earlier.block is not later.block or earlier.fields == later.fields)


def _value_messages(
    function: ir.Function, reader: int, runs: set[ir.Operation], senders: Mapping[ir.Value, int]
) -> Iterator[Message]:
    """The values that exist by the reader's next use of one travel together, as soon as the last of them is made."""
    users = function.users()
    waiting: dict[tuple[ir.Block, int], list[tuple[int, int, ir.Value]]] = defaultdict(list)
    for value in filter(senders.__contains__, users):
        block = value.owner if isinstance(value.owner, ir.Block) else value.owner.parent
        assert block
        made = block.ops.index(value.op) if value.op else -1
        waiting[block, senders[value]].append((_positions(block, runs.intersection(users[value]))[0], made, value))
    for (block, writer), values in waiting.items():
        while values:
            at = min(used for used, _, _ in values)
            fields = {value: made for _, made, value in values if made < at}
            ready = Span(max(fields.values()) + 1, max(fields.values()) + 1)
            yield Message(list(fields), block, writer, ready, {reader: ready})
            values = [entry for entry in values if entry[1] >= at]
