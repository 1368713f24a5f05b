import threading
from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import kernel_from
from tle.runtime.dependencies import uses_tle


@triton.jit
def fill(out, n, VALUE: tl.constexpr, BLOCK: tl.constexpr = 8):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + lanes, 2**24 + 1 + tl.zeros([BLOCK], tl.int32) * VALUE, mask=lanes < n)


def test_a_plain_kernel_runs_on_cpu_tensors_with_a_grid_function():
    out = torch.zeros(20, dtype=torch.int32)
    compiled = fill[lambda meta: [triton.cdiv(20, meta["BLOCK"])]](out, n=20, VALUE=1, num_warps=8, multibuffer=True)
    assert out.tolist() == [2**24 + 1] * 20
    assert compiled.target == "cpu" and {"tle", "linalg"} <= compiled.asm.keys()


def test_constants_that_compare_equal_are_different_kernels():
    outs = torch.zeros(2, 8, dtype=torch.int32)
    fill[(1,)](outs[0], 8, 1)
    fill[(1,)](outs[1], 8, 1.0)
    assert outs[:, 0].tolist() == [2**24 + 1, 2**24]


def test_empty_grids_and_warmups_run_nothing():
    out = torch.zeros(8, dtype=torch.int32)
    fill[(0, 5)](out, 8, 1)
    compiled = fill.warmup(out, 8, 1, grid=(1,))
    assert not out.any()
    compiled[(1, 1, 1)](out, 8, 1, 8)
    assert out.all()
    with pytest.raises(TypeError, match=r"compiled for `out` of torch\.int32, not of torch\.int8"):
        compiled[(1, 1, 1)](out.to(torch.int8), 8, 1, 8)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_kernel_compiled_for_a_missing_gpu_says_so():
    out = torch.zeros(8, dtype=torch.int32)
    with pytest.raises(tle.SetupError, match="compiled for a GPU"):
        tle.compile(fill, out, 8, 1, target="cuda:90")[(1,)](out, 8, 1, 8)


@pytest.mark.parametrize("grid", [4, (1.5,), (1, 1, 1, 1), (-1,), (2**31,)], ids=str)
def test_a_bad_grid_is_refused(grid):
    with pytest.raises(tle.LaunchError, match="grid"):
        fill[grid](torch.zeros(8), 8, 1)


def test_bad_arguments_are_named():
    out = torch.zeros(8)
    with pytest.raises(KeyError, match="did you mean 'num_warps'"):
        fill[(1,)](out, 8, 1, num_wraps=4)
    with pytest.raises(TypeError, match=r"fill: missing .* 'VALUE'"):
        fill[(1,)](out, 8)
    with pytest.raises(KeyError, match="did you mean 'BLOCK'"):
        tle.analysis.check_bounds(fill, (1,), out, 8, 1, BLOKC=16)
    with pytest.raises(TypeError, match="no type for tensors of 'complex64'"):
        fill[(1,)](out.to(torch.complex64), 8, 1)
    with pytest.raises(tle.LaunchError, match="'meta'"):
        fill[(1,)](out.to("meta"), 8, 1)
    with pytest.raises(ValueError, match="unknown target 'tpu'"):
        tle.compile(fill, out, 8, 1, target="tpu")
    with pytest.raises(ValueError, match="not on 'cuda:90'"), tle.target("cuda:90"):
        pass


def test_the_target_is_local_to_the_thread_and_beats_the_environment(monkeypatch):
    def target():
        return fill[(1,)](torch.zeros(8), 8, 1).target

    seen = []
    with tle.target("check"):
        other = threading.Thread(target=lambda: seen.append(target()))
        other.start()
        other.join()
        seen.append(target())
    monkeypatch.setenv("TLE_TARGET", "check")
    seen.append(target())
    with tle.target("cpu"):
        seen.append(target())
    assert seen == ["cpu", "check", "check", "cpu"]


@triton.autotune([triton.Config({"BLOCK": size}) for size in (24, 48, 2**21)], key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def tuned(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    buffer = dsa.alloc([BLOCK], tl.float32, dsa.UB)
    dsa.copy(x + start + tl.arange(0, BLOCK), buffer, None if EVEN else [n - start])
    dsa.copy(buffer, out + start + tl.arange(0, BLOCK), [n - start])


def test_tritons_autotuner_and_heuristics_skip_what_does_not_fit():
    x, out = torch.randn(120), torch.zeros(120)
    tuned[lambda meta: (triton.cdiv(120, meta["BLOCK"]),)](x, out, 120)
    assert torch.equal(out, x) and tuned.best_config.kwargs["BLOCK"] in (24, 48)
    assert tle.compile(tuned, x, out, 120, target="cpu").memory["UB"] == 24 * 4


class Scaled(NamedTuple):
    data: object
    factors: object


@triton.jit
def apply(source, out, FUNCTION: tl.constexpr):
    tl.store(out, FUNCTION(tl.load(source.data) * source.factors[0] * source.factors[1]))


@triton.jit
def through_a_buffer(value):
    return tl.sum(dsa.to_tensor(dsa.to_buffer(tl.full([3], value, tl.float32))))


def test_tuples_and_helpers_as_arguments():
    out = torch.zeros(1)
    apply[(1,)](Scaled(torch.tensor([2.0]), (1, 5.0)), out, through_a_buffer)
    assert out.item() == 30


class Swapped(NamedTuple):
    factors: object
    data: object


@triton.jit
def pick(out, pair, PAIR: tl.constexpr):
    tl.store(out, pair.data * 10 + PAIR.data)


def test_named_tuples_that_compare_equal_are_different_kernels():
    outs = torch.zeros(3, 1)
    pick[(1,)](outs[0], Scaled(2, 3), Scaled(2, 3))
    pick[(1,)](outs[1], Swapped(2, 3), Scaled(2, 3))
    pick[(1,)](outs[2], Scaled(2, 3), Swapped(2, 3))
    assert outs.flatten().tolist() == [22, 32, 23]


NAN = tl.constexpr(float("nan"))


@triton.jit
def spoil(kernel):
    tl.store(kernel, NAN)


def test_an_argument_called_kernel_and_a_global_that_differs_from_itself():
    out = torch.zeros(1)
    spoil[(1,)](kernel=out)
    assert out.isnan()


SETTINGS = """
import types

settings = types.ModuleType("settings")
settings.sizes = [{size}]

@triton.jit
def kernel(out):
    tl.store(out, settings.sizes[0])
"""


def test_a_constant_behind_an_attribute_is_part_of_the_cache_key(tmp_path):
    for size in (3, 5):
        out = torch.zeros(1)
        kernel_from(SETTINGS.format(size=size), tmp_path)[(1,)](out)
        assert out.item() == size


def test_a_cache_hit_warns_once(tmp_path):
    for _ in range(2):
        kernel = kernel_from("@triton.jit\ndef kernel(x):\n    tl.store(x, 1)  # @hint: unheard_of", tmp_path)
        with pytest.warns(tle.KernelWarning) as caught, tle.target("check"):
            kernel[(1,)](torch.zeros(1))
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("source", "is_ours"),
    [
        ("@triton.jit\ndef kernel(x):\n    tl.store(x, 1)", False),
        ("@triton.jit\ndef kernel(tle):\n    dsa = tle\n    tl.store(dsa, 1)  # a hint of tle", False),
        ("@tle.jit\ndef kernel(x):\n    tl.store(x, 1)", True),
        ("@triton.jit\ndef kernel(x):\n    tl.load(x)  # @hint: shared_memory", True),
        ("from tle.dsa import pipeline\n@triton.jit\ndef kernel(x):\n    for i in pipeline(x): pass", True),
        ("@triton.jit\ndef helper():\n    return dsa.sub_vec_id()\n@triton.jit\ndef kernel():\n    helper()", True),
    ],
)
def test_which_kernels_are_ours_on_a_gpu(tmp_path, source, is_ours):
    assert uses_tle(kernel_from(source, tmp_path)) == is_ours
