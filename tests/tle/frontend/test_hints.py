import copy
import warnings
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import kernel_from, line_of
from tle.runtime.dispatcher import Dispatcher
from tle_codegen import ir
from tle_codegen.hints.view import public_name


def hinted(kernel, target, *args):
    """Each op that has hints, with its line."""
    function = Dispatcher.of(kernel, target).source(args or [torch.zeros(1)], {}).function
    return [(op.name, op.location.line, op.hints) for op in function.walk() if op.hints]


@triton.jit
def copy_in(x, buffer):
    dsa.copy(x + tl.arange(0, 8), buffer)  # helper


@triton.jit
def nested(x):
    buffer, lanes = dsa.alloc([8], tl.float32, dsa.UB), tl.arange(0, 8)
    with dsa.hint(inter_no_alias=True):
        copy_in(x, buffer)
        with dsa.hint(inter_no_alias=False), dsa.hint():
            dsa.copy(x + lanes, buffer)  # inner
            dsa.copy(x + lanes, buffer, inter_no_alias=True)  # keyword
        with dsa.hint(dot_pad_only_k=True):
            dsa.copy(x + lanes, buffer)  # transparent
    dsa.copy(buffer, x + lanes)


@pytest.mark.filterwarnings("error")
def test_the_innermost_scope_with_the_key_wins_and_reaches_into_helpers():
    marks = [
        (copy_in, "helper", True),
        (nested, "inner", False),
        (nested, "keyword", True),
        (nested, "transparent", True),
    ]
    expected = [("tle.copy", line_of(kernel, mark), {"inter_no_alias": value}) for kernel, mark, value in marks]
    assert hinted(nested, "check") == expected


COMMENTED = """
@triton.jit
def kernel(x):
\t# 注释 先读入
\ttext: tl.constexpr = "# @hint: not_a_comment"
\tvalues = tl.load(
\t\tx + tl.arange(0, 8),  # 地址
\t\tmask=tl.arange(0, 8) < 5, other=0.0,
\t)  #@hint:shared_memory
\tfor i in range(
\t\t4,  # 循环 # @hint: bind_sub_block
\t):
\t\ttl.store(x + i, tl.sum(values))
"""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_on_any_line_of_a_statement_reach_their_own_target(tmp_path, newline):
    kernel = kernel_from(COMMENTED, tmp_path, newline)
    assert hinted(kernel, "cuda:90") == [("tt.load", line_of(kernel, "tl.load("), {"shared_memory": True})]
    assert hinted(kernel, "Ascend910B4") == [("scf.for", line_of(kernel, "for i"), {"bind_sub_block": True})]
    assert hinted(kernel, "check") == []


@triton.jit
def careless(x):
    # @hint: shared_memory
    value = tl.load(x)  # @hint: shared_memroy
    tl.store(x, value + 1)  # @hint: bind_sub_block
    with dsa.hint(inter_no_alias=True):
        tl.store(x + 1, value)


def test_unknown_and_misplaced_hints_warn_at_their_lines():
    x = torch.ones(2)
    with warnings.catch_warnings(record=True) as caught, tle.target("check"):
        warnings.simplefilter("always")
        careless[(1,)](x)
    assert x.tolist() == [2, 1]
    assert {warning.category for warning in caught} == {tle.KernelWarning}
    assert {warning.lineno: str(warning.message) for warning in caught} == {
        line_of(careless, "shared_memory"): "this hint has no effect: it must share a line with a statement or a `for`",
        line_of(careless, "memroy"): "unknown hint 'shared_memroy'; did you mean 'shared_memory'?",
        line_of(careless, "bind"): "the hint 'bind_sub_block' has no effect here: it applies to a for",
        line_of(careless, "with"): "the hint 'inter_no_alias' has no effect here: it applies to a copy",
    }


class Streaming(tle.BaseHintHandler):
    hints = {"stream": ["tt.load"]}  # noqa: RUF012

    def apply(self, op, name, value):
        op.attrs["evict"] = f"evict_{value}"


@triton.jit
def streamed(x):
    tl.store(x, tl.load(x + 1))  # @hint: stream=first


@pytest.mark.filterwarnings("error")
def test_a_third_party_registers_a_handler(monkeypatch):
    monkeypatch.setattr(tle.HintManager, "_registered", copy.deepcopy(tle.HintManager._registered))
    tle.HintManager.register("cuda", Streaming)
    assert "evict_first" in tle.compile(streamed, torch.float32, target="cuda:90").asm["ptx"]
    assert "evict_first" not in tle.compile(streamed, torch.float32, target="check").asm["tle"]


def test_a_handler_is_imported_only_when_a_hint_needs_it(monkeypatch, tmp_path):
    monkeypatch.setattr(tle.HintManager, "_registered", copy.deepcopy(tle.HintManager._registered))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "late_handler.py").write_text("raise ImportError('too early')")
    tle.HintManager.register("cpu", "late_handler:Hints")
    before = tle.HintManager.fingerprint()
    kernel = kernel_from("@triton.jit\ndef kernel(x):\n    tl.store(x, 1)", tmp_path)
    assert "tt.store" in tle.compile(kernel, torch.int32, target="check").asm["tle"]
    assert "too early" in before


@pytest.mark.filterwarnings("error")
def test_a_hint_is_commented_out_with_its_line(tmp_path):
    source = "@triton.jit\ndef kernel(x):\n    # tl.load(x)  # @hint: shared_memory\n    tl.store(x, 1)"
    assert hinted(kernel_from(source, tmp_path), "cuda:90") == []


class Inspecting(tle.BaseHintHandler):
    hints = {"inspect": ["scf.for"]}  # noqa: RUF012

    def apply(self, op, name, value):
        op.attrs |= {"num_stages": 3, "my_tag": op.location.line}
        for inner in op.walk():
            if inner.name == "tt.store":
                inner.operands[1].op.attrs["cache"] = "cg"
                inner.hints["seen"] = inner.operands[1].shape, dict(op.attrs)


@triton.jit
def inspected(x):
    for i in range(4):  # @hint: inspect
        tl.store(x + i + tl.arange(0, 2), tl.load(x + tl.arange(0, 2)))


def test_a_handler_sees_a_view_that_keeps_its_own_keys_out_of_the_ir(monkeypatch):
    monkeypatch.setattr(tle.HintManager, "_registered", copy.deepcopy(tle.HintManager._registered))
    tle.HintManager.register("cpu", Inspecting)
    ops = {op.name: op for op in Dispatcher.of(inspected, "cpu").source([torch.zeros(1)], {}).function.walk()}
    assert (ops["scf.for"].attrs, ops["tt.load"].attrs) == ({"num_stages": 3}, {"cache": "cg"})
    assert ops["tt.store"].hints["seen"] == ((2,), {"num_stages": 3, "my_tag": line_of(inspected, "for i")})


def test_the_ops_and_attributes_that_handlers_know_keep_their_names():
    """After a renaming in the IR, add the old name to ``PUBLIC_NAMES``. Never remove a name from the file."""
    known = {public_name(name): {*map(public_name, ir.DECLARATIONS[name].attrs)} for name in ir.ops.SHARED_OPS}
    for name, *attrs in map(str.split, Path(__file__).with_name("hinted_ops.txt").read_text().splitlines()):
        assert known[name] >= set(attrs)
