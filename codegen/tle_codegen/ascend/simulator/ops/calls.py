"""Calls into the vendor's device library."""

from __future__ import annotations

from tle_codegen.mlir_text import Op

from ..library import find_routine
from ..machine import Activity, Core
from ..program import Step, decodes


@decodes("func.call")
def _call(op: Op) -> Step:
    pipe, routine = find_routine(op.attributes["callee"].name)

    def run(core: Core) -> Activity | None:
        core.issue(op, pipe)
        return routine(core, *[core.values[operand] for operand in op.operands])

    return run
