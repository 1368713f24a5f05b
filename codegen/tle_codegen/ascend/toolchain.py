"""Runs Huawei's compiler. Bad input can crash or hang it, so it is always a subprocess with a timeout."""

from __future__ import annotations

import hashlib
import math
import os
import resource
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import triton

from tle_codegen.ascend import slow_planner
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.installation import find_compiler, find_last_stage
from tle_codegen.errors import SetupError
from tle_codegen.interrupts import Adopt, kill_session, run_with_child
from tle_codegen.machine import Feature

TIMEOUT_SECONDS = 120.0
_POLL_SECONDS = 0.5
_INPUT = "kernel.mlir"
_FINAL_IR = "module.hivm.opt.mlir"
_ALWAYS = (
    "--enable-hfusion-compile=true",
    "--enable-triton-kernel-compile=true",
    "--enable-debug-info=true",
    "--mlir-print-op-generic",
    "--mlir-disable-threading",
    "--save-temps=.",
    "-o=kernel",
)


@dataclass(frozen=True)
class Outcome:
    """What one run of the compiler left behind."""

    log: str
    #: Negative after a signal, and None after a timeout.
    status: int | None
    #: In generic form, with locations. Empty if the compiler rejected its input.
    final_ir: str = ""
    #: Empty without CANN, which has the last stage.
    binary: bytes = b""
    #: The function that the memory planner was stuck on, if the compiler was stopped for that.
    unplanned: str = ""


@dataclass
class Runs:
    """The compiler's answer to each text and flags, in all attempts at one kernel."""

    outcomes: dict[tuple[str, ...], Outcome] = field(default_factory=dict)
    #: Whether the memory planner may take as long as it likes.
    is_patient: bool = False


class _PlannerStuck(Exception):
    """Holds the function that it was given."""


@dataclass(frozen=True)
class Toolchain:
    """The vendor's programs for one chip."""

    chip: Chip
    directory: Path
    version: str

    @classmethod
    def find(cls, chip: Chip) -> Toolchain:
        return cls(chip, *find_compiler())

    def _program(self, name: str) -> Path:
        return self.directory / (f"{name}-a5" if self.chip.has(Feature.A5_COMPILER) else name)

    def last_stage(self) -> Path:
        """Raises :class:`SetupError` without a CANN that suits."""
        return find_last_stage(self._program("hivmc").name)

    def _last_stage_or_nothing(self) -> Path:
        """Compiling needs no CANN. With no such program, the compiler for 950 would start over four times."""
        with suppress(SetupError):
            return self.last_stage()
        return Path(shutil.which("true") or "/bin/true")

    def _environment(self, cwd: Path | None) -> dict[str, str]:
        """The compiler finds the last stage in ``cwd`` first. A crash would spend seconds on naming its frames."""
        path = os.pathsep.join([*map(str, filter(None, [cwd, self.directory])), os.environ.get("PATH", os.defpath)])
        kept = {name: value for name, value in os.environ.items() if name != "BISHENG_INSTALL_PATH"}
        return kept | {"PATH": path, "LLVM_DISABLE_SYMBOLIZATION": "1"}

    def fingerprint(self) -> str:
        programs = self._program("bishengir-compile"), self._last_stage_or_nothing()
        return ":".join(f"{program}:{program.stat().st_size}:{program.stat().st_mtime_ns}" for program in programs)

    def _command(self, flags: Sequence[str]) -> list[str]:
        return [str(self._program("bishengir-compile")), _INPUT, f"--target={self.chip.name}", *_ALWAYS, *flags]

    def compile(self, linalg: str, flags: Sequence[str], is_patient: bool = True) -> Outcome:
        """A timeout is remembered in Triton's cache directory, so that no later launch or process waits for it."""
        key = "\0".join([self.fingerprint(), str(TIMEOUT_SECONDS), *self._command(flags), linalg])
        record = Path(triton.knobs.cache.dir) / "tle-timeouts" / hashlib.sha256(key.encode()).hexdigest()
        if os.path.exists(record) and not triton.knobs.compilation.always_compile:
            return Outcome("", None)
        is_watched = (
            not (is_patient or self.chip.has(Feature.A5_COMPILER)) and linalg.count("\n") >= slow_planner.MIN_LINES
        )
        try:
            outcome = self._compile(linalg, [*flags, slow_planner.DUMP_FLAG] if is_watched else flags)
        except _PlannerStuck as stuck:
            return Outcome("", -signal.SIGKILL, unplanned=str(stuck))
        with suppress(OSError):
            if outcome.status is None:
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()
            else:
                record.unlink()
        return outcome

    def _compile(self, linalg: str, flags: Sequence[str]) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="tle-ascend-") as name:
            directory = Path(name)
            (directory / _INPUT).write_text(linalg, encoding="utf-8")
            if (last_stage := self._last_stage_or_nothing()).name == "true":
                (directory / self._program("hivmc").name).symlink_to(last_stage)
            try:
                process = self._run(self._command(flags), cwd=directory)
            except subprocess.TimeoutExpired:
                return Outcome("", None)
            final_ir, binary = directory / _FINAL_IR, directory / "kernel.o"
            return Outcome(
                process.stderr,
                process.returncode,
                final_ir.read_text(encoding="utf-8") if final_ir.exists() else "",
                binary.read_bytes() if binary.exists() else b"",
            )

    def readable(self, generic_ir: str) -> str:
        """The IR in its dialects' own syntax, without locations."""
        return self._run([str(self._program("bishengir-opt"))], text=generic_ir).stdout

    def _run(self, command: list[str], cwd: Path | None = None, text: str = "") -> subprocess.CompletedProcess[str]:
        return run_with_child(partial(self._run_child, command, cwd, text))

    def _run_child(
        self, command: list[str], cwd: Path | None, text: str, adopt: Adopt
    ) -> subprocess.CompletedProcess[str]:
        with subprocess.Popen(
            command,
            cwd=cwd,
            env=self._environment(cwd),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # so that it is killed with its later stages
        ) as process:
            adopt(process)
            try:
                with suppress(OSError):  # If this process is killed, the limit still ends a compiler that hangs.
                    resource.prlimit(process.pid, resource.RLIMIT_CPU, (math.ceil(TIMEOUT_SECONDS) + 1,) * 2)
                is_watched = slow_planner.DUMP_FLAG in command
                output, log = _watch(process) if is_watched else process.communicate(text, TIMEOUT_SECONDS)
            finally:
                kill_session(process)
        return subprocess.CompletedProcess(command, process.returncode, output, log)

    def save_reproducer(self, linalg: str, flags: Sequence[str], log: str) -> Path:
        """Writes the input, the log and a script that runs the compiler again. Returns the script's path."""
        command = shlex.join(self._command(flags))
        digest = hashlib.sha256((command + linalg).encode()).hexdigest()[:16]
        try:
            return _write_reproducer(Path(triton.knobs.cache.dir) / "tle-reproducers" / digest, linalg, command, log)
        except OSError:  # Another form of the kernel may yet compile, so an unwritable cache must not end the attempt.
            return _write_reproducer(Path(tempfile.mkdtemp(prefix="tle-reproducer-")), linalg, command, log)


def _watch(process: subprocess.Popen[str]) -> tuple[str, str]:
    watch, deadline = slow_planner.PlannerWatch(process.pid), time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return process.communicate(timeout=_POLL_SECONDS)
        except subprocess.TimeoutExpired as waiting:
            if function := watch.stuck_on((waiting.stderr or b"").decode(errors="replace")):
                raise _PlannerStuck(function) from None
            if time.monotonic() > deadline:
                raise


def _write_reproducer(directory: Path, linalg: str, command: str, log: str) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _INPUT).write_text(linalg, encoding="utf-8")
    (directory / "compiler.log").write_text(log, encoding="utf-8")
    script = directory / "reproduce.sh"
    script.write_text(f'#!/bin/sh\ncd "$(dirname "$0")" && exec {command}\n', encoding="utf-8")
    script.chmod(0o755)
    return script
