"""Slices of tensors. They work by value: no tensor is ever changed."""

from __future__ import annotations

from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe


@builtin
def extract_slice(ful: tl.tensor, offsets: Any, sizes: Any, strides: Any = None, _semantic: Any = None) -> tl.tensor:
    """The tensor of shape ``sizes`` that starts at ``offsets`` in ``ful``.

    Args:
        ful: The whole tensor.
        offsets: One for each dimension. These may be run-time values.
        sizes: Compile-time sizes, one for each dimension.
        strides: Compile-time steps; 1 by default. A step of 0 repeats an element.
    """
    whole = check.block_tensor("ful", ful).handle.shape
    sizes = check.constants("sizes", sizes, len(whole))
    steps = (1,) * len(whole) if strides is None else check.constants("strides", strides, len(whole), minimum=0)
    starts = check.offsets(_semantic, "offsets", offsets, whole, sizes, steps)
    type = tl.block_type(ful.dtype, list(sizes))
    return tl.tensor(_semantic.builder.extract_slice(ful.handle, starts, sizes, steps), type)


@builtin
def insert_slice(
    ful: tl.tensor, sub: tl.tensor, offsets: Any, sizes: Any = None, strides: Any = None, _semantic: Any = None
) -> tl.tensor:
    """A tensor like ``ful``, with ``sub`` in place of the slice that starts at ``offsets``.

    Args:
        ful: The whole tensor.
        sub: A tensor of the same rank and dtype.
        offsets: One for each dimension. These may be run-time values.
        sizes: If given, the shape of ``sub``.
        strides: Compile-time steps; 1 by default.
    """
    whole, part = check.block_tensor("ful", ful).handle.shape, check.block_tensor("sub", sub).handle.shape
    if len(part) != len(whole) or sub.dtype != ful.dtype:
        raise TypeError(f"cannot insert {describe(sub)} into {describe(ful)}: rank and dtype must be the same")
    if sizes is not None and check.constants("sizes", sizes, len(whole)) != part:
        raise ValueError(f"`sizes` is {describe(sizes)}, but `sub` has shape {list(part)}")
    steps = (1,) * len(whole) if strides is None else check.constants("strides", strides, len(whole), minimum=0)
    if any(step == 0 and size > 1 for step, size in zip(steps, part)):
        raise ValueError(f"`strides` {describe(steps)} would insert several elements at one place")
    steps = tuple(step or 1 for step in steps)
    starts = check.offsets(_semantic, "offsets", offsets, whole, part, steps)
    operands = [ful.handle, sub.handle, *starts]
    return tl.tensor(_semantic.builder.value("tle.insert_slice", operands, ful.handle.type, strides=steps), ful.type)


@builtin
def extract_element(src: tl.tensor, indice: Any, _semantic: Any = None) -> tl.tensor:
    """The scalar at ``indice``, which holds one index for each dimension. These may be run-time values."""
    whole = check.block_tensor("src", src).handle.shape
    ones = (1,) * len(whole)
    indices = check.offsets(_semantic, "indice", indice, whole, ones, ones)
    return tl.tensor(
        _semantic.builder.value("tle.extract_element", [src.handle, *indices], src.handle.element), src.dtype
    )
