"""Barriers stand where a program's threads could overtake each other in global memory, and nowhere else."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from gpu.interpreted import context_for, lowered
from tle.runtime.overlap import extent_of
from tle_codegen.target import OVERLAPPING

FLOATS = torch.empty(16)
BLOCK = tl.constexpr(1024)
NOT_PIPELINED = pytest.mark.falls_back(match="may read what the loop has written")


def barriers(kernel, overlap=False):
    """For each barrier, the number of loops around it."""
    function = tle.compile(kernel, FLOATS, FLOATS, 4096, target="check")._source.function
    function = lowered(function, context_for("cuda:80", **{OVERLAPPING: ((0, 1),) * overlap}))
    found = (op for op in function.walk() if op.name == "tt.barrier")
    return [sum(outer.name == "scf.for" for outer in op.ancestors()) for op in found]


@triton.jit
def streaming(x, out, n):
    for start in dsa.pipeline(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK, num_stages=3):
        lanes = start + tl.arange(0, BLOCK)
        tl.store(out + lanes, tl.load(x + lanes, lanes < n) * 2, lanes < n)


@triton.jit
def in_place(x, out, n):
    for start in range(0, n, BLOCK):
        pointers = x + start + tl.arange(0, BLOCK)
        tl.store(pointers, tl.load(pointers) * 2)


@triton.jit
def two_halves(x, out, n):
    lanes = n + tl.arange(0, BLOCK)
    tl.store(out + lanes, 1.0)
    tl.store(out + BLOCK + lanes, 2.0)


@triton.jit
def accumulating(x, out, n):
    for _ in range(n):
        tl.atomic_add(out + tl.arange(0, BLOCK), 1.0)


@triton.jit
def independent(x, out, n):
    for row in dsa.parallel(n):
        tl.store(out + row * n + tl.arange(0, BLOCK), 1.0)


@pytest.mark.parametrize("kernel", [streaming, in_place, two_halves, accumulating, independent])
def test_no_barrier_is_needed(kernel):
    assert barriers(kernel) == []


@triton.jit
def reloaded(x, out, n):
    lanes = tl.arange(0, BLOCK)
    tl.store(x + lanes, lanes.to(tl.float32))
    for row in range(n):
        tl.store(out + row * BLOCK + lanes, tl.load(x + BLOCK - 1 - lanes))


@triton.jit
def shifted(x, out, n):
    lanes = tl.arange(0, BLOCK)
    tl.store(x + 1 + lanes, tl.load(x + lanes))


@triton.jit
def sliding(x, out, n):
    for step in range(n):
        tl.store(out + step * (BLOCK - 1) + tl.arange(0, BLOCK), step.to(tl.float32))


@triton.jit
def published(x, out, n):
    tl.store(out + tl.arange(0, BLOCK), 1.0)
    tl.atomic_add(x, 1.0)


@triton.jit
def recurrence(x, out, n):
    for start in dsa.pipeline(0, n, BLOCK, num_stages=3):
        lanes = tl.arange(0, BLOCK)
        tl.store(x + start + BLOCK + lanes, tl.load(x + start + BLOCK - 1 - lanes) + 1)


@pytest.mark.parametrize(
    ("kernel", "depths"),
    [
        (reloaded, [0]),
        (shifted, [0]),
        (sliding, [1]),
        (published, [0]),
        pytest.param(recurrence, [1], marks=NOT_PIPELINED),
    ],
)
def test_one_barrier_is_needed(kernel, depths):
    assert barriers(kernel) == depths


@NOT_PIPELINED
def test_a_loop_loads_ahead_only_of_unrelated_stores():
    free, bound = (tle.compile(kernel, FLOATS, FLOATS, 4096, target="cuda:80") for kernel in (streaming, recurrence))
    assert "cp.async" in free.asm["ptx"]
    assert "cp.async" not in bound.asm["ptx"]
    assert "not pipelined" in bound.remarks[0].message


@triton.jit
def strided_rows(x, out, n):
    for row in dsa.pipeline(n, num_stages=3):
        lanes = row * n + tl.arange(0, BLOCK)
        tl.store(out + lanes, tl.load(x + lanes))


def test_stores_that_may_overlap_leave_a_loop_pipelined():
    assert barriers(strided_rows) == [1]
    assert "cp.async" in tle.compile(strided_rows, FLOATS, FLOATS, 4096, target="cuda:80").asm["ptx"]


@NOT_PIPELINED
def test_overlapping_arguments_need_barriers_of_their_own():
    assert barriers(streaming, overlap=True)
    assert tle.compile(streaming, FLOATS, FLOATS, 4096, target="cuda:80")._artifact.aliasing.disjoint == {(0, 1)}


def test_the_extent_of_a_view():
    whole = torch.empty(8, 8)
    start = whole.data_ptr()
    assert extent_of(whole[2:4]) == (start + 64, start + 128)
    assert extent_of(whole[1:3, :2].T) == (start + 32, start + 72)
    assert extent_of(triton.reinterpret(whole, tl.int32)) == (start, start + 256)
