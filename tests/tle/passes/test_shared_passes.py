"""The IR that the shared passes make. The suite tests the numbers."""

import functools
from collections import Counter

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from tle.runtime.dispatcher import Dispatcher
from tle_codegen import ir, passes
from tle_codegen.target import AliasAssumptions


def function_of(kernel):
    return Dispatcher.of(kernel, "check").source([torch.zeros(8), 7], {}).function


def op_counts(function):
    return Counter(op.name for op in ir.verify(function).walk())


@triton.jit
def redundant(x, n):
    lanes, unused, same = tl.arange(0, 8), 0, n
    buffer = dsa.to_buffer(tl.load(x + lanes))
    for _ in range(n):
        unused, same = unused + 1, same * 1
        first = dsa.to_tensor(buffer)
        dsa.add(buffer, buffer, buffer)
        tl.store(x + tl.arange(0, 8), first + dsa.to_tensor(buffer) + same)


def test_simplify_drops_idle_carried_values_and_never_merges_reads():
    function = function_of(redundant)
    (loop,) = (op for op in function.walk() if op.name == "scf.for")
    assert loop.results == []
    counts = op_counts(function)
    assert (counts["tt.make_range"], counts["arith.muli"], counts["tle.to_tensor"]) == (1, 0, 2)


@triton.jit
def permuted_repeatedly(x, n):
    offsets = tl.reshape(tl.arange(0, 64), [4, 4, 4])
    block = tl.load(x + offsets)
    tl.store(x + offsets, tl.permute(block, (0, 1, 2)) + tl.permute(tl.permute(block, (1, 2, 0)), (2, 0, 1)))
    tl.store(x + n + offsets, tl.permute(tl.permute(block, (1, 0, 2)), (0, 2, 1)))


def test_simplify_leaves_one_transpose_of_a_chain_and_none_that_moves_nothing():
    transposes = (op for op in function_of(permuted_repeatedly).walk() if op.name == "tt.trans")
    assert [op.attrs["order"] for op in transposes] == [(1, 2, 0)]


@triton.jit
def summed_along_one(x, n):
    row = tl.load(x + tl.arange(0, 8))[None, :]
    tl.store(x + tl.arange(0, 8), tl.sum(tl.cumsum(row, 0), 0) + tl.max(row, 1))


def test_simplify_combines_nothing_along_an_axis_of_one():
    counts = op_counts(function_of(summed_along_one))
    assert (counts["tt.reduce"], counts["tt.scan"]) == (1, 0)


@triton.jit
def carried_views(x, n):
    whole = dsa.to_buffer(tl.zeros([64], tl.float32))
    view, previous = dsa.subview(whole, [0], [8], [2]), dsa.alloc([8], tl.float32, dsa.UB)
    for step in range(n):
        current = dsa.to_buffer(tl.load(x + tl.arange(0, 8)))
        dsa.add(current, previous, view)
        view, previous = dsa.subview(dsa.subview(whole, [step], [32], [1]), [4], [8], [2]), current


def test_resolve_buffers_leaves_only_views_of_allocations():
    function = passes.resolve_buffers(function_of(carried_views))
    assert op_counts(function)["tle.alloc"] == 4  # `current` needs two: it is alive while the next is made
    for op in function.walk():
        for buffer in filter(ir.is_buffer, op.operands):
            source = view.operands[0] if (view := buffer.defined_by("tle.subview")) else buffer
            assert source.defined_by("tle.alloc") and op.name not in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS


@triton.jit
def two_runs(x, n):
    for step in range(n):
        with tle.scope(role="a"):
            tl.store(x, step)
        with tle.scope(role="b"):
            tl.store(x + 1, step)
    tl.store(x + 2, 0)
    with tle.scope("cube"):
        tl.store(x + 3, 0)
    with tle.scope("vector"):
        tl.store(x + 4 + dsa.sub_vec_id(), 0)


def test_unscoped_memory_access_divides_the_concurrent_regions():
    function = passes.form_threads(function_of(two_runs), AliasAssumptions())
    regions = [op for op in function.body.ops if op.name == "tle.concurrent"]
    assert [op.attrs["threads"] for op in regions] == [("a", "b"), ("cube", "vector 0", "vector 1")]
    for thread in regions[0].regions:
        assert [op.name for op in thread.walk() if op.name in ("scf.for", "tt.store")] == ["scf.for", "tt.store"]
    counts = op_counts(passes.interleave_threads(function))
    assert (counts["tle.concurrent"], counts["scf.while"], counts["tt.store"]) == (0, 2, 6)


def test_the_verifier_names_the_line_of_a_malformed_op():
    function = function_of(redundant)
    store = next(op for op in function.walk() if op.name == "tt.store")
    store.operands[1] = function.args[1]
    with pytest.raises(tle.CompileError, match="mixes shapes") as raised:
        ir.verify(function)
    assert raised.value.line == store.location.line


@triton.jit
def long_chain(out, n):
    with tle.scope(role="counter"):
        for step in tl.static_range(150):
            n = (n ^ step) + 1
        tl.store(out, n)
    with tle.scope(role="other"):
        tl.store(out + 1, 1)


def test_threads_interleave_however_long_a_chain_of_indices_is():
    out = torch.zeros(2, dtype=torch.int32)
    long_chain[(1,)](out, 7)
    assert out.tolist() == [functools.reduce(lambda n, step: (n ^ step) + 1, range(150), 7), 1]
