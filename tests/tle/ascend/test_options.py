"""What each launch option and hint hands to the vendor compiler."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from tle_codegen.ascend.toolchain import Toolchain


@pytest.fixture
def flags(monkeypatch):
    """Compiles a kernel on ``float32`` tensors with the real compiler, and returns the flags that it got."""
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    commands, compile = [], Toolchain.compile
    monkeypatch.setattr(
        Toolchain,
        "compile",
        lambda self, text, flags, *rest: commands.append(flags) or compile(self, text, flags, *rest),
    )

    def run(kernel, target="Ascend910B4", **options):
        tle.compile(triton.jit(kernel.fn), torch.float32, torch.float32, target=target, **options)
        return set(commands[-1])

    return run


@triton.jit
def double(x, out):
    tl.store(out + tl.arange(0, 64), tl.load(x + tl.arange(0, 64)) * 2)


@triton.jit
def exp_of_square(x, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(out + tile, tl.exp(tl.dot(tl.load(x + tile), tl.load(x + tile))))


PASSED_ON = {
    "limit_auto_multi_buffer_only_for_local_buffer": (True, "--limit-auto-multi-buffer-only-for-local-buffer=true"),
    "set_workspace_multibuffer": (2, "--set-workspace-multibuffer=2"),
    "enable_ubuf_saving": (True, "--enable-ubuf-saving=true"),
    "enable_hivm_auto_cv_balance": (True, "--enable-hivm-auto-cv-balance=true"),
    "tile_mix_vector_loop": (2, "--tile-mix-vector-loop=2"),
    "tile_mix_cube_loop": (4, "--tile-mix-cube-loop=4"),
    "enable_nd2nz_on_vector": (True, "--enable-hivm-nd2nz-on-vector=true"),
    "sync_solver": (False, "--enable-hivm-graph-sync-solver=false"),
    "inject_barrier_all": (True, "--enable-hivm-inject-barrier-all-sync=true"),
    "inject_block_all": (True, "--enable-hivm-inject-block-all-sync=true"),
}


def test_the_compiler_takes_each_option_as_a_flag(flags):
    given = flags(double, **{name: value for name, (value, _) in PASSED_ON.items()})
    assert {flag for _, flag in PASSED_ON.values()} <= given


def test_options_that_could_change_results_are_set_from_the_kernel(flags):
    options = {"disable_auto_inject_block_sync": True, "disable_auto_cv_work_space_manage": True}
    assert flags(double, enable_auto_bind_sub_block=False, **options) == flags(double)


def test_options_for_950_warn_on_other_chips(flags):
    options = {"enable_mixed_cv": True, "enable_auto_vectorize_v2": False}
    expected = {"--enable-mixed-cv=true", "--enable-auto-vectorize-v2=false"}
    assert expected <= flags(double, "Ascend950", **options)
    with pytest.warns(tle.KernelWarning, match="it is for 950 chips") as warned:
        assert expected.isdisjoint(flags(double, **options))
    assert len(warned) == 2


def test_another_compile_mode_warns(flags):
    with pytest.warns(tle.KernelWarning, match="compile_mode='simt' has no effect"):
        flags(double, compile_mode="simt")


def test_a_scheduled_kernel_has_defaults_that_a_launch_can_change(flags):
    defaults = {"--enable-ubuf-saving=true", "--enable-hivm-graph-sync-solver=false"}
    assert defaults <= flags(exp_of_square)
    assert defaults.isdisjoint(flags(exp_of_square, enable_ubuf_saving=False, sync_solver=True))


@dsa.register_custom_op
class linked_routine:
    core, pipe, mode = dsa.CORE.VECTOR, dsa.PIPE.PIPE_V, dsa.MODE.SIMD
    symbol, bitcode = "linked_routine", __file__


def test_the_bitcode_of_a_custom_op_is_linked(flags):
    @triton.jit
    def kernel(x, out):
        values = tl.load(x + tl.arange(0, 32))
        tl.store(out + tl.arange(0, 32), dsa.custom("linked_routine", values, out=values))

    assert f"--link-aicore-bitcode={__file__}" in flags(kernel)


@triton.jit
def hinted(x, n, NAME: tl.constexpr, VALUE: tl.constexpr):
    for start in range(0, n, 64):
        values = tl.load(x + start + tl.arange(0, 64))
        dsa.compile_hint(values, NAME, VALUE)
        tl.store(x + start + tl.arange(0, 64), values * 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mayDiscretememaccess", None),
        ("disable_bubble_up", None),
        ("hivm.tile_mix_cube_num", 2),
        ("hivm.multi_buffer", 3),
    ],
)
def test_a_hint_becomes_a_mark(name, value):
    linalg = tle.compile(hinted, torch.float32, 640, name, value, target="Ascend910B4").asm["linalg"]
    assert any("annotation.mark" in line and name in line for line in linalg.splitlines())
    assert value is None or f"{name} = {value}" in linalg


@pytest.mark.parametrize("target", ["Ascend910B4", "cpu"])
def test_a_hint_that_would_change_results_is_refused(target):
    with pytest.raises(tle.CompileError, match="'bitwise_mask' would change results"):
        tle.compile(hinted, torch.float32, 640, "bitwise_mask", None, target=target)
