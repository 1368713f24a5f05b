"""The few vendor names whose arguments differ from ours."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import triton.language as tl

from tle import dsa
from tle.dsa._arguments import builtin, constants
from tle.dsa.ascend import libdevice
from tle_codegen.compat.language import Symbol, unwrap


@builtin
def alloc_dtype_first(
    etype: tl.dtype,
    shape: Any,
    address_space: Any = None,
    is_mem_unique: bool = False,
    _address_space: Any = None,
    _semantic: Any = None,
) -> dsa.Buffer:
    return dsa.alloc(shape, etype, address_space or _address_space or dsa.ascend.UB, _semantic=_semantic)


@builtin
def alloc_filled_tensor(
    shape: Any, value: Any, dtype: tl.dtype, layout: Any = None, scope: Any = None, _semantic: Any = None
) -> tl.tensor:
    return _semantic.full(list(constants("shape", shape)), value, dtype)


class SYNC_IN_VF(Symbol, enum.Enum):
    """Which accesses :func:`debug_barrier` is asked to order. It orders them all."""

    VV_ALL, VST_VLD, VLD_VST, VST_VST = range(4)
    VS_ALL, VST_LD, VLD_ST, VST_ST = range(4, 8)
    SV_ALL, ST_VLD, LD_VST, ST_VST = range(8, 12)


@builtin
def debug_barrier(sync_mode: Any = None, _semantic: Any = None) -> None:
    _semantic.debug_barrier()


class Layout(Symbol, enum.Enum):
    ND, NZ, fragment = "ND", "NZ", "fragment"

    @classmethod
    def _missing_(cls, name: Any) -> Any:
        """In a kernel, the name arrives as a constexpr."""
        return cls.__members__.get(unwrap(name))


class SyncFlag(Symbol, enum.Enum):
    C2V = ("cube", "vector")
    V2C = ("vector", "cube")


@builtin
def set_cross_flag(sync_flag_type: SyncFlag, event_id: Any, _semantic: Any = None) -> None:
    sender, receiver = SyncFlag(sync_flag_type).value
    dsa.ascend.sync_block_set(sender, receiver, event_id, _semantic=_semantic)


@builtin
def wait_cross_flag(sync_flag_type: SyncFlag, event_id: Any, _semantic: Any = None) -> None:
    sender, receiver = SyncFlag(sync_flag_type).value
    dsa.ascend.sync_block_wait(sender, receiver, event_id, _semantic=_semantic)


class async_task(dsa.ascend.scope):
    """DLCompiler's older name for a scope on one kind of core."""

    cube, vector = "cube", "vector"

    def __init__(self, scope: Any) -> None:
        super().__init__(scope)


def is_builtin(function: Any) -> bool:
    return bool(tl.core.is_builtin(function)) and function.__module__.partition(".")[0] == "tle"


@tl.core.builtin
def tanh(x: Any, _semantic: Any = None) -> tl.tensor:
    """Stock Triton can compile this too, so a library that finds ``tl.math.tanh`` keeps its compiler on a GPU."""
    return libdevice.tanh.__wrapped__(unwrap(x), _semantic=_semantic)  # type: ignore[attr-defined]


tanh.__module__ = tl.math.__name__


class IteratorType(Symbol, enum.Enum):
    """What a custom op may say of each of its loops. TLE passes none of it on."""

    Parallel, Broadcast, Transpose, Reduction, Interleave, Deinterleave = range(6)
    Inverse, Pad, Concat, Gather, Cumulative, Opaque = range(6, 12)


class AffineMap(NamedTuple):
    """What a custom op may say of how its loops index an operand. TLE passes none of it on."""

    rank: int

    @classmethod
    def get_identity(cls, rank: int) -> AffineMap:
        return cls(rank)


@builtin
def custom_semantic(name: str, *args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
    """``custom``, for a library's own builtin, which is given no code generator."""
    return dsa.ascend.custom(name, *args, _semantic=_semantic, _generator=_semantic.generator, **kwargs)


class FixpipePreQuantMode(Symbol, enum.Enum):
    """The forks export this and the next, although their ``fixpipe`` takes neither."""

    NO_QUANT, F322BF16, F322F16, S322I8 = range(4)


class FixpipePreReluMode(Symbol, enum.Enum):
    NO_RELU, NORMAL_RELU, LEAKY_RELU, P_RELU = range(4)
