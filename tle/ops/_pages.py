"""The byte layouts of paged caches."""

from __future__ import annotations

import torch


def page_bytes(name: str, cache: torch.Tensor) -> torch.Tensor:
    """``[pages, page_size, 1, bytes]`` as ``[pages, bytes of a page]``. There may be gaps between the pages."""
    pages, page_size, _, width = cache.shape
    if not cache.numel():
        return cache.new_empty((pages, page_size * width), dtype=torch.int8)
    stride = cache.stride(0) if pages > 1 else page_size * width
    if not cache[0].is_contiguous() or stride % 4 or cache.storage_offset() % 4 or width % 4:
        raise ValueError(f"each page and each row of `{name}` must be contiguous, and start at a multiple of 4 bytes")
    return cache.view(torch.int8).as_strided((pages, page_size * width), (stride, 1))
