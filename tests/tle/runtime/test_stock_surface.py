"""What host code and tools that were written for Triton or its forks ask of a launch."""

import dataclasses
import time
import warnings

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.amd.compiler import HIPOptions
from triton.backends.nvidia.compiler import CUDAOptions

import tle
from helpers import IMPORTS, run_python
from tle.runtime.options import LAUNCH_OPTIONS


def ramp_kernel(**options):
    @triton.jit(**options)
    def ramp(out, N: tl.constexpr, start, STEP: tl.constexpr = 1):
        tl.store(out + tl.arange(0, N), start + STEP * tl.arange(0, N))

    return ramp


def test_a_compiled_kernel_launches_with_or_without_its_constexprs():
    out = torch.zeros(4, dtype=torch.int32)
    ready = ramp_kernel().warmup(out, 4, 5, 2, grid=(1,))
    ready[(1, 1, 1)](out, 7, stream=0)
    assert out.tolist() == [7, 9, 11, 13]
    ready.run(1, 1, 1, 0, ready.function, ready.packed_metadata, None, None, None, out, 4, 3, 2)
    assert out.tolist() == [3, 5, 7, 9]
    with pytest.raises(TypeError, match="takes 4 arguments, not 3"):
        ready[(1,)](out, 4, 7)


def test_every_option_of_triton_is_known():
    assert {field.name for kind in (CUDAOptions, HIPOptions) for field in dataclasses.fields(kind)} <= LAUNCH_OPTIONS


def test_an_option_with_no_effect_says_so_once():
    kernel, out = ramp_kernel(), torch.zeros(8)
    with warnings.catch_warnings(record=True) as caught, triton.knobs.compilation.scope():
        warnings.simplefilter("always")
        triton.knobs.compilation.instrumentation_mode = "consan"
        for size in (4, 8, 8):
            kernel[(1,)](out, size, 0, has_auto_blockify_blacklist_op=True, multibuffer=True, num_warps=2)
    assert [str(each.message).split()[3] for each in caught] == [
        "has_auto_blockify_blacklist_op",
        "instrumentation_mode",
    ]
    assert out.tolist() == list(range(8))


def test_the_default_depth_of_imprecise_sums_is_an_option():
    @triton.jit
    def square(x, out):
        offsets = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
        tl.store(out + offsets, tl.dot(tl.load(x + offsets), tl.load(x + offsets)))

    compiled = tle.compile(square, torch.float8_e5m2, torch.float32, target="check", max_num_imprecise_acc_default=32)
    assert "max_imprecise = 32" in compiled.asm["tle"]


def test_launch_hooks_get_the_kernels_launch_metadata(monkeypatch):
    kernel = ramp_kernel(launch_metadata=lambda grid, metadata, arguments: {"bytes": grid[0] * arguments["N"] * 4})
    out, seen = torch.zeros(4), []
    for hook in ("launch_enter_hook", "launch_exit_hook"):
        monkeypatch.setattr(triton.knobs.runtime, hook, lambda lazy: seen.append((lazy.get(), out.sum().item())))
    kernel[(2,)](out, 4, 0)
    assert [(data["name"], data["bytes"], total) for data, total in seen] == [("ramp", 32, 0), ("ramp", 32, 6)]


@tle.jit
def positive(x):
    tl.device_assert(tl.load(x) > 0, "not positive")


def test_assertions_are_off_without_debug():
    positive[(1,)](torch.zeros(1))
    compiled = [tle.compile(positive, torch.float32, target="cuda:80", debug=debug) for debug in (False, True)]
    assert ["__assertfail" in each.asm["ptx"] for each in compiled] == [False, True]


def test_triton_debug_turns_assertions_on(tmp_path):
    script = f"""{IMPORTS}
@tle.jit
{positive.src}
try:
    positive[(1,)](torch.zeros(1))
except tle.LaunchError as error:
    print(error.message)
"""
    assert "not positive" in run_python(script, tmp_path, TRITON_DEBUG="1")


def test_tritons_compile_hooks_do_not_fire(monkeypatch):
    seen, out = [], torch.zeros(4)
    for hook in ("jit_cache_hook", "jit_post_compile_hook"):
        monkeypatch.setattr(triton.knobs.runtime, hook, lambda **event: seen.append(event))
    ramp_kernel()[(1,)](out, 4, 0)
    assert out.tolist() == [0, 1, 2, 3] and not seen


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton's own driver answers")
def test_without_a_gpu_tritons_driver_and_timer_answer_for_the_cpu():
    calls = []
    assert triton.runtime.driver.active.get_active_torch_device().type == "cpu"
    assert triton.testing.do_bench(lambda: calls.append(time.sleep(0.001)), warmup=1, rep=1) >= 1 and calls


def test_the_binary_is_there_for_whoever_asks():
    asm = tle.compile(ramp_kernel(), torch.int32, 4, 5, target="cuda:90").asm
    assert asm["cubin"].startswith(b"\x7fELF") and "STG" in asm["sass"]
    assert "cubin" in asm and asm.get("hsaco") is None and all(isinstance(text, str) for text in asm.values())
