"""Loops and branches."""

from __future__ import annotations

import itertools
from typing import Any

from tle_codegen.mlir_text import Op, Value

from ..faults import Fault
from ..machine import Activity, Core, Wait
from ..memory import Memref
from ..program import Body, Step, decodes

#: A loop that polls memory must let the core that it waits for have a turn.
_TURN = Wait("its turn", lambda: True)
_ITERATIONS_PER_TURN = 16


@decodes("scf.for")
def _for(op: Op) -> Step:
    body = Body(op.regions[0])

    def run(core: Core) -> Activity:
        start, stop, step, *carried = (core.values[operand] for operand in op.operands)
        if step <= 0 and start < stop:
            raise Fault("deadlock", f"a loop from {start} to {stop} with step {step} never ends")
        for index in range(start, stop, max(step, 1)):
            carried = yield from body.run(core, [index, *carried])
        core.values.update(zip(op.results, carried))

    return run


@decodes("scf.while")
def _while(op: Op) -> Step:
    """A loop that comes back to the same variables and memories repeats itself until another core changes something."""
    before, after = map(Body, op.regions)
    influential = _influential(op)

    def run(core: Core) -> Activity:
        carried = [core.values[operand] for operand in op.operands]
        was_polling, variables, state = core.is_polling, None, None
        for iteration in itertools.count(1):
            proceed, *forwarded = yield from before.run(core, carried)
            if not proceed:
                break
            carried = yield from after.run(core, forwarded)
            previous, variables = variables, [_comparable(carried[position]) for position in influential]
            core.is_polling = variables == previous
            if iteration % _ITERATIONS_PER_TURN == 0:
                earlier = state
                state = (core.block.launch.changes, variables, core.block.contents()) if core.is_polling else None
                yield _until_a_change(core) if state and state == earlier else _TURN
        core.is_polling = was_polling
        core.values.update(zip(op.results, forwarded))

    return run


def _until_a_change(core: Core) -> Wait:
    launch, seen = core.block.launch, core.block.launch.changes
    return Wait("a change in the memory that its loop polls", lambda: launch.changes != seen)


def _comparable(value: Any) -> Any:
    return (id(value.buffer.memory), value.address, value.sizes, value.strides) if isinstance(value, Memref) else value


def _influential(loop: Op) -> list[int]:
    """The positions of the carried values that affect what a ``while`` loop does. A count of its trips is none."""
    before, after = (region.blocks[0] for region in loop.regions)
    condition, *forwarded = before.ops[-1].operands
    handed = dict(zip([*before.arguments, *after.arguments], [*after.ops[-1].operands, *forwarded]))
    pending = [condition]
    for op in (inner for block in (before, after) for outer in block.ops[:-1] for inner in outer.walk()):
        pending += () if op.name.startswith("arith.") else op.operands
    needed: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += [handed[value]] if value in handed else value.op.operands if value.op else []
    return [position for position, argument in enumerate(before.arguments) if argument in needed]


@decodes("scf.if")
def _if(op: Op) -> Step:
    then, otherwise = map(Body, op.regions)

    def run(core: Core) -> Activity:
        results = yield from (then if core.values[op.operands[0]] else otherwise).run(core)
        core.values.update(zip(op.results, results))

    return run


@decodes("scf.execute_region", "scope.scope")
def _region(op: Op) -> Step:
    body = Body(op.regions[0])

    def run(core: Core) -> Activity:
        core.values.update(zip(op.results, (yield from body.run(core))))

    return run
