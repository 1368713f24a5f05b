"""No retry hides a fault of TLE, and the author hears only of the fallbacks of what really runs."""

import warnings

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from tle.dsa import _arguments
from tle_codegen import errors, ir
from tle_codegen.target import get_target


def copy_rows(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, offsets < n), offsets < n)


def through_a_buffer(x, n):
    buffer = dsa.alloc([16], tl.float32, dsa.UB)
    dsa.copy(x + tl.arange(0, 16), buffer, [n - 8])


@pytest.fixture
def before_compiling(monkeypatch):
    """Calls a function with each source that the CPU target compiles. No test runs strictly unless it says so."""
    target = get_target("cpu")
    compile = target.compile
    monkeypatch.delenv("TLE_STRICT")
    monkeypatch.setattr("tle.runtime.dispatcher.cached_artifact", lambda key, compile, refresh: compile())
    return lambda see: monkeypatch.setattr(target, "compile", lambda *args: see(args[0]) or compile(*args))


def failing_with_constant_n(error):
    def see(source):
        if "n" not in dict(source.parameters):
            raise error

    return see


def compile_with_one():
    return tle.compile(triton.jit(copy_rows), torch.float32, torch.float32, 1, 8, target="cpu")


def test_the_front_end_does_not_refuse_an_argument_for_being_one():
    assert "%n: i32" in tle.compile(triton.jit(through_a_buffer), torch.float32, 1, target="check").asm["tle"]


@pytest.mark.parametrize("error", [errors.InternalError("broken"), errors.CompileError("broken"), KeyError("broken")])
def test_an_argument_of_one_hides_no_error_of_a_target(before_compiling, error):
    before_compiling(failing_with_constant_n(error))
    with pytest.raises(tle.CompileError, match="broken"):
        compile_with_one()


def test_a_toolchain_that_fails_on_a_constant_one_causes_a_fallback(before_compiling, monkeypatch):
    before_compiling(failing_with_constant_n(errors.ToolchainError("it crashed")))
    with pytest.warns(tle.FallbackWarning, match="arguments that are 1 .* it crashed"):
        assert "%n: i32" in compile_with_one().asm["tle"]
    monkeypatch.setenv("TLE_STRICT", "1")
    with pytest.raises(tle.CompileError, match="TLE_STRICT"):
        compile_with_one()


@pytest.mark.parametrize("n", [1, 12])
@pytest.mark.parametrize("broken", [None, lambda *arguments: ir.I32])
def test_an_accident_in_a_builtin_is_not_blamed_on_the_kernel(monkeypatch, broken, n):
    monkeypatch.setattr(_arguments, "constants", broken)
    with pytest.raises(errors.InternalError, match=r"(?s)fault of TLE.*dsa\.alloc"):
        tle.compile(triton.jit(through_a_buffer), torch.float32, n, target="check")


def block_of(source):
    return next(op.attrs["end"] for op in source.function.walk() if op.name == "tt.make_range")


def tuned(configs=()):
    """A tuner that prefers large blocks, and a launch of it."""
    seen = {}
    kernel = tle.autotune(
        [triton.Config({"BLOCK": block}) for block in configs],
        ["n"],
        pre_hook=lambda arguments, reset_only=False: seen.update(arguments),
        do_bench=lambda run, quantiles: run() or 1 / seen["BLOCK"],
        cache_results=False,
    )(triton.jit(copy_rows))
    x, out = torch.arange(2048.0), torch.zeros(2048)
    return kernel, lambda: kernel[lambda meta: (triton.cdiv(2048, meta["BLOCK"]),)](x, out, 2048)


def falling_back_from(smallest):
    def see(source):
        if block_of(source) >= smallest:
            errors.fall_back(f"slow with {block_of(source)}", source.location)

    return see


def test_the_tuner_drops_no_candidate_for_a_fault_of_ours(before_compiling):
    before_compiling(lambda source: block_of(source) > 512 and {}["broken"])
    with pytest.raises(errors.InternalError, match="broken"):
        tuned()[1]()


def test_only_the_chosen_candidate_warns(before_compiling):
    before_compiling(falling_back_from(1))
    kernel, launch = tuned()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        launch()
        launch()
        assert len(kernel.trials) > 1 and [str(each.message) for each in caught] == ["slow with 2048"]
        kernel.fn[(4,)](torch.zeros(2048), torch.zeros(2048), 2048, BLOCK=512)
        assert [str(each.message) for each in caught[1:]] == ["slow with 512"]


def test_strictly_a_fallback_drops_a_derived_candidate_and_refuses_a_given_one(before_compiling, monkeypatch):
    before_compiling(falling_back_from(1024))
    monkeypatch.setenv("TLE_STRICT", "1")
    kernel, launch = tuned()
    launch()
    assert kernel.best_config.kwargs == {"BLOCK": 512}
    assert any("slow with 1024" in (trial.dropped or "") for trial in kernel.trials)
    with pytest.raises(tle.CompileError, match="slow with 1024"):
        tuned([512, 1024])[1]()
