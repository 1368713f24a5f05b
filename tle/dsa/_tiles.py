"""FlagTree's operations on tensors."""

from __future__ import annotations

import math
from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._slices import extract_slice, insert_slice
from tle_codegen.compat.language import as_kernel_value
from tle_codegen.frontend import substitutes
from tle_codegen.frontend.semantic import Semantic


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    is_async: bool = False,
    _semantic: Any = None,
    _generator: Any = None,
) -> tl.tensor:
    """``tl.load``. ``is_async`` has no effect: the compiler chooses which loads run ahead."""
    arguments = pointer, mask, other, boundary_check, padding_option, cache_modifier, eviction_policy, volatile
    return substitutes.load(*arguments, _semantic=_semantic, _generator=_generator)


@builtin
def cumsum(
    input: tl.tensor,
    axis: int = 0,
    reverse: bool = False,
    dtype: tl.dtype | None = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> Any:
    """For each element, the sum of those before it along ``axis``; and the total.

    Unless ``dtype`` is given, integers are summed in at least 32 bits, and bfloat16 in float32.
    """
    shape = check.block_tensor("input", input).handle.shape
    axis, own = check.axis("axis", axis, len(shape)), input.dtype
    if dtype is None and own.is_int() and own.int_bitwidth < 32:
        dtype = tl.uint32 if own.is_int_unsigned() and not own.is_bool() else tl.int32
    input = _semantic.cast(input, dtype or (tl.float32 if own.is_bf16() else own))

    def call(function: Any, **keywords: Any) -> tl.tensor:
        given = {name: tl.constexpr(value) for name, value in {"axis": axis, **keywords}.items()}
        return _semantic.cast(_generator.call_JitFunction(function, [input], given), input.dtype)

    inclusive = call(tl.cumsum, reverse=bool(reverse))
    if input.dtype.is_int():
        return as_kernel_value((_semantic.sub(inclusive, input, False), call(tl.sum)))
    # Subtracting would round a float once more, and turn an infinity into NaN.
    sums = _semantic.full(list(shape), 0, input.dtype)
    if shape[axis] > 1:
        step = tuple(int(each == axis) for each in range(len(shape)))
        source, destination = ((0,) * len(shape), step)[:: -1 if reverse else 1]
        kept = extract_slice(inclusive, source, tuple(map(int.__sub__, shape, step)), _semantic=_semantic)
        sums = insert_slice(sums, kept, destination, _semantic=_semantic)
    return as_kernel_value((sums, call(tl.sum)))


def _corner(semantic: Semantic, whole: tl.tensor, index: Any, sizes: tuple[int, ...]) -> tuple[Any, ...]:
    shape = whole.handle.shape
    if len(sizes) != len(shape) or any(size % part for size, part in zip(shape, sizes)):
        raise ValueError(f"tiles of shape {list(sizes)} do not divide {describe(whole)}")
    counts = [size // part for size, part in zip(shape, sizes)]
    if isinstance(index, int) and not 0 <= index < math.prod(counts):
        raise IndexError(f"out of range: tile {index} of {math.prod(counts)}")

    def apply(name: str, left: Any, right: int) -> Any:
        if isinstance(left, int):
            return {"muli": left * right, "divsi": left // right, "remsi": left % right}[name]
        return tl.tensor(semantic.builder.binary(name, check.index(semantic, "index", left), right), tl.int32)

    if not isinstance(index, tuple):
        quotients = [apply("divsi", index, math.prod(counts[axis + 1 :])) for axis in range(len(counts))]
        index = (quotients[0], *(apply("remsi", *pair) for pair in zip(quotients[1:], counts[1:])))
    return tuple(apply("muli", *pair) for pair in zip(check.entries("index", index, len(shape)), sizes))


@builtin
def extract_tile(
    x: tl.tensor, index: Any, tile_shape: Any = None, *, shape: Any = None, _semantic: Any = None
) -> tl.tensor:
    """One of the tiles of ``tile_shape``, or ``shape``, that divide ``x``. It is also a method of tensors.

    ``index`` counts tiles: one number for each dimension, or a single one in row-major order. It may be a run-time
    value.
    """
    sizes = check.constants("tile_shape", shape if tile_shape is None else tile_shape)
    return extract_slice(x, _corner(_semantic, check.block_tensor("x", x), index, sizes), sizes, _semantic=_semantic)


@builtin
def insert_tile(x: tl.tensor, tile: tl.tensor, index: Any, _semantic: Any = None) -> tl.tensor:
    """A tensor like ``x``, with ``tile`` at ``index``, as :func:`extract_tile` counts it. It is also a method."""
    corner = _corner(_semantic, check.block_tensor("x", x), index, check.block_tensor("tile", tile).handle.shape)
    return insert_slice(x, tile, corner, _semantic=_semantic)
