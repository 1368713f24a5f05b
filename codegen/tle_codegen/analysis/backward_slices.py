"""What a value is computed from."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tle_codegen import ir


def backward_slice(values: Iterable[ir.Value], through: Callable[[ir.Value], object]) -> list[ir.Value]:
    """The values and all that they depend on, looking behind only those for which ``through`` is true.

    A result depends on all that its op uses, inside its regions too. A loop-carried value depends on what becomes it.
    """
    found: dict[ir.Value, None] = {}
    pending = list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found[value] = None
            pending += _inputs(value) if through(value) else []
    return list(found)


def _inputs(value: ir.Value) -> list[ir.Value]:
    if isinstance(value.owner, ir.Operation):
        return ir.flow.captured_values(value.owner)
    edges = ir.flow.region_edges(value.owner.parent) if value.owner.parent else []
    return [source for source, destination in edges if destination is value]


def is_defined_inside(value: ir.Value, op: ir.Operation) -> bool:
    block = value.owner.parent if isinstance(value.owner, ir.Operation) else value.owner
    holder = block.parent if block else None
    return holder is not None and (holder is op or op in holder.ancestors())


def are_loop_invariant(values: Iterable[ir.Value], loop: ir.Operation) -> bool:
    """Whether the values are the same in every iteration: only pure ops compute them from what is outside the loop."""
    needed = backward_slice(values, lambda value: is_defined_inside(value, loop))
    return all(value.op and ir.ops.is_pure(value.op) for value in needed if is_defined_inside(value, loop))
