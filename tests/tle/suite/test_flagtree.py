"""FlagTree's names, imported as its kernels import them."""

import pytest
import torch
import triton
import triton.experimental.tle.language as tle
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from helpers import Output, random
from support import ON_910B

SERIALISED = pytest.mark.falls_back("Ascend", "sim", match="serialised")
THROUGH_BUFFERS = pytest.mark.falls_back(*ON_910B, match="through buffers")


@triton.jit
def scan(x, out, n, REVERSE: tl.constexpr):
    offsets = tl.arange(0, 24)
    sums, total = tle.cumsum(tle.load(x + offsets, offsets < n, 0, is_async=True), reverse=REVERSE)
    tl.store(out + offsets, sums)
    tl.store(out + 24, total)


@pytest.mark.parametrize(
    "dtype, reverse", [(torch.int8, False), (torch.bfloat16, True), (torch.float32, False)], ids=str
)
def test_cumsum_is_exclusive_and_wide(device, dtype, reverse):
    x, out = (100 + torch.arange(24)).to(dtype), Output(25, device=device)
    if dtype.is_floating_point:
        x[9] = torch.inf
    scan[(1,)](x.to(device), out.tensor, 20, reverse)
    terms = torch.cat([x[:20].float(), torch.zeros(4)])
    sums = [terms[place + 1 :].sum() if reverse else terms[:place].sum() for place in range(24)]
    out.check(torch.stack([*sums, terms.sum()]))


@triton.jit
def move_tiles(x, out, number):
    offsets = tl.arange(0, 4)[:, None] * 24 + tl.arange(0, 24)[None, :]
    whole = tl.load(x + offsets)
    whole = tle.insert_tile(whole, whole.extract_tile(number, tile_shape=[2, 8]), [0, 0])
    tl.store(out + offsets, whole.insert_tile(tle.extract_tile(whole, [number - 4, 0], shape=[2, 8]), 2))


def test_tiles_are_counted_by_axis_or_in_row_major_order(device):
    x, out = random((4, 24), device=device), Output((4, 24), device=device)
    move_tiles[(1,)](x, out.tensor, 5)
    x[:2, :8], x[:2, 16:] = x[2:, 16:], x[2:, :8]
    out.check(x)


@triton.jit
def aliases(x, out, n):
    offsets = tl.arange(0, 16)[:, None] * 8 + tl.arange(0, 8)[None, :]
    halves = tle.gpu.alloc([16, 8], tl.int16, nv_mma_shared_layout=False)
    tle.gpu.copy(x + offsets, halves, [16, 8], mask=offsets < n)
    words = tle.gpu.alloc([2, 8], tl.int32, alias=halves, alias_offset_bytes=64)
    tle.gpu.store_tensor(tle.gpu.to_tensor(words.slot(1)) + 65536, words.slot(0))
    tle.gpu.copy(halves, out + offsets, [16, 8])


def test_an_alias_shares_bytes(device):
    x, out = random(128, torch.int16, device), Output(128, torch.int16, device)
    aliases[(1,)](x, out.tensor, 100)
    x[100:] = 0
    x.view(torch.int32)[16:24] = x.view(torch.int32)[24:32] + 65536
    out.check(x)


@triton.jit
def feed(table, ring, empty, full, steps):
    for step in range(steps):
        tle.gpu.barrier_wait(empty[step % 2], phaseIdx=step // 2)
        tle.gpu.copy(table, ring.slot(step % 2), [64, 64], [step * 64, 0], barrier=full[step % 2])


@triton.jit
def multiply(left, ring, empty, full, steps, out, TURNED: tl.constexpr):
    offsets, total = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        tle.gpu.barrier_wait(full[step % 2], phaseIdx=step // 2)
        total = tle.gpu.wgmma_wait(0, tle.gpu.wgmma(left, ring.slot(step % 2), total, trans_b=TURNED))
        tle.gpu.barrier_arrive(empty[step % 2], phaseIdx=step // 2)
    tl.store(out + offsets, total)
    return steps + 1


@triton.jit
def two_products(a, table, out, count, steps):
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    left = tle.gpu.alloc([64, 64], tl.float16, layout=None, scope=tle.gpu.smem, init_value=tl.load(a + offsets))
    ring = tle.gpu.alloc([2, 64, 64], tl.float16)
    empty = tle.gpu.alloc_barriers(2, arrive_count=2, init=tle.gpu.READY)
    full = tle.gpu.alloc_barriers(2, expect_bytes=64 * 64 * 2)
    result = tle.gpu.warp_specialize(
        [
            (multiply, (left, ring, empty, full, steps, out, False)),
            (multiply, (left, ring, empty, full, steps, out + 4096, True)),
            (feed, (table, ring, empty, full, steps)),
        ],
        [4, 1],
        [168, 24],
    )
    tl.store(count, result)


@SERIALISED
@THROUGH_BUFFERS
def test_roles_joined_by_barriers_with_phases(device):
    a, table = (random(shape, torch.int8, device).half() for shape in ((64, 64), (5 * 64, 64)))
    out, count = Output((2, 64, 64), device=device), Output(1, torch.int32, device)
    two_products[(1,)](a, TensorDescriptor.from_tensor(table, [64, 64]), out.tensor, count.tensor, 5)
    total = table.float().view(5, 64, 64).sum(0)
    out.check(torch.stack([a.float() @ total, a.float() @ total.T]))
    count.check([6])


@triton.jit
def send(writer, scale_writer, x, n):
    tl.store(tle.gpu.local_ptr(scale_writer.acquire(0).scale), 3.0)
    scale_writer.commit(0)
    for step in range(n):
        tl.store(tle.gpu.local_ptr(writer.acquire(step).row), tl.load(x + step * 32 + tl.arange(0, 32)))
        writer.commit(step)
    writer.close(n)


@triton.jit
def receive(reader, scale_reader, out):
    total, step = tl.zeros([32], tl.float32), 0
    while not reader.wait(step).is_closed:
        scale = tl.load(tle.gpu.local_ptr(scale_reader.wait(0).slot.scale))
        total += tl.load(tle.gpu.local_ptr(reader.wait(step).slot.row)) * scale
        reader.release(step)
        step += 1
    tl.store(out + tl.arange(0, 32), total)


@triton.jit
def sum_until_closed(x, out, n):
    rows, unused = tle.gpu.alloc([2, 32], tl.float32), tle.gpu.alloc([2, 8], tl.float32)
    ring = tle.pipe(capacity=2, row=rows, unused=unused)
    once = tle.pipe(capacity=1, one_shot=True, scale=tle.gpu.alloc([1, 32], tl.float32))
    reader, writer = ring.reader(fields=("row",)), ring.writer()
    tle.gpu.warp_specialize([(receive, (reader, once.reader(), out)), (send, (writer, once.writer(), x, n))], [4], [72])


@SERIALISED
@THROUGH_BUFFERS
def test_a_reader_runs_until_its_pipe_is_closed(device):
    x, out = random((5, 32), torch.int8, device).float(), Output(32, device=device)
    sum_until_closed[(1,)](x, out.tensor, 5)
    out.check(3 * x.sum(0))


@triton.jit
def share_blocks(table, tile, full, empty, steps, out):
    offsets, total = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        tle.gpu.barrier_wait(empty, phaseIdx=step)
        tle.gpu.copy(table, tile, [1, 64, 64], [step, 0, 0])
        tle.gpu.barrier_arrive(full, phaseIdx=step)
        total += tle.gpu.to_tensor(tile.slot(0))
    tl.store(out + offsets, total)


@triton.jit
def square_blocks(tile, full, empty, steps, out):
    offsets, total = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        tle.gpu.barrier_wait(full, phaseIdx=step)
        total = tle.gpu.wgmma(tile.slot(0), tile.slot(0), total)
        tle.gpu.barrier_arrive(empty, phaseIdx=step)
    tl.store(out + offsets, total)


@triton.jit
def sums_and_squares(table, sums, squares, steps):
    tile = tle.gpu.alloc([1, 64, 64], tl.float16)
    full, empty = tle.gpu.alloc_barrier(), tle.gpu.alloc_barrier(init=tle.gpu.READY)
    tle.gpu.warp_specialize(
        [
            (share_blocks, (table, tile, full, empty, steps, sums)),
            (square_blocks, (tile, full, empty, steps, squares)),
        ],
        [4],
        [168],
    )


@SERIALISED
@THROUGH_BUFFERS
def test_a_role_reads_the_blocks_that_it_loads_for_another(device):
    table = random((3, 64, 64), torch.int8, device).half()
    sums, squares = Output((64, 64), device=device), Output((64, 64), device=device)
    sums_and_squares[(1,)](TensorDescriptor.from_tensor(table, [1, 64, 64]), sums.tensor, squares.tensor, 3)
    sums.check(table.float().sum(0))
    squares.check((table.double() @ table.double()).sum(0))


@triton.jit
def transposed_product(a, b, out):
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    left, right = tle.gpu.alloc([64, 64], tl.float16), tle.gpu.alloc([64, 64], tl.float16)
    tle.gpu.copy(a + offsets, left, [64, 64])
    tle.gpu.copy(b + offsets, right, [64, 64])
    tl.store(out + offsets, tle.gpu.memory_space(tle.gpu.wgmma(left, right, trans_a=True), "shared_memory"))


def test_the_left_operand_may_be_transposed(device):
    (a, b), out = random((2, 64, 64), torch.float16, device), Output((64, 64), torch.float32, device)
    transposed_product[(1,)](a, b, out.tensor)
    out.check(a.float().T @ b.float(), atol=1e-2, rtol=1e-2)
