"""Launching the indexer. Its operators all end here, with their tensors in one layout."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import torch
import triton.language as tl
from triton import cdiv, next_power_of_2

from tle.ops._arguments import MAX_INDEXER_HEADS, contiguous
from tle.ops._attend import are_aligned, view
from tle.ops._devices import Device, describe, fitted, floor_power_of_2
from tle.ops._kernels.scores import Keys, fill_outside, index_scores
from tle.ops._kernels.specialised_scores import PAIRS, SCORERS, specialised_scores
from tle_codegen.machine import Feature

#: The scores that a selection holds at a time. A CPU keeps them in its cache.
_DEVICE_CHUNK_BYTES, _HOST_CHUNK_BYTES = 192 * 2**20, 16 * 2**20
_MIN_COLUMNS_PER_PROGRAM, _FILL_BLOCK = 1024, 2048
#: For the kernel with roles: the keys in a slot of its pipe, and as many as it could score while a program starts.
_SLOT_KEYS, _START_COLUMNS = 128, 256
#: Longer programs would balance the load badly if the bounds differ.
_MAX_COLUMNS_PER_PROGRAM = 16384


class Indexer(NamedTuple):
    """Queries with their keys. Without a page table, each batch has the page with its number."""

    q: torch.Tensor  # [batch, token, head, column]
    weights: torch.Tensor  # [batch, token, head]
    k: torch.Tensor  # [page, row, column]
    scales: torch.Tensor | None  # [page, row]
    starts: torch.Tensor | None  # [batch, token]
    ends: torch.Tensor
    page_table: torch.Tensor | None = None  # [batch, page]

    @property
    def capacity(self) -> int:
        return self.k.shape[1] * (1 if self.page_table is None else self.page_table.shape[1])

    def part(self, batches: slice, tokens: slice) -> Indexer:
        pages = batches if self.page_table is None else slice(None)
        return Indexer(
            self.q[batches, tokens],
            self.weights[batches, tokens],
            self.k[pages],
            None if self.scales is None else self.scales[pages],
            None if self.starts is None else self.starts[batches, tokens].contiguous(),
            self.ends[batches, tokens].contiguous(),
            None if self.page_table is None else self.page_table[batches],
        )


def _tiles(device: Device, tokens: int, heads: int, width: int, itemsize: int) -> dict[str, int]:
    block_h, row_bytes = fitted(heads, MAX_INDEXER_HEADS), next_power_of_2(width) * itemsize
    if device.tile_memory is None:
        pairs, block_n, stages = 256, 128, 1
    elif device.cuts_tiles and width % 16 == 0:
        pairs, block_n, stages = 256, 512, 1
    elif device.is_gpu:
        stages = (4 if row_bytes <= 128 else 3) if device.machine.has(Feature.ASYNC_DOT) else 2
        rows = floor_power_of_2(device.tile_memory // 3 // row_bytes)
        pairs, block_n = min(128, rows), min(64, rows)
    else:
        pairs, block_n, stages = block_h, floor_power_of_2(device.tile_memory // 16 // max(row_bytes, 2 * block_h)), 1
    block_t = min(max(pairs // block_h, 1), next_power_of_2(tokens))
    return {"BLOCK_T": block_t, "BLOCK_H": block_h, "BLOCK_N": block_n, "STAGES": stages, **device.options(warps=4)}


def _specialised_tiles(device: Device, indexer: Indexer) -> dict[str, int] | None:
    """``None`` unless the chip has roles, and all scorers get tokens and many rows that TMA can copy."""
    _, tokens, heads, width = indexer.q.shape
    block_h, row_bytes = fitted(heads, MAX_INDEXER_HEADS), width * indexer.k.itemsize
    block_t = len(SCORERS.value) * PAIRS.value // block_h
    is_large = tokens >= block_t and indexer.capacity >= _MIN_COLUMNS_PER_PROGRAM
    is_dense = indexer.page_table is None and indexer.k.itemsize <= 2 and row_bytes in (64, 128, 256)
    if not (device.machine.has(Feature.WARP_ROLES, Feature.TMA) and is_large and is_dense):
        return None
    tiles = {"BLOCK_T": block_t, "BLOCK_H": block_h, "BLOCK_N": _SLOT_KEYS, "STAGES": 4 if row_bytes <= 128 else 2}
    return tiles if are_aligned([view(indexer.q), view(indexer.k)]) else None


@lru_cache(256)
def _columns_in_full_waves(cores: int, programs: int, columns: int) -> int:
    """The columns of each program, if a core runs one program at a time."""

    def time(share: int) -> int:
        return -(-programs * -(-columns // share) // cores) * (share + _START_COLUMNS)

    return min(range(_MIN_COLUMNS_PER_PROGRAM, _MAX_COLUMNS_PER_PROGRAM + 1, _SLOT_KEYS), key=time)


def score_into(out: torch.Tensor, indexer: Indexer, fills: bool = True) -> torch.Tensor:
    """``out`` is contiguous. Unless this ``fills`` it, scores outside the bounds are undefined."""
    if not out.numel():
        return out
    device, (batches, tokens, heads, width), columns = describe(out.device), indexer.q.shape, out.shape[-1]
    q, k = device.readable(indexer.q), device.readable(indexer.k)
    specialised = _specialised_tiles(device, indexer)
    tiles = specialised or _tiles(device, tokens, heads, width, 2 if k.dtype == torch.int8 else k.itemsize)
    keys = Keys(view(k), view(indexer.scales))
    if indexer.page_table is not None:
        page_size = max(k.shape[1], 1)
        keys = keys._replace(page_table=view(indexer.page_table), pages=len(k), PAGE_SIZE=tl.constexpr(page_size))
        if page_size % 64 == 0:
            tiles["BLOCK_N"] = min(tiles["BLOCK_N"], page_size & -page_size)
    programs = batches * cdiv(tokens, tiles["BLOCK_T"])
    if specialised:
        kernel, columns_per_program = specialised_scores, _columns_in_full_waves(device.cores, programs, columns)
    else:
        kernel, splits = index_scores, cdiv(device.cores * (24 if device.is_gpu else 2), programs)
        columns_per_program = cdiv(cdiv(columns, splits), _MIN_COLUMNS_PER_PROGRAM) * _MIN_COLUMNS_PER_PROGRAM
    bounds, limit = (contiguous(indexer.starts), indexer.ends.contiguous()), min(indexer.capacity, columns)
    inputs, sizes = (view(q), indexer.weights.contiguous(), keys), (tokens, limit, columns, columns_per_program)
    kernel[programs, cdiv(columns, columns_per_program)](*inputs, *bounds, out, *sizes, heads, width, **tiles)
    if fills:
        grid = batches * tokens, min(cdiv(4 * device.cores, batches * tokens), cdiv(columns, _FILL_BLOCK))
        fill_outside[grid](*bounds, out, limit, columns, _FILL_BLOCK)
    return out


def scores_in_chunks(indexer: Indexer) -> Iterator[tuple[slice, torch.Tensor, torch.Tensor | None, torch.Tensor]]:
    """Yields ranges of ``batch * tokens + token``, with their scores and bounds. All use the same memory.

    The rows are padded past the last key, so that they can be read in whole vectors.
    """
    (batches, tokens), columns = indexer.ends.shape, cdiv(max(indexer.capacity, 1), 128) * 128
    if not batches * tokens:
        return
    limit = max((_HOST_CHUNK_BYTES if indexer.q.is_cpu else _DEVICE_CHUNK_BYTES) // (4 * columns), 1)
    limit = limit // 16 * 16 or limit  # Every chunk then has the same alignment, and so the same kernel.
    batch_step, token_step = min(max(limit // tokens, 1), batches), min(limit, tokens)
    storage = indexer.q.new_empty((batch_step * token_step, columns), dtype=torch.float32)
    indexer = indexer._replace(ends=indexer.ends.clamp_max(indexer.capacity))
    for batch in range(0, batches, batch_step):
        for token in range(0, tokens, token_step):
            part = indexer.part(slice(batch, batch + batch_step), slice(token, token + token_step))
            first, count = batch * tokens + token, part.ends.numel()
            scores = score_into(storage[:count], part, fills=False)
            starts = None if part.starts is None else part.starts.flatten()
            yield slice(first, first + count), scores, starts, part.ends.flatten()
