"""Adding up the gradients of gathered rows."""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class RowSums(NamedTuple):
    """Rows of ``WIDTH`` float32 columns. With ``targets``, each program stores its own, to be added in order."""

    data: Any
    targets: Any  # [program, slot]: the row of the sums that each stored row belongs to
    slots: Any  # of a program
    WIDTH: Any


@triton.jit
def locate(sums, rows, valid, start):
    """Pointers to where the gradients of ``rows`` go, which fill the slots from ``start`` on."""
    if sums.targets is not None:
        stored = tl.program_id(0).to(tl.int64) * sums.slots + start + tl.arange(0, rows.shape[0])
        tl.store(sums.targets + stored, rows.to(tl.int32), valid)
        return sums.data + stored * sums.WIDTH
    else:
        return sums.data + rows.to(tl.int64) * sums.WIDTH


@triton.jit
def add(sums, starts, valid, gradients, FIRST: tl.constexpr):
    pointers = starts[:, None] + tl.arange(FIRST, FIRST + gradients.shape[1])[None, :]
    if sums.targets is not None:
        tl.store(pointers, gradients, valid[:, None])
    else:
        tl.atomic_add(pointers, gradients, valid[:, None], sem="relaxed")
