"""TLE IR as text: the parser, and shared passes on a few lines of IR."""

import importlib
import inspect
import math
import re
from pathlib import Path

import pytest
import torch

import tensor_cores
import tle_codegen
from ir_text import assert_rewrites, parse
from tle.runtime.dispatcher import Dispatcher
from tle_codegen import ir, passes
from tle_codegen.errors import CompileError, collect_warnings
from tle_codegen.passes.carried_offsets import carry_offsets
from tle_codegen.passes.dead_code import remove_dead_code
from tle_codegen.target import AliasAssumptions, get_target

ROOT = Path(tle_codegen.__file__).parent
DOCUMENTED = [
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(ROOT.rglob("*.py"))
    if "Before::" in file.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", DOCUMENTED)
def test_a_pass_does_what_its_docstring_shows(module):
    functions = inspect.getmembers(importlib.import_module(module), inspect.isfunction)
    shown = [run for _, run in functions if run.__module__ == module and "Before::" in (run.__doc__ or "")]
    assert shown
    for run in shown:
        assert_rewrites(run, *re.split("Before::|After::", run.__doc__)[1:])


class Lowered(BaseException):
    """Ends a compile where another compiler would take over."""


@pytest.mark.parametrize("target", ["cpu", "cuda:90", "Ascend910B4"])
def test_what_every_rewrite_makes_of_a_real_kernel_verifies_and_is_read_back(target, monkeypatch):
    run, texts = ir.Rewriter.run, set()

    def record(self, function):
        texts.add(ir.print_function(ir.verify(result := run(self, function))))
        return result

    def stop(*args, **kwargs):
        raise Lowered

    monkeypatch.setattr(ir.Rewriter, "run", record)
    for name in ("native.compile_for_cpu", "native.run_passes", "gpu.ttir._Printer"):
        monkeypatch.setattr(f"tle_codegen.{name}", stop)
    half, single = torch.empty(16, dtype=torch.float16), torch.empty(16)
    source = Dispatcher.of(tensor_cores.matmul, target).source([half, half, single, 5, 64, 16, 32, 2], {})
    with pytest.raises(Lowered), collect_warnings():
        get_target(target).compile(source, {})
    assert len(texts) > 5
    for text in texts:
        assert ir.print_function(parse(text)) == text


def test_awkward_names_attributes_and_facts_are_read_back():
    text = r"""tt.func @f(%x.1: !tt.ptr<!tt.ptr<f32>> {tt.divisibility = (16,)}, %x: i32) {
  %x#1 = arith.constant {value = -inf} : f32  // it's (a) file.py:3
  tt.print %x, %x#1 {prefix = 'a, "b" = {\'// c:1\n', hex = False, signed = (True, False)} hints{a.b = [1, 2]}
  %0 = llvm.mlir.undef : !llvm.struct<(f32, f32)>
  tt.return
}
"""
    function = parse(text)
    constant, printing = function.body.ops[:2]
    assert ir.print_function(function) == text
    assert function.args[0].facts == {"tt.divisibility": (16,)} and constant.attrs["value"] == -math.inf
    assert (printing.attrs["prefix"], printing.hints) == ('a, "b" = {\'// c:1\n', {"a.b": [1, 2]})


@pytest.mark.parametrize("line", ["tt.assume %undefined", "%x = ub.poison", "%x = ub.poison : f31", "?"])
def test_the_parser_names_the_line_of_a_mistake(line):
    with pytest.raises(CompileError, match="cannot parse") as raised:
        ir.parse_function(f"tt.func @f() {{\n{line}\ntt.return\n}}")
    assert raised.value.line == 2


def test_dead_code_goes_with_the_values_that_a_loop_carries_for_it():
    before = """
    tt.func @f(%p: !tt.ptr<i32>, %n: i32) {
      %last = scf.for %n, %n, %n, %n : i32
      (%i: i32, %sum: i32) {
        %x = tt.load %p : i32
        %y = tt.load %p {volatile = True} : i32
        %next = arith.addi %sum, %x : i32
        scf.yield %next
      }
      tt.return
    }"""
    after = """
    tt.func @f(%p: !tt.ptr<i32>, %n: i32) {
      scf.for %n, %n, %n
      (%i: i32) {
        %y = tt.load %p {volatile = True} : i32
        scf.yield
      }
      tt.return
    }"""
    assert_rewrites(remove_dead_code, before, after)


def test_a_loop_carries_one_offset_for_a_tensor_of_pointers():
    function = parse("""
    tt.func @f(%p: tensor<4x!tt.ptr<f32>>, %v: tensor<4xf32>, %n: i32) {
      %last = scf.for %n, %n, %n, %p : tensor<4x!tt.ptr<f32>>
      (%i: i32, %q: tensor<4x!tt.ptr<f32>>) {
        tt.store %q, %v
        %step = tt.splat %n : tensor<4xi32>
        %next = tt.addptr %q, %step : tensor<4x!tt.ptr<f32>>
        scf.yield %next
      }
      tt.return
    }""")
    (loop,) = (op for op in ir.verify(passes.simplify(carry_offsets(function))).walk() if op.name == "scf.for")
    assert [init.type for init in loop.named.inits] == [ir.I64]


def test_scopes_become_threads():
    before = """
    tt.func @f(%n: i32) {
      tle.scope {role = 'a'}
      {
        tt.print %n {prefix = 'a', hex = False, signed = (True,)}
        scf.yield
      }
      tle.scope {role = 'b'}
      {
        tt.barrier
        scf.yield
      }
      tt.return
    }"""
    after = before.replace("tle.scope {role = 'a'}", "tle.concurrent {threads = ('a', 'b')}")
    after = after.replace("      tle.scope {role = 'b'}\n", "")
    assert_rewrites(lambda function: passes.form_threads(function, AliasAssumptions()), before, after)
