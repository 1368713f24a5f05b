"""Buffers with pointers into them are in shared memory on every GPU, with the barriers that they need and no more."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from gpu.interpreted import context_for, scheduled
from suite.test_local_pointers import running_sums, through_columns
from tle import dsa


@triton.jit
def tally(x, out, n, RANKS: tl.constexpr, STAGES: tl.constexpr = 1):
    offsets = tl.arange(0, 512)
    counts = dsa.to_buffer(tl.zeros([1024], tl.int32))
    for start in tl.range(0, n, 512, num_stages=STAGES):
        rank = tl.atomic_add(dsa.local_ptr(counts, (tl.load(x + start + offsets),)), 1)
        if RANKS:
            tl.store(out + 1024 + start + offsets, rank)
    tl.store(out + tl.arange(0, 1024), dsa.to_tensor(counts))


def compile(target, *constants):
    return tle.compile(tally, torch.int32, torch.int32, 4096, *constants, target=target)


@pytest.mark.parametrize("ranks, in_loop", [(False, 0), (True, 1)])
def test_only_atomics_whose_results_are_used_wait_for_each_other(ranks, in_loop):
    function = scheduled(compile("check", ranks)._source.function, context_for("cuda:80"))
    barriers = (op for op in function.walk() if op.name == "tt.barrier")
    assert sum(op.parent is not function.body for op in barriers) == in_loop


@pytest.mark.parametrize(
    "target, stage, instructions",
    [
        ("cuda:80", "ptx", ["shared.add", "st.shared.v4", "ld.shared.v"]),
        ("hip:gfx942", "amdgcn", ["ds_add_u32", "ds_read_b128"]),
    ],
)
def test_accesses_are_the_gpus_own_and_no_layout_changes(target, stage, instructions):
    compiled = compile(target, False)
    assert all(instruction in compiled.asm[stage] for instruction in instructions)
    assert compiled.memory["shared"] == 4096
    assert [(buffer.placement, buffer.reason) for buffer in compiled.buffers] == [
        ("shared", "accessed through pointers")
    ]


NOT_PIPELINED = "not pipelined, as it uses a buffer with pointers"


@pytest.mark.parametrize("target", ["cuda:80", "cuda:90"])
def test_a_loop_that_cannot_be_pipelined_says_so(target):
    with pytest.raises(tle.CompileError, match=NOT_PIPELINED):
        compile(target, False, 3)


@triton.jit
def multiply_chosen_rows(table, chosen, right, out, n, SPACE: tl.constexpr):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    kept = dsa.alloc([64, 64], tl.float16, SPACE)
    dsa.copy(table + rows * 64 + columns, kept)
    total = tl.zeros([64, 64], tl.float32)
    for step in range(n):
        left = tl.load(dsa.local_ptr(kept, (0, 0)) + tl.load(chosen + step * 64 + rows) * 64 + columns)
        total = tl.dot(left, tl.load(right + step * 4096 + rows * 64 + columns), total)
    tl.store(out + rows * 64 + columns, total)


@pytest.mark.parametrize("target, space", [("cuda:80", dsa.ascend.UB), ("cuda:90", dsa.ascend.L1)])
def test_so_does_one_that_the_launch_asks_stages_for(target, space):
    arguments = torch.float16, torch.int32, torch.float16, torch.float32, 8, space
    assert "wgmma" in tle.compile(multiply_chosen_rows, *arguments, target="cuda:90", num_stages=1).asm["ptx"]
    with pytest.raises(tle.CompileError, match=NOT_PIPELINED):
        tle.compile(multiply_chosen_rows, *arguments, target=target, num_stages=2)


def test_the_launch_asks_no_stages_for_a_loop_without_a_dot():
    compiled = tle.compile(tally, torch.int32, torch.int32, 4096, False, None, target="cuda:80", num_stages=3)
    assert NOT_PIPELINED not in str(compiled.remarks)


@triton.jit
def oversized(out):
    tl.store(out, tl.load(dsa.local_ptr(dsa.alloc([30000], tl.float32), (0,))))


def test_a_buffer_must_fit_shared_memory():
    with pytest.raises(tle.CapacityError, match="65,536 bytes, and this one holds 120,000"):
        tle.compile(oversized, torch.float32, target="hip:gfx942")


@pytest.mark.parametrize("target, is_ours", [("cuda:80", True), ("cuda:75", False)])
def test_running_sums_stay_in_the_layout_of_the_accesses(target, is_ours):
    compiled = tle.compile(running_sums, torch.int32, torch.int32, 512, target=target)
    assert ("tt.scan" not in compiled.asm["ttir"]) == ("redux.sync" in compiled.asm["ptx"]) == is_ours


def test_pointers_that_transpose_still_move_vectors():
    ptx = tle.compile(through_columns, torch.float16, torch.float16, 21, target="cuda:80").asm["ptx"]
    assert "ld.shared.v4" in ptx and "ld.shared.b16" not in ptx
