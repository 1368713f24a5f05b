"""The scheduler's stages, run in the checker as TLE IR and in the simulator as the vendor compiler's output."""

from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import tle
from ascend import staged_kernels as kernels
from ascend.staged_programs import random_kernel
from ascend.test_dots import tile
from helpers import Output, line_of, random
from tle.runtime.dispatcher import Dispatcher
from tle_codegen import ir
from tle_codegen.ascend import passes
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.fallbacks import Form
from tle_codegen.ascend.toolchain import Runs
from tle_codegen.check import run_function
from tle_codegen.pipeline import run_passes
from tle_codegen.target import AliasAssumptions, Artifact, get_target


class ThreeBlocks(ir.Rewriter):
    """The checker starts every program. Here the first three stand for the blocks, and the others have no work."""

    def rewrite(self, op):
        if op.name == "ascend.block_count":
            return [self.constant(3)]
        if op.name != "ascend.block_index":
            return super().rewrite(op)
        number = self.constant(0)
        for axis in range(3):
            size, index = (
                self.value(f"tt.get_{name}", [], ir.I32, axis=axis) for name in ("num_programs", "program_id")
            )
            number = self.binary("addi", self.binary("muli", number, size), index)
        return [self.select(self.compare("slt", number, 3), number, self.constant(2**30))]


def scheduled(function, overflowed=()):
    context = AscendContext(
        options={"schedule": True},
        chip=get_target("Ascend910B4").chip,
        toolchain=None,
        faults=frozenset(),
        form=Form(),
        budget=None,
        replacement=None,
        runs=Runs(),
        serialized=False,
        on_single_core=False,
        may_schedule=True,
        overflowed=overflowed,
    )
    names = [step.name for step in passes.PASSES]
    function = run_passes(passes.PASSES[: names.index("schedule_cores") + 1], function, context)
    assert context.is_scheduled, context.remarks
    return ThreeBlocks().run(function)


@pytest.fixture(params=["checker", "simulator"])
def staged(request, monkeypatch):
    if request.param == "checker":
        cpu = get_target("cpu")
        monkeypatch.setattr(cpu, "fingerprint", lambda: __name__)
        monkeypatch.setattr(cpu, "compile", lambda source, options: Artifact(aliasing=AliasAssumptions()))
        monkeypatch.setattr(cpu, "load", lambda artifact, source: partial(run_function, scheduled(source.function)))
    with tle.target("cpu" if request.param == "checker" else "sim"):
        yield lambda compiled: request.param == "checker" or is_scheduled(compiled)


def is_scheduled(compiled):
    return compiled._artifact.metadata["abi"].persistent


def small(*shape, dtype=torch.float16):
    """Sums of their products are exact."""
    return (random(shape, torch.int8) % 3 - 1).to(dtype)


@pytest.mark.parametrize(("n", "sizes"), [(150, (64, 32, 32, 2)), (600, (256, 512, 128, 1))])
def test_causal_attention(staged, n, sizes):
    heads = 2 if n < 200 else 1
    q, k, v = torch.randn(3, heads, n, sizes[2], generator=torch.Generator().manual_seed(0)).half()
    out = torch.full(q.shape, torch.nan)
    assert staged(kernels.attention[triton.cdiv(n, sizes[0]), heads](q, k, v, out, n, *sizes))
    inputs = (each.float() for each in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.125)
    torch.testing.assert_close(out, expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("steps", [0, 5])
@pytest.mark.parametrize("is_adjacent", [False, True])
def test_gathered_rows_are_summed_on_the_cube(staged, steps, is_adjacent):
    table, weights, out = small(41, 48), small(5, 48, 32), Output((4, 32, 32))
    other = table[:, 32:] if is_adjacent else table.flip(0)[:, :16]
    indices = (random((4, 5, 32), torch.int32) % 50 - 10).int()
    assert staged(kernels.gathered[(4,)](table, other, indices, weights, out.tensor, steps, 32))
    rows = torch.cat([table[:, :32], other], 1)[indices.clamp(min=0)].masked_fill(indices[..., None] < 0, 2)
    out.check(1 + (rows.float() @ weights.float())[:, :steps].sum(1))


def test_a_sum_that_fills_l0c_is_zero_after_no_trips(staged):
    a, b, out = small(3, 128, 32), small(3, 32, 256, dtype=torch.int8), Output((2, 128, 256))
    assert staged(kernels.dequantised[(2,)](a, b, out.tensor, 3))
    out.check((a.float() @ b.float()).sum(0) * torch.tensor([0, 2])[:, None, None])


def test_a_state_that_feeds_the_cube_again(staged):
    (q, k, v), out = small(3, 4, 32, 32), Output((4, 32, 32))
    assert staged(kernels.recurrent[(1,)](q, k, v, out.tensor, 4))
    states = [torch.zeros(32, 32)]
    for step in range(3):
        states.append(k[step].float().T @ v[step].float() - states[-1])
    out.check(q.float() @ torch.stack(states))


def test_transposed_scores_and_atomic_updates(staged):
    q, k, shifts = small(4 * 48, 32), small(2 * 32, 32), small(4 * 48, dtype=torch.float32)
    dq, dk = torch.zeros(4 * 48, 32), Output((2 * 32, 32))
    assert staged(kernels.gradients[(2,)](q, k, shifts, dq, dk.tensor, 4))
    scores = (k.float() @ q.float().T - shifts).clamp(max=8)
    dk.check(scores @ q.float())
    assert torch.equal(dq, scores.T @ k.float())


def test_the_vector_cores_share_columns_if_rows_are_summed(staged):
    q, k, weights, out = small(32, 32), small(700, 32), small(32, dtype=torch.float32), Output((700,))
    assert staged(kernels.logits[(1,)](q, k, weights, out.tensor, 700, 3))
    out.check(weights @ (q.float() @ k.float().T).relu())


def test_branches_and_carried_values(staged):
    (a, b), flags, out = small(2, 6, 32, 32), torch.tensor([0, 1, 1, 0, 1, 1]).int(), Output((32, 32))
    assert staged(kernels.chosen_blocks[(1,)](a, b, flags, out.tensor, 6))
    left, right, count = torch.zeros(32, 32), torch.ones(32, 32), 0
    for step, flag in enumerate(flags.tolist()):
        left, right = left + flag * a[step].float() @ b[count].float(), right if step % 3 else 2 * right + left
        count += flag
    out.check(left - 2 * right + count)


def test_stores_that_overlap_keep_their_order(staged):
    a, b, out = small(5, 32, 32), small(32, 32), Output((96, 32))
    assert staged(kernels.sliding[(1,)](a, b, out.tensor, 5))
    products = a.float() @ b.float() + 1
    out.check(torch.cat([*products[:, :16], products[-1, 16:]]))


@pytest.mark.parametrize(("grid", "sizes"), [((9, 1, 5), (16, 32, 16)), ((2, 1, 1), (256, 384, 640))])
def test_programs_follow_each_other_through_the_stages(staged, grid, sizes):
    (_, columns, depth), n = sizes, grid[0] * grid[2] * sizes[0] - 5
    a, b, bias, out = small(n, depth), small(depth, columns), small(columns, dtype=torch.float32), Output((n, columns))
    assert staged(kernels.epilogue[grid](a, b, bias, out.tensor, n, *sizes))
    out.check((a.float() @ b.float()).where(torch.arange(columns) < torch.arange(n)[:, None], -1) + bias)


@pytest.mark.parametrize("seed", [5, 7])
def test_random_loops_and_branches_keep_their_results(staged, seed, tmp_path, monkeypatch):
    monkeypatch.delenv("TLE_STRICT")  # Tiles that swap make the vendor compiler need a fallback.
    kernel, x, picks = random_kernel(seed, 32, tmp_path), small(92, 32), torch.randint(92, (52,)).int()
    expected, out = torch.zeros(2, 32, 32), Output((2, 32, 32))
    with tle.target("check"):
        kernel[(2,)](x, picks, expected, 5)
    assert staged(kernel[(2,)](x, picks, out.tensor, 5))
    out.check(expected)


def test_a_tile_is_updated_in_place(staged):
    (a, b), out = small(2, 64, 64), small(3, 64, 64, dtype=torch.float32)
    expected = a.float() @ b.float() - 2 * out
    assert staged(kernels.update[(3,)](a, b, out))
    assert torch.equal(out, expected)


def test_num_stages_deepens_the_rings_and_the_copies_in_l1():
    types = torch.float16, torch.float16, torch.float32, torch.float32
    two, four = (tle.compile(kernels.logits, *types, 700, stages, target="Ascend910B4").memory for stages in (2, 4))
    assert (two["workspace"], four["workspace"]) == (2 * 32 * 128 * 4, 4 * 32 * 128 * 4)
    assert four["L1"] - two["L1"] == 2 * 128 * 32 * 2


def compile_epilogue(**options):
    types = torch.float16, torch.float16, torch.float32, torch.float32
    return tle.compile(kernels.epilogue, *types, 50, 64, 64, 64, target="Ascend910B4", **options)


def test_masked_accesses_use_both_vector_cores_and_the_workspace_is_for_each_core():
    compiled = compile_epilogue()
    assert "limit_sub_block_id0" not in compiled.asm["hivm"]
    assert "get_sub_block_idx" in compiled.asm["hivm"]
    assert compiled.memory["workspace"] == 2 * 64 * 64 * 4, "a ring of two products"
    assert compiled._artifact.metadata["abi"].block_count((100_000, 3, 1)) == 20


@pytest.mark.parametrize("option", ["schedule", "add_auto_scheduling", "enable_dynamic_cv_pipeline"])
def test_options_turn_the_scheduler_on_and_off(option):
    assert is_scheduled(compile_epilogue(**{option: True}))
    assert not is_scheduled(compile_epilogue(**{option: False}))


@triton.jit
def in_place(a, out):
    product = tl.dot(tl.load(a + tile(32, 32)), tl.load(a + tile(32, 32)))
    tl.store(out + tile(32, 32), tl.exp(product) + tl.trans(tl.load(out + tile(32, 32))))


@triton.jit
def both_ways(a, out):
    product = tl.dot(tl.load(a + tile(32, 32)), tl.load(a + tile(32, 32)))
    tl.store(out + tile(32, 32), product - tl.max(product, 0)[None, :] - tl.max(product, 1)[:, None])


@pytest.mark.parametrize(("kernel", "reason"), [(in_place, "may touch the same memory"), (both_ways, "has no axis")])
def test_a_remark_says_why_a_kernel_is_left_to_the_vendor_compiler(kernel, reason):
    compiled = tle.compile(kernel, torch.float16, torch.float32, target="Ascend910B4")
    assert not is_scheduled(compiled)
    (remark,) = (note for note in compiled._artifact.remarks if reason in note.message)
    assert remark.location.line == line_of(kernel, "tl.store")
    assert any("one vector core" in note.message for note in compiled._artifact.remarks)


@triton.jit
def awkward(a, out, n, CASE: tl.constexpr):
    SIDE: tl.constexpr = 24 if CASE == "side" else 32
    product = tl.dot(tl.load(a + tile(SIDE, 32)), tl.load(a + tile(32, 32)))
    if CASE == "while":
        while n > 0:
            product = tl.exp(product) + tl.dot(tl.load(a + n + tile(32, 32)), tl.load(a + tile(32, 32)))
            n -= 32
    if CASE == "atomic":
        product += tl.atomic_add(out + 1024, 1.0)
    tl.store(out + tile(SIDE, 32), tl.exp(product))


@pytest.mark.parametrize(
    ("case", "reason"), [("side", "no multiple of 16"), ("while", "does not move"), ("atomic", "does not move")]
)
def test_odd_sides_while_loops_and_used_atomics_are_not_scheduled(case, reason):
    compiled = tle.compile(awkward, torch.float16, torch.float32, 64, case, target="Ascend910B4")
    assert not is_scheduled(compiled) and any(reason in note.message for note in compiled.remarks)


@pytest.mark.parametrize(("n", "sizes"), [(45, (64, 64, 32)), (7, (64, 64, 32)), (61, (48, 40, 24))])
def test_the_vendor_compiler_gives_masked_accesses_to_both_vector_cores_too(n, sizes):
    rows, columns, depth = sizes
    a, b, bias, out = small(n, depth), small(depth, columns), small(columns, dtype=torch.float32), Output((n, columns))
    with tle.target("sim"):
        compiled = kernels.epilogue[(triton.cdiv(n, rows),)](a, b, bias, out.tensor, n, *sizes, schedule=False)
    kept = torch.arange(columns) < torch.arange(n)[:, None]
    out.check((a.float() @ b.float()).where(kept, -1) + bias * (torch.arange(columns) < n))
    assert "limit_sub_block_id0" not in compiled.asm["hivm"]


@triton.jit
def biased_rows(a, b, bias, out, n, pitch):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    product = tl.dot(tl.load(a + rows * 32 + columns), tl.load(b + rows * 32 + columns))
    total = product + tl.load(bias + rows * pitch + columns, rows < n, 0)
    tl.store(out + rows * pitch + columns, total, rows < n)


def test_such_an_access_may_have_a_stride_that_is_an_argument():
    a, b, bias, out = small(32, 32), small(32, 32), small(21, 40, dtype=torch.float32), torch.zeros(21, 40)
    with tle.target("sim"):
        biased_rows[(1,)](a, b, bias, out, 21, 40, schedule=False)
    torch.testing.assert_close(out[:, :32], (a.float() @ b.float())[:21] + bias[:, :32])
    assert not out[:, 32:].any()


def test_sums_that_start_as_a_large_constant_are_scheduled_again_after_an_overflow():
    q, k, v = torch.randn(3, 1, 128, 512).half()
    out = torch.full(q.shape, torch.nan)
    source = Dispatcher.of(kernels.attention, "Ascend910B4").source([q, k, v, out, 128, 128, 64, 512, 1], {})
    run_function(scheduled(source.function, overflowed=("UB",)), (1, 1, 1), [q, k, v, out, 128])
    inputs = (each.float() for each in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.125)
    torch.testing.assert_close(out, expected, atol=1e-2, rtol=0)
