"""
Pointers into buffers
=====================

``local_ptr`` makes pointers into a buffer, so that loads, stores and atomics work on on-chip memory at any indices.
On a GPU that is shared memory. Here they make a histogram, and then a radix select, the heart of a fast top-k.
"""

import torch
import triton
import triton.language as tl

from tle import dsa


@triton.jit
def histogram(x, out, n, BINS: tl.constexpr, BLOCK: tl.constexpr):
    counts = dsa.to_buffer(tl.zeros([BINS], tl.int32))
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        bins = tl.load(x + offsets, offsets < n, other=0)
        tl.atomic_add(dsa.local_ptr(counts, (bins,)), 1, offsets < n)
    tl.atomic_add(out + tl.arange(0, BINS), dsa.to_tensor(counts))


x, out = torch.randint(100, (5000,)), torch.zeros(100, dtype=torch.int32)
histogram[(4,)](x, out, 5000, BINS=100, BLOCK=512)
assert out.tolist() == x.bincount(minlength=100).tolist()

# %%
# Each program counts on the chip, and adds to global memory once. The kernel has no barriers: accesses take effect in
# program order, and the compiler places the barriers that this needs.
#
# A radix select
# --------------
#
# To find the k-th largest of some integers that are not negative, count their top bytes and keep the bin that holds it.
# Then count the next byte of the numbers in that bin, and so on. Last, an atomic counter gives each number that is
# large enough a place in the output.


@triton.jit
def select_largest(x, out, n, K: tl.constexpr, BLOCK: tl.constexpr):
    counts, digits = dsa.local_ptr(dsa.alloc([256], tl.int32), (0,)), tl.arange(0, 256)
    threshold, wanted = 0, K
    for shift in tl.static_range(24, -1, -8):
        tl.store(counts + digits, 0)
        for start in range(0, n, BLOCK):
            offsets = start + tl.arange(0, BLOCK)
            keys = tl.load(x + offsets, offsets < n, other=0)
            is_candidate = (offsets < n) & ((keys ^ threshold) >> shift < 256)
            tl.atomic_add(counts + (keys >> shift & 255), 1, is_candidate)
        at_least = tl.cumsum(tl.load(counts + digits), 0, reverse=True)
        digit = tl.sum((at_least >= wanted).to(tl.int32)) - 1
        wanted -= tl.sum(tl.where(digits == digit + 1, at_least, 0))
        threshold |= digit << shift

    # The larger numbers fill the output from its start, and `wanted` of the equal ones fill the rest.
    tl.store(counts + tl.arange(0, 2), tl.arange(0, 2) * (K - wanted))
    for start in range(0, n, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        keys = tl.load(x + offsets, offsets < n, other=-1)
        places = tl.atomic_add(counts + (keys == threshold).to(tl.int32), 1, keys >= threshold)
        tl.store(out + places, keys, (keys >= threshold) & (places < K))


x, out = torch.randint(900, (3000,), dtype=torch.int32) * 70001, torch.empty(50, dtype=torch.int32)
select_largest[(1,)](x, out, 3000, K=50, BLOCK=512)
assert torch.equal(out.sort(descending=True).values, x.topk(50).values)

# %%
# ``counts`` is a pointer to the first element, and adding to it moves through the buffer. An index outside the buffer
# touches no other memory, and the checker names it, as it does a bin that is counted in before it is cleared.
