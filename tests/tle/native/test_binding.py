"""The Python side of the native library: what goes wrong there arrives as a typed error."""

import importlib
import struct

import pytest

from tle_codegen import native
from tle_codegen.errors import CompileError, SetupError

ALLOC = '%0 = tle.alloc : memref<8xf32, #tle.space<ub>> loc("kernel.py":3:4)'


def test_passes_print_either_form_with_or_without_locations():
    assert "memref.alloc()" in native.run_passes(ALLOC, "tle-to-linalg")
    assert "kernel.py" not in native.run_passes(ALLOC, "tle-to-linalg")
    generic = native.run_passes(ALLOC, "tle-to-linalg", generic=True, locations=True)
    assert '"memref.alloc"()' in generic and '"kernel.py":3:4' in generic


def test_an_error_has_the_line_and_the_call_chain():
    text = '%0 = tle.alloc : memref<0xf32, #tle.space<ub>> loc(callsite("helper.py":7:2 at "kernel.py":30:4))'
    with pytest.raises(CompileError, match="positive sizes") as raised:
        native.run_passes(text, "")
    assert (raised.value.file, raised.value.line) == ("helper.py", 7)
    assert str(raised.value.location.caller) == "kernel.py:30"


def test_a_syntax_error_points_at_no_kernel_line():
    with pytest.raises(CompileError, match="expected") as raised:
        native.run_passes("func.func {", "")
    assert raised.value.location is None


def test_an_unknown_pass_is_named():
    with pytest.raises(CompileError, match="no-such-pass"):
        native.run_passes(ALLOC, "no-such-pass")


def test_damaged_object_code_is_refused():
    with pytest.raises(CompileError, match="cannot load"):
        native.LoadedKernel(b"not an object")


def test_more_scratch_memory_than_there_is():
    code = native.compile_for_cpu("""
        func.func @f(%gx: i32, %gy: i32, %gz: i32, %x: i32, %y: i32, %z: i32) {
          %0 = memref.alloc() : memref<1125899906842624xf32>
          return
        }""")
    failure = native.LoadedKernel(code.binary).run(struct.pack("4i", 1, 1, 1, 1))
    assert failure == (native.Cause.OUT_OF_MEMORY, None, (0, 0, 0))


def test_a_missing_library_comes_with_the_fix(monkeypatch, tmp_path):
    module = importlib.import_module("tle_codegen.native.library")
    monkeypatch.setattr(module, "BIN", tmp_path)
    with pytest.raises(SetupError, match="TLE_NATIVE unset"):
        module.library.__wrapped__()
