"""Loops and branches."""

from __future__ import annotations

import itertools

from tle_codegen.mlir_text import Op

from ..faults import Fault
from ..machine import Activity, Core, Wait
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
    before, after = map(Body, op.regions)

    def run(core: Core) -> Activity:
        carried = [core.values[operand] for operand in op.operands]
        for iteration in itertools.count(1):
            proceed, *forwarded = yield from before.run(core, carried)
            if not proceed:
                break
            carried = yield from after.run(core, forwarded)
            if iteration % _ITERATIONS_PER_TURN == 0:
                yield _TURN
        core.values.update(zip(op.results, forwarded))

    return run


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
