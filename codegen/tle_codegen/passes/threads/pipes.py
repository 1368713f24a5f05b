"""Verifies that pipes are used in the balanced way that lets a chip's barriers or events stand for them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence

from tle_codegen import ir
from tle_codegen.errors import Note

OPENINGS = ("tle.pipe_acquire", "tle.pipe_wait")


def pipe_ends(function: ir.Function) -> dict[tuple[ir.Value, str | None], list[ir.Operation]]:
    """The ops at each end of each pipe: the writer's end (``None``), and each reader's."""
    ends = defaultdict(list)
    for op in function.walk():
        if op.name in ir.ops.PIPE_OPS:
            ends[op.operands[0], op.attrs.get("reader")].append(op)
    return dict(ends)


def misused_pipes(function: ir.Function, must_drain: bool = False, has_phases: bool = False) -> Iterator[Note]:
    """Hardware counts arrivals and not steps, which is enough if one thread takes each end's steps in order.

    With ``must_drain``, the counters outlive the program, so each step must also be closed, and be read.
    With ``has_phases``, the hardware has barriers at which any threads can arrive and wait.
    """
    for (pipe, _), ops in pipe_ends(function).items():
        first = ops[0]
        openings, closings = ([op for op in ops if (op.name in OPENINGS) == opens] for opens in (True, False))
        if not (all(map(ir.ops.role_of, ops)) and pipe.defined_by("tle.pipe")):
            outside = next((op for op in ops if not ir.ops.role_of(op)), first)
            yield Note("this pipe is used outside the roles, or chosen at run time", outside.location)
        if pipe.op and "arrivals" in pipe.op.attrs:
            if not has_phases:
                yield Note("this chip has no barriers with phases", first.location)
            continue
        if any(ir.ops.role_of(op) is not ir.ops.role_of(first) and _same_start(op, first) for op in ops):
            yield Note("several roles use one end of this pipe", first.location)
        if not openings and (ops[1:] or any(outer.name in ("scf.for", "scf.while") for outer in first.ancestors())):
            yield Note("this end of a pipe gives slots away without waiting for them", first.location)
        if must_drain and not _alternate(openings, closings) and surplus(openings, closings) != 0:
            yield Note("this pipe's steps are not each opened and closed once", first.location)
    for wait, count in surpluses(function).items() if must_drain else ():
        if count:
            yield Note("this pipe is not read as often as it is written", wait.location)


def surpluses(function: ir.Function) -> dict[ir.Operation, int | None]:
    """For the first op of each reader, how many more steps are committed than it waits for, if that is fixed."""
    ends = pipe_ends(function)
    return {
        ops[0]: surplus(
            [op for op in ends.get((pipe, None), ()) if op.name not in OPENINGS],
            [op for op in ops if op.name in OPENINGS],
        )
        for (pipe, reader), ops in ends.items()
        if reader is not None
    }


def _same_start(one: ir.Operation, other: ir.Operation) -> bool:
    return any(outer.name == "tle.concurrent" and outer in other.ancestors() for outer in one.ancestors())


def _alternate(openings: list[ir.Operation], closings: list[ir.Operation]) -> bool:
    return len(openings) == len(closings) and all(
        first.parent is second.parent and first.operands[1] is second.operands[1]
        for first, second in zip(openings, closings)
    )


def surplus(more: Sequence[ir.Operation], fewer: Sequence[ir.Operation]) -> int | None:
    """How many more times some ops run than others, if their loops with run-time bounds cancel out."""
    times_by_nest: Counter[tuple[Hashable, ...]] = Counter()
    for op in [*more, *fewer]:
        nest, times = [], 1 if op in more else -1
        for outer in op.ancestors():
            if outer.name in ("scf.if", "scf.while"):
                return None
            if outer.name == "scf.for":
                numbers = [int(bound) for bound in map(ir.constant_of, outer.operands[:3]) if bound is not None]
                if len(numbers) == 3 and numbers[2]:
                    times *= len(range(*numbers))
                else:
                    nest.append(control_key(outer))
        times_by_nest[tuple(nest)] += times
    return None if any(times for nest, times in times_by_nest.items() if nest) else times_by_nest[()]


def control_key(control: ir.Operation, steady_loads: Container[ir.Operation] = ()) -> Hashable:
    """Equal for loops or branches that go the same way, although each thread computes the bounds for itself."""
    values, key = list(ir.flow.control_operands(control)), []
    for value in values:
        op = value.op
        made_by: Hashable = value
        inputs: list[ir.Value] = []
        if op and (ir.ops.is_pure(op) or op in steady_loads) and not op.regions and len(op.results) == 1:
            made_by, inputs = (op.name, repr(op.attrs), value.type), op.operands
        elif loop := ir.flow.loop_indexed_by(value):
            made_by, inputs = sum(outer.name == "scf.for" for outer in loop.ancestors()), ir.flow.control_operands(loop)
        values += [source for source in dict.fromkeys(inputs) if source not in values]
        key.append((made_by, *map(values.index, inputs)))
    return control.name, *key
