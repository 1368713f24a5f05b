"""Roles, and dots that read buffers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITFunction

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._scopes import scope
from tle.gpu._buffers import to_tensor
from tle_codegen.compat.language import as_kernel_value, is_kernel_value

_RESULT = "result of the first partition"
_WARPGROUP = 4
#: The registers of a multiprocessor for each thread of one warpgroup, their grain, and what any role here is left.
_REGISTERS, _GRAIN, _FEW_REGISTERS = 512, 8, 72


def _registers(own_warps: int, warps: Sequence[int], wanted: Sequence[int]) -> Sequence[int | None]:
    """Roles may be larger here than their author has counted on, so the numbers hold only if they still fit."""
    own, *groups = (max(count // _WARPGROUP, 1) for count in (own_warps, *warps))
    counts, total = [max(count, _FEW_REGISTERS) for count in wanted], own + sum(groups)
    needed = own * _FEW_REGISTERS + sum(map(operator.mul, counts, groups))
    return counts if needed <= _REGISTERS // total // _GRAIN * _GRAIN * total else [None] * len(counts)


@builtin
def warp_specialize(
    functions_and_args: Any, worker_num_warps: Any, worker_num_regs: Any, _semantic: Any = None, _generator: Any = None
) -> Any:
    """Calls functions concurrently, each in a role of its own, and waits for them all.

    Args:
        functions_and_args: Pairs of a ``@triton.jit`` function and a tuple of arguments. The first has the kernel's
            ``num_warps``, and its result is returned.
        worker_num_warps: The warps of each of the others. Fewer than 4 become 4, as copies may need them.
        worker_num_regs: The registers of each thread of the others, of which each gets at least 72. If that leaves
            the first fewer than 72, the compiler shares them out instead.
    """
    calls = check.entries("functions_and_args", functions_and_args, None)
    if not len(worker_num_warps) == len(worker_num_regs) == len(calls) - 1:
        raise ValueError("`worker_num_warps` and `worker_num_regs` need an entry for each function after the first")
    registers = None, *_registers(_semantic.builder.options.num_warps, worker_num_warps, worker_num_regs)
    for number, (call, warps) in enumerate(zip(calls, (None, *worker_num_warps))):
        if not (
            isinstance(call, tuple)
            and len(call) == 2
            and isinstance(call[0], JITFunction)
            and isinstance(call[1], tuple)
        ):
            raise TypeError(f"expected a @triton.jit function and a tuple of its arguments, not {describe(call)}")
        role = scope(
            role=f"{call[0].__name__} {number}", num_warps=warps and max(warps, _WARPGROUP), registers=registers[number]
        )
        with _generator.region_of("tle.scope", **role.attrs):
            result = _generator.call_JitFunction(call[0], list(map(as_kernel_value, call[1])), {})
            if number == 0 and is_kernel_value(result):
                _generator.set_value(_RESULT, result)
    _semantic.debug_barrier()  # Without it, later scopes could start before these have ended.
    _generator.local_defs.pop(_RESULT, None)
    return _generator.lscope.pop(_RESULT, None)


@builtin
def wgmma(
    a: Any,
    b: Any,
    acc: tl.tensor | None = None,
    input_precision: str | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: tl.dtype = tl.float32,
    trans_a: bool = False,
    trans_b: bool = False,
    _semantic: Any = None,
) -> tl.tensor:
    """``tl.dot`` of buffers or tensors, either of which may be transposed. It runs on until its result is used."""
    tensors = [side if isinstance(side, tl.tensor) else to_tensor(side, _semantic=_semantic) for side in (a, b)]
    left, right = (
        _semantic.permute(side, [1, 0]) if turned else side for side, turned in zip(tensors, (trans_a, trans_b))
    )
    options = {"input_precision": input_precision, "max_num_imprecise_acc": max_num_imprecise_acc}
    return tl.dot(left, right, acc, **options, out_dtype=out_dtype, _semantic=_semantic)


@builtin
def wgmma_wait(pendings: Any, acc: tl.tensor | None = None, _semantic: Any = None) -> tl.tensor:
    """``acc``, or ``pendings`` if that is the only argument. The compiler places the waits for dots."""
    return check.block_tensor("acc", pendings if acc is None else acc)
