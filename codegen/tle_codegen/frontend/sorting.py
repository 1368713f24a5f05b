"""Sorts, merges, top-k and flips of any sizes. Triton's own are networks that need powers of two."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton
import triton.language as tl

from tle_codegen import ir
from tle_codegen.compat.language import unwrap


def is_network(function: object) -> bool:
    return any(function is network for network in (tl.sort, tl.bitonic_merge, tl.topk, tl.flip))


def call_network(
    builder: ir.Builder,
    has_sort: bool,
    call: Callable[..., tl.tensor],
    function: Any,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> tl.tensor:
    """Pads the tensor with elements that end up out of the way, has ``call`` run the network, and crops the result.

    A target that ``has_sort`` needs no network for sorting.
    """
    bound = inspect.signature(function.fn).bind(*args, **keywords)
    bound.apply_defaults()
    arguments, tensor = bound.arguments, bound.arguments["x"]
    shape: tuple[int, ...] = unwrap(tensor.shape) if isinstance(tensor, tl.tensor) else ()
    axis, count = unwrap(arguments["dim"]), unwrap(arguments.get("k"))
    axis = -1 if axis is None else axis
    if axis not in range(-len(shape), len(shape)) or count not in (None, *range(1, shape[-1] + 1)):
        return call(function, args, keywords)  # for Triton to refuse
    if function is tl.bitonic_merge:
        if all(size == triton.next_power_of_2(size) for size in shape):
            return call(function, args, keywords)
        function = tl.sort  # A padded row is no longer bitonic.
    flips, axis = function is tl.flip, axis % len(shape)
    descending = bool(unwrap(arguments.get("descending", True)))
    # Triton refuses any other way to name the last axis, and takes a maximum for the best element.
    if has_sort and not flips and unwrap(arguments["dim"]) in (None, len(shape) - 1) and (count or shape[-1]) > 1:
        return _sorted(builder, tensor, descending, (*shape[:-1], count or shape[-1]))
    whole = [size if flips and each != axis else triton.next_power_of_2(size) for each, size in enumerate(shape)]
    zeros = [builder.constant(0)] * len(shape)
    if tuple(whole) != shape:
        filler = 0 if flips else _last_in_order(tensor.dtype, descending)
        padding = builder.constant(filler, ir.shaped(whole, tensor.handle.element))
        padded = builder.value(
            "tle.insert_slice", [padding, tensor.handle, *zeros], padding.type, strides=(1,) * len(shape)
        )
        arguments["x"] = tl.tensor(padded, tl.block_type(tensor.dtype, whole))
    if count:
        arguments["k"] = tl.constexpr(triton.next_power_of_2(count))
    result, sizes = call(function, [], arguments), (*shape[:-1], count or shape[-1])
    if unwrap(result.shape) == sizes:
        return result
    starts = [builder.constant(wide - size) for wide, size in zip(whole, shape)] if flips else zeros
    return tl.tensor(builder.extract_slice(result.handle, starts, sizes), tl.block_type(result.dtype, list(sizes)))


def _sorted(builder: ir.Builder, tensor: tl.tensor, descending: bool, sizes: tuple[int, ...]) -> tl.tensor:
    rows, unsigned = tensor.handle, tensor.dtype.is_int_unsigned()
    ordered = builder.value("tle.sort", [rows], rows.type, descending=descending, unsigned=unsigned)
    if sizes != rows.shape:
        ordered = builder.extract_slice(ordered, [builder.constant(0)] * len(sizes), sizes)
    dtype = tensor.dtype
    # Triton's network drops elements with `tl.max`, which widens them, and a kernel has the same types on every target.
    if dtype.primitive_bitwidth < 32 and triton.next_power_of_2(sizes[-1]) < triton.next_power_of_2(rows.shape[-1]):
        if dtype.is_floating():
            ordered, dtype = builder.value("arith.extf", [ordered], ir.shaped(sizes, ir.F32)), tl.float32
        else:
            ordered, dtype = builder.int_cast(ordered, ir.I32, signed=not unsigned), tl.int32
    return tl.tensor(ordered, tl.block_type(dtype, list(sizes)))


def _last_in_order(dtype: tl.dtype, descending: bool) -> int | float:
    if dtype.is_floating():
        return -math.inf if descending else math.inf
    extreme: int = dtype.get_int_min_value() if descending else dtype.get_int_max_value()
    return extreme
