"""A loaded tile that only goes into a shared buffer becomes a copy, so that it skips the registers."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.analysis.integers import Vectors
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.copies import vector_of
from tle_codegen.ir.ops import is_shared
from tle_codegen.passes import simplify


def loads_to_copies(function: ir.Function, context: GpuContext) -> ir.Function | None:
    """Only where the copy will be asynchronous, as any other gains nothing."""
    vectors, users = Vectors(), function.users()
    loads = {}
    for write in (op for op in function.walk() if op.name == "tle.write"):
        named = write.named
        load = named.tensor.defined_by("tt.load")
        if not load or named.mask or not is_shared(named.buffer) or users[named.tensor] != [write]:
            continue
        copy = ir.Copy(load.named.pointers, named.buffer, (), load.named.mask, load.named.other)
        if _can_wait(load, write, function, context) and isinstance(vector_of(copy, vectors, context), int):
            loads[write] = load
    return simplify(_Copier(loads).run(function)) if loads else None


def _can_wait(load: ir.Operation, write: ir.Operation, function: ir.Function, context: GpuContext) -> bool:
    block = load.parent
    if not block or write.parent is not block or load.attrs.get("volatile"):
        return False
    between = block.ops[block.ops.index(load) + 1 : block.ops.index(write)]
    is_clear = not any(map(ir.ops.has_effects, between))
    return is_clear or DependenceAnalysis(function, context.aliasing).is_invariant(load)


class _Copier(ir.Rewriter):
    def __init__(self, loads: dict[ir.Operation, ir.Operation]) -> None:
        super().__init__()
        self.loads = loads

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if not (load := self.loads.get(op)):
            return super().rewrite(op)
        pointers, *guard = self.mapped(load.operands)
        if len(guard) == 1:  # As in a load on a GPU, the elements that are off become zero.
            guard.append(self.constant(0, load.result.type))
        copy = self.copy(ir.Copy(pointers, self[op.named.buffer], (), *guard))
        copy.attrs |= {name: value for name, value in load.attrs.items() if name != "volatile"}
        return []
