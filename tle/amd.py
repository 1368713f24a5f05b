"""Storage orders that let AMD's matrix cores read scales and operands as they lie in memory.

Each host function reorders a matrix once. A kernel then loads tiles of the result, and the matching ``unshuffle``
function gives each tile its true order back. That holds on every target, and on gfx950 it moves no data.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

__all__ = ["preshuffle_operand", "preshuffle_scales", "unshuffle_operand", "unshuffle_scales"]

_LANES, _BYTES_PER_LANE = 64, 16


def _check_shape(matrix: torch.Tensor, mfma: int, rows: int, columns: int) -> None:
    if matrix.ndim != 2 or matrix.shape[0] % rows or matrix.shape[1] % columns:
        raise ValueError(
            f"with mfma={mfma}, the matrix needs a multiple of {rows} rows and of {columns} columns, "
            f"not the shape {list(matrix.shape)}"
        )


def _check_mfma(mfma: int) -> None:
    if mfma not in (16, 32):
        raise ValueError(f"`mfma` must be 16 or 32, not {mfma!r}")


def preshuffle_scales(scales: torch.Tensor, mfma: int = 16) -> torch.Tensor:
    """Reorders MX scales so that the four which one thread needs are adjacent.

    Args:
        scales: ``[R, G]``, where ``R`` is M or N and a multiple of 32, and ``G`` is K / 32 and a multiple of 8.
        mfma: 16 or 32, the size of the matrix instruction. Launch with the same ``matrix_instr_nonkdim``.

    Returns:
        A contiguous ``[R / 32, 32 * G]`` tensor.
    """
    _check_mfma(mfma)
    _check_shape(scales, mfma, 32, 8)
    rows, groups = scales.shape
    if mfma == 16:
        shuffled = scales.reshape(rows // 32, 2, 16, groups // 8, 2, 4).permute(0, 3, 5, 2, 4, 1)
    else:
        shuffled = scales.reshape(rows // 32, 32, groups // 8, 4, 2).permute(0, 2, 4, 1, 3)
    return shuffled.contiguous().view(rows // 32, 32 * groups)


@triton.jit
def unshuffle_scales(tile: tl.tensor, mfma: tl.constexpr = 16) -> tl.tensor:
    """In a kernel, turns a ``[R / 32, 32 * G]`` tile of preshuffled scales into ``[R, G]``."""
    tl.static_assert(mfma == 16 or mfma == 32, "`mfma` must be 16 or 32")
    tl.static_assert(tile.shape[1] % 256 == 0, "a tile of preshuffled scales needs a multiple of 256 columns")
    blocks: tl.constexpr = tile.shape[0]
    octets: tl.constexpr = tile.shape[1] // 256
    if mfma == 16:
        ordered = tile.reshape(blocks, octets, 4, 16, 2, 2).permute(0, 5, 3, 1, 4, 2)
    else:
        ordered = tile.reshape(blocks, octets, 2, 32, 4).permute(0, 3, 1, 4, 2)
    return ordered.reshape(32 * blocks, 8 * octets)


def preshuffle_operand(matrix: torch.Tensor, mfma: int = 16) -> torch.Tensor:
    """Reorders an operand of a dot so that the 16 bytes of each thread follow those of its neighbour.

    Args:
        matrix: ``[R, K]``, where ``R`` is M or N and a multiple of ``mfma``. A row holds a multiple of 64 bytes
            for ``mfma=16``, and of 32 for ``mfma=32``.
        mfma: 16 or 32, the size of the matrix instruction. Launch with the same ``matrix_instr_nonkdim``.

    Returns:
        A contiguous ``[R / mfma, mfma * K]`` tensor.
    """
    _check_mfma(mfma)
    width, threads = _BYTES_PER_LANE // matrix.itemsize, _LANES // mfma
    _check_shape(matrix, mfma, mfma, threads * width)
    rows, depth = matrix.shape
    shuffled = matrix.reshape(rows // mfma, mfma, depth // width, width).permute(0, 2, 1, 3)
    return shuffled.contiguous().view(rows // mfma, mfma * depth)


@triton.jit
def unshuffle_operand(tile: tl.tensor, mfma: tl.constexpr = 16) -> tl.tensor:
    """In a kernel, turns a ``[R / mfma, mfma * K]`` tile of a preshuffled operand into ``[R, K]``."""
    tl.static_assert(mfma == 16 or mfma == 32, "`mfma` must be 16 or 32")
    width: tl.constexpr = 128 // tile.dtype.primitive_bitwidth
    tl.static_assert(tile.shape[1] % (64 * width) == 0, "a row of a preshuffled tile needs a multiple of 1024 bytes")
    blocks: tl.constexpr = tile.shape[0]
    depth: tl.constexpr = tile.shape[1] // mfma
    return tile.reshape(blocks, depth // width, mfma, width).permute(0, 2, 1, 3).reshape(mfma * blocks, depth)
