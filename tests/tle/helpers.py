"""What the tests share."""

import inspect
import math
import os
import runpy
import subprocess
import sys

import torch

SENTINEL = 77
_MARGIN = 64


class Output:
    """A tensor for a kernel to write, with sentinels in it and around it."""

    def __init__(self, shape, dtype=torch.float32, device="cpu"):
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self._storage = torch.full((math.prod(shape) + 2 * _MARGIN,), SENTINEL, dtype=dtype, device=device)
        self.tensor = self._storage[_MARGIN:-_MARGIN].view(shape)

    def check(self, expected, **tolerances):
        """The tensor equals ``expected``, exactly unless tolerances are given, and nothing around it was written."""
        margins = torch.cat([self._storage[:_MARGIN], self._storage[-_MARGIN:]]).cpu()
        assert torch.equal(margins, torch.full_like(margins, SENTINEL)), "the kernel wrote outside its output"
        expected = torch.as_tensor(expected).cpu().to(self.tensor.dtype)
        torch.testing.assert_close(self.tensor.cpu(), expected, equal_nan=True, **{"rtol": 0, "atol": 0, **tolerances})


def random(shape, dtype=torch.float32, device="cpu"):
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype).to(device)
    low, high = (0, 2) if dtype == torch.bool else (-50 if dtype.is_signed else 0, 50)
    return torch.randint(low, high, shape).to(dtype).to(device)


def line_of(kernel, marker):
    """The number, in its file, of the kernel's line that contains ``marker``."""
    lines, first = inspect.getsourcelines(kernel.fn)
    (offset,) = (offset for offset, line in enumerate(lines) if marker in line)
    return first + offset


IMPORTS = "import torch\nimport triton\nimport triton.language as tl\nimport tle\nimport tle.dsa.ascend as dsa\n"


def kernel_from(source, folder, newline="\n"):
    """Saves ``source`` after the usual imports, runs it, and returns what it calls ``kernel``."""
    path = folder / "kernels.py"
    path.write_text(f"{IMPORTS}{source}\n", encoding="utf-8", newline=newline)
    return runpy.run_path(str(path))["kernel"]


def run_python(source, folder, **environment):
    """Runs a script in a new process, and returns what it printed."""
    path = folder / "script.py"
    path.write_text(source, encoding="utf-8")
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, env={**os.environ, **environment})
    assert done.returncode == 0, done.stderr
    return done.stdout
