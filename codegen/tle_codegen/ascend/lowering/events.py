"""Events between the cube and the vector cores, and pipes as such events."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.analysis.integers import IntegerAnalysis
from tle_codegen.analysis.units import placed_on
from tle_codegen.errors import CompileError, Note
from tle_codegen.passes.threads.pipes import OPENINGS, misused_pipes, pipe_ends, surplus

EVENT_OPS = ("tle.sync_block_set", "tle.sync_block_wait")
#: The queue through which a core writes global memory.
_WRITING_QUEUE = {"cube": "PIPE_FIX", "vector": "PIPE_MTE3"}
_OTHER = {"cube": "vector", "vector": "cube"}


def check_pairing(function: ir.Function) -> None:
    """Refuses a wait that is sure to hang the chip."""
    for ops, excess in _balances(function):
        sets, waits = ([op for op in ops if op.name == name] for name in EVENT_OPS)
        if waits and (not sets or (excess or 0) < 0):
            fault = f"waited for {-excess} more times than it is set" if sets and excess else "never set"
            message = f"deadlock: this event from {waits[-1].attrs['sender']} is {fault}"
            raise CompileError(message, waits[-1].location, [Note("it is set here", op.location) for op in sets])


def unconsumed_events(function: ir.Function) -> Iterator[Note]:
    for ops, excess in _balances(function):
        if excess and excess > 0:
            message = f"this event is set {excess} more times than it is waited for"
            yield Note(f"{message}; on Ascend the next program on the core finds it set", ops[0].location)


def _balances(function: ir.Function) -> Iterator[tuple[list[ir.Operation], int | None]]:
    """The ops of each event, and by how many its sets outnumber its waits if that is fixed."""
    ops = [op for op in function.walk() if op.name in EVENT_OPS]
    computed = {op.attrs["sender"] for op in ops if ir.constant_of(op.operands[0]) is None}
    events: dict[object, list[ir.Operation]] = defaultdict(list)
    for op in ops:
        sender = op.attrs["sender"]
        events[sender, None if sender in computed else ir.constant_of(op.operands[0])].append(op)
    for group in events.values():
        yield group, surplus(*([op for op in group if op.name == name] for name in EVENT_OPS))


def pipe_obstacle(function: ir.Function) -> Note | None:
    """Why the pipes cannot become events, which only count, and only between the two kinds of core."""
    pipes, ends = [op for op in function.walk() if op.name == "tle.pipe"], pipe_ends(function)
    for pipe in pipes:
        units = [placed_on(ops[0]) for (own, _), ops in ends.items() if own is pipe.result]
        if len(pipe.attrs["readers"]) > 1 or set(units) != set(_OTHER):
            return Note("this pipe does not lead from one kind of core to the other", pipe.location)
    if len(_free_ids(function)) < sum(pipe.attrs["capacity"] for pipe in pipes):
        message = f"each slot of a pipe takes one of the {ir.ops.EVENT_IDS} events, and too few are free"
        return Note(message, pipes[-1].location)
    return next(misused_pipes(function, must_drain=True), None)


def _free_ids(function: ir.Function) -> range:
    """The ids above the kernel's own."""
    used = [ir.constant_of(op.operands[0]) for op in function.walk() if op.name in EVENT_OPS]
    used += [op.attrs["event_id"] for op in function.walk() if op.name == "tle.sync_block_all"]
    return range(0) if None in used else range(int(max(filter(None, used), default=0)) + bool(used), ir.ops.EVENT_IDS)


def may_use_id(function: ir.Function, number: int) -> bool:
    ids = [op.operands[0] for op in function.walk() if op.name in EVENT_OPS]
    return any(low <= number <= high for low, high in (IntegerAnalysis().of(event).range for event in ids))


def signal(builder: ir.Builder, core: str, sets: bool, event: ir.Value, after_writes: bool = True) -> None:
    """A set or a wait by ``core``. A set follows its writes, or else its reads. A wait holds up all its queues."""
    builder.op(EVENT_OPS[not sets], [event], **route_from(core if sets else _OTHER[core], after_writes))


def route_from(sender: str, after_writes: bool = True) -> dict[str, Any]:
    """The attributes of a set, and of its wait."""
    queue = _WRITING_QUEUE[sender] if after_writes else "PIPE_MTE2"
    return {"sender": sender, "receiver": _OTHER[sender], "sender_pipe": queue, "receiver_pipe": "PIPE_S"}


def pipes_to_events(function: ir.Function) -> ir.Function:
    return _PipeEvents(function).run(function)


class _PipeEvents(ir.Rewriter):
    """Each slot has an id, which means "filled" in one direction and "free" in the other."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.first_ids: dict[ir.Value, int] = {}
        self.writers: dict[ir.Value, str | None] = {}
        first = _free_ids(function).start
        for op in function.walk():
            if op.name == "tle.pipe":
                self.first_ids[op.result], first = first, first + op.attrs["capacity"]
            elif op.name == "tle.pipe_commit":
                self.writers[op.operands[0]] = placed_on(op)
        #: For each pipe, whether its reader may have written the slot that it holds.
        self.has_written = dict.fromkeys(self.first_ids, False)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.pipe":
            return op.results
        if op.name in ir.ops.PIPE_OPS:
            pipe, step = op.operands
            assert pipe.op
            slot = self.binary("remsi", self[step], pipe.op.attrs["capacity"])
            if op.name == "tle.pipe_release" and self.has_written[pipe]:
                self.op("ascend.drain", core=placed_on(op))
            self.has_written[pipe] &= op.name != "tle.pipe_wait"
            self._event(pipe, placed_on(op), op.name not in OPENINGS, self.binary("addi", slot, self.first_ids[pipe]))
            return []
        if ir.ops.pointers_written(op) or ir.ops.buffers_written(op):
            self.has_written = dict.fromkeys(self.has_written, True)
        if op.name == "tle.scope":
            self.op("tle.scope", [], [], [self.region((), lambda: self._thread(op))], **op.attrs)
            return []
        return super().rewrite(op)

    def _thread(self, scope: ir.Operation) -> None:
        """A reader frees every slot first. The writer collects them last, so that the next program starts afresh."""
        core = scope.attrs["core_mode"]
        self._on_every_slot(core, [pipe for pipe, writer in self.writers.items() if writer != core], sets=True)
        self.inline(scope.regions[0])
        self._on_every_slot(core, [pipe for pipe, writer in self.writers.items() if writer == core], sets=False)

    def _on_every_slot(self, core: str, pipes: list[ir.Value], sets: bool) -> None:
        for pipe in pipes:
            assert pipe.op
            for slot in range(pipe.op.attrs["capacity"]):
                self._event(pipe, core, sets, self.constant(self.first_ids[pipe] + slot))

    def _event(self, pipe: ir.Value, core: str | None, sets: bool, event: ir.Value) -> None:
        assert core
        signal(self, core, sets, event, after_writes=(core == self.writers[pipe]) == sets)
