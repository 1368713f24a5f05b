"""Kernels whose times on a 910B are published, written again in TLE with their tiles and their order of work.

Every size is a multiple of its tile. Huawei does not publish the tiles of its matmul, add and norm.
"""

import triton
import triton.language as tl
from ascend_speed_kernels import tile

import tle
import tle.dsa.ascend as dsa

NOPE, ROPE, WIDTH, PAGE = map(tl.constexpr, (512, 64, 576, 128))
GATHERED, SCORED, WEIGHED, COMBINED = (tl.constexpr(flag) for flag in range(4))
#: How many steps each of a program's rings in global memory holds.
SLOTS = tl.constexpr(8)


@triton.jit
def matmul(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """``b`` is N x K. Each core takes tiles of 128 x 256 in turn, and loads 256 of the depth at a time."""
    for index in range(tl.program_id(0), M // 128 * (N // 256), tl.num_programs(0)):
        row, column = index // (N // 256) * 128, index % (N // 256) * 256
        total = tl.zeros((128, 256), tl.float32)
        for depth in dsa.pipeline(0, K, 256, num_stages=2):
            lhs, rhs = tl.load(tile(a + depth, row, 128, 256, K)), tl.load(tile(b + depth, column, 256, 256, K))
            total = tl.dot(lhs, tl.trans(rhs), total)
        tl.store(tile(out + column, row, 128, 256, N), total.to(out.dtype.element_ty))


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    for start in dsa.pipeline(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK, num_stages=2):
        offsets = start + tl.arange(0, BLOCK)
        tl.store(out + offsets, tl.load(x + offsets) + tl.load(y + offsets))


@triton.jit
def rms_norm(x, gain, out, rows, COLUMNS: tl.constexpr, ROWS: tl.constexpr):
    gains = tl.load(gain + tl.arange(0, COLUMNS)).to(tl.float32)[None, :]
    for first in dsa.pipeline(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS, num_stages=2):
        values = tl.load(tile(x, first, ROWS, COLUMNS, COLUMNS)).to(tl.float32)
        scale = 1 / tl.sqrt(tl.sum(values * values, 1) * (1 / COLUMNS) + 1e-6)
        tl.store(tile(out, first, ROWS, COLUMNS, COLUMNS), (values * scale[:, None] * gains).to(out.dtype.element_ty))


@triton.jit
def top_values(x, out, rows, COLUMNS: tl.constexpr, K: tl.constexpr):
    columns = tl.arange(0, COLUMNS)
    for row in dsa.pipeline(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        ordered = dsa.sort(tl.load(x + row * COLUMNS + columns), dim=0, descending=True)
        tl.store(out + row * K + columns, ordered, columns < K)


@triton.jit
def _slot(ring, step, SIZE: tl.constexpr):
    return ring + (tl.program_id(0) * SLOTS + step % SLOTS) * SIZE


@triton.jit
def _softmax_step(scores, weights, peak, normaliser, scale, KEYS: tl.constexpr, BY_ROW: tl.constexpr = False):
    """Returns the new peaks and normalisers of some rows, and the factors by which their earlier totals shrink."""
    ROWS: tl.constexpr = peak.shape[0]
    logits = tl.load(tile(scores, 0, ROWS, KEYS, KEYS)) * scale
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    powers, decay = tl.exp(_with_rows(logits, new_peak, scores, True, BY_ROW)), tl.exp(peak - new_peak)
    tl.store(tile(weights, 0, ROWS, KEYS, KEYS), powers.to(weights.dtype.element_ty))
    return new_peak, normaliser * decay + tl.sum(powers, 1), decay


@triton.jit
def _with_rows(matrix, column, scratch, SUBTRACTS: tl.constexpr, BY_ROW: tl.constexpr):
    """Subtracts a number from each row or multiplies the row by it: all at once, or one row at a time."""
    if BY_ROW:
        tl.store(scratch + tl.arange(0, column.shape[0]), column)
        for index in range(matrix.shape[0]):
            row = dsa.extract_slice(matrix, (index, 0), (1, matrix.shape[1]), (1, 1))
            number = tl.load(scratch + index)
            row = row - number if SUBTRACTS else row * number
            matrix = dsa.insert_slice(matrix, row, (index, 0), (1, matrix.shape[1]), (1, 1))
    else:
        matrix = matrix - column[:, None] if SUBTRACTS else matrix * column[:, None]
    return matrix


@triton.jit
def flash_attention(q, k, v, out, scores, weights, products, decays, length, scale):
    """One head of 128. A program has 128 queries, takes 256 keys a step, and scores four steps ahead."""
    AHEAD: tl.constexpr = 4
    steps = length // 256
    with tle.scope(core_mode="cube"):
        queries = tl.load(tile(q, tl.program_id(0) * 128, 128, 128, 128))
        for turn in range(steps + AHEAD):
            if turn < steps:
                for part in dsa.pipeline(0, 256, 128, num_stages=2):
                    keys = tl.load(tile(k, turn * 256 + part, 128, 128, 128))
                    scored = tile(_slot(scores, turn, 128 * 256) + part, 0, 128, 128, 256)
                    tl.store(scored, tl.dot(queries, tl.trans(keys)))
                dsa.sync_block_set("cube", "vector", SCORED)
            if turn >= AHEAD:
                dsa.sync_block_wait("vector", "cube", WEIGHED)
                powers = tl.load(tile(_slot(weights, turn - AHEAD, 128 * 256), 0, 128, 256, 256))
                product = tl.dot(powers, tl.load(tile(v, (turn - AHEAD) * 256, 256, 128, 128)))
                tl.store(tile(_slot(products, turn - AHEAD, 128 * 128), 0, 128, 128, 128), product)
                dsa.sync_block_set("cube", "vector", COMBINED)
    with tle.scope(core_mode="vector"):
        first = dsa.sub_vec_id() * 64
        upper_peak, lower_peak = tl.full((32,), float("-inf"), tl.float32), tl.full((32,), float("-inf"), tl.float32)
        upper_sum, lower_sum = tl.zeros((32,), tl.float32), tl.zeros((32,), tl.float32)
        total = tl.zeros((64, 128), tl.float32)
        for step in range(steps + AHEAD):
            if step < steps:
                dsa.sync_block_wait("cube", "vector", SCORED)
                source = _slot(scores, step, 128 * 256) + first * 256
                target = _slot(weights, step, 128 * 256) + first * 256
                factors = _slot(decays, step, 128) + first + tl.arange(0, 32)
                upper_peak, upper_sum, decay = _softmax_step(source, target, upper_peak, upper_sum, scale, 256)
                tl.store(factors, decay)
                lower_peak, lower_sum, decay = _softmax_step(
                    source + 32 * 256, target + 32 * 256, lower_peak, lower_sum, scale, 256
                )
                tl.store(factors + 32, decay)
                dsa.sync_block_set("vector", "cube", WEIGHED)
            if step >= AHEAD:
                dsa.sync_block_wait("cube", "vector", COMBINED)
                shrink = tl.load(_slot(decays, step - AHEAD, 128) + first + tl.arange(0, 64))
                addend = tl.load(tile(_slot(products, step - AHEAD, 128 * 128), first, 64, 128, 128))
                total = total * shrink[:, None] + addend
        normalisers = dsa.insert_slice(tl.zeros((64,), tl.float32), upper_sum, (0,), (32,), (1,))
        normalisers = dsa.insert_slice(normalisers, lower_sum, (32,), (32,), (1,))
        result = (total / normalisers[:, None]).to(out.dtype.element_ty)
        tl.store(tile(out, tl.program_id(0) * 128 + first, 64, 128, 128), result)


@triton.jit
def _row_of(pages, slot):
    index = tl.load(slot)
    return tl.load(pages + index // PAGE) * PAGE + index % PAGE


@triton.jit
def _gather(kv, pages, chosen, keys, KEYS: tl.constexpr, BATCH: tl.constexpr, ROWS: tl.constexpr):
    """Each vector core collects half of a step's keys in UB, and stores them ``BATCH`` at a time.

    The two parts of a key take a copy each, which moves that part of ``ROWS`` keys: one, or two in either order.
    """
    half = dsa.sub_vec_id() * (KEYS // 2)
    for first in range(0, KEYS // 2, BATCH):
        nope = dsa.alloc((BATCH, NOPE), kv.dtype.element_ty, dsa.UB)
        rope = dsa.alloc((BATCH, ROPE), kv.dtype.element_ty, dsa.UB)
        for slot in dsa.parallel(0, BATCH, ROWS):
            row = _row_of(pages, chosen + half + first + slot)
            other = _row_of(pages, chosen + half + first + slot + 1) if ROWS == 2 else row
            starts = kv + tl.minimum(row, other) * WIDTH + tl.arange(0, ROWS)[:, None] * (tl.abs(other - row) * WIDTH)
            dsa.copy(
                starts + tl.arange(0, NOPE)[None, :], dsa.subview(nope, (slot, 0), (ROWS, NOPE), (1, 1)), (ROWS, NOPE)
            )
            ends = starts + NOPE + tl.arange(0, ROPE)[None, :]
            dsa.copy(ends, dsa.subview(rope, (slot, 0), (ROWS, ROPE), (1, 1)), (ROWS, ROPE))
        dsa.copy(nope, tile(keys, half + first, BATCH, NOPE, WIDTH), (BATCH, NOPE))
        dsa.copy(rope, tile(keys + NOPE, half + first, BATCH, ROPE, WIDTH), (BATCH, ROPE))


@triton.jit
def _score_and_keep(queries, keys, scores, step, KEYS: tl.constexpr):
    """Returns the step's values, which stay in L1."""
    HEADS: tl.constexpr = queries[0].shape[0]
    dsa.sync_block_wait("vector", "cube", GATHERED)
    nope = tl.load(tile(_slot(keys, step, KEYS * WIDTH), 0, KEYS, NOPE, WIDTH))
    rope = tl.load(tile(_slot(keys, step, KEYS * WIDTH) + NOPE, 0, KEYS, ROPE, WIDTH))
    product = tl.dot(queries[1], tl.trans(rope), tl.dot(queries[0], tl.trans(nope)))
    tl.store(tile(_slot(scores, step, HEADS * KEYS), 0, HEADS, KEYS, KEYS), product)
    dsa.sync_block_set("cube", "vector", SCORED)
    return nope


@triton.jit
def _combine_kept(values, weights, products, step, HEADS: tl.constexpr):
    KEYS: tl.constexpr = values.shape[0]
    dsa.sync_block_wait("vector", "cube", WEIGHED)
    powers = tl.load(tile(_slot(weights, step, HEADS * KEYS), 0, HEADS, KEYS, KEYS))
    tl.store(tile(_slot(products, step, HEADS * NOPE), 0, HEADS, NOPE, NOPE), tl.dot(powers, values))
    dsa.sync_block_set("cube", "vector", COMBINED)


@triton.jit
def _own_rows(ring, step, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This vector core's half of a slot."""
    return _slot(ring, step, 2 * ROWS * COLUMNS) + dsa.sub_vec_id() * ROWS * COLUMNS


@triton.jit
def _weigh(scores, weights, step, peak, normaliser, scale, KEYS: tl.constexpr, BY_ROW: tl.constexpr):
    ROWS: tl.constexpr = peak.shape[0]
    dsa.sync_block_wait("cube", "vector", SCORED)
    source, target = _own_rows(scores, step, ROWS, KEYS), _own_rows(weights, step, ROWS, KEYS)
    peak, normaliser, decay = _softmax_step(source, target, peak, normaliser, scale, KEYS, BY_ROW)
    dsa.sync_block_set("vector", "cube", WEIGHED)
    return peak, normaliser, decay


@triton.jit
def _accumulate(total, decay, scores, products, step, KEYS: tl.constexpr, BY_ROW: tl.constexpr):
    ROWS: tl.constexpr = total.shape[0]
    total = _with_rows(total, decay, _own_rows(scores, step, ROWS, KEYS), False, BY_ROW)
    dsa.sync_block_wait("cube", "vector", COMBINED)
    addend = _own_rows(products, step, ROWS, NOPE)
    if ROWS > 16:  # UB has no room for a third tile of this size.
        for row in range(0, ROWS, 16):
            rows = dsa.extract_slice(total, (row, 0), (16, NOPE), (1, 1)) + tl.load(tile(addend, row, 16, NOPE, NOPE))
            total = dsa.insert_slice(total, rows, (row, 0), (16, NOPE), (1, 1))
    else:
        total += tl.load(tile(addend, 0, ROWS, NOPE, NOPE))
    return total


@triton.jit
def _store_result(out, group, total, normaliser):
    ROWS: tl.constexpr = total.shape[0]
    result = (total * (1 / normaliser)[:, None]).to(out.dtype.element_ty)
    tl.store(tile(out, (2 * group + dsa.sub_vec_id()) * ROWS, ROWS, NOPE, NOPE), result)


@triton.jit
def tilelang_sparse_attention(
    q, kv, pages, indices, out, keys, scores, weights, products, groups, scale, ALL_HEADS: tl.constexpr,
    TOPK: tl.constexpr, HEADS: tl.constexpr, KEYS: tl.constexpr, BATCH: tl.constexpr, TOGETHER: tl.constexpr,
):  # fmt: skip
    """A program has one group of heads. Each stage does ``TOGETHER`` steps, one or two, before the next stage starts.

    The form that gathers a row at a time also subtracts and multiplies so.
    """
    BY_ROW: tl.constexpr = BATCH == 1
    group = tl.program_id(0)
    with tle.scope(core_mode="cube"):
        nope = tl.load(tile(q, group * HEADS, HEADS, NOPE, WIDTH))
        rope = tl.load(tile(q + NOPE, group * HEADS, HEADS, ROPE, WIDTH))
        for turn in range(0, TOPK // KEYS, TOGETHER):
            values = _score_and_keep((nope, rope), keys, scores, turn, KEYS)
            if TOGETHER == 2:
                later_values = _score_and_keep((nope, rope), keys, scores, turn + 1, KEYS)
            _combine_kept(values, weights, products, turn, HEADS)
            if TOGETHER == 2:
                _combine_kept(later_values, weights, products, turn + 1, HEADS)
    with tle.scope(core_mode="vector"):
        chosen = indices + group // (ALL_HEADS // HEADS) * TOPK
        peak, normaliser = tl.full((HEADS // 2,), float("-inf"), tl.float32), tl.zeros((HEADS // 2,), tl.float32)
        total = tl.zeros((HEADS // 2, NOPE), tl.float32)
        for step in range(0, TOPK // KEYS, TOGETHER):
            for each in range(step, step + TOGETHER):
                _gather(kv, pages, chosen + each * KEYS, _slot(keys, each, KEYS * WIDTH), KEYS, BATCH, 1)
                dsa.sync_block_set("vector", "cube", GATHERED)
            peak, normaliser, decay = _weigh(scores, weights, step, peak, normaliser, scale, KEYS, BY_ROW)
            if TOGETHER == 2:
                peak, normaliser, later_decay = _weigh(scores, weights, step + 1, peak, normaliser, scale, KEYS, BY_ROW)
            total = _accumulate(total, decay, scores, products, step, KEYS, BY_ROW)
            if TOGETHER == 2:
                total = _accumulate(total, later_decay, scores, products, step + 1, KEYS, BY_ROW)
        _store_result(out, group, total, normaliser)


@triton.jit
def huawei_sparse_attention(
    q, kv, pages, indices, out, keys, scores, weights, products, groups, scale, ALL_HEADS: tl.constexpr,
    TOPK: tl.constexpr, HEADS: tl.constexpr, KEYS: tl.constexpr, BATCH: tl.constexpr,
):  # fmt: skip
    """A program takes queries in turn. The vector cores gather step i, weigh step i - 1 and add up step i - 2."""
    STEPS: tl.constexpr = TOPK // KEYS
    with tle.scope(core_mode="cube"):
        for group in range(tl.program_id(0), groups, tl.num_programs(0)):
            queries = tl.load(tile(q, group * HEADS, HEADS, WIDTH, WIDTH))
            for turn in range(STEPS + 1):
                if turn < STEPS:
                    dsa.sync_block_wait("vector", "cube", GATHERED)
                    for part in dsa.pipeline(0, KEYS, 128, num_stages=2):
                        some = tl.load(tile(_slot(keys, turn, KEYS * WIDTH), part, 128, WIDTH, WIDTH))
                        scored = tile(_slot(scores, turn, HEADS * KEYS) + part, 0, HEADS, 128, KEYS)
                        tl.store(scored, tl.dot(queries, tl.trans(some)))
                    dsa.sync_block_set("cube", "vector", SCORED)
                if turn >= 1:
                    dsa.sync_block_wait("vector", "cube", WEIGHED)
                    product = tl.zeros((HEADS, NOPE), tl.float32)
                    for part in dsa.pipeline(0, KEYS, 64, num_stages=2):
                        powers = tl.load(tile(_slot(weights, turn - 1, HEADS * KEYS) + part, 0, HEADS, 64, KEYS))
                        values = tl.load(tile(_slot(keys, turn - 1, KEYS * WIDTH), part, 64, NOPE, WIDTH))
                        product = tl.dot(powers, values, product)
                    tl.store(tile(_slot(products, turn - 1, HEADS * NOPE), 0, HEADS, NOPE, NOPE), product)
                    dsa.sync_block_set("cube", "vector", COMBINED)
    with tle.scope(core_mode="vector"):
        for task in range(tl.program_id(0), groups, tl.num_programs(0)):
            chosen = indices + task // (ALL_HEADS // HEADS) * TOPK
            peak, normaliser = tl.full((HEADS // 2,), float("-inf"), tl.float32), tl.zeros((HEADS // 2,), tl.float32)
            total, decay = tl.zeros((HEADS // 2, NOPE), tl.float32), tl.zeros((HEADS // 2,), tl.float32)
            for step in range(STEPS + 2):
                if step < STEPS:
                    _gather(kv, pages, chosen + step * KEYS, _slot(keys, step, KEYS * WIDTH), KEYS, BATCH, 2)
                    dsa.sync_block_set("vector", "cube", GATHERED)
                earlier = decay
                if step >= 1 and step <= STEPS:
                    peak, normaliser, decay = _weigh(scores, weights, step - 1, peak, normaliser, scale, KEYS, False)
                if step >= 2:
                    total = _accumulate(total, earlier, scores, products, step - 2, KEYS, False)
            _store_result(out, task, total, normaliser)
