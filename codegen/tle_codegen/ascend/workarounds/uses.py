"""Where a tensor comes from and goes to, once the vendor compiler has simplified the kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from tle_codegen import ir

VIEWS = ("tt.reshape", "tt.expand_dims", "tle.extract_slice")


class Readers:
    """The users of a tensor, also through the ops in ``transparent`` and through what loops and branches hand on."""

    def __init__(self, function: ir.Function, transparent: Collection[str] = VIEWS) -> None:
        self._users = function.users()
        self._successors: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for op in function.walk():
            for source, successor in (
                [(op.operands[0], op.result)] if op.name in transparent else ir.flow.region_edges(op)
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
