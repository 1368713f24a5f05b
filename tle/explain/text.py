"""The report for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tle.explain import wording
from tle.explain.model import KernelEntry, Remark, Report, TargetEntry

#: The vendor compiler for Ascend makes dozens of temporaries.
_LISTED_TEMPORARIES = 10


def render_text(report: Report) -> str:
    parts = ["\n".join(_kernel(kernel)) for kernel in report.kernels] or [wording.NO_KERNELS]
    if report.failure:
        parts.append(f"The script stopped early: {report.failure}")
    return "\n\n".join(parts)


def _table(rows: Sequence[Sequence[str]], indent: int = 4) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield (" " * indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths) if width)).rstrip()


def _remarks(remarks: Sequence[Remark], kernel: KernelEntry, indent: int = 4) -> Iterator[str]:
    return _table([(wording.line(remark.place, kernel), remark.message) for remark in remarks], indent)


def _kernel(kernel: KernelEntry) -> Iterator[str]:
    yield f"{kernel.name}  ({wording.launch(kernel)})"
    yield "  " + ", ".join(f"{name}={value}" for name, value in kernel.arguments.items())

    yield "\n  Memory"
    for target in kernel.targets:
        yield from _target(target, kernel)

    for target in kernel.targets:
        if target.estimate:
            yield f"\n  Time on {target.name}"
            yield f"    {wording.estimate(target.estimate)}"
            yield from _table(wording.pipe_rows(target.estimate, kernel))

    yield "\n  Accesses"
    rows = [
        (wording.line(each.place, kernel), wording.access(each), each.pattern, each.reason) for each in kernel.accesses
    ]
    yield from _table(rows or [["none"]])

    yield "\n  Static checks"
    verdicts = []
    for verdict in kernel.verdicts:
        status = f"FAULTY ({verdict.fault})" if verdict.fault else verdict.status
        verdicts.append((wording.line(verdict.place, kernel), status, verdict.message))
        verdicts += [(wording.line(note.place, kernel), "  note", note.message) for note in verdict.notes]
    yield from _table(verdicts or [[kernel.unchecked or "nothing to check"]])
    if kernel.is_faulty:
        yield f"    {wording.NOT_RUN}"

    yield "\n  Ascend portability"
    yield from _remarks(kernel.portability or [Remark("no warnings", None)], kernel)


def _target(target: TargetEntry, kernel: KernelEntry) -> Iterator[str]:
    usage = ", ".join(f"{entry.space} {wording.usage(entry)}" for entry in target.usage)
    yield f"    {target.name}: {usage or ('not compiled' if target.problem else 'no on-chip buffers')}"
    yield from _remarks([target.problem] if target.problem else [], kernel, indent=6)
    yield from _remarks(target.remarks, kernel, indent=6)
    temporaries = [each for each in target.buffers if each.placement in ("tensor", "temporary")]
    left_out = sorted(temporaries, key=lambda each: each.bytes * each.copies, reverse=True)[_LISTED_TEMPORARIES:]
    hidden = set(map(id, left_out))  # Entries of one line may be equal.
    rows = [
        (wording.line(each.place, kernel), each.name, each.space, wording.buffer_size(each), wording.buffer_path(each))
        for each in target.buffers
        if id(each) not in hidden
    ]
    yield from _table(rows, indent=6)
    if left_out:
        largest = wording.size(left_out[0].bytes * left_out[0].copies)
        yield f"      and {len(left_out)} more of at most {largest} each, which --html and --json list"
