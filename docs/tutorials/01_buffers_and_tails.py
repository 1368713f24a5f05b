"""
Buffers and tails
=================

In Triton, ``tl.load`` gives a value and the compiler decides where it lives. TLE adds *buffers*: on-chip storage
that you allocate, fill and reuse. This first kernel adds two vectors through them. It asks for ``UB``, the memory
for any tile that is not the operand of a dot, which is named after :doc:`that of an Ascend vector core <../hardware>`.
"""

import matplotlib.pyplot as plt
import torch
import triton
import triton.language as tl

import tle
from tle import dsa


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    offsets = start + tl.arange(0, BLOCK)
    a = dsa.alloc([BLOCK], tl.float32, dsa.UB)
    b = dsa.alloc([BLOCK], tl.float32, dsa.UB)
    dsa.copy(x + offsets, a, [n - start])
    dsa.copy(y + offsets, b, [n - start])
    dsa.add(a, b, a)
    dsa.copy(a, out + offsets, [n - start])


x, y, out = torch.randn(1000), torch.randn(1000), torch.empty(1000)
kernel = add[(triton.cdiv(1000, 96),)](x, y, out, 1000, BLOCK=96)
assert torch.equal(out, x + y)
print(f"{kernel.name} ran on {kernel.target} with {kernel.memory['UB']} bytes of UB")

# %%
# The tensors were on the CPU, so the kernel ran there as native code. On CUDA tensors it runs on the GPU.
# ``BLOCK`` need not be a power of two.
#
# The third argument of ``copy`` is the *extent*, the number of elements to copy. It is clamped to the buffer's size, so
# only the last program copies less.
#
# What is in the tail?
# --------------------
#
# The *tail* is the part of the buffer past the extent, and ``copy`` writes nothing there. In a loop, it still holds the
# previous tile. This kernel records the buffer after each copy.


@triton.jit
def record(x, snapshots, n):
    offsets = tl.arange(0, 8)
    tile = dsa.alloc([8], tl.float32, dsa.UB)
    for step in range(tl.cdiv(n, 8)):
        dsa.copy(x + step * 8 + offsets, tile, [n - step * 8])
        dsa.copy(tile, snapshots + step * 8 + offsets)


x, snapshots = torch.arange(19.0), torch.empty(3, 8)
record[(1,)](x, snapshots, 19)
assert snapshots[2].tolist() == [16, 17, 18, 11, 12, 13, 14, 15]

figure, axes = plt.subplots(figsize=(6, 2.6), layout="tight")
axes.imshow(snapshots != torch.arange(24).view(3, 8), cmap="Oranges", vmin=-0.1, vmax=2)
for step, column in torch.ones(3, 8).nonzero().tolist():
    axes.text(column, step, int(snapshots[step, column]), ha="center", va="center")
axes.set(xlabel="element", ylabel="step", yticks=range(3), title="The buffer after each copy; stale elements in orange")

# %%
# Summing that buffer would count 11 to 15 twice. Where the tail matters, give it a value with ``mask`` and ``other``.


@triton.jit
def total(x, out, n):
    offsets = tl.arange(0, 8)
    tile, partial = dsa.alloc([8], tl.float32, dsa.UB), tl.zeros([8], tl.float32)
    for start in range(0, n, 8):
        dsa.copy(x + start + offsets, tile, mask=start + offsets < n, other=0.0)
        partial += dsa.to_tensor(tile)
    tl.store(out, tl.sum(partial))


out = torch.empty(1)
with tle.target("check"):  # the checker would report any use of an undefined element
    total[(1,)](x, out, 19)
assert out.item() == x.sum().item()

# %%
# ``to_tensor`` gives the buffer's value *now*, as an ordinary tensor that the next copy does not change.
# ``to_buffer`` goes the other way.
