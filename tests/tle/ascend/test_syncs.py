"""The syncs that the vendor compiler leaves out or pairs wrongly."""

import pytest
import torch
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import line_of
from suite import test_aliasing as aliasing
from tle_codegen.ascend import target
from tle_codegen.ascend.workarounds import control

F16, F32, I32, I64 = torch.float16, torch.float32, torch.int32, torch.int64
_DRAIN, _JOIN = "BARRIER_VECTOR", "static_flag_id = 15"


@pytest.fixture
def uncached(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


def compiled_for(kernel, *arguments):
    return tle.compile(kernel, *arguments, target="Ascend910B4", schedule=False)


def agree(kernel, make_arguments, grid=(1,)):
    """The simulator, which reports races, leaves the same tensors as the checker."""
    results = []
    for name in ("check", "sim"):
        torch.manual_seed(0)
        arguments = make_arguments()
        with tle.target(name):
            compiled = kernel[grid](*arguments, schedule=False)
        results.append([each for each in arguments if torch.is_tensor(each) and each.dtype != I64])
    torch.testing.assert_close(*results, rtol=0, atol=0)
    return compiled


def test_only_pointers_that_may_overlap_get_barriers():
    plain = compiled_for(aliasing.increment, F32, F32, 3)
    assert _DRAIN not in plain.asm["linalg"] and not plain.remarks
    assert plain._artifact.aliasing.disjoint == {(0, 1)}
    derived = compiled_for(aliasing.accumulate, F32, F32, I64, 4, aliasing.loaded)
    assert _DRAIN in derived.asm["linalg"]
    assert line_of(aliasing.accumulate, "tl.store") in [remark.location.line for remark in derived.remarks]


@pytest.mark.parametrize("addend", [0, 1])
def test_the_cores_wait_for_each_other_only_if_both_touch_the_memory(addend):
    assert (_JOIN in compiled_for(aliasing.powers, F16, F16, F16, 4, True, addend).asm["linalg"]) == bool(addend)


@tle.jit
def as_integers(x, out, n):
    lanes = tl.arange(0, 32)
    for _ in range(n):
        tl.store(out + lanes, tl.load(x.to(tl.pointer_type(tl.int32)) + lanes))


def test_a_cast_pointer_stays_within_its_argument():
    compiled = compiled_for(as_integers, F32, I32, 3)
    assert _DRAIN not in compiled.asm["linalg"] and compiled._artifact.aliasing.disjoint == {(0, 1)}


def test_edited_linalg_is_right_for_arguments_that_overlap(tmp_path):
    edited, x = tmp_path / "kernel.linalg", torch.zeros(32)
    edited.write_text(compiled_for(aliasing.increment, F32, F32, 3).asm["linalg"].replace("1.0", "2.0"))
    with tle.target("sim"):
        aliasing.increment[(1,)](x, x, 3, ir_override=str(edited))
    assert torch.equal(x, torch.full((32,), 6.0))


@tle.jit
def tile():
    return tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]


@tle.jit
def through_a_table(x, y, w, table, n):
    source, destination = tl.load(table).to(x.dtype), tl.load(table + 1).to(x.dtype)
    for _ in range(n):
        total = tl.zeros([32, 32], tl.float32)
        for _ in range(n - 1):
            total = tl.dot(tl.load(source + tile()), tl.load(w + tile()), total)
        tl.store(destination + tile(), (total * 0.5).to(tl.float16))


def test_an_inner_loop_that_only_loads_has_no_barrier():
    lines = compiled_for(through_a_table, F16, F16, F16, I64, 3).asm["linalg"].splitlines()
    loops, barriers = (
        [len(line) - len(line.lstrip()) for line in lines if op in line] for op in ("scf.for", "BARRIER_")
    )
    assert max(barriers) == max(loops)


@tle.jit
def in_a_branch(x, y, w, table, n):
    for step in range(n):
        if tl.load(x + step) >= 0:
            tl.store(y + tile(), tl.load(x + tile()) - 1)
        tl.store(y + 1024 + tile(), tl.dot(tl.load(x + tile()), tl.load(w + tile())).to(tl.float16))


@tle.jit
def scattered(x, y, w, table, n):
    rows = (tl.arange(0, 32) * 5 % 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for _ in range(n):
        tl.store(y + rows, tl.dot(tl.load(x + tile()), tl.load(w + tile())).to(tl.float16))


@tle.jit
def updated(x, y, w, table, n):
    for _ in range(n):
        tl.atomic_add(y + tile(), tl.dot(tl.load(x + tile()), tl.load(w + tile())).to(tl.float16))


@tle.jit
def by_halves(x, y, w, table, n):
    half = tl.arange(0, 512) + dsa.sub_vec_id() * 512
    tl.store(y + half, tl.load(x + 1024 + half) + 1)
    product = tl.dot(tl.load(x + 1024 + tile()), tl.load(w + tile()))
    tl.store(y + 2048 + tile(), product.to(tl.float16))


@tle.jit
def in_scopes(x, y, w, table, n):
    with tle.scope(core_mode="cube"):
        for _ in range(n):
            tl.store(y + tile(), tl.dot(tl.load(x + tile()), tl.load(w + tile())).to(tl.float16))
    with tle.scope(core_mode="vector"):
        half = 1024 + tl.arange(0, 512) + dsa.sub_vec_id() * 512
        for _ in range(n):
            tl.store(y + half, tl.load(x + half) + 1)


@pytest.mark.parametrize(
    "kernel",
    [
        through_a_table,
        in_a_branch,
        scattered,
        updated,
        pytest.param(by_halves, marks=pytest.mark.falls_back(match="serialised")),
        in_scopes,
    ],
    ids=lambda k: k.__name__,
)
def test_products_in_place(kernel):
    def arguments():
        x = aliasing.small(96, 32, dtype=F16)
        return x, x, torch.eye(32).roll(1, 0).half(), torch.tensor([x.data_ptr()] * 2), 3

    agree(kernel, arguments)


@tle.jit
def shared_and_read_back(a, out):
    shared = dsa.alloc([32, 32], tl.float32, dsa.UB)
    with tle.scope(core_mode="cube"):
        dsa.to_buffer(tl.dot(tl.load(a + tile()), tl.load(a + tile())), bind_buffer=shared)
        dsa.sync_block_set("cube", "vector", 0)
    with tle.scope(core_mode="vector"):
        dsa.sync_block_wait("cube", "vector", 0)
        half = dsa.subview(shared, [dsa.sub_vec_id() * 16, 0], [16, 32], [1, 1])
        first = dsa.to_tensor(half)
        doubled = first * 2
        dsa.to_buffer(doubled, bind_buffer=half)
        row = dsa.subview(shared, [dsa.sub_vec_id() * 16 + 8, 0], [1, 32], [1, 1])
        places = dsa.sub_vec_id() * 512 + tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(out + places, first + doubled + dsa.to_tensor(row))


def test_a_core_reads_back_a_buffer_in_the_workspace():
    assert agree(shared_and_read_back, lambda: (aliasing.small(32, 32, dtype=F16), torch.zeros(32, 32))).memory[
        "workspace"
    ]


@tle.jit
def gathered_twice(queries, keys, picks, out, rounds, STEPS: tl.constexpr):
    lanes, total = tl.arange(0, 32), tl.zeros([32, 32], tl.float32)
    left = tl.load(queries + tile())
    for round in range(rounds):
        for step in range(STEPS):
            rows = tl.load(keys + tl.load(picks + (round * STEPS + step) * 32 + lanes)[:, None] * 32 + lanes[None, :])
            scores = tl.dot(left, tl.trans(rows)) * 0.5
            total = total * 0.5 + tl.dot(scores.to(tl.float16), rows)
    tl.store(out + tile(), total)


@tle.jit
def four_operands(queries, keys, picks, out, rounds, STEPS: tl.constexpr):
    offsets, first, second = tl.arange(0, 32), tl.zeros([32, 32], tl.float32), tl.zeros([32, 32], tl.float32)
    for step in range(rounds * STEPS):
        rows = tl.load(picks + step * 32 + offsets)[:, None] * 32 + offsets[None, :]
        left, right = tl.load(queries + rows), tl.load(keys + rows)
        first = tl.dot(left + 1, right + 1, first)
        second = tl.dot(left - 1, right - 1, second)
    tl.store(out + tile(), first - second)


@tle.jit
def four_operands_in_nested_loops(queries, keys, picks, out, rounds, STEPS: tl.constexpr):
    offsets, first, second = tl.arange(0, 32), tl.zeros([32, 32], tl.float32), tl.zeros([32, 32], tl.float32)
    for outer in range(rounds):
        for inner in range(STEPS):
            rows = tl.load(picks + (outer * STEPS + inner) * 32 + offsets)[:, None] * 32 + offsets[None, :]
            left, right = tl.load(queries + rows), tl.load(keys + rows)
            first = tl.dot(left + 1, right + 1, first)
            second = tl.dot(left - 1, right - 1, second)
    tl.store(out + tile(), first - second)


def gather(kernel, steps):
    def arguments():
        queries, keys = (aliasing.small(32, 32, dtype=F16) for _ in range(2))
        return queries, keys, torch.randint(32, (2 * steps * 32,), dtype=I32), torch.zeros(32, 32), 2, steps

    return agree(kernel, arguments)


@pytest.mark.filterwarnings("error::tle.KernelWarning")
@pytest.mark.parametrize(("steps", "overlaps"), [(3, False), (5, True)])
def test_a_gathered_tile_feeds_two_products_in_nested_loops(steps, overlaps):
    assert ("multibuffer_unroll_factor" in gather(gathered_twice, steps).asm["hivm"]) == overlaps


@pytest.mark.falls_back(match="one iteration at a time")
def test_a_stage_whose_waits_are_granted_in_advance_cannot_overflow_a_flag():
    assert "multibuffer_unroll_factor" not in gather(four_operands_in_nested_loops, 4).asm["hivm"]


@pytest.mark.falls_back(match="one iteration at a time")
def test_flags_that_do_not_balance_take_a_safe_form(uncached, monkeypatch):
    monkeypatch.setattr(control, "_shares_a_flag", lambda loop: False)
    with pytest.warns(tle.KernelWarning, match="one iteration at a time"):
        gather(tle.jit(gathered_twice.fn), 4)
    monkeypatch.setattr(target, "fallbacks", lambda *arguments: [])
    with pytest.raises(tle.CompileError, match="does not pair the sets and waits") as raised:
        compiled_for(tle.jit(gathered_twice.fn), F16, F16, I32, F32, 2, 4)
    assert raised.value.line == line_of(gathered_twice, "tl.trans(rows)")
