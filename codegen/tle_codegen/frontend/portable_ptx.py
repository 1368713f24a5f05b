"""Inline PTX that is plain arithmetic on floats, for the targets that do not run PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tle_codegen import ir

_INSTRUCTION = re.compile(
    r"\s*(?P<name>add|sub|mul)(?:\.rn)?\.(?P<type>b?f16|f32|f64)(?P<pair>x2)?"
    r"\s+\$0\s*,\s*\$(?P<left>[12])\s*,\s*\$(?P<right>[12])\s*;\s*"
)
_TYPES = {"f16": ir.F16, "bf16": ir.BF16, "f32": ir.F32, "f64": ir.F64}


def arithmetic_of(
    builder: ir.Builder, code: str, operands: Sequence[ir.Value], types: Sequence[ir.Type], pack: int
) -> ir.Operation | None:
    """Emits what the code computes, if it is one sum, difference or product of its operands, or of pairs of them."""
    found = _INSTRUCTION.fullmatch(code)
    if not found or len(operands) != 2 or len(types) != 1:
        return None
    element, type = _TYPES[found["type"]], types[0]
    if ir.element_of(type) != element or any(operand.type != type for operand in operands):
        return None
    if pack != (2 if found["pair"] else 1) or pack * element.bits > max(element.bits, 32):
        return None
    name, sides = f"arith.{found['name']}f", [operands[int(found[side]) - 1] for side in ("left", "right")]
    if element.bits > 16:
        return builder.op(name, sides, [type])
    # Float32 has over twice the digits, so rounding twice gives what rounding once does.
    wide = ir.shaped(ir.shape_of(type), ir.F32)
    result = builder.value(name, [builder.value("arith.extf", [side], wide) for side in sides], wide)
    return builder.op("arith.truncf", [result], [type])
