"""Roles that pipes join, on the cube and the vector cores."""

import re
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output, line_of, random
from suite.test_odd_tiles import products_of_roles
from tle_codegen import ir, passes
from tle_codegen.analysis.units import placed_on
from tle_codegen.ascend import target
from tle_codegen.errors import KernelWarning
from tle_codegen.passes.threads.fusion import Unsuited
from tle_codegen.passes.threads.grouping import group_scopes
from tle_codegen.passes.threads.placement import place_threads
from tle_codegen.target import AliasAssumptions, KernelSource, get_target

STEPS, PROGRAMS = 5, 2


@triton.jit
def tile(first, ROWS: tl.constexpr = 64):
    return (first + tl.arange(0, ROWS))[:, None] * 64 + tl.arange(0, 64)[None, :]


@triton.jit
def gather(a, indices, step):
    rows = tl.load(indices + (tl.program_id(0) * 5 + step) * 64 + tl.arange(0, 64))
    return a + rows[:, None] * 64 + tl.arange(0, 64)[None, :]


@triton.jit
def produce(ring, a, indices, steps):
    for step in range(steps):
        dsa.copy(gather(a, indices, step), ring.writer().acquire(step).rows)
        ring.writer().commit(step)


@triton.jit
def consume(reader, b, out, steps, FIRST: tl.constexpr = 0, ROWS: tl.constexpr = 64, SCALE: tl.constexpr = 1):
    total = tl.zeros([ROWS, 64], tl.float32)
    for step in range(steps):
        rows = dsa.subview(reader.wait(step).slot.rows, (FIRST, 0), (ROWS, 64))
        total = tl.dot(dsa.to_tensor(rows), tl.load(b + tile(0)), total)
        reader.release(step)
    if SCALE != 1:
        total *= SCALE
    tl.store(out + tile(tl.program_id(0) * 64 + FIRST, ROWS), total)


@triton.jit
def gathered(a, b, indices, out, steps, SCALE: tl.constexpr = 1, EXTRA: tl.constexpr = 0):
    """The names of the roles are the wrong way round, and mean nothing."""
    ring = tle.pipe(capacity=2, rows=dsa.alloc([2, 64, 64], tl.float16, dsa.L1))
    with tle.scope(role="vector"):
        consume(ring.reader(), b, out, steps - EXTRA, SCALE=SCALE)
    with tle.scope(role="cube"):
        produce(ring, a, indices, steps)


@triton.jit
def two_readers(a, b, indices, out, steps):
    ring = tle.pipe(capacity=3, readers=("top", "bottom"), rows=dsa.alloc([3, 64, 64], tl.float16, dsa.L1))
    with tle.scope(role="gather"):
        produce(ring, a, indices, steps)
    with tle.scope(role="top"):
        consume(ring.reader("top"), b, out, steps, 0, 32)
    with tle.scope(role="bottom"):
        consume(ring.reader("bottom"), b, out, steps, 32, 32)


@triton.jit
def code_around(a, b, indices, out, steps):
    """A buffer is filled before the roles, and the sum is stored after them."""
    ring = tle.pipe(capacity=2, rows=dsa.alloc([2, 64, 64], tl.float16, dsa.L1))
    right, total = dsa.alloc([64, 64], tl.float16, dsa.L1), tl.zeros([64, 64], tl.float32)
    dsa.copy(b + tile(0), right)
    for step in range(steps):
        with tle.scope(role="gather"):
            dsa.copy(gather(a, indices, step), ring.writer().acquire(step).rows)
            ring.writer().commit(step)
        with tle.scope(role="multiply"):
            total = tl.dot(dsa.to_tensor(ring.reader().wait(step).slot.rows), dsa.to_tensor(right), total)
            ring.reader().release(step)
    tl.store(out + tile(tl.program_id(0) * 64), total)


@triton.jit
def three_stages(a, b, indices, out, steps):
    """The last role shares the vector unit with the first, and reads its pipe too."""
    ring = tle.pipe(capacity=2, readers=("multiply", "finish"), rows=dsa.alloc([2, 64, 64], tl.float16, dsa.L1))
    products = tle.pipe(capacity=1, product=dsa.alloc([1, 64, 64], tl.float32, dsa.UB))
    with tle.scope(role="finish"):
        total = tl.zeros([64, 64], tl.float32)
        for step in range(tl.cdiv(steps * 2, 2)):
            total += tl.abs(dsa.to_tensor(products.reader().wait(step).slot.product))
            products.reader().release(step)
            total += dsa.to_tensor(ring.reader("finish").wait(step).slot.rows)
            ring.reader("finish").release(step)
        tl.store(out + tile(tl.program_id(0) * 64), total)
    with tle.scope(role="multiply"):
        for step in range(tl.cdiv(steps * 2, 2)):
            product = tl.dot(dsa.to_tensor(ring.reader("multiply").wait(step).slot.rows), tl.load(b + tile(0)))
            ring.reader("multiply").release(step)
            dsa.to_buffer(product, bind_buffer=products.writer().acquire(step).product)
            products.writer().commit(step)
    with tle.scope(role="gather"):
        produce(ring, a, indices, tl.cdiv(steps * 2, 2))


@triton.jit
def ragged(a, b, indices, out, steps):
    """Each role loads the bound of its inner loop, and the slot is filled in two parts."""
    ring = tle.pipe(capacity=2, rows=dsa.alloc([2, 64, 64], tl.float16, dsa.L1))
    with tle.scope(role="gather"):
        if steps >= 0:
            for step in range(tl.load(indices + 640)):
                slot = ring.writer().acquire(step).rows
                dsa.to_buffer(tl.zeros([64, 64], tl.float16), bind_buffer=slot)
                dsa.copy(gather(a, indices, step), slot, [40, 64])
                ring.writer().commit(step)
    with tle.scope(role="multiply"):
        if steps >= 0:
            consume(ring.reader(), b, out, tl.load(indices + 640))


def summed(rows, b):
    return (rows @ b).sum(1)


KERNELS = {
    gathered: summed,
    two_readers: summed,
    code_around: summed,
    three_stages: lambda rows, b: ((rows @ b).abs() + rows).sum(1),
    ragged: lambda rows, b: summed(rows * (torch.arange(64) < 40)[:, None], b),
}
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)


def arguments(steps=STEPS):
    """Those of a launch, the rows that it gathers, and its output."""
    a, b = ((random(shape, torch.int8) // 16).to(torch.float16) for shape in [(100, 64), (64, 64)])
    indices, out = torch.randint(100, (PROGRAMS * STEPS * 64 + 1,), dtype=torch.int32), Output((PROGRAMS, 64, 64))
    indices[-1] = steps
    return (a, b, indices, out.tensor, steps), a[indices[:-1].reshape(PROGRAMS, STEPS, 64)].float(), out


def placed(kernel, target="check"):
    """What `tle.compile` made of the kernel, and its IR with a thread for each unit."""
    source = tle.compile(kernel, *arguments()[0], target=target)._source
    threads = passes.resolve_buffers(passes.form_threads(source.function, AliasAssumptions()))
    return source, ir.verify(place_threads(threads, AliasAssumptions()))


@each_kernel
def test_roles_are_placed_by_what_they_do(kernel):
    _, function = placed(kernel)
    (threads,) = (op for op in function.walk() if op.name == "tle.concurrent")
    assert sorted(threads.attrs["units"]) == ["cube", "vector"]
    gathers = [op for op in function.walk() if op.name == "tt.load" and op.result.shape == (64,)]
    assert {placed_on(op) for op in gathers} == {"vector"}
    assert {placed_on(op) for op in function.walk() if op.name == "tt.dot"} == {"cube"}
    assert all(len(op.attrs["readers"]) == 1 for op in function.walk() if op.name == "tle.pipe")


@each_kernel
def test_a_gather_and_a_product_run_on_different_cores(kernel):
    for steps in (STEPS, 0):
        args, rows, out = arguments(steps)
        with tle.target("sim"):
            compiled = kernel[(PROGRAMS,)](*args)
        out.check(KERNELS[kernel](rows[:, :steps], args[1].float()))
    _, *scopes = compiled.asm["linalg"].split('"scope.scope"')
    multiplies = {
        re.search(r"hivm.tcore_type = #hivm.tcore_type<(\w+)>", scope)[1]: "matmul" in scope for scope in scopes
    }
    assert multiplies == {"CUBE": True, "VECTOR": False}
    assert "scf.while" not in compiled.asm["linalg"]


@pytest.mark.parametrize("kernel", [two_readers, three_stages], ids=lambda kernel: kernel.__name__)
def test_both_back_ends_take_placed_threads(kernel):
    source, function = placed(kernel, "cuda:90")
    text = ir.print_function(function)
    scheduled = KernelSource(source.name, source.location, source.parameters, lambda: ir.parse_function(text))
    assert "scope.scope" in get_target("Ascend910B4").compile(scheduled, {}).asm["linalg"]
    assert "ttg.warp_specialize" in get_target("cuda:90").compile(scheduled, {}).asm["ttgir"]


@pytest.mark.falls_back(match="serialised")
def test_roles_that_leave_a_step_unread_are_serialised():
    args, rows, out = arguments()
    with pytest.warns(KernelWarning, match="same bounds|steps together") as warned, tle.target("sim"):
        gathered[(PROGRAMS,)](*args, EXTRA=1)
    out.check(summed(rows[:, : STEPS - 1], args[1].float()))
    assert warned.pop(KernelWarning).lineno == line_of(consume, "reader.wait")


def test_a_role_that_needs_both_kinds_of_core_is_divided_between_them():
    args, rows, out = arguments()
    with tle.target("sim"):
        compiled = gathered[(PROGRAMS,)](*args, SCALE=2)
    out.check(2 * summed(rows, args[1].float()))
    (remark,) = (remark for remark in compiled.remarks if "roles are fused" in remark.message)
    assert remark.location.line == line_of(consume, "*= SCALE")
    assert "scf.while" not in compiled.asm["linalg"]


@triton.jit
def loaded_by_a_role(a, b, out, steps):
    ring = tle.pipe(capacity=3, rows=dsa.alloc([3, 64, 64], tl.float16, dsa.L1))
    with tle.scope(role="load"):
        for step in range(steps):
            dsa.copy(a + tile(step * 8 + tl.program_id(0)), ring.writer().acquire(step).rows)
            ring.writer().commit(step)
    with tle.scope(role="multiply"):
        consume(ring.reader(), b, out, steps)


@triton.jit
def loaded_in_pairs(a, b, out):
    ring = tle.pipe(capacity=2, rows=dsa.alloc([2, 64, 64], tl.float16, dsa.L1))
    with tle.scope(role="load"):
        for pair in range(0, 4, 2):
            for step in tl.static_range(2):
                dsa.copy(a + tile(pair + step), ring.writer().acquire(pair + step).rows)
                ring.writer().commit(pair + step)
    with tle.scope(role="multiply"):
        consume(ring.reader(), b, out, 4)


def test_a_loading_role_that_cannot_be_fused_keeps_a_vector_core():
    (a, b, *_), _, _ = arguments()
    out = Output((64, 64))
    with tle.target("sim"):
        loaded_in_pairs[(1,)](a, b, out.tensor)
    out.check(sum(a[step : step + 64].float() for step in range(4)) @ b.float())


def test_a_role_that_only_loads_operands_runs_on_the_cube():
    (a, b, *_), _, out = arguments()
    with tle.target("sim"):
        compiled = loaded_by_a_role[(PROGRAMS,)](a, b, out.tensor, STEPS)
    rows = a[torch.arange(PROGRAMS)[:, None, None] + 8 * torch.arange(STEPS)[:, None] + torch.arange(64)]
    out.check(summed(rows.float(), b.float()))
    assert set(compiled.memory) == {"L1", "L0C"}
    assert compiled.memory["L1"] == (3 + 2) * 64 * 64 * 2


@pytest.fixture
def overflowing_cores(monkeypatch):
    def overflow(function, context):
        raise tle.CapacityError("L1 is full", function.location, space="L1", required=2, limit=1)

    steps = [
        replace(step, run=overflow) if step.name in ("place_threads", "fuse_roles") else step for step in target.PASSES
    ]
    monkeypatch.setattr(target, "PASSES", steps)
    with pytest.warns(KernelWarning, match="on cores of their own, L1 is full"):
        yield


@pytest.mark.falls_back(match="serialised")
def test_roles_that_overflow_their_own_cores_are_serialised(overflowing_cores):
    source, _ = placed(gathered)
    assert "scf.while" in get_target("Ascend910B4").compile(source, {}).asm["linalg"]


@pytest.mark.falls_back(match="serialised")
def test_the_ring_of_serialised_scopes_lies_in_the_workspace(overflowing_cores):
    source = tle.compile(products_of_roles, torch.float16, torch.float16, torch.float32, 4, target="check")._source
    artifact = get_target("Ascend910B4").compile(source, {})
    assert "3x128x64" not in artifact.asm["linalg"]
    assert artifact.memory["workspace"] > 3 * 128 * 64 * 2


@triton.jit
def breaks_a_rule(a, b, indices, out, steps, RULE: tl.constexpr):
    ring = tle.pipe(capacity=2, rows=dsa.alloc([2, 64, 64], tl.float16, dsa.L1))
    with tle.scope(role="gather"):
        produce(ring, a, indices, steps)
        if RULE == "both vector cores":
            tl.store(a + dsa.sub_vec_id(), 0)
        if RULE == "wait in another way":
            while tl.load(indices, volatile=True) < 0:
                pass
    with tle.scope(role="multiply"):
        consume(ring.reader(), b, out, steps)
    if RULE == "ordered against several":
        tl.store(a + tile(0), tl.load(out + tile(0)))


@pytest.mark.parametrize("rule", ["both vector cores", "wait in another way", "ordered against several"])
def test_what_keeps_roles_from_their_own_cores(rule):
    function = tle.compile(breaks_a_rule, *arguments()[0], rule, target="check")._source.function
    threads = passes.resolve_buffers(group_scopes(function, AliasAssumptions()))
    with pytest.raises(Unsuited) as raised:
        place_threads(threads, AliasAssumptions())
    assert rule in raised.value.reason.message
