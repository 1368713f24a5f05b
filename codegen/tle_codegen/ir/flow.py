"""How values pass into, through and out of control flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from tle_codegen.ir.core import Block, Function, Operation, Value
from tle_codegen.ir.parts import Loop
from tle_codegen.ir.vocabulary import CONTROL_FLOW, TERMINATORS

Node = TypeVar("Node")


def captured_values(op: Operation) -> list[Value]:
    """The values from outside that the operation, or one inside it, uses."""
    if not op.regions:
        return list(dict.fromkeys(op.operands))
    inside = {value for inner in op.walk() for value in inner.results}
    inside.update(arg for inner in op.walk() for region in inner.regions for arg in region.args)
    return list(dict.fromkeys(value for inner in op.walk() for value in inner.operands if value not in inside))


def loop_indexed_by(value: Value) -> Operation | None:
    """The ``scf.for`` whose index a value is."""
    loop = value.owner.parent if isinstance(value.owner, Block) and value is value.owner.args[0] else None
    return loop if loop and loop.name == "scf.for" else None


def region_edges(op: Operation) -> list[tuple[Value, Value]]:
    """The ``(source, destination)`` pairs along which a control-flow op hands values on."""
    if op.name == "scf.for":
        loop = Loop.of(op)
        return [
            pair
            for values in (loop.inits, loop.yielded)
            for to in (loop.carried, op.results)
            for pair in zip(values, to)
        ]
    if op.name == "scf.while":
        before, after = op.regions
        passed = before.terminator.operands[1:]
        return [
            *zip(op.operands, before.args),
            *zip(after.terminator.operands, before.args),
            *zip(passed, after.args),
            *zip(passed, op.results),
        ]
    if op.name == "tle.concurrent":
        return list(zip((value for region in op.regions for value in region.terminator.operands), op.results))
    if op.name in CONTROL_FLOW:
        return [pair for region in op.regions for pair in zip(region.terminator.operands, op.results)]
    return []


def successor_inputs(op: Operation) -> Sequence[Value | None]:
    """For each operand of a loop or a terminator, a result or region argument that it becomes."""
    holder = op.parent.parent if op.parent and op.name in TERMINATORS else op
    values: list[Value] = []
    if holder and holder.name == "tle.concurrent":
        earlier = holder.regions[: holder.regions.index(op.parent)] if op.parent in holder.regions else []
        values = holder.results[sum(len(region.terminator.operands) for region in earlier) :][: len(op.operands)]
    elif holder and holder.name in CONTROL_FLOW and op.name not in ("scf.if", "tle.scope"):
        values = holder.regions[0].args if holder.name == "scf.while" and op.name != "scf.condition" else holder.results
    return [*[None] * (len(op.operands) - len(values)), *values]


def control_operands(op: Operation) -> list[Value]:
    """The values that decide whether, and how often, the regions of a control-flow op run."""
    if op.name == "scf.while":
        return op.regions[0].terminator.operands[:1]
    return op.operands[:3]


def dependents(function: Function) -> dict[Value, list[Value]]:
    """For each value, those that are computed directly from it, or chosen by it."""
    edges: dict[Value, list[Value]] = defaultdict(list)
    for op in function.walk():
        made, inputs = op.results, op.operands
        if op.name in CONTROL_FLOW:
            made, inputs = op.results + [arg for region in op.regions for arg in region.args], control_operands(op)
        for value in inputs:
            edges[value] += made
        for source, destination in region_edges(op):
            edges[source].append(destination)
    return edges


def reachable(starts: Iterable[Node], edges: Mapping[Node, Iterable[Node]]) -> set[Node]:
    """The starts, and all that the edges lead to from them."""
    reached, pending = set(), list(starts)
    while pending:
        node = pending.pop()
        if node not in reached:
            reached.add(node)
            pending += edges.get(node, ())
    return reached
