"""Adding up the gradients of gathered rows."""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class RowSums(NamedTuple):
    """Rows of ``WIDTH`` float32 columns. With ``targets``, each tile stores its own, to be added in order."""

    data: Any
    targets: Any  # [tile, slot]: the row of the sums that each stored row belongs to
    slots: Any  # of a tile
    WIDTH: Any


@triton.jit
def add(sums, gradients, rows, valid, tile, start, first_column):
    """The gradients are those of the slots from ``start`` on, of the launch's tile with the number ``tile``."""
    columns = first_column + tl.arange(0, gradients.shape[1])[None, :]
    if sums.targets is None:
        tl.atomic_add(
            sums.data + rows.to(tl.int64)[:, None] * sums.WIDTH + columns, gradients, valid[:, None], sem="relaxed"
        )
    else:
        stored = tile.to(tl.int64) * sums.slots + start + tl.arange(0, rows.shape[0])
        tl.store(sums.targets + stored, rows.to(tl.int32), valid & (first_column == 0))
        tl.store(sums.data + stored[:, None] * sums.WIDTH + columns, gradients, valid[:, None])
