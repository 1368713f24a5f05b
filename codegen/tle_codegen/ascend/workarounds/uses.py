"""Where a tensor comes from and goes to, once the vendor compiler has simplified the kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from tle_codegen import ir


def is_view(op: ir.Operation) -> bool:
    """Whether the result shares its operand's storage. So does that of a transpose which moves only axes of one."""
    if op.name != "tt.trans":
        return op.name in ("tt.reshape", "tt.expand_dims", "tle.extract_slice")
    moved = [axis for axis in op.attrs["order"] if op.operands[0].shape[axis] > 1]
    return moved == sorted(moved)


class Readers:
    """The users of a tensor, also through views, the ops in ``transparent``, and what loops and branches hand on."""

    def __init__(self, function: ir.Function, transparent: Collection[str] = ()) -> None:
        self._users = function.users()
        self._successors: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for op in function.walk():
            for source, successor in (
                [(op.operands[0], op.result)] if is_view(op) or op.name in transparent else ir.flow.region_edges(op)
            ):
                self._successors[source].append(successor)

    def of(self, tensor: ir.Value) -> Iterator[ir.Operation]:
        for successor in ir.flow.reachable([tensor], self._successors):
            yield from self._users.get(successor, ())


def sole_source(tensor: ir.Value) -> ir.Value:
    """Looks back through elementwise ops that have one operand besides splats."""
    while op := tensor.defined_by(*ir.ops.ELEMENTWISE):
        varying = {operand for operand in op.operands if operand.shape and not operand.defined_by("tt.splat")}
        if len(varying) != 1:
            break
        (tensor,) = varying
    return tensor


def is_uniform(tensor: ir.Value) -> bool:
    """Whether a tensor is a splat, or computed from splats alone."""
    source = sole_source(tensor)
    op = source.defined_by(*ir.ops.ELEMENTWISE)
    return all(value.defined_by("tt.splat") for value in (op.operands if op else [source]))
