"""Routines that move data between global memory and UB.

DMA moves rows that are contiguous on both sides and start at a 32-byte block of UB. Other shapes go element by
element where the library has such a path.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tle_codegen.ascend.chips import BLOCK_BYTES

from ..faults import require
from ..machine import Core
from ..memory import Memref, remembered, round_up
from .registry import TYPE, routine

_ATOMICS = (np.add, np.maximum, np.minimum)
#: In the control register: the element type of atomic stores, or 0 for plain stores, and then the operation.
ATOMIC_TYPE_BITS, ATOMIC_OPERATION_BITS = range(6, 9), range(9, 11)
_PAD_WITH_VALUE = 2


def atomic_mode(core: Core) -> np.ufunc | None:
    """How the core's stores combine with global memory, if they do."""
    if not any(core.control >> bit & 1 for bit in ATOMIC_TYPE_BITS):
        return None
    return _ATOMICS[core.control >> ATOMIC_OPERATION_BITS.start]


@remembered
def has_dma_strides(local: Memref) -> bool:
    return all(
        1 in (size, stride) or stride % local.block_elements == 0 for size, stride in zip(local.sizes, local.strides)
    )


@remembered
def _as_rows(local: Memref, remote_step: int) -> Memref:
    """The rows that DMA moves. If either side is strided, each element is a row."""
    if not (local.strides[-1] == remote_step == 1 or set(local.sizes) == {1}):
        local = local.laid_out([*local.sizes, 1], [*local.strides, 1])
    pitches = [stride for size, stride in zip(local.sizes[:-1], local.strides) if size > 1]
    require(all(pitch % local.block_elements == 0 for pitch in pitches), "each row that DMA moves to start a UB block")
    return local


class _Load(NamedTuple):
    """What a load writes: the values, and the padding before and after each row."""

    values: Memref
    left: Memref
    tail: Memref | None


@remembered
def _parts_of_load(target: Memref, sizes: tuple[int, ...], source_step: int, left_padding: int) -> _Load:
    target = target.laid_out(sizes, target.strides)
    left = target.laid_out([*sizes[:-1], left_padding], target.strides, -left_padding * target.strides[-1])
    tail = None
    if loads_by_dma(source_step, target, left.address):
        rows = _as_rows(target, source_step)
        length = rows.sizes[-1]
        if rest := -rows.laid_out((), (), length).address % BLOCK_BYTES * 8 // rows.element.bits:
            tail = rows.laid_out([*rows.sizes[:-1], rest], [*rows.strides[:-1], 1], length)
    return _Load(target.as_bits(), left, tail)


@routine(rf"load_gm_to_ubuf_\dd_{TYPE}", pipe="MTE2")
def _load(core: Core, source: Memref, target: Memref, pad_mode: int, pad_value: Any, left_padding: int) -> None:
    if 0 in source.sizes:
        return
    values, padding = core.read(source.as_bits()), pad_value if pad_mode == _PAD_WITH_VALUE else 0
    parts = _parts_of_load(target, source.sizes, source.strides[-1], left_padding)
    if parts.left.address % BLOCK_BYTES:  # The library copies the head of such a row by itself, after earlier loads.
        core.barrier("MTE2")
    if left_padding:
        core.write(parts.left, padding)
    if parts.tail:
        core.write(parts.tail, padding)
    core.write(parts.values, values)


def loads_by_dma(source_step: int, target: Memref, start: int) -> bool:
    """Whether the load ends in DMA, which fills the rest of each row's last block with the padding."""
    if not has_dma_strides(target):
        return False
    if target.strides[-1] != 1:
        return start % BLOCK_BYTES == 0
    if source_step > 1 or (len(target.sizes) == 1 and source_step != 1):
        return False
    return target.laid_out((), (), target.sizes[-1]).address > round_up(start, BLOCK_BYTES)


@routine(rf"store_ubuf_to_gm_\dd_{TYPE}", pipe="MTE3")
def _store(core: Core, source: Memref, target: Memref, atomic_kind: int) -> None:
    if 0 in source.sizes:
        return
    target = target.laid_out(source.sizes, target.strides)
    by_dma = has_dma_strides(source) and source.address % BLOCK_BYTES == 0
    if by_dma:
        _as_rows(source, target.strides[-1])
    require(atomic_kind <= len(_ATOMICS), "an atomic store to be an addition, a maximum or a minimum")
    if atomic := _ATOMICS[atomic_kind - 1] if atomic_kind else atomic_mode(core):
        require(by_dma, "the source of an atomic update to be aligned to UB blocks")
        core.update(target, atomic, core.read(source))
    else:
        core.write(target.as_bits(), core.read(source.as_bits()))
