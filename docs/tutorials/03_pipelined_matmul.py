"""
A pipelined matmul
==================

A matmul alternates between fetching tiles and multiplying them. ``dsa.pipeline`` lets the two overlap: you write
the sequential loop, and the compiler keeps ``num_stages`` copies of each buffer and starts their copies early.
"""

import matplotlib.pyplot as plt
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


@triton.jit
def matmul(a, b, c, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr, STAGES: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in dsa.pipeline(0, k, DEPTH, num_stages=STAGES):
        inner = start + tl.arange(0, DEPTH)
        left = dsa.alloc([TILE, DEPTH], tl.float16, dsa.L1)
        right = dsa.alloc([DEPTH, TILE], tl.float16, dsa.L1)
        dsa.copy(a + rows * k + inner[None, :], left, mask=(rows < m) & (inner[None, :] < k), other=0.0)
        dsa.copy(b + inner[:, None] * n + columns, right, mask=(inner[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), total)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


a, b, c = torch.randn(200, 336).half(), torch.randn(336, 144).half(), torch.empty(200, 144)
matmul[(4, 3)](a, b, c, 200, 144, 336, TILE=64, DEPTH=64, STAGES=3)
torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-4, atol=1e-4)

# %%
# This is the schedule that three stages allow. Results never depend on it, even if the loop has fewer trips than
# stages.

figure, axes = plt.subplots(figsize=(7, 2.2), layout="tight")
for step in range(6):
    color = f"C{step % 3}"
    for row, start, length in ((1, step, 0.95), (0, step + 2, 0.95)):
        axes.barh(row, length, left=start, color=color, alpha=0.6)
        axes.text(start + length / 2, row, f"tile {step}", ha="center", va="center")
axes.set(yticks=[0, 1], yticklabels=["dot", "copy"], xticks=[], xlabel="time; each colour is one copy of the buffers")

# %%
# What it becomes on an H100
# --------------------------
#
# ``tle.compile`` needs no device. ``L1`` buffers go to shared memory, the copies become asynchronous, and the dot
# reads the buffers in place. You wrote no layout, barrier or wait.

hopper = tle.compile(matmul, a, b, c, 200, 144, 336, TILE=64, DEPTH=64, STAGES=3, target="cuda:90")
for buffer in hopper.buffers:
    print(f"{buffer.name}: {buffer.copies} x {buffer.bytes} bytes, {buffer.placement}")
assert "cp.async" in hopper.asm["ptx"] and "wgmma" in hopper.asm["ptx"]
assert [buffer.copies for buffer in hopper.buffers[:2]] == [3, 3]
