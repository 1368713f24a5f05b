"""The builtins of ``triton.language`` that mean more in a TLE kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

import triton.language as tl

from tle_codegen.compat.jit import BOUND_METHODS
from tle_codegen.compat.language import builtin, stock_advance, unwrap
from tle_codegen.frontend import arithmetic, block_pointers, descriptors
from tle_codegen.frontend.block_pointers import BlockPointer
from tle_codegen.frontend.comments import parse_hints


def _refuse_mixed_styles(pointer: Any, element_arguments: tuple[Any, ...], block_arguments: tuple[Any, ...]) -> None:
    if isinstance(pointer, BlockPointer):
        if any(unwrap(argument) is not None for argument in element_arguments):
            raise ValueError("a block pointer takes `boundary_check`, not `mask` or `other`")
    elif any(unwrap(argument) for argument in block_arguments):
        raise ValueError("`boundary_check` and `padding_option` are for block pointers; use `mask` and `other`")


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    volatile: Any = False,
    care_padding: Any = False,
    flagtree_hints: Any = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> Any:
    _refuse_mixed_styles(pointer, (mask, other), (boundary_check, padding_option))
    flags = {"cache_modifier": cache_modifier, "eviction_policy": eviction_policy, "volatile": volatile}
    if unwrap(care_padding) and unwrap(mask) is not None and unwrap(other) is None:
        other = 0
    if not isinstance(hints := unwrap(flagtree_hints) or "", str):
        raise TypeError(f"`flagtree_hints` must be a string, not {hints}")
    with _generator.advised(parse_hints(hints)):
        if isinstance(pointer, BlockPointer):
            return pointer.load(boundary_check, padding_option, **flags, _semantic=_semantic)
        return tl.load(pointer, mask, other, **flags, _semantic=_semantic)


@builtin
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    _semantic: Any = None,
) -> Any:
    _refuse_mixed_styles(pointer, (mask,), (boundary_check,))
    flags = {"cache_modifier": cache_modifier, "eviction_policy": eviction_policy}
    if isinstance(pointer, BlockPointer):
        return pointer.store(value, boundary_check, **flags, _semantic=_semantic)
    return tl.store(pointer, value, mask, **flags, _semantic=_semantic)


_SUBSTITUTES = {
    tl.load: load,
    tl.store: store,
    tl.make_block_ptr: block_pointers.make_block_ptr,
    stock_advance: block_pointers.advance,
    tl.make_tensor_descriptor: descriptors.make_tensor_descriptor,
    **dict.fromkeys([tl.cast, tl.tensor.cast, tl.tensor.to], arithmetic.cast),
    **arithmetic.MATH,
}


def substitute(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Our version of a function or of a tensor's method, if there is one."""
    if isinstance(function, (MethodType, *BOUND_METHODS)):
        method = substitute(function.__func__, [function.__self__, *args], keywords)
        return function if method is function.__func__ else MethodType(method, function.__self__)
    if for_floats := arithmetic.float_form(function, [*args, *keywords.values()]):
        return for_floats
    if function is tl.max and "propagate_nan" in keywords:
        return arithmetic.max_with_nan_option
    return next((ours for stock, ours in _SUBSTITUTES.items() if stock is function), function)
