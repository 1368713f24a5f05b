"""Pipes and events as counters in variables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tle_codegen import ir
from tle_codegen.passes.threads.variables import VariableBuilder

WAITS = ("tle.pipe_acquire", "tle.pipe_wait", "tle.event_wait")


class Counters:
    """Emits each synchronising op in two steps: the test that it can go on, and its effect."""

    def __init__(self, builder: VariableBuilder) -> None:
        self.builder = builder
        #: A counter for each event of a channel; and for each slot of a pipe, by writer (``None``) or reader.
        self.banks: dict[str | tuple[ir.Value, str | None], list[ir.Value]] = {}

    def declare(self, op: ir.Operation) -> None:
        """Makes the counters of a ``tle.pipe``, or of the channel that an event op uses."""
        if op.name == "tle.pipe":
            for party in (None, *op.attrs["readers"]):
                self.banks[op.result, party] = self._zeros(op.attrs["capacity"])
        elif op.attrs["channel"] not in self.banks:
            self.banks[op.attrs["channel"]] = self._zeros(ir.ops.EVENT_IDS)

    def can_pass(self, op: ir.Operation, number: ir.Value) -> ir.Value:
        """Whether a wait is over. ``number`` is its step or event id."""
        builder = self.builder
        if op.name == "tle.event_wait":
            return builder.compare("sgt", self._count(self.banks[op.attrs["channel"]], number), 0)
        pipe = op.operands[0]
        assert pipe.op is not None
        slot, lap = (builder.binary(name, number, pipe.op.attrs["capacity"]) for name in ("remsi", "divsi"))
        if arrivals := pipe.op.attrs.get("arrivals"):
            phases = builder.binary("divsi", self._count(self.banks[pipe, None], slot), arrivals)
            return builder.compare("ne", builder.binary("andi", phases, 1), lap)
        if op.name == "tle.pipe_wait":
            return builder.compare("sgt", self._count(self.banks[pipe, None], slot), lap)
        releases = [self._count(self.banks[pipe, reader], slot) for reader in pipe.op.attrs["readers"]]
        return builder.compare("sge", reduce(lambda a, b: builder.binary("minsi", a, b), releases), lap)

    def perform(self, op: ir.Operation, number: ir.Value) -> None:
        if op.name in ("tle.event_set", "tle.event_wait"):
            self._add(self.banks[op.attrs["channel"]], number, 1 if op.name == "tle.event_set" else -1)
        elif op.name in ("tle.pipe_commit", "tle.pipe_release"):
            bank = self.banks[op.operands[0], op.attrs.get("reader")]
            self._add(bank, self.builder.binary("remsi", number, len(bank)), 1)

    def _zeros(self, count: int) -> list[ir.Value]:
        return [self.builder.declare(self.builder.constant(0)) for _ in range(count)]

    def _count(self, bank: Sequence[ir.Value], index: ir.Value) -> ir.Value:
        builder = self.builder
        count = builder.constant(0)
        for position, counter in enumerate(bank):
            count = builder.select(builder.compare("eq", index, position), builder.read(counter), count)
        return count

    def _add(self, bank: Sequence[ir.Value], index: ir.Value, amount: int) -> None:
        builder = self.builder
        for position, counter in enumerate(bank):
            old = builder.read(counter)
            new = builder.select(builder.compare("eq", index, position), builder.binary("addi", old, amount), old)
            builder.assign([counter], [new])


def describe_wait(op: ir.Operation) -> str:
    if op.name == "tle.event_wait":
        return f"this waits for an event from {op.attrs['channel']} that is never set"
    pipe = op.operands[0].op
    if pipe and "arrivals" in pipe.attrs:
        return "this waits for a phase of a barrier that never ends"
    name = f"the pipe {pipe.attrs['name']!r}" if pipe and pipe.attrs["name"] else "a pipe"
    return f"this waits for a slot of {name} that is never {'committed' if op.name == 'tle.pipe_wait' else 'released'}"
