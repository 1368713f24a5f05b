"""A buffer whose columns are adjacent in global memory is stored transposed, so that copies into it are vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from tle_codegen import ir
from tle_codegen.analysis.pointers.strides import Irregular, StrideAnalysis
from tle_codegen.ir.ops import is_shared
from tle_codegen.passes import simplify

_Item = TypeVar("_Item")


def orient_buffers(function: ir.Function) -> ir.Function:
    strides = StrideAnalysis(function)
    wanted: set[ir.Value] = set()
    refused: set[ir.Value] = set()
    for op in function.walk():
        is_fill = op.name == "tle.copy" and not ir.is_buffer(op.operands[0])
        for buffer in filter(is_shared, op.operands if op.name not in ("tle.subview", "tle.pipe") else ()):
            if len(buffer.shape) != 2 or not (is_fill or op.name in ("tle.to_tensor", "tle.write")):
                refused.add(ir.root_of(buffer))
            elif is_fill:
                (wanted if is_by_columns(op.operands[0], strides) else refused).add(ir.root_of(buffer))
    return simplify(_Transposer(wanted - refused).run(function)) if wanted - refused else function


def is_by_columns(pointers: ir.Value, strides: StrideAnalysis) -> bool:
    down, across = strides[pointers]
    is_by_rows = across in (0, 1) or isinstance(across, Irregular)
    return (down == 1 or isinstance(down, Irregular)) and not is_by_rows


def _swapped(items: Sequence[_Item]) -> tuple[_Item, ...]:
    return (*items[:-2], *reversed(items[-2:]))


class _Transposer(ir.Rewriter):
    def __init__(self, roots: set[ir.Value]) -> None:
        super().__init__()
        self.roots = roots

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.pipe" or self.roots.isdisjoint(map(ir.root_of, op.operands + op.results)):
            return super().rewrite(op)
        if op.name == "tle.to_tensor":
            return [self._turned(self.to_tensor(self[op.operands[0]]))]
        operands = list(map(self._turned, self.mapped(op.operands)))
        if op.name == "tle.subview":
            operands[1:] = _swapped(operands[1:])
        elif op.name == "tle.copy" and op.attrs["bounded"]:
            operands[2:4] = _swapped(operands[2:4])
        new = self.clone(op, operands)
        if op.name == "tle.subview":
            new.attrs["strides"] = _swapped(op.attrs["strides"])
        for buffer in new.results:
            assert isinstance(buffer.type, ir.BufferType)
            buffer.type = ir.BufferType(_swapped(buffer.shape), buffer.type.element, buffer.type.space)
        return new.results

    def _turned(self, value: ir.Value) -> ir.Value:
        return self.trans(value, (1, 0)) if isinstance(value.type, ir.TensorType) else value
