"""What the shared-memory path computes: in the checker, with every wait and barrier, and on a GPU if there is one."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tensor_cores as kernels
import tle
from gpu import box_kernels
from gpu.interpreted import interpret_on_cpu
from helpers import Output, random
from operators import assert_near
from tensor_cores import small
from tle import dsa
from tle.ops import _reference, _score
from tle.runtime.launch import observe_launches


@pytest.fixture
def hopper(monkeypatch):
    """The device on which a launch runs Hopper's schedule."""
    if torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0):
        return "cuda"
    interpret_on_cpu(monkeypatch, "cuda:90")
    return "cpu"


def fresh(kernel):
    """A kernel that no other test has compiled for the CPU."""
    return triton.jit(kernel.fn, do_not_specialize=kernel.do_not_specialize)


@pytest.mark.parametrize(("dtype", "type"), [(torch.float8_e4m3fn, None), (torch.float32, tl.float32)])
def test_packed_rows_are_gathered_and_filled_with_zeros(hopper, dtype, type):
    values, indices = small((9, 176 // dtype.itemsize), dtype, "cpu"), torch.randint(-2, 9, (64,), dtype=torch.int32)
    cache, out = values.view(torch.uint8) if type else values, Output((64, 32), device=hopper)
    fresh(kernels.packed_rows)[(1,)](cache.to(hopper), indices.to(hopper), out.tensor, 0, type)
    out.check(values.float()[indices.long(), 48 // dtype.itemsize :][:, :32] * (indices >= 0)[:, None])


def test_relaxed_atomics_in_a_pipelined_loop(hopper):
    a, b = small((64, 64), torch.float16, hopper), small((6, 64, 64), torch.float16, hopper)
    c = torch.zeros(2, 64, 64, device=hopper)
    fresh(kernels.scattered)[(1,)](a, b, c, 6, "relaxed")
    assert torch.equal(c, a.float() @ b.float().view(3, 2, 64, 64).sum(0))


def test_buffers_that_share_memory_keep_their_contents(hopper):
    a, b = small((5, 64, 64), torch.float16, hopper), small((5, 64, 64), torch.float16, hopper)
    c = Output((4, 64, 64), device=hopper)
    fresh(kernels.two_sweeps)[(1,)](a, b, c.tensor, 5, 4)
    c.check((a.float() @ b.float()).sum(0).expand(4, 64, 64))


WINDOWS = {
    "whole": lambda rows, columns, low, high, width: True,
    "upper": lambda rows, columns, low, high, width: (rows < high) & (columns < width),
    "lower": lambda rows, columns, low, high, width: rows > low,
    "falling": lambda rows, columns, low, high, width: rows < high,
    "uniform": lambda rows, columns, low, high, width: low < 0,
    "band": lambda rows, columns, low, high, width: (rows > low) & (rows < high),
    "block": lambda rows, columns, low, high, width: (rows >= 0) & (rows < high) & (columns >= 0) & (columns < width),
    "extents": lambda rows, columns, low, high, width: rows < high,
}


@pytest.mark.parametrize(
    ("form", "dtype", "shape"),
    [
        ("whole", torch.float16, (320, 16)),
        ("whole", torch.int64, (5, 6)),
        ("upper", torch.float16, (16, 192)),
        ("upper", torch.int8, (24, 64)),
        ("upper", torch.float32, (1, 640)),
        *((form, torch.float32, (16, 32)) for form in list(WINDOWS)[2:]),
    ],
    ids=str,
)
def test_a_box_has_zeros_where_its_mask_is_off(hopper, form, dtype, shape):
    whole, kernel = torch.randint(1, 100, (400, 800)).to(dtype), fresh(box_kernels.window)
    x = whole.to(hopper)
    cases = [(0, 0, -1, 999, 704), (3, 16, 7, 13, 48), (-5, -16, -3, 6, 0), (9, 32, 99, -4, 64), (-2, 0, 0, 9, 21)]
    for top, left, low, high, width in cases:
        out = Output(shape, dtype, hopper)
        compiled = kernel[(1,)](x, out.tensor, 20 * 800 + 32, 800, top, left, low, high, width, *shape, form)
        rows, columns = top + torch.arange(shape[0])[:, None], left + torch.arange(shape[1])
        out.check(whole[rows + 20, columns + 32] * WINDOWS[form](rows, columns, low, high, width))
        is_dense = form != "band" and (form != "upper" or width % 16 == 0)
        assert ("filled by TMA" in compiled.buffers[0].reason) == is_dense


@pytest.mark.parametrize(("m", "n", "k"), [(64, 64, 32), (150, 80, 176)])
def test_a_matmul_with_tails_on_all_sides(hopper, m, n, k):
    a, b = small((m, k), torch.float16, hopper), small((n, k), torch.float16, hopper)
    c = Output((m, n), torch.float16, hopper)
    compiled = fresh(box_kernels.masked_matmul)[(2,)](a, b, c.tensor, m, n, k, n, 64, 64, 32)
    c.check(a.float() @ b.float().T)
    assert all("TMA" in buffer.reason for buffer in compiled.buffers)


@pytest.mark.parametrize("overwrites", [False, True])
def test_a_load_into_a_buffer_is_a_copy_unless_its_memory_changes_first(hopper, overwrites):
    (a, b), out = small((2, 64, 64), torch.float16, hopper), Output((50, 64), device=hopper)
    compiled = fresh(box_kernels.loaded_operands)[(1,)](a.clone(), b, out.tensor, 50, overwrites)
    out.check(a[:50].float() @ b.float())
    assert ["filled by" in buffer.reason for buffer in compiled.buffers[:2]] == [not overwrites, True]


@pytest.mark.parametrize("form", ["pointers", "descriptor", "left to Triton"])
@pytest.mark.parametrize("width", [48, 13])
def test_a_store_that_ends_inside_16_bytes_leaves_the_rest_of_them_alone(hopper, monkeypatch, form, width):
    """TMA would write them, so a launch with such a descriptor gets another kernel."""
    if form != "pointers" and width == 13:
        monkeypatch.delenv("TLE_STRICT")
    x, out = torch.randn(64, 64, device=hopper), torch.zeros(64, 64, device=hopper)
    fresh(box_kernels.ragged_store)[(1,)](x, out, width, form)
    assert torch.equal(out, x * (torch.arange(64, device=hopper) < width))


@pytest.mark.parametrize("form", ["descriptor", "left to Triton"])
def test_a_launch_checks_the_rows_of_a_descriptor_that_is_written(form):
    compiled = tle.compile(box_kernels.ragged_store, torch.float32, torch.float32, 13, form, target="cuda:90")
    (allowed,) = (each.allowed for each in compiled._artifact.metadata["requirements"] if "written" in each.subject)
    assert 12 in allowed and 13 not in allowed


@pytest.mark.parametrize(("count", "taken"), [(16, 1), (2000, 8), (2000, 5)])
def test_tma_fills_a_pipe_and_stores_from_it_and_slots_may_be_left_over(hopper, count, taken):
    x, out = torch.randn(count), Output((taken * 256,), device=hopper)
    compiled = fresh(box_kernels.relay)[(1,)](x.to(hopper), out.tensor, count, taken, 256)
    out.check(torch.cat([x, torch.zeros(256)])[: taken * 256])
    assert compiled.buffers[0].reason == "a pipe's field, filled by TMA, stored by TMA"


def test_rows_may_lie_in_reverse_or_all_in_one_place(hopper, monkeypatch):
    """TMA takes no negative stride, so such a launch gets another kernel."""
    monkeypatch.delenv("TLE_STRICT")
    whole, kernel = torch.randn(16, 32), fresh(box_kernels.window)
    for stride, expected in [(0, whole[-1].expand(16, 32)), (-32, whole.flip(0))]:
        out = Output((16, 32), device=hopper)
        kernel[(1,)](whole.to(hopper), out.tensor, 15 * 32, stride, 0, 0, 0, 0, 0, 16, 32, "whole")
        out.check(expected)


@pytest.mark.parametrize("from_host", [False, True])
@pytest.mark.parametrize(("buffers", "shift"), [(False, 0), (True, 0), (True, -3)])
def test_descriptors_of_any_size(hopper, from_host, buffers, shift):
    m, n, k = 150, 72, 200
    a, b, c = (
        small((m, k), torch.float16, hopper),
        small((1, n, k), torch.float16, hopper),
        Output((m, n), torch.float16, hopper),
    )
    tensors = a, b, c.tensor
    if from_host:
        tensors = map(TensorDescriptor.from_tensor, tensors, ([128, 64], [1, 64, 64], [128, 64]))
    compiled = fresh(box_kernels.described_matmul)[(2, 2)](*tensors, m, n, k, shift, buffers)
    c.check(torch.nn.functional.pad(a.float() @ b[0].float().T, (0, 0, shift, -shift)))
    assert ["TMA" in buffer.reason for buffer in compiled.buffers] == [True] * 3 * buffers


def test_a_loop_that_triton_specialises(hopper):
    a, b = small((256, 256), torch.float16, hopper), small((256, 256), torch.float16, hopper)
    c = Output((256, 256), torch.float16, hopper)
    fresh(box_kernels.specialised_matmul)[(3,)](a, b, c.tensor, 256)
    c.check(a.float() @ b.float().T)


@pytest.mark.parametrize("rows", [16, 48])
def test_attention_with_few_rows(hopper, rows):
    q, kv, out = (
        small((rows, 128), torch.float16, hopper),
        small((150, 128), torch.float16, hopper),
        Output((rows, 128), device=hopper),
    )
    fresh(box_kernels.narrow_attention)[(1,)](q, kv, out.tensor, 150, rows)
    scores = q.float() @ kv.float().T / 32
    out.check((scores - scores.amax(1, True)).exp2() @ kv.float(), atol=2e-2, rtol=2e-2)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"A_IN_L1": False}, {"dtype": torch.float8_e4m3fn, "B_TRANSPOSED": True, "A_IN_L1": False}],
    ids=str,
)
def test_a_matmul_with_few_rows(hopper, monkeypatch, keywords):
    monkeypatch.setattr(kernels, "matmul", fresh(kernels.matmul))
    kernels.check_matmul(hopper, 16, 128, 64, counts=(3,), **keywords)


@pytest.mark.parametrize("same_place", [0, 1])
def test_a_tile_is_stored_in_parts_and_later_tiles_win(hopper, same_place):
    m, n, k = 200, 144, 128
    a, b = small((m, k), torch.float16, hopper), small((n, k), torch.float16, hopper)
    c, expected = Output((128 if same_place else m, n), torch.float16, hopper), a.float() @ b.float().T
    compiled = fresh(box_kernels.wide_tiles)[(1,)](a, b, c.tensor, m, n, k, same_place)
    c.check(torch.cat([expected[128:], expected[m - 128 : 128]]) if same_place else expected)
    assert (compiled.buffers[-1].reason, compiled.buffers[-1].bytes) == ("stored by TMA", 128 * 256)


def test_a_producer_converts_what_it_loads_through_a_descriptor(hopper):
    a, b = small((100, 264), torch.float16, hopper), small((264, 208), torch.int8, hopper)
    c = Output((100, 208), torch.float16, hopper)
    described = map(TensorDescriptor.from_tensor, (a, b, c.tensor), ([128, 64], [64, 256], [128, 256]))
    compiled = fresh(box_kernels.dequantised_matmul)[(1,)](*described, 264)
    c.check(a.float() @ b.float())
    assert sum("filled by TMA" in buffer.reason for buffer in compiled.buffers) == 2


@triton.jit
def sums_of_runs(a, b, out, count, ROWS: tl.constexpr, RUN: tl.constexpr):
    rows, depth = tl.arange(0, ROWS), tl.arange(0, 64)
    left, right = dsa.alloc([ROWS, 64], tl.float16, dsa.L1), dsa.alloc([64, 64], tl.float16, dsa.L1)
    dsa.copy(a + rows[:, None] * 64 + depth[None, :], left)
    dsa.copy(b + depth[:, None] * 64 + depth[None, :], right)
    product = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right))
    if RUN == 64:
        tl.store(out + rows, tl.sum(product, 1) * 2, rows < count)
    else:
        sums = tl.trans(tl.sum(product.reshape(ROWS, 64 // RUN, RUN), 2))
        tl.store(out + tl.arange(0, 64 // RUN)[:, None] * count + rows[None, :], sums * 2, rows[None, :] < count)


@pytest.mark.parametrize(("rows", "run", "warps", "shuffles"), [(64, 64, 4, 2), (128, 16, 4, 12), (128, 4, 8, 8)])
def test_sums_along_a_products_rows_are_stored_from_its_layout(hopper, rows, run, warps, shuffles):
    a, b = small((rows, 64), torch.float16, hopper), small((64, 64), torch.float16, hopper)
    out = Output((64 // run, rows - 3), device=hopper)
    fresh(sums_of_runs)[(1,)](a, b, out.tensor, rows - 3, rows, run, num_warps=warps)
    out.check(2 * (a.float() @ b.float())[:-3].unflatten(1, (-1, run)).sum(2).T)
    compiled = tle.compile(sums_of_runs, a, b, out.tensor, rows - 3, rows, run, num_warps=warps, target="cuda:90")
    assert "st.shared" not in compiled.asm["ptx"]
    assert compiled.asm["ptx"].count("shfl.sync.bfly") == shuffles


@pytest.mark.parametrize(("dtype", "tokens", "heads"), [(torch.float8_e4m3fn, 11, 64), (torch.bfloat16, 16, 24)])
def test_the_indexers_scores_with_roles(hopper, monkeypatch, dtype, tokens, heads):
    for name in "specialised_scores", "fill_outside":
        monkeypatch.setattr(_score, name, fresh(getattr(_score, name)))
    q, k, launched = random((tokens, heads, 64), dtype, hopper), random((1101, 64), dtype, hopper), []
    k[700, 3] = q[2, 1, 5] = torch.nan
    starts, ends = 300 + torch.randint(400, (2, tokens), dtype=torch.int32, device=hopper).cumsum(0).int()
    starts[8:10], ends[8:10] = torch.tensor([-5, 2**31 - 1]), torch.tensor([9999, -(2**31)])
    scales = torch.rand(1101, device=hopper) if dtype.itemsize == 1 else None
    arguments = q, k, scales, random((tokens, heads), device=hopper), starts, ends
    with observe_launches(lambda launch: not launched.append(launch.kernel)):
        assert_near(tle.ops.mqa_logits(*arguments), _reference.mqa_logits(*arguments), 1e-3)
    assert launched[0] is _score.specialised_scores
