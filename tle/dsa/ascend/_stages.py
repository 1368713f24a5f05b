"""Running the two ends of a pipe on the cube and vector cores."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from triton.runtime.jit import JITFunction

from tle.dsa._arguments import builtin, describe
from tle.dsa._pipes import Reader, Writer
from tle.dsa._scopes import check_direction
from tle_codegen.compat.language import Symbol, as_kernel_value, unwrap


@dataclass(frozen=True)
class SyncSpec(Symbol):
    """A direction between the ``"cube"`` and ``"vector"`` cores. The compiler chooses the hardware queues itself."""

    sender: Any
    receiver: Any
    sender_pipe: Any = None
    receiver_pipe: Any = None


@dataclass(frozen=True)
class _Scheduler(Symbol):
    writer_core: str = "cube"
    reader_core: str = "vector"


@builtin
def pipe_scheduler(
    ready_sync: SyncSpec | None = None,
    free_sync: SyncSpec | None = None,
    event_base: int | None = None,
    _semantic: Any = None,
) -> _Scheduler:
    """Tells :func:`run_pipe` which core writes: the sender of ``ready_sync``, by default the cube.

    ``free_sync`` must go the other way. The compiler chooses the event ids, whatever ``event_base`` says.
    """
    directions = set()
    for name, spec in (("ready_sync", ready_sync), ("free_sync", free_sync)):
        if isinstance(spec, SyncSpec):
            direction = unwrap((spec.sender, spec.receiver))
            check_direction(*direction)
            directions.add(direction if name == "ready_sync" else direction[::-1])
        elif spec is not None:
            raise TypeError(f"`{name}` must be a SyncSpec, not {describe(spec)}")
    if len(directions) > 1:
        raise ValueError("`ready_sync` and `free_sync` must go in opposite directions")
    return _Scheduler(*next(iter(directions), ()))


@builtin
def run_pipe(functions_and_args: Any, scheduler: Any = None, _semantic: Any = None, _generator: Any = None) -> None:
    """Calls each ``(function, arguments)``, in the scope of its core: the writer's if it is given a pipe's writer."""
    scheduler = _Scheduler() if scheduler is None else scheduler
    if not isinstance(scheduler, _Scheduler):
        raise TypeError(f"`scheduler` must come from pipe_scheduler, not be {describe(scheduler)}")
    for stage in functions_and_args if isinstance(functions_and_args, tuple) else [None]:
        if not (isinstance(stage, tuple) and tuple(map(type, stage)) == (JITFunction, tuple)):
            raise TypeError(
                f"each stage must be a pair of a @triton.jit function and its arguments, not {describe(stage)}"
            )
        function, arguments = stage
        ends = {Writer: scheduler.writer_core, Reader: scheduler.reader_core}
        core = next((core for end, core in ends.items() if end in map(type, arguments)), None)
        with _generator.region_of("tle.scope", core_mode=core) if core else nullcontext():
            _generator.call_JitFunction(function, list(map(as_kernel_value, arguments)), {})
