"""FlashMLA's quantised caches."""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton.language as tl
from triton import cdiv

from tle.ops._arguments import BYTES, require, require_choice
from tle.ops._attend import view
from tle.ops._devices import Device, describe
from tle.ops._kernels.addressing import View
from tle.ops._kernels.cache import Quantisation, dequantise_rows, quantise_rows
from tle.ops._pages import page_bytes
from tle.ops._registration import define

ROPE_WIDTH = 64
_ROWS_PER_PROGRAM = 8
#: A token looks among the later ones of its launch for the same slot, which takes time with the square of their number.
_MAX_TOKENS_PER_LAUNCH = 4096


class Format(NamedTuple):
    columns: int  # of e4m3 values
    group: int
    token_bytes: int
    page_alignment: int

    @property
    def width(self) -> int:
        return self.columns + ROPE_WIDTH


FORMATS = {"v3.2": Format(512, 128, 656, 1), "v4": Format(448, 64, 584, 576)}


def quantize_kv(kv: torch.Tensor, format: str) -> torch.Tensor:
    """Makes a cache in one of FlashMLA's formats.

    Args:
        kv: ``[pages, page_size, 1, width]``, bfloat16. The width is 576 for ``"v3.2"`` and 512 for ``"v4"``.
        format: ``"v3.2"`` or ``"v4"``.

    Returns:
        ``[pages, page_size, 1, 656 or 584]``, uint8. As FlashMLA requires, each ``"v4"`` page starts at a multiple of
        576 bytes, so the tensor may not be contiguous.
    """
    require("kv", kv, ("pages", "page_size", 1, _format(format).width), [torch.bfloat16], None)
    cache: torch.Tensor = torch.ops.tle.quantize_kv(kv.detach(), format)
    return cache


def dequantize_kv(cache: torch.Tensor, format: str) -> torch.Tensor:
    """The inverse of :func:`quantize_kv`: the bfloat16 rows that attention sees in ``cache``."""
    require("cache", cache, ("pages", "page_size", 1, _format(format).token_bytes), BYTES, None)
    kv: torch.Tensor = torch.ops.tle.dequantize_kv(cache, format)
    return kv


def store_kv(cache: torch.Tensor, slots: torch.Tensor, kv: torch.Tensor, format: str) -> None:
    """Quantises new tokens into a cache, in place.

    Args:
        cache: As :func:`quantize_kv` returns it, in any dtype of one byte.
        slots: ``[tokens]``, int32 or int64: ``page * page_size + row``. A token whose slot is outside the cache is
            skipped. Of several with the same slot, the last is kept.
        kv: ``[tokens, 1, width]`` or ``[tokens, width]``, bfloat16.
        format: ``"v3.2"`` or ``"v4"``.
    """
    layout = _format(format)
    require("cache", cache, ("pages", "page_size", 1, layout.token_bytes), BYTES, None)
    require("slots", slots, ("tokens",), [torch.int32, torch.int64], cache.device)
    head = () if isinstance(kv, torch.Tensor) and kv.dim() == 2 else (1,)
    require("kv", kv, (slots.shape[0], *head, layout.width), [torch.bfloat16], cache.device)
    torch.ops.tle.store_kv(cache, slots, kv.detach(), format)


def _format(name: str) -> Format:
    require_choice("format", name, tuple(FORMATS))
    return FORMATS[name]


def quantised_keys(name: str, cache: torch.Tensor, device: Device | None) -> View:
    """The parts of a cache of either format. With a ``device``, the values have the dtype that it reads best."""
    pages, page_size = page_bytes(name, cache), cache.shape[1]
    (layout,) = (layout for layout in FORMATS.values() if layout.token_bytes == cache.shape[-1])
    if layout is FORMATS["v3.2"]:
        values, scales, rope = pages.unflatten(1, (page_size, 656)).split([512, 16, 128], -1)
        scales = scales.view(torch.float32)
    else:
        values, rope = pages[:, : page_size * 576].unflatten(1, (page_size, 576)).split([448, 128], -1)
        scales = pages[:, page_size * 576 :].unflatten(1, (page_size, 8))

    def rows(part: torch.Tensor) -> View:
        """A constant stride shows the compiler an alignment of fewer than 16 elements."""
        return View(part, (part.stride(0), tl.constexpr(part.stride(1)), 1))

    values = device.readable(values.view(torch.float8_e4m3fn)) if device else values
    sizes = tl.constexpr(layout.columns), tl.constexpr(layout.group)
    return rows(values)._replace(quantisation=Quantisation(rows(scales), rows(rope.view(torch.bfloat16)), *sizes))


def _write(cache: torch.Tensor, slots: torch.Tensor | None, kv: torch.Tensor) -> None:
    keys, (pages, page_size) = quantised_keys("cache", cache, None), cache.shape[:2]
    if len(kv) and cache.numel():
        sizes = len(kv), pages * page_size, page_size, ROPE_WIDTH, _ROWS_PER_PROGRAM
        quantise_rows[(cdiv(len(kv), _ROWS_PER_PROGRAM),)](view(kv), slots, keys, *sizes)


def _quantize(kv: torch.Tensor, format: str) -> torch.Tensor:
    cache = _quantize_shapes(kv, format)
    _write(cache, None, kv.flatten(0, 2))
    return cache


def _quantize_shapes(kv: torch.Tensor, format: str) -> torch.Tensor:
    (pages, page_size), (*_, size, alignment) = kv.shape[:2], FORMATS[format]
    stride = (page_size * size + alignment - 1) // alignment * alignment
    return kv.new_empty_strided((pages, page_size, 1, size), (stride, size, size, 1), dtype=torch.uint8)


def _store(cache: torch.Tensor, slots: torch.Tensor, kv: torch.Tensor, format: str) -> None:
    for some_slots, rows in zip(slots.contiguous().split(_MAX_TOKENS_PER_LAUNCH), kv.split(_MAX_TOKENS_PER_LAUNCH)):
        _write(cache, some_slots, rows.flatten(1))


def _dequantize(cache: torch.Tensor, format: str) -> torch.Tensor:
    kv, (pages, page_size) = _dequantize_shapes(cache, format), cache.shape[:2]
    if kv.numel():
        keys, count = quantised_keys("cache", cache, describe(cache.device)), pages * page_size
        dequantise_rows[(cdiv(count, _ROWS_PER_PROGRAM),)](keys, kv, count, page_size, ROPE_WIDTH, _ROWS_PER_PROGRAM)
    return kv


def _dequantize_shapes(cache: torch.Tensor, format: str) -> torch.Tensor:
    return cache.new_empty((*cache.shape[:3], FORMATS[format].width), dtype=torch.bfloat16)


define("quantize_kv", _quantize, _quantize_shapes)
define("dequantize_kv", _dequantize, _dequantize_shapes)
define("store_kv", _store, lambda *_: None, mutates=("cache",))
