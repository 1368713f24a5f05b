"""
Sparse flash attention, step by step
====================================

Each query attends to its own list of key rows. All heads of a query share that list, and the keys are also the
values. So one gathered block of rows can feed both dots of every head, if it stays on the chip.
"""

import matplotlib.pyplot as plt
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa

QUERIES, HEADS, WIDTH, KEYS, TOPK = 4, 16, 96, 500, 100
torch.manual_seed(0)
q, kv = torch.randn(QUERIES, HEADS, WIDTH).half(), torch.randn(KEYS, WIDTH).half()
indices = torch.randint(-100, KEYS, (QUERIES, TOPK), dtype=torch.int32)  # a negative index names no key
scale = WIDTH**-0.5


def reference(topk):
    chosen = indices[:, :topk]
    rows = kv[chosen.clamp(min=0).long()].float()
    scores = (q.float() @ rows.mT * scale).masked_fill(chosen[:, None] < 0, float("-inf"))
    return scores.softmax(-1) @ rows


# %%
# Step 1: gather rows
# -------------------
#
# ``copy`` takes any tensor of pointers. A row that the mask turns off is never read, and becomes zero.


@triton.jit
def gather(kv, indices, slots, topk, WIDTH: tl.constexpr):
    index = tl.load(indices + slots, mask=slots < topk, other=-1)
    valid = index >= 0
    rows = dsa.alloc([slots.shape[0], WIDTH], tl.float16, dsa.L1)
    dsa.copy(kv + index[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], rows, mask=valid[:, None], other=0.0)
    return rows, valid


figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3), layout="tight")
chosen = indices[0, :32]
left.eventplot(chosen[chosen >= 0].tolist(), orientation="vertical", linewidths=1)
left.set(title="rows named in kv", ylim=(KEYS, 0), xticks=[], ylabel="row")
right.imshow(
    kv[chosen.clamp(min=0).long()].float() * (chosen >= 0)[:, None], cmap="RdBu", vmin=-3, vmax=3, aspect="auto"
)
right.set(title="the buffer; invalid rows are zero", ylabel="slot", xticks=[])

# %%
# Step 2: attend to one block
# ---------------------------
#
# The buffer is read twice: transposed for the scores, and as it is for the output.


@triton.jit
def one_block(q, kv, indices, out, scale, stride, HEADS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    tile = (tl.program_id(0) * HEADS + tl.arange(0, HEADS)[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows, valid = gather(kv, indices + tl.program_id(0) * stride, tl.arange(0, BLOCK), BLOCK, WIDTH)
    scores = tl.dot(tl.load(q + tile), tl.trans(dsa.to_tensor(rows))) * scale
    scores = tl.where(valid[None, :], scores, float("-inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    tl.store(out + tile, tl.dot(weights.to(tl.float16), dsa.to_tensor(rows)) / tl.sum(weights, 1)[:, None])


out = torch.empty(QUERIES, HEADS, WIDTH)
one_block[(QUERIES,)](q, kv, indices, out, scale, TOPK, HEADS, WIDTH, BLOCK=32)
torch.testing.assert_close(out, reference(32), rtol=1e-2, atol=1e-3)

# %%
# Step 3: any number of blocks
# ----------------------------
#
# A softmax can be built block by block: keep each head's largest score so far, and when it rises, scale down what
# has been summed. The peak starts finite, so that a block with no valid key gives zeros and not NaN.
# ``pipeline`` gathers the next block meanwhile.


@triton.jit
def attention(q, kv, indices, out, scale, topk, HEADS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    tile = (tl.program_id(0) * HEADS + tl.arange(0, HEADS)[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = dsa.alloc([HEADS, WIDTH], tl.float16, dsa.L1)
    dsa.copy(q + tile, query)
    peak, total = tl.full([HEADS], -1e30, tl.float32), tl.zeros([HEADS], tl.float32)
    result = tl.zeros([HEADS, WIDTH], tl.float32)

    for start in dsa.pipeline(0, topk, BLOCK, num_stages=2):
        rows, valid = gather(kv, indices + tl.program_id(0) * topk, start + tl.arange(0, BLOCK), topk, WIDTH)
        scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(rows))) * scale
        scores = tl.where(valid[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        result = tl.dot(weights.to(tl.float16), dsa.to_tensor(rows), result * decay[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)

    tl.store(out + tile, result / total[:, None])


for target in ("cpu", "check"):
    with tle.target(target):
        attention[(QUERIES,)](q, kv, indices, out.zero_(), scale, TOPK, HEADS, WIDTH, BLOCK=32)
    torch.testing.assert_close(out, reference(TOPK), rtol=1e-2, atol=1e-3)

# %%
# Step 4: the operator
# --------------------
#
# ``tle.ops.sparse_mla`` adds rotary columns, strides, sinks and splits over the keys to this kernel.

result, _, _ = tle.ops.sparse_mla(q, kv[:, None], indices[:, None], scale, d_v=WIDTH)
torch.testing.assert_close(result.float(), reference(TOPK), rtol=1e-2, atol=1e-3)

# %%
# This is its portable kernel, which runs on every target with only the tile sizes changed.
#
# .. literalinclude:: ../../tle/ops/_kernels/portable.py
#    :pyobject: sparse_attention
