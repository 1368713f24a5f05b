"""Joining results of attention over disjoint sets of keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from triton import cdiv

from tle.ops._arguments import FLOATS, MAX_WIDTH, require
from tle.ops._devices import describe
from tle.ops._kernels.merge import merge_parts
from tle.ops._registration import define, or_zeros, with_gradients


def merge_attention(
    outs: torch.Tensor | Sequence[torch.Tensor], lses: torch.Tensor | Sequence[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives the attention over the union of disjoint sets of keys, from that over each. It is differentiable.

    Args:
        outs: A ``[..., D]`` tensor for each set, or their stack; float32, bfloat16 or float16. D is at most 512. They
            are made without sinks.
        lses: A float32 ``[...]`` tensor for each set, or their stack. An infinite one, of either sign, marks a set with
            no keys. That of :func:`sparse_mla_decode` has its heads first, so pass ``lse.mT``.

    Returns:
        ``out`` and ``lse``. Where no set has keys, they are 0 and ``+inf``.
    """
    outs, lses = _stacked("outs", outs), _stacked("lses", lses)
    require("outs", outs, ("sets", *outs.shape[1:-1], "D"), (torch.float32, *FLOATS), None)
    require("lses", lses, outs.shape[:-1], [torch.float32], outs.device)
    if not 0 < outs.shape[-1] <= MAX_WIDTH:
        raise ValueError(f"`outs` must have 1 to {MAX_WIDTH} columns, not {outs.shape[-1]}")
    merged: tuple[torch.Tensor, torch.Tensor] = torch.ops.tle.merge_attention(outs, lses)
    return merged


def _stacked(name: str, parts: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    if isinstance(parts, torch.Tensor):
        return parts
    if not (isinstance(parts, (list, tuple)) and parts and isinstance(parts[0], torch.Tensor)):
        raise TypeError(f"`{name}` must be a tensor, or a list of at least one")
    return torch.stack([require(name, part, parts[0].shape, [parts[0].dtype], parts[0].device) for part in parts])


def _run(outs: torch.Tensor, lses: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = _shapes(outs, lses)
    if count := lse.numel():
        inputs, rows = (outs.contiguous(), lses.contiguous()), 8 if describe(outs.device).tile_memory else 64
        merge_parts[(cdiv(count, rows),)](*inputs, out, lse, count, len(outs), out.shape[-1], rows)
    return out, lse


def _shapes(outs: torch.Tensor, lses: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return outs.new_empty(outs.shape[1:]), lses.new_empty(lses.shape[1:])


def _keep(ctx: Any, inputs: tuple[torch.Tensor, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    ctx.save_for_backward(*inputs, *output)


def _backward(ctx: Any, d_out: torch.Tensor, d_lse: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    outs, lses, out, lse = ctx.saved_tensors
    d_out, d_lse = or_zeros(d_out, out), or_zeros(d_lse, lse)
    shares = (lses - lse).exp().masked_fill(lses.isinf(), 0)
    products = (outs * d_out.float()).sum(-1).masked_fill(shares == 0, 0)
    return (shares[..., None] * d_out).to(outs.dtype), shares * (products - (shares * products).sum(0) + d_lse)


define("merge_attention", _run, _shapes)
with_gradients("merge_attention", _keep, _backward)
