"""Finding the axes that a group of ops shares, and computing the group in parts."""

import pytest
import torch
import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from ir_text import assert_rewrites
from tle.runtime.dispatcher import Dispatcher
from tle_codegen import ir, passes
from tle_codegen.analysis.shared_axes import AxisAnalysis
from tle_codegen.check import run_function
from tle_codegen.errors import InternalError
from tle_codegen.schedule.split import PartRewriter

N = tl.constexpr(16)


def split(function, axis, count, in_loop):
    """The function with its whole body computed part after part."""
    outer = ir.Rewriter()
    outer.block = ir.Block(arg.type for arg in function.args)
    outer.bind(function.args, outer.block.args)
    if in_loop:
        bounds = [outer.constant(number) for number in (0, count, 1)]
        outer.for_(*bounds, [], lambda index: PartRewriter(outer, axis, count, index).emit())
    for index in range(0 if in_loop else count):
        PartRewriter(outer, axis, count, index).emit()
    outer.op("tt.return")
    return ir.verify(passes.simplify(ir.verify(ir.Function(function.name, outer.block))))


def axes_of(function):
    return AxisAnalysis(function.body.ops[:-1]).axes


@triton.jit
def attention(x, out, n):
    lines = tl.arange(0, N)
    tile = lines[:, None] * N + lines[None, :]
    q, top, total = tl.load(x + tile), tl.full([N], -1e9, tl.float32), tl.zeros([N, N], tl.float32)
    for start in range(0, n, 4):
        k = tl.load(x + start + tile)
        scores = tl.where(lines[:, None] >= lines[None, :], tl.dot(q, k.T, input_precision="ieee"), -9.0)
        new_top = tl.maximum(top, tl.max(scores, 1))
        total = tl.dot(tl.exp(scores - new_top[:, None]), k, total * tl.exp(top - new_top)[:, None], "ieee")
        top = new_top
    tl.store(out + tile, total)
    tl.store(out + N * N + lines, top, lines < n)


@triton.jit
def buffered(x, out, n):
    lines = tl.arange(0, N)
    tile = lines[:, None] * N + lines[None, :]
    ring = dsa.to_buffer(tl.zeros([N, 2 * N], tl.float32))
    slot = dsa.subview(ring, [0, n % 2 * N], [N, N], [1, 1])
    dsa.copy(x + tile, slot, [n, n + 2])
    dsa.add(slot, slot, slot)
    dsa.copy(slot, out + tile, [N, N])
    tl.atomic_add(out + N * N, 1.0)


@triton.jit
def reshaped(x, out, n):
    flat = tl.load(x + tl.arange(0, N * N))
    while n > 5:
        flat, n = flat * 2, n - 1
    even, odd = tl.split(tl.reshape(flat, [N, N // 2, 2]))
    if n > 2:
        odd = tl.cumsum(odd, 1)
    tl.store(out + tl.arange(0, N * N), tl.reshape(tl.join(odd, even), [N * N]))


@triton.jit
def differences(x, out, n):
    lines = tl.arange(0, N)
    gate = tl.exp(tl.load(x + lines))
    tl.store(out + lines[:, None] * N + lines[None, :], gate[:, None] - gate[None, :])


@triton.jit
def symmetric(x, out, n):
    tile = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    values = tl.load(x + tile)
    tl.store(out + tile, values + values.T)


def function_of(kernel):
    source = Dispatcher.of(kernel, "check").source([torch.zeros(8), torch.zeros(8), 7], {})
    return passes.resolve_buffers(source.function)


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize(("kernel", "free"), [(attention, 1), (buffered, 1), (reshaped, 1), (differences, 2)])
def test_parts_compute_what_the_whole_does(kernel, free, in_loop):
    function, x, expected = function_of(kernel), torch.randn(512), torch.zeros(512)
    run_function(function, [1], [x, expected, 7])
    axes = [axis for axis in axes_of(function) if not axis.blockers and any(map(ir.ops.pointers_written, axis.cuts))]
    assert len(axes) >= free
    for axis in axes:
        parts, out = split(function, axis, 4, in_loop), torch.zeros(512)
        run_function(parts, [1], [x, out, 7])
        torch.testing.assert_close(out, expected)
        assert not parts.contains("tle.extract_slice")


def test_rows_of_attention_are_one_axis_although_one_range_numbers_rows_and_columns():
    rows = axes_of(function_of(attention))[0]
    assert (rows.size, rows.blockers) == (16, [])
    assert {value.name: dim for value, dim in rows.dims.items()}.items() >= {"q": 0, "scores": 0, "total": 0}.items()
    assert "k" not in {value.name for value in rows.dims}


def test_a_reduction_or_a_product_over_an_axis_blocks_it():
    function = function_of(attention)
    scores = next(value for op in function.walk() for value in op.results if value.name == "scores")
    keys = AxisAnalysis(function.body.ops[:-1]).axis_of((scores, 1))
    assert {op.name for op in keys.blockers} == {"tt.reduce", "tt.dot"}
    with pytest.raises(InternalError, match="cannot be split"):
        split(function, keys, 2, False)


def test_a_tile_that_meets_its_transpose_has_no_free_axis():
    assert all(axis.blockers for axis in axes_of(function_of(symmetric)))


def test_inputs_are_sliced_and_buffers_from_outside_are_viewed():
    def second_half(function):
        outer = ir.Rewriter()
        outer.block = ir.Block(arg.type for arg in function.args)
        outer.bind(function.args, outer.block.args)
        PartRewriter(outer, AxisAnalysis(function.body.ops[:-1]).axis_of((function.args[0], 0)), 2, 1).emit()
        outer.op("tt.return")
        return passes.simplify(ir.Function(function.name, outer.block))

    before = """
    tt.func @f(%x: tensor<8xi32>, %buffer: !tle.buffer<8xi32, UB>) {
      %range = tt.make_range {start = 0, end = 8} : tensor<8xi32>
      %sum = arith.addi %x, %range : tensor<8xi32>
      tle.write %sum, %buffer
      tt.return
    }"""
    after = """
    tt.func @f(%x: tensor<8xi32>, %buffer: !tle.buffer<8xi32, UB>) {
      %four = arith.constant {value = 4} : i32
      %half = tle.extract_slice %x, %four {strides = (1,)} : tensor<4xi32>
      %range = tt.make_range {start = 4, end = 8} : tensor<4xi32>
      %sum = arith.addi %half, %range : tensor<4xi32>
      %view = tle.subview %buffer, %four {strides = (1,)} : !tle.buffer<4xi32, UB>
      tle.write %sum, %view
      tt.return
    }"""
    assert_rewrites(second_half, before, after)
