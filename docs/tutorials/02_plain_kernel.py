"""
A plain kernel, and its schedule
================================

In sparse attention, each query attends to its own list of keys. Here a query has 128 heads that share that list, and
the keys are also the values. So one gathered block of rows can feed both dots of every head, if it stays on the chip.

We write that as one sequential loop, and then read how the compiler overlaps its parts on each chip.
"""

import torch
import triton
import triton.language as tl

import tle
from tle import dsa


@triton.jit
def attention(q, kv, indices, out, scale, topk, BLOCK: tl.constexpr):
    columns = tl.arange(0, 128)[None, :]
    heads = (tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]) * 128 + columns
    query = dsa.alloc([128, 128], tl.float16, dsa.L1)
    dsa.copy(q + heads, query)
    peak, total = tl.full([128], -1e30, tl.float32), tl.zeros([128], tl.float32)
    result = tl.zeros([128, 128], tl.float32)

    for start in dsa.pipeline(0, topk, BLOCK, num_stages=3):
        slots = start + tl.arange(0, BLOCK)
        index = tl.load(indices + tl.program_id(0) * topk + slots, mask=slots < topk, other=-1)
        keys = dsa.alloc([BLOCK, 128], tl.float16, dsa.L1)
        dsa.copy(kv + index[:, None] * 128 + columns, keys, mask=index[:, None] >= 0, other=0.0)

        scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(keys)))
        scores = scores * scale + tl.where(index >= 0, 0.0, float("-inf"))[None, :]
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        result = tl.dot(weights.to(tl.float16), dsa.to_tensor(keys), result * decay[:, None])

    tl.store(out + heads, result / total[:, None])


# %%
# Three things here are not plain Triton:
#
# - ``dsa.alloc(..., dsa.L1)`` makes a buffer in the memory from which dots read their operands.
# - ``dsa.copy`` takes any tensor of pointers, so it can gather rows. A row with a negative index is never read, and
#   becomes zero.
# - ``dsa.pipeline`` lets the copies run up to two iterations ahead of the arithmetic.
#
# The rest is the online softmax of flash attention. It keeps each head's largest score so far, and when that rises, it
# scales down what has been summed. The peak starts finite, so that a block with no valid key adds zeros and not NaN.
#
# Is it right?
# ------------
#
# We compare it with PyTorch three times: as native code, in the checker, and in the simulator of an Ascend chip.

q, kv, out = torch.randn(2, 128, 128).half(), torch.randn(1000, 128).half(), torch.empty(2, 128, 128)
indices = torch.randint(-100, 1000, (2, 208), dtype=torch.int32)
arguments = q, kv, indices, out, 128**-0.5, 208

rows = kv[indices.long()].float()
scores = (q.float() @ rows.mT * 128**-0.5).masked_fill(indices[:, None] < 0, float("-inf"))
for target in ("cpu", "check", "sim"):
    out.zero_()
    with tle.target(target):
        attention[(2,)](*arguments, BLOCK=64)
    torch.testing.assert_close(out, scores.softmax(-1) @ rows, rtol=1e-2, atol=1e-3)

# %%
# What Hopper runs
# ----------------
#
# ``tle.compile`` needs no device. Its *remarks* say what the compiler did, by line.


def show_remarks(compiled):
    for remark in compiled.remarks:
        print(f"line {remark.location.line}: {remark.message}")


hopper = tle.compile(attention, *arguments, BLOCK=64, target="cuda:90")
show_remarks(hopper)
assert any("role `producer`" in remark.message for remark in hopper.remarks)

# %%
# The scheduler has divided the loop between two *roles*, which are groups of warps that run concurrently. The producer
# runs the lines that copy, and the consumer those that compute. The grid is *persistent*: each multiprocessor loops
# over queries, so the producer starts on the next query while the consumer finishes this one. The last remark says
# whether the tiles fit in the registers. If a kernel spills, use smaller ones.
#
# The roles pass tiles through *pipes*, which are rings of buffers in shared memory:

for buffer in hopper.buffers:
    print(f"line {buffer.location.line}: {buffer.name}, {buffer.copies} x {buffer.bytes} bytes, {buffer.reason}")
assert [buffer.copies for buffer in hopper.buffers if buffer.name == "keys"] == [3]

# %%
# ``keys`` has one copy for each of the three stages. Look for the words "read in place by wgmma", and for "TMA" or
# "cp.async": they mean that the dots and the copies run in the background. The compiler has added two buffers of its
# own, for the mask that the producer sends along and for the result.
#
# What Ascend runs
# ----------------

ascend = tle.compile(attention, *arguments, BLOCK=64, target="Ascend910B4")
show_remarks(ascend)
print(ascend.memory)
assert any("5 stages that overlap" in remark.message for remark in ascend.remarks)

# %%
# On Ascend only the cube core can multiply, and only the vector cores can gather rows or take a softmax. So the
# scheduler cuts the loop wherever the work changes cores, and runs the parts on different iterations at once:
#
# ===== ============ ====================================
# Stage Runs on      Work
# ===== ============ ====================================
# 1     Vector cores Gather the keys
# 2     Cube         Multiply the queries by the keys
# 3     Vector cores Take the softmax
# 4     Cube         Multiply the weights by the keys
# 5     Vector cores Rescale ``result``, and add to it
# ===== ============ ====================================
#
# The tiles pass from stage to stage through the ``workspace``, which is in global memory.
#
# If the scheduler cannot divide a loop, the kernel is still right, and a remark gives the reason and the line.
# ``tle explain script.py`` prints all of these reports for each kernel that a script launches, and with ``--html`` it
# puts them beside the source.
#
# The operator :func:`tle.ops.sparse_mla` computes the same attention for any head count and strides, and adds rotary
# columns and sinks.
