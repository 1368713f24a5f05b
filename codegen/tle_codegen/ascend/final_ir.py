"""The vendor compiler's last IR: scalar ops, fixed addresses, flags and calls into its device library."""

from __future__ import annotations

import math

from tle_codegen import mlir_text

ALLOCATION = "hivm.hir.pointer_cast"
ACCESSES = ("func.call", "memref.load", "memref.store")


class FinalIR:
    def __init__(self, generic_text: str) -> None:
        self.module = mlir_text.parse(generic_text)
        self.functions = [op for op in self.module.body.ops if op.name == "func.func"]

    @property
    def entries(self) -> list[tuple[str, mlir_text.Op]]:
        """Each entry function with its core: ``AIC`` for the cube, ``AIV`` for a vector core."""
        return [
            (function.attributes["hivm.func_core_type"].body, function)
            for function in self.functions
            if "hacc.entry" in function.attributes
        ]

    @staticmethod
    def constant(value: mlir_text.Value) -> int | None:
        if value.op and value.op.name in ("arith.constant", "llvm.mlir.constant"):
            return int(value.op.attributes["value"])
        return None


def address_of(allocation: mlir_text.Op) -> int | None:
    return FinalIR.constant(allocation.operands[0])


def before_cast(view: mlir_text.Value) -> mlir_text.Value:
    """A call's operand as it was before its type was made dynamic."""
    return view.op.operands[0] if view.op and view.op.name == "memref.cast" else view


def static_type(view: mlir_text.Value) -> mlir_text.ShapedType:
    type = before_cast(view).type
    assert isinstance(type, mlir_text.ShapedType)
    return type


def space_of(type: mlir_text.Type) -> str:
    """The vendor's name for the memory that a memref lies in, such as ``gm`` or ``cbuf``; else an empty string."""
    space = type.space if isinstance(type, mlir_text.ShapedType) else None
    return space.body if isinstance(space, mlir_text.DialectAttribute) else ""


def bytes_of(type: mlir_text.Type) -> int:
    """Of a memref without gaps."""
    assert isinstance(type, mlir_text.ShapedType) and isinstance(type.element, mlir_text.ScalarType)
    element = type.element.name
    bits = 8 if element.startswith("f8") else int(element.lstrip("bfiu").replace("ndex", "64"))
    return -(-math.prod(size or 0 for size in type.shape) * bits // 8)
