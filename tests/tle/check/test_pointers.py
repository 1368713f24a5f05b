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
