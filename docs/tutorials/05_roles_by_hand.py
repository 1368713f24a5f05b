"""
Roles by hand
=============

The scheduler derives roles from a plain loop. You can also write them yourself, when you want a schedule that it does
not find. This tutorial does so for dense attention on Hopper.

One role copies blocks of keys and values, and two more attend, each with 64 of the program's 128 queries.
"""

import torch
import triton
import triton.language as tl

import tle
from tle import dsa


@triton.jit
def tile(first_row, ROWS: tl.constexpr):
    return (first_row + tl.arange(0, ROWS)[:, None]) * 128 + tl.arange(0, 128)[None, :]


@triton.jit
def send(pipe, step, pointer):
    slot = pipe.writer().acquire(step)  # waits until both consumers have released this slot
    dsa.copy(pointer + tile(step * 128, 128), slot.rows)
    pipe.writer().commit(step)


@triton.jit
def attention(q, k, v, out, scale, steps, consume: tl.constexpr):
    keys = tle.pipe(capacity=2, readers=("top", "bottom"), rows=dsa.alloc([2, 128, 128], tl.float16, dsa.L1))
    values = tle.pipe(capacity=2, readers=("top", "bottom"), rows=dsa.alloc([2, 128, 128], tl.float16, dsa.L1))
    first = tl.program_id(0) * 128
    with tle.scope(role="producer"):
        for step in range(steps):
            send(keys, step, k)
            send(values, step, v)
    with tle.scope(role="top"):
        consume(keys.reader("top"), values.reader("top"), q, out, first, scale, steps)
    with tle.scope(role="bottom"):
        consume(keys.reader("bottom"), values.reader("bottom"), q, out, first + 64, scale, steps)


# %%
# Each ``tle.scope`` is a role, and each ``tle.pipe`` is a ring of two slots between the producer and both consumers.
# We pass the consumer in as an argument, so that we can compare two of them.
#
# The obvious consumer
# --------------------


@triton.jit
def softmax(scores, peak, total):
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
    return weights, decay, new_peak, total * decay + tl.sum(weights, 1)


@triton.jit
def in_order(keys, values, q, out, first, scale, steps):
    query = dsa.to_buffer(tl.load(q + tile(first, 64)), dsa.L1)
    peak, total = tl.full([64], -1e30, tl.float32), tl.zeros([64], tl.float32)
    result = tl.zeros([64, 128], tl.float32)
    for step in range(steps):
        scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(keys.wait(step).slot.rows)))
        keys.release(step)
        weights, decay, peak, total = softmax(scores * scale, peak, total)
        result = tl.dot(weights.to(tl.float16), dsa.to_tensor(values.wait(step).slot.rows), result * decay[:, None])
        values.release(step)
    tl.store(out + tile(first, 64), result / total[:, None])


# %%
# This is right, but roles alone gain little. Each line needs the result of the line before it, so a consumer has no dot
# running while it takes its softmax.
#
# The overlapped consumer
# -----------------------
#
# On Hopper, a dot runs in the background until its result is used. So we shift the second dot by one iteration. Each
# iteration starts the scores of this block and the output of the *previous* block, and takes this block's softmax while
# that second dot runs.


@triton.jit
def overlapped(keys, values, q, out, first, scale, steps):
    query = dsa.to_buffer(tl.load(q + tile(first, 64)), dsa.L1)
    scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(keys.wait(0).slot.rows)))
    keys.release(0)
    weights, decay, peak, total = softmax(scores * scale, tl.full([64], -1e30, tl.float32), tl.zeros([64], tl.float32))
    previous, result = weights.to(tl.float16), tl.zeros([64, 128], tl.float32)
    for step in range(1, steps):
        scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(keys.wait(step).slot.rows)))
        result = tl.dot(previous, dsa.to_tensor(values.wait(step - 1).slot.rows), result)
        weights, decay, peak, total = softmax(scores * scale, peak, total)  # does not use `result`
        keys.release(step)
        values.release(step - 1)  # waits for the second dot, so it must follow the softmax
        previous, result = weights.to(tl.float16), result * decay[:, None]
    result = tl.dot(previous, dsa.to_tensor(values.wait(steps - 1).slot.rows), result)
    values.release(steps - 1)
    tl.store(out + tile(first, 64), result / total[:, None])


# %%
# Check both
# ----------
#
# It is easy to get a step wrong in such a loop. The checker reports a slot that is read too early or released too soon
# as a race, and one that is never released as a deadlock.

q, k, v = torch.randn(3, 384, 128).half()
out = torch.empty(384, 128)
for consumer in (in_order, overlapped):
    with tle.target("check"):
        attention[(3,)](q, k, v, out.zero_(), 0.09, 3, consumer)
    expected = (q.float() @ k.float().T * 0.09).softmax(-1) @ v.float()
    torch.testing.assert_close(out, expected, rtol=1e-2, atol=1e-3)

# %%
# The overlap shows in the compiled code. ``wgmma.wait_group 1`` waits for all dots but the latest. Only the second
# consumer has such a wait, and its exponentials (``ex2``) come before the next one.

for consumer in (in_order, overlapped):
    hopper = tle.compile(attention, q, k, v, out, 0.09, 3, consumer, target="cuda:90")
    overlaps = "ex2" in hopper.asm["ptx"].partition("wgmma.wait_group.sync.aligned 1")[2].partition("wait_group")[0]
    print(f"{consumer.__name__}: a dot runs during the softmax: {overlaps}")
    print(*(f"  {remark.message}" for remark in hopper.remarks), sep="\n")
    assert overlaps == (consumer is overlapped)

# %%
# :doc:`../performance` times both consumers in causal attention, where the overlapped one is the faster. The scheduler
# applies this same shift to a plain loop, if the registers allow it. That benchmark adds what the scheduler does not: a
# persistent grid that pairs long rows of blocks with short ones. Its source is ``benchmarks/gpu_role_kernels.py``.
#
# :doc:`../scopes` has the rules for roles and pipes, and :doc:`../hopper` shows how to give each role its own number of
# warps and registers.
