"""Decides how scopes, events and ``sub_vec_id`` meet the cube core and the two vector cores of a block.

As far as they can, they become the vendor's ops of the same meaning. The vendor compiler deletes work that stands in
the scope of the wrong core, and lets both vector cores repeat every store once the id is in use. So any other kernel
is made sequential, and the vendor compiler divides and synchronises it by itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in, writes_in
from tle_codegen.analysis.units import FOR_CUBE, Home, home_of, placed_on
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.events import EVENT_OPS, pipe_obstacle, pipes_to_events
from tle_codegen.ascend.lowering.workspace import share_through_workspace
from tle_codegen.errors import Note
from tle_codegen.passes import resolve_buffers, simplify
from tle_codegen.passes.threads.grouping import group_scopes
from tle_codegen.target import AliasAssumptions


class Unsuited(Exception):
    """The kernel's concurrency has no direct counterpart on the chip."""

    def __init__(self, reason: Note) -> None:
        self.reason = reason


def assign_cores(function: ir.Function, context: AscendContext) -> ir.Function:
    """Leaves at most one scope for each kind of core, and no pipe. Raises :class:`Unsuited`."""
    for op in function.walk():
        if op.name == "tle.scope" and "role" in op.attrs:
            raise Unsuited(Note("a block has no core for a scope with a role", op.location))
    if function.contains("tle.scope"):
        function = simplify(group_scopes(function, context.aliasing))
    function = resolve_buffers(function)
    if function.contains("tle.concurrent"):
        function = _Scopes().run(_checked_threads(function, context.aliasing))
    elif pipe := _first(function, "tle.pipe"):
        raise Unsuited(Note("this pipe does not lead from a cube scope to a vector scope, or back", pipe.location))
    if obstacle := pipe_obstacle(function) or _sub_vector_obstacle(function):
        raise Unsuited(obstacle)
    return simplify(share_through_workspace(pipes_to_events(function)))


def _first(function: ir.Function, *names: str) -> ir.Operation | None:
    return next((op for op in function.walk() if op.name in names), None)


def _checked_threads(function: ir.Function, aliasing: AliasAssumptions) -> ir.Function:
    threads = _first(function, "tle.concurrent")
    assert threads
    if threads.results or threads.parent is not function.body:
        raise Unsuited(Note("these scopes hand values on, or stand inside code that cannot be split", threads.location))
    aliases, writes = AliasAnalysis(function, aliasing), writes_in(threads)
    for op in function.body.ops:
        if op is threads or op.name in EVENT_OPS:
            continue
        is_ordered = ir.ops.has_effects(op) or any(inner.name == "tle.concurrent" for inner in op.walk())
        if is_ordered or any(aliases.may_share_with_any(read, writes) for read in accesses_in(op)):
            raise Unsuited(
                Note("this stands outside the scopes, and would have to be ordered against both", op.location)
            )
    return function


class _Scopes(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tle.concurrent":
            return super().rewrite(op)
        for core, region in zip(op.attrs["threads"], op.regions):
            self.op("tle.scope", [], [], [self.rewrite_region(region)], core_mode=core)
        return []


def _sub_vector_obstacle(function: ir.Function) -> Note | None:
    ids = [op for op in function.walk() if op.name == "tle.sub_vec_id"]
    if not ids:
        return None
    if not function.contains("tt.dot"):
        return Note("without a matrix product, a block is one vector core", ids[0].location)
    varying = _spread(function, [op.result for op in ids])
    for op in function.walk():
        differs = _is_steered(op, varying) or not varying.isdisjoint(op.operands)
        if op.name == "tt.dot" and differs and placed_on(op) != "vector":
            return Note("the cube core has no `sub_vec_id`", op.location)
        is_cubes = op.name == "tt.store" and home_of(op.operands[1]) is not Home.VECTOR
        if ir.ops.pointers_written(op) and not (differs or placed_on(op) or is_cubes):
            return Note("both vector cores would do this store, which does not depend on `sub_vec_id`", op.location)
    return None


def _spread(function: ir.Function, sources: list[ir.Value]) -> set[ir.Value]:
    """All that depends on the sources, also by way of buffers."""
    edges = ir.ops.dependents(function)
    for op in function.walk():
        for written in ir.ops.buffers_written(op):
            for operand in op.operands:
                edges[operand].append(ir.root_of(written))
    return ir.ops.reachable(sources, edges)


def _is_steered(op: ir.Operation, values: set[ir.Value]) -> bool:
    return any(not values.isdisjoint(ir.ops.control_operands(outer)) for outer in op.ancestors())


def crossings(lowered: ir.Function, faults: frozenset[Fault]) -> Iterator[Note]:
    """Where the vendor compiler would have to pass data between the cores, or would delete work."""
    users = lowered.users()
    products = {value for op in lowered.walk() for value in op.results if home_of(value) >= Home.CUBE}
    loops = (op for op in lowered.walk() if op.name == "scf.for")
    products |= {carried for loop in loops for source, carried in ir.ops.region_edges(loop) if source in products}
    operands = {op.operands[2] for op in lowered.walk() if op.name == "memory.read_box" and FOR_CUBE in op.attrs}
    for op in lowered.walk():
        if op.name in ("memory.freeze", "tt.trans") and op.operands[0] in operands:
            operands.add(op.result)
    cube = products | operands
    tensors = [value for op in lowered.walk() for value in op.results if value.shape and ir.constant_of(value) != 0]
    from_vector = _spread(lowered, [value for value in tensors if value not in cube])
    for op in lowered.walk():
        own = [value for value in op.operands + op.results if value.shape and ir.constant_of(value) != 0]
        on_cube = [value for value in own if value in cube]
        if op.regions or op.name in ir.ops.TERMINATORS or not own:
            continue
        if on_cube and (
            len(on_cube) < len(own) or _is_steered(op, from_vector) or not from_vector.isdisjoint(op.operands)
        ):
            yield Note("this passes data between the cube and a vector core", op.location)
        elif any(len(users.get(value, ())) > 1 for value in op.results if value in products):
            yield Note("the cube core can do only one thing with this product", op.location)
        elif op.name == "tt.dot" and not operands.issuperset(op.operands[:2]):
            yield Note("an operand of this product has to pass through a vector core", op.location)
        elif Fault.WRONG_CORE in faults and placed_on(op) == ("vector" if on_cube else "cube"):
            yield Note(f"this is no work for the {placed_on(op)} core, whose scope it stands in", op.location)


def drop_events(function: ir.Function) -> ir.Function:
    """For a kernel without scopes, where program order is a valid schedule."""
    return _EventRemoval().run(function)


class _EventRemoval(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        return [] if op.name in EVENT_OPS else super().rewrite(op)
