"""Each mistake gives a typed error that names its cause and its line."""

import pickle
import re
import textwrap

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import kernel_from, line_of
from tle_codegen.errors import InternalError

PRELUDE = """
import numpy as np

WIDE, TABLE = tl.constexpr(np.int64(16)), tl.constexpr({"columns": 4})
GPUS, PAIR, NINE = map(tle.device_mesh, [{"device": 2}, {"block_cluster": 2}, {"block_cluster": 9}])

def undecorated(value):
    return value

@triton.jit
def kernel(x, n):
    lanes = tl.arange(0, 24)
    values = tl.load(x + lanes)
    buffer = dsa.alloc([24], tl.float32, dsa.UB)
    ring = tle.pipe(capacity=2, rows=dsa.alloc([2, 24], tl.float32, dsa.UB))
"""

# The line that gets the blame ends in `#!`, if there are several.
MISTAKES = {
    "dsa.alloc([n], tl.float32, dsa.UB)": "`shape` must hold compile-time integers",
    "dsa.alloc([4, 0], tl.float32, dsa.UB)": "at least 1",
    "dsa.alloc([], tl.float32, dsa.UB)": "`shape` needs one entry",
    "dsa.alloc([4], 'float32', dsa.UB)": "`dtype` must be a number type",
    "dsa.alloc([4], tl.float32, None)": "address space must be one of",
    "dsa.alloc([4], tl.float32, space=dsa.UB)": "unexpected keyword argument 'space'",
    "dsa.alloc([4096, 4096], tl.float32, dsa.L1)": "needs 67,108,864 bytes of L1",
    "dsa.local_ptr(buffer, (lanes, lanes))": "`indices` needs one entry for each of 1",
    "dsa.local_ptr(buffer, (values,))": "`indices` must hold integers",
    "dsa.local_ptr(values)": "`buffer` must be a buffer",
    "tl.store(x, tl.load(tl.where(n > 0, x, dsa.local_ptr(buffer, (0,)))))": "a buffer or into global memory",
    "tl.store(x + lanes, dsa.local_ptr(buffer).to(tl.int64))": "has no address",
    "tl.store(tle.remote(x, 0), 1.0)": "`remote` takes a buffer",
    "tl.store(tle.remote(dsa.local_ptr(buffer), 0), 1.0)": "needs a cluster",
    "tle.shard_id(GPUS, 'device')": "does not provide meshes over several devices",
    "tle.shard_id(GPUS[0], 0)": "does not provide FlagTree's slices of a mesh",
    "tle.shard_id(NINE, 0)": "at most 8 programs, not 9",
    "with tle.scope(role='a'):\n    tle.distributed_barrier(PAIR)  #!": "scope",
    "buffer.reshape([4, 6])": "does not provide FlagTree's `reshape` of a buffer",
    "tle.reshard(values)": "does not provide FlagTree's `tle.reshard`",
    "tle.sharding(PAIR)": "does not provide FlagTree's `tle.sharding`",
    "tle.distributed_dot(values, values)": "does not provide FlagTree's `tle.distributed_dot`",
    "for _ in tle.range(n):  #!\n    pass": "does not provide FlagTree's `tle.range`",
    "(lambda: 1)()": "(?i)lambda",
    "tle.gpu.set_layout(values, None)": "does not provide FlagTree's `tle.gpu.set_layout`",
    "dsa.tile_alloc([4], tl.float32)": "tile_alloc",
    "dsa.fixpipe(values[None, :], buffer, dsa.FixpipeDMAMode.NZ2NZ)": "NZ2NZ",
    "tle.raw.call(x)": "does not provide FlagTree's `tle.raw`",
    "tle.gpu.alloc([4], tl.float32, scope=tle.gpu.tmem)": "does not provide FlagTree's `tle.gpu.tmem`",
    "tle.gpu.alloc([13], tl.int64, alias=buffer)": "reach outside",
    "tle.gpu.barrier_wait(tle.gpu.alloc_barrier())": "does not provide FlagTree's named barriers",
    "tle.gpu.copy(x + lanes, buffer, [24], barrier=tle.gpu.alloc_barrier(expect_bytes=48))": "copies 96 bytes",
    "tle.extract_tile(values, 3, [8])": "tile 3 of 3",
    "tle.extract_tile(values, 0, [5])": "do not divide",
    "ring.reader(fields=('columns',))": "the pipe's fields are",
    "dsa.allocate([4], tl.float32, dsa.UB)": "no attribute 'allocate'",
    "dsa.copy(x + lanes, buffer, [25])": r"`shape\[0\]` is 25",
    "dsa.copy(x + lanes, buffer, [-1])": r"`shape\[0\]` is -1",
    "dsa.copy(x + lanes, buffer, [2, 3])": "one entry for each of 1 dimensions",
    "dsa.copy(x + lanes, buffer, [1.5])": "must hold integer scalars",
    "dsa.copy(x + tl.arange(0, 32), buffer)": r"`src` has shape \[32\] and `dst` has \[24\]",
    "dsa.copy(x + lanes[None, :], buffer)": "rank and dtype must be the same",
    "dsa.copy(x + lanes, dsa.alloc([24], tl.float16, dsa.UB))": "rank and dtype must be the same",
    "dsa.copy(x, buffer)": "add tl.arange",
    "dsa.copy(values, buffer)": "use to_buffer",
    "dsa.copy(x + lanes, buffer, mask=lanes)": "`mask` must be boolean",
    "dsa.copy(x + lanes, buffer, mask=tl.arange(0, 8) < n)": "does not broadcast",
    "dsa.copy(x + lanes, buffer, other=0.0)": "there is no `mask`",
    "dsa.copy(buffer, x + lanes, mask=lanes < n, other=0.0)": "`other` is for copies into a buffer",
    "dsa.to_tensor(values)": "`memref` must be a buffer",
    "dsa.to_tensor(buffer, target_shape=[5, 5])": "number of elements",
    "dsa.to_buffer(n)": "at least one dimension",
    "dsa.to_buffer(lanes, bind_buffer=buffer)": "shape and dtype must be the same",
    "dsa.to_buffer(values, dsa.L1, buffer)": "`bind_buffer` is in UB",
    "dsa.subview(buffer, [20], [8], [1])": "indices 20 to 27 of dimension 0, which has size 24",
    "dsa.subview(buffer, [n], [13], [2])": "indices 0 to 24",
    "dsa.subview(buffer, [0], [8], [0])": "`strides` must be at least 1",
    "dsa.subview(buffer, [0], [2, 4], [1, 1])": "`sizes` needs one entry",
    "dsa.add(buffer, values, buffer)": "`other` must be a buffer",
    "dsa.max(buffer, buffer, dsa.subview(buffer, [0], [8], [1]))": "`result` is a fp32 buffer of shape .8.",
    "dsa.extract_slice(values, [-1], [8], [1])": "out of range",
    "dsa.extract_slice(buffer, [0], [8], [1])": "`ful` must be a tensor",
    "dsa.insert_slice(values, lanes, [0])": "rank and dtype",
    "dsa.insert_slice(values, values, [0], [8], [1])": r"`sub` has shape \[24\]",
    "dsa.extract_element(values, [24])": "index 24 of dimension 0",
    "dsa.extract_element(values, [lanes])": "integer scalars",
    "at = 30\ndsa.extract_element(values, [at])  #!": "index 30",
    "tl.store(x + lanes, buffer)": "a buffer is read with to_tensor",
    "tl.dot(dsa.alloc([24, 24], tl.float32), values[:, None])": "a buffer is read with to_tensor",
    "tl.load(buffer)": "a buffer is read with to_tensor",
    "tl.sum(buffer)": "a buffer is read with to_tensor",
    "buffer[0]": "sliced with subview",
    "tl.load(ring)": "expected a tensor, not a Pipe",
    "with tle.scope:  #!\n    pass": "takes a call",
    "tle.pipe(capacity=2, type=buffer)": "cannot be called `type`",
    "buffer if n > 0 else values": "inconsistent types",
    "buffer + 1": "Buffer|__add__",
    "dsa.hint(inter_no_alias=True)": "only stand in a `with`",
    "steps = dsa.pipeline(4)": "only stand in a `for`",
    "with dsa.hint(inter_no_alias=n):  #!\n    pass": "needs a compile-time",
    "for i in dsa.pipeline(n, num_stages=n):  #!\n    pass": "`num_stages` must hold compile-time",
    "for i in dsa.pipeline(n, num_stages=99):  #!\n    pass": "at most 16",
    "for i in range(0, n, 0):  #!\n    pass": "step must not be zero",
    "for i in (1, 2):  #!\n    pass": "for name in range",
    "for i in range(n):\n    pass\ntl.store(x + i, 1.0)  #!": "`i` has no value after its loop",
    "for i in range(n):  #!\n    buffer = dsa.alloc([8], tl.float32, dsa.UB)": "`buffer` enters the loop as",
    "if n > 0:  #!\n    buffer = dsa.alloc([24], tl.float32, dsa.L1)": "redefines it",
    "pair = n, n\nfor i in range(n):  #!\n    pair = n, 0.5": "`pair` enters the loop as",
    "space = dsa.UB\nif n > 0:  #!\n    space = dsa.L1": "`space` is UB, so a run-time `if` cannot assign it L1",
    "for i in range(n):\n    return  #!": "`return` cannot stand inside a loop",
    "first = second = n": "no chained assignment",
    "with tle.scope(core_mode='scalar'):  #!\n    pass": "'cube' or 'vector'",
    "with tle.scope(role='a'):  #!\n    return": "`return` cannot stand inside a scope",
    "with tle.scope(role='a'):\n    with tle.scope(role='b'):  #!\n        tl.store(x, 1.0)": "cannot stand inside",
    "with tle.scope('cube'):\n    dsa.sync_block_set('vector', 'cube', 0)  #!": "for the vector core",
    "dsa.sync_block_set('cube', 'cube', 0)": "between 'cube' and 'vector'",
    "dsa.sync_block_wait('cube', 'vector', 16)": "between 0 and 15",
    "tle.pipe(capacity=3, rows=buffer)": r"must be a buffer of shape \[3, ...\]",
    "ring.reader('other')": "is not one of them",
    "ring.writer().acquire(0).columns": "no field `columns`",
    "tl.load(x + lanes, mask=lanes)": "must be boolean",
    "tl.load(x + lanes, boundary_check=(0,))": "for block pointers",
    "tl.sum(values, axis=3)": "axis",
    "tl.static_assert(lanes.shape[0] == 3, 'three lanes')": "static assertion failed: three lanes",
    "tl.arange(0, 2**21)": "exceeds triton maximum",
    "undefined_name": "undefined_name is not defined",
    "kernel(x, n)": "calls itself without a compile-time end; .* write a loop",
    "tl.arange(0, 32 / 2)": "16.0 is a float.*`//`",
    "tl.zeros([32 / 2], tl.float32)": "16.0 is a float.*`//`",
    "values.reshape(24 / 2, 2)": "12.0 is a float.*`//`",
    "dsa.alloc([32 / 2], tl.float32, dsa.UB)": "16.0 is a float.*`//`",
    "tl.arange(0, n)": "known only at run time; annotate",
    "tl.arange(0, WIDE)": r"16 is a numpy.int64.*int\(\.\.\.\)",
    "tl.zeros([WIDE], tl.float32)": "16 is a numpy.int64",
    "values + WIDE": "16 is a numpy.int64",
    "np.exp(values)": "`np.exp` runs in Python.*use `tl.exp`",
    "torch.exp(values)": "`torch.exp` runs in Python.*use `tl.exp`",
    "torch.hypot(values, values)": "`torch.hypot` runs in Python.*a helper with @triton.jit",
    "float(n)": r"`float` runs in Python.*`.to\(tl.float32\)`",
    "abs(values)": "`abs` is a Python function.*use `tl.abs`",
    "undecorated(values)": "`undecorated` is a Python function.*@triton.jit",
    "x.shape[0]": "`x.shape` is empty.*pass its sizes",
    "x.stride(0)": "`x` has no `stride`.*pass its sizes",
    "len(x)": "pass its sizes",
    "x.numel()": "`x.numel` is no method.*pass its sizes",
    "tl.zeros((4,), torch.float32)": "torch.float32 is PyTorch.s.*tl.float32",
    "x[3]": "`x` is a pointer.*tl.load",
    "values.shape[1]": "index 1 is out of range for `values.shape`, which has length 1",
    "TABLE['rows']": "`TABLE` has no key 'rows'",
    "print(n)": r'takes a string first.*print\("n", n\)',
    "tl.device_print(values, hex=True)": "takes a string first",
}


@pytest.mark.parametrize(("mistake", "complaint"), MISTAKES.items(), ids=list(MISTAKES))
def test_mistake(tmp_path, mistake, complaint):
    body = mistake if "#!" in mistake else f"{mistake}  #!"
    kernel = kernel_from(PRELUDE + textwrap.indent(body, "    "), tmp_path)
    with pytest.raises(tle.CompileError) as raised:
        tle.compile(kernel, torch.float32, 7, target="check")
    assert re.search(complaint, raised.value.message) and not isinstance(raised.value, InternalError)
    assert (raised.value.file, raised.value.line) == (kernel.fn.__code__.co_filename, line_of(kernel, "#!"))


@triton.jit
def inner(buffer):
    return 1 + dsa.to_tensor(buffer, target_shape=[7])


@triton.jit
def middle(buffer):
    return inner(buffer)


@triton.jit
def outer(out):
    tl.store(out + tl.arange(0, 8), middle(dsa.alloc([8], tl.float32, dsa.UB)))


def test_an_error_shows_a_caret_and_the_call_chain_and_survives_pickling():
    with pytest.raises(triton.CompilationError) as raised:
        outer[(1,)](torch.zeros(8))
    error = pickle.loads(pickle.dumps(raised.value))
    assert type(error) is tle.CompileError
    assert str(error).splitlines()[1:] == [
        f"{__file__}:{line_of(inner, 'return')}: in inner",
        "    return 1 + dsa.to_tensor(buffer, target_shape=[7])",
        "               ^",
        f"  called from {__file__}:{line_of(middle, 'return')}: in middle",
        "    return inner(buffer)",
        f"  called from {__file__}:{line_of(outer, 'store')}: in outer",
        "    tl.store(out + tl.arange(0, 8), middle(dsa.alloc([8], tl.float32, dsa.UB)))",
    ]


@triton.jit
def countdown(value, DEPTH: tl.constexpr):
    if DEPTH == 0:
        return value
    else:
        return countdown(value, DEPTH - 1) + 1


@triton.jit
def recursive(out, DEPTH: tl.constexpr):
    tl.store(out, countdown(tl.load(out), DEPTH))


def test_recursion_that_ends_too_late_is_not_called_endless():
    out = torch.zeros(1)
    recursive[(1,)](out, 31)
    assert out.item() == 31
    with pytest.raises(tle.CompileError, match=r"calls can nest 32 deep.*static_range") as raised:
        recursive[(1,)](out, 40)
    assert raised.value.line == line_of(countdown, "DEPTH - 1")


def test_another_key_error_is_not_called_recursion(monkeypatch):
    monkeypatch.setattr("tle_codegen.frontend.generator.is_network", lambda function: {}["missing"])
    with pytest.raises(tle.CompileError, match="there is no key 'missing'"):
        recursive[(1,)](torch.zeros(1), 1)


def test_a_kernels_name_is_ascii(tmp_path):
    kernel = kernel_from("@triton.jit\ndef 加(x):\n    pass\nkernel = 加", tmp_path)
    with pytest.raises(tle.CompileError, match="must be ASCII") as raised:
        kernel[(1,)](torch.zeros(1))
    assert raised.value.line == line_of(kernel, "def")


def test_the_language_works_only_in_kernels():
    with pytest.raises(RuntimeError, match="only in a kernel"):
        dsa.alloc([8], tl.float32, dsa.UB)


@triton.jit
def starved(out):
    ring = tle.pipe(capacity=2, name="rows")
    with tle.scope(role="producer"):
        for step in range(3):
            ring.writer().acquire(step)
            ring.writer().commit(step)
    with tle.scope(role="consumer"):
        ring.reader().wait(0)
        tl.store(out, 1.0)


@pytest.mark.parametrize("target", ["cpu", "check"])
def test_a_wait_that_can_never_finish_raises(target):
    with tle.target(target), pytest.raises(tle.CheckError) as raised:
        starved[(3,)](torch.zeros(1))
    assert (raised.value.kind, raised.value.line) == ("deadlock", line_of(starved, "acquire"))
