"""The checker's memory follows what a kernel touches."""

import tracemalloc

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import tle
from tle_codegen.check.memory import Region, Storage


@triton.jit
def sparse_updates(x, step, last):
    at = tl.where(tl.program_id(0) == 2, last, tl.program_id(0) * 4) + tl.arange(0, 4)
    tl.store(x + at * step, tl.load(x + at * step) + 1)
    tl.store((x + at * step).to(tl.pointer_type(tl.int8)), 1)


@pytest.mark.parametrize("columns", [512, 1024])
def test_a_few_elements_of_a_large_tensor(caught, columns):
    x, step = torch.empty(2**16, 1024, dtype=torch.int16)[:, :columns], 2**22 + 1
    x.as_strided([12], [step]).zero_()
    sparse_updates[(3,)](x, step, 8)
    tracemalloc.start()
    sparse_updates[(3,)](x, step, 8)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20
    with caught("race", sparse_updates, "tl.load", f"element {7 * step} of `x`"):
        sparse_updates[(3,)](x, step, 7)


@triton.jit
def runs(x, starts):
    tl.store(x + tl.load(starts + tl.program_id(0)) + tl.arange(0, 700), tl.program_id(0))


def test_runs_that_are_touched_out_of_order():
    x = torch.zeros(4000)
    runs[(4,)](x, torch.tensor([3000, 100, 2300, 800]))
    with pytest.raises(tle.CheckError, match=r"element 3000 of `x`, which program \(0, 0, 0\) writes"):
        runs[(4,)](x, torch.tensor([3000, 100, 800, 2301]))


def test_the_elements_of_any_strided_view():
    base, random = torch.arange(400, dtype=torch.int16), np.random.default_rng(0)
    for _ in range(300):
        rank = random.integers(1, 4)
        view = base.as_strided(random.integers(1, 6, rank).tolist(), random.integers(0, 20, rank).tolist(), 3)
        region = Region("view", view, Storage(base.untyped_storage()), tag=0)
        held = region.holds(base.data_ptr() + 2 * np.arange(400), 2)
        assert held.nonzero()[0].tolist() == view.unique().tolist()


@triton.jit
def by_program(x):
    tl.store(x + tl.program_id(0), 1.0)


def test_a_long_grid_costs_no_memory_before_its_programs_run():
    by_program[(1,)](torch.zeros(2))
    tracemalloc.start()
    with pytest.raises(tle.CheckError, match=r"program \(2, 0, 0\)"):
        by_program[(2**21,)](torch.zeros(2))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**22
