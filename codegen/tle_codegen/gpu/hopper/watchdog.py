"""Turns a deadlock between roles into a failed launch, without slowing the roles that multiply.

A wait with the attribute ``watched`` gives up after many seconds. One role without dots has only such waits, and ends
by waiting for the others. Whichever role is stuck, that one then is too.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from tle_codegen import ir

_WAITS = ("tle.pipe_acquire", "tle.pipe_wait")
_READER = "watchdog"


def is_on() -> bool:
    """The watchdog reads a wall clock, which also runs while a debugger holds a correct kernel."""
    return os.environ.get("TLE_WATCHDOG") != "0"


def watch_roles(function: ir.Function) -> ir.Function:
    return _Watcher().run(function) if is_on() else function


def _has(region: ir.Block, *names: str) -> bool:
    return any(op.name in names for op in region.walk())


class _Watcher(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tle.concurrent":
            return super().rewrite(op)
        watcher = next((index for index, role in enumerate(op.regions) if not _has(role, "tle.async_dot")), None)
        ends = {
            index: self.value("tle.pipe", [], ir.PipeType(), capacity=1, name="", readers=(_READER,))
            for index, role in enumerate(op.regions)
            if watcher not in (None, index) and _has(role, *_WAITS)
        }
        first = self.constant(0)
        new = self.clone(op)
        for index, role in enumerate(new.regions):
            # A role's last copies and dots cannot hang, so the watchdog does not wait for them.
            ending = [role.ops.pop()]
            while role.ops and role.ops[-1].name == "tle.wait":
                ending.insert(0, role.ops.pop())
            with self.inside(role):
                if index in ends:
                    self.op("tle.pipe_commit", [ends[index], first])
                for pipe in ends.values() if index == watcher else ():
                    self.op("tle.pipe_wait", [pipe, first], reader=_READER)
            role.ops += ending
            for inner in role.walk():
                if inner.name in _WAITS:
                    inner.attrs["watched"] = index not in ends
        return new.results
