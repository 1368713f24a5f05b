"""The lock that serialises blocks, in the order of their indices. It holds the number of the next turn."""

from __future__ import annotations

from ..machine import Activity, Core, Wait
from ..memory import Memref
from .registry import routine


def _turn(core: Core, per_core: str | None) -> int:
    if not per_core:
        return core.block.index
    return core.block.index * core.block.launch.core_kinds.count(core.kind) + core.sub_index


def _next_turn(lock: Memref) -> int:
    return lock.read(lock.span())[0]


@routine(r"sync_block_lock(?P<per_core>_with_subblock)?", pipe="S")
def _lock(core: Core, lock: Memref, per_core: str | None) -> Activity:
    turn = _turn(core, per_core)
    if _next_turn(lock) != turn:
        yield Wait(f"turn {turn} at an atomic operation", lambda: _next_turn(lock) == turn)
    core.enter_critical_section()


@routine(r"sync_block_unlock(?P<per_core>_with_subblock)?", pipe="S")
def _unlock(core: Core, lock: Memref, per_core: str | None) -> None:
    core.leave_critical_section()
    lock.write(lock.span(), _turn(core, per_core) + 1)


@routine(r"free_lock_var(?P<per_core>_with_subblock)?", pipe="S")
def _pass_turn(core: Core, lock: Memref, per_core: str | None) -> Activity:
    core.drain()
    if _next_turn(lock) <= _turn(core, per_core):
        yield from _lock(core, lock, per_core)
        _unlock(core, lock, per_core)
