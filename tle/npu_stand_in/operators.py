"""Runs an operator on the CPU, also for the dtypes that only the vendor's kernel of it takes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_REFUSALS = ("not implemented for '", "cannot be converted to type", "with two bool tensors", "out of bounds for bool")
#: The CPU's kernels of these round a narrow float at each step, where most compute in float32.
_ROUNDED_OFTEN = {"rsqrt", "logit", "xlogy", "ldexp", "special_xlog1py", "special_entr", "special_i0e"}
_INTEGERS = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32)


@functools.cache
def _needs_tensors_at(op: Any) -> list[int]:
    """Torch unwraps scalars for a Python kernel, and few operators take such plain numbers back."""
    if torch._C._should_allow_numbers_as_tensors(op._opname):
        return []
    return [index for index, each in enumerate(op._schema.arguments) if isinstance(each.type, torch.TensorType)]


def _dtypes_in(*values: Any) -> set[torch.dtype]:
    return {leaf.dtype for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)}


def run_on_cpu(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args = list(args)
    for index in _needs_tensors_at(op):
        if index < len(args) and isinstance(number := args[index], int | float | complex):
            args[index] = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None, device="cpu")
    if op._opname.rstrip("_") in _ROUNDED_OFTEN and _dtypes_in(args, kwargs) in ({torch.float16}, {torch.bfloat16}):
        return _run_widened(op, args, kwargs)
    try:
        return op(*args, **kwargs)
    except RuntimeError as error:
        if not any(refusal in str(error) for refusal in _REFUSALS):
            raise
    return _run_widened(op, args, kwargs)


def _run_widened(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Computes in int64 or float32. What the operator writes, and its first result, get their own dtype back."""
    pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        is_narrow_float = tensor.is_floating_point() and tensor.itemsize < 4
        is_drawn = torch.Tag.nondeterministic_seeded in op.tags and not tensor.is_floating_point()
        if is_narrow_float or is_drawn or tensor.dtype in _INTEGERS:
            wide = tensor.to(torch.float32 if is_narrow_float or is_drawn else torch.int64)
            pairs[id(wide)] = tensor, wide
            return wide
        return tensor

    wide_args, wide_kwargs = tree_map_only(torch.Tensor, widen, (args, kwargs))
    result = op(*wide_args, **wide_kwargs)
    results = list(result) if isinstance(result, tuple) else [result]
    for index, each in enumerate(results):
        if id(each) in pairs:
            results[index] = pairs[id(each)][0].resize_(each.shape).copy_(each)
        elif index == 0 and isinstance(each, torch.Tensor):
            results[0] = each.to(
                next((old.dtype for old, wide in pairs.values() if wide.dtype == each.dtype), each.dtype)
            )
    return tuple(results) if isinstance(result, tuple) else results[0]
