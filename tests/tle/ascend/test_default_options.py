"""How programs become blocks, and which of the vendor compiler's options TLE chooses."""

import re

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from ascend.test_dots import columns, rows, tile
from ascend.test_multi_buffering import copies, operand
from helpers import Output, line_of, random
from tle.estimation.api import timing_only
from tle_codegen.ascend import target
from tle_codegen.ascend.chips import find_chip
from tle_codegen.errors import KernelWarning


def block_count(compiled, *grid):
    return compiled._artifact.metadata["abi"].block_count(grid)


@triton.jit
def numbered(x, out, tickets):
    program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    if program == 4:
        return
    places = program * 8 + tl.arange(0, 8)
    tl.store(out + places, tl.load(x + places) + tl.program_id(0) * 100 + tl.program_id(1) * 10 + tl.program_id(2))
    if tickets is not None:
        tl.store(tickets + 1 + tl.atomic_add(tickets, 1), 1)


@pytest.mark.parametrize(("size", "counts", "max_blocks"), [(4, False, 100), (7, True, 100), (2, False, 10)])
def test_merged_programs_keep_their_ids(size, counts, max_blocks, monkeypatch):
    monkeypatch.setattr(target, "MAX_BLOCKS", max_blocks)
    x, out, tickets = random((2, 3, 5, 8), torch.int32), Output((2, 3, 5, 8), torch.int32), torch.zeros(31).int()
    with tle.target("sim"):
        compiled = numbered[(5, 3, 2)](x, out.tensor, tickets if counts else None, auto_blockify_size=size)
    ids = torch.arange(2)[:, None, None] + 10 * torch.arange(3)[:, None] + 100 * torch.arange(5)
    expected = x + ids[..., None]
    expected[0, 0, 4] = 77
    out.check(expected)
    assert tickets.tolist() == ([29, *[1] * 29, 0] if counts else [0] * 31)
    assert block_count(compiled, 5, 3, 2) == triton.cdiv(30, size)


@pytest.mark.parametrize(("chip", "fastest"), [("Ascend910B4", 2), ("Ascend950", 0)])
def test_blocks_are_numbered_in_the_order_that_merging_assumes(chip, fastest):
    """The block's number is divided by the size of the fastest axis, which is one of the entry's last arguments."""
    text = tle.compile(numbered, torch.int32, torch.int32, None, target=chip).asm["hivm"]
    sizes = re.findall(r"(%arg\d+): i32", re.search(r"@numbered\(.*", text)[0])[-3:]
    block = re.search(r"get_block_idx.*\n\s*(%\d+) = ", text)[1]
    assert re.search(rf"(remsi|srem) {block}, {sizes[fastest]}\b", text)


@triton.jit
def with_a_barrier(out):
    dsa.sync_block_all("all_vector", 1)
    tl.store(out + tl.program_id(0), 1.0)


def test_programs_that_wait_for_each_other_are_not_merged():
    with pytest.warns(KernelWarning, match="auto_blockify_size=4 has no effect") as warned:
        compiled = tle.compile(with_a_barrier, torch.float32, target="Ascend910B4", auto_blockify_size=4)
    assert warned.pop(KernelWarning).lineno == line_of(with_a_barrier, "sync_block_all")
    assert block_count(compiled, 8) == 8
    with pytest.raises(tle.CompileError, match="positive integer, not 0"):
        tle.compile(with_a_barrier, torch.float32, target="Ascend910B4", auto_blockify_size=0)


@triton.jit
def matmul(a, b, out, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TRIANGULAR: tl.constexpr = False):
    row, column = tl.program_id(1) * M + rows(M), tl.program_id(0) * N + columns(N)
    total = tl.zeros([M, N], tl.float32)
    for start in dsa.pipeline(0, (tl.program_id(1) + 1) * K if TRIANGULAR else k, K, num_stages=3):
        left = tl.load(a + row * k + start + columns(K), (row < m) & (start + columns(K) < k), 0.0)
        right = tl.load(b + (start + rows(K)) * n + column, (start + rows(K) < k) & (column < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + row * n + column, total.to(tl.float16), (row < m) & (column < n))


def test_the_cube_cores_loop_over_the_programs_of_a_matmul():
    a, b, out = operand(100, 70), operand(70, 120), Output((100, 120), torch.float16)
    with tle.target("sim"):
        compiled = matmul[(8, 7)](a, b, out.tensor, 100, 120, 70, 16, 16, 16)
    out.check(a.float() @ b.float())
    assert block_count(compiled, 8, 7) == 20
    assert (copies(compiled, "L1"), copies(compiled, "L0C")) == ([3, 3], [2])
    assert "set_flag[<PIPE_M>, <PIPE_MTE1>" in compiled.asm["hivm"]


def test_programs_of_unequal_length_keep_their_blocks():
    compiled = tle.compile(matmul, *[torch.float16] * 3, 100, 120, 70, 16, 16, 16, True, target="Ascend910B4")
    assert block_count(compiled, 8, 7) == 56


def test_a_large_matmul_is_estimated_at_over_70_percent_of_the_peak():
    a, b, out = (torch.empty(4096, 4096, dtype=torch.float16) for _ in range(3))
    with timing_only("Ascend910B4") as estimate:
        matmul[(16, 32)](a, b, out, 4096, 4096, 4096, 128, 256, 128)
    assert 2 * 4096**3 / estimate.seconds > 0.7 * find_chip("Ascend910B4").rates["dot"]


@triton.jit
def normalised_repeatedly(x, out, ROUNDS: tl.constexpr):
    for row in range(3):
        values = tl.load(x + row * 8 + tile(1, 8))
        for _ in tl.static_range(ROUNDS):
            values = (values + 1) / tl.sum(values)
        tl.store(out + row * 8 + tile(1, 8), values)


@pytest.mark.parametrize(("rounds", "is_solved"), [(2, True), (30, False)])
def test_unrolled_sums_do_without_the_sync_solver(rounds, is_solved, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    run, commands = target.Toolchain.compile, []
    monkeypatch.setattr(target.Toolchain, "compile", lambda *args: commands.append(args[2]) or run(*args))
    x, out = torch.rand(3, 8), Output((3, 8))
    with tle.target("sim"):
        normalised_repeatedly[(1,)](x, out.tensor, rounds)
    for _ in range(rounds):
        x = (x + 1) / x.sum(1, keepdim=True)
    out.check(x, rtol=1e-4)
    assert ["--enable-hivm-graph-sync-solver=false" not in flags for flags in commands] == [is_solved]
