"""
An Ascend project's tests, with no NPU
======================================

A project that was written for triton-ascend and ``torch_npu`` can run its tests unchanged on a machine with no NPU.
TLE supplies :doc:`a stand-in for torch_npu <../without-npu>`, and runs the kernels on a target of your choice.

Here is a test from such a project. It does not mention TLE, and its kernel has a bug.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

TEST = """
import torch
import torch_npu
import triton
import triton.language as tl


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets)
    tl.store(out + offsets, values * 2, mask=offsets < n)


def test_double():
    x = torch.randn(1000).npu()
    out = torch.empty_like(x)
    double[(4,)](x, out, 1000, BLOCK=256, multibuffer=True)
    torch.testing.assert_close(out, x * 2)
"""


def pytest(source, *options):
    with tempfile.TemporaryDirectory() as project:
        Path(project, "test_double.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-rN", *options]
        result = subprocess.run(command, cwd=project, capture_output=True, text=True)
    lines = [line for line in result.stdout.splitlines() if not line.startswith("/")]  # without paths into TLE
    return result.returncode, "\n".join(lines).replace(f"{project}/", "")


# %%
# Run it in the checker
# ---------------------
#
# ``--tle-npu`` turns the stand-in on, and ``--tle-target`` chooses how kernels run. The load has no mask, so it reads
# past the end of ``x``. On an NPU such a read may well go unnoticed, but the checker names its line.

status, output = pytest(TEST, "--tle-npu", "--tle-target", "check")
print(output)
assert status == 1 and "out-of-bounds" in output

# %%
# Run it through Huawei's compiler
# --------------------------------
#
# We add the mask. The target ``sim`` then shows that the kernel fits a 910B's memories, and that the code which
# Huawei's compiler makes of it computes the right numbers.

mended = TEST.replace("tl.load(x + offsets)", "tl.load(x + offsets, mask=offsets < n)")
status, output = pytest(mended, "--tle-npu", "--tle-target", "sim")
print(output)
assert status == 0

# %%
# The CI job
# ----------
#
# Install TLE in an environment that does not have triton-ascend, since both bring a ``triton``. Then run the tests on
# each target, from the fastest to the slowest:
#
# .. code-block:: sh
#
#    pip install "path/to/tle[ascend]" pytest
#    pytest --tle-npu                                # as native code: are the results right?
#    pytest --tle-npu --tle-target check:all,zeros   # are there stray accesses, races or undefined values?
#    pytest --tle-npu --tle-target sim               # does it compile for Ascend, and is that code right?
#
# ``check:all`` lists every finding of a launch, and ``zeros`` accepts kernels that rely on masked loads giving zeros,
# as older Ascend releases did. Set ``TLE_STRICT=1`` to also fail on any kernel that falls back to a slower form.
#
# None of this replaces a run on the device. The simulator has not been compared with an NPU.
