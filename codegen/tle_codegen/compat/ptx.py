"""Keeps from ``ptxas`` what it gets wrong."""

from __future__ import annotations

import re
from collections import Counter

_PACKED_ARITHMETIC = re.compile(r"^\t(add|min|max)\.([su]16)x2\s+(%\w+), (%\w+), (%\w+);", re.MULTILINE)
_BY_HALVES = (
    r"\t{ .reg .b16 half<4>; mov.b32 {half0, half1}, \4; mov.b32 {half2, half3}, \5; "
    r"\1.\2 half0, half0, half2; \1.\2 half1, half1, half3; mov.b32 \3, {half0, half1}; }"
)
_TO_FLOAT8S = re.compile(r"\bcvt\.\S*satfinite\.e[45]m[32]x2\.\S+\s+(%rs\d+),[^;]*;")
#: An exclusive or with a zero that the assembler cannot know.
_HIDE = (
    " {{ .reg .b32 n; .reg .b16 z; mov.u32 n, %nctaid.x; shr.u32 n, n, 31; cvt.u16.u32 z, n; xor.b16 {0}, {0}, z; }}"
)


def avoid_faults(ptx: str) -> str:
    return _separate_conversions(_unpack_arithmetic(ptx))


def _unpack_arithmetic(ptx: str) -> str:
    """LLVM packs pairs of small integers into 16-bit halves. When ``ptxas`` 12.8 or 12.9 later computes one half by
    itself, it drops a constant operand."""
    return _PACKED_ARITHMETIC.sub(_BY_HALVES, ptx)


def _separate_conversions(ptx: str) -> str:
    """``ptxas`` 12 merges two conversions to 8-bit floats whose results are packed together. Any other use of the first
    result that comes before the second conversion then reads a register that nothing has written."""
    if not (re.search(r"^\.version 8\.", ptx, re.MULTILINE) and _TO_FLOAT8S.search(ptx)):
        return ptx
    mentions = Counter(re.findall(r"%rs\d+", ptx))
    return _TO_FLOAT8S.sub(lambda found: found[0] + _HIDE.format(found[1]) * (mentions[found[1]] > 2), ptx)
