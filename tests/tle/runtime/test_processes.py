"""What only a new process can show."""

import pytest

from helpers import IMPORTS, run_python

PLAIN = """
import sys
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def double(x, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(x + lanes, 2 * tl.load(x + lanes))

def compile(block):
    double.hash = None
    source = triton.compiler.ASTSource(double, {"x": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": block})
    kernel = triton.compile(source, GPUTarget("cuda", 90, 32))
    return kernel.hash, kernel.asm["ptx"]

before = compile(64)
assert "tle" not in sys.modules
import tle
assert compile(64) == before
try:
    compile(48)
except triton.CompilationError as error:
    print(error)
"""


def test_a_plain_kernel_compiles_as_without_us(tmp_path):
    assert "power of 2" in run_python(
        PLAIN, tmp_path, TRITON_ALWAYS_COMPILE="1", TRITON_CACHE_DIR=str(tmp_path / "cache")
    )


COUNTING = """
import os
import warnings
from pathlib import Path
from tle_codegen.target import get_target

compiles = []
for target in map(get_target, ("cpu", "cuda:90")):
    target.compile = lambda *args, compile=target.compile: compiles.append(args) or compile(*args)

def count(space):
    @triton.jit
    def double(x):
        buffer = dsa.to_buffer(tl.load(x + tl.arange(0, 24)), space)  # @hint: misspelt
        dsa.add(buffer, buffer, buffer)
        dsa.copy(buffer, x + tl.arange(0, 24))

    x = torch.ones(24)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tle.KernelWarning)
        spaces = [buffer.space for buffer in double[(1,)](x).buffers]
        tle.compile(double, x, target="cuda:90")
    assert x.sum() == 48 and spaces == [space.name]
    print(len(compiles), sum(warning.category is tle.KernelWarning for warning in caught))
    compiles.clear()

count(dsa.UB)
"""
DAMAGED_AND_STALE = """
entry = min(Path(os.environ["TRITON_CACHE_DIR"]).glob("*/kernel.tle"))
entry.write_bytes(entry.read_bytes()[:-9])
count(dsa.UB)
count(dsa.L1)
"""


def test_a_second_process_compiles_nothing_unless_an_entry_is_damaged_or_stale(tmp_path):
    def compiles_and_warnings(script):
        return run_python(IMPORTS + script, tmp_path, TRITON_CACHE_DIR=str(tmp_path / "cache")).splitlines()

    assert compiles_and_warnings(COUNTING) == ["2 2"]
    assert compiles_and_warnings(COUNTING + DAMAGED_AND_STALE) == ["0 2", "1 2", "2 2"]


@pytest.mark.parametrize("version", ["3.5.1", "3.10.0"])
def test_an_unsupported_triton_is_named(tmp_path, version):
    script = f"import triton\ntriton.__version__ = {version!r}\n"
    script += "try:\n    import tle\nexcept RuntimeError as error:\n    print(repr(error))"
    printed = run_python(script, tmp_path)
    assert printed.startswith("SetupError") and f"3.6 to 3.9, and found {version}" in printed


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
shell.run_cell({imports!r}).raise_error()
cell = '''
@triton.jit
def kernel(x):
    dsa.copy(dsa.to_buffer(tl.arange(0, {size})), x + tl.arange(0, 3))

x = torch.zeros(3, dtype=torch.int32)
kernel[(1,)](x)
'''
shell.run_cell(cell.format(size=3)).raise_error()
assert shell.user_ns["x"].tolist() == [0, 1, 2]
error = shell.run_cell(cell.format(size=5)).error_in_exec
assert "dsa.to_buffer(tl.arange(0, 5))" in str(error)
print(type(error).__name__, "at the cell's line")
"""


def test_kernels_in_notebook_cells(tmp_path):
    printed = run_python(NOTEBOOK.replace("{imports!r}", repr(IMPORTS)), tmp_path, IPYTHONDIR=str(tmp_path))
    assert printed.endswith("CompileError at the cell's line\n")


INTERPRETED = """
import warnings

@triton.jit
def kernel(x):
    tl.store(x, tl.load(x) + 1)

x = torch.zeros(1)
kernel[(1,)](x)
with tle.target("cpu"), warnings.catch_warnings(record=True) as caught:
    kernel[(1,)](x)
print(caught[0].message)
for work in (
    lambda: tle.target("check")(kernel[(1,)])(x),
    lambda: tle.compile(kernel, x, target="cpu"),
    lambda: tle.analysis.check_bounds(kernel, (1,), x),
):
    try:
        work()
    except tle.SetupError as error:
        print(error)
assert x.item() == 2
"""


def test_tritons_interpreter_never_passes_for_a_target(tmp_path):
    lines = run_python(IMPORTS + INTERPRETED, tmp_path, TRITON_INTERPRET="1").splitlines()
    assert len(lines) == 4 and all("TRITON_INTERPRET=1" in line for line in lines)
