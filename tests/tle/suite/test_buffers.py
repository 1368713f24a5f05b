import pytest
import torch
import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from helpers import Output, random
from tle.dsa.ascend import UB, alloc, to_buffer, to_tensor


@triton.jit
def read_write_read(x, out):
    lanes = tl.arange(0, 24)
    buffer = alloc([24], tl.float32, UB)
    dsa.copy(x + lanes, buffer)
    before = to_tensor(buffer)
    dsa.copy(x + 24 + lanes, buffer)
    between = to_tensor(buffer)
    dsa.add(buffer, buffer, buffer)
    tl.store(out + 48 + lanes, to_tensor(buffer))
    tl.store(out + 24 + lanes, between)
    tl.store(out + lanes, before)


def test_each_to_tensor_is_the_value_at_that_moment(device):
    x, out = random((2, 24), device=device), Output((3, 24), device=device)
    read_write_read[(1,)](x, out.tensor)
    out.check(torch.stack([x[0], x[1], 2 * x[1]]))


@triton.jit
def previous_row(x, out, rows):
    lanes = tl.arange(0, 16)
    buffer = to_buffer(tl.zeros([16], tl.float32))
    previous = to_tensor(buffer)
    for row in range(rows):
        dsa.copy(x + row * 16 + lanes, buffer)
        current = to_tensor(buffer)
        tl.store(out + row * 16 + lanes, current - previous)
        previous = current


def test_a_tensor_outlives_the_next_iterations_copy(device):
    x, out = random((4, 16), device=device), Output((4, 16), device=device)
    previous_row[(1,)](x, out.tensor, 4)
    out.check(torch.diff(x, dim=0, prepend=torch.zeros_like(x[:1])))


@triton.jit
def independent(x, out):
    lanes = tl.arange(0, 16)
    tensor = tl.load(x + lanes)
    buffer = to_buffer(tensor)
    changed = dsa.insert_slice(to_tensor(buffer, writable=True), tl.zeros([8], tl.float32), [8], [8], [1])
    dsa.copy(buffer, out + lanes)
    dsa.mul(buffer, buffer, buffer)
    tl.store(out + 16 + lanes, changed)
    tl.store(out + 32 + lanes, tensor)


def test_tensors_and_buffers_never_change_each_other(device):
    x, out = random(16, device=device), Output((3, 16), device=device)
    independent[(1,)](x, out.tensor)
    out.check(torch.stack([x, x * (torch.arange(16, device=device) < 8), x]))


@triton.jit
def reshaped(x, out):
    buffer = to_buffer(tl.load(x + tl.arange(0, 48)), space=UB)
    tl.store(out + tl.arange(0, 6), tl.sum(to_tensor(buffer, target_shape=[6, 8]), 1))


def test_target_shape(device):
    x, out = random(48, torch.int32, device), Output(6, torch.int32, device)
    reshaped[(1,)](x, out.tensor)
    out.check(x.view(6, 8).sum(1))


@triton.jit
def rows_in_reverse(x, out, rows):
    columns = tl.arange(0, 24)[None, :]
    buffer = to_buffer(tl.zeros([5, 24], tl.float32))
    for row in range(rows):
        to_buffer(
            tl.load(x + row * 24 + columns), bind_buffer=dsa.subview(buffer, [rows - 1 - row, 0], [1, 24], [1, 1])
        )
    dsa.copy(buffer, out + tl.arange(0, 5)[:, None] * 24 + columns)


def test_bind_buffer_writes_through_a_run_time_view(device):
    x, out = random((4, 24), device=device), Output((5, 24), device=device)
    rows_in_reverse[(1,)](x, out.tensor, 4)
    out.check(torch.cat([x.flip(0).cpu(), torch.zeros(1, 24)]))


@triton.jit
def nested_views(x, out, picked, row, column):
    tile = tl.arange(0, 12)[:, None] * 48 + tl.arange(0, 48)[None, :]
    buffer = to_buffer(tl.load(x + tile))
    outer = dsa.subview(buffer, [row, 8], [5, 20], [2, 2])
    inner = dsa.subview(outer, [1, column], [2, 8], [3, 1])
    tl.static_assert(inner.shape[1] == 8 and inner.strides[0] == 288 and inner.dtype == tl.float32)
    dsa.copy(inner, picked + tl.arange(0, 2)[:, None] * 8 + tl.arange(0, 8)[None, :])
    to_buffer(-to_tensor(inner), bind_buffer=inner)
    dsa.copy(buffer, out + tile)


def test_views_nest_with_strides_and_run_time_offsets(device):
    x, out, picked = random((12, 48), device=device), Output((12, 48), device=device), Output((2, 8), device=device)
    nested_views[(1,)](x, out.tensor, picked.tensor, 3, 5)
    view = x[3::2, 8::2][1::3, 5:13]
    picked.check(view)
    view.neg_()
    out.check(x)


@triton.jit
def arithmetic(x, y, out, OPERATION: tl.constexpr):
    lanes = tl.arange(0, 40)
    a, b = to_buffer(tl.load(x + lanes)), to_buffer(tl.load(y + lanes))
    c = alloc([40], a.dtype, a.space)
    if OPERATION == "add":
        dsa.add(a, b, c)
    elif OPERATION == "sub":
        dsa.sub(a, b, c)
    elif OPERATION == "mul":
        dsa.mul(a, b, c)
    elif OPERATION == "div":
        dsa.div(a, b, c)
    elif OPERATION == "max":
        dsa.max(a, b, c)
    else:
        dsa.min(input=a, other=b, result=c)
    dsa.copy(c, out + lanes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.uint8], ids=str)
@pytest.mark.parametrize("operation", ["add", "sub", "mul", "div", "max", "min"])
def test_arithmetic(device, operation, dtype):
    x, y = (random(40, dtype) * (5 if dtype == torch.uint8 else 1) for _ in range(2))
    y[y == 0] = 3
    out = Output(40, dtype, device)
    arithmetic[(1,)](x.to(device), y.to(device), out.tensor, operation)
    if operation == "div":
        expected = torch.div(x, y, rounding_mode=None if dtype.is_floating_point else "trunc")
    else:
        expected = getattr(torch, operation)(x, y)
    out.check(expected, rtol=torch.finfo(dtype).eps * 2 if dtype.is_floating_point else 0)


@triton.jit
def shifted_sum(x, out):
    lanes = tl.arange(0, 40)
    buffer = to_buffer(tl.load(x + lanes))
    low, high = dsa.subview(buffer, [0], [32], [1]), dsa.subview(buffer, [8], [32], [1])
    dsa.add(low, high, high)
    dsa.copy(buffer, out + lanes)


def test_arithmetic_reads_overlapping_views_first(device):
    x, out = random(40, device=device), Output(40, device=device)
    shifted_sum[(1,)](x, out.tensor)
    out.check(torch.cat([x[:8], x[:32] + x[8:]]))


@triton.jit
def matmul(a, b, out, depth, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    m, n, k = tl.arange(0, 48), tl.arange(0, 16), tl.arange(0, 32)
    left, right = alloc([48, 32], tl.float16, A), alloc([16, 32], tl.float16, B)
    total = to_buffer(tl.zeros([48, 16], tl.float32), C)
    for start in range(0, depth, 32):
        dsa.copy(a + m[:, None] * depth + start + k[None, :], left)
        dsa.copy(b + n[:, None] * depth + start + k[None, :], right)
        to_buffer(tl.dot(to_tensor(left), tl.trans(to_tensor(right)), to_tensor(total)), bind_buffer=total)
    dsa.copy(total, out + m[:, None] * 16 + n[None, :])


TOO_FEW_ROWS = pytest.mark.falls_back("cuda:90", match="wgmma needs a result of 64m")


@pytest.mark.parametrize(
    "spaces",
    [
        pytest.param((dsa.L1, dsa.L1, dsa.L0C), marks=TOO_FEW_ROWS),
        pytest.param((dsa.L0A, dsa.L0B, dsa.L0C), marks=TOO_FEW_ROWS),
        (UB, UB, UB),
    ],
    ids=str,
)
def test_dot_from_every_space(device, spaces):
    a, b = random((48, 96), torch.float16, device), random((16, 96), torch.float16, device)
    out = Output((48, 16), device=device)
    matmul[(1,)](a, b, out.tensor, 96, *spaces)
    out.check(a.float().cpu() @ b.float().cpu().T, atol=1e-4)
