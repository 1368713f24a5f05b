"""Kernels whose copies are dense boxes, with every kind of tail."""

import triton
import triton.language as tl

import tle
from tensor_cores import tile
from tle import dsa


@triton.jit(do_not_specialize=["top", "low", "high"])
def window(x, out, origin, stride, top, left, low, high, width, R: tl.constexpr, C: tl.constexpr, FORM: tl.constexpr):
    """Copies R x C elements from row ``top`` and column ``left`` of ``x``, and stores the whole buffer."""
    x, rows, columns = x + origin, top + tl.arange(0, R), left + tl.arange(0, C)
    buffer, pointers = dsa.alloc([R, C], x.dtype.element_ty, dsa.SHARED), tile(x, rows, columns, stride)
    if FORM == "whole":
        dsa.copy(pointers, buffer)
    elif FORM == "upper":
        dsa.copy(pointers, buffer, mask=(rows[:, None] < high) & (columns[None, :] < width), other=0)
    elif FORM == "lower":
        dsa.copy(pointers, buffer, mask=rows[:, None] > low, other=0)
    elif FORM == "falling":
        dsa.copy(pointers, buffer, mask=high - rows[:, None] >= 1, other=0)
    elif FORM == "uniform":
        dsa.copy(pointers, buffer, mask=low < 0, other=0)
    elif FORM == "band":
        dsa.copy(pointers, buffer, mask=(rows[:, None] > low) & (rows[:, None] < high), other=0)
    elif FORM == "block":
        dsa.copy(tl.make_block_ptr(x, (high, width), (stride, 1), (top, left), (R, C), (1, 0)), buffer, other=0)
    elif FORM == "extents":
        dsa.copy(pointers, buffer, [high - top, C])
    value = dsa.to_tensor(buffer)
    if FORM == "extents":
        value = tl.where(rows[:, None] < high, value, 0)
    tl.store(tile(out, tl.arange(0, R), tl.arange(0, C), C), value)


@triton.jit(do_not_specialize=["m", "n"])
def masked_matmul(a, b, c, m, n, k, stride, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """``b`` is stored by columns. A few programs share the tiles."""
    across, depth = tl.cdiv(n, BN), tl.arange(0, BK)
    for index in range(tl.program_id(0), tl.cdiv(m, BM) * across, tl.num_programs(0)):
        rows, columns = index // across * BM + tl.arange(0, BM), index % across * BN + tl.arange(0, BN)
        total = tl.zeros([BM, BN], tl.float32)
        for start in dsa.pipeline(0, k, BK, num_stages=3):
            left, right = dsa.alloc([BM, BK], tl.float16, dsa.SHARED), dsa.alloc([BK, BN], tl.float16, dsa.SHARED)
            inner = start + depth
            dsa.copy(tile(a, rows, inner, k), left, mask=(rows[:, None] < m) & (inner[None, :] < k), other=0)
            on = (inner[:, None] < k) & (columns[None, :] < n)
            dsa.copy(b + inner[:, None] + columns[None, :] * k, right, mask=on, other=0)
            total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), total)
        on = (rows[:, None] < m) & (columns[None, :] < stride)
        dsa.copy(dsa.to_buffer(total.to(tl.float16), dsa.SHARED), tile(c, rows, columns, stride), mask=on)


@triton.jit
def loaded_operands(a, b, out, rows_on, OVERWRITES: tl.constexpr):
    rows = tl.arange(0, 64)
    left = tl.load(tile(a, rows, rows, 64), rows[:, None] < rows_on)
    if OVERWRITES:
        tl.store(tile(a, rows, rows, 64), 0.0)
    first, second = dsa.to_buffer(left, dsa.SHARED), dsa.to_buffer(tl.load(tile(b, rows, rows, 64)), dsa.SHARED)
    tl.store(tile(out, rows, rows, 64), tl.dot(dsa.to_tensor(first), dsa.to_tensor(second)), rows[:, None] < rows_on)


@triton.jit
def ragged_store(x, out, width, FORM: tl.constexpr):
    """Writes the first ``width`` of the 64 columns of ``out``."""
    rows = tl.arange(0, 64)
    buffer = dsa.alloc([64, 64], tl.float32, dsa.UB if FORM == "left to Triton" else dsa.SHARED)
    dsa.copy(tile(x, rows, rows, 64), buffer)
    if FORM == "pointers":
        dsa.copy(buffer, tile(out, rows, rows, 64), mask=rows[None, :] < width)
    else:
        tl.make_tensor_descriptor(out, [64, width], [64, 1], [64, 64]).store([0, 0], dsa.to_tensor(buffer))


@triton.jit(do_not_specialize=["taken"])
def relay(x, out, count, taken, WIDTH: tl.constexpr):
    """One role loads ``count`` elements in vectors, and the other stores the first ``taken`` vectors."""
    ring, columns = tle.pipe(capacity=3, part=dsa.alloc([3, WIDTH], tl.float32, dsa.SHARED)), tl.arange(0, WIDTH)
    with tle.scope(role="load"):
        for step in range(tl.cdiv(count, WIDTH)):
            offsets = step * WIDTH + columns
            dsa.copy(x + offsets, ring.writer().acquire(step).part, mask=offsets < count, other=0.0)
            ring.writer().commit(step)
    with tle.scope(role="store"):
        for step in range(taken):
            dsa.copy(ring.reader().wait(step).slot.part, out + step * WIDTH + columns)
            ring.reader().release(step)


@triton.jit(do_not_specialize=["shift"])
def described_matmul(a, b, c, m, n, k, shift, BUFFERS: tl.constexpr):
    """Takes descriptors or makes them. The result goes ``shift`` rows further down."""
    if not isinstance(a, tl.tensor_descriptor):
        a = tl.make_tensor_descriptor(a, [m, k], [k, 1], [128, 64])
        b = tl.make_tensor_descriptor(b, [1, n, k], [n * k, k, 1], [1, 64, 64])
        c = tl.make_tensor_descriptor(c, [m, n], [n, 1], [128, 64])
    row, column, total = tl.program_id(0) * 128, tl.program_id(1) * 64, tl.zeros([128, 64], tl.float32)
    if BUFFERS:
        for start in dsa.pipeline(0, k, 64, num_stages=3):
            left, right = a.load([row, start]), b.load([0, column, start]).reshape(64, 64)
            total = tl.dot(dsa.to_tensor(dsa.to_buffer(left, dsa.SHARED)), right.T, total)
    else:
        for start in tl.range(0, k, 64):
            total = tl.dot(a.load([row, start]), b.load([0, column, start]).reshape(64, 64).T, total)
        total = dsa.extract_slice(total, (0, 0), (128, 64))
    c.store([row + shift, column], total.to(tl.float16))


@triton.jit
def specialised_matmul(a, b, c, n):
    a = tl.make_tensor_descriptor(a, [n, n], [n, 1], [128, 64])
    b = tl.make_tensor_descriptor(b, [n, n], [n, 1], [128, 64])
    c = tl.make_tensor_descriptor(c, [n, n], [n, 1], [128, 128])
    for index in tl.range(tl.program_id(0), n * n // 16384, tl.num_programs(0), warp_specialize=True):
        row, column, total = index // (n // 128) * 128, index % (n // 128) * 128, tl.zeros([128, 128], tl.float32)
        for start in dsa.pipeline(0, n, 64, num_stages=3):
            total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
        c.store([row, column], total.to(tl.float16))


@triton.jit(do_not_specialize=["count"])
def narrow_attention(q, kv, out, count, ROWS: tl.constexpr):
    rows, columns, queries = tl.arange(0, ROWS), tl.arange(0, 128), dsa.alloc([ROWS, 128], tl.float16, dsa.SHARED)
    dsa.copy(tile(q, rows, columns, 128), queries)
    total, peak = tl.zeros([ROWS, 128], tl.float32), tl.full([ROWS], -1e30, tl.float32)
    for start in dsa.pipeline(0, count, 64):
        index, keys = start + tl.arange(0, 64), dsa.alloc([64, 128], tl.float16, dsa.SHARED)
        dsa.copy(tile(kv, index, columns, 128), keys, mask=index[:, None] < count, other=0.0)
        scores = tl.dot(dsa.to_tensor(queries), dsa.to_tensor(keys).T) * 0.03125
        scores = tl.where(index[None, :] < count, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None]).to(tl.float16)
        total, peak = tl.dot(weights, dsa.to_tensor(keys), total * tl.exp2(peak - new_peak)[:, None]), new_peak
    tl.store(tile(out, rows, columns, 128), total)


@triton.jit(do_not_specialize=["m"])
def wide_tiles(a, b, c, m, n, k, SAME_PLACE: tl.constexpr):
    """Four stages leave room for half of a stored tile."""
    columns, depth = tl.arange(0, 256), tl.arange(0, 64)
    for first in range(0, m, 128):
        rows, total = first + tl.arange(0, 128), tl.zeros([128, 256], tl.float32)
        for start in dsa.pipeline(0, k, 64, num_stages=4):
            left, right = dsa.alloc([128, 64], tl.float16, dsa.SHARED), dsa.alloc([256, 64], tl.float16, dsa.SHARED)
            dsa.copy(tile(a, rows, start + depth, k), left, mask=rows[:, None] < m, other=0)
            dsa.copy(tile(b, columns, start + depth, k), right, mask=columns[:, None] < n, other=0)
            total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right).T, total)
        on = (rows[:, None] < m) & (columns[None, :] < n)
        tl.store(tile(c, rows - first * SAME_PLACE, columns, n), total.to(tl.float16), on)


@triton.jit
def dequantised_matmul(a, b, c, k):
    total = tl.zeros([128, 256], tl.float32)
    for start in dsa.pipeline(0, k, 64, num_stages=3):
        left = dsa.to_buffer(a.load([0, start]), dsa.SHARED)
        right = dsa.to_buffer(b.load([start, 0]).to(tl.float16), dsa.SHARED)
        total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), total)
    c.store([0, 0], total.to(tl.float16))
