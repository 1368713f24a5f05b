import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output, random


@triton.jit
def consumer_first(x, out, steps, CAPACITY: tl.constexpr):
    lanes = tl.arange(0, 24)
    rows = tle.pipe(capacity=CAPACITY, name="rows", row=dsa.alloc([CAPACITY, 24], tl.float32, dsa.UB))
    with tle.scope(role="consumer"):
        reader = rows.reader()
        total = tl.zeros([24], tl.float32)
        for step in range(steps):
            total = total * 0.5 + dsa.to_tensor(reader.wait(step).slot.row)
            reader.release(step)
    with tle.scope(role="producer"):
        writer = rows.writer()
        for step in range(steps):
            dsa.copy(x + step * 24 + lanes, writer.acquire(step).row)
            writer.commit(step)
    tl.store(out + lanes, total)


@pytest.mark.parametrize(("capacity", "steps"), [(1, 5), (3, 0), (3, 2), (3, 7)])
@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_a_ring_feeds_a_scope_that_stands_before_it(device, capacity, steps):
    x, out = random((7, 24), device=device), Output(24, device=device)
    consumer_first[(1,)](x, out.tensor, steps, CAPACITY=capacity)
    out.check(sum((row * 0.5 ** (steps - 1 - i) for i, row in enumerate(x[:steps].cpu())), torch.zeros(24)), atol=1e-6)


@triton.jit
def drain(reader, out, steps, SCALE: tl.constexpr):
    for step in range(steps):
        slot = reader.wait(step).slot
        tl.store(out + step * 16 + tl.arange(0, 16), dsa.to_tensor(slot.a) * SCALE + dsa.to_tensor(slot.b))
        reader.release(step)


@triton.jit
def two_readers(x, out, steps):
    lanes = tl.arange(0, 16)
    a, b = dsa.alloc([2, 16], tl.float32, dsa.UB), dsa.alloc([2, 16], tl.float32, dsa.UB)
    ring = tle.pipe(capacity=2, readers=("left", "right"), a=a, b=b)
    with tle.scope(role="producer"):
        for step in range(steps):
            slot = ring.writer().acquire(step)
            dsa.copy(x + step * 16 + lanes, slot.a)
            dsa.to_buffer(tl.full([16], step, tl.float32), bind_buffer=slot.b)
            ring.writer().commit(step)
    with tle.scope(role="left"):
        drain(ring.reader("left"), out, steps, 2.0)
    with tle.scope(role="right"):
        drain(ring.reader("right"), out + steps * 16, steps, -1.0)


@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_several_readers_and_fields_through_a_helper(device):
    x, out = random((5, 16), device=device), Output((2, 5, 16), device=device)
    two_readers[(1,)](x, out.tensor, 5)
    step = torch.arange(5.0)[:, None]
    out.check(torch.stack([x.cpu() * 2 + step, step - x.cpu()]))


@triton.jit
def skewed(x, out, steps):
    """The scopes share a loop, and the consumer waits for what a later scope of the same iteration commits."""
    lanes = tl.arange(0, 16)
    ring = tle.pipe(capacity=2, row=dsa.alloc([2, 16], tl.float32, dsa.UB))
    total = tl.zeros([16], tl.float32)
    for step in range(steps):
        with tle.scope(role="consumer"):
            if step % 3 != 1:
                slot = ring.reader().wait(step).slot
                dsa.mul(slot.row, slot.row, slot.row)  # the slot as scratch
                total += dsa.to_tensor(slot.row)
            else:
                ring.reader().wait(step)
            ring.reader().release(step)
        with tle.scope(role="producer"):
            dsa.copy(x + step * 16 + lanes, ring.writer().acquire(step).row)
            ring.writer().commit(step)
    tl.store(out + lanes, total)


@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_scopes_in_one_loop_are_two_threads(device):
    x, out = random((6, 16), device=device), Output(16, device=device)
    skewed[(1,)](x, out.tensor, 6)
    out.check(x[[0, 2, 3, 5]].square().sum(0), atol=1e-5)


@triton.jit
def until_negative(x, out):
    ring = tle.pipe(capacity=2, item=dsa.alloc([2, 8], tl.int32, dsa.UB))
    with tle.scope(role="consumer"):
        taken, total, last = 0, 0, 0
        while last >= 0:
            last = dsa.extract_element(dsa.to_tensor(ring.reader().wait(taken).slot.item), [0])
            ring.reader().release(taken)
            taken, total = taken + 1, total + last
        tl.store(out, total)
    with tle.scope(role="producer"):
        sent, item = 0, 0
        while item >= 0:
            item = tl.load(x + sent)
            dsa.to_buffer(tl.full([8], item, tl.int32), bind_buffer=ring.writer().acquire(sent).item)
            ring.writer().commit(sent)
            sent += 1


@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_threads_that_loop_on_data(device):
    out = Output(1, torch.int32, device)
    until_negative[(1,)](torch.tensor([3, 4, 5, 6, 7, -1, 99], dtype=torch.int32, device=device), out.tensor)
    out.check([24])


@triton.jit
def declared_by_the_producer(x, out, steps):
    with tle.scope(role="producer"):
        lanes = tl.program_id(0) * 16 + tl.arange(0, 16)
        ring = tle.pipe(capacity=2, row=dsa.alloc([2, 16], tl.float32, dsa.UB))
        for step in range(steps):
            dsa.copy(x + step * 16 + lanes, ring.writer().acquire(step).row)
            ring.writer().commit(step)
    assert steps > 0
    with tle.scope(role="consumer"):
        for step in range(steps):
            dsa.copy(ring.reader().wait(step).slot.row, out + step * 16 + lanes)
            ring.reader().release(step)


@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_indices_a_pipe_and_an_assertion_make_no_thread_wait(device):
    x, out = random((5, 16), device=device), Output((5, 16), device=device)
    declared_by_the_producer[(1,)](x, out.tensor, 5)
    out.check(x)


@triton.jit
def filled_between_scopes(x, out, steps):
    lanes = tl.arange(0, 16)
    ring = tle.pipe(capacity=2, row=dsa.alloc([2, 16], tl.float32, dsa.UB))
    late = dsa.alloc([16], tl.float32, dsa.UB)
    with tle.scope(role="producer"):
        for step in range(steps):
            dsa.copy(x + step * 16 + lanes, ring.writer().acquire(step).row)
            ring.writer().commit(step)
    total = dsa.to_buffer(tl.load(x + lanes) * 2)
    with tle.scope(role="consumer"):
        for step in range(steps):
            dsa.add(total, ring.reader().wait(step).slot.row, total)
            ring.reader().release(step)
    dsa.copy(total, late)  # this one has to wait
    with tle.scope(role="producer"):
        dsa.copy(late, out + lanes)


@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_a_buffer_is_filled_between_scopes_as_early_as_it_can_be(device):
    x, out = random((5, 16), device=device), Output(16, device=device)
    filled_between_scopes[(1,)](x, out.tensor, 5)
    out.check(2 * x[0] + x.sum(0), atol=1e-5)


@triton.jit
def credit_between_scopes(a, b, scratch, out, steps):
    r = tl.arange(0, 32)
    tile = r[:, None] * 32 + r[None, :]
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            product = tl.dot(tl.load(a + step * 1024 + tile), tl.load(b + tile))
            dsa.sync_block_wait("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
            tl.store(scratch + tile, product)
            dsa.sync_block_set("cube", "vector", 0)
        dsa.sync_block_wait("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
    dsa.sync_block_set("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
    with tle.scope(core_mode="vector"):
        for step in range(steps):
            dsa.sync_block_wait("cube", "vector", 0)
            rows = tl.load(scratch + tile)
            dsa.sync_block_set("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
            tl.store(out + step * 1024 + tile, tl.maximum(rows, 0.0))


@triton.jit
def cube_then_vector(a, b, scratch, out, steps):
    r = tl.arange(0, 32)
    tile = r[:, None] * 32 + r[None, :]
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            product = tl.dot(tl.load(a + step * 1024 + tile), tl.load(b + tile))
            dsa.sync_block_wait("vector", "cube", 2 + step % 2, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
            tl.store(scratch + step % 2 * 1024 + tile, product)
            dsa.sync_block_set("cube", "vector", step % 2)
        for credit in tl.static_range(2):
            dsa.sync_block_wait("vector", "cube", 2 + credit, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
    with tle.scope(core_mode="vector"):
        ROWS: tl.constexpr = 32 // dsa.sub_vec_num()
        half = (dsa.sub_vec_id() * ROWS + tl.arange(0, ROWS))[:, None] * 32 + r[None, :]
        for credit in tl.static_range(2):
            dsa.sync_block_set("vector", "cube", 2 + credit, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
        for step in range(steps):
            dsa.sync_block_wait("cube", "vector", step % 2)
            rows = tl.load(scratch + step % 2 * 1024 + half)
            dsa.sync_block_set("vector", "cube", 2 + step % 2, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
            tl.store(out + step * 1024 + half, tl.maximum(rows, 0.0))


@triton.jit
def through_a_workspace(a, b, scratch, out, steps):
    r = tl.arange(0, 32)
    tile = r[:, None] * 32 + r[None, :]
    ring = tle.pipe(capacity=2, product=dsa.workspace(scratch, capacity=2, shape=[32, 32], dtype=tl.float32))
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            product = tl.dot(tl.load(a + step * 1024 + tile), tl.load(b + tile))
            tl.store(ring.writer().acquire(step).product, product)
            ring.writer().commit(step)
    with tle.scope(core_mode="vector"):
        first = dsa.sub_vec_id() * 16
        for step in range(steps):
            rows = tl.load(dsa.extract_slice(ring.reader().wait(step).slot.product, [first, 0], [16, 32]))
            ring.reader().release(step)
            tl.store(out + step * 1024 + (first + tl.arange(0, 16))[:, None] * 32 + r[None, :], tl.maximum(rows, 0.0))


@triton.jit
def without_scopes(a, b, scratch, out, steps):
    r = tl.arange(0, 32)
    tile = r[:, None] * 32 + r[None, :]
    half = (dsa.sub_vec_id() * 16 + tl.arange(0, 16))[:, None] * 32 + r[None, :]
    rows = dsa.alloc([16, 32], tl.float32, dsa.UB)
    dsa.sync_block_set("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
    for step in range(steps):
        product = tl.dot(tl.load(a + step * 1024 + tile), tl.load(b + tile))
        dsa.sync_block_wait("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
        tl.store(scratch + tile, product)
        dsa.sync_block_set("cube", "vector", 0)
        dsa.sync_block_wait("cube", "vector", 0)
        dsa.copy(scratch + half, rows)
        dsa.sync_block_set("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)
        tl.store(out + step * 1024 + half, tl.maximum(dsa.to_tensor(rows), 0.0))
    dsa.sync_block_wait("vector", "cube", 1, dsa.PIPE.PIPE_MTE2, dsa.PIPE.PIPE_FIX)


@triton.jit
def by_value(a, b, scratch, out, steps):
    r = tl.arange(0, 32)
    tile = r[:, None] * 32 + r[None, :]
    for step in range(steps):
        with tle.scope(core_mode="cube"):
            product = tl.dot(tl.load(a + step * 1024 + tile), tl.load(b + tile))
        with tle.scope(core_mode="vector"):
            tl.store(out + step * 1024 + tile, tl.maximum(product, 0.0))


@pytest.mark.parametrize(
    "kernel",
    [
        *(
            pytest.param(kernel, marks=pytest.mark.falls_back("cuda:90", match="only pipes are mapped"))
            for kernel in (cube_then_vector, credit_between_scopes)
        ),
        through_a_workspace,
        without_scopes,
        by_value,
    ],
    ids=lambda k: k.__name__,
)
def test_cube_and_vector_cores(device, kernel):
    a, b = random((5, 32, 32), torch.float16, device), random((32, 32), torch.float16, device)
    scratch, out = torch.empty(2, 32, 32, device=device), Output((5, 32, 32), device=device)
    kernel[(1,)](a, b, scratch, out.tensor, 5)
    out.check((a.float().cpu() @ b.float().cpu()).relu(), atol=1e-4)


@pytest.mark.refused("cpu", "cuda", "hip", match="needs all programs to run at once")
def test_a_barrier_over_all_programs_of_a_vector_kernel(device):
    @triton.jit
    def rotate(x, out):
        offsets, program = tl.arange(0, 8), tl.program_id(0)
        tl.store(x + program * 8 + offsets, program + offsets * 0)
        dsa.sync_block_all("all_vector", 1)
        tl.store(out + program * 8 + offsets, tl.load(x + (program + 1) % tl.num_programs(0) * 8 + offsets))

    out = Output((5, 8), torch.int32, device)
    rotate[(5,)](torch.zeros(5, 8, dtype=torch.int32, device=device), out.tensor)
    out.check(torch.arange(5).roll(-1)[:, None].expand(5, 8))
