import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import SENTINEL, Output, random
from tle.dsa.ascend import libdevice


@triton.jit
def tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def sort_and_flip(x, out, DIM: tl.constexpr):
    values = tl.load(x + tile(3, 12))
    tl.store(out + tile(3, 12), dsa.sort(values, DIM, descending=DIM == 0))
    tl.store(out + 36 + tile(3, 12), dsa.flip(values, DIM))


@pytest.mark.parametrize(
    ("dim", "dtype"),
    [(-1, torch.float32), (0, torch.int32)],
    ids=str,
)
def test_sort_and_flip_any_size(device, dim, dtype):
    x, out = random((3, 12), dtype, device), Output((2, 3, 12), dtype, device)
    sort_and_flip[(1,)](x, out.tensor, dim)
    out.check(torch.stack([x.sort(dim, descending=dim == 0).values, x.flip(dim)]))


@triton.jit
def saturate(x, out):
    lanes = tl.arange(0, 6)
    tl.store(out + lanes, dsa.cast(tl.load(x + lanes), out.dtype.element_ty, overflow_mode="saturate"))


@pytest.mark.parametrize(
    ("values", "source", "dtype", "expected"),
    [
        ([-300, -128, -1, 5, 127, 2**31 - 1], torch.int32, torch.int8, [-128, -128, -1, 5, 127, 127]),
        ([-128, -1, 0, 1, 100, 127], torch.int8, torch.uint8, [0, 0, 0, 1, 100, 127]),
        (
            [-1e30, -2.5, 3e9, 2.0**31, float("nan"), 7.9],
            torch.float32,
            torch.int32,
            [-(2**31), -2, 2**31 - 1, 2**31 - 1, 0, 7],
        ),
    ],
)
def test_saturating_casts(device, values, source, dtype, expected):
    out = Output(6, dtype, device)
    saturate[(1,)](torch.tensor(values, dtype=source, device=device), out.tensor)
    out.check(expected)


@triton.jit
def gather_and_scatter(x, indices, gathered, scattered):
    index = tl.load(indices + tile(4, 8))
    values = dsa.gather_out_to_ub(x, index, 10, 1, (10, 1), (5, 8), (2, 0), other=-1.0)
    tl.store(gathered + tile(4, 8), values)
    dsa.scatter_ub_to_out(scattered, values, index, 10, 1, (10, 1), (5, 8), (2, 0))


def test_gather_and_scatter_stop_at_their_boundaries(device):
    x, index = random((5, 10)), torch.rand(4, 12).argsort()[:, :8] - 1
    gathered, scattered = Output((4, 8), device=device), Output((5, 10), device=device)
    gather_and_scatter[(1,)](x.to(device), index.contiguous().to(device), gathered.tensor, scattered.tensor)
    rows = torch.arange(2, 6)[:, None].expand(4, 8)
    valid = (index >= 0) & (index < 10) & (rows < 5)
    gathered.check(torch.where(valid, x[rows.clamp(max=4), index.clamp(0, 9)], -1.0))
    scattered.check(torch.full_like(x, SENTINEL).index_put((rows[valid], index[valid]), x[rows[valid], index[valid]]))


@triton.jit
def select_and_put(x, indices, out, width):
    index = tl.load(indices + tl.arange(0, 3))
    rows = dsa.index_select_simd(x, 0, index, [9, width], [-1, 8], [-1, 16])
    dsa.index_put(out, 8 - index, rows, 0, 8, (3, width), (0, 8), (width, 1))


def test_index_select_and_put(device):
    x, out = random((9, 20), device=device), Output((8, 20), device=device)
    select_and_put[(1,)](x, torch.tensor([7, 0, 2], dtype=torch.int32, device=device), out.tensor, 20)
    expected = torch.full((8, 20), float(SENTINEL))
    expected[[1, 6], 8:] = x[[7, 2], 8:].cpu()
    out.check(expected)


@triton.jit
def product_halves(a, b, out):
    half = dsa.alloc([16, 32], tl.float16, dsa.UB)
    product = tl.dot(tl.load(a + tile(32, 32)), tl.load(b + tile(32, 32)))
    dsa.fixpipe(product, half, dsa.FixpipeDMAMode.NZ2DN, dsa.FixpipeDualDstMode.COLUMN_SPLIT)
    dsa.copy(half, out + dsa.sub_vec_id() * 512 + tile(16, 32))


def test_fixpipe_splits_and_transposes(device):
    a, b = random((2, 32, 32), torch.float16, device)
    out = Output((32, 32), torch.float16, device)
    product_halves[(1,)](a, b, out.tensor)
    out.check((a.float() @ b.float()).T, rtol=2e-3, atol=2e-3)


@triton.jit
def multiply(writer, step, a, SIZE: tl.constexpr):
    left = tl.load(a + step * SIZE * SIZE + tile(SIZE, SIZE))
    tl.store(writer.acquire(step).product, tl.dot(left, left))
    writer.commit(step)


@triton.jit
def add_one(reader, step, out):
    tl.store(out + step * 1024 + tile(32, 32), tl.load(reader.wait(step).slot.product) + 1)
    reader.release(step)


@triton.jit
def staged(a, scratch, out, steps):
    ready = dsa.SyncSpec(
        sender="cube", receiver="vector", sender_pipe=dsa.PIPE.PIPE_FIX, receiver_pipe=dsa.PIPE.PIPE_MTE2
    )
    scheduler = dsa.pipe_scheduler(ready_sync=ready, free_sync=dsa.SyncSpec("vector", "cube"), event_base=0)
    ring = tle.pipe(capacity=2, scope="cta", product=dsa.workspace(scratch, 2, [32, 32], tl.float32))
    for step in range(steps):
        dsa.run_pipe(
            [(multiply, (ring.writer(), step, a, 32)), (add_one, (ring.reader(), step, out))], scheduler=scheduler
        )


def test_run_pipe(device):
    a, out = random((5, 32, 32), torch.float16, device), Output((5, 32, 32), device=device)
    staged[(1,)](a, torch.empty(2, 32, 32, device=device), out.tensor, 5)
    out.check(a.float().cpu() @ a.float().cpu() + 1, atol=1e-4)


@triton.jit
def scale_and_sum(values, factor):
    return values * factor, tl.sum(values)


@dsa.register_custom_op
class suite_scale:
    core, pipe, mode = dsa.CORE.VECTOR, dsa.PIPE.PIPE_V, dsa.MODE.SIMD
    portable = scale_and_sum


@triton.jit
def scaled(x, out):
    values = tl.load(x + tl.arange(0, 24))
    product, total = dsa.custom("suite_scale", values, factor=3.0, out=[values, tl.zeros([], tl.float32)])
    tl.store(out + tl.arange(0, 24), product - total)


def test_a_custom_op_runs_its_portable_body(device):
    x, out = random(24, torch.int32, device).float(), Output(24, device=device)
    scaled[(1,)](x, out.tensor)
    out.check(x * 3 - x.sum())


@triton.jit
def functions(x, out):
    lanes = tl.arange(0, 24)
    values = tl.load(x + lanes)
    results = (
        libdevice.tanh(values),
        libdevice.relu(values),
        libdevice.pow(libdevice.abs(values), 1.5),
        libdevice.reciprocal(values),
        libdevice.atan2(values, 2),
        libdevice.ldexp(values, 3),
        libdevice.exp(values),
        tl.where(libdevice.isnan(libdevice.log(values)) & libdevice.finitef(values), values, 0.0),
    )
    for index in tl.static_range(8):
        tl.static_assert(results[index].dtype == values.dtype)
        tl.store(out + index * 24 + lanes, results[index])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_libdevice_keeps_the_dtype(device, dtype):
    x, out = random(24, dtype), Output((8, 24), dtype, device)
    functions[(1,)](x.to(device), out.tensor)
    x = x.float()
    expected = [x.tanh(), x.relu(), x.abs() ** 1.5, 1 / x, x.atan2(torch.tensor(2.0)), x * 8, x.exp(), x.clamp(max=0)]
    out.check(torch.stack(expected), rtol=1e-2 if dtype == torch.bfloat16 else 1e-5, atol=1e-6)
