"""Where pointers come from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tle_codegen import ir

DERIVING = ir.ops.SHAPING | ir.ops.SLICES | {"tt.addptr", "arith.select", "tt.gather", "tle.remote_ptr"}
#: The attribute of a ``tt.int_to_ptr`` that the compiler made, with the tensors that it may point into.
TENSORS = "tensors"
#: The number of the global memory that the compiler keeps for itself, which no argument overlaps.
WORKSPACE = -1


def is_pointer(value: ir.Value) -> bool:
    return not isinstance(value.type, ir.PipeType) and isinstance(value.element, ir.PointerType)


def stored_type(element: ir.ElementType) -> ir.ScalarType:
    """How memory holds an element: a boolean takes a byte, and a pointer is its address."""
    if isinstance(element, ir.PointerType):
        return ir.I64
    return ir.I8 if element == ir.I1 else element


def pointer_sources(function: ir.Function, through_casts: bool = True) -> dict[ir.Value, tuple[ir.Value, ...]]:
    """For each pointer or tensor of pointers, the values it may be derived from.

    A source is an argument of the kernel, or a pointer that was loaded or made from an integer. Without
    ``through_casts``, a cast to another element type is a source too.
    """
    derived: dict[ir.Value, list[ir.Value]] = defaultdict(list)
    pointers = list(function.args)
    for op in function.walk():
        pointers += [*op.results, *(arg for region in op.regions for arg in region.args)]
        pairs = ir.flow.region_edges(op)
        if op.name in DERIVING or (op.name == "tt.bitcast" and (through_casts or _keeps_storage(op))):
            pairs = [(operand, result) for operand in op.operands for result in op.results]
        for source, destination in pairs:
            if is_pointer(source):
                derived[source].append(destination)

    sources: dict[ir.Value, tuple[ir.Value, ...]] = dict.fromkeys(filter(is_pointer, pointers), ())
    reached = {destination for destinations in derived.values() for destination in destinations}
    for root in [pointer for pointer in sources if pointer not in reached and not pointer.defined_by("ub.poison")]:
        for value in ir.flow.reachable([root], derived):
            sources[value] += (root,)
    return sources


def tensors_of(sources: Iterable[ir.Value], function: ir.Function) -> frozenset[int]:
    """The positions of the arguments that these sources point into, or ``WORKSPACE``; none if it may be anywhere."""
    tensors: set[int] = set()
    for source in sources:
        if source in function.args:
            tensors.add(function.args.index(source))
        elif (cast := source.defined_by("tt.int_to_ptr")) and cast.attrs.get(TENSORS):
            tensors.update(cast.attrs[TENSORS])
        else:
            return frozenset()
    return frozenset(tensors)


def _keeps_storage(cast: ir.Operation) -> bool:
    sides = cast.operands[0], cast.result
    return is_pointer(cast.result) and len({stored_type(ir.pointee_of(side.type)) for side in sides}) == 1
