"""Routines that fill UB or rearrange elements in it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..faults import require
from ..machine import Core
from ..memory import Memref, poisoned
from .elementwise import whole_bytes
from .registry import TYPE, finish, routine

_PERMUTATIONS = {"2d_with": (1, 0), "3d_with": (2, 1, 0), "3d_without": (1, 0, 2)}


@routine(rf"copy_ubuf_to_ubuf_\dd_{TYPE}")
def _copy(core: Core, source: Memref, result: Memref, *padding: Any) -> None:
    core.write(whole_bytes(result.laid_out(source.sizes, result.strides)), core.read(whole_bytes(source)))


@routine(rf"broadcast_scalar_{TYPE}_to_\dd")
def _fill(core: Core, value: Any, result: Memref, *scratch: Memref) -> None:
    finish(core, [(result, value)], scratch)


@routine(rf"broadcast_(?:(?:first|middle|last)_axis_(?:align|unalign|unknown_align)_)?\dd_{TYPE}")
def _broadcast(core: Core, source: Memref, result: Memref, *scratch: Memref) -> None:
    finish(core, [(result.as_bits(), core.read(source.as_bits()))], scratch)


@routine(rf"arange_\dd_{TYPE}")
def _arange(core: Core, result: Memref, start: int, *steps: int) -> None:
    core.write(result, sum((index * step for index, step in zip(np.indices(result.sizes, sparse=True), steps)), start))


@routine(rf"transpose_(?P<kind>{'|'.join(_PERMUTATIONS)})_last_axis_{TYPE}")
def _transpose(core: Core, source: Memref, result: Memref, *scratch: Memref, kind: str) -> None:
    finish(core, [(result.as_bits(), core.read(source.as_bits()).transpose(_PERMUTATIONS[kind]))], scratch)


@routine(rf"flip_1d_{TYPE}")
def _flip(core: Core, source: Memref, result: Memref) -> None:
    require(source.strides == result.strides or source.sizes == (1,), "a flip's source and result to have one stride")
    core.write(result, core.read(source)[::-1])


@routine(rf"gather_1d_{TYPE}")
def _gather(core: Core, source: Memref, indices: Memref, result: Memref, *scratch: Memref) -> None:
    """An index out of range reads some other part of UB, which is simulated as poison."""
    values, positions = core.read(source.as_bits()), core.read(indices)
    in_range = (positions >= 0) & (positions < len(values))
    poison = poisoned(values.itemsize).view(values.dtype)
    finish(core, [(result.as_bits(), np.where(in_range, values.take(positions, mode="clip"), poison))], scratch)


@routine(r"sort_1d_(?:half|float)")
def _sort(core: Core, source: Memref, result: Memref, scratch: Memref, descending: bool) -> None:
    """The routine pads its source in place to runs of 32, and keeps two lists of 8-byte pairs and the positions."""
    (length,), size = source.sizes, source.element.bits // 8
    require(length % 32 == 0 and source.strides == result.strides == (1,), "contiguous runs of 32 elements to sort")
    require(scratch.sizes[0] * size >= length * (20 + size * (not descending)), "more scratch memory to sort")
    values = core.read(source)
    finish(core, [(result, -np.sort(-values) if descending else np.sort(values))], [scratch])


@routine(rf"interleave_1d_{TYPE}")
def _interleave(core: Core, even: Memref, odd: Memref, result: Memref, *scratch: Memref) -> None:
    finish(core, [(result, np.stack([core.read(even), core.read(odd)], axis=1).ravel())], scratch)


@routine(rf"deinterleave_channel_(?P<channel>[01])_from_2_channels_1d_{TYPE}")
def _deinterleave(core: Core, source: Memref, result: Memref, channel: str) -> None:
    (stride,) = source.strides
    core.write(result, core.read(source.laid_out(result.sizes, [2 * stride], int(channel) * stride)))


@routine(rf"deinterleave_channel_0_from_n_channels_\dd_{TYPE}")
def _first_channel(core: Core, source: Memref, result: Memref) -> None:
    core.write(result, core.read(source)[..., :: source.sizes[-1] // result.sizes[-1]])
