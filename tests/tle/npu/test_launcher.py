"""The NPU launcher against stand-ins for CANN and torch_npu. This checks the calls we make, not what they do."""

import os
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from torch.overrides import TorchFunctionMode

import tle
from tle_codegen.ascend.chips import chip_of_device
from tle_codegen.ascend.device import acl
from tle_codegen.ascend.device.arguments import ArgumentBlock
from tle_codegen.ascend.installation import find_compiler
from tle_codegen.errors import LaunchError, SetupError

FLAGS, FUNCTION, STREAM = 0xA00000000, "0xf00000000", 0x500000000
LAUNCH = "aclrtLaunchKernelWithHostArgs"
#: The versions of the compiler and of its last stage in each release of CANN. TLE supports all but the first.
RELEASES = {"8.5": ("1.0.0", "0.1.0"), "9.0": ("1.1.0", "0.2.0"), "9.1": ("1.2.0", "0.3.0")}
#: It knows none of our flags, as the older compilers do not know some.
COMPILER = """#!/bin/sh
[ "$1" = --version ] && echo "bishengir-compile {} (0123abc 2026-01-01)"
"""
HIVMC = """#!/bin/sh
[ "$1" = --version ] && echo "hivmc {} (0123abc 2026-01-01)"
while [ $# -gt 1 ]; do [ "$1" = -o ] && printf object > "$2.o"; shift; done
exit 0
"""


class Npu(TorchFunctionMode):
    """Plays torch_npu. Tensors for the device are made on the CPU and kept, and all calls go to one log."""

    def __init__(self, log):
        super().__init__()
        self.log, self.tensors, self.device, self.stream = log, {}, 0, STREAM
        self.npu = SimpleNamespace(current_device=lambda: self.device)
        self._C = SimpleNamespace(_npu_getCurrentRawStream=self.empty_queue)

    def record(self, line):
        with self.log.open("a") as log:
            print(line, file=log)

    def empty_queue(self, device):
        self.record(f"empty_queue {device}")
        return self.stream

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if not str((kwargs or {}).get("device")).startswith("npu"):
            return function(*args, **kwargs or {})
        self.record(f"allocate {kwargs['device']}")
        tensor = function(*args, **{**kwargs, "device": "cpu"})
        self.tensors[tensor.data_ptr()] = tensor
        return tensor

    def calls(self):
        return [line.split() for line in self.log.read_text().splitlines()]

    def last_arguments(self):
        return bytes.fromhex(self.calls()[-1][-1])


@pytest.fixture(scope="module")
def cann(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cann")
    source = Path(__file__).with_name("stand_in_acl.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", directory / "libascendcl.so"], check=True)
    for release, (compiler, last_stage) in RELEASES.items():
        (directory / release).mkdir()
        scripts = {"bishengir-compile": COMPILER.format(compiler), "hivmc": HIVMC.format(last_stage)}
        for name, script in {**scripts, "hivmc-a5": scripts["hivmc"]}.items():
            (directory / release / name).write_text(script)
            (directory / release / name).chmod(0o755)
    return directory


@pytest.fixture
def release():
    return "9.1"


@pytest.fixture
def npu(cann, release, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{cann / release}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("BISHENG_INSTALL_PATH", str(cann / "8.5"))
    monkeypatch.setenv("ACL_LOG", str(tmp_path / "calls"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(acl, "LIBRARY", str(cann / "libascendcl.so"))
    with Npu(tmp_path / "calls") as stand_in:
        monkeypatch.setitem(sys.modules, "torch_npu", stand_in)
        yield stand_in


def launcher(function, *arguments, target="Ascend910B4"):
    compiled = tle.compile(triton.jit(function), *arguments, target=target)
    return lambda *grid: compiled[grid](*arguments)


def scale(x, n, wide, factor):
    offsets = tl.arange(0, 8)
    tl.store(x + offsets, tl.load(x + offsets) * factor + wide.to(tl.float32), offsets < n)


def exp_of_square(x, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    matrix = tl.load(x + tile)
    tl.store(out + tile, tl.exp(tl.dot(matrix, matrix)))


def toggle(x):
    tl.atomic_xor(x + tl.arange(0, 8), 1)


def greet(x):
    tl.device_print("x", tl.load(x))


def test_a_vector_kernel_is_loaded_and_launched(npu):
    x = torch.zeros(8)
    launcher(scale, x, -7, 2**40, 1.5)(2, 3, 4)
    arguments = struct.pack("<QQQQi4xqfiii", FLAGS, 0, 0, x.data_ptr(), -7, 2**40, 1.5, 2, 3, 4)
    assert npu.calls() == [
        ["empty_queue", "0"],
        ["aclrtBinaryLoadFromData", "2", "1=0", "2=41415246", b"object".hex()],
        ["aclrtBinaryGetFunction", "0xb00000000", "scale"],
        ["aclrtGetHardwareSyncAddr"],
        [LAUNCH, FUNCTION, "24", hex(STREAM), "0=0", "0", arguments.hex()],
    ]


def test_a_kernel_is_loaded_once_on_each_device(npu):
    launch = launcher(scale, torch.zeros(8), 7, 2**40, 1.5)
    for npu.device in (0, 0, 1, 0):
        launch(1)
    names = [call[0] for call in npu.calls()]
    assert (names.count("aclrtBinaryLoadFromData"), names.count("empty_queue"), names.count(LAUNCH)) == (2, 4, 4)


def test_a_mixed_kernel_gets_workspace_for_every_block(npu):
    x, out = torch.zeros(256), torch.zeros(256)
    per_block = tle.compile(triton.jit(exp_of_square), x, out, target="Ascend910B4").memory["workspace"]
    launcher(exp_of_square, x, out)(5)
    _, _, load, lookup, *_ = npu.calls()
    assert (load[3], lookup[2]) == ("2=43554245", "exp_of_square")
    (address,), (workspace,) = struct.unpack_from("<Q", npu.last_arguments(), 16), npu.tensors.values()
    assert workspace.nbytes == 5 * per_block > 0
    assert address == workspace.data_ptr() + workspace.nbytes  # The vendor's share, which is empty, follows the rings.


def test_the_lock_is_filled_before_the_queue_is_emptied(npu):
    launcher(toggle, torch.zeros(8, dtype=torch.int32))(3)
    assert npu.calls()[:2] == [["allocate", "npu:0"], ["empty_queue", "0"]]
    lock = npu.tensors[struct.unpack_from("<Q", npu.last_arguments(), 8)[0]]
    assert (lock.dtype, lock.unique().tolist()) == (torch.int64, [0])


def test_a_huge_grid_is_folded_onto_the_cores(npu):
    launcher(scale, torch.zeros(8), 7, 2**40, 1.5)(70000)
    assert npu.calls()[-1][2] == "40"
    assert struct.unpack("<iii", npu.last_arguments()[-12:]) == (70000, 1, 1)


@pytest.mark.parametrize("release", ["9.0", "9.1"])
@pytest.mark.parametrize("chip", ["Ascend910B3", "Ascend910_9363", "Ascend910_9579", "Ascend950PR_957bx"])
def test_each_family_launches_with_each_release(npu, monkeypatch, chip):
    x, has_flag_address = torch.zeros(8), "95" not in chip
    if not has_flag_address:
        monkeypatch.setenv("ACL_FAIL", "aclrtGetHardwareSyncAddr")  # as CANN does there
    launcher(scale, x, 7, 2**40, 1.5, target=chip_of_device(chip).name)(1)
    expected = (*[FLAGS] * has_flag_address, 0, 0, x.data_ptr())
    assert struct.unpack_from(f"<{len(expected)}Q", npu.last_arguments()) == expected


def test_a_first_generation_910_is_not_taken_for_a_910b4():
    with pytest.raises(SetupError, match="this NPU is an Ascend910B, and"):
        chip_of_device("Ascend910B")


@pytest.mark.parametrize("release", ["8.5"])
def test_an_old_cann_stops_a_launch_but_no_compile(npu):
    launch = launcher(scale, torch.zeros(8), 7, 2**40, 1.5)
    with pytest.raises(SetupError, match=r"hivmc is version 0\.1\.0.*install CANN 9\.1"):
        launch(1)


@pytest.mark.parametrize("release", ["9.0", "9.1"])
def test_without_the_pinned_compiler_only_canns_of_the_same_series_will_do(npu, release, cann, monkeypatch):
    monkeypatch.setitem(sys.modules, "ascendnpuir", None)
    if release == "9.1":
        assert find_compiler() == (cann / release, "1.2.0")
    else:
        with pytest.raises(SetupError, match=r"is 1\.1\.0: run `pip install"):
            find_compiler()


def test_blocks_that_meet_at_a_barrier_start_together(npu):
    def meet(x):
        tle.dsa.ascend.sync_block_all("all_vector", 1)
        tl.store(x, 1)

    launcher(meet, torch.zeros(1))(4)
    assert npu.calls()[-1][4] == "1=1"


def test_a_host_tensor_is_refused_by_name(npu, monkeypatch):
    monkeypatch.setattr(torch, "npu", npu.npu, raising=False)
    with pytest.raises(LaunchError, match="`x` is on cpu, and scale is launched on npu:0"):
        launcher(scale, torch.zeros(8), 7, 2**40, 1.5)(1)
    assert not npu.log.exists()


@pytest.mark.parametrize(
    "call", ["aclrtBinaryLoadFromData", "aclrtBinaryGetFunction", "aclrtGetHardwareSyncAddr", LAUNCH]
)
def test_a_failed_call_is_an_error(npu, monkeypatch, call):
    monkeypatch.setenv("ACL_FAIL", call)
    with pytest.raises(LaunchError, match=f"{call} failed with CANN error 507000: the stand-in") as raised:
        launcher(scale, torch.zeros(8), 7, 2**40, 1.5)(1)
    assert raised.value.file == __file__
    assert npu.calls()[-1][0] == call


def test_nothing_is_launched_after_a_queued_operation_failed(npu):
    npu.stream = 0
    with pytest.raises(LaunchError, match="earlier torch_npu operation"):
        launcher(scale, torch.zeros(8), 7, 2**40, 1.5)(1)
    assert npu.calls() == [["empty_queue", "0"]]


def test_printing_is_refused(npu):
    with pytest.raises(LaunchError, match="target 'sim'"):
        launcher(greet, torch.zeros(1))(1)


def test_a_missing_torch_npu_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", None)
    with pytest.raises(SetupError, match="the torch-npu of your torch"):
        launcher(scale, torch.zeros(8), 7, 2**40, 1.5)(1)


def test_narrow_scalars_take_four_bytes():
    packed = ArgumentBlock(["i8", "u1", "bf16", "*fp32", "fp16"]).pack([-1, True, 1.0, None, 1.0])
    assert packed == struct.pack("<III4xQI4x", 0xFF, 1, 0x3F80, 0, 0x3C00)
