"""Kernels from source to the simulator: what reaches the author, and that the compiler's own output is scrutinised."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of
from simulator.final_ir_programs import run_generic
from tle_codegen.ascend.simulator.faults import Fault
from tle_codegen.errors import LaunchError


@triton.jit
def double(x, y, tiles):
    for tile in range(tiles):
        offsets = tile * 64 + tl.arange(0, 64)
        values = tl.load(x + offsets)
        tl.store(y + offsets, values * 2)


@pytest.mark.parametrize("name", ["sim", "sim:Ascend910B2", "sim:Ascend910_9382"])
def test_every_910_chip_is_simulated(name):
    x, y = torch.randn(300), torch.zeros(256)
    with tle.target(name):
        double[(1,)](x[44:], y, 4)
    assert torch.equal(y, x[44:] * 2)


def test_a_950_is_refused():
    with pytest.raises(ValueError, match="910B"), tle.target("sim:Ascend950"):
        pass


def test_a_fault_names_the_line_the_tensor_and_the_block():
    with tle.target("sim"), pytest.raises(tle.CheckError, match=r"(?s)`x`, which has 1000.*block 0") as raised:
        double[(1,)](torch.zeros(250), torch.zeros(256), 4)
    assert (raised.value.kind, raised.value.line) == ("out-of-bounds", line_of(double, "tl.load"))


@triton.jit
def inspected(x):
    values = tl.load(x + tl.arange(0, 4))
    tl.device_print("values", values)
    tl.device_assert(values < 4, "too large")


def test_printing_and_assertions(capsys):
    with tle.target("sim"):
        inspected[(1,)](torch.arange(4, dtype=torch.int32), debug=True)
        assert "[0 1 2 3]" in capsys.readouterr().out
        with pytest.raises(LaunchError, match="too large") as raised:
            inspected[(1,)](torch.arange(1, 5, dtype=torch.int32), debug=True)
    assert raised.value.line == line_of(inspected, "device_assert")


def test_no_wait_in_a_pipelined_loop_can_be_dropped_unnoticed():
    x, y = torch.randn(512), torch.zeros(512)
    lines = tle.compile(double, x, y, 8, target="Ascend910B4")._artifact.metadata["generic"].splitlines()
    start, end = (next(i for i, line in enumerate(lines) if op in line) for op in ('"scf.for"', '"scf.yield"'))
    waits = [index for index in range(start, end) if "wait_flag" in lines[index]]
    assert len(waits) >= 3
    for index in waits:
        with pytest.raises(Fault, match="without waiting"):
            run_generic("\n".join(lines[:index] + lines[index + 1 :]), (1, 1, 1), x, y, 8)


@triton.jit
def chained(x, y):
    offsets = tl.arange(0, 64)
    values = tl.load(x + offsets)
    tl.store(y + offsets, tl.exp(values * values + 1))
    tl.store(y + 32 + offsets, values)


@pytest.mark.parametrize("pipe", ["V", "MTE3"])
def test_no_barrier_within_a_pipe_can_be_dropped_unnoticed(pipe):
    x, y = torch.randn(64), torch.zeros(96)
    lines = tle.compile(chained, x, y, target="Ascend910B4")._artifact.metadata["generic"].splitlines()
    run_generic("\n".join(lines), (1, 1, 1), x, y)
    torch.testing.assert_close(y, torch.cat([(x[:32].square() + 1).exp(), x]))
    barriers = [index for index, line in enumerate(lines) if "pipe_barrier" in line and f"<PIPE_{pipe}>" in line]
    assert barriers
    for index in barriers:
        with pytest.raises(Fault, match=f"pipe {pipe} .* its own earlier instruction"):
            run_generic("\n".join(lines[:index] + lines[index + 1 :]), (1, 1, 1), x, y)
