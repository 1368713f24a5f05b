"""The MLIR that each kind of access and op becomes."""

from collections import Counter

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of
from tle_codegen import mlir_text, native
from tle_codegen.cpu.target import PASSES, CpuContext
from tle_codegen.linalg import Profile
from tle_codegen.pipeline import run_passes

X, INDICES = torch.zeros(1), torch.zeros(1, dtype=torch.int32)


def lowered(kernel, *args, profile=None):
    function = tle.compile(kernel, *args, target="check")._source.function
    text = run_passes(PASSES[:-1], function, CpuContext(profile=profile or Profile()))
    return mlir_text.parse(native.run_passes(text, "cse", generic=True, locations=True))


def named(root, name):
    return [op for op in root.walk() if op.name == name]


def type_name(value):
    type = value.type
    return f"{type.kind} of {type.element.name}" if isinstance(type, mlir_text.ShapedType) else type.name


def census(root):
    return Counter(op.name for op in root.walk())


@triton.jit
def double(x, n):
    lanes = tl.program_id(0) * 128 + tl.arange(0, 128)
    value = tl.load(x + lanes, lanes < n)  # reads
    tl.store(x + lanes, value * 2, lanes < n)  # writes


def test_a_masked_tile_is_one_copy_each_way_and_no_index_tensor():
    module = lowered(double, X, 5)
    ops = census(module)
    assert (ops["memref.alloc"], ops["memref.copy"], ops["bufferization.to_tensor"]) == (1, 1, 1)
    assert not ops.keys() & {"scf.for", "linalg.generic", "memref.load", "memref.store"}
    for name, marker in (("memref.copy", "reads"), ("bufferization.materialize_in_destination", "writes")):
        (op,) = named(module, name)
        assert (op.location.file, op.location.line) == (__file__, line_of(double, marker))


@triton.jit
def gather(x, indices, out):
    row, column = tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    picked = tl.load(indices + row)
    keys = tle.dsa.alloc([8, 64], tl.float32, tle.dsa.ascend.L1)
    tle.dsa.copy(x + picked * 64 + column, keys, mask=picked >= 0, other=0)
    tle.dsa.copy(keys, out + row * 64 + column)


def test_gathered_rows_are_one_loop_of_guarded_row_copies():
    module = lowered(gather, X, INDICES, X)
    (loop,) = named(module, "scf.for")
    assert [census(branch)["memref.copy"] for branch in named(loop, "scf.if")] == [0, 1]
    assert (census(module)["tle.alloc"], census(module)["tle.copy"], census(module)["memref.load"]) == (1, 1, 0)


@triton.jit
def matmul(a, b, out, depth, stride):
    row, column = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    a, b, total = a + row * stride + column, b + row * stride + column, tl.zeros([16, 16], tl.float32)
    for start in range(0, depth, 16):
        total += tl.dot(tl.load(a, column < depth - start), tl.load(b, row < depth - start))
        a, b = a + 16, b + 16 * stride
    tl.store(out + row * 16 + column, total)


def test_a_loop_carries_offsets_in_place_of_pointer_tensors():
    (loop,) = named(lowered(matmul, X, X, X, 40, 40), "scf.for")
    assert Counter(map(type_name, loop.results)) == {"i64": 2, "tensor of f32": 1}
    assert (census(loop)["memref.copy"], census(loop)["linalg.matmul"], census(loop)["tensor.extract"]) == (2, 1, 0)


@triton.jit
def sliced(x, out, at):
    tile = tl.load(x + tl.arange(0, 64))
    part = tle.dsa.extract_slice(tile, (at,), (8,), (1,))
    tl.store(out + tl.arange(0, 64), tle.dsa.insert_slice(tile, part, (8,), (8,), (2,)))


def test_slices_are_single_ops_with_clamped_offsets():
    ops = census(lowered(sliced, X, X, 3))
    assert [ops[name] for name in ("tensor.extract_slice", "tensor.insert_slice", "arith.minsi", "scf.for")] == [
        1,
        1,
        1,
        0,
    ]


@triton.jit
def kinked(x, n):
    lanes = tl.program_id(0) * 64 + tl.arange(0, 64)
    total = tl.load(x + lanes % n) + tl.load(x + tl.minimum(lanes, n)) + tl.load(x + tl.where(lanes < n, lanes, 0))
    tl.store(x + lanes, total, ~(lanes >= n))


def test_wrapped_and_clamped_addresses_choose_between_a_copy_and_single_elements():
    module = lowered(kinked, X, 5)
    choices = [(census(branch)["memref.copy"], census(branch)["memref.load"]) for branch in named(module, "scf.if")]
    assert choices == [(1, 1)] * 3
    assert census(module)["memref.store"] == 3


class Tagging(Profile):
    name = "a test"
    leading_arguments = ("memref<?xi8>",)

    def __init__(self):
        self.lowerings = {"tle.alloc": self.alloc}

    def alloc(self, emitter, op):
        raise emitter.unsupported("a buffer")

    def function_attributes(self):
        return ['kind = "kernel"']

    def loop_attributes(self, loop):
        return ["tagged"]


def test_a_profile_adds_arguments_and_attributes():
    module = lowered(matmul, X, X, X, 40, 40, profile=Tagging())
    (function,), (loop,) = named(module, "func.func"), named(module, "scf.for")
    types = ["memref of i8", *["memref of f32"] * 3, *["i32"] * 8]
    assert list(map(type_name, function.body.arguments)) == types
    assert function.attributes["kind"] == "kernel"
    assert "tagged" in loop.attributes


def test_a_profile_replaces_a_lowering_and_refuses_with_the_line():
    with pytest.raises(tle.CompileError, match="a buffer is not supported on a test") as raised:
        lowered(gather, X, INDICES, X, profile=Tagging())
    assert raised.value.line == line_of(gather, "alloc")
