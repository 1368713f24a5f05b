"""The chips, the vendor's ABI and options, large grids, and failures of the vendor compiler."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output, line_of
from tle_codegen.ascend import AscendTarget, portability_warnings, slow_planner, toolchain
from tle_codegen.ascend import target as target_module
from tle_codegen.ascend.abi import TaskType
from tle_codegen.ascend.chips import find_chip
from tle_codegen.errors import KernelWarning, LaunchError
from tle_codegen.machine import Feature


@triton.jit
def accumulate(source, copy, total):
    lanes = tl.arange(0, 64)
    values = tl.load(source + lanes)
    tl.store(copy + lanes, tl.exp(values))
    tl.store(total + lanes, tl.load(total + lanes) + values)


def compile_for(target, **options):
    return tle.compile(accumulate, *[torch.float32] * 3, target=target, **options)


@pytest.mark.parametrize(
    ("name", "cores", "ub"),
    [
        ("Ascend910B2", 24, 192),
        ("Ascend910_9372", 20, 192),
        ("Ascend910_9381", 24, 192),
        ("Ascend950PR_9589", 32, 248),
        ("Ascend950DT_9591", 36, 248),
    ],
)
def test_our_chips_are_the_vendors(name, cores, ub):
    compiled = compile_for(name)
    assert (find_chip(name).cube_cores, find_chip(name).memories["UB"]) == (cores, ub * 1024)
    assert f'"CUBE_CORE_COUNT", {cores} ' in compiled.asm["hivm"]
    assert f'"UB_SIZE", {ub * 1024 * 8} ' in compiled.asm["hivm"]
    assert [
        f"%arg{2 + kind}: memref<?xf32> {{tt.tensor_kind = {kind}" in compiled.asm["linalg"] for kind in range(3)
    ] == [True] * 3
    assert compiled._artifact.metadata["abi"].task_type is TaskType.VECTOR


def test_an_unknown_chip_gets_suggestions():
    with pytest.raises(ValueError, match="Ascend910B4"):
        compile_for("Ascend910b4")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Compiles with shell scripts in place of the compiler and its last stage."""
    wheel = AscendTarget("Ascend910B4").toolchain.directory
    source = compile_for("check")._source
    (tmp_path / "bishengir-opt").symlink_to(wheel / "bishengir-opt")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(toolchain, "find_compiler", lambda: (tmp_path, "1.2.0"))

    def compile_with(script, last_stage=None, source=source, **options):
        for name, text in [("bishengir-compile", script), ("hivmc", last_stage)]:
            if text:
                (tmp_path / name).write_text(f"#!/bin/sh\nREAL={wheel}/bishengir-compile\n{text}\n")
                (tmp_path / name).chmod(0o755)
        return AscendTarget("Ascend910B4").compile(source, options)

    return compile_with


def test_the_compiler_gets_the_options(installed, tmp_path):
    options = {"multibuffer": False, "unit_flag": True, "limit_auto_multi_buffer_of_local_buffer": "no-limit"}
    artifact = installed(
        f'echo "$@" > {tmp_path}/flags; exec $REAL "$@"', '[ "$1" = --version ] || printf object > kernel.o', **options
    )
    assert artifact.binary == b"object"
    assert {
        "--enable-auto-multi-buffer=false",
        "--enable-hivm-unit-flag-sync=true",
        "--limit-auto-multi-buffer-of-local-buffer=no-limit",
    } <= set((tmp_path / "flags").read_text().split())


def test_options_are_checked():
    with pytest.raises(tle.CompileError, match="'no-limit' or 'no-l0c', not 'none'"):
        compile_for("Ascend910B4", limit_auto_multi_buffer_of_local_buffer="none")
    with pytest.warns(KernelWarning, match="force_simt_only=True has no effect"):
        compile_for("Ascend910B4", force_simt_only=True)


def test_a_rejection_has_the_kernels_line_and_a_reproducer(installed):
    with pytest.raises(tle.CompileError, match="cannot compile this operation") as raised:
        installed('sed "s/math.exp/math.cbrt/" kernel.mlir > edited.mlir; shift; exec $REAL edited.mlir "$@"')
    assert raised.value.line == line_of(accumulate, "tl.exp")
    script = Path(raised.value.notes[-1].message.split()[-1])
    assert "math.cbrt" in subprocess.run([script], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("script", "complaint"), [("kill -SEGV $$", r"crashed .*SIGSEGV"), ("exec sleep 60", "did not finish within")]
)
def test_crashes_and_hangs_are_errors(installed, monkeypatch, script, complaint):
    monkeypatch.setattr(toolchain, "TIMEOUT_SECONDS", 0.5)
    with pytest.raises(tle.CompileError, match=complaint) as raised:
        installed(script)
    assert raised.value.line == line_of(accumulate, "def ")
    assert Path(raised.value.notes[-1].message.split()[-1]).with_name("kernel.mlir").exists()


def test_a_hang_is_waited_for_once(installed, monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "TIMEOUT_SECONDS", 1.0)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.raises(tle.CompileError, match="did not finish"):
        installed(f"echo run >> {tmp_path}/runs; exec sleep 60")
    for always_compile, runs in [("0", 1), ("1", 2)]:
        monkeypatch.setenv("TRITON_ALWAYS_COMPILE", always_compile)
        with pytest.raises(tle.CompileError, match="did not finish"):
            installed(None)
        assert len((tmp_path / "runs").read_text().split()) == runs


@triton.jit
def exponentiate(x):
    tl.store(x + tl.arange(0, 8192), tl.exp(tl.load(x + tl.arange(0, 8192))))


@pytest.fixture
def stuck_planner(monkeypatch):
    """Shell code that behaves like the vendor's memory planner when it is stuck."""
    monkeypatch.setattr(slow_planner, "MIN_LINES", 0)
    monkeypatch.setattr(slow_planner, "PATIENCE_SECONDS", 0.02)
    monkeypatch.setattr(toolchain, "_POLL_SECONDS", 0.05)
    dump = [
        "// -----// IR Dump Before PlanMemory (hivm-plan-memory) //----- //",
        '"func.func"() ({',
        "^bb0(%x: memref<?xf32, #hivm.address_space<gm>>):",
        "}) : () -> ()",
    ]
    return f"printf '%s\\n' {shlex.join(dump)} >&2; while :; do :; done"


def test_a_stuck_planner_gets_smaller_tiles(installed, stuck_planner):
    source = tle.compile(exponentiate, torch.float32, target="check")._source
    script = f'if grep -q "tensor<8192xf32>" kernel.mlir; then {stuck_planner}; fi; exec $REAL "$@"'
    assert "scf.for" in installed(script, source=source).asm["linalg"]


def test_the_planner_gets_its_time_once_nothing_else_is_left(installed, stuck_planner, tmp_path):
    script = f'echo "$*" >> {tmp_path}/runs; case "$*" in *ir-before*) {stuck_planner};; esac; exec $REAL "$@"'
    assert installed(script).memory["UB"]
    assert ["ir-before" in run for run in (tmp_path / "runs").read_text().splitlines()] == [True, False]


def test_the_compiler_has_a_limit_of_its_own_in_case_it_is_orphaned(installed, tmp_path):
    installed(f'sleep 0.2; ulimit -t > {tmp_path}/limit; exec $REAL "$@"')
    assert int((tmp_path / "limit").read_text()) == toolchain.TIMEOUT_SECONDS + 1


@triton.jit
def number_programs(out):
    x, y = tl.program_id(0), tl.program_id(1)
    tl.store(out + x * tl.num_programs(1) + y, x * 1000 + y)


def test_a_grid_over_the_limit_is_folded_onto_the_cores(monkeypatch):
    monkeypatch.setattr(target_module, "MAX_BLOCKS", 100)  # Simulating 65536 programs would take a minute.
    load, loaded = AscendTarget.load, []
    monkeypatch.setattr(AscendTarget, "load", lambda *arguments: loaded.append(arguments) or load(*arguments))
    out = Output((37, 3), torch.int32)
    with tle.target("sim"):
        number_programs[(37, 3)](out.tensor)
    out.check(torch.arange(37)[:, None] * 1000 + torch.arange(3))
    target, artifact, source = loaded[0]
    assert target.compile(source, {"fold_grid": True}).metadata["abi"].block_count((8192, 8, 1)) == 40
    assert artifact.metadata["abi"].block_count((8192, 7, 1)) == 8192 * 7


@triton.jit
def rotate(x, out):
    lanes, program = tl.arange(0, 8), tl.program_id(0)
    tl.store(x + program * 8 + lanes, program + lanes * 0)
    dsa.sync_block_all("all_vector", 1)
    tl.store(out + program * 8 + lanes, tl.load(x + (program + 1) % tl.num_programs(0) * 8 + lanes))


def test_a_barrier_needs_a_core_for_each_program():
    x, out = torch.zeros(41, 8, dtype=torch.int32), Output((5, 8), torch.int32)
    with tle.target("sim"):
        rotate[(5,)](x, out.tensor)
        out.check(torch.arange(5).roll(-1)[:, None].expand(5, 8))
        with pytest.raises(LaunchError, match="41 programs, but Ascend910B4 runs only 40") as raised:
            rotate[(41,)](x, out.tensor)
    assert raised.value.line == line_of(rotate, "sync_block_all")


def test_a_block_of_one_vector_core_waits_for_no_other():
    @triton.jit
    def kernel(x):
        tl.store(x + tl.arange(0, 8), 1.0)
        dsa.sync_block_all("all_sub_vector", 1)
        tl.store(x + 8 + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)) + 1)

    x = torch.zeros(16)
    with tle.target("sim"):
        assert "sync_block_" not in kernel[(1,)](x).asm["hivm"].replace("sync_block_lock", "")
    assert x.tolist() == [1] * 8 + [2] * 8


@triton.jit
def unportable(x, indices):
    column = dsa.alloc([64, 1], tl.float32, dsa.UB)
    dsa.copy(x + tl.arange(0, 64)[:, None], column)
    picked = tl.load(x + tl.load(indices + tl.arange(0, 64)))
    tl.store(x + tl.arange(0, 64)[:, None], dsa.to_tensor(column) + picked[:, None].to(tl.float64))


def test_portability_warnings():
    function = tle.compile(unportable, torch.float32, torch.int32, target="check")._source.function
    notes = portability_warnings(function, (8192, 8, 1))
    for words, marker in [
        ("float64", "float64"),
        ("folded", "def "),
        ("one at a time", "picked ="),
        ("8 times", "alloc"),
    ]:
        assert [note.location.line for note in notes if words in note.message] == [line_of(unportable, marker)]
    assert portability_warnings(compile_for("check")._source.function, (65535, 1, 1)) == []


def test_a_chip_has_features_and_only_the_rates_that_are_published():
    first, fourth, newer = map(find_chip, ["Ascend910B1", "Ascend910B4", "Ascend950"])
    assert [round(chip.rates["dot"] / 1e12) for chip in (first, fourth)] == [364, 270]
    assert not newer.rates
    assert newer.has(Feature.STRIDED_COPY, Feature.A5_COMPILER) and not fourth.features
