"""Scopes, pipes and hints on the cube and vector cores."""

from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output, kernel_from, line_of, random
from tle_codegen.ascend.audit import liveness
from tle_codegen.errors import KernelWarning

pytestmark = pytest.mark.filterwarnings("error::tle_codegen.errors.KernelWarning")


@triton.jit
def tile(first, ROWS: tl.constexpr = 32):
    return (first + tl.arange(0, ROWS))[:, None] * 32 + tl.arange(0, 32)[None, :]


def simulate(kernel, programs=1, **constants):
    """Each program multiplies three matrices by `b`."""
    a, b = (random(shape, torch.int8).to(torch.float16) / 16 for shape in [(programs * 96, 32), (32, 32)])
    out = Output(a.shape)
    with tle.target("sim"):
        compiled = kernel[(programs,)](a, b, out.tensor, 3, **constants)
    return a.float(), b.float(), out, compiled


@triton.jit
def cube_to_vector(a, b, out, steps, SCALE: tl.constexpr = 1):
    ring = tle.pipe(capacity=2, product=dsa.alloc([2, 32, 32], tl.float32, dsa.UB))
    first = tl.program_id(0) * 96
    with tle.scope(core_mode="vector"):
        half = dsa.sub_vec_id() * 16
        for step in range(steps):
            rows = dsa.to_tensor(dsa.subview(ring.reader().wait(step).slot.product, [half, 0], [16, 32], [1, 1]))
            ring.reader().release(step)
            tl.store(out + tile(first + step * 32 + half, 16), tl.abs(rows))
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            product = tl.dot(tl.load(a + tile(first + step * 32)), tl.load(b + tile(0)))
            if SCALE != 1:
                product *= SCALE
            dsa.to_buffer(product, bind_buffer=ring.writer().acquire(step).product)
            ring.writer().commit(step)


@triton.jit
def vector_to_cube(a, b, out, steps):
    ring = tle.pipe(capacity=2, left=dsa.alloc([2, 32, 32], tl.float16, dsa.L1))
    first = tl.program_id(0) * 96
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            product = tl.dot(dsa.to_tensor(ring.reader().wait(step).slot.left), tl.load(b + tile(0)))
            tl.store(out + tile(first + step * 32), tl.maximum(product, 0.0))
            ring.reader().release(step)
    with tle.scope(core_mode="vector"):
        for step in range(steps):
            dsa.to_buffer(tl.abs(tl.load(a + tile(first + step * 32))), bind_buffer=ring.writer().acquire(step).left)
            ring.writer().commit(step)


@pytest.mark.parametrize(
    ("kernel", "expected", "slot_bytes"),
    [(cube_to_vector, lambda a, b: (a @ b).abs(), 4096), (vector_to_cube, lambda a, b: (a.abs() @ b).relu(), 2048)],
    ids=["cube to vector", "vector to cube"],
)
def test_a_pipe_between_the_cores_is_a_ring_in_the_workspace(kernel, expected, slot_bytes):
    a, b, out, compiled = simulate(kernel, programs=2)
    out.check(expected(a, b))
    assert compiled.memory["workspace"] == 2 * slot_bytes
    for op in ["scope.scope", "hivm.hir.sync_block_set", "hivm.hir.sync_block_wait"]:
        assert op in compiled.asm["linalg"]


@pytest.mark.falls_back(match="serialised")
def test_vector_work_in_a_cube_scope_is_serialised():
    with pytest.warns(KernelWarning, match="serialised") as warned:
        a, b, out, _ = simulate(cube_to_vector, programs=2, SCALE=2)
    out.check(2 * (a @ b).abs())
    assert warned.pop(KernelWarning).lineno == line_of(cube_to_vector, "*= SCALE")


@triton.jit
def dealt_out(a, b, out, steps):
    product = tl.dot(tl.load(a + tile(0, 96)), tl.load(b + tile(0)))
    for step in range(steps):  # @hint: bind_sub_block
        tl.store(out + tile(step * 32), tl.abs(dsa.extract_slice(product, [step * 32, 0], [32, 32])))


@triton.jit
def nothing_to_deal(a, b, out, steps):
    for step in range(steps):  # @hint: bind_sub_block
        tl.store(out + tile(step * 32), tl.load(a + tile(step * 32)))


def test_bind_sub_block_splits_a_loop_over_the_vector_cores():
    a, b, out, compiled = simulate(dealt_out)
    out.check((a @ b).abs())
    assert "bind_sub_block = true" in compiled.asm["linalg"]
    assert "get_sub_block_idx" in compiled.asm["hivm"]


def test_bind_sub_block_says_when_it_has_no_effect():
    a, _, out, compiled = simulate(nothing_to_deal)
    out.check(a)
    assert any("has no effect" in remark.message for remark in compiled._artifact.remarks)


@triton.jit
def short_rows(a, b, out, steps, HINTED: tl.constexpr):
    present = tl.arange(0, 32)[:, None] < steps
    left = tl.load(a + tile(0), present, 0.0)
    if HINTED:
        dsa.compile_hint(left, "dot_pad_only_k")
    tl.store(out + tile(0), tl.dot(left, tl.load(b + tile(0))), present)


@pytest.mark.parametrize("hinted", [False, True])
def test_dot_pad_only_k_spares_the_zero_fill(hinted):
    a, b, out, compiled = simulate(short_rows, HINTED=hinted)
    out.check(torch.cat([a[:3] @ b, out.tensor.new_full((93, 32), 77)]))
    assert ("dot_pad_only_k" in compiled.asm["linalg"]) == hinted
    assert ("call @set_l1" in compiled.asm["hivm"]) != hinted


@triton.jit
def three_copies(a, b, out, steps):
    for step in range(steps):
        rows = tl.load(a + tile(step * 32))
        dsa.multibuffer(rows, 3)
        tl.store(out + tile(step * 32), rows)


def test_multibuffer_sets_the_number_of_copies():
    a, _, out, compiled = simulate(three_copies)
    out.check(a)
    assert [report.copies for report in compiled._artifact.buffers if report.name == "rows"] == [3]


@triton.jit
def three_products(a, b, out, steps):
    for step in range(steps):
        tl.store(out + tile(step * 32), tl.dot(tl.load(a + tile(step * 32)), tl.load(b + tile(0))))


def test_unit_flags_order_products_and_their_stores():
    a, b, out, compiled = simulate(three_products, unit_flag=True)
    out.check(a @ b)
    assert "set_flag[<PIPE_M>, <PIPE_FIX>" not in compiled.asm["hivm"]


@triton.jit
def idle_vector_core(a, b, out, steps):
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            tl.store(out + tile(step * 32), tl.dot(tl.load(a + tile(step * 32)), tl.load(b + tile(0))))
            dsa.sync_block_set("cube", "vector", 1)
    with tle.scope(core_mode="vector"):
        for _ in range(steps):
            dsa.sync_block_wait("cube", "vector", 1)


@pytest.mark.falls_back(match="a vector core that has only events")
def test_a_vector_scope_that_only_waits_does_not_hang_the_cube():
    with pytest.warns(KernelWarning, match="serialised"):
        a, b, out, _ = simulate(idle_vector_core)
    out.check(a @ b)


def test_the_audit_of_nested_loops_does_not_double_with_each_level(tmp_path):
    lines = ["@triton.jit\ndef kernel(x, n):", "    r = tl.arange(0, 64)", "    total = tl.load(x + r)"]
    for level in range(1, 9):
        lines += [
            "    " * level + f"for i{level} in range(n):",
            "    " * level + f"    total += tl.load(x + r + i{level})",
        ]
    kernel = kernel_from("\n".join([*lines, "    tl.store(x + r, total)"]), tmp_path)
    with mock.patch.object(liveness._Walk, "_ops", autospec=True, side_effect=liveness._Walk._ops) as walked:
        tle.compile(kernel, torch.float32, 3, target="Ascend910B4")
    assert 8 < walked.call_count < 2**7
