"""Kernels that keep operands in L1 buffers, each with a function that checks it against PyTorch."""

import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output


def small(shape, dtype, device):
    """Small integers, whose products and sums every type holds exactly."""
    return torch.randint(-3, 4, shape).to(dtype).to(device)


@triton.jit
def tile(pointer, rows, columns, row_stride):
    return pointer + rows[:, None] * row_stride + columns[None, :]


@triton.jit
def operand(buffer, TRANSPOSED: tl.constexpr):
    return tl.trans(dsa.to_tensor(buffer)) if TRANSPOSED else dsa.to_tensor(buffer)


@triton.jit(do_not_specialize=["steps"])
def matmul(
    a, b, c, steps, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, STAGES: tl.constexpr,
    A_TRANSPOSED: tl.constexpr = False, B_TRANSPOSED: tl.constexpr = False, A_IN_L1: tl.constexpr = True,
):  # fmt: skip
    """The operands come as one contiguous tile for each step."""
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    a_tile = tile(a, k, m, M) if A_TRANSPOSED else tile(a, m, k, K)
    b_tile = tile(b, n, k, K) if B_TRANSPOSED else tile(b, k, n, N)
    left = dsa.alloc(a_tile.shape, a.dtype.element_ty, dsa.L1)
    right = dsa.alloc(b_tile.shape, b.dtype.element_ty, dsa.L1)
    total = tl.zeros([M, N], tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for _ in dsa.pipeline(0, steps, num_stages=STAGES):
        dsa.copy(b_tile, right)
        if A_IN_L1:
            dsa.copy(a_tile, left)
            total += tl.dot(operand(left, A_TRANSPOSED), operand(right, B_TRANSPOSED))
        else:
            total += tl.dot(tl.load(a_tile), operand(right, B_TRANSPOSED))
        a_tile += M * K
        b_tile += N * K
    tl.store(tile(c, m, n, N), total)


def check_matmul(device, m, n, k, dtype=torch.float16, stages=3, out=torch.float32, counts=(0, 1, 2, 7), **keywords):
    for steps in counts:
        a, b = small((max(steps, 1), m, k), dtype, "cpu"), small((max(steps, 1), k, n), dtype, "cpu")
        left = a.transpose(1, 2) if keywords.get("A_TRANSPOSED") else a
        right = b.transpose(1, 2) if keywords.get("B_TRANSPOSED") else b
        c = Output((m, n), out, device)
        matmul[(1,)](
            left.contiguous().to(device), right.contiguous().to(device), c.tensor, steps, m, n, k, stages, **keywords
        )
        c.check((a[:steps].float() @ b[:steps].float()).sum(0))


@triton.jit(do_not_specialize=["count"])
def gathered(q, table, indices, out, count, WIDTH: tl.constexpr, VALUES: tl.constexpr, STAGES: tl.constexpr):
    """Attention without a softmax, from one buffer whose first columns are also the values."""
    rows, columns = tl.arange(0, 64), tl.arange(0, WIDTH)
    queries, keys = dsa.alloc([64, WIDTH], tl.float16, dsa.L1), dsa.alloc([64, WIDTH], tl.float16, dsa.L1)
    dsa.copy(tile(q, rows, columns, WIDTH), queries)
    total = tl.zeros([64, VALUES], tl.float32)
    for start in dsa.pipeline(0, count, 64, num_stages=STAGES):
        index = tl.load(indices + start + rows, mask=start + rows < count, other=-1)
        dsa.copy(tile(table, index, columns, WIDTH), keys, mask=index[:, None] >= 0, other=0.0)
        block = dsa.to_tensor(keys)
        scores = tl.dot(dsa.to_tensor(queries), tl.trans(block))
        decay = tl.where(rows + start < 100, 1.0, 0.5)
        weights = tl.clamp(scores, -2.0, 2.0).to(tl.float16)
        total = tl.dot(weights, dsa.extract_slice(block, (0, 0), (64, VALUES), (1, 1)), total * decay[:, None])
    tl.store(tile(out, rows, tl.arange(0, VALUES), VALUES), total)


def check_gathered(device, width, values, stages=2, counts=(0, 50, 200), **options):
    q, table = small((64, width), torch.float16, "cpu"), small((90, width), torch.float16, "cpu")
    for count in counts:
        indices, out = torch.randint(-10, 90, (max(count, 1),), dtype=torch.int32), Output((64, values), device=device)
        gathered[(1,)](
            q.to(device), table.to(device), indices.to(device), out.tensor, count, width, values, stages, **options
        )
        expected = torch.zeros(64, values)
        for start in range(0, count, 64):
            chosen = indices[start : start + 64]
            keys = table[chosen[chosen >= 0].long()].float()
            expected *= torch.where(torch.arange(64) + start < 100, 1.0, 0.5)[:, None]
            expected += (q.float() @ keys.T).clamp(-2, 2) @ keys[:, :values]
        out.check(expected)


@triton.jit(do_not_specialize=["steps"])
def ring_by_hand(a, b, c, steps):
    lanes = tl.arange(0, 64)
    left, ring = dsa.alloc([64, 64], tl.float16, dsa.L1), dsa.alloc([2, 64, 64], tl.float16, dsa.L1)
    dsa.copy(tile(a, lanes, lanes, 64), left)
    dsa.copy(tile(b, lanes, lanes, 64), dsa.subview(ring, (0, 0, 0), (64, 64)))
    total = tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        dsa.copy(tile(b, (step + 1) * 64 + lanes, lanes, 64), dsa.subview(ring, ((step + 1) % 2, 0, 0), (64, 64)))
        total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(dsa.subview(ring, (step % 2, 0, 0), (64, 64))), total)
    tl.store(tile(c, lanes, lanes, 64), total)


@triton.jit
def views(a, b, c, row, column):
    """Operands that are windows on larger buffers, at fixed and at run-time offsets."""
    lanes, wide = tl.arange(0, 64), tl.arange(0, 192)
    left, right = dsa.alloc([192, 192], tl.float16, dsa.L1), dsa.alloc([192, 192], tl.float16, dsa.L1)
    dsa.copy(tile(a, wide, wide, 192), left)
    dsa.copy(tile(b, wide, wide, 192), right)
    first = dsa.subview(left, (8, 48), (64, 96)), dsa.subview(right, (24, 64), (96, 64))
    second = dsa.subview(left, (row * 8, column * 64), (64, 64)), dsa.subview(right, (row * 16, column * 64), (64, 64))
    total = tl.dot(dsa.to_tensor(first[0]), dsa.to_tensor(first[1]))
    tl.store(tile(c, lanes, lanes, 64), tl.dot(dsa.to_tensor(second[0]), tl.trans(dsa.to_tensor(second[1])), total))


@triton.jit
def overwritten(a, b, c):
    """The first dot must see what the buffer held at `to_tensor`, and the last what the second left in it."""
    lanes = tl.arange(0, 64)
    left, right = dsa.alloc([64, 64], tl.float16, dsa.L1), dsa.alloc([64, 64], tl.float16, dsa.L1)
    dsa.copy(tile(a, lanes, lanes, 64), left)
    dsa.copy(tile(b, lanes, lanes, 64), right)
    earlier = dsa.to_tensor(left)
    dsa.copy(tile(b, lanes, lanes, 64), left)
    first = tl.dot(earlier, dsa.to_tensor(right))
    second = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right))
    dsa.to_buffer(tl.clamp(second, -4.0, 4.0).to(tl.float16), bind_buffer=right)
    tl.store(tile(c, lanes, lanes, 64), tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), first))


@triton.jit
def leftovers(a, b, c, lengths, steps, MASKED: tl.constexpr):
    """Each iteration replaces only some rows, and multiplies by what earlier ones left in the rest."""
    lanes = tl.arange(0, 64)
    left, right = dsa.alloc([64, 64], tl.float16, dsa.L1), dsa.alloc([64, 64], tl.float16, dsa.L1)
    dsa.copy(tile(a, lanes, lanes, 64), left)
    dsa.copy(tile(a, lanes, lanes, 64), right)
    total = tl.zeros([64, 64], tl.float32)
    for step in dsa.pipeline(0, steps, num_stages=3):
        source, length = tile(b, step * 64 + lanes, lanes, 64), tl.load(lengths + step)
        if MASKED:
            dsa.copy(source, right, mask=lanes[:, None] < length)
        else:
            dsa.copy(source, right, [length, 64])
        total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), total)
    tl.store(tile(c, lanes, lanes, 64), total)


@triton.jit
def multiply_rows(ring, name: tl.constexpr, c, steps, FIRST: tl.constexpr):
    reader, total = ring.reader(name), tl.zeros([64, 128], tl.float32)
    for step in range(steps):
        slot = reader.wait(step).slot
        total = tl.dot(dsa.to_tensor(dsa.subview(slot.a, (FIRST, 0), (64, 64))), dsa.to_tensor(slot.b), total)
        reader.release(step)
    tl.store(tile(c, FIRST + tl.arange(0, 64), tl.arange(0, 128), 128), total)


@triton.jit(do_not_specialize=["steps"])
def roles(a, b, c, steps, CAPACITY: tl.constexpr):
    long, short = tl.arange(0, 128), tl.arange(0, 64)
    left, right = dsa.alloc([CAPACITY, 128, 64], tl.float16, dsa.L1), dsa.alloc([CAPACITY, 64, 128], tl.float16, dsa.L1)
    ring = tle.pipe(capacity=CAPACITY, readers=("top", "bottom"), a=left, b=right)
    with tle.scope(role="producer"):
        for step in range(steps):
            slot = ring.writer().acquire(step)
            dsa.copy(tile(a, step * 128 + long, short, 64), slot.a)
            dsa.copy(tile(b, step * 64 + short, long, 128), slot.b)
            ring.writer().commit(step)
    with tle.scope(role="top"):
        multiply_rows(ring, "top", c, steps, 0)
    with tle.scope(role="bottom"):
        multiply_rows(ring, "bottom", c, steps, 64)


@triton.jit
def strided(a, b, c, length, a_strides, b_strides):
    """The usual form of a matmul, with run-time strides, wrapped rows and a masked tail."""
    rows, columns, depths = (32 + tl.arange(0, 64)) % 96, tl.arange(0, 64), tl.arange(0, 32)
    left, right = dsa.alloc([64, 32], tl.float16, dsa.L1), dsa.alloc([32, 64], tl.float16, dsa.L1)
    a += rows[:, None] * a_strides[0] + depths[None, :] * a_strides[1]
    b += depths[:, None] * b_strides[0] + columns[None, :] * b_strides[1]
    total = tl.zeros([64, 64], tl.float32)
    for start in dsa.pipeline(0, length, 32, num_stages=2):
        dsa.copy(a, left, mask=depths[None, :] < length - start, other=0.0)
        dsa.copy(b, right, mask=depths[:, None] < length - start, other=0.0)
        total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), total)
        a += 32 * a_strides[1]
        b += 32 * b_strides[0]
    tl.store(tile(c, columns, columns, 64), total)


@triton.jit
def late_release(a, b, c, indices, steps):
    """The producer gathers through a table, and the consumer frees a slot only once the next dot has started."""
    lanes = tl.arange(0, 64)
    left = dsa.alloc([64, 64], tl.float16, dsa.L1)
    ring = tle.pipe(capacity=3, rows=dsa.alloc([3, 64, 64], tl.float16, dsa.L1))
    dsa.copy(tile(a, lanes, lanes, 64), left)
    total = tl.zeros([64, 64], tl.float32)
    with tle.scope(role="producer"):
        for step in range(steps):
            rows = tl.load(indices + tl.load(indices + step * 64 + lanes))
            dsa.copy(tile(b, rows, lanes, 64), ring.writer().acquire(step).rows)
            ring.writer().commit(step)
    with tle.scope(role="consumer"):
        for step in range(steps):
            total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(ring.reader().wait(step).slot.rows), total)
            if step > 0:
                ring.reader().release(step - 1)
    tl.store(tile(c, lanes, lanes, 64), total)


@triton.jit
def left_from_a_pipe(a, b, c, steps):
    """The right operand is loaded, so Triton makes the dot, and the left one is read into registers for it."""
    rows, depth = tl.arange(0, 128), tl.arange(0, 64)
    ring = tle.pipe(capacity=3, left=dsa.alloc([3, 128, 64], tl.float16, dsa.L1))
    with tle.scope(role="producer"):
        for step in range(steps):
            dsa.copy(tile(a + step * 8192, rows, depth, 64), ring.writer().acquire(step).left)
            ring.writer().commit(step)
    with tle.scope(role="consumer"):
        total = tl.zeros([128, 64], tl.float32)
        for step in range(steps):
            total = tl.dot(dsa.to_tensor(ring.reader().wait(step).slot.left), tl.load(tile(b, depth, depth, 64)), total)
            ring.reader().release(step)
        tl.store(tile(c, rows, depth, 64), total)


@triton.jit
def rearranged(x, out, slot, HOW: tl.constexpr):
    """Reads a buffer into registers for an op to which the order of the elements matters."""
    rows, columns = tl.arange(0, 32), tl.arange(0, 64)
    view = dsa.subview(dsa.alloc([2, 32, 64], tl.float32, dsa.UB), (slot, 0, 0), (32, 64))
    dsa.copy(tile(x, rows, columns, 64), view)
    value = dsa.to_tensor(view)
    if HOW == "reshape":
        tl.store(out + tl.arange(0, 2048), tl.reshape(value, [2048]))
    elif HOW == "trans":
        tl.store(tile(out, columns, rows, 32), tl.trans(value))
    else:
        tl.store(tile(out, rows, columns, 64), value - tl.max(value, 0)[None, :])


@triton.jit
def converted_left(a, b, c, slot):
    """The conversion to 8-bit floats feeds both parts of a dot that is split by its depth."""
    rows, columns, depth = tl.arange(0, 64), tl.arange(0, 32), tl.arange(0, 160)
    left = dsa.subview(dsa.alloc([2, 64, 160], tl.float16, dsa.UB), (slot, 0, 0), (64, 160))
    dsa.copy(tile(a, rows, depth, 160), left)
    right = tl.load(tile(b, columns, depth, 160))
    tl.store(tile(c, rows, columns, 32), tl.dot((dsa.to_tensor(left) - 1).to(right.dtype), tl.trans(right)))


@triton.jit
def one_instruction_deep(a, b, c, steps):
    """Each half of the rows takes a single `wgmma`, which starts from zero."""
    rows, columns, depth = tl.arange(0, 128), tl.arange(0, 32), tl.arange(0, 16)
    left, right = dsa.alloc([128, 16], tl.float16, dsa.L1), dsa.alloc([16, 32], tl.float16, dsa.L1)
    total = tl.zeros([128, 32], tl.float32)
    for step in range(steps):
        dsa.copy(tile(a + step * 2048, rows, depth, 16), left)
        dsa.copy(tile(b + step * 512, depth, columns, 32), right)
        total -= tl.dot(dsa.to_tensor(left), dsa.to_tensor(right))
    tl.store(tile(c, rows, columns, 32), total)


@triton.jit
def packed_rows(cache, indices, out, OTHER: tl.constexpr, TYPE: tl.constexpr):
    """Rows of 176 bytes, whose last 128 hold 32 numbers of ``TYPE`` or of the cache's own type."""
    rows, columns = tl.arange(0, 64), tl.arange(0, 32)
    index = tl.load(indices + rows)[:, None]
    starts = cache + index * 176 + 48
    if TYPE is not None:
        starts = starts.to(tl.pointer_type(TYPE))
    block = dsa.alloc([64, 32], starts.dtype.element_ty, dsa.L1)
    dsa.copy(starts + columns[None, :], block, mask=index >= 0, other=OTHER)
    tl.store(tile(out, rows, columns, 32), dsa.to_tensor(block).to(tl.float32))


@triton.jit(do_not_specialize=["steps"])
def scattered(a, b, c, steps, SEM: tl.constexpr):
    lanes = tl.arange(0, 64)
    for step in dsa.pipeline(steps, num_stages=3):
        right = dsa.alloc([64, 64], tl.float16, dsa.L1)
        dsa.copy(tile(b + step * 4096, lanes, lanes, 64), right)
        product = tl.dot(tl.load(tile(a, lanes, lanes, 64)), dsa.to_tensor(right))
        tl.atomic_add(tile(c + step % 2 * 4096, lanes, lanes, 64), product, sem=SEM)


@triton.jit
def sweep(a, b, total, first, end):
    lanes = tl.arange(0, 64)
    for step in dsa.pipeline(first, end, num_stages=3):
        left, right = dsa.alloc([64, 64], tl.float16, dsa.L1), dsa.alloc([64, 64], tl.float16, dsa.L1)
        dsa.copy(tile(a + step * 4096, lanes, lanes, 64), left)
        dsa.copy(tile(b + step * 4096, lanes, lanes, 64), right)
        total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), total)
    return total


@triton.jit(do_not_specialize=["steps", "rounds"])
def two_sweeps(a, b, c, steps, rounds):
    """Each round has two loops, and then stages its result in a buffer."""
    for round in range(rounds):
        total = sweep(a, b, sweep(a, b, tl.zeros([64, 64], tl.float32), 0, round), round, steps)
        dsa.copy(dsa.to_buffer(total, dsa.L1), tile(c + round * 4096, tl.arange(0, 64), tl.arange(0, 64), 64))
