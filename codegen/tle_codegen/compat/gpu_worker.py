"""Runs stock Triton's compiler in a process of its own.

MLIR writes its diagnostics straight to the standard error stream, and aborts or hangs on IR that it does not expect. In
a worker, each becomes an exception. Workers are started on demand and kept, one for each thread that is compiling.
Each serves one target, because Triton 3.6 remembers the fp8 conversions of the first that it sees.
"""

from __future__ import annotations

import atexit
import hashlib
import inspect
import json
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget, Language
from triton.compiler import ASTSource, make_backend
from triton.compiler.compiler import parse
from triton.runtime.cache import get_cache_key

from tle_codegen import disk_cache
from tle_codegen.compat import TRITON_VERSION, gpu_roles, gpu_stages, patches, ptx
from tle_codegen.compat.drivers import temporary_cache
from tle_codegen.interrupts import Adopt, kill_session, run_with_child

TIMEOUT_SECONDS = 900
_FILE_NAME = "triton.tle"


@dataclass(frozen=True)
class Job:
    """A module of TTIR to compile. If it needs over ``shared_limit`` bytes, the output says only what takes them."""

    name: str
    text: str
    target: GPUTarget
    options: dict[str, Any]
    shared_limit: int | None = None
    #: Whether LLVM's optimiser runs.
    optimises: bool = True


@dataclass(frozen=True)
class Output:
    """Triton's key for a kernel, and its files by extension: each stage, ``json`` and the assembler's ``log``."""

    hash: str
    files: dict[str, bytes]


class TritonFailure(Exception):
    """Triton refused a module or crashed on it. ``log`` is what it printed."""

    def __init__(self, reason: str, log: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.log = log


def _workarounds(job: Job) -> dict[str, str]:
    """Triton 3.6 asks for an exchange among AMD's buffer atomics that LLVM does not have.

    The pass that prepares for AMD's buffer instructions refuses the casts by which we reach a thread's registers.
    """
    settings = {"AMDGCN_USE_BUFFER_ATOMICS": "0"} if TRITON_VERSION < (3, 7) and job.target.backend == "hip" else {}
    if job.target.backend == "hip" and "builtin.unrealized_conversion_cast" in job.text:
        settings["AMDGCN_USE_BUFFER_OPS"] = "0"
    return settings if job.optimises else settings | {"DISABLE_LLVM_OPT": "1"}


class _Worker:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as the process
        program = f"import sys; sys.path[:] = {list(map(str, sys.path))}; import {__name__} as worker; worker.serve()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            start_new_session=True,  # so that it is killed with its assembler, and a terminal's Ctrl-C is no crash
        )

    def run(self, job: Job) -> tuple[Output | str, str]:
        """The output or the reason for having none, and what was printed."""
        assert self.process.stdin and self.process.stdout
        self.log.seek(0)
        self.log.truncate()
        try:
            pickle.dump((job, {**os.environ, **_workarounds(job)}, os.getcwd(), TIMEOUT_SECONDS), self.process.stdin)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            status = self.process.wait()
            is_late = status == -signal.SIGALRM
            reply = "its compiler " + (f"ran for {TIMEOUT_SECONDS} s" if is_late else f"crashed with status {status}")
        self.log.seek(0)
        return reply, self.log.read().decode(errors="replace")

    def stop(self) -> None:
        kill_session(self.process)
        self.process.communicate()
        self.log.close()


_idle: defaultdict[GPUTarget, list[_Worker]] = defaultdict(list)
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _stop_workers() -> None:
    for workers in _idle.values():
        while workers:
            workers.pop().stop()


def _take_worker(target: GPUTarget) -> _Worker:
    while True:
        try:
            worker = _idle[target].pop()
        except IndexError:
            return _Worker()
        if worker.process.poll() is None:
            return worker
        worker.stop()


def compile_module(job: Job) -> Output:
    def run(adopt: Adopt) -> tuple[_Worker, Output | str, str]:
        worker = _take_worker(job.target)
        adopt(worker.process)
        try:
            return worker, *worker.run(job)
        except BaseException:
            worker.stop()
            raise

    worker, reply, log = run_with_child(run)
    _idle[job.target].append(worker)
    if isinstance(reply, str):
        raise TritonFailure(reply, log)
    sys.stderr.write(log)  # the dumps that Triton's own settings ask for
    return reply


class _TextSource(ASTSource):
    """Unlike Triton's ``IRSource``, this one has the passes of its first stage run."""

    def __init__(self, job: Job) -> None:
        self.name, self.text, self.ext = job.name, job.text, "ttir"
        self.language = Language.TRITON
        # Triton's key has the name of a file that replaces a stage, but not what is in it.
        self.replacement = Path(path).read_text() if (path := job.options.get("ir_override")) else ""

    def hash(self) -> str:
        amendments = list(map(inspect.getsource, (ptx, gpu_roles, gpu_stages)))
        return hashlib.sha256(repr([self.text, self.replacement, amendments]).encode()).hexdigest()

    def make_ir(self, target: GPUTarget, options: Any, codegen_fns: Any, module_map: Any, context: Any) -> Any:
        def parse_text(text: str) -> Any:
            with tempfile.NamedTemporaryFile("w", suffix=".mlir", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                return parse(file.name, "ttir", context)

        self.module = parse_text(gpu_roles.lay_out_roles(self.text, target, options, parse_text))
        return self.module


def _compile(job: Job) -> Output:
    """Triton's own cache would hand out a damaged file, and fail where it cannot write, so ours takes its place."""
    source, backend = _TextSource(job), make_backend(job.target)
    key = get_cache_key(source, backend, backend.parse_options(job.options), get_cache_invalidating_env_vars())
    stored = None if triton.knobs.compilation.always_compile else disk_cache.load(key, _FILE_NAME)
    if stored and json.loads(stored[1]["json"])["shared"] <= (job.shared_limit or math.inf):
        return Output(*stored)
    compile = partial(triton.compile, source, job.target, job.options)
    with temporary_cache():
        if job.shared_limit is not None:
            needed = gpu_stages.shared_bytes(job.target.backend, compile, lambda: source.module)
            if needed > job.shared_limit:
                scratch = gpu_stages.scratch_places(source.module)
                return Output("", {"json": json.dumps({"shared": needed, "scratch": scratch}).encode()})
        kernel, log = gpu_stages.with_assembler_log(compile)
        files = {path.suffix[1:]: path.read_bytes() for path in map(Path, kernel.metadata_group.values())}
        files["log"] = log.encode()
    disk_cache.store(key, _FILE_NAME, (kernel.hash, files))
    return Output(kernel.hash, files)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    patches.apply(None)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job, environment, directory, seconds = pickle.load(sys.stdin.buffer)
        signal.alarm(seconds)  # It also ends a worker that hangs after its caller has gone.
        os.chdir(directory)
        os.environ.clear()  # Triton's settings live there
        os.environ.update(environment)
        reply: Output | str
        try:
            reply = _compile(job)
        except Exception as error:
            reply = str(error) or type(error).__name__
        signal.alarm(0)
        sys.stdout.flush()
        pickle.dump(reply, replies)
        replies.flush()
