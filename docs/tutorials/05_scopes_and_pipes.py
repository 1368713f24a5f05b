"""
Scopes and pipes, up to FlashMLA's speed
========================================

In the attention kernel of the last tutorial, all warps move in step: while they compute the softmax, the tensor
cores are idle. Buffers alone cannot change that. It takes several threads of control, so that one is in its softmax
while another is in a dot.

Here, a ``gather`` role fetches blocks of keys into a ring, and two sides each attend with their own 64 heads.
"""

import matplotlib.pyplot as plt
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa

BLOCK, WIDTH = tl.constexpr(64), tl.constexpr(128)


@triton.jit
def gather(writer, kv, indices, steps):
    for step in range(steps):
        index = tl.load(indices + step * BLOCK + tl.arange(0, BLOCK))
        slot = writer.acquire(step)  # waits until both sides are done with this slot
        dsa.copy(kv + index[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], slot.keys)
        writer.commit(step)


@triton.jit
def attend(reader, q, out, first_head, scale, steps):
    tile = (first_head + tl.arange(0, 64)[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = dsa.to_buffer(tl.load(q + tile), dsa.L1)
    peak, total = tl.full([64], -1e30, tl.float32), tl.zeros([64], tl.float32)
    result = tl.zeros([64, WIDTH], tl.float32)
    for step in range(steps):
        keys = reader.wait(step).slot.keys
        scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(keys))) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        result = tl.dot(weights.to(tl.float16), dsa.to_tensor(keys), result * decay[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        reader.release(step)
    tl.store(out + tile, result / total[:, None])


@triton.jit
def attention(q, kv, indices, out, scale, steps):
    query = tl.program_id(0)
    ring = tle.pipe(capacity=3, readers=("left", "right"), keys=dsa.alloc([3, BLOCK, WIDTH], tl.float16, dsa.L1))
    with tle.scope(role="gather"):
        gather(ring.writer(), kv, indices + query * steps * BLOCK, steps)
    with tle.scope(role="left"):
        attend(ring.reader("left"), q, out, query * 128, scale, steps)
    with tle.scope(role="right"):
        attend(ring.reader("right"), q, out, query * 128 + 64, scale, steps)


# %%
# On a CPU the roles are serialised. The checker also proves that the pipe orders each access to the ring in this run.

q, kv = torch.randn(2, 128, 128).half(), torch.randn(1000, 128).half()
indices, out = torch.randint(1000, (2, 320), dtype=torch.int32), torch.empty(2, 128, 128)
rows = kv[indices.long()].float()
for target in ("cpu", "check"):
    with tle.target(target):
        attention[(2,)](q, kv, indices, out.zero_(), 0.09, 5)
    torch.testing.assert_close(out, (q.float() @ rows.mT * 0.09).softmax(-1) @ rows, rtol=1e-2, atol=1e-3)

# %%
# On an H100, each role becomes a group of warps with its own share of the registers, and the pipe becomes
# ``mbarrier`` objects. The source has no layout, phase or fence.

hopper = tle.compile(attention, q, kv, indices, out, 0.09, 5, target="cuda:90")
assert all(word in hopper.asm["ptx"] for word in ("setmaxnreg", "mbarrier", "wgmma"))
print(*(remark.message for remark in hopper.remarks), sep="\n")

figure, axes = plt.subplots(figsize=(7, 2.4), layout="tight")
for row, (lag, phases) in enumerate([(1, ["dots", "softmax"]), (0, ["dots", "softmax"]), (-1, ["copy", "copy"])]):
    for time, phase in enumerate(phases * 3, lag):
        axes.barh(row, 0.95, left=time, color={"dots": "C0", "softmax": "C1", "copy": "C2"}[phase], alpha=0.6)
        axes.text(time + 0.47, row, phase, ha="center", va="center")
axes.set(yticks=range(3), yticklabels=["right", "left", "gather"], xticks=[], xlabel="time, schematically")

# %%
# The real thing
# --------------
#
# With 512 columns, one side's registers cannot hold the output of 64 heads, and shared memory has room for only two
# blocks of keys. So the kernel behind ``tle.ops.sparse_mla`` splits the *columns* between the sides, passes the
# softmax weights through a pipe, and releases each half of a block as soon as it can. It uses only what this
# tutorial has shown. :doc:`../performance` has its speed.
#
# .. literalinclude:: ../../tle/ops/_kernels/specialised.py
