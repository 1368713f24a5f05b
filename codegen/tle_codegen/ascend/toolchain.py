"""Runs Huawei's compiler. Bad input can crash or hang it, so it is always a subprocess with a timeout."""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import triton

from tle_codegen.ascend.chips import Chip
from tle_codegen.errors import SetupError
from tle_codegen.interrupts import Adopt, kill_session, run_with_child
from tle_codegen.machine import Feature

TIMEOUT_SECONDS = 120.0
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


@dataclass(frozen=True)
class Toolchain:
    """The vendor's programs for one chip."""

    chip: Chip
    directory: Path
    #: That of ``ascendnpu-ir``. A CANN install's compiler is another build, and counts as an unknown version.
    version: str = ""

    @classmethod
    def find(cls, chip: Chip) -> Toolchain:
        """A CANN install's compiler, which its ``set_env.sh`` puts on ``PATH``; else that of ``ascendnpu-ir``."""
        if installed := shutil.which("bishengir-compile"):
            return cls(chip, Path(installed).resolve().parent)
        package = importlib.util.find_spec("ascendnpuir")
        if package is None or package.origin is None:
            raise SetupError(
                "compiling for Ascend needs Huawei's compiler: run `pip install 'triton-tle[ascend]'`, "
                "or source the set_env.sh of a CANN install"
            )
        return cls(chip, Path(package.origin).parent / "bin", importlib.metadata.version("ascendnpu-ir"))

    def _program(self, name: str) -> Path:
        return self.directory / (f"{name}-a5" if self.chip.has(Feature.A5_COMPILER) else name)

    @property
    def makes_binaries(self) -> bool:
        return shutil.which(self._program("hivmc").name, path=self._search_path()) is not None

    def _search_path(self, *last: Path) -> str:
        return os.pathsep.join([str(self.directory), os.environ.get("PATH", os.defpath), *map(str, last)])

    def fingerprint(self) -> str:
        compiler = self._program("bishengir-compile")
        stat = compiler.stat()
        return f"{compiler}:{stat.st_size}:{stat.st_mtime_ns}:{self.makes_binaries}"

    def _command(self, flags: Sequence[str]) -> list[str]:
        return [str(self._program("bishengir-compile")), _INPUT, f"--target={self.chip.name}", *_ALWAYS, *flags]

    def compile(self, linalg: str, flags: Sequence[str]) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="tle-ascend-") as name:
            directory = Path(name)
            (directory / _INPUT).write_text(linalg, encoding="utf-8")
            if not self.makes_binaries:
                self._skip_last_stage(directory)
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

    def _skip_last_stage(self, directory: Path) -> None:
        """Without a last stage, the compiler for 950 would start over four times, with ever fewer optimisations."""
        (directory / self._program("hivmc").name).symlink_to(shutil.which("true") or "/bin/true")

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
            # A crash would otherwise spend seconds on naming the frames of its stack.
            env={**os.environ, "PATH": self._search_path(*filter(None, [cwd])), "LLVM_DISABLE_SYMBOLIZATION": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # so that it is killed with its later stages
        ) as process:
            adopt(process)
            try:
                output, log = process.communicate(text, TIMEOUT_SECONDS)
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


def _write_reproducer(directory: Path, linalg: str, command: str, log: str) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _INPUT).write_text(linalg, encoding="utf-8")
    (directory / "compiler.log").write_text(log, encoding="utf-8")
    script = directory / "reproduce.sh"
    script.write_text(f'#!/bin/sh\ncd "$(dirname "$0")" && exec {command}\n', encoding="utf-8")
    script.chmod(0o755)
    return script
