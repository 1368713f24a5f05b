"""Decides how scopes, events and ``sub_vec_id`` meet the cube core and the two vector cores of a block.

As far as they can, they become the vendor's ops of the same meaning. The vendor compiler deletes work that stands in
the scope of the wrong core, and lets both vector cores repeat every store once the id is in use. So any other kernel
is serialised, and the vendor compiler divides and synchronises it by itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import CUBE, FOR_CUBE, Home, home_of, is_in_l1, placed_on, unit_needed
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.dots import READ_OPERAND
from tle_codegen.ascend.lowering.events import EVENT_OPS, pipe_obstacle
from tle_codegen.errors import Note
from tle_codegen.passes.threads.fusion import Unsuited


def threads_to_scopes(function: ir.Function) -> ir.Function:
    """Leaves at most one scope for each kind of core. Raises :class:`Unsuited` if the cores cannot run them."""
    if obstacle := pipe_obstacle(function) or _sub_vector_obstacle(function):
        raise Unsuited(obstacle)
    return _Scopes().run(function) if function.contains("tle.concurrent") else function


class _Scopes(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tle.concurrent":
            return super().rewrite(op)
        for thread, region in zip(ir.Thread.all_of(op), op.regions):
            self.op("tle.scope", [], [], [self.rewrite_region(region)], core_mode=thread.unit)
        return []


def _sub_vector_obstacle(function: ir.Function) -> Note | None:
    ids = [op for op in function.walk() if op.name == "tle.sub_vec_id"]
    if not ids:
        return None
    if not function.contains("tt.dot"):
        return Note("without a matrix product, a block is one vector core", ids[0].location)
    varying = _dependents(function, [op.result for op in ids])
    for op in function.walk():
        if op.name == "tt.dot" and _differs(op, varying) and placed_on(op) != "vector":
            return Note("the cube core has no `sub_vec_id`", op.location)
    return repeated_write(function)


def repeated_write(function: ir.Function) -> Note | None:
    """A write that both vector cores would make. Only lowered IR shows for certain that the cube stores a product."""
    ids = [op.result for op in function.walk() if op.name == "tle.sub_vec_id"]
    varying = _dependents(function, ids) if ids else set()
    for op in filter(ir.ops.pointers_written, function.walk() if ids else ()):
        may_be_cubes = op.name == "tt.store" and home_of(op.operands[1]) is not Home.VECTOR
        if not (_differs(op, varying) or placed_on(op) or may_be_cubes or unit_needed(op) == CUBE):
            return Note("both vector cores would do this store, which does not depend on `sub_vec_id`", op.location)
    return None


def _differs(op: ir.Operation, varying: set[ir.Value]) -> bool:
    return _is_steered(op, varying) or not varying.isdisjoint(op.operands)


def _dependents(function: ir.Function, sources: list[ir.Value]) -> set[ir.Value]:
    """The values that depend on the sources, also by way of buffers."""
    edges = ir.flow.dependents(function)
    for op in function.walk():
        for written in ir.ops.buffers_written(op):
            for operand in op.operands:
                edges[operand].append(ir.root_of(written))
    return ir.flow.reachable(sources, edges)


def _is_steered(op: ir.Operation, values: set[ir.Value]) -> bool:
    return any(not values.isdisjoint(ir.flow.control_operands(outer)) for outer in op.ancestors())


def crossings(lowered: ir.Function, faults: frozenset[Fault]) -> Iterator[Note]:
    """The ops at which the vendor compiler would have to pass data between the cores, or would delete work."""
    users = lowered.users()
    products = {value for op in lowered.walk() for value in op.results if home_of(value) >= Home.CUBE}
    loops = (op for op in lowered.walk() if op.name == "scf.for")
    products |= {carried for loop in loops for source, carried in ir.flow.region_edges(loop) if source in products}
    operands = {op.operands[2] for op in lowered.walk() if op.name == "memory.read_box" and FOR_CUBE in op.attrs}
    operands.update(value for op in lowered.walk() for value in op.results if is_in_l1(value))
    for op in lowered.walk():
        if op.name in ("memory.freeze", "tt.trans", READ_OPERAND) and op.operands[0] in operands:
            operands.add(op.result)
    cube = products | operands
    tensors = [value for op in lowered.walk() for value in op.results if value.shape and ir.constant_of(value) != 0]
    from_vector = _dependents(lowered, [value for value in tensors if value not in cube])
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
    """Removes the events of a kernel without scopes, where program order is a valid schedule."""
    return _EventRemoval().run(function)


class _EventRemoval(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        return [] if op.name in EVENT_OPS else super().rewrite(op)
