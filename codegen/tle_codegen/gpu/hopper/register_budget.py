"""Shares a multiprocessor's registers between roles."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tle_codegen import ir
from tle_codegen.errors import CompileError
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.layouts import WARP, WARPGROUP, threads_at
from tle_codegen.gpu.movement import padded

#: Registers are handed out in eights, to whole warpgroups. A role that only starts copies makes do with a few.
GRAIN, MIN_REGISTERS, LIGHT_REGISTERS, MAX_REGISTERS = 8, 24, 72, 240
_LIGHT_TENSOR_REGISTERS = 8
#: Those of a role whose copies TMA makes, and those that any role needs for addresses, counters and vectors.
TMA_REGISTERS, _SCALAR_REGISTERS = MIN_REGISTERS, 32


def is_light(role: ir.Block) -> bool:
    """Whether a role holds only small tensors."""
    limit = _LIGHT_TENSOR_REGISTERS * threads_at(role.terminator, WARPGROUP)
    return all(math.prod(value.shape) <= limit for op in role.walk() for value in op.results)


def registers_at_launch(context: GpuContext, warpgroups: int) -> int:
    """The most that each thread can start with. Roles then hand registers to each other."""
    return context.architecture.memories["registers"] // 4 // (warpgroups * WARPGROUP) // GRAIN * GRAIN


def registers_of_roles(context: GpuContext, warpgroups: int) -> int:
    """The most that one thread of each warpgroup can have in all."""
    return registers_at_launch(context, warpgroups) * warpgroups


def needed_registers(ops: Iterable[ir.Operation], threads: int) -> int:
    """About what each thread needs for the loops among the ops, from the matrices that are live at once."""
    loops = (ir.Loop.of(op) for op in ops if op.name == "scf.for")
    return -(-max(map(_peak_bytes, loops), default=0) // (4 * threads * GRAIN)) * GRAIN + _SCALAR_REGISTERS


def _peak_bytes(loop: ir.Loop) -> int:
    ops = loop.body.ops[:-1]
    matrices: set[ir.Value] = set()
    for _ in range(2):  # The second round starts from what the loop carries.
        matrices.update(old for old, new in zip(loop.carried, loop.yielded) if new in matrices)
        for op in ops:
            is_dot = op.name in ("tt.dot", "tle.async_dot")
            if is_dot or not matrices.isdisjoint(ir.flow.captured_values(op)):
                matrices.update(value for value in op.results if len(value.shape) > 1 and min(value.shape[-2:]) > 1)
    live, peak = matrices.intersection(loop.yielded), 0
    for op in reversed(ops):
        # A dot's left operand stays in its registers for as long as the dot runs.
        held = {op.operands[0]} if op.name == "tle.async_dot" and not ir.is_buffer(op.operands[0]) else set()
        peak = max(peak, sum(math.prod(map(padded, value.shape)) * value.element.bytes for value in live | held))
        live = live.difference(op.results) | matrices.intersection(ir.flow.captured_values(op))
    return peak


class RegisterBudget:
    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        self.context = context
        self.warpgroups = max(self._warpgroups(op) for op in function.walk() if op.name == "tle.concurrent")

    def _warpgroups(self, op: ir.Operation) -> int:
        """The code around the roles has warps of its own, unless a role is as large."""
        sizes = [threads_at(role.terminator, self.context.threads) for role in op.regions]
        return -(-(sum(sizes) + self.context.threads * (self.context.threads not in sizes)) // WARPGROUP)

    def share(self, op: ir.Operation, workers: Sequence[ir.Block]) -> list[int] | None:
        """Each worker's registers, or ``None`` for equal shares. The role that is no worker gets what is left."""
        asked = {role: thread.registers for role, thread in zip(op.regions, ir.Thread.all_of(op)) if thread.registers}
        fixed = {role: LIGHT_REGISTERS for role in op.regions if is_light(role)} | asked
        average = registers_at_launch(self.context, self.warpgroups)
        is_worthwhile = 0 < len(fixed) < len(op.regions) and LIGHT_REGISTERS < average < MAX_REGISTERS
        if not (asked or (is_worthwhile and self._warpgroups(op) == self.warpgroups)):
            return None
        groups = self._groups(op, workers)
        wanted = [max(fixed.get(role, math.inf) for role in group) if group else MIN_REGISTERS for group in groups]
        spent, others = int(sum(filter(math.isfinite, wanted))), wanted.count(math.inf)
        limit, required = average * self.warpgroups, spent + others * MIN_REGISTERS
        if required > limit:
            raise CompileError(
                f"these roles ask for {required * WARPGROUP:,} registers in all, and {len(groups) * WARPGROUP // WARP} "
                f"warps can have {limit * WARPGROUP:,}; lower some role's `registers`",
                op.location,
            )
        share = min((limit - spent) // max(others, 1) // GRAIN * GRAIN, MAX_REGISTERS)
        needed = -(-(spent + others * share) // (self.warpgroups * GRAIN)) * GRAIN
        self.context.max_registers = max(needed, self.context.max_registers or 0)
        given = {role: count for group, count in zip(groups, wanted) for role in group}
        return [share if given[role] == math.inf else int(given[role]) for role in workers]

    def _groups(self, op: ir.Operation, workers: Sequence[ir.Block]) -> list[list[ir.Block]]:
        """The roles in each warpgroup. Small roles share one."""
        main = [role for role in op.regions if role not in workers]
        groups = [main] * (self.context.threads // WARPGROUP)
        warps = [role for role in workers for _ in range(threads_at(role.terminator, self.context.threads) // WARP)]
        size = WARPGROUP // WARP
        groups += [warps[start : start + size] for start in range(0, len(warps), size)]
        return groups + [[]] * (self.warpgroups - len(groups))
