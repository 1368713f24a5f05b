"""Tensor descriptors are ops with effects until a target expands them."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tle
from ir_text import assert_rewrites, parse
from tle.runtime.bound_kernel import BoundKernel
from tle_codegen import ir
from tle_codegen.errors import InternalError
from tle_codegen.passes import expand_descriptors


@triton.jit
def every_access(given, x):
    made = tl.make_tensor_descriptor(x, [8, 16], [16, 1], [1, 16])
    made.store([0, 0], given.load([0, 0]))  # @hint: disable_bubble_up
    made.scatter(given.gather(tl.arange(0, 2) + 1, 0), 3 - tl.arange(0, 2), 0)
    made.atomic_add([3, 8], 1)


def arguments():
    given = torch.arange(32, dtype=torch.int32).view(2, 16)
    return TensorDescriptor.from_tensor(given, [1, 16]), torch.full((8, 16), -1, dtype=torch.int32)


def test_the_front_end_keeps_descriptors():
    function = parse(tle.compile(every_access, *arguments(), target="check").asm["tle"])
    given, made = (op for op in function.walk() if op.name == "tle.make_descriptor")
    assert given.attrs == {"from_host": True} and given.operands == function.args[:6] and not made.attrs
    effects = {op.name: (ir.ops.pointers_read(op), ir.ops.pointers_written(op)) for op in function.walk()}
    assert {name: pair for name, pair in effects.items() if any(pair)} == {
        "tle.descriptor_load": (given.result, None),
        "tle.descriptor_gather": (given.result, None),
        "tle.descriptor_store": (None, made.result),
        "tle.descriptor_scatter": (None, made.result),
        "tle.descriptor_reduce": (made.result, made.result),
    }


@pytest.mark.parametrize("target", ["cpu", "check"])
def test_every_access_computes_its_numbers(target):
    given, x = arguments()
    expected = x.clone()
    expected[0], expected[2], expected[3] = given.base[0], 0, given.base[1]
    expected[3, 8:] += 1
    with tle.target(target):
        every_access[(1,)](given, x)
    assert torch.equal(x, expected)


def test_the_analyses_see_plain_accesses_with_their_hints():
    kernel = BoundKernel(every_access, arguments(), {}, "Ascend910B4")
    assert [access.kind for access in kernel.graph.accesses] == ["load", "store", "load", "store", "atomic_rmw"]
    hinted = [op.name for op in kernel.function.walk() if op.hints and op.name in ("tt.load", "tt.store")]
    assert hinted == ["tt.load", "tt.store"]


def test_a_branch_chooses_between_the_parts_that_differ():
    header = "tt.func @f(%p: !tt.ptr<i8>, %q: !tt.ptr<i8>, %c: i1, %n: i32, %i: i64, %v: tensor<4xi8>) {"
    before = """
        %a = tle.make_descriptor %p, %c, %n, %i : !tle.descriptor<4xi8>
        %b = tle.make_descriptor %q, %c, %n, %i : !tle.descriptor<4xi8>
        %d = scf.if %c : !tle.descriptor<4xi8>
        {
          scf.yield %a
        }
        {
          scf.yield %b
        }
        tle.descriptor_store %d, %v, %i {evict = 'evict_last'}"""
    after = """
        %base = scf.if %c : !tt.ptr<i8>
        {
          scf.yield %p
        }
        {
          scf.yield %q
        }
        %starts = tt.splat %i : tensor<4xi64>
        %range = tt.make_range {start = 0, end = 4} : tensor<4xi32>
        %wide = arith.extsi %range : tensor<4xi64>
        %index = arith.addi %starts, %wide : tensor<4xi64>
        %bases = tt.splat %base : tensor<4x!tt.ptr<i8>>
        %steps = arith.muli %index, %starts : tensor<4xi64>
        %pointers = tt.addptr %bases, %steps : tensor<4x!tt.ptr<i8>>
        %size = arith.extsi %n : i64
        %sizes = tt.splat %size : tensor<4xi64>
        %zero = arith.constant {value = 0} : i64
        %zeros = tt.splat %zero : tensor<4xi64>
        %low = arith.cmpi %index, %zeros {predicate = 'sge'} : tensor<4xi1>
        %high = arith.cmpi %index, %sizes {predicate = 'slt'} : tensor<4xi1>
        %mask = arith.andi %low, %high : tensor<4xi1>
        tt.store %pointers, %v, %mask {evict = 'evict_last'}"""
    assert_rewrites(expand_descriptors, *(f"{header}{body}\ntt.return\n}}" for body in (before, after)))
    with pytest.raises(InternalError, match="an i64 offset for each axis"):
        parse(f"{header}{before.replace('%v, %i', '%v, %n')}\ntt.return\n}}")


def test_losing_tma_is_a_fallback_only_where_there_is_some():
    assert "TMA" not in str(tle.compile(every_access, *arguments(), target="cuda:80").remarks)
    with pytest.raises(tle.CompileError, match=r"(?s)does not use TMA, because it gathers.*given\.gather"):
        tle.compile(every_access, *arguments(), target="cuda:90")
