"""Triton is given no licence to move elements, and a Triton that breaks an assumption gives an error."""

import json
import re

import pytest
import torch
import triton

import tensor_cores as kernels
import tle
from helpers import line_of
from tle_codegen.compat.gpu_worker import Output
from tle_codegen.gpu import target
from tle_codegen.target import get_target

ARGUMENTS = torch.float16, torch.float16, torch.float32, 4


def test_layouts_are_held_by_ops_that_move_nothing_and_leave_no_code():
    compiled = tle.compile(kernels.left_from_a_pipe, *ARGUMENTS, target="cuda:90")
    assert "tt.gather" in compiled.asm["ttir"]
    assert "allow_reorder" not in compiled.asm["ttir"] + compiled.asm["ttgir"]
    assert "tt.gather" not in compiled.asm["ttgir"]


def replace(stage, pattern, replacement):
    def change(files):
        text, count = re.subn(pattern, replacement, files[stage].decode(), count=1, flags=re.S)
        assert count
        return {stage: text.encode()}

    return change


def set_metadata(**values):
    return lambda files: {"json": json.dumps(json.loads(files["json"]) | values).encode()}


SHARED = r"getelementptr (i8, ptr addrspace(3) @global_smem, i32 {})"
KERNEL, PROBE = "left_from_a_pipe", "probe"
FAULTS = {
    "another layout": (KERNEL, replace("ttgir", r"(\)> to tensor<128x64xf16, )#\w+", r"\1#mma"), "changed the layout"),
    "a cast made anew": (KERNEL, replace("ttgir", r" \{tle\.type = tensor[^}]*\}", ""), "changed the layout"),
    "a smaller role": (KERNEL, replace("ttgir", r"num_warps\(4\)", "num_warps(2)"), "each role the warps"),
    "more warps": (KERNEL, set_metadata(num_warps=12), "each role the warps"),
    "a moved arena": (
        KERNEL,
        replace("llir", r'(tle\.arena"[^\n]*addrspace\(3\) )[^\n]*( to i32)', rf"\1{SHARED.format(512)}\2"),
        "multiple of 1024",
    ),
    "static shared memory": (KERNEL, replace("llir", "^", "@other = addrspace(3) global i8\n"), "multiple of 1024"),
    "scratch in the arena": (
        KERNEL,
        replace("llir", r"(tle\.arena[^\n]*)", rf"\1 ptr addrspace(3) {SHARED.format(40000)}"),
        "them alone",
    ),
    "an early free": (
        KERNEL,
        replace("ttgir", r"(ttg\.local_alloc[^\n]*\n)(.*)ttg\.local_dealloc", r"\1ttg.local_dealloc \n\2"),
        "them alone",
    ),
    "too little memory": (KERNEL, set_metadata(shared=1024), "them alone"),
    "a pipelined loop": (KERNEL, replace("ttgir", r"( = scf\.for [^\n]*-> \()", r"\1!ttg.async.token, "), "pipelined"),
    "registers in another order": (
        PROBE,
        replace("llir", r"(\n[^\n]*tle\.probe[^\n]*)(\n[^\n]*)", r"\2\1"),
        "elements",
    ),
    "threads in another order": (PROBE, replace("llir", r"(and i32 %\d+), 3\b", r"\1, 1"), "elements"),
    "code that is not understood": (PROBE, replace("llir", r"= or (disjoint )?", "= urem "), "elements"),
}


@pytest.mark.parametrize(("name", "change", "message"), FAULTS.values(), ids=FAULTS)
def test_a_triton_that_breaks_an_assumption_gives_an_error(monkeypatch, name, change, message):
    def compile_wrongly(job, compile=target.compile_module):
        output = compile(job)
        return Output(output.hash, output.files | change(output.files)) if job.name == name else output

    hopper = get_target("cuda:90")
    monkeypatch.setattr(target, "compile_module", compile_wrongly)
    monkeypatch.setattr(hopper, "_has_probed", False)
    monkeypatch.setattr(hopper, "fingerprint", lambda: __name__)
    with pytest.raises(tle.CompileError, match=f"would give wrong results.*{message}") as raised:
        tle.compile(triton.jit(kernels.left_from_a_pipe.fn), *ARGUMENTS, target="cuda:90")
    assert raised.value.line == line_of(kernels.left_from_a_pipe, "def ")
