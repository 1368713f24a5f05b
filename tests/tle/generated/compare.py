"""Running a generated kernel on a target, against the model."""

import re
import runpy
import tempfile
import traceback
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import tle
from tle_codegen.errors import KernelError

from . import sass
from .case import OUTPUTS
from .model import expected_outputs
from .paraphrases import paraphrasing

IMPORTS = "import triton.language as tl\n\nimport tle\nimport tle.dsa.ascend as dsa\n\n\n"
_TORCH_NAMES = {"float8e4nv": "float8_e4m3fn", "float8e5": "float8_e5m2"}


class Finding(NamedTuple):
    target: str
    #: The same for findings that probably have one cause.
    kind: str
    details: str


def compare(case, target):
    """The first way in which the checker, and then the target, departs from the model; ``None`` if all three agree."""
    expected = expected_outputs(case)
    with defined(case) as kernel, paraphrasing(case.seed) if case.is_paraphrased else nullcontext():
        for name in dict.fromkeys(["check", target]):
            try:
                difference = _difference(expected, launch(kernel, case, name))
            except Exception as error:
                summary = re.sub(r"\d+|`[^`]*`", "_", str(error).partition("\n")[0])[:60]
                details = str(error) if isinstance(error, KernelError) else traceback.format_exc(limit=-4)
                return Finding(name, f"{type(error).__name__}: {summary}", details)
            if difference:
                return Finding(name, "wrong result", difference)
    return None


@contextmanager
def defined(case):
    """The kernel, in a file of its own, which is where Triton reads its text."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"generated_{case.seed}.py")
        path.write_text(IMPORTS + case.source)
        yield runpy.run_path(str(path))["kernel"]


def torch_arguments(case, device="cpu"):
    def tensor(dtype, values):
        return torch.from_numpy(values).to(getattr(torch, _TORCH_NAMES.get(dtype, dtype))).to(device)

    return case.arguments(tensor)


def launch(kernel, case, target):
    """The outputs by name; none from a target that is only compiled for."""
    arguments = torch_arguments(case, "cuda" if target == "cuda" else "cpu")
    if case.warps:
        arguments["num_warps"] = case.warps
    if target == "cuda":
        kernel[case.grid](**arguments)
    elif target.startswith(("cuda:", "hip:", "Ascend")):
        compiled = tle.compile(kernel, target=target, **arguments)
        if "wgmma" in compiled.asm.get("ptx", ""):
            sass.check(compiled)
        return {}
    else:
        with tle.target(target):
            kernel[case.grid](**arguments)
    return {name: tensor.cpu().double().numpy() for name, tensor in arguments.items() if name.startswith(OUTPUTS)}


def _difference(expected, outputs):
    for name, actual in outputs.items():
        wrong = np.flatnonzero(actual != expected[name])
        if wrong.size:
            first = wrong[:8]
            sample = f"at {first} it holds {actual[first]}, not {expected[name][first]}"
            return f"{wrong.size} elements of {name} differ; {sample}"
    return None
