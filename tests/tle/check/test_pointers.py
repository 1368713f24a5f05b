"""What the checker finds in kernels with pointers into buffers, barriers with phases, and clusters."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from tle import dsa

PAIR = tle.device_mesh({"block_cluster": 2})


@triton.jit
def count_in_row(out, index, CLEARS: tl.constexpr):
    counts = dsa.alloc([2, 8], tl.int32)
    if CLEARS:
        tl.store(dsa.local_ptr(counts), 0)
    tl.atomic_add(dsa.local_ptr(counts.slot(0), (index,)), 1)
    tl.store(out, tl.sum(dsa.to_tensor(counts)))


@pytest.mark.parametrize("index", [-1, 8, 2**30])
def test_a_pointer_outside_its_view(caught, index):
    out = torch.zeros(1, dtype=torch.int32)
    with caught("out-of-bounds", count_in_row, "atomic_add", f"element {index} of buffer `counts`, outside its view"):
        count_in_row[(1,)](out, index, True)
    with tle.target("cpu"):
        count_in_row[(1,)](out, index, True)
    assert out.item() == 0


@triton.jit
def mark(out, row, column, step):
    cells = dsa.to_buffer(tl.zeros([2, 4], tl.int32))
    tl.store(dsa.local_ptr(cells, (row, column)) + step, 1)
    tl.store(out, tl.sum(dsa.to_tensor(cells)))


@pytest.mark.parametrize("place", [(0, 5, 0), (2**30, 2, 0), (0, 2**32 + 2, 0), (0, 0, 2**32 + 2)], ids=str)
def test_an_index_that_would_wrap_into_its_buffer(caught, place):
    with caught("out-of-bounds", mark, "local_ptr", "an index is outside its axis or far too large"):
        mark[(1,)](torch.zeros(1, dtype=torch.int32), *place)


def test_an_atomic_leaves_an_undefined_element_undefined(caught):
    with caught("undefined-value", count_in_row, "tl.store(out", note="dsa.alloc"):
        count_in_row[(1,)](torch.zeros(1, dtype=torch.int32), 3, False)


@triton.jit
def hand_over(out, HOW: tl.constexpr):
    cells = dsa.local_ptr(dsa.to_buffer(tl.zeros([2], tl.int32)), (0,))
    ready = tle.gpu.alloc_barrier(arrive_count=2 if HOW == "too few arrivals" else 1)
    with tle.scope(role="reader"):
        if HOW == "acquire" or HOW == "relaxed":
            while tl.atomic_add(cells + 1, 0, sem=HOW) == 0:
                pass
        else:
            tle.gpu.barrier_wait(ready, phaseIdx=int(HOW == "wrong phase"))
        tl.store(out, tl.load(cells))
    with tle.scope(role="writer"):
        tl.store(cells, 7)
        tl.atomic_xchg(cells + 1, 1)
        tle.gpu.barrier_arrive(ready, phaseIdx=0)


@pytest.mark.parametrize("how", ["acquire", "barrier"])
@pytest.mark.parametrize("target", ["check", "cpu"])
def test_atomics_and_barriers_order_roles(how, target):
    out = torch.zeros(1, dtype=torch.int32)
    with tle.target(target):
        hand_over[(1,)](out, how)
    assert out.item() == 7


@pytest.mark.parametrize(
    "how, kind, at",
    [("relaxed", "race", "tl.load"), ("wrong phase", "race", "cells, 7"), ("too few arrivals", "deadlock", "_wait")],
)
def test_what_does_not_order_them(caught, how, kind, at):
    with caught(kind, hand_over, at):
        hand_over[(1,)](torch.zeros(1, dtype=torch.int32), how)


@triton.jit
def peek(out, peer, MESH: tl.constexpr, WAITING: tl.constexpr):
    cell = dsa.to_buffer(tl.full([1], 5, tl.int32))
    if tle.shard_id(MESH, 0) < WAITING:
        tle.distributed_barrier(MESH)
    tl.store(out + tl.program_id(0), tl.load(dsa.local_ptr(tle.remote(cell, peer), (0,))))


@pytest.mark.parametrize(
    "peer, waiting, kind, at",
    [(1, 0, "race", "tl.store"), (1, 1, "deadlock", "def peek"), (2, 2, "out-of-bounds", "tl.store")],
)
def test_faults_in_a_cluster(caught, peer, waiting, kind, at):
    with caught(kind, peek, at):
        peek[(1,)](torch.zeros(2, dtype=torch.int32), peer, PAIR, waiting)


def test_the_cpu_fails_at_a_barrier_that_a_program_has_skipped():
    with tle.target("cpu"), pytest.raises(tle.CheckError, match="has ended without reaching this barrier"):
        peek[(3,)](torch.zeros(6, dtype=torch.int32), 1, PAIR, 1)


@triton.jit
def poke(out, index, MESH: tl.constexpr, PLACE: tl.constexpr):
    cell = dsa.to_buffer(tl.zeros([1], tl.int32))
    tle.distributed_barrier(MESH)
    tl.atomic_add(dsa.local_ptr(tle.remote(cell, PLACE, MESH), (index,)), 1)
    tle.distributed_barrier(MESH)
    tl.store(out + tl.program_id(0), tl.sum(dsa.to_tensor(cell)))


def test_a_large_index_reaches_no_other_program(caught):
    out = torch.ones(2, dtype=torch.int32)
    with caught("out-of-bounds", poke, "atomic_add", "far too large"):
        poke[(1,)](out, 2**24, PAIR, 0)
    with tle.target("cpu"):
        poke[(1,)](out, 2**24, PAIR, 0)
    assert out.tolist() == [0, 0]


@pytest.mark.parametrize(
    "topology, place, message",
    [
        ({"block_cluster": [("a", 2), ("b", 2)]}, (0, 3), "place 3 along 'b'"),
        ({"block_cluster": 4, "block": 2}, (1, 0), "may be outside this cluster"),
    ],
)
def test_a_place_that_is_no_program_of_the_cluster(topology, place, message):
    with pytest.raises(tle.CompileError, match=message):
        poke[(1,)](torch.ones(4, dtype=torch.int32), 0, tle.device_mesh(topology), place)
