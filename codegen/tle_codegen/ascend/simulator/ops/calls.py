"""Calls into the vendor's device library."""

from __future__ import annotations

from typing import Any

from tle_codegen.mlir_text import Op

from ..library import find_routine
from ..machine import Activity, Core
from ..program import Step, acting, decodes


@decodes("func.call")
def _call(op: Op) -> Step:
    pipe, routine = find_routine(op.attributes["callee"].name)

    def run(core: Core, *operands: Any) -> Activity | None:
        core.issue(op, pipe)
        return routine(core, *operands)

    return acting(run)
