"""From launches to the entries of a report."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tle.explain.memory import MemoryReporter
from tle.explain.model import AccessEntry, KernelEntry, Listing, Remark, VerdictEntry, place_of, remark_of
from tle.explain.timing import add_estimate
from tle.runtime.bound_kernel import BoundKernel
from tle.runtime.launch import Launch
from tle.tuning.tuning import is_tuning
from tle_codegen import ir
from tle_codegen.analysis import terms
from tle_codegen.analysis.bounds import BoundsChecker, Extent, Status, Verdict
from tle_codegen.analysis.graph import Access
from tle_codegen.ascend import portability_warnings
from tle_codegen.errors import SetupError
from tle_codegen.location import Location

_SEVERITY = {Status.PROVED.value: 0, Status.UNDECIDED.value: 1, Status.FAULTY.value: 2}


@dataclass
class _Specialisation:
    """``entry`` describes the launch with the worst verdict."""

    entry: KernelEntry
    faulty_by_launch: dict[Hashable, bool]
    launches: int = 0


class Collector:
    """Launches are studied as they happen, so that no tensor is kept alive and a faulty one can be left out."""

    def __init__(self, targets: Sequence[str]) -> None:
        self._targets = targets
        self._seen: dict[Hashable, _Specialisation] = {}

    def see(self, launch: Launch) -> bool:
        """Whether the launch may run. One that is known to leave its tensors could take the process down."""
        if is_tuning.get():
            return True
        kernel = BoundKernel(launch.kernel, launch.args, launch.kwargs)
        identity, key = _identity(launch, kernel), _layout(launch, kernel)
        seen = self._seen.get(identity)
        if seen is None or key not in seen.faulty_by_launch:
            entry = self._study(launch, kernel)
            if not entry.is_faulty and (seen is None or _severity(entry) > _severity(seen.entry)):
                for target in entry.targets:
                    add_estimate(target, launch)
            seen = self._seen.setdefault(identity, _Specialisation(entry, {}))
            seen.entry = max(seen.entry, entry, key=_severity)
            seen.faulty_by_launch[key] = entry.is_faulty
        seen.launches += 1
        return not seen.faulty_by_launch[key]

    def entries(self) -> list[KernelEntry]:
        for seen in self._seen.values():
            seen.entry.launches = seen.launches
        return [seen.entry for seen in self._seen.values()]

    def _study(self, launch: Launch, kernel: BoundKernel) -> KernelEntry:
        function, grid = kernel.function, _without_trailing_ones(launch.grid)
        memory = MemoryReporter(launch, function)
        entry = KernelEntry(
            kernel.source.name,
            place_of(kernel.source.location),
            grid,
            {name: _describe(value) for name, value in kernel.arguments.items()},
            targets=[memory.report(target) for target in self._targets],
            accesses=[*map(_access_entry, kernel.graph.accesses)],
            portability=[*map(remark_of, portability_warnings(function, launch.grid))],
            listings=list(_listings(function)),
            steps=memory.steps,
        )
        try:
            checker = BoundsChecker(kernel.graph, grid, kernel.values)
        except SetupError as error:
            entry.unchecked = str(error)
            return entry
        entry.verdicts = [*map(_verdict_entry, checker.check().verdicts)]
        entry.portability += _masked_element_warnings(kernel.graph.accesses, checker)
        return entry


def _identity(launch: Launch, kernel: BoundKernel) -> Hashable:
    """What tells specialisations apart, alignment aside: types, constants and launch options."""
    fixed = {name: value for name, value in (kernel.arguments | launch.kwargs).items() if name not in kernel.values}
    return launch.kernel, kernel.source.parameters, *((name, _describe(value)) for name, value in fixed.items())


def _layout(launch: Launch, kernel: BoundKernel) -> Hashable:
    """All of a launch that its verdicts depend on."""
    integers = [value for value in kernel.values.values() if isinstance(value, int)]
    return launch.grid, *integers, *map(Extent.of, kernel.tensors.values())


def _severity(entry: KernelEntry) -> int:
    return max((_SEVERITY[verdict.status] for verdict in entry.verdicts), default=0)


def _without_trailing_ones(grid: tuple[int, ...]) -> tuple[int, ...]:
    return _without_trailing_ones(grid[:-1]) if len(grid) > 1 and grid[-1] == 1 else grid


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    return f"{type(value).__name__}({_describe(value.base)})" if hasattr(value, "base") else str(value)


def _access_entry(access: Access) -> AccessEntry:
    condition = terms.all_of(*access.path, access.mask)
    return AccessEntry(
        access.kind,
        access.base,
        place_of(access.location),
        access.shape,
        access.pattern.kind.value,
        access.pattern.reason,
        str(access.offset),
        "" if condition == terms.TRUE else str(condition),
    )


def _verdict_entry(verdict: Verdict) -> VerdictEntry:
    fault, place = verdict.fault, place_of(verdict.location)
    if fault is None:
        return VerdictEntry(verdict.status.value, verdict.message, place)
    notes = tuple(map(remark_of, fault.notes))
    return VerdictEntry(verdict.status.value, verdict.message, place, fault.kind, fault.program, fault.lane, notes)


def _masked_element_warnings(accesses: Iterable[Access], checker: BoundsChecker) -> Iterator[Remark]:
    """A mask that just cuts off the end of a tile is safe with every compiler."""
    for access in accesses:
        bounds = [bound for condition in access.pattern.conditions for bound in condition.bounds.values()]
        cuts_the_end = all(bound and bound.rising_relation in ("lt", "le") for bound in bounds)
        if not cuts_the_end and checker.masked_elements_outside(access):
            message = (
                f"elements that the mask turns off point outside `{access.base}`. TLE leaves them alone, but "
                "triton-ascend may touch them; clamp the offsets if the kernel is to run there too"
            )
            yield Remark(message, place_of(access.location))


def _listings(function: ir.Function) -> Iterator[Listing]:
    """The kernel, and each function of the author's that it calls."""
    lines: dict[str, set[int]] = {}
    for location in (function.location, *(op.location for op in function.walk())):
        for step in _call_chain(location):
            lines.setdefault(step.file, set()).add(step.line)
    for file, wanted in lines.items():
        source = linecache.getlines(file)
        definitions = [node for node in ast.walk(ast.parse("".join(source))) if isinstance(node, ast.FunctionDef)]
        spans = sorted((range(node.lineno, (node.end_lineno or node.lineno) + 1) for node in definitions), key=len)
        innermost = {next((span for span in spans if line in span), range(line, line + 1)) for line in wanted}
        kernel_line = function.location.line if function.location else 0
        for span in sorted(innermost, key=lambda span: (kernel_line not in span, span.start)):
            yield Listing(file, span.start, tuple(line.rstrip() for line in source[span.start - 1 : span.stop - 1]))


def _call_chain(location: Location | None) -> Iterator[Location]:
    while location:
        yield location
        location = location.caller
