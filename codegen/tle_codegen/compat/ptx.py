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
_WGMMA = r"wgmma\.mma_async\S+\s+(?P<result>\{[^}]*\}),\s*(?:\{[^}]*\}|(?P<left>%?\w+)),\s*(?P<right>%?\w+),\s*"
_FROM_ZERO = re.compile(rf"(?P<start>{_WGMMA})0(?P<end>[^;]*;)")
_FENCE = "wgmma.fence.sync.aligned;"
_GROUP = re.compile(rf"{re.escape(_FENCE)}.*?wgmma\.commit_group", re.DOTALL)
_WIDENED = re.compile(r"\bcvt\.u64\.u32\s+(%rd\d+),")
_WIDE_SUM = re.compile(r"\badd\.s64\s+(%rd\d+), (%rd\d+), (-?\d+);")


def avoid_faults(ptx: str) -> str:
    ptx = _narrow_descriptor_sums(_separate_conversions(_unpack_arithmetic(ptx)))
    return _GROUP.sub(lambda found: _zero_lone_products(found[0]), ptx)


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


def _narrow_descriptor_sums(ptx: str) -> str:
    """Triton makes the descriptor of a ``wgmma`` by adding a 64-bit constant to a 14-bit address. ``ptxas`` 12 may put
    that sum before the address is computed. The sum has no carry, so its halves can be made apart."""
    descriptors = {name for found in re.finditer(_WGMMA, ptx) for name in found.group("left", "right")}
    addresses = set(_WIDENED.findall(ptx))

    def narrow(found: re.Match[str]) -> str:
        descriptor, address, constant = found.groups()
        high, low = divmod(int(constant) % 2**64, 2**32)
        if descriptor not in descriptors or address not in addresses or low >= 2**31:
            return found[0]
        halves = f"cvt.u32.u64 low, {address}; add.s32 low, low, {low}; mov.b64 {descriptor}, {{low, {high:#x}}};"
        return f"{{ .reg .b32 low; {halves} }}"

    return _WIDE_SUM.sub(narrow, ptx) if descriptors else ptx


def _zero_lone_products(group: str) -> str:
    """In a loop that it unrolls, ``ptxas`` may drop a ``wgmma`` that ignores its accumulator and that no other adds to,
    and use the result of the trip before. It keeps one that adds to zeros."""
    early = []

    def add_to_zeros(found: re.Match[str]) -> str:
        if found["result"] in group[found.end() :]:
            return found[0]
        registers = re.findall(r"%\w+", found["result"])
        zeros = "".join(f"mov.b32 {register}, 0; " for register in registers)
        product = f"{found['start']}1{found['end']}"
        if set(registers) & set(re.findall(r"%\w+", group[: found.start()])):
            return f"{zeros}{_FENCE} {product}"
        early.append(zeros)  # Written after the fence, they would make the group's products wait for each other.
        return product

    products = _FROM_ZERO.sub(add_to_zeros, group)
    return "".join(early) + products
