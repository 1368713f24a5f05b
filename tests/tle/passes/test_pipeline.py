"""The pass manager, and the fallbacks that a pass may report."""

import warnings
from contextlib import suppress

import pytest
import torch

import tle
from helpers import kernel_from
from ir_text import parse
from tle_codegen import errors, ir, passes
from tle_codegen.cpu import target as cpu
from tle_codegen.pipeline import Context, Pass, run_passes

FUNCTION = "tt.func @f(%c: i1) {\n tt.assume %c  // k.py:7\n tt.return\n}"
SOURCE = "@triton.jit\ndef kernel(x, n):\n    tl.store(x, n)"


def misspell(function):
    function = ir.Rewriter().run(function)
    function.body.ops[0].name = "tt.asume"
    return function


@pytest.mark.parametrize(
    "steps, complaint",
    [
        ([Pass.of(misspell), passes.SIMPLIFY], "after the pass misspell: .* is not declared"),
        ([passes.RESOLVE_BUFFERS], "resolve_buffers needs the level THREADS, not KERNEL"),
        ([passes.FORM_THREADS.only_if(lambda *_: False), passes.RESOLVE_BUFFERS], "needs the level THREADS"),
        ([Pass.of(passes.simplify, removes={"tt.assume"})], "simplify has left a tt.assume"),
    ],
)
def test_a_pass_is_held_to_its_contract(steps, complaint):
    with pytest.raises(errors.InternalError, match=complaint):
        run_passes(steps, parse(FUNCTION), Context())


def test_passes_share_a_context_and_may_end_in_text():
    shout = Pass("shout", lambda text, context: text.upper(), when=lambda text, context: context.options["loud"])
    steps = [Pass.of(ir.print_function), shout]
    texts = [run_passes(steps, parse(FUNCTION), Context(options={"loud": loud})) for loud in (False, True)]
    assert [text[:7] for text in texts] == ["tt.func", "TT.FUNC"]


def test_a_dump_has_every_pass_of_a_cached_kernel_and_of_a_failure(tmp_path, monkeypatch):
    def compile_it():
        return tle.compile(kernel_from(SOURCE, tmp_path), torch.int32, 7, target="cpu")

    compiled = compile_it()
    monkeypatch.setenv("TLE_DUMP", str(tmp_path))
    compile_it()
    (folder,) = (tmp_path / "passes").iterdir()
    times = [line.split() for line in (folder / "times.txt").read_text().splitlines()]
    unconditional = [(step.name, "ms") for step in cpu.PASSES if step.name != "meshes_to_workspace"]
    assert [(name[4:], unit) for name, _, unit in times[1:]] == unconditional
    assert (folder / "000-input.tle").read_text() == compiled.asm["tle"]
    assert all(parse(file.read_text()).name == "kernel" for file in folder.glob("*.tle"))
    assert "func.func" in next(folder.glob("*-emit.txt")).read_text()

    monkeypatch.setattr(cpu, "PASSES", [passes.SIMPLIFY, Pass("crash", lambda *_: 1 / 0)])
    with pytest.raises(errors.InternalError, match="ZeroDivisionError"):
        compile_it()
    assert sorted(file.name for file in folder.iterdir()) == ["000-input.tle", "001-simplify.tle", "times.txt"]
    assert (folder / "times.txt").read_text().endswith("failed\n")


@pytest.fixture
def falling(tmp_path, monkeypatch):
    """Makes kernels for which the CPU falls back inside a retry, if `n` is the constant 1."""

    def retry(function, context):
        with suppress(tle.CompileError), errors.attempt():
            errors.fall_back("this form failed", function.location)
            raise tle.CompileError("no")
        with suppress(tle.CompileError):
            if len(function.args) == 1:
                errors.fall_back("this form is slow", function.location)
        return function

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cpu, "PASSES", [Pass("retry", retry), *cpu.PASSES])
    return lambda: kernel_from(SOURCE, tmp_path)


def test_a_fallback_warns_and_is_an_error_when_strict_from_every_cache(falling, monkeypatch):
    x, kernel = torch.zeros(1, dtype=torch.int32), falling()
    with pytest.raises(tle.CompileError, match="this form is slow") as raised:
        kernel[(1,)](x, 1)
    assert x.item() == 0
    monkeypatch.setattr(cpu, "PASSES", None)  # from here on the kernel comes from the disk, or from memory
    monkeypatch.delenv("TLE_STRICT")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel[(1,)](x, 1)
        kernel[(1,)](x, 1)
    assert [(str(each.message), each.lineno) for each in caught] == [("this form is slow", raised.value.line)]
    assert x.item() == 1 and issubclass(caught[0].category, tle.KernelWarning)
    monkeypatch.setenv("TLE_STRICT", "1")
    for cached in (kernel, falling()):
        with pytest.raises(tle.CompileError, match="this form is slow"):
            cached[(1,)](x, 1)


@pytest.mark.falls_back("cpu", match="is slow")
def test_a_test_can_expect_a_fallback(falling):
    x = torch.zeros(1, dtype=torch.int32)
    falling()[(1,)](x, 1)
    assert x.item() == 1


@pytest.mark.falls_back("cuda", match="is slow")
def test_a_fallback_is_expected_by_target():
    errors.issue([errors.Fallback("it is slow", parse(FUNCTION).location)], "cuda:90")
    with pytest.raises(tle.CompileError, match="is slow"):
        errors.issue([errors.Fallback("it is slow", parse(FUNCTION).location)], "cpu")
