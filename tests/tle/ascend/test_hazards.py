"""Forms that the vendor compiler accepts and then gets wrong. None may reach it, or leave it unnoticed."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output, line_of, random
from tle_codegen.ascend.audit import checks as audit
from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.errors import KernelWarning
from tle_codegen.target import get_target


@triton.jit
def tile(ROWS: tl.constexpr = 32):
    return tl.arange(0, ROWS)[:, None] * 32 + tl.arange(0, 32)[None, :]


def simulate(kernel, *arguments):
    """Runs a kernel on two 32x32 matrices, and gives those, its output and its Linalg."""
    a, b = (random((32, 32), torch.int8).to(torch.float16) / 8 for _ in range(2))
    out = Output((32, 32))
    with tle.target("sim"):
        compiled = kernel[(1,)](a, b, out.tensor, *arguments)
    return a.float(), b.float(), out, compiled.asm["linalg"]


@triton.jit
def overwritten_while_live(a, b, out):
    buffer = dsa.alloc([32, 32], tl.float16, dsa.UB)
    dsa.copy(a + tile(), buffer)
    before = dsa.to_tensor(buffer)
    dsa.copy(b + tile(), buffer)
    tl.store(out + tile(), before - dsa.to_tensor(buffer))


@triton.jit
def rows_overwritten_while_live(a, b, out):
    buffer = dsa.alloc([32, 32], tl.float16, dsa.UB)
    dsa.copy(a + tile(), buffer)
    before = dsa.to_tensor(buffer)
    for row in range(32):
        dsa.copy(b + row * 32 + tile(1), dsa.subview(buffer, [row, 0], [1, 32], [1, 1]))
    tl.store(out + tile(), before - dsa.to_tensor(buffer))


@pytest.mark.parametrize("kernel", [overwritten_while_live, rows_overwritten_while_live], ids=lambda k: k.__name__)
def test_a_tensor_keeps_its_value_when_its_buffer_is_overwritten(kernel):
    a, b, out, _ = simulate(kernel)
    out.check(a - b)


@triton.jit
def read_after_tensor_ops(a, b, out):
    buffer = dsa.alloc([32, 32], tl.float16, dsa.UB)
    for half in range(2):
        dsa.copy(a + half * 512 + tile(16), dsa.subview(buffer, [half * 16, 0], [16, 32], [1, 1]))
    changed = dsa.insert_slice(dsa.to_tensor(buffer, writable=True), tl.load(b + tile(16)), [0, 0])
    tl.store(out + tile(), changed + dsa.to_tensor(buffer))


def test_tensor_ops_leave_the_buffer_alone():
    a, b, out, _ = simulate(read_after_tensor_ops)
    out.check(torch.cat([b[:16], a[16:]]) + a)


@triton.jit
def buffer_math_then_dot(a, b, out):
    left = dsa.to_buffer(tl.load(a + tile()))
    dsa.add(left, left, left)
    tl.store(out + tile(), tl.dot(dsa.to_tensor(left), tl.load(b + tile())))


def test_buffer_math_reaches_the_cube():
    a, b, out, _ = simulate(buffer_math_then_dot)
    out.check(2 * a @ b)


@triton.jit
def ub_into_dot(a, b, out):
    left = dsa.alloc([32, 32], tl.float16, dsa.UB)
    dsa.copy(a + tile(), left)
    tl.store(out + tile(), tl.dot(dsa.to_tensor(left), tl.load(b + tile())))


def test_the_cube_never_addresses_ub():
    a, b, out, linalg = simulate(ub_into_dot)
    out.check(a @ b)
    assert "address_space<ub>" not in linalg


@triton.jit
def operand_by_rows(a, b, out, SPACE: tl.constexpr):
    right = dsa.alloc([32, 32], tl.float16, SPACE)
    for row in range(32):
        dsa.copy(b + (31 - row) * 32 + tile(1), dsa.subview(right, [row, 0], [1, 32], [1, 1]))
    tl.store(out + tile(), tl.dot(tl.load(a + tile()), dsa.to_tensor(right)))


@pytest.mark.parametrize("space", [dsa.UB, dsa.L1], ids=str)
def test_an_operand_that_is_filled_row_by_row(space):
    a, b, out, _ = simulate(operand_by_rows, space)
    out.check(a @ b.flip(0))


@triton.jit
def operand_by_halves(a, b, out, SPACE: tl.constexpr):
    left = dsa.alloc([32, 32], tl.float16, SPACE)
    dsa.copy(a + tile(16), dsa.subview(left, [16, 0], [16, 32], [1, 1]))
    dsa.copy(a + 512 + tile(16), dsa.subview(left, [0, 0], [16, 32], [1, 1]))
    tl.store(out + tile(), tl.dot(dsa.to_tensor(left), tl.load(b + tile())))


@pytest.mark.parametrize("space", [dsa.UB, dsa.L1], ids=str)
def test_an_operand_that_is_written_through_two_views(space):
    a, b, out, _ = simulate(operand_by_halves, space)
    out.check(a.roll(16, 0) @ b)


@triton.jit
def parallel_with_scratch(a, b, out):
    scratch = dsa.alloc([1, 32], tl.float16, dsa.UB)
    for row in dsa.parallel(32):
        dsa.copy(a + row * 32 + tile(1), scratch)
        tl.store(out + row * 32 + tile(1), dsa.to_tensor(scratch) * 2)


@triton.jit
def parallel_rows(a, b, out):
    rows = dsa.alloc([32, 32], tl.float16, dsa.UB)
    for row in dsa.parallel(32):
        dsa.copy(a + row * 32 + tile(1), dsa.subview(rows, [row, 0], [1, 32], [1, 1]))
    tl.store(out + tile(), dsa.to_tensor(rows) * 2)


@pytest.mark.parametrize(("kernel", "tagged"), [(parallel_with_scratch, False), (parallel_rows, True)])
def test_a_parallel_loop_is_tagged_only_if_its_iterations_share_no_memory(kernel, tagged):
    a, _, out, linalg = simulate(kernel)
    out.check(2 * a)
    assert ("hivm.parallel_loop" in linalg) == tagged
    assert "scf.parallel" not in linalg


@triton.jit
def in_wrong_scopes(a, b, out):
    with tle.scope(core_mode="cube"):
        tl.store(out + tile(16), tl.load(a + tile(16)) + 1)
    with tle.scope(core_mode="vector"):
        tl.store(out + 512 + tile(16), tl.dot(tl.load(a + tile(16)), tl.load(b + tile())))


@pytest.mark.falls_back(match="serialised")
def test_work_in_the_scope_of_the_wrong_core_is_still_done():
    with pytest.warns(KernelWarning, match="no work for the cube core") as warned:
        a, b, out, _ = simulate(in_wrong_scopes)
    out.check(torch.cat([a[:16] + 1, a[:16] @ b]))
    assert warned.pop(KernelWarning).lineno == line_of(in_wrong_scopes, "+ 1)")


@triton.jit
def unpaired(a, b, out, steps, SETS: tl.constexpr):
    with tle.scope(core_mode="cube"):
        for _ in range(steps):
            tl.store(out + tile(), tl.dot(tl.load(a + tile()), tl.load(b + tile())))
            dsa.sync_block_set("cube", "vector", SETS)
    with tle.scope(core_mode="vector"):
        for _ in range(steps):
            dsa.sync_block_wait("cube", "vector", 3)
        dsa.sync_block_wait("cube", "vector", 3)  # once too often


@pytest.mark.parametrize(("event", "complaint"), [(2, "never set"), (3, "1 more times than it is set")])
def test_a_wait_without_a_set_is_refused(event, complaint):
    with pytest.raises(tle.CompileError, match=complaint) as raised:
        simulate(unpaired, 4, event)
    assert raised.value.line == line_of(unpaired, "once too often")


_LINALG = """
!gm = memref<32x32xf16, strided<[32, 1]>>
!operand = tensor<32x32xf16>
func.func @faulty(%lock: memref<?xi8>, %workspace: memref<?xi8>, %a: memref<?xf16>, %out: memref<?xf32>,
    %gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32)
    attributes {{SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, global_kernel = "local"}} {{
  %source = memref.reinterpret_cast %a to offset: [0], sizes: [32, 32], strides: [32, 1] : memref<?xf16> to !gm
  %buffer = memref.alloc() : {buffer}
  {fill}
  %operand = bufferization.to_tensor %buffer restrict writable : {buffer}
  %empty = tensor.empty() : tensor<32x32xf32>
  %sum = linalg.matmul ins(%operand, %operand : !operand, !operand) outs(%empty : tensor<32x32xf32>)
      -> tensor<32x32xf32>
  %target = memref.reinterpret_cast %out to offset: [0], sizes: [32, 32], strides: [32, 1]
      : memref<?xf32> to memref<32x32xf32>
  bufferization.materialize_in_destination %sum in writable %target : (tensor<32x32xf32>, memref<32x32xf32>) -> ()
  return
}}
"""
_WHOLE = "memref.copy %source, %buffer : !gm to {buffer}\n"
_PARALLEL = """
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %count = arith.index_cast %gx : i32 to index
  %one = arith.constant 1.0 : f32
  scf.parallel (%i) = (%0) to (%count) step (%1) { memref.store %one, %out[%i] : memref<?xf32> }
"""


@pytest.mark.parametrize(
    ("buffer", "extra", "fault"),
    [
        ("memref<32x32xf16>", "", None),
        ("memref<32x32xf16, #hivm.address_space<ub>>", "", "memory of another"),
        ("memref<32x32xf16>", _PARALLEL, "scf.parallel"),
    ],
    ids=["sound", "ub operand", "scf.parallel"],
)
def test_the_audit_sees_the_faults_in_linalg_that_bypasses_our_passes(buffer, extra, fault):
    linalg = _LINALG.format(buffer=buffer, fill=_WHOLE.format(buffer=buffer) + extra)
    final = FinalIR(get_target("Ascend910B4").toolchain.compile(linalg, []).final_ir)
    found = [description for description, *_ in audit.findings_in(final, find_chip("Ascend910B4"))]
    assert any(fault in description for description in found) if fault else not found
