"""What each target makes of a kernel's buffers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle.explain.model import BufferEntry, Remark, TargetEntry, Usage, place_of, remark_of
from tle.runtime.api import compile
from tle.runtime.launch import Launch
from tle_codegen import ir
from tle_codegen.analysis.lifetimes import buffer_lifetimes, tensor_lifetimes
from tle_codegen.errors import CapacityError, CompileError, SetupError, collect_warnings
from tle_codegen.location import Location
from tle_codegen.target import BufferReport, get_target


def _kernel_line(location: Location | None) -> int | None:
    """The line of the kernel itself, for a place that may lie in a function that it calls."""
    while location and location.caller:
        location = location.caller
    return location.line if location else None


class MemoryReporter:
    """Time is counted in ``steps``: runs of ops on one line of the kernel."""

    def __init__(self, launch: Launch, function: ir.Function) -> None:
        self._launch = launch
        self._lifetimes = [*buffer_lifetimes(function), *tensor_lifetimes(function)]
        self._ops = list(function.walk())
        self.steps: list[int] = []
        self._step_of: dict[ir.Operation, int] = {}
        for op in self._ops:
            line = _kernel_line(op.location)
            if line and op.name not in ir.ops.TERMINATORS | {"arith.constant"} and line not in self.steps[-1:]:
                self.steps.append(line)
            self._step_of[op] = max(0, len(self.steps) - 1)
        self.steps = self.steps or [0]

    def report(self, name: str) -> TargetEntry:
        entry, launch = TargetEntry(name), self._launch
        try:
            with collect_warnings() as warnings:
                compiled = compile(launch.kernel, *launch.args, target=name, **launch.kwargs)
            memory, buffers = compiled.memory, compiled.buffers
            entry.remarks = [*map(remark_of, dict.fromkeys((*compiled.remarks, *warnings)))]
        except CapacityError as error:
            entry.problem = Remark(error.message.partition("\n")[0], place_of(error.location))
            memory, buffers = {error.space: error.required}, getattr(error, "buffers", [])
        except (CompileError, SetupError) as error:
            message = error.message if isinstance(error, CompileError) else str(error)
            entry.problem = Remark(message.partition("\n")[0], place_of(getattr(error, "location", None)))
            memory, buffers = {}, self._declared_buffers()
        capacities = get_target(name).capacities
        entry.buffers = [self._buffer_entry(buffer, capacities) for buffer in buffers]
        counted = {buffer.memory: self._peak(entry.buffers, buffer.memory) for buffer in entry.buffers}
        entry.usage = [Usage(space, size, capacities.get(space)) for space, size in (counted | memory).items() if size]
        return entry

    def _declared_buffers(self) -> list[BufferReport]:
        return [
            BufferReport(op.result.name or "buffer", op.location, type.space.name, type.bytes, "as declared")
            for op in self._ops
            if op.name == "tle.alloc" and isinstance(type := op.result.type, ir.BufferType)
        ]

    def _buffer_entry(self, buffer: BufferReport, memories: Iterable[str]) -> BufferEntry:
        return BufferEntry(
            name=buffer.name,
            place=place_of(buffer.location),
            space=buffer.space,
            memory=next((name for name in memories if buffer.placement.startswith(name)), buffer.space),
            bytes=buffer.bytes,
            copies=buffer.copies,
            placement=buffer.placement,
            reason=buffer.reason,
            addresses=buffer.addresses,
            lifetime=self._lifetime(buffer.location),
        )

    def _lifetime(self, location: Location | None) -> tuple[int, int] | None:
        """The lifetime of the buffer allocated there, or else of the tensors computed there."""
        found = [each for each in self._lifetimes if each.alloc.location == location]
        found = [each for each in found if each.alloc.name == "tle.alloc"] or found
        steps = [self._step_of[self._ops[position]] for each in found for position in (each.start, each.end)]
        return (min(steps), max(steps)) if steps else None

    def _peak(self, buffers: Sequence[BufferEntry], memory: str) -> int:
        """The most that the buffers in one memory hold at a time."""
        spans = [
            (each.lifetime or (0, len(self.steps)), each.bytes * each.copies)
            for each in buffers
            if each.memory == memory
        ]
        return max(sum(size for (first, last), size in spans if first <= step <= last) for (step, _), _ in spans)
