"""``tl.sort``, ``tl.topk`` and ``tl.flip`` for any sizes. Triton's own are networks that need powers of two."""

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
    return any(function is network for network in (tl.sort, tl.topk, tl.flip))


def call_padded(
    builder: ir.Builder, call: Callable[..., tl.tensor], function: Any, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tl.tensor:
    """Pads the tensor with elements that end up out of the way, has ``call`` run the network, and crops the result."""
    bound = inspect.signature(function.fn).bind(*args, **keywords)
    bound.apply_defaults()
    arguments, tensor = bound.arguments, bound.arguments["x"]
    shape: tuple[int, ...] = unwrap(tensor.shape) if isinstance(tensor, tl.tensor) else ()
    axis, count = unwrap(arguments["dim"]), unwrap(arguments.get("k"))
    axis = -1 if axis is None else axis
    if axis not in range(-len(shape), len(shape)) or count not in (None, *range(1, shape[-1] + 1)):
        return call(function, args, keywords)  # for Triton to refuse
    flips, axis = function is tl.flip, axis % len(shape)
    whole = [size if flips and each != axis else triton.next_power_of_2(size) for each, size in enumerate(shape)]
    zeros = [builder.constant(0)] * len(shape)
    if tuple(whole) != shape:
        filler = 0 if flips else _last_in_order(tensor.dtype, unwrap(arguments.get("descending", True)))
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


def _last_in_order(dtype: tl.dtype, descending: bool) -> int | float:
    if dtype.is_floating():
        return -math.inf if descending else math.inf
    extreme: int = dtype.get_int_min_value() if descending else dtype.get_int_max_value()
    return extreme
