"""Checks on the arguments of builtins. Each message names the argument and what it was."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import triton.language as tl

from tle_codegen import ir
from tle_codegen.compat import language as compat
from tle_codegen.compat.language import unwrap
from tle_codegen.frontend.semantic import Semantic

Function = TypeVar("Function", bound=Callable[..., Any])


def builtin(function: Function) -> Function:
    """Marks a function that runs while a kernel compiles. Its constexpr arguments arrive as Python values."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(kwargs.get("_semantic"), Semantic):
            raise RuntimeError(
                f"`{function.__name__}` works only in a kernel that TLE compiles: one that is launched as "
                "kernel[grid](...) or passed to tle.compile. In place of TRITON_INTERPRET=1, use TLE_TARGET=check."
            )
        return function(*map(unwrap, args), **{name: unwrap(value) for name, value in kwargs.items()})

    compat.mark_as_builtin(checked)
    return cast(Function, checked)


def describe(value: Any) -> str:
    if isinstance(value, tl.tensor):
        shape = list(unwrap(value.shape))
        return f"a {value.dtype} tensor of shape {shape}" if shape else f"a run-time {value.dtype} scalar"
    if isinstance(value, tuple):
        return f"[{', '.join(map(describe, value))}]"
    return str(value) if compat.is_kernel_value(value) else repr(value)


def block_tensor(name: str, value: Any) -> tl.tensor:
    if not (isinstance(value, tl.tensor) and value.type.is_block()):
        raise TypeError(f"`{name}` must be a tensor with at least one dimension, not {describe(value)}")
    return value


def scalar_pointer(name: str, value: Any) -> tl.tensor:
    if not (isinstance(value, tl.tensor) and value.type.is_ptr()):
        raise TypeError(f"`{name}` must be a scalar pointer, not {describe(value)}")
    return value


def axis(name: str, value: Any, rank: int) -> int:
    """A compile-time dimension, which may count from the end."""
    if not isinstance(value, int) or not -rank <= value < rank:
        raise ValueError(f"`{name}` must be a compile-time dimension of a rank-{rank} tensor, not {describe(value)}")
    return value % rank


def entries(name: str, values: Any, rank: int | None) -> tuple[Any, ...]:
    values = values if isinstance(values, tuple) else (values,)
    if not values or rank not in (None, len(values)):
        raise ValueError(f"`{name}` needs one entry for each of {rank or 'the'} dimensions, not {describe(values)}")
    return values


def constants(name: str, values: Any, rank: int | None = None, minimum: int = 1) -> tuple[int, ...]:
    """Compile-time integers, one for each dimension."""
    values = entries(name, values, rank)
    if not all(isinstance(value, int) and not isinstance(value, bool) for value in values):
        raise TypeError(f"`{name}` must hold compile-time integers (tl.constexpr), not {describe(values)}")
    if min(values) < minimum:
        raise ValueError(f"each entry of `{name}` must be at least {minimum}, not {describe(values)}")
    return values


def index(semantic: Semantic, name: str, value: Any) -> ir.Value:
    """An integer scalar as ``i32``. A wider one saturates, so that what was out of range stays so."""
    scalar = semantic.to_tensor(value) if isinstance(value, int) else value
    if not (isinstance(scalar, tl.tensor) and scalar.dtype.is_int() and not scalar.type.is_block()):
        raise TypeError(f"`{name}` must hold integer scalars, not {describe(value)}")
    builder, handle, signed = semantic.builder, scalar.handle, scalar.dtype.is_int_signed()
    if handle.element.bits == 64 and signed:
        handle = builder.clamp(handle, -(2**31), 2**31 - 1)
    elif handle.element.bits >= 32 and not signed:
        handle = builder.binary("minui", handle, 2**31 - 1)
    return builder.int_cast(handle, ir.I32, signed)


def offsets(
    semantic: Semantic, name: str, values: Any, whole: Sequence[int], sizes: Sequence[int], strides: Sequence[int]
) -> list[ir.Value]:
    """Where a window starts. The window must fit, as far as that is known now."""
    values = entries(name, values, len(whole))
    for axis, (offset, limit, size, stride) in enumerate(zip(values, whole, sizes, strides)):
        known = semantic.builder.constant_here(offset.handle) if isinstance(offset, tl.tensor) else offset
        first = known if isinstance(known, int) else 0
        last = first + (size - 1) * stride
        if first < 0 or last >= limit:
            span = f"index {first}" if first == last else f"indices {first} to {last}"
            raise IndexError(f"out of range: {span} of dimension {axis}, which has size {limit}")
    return [index(semantic, name, value) for value in values]
