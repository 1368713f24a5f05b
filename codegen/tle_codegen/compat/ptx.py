"""Keeps from ``ptxas`` what it gets wrong.

LLVM packs pairs of small integers, such as lane numbers, into 16-bit halves. When ``ptxas`` 12.8 or 12.9 later computes
one half by itself, it drops a constant operand.
"""

from __future__ import annotations

import re

#: Part of the key of every kernel in Triton's cache.
PACKED_ARITHMETIC = re.compile(r"^\t(add|min|max)\.([su]16)x2\s+(%\w+), (%\w+), (%\w+);", re.MULTILINE)
_BY_HALVES = (
    r"\t{ .reg .b16 half<4>; mov.b32 {half0, half1}, \4; mov.b32 {half2, half3}, \5; "
    r"\1.\2 half0, half0, half2; \1.\2 half1, half1, half3; mov.b32 \3, {half0, half1}; }"
)


def unpack_arithmetic(ptx: str) -> str:
    return PACKED_ARITHMETIC.sub(_BY_HALVES, ptx)
