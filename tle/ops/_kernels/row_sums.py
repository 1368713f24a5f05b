"""Adding up the gradients of gathered rows."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tle.runtime.api import jit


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


@jit
def add_in_order(sums, stored, targets, count, rows, WIDTH: tl.constexpr):
    """Each program adds the stored rows that belong to its own share of the ``rows`` sums."""
    columns = tl.arange(0, WIDTH)
    for number in range(count):
        target = tl.load(targets + number)
        if (target < rows) & (target % tl.num_programs(0) == tl.program_id(0)):
            row = sums + target.to(tl.int64) * WIDTH + columns
            tl.store(row, tl.load(row) + tl.load(stored + tl.cast(number, tl.int64) * WIDTH + columns))
