"""Ctrl-C stops every kind of compile, and leaves nothing behind."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
import z3

import tle
from tle.analysis import check_bounds
from tle_codegen import native
from tle_codegen.ascend.target import AscendTarget
from tle_codegen.compat import gpu_worker
from tle_codegen.interrupts import run_in_parallel
from tle_codegen.target import get_target


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def interrupted_when(condition):
    """The body must raise ``KeyboardInterrupt``, and the threads that it started must end."""
    before, threads = signal.signal(signal.SIGINT, signal.default_int_handler), set(threading.enumerate())
    threading.Thread(target=lambda: (wait_until(condition), os.kill(os.getpid(), signal.SIGINT))).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, before)
    wait_until(lambda: set(threading.enumerate()) <= threads)


class Sleeper:
    """A shell script that starts an endless child, and writes down the ids of both."""

    def __init__(self, folder):
        self.ids = folder / "ids"
        self.script = f"sleep 1000 & echo $$ $! >> {self.ids}; wait"

    def has_started(self):
        return self.ids.exists() and self.ids.read_text().endswith("\n")

    def has_ended(self):
        def is_dead(pid):
            try:
                return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
            except OSError:
                return True

        return all(map(is_dead, self.ids.read_text().split()))


@triton.jit
def chain(x_ptr, STEPS: tl.constexpr):
    offsets = tl.arange(0, 64)
    x = tl.load(x_ptr + offsets)
    for _ in tl.static_range(STEPS):
        x = tl.cumsum(x * 0.5)
    tl.store(x_ptr + offsets, x)


def test_the_native_compile(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    library, started, ended, outputs = native.library.library(), threading.Event(), threading.Event(), []
    compile_natively = library.tle_compile

    def compile_late(text, processor, cancelled, sink):
        started.set()
        wait_until(lambda: cancelled._obj.value)
        compile_natively(text, processor, cancelled, type(sink)(lambda name, *_: outputs.append(name)))
        ended.set()

    x = torch.ones(64)
    with monkeypatch.context() as patch, interrupted_when(started.is_set):
        patch.setattr(library, "tle_compile", compile_late)
        chain[(1,)](x, 1)
    assert ended.is_set() and not outputs
    chain[(1,)](x, 1)
    assert torch.equal(x, torch.arange(1, 65) / 2)


def test_the_gpu_worker_and_its_children(tmp_path):
    sleeper = Sleeper(tmp_path)

    class EndlessJob:
        target, optimises = get_target("cuda:80").architecture.stock, True

        def __reduce__(self):
            return os.system, (sleeper.script,)

    with interrupted_when(sleeper.has_started):
        gpu_worker.compile_module(EndlessJob())
    wait_until(sleeper.has_ended)
    source = tle.compile(chain, torch.float32, 1, target="check")._source
    assert "st.global" in get_target("cuda:80").compile(source, {}).asm["ptx"]


@pytest.mark.parametrize("jobs", [0, 3], ids=["directly", "from a pool"])
def test_the_vendor_compiler_and_its_children(monkeypatch, tmp_path, jobs):
    sleeper, compiler = Sleeper(tmp_path), tmp_path / "bishengir-compile"
    compiler.write_text(f"#!/bin/sh\n{sleeper.script}\n")
    compiler.chmod(0o755)
    monkeypatch.setattr("tle_codegen.ascend.toolchain.find_compiler", lambda: (tmp_path, "1.2.0"))
    source = tle.compile(chain, torch.float32, 1, target="check")._source

    def compile_for_ascend():
        AscendTarget("Ascend910B4").compile(source, {})

    with interrupted_when(sleeper.has_started):
        run_in_parallel([compile_for_ascend] * jobs, 1) if jobs else compile_for_ascend()
    wait_until(sleeper.has_ended)
    assert len(sleeper.ids.read_text().splitlines()) == 1


@triton.jit
def sums_of_cubes(out_ptr):
    x, y, z = tl.program_id(0).to(tl.int64) + 1, tl.program_id(1).to(tl.int64) + 1, tl.program_id(2).to(tl.int64) + 1
    tl.store(out_ptr + 1, 0.0, x * x * x + y * y * y == z * z * z)


def test_the_solver(monkeypatch):
    check, deadlines = z3.Solver.check, []

    def noting(solver, *assumptions):
        deadlines.append(time.monotonic() + 0.2)
        return check(solver, *assumptions)

    monkeypatch.setattr(z3.Solver, "check", noting)
    with interrupted_when(lambda: deadlines and time.monotonic() > deadlines[-1]):
        check_bounds(sums_of_cubes, (60000,) * 3, torch.empty(1), solver_timeout=1000)
    assert not check_bounds(sums_of_cubes, (3, 3, 3), torch.empty(1)).undecided
