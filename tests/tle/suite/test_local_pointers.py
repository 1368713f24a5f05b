import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output, random
from support import ON_950
from tle import dsa


@triton.jit
def histogram(x, out, n, BINS: tl.constexpr, BLOCK: tl.constexpr):
    counts = dsa.to_buffer(tl.zeros([BINS], tl.int32))
    for start in range(0, n, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        bins = tl.load(x + offsets, offsets < n, other=0)
        tl.atomic_add(dsa.local_ptr(counts, (bins,)), 1, offsets < n)
    tl.store(out + tl.arange(0, BINS), dsa.to_tensor(counts))


@pytest.mark.parametrize("bins, block", [(37, 48), (256, 512)])
def test_a_histogram(device, bins, block):
    x, out = torch.randint(bins, (1008,), dtype=torch.int32, device=device), Output(bins, torch.int32, device)
    histogram[(1,)](x, out.tensor, 1008, bins, block)
    out.check(torch.bincount(x, minlength=bins))


@triton.jit
def ordered_keys(x, n, offsets):
    bits = tl.load(x + offsets, offsets < n, other=0).to(tl.int32, bitcast=True)
    return bits ^ ((bits >> 31) | -(2**31))


@triton.jit
def radix_select(x, out, n, K: tl.constexpr, BLOCK: tl.constexpr):
    counts = dsa.local_ptr(dsa.alloc([256], tl.int32), (0,))
    digits, prefix, wanted = tl.arange(0, 256), 0, K
    for round in range(4):
        shift = 24 - 8 * round
        tl.store(counts + digits, 0)
        for start in range(0, n, BLOCK):
            offsets = start + tl.arange(0, BLOCK)
            keys = ordered_keys(x, n, offsets)
            matches = (offsets < n) & ((keys ^ prefix) & (-256 << shift) == 0)
            tl.atomic_add(counts + ((keys >> shift) & 255), 1, matches)
        at_least = tl.cumsum(tl.load(counts + digits), 0, reverse=True)
        digit = tl.sum((at_least >= wanted).to(tl.int32)) - 1
        wanted -= tl.sum(tl.where(digits == digit, at_least, 0)) - tl.load(counts + digit)
        prefix |= digit << shift
    tl.store(counts, 0)
    for start in range(0, n, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        chosen = (offsets < n) & ((ordered_keys(x, n, offsets) ^ -(2**31)) >= (prefix ^ -(2**31)))
        places = tl.atomic_add(counts + 0 * offsets, 1, chosen)
        tl.store(out + places, offsets, chosen)


@pytest.mark.falls_back(*ON_950, match="through buffers")
def test_a_radix_select(device):
    x, out = random(700, device=device), torch.empty(20, dtype=torch.int32, device=device)
    radix_select[(1,)](x, out, 700, 20, 256)
    assert sorted(out.tolist()) == sorted(x.topk(20).indices.tolist())


@triton.jit
def shuffle(x, order, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    offsets = rows * COLUMNS + columns
    tile = dsa.alloc([ROWS, COLUMNS], x.dtype.element_ty)
    tl.store(dsa.local_ptr(tile, (0, 0)) + tl.load(order + offsets), tl.load(x + offsets))
    tl.store(dsa.local_ptr(tile, (rows, columns)), tl.load(x + offsets), (rows + columns) % 3 == 0)
    turned = tl.load(dsa.local_ptr(tile, (ROWS - 1 - rows, columns)), rows != 1, other=1)
    tl.store(out + offsets, turned)


@pytest.mark.parametrize(
    "dtype, shape",
    [
        (torch.float32, (5, 7)),
        (torch.bfloat16, (16, 64)),
        (torch.int8, (8, 32)),
        (torch.int64, (3, 8)),
        (torch.bool, (4, 4)),
    ],
    ids=str,
)
def test_scatters_and_gathers_keep_program_order(device, dtype, shape):
    x, order, out = random(shape, dtype), torch.randperm(shape[0] * shape[1]), Output(shape, dtype, device)
    shuffle[(1,)](x.to(device), order.to(device), out.tensor, *shape)
    is_kept = (torch.arange(shape[0])[:, None] + torch.arange(shape[1])) % 3 == 0
    expected = torch.where(is_kept, x, x.flatten()[order.argsort()].view(shape)).flip(0)
    expected[1] = 1
    out.check(expected)


@triton.jit
def update(start, values, out, olds, ATOMIC: tl.constexpr, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    pointers = dsa.local_ptr(dsa.to_buffer(tl.load(start + offsets)), (SIZE - 1 - offsets,))
    operands = tl.load(values + offsets)
    if ATOMIC == "cas":
        old = tl.atomic_cas(pointers, tl.where(offsets % 3 != 0, tl.load(pointers), 99).to(operands.dtype), operands)
    else:
        old = getattr(tl, "atomic_" + ATOMIC)(pointers, operands, offsets % 3 != 0)
    tl.store(olds + offsets, tl.where(offsets % 3 != 0, old, 0))
    tl.store(out + offsets, tl.load(pointers))


ATOMICS = {
    **{"add": torch.add, "max": torch.maximum, "min": torch.minimum, "and": torch.bitwise_and, "or": torch.bitwise_or},
    **{"xor": torch.bitwise_xor, "xchg": lambda old, new: new, "cas": lambda old, new: new},
}
OTHER_TYPES = [("add", torch.float32), ("add", torch.float16), ("max", torch.float32), ("min", torch.int64)]


@pytest.mark.parametrize("name, dtype", [(name, torch.int32) for name in ATOMICS] + OTHER_TYPES, ids=str)
def test_atomics_give_the_old_values(device, name, dtype):
    size = 24 if name in ("add", "cas") else 200
    start, values = random(size, dtype, device), random(size, dtype, device)
    out, olds = Output(size, dtype, device), Output(size, dtype, device)
    update[(1,)](start, values, out.tensor, olds.tensor, name, size)
    is_on, old = torch.arange(size, device=device) % 3 != 0, start.flip(0)
    olds.check(torch.where(is_on, old, 0))
    out.check(torch.where(is_on, ATOMICS[name](old, values), old))


@triton.jit
def push(top, stack, value):
    tl.store(stack + tl.atomic_add(top, 1), value)


@triton.jit
def partition(x, out, n):
    tops = dsa.local_ptr(dsa.to_buffer(tl.zeros([2], tl.int32)), (0,))
    small, large = dsa.to_buffer(tl.zeros([12], tl.float32)), dsa.to_buffer(tl.zeros([2, 8], tl.float32))
    source = x
    for _ in range(n):
        value = tl.load(source)
        source += 1
        stack = dsa.local_ptr(small, (0,)) if value < 0 else dsa.local_ptr(large, (0, 0))
        push(tops + (value >= 0).to(tl.int32), stack, value)
    offsets, negative = tl.arange(0, 12), tl.load(tops)
    joined = tl.where(offsets < negative, dsa.local_ptr(small), dsa.local_ptr(large, (0, offsets - negative)))
    tl.store(out + offsets, tl.load(joined))


def test_pointers_pass_through_helpers_branches_and_where(device):
    x, out = random(12, device=device), Output(12, device=device)
    partition[(1,)](x, out.tensor, 12)
    out.check(torch.cat([x[x < 0], x[x >= 0]]))


@triton.jit
def walk(x, out, steps):
    offsets = tl.arange(0, 4)
    tile = dsa.to_buffer(tl.load(x + tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]))
    view = dsa.subview(tile, (1, steps), (3, 4), (2, 3))
    pointers, last = dsa.local_ptr(view, (0, offsets)), dsa.local_ptr(tile, (0, offsets))
    for step in range(steps):
        tl.store(out + 4 * step + offsets, tl.load(pointers) + tl.load(last))
        pointers += view.strides[0]
        last = dsa.local_ptr(dsa.subview(tile, (step, 8), (8,)), (2 * offsets,))
    tl.store(
        out + 12 + tl.arange(0, 3)[None, :] + offsets[:, None] * 3,
        tl.load(dsa.local_ptr(view, (tl.arange(0, 3)[None, :], offsets[:, None]))),
    )


def test_pointers_into_views_step_by_their_strides(device):
    x, out = random((8, 16), device=device), Output((6, 4), device=device)
    walk[(1,)](x, out.tensor, 3)
    view = x[1:6:2, 3:13:3]
    out.check(torch.cat([view + torch.stack([x[0, :4], x[0, 8::2], x[1, 8::2]]), view.T.reshape(3, 4)]))


@triton.jit
def reinterpret(x, out):
    offsets = tl.arange(0, 32)
    halves = dsa.local_ptr(dsa.to_buffer(tl.load(x + tl.arange(0, 64))), (0,))
    tl.store((halves + 1).to(tl.pointer_type(tl.int8)) + 3 * offsets, offsets)
    words = halves.to(tl.pointer_type(tl.int32)) + offsets
    tl.atomic_add(words, 70000)
    tl.store(out + offsets, tl.load(words))


def test_pointers_can_be_cast_to_other_sizes(device):
    x, out = random(64, torch.int16, device), Output(32, torch.int32, device)
    reinterpret[(1,)](x, out.tensor)
    x.view(torch.int8)[2:98:3] = torch.arange(32, device=device)
    out.check(x.view(torch.int32) + 70000)


@triton.jit
def reversed_product(a, b, out):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    right = dsa.alloc([64, 64], tl.float16, dsa.SHARED)
    dsa.copy(b + rows * 64 + columns, dsa.local_ptr(right, (63 - rows, columns)))
    tl.store(dsa.local_ptr(right, (tl.arange(0, 64), tl.arange(0, 64))), 1.0)
    tl.store(out + rows * 64 + columns, tl.dot(tl.load(a + rows * 64 + columns), tl.load(dsa.local_ptr(right))))


@pytest.mark.falls_back(*ON_950, match="one vector core runs")
def test_a_dot_sees_what_pointers_wrote(device):
    a, b = (random((64, 64), torch.int8, device).half() for _ in range(2))
    out = Output((64, 64), device=device)
    reversed_product[(1,)](a, b, out.tensor)
    out.check(a.float() @ b.flip(0).fill_diagonal_(1).float())


@triton.jit
def piped_counts(x, out, steps):
    offsets = tl.arange(0, 128)
    ring = tle.pipe(capacity=2, counts=dsa.alloc([2, 16], tl.int32))
    with tle.scope(role="counter"):
        for step in range(steps):
            counts = ring.writer().acquire(step).counts
            tl.store(dsa.local_ptr(counts), 0)
            tl.atomic_add(dsa.local_ptr(counts, (tl.load(x + step * 128 + offsets),)), 1)
            ring.writer().commit(step)
    with tle.scope(role="reporter"):
        for step in range(steps):
            full = ring.reader().wait(step).slot.counts
            tl.store(out + step * 16 + tl.arange(0, 16), tl.load(dsa.local_ptr(full, (15 - tl.arange(0, 16),))))
            ring.reader().release(step)


@pytest.mark.falls_back("Ascend", "sim", match="serialised")
def test_roles_hand_each_other_addressed_slots(device):
    x, out = torch.randint(16, (5, 128), dtype=torch.int32, device=device), Output((5, 16), torch.int32, device)
    piped_counts[(1,)](x, out.tensor, 5)
    out.check(torch.stack([row.bincount(minlength=16).flip(0) for row in x]))


@triton.jit
def running_sums(x, out, SIZE: tl.constexpr):
    offsets, kept = tl.arange(0, SIZE), dsa.to_buffer(tl.zeros([SIZE], tl.int32))
    values = tl.load(x + offsets)
    ones = (values > 0).to(tl.int32)
    tl.store(dsa.local_ptr(kept, (0,)) + (tl.cumsum(ones, 0) - ones), values, values > 0)
    tl.store(out + offsets, dsa.to_tensor(kept))
    tl.store(out + SIZE + offsets, tl.cumsum(values, 0) - tl.sum(values, 0) * tl.sum(ones, 0))


@pytest.mark.parametrize("size, warps", [(64, 1), (2048, 4)])
def test_running_sums_give_the_places_of_a_compaction(device, size, warps):
    x, out = torch.randint(-99, 99, (size,), dtype=torch.int32), Output(2 * size, torch.int32, device)
    running_sums[(1,)](x.to(device), out.tensor, size, num_warps=warps)
    kept = x[x > 0]
    out.check(torch.cat([kept, x.new_zeros(size - len(kept)), x.cumsum(0) - x.sum() * len(kept)]))


@triton.jit
def through_columns(x, out, m):
    """Both tiles of pointers run down the buffer's rows along their first axis."""
    rows, columns = tl.arange(0, 32), tl.arange(0, 64)
    buffer = dsa.to_buffer(tl.zeros([32, 64], tl.float16))
    turned = dsa.local_ptr(buffer, (0, 0)) + rows[None, :] * 64 + columns[:, None]
    tl.store(turned, tl.load(x + columns[:, None] * 32 + rows[None, :]), rows[None, :] < m)
    tl.store(out + rows[:, None] * 64 + columns[None, :], dsa.to_tensor(buffer) + tl.trans(tl.load(turned)))


def test_pointers_that_transpose(device):
    x, out = random((64, 32), torch.float16, device), Output((32, 64), torch.float16, device)
    through_columns[(1,)](x, out.tensor, 21)
    out.check(2 * x.T * (torch.arange(32, device=device) < 21)[:, None])


@tle.jit
def repeated_through_columns(x, out, count):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 16)[None, :]
    buffer = dsa.to_buffer(tl.zeros([16, 4], tl.int32), dsa.UB)
    tl.store(dsa.local_ptr(buffer, [columns, rows]), tl.load(x + rows), mask=rows < count)
    tl.store(out + tl.arange(0, 16)[:, None] * 4 + tl.arange(0, 4)[None, :], dsa.to_tensor(buffer))


def test_a_value_and_a_mask_that_repeat_through_pointers_that_transpose(device):
    x, out = torch.tensor([5, 6, 7, 8], dtype=torch.int32, device=device), Output((16, 4), torch.int32, device)
    repeated_through_columns[(1,)](x, out.tensor, 3)
    out.check((x * (x < 8)).expand(16, 4))
