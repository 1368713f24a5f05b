"""
Slices
======

Triton cannot index a tensor. TLE's ``extract_slice``, ``insert_slice`` and ``extract_element`` can, by value and
at run-time offsets. Here they apply a rotary embedding to the last 64 of 576 columns, with one load and one store.
"""

import torch
import triton
import triton.language as tl

from tle import dsa


@triton.jit
def rotate(x, angles, HEADS: tl.constexpr):
    token = tl.program_id(0)
    pointers = x + (token * HEADS + tl.arange(0, HEADS)[:, None]) * 576 + tl.arange(0, 576)[None, :]
    angle = tl.load(angles + token * 32 + tl.arange(0, 32))[None, :]
    rows = tl.load(pointers)

    low = dsa.extract_slice(rows, [0, 512], [HEADS, 32], [1, 1])
    high = dsa.extract_slice(rows, [0, 544], [HEADS, 32], [1, 1])
    rows = dsa.insert_slice(rows, low * tl.cos(angle) - high * tl.sin(angle), [0, 512])
    rows = dsa.insert_slice(rows, low * tl.sin(angle) + high * tl.cos(angle), [0, 544])
    tl.store(pointers, rows)


x, angles = torch.randn(5, 3, 576), torch.randn(5, 32)
turned = torch.complex(x[..., 512:544], x[..., 544:]) * torch.polar(torch.ones(()), angles)[:, None]
expected = torch.cat([x[..., :512], turned.real, turned.imag], -1)
rotate[(5,)](x, angles, HEADS=3)
torch.testing.assert_close(x, expected)

# %%
# ``insert_slice`` returns a new tensor, so ``low`` and ``high`` keep their values while ``rows`` changes.
#
# Run-time offsets
# ----------------
#
# Offsets may be loop variables or loaded values. This kernel permutes the rows of a tile without leaving the chip.


@triton.jit
def permute(x, order, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    offsets = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tile, sources = tl.load(x + offsets), tl.load(order + tl.arange(0, ROWS))
    result = tl.zeros_like(tile)
    for row in range(ROWS):
        source = dsa.extract_element(sources, [row])
        result = dsa.insert_slice(result, dsa.extract_slice(tile, [source, 0], [1, COLUMNS]), [row, 0])
    tl.store(out + offsets, result)


x, order, out = torch.randn(6, 24), torch.randperm(6), torch.empty(6, 24)
permute[(1,)](x, order, out, ROWS=6, COLUMNS=24)
assert torch.equal(out, x[order])

# %%
# A constant offset that is out of range is a compile error. A run-time one never touches other memory, and the
# checker reports it. To *change* part of a buffer, take a ``subview`` of it instead.
